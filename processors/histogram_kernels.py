"""Filling the bins of a `hist` object under all variations in one pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from higgsjet.lazy_imports import hist, numba


@numba.njit(cache=True)
def _find_regular_bins(values: np.ndarray, low: float, width: float, bin_count: int) -> np.ndarray:
    """Return the bins as boost-histogram's regular axis does, to the last bit."""
    indices = np.empty(len(values), np.int32)
    for index, value in enumerate(values):
        fraction = (value - low) / width
        indices[index] = bin_count if not fraction < 1 else int(fraction * bin_count) if fraction >= 0 else -1
    return indices


def find_bins(axis: Any, values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` among the bins of `axis` and its flow bins, or −1 if it fills none."""
    flat_values = np.ascontiguousarray(values, float).ravel()
    edges = axis.edges
    is_missing = np.isnan(flat_values)
    if isinstance(axis, hist.axis.Regular) and not (axis.transform or axis.traits.circular):
        indices = _find_regular_bins(flat_values, edges[0], edges[-1] - edges[0], len(axis))
    elif isinstance(axis, hist.axis.Variable | hist.axis.Integer):
        indices = np.searchsorted(edges, flat_values, side="right").astype(np.int32) - np.int32(1)
    else:
        known_values = np.where(is_missing, axis.value(0), flat_values)
        indices = np.array(axis.index(known_values.astype(int) if axis.traits.discrete else known_values), np.int32)
    if not (axis.traits.overflow or axis.traits.discrete):
        indices[flat_values == edges[-1]] = len(axis) - 1  # as in boost-histogram
    if axis.traits.underflow:
        indices += 1
    if not axis.traits.overflow:
        is_missing |= indices >= axis.extent
    indices[is_missing] = -1
    return indices.reshape(values.shape)


def get_contents(histogram: hist.Hist) -> np.ndarray:
    """Return a view of the sums of weights and squared weights, by flat bin, variation and region."""
    view = np.asarray(histogram.view(flow=True)).T
    return view.view(np.float64).reshape(-1, *view.shape[-2:], 2)


@numba.njit(cache=True)
def add_entries(
    contents: np.ndarray,
    region: int,
    variations: np.ndarray,
    rows: np.ndarray,
    passes: np.ndarray,
    weights: np.ndarray,
    factors: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Add the entries `rows` to `contents`. The last four tables have a row for each of `variations`, or one row."""
    for index, variation in enumerate(variations):
        pass_row = passes[min(index, len(passes) - 1)]
        weight_row = weights[min(index, len(weights) - 1)]
        factor_row = factors[min(index, len(factors) - 1)]
        bin_row = bins[min(index, len(bins) - 1)]
        sums = contents[:, variation, region]
        for row in rows:
            bin_index = bin_row[np.uint64(row)]  # an unsigned index needs no check for a negative value
            if pass_row[np.uint64(row)] and bin_index >= 0:
                weight = weight_row[np.uint64(row)] * factor_row[np.uint64(row)]
                sums[np.uint64(bin_index), 0] += weight
                sums[np.uint64(bin_index), 1] += weight * weight
