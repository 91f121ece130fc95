"""The fit of a pass/fail ratio and the F-test, against SciPy's minimiser and analysis of variance."""

import numpy as np
import pytest
from scipy import optimize, stats

from higgsjet.fits.pass_fail.f_test import run_f_test, select_order
from higgsjet.fits.pass_fail.ratio_fit import fit_ratio

POSITIONS = np.linspace(0, 1, 30)
TERMS = np.array([(1 - POSITIONS) ** 2, 2 * POSITIONS * (1 - POSITIONS), POSITIONS**2])
FAILING = 50_000 * np.exp(-2 * POSITIONS)


def test_ratio_equals_poisson_fit_with_free_failing_yields():
    rng = np.random.default_rng(1)
    passing = rng.poisson(0.05 * np.exp(POSITIONS) * FAILING)
    failing = rng.poisson(FAILING)

    def compute_residuals(values):
        expected_failing = FAILING * values[3:]
        expected = np.append(values[:3] @ TERMS * expected_failing, expected_failing)
        counts = np.append(passing, failing)
        half_deviances = stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, expected)
        return np.sign(counts - expected) * np.sqrt(2 * abs(half_deviances))

    reference = optimize.least_squares(compute_residuals, [0.1] * 3 + [1] * 30, diff_step=1e-5, x_scale="jac")
    covariance = np.linalg.inv(reference.jac.T @ reference.jac)[:3, :3]
    fit = fit_ratio(passing, failing, TERMS)
    assert fit.ratio == pytest.approx(reference.x[:3] @ TERMS, rel=1e-3)
    assert np.sum(fit.errors**2, axis=0) == pytest.approx(np.diag(TERMS.T @ covariance @ TERMS), rel=0.03)
    assert fit.deviance == pytest.approx(2 * reference.cost, abs=0.01)


def test_ratio_stays_positive_where_no_event_passes():
    fit = fit_ratio(1.0 * (POSITIONS > 0.7), FAILING / 100, TERMS)
    assert fit.ratio.min() > 0
    assert fit.ratio[-1] > 10 * fit.ratio[0]
    assert np.isfinite(fit.errors).all()


def test_f_test_equals_analysis_of_variance():
    groups = np.random.default_rng(1).normal([[0], [1], [2]], 3, (3, 10))
    total = np.sum((groups - groups.mean()) ** 2)
    within = np.sum((groups - groups.mean(axis=1, keepdims=True)) ** 2)
    test = run_f_test((0, 0), (2, 0), total, within, cell_count=30)
    assert (test.f_statistic, test.p_value) == pytest.approx(tuple(stats.f_oneway(*groups)))


@pytest.mark.parametrize(
    ("true_order", "max_order", "expected_order"),
    [((0, 0), (4, 2), (0, 0)), ((1, 1), (4, 2), (1, 1)), ((2, 0), (4, 2), (2, 0)), ((1, 1), (4, 0), (1, 0))],
)
def test_order_rises_while_the_deviance_falls(true_order, max_order, expected_order):
    def compute_deviance(order):
        return 100 + 50 * (order[0] < true_order[0]) + 40 * (order[1] < true_order[1])

    order, tests = select_order(compute_deviance, (0, 0), max_order, cell_count=100, max_p_value=0.05)
    assert order == expected_order
    assert all(test.p_value > 0.05 for test in tests if test.order == order)


def test_order_whose_fit_fails_is_not_tested():
    order, tests = select_order(lambda order: np.inf if order[0] else 100, (0, 0), (2, 1), 100, 0.05)
    assert order == (0, 0)
    assert [test.higher_order for test in tests] == [(0, 1)]
