"""Figures of the confidence regions in the plane of two couplings."""

from collections.abc import Callable

import hist
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from higgsjet.report.colours import SIGNAL_COLOUR
from higgsjet.report.figure_labels import add_legend, format_tagger_label
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, create_single_panel, draw_placeholder
from higgsjet.report.report_data import StoredRun
from higgsjet.search_results import REGION_LEVELS

FORM_LABELS = {"paper": "one high-$p_T$ bin", "binned": "several $p_T$ bins"}
AXIS_MARGIN = 0.1
"""The distance from the outermost confidence region to an axis limit, in units of the coupling."""

AxisTransform = Callable[[np.ndarray], np.ndarray]
"""Maps κt to the coordinate on the x axis."""


def _draw_contours(
    ax: Axes, scan: hist.Hist, colour: str, label: str, transform_kappa_t: AxisTransform = np.asarray
) -> np.ndarray:
    """Draw the 68% and 95% regions of a scan of −2 ln λ, and return the (x, y) of the grid points inside them."""
    kappa_t, y = np.meshgrid(*(axis.centers for axis in scan.axes), indexing="ij")
    x = transform_kappa_t(kappa_t)
    test_statistic = scan.values()
    levels = list(REGION_LEVELS.values())
    ax.contourf(x, y, test_statistic, [-1, levels[0]], colors=[colour], alpha=0.2)
    ax.contour(x, y, test_statistic, levels, colors=[colour], linestyles=["-", "--"], linewidths=1.4)
    ax.plot([], [], color=colour, label=label)  # contours have no legend entry
    is_inside = test_statistic < levels[-1]
    return np.column_stack([x[is_inside], y[is_inside]])


def _finish_panel(ax: Axes, region_points: list[np.ndarray], standard_model_x: float) -> None:
    """Mark the Standard Model, and set axis limits that contain it and all of `region_points`."""
    points = np.concatenate([*region_points, [[standard_model_x, 0]]])
    x_range, y_range = np.column_stack([points.min(axis=0) - AXIS_MARGIN, points.max(axis=0) + AXIS_MARGIN])
    ax.plot(standard_model_x, 0, "*", color=SIGNAL_COLOUR, ms=11, label="Standard Model")
    ax.set(xlim=x_range, ylim=y_range)


def _draw_constraints(run: StoredRun, transform_kappa_t: AxisTransform, x_label: str, y_label: str) -> Figure:
    """Return the expected regions, with a row of panels for each form and a column for each luminosity."""
    constraints = run.results.eft.constraints
    luminosities = sorted({constraint.luminosity for constraint in constraints})
    column_count = len(luminosities)
    figure, axes = create_panels(len(FORM_LABELS), column_count, 5.5 * column_count, 9.5, sharex=True, sharey=True)
    region_points = []
    for constraint in constraints:
        ax = axes[list(FORM_LABELS).index(constraint.form), luminosities.index(constraint.luminosity)]
        colour = run.get_tagger_colour(constraint.tagger)
        label = format_tagger_label(run, constraint.tagger)
        region_points.append(_draw_contours(ax, run.histograms[constraint.name], colour, label, transform_kappa_t))
        title = f"{constraint.luminosity:g} fb$^{{-1}}$, {FORM_LABELS[constraint.form]}"
        ax.set(title=title, xlabel=x_label, ylabel=y_label)
    standard_model_x = transform_kappa_t(np.ones(1))[0]
    for ax in axes.flat:
        _finish_panel(ax, region_points, standard_model_x)
        ax.label_outer()
    add_legend(figure)
    return figure


@add_caption(
    "Expected constraints on the Wilson coefficients",
    "68% (solid) and 95% (dashed) regions around the Standard Model, from the inclusive rate together with one "
    "bin at high pT, as in arXiv:1807.10768, or with several.",
)
def draw_wilson_constraints(run: StoredRun) -> Figure:
    return _draw_constraints(run, lambda kappa_t: 1 - kappa_t, "Re($c_y$) + $c_H$/2", "$c_g$")


@add_caption("Expected constraints on κt and κg", "The same regions in κt = 1 − Re(c_y) − c_H/2 and κg = c_g.")
def draw_kappa_constraints(run: StoredRun) -> Figure:
    return _draw_constraints(run, lambda kappa_t: kappa_t, "$κ_t$", "$κ_g$")


@add_caption(
    "Couplings from the search",
    "The 68% (solid) and 95% (dashed) regions, with every nuisance parameter profiled. The observed ones include "
    "an inclusive rate only if the config gives a measured one.",
)
def draw_search_constraints(run: StoredRun) -> Figure:
    if not run.search.couplings:
        return draw_placeholder(run.search)
    observed = run.search.measurement.couplings
    has_inclusive_rate = observed is None or observed.form == "search"
    observed_label = "Observed, with the inclusive rate" if has_inclusive_rate else "Observed, the search alone"
    figure, ax = create_single_panel(7, 5)
    region_points = []
    for scan_name, colour, label in (
        ("search-eft", run.get_tagger_colour(run.search.tagger), "Expected, with the inclusive rate"),
        ("measured-eft", "black", observed_label),
    ):
        if scan_name in run.histograms:
            region_points.append(_draw_contours(ax, run.histograms[scan_name], colour, label))
    _finish_panel(ax, region_points, standard_model_x=1)
    ax.set(xlabel="$κ_t$", ylabel="$κ_g$")
    add_legend(figure)
    return figure
