"""Statistics of weighted events."""

import numpy as np
from numpy.testing import assert_allclose

from higgsjet.analysis.weights import compute_matching_weights


def test_matching_weights_give_two_samples_equal_means():
    event_count = 40_000
    is_source = np.arange(event_count) % 2 == 0
    values = np.random.default_rng(1).normal(0.5 * is_source[:, None], size=(event_count, 2))
    target_weights, source_weights = compute_matching_weights(values, np.ones(event_count), ~is_source, is_source, 20)
    assert_allclose(np.average(values, 0, source_weights), np.average(values, 0, target_weights), atol=0.04)
