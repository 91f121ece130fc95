"""Figures of the search's ranking of the taggers, and of its checks."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from higgsjet.report.colours import COLOURS
from higgsjet.report.figure_labels import add_legend, format_label, format_tagger_label
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import (
    compute_bin_centres,
    create_panels,
    create_single_panel,
    draw_message,
    draw_placeholder,
)
from higgsjet.report.report_data import StoredRun
from higgsjet.report.search_tables import describe_scan
from higgsjet.results import format_mass_label
from higgsjet.search_results import Nuisance, Ranked, SearchResult, describe_source

MAX_IMPACT_ROWS = 30
MAX_SCULPTING_COLUMNS = 3
BAR_HEIGHT = 0.36
"""The thickness of each of a row's two horizontal bars, in units of the distance between rows."""


@add_caption(
    "The taggers, ranked",
    "Expected significance of the fit, and on the same bands and bins with a known background and statistical "
    "uncertainties alone. Bars are the simulation's uncertainties.",
)
def draw_ranking(run: StoredRun) -> Figure:
    ranking = run.search.ranking
    sensitivities = ranking.values()
    positions = -np.arange(len(ranking))
    figure, ax = create_single_panel(height=1 + 0.65 * len(ranking))
    for offset, estimates, colour, label in (
        (0.19, [sensitivity.z for sensitivity in sensitivities], COLOURS[0], "Fitted"),
        (-0.19, [sensitivity.known_z for sensitivity in sensitivities], COLOURS[1], "If QCD were known"),
    ):
        values = np.array([estimate.value if estimate else None for estimate in estimates], float)
        errors = np.array([estimate.error if estimate else None for estimate in estimates], float)
        ax.barh(positions + offset, np.nan_to_num(values), BAR_HEIGHT, xerr=errors, color=colour, label=label)
    for position, sensitivity in zip(positions, sensitivities, strict=True):
        if sensitivity.withheld:
            ax.annotate("withheld", (0, position), (12, 0), textcoords="offset points", va="center")
    tick_labels = [format_tagger_label(run, tagger, 34) for tagger in ranking]
    ax.set(xlabel="Expected significance [σ]", xlim=(0, None), yticks=positions, yticklabels=tick_labels)
    ax.yaxis.set_minor_locator(NullLocator())
    add_legend(figure)
    return figure


@add_caption(
    "The fitted significance against luminosity",
    "The expected significance of the first tagger's fit, which is repeated at each marker with the same systematic "
    "uncertainties, bands and simulated events. The band is the simulation's relative uncertainty at the run's "
    "luminosity.",
)
def draw_fitted_luminosity(run: StoredRun) -> Figure:
    search = run.search
    points = search.luminosity_projection
    nominal = search.ranking[search.tagger].z
    if not (points and nominal.value and search.luminosity):
        return draw_placeholder(search)
    luminosities, fitted, known = np.transpose([(point.luminosity, point.z, point.known_z) for point in points])
    errors = fitted * (nominal.error or 0) / nominal.value
    figure, ax = create_single_panel()
    ax.plot(luminosities, fitted, "o-", color=COLOURS[0], label="Fitted")
    ax.fill_between(luminosities, fitted - errors, fitted + errors, color=COLOURS[0], alpha=0.2, lw=0)
    ax.plot(luminosities, known, "s--", ms=4, color=COLOURS[1], label="If QCD were known")
    ax.axvline(search.luminosity, color="grey", lw=0.8, ls="--", label=f"{search.luminosity:.4g} fb$^{{-1}}$")
    for significance in 3, 5:
        ax.axhline(significance, color="grey", lw=0.8, ls=":")
        ax.text(1.01, significance, f"{significance}σ", transform=ax.get_yaxis_transform(), va="center", size=10)
    ax.set(xlabel="Integrated luminosity [fb$^{-1}$]", ylabel="Expected significance [σ]", xscale="log", yscale="log")
    ax.set_title(format_tagger_label(run, search.tagger), loc="left")
    ax.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
    ax.yaxis.set_major_formatter("{x:g}")
    add_legend(figure)
    return figure


