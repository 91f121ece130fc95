"""Text tables of the search and of the constraints on the couplings."""

from collections.abc import Mapping, Sequence
from itertools import product
from textwrap import fill

from higgsjet.fits.core.summary_statistics import compute_scan_moments
from higgsjet.report.pass_fail_tables import build_background_tables
from higgsjet.report.table_format import (
    EMPTY_CELL,
    TextTable,
    count_decimals,
    format_estimate,
    format_tagger_name,
    format_tie_notes,
    format_with_uncertainty,
)
from higgsjet.results import Results
from higgsjet.search_results import (
    ASIMOV_SOURCE,
    Constraint,
    Interval,
    Joint,
    Measurement,
    Ranked,
    Sculpting,
    SearchResult,
    Strength,
    describe_source,
)

WITHHELD_CELL = "withheld"
REASON_CHARACTERS_PER_LINE = 55
CLOSURE_LABELS = {"fitted": "QCD as in the model", "other": "QCD that drifts and has a ridge"}
COUPLING_LABELS = {"kappa_t": "κt", "kappa_g": "κg"}
MEDIAN_INDEX = 2
"""The position of the median among the expected limits, which run from −2σ to +2σ."""
PASS_FAIL_NAMES = ("fail", "pass")
PASS_FAIL_BAND_COUNT = len(PASS_FAIL_NAMES)
"""The results of version 0.2.0 list no bands, and had this many."""


def is_pass_fail(search: SearchResult) -> bool:
    """Return whether the primary tagger has only two bands, which are then called fail and pass."""
    band_count = len(search.ranking[search.tagger].bands) or PASS_FAIL_BAND_COUNT
    return band_count == PASS_FAIL_BAND_COUNT


def format_band_name(search: SearchResult, index: int) -> str:
    """Return "fail" or "pass" for one of two bands, and otherwise "band" with its index."""
    return PASS_FAIL_NAMES[index] if is_pass_fail(search) else f"band {index}"


def build_coefficients_table(results: Results) -> TextTable:
    """Return the coefficients δ and ε of the cross-section's dependence on the couplings, for each pT threshold."""
    rows = [
        [
            f"{entry.pt_min:g} GeV",
            format_with_uncertainty(entry.delta, entry.delta_error),
            format_with_uncertainty(entry.epsilon, entry.epsilon_error),
        ]
        for entry in results.eft.coefficients
    ]
    return TextTable(["Higgs pT above", "δ", "ε"], rows)


def _format_interval_end(value: float, error: float | None) -> str:
    """Return "1.23(4)" for 1.23 ± 0.04, or "open" for an end at the edge of the scan, which has no uncertainty."""
    if error is None:
        return "open"
    if not error:
        return f"{value:.2f}"
    return f"{value:.2f}({max(round(100 * error), 1)})"


def _format_intervals(intervals: Sequence[Interval]) -> str:
    lines = []
    for interval in intervals:
        low = _format_interval_end(interval.low, interval.low_error)
        high = _format_interval_end(interval.high, interval.high_error)
        lines.append(f"[{low}, {high}]")
    return "\n".join(lines)


def build_constraints_table(constraints: Sequence[Constraint]) -> TextTable:
    """Return the 68% and 95% intervals of κt and κg, with a row for each constraint."""
    columns = list(product(COUPLING_LABELS, ("68", "95")))
    rows = []
    for constraint in constraints:
        label = f"{format_tagger_name(constraint.tagger)}, {constraint.form}, {constraint.luminosity:g} fb⁻¹"
        rows.append([label, *(_format_intervals(constraint.intervals[coupling][level]) for coupling, level in columns)])
    column_labels = [f"{COUPLING_LABELS[coupling]}, {level}%" for coupling, level in columns]
    return TextTable(["Tagger, form, luminosity", *column_labels], rows)


def _format_expected_z(sensitivity: Ranked) -> str:
    return WITHHELD_CELL if sensitivity.withheld else format_with_uncertainty(sensitivity.z.value, sensitivity.z.error)


def build_ranking_table(search: SearchResult) -> TextTable:
    """Return the expected significance, limit and uncertainty on μ with each tagger."""
    rows = [
        [
            tagger,
            _format_expected_z(sensitivity),
            format_estimate(sensitivity.known_z),
            f"{sensitivity.upper_limit[MEDIAN_INDEX]:.2f}" if sensitivity.upper_limit else EMPTY_CELL,
            f"{sensitivity.mu_error:.2f}" if sensitivity.mu_error else EMPTY_CELL,
            str(len(sensitivity.bands) or PASS_FAIL_BAND_COUNT),
        ]
        for tagger, sensitivity in search.ranking.items()
    ]
    return TextTable(
        ["Tagger", "Fitted Z", "Z if QCD were known", "95% CLs limit on μ", "Uncertainty on μ", "Bands"], rows
    )


