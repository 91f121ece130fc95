"""Control plots of an efficiency against one column, such as a trigger's turn-on."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.fits.core.efficiency import Efficiency, compute_efficiency
from higgsjet.report.colours import BACKGROUND_COLOURS
from higgsjet.report.control_comparison import Comparison
from higgsjet.report.figure_labels import add_legend, format_label
from higgsjet.report.plotting import compute_bin_centres, create_panels

BAND_OPACITY = 0.3
RATIO_RANGE = (0.5, 1.5)
"""The widest range of the ratio's axis that the intervals alone can ask for."""
MIN_RATIO_HALF_RANGE = 0.02


def _draw_band(ax: Axes, efficiency: Efficiency, edges: np.ndarray, colour: str, label: str | None = None) -> None:
    """Draw a simulated efficiency as a line within the band of its interval."""
    ax.stairs(efficiency.high, edges, baseline=efficiency.low, fill=True, color=colour, alpha=BAND_OPACITY, lw=0)
    ax.stairs(efficiency.values, edges, baseline=None, color=colour, lw=1.5, label=label)


def _draw_points(ax: Axes, efficiency: Efficiency, edges: np.ndarray, **options: Any) -> None:
    errors = [efficiency.values - efficiency.low, efficiency.high - efficiency.values]
    ax.errorbar(compute_bin_centres(edges), efficiency.values, errors, fmt="o", ms=3.5, color="black", lw=1, **options)


def _draw_ratio(ax: Axes, data: Efficiency, simulated: Efficiency, edges: np.ndarray) -> None:
    """Draw both efficiencies divided by the simulated one, in a range that shows every point."""
    denominator = np.where(simulated.values > 0, simulated.values, np.nan)
    ratio = Efficiency(*(values / denominator for values in data))
    _draw_band(ax, Efficiency(*(values / denominator for values in simulated)), edges, BACKGROUND_COLOURS[0])
    _draw_points(ax, ratio, edges)
    shown_values = np.concatenate([ratio.values, np.clip([*ratio.low, *ratio.high], *RATIO_RANGE)])
    half_range = 1.1 * np.nanmax([MIN_RATIO_HALF_RANGE, *abs(shown_values - 1)])
    ax.set(ylabel="Data / sim.", ylim=(max(0, 1 - half_range), 1 + half_range))


def draw_efficiency_plot(comparison: Comparison) -> Figure:
    """Return the efficiency in the total background, in each signal and in the data, with 68% intervals."""
    (axis,) = comparison.axes
    edges = np.asarray(axis.edges)
    counts = comparison.count_data()
    height_ratios = (3, 1) if counts is not None and comparison.backgrounds else (1,)
    figure, axes = create_panels(len(height_ratios), 1, 7.5, 6, sharex=True, height_ratios=height_ratios)
    ax = axes[0, 0]
    background = comparison.sum_backgrounds().to_efficiency()
    if comparison.backgrounds:
        _draw_band(ax, background, edges, BACKGROUND_COLOURS[0], "Simulated background")
    for process, signal in comparison.sum_signals().items():
        colour = comparison.metadata.colours[process]
        _draw_band(ax, signal.to_efficiency(), edges, colour, comparison.get_process_label(process))
    if counts is not None:
        data = compute_efficiency(counts, counts)
        _draw_points(ax, data, edges, label="Data")
        if comparison.backgrounds:
            _draw_ratio(axes[1, 0], data, background, edges)
    ax.axhline(1, color="grey", lw=0.8, zorder=0)
    add_legend(figure)
    ax.set_title(comparison.title, loc="left")
    ax.set(ylabel=format_label(comparison.regions.get_efficiency_label(comparison.name), 40), ylim=(0, 1.05))
    axes[-1, 0].set(xlabel=format_label(axis.label), xlim=edges[[0, -1]])
    figure.set_label("Bands and bars are 68% Clopper–Pearson intervals, for the effective number of weighted events.")
    return figure
