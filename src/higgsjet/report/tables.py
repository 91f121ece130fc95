"""Text tables of the taggers' results, the cutflow and an inspected file, for the terminal and the HTML pages."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from higgsjet.report import search_tables
from higgsjet.report.classification_tables import build_metric_tables
from higgsjet.report.fit_report import load_fit_reports
from higgsjet.report.table_format import (
    EMPTY_CELL,
    TextTable,
    disambiguate_labels,
    format_estimate,
    format_tagger_name,
    format_tie_notes,
    format_with_uncertainty,
)
from higgsjet.results import CutflowRow, Inspection, Results


def build_summary_table(results: Results) -> TextTable:
    """Return the significance, the gains and the discrimination of the baseline and of each tagger."""
    gains = results.gains
    is_from_old_version = any(result.category_gain and not result.category_efficiencies for result in gains.values())
    header = [
        "Tagger",
        f"Z at {results.luminosity:g}/fb",
        "Gain of one cut",
        "Gain of three categories" if is_from_old_version else "Gain of fixed categories",
        "AUC",
        "Signal efficiency of the cut",
        "Rejection at 50%",
    ]
    rows = []
    for name, significance in results.significance.items():
        row = [format_tagger_name(name), format_with_uncertainty(significance.z, significance.z_error)]
        if name in gains:
            result = gains[name]
            row += [
                format_with_uncertainty(result.max_sic, result.max_sic_error),
                format_estimate(result.category_gain),
                format_with_uncertainty(result.auc, result.auc_error),
                format_with_uncertainty(result.signal_efficiency, result.signal_efficiency_error),
                format_with_uncertainty(result.rejection, result.rejection_error),
            ]
        rows.append(row + [EMPTY_CELL] * (len(header) - len(row)))
    return TextTable(header, rows)


def build_threshold_table(results: Results) -> TextTable:
    """Return the cut on each tagger, with a value for each fold. It has no rows for results before 0.4.0."""
    rows = []
    for name, result in results.gains.items():
        values = ", ".join(EMPTY_CELL if value is None else f"{value:.6g}" for value in result.thresholds)
        if values:
            rows.append([name, f"{'≥' if result.passing_side == 'above' else '≤'} {values}"])
    return TextTable(["Tagger", "Passing values, by fold"], rows)


def format_gain_notes(results: Results) -> list[str]:
    """Return the lines that name the taggers which a gain can't rank, and those whose gain is withheld."""
    cut_gains = {name: (result.max_sic, result.max_sic_error) for name, result in results.gains.items()}
    category_gains = {
        name: (result.category_gain.value, result.category_gain.error)
        for name, result in results.gains.items()
        if result.category_gain
    }
    notes = format_tie_notes("gain of one cut", cut_gains) + format_tie_notes("gain of categories", category_gains)
    names = [
        name for name, result in results.gains.items() if result.category_efficiencies and result.category_gain is None
    ]
    if names:
        notes.append(f"The gain of fixed categories is withheld for {', '.join(names)}: too few simulated events.")
    return notes


def format_truth_notes(results: Results) -> list[str]:
    """Return a warning for each tagger that uses the generator's truth."""
    return [
        f"{name} is told by the truth which subjets are b quarks, so no experiment could have its figures."
        for name, result in results.taggers.items()
        if result.uses_truth
    ]


def build_discrimination_table(results: Results) -> TextTable:
    """Return each tagger's AUC and rejection. It replaces the summary in a run without cross-sections."""
    rows = [
        [
            name,
            format_with_uncertainty(result.auc, result.auc_error),
            format_with_uncertainty(result.rejection, result.rejection_error),
            f"{result.test_events:,}",
        ]
        for name, result in results.taggers.items()
    ]
    return TextTable(["Tagger", "AUC", "Rejection at 50%", "Test events"], rows)


def build_sensitivity_table(results: Results) -> TextTable:
    """Return the luminosities that give 3σ and 5σ, and the expected limit with its bands."""
    rows = []
    for name, significance in results.significance.items():
        low_2sigma, low_1sigma, median, high_1sigma, high_2sigma = significance.upper_limit
        rows.append(
            [
                format_tagger_name(name),
                format_with_uncertainty(significance.luminosity_3sigma, significance.luminosity_3sigma_error),
                format_with_uncertainty(significance.luminosity_5sigma, significance.luminosity_5sigma_error),
                format_with_uncertainty(median, significance.upper_limit_error),
                f"{low_1sigma:.2f} to {high_1sigma:.2f}",
                f"{low_2sigma:.2f} to {high_2sigma:.2f}",
            ]
        )
    return TextTable(["Tagger", "fb⁻¹ for 3σ", "fb⁻¹ for 5σ", "95% CLs limit on μ", "±1σ band", "±2σ band"], rows)


