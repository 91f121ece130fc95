"""Panels of observed counts against a fitted model, which every fit method's figures share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.report.colours import EXTRA_COLOURS
from higgsjet.report.figure_labels import add_legend, format_label
from higgsjet.report.plotting import create_panels, draw_observed_counts, set_log_scale
from higgsjet.report.report_data import PlotMetadata
from higgsjet.report.style import UNCERTAINTY_HATCHING
from higgsjet.report.table_format import disambiguate_labels
from higgsjet.results import FittedSpectrum
from higgsjet.search_results import describe_source

MAX_COLUMNS = 3
TITLE_CHARACTERS_PER_LINE = 38
BLINDED_SHADING = "#00000014"


class _SpectrumPainter:
    """Draws spectra with the same label and colour for a process in each."""

    def __init__(self, spectra: Sequence[FittedSpectrum], metadata: PlotMetadata, source: str) -> None:
        self.metadata = metadata
        self.counts_label = describe_source(source).capitalize()
        names = dict.fromkeys(name for spectrum in spectra for name in (*spectrum.backgrounds, *spectrum.signals))
        labels = disambiguate_labels({name: metadata.labels.get(name, name) for name in names})
        self.labels = {name: format_label(label) for name, label in labels.items()}
        self.colours = dict(metadata.colours)
        unused_colours = [colour for colour in EXTRA_COLOURS if colour not in self.colours.values()] or EXTRA_COLOURS
        for index, name in enumerate(name for name in names if name not in metadata.colours):
            self.colours[name] = unused_colours[index % len(unused_colours)]

    def draw_spectrum(self, ax: Axes, residual_ax: Axes, spectrum: FittedSpectrum, is_logarithmic: bool) -> None:
        """Draw the counts and the backgrounds in `ax`, and their difference and the signals in `residual_ax`."""
        edges = np.array(spectrum.edges)
        scale = _compute_bin_scales(spectrum)
        background = self._draw_stack(ax, spectrum, scale, is_logarithmic)
        if spectrum.error:
            errors = scale * np.array(spectrum.error)
            upper_edge = scale * background + errors
            lower_edge = scale * background - errors
            ax.stairs(upper_edge, edges, baseline=lower_edge, label="Background's uncertainty", **UNCERTAINTY_HATCHING)
            residual_ax.stairs(errors, edges, baseline=-errors, **UNCERTAINTY_HATCHING)
        self._draw_signals(residual_ax, spectrum, scale, background != 0)
        counts = np.array(spectrum.observed, float)
        draw_observed_counts(ax, edges, counts, self.counts_label, scale=scale)
        draw_observed_counts(residual_ax, edges, counts, self.counts_label, offset=background, scale=scale)
        is_blinded = np.isnan(counts) & (background != 0)
        _shade_bins(ax, edges, is_blinded)
        _shade_bins(residual_ax, edges, is_blinded)
        residual_ax.axhline(0, color="grey", lw=0.8)
        if is_logarithmic and background.max() > 0:
            heights = scale * background
            set_log_scale(ax, 0.03 * heights[heights > 0].min(), 3 * heights.max(), 0)
        else:
            ax.set_ylim(0, None)
        ax.set(xlim=edges[[0, -1]], xticklabels=[])
        ax.set_title(format_label(spectrum.title, TITLE_CHARACTERS_PER_LINE), loc="left")
        residual_ax.set(xlim=edges[[0, -1]], xlabel=format_label(spectrum.axis_label, TITLE_CHARACTERS_PER_LINE))

    def _draw_stack(self, ax: Axes, spectrum: FittedSpectrum, scale: np.ndarray, is_logarithmic: bool) -> np.ndarray:
        """Draw the stacked backgrounds, and return their total. On a linear axis the largest is at the bottom."""
        sign = 1 if is_logarithmic else -1
        sizes = {name: sign * sum(values) for name, values in spectrum.backgrounds.items()}
        total = np.zeros(len(spectrum.observed))
        for name in self.metadata.sort_stack(sizes):
            baseline = total
            total = baseline + spectrum.backgrounds[name]
            style: dict[str, Any] = {"fill": True, "color": self.colours[name], "label": self.labels[name]}
            ax.stairs(scale * total, spectrum.edges, baseline=scale * baseline, **style)
        return total

    def _draw_signals(self, ax: Axes, spectrum: FittedSpectrum, scale: np.ndarray, has_model: np.ndarray) -> None:
        """Draw each signal, and their sum. They are not stacked, so a negative one is below 0."""
        is_drawn = has_model | ~np.isnan(np.array(spectrum.observed, float))
        signals = {name: np.where(is_drawn, scale * values, np.nan) for name, values in spectrum.signals.items()}
        for name in self.metadata.sort_processes(signals):
            ax.stairs(
                signals[name], spectrum.edges, baseline=None, color=self.colours[name], lw=2, label=self.labels[name]
            )
        if len(signals) > 1:
            total = np.sum(list(signals.values()), axis=0)
            ax.stairs(total, spectrum.edges, baseline=None, color="black", ls="--", lw=1.2, label="All signals")


def _has_equal_bins(spectrum: FittedSpectrum) -> bool:
    widths = np.diff(spectrum.edges)
    return bool(np.allclose(widths, widths[0]))


def _compute_bin_scales(spectrum: FittedSpectrum) -> np.ndarray:
    """Return 1 / width for unequal bins with a unit, which are drawn as a density, and otherwise ones."""
    widths = np.diff(spectrum.edges)
    return 1 / widths if spectrum.unit and not _has_equal_bins(spectrum) else np.ones(len(widths))


def _format_y_label(spectrum: FittedSpectrum) -> str:
    if not spectrum.unit:
        return "Events / bin"
    width_text = f"{spectrum.edges[1] - spectrum.edges[0]:.3g} " if _has_equal_bins(spectrum) else ""
    return format_label(f"Events / {width_text}{spectrum.unit}")


def _shade_bins(ax: Axes, edges: np.ndarray, mask: np.ndarray) -> None:
    """Shade each run of consecutive bins of `mask`, as blinded."""
    boundaries = edges[np.flatnonzero(np.diff(mask, prepend=False, append=False))]
    for low, high in boundaries.reshape(-1, 2):
        ax.axvspan(low, high, color=BLINDED_SHADING, lw=0, label="Blinded")


def draw_fitted_spectra(
    spectra: Sequence[FittedSpectrum], metadata: PlotMetadata, source: str, is_logarithmic: bool = False
) -> Figure:
    """Return a figure with a pair of panels for each of `spectra`. `source` is the label of the counts."""
    column_count = 2 if len(spectra) == 4 else min(len(spectra), MAX_COLUMNS)
    row_count = math.ceil(len(spectra) / column_count)
    figure, axes = create_panels(
        2 * row_count, column_count, 1.5 + 4 * column_count, 4.4 * row_count, height_ratios=(3, 2) * row_count
    )
    axes_pairs = list(zip(axes[::2].flat, axes[1::2].flat, strict=True))
    painter = _SpectrumPainter(spectra, metadata, source)
    y_labels = list(map(_format_y_label, spectra))
    handles_by_label: dict[str, object] = {}
    for index, (spectrum, (main_ax, residual_ax)) in enumerate(zip(spectra, axes_pairs, strict=False)):
        painter.draw_spectrum(main_ax, residual_ax, spectrum, is_logarithmic)
        if index % column_count == 0 or y_labels[index] != y_labels[index - 1]:
            main_ax.set_ylabel(y_labels[index])
            residual_ax.set_ylabel("Less bkg.")
        for ax in main_ax, residual_ax:
            handles, labels = ax.get_legend_handles_labels()
            handles_by_label.update(zip(labels, handles, strict=True))
    for main_ax, residual_ax in axes_pairs[len(spectra) :]:
        main_ax.set_visible(False)
        residual_ax.set_visible(False)
    add_legend(figure, list(handles_by_label.values()), list(handles_by_label))
    return figure
