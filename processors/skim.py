"""The first step of the selection: the events of a chunk that can pass, with the branches that the config reads."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from higgsjet.analysis.identity import compute_identity_hash
from higgsjet.analysis.jets import truth
from higgsjet.analysis.kinematics import count_selected
from higgsjet.analysis.particle_data import B_QUARK
from higgsjet.analysis.selections.cutflow import accumulate_masks
from higgsjet.analysis.selections.cuts import TRIGGER, get_scalar_branch, has_fired_trigger
from higgsjet.errors import UserError
from higgsjet.processors.branch_table import Branch, EventIndexer, LazyMapping, convert_arrays, share_offsets
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.columns.missing_pt import smear_missing_pt
from higgsjet.processors.columns.names import ENTRY
from higgsjet.processors.corrections.envelope_members import MEMBER_SUMS
from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.event_table import EventRows, EventTable, TableSettings
from higgsjet.processors.file_requirements import TRUTH_PARTICLE_BRANCHES
from higgsjet.processors.io.normalisation import SKIM_RESCALE_BRANCH, EventWeightSums
from higgsjet.processors.layouts.base import IDENTITY_BRANCHES, WEIGHT_BRANCHES
from higgsjet.processors.selection_plan import SelectionPlan

ALL_EVENTS = "all events"
LABELLED = "label"
MAX_WEIGHT = 1e30

Masks = dict[str, np.ndarray]
Cutflow = dict[str, list[float]]
"""The event count, Σw and Σw² after each cut."""


class EventBatch(NamedTuple):
    """One chunk of an input file."""

    branches: ak.Array
    """The branches that are read for all events, by their NanoAOD names."""
    events: Callable[[], ak.Array]
    """Returns the same entries as NanoEvents."""
    is_full_event: bool
    """Whether the file has all particles, and not only those in jets."""
    generated: bool
    """Whether the events are at generator level, without a detector."""
    stored_branches: tuple[str, ...]
    """The branches that the shard keeps."""
    read_entries: Callable[[np.ndarray], Mapping[str, ak.Array]] = lambda entries: {}
    """Returns the other branches for some entries."""
    path: str = ""


class Skim(NamedTuple):
    rows: EventRows
    header: dict[str, Any]
    """The `skim_cutflow` up to these rows, and sums over all the chunk's events."""


def sum_weights(weights: np.ndarray) -> list[float]:
    """Return a row of a cutflow."""
    return [len(weights), float(weights.sum()), float(weights @ weights)]


def _read_weights(branches: ak.Array) -> dict[str, np.ndarray]:
    """Return the generator weight, which defaults to 1, and any EFT weights and skim factor."""
    weights = {"genWeight": np.ones(len(branches))}
    for name in (*WEIGHT_BRANCHES, SKIM_RESCALE_BRANCH):
        if name not in branches.fields:
            continue
        weights[name] = get_scalar_branch(branches, name).astype(float)
        largest = np.abs(weights[name]).max(initial=0)
        if not np.isfinite(largest):
            raise UserError(f"{name} is not finite for event {branches.event[np.argmin(np.isfinite(weights[name]))]}")
        if largest > MAX_WEIGHT:  # the sum of squared weights could overflow
            raise UserError(f"{name} has a magnitude of {largest:g} in one event, and the limit is {MAX_WEIGHT:g}")
    return weights


def read_event_numbers(branches: ak.Array, entries: np.ndarray | slice = slice(None)) -> dict[str, np.ndarray]:
    """Return the three event numbers of `entries`, and their hash."""
    numbers = {name: get_scalar_branch(branches, name)[entries].astype(np.uint64) for name in IDENTITY_BRANCHES}
    return numbers | {"identity": compute_identity_hash(*numbers.values())}


def add_truth_particles(inputs: Mapping[str, Branch]) -> Mapping[str, Branch]:
    """Return `inputs` with the last copies of the b quarks and massive bosons, if it has the generator's particles."""
    if not all(name in inputs for name in truth.BRANCHES):
        return inputs
    pdg_ids, offsets = inputs["GenPart_pdgId"]
    assert offsets is not None
    is_used = truth.is_massive_boson(abs(pdg_ids)) | (abs(pdg_ids) == B_QUARK)
    is_used &= inputs["GenPart_statusFlags"].values & truth.LAST_COPY > 0
    new_offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(count_selected(is_used, offsets))])

    def get_branch(name: str) -> Branch:
        if name in TRUTH_PARTICLE_BRANCHES:
            return Branch(inputs[TRUTH_PARTICLE_BRANCHES[name]].values[is_used], new_offsets)
        return inputs[name]

    return LazyMapping(inputs.keys() | TRUTH_PARTICLE_BRANCHES, get_branch)


