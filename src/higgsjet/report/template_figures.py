"""The figures of the template fit and of the tagger calibration."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure

from higgsjet.fits.core.summary_statistics import compute_interval_errors
from higgsjet.report.calibration import FACTOR_LABELS, CalibrationReport
from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import create_panels, draw_message
from higgsjet.report.report_data import StoredRun
from higgsjet.report.search import draw_pulls_and_impacts
from higgsjet.report.spectrum_panels import draw_fitted_spectra
from higgsjet.report.template_fit import TemplateFitReport
from higgsjet.results import FittedSpectrum
from higgsjet.search_results import DATA_SOURCE, describe_source
from higgsjet.template_results import FittedHistogram

MAX_SLICES = 9
"""A histogram with more bins on its second axis is drawn in one panel, with its bins numbered."""
MAX_LINEAR_DYNAMIC_RANGE = 100
"""The ratio of the highest bin to the lowest above which the y axis is logarithmic."""
STAGE_TEXTS = {"pre_fit": "Before the fit", "post_fit": "After the fit"}

Drawings = dict[tuple[str, str], Callable[[], Figure]]


def _list_panels(histogram: FittedHistogram, stage: str, title: str) -> list[FittedSpectrum]:
    """Return the spectrum of `stage` as one panel, or as one for each bin of a second axis."""
    spectrum: FittedSpectrum = getattr(histogram, stage)
    x_axis, *other_axes = histogram.axes
    slice_count = len(other_axes[0].edges) - 1 if other_axes else 0
    if not 0 < slice_count <= MAX_SLICES:
        return [spectrum.model_copy(update={"title": title})]
    panels = []
    for index, (low, high) in enumerate(pairwise(other_axes[0].edges)):
        bins = slice(index, None, slice_count)
        panels.append(
            FittedSpectrum(
                title=f"{title}; {other_axes[0].label}: {low:g} to {high:g}",
                axis_label=x_axis.label,
                edges=x_axis.edges,
                observed=spectrum.observed[bins],
                backgrounds={name: values[bins] for name, values in spectrum.backgrounds.items()},
                signals={name: values[bins] for name, values in spectrum.signals.items()},
                error=spectrum.error[bins] if spectrum.error else None,
            )
        )
    return panels


def _has_wide_range(panels: list[FittedSpectrum]) -> bool:
    """Return whether the total background of any panel spans more than `MAX_LINEAR_DYNAMIC_RANGE`."""
    totals = [np.sum(list(panel.backgrounds.values()), axis=0) for panel in panels]
    return any(total.max() > MAX_LINEAR_DYNAMIC_RANGE * total[total > 0].min(initial=np.inf) for total in totals)


def _draw_template_histogram(run: StoredRun, histogram: FittedHistogram, stage: str) -> Figure:
    report = TemplateFitReport("template_fit", run.results)
    panels = _list_panels(histogram, stage, run.metadata.regions[histogram.region])
    figure = draw_fitted_spectra(panels, run.metadata, report.source, _has_wide_range(panels))
    fit_text = f" to {describe_source(report.result.latest.source)}" if stage == "post_fit" else ""
    figure.set_label(f"{STAGE_TEXTS[stage]}{fit_text}.")
    return figure


@add_caption(
    "The template fit, before and after",
    "Each fitted region, summed over the eras. Below each histogram, the observations less the background, and the "
    "signal. Before the fit, the background's uncertainty omits the free rates.",
)
def list_template_drawings(run: StoredRun) -> Drawings:
    """Return the function that draws each histogram, by region and figure name."""
    return {
        (histogram.region, stage.replace("_", "-")): partial(_draw_template_histogram, run, histogram, stage)
        for histogram in TemplateFitReport.read_result(run.results, "template_fit").histograms
        for stage in STAGE_TEXTS
    }


@add_caption(
    "Pulls and impacts in the template fit",
    "Each nuisance parameter in units of its prior width, and the change in μ when it is shifted by its uncertainty.",
)
def draw_template_impacts(run: StoredRun) -> Figure:
    """Return the observed pulls, blinded or not, beside the impacts, which are the expected ones while blinded."""
    result = TemplateFitReport.read_result(run.results, "template_fit")
    nuisances = result.latest.nuisances
    if not nuisances:
        return draw_message("The template fit has no systematics.")
    is_expected = result.latest.upper_limit is None
    if is_expected:
        impacts = {nuisance.name: nuisance.impact for nuisance in result.expected.nuisances}
        nuisances = [nuisance.model_copy(update={"impact": impacts.get(nuisance.name)}) for nuisance in nuisances]
    return draw_pulls_and_impacts(nuisances, is_expected)


def _draw_scale_factors(run: StoredRun) -> Figure:
    report = CalibrationReport("calibration", run.results)
    bins = report.result.bins
    low, high = np.array([pt_bin.pt for pt_bin in bins]).T
    figure, axes = create_panels(1, len(FACTOR_LABELS), 13, 4)
    for ax, (name, label) in zip(axes[0], FACTOR_LABELS.items(), strict=True):
        factors = [pt_bin.factors[name] for pt_bin in bins]
        values = [factor.value for factor in factors]
        ax.errorbar((low + high) / 2, values, compute_interval_errors(factors), (high - low) / 2, "o", color="black")
        ax.axhline(1, color="grey", lw=0.8, ls=":")
        ax.margins(y=0.15)
        ax.set(xlabel="Jet $p_T$ [GeV]", ylabel="Data / simulation", xlim=(low[0], high[-1]))
        ax.set_title(label, loc="left")
    figure.set_label(f"Tag and probe for {report.cut_description}. Bars are 68% profile intervals.")
    return figure


def _draw_calibration_spectra(run: StoredRun, histograms: list[FittedHistogram], stage: str) -> Figure:
    panels = [getattr(histogram, stage).model_copy(update={"unit": "GeV"}) for histogram in histograms]
    figure = draw_fitted_spectra(panels, run.metadata, DATA_SOURCE)
    # The stack includes the probes, so it is not the background that the shared labels name.
    figure.axes[len(panels)].set_ylabel("Less model")
    for text in figure.legends[0].texts:
        text.set_text(text.get_text().replace("Background's uncertainty", "Model's uncertainty"))
    cut_description = CalibrationReport("calibration", run.results).cut_description
    figure.set_label(f"{STAGE_TEXTS[stage]}. Jets pass with {cut_description}.")
    return figure


@add_caption(
    "Scale factors and fitted spectra",
    "The three factors against pT, and in each pT bin the mass of the passing and the failing jets, before and after "
    "the fit.",
)
def list_calibration_drawings(run: StoredRun) -> Drawings:
    """Return the function that draws each figure, by region and figure name."""
    result = CalibrationReport.read_result(run.results, "calibration")
    drawings: Drawings = {(result.region, "scale-factors"): partial(_draw_scale_factors, run)}
    for pt_bin in result.bins:
        for stage in STAGE_TEXTS:
            name = f"pt{pt_bin.pt[0]:g}-{stage.replace('_', '-')}"
            drawings[result.region, name] = partial(
                _draw_calibration_spectra, run, list(pt_bin.histograms.values()), stage
            )
    return drawings
