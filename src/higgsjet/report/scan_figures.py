"""Figures of the scan: the limits with their bands, and the local p-values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr

from higgsjet.fits.scan.records import ScanResult
from higgsjet.fits.scan.settings import format_point
from higgsjet.report.colours import COLOURS, SIGNAL_COLOUR
from higgsjet.report.figure_labels import add_legend, format_label
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, create_single_panel, draw_message
from higgsjet.report.report_data import StoredRun
from higgsjet.report.scan import SCAN, ScanReport, describe_excess, describe_warnings, list_limits
from higgsjet.search_results import BLINDED_DATA_SOURCE

BAND_COLOURS = ("#00cc00", "#ffcc00")
"""The conventional green and yellow of the ±1σ and the ±2σ band."""
MAX_LINEAR_RATIO = 20
"""Limits that span a larger ratio get a logarithmic axis."""
ISOLATED_BAND_WIDTH = 0.04
"""The width of the bands of a point without neighbours, as a fraction of the scanned range."""
MAX_DRAWN_SIGMA = 10
"""A smaller p-value is drawn at that of this significance."""


def _draw_band(ax: Axes, values: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, label: str) -> None:
    """Fill between neighbouring points. One whose neighbours are withheld or absent gets a narrow box."""
    ax.fill_between(values, low, high, color=colour, lw=0, label=label)
    has_limit = np.pad(np.isfinite(low), 1)
    is_isolated = has_limit[1:-1] & ~has_limit[:-2] & ~has_limit[2:]
    width = ISOLATED_BAND_WIDTH * (np.ptp(values) or 1)
    ax.bar(values[is_isolated], (high - low)[is_isolated], width, low[is_isolated], color=colour)


def _draw_limit_panel(ax: Axes, result: ScanResult, is_cross_section: bool) -> None:
    values = np.array([point.value for point in result.points])
    limits = np.array([list_limits(point, is_cross_section) for point in result.points], float)
    observed, low_2sigma, low_1sigma, median, high_1sigma, high_2sigma = limits.T
    predicted = np.array([point.cross_section if is_cross_section else 1 for point in result.points])
    if np.isfinite(observed).any():
        ax.plot(values, observed, "o-", color="black", ms=5, label="Observed", zorder=4)
    ax.plot(values, median, "--", marker="_", color="black", label="Median expected", zorder=3)
    _draw_band(ax, values, low_2sigma, high_2sigma, BAND_COLOURS[1], "95% expected")
    _draw_band(ax, values, low_1sigma, high_1sigma, BAND_COLOURS[0], "68% expected")
    ax.plot(values, predicted, marker="_", color=SIGNAL_COLOUR, label="Predicted (μ = 1)")
    drawn = np.append(limits, predicted[predicted > 0])
    if np.nanmax(drawn) > MAX_LINEAR_RATIO * np.nanmin(drawn):
        ax.set(yscale="log", ylim=(np.nanmin(drawn) / 1.5, 1.5 * np.nanmax(drawn)))
    else:
        ax.set_ylim(0, 1.15 * np.nanmax(drawn))
    quantity = "σ × B [pb]" if is_cross_section else "μ"
    ax.set(xlabel=format_label(result.axis_label), ylabel=f"95% CL limit on {quantity}")
    if len(values) == 1:
        ax.set(xlim=(values[0] - 0.1, values[0] + 0.1), xticks=values)


def _describe_gaps(result: ScanResult) -> list[str]:
    """Return the sentences that say which observed results are missing or doubtful."""
    sentences = ["The data is blinded."] if result.source == BLINDED_DATA_SOURCE else []
    withheld_values = [format_point(point.value) for point in result.points if point.withheld]
    if withheld_values:
        sentences.append(f"Withheld at {result.parameter} = {', '.join(withheld_values)}.")
    return sentences + describe_warnings(result)


def _draw_withheld(result: ScanResult) -> Figure:
    return draw_message(f"Withheld: {result.points[0].withheld or 'no significance could be fitted'}.")


@add_caption(
    "Limits",
    "The 95% CLs upper limit for each signal hypothesis, and the range in which it is expected without a signal. "
    "A hypothesis is excluded where the limit is below the prediction. Straight lines join the fitted points.",
)
def draw_limits(run: StoredRun) -> Figure:
    result = ScanReport.read_result(run.results, SCAN)
    if not any(point.expected_limits for point in result.points):
        return _draw_withheld(result)
    figure, axes = create_panels(1, 2, 11.5, 4.8)
    for ax, is_cross_section in zip(axes[0], (False, True), strict=True):
        _draw_limit_panel(ax, result, is_cross_section)
    add_legend(figure)
    figure.set_label(" ".join(_describe_gaps(result)))
    return figure


@add_caption(
    "Local p-values",
    "The probability, without a signal, of an excess as large as the observed one for each hypothesis, and the "
    "value that is expected if that signal has μ = 1.",
)
def draw_p_values(run: StoredRun) -> Figure:
    result = ScanReport.read_result(run.results, SCAN)
    values = [point.value for point in result.points]
    significances = np.array([(point.z, point.expected_z) for point in result.points], float)
    if np.isnan(significances).all():
        return _draw_withheld(result)
    observed, expected = ndtr(-significances.clip(max=MAX_DRAWN_SIGMA)).T
    figure, ax = create_single_panel()
    if np.isfinite(observed).any():
        ax.plot(values, observed, "o-", color="black", ms=5, label="Observed", zorder=3)
    ax.plot(values, expected, "--", marker="s", ms=4, color=COLOURS[0], label="Expected with μ = 1")
    max_sigma = int(np.ceil(np.clip(np.nanmax(significances), 3, MAX_DRAWN_SIGMA)))
    for sigma_count in range(1, max_sigma + 1):
        p_value = ndtr(-sigma_count)
        ax.axhline(p_value, color=SIGNAL_COLOUR, lw=0.7, ls=":")
        ax.text(1.01, p_value, f"{sigma_count}σ", transform=ax.get_yaxis_transform(), va="center", size=9)
    ax.set(xlabel=format_label(result.axis_label), ylabel="Local p-value", yscale="log")
    ax.set_ylim(ndtr(-max_sigma) / 3, 1.5)
    add_legend(figure)
    sentences = [describe_excess(result.excess, result.parameter)] if result.excess else []
    if np.nanmax(significances) > MAX_DRAWN_SIGMA:
        sentences.append(f"Values beyond {MAX_DRAWN_SIGMA}σ are drawn there.")
    figure.set_label(" ".join([*sentences, *_describe_gaps(result)]))
    return figure
