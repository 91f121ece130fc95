"""The gain of a cut that is chosen and measured on held-out events, and the separation of the same toys."""

import numpy as np
import pytest
from scipy.stats import norm

from higgsjet.fits.mass_fit.gain import ScoredEvents, measure_gain
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.cross_validation import rank_held_out_events
from higgsjet.models.evaluation import compute_auc_difference, compute_signal_rank, measure_separation
from higgsjet.models.settings import Fold

SETTINGS = FitSettings(replicas=30, cuts=25)
FOLDS = [Fold(number, 4) for number in range(4)]


def generate_events(rng, events_per_class):
    """Return weighted events of a Gaussian peak and a flat background, and their identities."""
    event_count = 2 * events_per_class
    is_signal = np.arange(event_count) < events_per_class
    mass = np.where(is_signal, rng.normal(125, 10, event_count), rng.uniform(40, 210, event_count))
    weight = np.where(is_signal, 300, 1e6) / events_per_class * rng.lognormal(0, 0.6, event_count)
    identities = rng.integers(2**63, size=event_count).astype(np.uint64)
    return ScoredEvents(mass, weight, is_signal, np.ones(event_count)), identities


def find_passing_events(events, identities, scores, folds):
    """Return the held-out events, and the mask of those that pass the cuts that the validation events choose."""
    held_out = rank_held_out_events(events, identities, folds, scores, scores)
    return held_out, held_out.apply_cuts(held_out.choose_cuts(SETTINGS))


def measure_held_out_gain(events, identities, scores, folds=FOLDS):
    held_out, passes = find_passing_events(events, identities, scores, folds)
    is_test = held_out.test_mask
    return measure_gain(held_out.test.filter_events(is_test), passes[is_test], SETTINGS, seed=1, is_validated=True)


@pytest.mark.parametrize("folds", [FOLDS, FOLDS[:1]], ids=["k-fold", "one split"])
def test_random_score_has_no_gain(folds):
    gains = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        events, identities = generate_events(rng, 4000)
        gains.append(measure_held_out_gain(events, identities, rng.random(len(identities)), folds))
    assert np.mean([gain.max_sic for gain in gains]) <= 1 + 1e-9
    assert all(gain.max_sic <= 1 + 1e-9 + 2 * gain.max_sic_error for gain in gains)


def test_cut_on_fitted_mass_has_no_gain():
    events, identities = generate_events(np.random.default_rng(1), 20_000)
    gain = measure_held_out_gain(events, identities, -np.abs(events.mass - 125))
    assert gain.max_sic < 1.03  # although ε_S/√ε_B reaches 2


def test_gain_of_mass_independent_score_equals_closed_form():
    rng = np.random.default_rng(2)
    events, identities = generate_events(rng, 40_000)
    gain = measure_held_out_gain(events, identities, rng.normal(1.5 * events.is_signal))

    def compute_true_gain(efficiency):
        return efficiency / np.sqrt(norm.sf(1.5 + norm.isf(efficiency)))

    assert gain.max_sic == pytest.approx(compute_true_gain(gain.signal_efficiency), abs=3 * gain.max_sic_error)
    curve = gain.sic
    assert curve.y[-1] == 1
    residuals = np.array(curve.y) - compute_true_gain(np.array(curve.x))
    errors = np.subtract(curve.high, curve.low) / 2
    assert np.abs(residuals[:-1] / errors[:-1]).max() < 4


def test_curve_ends_at_looser_cut_with_fewer_events():
    def find_tightest_efficiency(events_per_class):
        rng = np.random.default_rng(3)
        events, identities = generate_events(rng, events_per_class)
        return measure_held_out_gain(events, identities, rng.normal(2 * events.is_signal)).sic.x[0]

    assert find_tightest_efficiency(1000) > find_tightest_efficiency(30_000) + 0.2


def test_cut_does_not_depend_on_its_test_events():
    rng = np.random.default_rng(4)
    events, identities = generate_events(rng, 5000)
    scores = rng.normal(1.5 * events.is_signal)
    is_test = FOLDS[0].is_test(identities)
    reweighted_events = events._replace(weight=np.where(is_test & (scores > 1), 100, 1) * events.weight)
    _, expected = find_passing_events(events, identities, scores, FOLDS[:1])
    _, actual = find_passing_events(reweighted_events, identities, scores, FOLDS[:1])
    assert np.array_equal(actual, expected)
    assert not expected[~is_test].any()


def test_k_fold_cut_depends_on_all_parts_except_its_test_part():
    rng = np.random.default_rng(4)
    events, identities = generate_events(rng, 5000)
    scores = rng.normal(2 * events.is_signal)

    def choose_first_cut(reweighted_mask):
        factors = np.where(reweighted_mask & (scores > 1) & ~events.is_signal, 100, 1)
        reweighted_events = events._replace(weight=factors * events.weight)
        return rank_held_out_events(reweighted_events, identities, FOLDS, scores, scores).choose_cuts(SETTINGS)[0]

    original_cut = choose_first_cut(False)
    has_changed = [choose_first_cut(fold.is_test(identities)) != original_cut for fold in FOLDS]
    assert has_changed == [False, True, True, True]


def test_folds_test_each_event_once_and_never_train_on_it():
    _, identities = generate_events(np.random.default_rng(5), 2000)
    masks = np.array(
        [[fold.is_training(identities), fold.is_validation(identities), fold.is_test(identities)] for fold in FOLDS]
    )
    assert np.all(masks.sum(axis=1) == 1)
    assert np.all(masks[:, 2].sum(axis=0) == 1)
    assert masks[0].mean(axis=1) == pytest.approx([0.5, 0.25, 0.25], abs=0.03)


def test_auc_and_rejection_of_two_gaussians_equal_closed_forms():
    rng = np.random.default_rng(6)
    events, _ = generate_events(rng, 20_000)
    scores = rng.normal(1.5 * events.is_signal)
    ranks = compute_signal_rank(scores, scores[events.is_signal], events.weight[events.is_signal])
    actual = measure_separation(ranks, events.weight, events.is_signal, 10, 50, 1)
    assert actual.auc == pytest.approx(norm.cdf(1.5 / np.sqrt(2)), abs=3 * actual.auc_error)
    assert actual.rejection == pytest.approx(1 / norm.sf(1.5), abs=3 * actual.rejection_error)
    assert 0.001 < actual.auc_error < 0.004


def test_constant_score_has_auc_of_one_half():
    events, _ = generate_events(np.random.default_rng(7), 100)
    assert measure_separation(np.ones(200), events.weight, events.is_signal, 10, 20, 1).auc == pytest.approx(0.5)


def test_nan_score_ranks_last():
    reference_scores = np.array([1.0, 2, 3, np.nan])
    actual = compute_signal_rank(np.array([3, 1, 0, np.nan]), reference_scores, np.ones(4))
    assert actual.tolist() == [0.25, 0.75, 0.75, 1]


def test_auc_difference_has_paired_error():
    rng = np.random.default_rng(8)
    events, _ = generate_events(rng, 40_000)
    ranks = -rng.normal(1.5 * events.is_signal)
    smeared_ranks = ranks + rng.normal(0, 0.3, len(ranks))
    difference, error = compute_auc_difference(smeared_ranks, ranks, events.weight, events.is_signal, 50, 1)
    expected = norm.cdf(1.5 / np.sqrt(2 * 1.09)) - norm.cdf(1.5 / np.sqrt(2))
    assert difference == pytest.approx(expected, abs=3 * error)
    assert error < measure_separation(ranks, events.weight, events.is_signal, 10, 50, 1).auc_error / 2
