"""No event is ranked or cut by a fold that was trained on it."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.errors import UserError
from higgsjet.fits.mass_fit.gain import ScoredEvents
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models import cross_validation, scoring
from higgsjet.models.cross_validation import ScoreRanking, TaggerScore, rank_held_out_events
from higgsjet.models.settings import Fold

PART_COUNT = 4
FOLDS = [Fold(number, PART_COUNT) for number in range(PART_COUNT)]
EVENT_COUNT = 800
IDENTITIES = np.arange(EVENT_COUNT, dtype=np.uint64)
IS_SIGNAL = np.random.default_rng(0).random(EVENT_COUNT) < 0.5
TEST_SCORES, VALIDATION_SCORES = np.random.default_rng(1).normal(IS_SIGNAL, size=(2, EVENT_COUNT))
EVENTS = ScoredEvents(
    mass=np.arange(EVENT_COUNT, dtype=float),  # it identifies an event after filtering
    weight=np.random.default_rng(2).uniform(0.5, 2, EVENT_COUNT),
    is_signal=IS_SIGNAL,
    rank=np.ones(EVENT_COUNT),
)

with_one_and_all_folds = pytest.mark.parametrize("folds", [FOLDS[:1], FOLDS], ids=["one_fold", "all_folds"])


def rank_events(folds, test_scores=TEST_SCORES, validation_scores=VALIDATION_SCORES):
    return rank_held_out_events(EVENTS, IDENTITIES, folds, test_scores, validation_scores)


@with_one_and_all_folds
def test_no_event_is_scored_by_a_fold_that_trains_on_it(folds, monkeypatch):
    """Each mock network returns the number of its fold as the score."""
    monkeypatch.setattr(scoring, "load_network", lambda fold, member: fold)
    monkeypatch.setattr(
        scoring, "compute_outputs", lambda fold, rows, features=None: np.full((len(rows), 1), fold.number)
    )
    scorer = scoring.HeldOutScorer({fold: fold for fold in folds}, ())
    fold_numbers = scorer(ak.Array({"identity": IDENTITIES}), "signal")
    for fold in folds:
        is_tested = fold_numbers["test"] == fold.number
        is_validated = fold_numbers["validation"] == fold.number
        assert_array_equal(is_tested, fold.is_test(IDENTITIES))
        assert_array_equal(is_validated, fold.is_validation(IDENTITIES))
        assert_array_equal(is_tested | is_validated, ~fold.is_training(IDENTITIES))


@with_one_and_all_folds
def test_ranks_do_not_depend_on_the_scores_of_training_events(folds):
    expected = rank_events(folds)
    for fold in folds:
        is_training = fold.is_training(IDENTITIES)
        actual = rank_events(folds, TEST_SCORES + 10 * is_training, VALIDATION_SCORES + 10 * is_training)
        is_test = fold.is_test(IDENTITIES)
        is_validation = fold.is_validation(IDENTITIES)
        assert_array_equal(actual.test.rank[is_test], expected.test.rank[is_test])
        assert_array_equal(actual.validation.rank[is_validation], expected.validation.rank[is_validation])


def test_rank_is_the_efficiency_of_the_validation_signal():
    held_out = rank_events(FOLDS)
    for fold in FOLDS:
        is_reference = fold.is_validation(IDENTITIES) & IS_SIGNAL
        is_test = fold.is_test(IDENTITIES)
        passes_cut = VALIDATION_SCORES[is_reference] >= TEST_SCORES[is_test, None]
        weights = EVENTS.weight[is_reference] / EVENTS.weight[is_reference].sum()
        # The rank is interpolated between reference events, so it can differ by the weight of one.
        assert_allclose(held_out.test.rank[is_test], passes_cut @ weights, atol=1.001 * weights.max())


@with_one_and_all_folds
def test_cut_is_chosen_on_validation_ranks_of_events_that_it_is_not_applied_to(folds, monkeypatch):
    samples = []
    monkeypatch.setattr(cross_validation, "choose_cut", lambda events, settings: samples.append(events))
    held_out = rank_events(folds)
    held_out.choose_cuts(FitSettings())
    is_validation = np.any([fold.is_validation(IDENTITIES) for fold in folds], axis=0)
    for fold, sample in zip(folds, samples, strict=True):
        indices = sample.mass.astype(int)
        assert_array_equal(indices, np.flatnonzero(is_validation & ~fold.is_test(IDENTITIES)))
        assert_array_equal(sample.rank, held_out.validation.rank[indices])


@with_one_and_all_folds
def test_cut_applies_only_to_the_test_events_of_its_fold(folds):
    held_out = rank_events(folds)
    ranking = ScoreRanking(TaggerScore("network", None), folds, held_out.references)
    rows = {"identity": IDENTITIES, "network": TEST_SCORES}
    for open_fold in folds:
        cuts = [1.0 if fold == open_fold else -1.0 for fold in folds]
        expected = open_fold.is_test(IDENTITIES)
        assert_array_equal(held_out.apply_cuts(cuts), expected)
        assert_array_equal(ranking.compute_pass_factors(cuts, 2.0, rows), 2.0 * expected)
    assert_array_equal(ranking.compute_ranks(rows), held_out.test.rank)


def test_only_test_events_have_a_weight_and_keep_the_yield_of_their_class():
    weights = rank_events(FOLDS[:1]).test.weight
    assert_array_equal(weights != 0, FOLDS[0].is_test(IDENTITIES))
    assert_allclose(np.bincount(IS_SIGNAL, weights), np.bincount(IS_SIGNAL, EVENTS.weight))


def test_rejects_identities_that_leave_a_part_empty():
    with pytest.raises(UserError, match="to split into 4 parts"):
        rank_held_out_events(EVENTS, PART_COUNT * IDENTITIES, FOLDS, TEST_SCORES, VALIDATION_SCORES)
