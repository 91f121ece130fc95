"""The significance gain of a tagger in the mass fit: with one cut, as in the paper, or with fixed score categories.

A gain is Z with the tagger over Z without it. It is not ε_S/√ε_B, which would count the mass information twice
for a tagger that uses the mass.
"""

from typing import NamedTuple, Self

import numpy as np

from higgsjet.analysis.weights import (
    ONE_SIGMA_PERCENTILES,
    compute_ratio_of_sums,
    count_effective_events,
    iter_bootstrap_counts,
)
from higgsjet.fits.mass_fit.finite_sample import MassSpectra, SignificanceEstimate, estimate_significance
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.results import Curve, Gain
from higgsjet.search_results import Estimate

CATEGORY_EFFICIENCIES = (0.25, 0.5, 0.75)
"""The signal efficiencies at the boundaries of the fixed categories."""

# The sample sizes, in effective events, from which benchmarks/gain_bias.py finds a bias below 3%.
MIN_SIGNAL_EVENTS = 10
MIN_VALIDATION_PEAK_EVENTS = 5
MIN_SIDEBAND_EVENTS = 25
MIN_PREDICTED_PEAK_EVENTS = 2.2
MIN_PREDICTED_PEAK_EVENTS_WITH_NEGATIVE_WEIGHTS = 3.5
MIN_PEAK_EVENTS_WITHOUT_SIDEBANDS = 60
MAX_SPARSE_SIDEBAND_FRACTION = 0.1
"""The largest fraction of Z² that may come from sidebands with fewer than `MIN_SIDEBAND_EVENTS`."""
SIDEBAND_SENSITIVITY = 0.1
"""A sideband bin contributes less than this fraction of the highest bin's Z² without a tagger."""


class ScoredEvents(NamedTuple):
    """Events that the tagger was not trained on."""

    mass: np.ndarray
    weight: np.ndarray
    is_signal: np.ndarray
    rank: np.ndarray
    """The signal efficiency of the tightest cut that the event passes: small is signal-like."""

    def filter_events(self, mask: np.ndarray) -> Self:
        """Return the events that `mask` selects."""
        return type(self)(*(column[mask] for column in self))


class _Selections:
    """The mass spectra of several selections, followed by those of all events.

    Selection i holds the events whose entry in `indices` is i or, if `is_nested`, at most i.
    """

    def __init__(
        self, events: ScoredEvents, indices: np.ndarray, selection_count: int, settings: FitSettings, is_nested: bool
    ) -> None:
        self.settings = settings
        self.weight = events.weight
        self.is_nested = is_nested
        # There is one more index for the events in no selection, and a mass bin on either side of the range.
        self.shape = (2, selection_count + 1, settings.mass_bins + 2)
        mass_bins = np.digitize(events.mass, settings.mass_edges)
        coordinates = (events.is_signal.astype(int), np.minimum(indices, selection_count), mass_bins)
        self.flat_indices = np.ravel_multi_index(coordinates, self.shape)

    def _fill_histograms(self, weight: np.ndarray) -> np.ndarray:
        """Return the sums of `weight`, with the axes (background or signal, selection, mass bin)."""
        sums = np.bincount(self.flat_indices, weight, minlength=int(np.prod(self.shape)))
        cells = sums.reshape(self.shape)[..., 1:-1]
        if self.is_nested:
            return cells.cumsum(axis=1)
        return np.concatenate([cells[:, :-1], cells.sum(axis=1, keepdims=True)], axis=1)

    def fill_spectra(self, multiplicities: np.ndarray | int = 1) -> MassSpectra:
        """Return the spectra with each event repeated as often as `multiplicities` says."""
        background, signal = self._fill_histograms(multiplicities * self.weight)
        background_variance, signal_variance = self._fill_histograms(multiplicities * self.weight**2)
        return MassSpectra(signal, signal_variance, background, background_variance)

    def estimate_significance(self, multiplicities: np.ndarray | int = 1) -> SignificanceEstimate:
        """Return each selection's Z with each event repeated as often as `multiplicities` says."""
        is_replica = isinstance(multiplicities, np.ndarray)
        return estimate_significance(self.fill_spectra(multiplicities), self.settings.min_effective_events, is_replica)

    def compute_gains(self, multiplicities: np.ndarray | int = 1) -> np.ndarray:
        """Return each selection's Z over that of all events."""
        z = self.estimate_significance(multiplicities).z
        return z[:-1] / z[-1]


def _scan_cuts(events: ScoredEvents, efficiencies: np.ndarray, settings: FitSettings) -> _Selections:
    """Return the selections of the cuts at the ascending signal `efficiencies`."""
    tightest_cuts = np.searchsorted(efficiencies, events.rank)
    return _Selections(events, tightest_cuts, len(efficiencies), settings, is_nested=True)


