"""The `inspect` command: what a file holds, and whether reclustering reproduces the jets that it stores."""

import re
from collections.abc import Iterable
from pathlib import Path

import awkward as ak
import numpy as np

from higgsjet.analysis.jets import stored
from higgsjet.analysis.kinematics import get_flat_field
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.analysis.substructure.measure import compute_substructure
from higgsjet.errors import UserError
from higgsjet.models.taggers import TAGGERS
from higgsjet.processors.file_requirements import FileRequirements
from higgsjet.processors.io.metadata import InputFile, read_metadata
from higgsjet.processors.io.open_file import read_file
from higgsjet.processors.layouts import get_layout_name
from higgsjet.processors.layouts.base import (
    EXTERNAL_JET_PREFIX,
    KINEMATIC_FIELDS,
    STORED_JET_BRANCHES,
    STORED_SUBSTRUCTURE_BRANCHES,
    TRUTH_BRANCHES,
)
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.results import Inspection, Residual

MAX_RECLUSTERED_EVENTS = 2000
MAX_JET_ETA = 2.5  # NanoAOD v15 stores the constituents of jets up to this |η|
SUBJET_FIELDS = (*KINEMATIC_FIELDS, "rawFactor")
SUBJET_BRANCHES = ("FatJet_subJetIdx1", "FatJet_subJetIdx2", *(f"SubJet_{field}" for field in SUBJET_FIELDS))
SUBSTRUCTURE_LABELS = {"n2": "N2", "tau1": "τ1", "tau2": "τ2"}
SCORE_BRANCH_PATTERN = re.compile(r"FatJet_.*(bb|btag|_QCD$)")


def _read_jet_branches(file: InputFile) -> ak.Array:
    """Return the first events' particles, stored jets and subjets, as far as the file has them."""
    names = [
        *file.layout.list_jet_branches(file.is_full_event),
        *STORED_JET_BRANCHES,
        *STORED_SUBSTRUCTURE_BRANCHES,
        *SUBJET_BRANCHES,
    ]
    names += [name for name in file.branches if name.startswith(EXTERNAL_JET_PREFIX)]
    columns = read_file(file.path, lambda open_file: open_file.events.read_columns(names, 0, MAX_RECLUSTERED_EVENTS))
    return ak.Array(columns)


def _select_stored_jets(branches: ak.Array) -> ak.Array:
    """Return the stored jets up to `MAX_JET_ETA`, with NanoAOD's branch names as their fields."""
    jet_fields = {"FatJet_rawFactor": 0}  # jets without this branch are uncorrected
    for name in branches.fields:
        nanoaod_name = name.replace(EXTERNAL_JET_PREFIX, stored.PREFIX)
        if nanoaod_name.startswith(stored.PREFIX):
            jet_fields[nanoaod_name] = branches[name]
    stored_jets = ak.zip(jet_fields)
    return stored_jets[abs(stored_jets.FatJet_eta) <= MAX_JET_ETA]


def _compute_differences(file: InputFile, branches: ak.Array, stored_jets: ak.Array) -> dict[str, ak.Array]:
    """Return the reclustered less the stored value of each quantity, for the jets that have a match."""
    min_pt = ak.min(stored.compute_raw_pt(stored_jets)) / 2
    reclustered_jets = file.layout.cluster_jets(branches, stored.RADIUS, min_pt)
    if not file.is_full_event and not file.translation:
        stored.require_constituents(stored_jets, reclustered_jets)
    stored_jets, matched_jets = stored.match_nearest_jets(stored_jets, reclustered_jets)
    computed = compute_substructure(ak.flatten(matched_jets.constituents), stored.RADIUS, SoftDropSettings())
    differences = {"raw pT (%)": 100 * (computed.pt / ak.flatten(stored.compute_raw_pt(stored_jets)) - 1)}
    if file.translation:
        differences["mass (GeV)"] = computed.mass - get_flat_field(stored_jets, "FatJet_mass")
        differences["soft-drop mass (GeV)"] = computed.msd - get_flat_field(stored_jets, "FatJet_msoftdrop")
    if set(SUBJET_BRANCHES) <= set(branches.fields):
        subjets = ak.zip({field: branches[f"SubJet_{field}"] for field in SUBJET_FIELDS})
        differences["raw soft-drop mass (GeV)"] = computed.msd - stored.compute_raw_subjet_mass(stored_jets, subjets)
    for column, label in SUBSTRUCTURE_LABELS.items():
        branch_name = stored.PREFIX + stored.COLUMNS[column]
        if branch_name in stored_jets.fields:
            stored_values = get_flat_field(stored_jets, branch_name)  # not positive where it is undefined
            differences[label] = computed[column] - np.where(stored_values > 0, stored_values, np.nan)
    return differences


