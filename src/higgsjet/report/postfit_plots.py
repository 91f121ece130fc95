"""Figures of the observed counts against the search's model, before and after the fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from higgsjet.report.figure_spec import add_caption
from higgsjet.report.plotting import draw_placeholder
from higgsjet.report.report_data import StoredRun
from higgsjet.report.search_tables import format_band_name, is_pass_fail
from higgsjet.report.spectrum_panels import draw_fitted_spectra
from higgsjet.results import FittedSpectrum, format_mass_label
from higgsjet.search_results import BLINDED_DATA_SOURCE, Projection

FITTED_QCD = "fitted QCD"
"""The key of QCD in a run that does not simulate it. No process can have this name."""


def _get_qcd_process(run: StoredRun) -> str:
    """Return the process whose colour the fitted QCD has: the first with the role `background`, if there is one."""
    return next(iter(run.metadata.list_processes("background")), FITTED_QCD)


def _build_spectrum(run: StoredRun, title: str, projection: Projection) -> FittedSpectrum:
    signals = {name: values for name, values in projection.simulated.items() if run.metadata.roles[name] == "signal"}
    backgrounds = {name: values for name, values in projection.simulated.items() if name not in signals}
    backgrounds[_get_qcd_process(run)] = projection.qcd
    return FittedSpectrum(
        title=title,
        axis_label=format_mass_label(run.search.mass),
        unit="GeV",
        edges=run.search.mass_edges,
        observed=projection.observed,
        backgrounds=backgrounds,
        signals=signals,
        error=projection.error,
    )


def _draw_bands(run: StoredRun, projections: Mapping[int, Projection], footnote: str) -> Figure:
    """Return a figure with a pair of panels for each band of the score."""
    search = run.search
    if not projections:
        return draw_placeholder(search)
    metadata = run.metadata
    if len(metadata.list_processes("background")) != 1:
        metadata = replace(metadata, labels={**metadata.labels, _get_qcd_process(run): "QCD"})
    spectra = [
        _build_spectrum(run, format_band_name(search, index).capitalize(), band) for index, band in projections.items()
    ]
    figure = draw_fitted_spectra(spectra, metadata, search.measurement.source)
    tagger_label = run.get_tagger_label(search.tagger)
    order_text = f"Bands of {tagger_label}, from the most QCD-like."
    tagger_text = f"The tagger is {tagger_label}." if is_pass_fail(search) else order_text
    if search.measurement.source == BLINDED_DATA_SOURCE:
        tagger_text += " In blinded bins, QCD is interpolated and the simulation is at its nominal values."
    figure.set_label(f"{footnote} {tagger_text}")
    return figure


def _get_projections(run: StoredRun, stage: str) -> dict[int, Projection]:
    """Return the projections of `stage`, which is "pre-fit" or "post-fit", by band index."""
    prefix = f"{stage} band "
    projections = run.search.measurement.projections
    return {int(key.removeprefix(prefix)): projections[key] for key in projections if key.startswith(prefix)}


@add_caption(
    "Before the fit",
    "The first tagger's bands, summed over pT, signal regions and eras, with a first guess of QCD and every "
    "other parameter at its nominal value. Below each, the observations less the background, and the signal. "
    "Unfitted bins have no observations.",
)
def draw_pre_fit(run: StoredRun) -> Figure:
    return _draw_bands(run, _get_projections(run, "pre-fit"), "Before the fit.")


@add_caption(
    "After the fit",
    "The same at the best fit, with the background's uncertainty. The ρ window makes the steps at high mass.",
)
def draw_post_fit(run: StoredRun) -> Figure:
    return _draw_bands(run, _get_projections(run, "post-fit"), "After the fit.")


@add_caption("After the fit, in each region and pT bin", "Summed over the eras.")
def list_pt_bin_drawings(run: StoredRun) -> dict[tuple[str, str], Callable[[], Figure]]:
    """Return the function that draws each pT bin, by region and figure name."""
    drawings: dict[tuple[str, str], Callable[[], Figure]] = {}
    for pt_bin in run.search.measurement.pt_bins:
        min_pt, max_pt = pt_bin.pt
        footnote = f"After the fit, {min_pt:g} ≤ pT < {max_pt:g} GeV."
        drawings[pt_bin.region, f"pt{min_pt:g}"] = partial(_draw_bands, run, pt_bin.bands, footnote)
    return drawings
