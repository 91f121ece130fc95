"""A tagger's scores on events that neither its training nor the choice of its cut has used."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.mass_fit.gain import ScoredEvents, choose_cut
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.lazy_imports import scipy
from higgsjet.models.evaluation import compute_signal_rank
from higgsjet.models.settings import Fold, assign_test_identities
from higgsjet.models.taggers import Observable


class Columns(Protocol):
    """A table with one array for each column name."""

    def __getitem__(self, name: str, /) -> np.ndarray: ...


class SignalReference(NamedTuple):
    """The signal events that validate one fold. They define the signal efficiency of each score."""

    scores: np.ndarray
    weights: np.ndarray


def get_validation_column(network: str) -> str:
    """Return the column with the score from the fold that an event validates. `network` has the one that it tests."""
    return f"{network} validation"


def is_tested(identities: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return whether each event is a test event of one of `folds`."""
    return np.any([fold.is_test(identities) for fold in folds], axis=0)


def compute_test_factors(folds: Sequence[Fold], scale: float, rows: Columns) -> np.ndarray:
    """Return the factor on each event's weight: `scale` for a test event of one of `folds`, and otherwise 0."""
    return scale * is_tested(rows["identity"], folds)


def compute_subset_scales(
    weights: np.ndarray, sample_indices: np.ndarray, subset_mask: np.ndarray, sample_count: int, default_scale: float
) -> np.ndarray:
    """Return Σw over all events divided by Σw over `subset_mask`, for each sample.

    Where one of those sums is not positive, they are taken of |w|. A sample with no weight in the subset gets
    `default_scale`, from which the measured ratio can differ widely if event numbers repeat.
    """
    scales = np.full(sample_count, float(default_scale))
    for summed_weights in np.abs(weights), weights:
        totals = np.bincount(sample_indices, summed_weights, sample_count)
        subset_totals = np.bincount(sample_indices, summed_weights * subset_mask, sample_count)
        np.divide(totals, subset_totals, out=scales, where=(totals > 0) & (subset_totals > 0))
    return scales


def _compute_log_odds(scores: np.ndarray) -> np.ndarray:
    """Return the log odds, continued linearly beyond 0 and 1, where a user's network may have values."""
    scores = np.asarray(scores, float)
    probabilities = scores.clip(1e-30, 1 - 1e-8)
    return scipy.special.logit(probabilities) + scores - probabilities


@dataclass(frozen=True)
class TaggerScore:
    """Reads a tagger's values from a table, with the sign that makes the signal's high."""

    name: str
    observable: Observable | None
    """None for a network, whose scores are in the columns of its name."""

    def __call__(self, rows: Columns, use_validation_fold: bool = False) -> np.ndarray:
        if self.observable:
            return self.observable.sign * np.nan_to_num(rows[self.observable.column], nan=self.observable.undefined)
        return rows[get_validation_column(self.name) if use_validation_fold else self.name]


@dataclass(frozen=True)
class ScoreRanking:
    """Puts any event's score on the scale of the held-out signal. It is sent to the workers.

    `is_independent` says that no network was trained on the events, so that each is a test event of one fold.
    """

    score: TaggerScore
    folds: list[Fold]
    references: list[SignalReference]

    def find_test_folds(self, rows: Columns, is_independent: bool = False) -> np.ndarray:
        """Return the index of the fold that each event tests, or −1."""
        identities = assign_test_identities(rows["identity"], self.folds) if is_independent else rows["identity"]
        return np.select([fold.is_test(identities) for fold in self.folds], range(len(self.folds)), -1)

    def compute_ranks(self, rows: Columns, is_independent: bool = False) -> np.ndarray:
        """Return the signal efficiency of the tightest cut that each event passes, or 1 if it tests no fold."""
        scores = self.score(rows)
        fold_indices = self.find_test_folds(rows, is_independent)
        ranks = np.ones(len(fold_indices))
        for fold_index, reference in enumerate(self.references):
            in_fold = fold_indices == fold_index
            ranks[in_fold] = compute_signal_rank(scores[in_fold], *reference)
        return ranks

    def compute_pass_factors(self, cuts: Sequence[float], scale: float, rows: Columns) -> np.ndarray:
        """Return `scale` for each test event that passes its fold's cut, and 0 for every other event."""
        return scale * (self.compute_ranks(rows) <= np.append(cuts, -1)[self.find_test_folds(rows)])

    def get_held_out_scores(self, rows: Columns, is_independent: bool = False) -> np.ndarray:
        """Return the score from the fold that each event tests or, if it tests none, from the one that it validates."""
        is_test_event = self.find_test_folds(rows, is_independent) >= 0
        return np.where(is_test_event, self.score(rows), self.score(rows, use_validation_fold=True))

    def compute_aligned_scores(self, rows: Columns, is_independent: bool = False) -> np.ndarray:
        """Return the held-out scores on a scale that all folds share: log odds, with the signal's quartiles aligned.

        Unlike the rank, this is smooth. Only a single fold has events that validate and do not test.
        """
        scores = self.get_held_out_scores(rows, is_independent)
        if self.score.observable:
            return scores
        quartiles = [
            np.quantile(
                _compute_log_odds(reference.scores), [0.25, 0.75], weights=abs(reference.weights), method="inverted_cdf"
            )
            for reference in self.references
        ]
        low, high = np.array(quartiles)[self.find_test_folds(rows, is_independent).clip(0)].T
        return (_compute_log_odds(scores) - low) / np.where(high > low, high - low, 1)


