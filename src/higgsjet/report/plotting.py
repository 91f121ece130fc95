"""Drawing functions that several figures share."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.fits.core.summary_statistics import compute_poisson_errors
from higgsjet.search_results import SearchResult
from higgsjet.settings import Range

PLACEHOLDER_CHARACTERS_PER_LINE = 75


def create_panels(
    row_count: int, column_count: int, width: float, height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure of `width` × `height` inches, and its axes with shape (row_count, column_count)."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def create_single_panel(width: float = 7.5, height: float = 5) -> tuple[Figure, Axes]:
    """Return a figure of `width` × `height` inches, and its only axes."""
    figure, axes = create_panels(1, 1, width, height)
    return figure, axes[0, 0]


def draw_placeholder(search: SearchResult, default_text: str = "There is nothing to show.") -> Figure:
    """Return a figure that says why the search's measurement is withheld, or has `default_text` if it is not."""
    reason = search.measurement.withheld
    return draw_message(f"Withheld: {reason}." if reason else default_text)


def draw_message(text: str) -> Figure:
    """Return a figure that has only `text`."""
    figure, ax = create_single_panel(height=1.2)
    ax.text(0.5, 0.5, fill(text, PLACEHOLDER_CHARACTERS_PER_LINE), ha="center", va="center", parse_math=False)
    ax.set_axis_off()
    return figure


def compute_bin_centres(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def find_blinded_bins(edges: np.ndarray, window: Range) -> np.ndarray:
    """Return a mask of the bins that overlap `window`."""
    return (edges[1:] > window[0]) & (edges[:-1] < window[1])


def set_log_scale(ax: Axes, bottom: float, top: float, min_value: float) -> None:
    """Give `ax` a logarithmic y axis from `bottom` to `top`, continued through 0 if `min_value` is visibly negative."""
    if min_value >= -bottom / 10:
        ax.set(yscale="log", ylim=(bottom, top))
        return
    ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(bottom)))
    ax.set_ylim(2 * min_value, top)
    ax.axhline(0, color="grey", lw=0.8)


def draw_observed_counts(
    ax: Axes,
    edges: np.ndarray,
    counts: np.ndarray,
    label: str,
    offset: np.ndarray | float = 0,
    scale: np.ndarray | float = 1,
) -> None:
    """Draw (counts − offset) × scale as points with Poisson error bars. A count of NaN is omitted."""
    values = (counts - offset) * scale
    errors = np.abs(compute_poisson_errors(counts) * scale)
    ax.errorbar(compute_bin_centres(edges), values, errors, fmt="o", ms=3.5, color="black", lw=1, label=label)
