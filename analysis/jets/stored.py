"""The large jets that CMS stores, with its calibration and its taggers' scores."""

from __future__ import annotations

import re
from typing import Annotated, Any

import numpy as np
from pydantic import StringConstraints

from higgsjet.analysis.kinematics import (
    compute_eta,
    compute_mass,
    compute_phi,
    convert_to_cartesian,
    get_components,
    get_flat_field,
    get_flat_indices,
    get_offsets,
    wrap_angle,
)
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak

RADIUS = 0.8
PREFIX = "FatJet_"
COLUMNS = {name: name for name in ("pt", "eta", "phi", "mass", "tau1", "tau2")} | {"msd": "msoftdrop", "n2": "n2b1"}
"""For each candidate column, the name of its branch without the `PREFIX`."""
VERSUS = "-vs-"
_SUM_PATTERN = rf"{PREFIX}\w+(\+{PREFIX}\w+)*"
SCORE_PATTERN = rf"^{_SUM_PATTERN}({VERSUS}{_SUM_PATTERN})?$"
INDEX = f"{PREFIX}index"
"""The branch that higgsjet adds to the stored ones, with each jet's index in its event."""
MAX_LOST_PT_FRACTION = 0.01  # the rounding of a file's particles changes a jet's pT by up to 0.3%
MAX_INCOMPLETE_JET_FRACTION = 0.1

Score = Annotated[str, StringConstraints(pattern=SCORE_PATTERN)]
"""A branch or a sum of them, A+B. A+B-vs-C is (A + B) / (A + B + C), a discriminant of a network's outputs."""


def list_score_branches(score: str) -> list[str]:
    """Return the names of the branches in a `Score` expression."""
    return score.replace(VERSUS, "+").split("+")


def expand_score(text: str) -> str:
    """Return a `Score` that is a ratio as an expression, which equals `compute_stored_score`. Other text is kept."""
    signal, separator, background = text.partition(VERSUS)
    if not (separator and re.fullmatch(SCORE_PATTERN, text)):
        return text
    total = f"({signal}) + ({background})"
    return f"({signal}) / ({total}) if {signal} >= 0 and {total} > 0 else missing"


def compute_stored_score(jets: Any, score: str) -> ak.Array:
    """Return the value of a `Score` expression, from any `jets` that can be indexed by branch name.

    A ratio is NaN for a jet without a score, which CMS marks with −1.
    """

    def sum_branches(expression: str) -> Any:
        return sum(jets[branch] for branch in expression.split("+"))

    signal_expression, separator, background_expression = score.partition(VERSUS)
    signal = sum_branches(signal_expression)
    if not separator:
        return signal
    total = signal + sum_branches(background_expression)
    return signal / ak.where((signal >= 0) & (total > 0), total, np.nan)


def require_constituents(stored_jets: ak.Array, clustered_jets: ak.Array) -> None:
    """Raise `UserError` if too many of the jets clustered from a file's particles have less pT than the stored ones."""
    matched_stored, matched_clustered = match_nearest_jets(stored_jets, clustered_jets)
    complete_count = ak.sum(matched_clustered.pt > (1 - MAX_LOST_PT_FRACTION) * compute_raw_pt(matched_stored))
    jet_count = ak.sum(ak.num(stored_jets))
    incomplete_count = jet_count - complete_count
    if incomplete_count >= max(2, MAX_INCOMPLETE_JET_FRACTION * jet_count):
        raise UserError(
            f"{incomplete_count} of {jet_count} large jets lack some of their constituents, as in files that keep only "
            "those of small jets: use files with all of them, or set selection.particles to false"
        )


def compute_raw_pt(stored_jets: ak.Array) -> ak.Array:
    """Return each jet's pT without the jet energy correction."""
    return stored_jets.FatJet_pt * (1 - stored_jets.FatJet_rawFactor)


def match_nearest_jets(stored_jets: ak.Array, clustered_jets: ak.Array) -> tuple[ak.Array, ak.Array]:
    """Return the stored jets that have a clustered jet within `RADIUS` / 2, and those clustered jets, in one order."""
    pairs = ak.cartesian([get_flat_indices(stored_jets), get_flat_indices(clustered_jets)])
    stored_indices = get_flat_field(pairs, "0")
    clustered_indices = get_flat_field(pairs, "1")
    p4 = get_components(clustered_jets)
    delta_eta = get_flat_field(stored_jets, "FatJet_eta")[stored_indices] - compute_eta(p4)[clustered_indices]
    delta_phi = get_flat_field(stored_jets, "FatJet_phi")[stored_indices] - compute_phi(p4)[clustered_indices]
    is_match = np.hypot(delta_eta, wrap_angle(delta_phi)) < RADIUS / 2
    # Two jets of one event are further apart than their radius, so a stored jet has at most one match.
    stored_indices, first_matches = np.unique(stored_indices[is_match], return_index=True)
    clustered_indices = clustered_indices[is_match][first_matches]
    counts = np.diff(np.searchsorted(stored_indices, get_offsets(stored_jets)))
    return (
        ak.unflatten(ak.flatten(stored_jets)[stored_indices], counts),
        ak.unflatten(ak.flatten(clustered_jets)[clustered_indices], counts),
    )


def get_stored_values(stored_jets: ak.Array) -> dict[str, np.ndarray]:
    """Return the `COLUMNS` as flat arrays. Where CMS marks a value as undefined, `msd` is 0 and `n2` is NaN."""
    values = {column: get_flat_field(stored_jets, PREFIX + branch).astype(float) for column, branch in COLUMNS.items()}
    values["msd"] = values["msd"].clip(0)
    values["n2"] = np.where(values["n2"] > 0, values["n2"], np.nan)
    return values


def compute_raw_subjet_mass(stored_jets: ak.Array, subjets: ak.Array) -> np.ndarray:
    """Return the mass of each jet's two uncorrected subjets, or NaN for a jet with fewer.

    That equals the soft-drop mass of the constituents, whereas `FatJet_msoftdrop` uses the corrected subjets.
    """
    has_two_subjets = (stored_jets.FatJet_subJetIdx1 >= 0) & (stored_jets.FatJet_subJetIdx2 >= 0)
    p4 = np.zeros((4, ak.sum(has_two_subjets)))
    for index_branch in ("FatJet_subJetIdx1", "FatJet_subJetIdx2"):
        subjet = subjets[stored_jets[index_branch][has_two_subjets]]
        kinematics = (get_flat_field(subjet, name) for name in ("pt", "eta", "phi", "mass"))
        p4 += convert_to_cartesian(*kinematics) * (1 - get_flat_field(subjet, "rawFactor"))
    flat_mask = ak.to_numpy(ak.flatten(has_two_subjets))
    masses = np.full(len(flat_mask), np.nan)
    masses[flat_mask] = compute_mass(p4)
    return masses
