"""The taggers' ROC curves from histograms that the workers fill, for runs with too many events to hold as rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.binned_evaluation import BIN_COUNT, assign_groups, fill_groups, find_odds_bins, iter_group_counts
from higgsjet.models.cross_validation import ScoreRanking, SignalReference, compute_subset_scales
from higgsjet.models.evaluation import RocCalculator, summarise_separation
from higgsjet.models.tagger_evaluation import MIN_EVENTS_FOR_AUC
from higgsjet.pipeline.event_set import ShardGroup, compute_union_weights
from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.processors.event_table import EventTable
from higgsjet.processors.histograms import HistogramFiller
from higgsjet.results import Discrimination, Separation

MAX_ROWS = 100_000
"""The most candidates that an evaluation holds as rows."""


@dataclass(frozen=True)
class SampleWeights:
    """The sums of a sample's weights, from which its test events are scaled up to all of them."""

    sums: np.ndarray | float = 0.0
    """Of the negative and the positive weights of the other events, and then of those of the test events."""

    @classmethod
    def from_events(cls, weights: np.ndarray, is_test: np.ndarray) -> Self:
        return cls(np.bincount(2 * is_test + (weights > 0), weights, 4))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums)

    def compute_test_scale(self) -> float:
        is_test = np.array([False, False, True, True])
        return float(compute_subset_scales(np.zeros(4) + self.sums, np.zeros(4, int), is_test, 1, 1)[0])


def iter_weighted_tables(
    filler: HistogramFiller, shards: ShardGroup, regions: Sequence[str]
) -> Iterator[tuple[EventTable, np.ndarray]]:
    """Yield tables of the rows of `shards` that are in one of `regions`, with their nominal weights."""
    for table in shards.iter_tables(filler, ()):
        weights = compute_union_weights(filler, table, regions)
        indices = np.flatnonzero(weights)
        if len(indices):
            yield table.take_rows(indices), weights[indices]


@dataclass(frozen=True)
class _RankHistograms:
    """One tagger's ranks of the test events of one sample."""

    weights: np.ndarray
    """With the shape (3, groups, bins): all of them, and its own and the primary tagger's of those that test both."""
    squared_weights: np.ndarray
    event_count: int
    sums: SampleWeights

    def __add__(self, other: Self) -> Self:
        return type(self)(*(value + vars(other)[name] for name, value in vars(self).items()))


def _merge_histograms(totals: dict[str, _RankHistograms], name: str, histograms: _RankHistograms) -> None:
    totals[name] = totals[name] + histograms if name in totals else histograms


def _fill_shard_group(
    filler: HistogramFiller, shards: ShardGroup, rankings: Mapping[str, ScoreRanking], regions: Sequence[str]
) -> dict[str, _RankHistograms]:
    """Return the histograms of each tagger, in generator weights. The first of `rankings` is the primary one's."""
    totals: dict[str, _RankHistograms] = {}
    for table, weights in iter_weighted_tables(filler, shards, regions):
        groups = assign_groups(table["identity"])
        ranks = {tagger: ranking.compute_ranks(table) for tagger, ranking in rankings.items()}
        bins = {tagger: find_odds_bins(values, 1 - values) for tagger, values in ranks.items()}
        masks = {tagger: ranking.find_test_folds(table) >= 0 for tagger, ranking in rankings.items()}
        primary = next(iter(rankings))
        for tagger, is_test in masks.items():
            common_weights = weights * is_test * masks[primary]
            entries = (bins[tagger], weights * is_test), (bins[tagger], common_weights), (bins[primary], common_weights)
            histograms = _RankHistograms(
                np.array([fill_groups(groups, *entry) for entry in entries]),
                np.bincount(bins[tagger], weights**2 * is_test, BIN_COUNT),
                int(is_test.sum()),
                SampleWeights.from_events(weights, is_test),
            )
            _merge_histograms(totals, tagger, histograms)
    return totals


