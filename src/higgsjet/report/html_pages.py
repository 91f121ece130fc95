"""The text of the HTML pages. The templates beside this file escape every value that they are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from higgsjet.report import search_tables, tables, yield_tables
from higgsjet.report.classification_tables import build_classification_tables
from higgsjet.report.figure_spec import Caption
from higgsjet.report.fit_report import load_fit_reports
from higgsjet.report.report_data import PlotMetadata
from higgsjet.report.table_format import TextTable
from higgsjet.results import Results, Yields
from higgsjet.search_results import Constraint, SearchResult


@dataclass(frozen=True)
class FigureSection:
    """A section of `report.html`, with either one embedded image or links to several."""

    caption: Caption
    base64_png: str | None = None
    width_pixels: int = 0
    linked_names: Sequence[str] = ()
    """Paths under `figures/`, without a suffix."""


def _render_template(file_name: str, results: Results | None, **variables: Any) -> str:
    """Return a rendered template. With `results`, a table cell that names a tagger says if it uses the truth."""
    environment = Environment(loader=PackageLoader("higgsjet.report", "."), autoescape=True, undefined=StrictUndefined)
    environment.globals["format_cell"] = results.label if results else str
    return environment.get_template(file_name).render(results=results, **variables)


def render_tables(text_tables: Sequence[TextTable], results: Results | None = None) -> str:
    """Return an HTML fragment with the tables."""
    return _render_template("table.html", results, standalone_tables=text_tables)


def _build_constraint_table(constraint: Constraint | None) -> TextTable | None:
    return search_tables.build_constraints_table([constraint]) if constraint else None


def _build_search_variables(search: SearchResult) -> dict[str, Any]:
    """Return the variables of `search.html`."""
    return {
        "search": search,
        "ranking_table": search_tables.build_ranking_table(search),
        "withheld_table": search_tables.build_withheld_table(search),
        "measurement_table": search_tables.build_measurement_table(search),
        "scan_table": search_tables.build_scan_table(search),
        "ranking_notes": search_tables.format_ranking_notes(search),
        "scan_caption": search_tables.describe_scan(search.measurement) if search.measurement.scan else None,
        "signal_tables": search_tables.build_signal_tables(search),
        "bands_table": search_tables.build_bands_table(search),
        "expected_couplings_table": _build_constraint_table(search.couplings),
        "observed_couplings_table": _build_constraint_table(search.measurement.couplings),
        "decorrelation_table": search_tables.build_decorrelation_table(search),
        "closure_table": search_tables.build_closure_table(search),
    }


def render_report_page(
    results: Results, metadata: PlotMetadata, yields: Yields | None, figure_sections: Sequence[FigureSection]
) -> str:
    """Return the text of `report.html`. With `yields` it has their table, and a link to the control plots."""
    search_variables = _build_search_variables(results.search) if results.search else {}
    return _render_template(
        "report.html",
        results,
        metadata=metadata,
        figure_sections=figure_sections,
        fit_sections=[(report.title, report.build_section(metadata)) for report in load_fit_reports(results)],
        skipped_files_table=tables.build_skipped_files_table(results),
        summary_table=tables.build_summary_table(results),
        threshold_table=tables.build_threshold_table(results),
        gain_notes=tables.format_gain_notes(results),
        sensitivity_table=tables.build_sensitivity_table(results),
        truth_notes=tables.format_truth_notes(results),
        discrimination_table=tables.build_discrimination_table(results),
        classification_tables=build_classification_tables(results),
        robustness_table=tables.build_robustness_table(results) if results.robustness else None,
        yields_table=yield_tables.build_total_table(yields, metadata) if yields else None,
        cutflow_table=tables.build_cutflow_table(results, metadata.samples),
        constraints_table=search_tables.build_constraints_table(results.eft.constraints),
        coefficients_table=search_tables.build_coefficients_table(results),
        **search_variables,
    )


def render_control_page(yields: Yields, metadata: PlotMetadata, paths_by_region: Mapping[str, Sequence[str]]) -> str:
    """Return the text of `control.html`. The plots' paths are relative to that file, and have no suffix."""
    return _render_template(
        "control.html",
        None,
        metadata=metadata,
        yields=yields,
        yields_table=yield_tables.build_total_table(yields, metadata),
        era_tables=yield_tables.build_era_tables(yields, metadata),
        paths_by_region=paths_by_region,
    )
