"""The skim of a file with particles: clustering, and measuring each event's candidate before any correction.

Among stored jets, the candidate is chosen after the corrections. An event in which a variation prefers another jet
gets a further row, which is active under that variation only.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from higgsjet.analysis.features.jetclass import AXIS_FEATURES, CONSTITUENTS, JETCLASS_BRANCHES
from higgsjet.analysis.features.raw_constituents import JET_AXIS
from higgsjet.analysis.features.set_building import build_single_row_set
from higgsjet.analysis.jets import stored
from higgsjet.analysis.kinematics import count_selected
from higgsjet.analysis.selections.double_b import RANKED_JETS
from higgsjet.errors import UserError
from higgsjet.processors.branch_table import Branch
from higgsjet.processors.columns import builtins
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.columns.missing_pt import attach_missing_pt_noise
from higgsjet.processors.columns.names import CORRECTED
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.object_corrections import LARGE_JETS, MEASURED_JETS
from higgsjet.processors.event_table import IS_ACTIVE, EventRows, EventTable, TableSettings
from higgsjet.processors.expressions.evaluator import merge_equal_rows
from higgsjet.processors.file_requirements import MEASURED_JET_FIELDS
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shards import TRANSIENT_COLUMNS, get_varied_name
from higgsjet.processors.skim import ChunkScan, Skim

STORED_TENSORS = "skim_tensors"
"""The key of a shard's header with the names of its images and sets."""


class _Choices(NamedTuple):
    """The rows that the selection is applied to: one for each event that can pass, and the further ones."""

    entries: np.ndarray
    """The event of each row, in ascending order."""
    ranked_jets: np.ndarray | None
    """For each row, the indices of the stored jets in order of preference, padded with −1."""
    is_active: np.ndarray
    """A table with exactly one row of each event under each variation."""


def _rank_stored_jets(scan: ChunkScan, entries: np.ndarray, variations: list[Variation]) -> np.ndarray:
    """Return the indices of the jets that can be the candidate, with shape (variations, events, ranks)."""
    from higgsjet.processors.columns.opaque import OpaqueColumns  # this imports coffea's NanoEvents

    plan = scan.plan
    inputs = scan.take_inputs(entries)
    pt, offsets = inputs["FatJet_pt"]
    assert offsets is not None
    is_measurable = pt > plan.loosest_selection.jets.min_pt
    inputs[stored.PREFIX + builtins.IS_MEASURABLE] = Branch(is_measurable, offsets)
    # The jets are ranked as if the file had no particles, since none has been measured yet.
    rows = EventRows(scan.take_columns(entries), inputs, CandidateSource.STORED, scan.batch.generated, len(entries))
    compute_opaque = OpaqueColumns(plan, scan.batch.events).compute_column
    table = EventTable(rows, TableSettings(plan.model, variations, compute_opaque=compute_opaque))
    compiler = table.compiler
    if plan.definitions.candidates:
        candidate = plan.model.get_candidate(CandidateSource.STORED)
        if candidate is None or candidate.objects.base != LARGE_JETS:
            raise UserError(f"with selection.particles, {plan.first_candidate} must be one entry of a list of FatJet")
        return table.evaluator.evaluate_node(candidate.index.node)[..., None]
    objects = compiler.compile_objects(builtins.RANKED_JETS)
    ranks = range(count_selected(is_measurable, offsets).max(initial=1))
    choices = [compiler.builder.build_index(objects, compiler.builder.build_constant(rank)) for rank in ranks]
    return np.stack(np.broadcast_arrays(*(table.evaluator.evaluate_node(jet.index.node) for jet in choices)), axis=-1)


def _choose_candidates(scan: ChunkScan, variations: list[Variation]) -> _Choices:
    entries = np.flatnonzero(scan.compute_loose_mask())
    if scan.source == CandidateSource.CLUSTERED:
        return _Choices(entries, None, np.ones((1, len(entries)), bool))
    pt, offsets = scan.inputs["FatJet_pt"]
    if offsets is None:
        raise UserError("FatJet_pt is not a list in each event")
    entries = entries[count_selected(pt > scan.plan.loosest_selection.jets.min_pt, offsets)[entries] > 0]
    rankings = _rank_stored_jets(scan, entries, variations)
    # Each row of this table has an entry, followed by one of its rankings.
    choices = np.concatenate([np.column_stack([entries, ranking]) for ranking in rankings])
    distinct_choices, choice_indices = np.unique(choices, axis=0, return_inverse=True)
    is_active = np.zeros((len(rankings), len(distinct_choices)), bool)
    np.put_along_axis(is_active, choice_indices.reshape(len(rankings), len(entries)), True, axis=1)
    return _Choices(distinct_choices[:, 0], distinct_choices[:, 1:], is_active)