@add_caption(
    "Does the score see the mass?",
    "The mean score of QCD in each mass bin, less a smooth curve, for the first tagger. A ridge under the signal "
    "would fake one, so the fit takes it from the looser bands. Fitted resonances are taken from the observations.",
)
def draw_ridge(run: StoredRun) -> Figure:
    search = run.search
    edges = np.array(search.mass_edges)
    figure, ax = create_single_panel(height=4.5)
    simulated = search.ranking[search.tagger].ridge
    if simulated:
        shifts, errors = np.nan_to_num(np.array([simulated.shift, simulated.error], float))
        ax.stairs(
            shifts + errors,
            edges,
            baseline=shifts - errors,
            fill=True,
            alpha=0.35,
            color=COLOURS[0],
            label="Simulation",
        )
    observed = search.measurement.ridge
    if observed:
        shifts, errors = np.array([observed.shift, observed.error], float)
        label = describe_source(search.measurement.source).capitalize()
        ax.errorbar(compute_bin_centres(edges), shifts, errors, fmt="o", ms=3.5, lw=1, color="black", label=label)
    ax.axhline(0, color="grey", lw=0.8)
    ax.use_sticky_edges = False
    y_label = "Shift [standard deviations of the score]"
    ax.set(xlabel=format_mass_label(search.mass), ylabel=y_label, xlim=edges[[0, -1]])
    ax.set_title(format_tagger_label(run, search.tagger), loc="left")
    add_legend(figure)
    return figure


@add_caption(
    "The signal at other masses",
    "The fitted strength, and its signed significance, of a signal whose mass is scaled. Away from a real one they "
    "should scatter about 0 as their uncertainties say. Masses that blinding hides are left out. The global p-value is "
    "the chance, without any signal, of so high a Z at any of these masses.",
)
def draw_mass_scan(run: StoredRun) -> Figure:
    search = run.search
    scan = search.measurement.scan
    if not scan:
        return draw_placeholder(search, "No mass was scanned.")
    masses = [point.mass for point in scan]
    strengths = [point.mu.value for point in scan]
    strength_errors = [point.mu.error for point in scan]
    significances = np.array([point.z for point in scan])

    figure, axes = create_panels(2, 1, 7.5, 5.5, sharex=True, height_ratios=(3, 2))
    strength_ax, significance_ax = axes[:, 0]
    strength_ax.errorbar(masses, strengths, strength_errors, fmt="o", color="black", lw=1)
    strength_ax.axhline(0, color="grey", lw=0.8)
    strength_ax.set_ylabel("μ")
    title = f"{describe_source(search.measurement.source).capitalize()}, {format_tagger_label(run, search.tagger)}"
    strength_ax.set_title(title, loc="left")
    for sigma_count in 1, 2:
        significance_ax.axhspan(-sigma_count, sigma_count, color=COLOURS[3], alpha=0.2, lw=0)
    significance_ax.plot(masses, significances, "o", color="black")
    y_limit = max(3, 1.15 * abs(significances).max())
    significance_ax.set(xlabel="Mass of the signal [GeV]", ylabel="Signed local Z", ylim=(-y_limit, y_limit))
    figure.set_label(describe_scan(search.measurement))
    return figure


def _get_impacts(search: SearchResult, use_expected: bool) -> dict[str, tuple[float, float] | None]:
    source_nuisances = search.expected_nuisances if use_expected else search.measurement.nuisances
    return {nuisance.name: nuisance.impact for nuisance in source_nuisances}


@add_caption(
    "Pulls and impacts",
    "Each nuisance parameter's fitted value and uncertainty, in units of its prior one, and the change in μ when it is "
    "moved by that uncertainty. While blinded, that change is the expected one.",
)
def draw_impacts(run: StoredRun) -> Figure:
    """Return the observed pulls, blinded or not, beside the impacts, which are the expected ones while blinded."""
    search = run.search
    if not search.measurement.nuisances:
        return draw_placeholder(search)
    is_blinded = search.measurement.mu is None
    impacts = _get_impacts(search, use_expected=is_blinded)
    nuisances = [entry.model_copy(update={"impact": impacts.get(entry.name)}) for entry in search.measurement.nuisances]
    return draw_pulls_and_impacts(nuisances, is_expected=is_blinded)