def format_ranking_notes(search: SearchResult) -> list[str]:
    """Return a line that names the taggers whose fitted Z agrees with the highest one, if there are any."""
    significances = {
        tagger: (sensitivity.z.value, sensitivity.z.error)
        for tagger, sensitivity in search.ranking.items()
        if sensitivity.z.value is not None and sensitivity.z.error is not None
    }
    return format_tie_notes("fitted Z", significances)


def build_withheld_table(search: SearchResult) -> TextTable:
    """Return the reason for each tagger's withheld result. It may have no rows."""
    reasons = {tagger: sensitivity.withheld for tagger, sensitivity in search.ranking.items()}
    reasons[search.tagger] = reasons[search.tagger] or search.measurement.withheld
    rows = [[tagger, fill(reason, REASON_CHARACTERS_PER_LINE)] for tagger, reason in reasons.items() if reason]
    return TextTable(["Withheld", "Because"], rows)


def build_bands_table(search: SearchResult) -> TextTable:
    """Return the expected QCD and signal in each band of the primary tagger."""
    bands = search.ranking[search.tagger].bands
    total_qcd = sum(band.qcd for band in bands)
    total_signal = sum(band.signal for band in bands)
    rows = [
        [
            format_band_name(search, band_index).removeprefix("band "),
            f"{band.qcd:,.0f}",
            f"{band.qcd / total_qcd:.2%}",
            f"{band.signal:,.1f}",
            f"{band.signal / total_signal:.1%}",
        ]
        for band_index, band in enumerate(bands)
    ]
    return TextTable([f"Band of {search.tagger}", "QCD", "Share", "Signal", "Share"], rows)


def _format_sculpting(sculpting: Sculpting | None) -> str:
    if sculpting is None:
        return EMPTY_CELL
    return f"{sculpting.divergence:.3f} ({sculpting.chi2:.0f}/{sculpting.degrees_of_freedom})"


def build_decorrelation_table(search: SearchResult) -> TextTable:
    """Return how much a cut on each tagger sculpts the mass of the simulated QCD."""
    rows = [
        [
            tagger,
            f"{sensitivity.background_efficiency:.1%}",
            format_estimate(sensitivity.signal_efficiency),
            _format_sculpting(sensitivity.plain_cut),
            _format_sculpting(sensitivity.decorrelated_cut),
            format_estimate(sensitivity.spurious_signal),
        ]
        for tagger, sensitivity in search.ranking.items()
    ]
    return TextTable(["Tagger", "QCD passing", "Signal passing", "Plain cut", "Edge of a band", "Spurious μ"], rows)


def _format_observed_cells(measurement: Measurement) -> list[str]:
    """Return the cells of the observed μ, significance and limit."""
    if not measurement.mu:
        return [WITHHELD_CELL if measurement.withheld else "blinded"] * 3
    return [format_estimate(measurement.mu), f"{measurement.z:.2f}", f"{measurement.upper_limit:.2f}"]


def _format_expected_cells(sensitivity: Ranked) -> list[str]:
    """Return the cells of the expected μ, significance and limit."""
    if not sensitivity.upper_limit:
        return [WITHHELD_CELL] * 3
    _, low, median, high, _ = sensitivity.upper_limit
    limit_cell = f"{median:.2f} ({low:.2f} to {high:.2f})"
    return [format_with_uncertainty(1, sensitivity.mu_error), _format_expected_z(sensitivity), limit_cell]


def build_measurement_table(search: SearchResult) -> TextTable:
    """Return the results of the primary tagger's fit, beside the expected ones."""
    measurement = search.measurement
    labels = ["μ", "Significance", "95% CLs limit on μ"]
    expected_cells = _format_expected_cells(search.ranking[search.tagger])
    if measurement.source == ASIMOV_SOURCE:
        rows = [list(cells) for cells in zip(labels, expected_cells, strict=True)]
        return TextTable([search.tagger, f"Expected, from {ASIMOV_SOURCE}"], rows)
    observed_cells = _format_observed_cells(measurement)
    rows = [list(cells) for cells in zip(labels, observed_cells, expected_cells, strict=True)]
    if measurement.statistical_error:
        rows.append(["Statistical uncertainty on μ", f"{measurement.statistical_error:.2g}", EMPTY_CELL])
    if measurement.candle:
        rows.append(["Z → bb̄ strength", format_estimate(measurement.candle), "1"])
    p_value_cell = EMPTY_CELL if measurement.p_value is None else f"p = {measurement.p_value:.2g}"
    rows.append(["Goodness of fit", p_value_cell, EMPTY_CELL])
    control = search.ranking[search.tagger].ridge_control
    if control:
        ridge_cell = "blinded" if control.p_value is None else f"p = {control.p_value:.2g}"
        rows.append([f"No ridge in {control.events:,.0f} control events", ridge_cell, EMPTY_CELL])
    if measurement.scan:
        rows.append(["Highest Z of the mass scan", _format_highest_z(measurement), EMPTY_CELL])
    if measurement.scan_global_p_value is not None:
        rows.append(["Its global p-value", f"{measurement.scan_global_p_value:.2g}", EMPTY_CELL])
    return TextTable([search.tagger, describe_source(measurement.source).capitalize(), "Expected"], rows)