def _count_effective_events(yields: np.ndarray, variances: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """Return each selection's effective number of events in the mass bins that `mask` selects."""
    return count_effective_events(np.sum(yields * mask, axis=-1), np.sum(variances * mask, axis=-1))


def _measure_sidebands(spectra: MassSpectra, estimate: SignificanceEstimate) -> tuple[np.ndarray, np.ndarray]:
    """Return each selection's effective background events in the sidebands, and whether Z hardly depends on them.

    Z does depend on them if a tagger empties the sidebands of background and not of signal.
    """
    in_sidebands = estimate.sensitivity[-1] < SIDEBAND_SENSITIVITY * estimate.sensitivity[-1].max()
    signal = spectra.signal[:, in_sidebands].sum(axis=-1)
    background = np.maximum(spectra.background[:, in_sidebands].sum(axis=-1), estimate.event_weight.mean(axis=-1))
    is_negligible = signal**2 <= MAX_SPARSE_SIDEBAND_FRACTION * background * estimate.z**2
    return _count_effective_events(spectra.background, spectra.background_variance, in_sidebands), is_negligible


def _find_supported_cuts(scan: _Selections) -> np.ndarray:
    """Return whether each cut leaves enough events at the peak to be chosen or drawn."""
    settings = scan.settings
    spectra = scan.fill_spectra()
    estimate = scan.estimate_significance()
    distance = np.abs(settings.mass_edges[:-1] - settings.mass_edges[np.argmax(spectra.signal, axis=-1), None])
    bin_width = settings.mass_edges[1] - settings.mass_edges[0]
    in_window = 2 * distance <= max(settings.max_peak_width - bin_width, 0) + 1e-9
    window_count = _count_effective_events(spectra.background, spectra.background_variance, in_window)
    sideband_count, has_negligible_sidebands = _measure_sidebands(spectra, estimate)
    is_supported = (
        np.isfinite(estimate.z)
        & (has_negligible_sidebands | (sideband_count >= MIN_SIDEBAND_EVENTS))
        & (window_count >= settings.min_effective_events)
        & (estimate.peak_event_count >= MIN_VALIDATION_PEAK_EVENTS)
        & (_count_effective_events(spectra.signal, spectra.signal_variance) >= MIN_SIGNAL_EVENTS)
    )
    return is_supported[:-1]


def _has_enough_events(selections: _Selections) -> bool:
    """Return whether every selection that has signal has enough simulated events for an unbiased Z.

    The background at the peak is predicted from the sidebands. A threshold on its own count would accept upward
    fluctuations and reject downward ones, and so lower the accepted gains, unless that count is large.
    """
    spectra = selections.fill_spectra()
    estimate = selections.estimate_significance()
    sideband_count, has_negligible_sidebands = _measure_sidebands(spectra, estimate)
    predicted_peak_count = sideband_count * estimate.peak_event_count[-1] / max(sideband_count[-1], 1)
    has_negative_weights = (selections.weight < 0).any()
    min_count = MIN_PREDICTED_PEAK_EVENTS_WITH_NEGATIVE_WEIGHTS if has_negative_weights else MIN_PREDICTED_PEAK_EVENTS
    is_predictable = (sideband_count >= MIN_SIDEBAND_EVENTS) & (predicted_peak_count >= min_count)
    has_full_peak = estimate.peak_event_count >= MIN_PEAK_EVENTS_WITHOUT_SIDEBANDS
    has_background = is_predictable | (has_full_peak & has_negligible_sidebands)
    has_signal = spectra.signal.sum(axis=-1) > 0
    signal_count = _count_effective_events(spectra.signal, spectra.signal_variance)
    return bool(
        np.isfinite(estimate.z[-1])
        and has_background[has_signal].all()
        and signal_count[:-1].sum() >= MIN_SIGNAL_EVENTS * has_signal[:-1].sum() > 0
    )


def choose_cut(validation: ScoredEvents, settings: FitSettings) -> float:
    """Return the signal efficiency at which Z minus its uncertainty is highest, or 1 if no cut is supported."""
    scan = _scan_cuts(validation, settings.efficiencies, settings)
    estimate = scan.estimate_significance()
    is_supported = _find_supported_cuts(scan)
    lower_bounds = np.where(is_supported, (estimate.z - estimate.z_error)[:-1], -np.inf)
    return float(settings.efficiencies[np.argmax(lower_bounds)]) if is_supported.any() else 1.0


def measure_category_gain(
    test: ScoredEvents, category: np.ndarray, category_count: int, settings: FitSettings, seed: int
) -> tuple[float, float]:
    """Return the gain of fitting the first `category_count` categories simultaneously, and its bootstrap uncertainty.

    Both are NaN if a category has too few simulated events for an unbiased estimate.
    """
    categories = _Selections(test, category, category_count, settings, is_nested=False)
    if not _has_enough_events(categories):
        return np.nan, np.nan

    def compute_gain(multiplicities: np.ndarray | int) -> float:
        estimate = categories.estimate_significance(multiplicities)
        z_squared = estimate.z[:-1] ** 2
        combined_z = np.sqrt(np.nansum(z_squared))
        # A sum in quadrature of unbiased terms is too high, to second order in their uncertainties by this fraction.
        bias = np.nansum(estimate.z_error[:-1] ** 2 * (1 - z_squared / combined_z**2)) / (2 * combined_z**2)
        return float(combined_z / (1 + bias) / estimate.z[-1])

    replicas = [
        compute_gain(multiplicities) for multiplicities in iter_bootstrap_counts(len(category), settings.replicas, seed)
    ]
    return compute_gain(1), float(np.nanstd(replicas))


def measure_fixed_category_gain(test: ScoredEvents, settings: FitSettings, seed: int) -> Estimate | None:
    """Return the gain of the categories between the `CATEGORY_EFFICIENCIES`, or None with too few events."""
    category = np.searchsorted(CATEGORY_EFFICIENCIES, test.rank)
    value, error = measure_category_gain(test, category, len(CATEGORY_EFFICIENCIES) + 1, settings, seed)
    return None if np.isnan(value) else Estimate.of(value, error)


def compute_mean_gain(validation: ScoredEvents, efficiencies: tuple[float, float], settings: FitSettings) -> float:
    """Return the gain averaged over the cuts in the range `efficiencies`.

    This serves to compare training epochs, whose differences are smaller than the noise of the gain at one cut.
    """
    scan = _scan_cuts(validation, np.linspace(*efficiencies, settings.cuts), settings)
    return float(np.nan_to_num(scan.compute_gains()).mean())


def measure_significance(events: ScoredEvents, settings: FitSettings, seed: int) -> tuple[float, float]:
    """Return the Z of `events` without a cut, and its bootstrap uncertainty."""
    inclusive = _Selections(events, np.zeros(len(events.mass), int), 0, settings, is_nested=True)
    replicas = [
        inclusive.estimate_significance(multiplicities).z[0]
        for multiplicities in iter_bootstrap_counts(len(events.mass), settings.replicas, seed)
    ]
    return float(inclusive.estimate_significance().z[0]), float(np.nanstd(replicas))


def measure_gain(
    test: ScoredEvents, passes: np.ndarray, settings: FitSettings, seed: int, is_validated: bool = False
) -> Gain:
    """Return the gain of the one cut that `passes` marks, and the curve of every cut that the simulation supports.

    `is_validated` states that `choose_cut` found enough other events for this cut. Otherwise the sample size is
    checked on `test`, and `max_sic` and its uncertainty are NaN if it is too small.
    """
    chosen_cut = _Selections(test, (~passes).astype(int), 1, settings, is_nested=True)
    scan = _scan_cuts(test, settings.efficiencies, settings)

    def compute_gains(multiplicities: np.ndarray | int) -> np.ndarray:
        return np.concatenate([chosen_cut.compute_gains(multiplicities), scan.compute_gains(multiplicities)])

    gains = compute_gains(1)
    replicas = np.array(
        [
            compute_gains(multiplicities)
            for multiplicities in iter_bootstrap_counts(len(passes), settings.replicas, seed)
        ]
    )
    is_accepted = is_validated or passes.all() or _has_enough_events(chosen_cut)
    # The curve runs from the loosest cut to the first that is not supported.
    is_on_curve = np.logical_and.accumulate(_find_supported_cuts(scan)[::-1])[::-1]
    low, high = np.nanpercentile(replicas[:, 1:][:, is_on_curve], ONE_SIGMA_PERCENTILES, axis=0).reshape(2, -1)
    signal = test.filter_events(test.is_signal)
    efficiencies = [signal.weight[signal.rank <= cut].sum() / signal.weight.sum() for cut in settings.efficiencies]
    curve = Curve(x=np.array(efficiencies)[is_on_curve].tolist(), y=gains[1:][is_on_curve].tolist(), low=low, high=high)
    efficiency, efficiency_error = compute_ratio_of_sums(signal.weight * passes[test.is_signal], signal.weight)
    return Gain(
        max_sic=gains[0] if is_accepted else np.nan,
        max_sic_error=np.nanstd(replicas[:, 0]) if is_accepted else np.nan,
        signal_efficiency=efficiency,
        signal_efficiency_error=efficiency_error,
        sic=curve,
    )