def _build_rankings(events: TaggedEvents) -> dict[str, ScoreRanking]:
    """Return each tagger's ranking, by the validation events among a bounded subsample of the signal."""
    signal = events.read_candidates(events.selection.list_samples("signal"), MAX_ROWS)
    rankings = {}
    for tagger, score in events.settings.scores.items():
        folds = events.settings.folds[tagger]
        scores = score(signal, use_validation_fold=True)
        masks = [fold.is_validation(signal["identity"]) & (signal.weights != 0) for fold in folds]
        if not all(mask.any() for mask in masks):
            raise UserError(f"there is no signal among the validation events of {tagger}: use more events")
        rankings[tagger] = ScoreRanking(
            score, folds, [SignalReference(scores[mask], signal.weights[mask]) for mask in masks]
        )
    return rankings


class _BinnedRoc:
    """The ROC curves of one tagger, in which each bin of the background and of the signal is an event."""

    def __init__(
        self, histograms: Mapping[str, _RankHistograms], events: TaggedEvents, settings: FitSettings, seed: int
    ) -> None:
        self.histograms = histograms
        self.settings = settings
        self.signals = events.selection.list_samples("signal")
        self.scales = {
            name: events.selection.samples[name].scale * entry.sums.compute_test_scale()
            for name, entry in histograms.items()
        }
        self.group_counts = list(iter_group_counts(settings.replicas, seed))
        self.roc = RocCalculator(np.tile(np.arange(BIN_COUNT), 2), np.repeat([False, True], BIN_COUNT))

    def _sum_samples(self, backgrounds: Sequence[str], field: str, power: int) -> np.ndarray:
        """Return one `field` of the histograms, with the bins of the `backgrounds` followed by those of the signal."""
        scaled = {name: getattr(entry, field) * self.scales[name] ** power for name, entry in self.histograms.items()}
        zeros = np.zeros_like(next(iter(scaled.values())))
        sums = [sum((scaled.get(name, 0) for name in names), zeros) for names in (backgrounds, self.signals)]
        return np.concatenate(sums, axis=-1)

    def count_events(self, sample_names: Sequence[str]) -> int:
        return sum(self.histograms[name].event_count for name in sample_names if name in self.histograms)

    def measure_separation(self, backgrounds: Sequence[str]) -> Separation:
        weights = self._sum_samples(backgrounds, "weights", 1)[0]
        return summarise_separation(
            self.roc,
            weights.sum(axis=0),
            self._sum_samples(backgrounds, "squared_weights", 2),
            (counts @ weights for counts in self.group_counts),
            self.settings.min_effective_events,
        )

    def measure_auc_difference(self, backgrounds: Sequence[str]) -> tuple[float, float]:
        """Return the AUC minus the primary tagger's, and its uncertainty."""
        _, own_weights, primary_weights = self._sum_samples(backgrounds, "weights", 1)
        differences = [
            self.roc.compute_auc(counts @ own_weights) - self.roc.compute_auc(counts @ primary_weights)
            for counts in (np.ones(len(own_weights)), *self.group_counts)
        ]
        return differences[0], float(np.std(differences[1:]))


def measure_binned_discrimination(events: TaggedEvents, settings: FitSettings, seed: int) -> dict[str, Discrimination]:
    """Return what `measure_discrimination` gives for each tagger, without its histories."""
    selection = events.selection
    arguments = _build_rankings(events), events.settings.signal_regions
    histograms: dict[str, dict[str, _RankHistograms]] = {tagger: {} for tagger in events.taggers}
    for name, filled in events.events.map_shard_groups(
        _fill_shard_group, dict.fromkeys(selection.simulated_samples, arguments)
    ):
        for tagger, entry in filled.items():
            _merge_histograms(histograms[tagger], name, entry)
    backgrounds = selection.list_samples("background", "minor")
    processes = selection.group_by_process(backgrounds)
    results = {}
    for tagger, by_sample in histograms.items():
        roc = _BinnedRoc(by_sample, events, settings, seed)
        separations = {
            process: roc.measure_separation(names)
            for process, names in processes.items()
            if len(processes) > 1 and roc.count_events(names) >= MIN_EVENTS_FOR_AUC
        }
        auc_difference, auc_difference_error = roc.measure_auc_difference(backgrounds)
        results[tagger] = Discrimination(
            **dict(roc.measure_separation(backgrounds)),
            auc_difference=auc_difference,
            auc_difference_error=auc_difference_error,
            auc_against={process: (entry.auc, entry.auc_error) for process, entry in separations.items()},
            test_events=roc.count_events(selection.simulated_samples),
            training=[],
        )
    return results