@dataclass(frozen=True)
class HeldOutEvents:
    """Arrays over all candidates. Each fold ranks its test events by its own validation events."""

    folds: list[Fold]
    identities: np.ndarray
    scores: np.ndarray
    """The score from the fold that each event tests."""
    test: ScoredEvents
    """The weights are 0 outside the test events, and are scaled up to the full sample inside."""
    validation: ScoredEvents
    references: list[SignalReference]
    sample_scales: np.ndarray
    """The factor on each sample's test events."""

    @property
    def test_mask(self) -> np.ndarray:
        return is_tested(self.identities, self.folds)

    def choose_cuts(self, settings: FitSettings, region_mask: np.ndarray | bool = True) -> list[float]:
        """Return each fold's highest passing rank: the best one for the validation events that it does not test.

        Each of those is ranked by the fold that it validates. One part alone has too few events for a tight cut.
        """
        is_validation = np.any([fold.is_validation(self.identities) for fold in self.folds], axis=0) & region_mask
        return [
            choose_cut(self.validation.filter_events(is_validation & ~fold.is_test(self.identities)), settings)
            for fold in self.folds
        ]

    def apply_cuts(self, cuts: Sequence[float]) -> np.ndarray:
        """Return which events test a fold and pass that fold's cut."""
        masks = [
            fold.is_test(self.identities) & (self.test.rank <= cut) for fold, cut in zip(self.folds, cuts, strict=True)
        ]
        return np.any(masks, axis=0)


def rank_held_out_events(
    events: ScoredEvents,
    identities: np.ndarray,
    folds: list[Fold],
    test_scores: np.ndarray,
    validation_scores: np.ndarray,
    sample_indices: np.ndarray | None = None,
) -> HeldOutEvents:
    """Return `events` with the ranks of their scores. An event needs only the scores that its folds use.

    `sample_indices` numbers the groups that are scaled up separately: by default, the background and the signal.
    """
    test_ranks = np.ones(len(identities))
    validation_ranks = np.ones(len(identities))
    references = []
    for fold in folds:
        is_test = fold.is_test(identities)
        is_validation = fold.is_validation(identities)
        for mask in is_test, is_validation:
            if len(np.unique(events.is_signal[mask & (events.weight != 0)])) < 2:
                raise UserError(
                    f"too few selected events, or too few event numbers, to split into {fold.parts} parts: use more"
                )
        is_reference = is_validation & events.is_signal
        reference = SignalReference(validation_scores[is_reference], events.weight[is_reference])
        references.append(reference)
        test_ranks[is_test] = compute_signal_rank(test_scores[is_test], *reference)
        validation_ranks[is_validation] = compute_signal_rank(validation_scores[is_validation], *reference)
    if sample_indices is None:
        sample_indices = events.is_signal.astype(int)
    test_mask = is_tested(identities, folds)
    default_scale = folds[0].parts / len(folds)
    scales = compute_subset_scales(events.weight, sample_indices, test_mask, sample_indices.max() + 1, default_scale)
    test_events = events._replace(rank=test_ranks, weight=events.weight * test_mask * scales[sample_indices])
    validation_events = events._replace(rank=validation_ranks)
    return HeldOutEvents(folds, identities, test_scores, test_events, validation_events, references, scales)