def _compute_residuals(file: InputFile) -> tuple[int, list[Residual]]:
    """Return the number of stored jets that were examined, and the size of each quantity's finite differences."""
    branches = _read_jet_branches(file)
    stored_jets = _select_stored_jets(branches)
    jet_count = int(ak.count(stored_jets.FatJet_pt))
    if not jet_count:
        return 0, []
    residuals = []
    for quantity, differences in _compute_differences(file, branches, stored_jets).items():
        sizes = np.abs(np.asarray(differences))
        sizes = sizes[np.isfinite(sizes)]
        if len(sizes):
            residuals.append(Residual(quantity=quantity, jets=len(sizes), median=np.median(sizes), largest=sizes.max()))
    return jet_count, residuals


def _has_stored_jets(file: InputFile) -> bool:
    return set(STORED_JET_BRANCHES) <= file.branches or f"{EXTERNAL_JET_PREFIX}pt" in file.branches


def _describe_layout(file: InputFile) -> str:
    if file.generated:
        return "higgsjet"
    return file.translation or get_layout_name(file.branches) or "unknown"


def _describe_particles(file: InputFile) -> str:
    if file.is_full_event:
        return "all"
    return "in jets" if file.layout.has_particles else "none"


def _has_columns(file: InputFile, columns: Iterable[str]) -> bool:
    return all(map(FileRequirements(SelectionPlan(DoubleBSelection()), file).has_column, columns))


def _list_collections(file: InputFile) -> list[str]:
    """Return the prefixes of the branch names, without those of a data set's labels and jets."""
    prefixes = {name.partition("_")[0] for name in file.branches if "_" in name}
    return sorted(prefixes - {"label", EXTERNAL_JET_PREFIX.removesuffix("_")})


def inspect(file: Path | str) -> Inspection:
    """Return what a file holds, which taggers can use it, and how well its first events' jets recluster.

    Args:
        file: A path or URL.

    Examples:
        >>> inspection = inspect("higgs.root")
        >>> inspection.events, inspection.taggers["two-stream"]
        (1000, True)
    """
    input_file = read_metadata(file)
    problem = input_file.unusable_reason
    jet_count = 0
    residuals: list[Residual] = []
    if input_file.layout.has_particles and not problem and _has_stored_jets(input_file):
        try:
            jet_count, residuals = _compute_residuals(input_file)
        except UserError as error:
            problem = str(error)
    return Inspection(
        path=input_file.path,
        layout=_describe_layout(input_file),
        events=input_file.entries,
        particles=_describe_particles(input_file),
        simulated=input_file.is_simulated,
        truth=set(TRUTH_BRANCHES) <= input_file.branches,
        sum_of_weights=input_file.totals and input_file.totals.sum_of_weights,
        cross_section=input_file.cross_section,
        taggers={name: not problem and _has_columns(input_file, tagger.columns) for name, tagger in TAGGERS.items()},
        scores=sorted(filter(SCORE_BRANCH_PATTERN.match, input_file.branches)),
        stored_jets=jet_count,
        residuals=residuals,
        collections=_list_collections(input_file),
        labels=list(dict.fromkeys(names[0] for names in input_file.classes or () if names)),
        problem=problem,
    )
