"""Figures of merit from histograms of scores, which the workers fill.

Each event is in one of `GROUP_COUNT` random groups, and uncertainties are from a bootstrap of those groups.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from higgsjet.analysis.weights import count_effective_events, iter_bootstrap_counts
from higgsjet.results import Classification
from higgsjet.search_results import Estimate

GROUP_COUNT = 50
BIN_COUNT = 512
MAX_LOG_ODDS = 30.0
LINEAR_LOG_ODDS = 2.0
"""The bins have equal widths up to about these log odds, and widen beyond them."""
MIN_PROBABILITY = 1e-38
GROUP_SHIFT = 32
"""The low bits of an identity decide its fold, and so not its group."""


def assign_groups(identities: np.ndarray) -> np.ndarray:
    return ((identities >> GROUP_SHIFT) % GROUP_COUNT).astype(int)


def find_odds_bins(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return the bin of each ratio of two probabilities. NaN is in the lowest."""
    log_numerators, log_denominators = np.log(np.maximum([numerators, denominators], MIN_PROBABILITY, dtype=float))
    positions = np.arcsinh((log_numerators - log_denominators) / LINEAR_LOG_ODDS)
    positions = np.nan_to_num(positions / np.arcsinh(MAX_LOG_ODDS / LINEAR_LOG_ODDS), nan=-1)
    return (BIN_COUNT * (positions + 1) / 2).clip(0, BIN_COUNT - 1).astype(int)


def fill_groups(groups: np.ndarray, bins: np.ndarray, weights: np.ndarray, bin_count: int = BIN_COUNT) -> np.ndarray:
    """Return the sums of `weights`, with the shape (groups, bins)."""
    sums = np.bincount(groups * bin_count + bins, weights, GROUP_COUNT * bin_count)
    return sums.reshape(GROUP_COUNT, bin_count).astype(float)


def iter_group_counts(replica_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the multiplicity of each group in each bootstrap replica."""
    return (counts.astype(float) for counts in iter_bootstrap_counts(GROUP_COUNT, replica_count, seed))


class ClassHistograms(NamedTuple):
    """The test events of one class. The arrays start with the axes (groups, output classes)."""

    predictions: np.ndarray
    """The weight of the events in which that class has the highest probability."""
    probabilities: np.ndarray
    """The histogram of that class's probability."""
    discriminants: np.ndarray
    """The histogram of its ratio to the reference class's probability."""
    squared_weight: np.ndarray
    event_count: np.ndarray


def fill_class_histograms(
    probabilities: np.ndarray, weights: np.ndarray, identities: np.ndarray, reference_index: int
) -> ClassHistograms:
    """Return the histograms of events of one class, whose `probabilities` have the shape (classes, events)."""
    groups = assign_groups(identities)
    probability_histograms = []
    discriminant_histograms = []
    for index, values in enumerate(probabilities):
        other_sum = np.delete(probabilities, index, axis=0).sum(axis=0)  # 1 − p would lose the highest scores
        probability_histograms.append(fill_groups(groups, find_odds_bins(values, other_sum), weights))
        discriminant_bins = find_odds_bins(values, probabilities[reference_index])
        discriminant_histograms.append(fill_groups(groups, discriminant_bins, weights))
    return ClassHistograms(
        fill_groups(groups, probabilities.argmax(axis=0), weights, len(probabilities)),
        np.stack(probability_histograms, axis=1),
        np.stack(discriminant_histograms, axis=1),
        np.array(weights @ weights),
        np.array(len(weights)),
    )


def _sum_fractions(histograms: np.ndarray, group_counts: np.ndarray) -> np.ndarray:
    """Return the sum over the first axis with `group_counts`, normalised along the last axis."""
    sums = np.tensordot(group_counts, histograms, 1)
    return sums / sums.sum(axis=-1, keepdims=True)


def _compute_pairwise_auc(histograms: Sequence[ClassHistograms], group_counts: np.ndarray) -> float:
    """Return the mean over all ordered pairs of classes of the AUC of the first one's probability (Hand and Till)."""
    fractions = np.array([_sum_fractions(entry.probabilities, group_counts) for entry in histograms])
    fractions_below = fractions.cumsum(axis=-1) - fractions / 2
    aucs = np.einsum("aax,bax->ab", fractions, fractions_below)
    return float(aucs[~np.eye(len(aucs), dtype=bool)].mean())


def _compute_mistag_rates(
    signal: np.ndarray, background: np.ndarray, efficiencies: Sequence[float], group_counts: np.ndarray
) -> np.ndarray:
    """Return the efficiency of `background` at each of the `efficiencies` of `signal`."""
    signal_curve, background_curve = (
        np.append(0, _sum_fractions(histogram, group_counts)[::-1].cumsum()) for histogram in (signal, background)
    )
    return np.interp(efficiencies, np.maximum.accumulate(signal_curve), background_curve)


def measure_classification(
    histograms: dict[str, ClassHistograms],
    reference: str,
    efficiencies: Sequence[float],
    min_effective: float,
    replicas: int,
    seed: int,
) -> Classification:
    """Return the metrics of the `histograms` of all classes, which are in the order of the network's outputs.

    A rejection of the `reference` class is None if fewer than `min_effective` effective events of it pass.
    """
    entries = list(histograms.values())
    all_counts = [np.ones(GROUP_COUNT), *iter_group_counts(replicas, seed)]

    def build_estimate(values: Sequence[float] | np.ndarray) -> Estimate:
        return Estimate(value=values[0], error=np.nanstd(values[1:]))

    confusions = np.array([[_sum_fractions(entry.predictions, counts) for entry in entries] for counts in all_counts])
    background = histograms[reference]
    effective_count = count_effective_events(background.predictions.sum(), background.squared_weight)
    rejections: dict[str, list[Estimate | None]] = {}
    for index, (name, entry) in enumerate(histograms.items()):
        if name == reference:
            continue
        pair = entry.discriminants[:, index].copy(), background.discriminants[:, index].copy()
        rates = np.array([_compute_mistag_rates(*pair, efficiencies, counts) for counts in all_counts])
        rejections[name] = [
            Estimate(value=1 / rate.value, error=rate.error / rate.value**2)
            if rate.value > 0 and rate.value * effective_count >= min_effective
            else None
            for rate in map(build_estimate, rates.T)
        ]
    return Classification(
        classes=list(histograms),
        test_events=[int(entry.event_count) for entry in entries],
        accuracy=build_estimate(np.einsum("rcc->rc", confusions).mean(axis=1)),
        auc=build_estimate([_compute_pairwise_auc(entries, counts) for counts in all_counts]),
        confusion=confusions[0].tolist(),
        reference=reference,
        efficiencies=list(efficiencies),
        rejections=rejections,
    )
