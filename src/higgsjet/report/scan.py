"""The scan's section of the report, its tables, and its tables for HEPData."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill
from typing import TYPE_CHECKING

from higgsjet.fits.scan.records import Excess, PointResult, ScanResult
from higgsjet.fits.scan.settings import format_point
from higgsjet.report.fit_report import FitReport, Paragraph
from higgsjet.report.hepdata_tables import build_axis, build_column, build_expected_limit_column, build_table
from higgsjet.report.search_tables import REASON_CHARACTERS_PER_LINE, WITHHELD_CELL, format_strength
from higgsjet.report.table_format import EMPTY_CELL, TextTable
from higgsjet.search_results import BLINDED_DATA_SOURCE, DATA_SOURCE

if TYPE_CHECKING:
    from hepdata_lib import Table

    from higgsjet.report.report_data import PlotMetadata

SCAN = "scan"
"""The scan's key in `Results.fits`."""
LIMIT_COLUMNS = (
    "observed",
    "expected_minus_2sigma",
    "expected_minus_1sigma",
    "expected",
    "expected_plus_1sigma",
    "expected_plus_2sigma",
)
"""The names in `limits.csv` of the values of `list_limits`."""
LOCATION = "results.json, fits.scan"


def list_limits(point: PointResult, is_cross_section: bool) -> list[float | None]:
    """Return the observed limit and then the five expected ones, on μ or on σ × B in pb."""
    scale = point.cross_section if is_cross_section else 1
    if not point.expected_limits:
        return [None] * len(LIMIT_COLUMNS)
    limits = [point.observed_limit, *point.expected_limits]
    return [None if limit is None else scale * limit for limit in limits]


def describe_excess(excess: Excess, parameter: str) -> str:
    """Return a sentence with the local and the global p-value of the largest excess."""
    global_z_text = "" if excess.global_z is None else f" (Z = {excess.global_z:.2f})"
    return (
        f"The highest local Z is {excess.z:.2f}, at {parameter} = {format_point(excess.value)}. Its p-value is "
        f"{excess.p_value:.2g}, and over all points {excess.global_p_value:.2g}{global_z_text}."
    )


def describe_warnings(result: ScanResult) -> list[str]:
    """Return the sentences that name the points with a warning, and those whose observed limit is withheld."""
    values_by_statement = {
        "The fit has a warning, and may be biased,": [point.value for point in result.points if point.warnings],
        "The observed limit is withheld": [point.value for point in result.points if point.is_limit_withheld],
    }
    return [
        f"{statement} at {result.parameter} = {', '.join(map(format_point, values))}."
        for statement, values in values_by_statement.items()
        if values
    ]


def _format_number(value: float | None, number_format: str = ".3g") -> str:
    return EMPTY_CELL if value is None else format(value, number_format)


