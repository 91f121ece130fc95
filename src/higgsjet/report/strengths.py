"""Figures of several signal strengths from one fit, and of cross-sections in bins of pT."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from scipy.interpolate import CubicSpline

from higgsjet.fits.core.summary_statistics import compute_interval_errors
from higgsjet.report.colours import COLOURS
from higgsjet.report.figure_labels import add_legend, format_label
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, draw_placeholder
from higgsjet.report.report_data import StoredRun
from higgsjet.search_results import Contour, Joint

CONTOUR_POINT_COUNT = 200
MIN_DARK_CORRELATION = 0.6
"""Above this magnitude a cell of the correlation matrix is dark, and its text is white."""


def _list_successful_fits(fits: Mapping[str, Joint | None]) -> list[tuple[str, Joint]]:
    """Return the label and the result of each fit that has strengths: the expected one, then any observed one."""
    return [(label, fit) for label, fit in reversed(list(fits.items())) if fit and fit.strengths]


def _draw_contour(ax: Axes, contour: Contour, colour: str) -> None:
    """Draw the 68% and 95% contours. One with no missing point is smoothed."""
    for points, line_style in zip(contour.points.values(), ("-", "--"), strict=True):
        path = np.array([point or (np.nan, np.nan) for point in (*points, points[0])])
        if np.isfinite(path).all():
            spline = CubicSpline(np.arange(len(path)), path, bc_type="periodic")
            path = spline(np.linspace(0, len(points), CONTOUR_POINT_COUNT))
        ax.plot(*path.T, color=colour, ls=line_style)


@add_caption("Signal strengths", "From one fit, with a strength for each.")
def draw_strengths(run: StoredRun) -> Figure:
    fits = _list_successful_fits({label: signal.processes for label, signal in run.search.signals.items()})
    if not fits:
        return draw_placeholder(run.search)
    _, first_fit = fits[0]
    contour_count = len(first_fit.contours)
    figure, axes = create_panels(1, 1 + contour_count, 6.5 + 4.5 * contour_count, 4.6)
    ax, *contour_axes = axes[0]
    positions = -np.arange(len(first_fit.strengths))
    for (label, fit), colour, offset in zip(fits, (COLOURS[0], "black"), (0.12, -0.12), strict=False):
        strengths = list(fit.strengths.values())
        values = [strength.value for strength in strengths]
        ax.errorbar(
            values, positions + offset, xerr=compute_interval_errors(strengths), fmt="o", color=colour, label=label
        )
        for contour_ax, contour in zip(contour_axes, fit.contours, strict=True):
            _draw_contour(contour_ax, contour, colour)
            contour_ax.plot(fit.strengths[contour.x].value, fit.strengths[contour.y].value, "o", color=colour)
            contour_ax.set(xlabel=format_label(f"μ, {contour.x}", 30), ylabel=format_label(f"μ, {contour.y}", 30))
    ax.axvline(1, color="grey", lw=0.8, ls=":")
    tick_labels = [format_label(name, 20) for name in first_fit.strengths]
    ax.set(xlabel="μ", yticks=positions, yticklabels=tick_labels, ylim=(positions[-1] - 0.6, 0.6))
    ax.yaxis.set_minor_locator(NullLocator())
    add_legend(figure)
    figure.set_label("Bars are 68% profile intervals. Regions are at 68% (solid) and 95% (dashed).")
    return figure


def _draw_correlation_matrix(ax: Axes, correlation: Sequence[Sequence[float]], names: Sequence[str]) -> None:
    matrix = np.array(correlation)
    font_size = 10 - len(names) / 3
    ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    for (row_index, column_index), coefficient in np.ndenumerate(matrix):
        colour = "white" if abs(coefficient) > MIN_DARK_CORRELATION else "black"
        ax.text(column_index, row_index, f"{coefficient:.2f}", ha="center", va="center", size=font_size, color=colour)
    ax.set(title="Correlation", yticks=range(len(names)), yticklabels=names)
    ax.minorticks_off()


@add_caption(
    "Cross-sections", "In bins of the generated Higgs pT, from one fit. While blinded, they are the expected ones."
)
def draw_cross_sections(run: StoredRun) -> Figure:
    fits = _list_successful_fits({label: signal.cross_sections for label, signal in run.search.signals.items()})
    if not fits:
        return draw_placeholder(run.search)
    label, fit = fits[-1]
    strengths = list(fit.strengths.values())
    bin_count = len(strengths)
    bin_names = [name.replace("-", "–") for name in fit.strengths]
    predicted = np.array(list(fit.predicted.values()))
    values = predicted * [strength.value for strength in strengths]
    errors = predicted * compute_interval_errors(strengths)

    figure, axes = create_panels(1, 2, 9 + 0.5 * bin_count, 4.4 + 0.1 * bin_count, width_ratios=(3, 2.2))
    value_ax, correlation_ax = axes[0]
    value_ax.stairs(predicted, np.arange(bin_count + 1) - 0.5, baseline=None, color=COLOURS[0], lw=2, label="Predicted")
    value_ax.errorbar(range(bin_count), values, errors, fmt="o", color="black", label=label)
    value_ax.axhline(0, color="grey", lw=0.8)
    value_ax.set(ylabel="Cross-section in the bin [fb]", xlim=(-0.5, bin_count - 0.5))
    _draw_correlation_matrix(correlation_ax, fit.correlation, bin_names)
    for ax in value_ax, correlation_ax:
        ax.set_xticks(range(bin_count), bin_names, rotation=90 if bin_count > 3 else 0)
        ax.set_xlabel("Generated Higgs $p_T$ [GeV]")
        ax.xaxis.set_minor_locator(NullLocator())
    add_legend(figure)
    figure.set_label("Bars are 68% profile intervals. Cross-sections are normalised as the samples are.")
    return figure
