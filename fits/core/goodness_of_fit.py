"""Goodness-of-fit tests that need no toys."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc
from scipy.stats import poisson

from higgsjet.fits.deviance import compute_deviance
from higgsjet.fits.likelihood import MIN_EXPECTED_EVENTS, Dataset, FitResult, Likelihood

MIN_EVENTS_PER_GROUP = 10
"""A group of bins must expect this many events for its residual to be Gaussian."""
MIN_RESIDUAL_VARIANCE = 0.05
"""A direction is a degree of freedom if more than this fraction of its variance remains after the fit."""
MIN_DEVIANCE_MOMENT = 0.5
"""If the deviance's mean or variance is no higher, the fit has no degree of freedom to test."""


def compute_p_values(
    likelihood: Likelihood, data: Dataset, best_fit: FitResult, groups: np.ndarray
) -> tuple[float, float]:
    """Return the p-values of the deviance of all bins, and of the χ² of the residuals summed over groups of bins.

    `groups` has the group index of each bin. Among hundreds of bins the first test misses a localised excess, which the
    second one detects.
    """
    expected, jacobian = _linearise_model(likelihood, best_fit)
    return (
        _compute_total_p_value(data.counts, expected, jacobian, best_fit),
        _compute_grouped_p_value(data.counts, expected, jacobian, best_fit, groups),
    )


def compute_deviance_p_value(likelihood: Likelihood, data: Dataset, best_fit: FitResult) -> float:
    """Return the first of `compute_p_values`."""
    return _compute_total_p_value(data.counts, *_linearise_model(likelihood, best_fit), best_fit)


def _linearise_model(likelihood: Likelihood, best_fit: FitResult) -> tuple[np.ndarray, csr_array]:
    """Return the expected counts at `best_fit`, and their derivatives by each parameter."""
    expected = np.maximum(likelihood.compute_expected(best_fit.values), MIN_EXPECTED_EVENTS)
    return expected, likelihood.compute_jacobian(best_fit.values)


@cache
def _tabulate_deviance_moments() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a grid of expected counts, and the mean and the variance of a Poisson bin's deviance at each.

    They tend to 1 and 2, as for χ².
    """
    expected = np.geomspace(1e-6, 300, 200)
    counts = np.arange(500.0)[:, None]
    probabilities = poisson.pmf(counts, expected)
    deviances = compute_deviance(counts, expected)
    means = (probabilities * deviances).sum(axis=0)
    return expected, means, (probabilities * (deviances - means) ** 2).sum(axis=0)


def _compute_total_p_value(counts: np.ndarray, expected: np.ndarray, jacobian: csr_array, best_fit: FitResult) -> float:
    """Return the p-value of the total deviance.

    Sparse bins do not follow χ², so this uses the scaled χ² distribution with the deviance's actual mean and variance.
    """
    # A bin's leverage is the fraction of its variance that the fit absorbs.
    leverages = best_fit.propagate_variances(jacobian) / expected
    expected_grid, tabulated_means, tabulated_variances = _tabulate_deviance_moments()
    mean = (np.interp(expected, expected_grid, tabulated_means) - leverages).sum()
    variance = np.interp(expected, expected_grid, tabulated_variances) @ (1 - leverages)
    if not min(mean, variance) > MIN_DEVIANCE_MOMENT:
        return 1.0
    scale = 2 * mean / variance
    return float(chdtrc(scale * mean, scale * compute_deviance(counts, expected).sum()))


def _compute_grouped_p_value(
    counts: np.ndarray, expected: np.ndarray, jacobian: csr_array, best_fit: FitResult, groups: np.ndarray
) -> float:
    """Return the p-value of the χ² of the groups' residuals, with the covariance that they have after the fit."""
    jacobian = jacobian[np.flatnonzero(best_fit.free)].tocsc()
    group_matrix = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    group_matrix = group_matrix[np.flatnonzero(group_matrix @ expected >= MIN_EVENTS_PER_GROUP)]
    group_expected = group_matrix @ expected
    group_counts = group_matrix @ counts
    derivatives = (jacobian @ group_matrix.T).toarray() / np.sqrt(group_expected)
    residual_covariance = np.eye(len(group_expected)) - derivatives.T @ best_fit.multiply_by_covariance(derivatives)
    variances, directions = np.linalg.eigh(residual_covariance)
    is_tested = variances > MIN_RESIDUAL_VARIANCE
    if not is_tested.any():
        return 1.0
    residuals = np.sign(group_counts - group_expected) * np.sqrt(compute_deviance(group_counts, group_expected))
    chi2 = ((residuals @ directions)[is_tested] ** 2 / variances[is_tested]).sum()
    return float(chdtrc(is_tested.sum(), chi2))
