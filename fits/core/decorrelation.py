"""A cut that passes the same fraction of the background at every ρ and pT, and a measure of mass sculpting."""

import numpy as np
from numpy.polynomial.polynomial import Polynomial, polyvander2d
from scipy.optimize import minimize
from scipy.special import chdtrc, expit, ndtri, rel_entr

from higgsjet.analysis.weights import count_effective_events
from higgsjet.errors import UserError
from higgsjet.search_results import Sculpting

CUT_SMOOTHING_SIGMA = 0.05
"""The width over which the cut is smoothed while it is fitted, in standard deviations of the background."""
RIDGE_REGULARISATION = 1e-9
PASSING_EVENTS_PER_BIN = 10
"""The number of effective passing events that each merged bin of the sculpting test should have."""


def _regress_quantile(design: np.ndarray, scores: np.ndarray, weights: np.ndarray, fraction_above: float) -> np.ndarray:
    """Return the coefficients of the columns of `design` in the threshold that `fraction_above` of `scores` exceed.

    This is quantile regression with a smoothed pinball loss. `scores` must be standardised, and `weights` sum to 1.
    """
    gram_matrix = design.T * weights @ design + RIDGE_REGULARISATION * np.eye(design.shape[1])
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
    whitening = eigenvectors / np.sqrt(eigenvalues)
    whitened_design = design @ whitening

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        thresholds = whitened_design @ coefficients
        margins = (scores - thresholds) / CUT_SMOOTHING_SIGMA
        loss = weights @ (fraction_above * thresholds + CUT_SMOOTHING_SIGMA * np.logaddexp(0, margins))
        return loss, whitened_design.T @ (weights * (fraction_above - expit(margins)))

    start = whitened_design.T @ (weights * (scores - ndtri(fraction_above) / 2))
    options = {"gtol": 1e-6 * fraction_above, "ftol": 1e-12}
    return whitening @ minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x


def _build_normalisation(coordinates: np.ndarray) -> Polynomial:
    """Return the linear map that centres `coordinates` and scales them to lie within ±1."""
    return Polynomial([-coordinates.mean(), 1]) / (np.ptp(coordinates) or 1.0)


def _expand_powers(linear_map: Polynomial, degree: int) -> np.ndarray:
    """Return the matrix whose row i has the polynomial coefficients of the i-th power of `linear_map`."""
    return np.array([np.pad((linear_map**power).coef, (0, degree - power)) for power in range(degree + 1)])


def fit_smooth_quantile(
    rho: np.ndarray, pt: np.ndarray, value: np.ndarray, weight: np.ndarray, efficiency: float, order: tuple[int, int]
) -> np.ndarray:
    """Return the threshold that the fraction `efficiency` of the events lies **below**, as a polynomial in ρ and ln pT.

    The result c has the shape (order[0] + 1, order[1] + 1), and the threshold is Σ c[i][j] ρ^i (ln pT)^j: that is
    `numpy.polynomial.polynomial.polyval2d(rho, np.log(pt), c)`. N2 minus its threshold at 0.26 is CMS's decorrelated
    N2. Events whose `value` is not finite are ignored, and negative weights count by their absolute value.
    """
    rho_degree, pt_degree = order
    is_valid = np.isfinite(rho) & np.isfinite(value) & (pt > 0) & (weight != 0)
    event_count = is_valid.sum()
    if event_count * min(efficiency, 1 - efficiency) < (rho_degree + 1) * (pt_degree + 1):
        raise UserError(
            f"{event_count} background events are too few to decorrelate: "
            f"simulate more, or lower the order {list(order)}"
        )
    rho = np.asarray(rho, float)[is_valid]
    log_pt = np.log(np.asarray(pt, float)[is_valid])
    value = np.asarray(value, float)[is_valid]
    weight = np.asarray(np.abs(weight), float)[is_valid]
    low, median, high = np.quantile(value, [0.16, 0.5, 0.84], weights=weight, method="inverted_cdf")
    spread = (high - low) / 2 or value.std() or 1.0

    # The fit uses coordinates within ±1, whose powers are then expanded in ρ and ln pT.
    normalise_rho = _build_normalisation(rho)
    normalise_log_pt = _build_normalisation(log_pt)
    design = polyvander2d(normalise_rho(rho), normalise_log_pt(log_pt), order)
    coefficients = spread * _regress_quantile(design, (value - median) / spread, weight / weight.sum(), 1 - efficiency)
    coefficients[0] += median
    coefficient_matrix = coefficients.reshape(rho_degree + 1, pt_degree + 1)
    rho_expansion = _expand_powers(normalise_rho, rho_degree)
    return rho_expansion.T @ coefficient_matrix @ _expand_powers(normalise_log_pt, pt_degree)


def measure_sculpting(mass: np.ndarray, weight: np.ndarray, passes: np.ndarray, edges: np.ndarray) -> Sculpting:
    """Return how much the cut that `passes` marks changes the spectrum of a background's events in the bins `edges`."""

    def fill_histogram(weights: np.ndarray) -> np.ndarray:
        return np.histogram(mass, edges, weights=weights)[0]

    return measure_binned_sculpting(
        fill_histogram(weight),
        fill_histogram(weight**2),
        fill_histogram(weight * passes),
        fill_histogram(weight**2 * passes),
    )


def measure_binned_sculpting(
    yields: np.ndarray, variances: np.ndarray, passing_yields: np.ndarray, passing_variances: np.ndarray
) -> Sculpting:
    """Return how much a cut changes a spectrum, from Σw and Σw² in each bin before and after the cut.

    The divergence and the χ² use bins that are merged until enough events pass.
    """
    efficiency = passing_yields.sum() / yields.sum()
    passing_count = efficiency * count_effective_events(yields.sum(), variances.sum())
    bin_count = int(np.clip(passing_count / PASSING_EVENTS_PER_BIN, 2, len(yields)))
    first_bins = np.unique(np.searchsorted(np.cumsum(yields.clip(0)), np.arange(bin_count) / bin_count * yields.sum()))
    total, total_variance, passing = np.add.reduceat([yields, variances, passing_yields], first_bins, axis=1).clip(0)

    failing = (total - passing).clip(0)
    passing_shape = passing / passing.sum()
    failing_shape = failing / failing.sum()
    mean_shape = (passing_shape + failing_shape) / 2
    divergence = (rel_entr(passing_shape, mean_shape) + rel_entr(failing_shape, mean_shape)).sum() / (2 * np.log(2))

    is_filled = total > 0
    residuals = (passing - efficiency * total)[is_filled]
    chi2 = np.sum(residuals**2 / (efficiency * (1 - efficiency) * total_variance[is_filled]))
    degrees_of_freedom = is_filled.sum() - 1
    return Sculpting(
        divergence=divergence,
        chi2=chi2,
        degrees_of_freedom=degrees_of_freedom,
        p_value=chdtrc(max(degrees_of_freedom, 1), chi2),
        spectrum=(passing_yields / passing_yields.sum()).tolist(),
        spectrum_error=(np.sqrt(passing_variances) / passing_yields.sum()).tolist(),
    )
