"""The look-elsewhere effect: score tests of several signal hypotheses, and the global p-value of the largest excess."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from higgsjet.fits.likelihood import MIN_EXPECTED_EVENTS, Dataset, FitResult, Likelihood

SAMPLE_COUNT = 10_000  # gives the global p-value a relative error below 1%
MIN_VARIANCE_FRACTION = 1e-9  # below this, a template is degenerate with the fit's free parameters


Influence = dict[tuple[str, str, int], np.ndarray]
"""The change of a fitted strength, over its uncertainty, when one measurement fluctuates by its own uncertainty.

The keys are ("channel", name, bin count) for observed counts, and ("constraint", name, size) for auxiliary ones.
"""


class ScoreTests(NamedTuple):
    """Signed significances of K signal templates, which are unit Gaussians without a signal."""

    z: np.ndarray
    correlation: np.ndarray
    """The (K, K) correlation matrix of `z` without a signal."""


def compute_score_tests(
    likelihood: Likelihood, data: Dataset, null_fit: FitResult, templates: np.ndarray
) -> ScoreTests:
    """Return the score test for adding each row of the (K, bins) array `templates` to `null_fit`.

    The parameters that are free in `null_fit` are profiled to first order. A template that is degenerate with them has
    z = 0 and no correlation with the others.
    """
    expected = np.maximum(likelihood.compute_expected(null_fit.values), MIN_EXPECTED_EVENTS)
    weighted_templates = templates / expected
    unprofiled_covariance = weighted_templates @ templates.T
    jacobian = likelihood.compute_jacobian(null_fit.values)[np.flatnonzero(null_fit.free)]
    cross_information = jacobian @ weighted_templates.T
    covariance = unprofiled_covariance - cross_information.T @ null_fit.multiply_by_covariance(cross_information)
    variances = np.diag(covariance)
    is_testable = variances > MIN_VARIANCE_FRACTION * np.diag(unprofiled_covariance)
    errors = np.sqrt(np.where(is_testable, variances, np.inf))
    correlation = covariance / np.outer(errors, errors)
    np.fill_diagonal(correlation, 1)
    return ScoreTests(weighted_templates @ (data.counts - expected) / errors, correlation)


def compute_influence(likelihood: Likelihood, null_values: np.ndarray, name: str) -> Influence:
    """Return the first-order influence on the parameter `name`, around the Asimov data of `null_values`."""
    asimov_data = likelihood.build_asimov_data(null_values)
    fit = likelihood.fit(asimov_data, start=null_values)
    index = likelihood.at(name)
    covariances = fit.compute_covariances(index) / fit.compute_error(index)
    count_errors = np.sqrt(np.maximum(asimov_data.counts, MIN_EXPECTED_EVENTS))
    count_influence = covariances @ likelihood.compute_jacobian(fit.values) / count_errors
    constraint_influence = covariances / asimov_data.widths
    influence = {}
    for channel, bins in likelihood.bins.items():
        influence["channel", channel, bins.stop - bins.start] = count_influence[bins]
    for parameter, indices in likelihood.index.items():
        influence["constraint", parameter, indices.stop - indices.start] = constraint_influence[indices]
    return influence


def correlate_influences(influences: Sequence[Influence]) -> np.ndarray:
    """Return the correlation matrix of the significances of several models, without a signal.

    Their parameters may differ. Measurements that they don't share count as independent.
    """
    keys = dict.fromkeys(key for influence in influences for key in influence)
    vectors = np.array(
        [np.concatenate([influence.get(key, np.zeros(key[2])) for key in keys]) for influence in influences]
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors @ vectors.T


def compute_global_p_value(max_z: float, correlation: np.ndarray) -> float:
    """Return the probability that any of K unit Gaussians with this `correlation` matrix exceeds `max_z`.

    Each sample is drawn on the condition that one of the Gaussians exceeds `max_z`, and is weighted by the inverse of
    the number that do. This importance sampling is as precise at 5σ as at 1σ.
    """
    rng = np.random.default_rng(0)
    hypothesis_count = len(correlation)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    samples = rng.normal(size=(SAMPLE_COUNT, hypothesis_count)) @ (eigenvectors * np.sqrt(eigenvalues.clip(0))).T
    rows = np.arange(SAMPLE_COUNT)
    conditioned_indices = rows % hypothesis_count
    tail_values = -ndtri_exp(log_ndtr(-max_z) - rng.exponential(size=SAMPLE_COUNT))
    samples += correlation[conditioned_indices] * (tail_values - samples[rows, conditioned_indices])[:, None]
    exceedance_counts = np.maximum((samples > max_z).sum(axis=1), 1)
    return min(float(hypothesis_count * ndtr(-max_z) * np.mean(1 / exceedance_counts)), 1.0)