def _merge_cut_orders(cutflows: Sequence[Collection[str]]) -> list[str]:
    """Return all cuts in an order that agrees with each sample's. Where that is free, the longest cutflow's come first.

    Data has rows that simulation lacks, and blinded data omits rows of the simulation before its last ones.
    """
    all_cuts = list(dict.fromkeys(cut for cuts in cutflows for cut in cuts))
    sorter = TopologicalSorter[str](dict.fromkeys(all_cuts, ()))
    for cuts in cutflows:
        for earlier_cut, later_cut in pairwise(cuts):
            sorter.add(later_cut, earlier_cut)
    try:
        sorter.prepare()
    except CycleError:  # eras can have the same cuts in different orders
        return all_cuts
    cuts_by_priority = [cut for cuts in sorted(cutflows, key=len, reverse=True) for cut in cuts]
    ordered_cuts: list[str] = []
    ready_cuts: set[str] = set()
    while sorter.is_active():
        ready_cuts = ready_cuts.union(sorter.get_ready()).difference(ordered_cuts)
        ordered_cuts.append(min(ready_cuts, key=cuts_by_priority.index))
        sorter.done(ordered_cuts[-1])
    return ordered_cuts


def _format_cutflow_cell(row: CutflowRow) -> str:
    return f"{format_with_uncertainty(row.expected, row.expected_error)} ({row.events:,})"


def build_cutflow_table(results: Results, sample_labels: Mapping[str, str]) -> TextTable:
    """Return the expected and the raw number of events after each cut, with a column for each sample."""
    columns = [{row.cut: _format_cutflow_cell(row) for row in cutflow} for cutflow in results.cutflow.values()]
    rows = [[cut, *(column.get(cut, EMPTY_CELL) for column in columns)] for cut in _merge_cut_orders(columns)]
    labels = disambiguate_labels({name: sample_labels[name] for name in results.cutflow})
    return TextTable(["Cut", *labels.values()], rows)


def build_robustness_table(results: Results) -> TextTable:
    """Return each tagger's AUC and gains, with a column for each condition of a run that has robustness studies."""
    rows = []
    for name in results.taggers:
        studies = [studies_by_tagger[name] for studies_by_tagger in results.robustness.values()]
        rows.append([f"{name}, AUC", *(format_estimate(study.auc) for study in studies)])
        for efficiency in studies[0].gains:
            gain_cells = [format_estimate(study.gains[efficiency]) for study in studies]
            rows.append([f"    gain of one cut at {efficiency}", *gain_cells])
    return TextTable(["Tagger", *(condition[0].upper() + condition[1:] for condition in results.robustness)], rows)


def build_skipped_files_table(results: Results) -> TextTable:
    rows = [[file.path, file.sample, file.reason] for file in results.skipped]
    return TextTable(["Skipped file", "Sample", "Reason"], rows)


def build_overview_tables(results: Results) -> list[TextTable]:
    """Return the tables that the terminal and Jupyter show of a run."""
    tagger_table = build_summary_table(results) if results.significance else build_discrimination_table(results)
    tables = [tagger_table, *build_metric_tables(results)]
    if results.search:
        tables += [
            search_tables.build_ranking_table(results.search),
            search_tables.build_measurement_table(results.search),
            search_tables.build_withheld_table(results.search),
        ]
    for report in load_fit_reports(results):
        tables += report.build_overview_tables()
    return [table for table in tables if table.rows]


def build_inspection_tables(inspection: Inspection) -> list[TextTable]:
    """Return a file's properties and, if it stores jets, how much the reclustered ones differ from them."""
    event_kind = "collision data"
    if inspection.simulated:
        event_kind = "simulation, with truth" if inspection.truth else "simulation, without truth"
    properties = {
        "Layout": inspection.layout,
        "Events": f"{inspection.events}, {event_kind}",
        "Particles": inspection.particles,
        "Labels": ", ".join(inspection.labels),
        "Sum of weights": "" if inspection.sum_of_weights is None else f"{inspection.sum_of_weights:.12g}",
        "Cross-section": f"{inspection.cross_section:g} pb" if inspection.cross_section else "",
        "Taggers it can feed": ", ".join(name for name, is_usable in inspection.taggers.items() if is_usable),
        "Taggers it can't": ", ".join(name for name, is_usable in inspection.taggers.items() if not is_usable),
        "Collections": ", ".join(inspection.collections),
        "Not for an analysis": inspection.problem or "",
        "Stored scores": ", ".join(inspection.scores),
    }
    tables = [TextTable(["File", inspection.path], [[name, text] for name, text in properties.items() if text])]
    if inspection.stored_jets:
        header = ["Reclustered less stored", f"Jets, of {inspection.stored_jets}", "Median size", "Largest"]
        rows = [
            [residual.quantity, str(residual.jets), f"{residual.median:.2g}", f"{residual.largest:.2g}"]
            for residual in inspection.residuals
        ]
        tables.append(TextTable(header, rows))
    return tables
