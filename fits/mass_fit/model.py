"""Construction of the model of a mass fit with a known background from its histograms."""

from collections.abc import Mapping

import hist
import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.core.model import MAX_STRENGTH, Channel, Model, Parameter, Process, Workspace, format_label
from higgsjet.fits.mass_fit.binning import find_merged_edges, merge_bins
from higgsjet.fits.mass_fit.finite_sample import MassSpectra, build_background_template, estimate_significance
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.results import format_mass_label


def build_mass_histogram(mass: np.ndarray, weight: np.ndarray, settings: FitSettings) -> hist.Hist:
    """Return the histogram of the fitted `mass` of weighted events, in the fit's bins."""
    axis = hist.axis.Regular(
        settings.mass_bins, *settings.mass_range, name=settings.mass, label=format_mass_label(settings.mass)
    )
    return hist.Hist(axis, storage=hist.storage.Weight()).fill(mass, weight=weight)


def build_asimov_channel(
    name: str,
    signals: Mapping[str, np.ndarray],
    backgrounds: Mapping[str, np.ndarray],
    strengths: Mapping[str, float],
) -> Channel:
    """Return a channel without nuisance parameters, whose observations are the Asimov data of `strengths`.

    `signals` has the yields by the name of the free factor that scales each, and `strengths` the factors' values.
    """
    processes = [
        Process(format_label("signal", factor), yields, factors=[factor]) for factor, yields in signals.items()
    ]
    processes += [Process(format_label("process", process), yields) for process, yields in backgrounds.items()]
    scaled_signals = [strengths[factor] * yields for factor, yields in signals.items()]
    return Channel(name, processes, np.sum([*scaled_signals, *backgrounds.values()], axis=0))


def _get_variances(histogram: hist.Hist) -> np.ndarray:
    """Return the variances of `histogram`, or zeros if it has none."""
    variances = histogram.variances()
    return np.zeros(histogram.shape) if variances is None else variances


def _sum_spectra(signals: Mapping[str, hist.Hist], backgrounds: Mapping[str, hist.Hist]) -> MassSpectra:
    """Return the spectra of the first signal and of the total background. Raise `UserError` for unusable histograms."""
    signal = next(iter(signals.values()))
    for name, histogram in (*signals.items(), *backgrounds.items()):
        if histogram.ndim != 1 or not np.array_equal(histogram.axes[0].edges, signal.axes[0].edges):
            raise UserError(f"the histogram '{name}' must have one axis, with the signal's bins")
        if not np.isfinite(histogram.values()).all():
            raise UserError(f"the histogram '{name}' has a bin that is not finite")
    background = np.sum([histogram.values() for histogram in backgrounds.values()], axis=0)
    if background.sum() <= 0:
        raise UserError("there is no background in the fitted range, so no significance: simulate more events")
    background_variance = np.sum([_get_variances(histogram) for histogram in backgrounds.values()], axis=0)
    return MassSpectra(signal.values(), _get_variances(signal), background, background_variance)


def _compute_relative_variance(spectra: MassSpectra) -> np.ndarray:
    """Return the relative variance of s²/b in each bin that the finite size of the simulation causes."""
    signal = spectra.signal
    signal_term = np.divide(spectra.signal_variance, signal**2, out=np.zeros_like(signal), where=signal != 0)
    return spectra.background_variance / spectra.background**2 + 4 * signal_term


def build_mass_channel(
    name: str,
    signals: Mapping[str, hist.Hist],
    backgrounds: Mapping[str, hist.Hist],
    strengths: Mapping[str, float],
    min_effective: float,
) -> tuple[Channel, np.ndarray]:
    """Return a channel of one-axis histograms, and the simulation's relative variance of s²/b in each of its bins.

    The channel's templates have the histograms' totals, and their summed background is positive in every bin.

    Args:
        name: The name of the channel.
        signals: The histograms by the name of the free factor that scales each. The first is the Standard Model signal.
        backgrounds: The histograms by process.
        strengths: The values of the free factors in the Asimov data that the channel observes.
        min_effective: The prior count with which a simulated background is corrected for its finite size, as in the
            gains. If it is 0, or the background has no variance, the background is exact and only its empty bins are
            merged.
    """
    spectra = _sum_spectra(signals, backgrounds)
    signal_yields = {factor: histogram.values() for factor, histogram in signals.items()}
    background_yields = {process: histogram.values() for process, histogram in backgrounds.items()}
    if min_effective > 0 and spectra.background_variance.any() and spectra.signal.sum() > 0:
        estimate = estimate_significance(spectra, min_effective)
        template = build_background_template(spectra, estimate)
        # The process with the largest variance takes the correction, which sums to 0.
        noisiest_process = max(backgrounds, key=lambda process: _get_variances(backgrounds[process]).sum())
        background_yields[noisiest_process] = background_yields[noisiest_process] + template - spectra.background
        spectra = spectra._replace(background=template, background_variance=estimate.event_weight * template)
    else:
        edges = find_merged_edges(spectra.signal, spectra.background)
        spectra = MassSpectra(*merge_bins(np.array(spectra), edges))
        signal_yields = {factor: merge_bins(yields, edges) for factor, yields in signal_yields.items()}
        background_yields = {process: merge_bins(yields, edges) for process, yields in background_yields.items()}
    if np.any(spectra.signal + spectra.background <= 0):
        raise UserError("the signal is so negative that a bin expects no events")
    return build_asimov_channel(name, signal_yields, background_yields, strengths), _compute_relative_variance(spectra)


def build_mass_workspace(signal: hist.Hist, backgrounds: Mapping[str, hist.Hist], min_effective: float) -> Workspace:
    """Return the workspace of the mass fit, whose only parameter is the signal strength `mu`."""
    channel, _ = build_mass_channel("mass", {"mu": signal}, backgrounds, {"mu": 1.0}, min_effective)
    return Model([channel], "mu", {"mu": Parameter(1.0, (0, MAX_STRENGTH))}).build_workspace()
