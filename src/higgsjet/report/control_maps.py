"""Control plots of two columns: maps of the events or of an efficiency, for the background, data and signals."""

from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from higgsjet.fits.core.efficiency import compute_efficiency
from higgsjet.report.control_comparison import MAX_LINEAR_DYNAMIC_RANGE, Comparison
from higgsjet.report.figure_labels import format_label
from higgsjet.report.plotting import create_panels

MAX_PANEL_COLUMNS = 3
PANEL_WIDTH_INCHES = 4.9
PANEL_HEIGHT_INCHES = 3.9
MIN_FIGURE_WIDTH_INCHES = 7.5
LABEL_CHARACTERS_PER_LINE = 32
MAX_LOG_DYNAMIC_RANGE = 1e6
BLINDED_COLOURS = colormaps["Greys"]


class _Panel(NamedTuple):
    title: str
    values: np.ndarray
    """NaN in the bins to leave white."""
    colour_label: str
    norm: Normalize
    colour_map: str = "viridis"
    has_data: bool = False


def _create_yield_norm(*arrays: np.ndarray) -> Normalize:
    """Return one linear or logarithmic colour scale for all of `arrays`."""
    values = np.concatenate([array[array > 0] for array in arrays])
    if not len(values):
        return Normalize(0, 1)
    if values.max() <= MAX_LINEAR_DYNAMIC_RANGE * values.min():
        return Normalize(0, values.max())
    return LogNorm(max(values.min(), values.max() / MAX_LOG_DYNAMIC_RANGE), values.max())


def _mask_empty_bins(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _list_panels(comparison: Comparison) -> list[_Panel]:
    """Return the panels of the background, the data, their ratio and the signals. The first two share a scale."""
    counts = comparison.count_data()
    background_sum = comparison.sum_backgrounds()
    if comparison.regions.is_efficiency(comparison.name):
        label = comparison.regions.get_efficiency_label(comparison.name)
        background = background_sum.to_efficiency().values
        data = None if counts is None else compute_efficiency(counts, counts).values
        data_title = "Data"
        norm = Normalize(0, 1)
        signals = {name: (total.to_efficiency().values, norm) for name, total in comparison.sum_signals().items()}
    else:
        label = "Events / bin"
        background = _mask_empty_bins(background_sum.values)
        data = None if counts is None else _mask_empty_bins(counts * comparison.data_scale)
        data_title = comparison.data_label
        norm = _create_yield_norm(background, background if data is None else data)
        signals = {
            name: (_mask_empty_bins(total.values), _create_yield_norm(total.values))
            for name, total in comparison.sum_signals().items()
        }
    panels = []
    if comparison.backgrounds:
        panels.append(_Panel("Simulated background", background, label, norm))
    if data is not None:
        panels.append(_Panel(data_title, data, label, norm, has_data=True))
        if comparison.backgrounds:
            ratio = data / _mask_empty_bins(background)
            panels.append(_Panel(f"{data_title} / sim.", ratio, "Ratio", Normalize(0, 2), "coolwarm", has_data=True))
    for process, (values, signal_norm) in signals.items():
        panels.append(_Panel(comparison.get_process_label(process), values, label, signal_norm))
    return panels


def draw_maps(comparison: Comparison) -> Figure:
    """Return the maps of a histogram with two axes."""
    x_axis, y_axis = comparison.axes
    panels = _list_panels(comparison)
    column_count = 2 if len(panels) == 4 else min(len(panels), MAX_PANEL_COLUMNS)
    row_count = ceil(len(panels) / column_count)
    width = max(PANEL_WIDTH_INCHES * column_count, MIN_FIGURE_WIDTH_INCHES)
    figure, axes = create_panels(row_count, column_count, width, PANEL_HEIGHT_INCHES * row_count)
    for ax, panel in zip(axes.flat, panels, strict=False):
        mesh = ax.pcolormesh(x_axis.edges, y_axis.edges, panel.values.T, norm=panel.norm, cmap=panel.colour_map)
        if panel.has_data:
            shade = np.where(comparison.blinded_bins, 0.6, np.nan)
            ax.pcolormesh(x_axis.edges, y_axis.edges, shade.T, vmin=0, vmax=1, cmap=BLINDED_COLOURS)
        figure.colorbar(mesh, ax=ax, label=format_label(panel.colour_label, LABEL_CHARACTERS_PER_LINE))
        ax.set_title(panel.title, loc="left")
        ax.set_xlabel(format_label(x_axis.label, LABEL_CHARACTERS_PER_LINE))
        ax.set_ylabel(format_label(y_axis.label, LABEL_CHARACTERS_PER_LINE))
    for ax in axes.flat[len(panels) :]:
        ax.remove()
    blinding_note = " Dark grey bins are blinded." if comparison.blinded_bins.any() else ""
    region_label = comparison.metadata.regions[comparison.region]
    figure.set_label(f"Region: {region_label}. White bins have no positive sum of weights.{blinding_note}")
    return figure
