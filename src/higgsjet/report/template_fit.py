"""The tables of the template fit."""

from collections.abc import Iterator, Sequence
from itertools import compress, pairwise, product
from typing import TYPE_CHECKING

from higgsjet.report import hepdata_tables
from higgsjet.report.fit_report import FitReport, Paragraph
from higgsjet.report.search_tables import WITHHELD_CELL, build_uncertainty_breakdown_table, format_strength
from higgsjet.report.table_format import EMPTY_CELL, TextTable, format_estimate, format_with_uncertainty
from higgsjet.results import FittedSpectrum
from higgsjet.search_results import Nuisance, describe_source
from higgsjet.template_results import FittedHistogram, TemplateFitResult, TemplateMeasurement

if TYPE_CHECKING:
    from hepdata_lib import Table

    from higgsjet.report.report_data import PlotMetadata

LOCATION = "results.json, fits.template_fit"


def _format_limits(limits: Sequence[float]) -> str:
    _, low, median, high, _ = limits
    return f"{median:.3g} ({low:.3g} to {high:.3g})"


def _format_signal_cells(measurement: TemplateMeasurement) -> list[str]:
    """Return the cells of μ, the significance, the observed limit and the expected limit."""
    if not measurement.mu:
        return [WITHHELD_CELL if measurement.withheld else "blinded"] * 4
    limit_cell = EMPTY_CELL if measurement.upper_limit is None else f"{measurement.upper_limit:.3g}"
    return [
        format_strength(measurement.mu),
        f"{measurement.z:.2f}",
        limit_cell,
        _format_limits(measurement.expected_limits),
    ]


def _sum_fitted_bins(spectrum: FittedSpectrum) -> tuple[dict[str, float], float | None]:
    """Return each process's yield and the count in the bins with observations, or in all bins if there are none."""
    is_observed = [count is not None for count in spectrum.observed]
    is_summed = is_observed if any(is_observed) else [True] * len(is_observed)
    yields = {name: sum(compress(bins, is_summed)) for name, bins in (spectrum.backgrounds | spectrum.signals).items()}
    return yields, sum(filter(None, spectrum.observed)) if any(is_observed) else None


def build_pulls_table(nuisances: Sequence[Nuisance]) -> TextTable:
    """Return the fitted value and uncertainty of each nuisance parameter, in units of its prior width."""
    rows = [[nuisance.name, format_with_uncertainty(nuisance.pull, nuisance.error)] for nuisance in nuisances]
    return TextTable(["Nuisance parameter", "Pull"], rows)


def build_histogram_table(
    name: str, description: str, histogram: FittedHistogram, metadata: "PlotMetadata", source: str, location: str
) -> "Table":
    """Return the HEPData table of `histogram` after the fit, with an independent variable for each axis."""
    table = hepdata_tables.build_spectrum_table(
        name, description, histogram.post_fit, metadata, source=source, location=location
    )
    bins_by_axis = zip(*product(*(pairwise(axis.edges) for axis in histogram.axes)), strict=True)
    table.variables[:1] = [
        hepdata_tables.build_axis(axis.label, bins) for axis, bins in zip(histogram.axes, bins_by_axis, strict=True)
    ]
    return table


