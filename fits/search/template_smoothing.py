"""Smoothing of a simulated process's (band, pT, mass) template, whose statistical noise would bias the fit.

The logarithm of the template is a sum of terms: one for each axis, and one for each pair of axes. Each term has a
Gaussian prior whose width is estimated from the sample (empirical Bayes). So a small sample comes close to the product
of its marginals, and a larger one keeps the correlations that it resolves. The residual of each cell is added back as
far as the residuals exceed their noise, so the result converges to the histogram.
"""

from functools import reduce

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from higgsjet.fits.core.negative_bins import cancel_negative_bins

CORRELATION_LENGTH = 1 / 18
"""The correlation length of the terms that are smooth in the mass, as a fraction of its range."""
MIN_RELATIVE_EIGENVALUE = 1e-3
"""An eigenvector of their correlation matrix is dropped below this fraction of the largest eigenvalue."""
FREE_WIDTH = 5.0
"""The prior width of the terms for the total of each band and pT bin."""
# The default widths of the other terms. Each has the weight of one degree of freedom in that term's estimated width.
SPECTRUM_WIDTH = 2.0
BAND_STEP_WIDTH = 0.2
DETAIL_WIDTH = 0.1
MAX_ITERATIONS = 50
STEP_TOLERANCE = 0.01
"""The regression has converged when no cell's logarithm changes by more than this."""


def _build_smooth_basis(bin_count: int) -> np.ndarray:
    """Return the (mass, function) basis in which unit Gaussian coefficients give a smooth curve of unit variance."""
    centres = (np.arange(bin_count) + 0.5) / bin_count
    correlation = np.exp(-0.5 * ((centres[:, None] - centres) / CORRELATION_LENGTH) ** 2)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    is_significant = eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues.max()
    return eigenvectors[:, is_significant] * np.sqrt(eigenvalues[is_significant])


def _build_steps(totals: np.ndarray) -> np.ndarray:
    """Return the (bin, step) basis of a random walk along an axis, with a mean of 0 under the weights `totals`.

    Under it, a bin with few events takes the shape of its neighbours. A linear trend would extrapolate past them.
    """
    steps = np.tri(len(totals))[:, 1:]
    return steps - totals @ steps / totals.sum()


