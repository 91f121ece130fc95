"""The tables of the tagger calibration."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from higgsjet.report import hepdata_tables
from higgsjet.report.fit_report import FitReport, Paragraph
from higgsjet.report.search_tables import format_strength
from higgsjet.report.table_format import TextTable, format_estimate
from higgsjet.report.template_fit import build_histogram_table, build_pulls_table
from higgsjet.search_results import DATA_SOURCE
from higgsjet.template_results import CalibrationBin, CalibrationResult

if TYPE_CHECKING:
    from hepdata_lib import Table

    from higgsjet.report.report_data import PlotMetadata

FACTOR_LABELS = {
    "tagger_efficiency": "Tagger efficiency",
    "mass_scale": "Mass scale",
    "mass_resolution": "Mass resolution",
}
LOCATION = "results.json, fits.calibration.bins"


def _format_pt_range(pt_bin: CalibrationBin) -> str:
    low, high = pt_bin.pt
    return f"{low:g} to {high:g}"


class CalibrationReport(FitReport[CalibrationResult]):
    record_class = CalibrationResult

    @property
    def title(self) -> str:
        return "The calibration"

    @property
    def eras(self) -> Sequence[str]:
        return self.result.eras

    @property
    def cut_description(self) -> str:
        return f"{self.result.tagger} above {self.result.working_point:g}"

    def build_overview_tables(self) -> list[TextTable]:
        rows = [
            [_format_pt_range(pt_bin), *map(format_strength, pt_bin.factors.values())] for pt_bin in self.result.bins
        ]
        return [TextTable(["Data / simulation, by pT in GeV", *FACTOR_LABELS.values()], rows)]

    def _build_simulation_table(self) -> TextTable:
        rows = [
            [
                _format_pt_range(pt_bin),
                f"{pt_bin.simulated_efficiency:.1%}",
                f"{pt_bin.simulated_peak:.1f} GeV",
                f"{pt_bin.simulated_resolution:.3f}",
                format_estimate(pt_bin.probe_rate),
            ]
            for pt_bin in self.result.bins
        ]
        return TextTable(
            ["Simulated probes, by pT in GeV", "Efficiency", "Peak", "Relative width", "Fitted rate"], rows
        )

    def build_section(self, metadata: "PlotMetadata") -> Sequence[TextTable | Paragraph]:
        result = self.result
        probe_labels = ", ".join(metadata.labels[name] for name in result.probe)
        text = (
            f"Tag and probe for {self.cut_description}, on the jets of {probe_labels} in "
            f"{metadata.regions[result.region]}, with {result.luminosity:.4g} fb⁻¹. Intervals are profiled, at 68%. "
            f"The goodness of fit is p = {result.p_value:.2g}. The factors are in calibration/scale_factors.json."
        )
        pull_tables = [build_pulls_table(result.nuisances)] if result.nuisances else []
        return [*self.build_overview_tables(), Paragraph(text), self._build_simulation_table(), *pull_tables]

    def build_csv_tables(self) -> Mapping[str, TextTable]:
        header = ["pt_low", "pt_high", *(name + suffix for name in FACTOR_LABELS for suffix in ("", "_down", "_up"))]
        rows = []
        for pt_bin in self.result.bins:
            values = [value for factor in pt_bin.factors.values() for value in (factor.value, *factor.intervals["68"])]
            rows.append(["" if value is None else f"{value:.6g}" for value in (*pt_bin.pt, *values)])
        return {self.name: TextTable(header, rows)}

    def iter_hepdata_tables(self, metadata: "PlotMetadata") -> Iterator["Table"]:
        bins = self.result.bins
        for name, label in FACTOR_LABELS.items():
            yield hepdata_tables.build_table(
                f"Calibration of the {label.lower()}",
                f"The {label.lower()} in data over that in simulation, by tag and probe for {self.cut_description}.",
                hepdata_tables.build_axis("Jet pT", [pt_bin.pt for pt_bin in bins], "GeV"),
                *hepdata_tables.iter_strength_columns(
                    [pt_bin.factors[name] for pt_bin in bins], [1] * len(bins), label
                ),
                location=LOCATION,
                observable="RATIO",
            )
        for index, pt_bin in enumerate(bins):
            for category, histogram in pt_bin.histograms.items():
                yield build_histogram_table(
                    f"Calibration spectrum {index + 1}, {category}",
                    f"Jets that {category} {self.cut_description} at pT {_format_pt_range(pt_bin)} GeV, after the fit.",
                    histogram,
                    metadata,
                    DATA_SOURCE,
                    f"{LOCATION}[{index}].histograms.{category}",
                )
