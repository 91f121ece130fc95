"""The mass fit's significance with a known background, corrected for the finite size of the simulation.

Inserting noisy bins into Z² ≈ Σ s²/b overestimates it, and merging them widens the peak and underestimates it.
Here Z² is written as the maximum over bin weights u of (Σ u s)² / Σ u² b, which is reached at u = s/b. An error in u
changes that only at second order, so u comes from a smoothed background. The simulated background enters through
one linear sum, which follows any sculpting, and the bias of whose inverse square root is known.

Every array has the mass bins on its last axis. Leading axes are independent selections.
"""

from typing import NamedTuple

import numpy as np

from higgsjet.analysis.weights import count_effective_events
from higgsjet.fits.deviance import compute_deviance
from higgsjet.lazy_imports import scipy

SMOOTHING_WIDTH = 0.15
"""The standard deviation of the smoothing kernel, as a fraction of the mass range."""
MIN_SIDEBAND_FRACTION = 0.2
"""The least fraction of its smoothed yield that a bin keeps when an excess is moved back to the peak."""
MIN_PEAK_RESPONSE = 0.2
"""The least fraction of a signal-shaped excess that smoothing is taken to remove."""
PSEUDO_COUNT = 0.7
"""For a Poisson count n of mean λ, (n + c)^(−1/2) estimates λ^(−1/2) with no bias at order 1/λ if c = 3/4.

The higher orders are negative for λ of a few, and this slightly smaller c offsets part of them.
"""
MAX_MISFIT = 0.5
"""The bound on the relative correction to Z² for structure that the smoothed background lacks."""
MAX_TILT = 8.0
"""The bound on the logarithm of the factor by which a template's peak is scaled against its sidebands."""


class MassSpectra(NamedTuple):
    """The sums of weights, and of squared weights, in each mass bin."""

    signal: np.ndarray
    signal_variance: np.ndarray
    background: np.ndarray
    background_variance: np.ndarray


class SignificanceEstimate(NamedTuple):
    """The corrected significance of each selection, and the intermediate results that other checks need."""

    z: np.ndarray
    """The significance. It is NaN where the total signal or the total background is not positive."""
    z_error: np.ndarray
    """The first-order statistical uncertainty."""
    peak_event_count: np.ndarray
    """The effective number of simulated background events that determine `z`."""
    sensitivity: np.ndarray
    """Each bin's fraction of Z²."""
    background: np.ndarray
    """The smoothed background, which is positive in every bin."""
    event_weight: np.ndarray
    """The background's variance over its yield in each bin."""


