"""The ridge of the simulated QCD, added back to the smooth QCD of the Asimov data.

A score that depends on the mass raises both the signal and QCD at the signal's mass. The signal's template keeps that
gain, and no low polynomial keeps QCD's, so without this step the expected significance is too high.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, softmax

from higgsjet.fits.core.negative_bins import cancel_negative_bins
from higgsjet.fits.search import ridge
from higgsjet.fits.search.fit_category import FitCategory
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.templates import safe_divide
from higgsjet.fits.search.transfer_factor import (
    PRIOR_WIDTH,
    compute_bernstein_basis,
    compute_effective_weights,
    find_supported_order,
    get_smoothing_order,
)

RIDGE_TERM_COUNT = 2
"""A shift and a stretch, which all regions and eras share."""
RIDGE_PRIOR_WIDTH = 0.5
"""The prior width of both, in standard deviations of the score. With two bands they are degenerate without it."""
MAX_ITERATIONS = 50
STEP_TOLERANCE = 1e-6


class _BandRegression:
    """The multinomial regression of one category's simulated QCD among the bands, relative to its smooth fractions.

    The terms are the ridge's shift and stretch, followed by a polynomial for each band but the loosest.
    """

    def __init__(self, category: FitCategory, peak_shape: np.ndarray, settings: SearchSettings) -> None:
        inputs = category.inputs
        fit_mask = inputs.fit_mask
        self.category = category
        effective_counts = inputs.simulated_qcd.yields / compute_effective_weights(inputs)
        self.counts = cancel_negative_bins(effective_counts * fit_mask)[:, fit_mask]
        self.log_fractions = np.log(np.maximum(category.band_fractions[:, fit_mask], np.finfo(float).tiny))
        terms = [moment * peak_shape for moment in ridge.compute_band_moments(category.band_fractions)]
        band_masks = np.eye(len(self.counts))[:, :, None, None]
        for band_mask, band_counts in zip(band_masks[1:], self.counts[1:], strict=True):
            order = find_supported_order(inputs, get_smoothing_order(settings.order), band_counts.sum())
            terms += [band_mask * term for term in compute_bernstein_basis(inputs, order).values()]
        self.terms = np.array(terms)[:, :, fit_mask]

    def compute_fractions(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each band's fraction of each fitted cell."""
        return softmax(self.log_fractions + np.tensordot(coefficients, self.terms, 1), axis=0)

    def compute_derivatives(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of the log-likelihood and the Fisher information."""
        fractions = self.compute_fractions(coefficients)
        expected = fractions * self.counts.sum(axis=0)
        mean_terms = (fractions * self.terms).sum(axis=1, keepdims=True)
        centred_terms = (self.terms - mean_terms).reshape(len(self.terms), -1)
        return centred_terms @ self.counts.ravel(), centred_terms * expected.ravel() @ centred_terms.T

    def build_category(self, coefficients: np.ndarray) -> FitCategory:
        """Return the category with the QCD of `coefficients` in its QCD estimate and in its Asimov data."""
        category = self.category
        fit_mask = category.inputs.fit_mask
        qcd = np.zeros(category.qcd_estimate.shape)
        qcd[:, fit_mask] = category.qcd_estimate[:, fit_mask].sum(axis=0) * self.compute_fractions(coefficients)
        return replace(category, qcd_estimate=qcd, counts=(qcd + category.inputs.sum_templates()) * fit_mask)


def _fit_regressions(regressions: Sequence[_BandRegression]) -> tuple[list[np.ndarray], float]:
    """Return the coefficients of each regression, and the p-value of the hypothesis that there is no ridge."""
    ridge_indices = np.arange(RIDGE_TERM_COUNT)
    parameter_count = RIDGE_TERM_COUNT
    indices_by_regression = []
    for regression in regressions:
        polynomial_count = len(regression.terms) - RIDGE_TERM_COUNT
        indices_by_regression.append(np.append(ridge_indices, parameter_count + np.arange(polynomial_count)))
        parameter_count += polynomial_count
    precision = np.full(parameter_count, PRIOR_WIDTH**-2)
    precision[ridge_indices] = RIDGE_PRIOR_WIDTH**-2

    values = np.zeros(parameter_count)
    for _ in range(MAX_ITERATIONS):
        gradient = -precision * values
        information = np.diag(precision)
        for regression, indices in zip(regressions, indices_by_regression, strict=True):
            category_gradient, category_information = regression.compute_derivatives(values[indices])
            gradient[indices] += category_gradient
            information[np.ix_(indices, indices)] += category_information
        step = np.linalg.solve(information, gradient)
        # The largest change in a log-fraction is limited to 1, since Newton's method overshoots far from the maximum.
        step_size = max(
            abs(np.tensordot(step[indices], regression.terms, 1)).max()
            for regression, indices in zip(regressions, indices_by_regression, strict=True)
        )
        values += step / max(step_size, 1)
        if step_size < STEP_TOLERANCE:
            break
    ridge_covariance = np.linalg.inv(information)[np.ix_(ridge_indices, ridge_indices)]
    chi2 = values[ridge_indices] @ np.linalg.solve(ridge_covariance, values[ridge_indices])
    return [values[indices] for indices in indices_by_regression], float(chdtrc(RIDGE_TERM_COUNT, chi2))


def add_simulated_ridge(
    categories: Sequence[FitCategory], settings: SearchSettings, max_p_value: float = 1.0
) -> list[FitCategory]:
    """Return `categories` with a ridge in the shape of the signal's mass peak, fitted to the simulated QCD.

    Args:
        categories: The result of `build_expected_categories`.
        max_p_value: A ridge with a higher p-value is left out. Expected results keep every ridge, since a threshold
            would bias them. Pseudo-data need one: their fit would take the simulation's noise for a signal.
    """
    signal_categories = [category for category in categories if not category.inputs.is_control]
    if not any(category.inputs.has_simulated_qcd for category in signal_categories):
        return list(categories)
    spectrum = np.sum([category.inputs.compute_signal_spectrum() for category in signal_categories], axis=0)
    peak_shape = safe_divide(spectrum, spectrum.max(), 0)
    regressions = [_BandRegression(category, peak_shape, settings) for category in signal_categories]
    all_coefficients, p_value = _fit_regressions(regressions)
    if p_value > max_p_value:
        return list(categories)
    fitted_by_key = {
        regression.category.inputs.key: regression.build_category(coefficients)
        for regression, coefficients in zip(regressions, all_coefficients, strict=True)
    }
    return [fitted_by_key.get(category.inputs.key, category) for category in categories]
