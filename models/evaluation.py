"""ROC curves and their areas, with bootstrap uncertainties."""

from collections.abc import Iterable, Iterator

import numpy as np

from higgsjet.analysis.weights import ONE_SIGMA_PERCENTILES, count_effective_events, iter_bootstrap_counts
from higgsjet.results import Curve, Separation

SIGNAL_EFFICIENCIES = np.arange(1, 101) / 100
"""The points at which a ROC curve is stored."""
QUOTED_EFFICIENCY = 0.5
"""The signal efficiency at which the background rejection is quoted."""


def compute_signal_rank(scores: np.ndarray, signal_scores: np.ndarray, signal_weights: np.ndarray) -> np.ndarray:
    """Return for each score the fraction of a reference signal that scores at least as high. NaN ranks last.

    This puts the networks of different folds, and observables, on one scale.
    """
    thresholds, threshold_indices = np.unique(-np.nan_to_num(signal_scores, nan=-np.inf), return_inverse=True)
    cumulative_weights = np.cumsum(np.bincount(threshold_indices, np.abs(signal_weights)))
    efficiencies = cumulative_weights / cumulative_weights[-1]
    # Interpolation keeps the order of the scores that fall between two reference scores.
    return np.interp(-np.nan_to_num(scores, nan=-np.inf), thresholds, efficiencies).clip(0, 1)


class RocCalculator:
    """Sorts events by rank once, and then computes their ROC curve for any weights."""

    def __init__(self, ranks: np.ndarray, is_signal: np.ndarray) -> None:
        distinct_ranks, rank_indices = np.unique(ranks, return_inverse=True)
        self.cut_count = len(distinct_ranks) + 1  # no event passes the first cut
        self.bin_indices = 2 * (rank_indices + 1) + is_signal

    def sum_passing_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return a row for the background and one for the signal, from the tightest cut to the loosest."""
        sums = np.bincount(self.bin_indices, weights, minlength=2 * self.cut_count)
        return sums.reshape(-1, 2).cumsum(axis=0).T

    def compute_efficiencies(self, weights: np.ndarray) -> np.ndarray:
        """Return the background's and the signal's efficiency for each cut."""
        passing_weights = self.sum_passing_weights(weights)
        return passing_weights / passing_weights[:, -1:]

    def compute_auc(self, weights: np.ndarray) -> float:
        background_efficiencies, signal_efficiencies = self.compute_efficiencies(weights)
        return float(np.trapezoid(signal_efficiencies, background_efficiencies))

    def interpolate_values(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `values`, which has an entry for each cut, at the `SIGNAL_EFFICIENCIES`."""
        _, signal_efficiencies = self.compute_efficiencies(weights)
        # Negative weights can make the efficiency fall as the cut loosens.
        return np.interp(SIGNAL_EFFICIENCIES, np.maximum.accumulate(signal_efficiencies), values)

    def compute_curve_and_auc(self, weights: np.ndarray) -> np.ndarray:
        """Return the background efficiency at each of the `SIGNAL_EFFICIENCIES`, followed by the AUC."""
        background_efficiencies, _ = self.compute_efficiencies(weights)
        return np.append(self.interpolate_values(background_efficiencies, weights), self.compute_auc(weights))

    def count_effective_background(self, weights: np.ndarray, squared_weights: np.ndarray) -> np.ndarray:
        """Return the effective number of background events that pass at each of the `SIGNAL_EFFICIENCIES`."""
        sumw = self.interpolate_values(self.sum_passing_weights(weights)[0], weights)
        sumw2 = self.interpolate_values(self.sum_passing_weights(squared_weights)[0], weights)
        return count_effective_events(sumw, sumw2)


def _iter_bootstrap_weights(weights: np.ndarray, replica_count: int, seed: int) -> Iterator[np.ndarray]:
    for counts in iter_bootstrap_counts(len(weights), replica_count, seed):
        yield weights * counts


def compute_auc_difference(
    ranks: np.ndarray, other_ranks: np.ndarray, weights: np.ndarray, is_signal: np.ndarray, replicas: int, seed: int
) -> tuple[float, float]:
    """Return the AUC of `ranks` minus that of `other_ranks`, and the bootstrap uncertainty of that difference.

    The uncertainty is smaller than that of either AUC, since both are measured on the same events.
    """
    roc = RocCalculator(ranks, is_signal)
    other_roc = RocCalculator(other_ranks, is_signal)

    def compute_difference(event_weights: np.ndarray) -> float:
        return roc.compute_auc(event_weights) - other_roc.compute_auc(event_weights)

    replica_differences = list(map(compute_difference, _iter_bootstrap_weights(weights, replicas, seed)))
    return compute_difference(weights), float(np.std(replica_differences))


def measure_separation(
    ranks: np.ndarray, weights: np.ndarray, is_signal: np.ndarray, min_effective: float, replicas: int, seed: int
) -> Separation:
    """Return `summarise_separation` of single events."""
    replica_weights = _iter_bootstrap_weights(weights, replicas, seed)
    return summarise_separation(RocCalculator(ranks, is_signal), weights, weights**2, replica_weights, min_effective)


def summarise_separation(
    roc: RocCalculator,
    weights: np.ndarray,
    squared_weights: np.ndarray,
    replica_weights: Iterable[np.ndarray],
    min_effective: float,
) -> Separation:
    """Return the area under the ROC curve (1 is perfect), and the background rejection against signal efficiency.

    The curve ends at the first cut that fewer than `min_effective` effective background events pass.
    """
    nominal = roc.compute_curve_and_auc(weights)
    resampled = np.array(list(map(roc.compute_curve_and_auc, replica_weights)))

    has_enough_events = roc.count_effective_background(weights, squared_weights) >= min_effective
    is_on_curve = np.logical_and.accumulate(has_enough_events[::-1])[::-1]
    efficiency_band = np.percentile(resampled[:, :-1][:, is_on_curve], ONE_SIGMA_PERCENTILES, axis=0).reshape(2, -1)
    high, low = 1 / efficiency_band
    curve = Curve(x=SIGNAL_EFFICIENCIES[is_on_curve], y=1 / nominal[:-1][is_on_curve], low=low, high=high)

    rejection = None
    rejection_uncertainty = None
    if QUOTED_EFFICIENCY in curve.x:
        index = curve.x.index(QUOTED_EFFICIENCY)
        rejection = curve.y[index]
        rejection_uncertainty = (curve.high[index] - curve.low[index]) / 2
    return Separation(
        auc=nominal[-1],
        auc_error=resampled[:, -1].std(),
        rejection=rejection,
        rejection_error=rejection_uncertainty,
        roc=curve,
    )
