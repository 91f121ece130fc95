"""Discs in the rapidity-azimuth plane, and the search for those that contain another's centre.

numba's cache of `_thinning` includes these kernels, and is only renewed when that file changes too.
"""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from higgsjet.analysis.kinematics import compute_pt, compute_rapidity
from higgsjet.lazy_imports import numba

TWO_PI = cast(float, np.float32(2 * np.pi))  # a Python float would promote float32 arithmetic to float64
MAX_BINNED_RAPIDITY = 6.0  # the outermost bins take all beyond it
BINS_PER_DISC = 2
NEIGHBOUR_COUNT = 6  # on each side in the sorted order; most discs reach no further
ARCTAN_COEFFICIENTS = tuple((-1) ** power / (2 * power + 1) for power in reversed(range(14)))
"""The Taylor series of arctan(t) / t in t², highest power first. Its error is below 1e-12 for |t| ≤ tan(π/8)."""


class Coordinates(NamedTuple):
    """Flat arrays of pT, rapidity and azimuth."""

    pt: np.ndarray
    y: np.ndarray
    phi: np.ndarray


class SortedDiscs(NamedTuple):
    """Discs in order of their rapidity bins, in float32. All of them within a rapidity range are consecutive."""

    y: np.ndarray
    phi: np.ndarray
    indices: np.ndarray
    """The index that each disc had before sorting."""
    bin_offsets: np.ndarray


@numba.njit(cache=True, fastmath={"contract"}, error_model="numpy")
def approximate_phi(px: np.ndarray, py: np.ndarray) -> np.ndarray:
    """Return arctan2(`py`, `px`) within 1e-12. Unlike NumPy's, this loop vectorises without AVX-512."""
    phi = np.empty(len(px))
    for i in range(len(px)):
        smaller = min(abs(px[i]), abs(py[i]))
        larger = max(abs(px[i]), abs(py[i]), 1e-300)
        is_near_diagonal = smaller > np.tan(np.pi / 8) * larger
        tangent = (smaller - larger * is_near_diagonal) / (larger + smaller * is_near_diagonal)
        series = 0.0
        for coefficient in ARCTAN_COEFFICIENTS:
            series = series * (tangent * tangent) + coefficient
        angle = tangent * series + np.pi / 4 * is_near_diagonal
        angle = np.pi / 2 - angle if abs(py[i]) > abs(px[i]) else angle
        phi[i] = np.copysign(np.pi - angle if px[i] < 0 else angle, py[i])
    return phi


def compute_coordinates(p4: np.ndarray) -> Coordinates:
    return Coordinates(compute_pt(p4), compute_rapidity(p4), approximate_phi(p4[0], p4[1]))


@numba.njit(cache=True, inline="always")
def compute_distance2(y: float, phi: float, other_y: float, other_phi: float) -> float:
    delta_phi = abs(phi - other_phi)
    delta_phi = min(delta_phi, TWO_PI - delta_phi)
    return (y - other_y) * (y - other_y) + delta_phi * delta_phi


@numba.njit(cache=True)
def _find_bin(y: float, bin_count: int) -> int:
    """Return a bin index that never decreases with `y`, and is valid for NaN too."""
    position = (y + MAX_BINNED_RAPIDITY) * (bin_count * (0.5 / MAX_BINNED_RAPIDITY))
    return int(min(position if position > 0 else 0.0, bin_count - 1))


