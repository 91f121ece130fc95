"""The statistics that figures and tables derive from stored results."""

import numpy as np
from numpy.testing import assert_allclose

from higgsjet.fits.core.summary_statistics import (
    compute_asymmetry,
    compute_interval_errors,
    compute_poisson_errors,
    compute_score_variation,
)
from higgsjet.search_results import Strength


def test_poisson_errors_equal_garwoods_and_are_zero_for_a_missing_count():
    down, up = compute_poisson_errors(np.array([0, 1, 10, np.nan]))
    assert_allclose(down, [0, 0.827, 3.109, 0], atol=1e-3)
    assert_allclose(up, [1.841, 2.300, 4.267, 0], atol=1e-3)


def test_an_unknown_interval_end_is_replaced_by_the_symmetric_error():
    strength = Strength(value=1, error=0.5, intervals={"68": (None, 1.75)}, errors={})
    assert_allclose(compute_interval_errors([strength]), [[0.5], [0.75]])


def test_the_asymmetry_is_zero_where_the_sum_is_negligible():
    actual = compute_asymmetry(np.array([3, 1e-6, 0]), np.array([1.0, 0, 0]), min_relative_sum=1e-4)
    assert_allclose(actual, [0.5, 0, 0])


def test_the_score_variation_is_relative_to_the_first_step_and_counts_it_once():
    actual = compute_score_variation(np.array([[1.0, 3, 1], [5, 11, 5]]))
    assert_allclose(actual.mean_scores, [3, 7, 3])
    assert_allclose(actual.change_uncertainties, [0, np.sqrt(2), 0])
    assert_allclose([actual.mean_spread, actual.mean_spread_uncertainty], [2, 1 / np.sqrt(2)])