def draw_pulls_and_impacts(all_nuisances: Sequence[Nuisance], is_expected: bool) -> Figure:
    """Return the nuisance parameters that move μ most. `is_expected` says that the impacts are from Asimov data."""
    impacts = {nuisance.name: nuisance.impact or (0, 0) for nuisance in all_nuisances}
    nuisances = sorted(all_nuisances, key=lambda nuisance: max(map(abs, impacts[nuisance.name])))[-MAX_IMPACT_ROWS:]
    positions = np.arange(len(nuisances))
    tick_labels = [format_label(nuisance.name) for nuisance in nuisances]
    max_line_count = max(label.count("\n") + 1 for label in tick_labels)

    figure, axes = create_panels(1, 2, 11, 1.2 + (0.1 + 0.2 * max_line_count) * len(nuisances), sharey=True)
    pull_ax, impact_ax = axes[0]
    pull_ax.axvspan(-1, 1, color=COLOURS[3], alpha=0.25, lw=0)
    pulls = [nuisance.pull for nuisance in nuisances]
    pull_ax.errorbar(pulls, positions, xerr=[nuisance.error for nuisance in nuisances], fmt="o", color="black")
    pull_ax.set(xlabel="Pull", yticks=positions, yticklabels=tick_labels, ylim=(-0.7, len(nuisances) - 0.3))
    pull_ax.yaxis.set_minor_locator(NullLocator())
    for direction_index, label in enumerate(("+1σ", "−1σ")):
        bar_positions = positions + BAR_HEIGHT / 2 - BAR_HEIGHT * direction_index
        changes = [impacts[nuisance.name][direction_index] for nuisance in nuisances]
        impact_ax.barh(bar_positions, changes, BAR_HEIGHT, color=COLOURS[direction_index], label=label)
    impact_ax.set_xlabel("Expected change in μ" if is_expected else "Change in μ")
    add_legend(figure, *impact_ax.get_legend_handles_labels())
    if len(nuisances) < len(all_nuisances):
        figure.set_label(f"The {len(nuisances)} of {len(all_nuisances)} that move μ most.")
    return figure


def _draw_sculpting_panel(ax: Axes, sensitivity: Ranked, edges: np.ndarray) -> None:
    ax.stairs(sensitivity.spectrum, edges, fill=True, color=COLOURS[3], alpha=0.4, label="no cut")
    centres = compute_bin_centres(edges)
    for cut, colour, cut_name in (
        (sensitivity.plain_cut, COLOURS[1], "plain"),
        (sensitivity.decorrelated_cut, COLOURS[0], "edge of a band"),
    ):
        if cut is not None:
            label = f"{cut_name}, χ² = {cut.chi2:.0f}/{cut.degrees_of_freedom}"
            ax.errorbar(centres, cut.spectrum, cut.spectrum_error, fmt="o", ms=3, lw=1, color=colour, label=label)
    y_range = (0, 1.6 * ax.get_ylim()[1])  # with room for the legend
    ax.set(xlabel=format_mass_label(sensitivity.mass), ylabel="Share of events", xlim=edges[[0, -1]], ylim=y_range)
    ax.legend(loc="upper left", fontsize=10)


@add_caption(
    "Mass sculpting",
    "The simulated background's mass before a cut, after a plain one, and above the edge between two bands "
    "that has the same efficiency. χ² is that of a constant efficiency.",
)
def draw_sculpting(run: StoredRun) -> Figure:
    ranking = run.search.ranking
    if not any(sensitivity.spectrum for sensitivity in ranking.values()):
        return draw_message("There is no simulated QCD.")
    column_count = min(len(ranking), MAX_SCULPTING_COLUMNS)
    row_count = math.ceil(len(ranking) / column_count)
    figure, axes = create_panels(row_count, column_count, 2 + 3.8 * column_count, 4 * row_count)
    for ax, (tagger, sensitivity) in zip(axes.flat, ranking.items(), strict=False):
        _draw_sculpting_panel(ax, sensitivity, np.array(run.search.mass_edges))
        ax.set_title(f"{format_tagger_label(run, tagger, 30)}\npassing {sensitivity.background_efficiency:.0%}")
    for ax in axes.flat[len(ranking) :]:
        ax.set_visible(False)
    return figure
