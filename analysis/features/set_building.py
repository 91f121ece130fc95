"""The building blocks that `point_sets` and `scale_free` share.

A set is stored as one list of float32 numbers per candidate: its rows of features, concatenated.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from higgsjet.analysis.kinematics import build_lists, get_flat_field, get_offsets
from higgsjet.analysis.particle_data import ELECTRON, MUON
from higgsjet.analysis.substructure.measure import SPLITTING_INDICES
from higgsjet.lazy_imports import ak, numba

Features = dict[str, np.ndarray]
"""Flat arrays of one length, by feature name."""


def compute_safe_log(values: np.ndarray, offset: float) -> np.ndarray:
    """Return ln(`values` + `offset`), with NaN treated as 0."""
    return np.log(np.nan_to_num(values) + offset)


def is_charged(particles: ak.Array) -> np.ndarray:
    """Return a flat mask of the charged particles."""
    return get_flat_field(particles, "charge") != 0


def is_lepton(particles: ak.Array) -> np.ndarray:
    """Return a flat mask of the electrons and muons."""
    return np.isin(np.abs(get_flat_field(particles, "pdgId")), (ELECTRON, MUON))


@numba.njit(cache=True)
def _select_hardest_rows(features: np.ndarray, pt: np.ndarray, offsets: np.ndarray, max_rows: int) -> np.ndarray:
    """Return a (rows, features) table with each list's hardest entries of the (features, entries) input."""
    table = np.empty((np.minimum(np.diff(offsets), max_rows).sum(), len(features)), np.float32)
    first_row = 0
    for list_index, start in enumerate(offsets[:-1]):
        list_pt = pt[start : offsets[list_index + 1]]
        for i in range(len(list_pt)):
            rank = 0  # in lists this short, counting is faster than sorting
            for j in range(len(list_pt)):
                rank += (list_pt[j] > list_pt[i]) | ((list_pt[j] == list_pt[i]) & (j < i))
            if rank < max_rows:
                for k in range(len(features)):
                    table[first_row + rank, k] = features[k, start + i]
        first_row += min(len(list_pt), max_rows)
    return table


def build_hardest_row_set(
    features: Features, names: Sequence[str], pt: np.ndarray, offsets: np.ndarray, max_rows: int
) -> ak.Array:
    """Return a set for each list, with the features `names` of up to `max_rows` entries in order of falling `pt`."""
    columns = np.array([features[name] for name in names], np.float32)
    table = _select_hardest_rows(columns, pt, offsets, max_rows)
    return build_lists(table.ravel(), len(names) * np.minimum(np.diff(offsets), max_rows))


def build_single_row_set(features: Features, names: Sequence[str]) -> ak.Array:
    """Return a set for each candidate, whose only row has the features `names`."""
    table = np.array([features[name] for name in names], np.float32).T
    return build_lists(table.ravel(), np.full(len(table), len(names)))


@numba.njit(cache=True, fastmath=True)
def compute_distance_to_harder(offsets: np.ndarray, pt: np.ndarray, y: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """Return each particle's distance to the nearest harder one in its jet, capped at 1. It is 1 for the hardest."""
    min_distance2 = np.ones(len(pt))
    for jet in range(len(offsets) - 1):
        members = slice(offsets[jet], offsets[jet + 1])
        member_pt = pt[members]
        member_y = y[members]
        member_phi = phi[members]
        member_distance2 = min_distance2[members]
        for j in range(len(member_pt)):
            other_pt = member_pt[j]
            other_y = member_y[j]
            other_phi = member_phi[j]
            for i in range(len(member_pt)):
                distance2 = (member_y[i] - other_y) ** 2 + (member_phi[i] - other_phi) ** 2
                member_distance2[i] = min(member_distance2[i], distance2 if other_pt > member_pt[i] else 1.0)
    return np.sqrt(min_distance2)


def get_particle_splittings(substructure: ak.Array, jet_indices: np.ndarray, *names: str) -> list[np.ndarray]:
    """Return the Lund variables `names` of the primary splitting at which each particle leaves the harder branch.

    They are 0 for the last particle of that branch. `jet_indices` gives each particle's row in `substructure`.
    """
    offsets = get_offsets(substructure.lund_z)
    splitting_indices = get_flat_field(substructure, SPLITTING_INDICES)
    has_splitting = splitting_indices < np.diff(offsets)[jet_indices]
    flat_indices = np.where(has_splitting, offsets[jet_indices] + splitting_indices, offsets[-1])
    return [np.append(get_flat_field(substructure, f"lund_{name}"), 0)[flat_indices] for name in names]
