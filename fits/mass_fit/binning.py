"""Merging of the bins in which an exact background is not positive. A floor on them would inflate the significance."""

from itertools import accumulate

import numpy as np


def find_merged_edges(signal: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the indices of the bin edges to keep, so that each merged bin has a positive background.

    The bin at the signal's peak grows first, towards the side with more signal, so that the peak stays
    as sharp as possible. If no other binning works, the whole range becomes one bin.
    """
    bin_count = len(signal)
    cumulative_background = [0.0, *accumulate(background.tolist())]

    def has_background(edge: int, other_edge: int) -> bool:
        return cumulative_background[max(edge, other_edge)] > cumulative_background[min(edge, other_edge)]

    def find_sideband_edges(start: int, end: int, step: int) -> list[int]:
        """Return the edges from `start` to `end` of the narrowest bins with a positive background."""
        edges = [start]
        for edge in range(start + step, end + step, step):
            if has_background(edges[-1], edge):
                edges.append(edge)
        return [*edges[:-1], end]  # the remainder joins the last bin

    peak_start = int(np.argmax(signal))
    peak_end = peak_start + 1
    while not has_background(peak_start, peak_end) and peak_end - peak_start < bin_count:
        if peak_end == bin_count or (peak_start > 0 and signal[peak_start - 1] > signal[peak_end]):
            peak_start -= 1
        else:
            peak_end += 1

    edges = find_sideband_edges(peak_start, 0, -1)[::-1] + find_sideband_edges(peak_end, bin_count, 1)
    # A remainder with negative weights can make the bin that it joins negative.
    is_valid = np.all(np.diff(np.take(cumulative_background, edges)) > 0)
    return np.array(edges if is_valid else [0, bin_count])


def merge_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return `values` with the last axis summed between the edge indices `edges`."""
    return np.add.reduceat(values, edges[:-1], axis=-1)