def _format_highest_z(measurement: Measurement) -> str:
    """Return the highest local Z of a scan that isn't empty, with its mass."""
    highest_point = max(measurement.scan, key=lambda point: point.z)
    return f"{highest_point.z:.2f} at {highest_point.mass:g} GeV"


def describe_scan(measurement: Measurement) -> str:
    """Return the caption of a mass scan that isn't empty."""
    caption = f"The highest local Z is {_format_highest_z(measurement)}"
    if measurement.scan_global_p_value is not None:
        caption += f", with a global p-value of {measurement.scan_global_p_value:.2g}"
    if measurement.scan_signal_mass is not None:
        caption += f". The signal is scaled from {measurement.scan_signal_mass:g} GeV"
    if measurement.withheld:
        caption += ". μ is withheld, and its cause may be what the scan shows"
    return f"{caption}."


def build_scan_table(search: SearchResult) -> TextTable:
    """Return the fitted strength and local significance at each scanned mass. It may have no rows."""
    rows = [[f"{point.mass:g}", format_estimate(point.mu), f"{point.z:+.2f}"] for point in search.measurement.scan]
    return TextTable(["Signal mass in GeV", "μ", "Signed local Z"], rows)


def format_strength(strength: Strength | None, scale: float = 1) -> str:
    """Return "value +up −down" of the 68% interval, multiplied by `scale`, with "?" for an unknown end."""
    if strength is None:
        return EMPTY_CELL
    number_format = f".{max(count_decimals(scale * strength.error), 0)}f"
    down, up = (
        "?" if end is None else format(scale * abs(end - strength.value), number_format)
        for end in strength.intervals["68"]
    )
    return f"{scale * strength.value:{number_format}} +{up} −{down}"


def _build_strengths_table(title: str, fits_by_label: Mapping[str, Joint | None]) -> TextTable | None:
    """Return a column of strengths or cross-sections for each fit, or None if there is no fit."""
    fits = {label: fit for label, fit in fits_by_label.items() if fit}
    if not fits:
        return None
    rows = []
    for name in dict.fromkeys(name for fit in fits.values() for name in fit.strengths):
        cells = [format_strength(fit.strengths.get(name), fit.predicted.get(name, 1)) for fit in fits.values()]
        rows.append([name, *cells])
    if not rows:
        rows.append([WITHHELD_CELL, *(str(fit.withheld) for fit in fits.values())])
    return TextTable([title, *fits], rows)


def build_uncertainty_breakdown_table(strengths_by_label: Mapping[str, Strength]) -> TextTable:
    """Return the components of the uncertainty on μ, with a column for each fit."""
    strengths = strengths_by_label.values()
    groups = dict.fromkeys(group for strength in strengths for group in strength.errors)
    rows = [[group, *(f"{strength.errors.get(group, 0):.2g}" for strength in strengths)] for group in groups]
    rows.append(["all", *(f"{strength.error:.2g}" for strength in strengths)])
    return TextTable(["Uncertainty on μ from", *strengths_by_label], rows)


def build_signal_tables(search: SearchResult) -> list[TextTable]:
    """Return the available tables of the strengths, the uncertainty on μ, the efficiencies and the background."""
    signals = search.signals
    process_fits = {label: signal.processes for label, signal in signals.items()}
    cross_section_fits = {label: signal.cross_sections for label, signal in signals.items()}
    tables = [
        _build_strengths_table("μ", process_fits),
        _build_strengths_table("fb, by Higgs pT in GeV", cross_section_fits),
    ]
    if signals:
        tables.append(build_uncertainty_breakdown_table({label: signal.mu for label, signal in signals.items()}))
    if search.measurement.efficiencies:
        rows = [[group, format_estimate(factor)] for group, factor in search.measurement.efficiencies.items()]
        tables.append(TextTable(["Tagger's efficiency for", "Fitted over simulated"], rows))
    return [*filter(None, tables), *build_background_tables(search)]


def build_closure_table(search: SearchResult) -> TextTable:
    """Return the recovery of injected signals, the pulls of toys, and the scatter of Z over the mass scan."""
    rows = [
        [f"Asimov data with μ = {injected_mu}", f"μ = {format_estimate(fitted_mu)}", EMPTY_CELL]
        for injected_mu, fitted_mu in search.injected.items()
    ]
    for truth_name, closure in search.closure.items():
        label = f"{closure.toys} toys, {CLOSURE_LABELS[truth_name]}"
        rows.append([label, f"mean pull {format_estimate(closure.mean)}", f"width {format_estimate(closure.width)}"])
    scan = search.measurement.scan
    if len(scan) > 1:
        mean, width = compute_scan_moments(scan)
        rows.append([f"Signal at {len(scan)} masses", f"mean Z {mean:.2f}", f"width {width:.2f}"])
    return TextTable(["Test", "Result", ""], rows)