class ScanReport(FitReport[ScanResult]):
    record_class = ScanResult

    @property
    def title(self) -> str:
        return f"The scan of {self.result.parameter}"

    @property
    def eras(self) -> Sequence[str]:
        return self.result.eras

    def _format_observed_limit(self, point: PointResult, limit: float | None) -> str:
        if point.withheld or point.is_limit_withheld:
            return WITHHELD_CELL
        return "blinded" if self.result.source == BLINDED_DATA_SOURCE else _format_number(limit)

    def _build_limits_table(self, is_cross_section: bool) -> TextTable:
        rows = []
        for point in self.result.points:
            observed, *expected = list_limits(point, is_cross_section)
            low_2sigma, low_1sigma, median, high_1sigma, high_2sigma = map(_format_number, expected)
            bands = [f"{low_1sigma} to {high_1sigma}", f"{low_2sigma} to {high_2sigma}"]
            row = [format_point(point.value), self._format_observed_limit(point, observed), median]
            row += bands if point.expected_limits else [EMPTY_CELL] * len(bands)
            rows.append([*row, _format_number(point.cross_section)] if is_cross_section else row)
        quantity = "σ × B in pb" if is_cross_section else "μ"
        header = [self.result.parameter, f"95% CLs limit on {quantity}", "Expected", "±1σ band", "±2σ band"]
        return TextTable([*header, "At μ = 1"] if is_cross_section else header, rows)

    def _build_significance_table(self) -> TextTable:
        rows = [
            [
                format_point(point.value),
                format_strength(point.mu),
                _format_number(point.z, "+.2f"),
                _format_number(point.p_value, ".2g"),
                _format_number(point.expected_z, ".2f"),
            ]
            for point in self.result.points
        ]
        return TextTable([self.result.parameter, "μ", "Signed local Z", "Local p-value", "Z expected at μ = 1"], rows)

    def _build_excess_table(self) -> TextTable:
        excess = self.result.excess
        header = ["Highest Z at", "Local Z", "Local p-value", "Global p-value"]
        if not excess:
            return TextTable(header, [])
        row = [format_point(excess.value), f"{excess.z:.2f}", f"{excess.p_value:.2g}", f"{excess.global_p_value:.2g}"]
        return TextTable(header, [row])

    def _build_withheld_table(self) -> TextTable:
        rows = [
            [format_point(point.value), fill(point.withheld, REASON_CHARACTERS_PER_LINE)]
            for point in self.result.points
            if point.withheld
        ]
        return TextTable([f"Withheld at {self.result.parameter}", "Because"], rows)

    def build_overview_tables(self) -> list[TextTable]:
        return [self._build_limits_table(False), self._build_excess_table(), self._build_withheld_table()]

    def build_section(self, metadata: "PlotMetadata") -> Sequence[TextTable | Paragraph]:
        result = self.result
        origin = "that is fitted to the data with μ = 0" if result.source == DATA_SOURCE else "before any fit"
        blocks: list[TextTable | Paragraph] = [
            self._build_limits_table(False),
            self._build_limits_table(True),
            Paragraph(
                f"Each point has the model of the section {result.fit}, with its own signal and no other. Limits are "
                f"asymptotic. The expected ones are for the background {origin}."
            ),
            self._build_withheld_table(),
            self._build_significance_table(),
        ]
        if result.excess:
            blocks.append(Paragraph(describe_excess(result.excess, result.parameter)))
        return [*blocks, *(Paragraph(f"{note}.", is_warning=True) for note in result.notes)]

    def build_latex_tables(self, metadata: "PlotMetadata") -> Mapping[str, Sequence[TextTable]]:
        return {
            "limits": [self._build_limits_table(False), self._build_limits_table(True)],
            "p-values": [
                table for table in (self._build_significance_table(), self._build_excess_table()) if table.rows
            ],
        }

    def build_csv_tables(self) -> Mapping[str, TextTable]:
        header = [self.result.parameter, *LIMIT_COLUMNS, "cross_section_pb", *(f"{name}_pb" for name in LIMIT_COLUMNS)]
        rows = []
        for point in self.result.points:
            values = [*list_limits(point, False), point.cross_section, *list_limits(point, True)]
            values += [point.z, point.p_value]
            rows.append([format_point(point.value), *("" if value is None else repr(value) for value in values)])
        return {"limits": TextTable([*header, "local_z", "local_p_value"], rows)}

    def _build_hepdata_limits(self, points: Sequence[PointResult], is_cross_section: bool) -> "Table":
        quantity = "cross-section times branching ratio" if is_cross_section else "mu"
        units = "pb" if is_cross_section else ""
        name = f"95% CLs limit on {quantity}"
        scales = [point.cross_section if is_cross_section else 1 for point in points]
        expected = [
            [scale * limit for limit in point.expected_limits or ()]
            for point, scale in zip(points, scales, strict=True)
        ]
        columns = [build_expected_limit_column(name, expected, units)]
        observed = [list_limits(point, is_cross_section)[0] for point in points]
        if any(observed):
            columns.append(build_column(name, observed, units=units, kind="Observed"))
        if is_cross_section:
            columns.append(build_column(quantity.capitalize(), scales, units=units, kind="Predicted"))
        description = f"The {name} for each signal hypothesis. The expected limit is without a signal."
        return build_table(
            f"Scan, limits on {'the cross-section' if is_cross_section else 'mu'}",
            " ".join([description, *describe_warnings(self.result)]),
            build_axis(self.result.axis_label, [point.value for point in points]),
            *columns,
            location=f"{LOCATION}.points",
            observable="SIG" if is_cross_section else "MU",
        )

    def iter_hepdata_tables(self, metadata: "PlotMetadata") -> Iterator["Table"]:
        points = [point for point in self.result.points if point.expected_limits]
        if points:
            yield self._build_hepdata_limits(points, False)
            yield self._build_hepdata_limits(points, True)
        if self.result.excess:
            yield build_table(
                "Scan, p-values",
                f"The local p-value of each hypothesis. {describe_excess(self.result.excess, self.result.parameter)}",
                build_axis(self.result.axis_label, [point.value for point in points]),
                build_column("Local p-value", [point.p_value for point in points]),
                build_column("Signed local significance", [point.z for point in points]),
                location=f"{LOCATION}.points",
                observable="PVALUE",
            )