class TemplateFitReport(FitReport[TemplateFitResult]):
    record_class = TemplateFitResult

    @property
    def title(self) -> str:
        return "The template fit"

    @property
    def eras(self) -> Sequence[str]:
        return self.result.eras

    @property
    def measurements(self) -> dict[str, TemplateMeasurement]:
        """The fits by their column headings, with any observed one first."""
        observed = self.result.observed
        return ({describe_source(observed.source).capitalize(): observed} if observed else {}) | {
            "Expected": self.result.expected
        }

    @property
    def source(self) -> str:
        """The kind of observations that the histograms show."""
        return (self.result.observed or self.result.expected).source

    def build_overview_tables(self) -> list[TextTable]:
        measurements = self.measurements.values()
        labels = ["μ", "Significance", "95% CLs limit on μ", "Expected limit, with ±1σ"]
        rows = [list(cells) for cells in zip(labels, *map(_format_signal_cells, measurements), strict=True)]
        for name in self.result.expected.rates:
            rows.append([f"Rate of {name}", *(format_estimate(fit.rates.get(name)) for fit in measurements)])
        p_value_cells = [EMPTY_CELL if fit.p_value is None else f"p = {fit.p_value:.2g}" for fit in measurements]
        rows.append(["Goodness of fit", *p_value_cells])
        rows = [row for row in rows if set(row[1:]) != {EMPTY_CELL}]
        return [TextTable(["Template fit", *self.measurements], rows)]

    def _build_breakdown_table(self) -> TextTable:
        strengths = {label: fit.mu for label, fit in self.measurements.items() if fit.mu}
        return build_uncertainty_breakdown_table(strengths)

    def _build_yields_table(self, metadata: "PlotMetadata") -> TextTable:
        histograms = self.result.histograms
        columns = [_sum_fitted_bins(histogram.post_fit) for histogram in histograms]
        rows = [
            [metadata.labels[name], *(f"{yields.get(name, 0):,.1f}" for yields, _ in columns)]
            for name in dict.fromkeys(name for yields, _ in columns for name in yields)
        ]
        count_cells = [EMPTY_CELL if count is None else f"{count:,.0f}" for _, count in columns]
        rows.append([describe_source(self.source).capitalize(), *count_cells])
        return TextTable(["After the fit", *(metadata.regions[histogram.region] for histogram in histograms)], rows)

    def build_section(self, metadata: "PlotMetadata") -> Sequence[TextTable | Paragraph]:
        observed = self.result.observed
        blocks: list[TextTable | Paragraph] = [*self.build_overview_tables()]
        if observed and observed.withheld:
            blocks.append(
                Paragraph(
                    f"The fit to the {describe_source(observed.source)} has no result: {observed.withheld}.", True
                )
            )
        text = (
            f"For {self.result.luminosity:.4g} fb⁻¹. The column Expected is a fit to Asimov data with μ = 1. Expected "
            "limits are without a signal; those beside the data have the backgrounds fitted to them. Intervals "
            "are profiled, at 68%, and the parts of an uncertainty add in quadrature."
        )
        if observed and not observed.mu and not observed.withheld:
            text += " The blinded fit has μ fixed at 1, and its yields are without the blinded events."
        return [*blocks, Paragraph(text), self._build_breakdown_table(), self._build_yields_table(metadata)]

    def build_latex_tables(self, metadata: "PlotMetadata") -> dict[str, Sequence[TextTable]]:
        return {"template-fit": super().build_latex_tables(metadata)[self.name]}

    def _iter_signal_tables(self) -> Iterator["Table"]:
        fits = {label: fit for label, fit in self.measurements.items() if fit.mu}
        axis = hepdata_tables.build_axis("Fit", list(fits))
        strengths = [fit.mu for fit in fits.values() if fit.mu]
        rate_columns = []
        for name in self.result.expected.rates:
            rates = [fit.rates[name] for fit in fits.values()]
            errors = {"total": [rate.error for rate in rates]}
            rate_columns.append(
                hepdata_tables.build_column("Rate factor", [rate.value for rate in rates], errors, process=name)
            )
        yield hepdata_tables.build_table(
            "Template fit strength",
            "The signal strength, with profiled intervals and the parts of its uncertainty, and the free rates.",
            axis,
            *hepdata_tables.iter_strength_columns(strengths, [1] * len(strengths), "mu"),
            *rate_columns,
            location=LOCATION,
            observable="MU",
        )
        limit_label = "95% CLs limit on mu"
        limit_columns = [
            hepdata_tables.build_expected_limit_column(limit_label, [fit.expected_limits for fit in fits.values()])
        ]
        if len(fits) > 1:
            limits = [fit.upper_limit for fit in fits.values()]
            limit_columns.append(hepdata_tables.build_column(limit_label, limits, kind="Observed"))
        yield hepdata_tables.build_table(
            "Template fit limit",
            "The 95% CLs limit on the signal strength, and the significance. Expected limits are without a signal.",
            axis,
            *limit_columns,
            hepdata_tables.build_column("Significance", [fit.z for fit in fits.values()]),
            location=LOCATION,
            observable="MU",
        )

    def iter_hepdata_tables(self, metadata: "PlotMetadata") -> Iterator["Table"]:
        yield from self._iter_signal_tables()
        for index, histogram in enumerate(self.result.histograms):
            source = describe_source(self.result.latest.source)
            description = f"Events in {metadata.regions[histogram.region]} after the fit to {source}."
            name = f"Template fit histogram {index + 1}"
            yield build_histogram_table(
                name, description, histogram, metadata, source, f"{LOCATION}.histograms[{index}]"
            )