def _compute_asimov_z(signal: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the Asimov Z of exact spectra."""
    return np.sqrt(compute_deviance(signal + background, background).sum(axis=-1))


def _sum_bins(values: np.ndarray) -> np.ndarray:
    """Return the sum over the mass bins, with an axis of length 1 so that it broadcasts against them."""
    return values.sum(axis=-1, keepdims=True)


def _smooth_spectrum(yields: np.ndarray) -> np.ndarray:
    return scipy.ndimage.gaussian_filter1d(yields, SMOOTHING_WIDTH * yields.shape[-1], axis=-1)


def _add_peak_excess(smoothed: np.ndarray, spectra: MassSpectra, event_weight: np.ndarray) -> np.ndarray:
    """Return `smoothed` plus the signal-shaped excess, beyond 1σ, that smoothing removed from a sculpted background."""
    signal = np.maximum(spectra.signal, 0)
    purity = signal / smoothed
    excess = _sum_bins(purity * (spectra.background - smoothed))
    excess_error = np.sqrt(_sum_bins(purity**2 * event_weight * smoothed))
    removed_shape = signal - _smooth_spectrum(signal)
    # Where the signal is as smooth as the background, the lower bound keeps the amplitude finite.
    response = np.maximum(_sum_bins(purity * removed_shape), MIN_PEAK_RESPONSE * _sum_bins(purity * signal))
    amplitude = np.maximum(excess - excess_error, 0) / response
    return np.maximum(smoothed + amplitude * removed_shape, MIN_SIDEBAND_FRACTION * smoothed)


def _blend_background(spectra: MassSpectra, prior_event_count: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weighted mean of the raw and the smoothed background, the raw one's fraction, and the event weight.

    Each has a value for every bin, which is NaN where the total signal or the total background is not positive.
    """
    signal, _, background, background_variance = spectra
    bin_count = signal.shape[-1]
    is_defined = (_sum_bins(signal) > 0) & (_sum_bins(background) > 0)
    mean_weight = np.where(is_defined, _sum_bins(background_variance) / _sum_bins(background), np.nan)
    prior_yield = prior_event_count * mean_weight
    clipped = np.maximum(background, 0)
    event_weight = (background_variance + prior_yield * mean_weight) / (clipped + prior_yield)

    # One event, spread over all bins, keeps the smoothed spectrum positive.
    smoothed = _smooth_spectrum(clipped) + mean_weight / bin_count
    smoothed = _add_peak_excess(smoothed, spectra, event_weight)
    raw_fraction = smoothed / (smoothed + prior_yield)
    blended = raw_fraction * clipped + (1 - raw_fraction) * smoothed
    return blended, raw_fraction, event_weight


@np.errstate(divide="ignore", invalid="ignore")
def estimate_significance(
    spectra: MassSpectra, prior_event_count: float, is_replica: bool = False
) -> SignificanceEstimate:
    """Estimate the Asimov Z that an unlimited simulation would give in the same bins.

    In a bin with `prior_event_count` effective background events, its own yield and the smoothed one count equally.
    `is_replica` marks a bootstrap replica, whose bins have the resampling's noise on top of the sample's.
    """
    signal, signal_variance, background, background_variance = spectra
    blended, raw_fraction, event_weight = _blend_background(spectra, prior_event_count)

    # The square of a sum of weights exceeds the square of its mean by its variance.
    terms = np.maximum(signal**2 - signal_variance, 0) / blended
    sensitivity = terms / _sum_bins(terms)
    background_ratio = np.maximum(_sum_bins(sensitivity * background / blended), 0)
    relative_variance = event_weight / blended
    ratio_variance = _sum_bins(sensitivity**2 * relative_variance)
    # The bin weights follow each bin's own fluctuation by `raw_fraction`, which lowers `background_ratio`.
    overfit = _sum_bins(sensitivity * (1 - sensitivity) * relative_variance * raw_fraction * (2 - raw_fraction))
    corrected_ratio = background_ratio + PSEUDO_COUNT * ratio_variance + overfit
    # Structure that smoothing removes lowers Z² by the variance of the bins' ratios, beyond that of their noise.
    residual = background / blended - background_ratio
    residual_noise = (1 - sensitivity) * (1 - raw_fraction) ** 2 * background_variance / blended**2
    if is_replica:
        residual_noise *= 2
    misfit = _sum_bins(sensitivity * (residual**2 - residual_noise)) / corrected_ratio**2
    signal_relative_variance = _sum_bins(np.where(terms > 0, sensitivity**2 * signal_variance / signal**2, 0))
    z_squared = (
        _sum_bins(terms) * (1 + signal_relative_variance) * (1 + misfit.clip(-MAX_MISFIT, MAX_MISFIT)) / corrected_ratio
    )

    # That is the limit of s ≪ b. The background's scale that reproduces it also serves where s is not small.
    scale = _sum_bins(signal**2 / blended) / z_squared
    z = _compute_asimov_z(signal, scale * blended)
    z_relative_variance = ratio_variance / (4 * corrected_ratio) + signal_relative_variance
    return SignificanceEstimate(
        z=z,
        z_error=z * np.sqrt(z_relative_variance[..., 0]),
        peak_event_count=count_effective_events(background_ratio, background_ratio * ratio_variance)[..., 0],
        sensitivity=sensitivity,
        background=blended,
        event_weight=event_weight,
    )


def build_background_template(spectra: MassSpectra, estimate: SignificanceEstimate) -> np.ndarray:
    """Return a positive background with the simulation's total, on which the Asimov Z equals `estimate.z`.

    It is the smoothed background with its peak scaled against its sidebands. Where no such scaling reaches
    `estimate.z`, as with a single bin, the nearest one is used. The spectra must have one axis.
    """
    purity = np.abs(spectra.signal) / estimate.background
    peak_shape = purity / purity.max()

    def tilt_background(tilt: float) -> np.ndarray:
        tilted = estimate.background * np.exp(tilt * peak_shape)
        return tilted * spectra.background.sum() / tilted.sum()

    def compute_z_difference(tilt: float) -> float:
        return float(_compute_asimov_z(spectra.signal, tilt_background(tilt)) - estimate.z)

    if not np.isfinite(estimate.z):
        return tilt_background(0)
    tilt_of_lowest_z = scipy.optimize.minimize_scalar(compute_z_difference, bounds=(0, MAX_TILT)).x
    if compute_z_difference(tilt_of_lowest_z) >= 0:
        return tilt_background(tilt_of_lowest_z)
    if compute_z_difference(-MAX_TILT) <= 0:
        return tilt_background(0)
    return tilt_background(scipy.optimize.brentq(compute_z_difference, -MAX_TILT, tilt_of_lowest_z))