def _build_selection_input(scan: ChunkScan, choices: _Choices, identities: np.ndarray) -> ak.Array:
    plan = scan.plan
    branches = scan.batch.branches
    if not np.array_equal(choices.entries, np.arange(len(branches))):
        branches = ak.to_packed(branches[choices.entries])
    min_stored_pt = None if choices.ranked_jets is None else plan.loosest_selection.jets.min_pt
    events = plan.get_layout(branches.fields).build_events(branches, min_stored_pt, scan.batch.is_full_event)
    events = attach_missing_pt_noise(events, branches)
    if plan.smearing:
        events["particles"] = plan.smearing(events.particles, identities)
    if choices.ranked_jets is not None:
        events[RANKED_JETS] = choices.ranked_jets
    return events


def _add_measured_jets(inputs: dict[str, Branch], candidates: ak.Array) -> None:
    """Add the branches through which expressions and corrections reach the measured `candidates`."""
    offsets = np.arange(len(candidates) + 1)
    for field, column in MEASURED_JET_FIELDS.items():
        inputs[f"{MEASURED_JETS}_{field}"] = Branch(np.asarray(candidates[column], float), offsets)
    inputs[f"{MEASURED_JETS}_rawFactor"] = Branch(np.zeros(len(candidates)), offsets)
    if stored.INDEX in candidates.fields:
        stored_masses, jet_offsets = inputs["FatJet_msoftdrop"]
        assert jet_offsets is not None
        indices = jet_offsets[:-1] + np.asarray(candidates[stored.INDEX], int)
        is_candidate = np.zeros(len(stored_masses), bool)
        is_candidate[indices] = True
        inputs[stored.PREFIX + builtins.IS_CANDIDATE] = Branch(is_candidate, jet_offsets)
        masses = stored_masses.astype(float)
        masses[indices] = np.asarray(candidates["msd"])  # which differs with other soft-drop parameters
        inputs["FatJet_msoftdrop"] = Branch(masses, jet_offsets)


def _prefer_stored_axis(summed_axis: ak.Array, inputs: Mapping[str, Branch]) -> ak.Array:
    """Return the jets' axis as a JetClass file stores it, since its features refer to that, or else `summed_axis`."""
    if not all(JETCLASS_BRANCHES[name] in inputs for name in AXIS_FEATURES):
        return summed_axis
    return build_single_row_set({name: inputs[JETCLASS_BRANCHES[name]].values for name in AXIS_FEATURES}, AXIS_FEATURES)


def list_requested_tensors(plan: SelectionPlan) -> frozenset[str]:
    """Return the images and sets that a shard of `plan` stores, if its file can give them."""
    return frozenset(plan.selection.input_shapes) if plan.tensors is None else plan.tensors


def has_requested_tensors(header: Mapping[str, Any], plan: SelectionPlan) -> bool:
    """Return whether the shard with `header` has the tensors of `plan`, or is from a file with no particles."""
    return STORED_TENSORS not in header or list_requested_tensors(plan).issubset(header[STORED_TENSORS])


def skim_particles(scan: ChunkScan) -> Skim:
    """Return the candidates that pass the loosened selection, with their measurements and tensors."""
    plan = scan.plan
    variations = [Variation(), *plan.model.corrections.variations]
    choices = _choose_candidates(scan, variations)
    columns = scan.take_columns(choices.entries)
    events = _build_selection_input(scan, choices, columns["identity"])
    shapes = plan.selection.input_shapes
    stored_tensors = list_requested_tensors(plan)
    # A custom cut can read any tensor.
    tensors = shapes.keys() if plan.custom_cuts else stored_tensors | (shapes.keys() & plan.used_columns)
    result = plan.loosest_selection.select_candidates(events, tensors, plan.list_optional_columns(scan.source))
    candidates = result.candidates
    entries = choices.entries[result.passed]
    inputs = scan.take_inputs(entries)
    _add_measured_jets(inputs, candidates)

    columns = {name: values[result.passed] for name, values in columns.items()}
    omitted_fields = (*CORRECTED, *([] if plan.keeps_constituents else [CONSTITUENTS]))
    for name in candidates.fields:
        if name not in omitted_fields and not name.startswith(stored.PREFIX):
            columns[name] = np.asarray(candidates[name]) if candidates[name].ndim == 1 else candidates[name]
    if JET_AXIS in columns:
        columns[JET_AXIS] = _prefer_stored_axis(columns[JET_AXIS], inputs)
    is_active = merge_equal_rows(choices.is_active[:, result.passed])
    if not is_active.all():
        columns |= {
            get_varied_name(IS_ACTIVE, str(entry)): row for entry, row in zip(variations, is_active, strict=False)
        }

    measurement_cuts = {}
    for name, mask in result.cuts.items():
        measurement_cuts[name] = np.zeros(len(scan.batch.branches), bool)
        measurement_cuts[name][choices.entries[mask & choices.is_active[0]]] = True
    rows = EventRows(columns, inputs, scan.source, scan.batch.generated, len(entries))
    header = {
        "skim_min_pt": 0,
        STORED_TENSORS: sorted(stored_tensors),
        TRANSIENT_COLUMNS: sorted({CONSTITUENTS, *shapes} - stored_tensors),
    }
    return Skim(rows, scan.build_header(measurement_cuts) | header)