@numba.njit(cache=True)
def sort_discs(y: np.ndarray, phi: np.ndarray) -> SortedDiscs:
    """Return the discs with these centres, after a counting sort by rapidity."""
    bin_count = BINS_PER_DISC * len(y) + 1
    bin_indices = np.empty(len(y), np.uint32)
    bin_offsets = np.zeros(bin_count + 1, np.uint32)
    for i in range(len(y)):
        bin_indices[i] = _find_bin(y[i], bin_count)
    for disc_bin in bin_indices:
        bin_offsets[disc_bin] += 1
    total = 0
    for bin_index in range(bin_count + 1):
        total += bin_offsets[bin_index]
        bin_offsets[bin_index] = total
    discs = SortedDiscs(np.empty_like(y), np.empty_like(phi), np.empty_like(bin_indices), bin_offsets)
    for i, disc_bin in enumerate(bin_indices):
        bin_offsets[disc_bin] -= 1  # from the bin's end to its start
        position = bin_offsets[disc_bin]
        discs.y[position] = y[i]
        discs.phi[position] = phi[i]
        discs.indices[position] = i
    return discs


@numba.njit(cache=True, inline="always")
def find_nearby_range(bin_offsets: np.ndarray, y: float, reach: float) -> range:
    """Return a range of sorted discs that includes all whose rapidity is within `reach` of `y`."""
    bin_count = len(bin_offsets) - 1
    start = bin_offsets[np.uint64(_find_bin(y - reach, bin_count))]
    stop = bin_offsets[np.uint64(_find_bin(y + reach, bin_count) + 1)]
    return range(np.uint64(start), np.uint64(stop))  # unsigned indices need no check for wraparound


@numba.njit(cache=True)
def list_nonzero_indices(values: np.ndarray) -> np.ndarray:
    """Return `np.flatnonzero(values)`, with no branch to mispredict."""
    indices = np.empty(len(values), np.uint64)
    count = 0
    for i, value in enumerate(values):
        indices[count] = i
        count += value != 0
    return indices[:count]


@numba.njit(cache=True, fastmath=True)
def _compare_neighbours(discs: SortedDiscs, reaches: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `find_overlaps` among `NEIGHBOUR_COUNT` neighbours, and which discs may reach further.

    These loops run over all discs, so they vectorise, which a loop over the few neighbours of one disc does not.
    """
    y, phi, _, bin_offsets = discs
    has_overlap = np.zeros(len(y), np.int32)
    is_overlap = np.empty(len(y), np.int32)
    for shift in range(1, NEIGHBOUR_COUNT + 1):
        for i in range(len(y) - shift):
            j = np.uint64(i + shift)
            reach = max(reaches[i], reaches[j])
            is_overlap[i] = (compute_distance2(y[i], phi[i], y[j], phi[j]) <= reach * reach) & (owners[i] != owners[j])
            has_overlap[i] |= is_overlap[i]
        for i in range(len(y) - shift):
            has_overlap[np.uint64(i + shift)] |= is_overlap[i]
    may_reach_further = np.empty(len(y), np.bool_)
    for i in range(len(y)):
        nearby = find_nearby_range(bin_offsets, y[i], reaches[i])
        is_wide = (np.int64(nearby.start) < i - NEIGHBOUR_COUNT) | (np.int64(nearby.stop) > i + NEIGHBOUR_COUNT + 1)
        may_reach_further[i] = is_wide & (reaches[i] > 0)
    return has_overlap, may_reach_further


@numba.njit(cache=True, fastmath=True)
def find_overlaps(discs: SortedDiscs, reaches: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return 1 for each disc that contains the centre of one with another owner, or whose centre is in such a one.

    `reaches` are the radii, and 0 for a mere centre. They, `owners` and the result are in the sorted order.
    """
    y, phi, _, bin_offsets = discs
    has_overlap, may_reach_further = _compare_neighbours(discs, reaches, owners)
    for i in list_nonzero_indices(may_reach_further):
        center_y = y[i]
        center_phi = phi[i]
        reach = reaches[i]
        owner = owners[i]
        contains_center = np.int32(0)
        for j in find_nearby_range(bin_offsets, center_y, reach):
            is_inside = compute_distance2(center_y, center_phi, y[j], phi[j]) <= reach * reach
            is_overlap = np.int32(is_inside & (owners[j] != owner))
            has_overlap[j] |= is_overlap
            contains_center = np.int32(contains_center | is_overlap)
        has_overlap[i] |= contains_center
    return has_overlap
