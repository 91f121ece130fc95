"""Intervals of efficiencies, against SciPy's exact binomial interval and against toys."""

import numpy as np
import pytest
from scipy.stats import binomtest

from higgsjet.fits.core.efficiency import compute_efficiency


@pytest.mark.parametrize("weight", [1, 0.03])
@pytest.mark.parametrize(("passed", "total"), [(0, 5), (3, 10), (7, 7), (990, 1000)])
def test_equal_weights_give_the_exact_binomial_interval(passed, total, weight):
    counts = np.array([[total - passed, passed]])
    actual = compute_efficiency(weight * counts, weight**2 * counts)
    expected = binomtest(passed, total).proportion_ci(0.682689492, "exact")
    assert np.concatenate(actual) == pytest.approx([passed / total, expected.low, expected.high])


@pytest.mark.parametrize("negative_fraction", [0, 0.2])
def test_interval_covers_the_efficiency_when_weights_depend_on_the_outcome(negative_fraction):
    rng = np.random.default_rng(0)
    shape = (2000, 500)
    passes = rng.random(shape) < 0.5
    signs = np.where(rng.random(shape) < negative_fraction, -1, 1)
    weights = signs * rng.exponential(1, shape) * np.where(passes, 4, 1)
    sums = [np.stack([(terms * ~passes).sum(1), (terms * passes).sum(1)], -1) for terms in (weights, weights**2)]
    efficiency = compute_efficiency(*sums)
    coverage = np.mean((efficiency.low <= 0.8) & (efficiency.high >= 0.8))
    assert 0.66 < coverage < 0.78


def test_bins_without_a_positive_total_are_missing_and_a_ratio_beyond_one_is_clipped():
    efficiency = compute_efficiency(np.array([[0, 0], [1, -2], [-1, 5.0]]), np.array([[0, 0], [1, 2], [1, 5.0]]))
    assert np.isnan(np.array(efficiency)[:, :2]).all()
    assert efficiency.low[2] < efficiency.values[2] == efficiency.high[2] == 1
