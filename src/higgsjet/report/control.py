"""Control plots: the stacked processes of a region against its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.fits.core.region_yields import BinnedSum, RegionHistograms
from higgsjet.fits.core.summary_statistics import compute_total_uncertainty
from higgsjet.report.control_comparison import MAX_LINEAR_DYNAMIC_RANGE, Comparison
from higgsjet.report.control_efficiency import draw_efficiency_plot
from higgsjet.report.control_maps import draw_maps
from higgsjet.report.figure_labels import add_legend, format_label
from higgsjet.report.plotting import create_panels, draw_observed_counts, set_log_scale
from higgsjet.report.report_data import PlotMetadata
from higgsjet.report.style import UNCERTAINTY_HATCHING

MIN_RELATIVE_BIN_HEIGHT = 1e-7
"""The y axis need not show a bin below this fraction of the highest."""
SIGNAL_DYNAMIC_RANGE = 30
"""The y axis need not show a signal's bins below its highest one divided by this."""
RATIO_RANGE = (0.0, 2.0)


def _draw_stack(ax: Axes, stack: Mapping[str, np.ndarray], edges: np.ndarray, metadata: PlotMetadata) -> np.ndarray:
    """Draw the values of each process in `stack` on top of one another, and return their total."""
    total = np.zeros(len(edges) - 1)
    for process in metadata.sort_stack({process: values.sum() for process, values in stack.items()}):
        baseline = total
        total = baseline + stack[process]
        label = format_label(metadata.labels[process])
        ax.stairs(total, edges, baseline=baseline, fill=True, color=metadata.colours[process], label=label)
    return total


def _draw_uncertainty_band(
    ax: Axes, total: BinnedSum, edges: np.ndarray, scale: np.ndarray | float = 1, **options: Any
) -> None:
    high = total.values + compute_total_uncertainty(total.variances, total.up)
    low = total.values - compute_total_uncertainty(total.variances, total.down)
    ax.stairs(high * scale, edges, baseline=low * scale, **UNCERTAINTY_HATCHING, **options)


def _set_y_range(ax: Axes, values: np.ndarray) -> None:
    """Choose a linear or a logarithmic y axis that shows `values` and, if it is linear, 0."""
    positive_values = values[values > 0]
    if not len(positive_values):
        return
    max_value = positive_values.max()
    min_value = min(0, values.min())
    min_magnitude = max(abs(values[values != 0]).min(), max_value * MIN_RELATIVE_BIN_HEIGHT)
    if max_value > MAX_LINEAR_DYNAMIC_RANGE * min_magnitude:
        set_log_scale(ax, min_magnitude / 2, 3 * max_value, min_value)
    else:
        ax.set_ylim(1.2 * min_value, 1.1 * max_value)


def _draw_stacked_plot(comparison: Comparison) -> Figure:
    metadata = comparison.metadata
    (axis,) = comparison.axes
    edges = np.asarray(axis.edges)
    figure, axes = create_panels(2, 1, 7.5, 6, sharex=True, height_ratios=(3, 1))
    ax, ratio_ax = axes[:, 0]

    stack = {process: comparison.sum_backgrounds([process]).values for process in comparison.backgrounds}
    stack_top = _draw_stack(ax, stack, edges, metadata)
    values_to_show = [stack_top]
    total = comparison.sum_backgrounds()
    ratio_scale = 1 / np.where(total.values > 0, total.values, np.nan)
    _draw_uncertainty_band(ax, total, edges, label="Stat. ⊕ syst.")
    _draw_uncertainty_band(ratio_ax, total, edges, ratio_scale)

    for process, signal in comparison.sum_signals().items():
        values = signal.values
        label = comparison.get_process_label(process)
        ax.stairs(values, edges, baseline=None, lw=2, color=metadata.colours[process], label=label)
        values_to_show.append(values[abs(values) > abs(values).max() / SIGNAL_DYNAMIC_RANGE])

    counts = comparison.count_data()
    if counts is not None:
        data_scale = comparison.data_scale
        draw_observed_counts(ax, edges, counts, comparison.data_label, scale=data_scale)
        draw_observed_counts(ratio_ax, edges, counts, comparison.data_label, scale=data_scale * ratio_scale)
        values_to_show.append(data_scale * np.nan_to_num(counts + np.sqrt(counts)))

    _set_y_range(ax, np.concatenate(values_to_show))
    handles, labels = ax.get_legend_handles_labels()
    add_legend(figure, handles[::-1], labels[::-1])
    ax.set_title(comparison.title, loc="left")
    ax.set_ylabel("Events / bin")
    ratio_ax.axhline(1, color="grey", lw=0.8)
    ratio_label = "Rel. uncertainty" if counts is None else "Data / sim."
    ratio_ax.set(xlabel=format_label(axis.label), ylabel=ratio_label, xlim=edges[[0, -1]], ylim=RATIO_RANGE)
    return figure


def draw_control_plot(regions: RegionHistograms, metadata: PlotMetadata, name: str, region: str) -> Figure:
    """Return the control plot of one region. `name` is that of a histogram, or of its N − 1 version."""
    comparison = Comparison(regions, metadata, name, region)
    if len(comparison.axes) == 2:
        return draw_maps(comparison)
    return draw_efficiency_plot(comparison) if regions.is_efficiency(name) else _draw_stacked_plot(comparison)