def _build_terms(counts: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Return the (cell, coefficient) design matrix of each term, and its default prior width."""
    all_bands, all_pt, all_masses = (np.ones((size, 1)) for size in counts.shape)
    each_band, each_pt, each_mass = (np.eye(size) for size in counts.shape)
    smooth_mass = _build_smooth_basis(counts.shape[2])
    band_steps = _build_steps(counts.sum(axis=(1, 2)))
    pt_steps = _build_steps(counts.sum(axis=(0, 2)))
    terms = [
        ((each_band, all_pt, all_masses), FREE_WIDTH),
        ((all_bands, each_pt, all_masses), FREE_WIDTH),
        ((all_bands, all_pt, smooth_mass), SPECTRUM_WIDTH),
        ((all_bands, all_pt, each_mass), DETAIL_WIDTH),
        ((band_steps, all_pt, smooth_mass), BAND_STEP_WIDTH),
        ((all_bands, pt_steps, smooth_mass), DETAIL_WIDTH),
        ((band_steps, pt_steps, all_masses), DETAIL_WIDTH),
    ]
    return [(reduce(np.kron, factors), width) for factors, width in terms if all(axis.size for axis in factors)]


def _fit_terms(counts: np.ndarray, fit_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the terms to the effective events `counts`, by Poisson regression in the (pT, mass) cells of `fit_mask`.

    Returns the expected counts in those cells, and a (cell, mode) square root of the covariance of their logarithms.
    """
    is_fitted = np.broadcast_to(fit_mask, counts.shape).ravel()
    matrices, widths = zip(*_build_terms(counts), strict=True)
    design = np.hstack(matrices)[is_fitted]
    term_indices = np.repeat(np.arange(len(matrices)), [matrix.shape[1] for matrix in matrices])
    default_variances = np.square(widths)
    variances = default_variances
    observed = counts.ravel()[is_fitted]

    # The iteration starts from the product of the marginals.
    marginals = [counts.sum(axis=axes) + 0.5 for axes in ((1, 2), (0, 2), (0, 1))]
    log_expected = np.log(reduce(np.kron, marginals)[is_fitted] / (observed.sum() + 0.5) ** 2)
    offset = np.log(observed.mean())
    for _ in range(MAX_ITERATIONS):
        expected = np.exp(log_expected)
        precision = 1 / variances[term_indices]
        weighted_design = design * np.sqrt(expected)[:, None]
        cholesky = cho_factor(weighted_design.T @ weighted_design + np.diag(precision), lower=True)
        inverse_root = solve_triangular(cholesky[0], np.eye(len(precision)), lower=True)
        coefficients = cho_solve(cholesky, design.T @ (expected * (log_expected - offset) + observed - expected))
        step = offset + design @ coefficients - log_expected
        # A rise is limited, since Newton's method overshoots where a cell expects far less than it holds.
        log_expected = log_expected + np.minimum(step, 1)
        if abs(step).max() < STEP_TOLERANCE:
            break
        # MacKay's update of each term's variance, from its effective number of parameters.
        parameter_counts = np.bincount(term_indices, 1 - precision * np.sum(inverse_root**2, axis=0))
        estimates = (np.bincount(term_indices, coefficients**2) + default_variances) / (parameter_counts + 1)
        variances = np.where(np.equal(widths, FREE_WIDTH), default_variances, estimates)
    return np.exp(log_expected), design @ inverse_root.T


class TemplateSmoother:
    """A linear map, fitted to a nominal template, that smooths it and its variations alike.

    It preserves the total of each band, and leaves the cells outside `fit_mask` as they are.

    Args:
        yields: The nominal Σw in (band, pT, mass), with a positive total in the fitted cells.
        variance: Σw² in the same cells.
        fit_mask: The (pT, mass) mask of the fitted cells.
    """

    def __init__(self, yields: np.ndarray, variance: np.ndarray, fit_mask: np.ndarray) -> None:
        self._fit_mask = fit_mask
        self._variance = variance
        self._nominal = yields[:, fit_mask]
        positive_yields = cancel_negative_bins(yields * fit_mask)

        # The variance per unit of yield depends on pT, since samples are often generated in slices of it.
        pt_yields = positive_yields.sum(axis=(0, 2))
        pt_variances = (variance * fit_mask).sum(axis=(0, 2))
        mean_weights = np.full(len(fit_mask), pt_variances.sum() / pt_yields.sum())
        has_events = pt_yields * pt_variances > 0
        pt_weights = np.divide(pt_variances, pt_yields, out=mean_weights, where=has_events)[:, None]
        self._event_weights = np.broadcast_to(pt_weights, fit_mask.shape)[fit_mask]

        counts, self._log_modes = _fit_terms(positive_yields / pt_weights, fit_mask)
        counts = counts.reshape(self._nominal.shape)
        self._fitted = counts * self._event_weights
        excess = np.sum(((self._nominal - self._fitted) ** 2 - variance[:, fit_mask]) / self._event_weights**2)
        overdispersion = max(excess, 0) / np.sum(counts**2)
        self._residual_fraction = overdispersion * counts / (1 + overdispersion * counts)

    def _smooth_cells(self, cells: np.ndarray) -> np.ndarray:
        """Return the smoothed (band, fitted cell) yields, with the regression linearised about the nominal template."""
        scale = cells.sum() / self._nominal.sum()
        change = ((cells - scale * self._nominal) / self._event_weights).ravel()
        fitted = self._fitted * (scale + (self._log_modes @ (change @ self._log_modes)).reshape(cells.shape))
        smoothed = fitted + self._residual_fraction * (cells - fitted)
        missing = (cells - smoothed).sum(axis=1, keepdims=True)
        return smoothed + missing * self._fitted / self._fitted.sum(axis=1, keepdims=True)

    def smooth_yields(self, yields: np.ndarray) -> np.ndarray:
        """Return the smoothed (..., band, pT, mass) yields. They can have negative bins."""
        smoothed = yields.astype(float)
        for index in np.ndindex(yields.shape[:-3]):
            smoothed[index][:, self._fit_mask] = self._smooth_cells(yields[index][:, self._fit_mask])
        return smoothed

    def distribute_variance(self) -> np.ndarray:
        """Return the Σw² that each cell expects. Each band keeps its total."""
        expected = self._fitted * self._event_weights
        variance = self._variance.astype(float)
        band_scales = variance[:, self._fit_mask].sum(axis=1) / expected.sum(axis=1)
        variance[:, self._fit_mask] = expected * band_scales[:, None]
        return variance

    def compute_noise_fraction(self, weights: np.ndarray) -> float:
        """Return the mean fraction of a cell's variance that its residual adds back, under (band, pT, mass) weights."""
        cell_weights = (weights * self.distribute_variance())[:, self._fit_mask]
        return float(np.average(self._residual_fraction**2, weights=cell_weights))

    def compute_noise_modes(self, weights: np.ndarray, min_chi2: float) -> np.ndarray:
        """Return the (mode, band, pT, mass) independent uncertainties on the logarithm of the smoothed template.

        Args:
            weights: The inverse variance of the observed events in each cell.
            min_chi2: A mode is left out if it changes the expected events by a smaller χ².
        """
        changes = self._log_modes * (self._fitted * np.sqrt(weights[:, self._fit_mask])).reshape(-1, 1)
        chi2, directions = np.linalg.eigh(changes.T @ changes)
        log_changes = (self._log_modes @ directions[:, chi2 > min_chi2]).T[::-1]
        modes = np.zeros((len(log_changes), *weights.shape))
        modes[:, :, self._fit_mask] = log_changes.reshape(-1, *self._fitted.shape)
        return modes
