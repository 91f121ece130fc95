"""Tests of whether two regions can contain the same event, based on their windows alone."""

from collections.abc import Iterator
from itertools import product
from math import inf

from higgsjet.config.analysis_sections import RegionConfig
from higgsjet.processors.columns.names import get_canonical_name


def _list_intervals(region: RegionConfig) -> list[tuple[str, float, float]]:
    """Return each window of `region` as (column, low, high), with an open end as infinity."""
    return [
        (get_canonical_name(column), -inf if low is None else low, inf if high is None else high)
        for column, (low, high) in region.windows.items()
    ]


def _intersect_windows(first: RegionConfig, second: RegionConfig) -> Iterator[tuple[float, bool]]:
    """Yield for each shared column the width of the intersection, and whether one window is a single value.

    The width is negative if the windows are disjoint.
    """
    interval_pairs = product(_list_intervals(first), _list_intervals(second))
    for (column, low, high), (other_column, other_low, other_high) in interval_pairs:
        if column == other_column:
            width = min(high, other_high) - max(low, other_low)
            is_single_value = low == high or other_low == other_high
            yield width, is_single_value


def are_disjoint(first: RegionConfig, second: RegionConfig) -> bool:
    """Return whether the windows on some column exclude each other."""
    return any(width < 0 for width, _ in _intersect_windows(first, second))


def are_adjacent(first: RegionConfig, second: RegionConfig) -> bool:
    """Return whether a window of one region ends where that of the other starts, as in [450, 600] and [600, 800]."""
    return any(width == 0 and not is_single_value for width, is_single_value in _intersect_windows(first, second))