class ChunkScan:
    """The cuts and sums that need all events of a chunk."""

    def __init__(self, plan: SelectionPlan, batch: EventBatch) -> None:
        self.plan = plan
        self.batch = smear_missing_pt(batch) if plan.smears_missing_pt else batch
        branches = self.batch.branches
        self.source = plan.get_source(frozenset(branches.fields))
        self.weights = _read_weights(branches)
        self.rescale_factors = self.weights.pop(SKIM_RESCALE_BRANCH, 1)
        self.inputs = LazyMapping(frozenset(branches.fields), lambda name: convert_arrays({name: branches[name]})[name])
        self.cuts = self._compute_event_cuts()
        self.trigger_columns = {"triggered": self.cuts.get(TRIGGER, self.cuts[ALL_EVENTS])}
        for name in plan.region_triggers:
            self.trigger_columns[name] = has_fired_trigger(branches, [name]) | batch.generated

    def _build_table(self, inputs: Mapping[str, Branch]) -> EventTable:
        rows = EventRows(self.weights, inputs, self.source, self.batch.generated, len(self.batch.branches))
        model = self.plan.model.replace_corrections(ObjectCorrections(is_data=self.plan.is_data))
        return EventTable(rows, TableSettings(model))

    def _compute_event_cuts(self) -> Masks:
        """Return the mask of each cut that is independent of the candidate and the corrections."""
        plan = self.plan
        branches = self.batch.branches
        cuts = {ALL_EVENTS: np.ones(len(branches), bool)}
        if plan.labels:
            cuts[LABELLED] = has_fired_trigger(branches, plan.labels)
        if plan.data_settings and plan.data_settings.certified:
            numbers = (get_scalar_branch(branches, name) for name in ("run", "luminosityBlock"))
            cuts["certified"] = plan.data_settings.is_certified(*numbers)
        # Generator-level events pass the detector's cuts. They keep those cutflow rows, so that files can be combined.
        if plan.cuts.triggers:
            cuts[TRIGGER] = has_fired_trigger(branches, plan.cuts.triggers) | self.batch.generated
        table = self._build_table(self.inputs)
        for label, cut in plan.model.event_cuts.items():
            cuts[label] = cuts[ALL_EVENTS] if self.batch.generated else table.evaluate_cuts([cut])[0]
        return cuts

    def compute_loose_mask(self) -> np.ndarray:
        """Return the events that pass the event cuts, with the triggers of any region."""
        other_masks = [mask for name, mask in self.cuts.items() if name != TRIGGER]
        return np.logical_and.reduce(other_masks) & np.logical_or.reduce(list(self.trigger_columns.values()))

    def take_columns(self, entries: np.ndarray) -> dict[str, np.ndarray]:
        """Return the event numbers, weights and trigger decisions of `entries`."""
        columns = {name: values[entries] for name, values in (self.weights | self.trigger_columns).items()}
        numbers = read_event_numbers(self.batch.branches, entries)
        numbers["identity"] = self.plan.file_parts.assign_identities(self.batch.path, numbers["identity"])
        return numbers | columns | {ENTRY: entries}

    def take_inputs(self, entries: np.ndarray) -> dict[str, Branch]:
        """Return the branches that the shard keeps, for the ascending `entries`."""
        scanned_inputs = EventIndexer(entries).take_branches(self.inputs)
        deferred_inputs = convert_arrays(self.batch.read_entries(entries))
        inputs: Mapping[str, Branch] = LazyMapping(
            scanned_inputs.keys() | deferred_inputs, lambda name: deferred_inputs.get(name) or scanned_inputs[name]
        )
        if not TRUTH_PARTICLE_BRANCHES.keys().isdisjoint(self.batch.stored_branches):
            inputs = add_truth_particles(inputs)
        return share_offsets((name, inputs[name]) for name in self.batch.stored_branches if name in inputs)

    def build_header(self, measurement_cuts: Mapping[str, np.ndarray] = {}) -> dict[str, Any]:
        """Return the sums over all events. `measurement_cuts` are cumulative, and follow the event cuts."""
        plan = self.plan
        weight = self.weights["genWeight"]
        masks = accumulate_masks(self.cuts if plan.blinding else {**self.cuts, **measurement_cuts})
        class_weight = weight * self.cuts[LABELLED] if plan.labels else weight  # a cross-section is that of its classes
        sums = class_weight.sum(), class_weight @ class_weight, np.abs(class_weight).sum()
        table = self._build_table(self.inputs)
        header = {
            "skim_cutflow": {name: sum_weights(weight[mask]) for name, mask in masks.items()},
            "sums": EventWeightSums(*sums, (class_weight * self.rescale_factors).sum()),
            MEMBER_SUMS: {
                name: float(class_weight @ member.compute_ratio(table.__getitem__))
                for name, member in plan.members.items()
                if member.preserve_rate
            },
        }
        if truth.HIGGS_PT in plan.columns and not plan.is_data:
            higgs_pt = self._build_table(add_truth_particles(self.inputs))[truth.HIGGS_PT]
            header[truth.HIGGS_PT] = np.histogram(higgs_pt, truth.HIGGS_PT_EDGES, weights=class_weight)[0].tolist()
        return header


def skim_stored_jets(scan: ChunkScan, min_pt: float) -> Skim:
    """Return the events that pass the event cuts and have an object of the candidates' collection from `min_pt`."""
    passes = scan.compute_loose_mask()
    if min_pt:
        name = f"{scan.plan.model.skim_collection}_pt"
        pt, offsets = scan.inputs[name]
        if offsets is None:
            raise UserError(f"{name} is not a list in each event")
        passes &= count_selected(pt >= np.float64(min_pt), offsets) > 0
    entries = np.flatnonzero(passes)
    inputs = scan.take_inputs(entries)
    rows = EventRows(scan.take_columns(entries), inputs, CandidateSource.STORED, scan.batch.generated, len(entries))
    return Skim(rows, scan.build_header() | {"skim_min_pt": min_pt})
