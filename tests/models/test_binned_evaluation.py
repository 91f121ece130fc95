"""Metrics of several classes from histograms, against the analytic values for Gaussian classes."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from higgsjet.models.binned_evaluation import fill_class_histograms, measure_classification

SEPARATION = 2.0


def measure_gaussian_classes(event_count, seed, efficiencies):
    """Return the metrics of the optimal classifier of two unit Gaussians that are `SEPARATION` apart."""
    rng = np.random.default_rng(seed)
    histograms = {}
    for name, mean in ("background", -SEPARATION / 2), ("signal", SEPARATION / 2):
        logits = SEPARATION * rng.normal(mean, 1, event_count)
        probabilities = softmax([0 * logits, logits], axis=0).astype(np.float32)
        identities = rng.integers(2**64, size=event_count, dtype=np.uint64)
        histograms[name] = fill_class_histograms(probabilities, rng.uniform(1, 2, event_count), identities, 0)
    return measure_classification(histograms, "background", efficiencies, 10, 40, seed)


def test_metrics_and_their_uncertainties_agree_with_the_analytic_values():
    results = [measure_gaussian_classes(5000, seed, [0.5, 0.99]) for seed in range(30)]
    expectations = [
        (lambda result: result.accuracy, norm.cdf(SEPARATION / 2)),
        (lambda result: result.auc, norm.cdf(SEPARATION / np.sqrt(2))),
        (lambda result: result.rejections["signal"][0], 1 / norm.sf(SEPARATION)),
        (lambda result: result.rejections["signal"][1], 1 / norm.sf(SEPARATION + norm.isf(0.99))),
    ]
    for get_estimate, expected in expectations:
        pulls = [(estimate.value - expected) / estimate.error for estimate in map(get_estimate, results)]
        assert abs(np.mean(pulls)) < 0.6
        assert np.std(pulls) == pytest.approx(1, abs=0.4)


def test_rejection_is_withheld_where_too_few_events_pass():
    tight, loose = measure_gaussian_classes(500, 1, [0.1, 0.9]).rejections["signal"]
    assert tight is None
    assert loose.value > 1
