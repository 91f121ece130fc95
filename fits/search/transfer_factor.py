"""The polynomials of the transfer factors, and smooth estimates of the fraction of QCD in each band."""

from collections.abc import Callable
from itertools import product
from math import comb

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, softmax

from higgsjet.analysis.weights import count_effective_events
from higgsjet.fits.core.negative_bins import cancel_negative_bins
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.templates import safe_divide

Order = tuple[int, int]
"""The order of a polynomial in ρ and in ln pT."""

SMOOTHING_EVENTS_PER_BIN = 200
"""The effective events that contribute to each bin of the smoothed mass spectrum."""
MIN_SMOOTHING_WIDTH_BINS = 0.3
MAX_SMOOTHING_ORDER = (2, 1)
PRIOR_WIDTH = 2.0
"""The prior width of each coefficient in the logarithm of a band's fraction. It regularises a band of few events."""
# A band of order n in ρ has at least 10 × 4ⁿ events: four times the events resolve a feature of half the size.
MIN_EVENTS_AT_ORDER_ZERO = 10
EVENT_FACTOR_PER_ORDER = 4
MIN_EVENTS_PER_TERM = 50
"""With fewer events for each term, a band's order in pT is lowered."""
MAX_ITERATIONS = 50
STEP_TOLERANCE = 1e-8


def count_terms(order: Order) -> int:
    """Return the number of coefficients of a polynomial of `order`."""
    return (order[0] + 1) * (order[1] + 1)


def compute_scaled_coordinates(
    inputs: CategoryInputs, transform_pt: Callable[[np.ndarray], np.ndarray] = np.log
) -> tuple[np.ndarray, np.ndarray]:
    """Return ρ and `transform_pt(pT)` of each cell, scaled so that the fitted cells span [0, 1]."""

    def scale_to_unit_range(values: np.ndarray) -> np.ndarray:
        fitted_values = values[inputs.fit_mask]
        return ((values - fitted_values.min()) / (np.ptp(fitted_values) or 1)).clip(0, 1)

    rho, pt = inputs.cell_centres
    return scale_to_unit_range(rho), scale_to_unit_range(transform_pt(pt))


def compute_bernstein_basis(inputs: CategoryInputs, order: Order) -> dict[Order, np.ndarray]:
    """Return the value in each cell of each Bernstein polynomial, by its indices in ρ and ln pT. They sum to 1."""
    return evaluate_bernstein_basis(*compute_scaled_coordinates(inputs), order)


def evaluate_bernstein_basis(scaled_rho: np.ndarray, scaled_pt: np.ndarray, order: Order) -> dict[Order, np.ndarray]:
    """Return each Bernstein polynomial, by its two indices, at (pT, mass) arrays of coordinates in [0, 1]."""
    rho_order, pt_order = order
    rho_basis = _evaluate_bernstein_polynomials(scaled_rho, rho_order)
    pt_basis = _evaluate_bernstein_polynomials(scaled_pt, pt_order)
    return {(i, j): rho_basis[i] * pt_basis[j] for i, j in product(range(rho_order + 1), range(pt_order + 1))}


def _evaluate_bernstein_polynomials(x: np.ndarray, order: int) -> list[np.ndarray]:
    return [comb(order, index) * x**index * (1 - x) ** (order - index) for index in range(order + 1)]


def find_supported_order(inputs: CategoryInputs, max_order: Order, event_count: float = np.inf) -> Order:
    """Return the highest order up to `max_order` that the fitted cells and a band of `event_count` events determine."""
    mass_bin_count = inputs.fit_mask.any(axis=0).sum()
    pt_bin_count = inputs.fit_mask.any(axis=1).sum()
    resolved_rho_order = np.log(max(event_count / MIN_EVENTS_AT_ORDER_ZERO, 1)) / np.log(EVENT_FACTOR_PER_ORDER)
    rho_order = int(min(max_order[0], max(mass_bin_count - 2, 0), resolved_rho_order))
    resolved_pt_order = max(event_count / MIN_EVENTS_PER_TERM / (rho_order + 1) - 1, 0)
    pt_order = int(min(max_order[1], pt_bin_count - 1, resolved_pt_order))
    return rho_order, pt_order


def find_free_pt_bins(inputs: CategoryInputs, order: Order, event_count: float) -> np.ndarray:
    """Return the indices of the pT bins in which a band of `event_count` events gets a factor besides its polynomial.

    A trigger's turn-on changes the band's fraction in the first bins as no polynomial would. The polynomial itself sets
    the fraction in order + 1 bins, which are spread over the range.
    """
    pt_bins = np.flatnonzero(inputs.fit_mask.any(axis=1))
    if event_count < MIN_EVENTS_PER_TERM * (len(pt_bins) + count_terms(order)):
        return pt_bins[:0]
    polynomial_bins = np.linspace(0, len(pt_bins) - 1, order[1] + 1).round().astype(int)
    return np.delete(pt_bins, polynomial_bins)


def list_transfer_terms(
    inputs: CategoryInputs, max_order: Order, event_count: float, has_pt_bin_factors: bool = True
) -> list[np.ndarray]:
    """Return the (pT, mass) terms of the transfer factor of a band with `event_count` events."""
    order = find_supported_order(inputs, max_order, event_count)
    terms = list(compute_bernstein_basis(inputs, order).values())
    if has_pt_bin_factors:
        pt_bin_masks = np.eye(len(inputs.fit_mask))[:, :, None] * np.ones(inputs.fit_mask.shape)
        terms.extend(pt_bin_masks[find_free_pt_bins(inputs, order, event_count)])
    return terms


def _fit_logistic_regression(terms: np.ndarray, passing: np.ndarray, failing: np.ndarray, offset: float) -> np.ndarray:
    """Return the coefficients of `terms` in ln(passing / failing) − offset, found by Newton's method."""
    coefficients = np.zeros(len(terms))
    total = passing + failing
    for _ in range(MAX_ITERATIONS):
        fraction = expit(offset + coefficients @ terms)
        hessian = terms * (total * fraction * (1 - fraction)) @ terms.T + np.eye(len(terms)) / PRIOR_WIDTH**2
        gradient = terms @ (passing - total * fraction) - coefficients / PRIOR_WIDTH**2
        step = np.linalg.solve(hessian, gradient)
        step_size = abs(step).max()
        coefficients += step / max(step_size, 1)
        if step_size < STEP_TOLERANCE:
            break
    return coefficients


def fit_band_fractions(
    inputs: CategoryInputs,
    counts: np.ndarray,
    order: Order,
    prior_band_yields: np.ndarray | None = None,
    has_pt_bin_factors: bool = True,
) -> np.ndarray:
    """Return the smooth fraction of each cell's `counts` that is in each band.

    A band's ratio to the loosest is the exponential of the transfer factor's terms. So a steep fraction leaves the
    coefficients of the search's fit near 1, and far from their bound.

    Args:
        prior_band_yields: The bands' totals, whose ratios are the prior's centre. None takes those of `counts`.
        has_pt_bin_factors: Whether a band with enough events gets the factors of `find_free_pt_bins`.
    """
    fit_mask = inputs.fit_mask
    counts = cancel_negative_bins(counts * fit_mask)[:, fit_mask]
    if prior_band_yields is None:
        prior_band_yields = counts.sum(axis=1) + 1
    offsets = np.log(prior_band_yields[1:] / prior_band_yields[0])
    log_ratios = [np.zeros(fit_mask.shape)]
    for band_counts, offset in zip(counts[1:], offsets, strict=True):
        terms = np.array(list_transfer_terms(inputs, order, band_counts.sum(), has_pt_bin_factors))
        coefficients = _fit_logistic_regression(terms[:, fit_mask], band_counts, counts[0], offset)
        log_ratios.append(offset + np.tensordot(coefficients, terms, 1))
    return softmax(log_ratios, axis=0)


def _sum_qcd_by_pt_bin(inputs: CategoryInputs) -> tuple[np.ndarray, np.ndarray]:
    """Return Σw and Σw² of the simulated QCD in the fitted cells of each pT bin."""
    qcd = inputs.simulated_qcd
    return (qcd.yields * inputs.fit_mask).sum(axis=(0, 2)), (qcd.variance * inputs.fit_mask).sum(axis=(0, 2))


def compute_effective_weights(inputs: CategoryInputs) -> np.ndarray:
    """Return the expected events per effective event of simulated QCD, with the shape (pT, 1)."""
    yields, variance = _sum_qcd_by_pt_bin(inputs)
    return np.where(variance > 0, safe_divide(variance, yields), 1)[:, None]


def count_simulated_events(inputs: CategoryInputs) -> np.ndarray:
    """Return the effective events of simulated QCD in each pT bin."""
    return count_effective_events(*_sum_qcd_by_pt_bin(inputs))


def get_smoothing_order(order: Order) -> Order:
    """Return the order of the polynomials that smooth the simulated QCD, for transfer factors of `order`."""
    return min(order[0], MAX_SMOOTHING_ORDER[0]), min(order[1], MAX_SMOOTHING_ORDER[1])


def fit_smooth_qcd(inputs: CategoryInputs, order: Order, prior_band_yields: np.ndarray | None = None) -> np.ndarray:
    """Return the simulated QCD as a smoothed mass spectrum times smooth band fractions.

    The raw simulation's noise would be fitted as signal. `prior_band_yields` is as in `fit_band_fractions`.
    """
    spectra = inputs.simulated_qcd.yields.sum(axis=0) * inputs.fit_mask
    for spectrum, mass_mask, event_count in zip(spectra, inputs.fit_mask, count_simulated_events(inputs), strict=True):
        if event_count:
            bin_count = mass_mask.sum()
            # A Gaussian kernel of width σ averages over √(4π) σ bins.
            width = SMOOTHING_EVENTS_PER_BIN * bin_count / event_count / np.sqrt(4 * np.pi)
            width = np.clip(width, MIN_SMOOTHING_WIDTH_BINS, bin_count / 4 + MIN_SMOOTHING_WIDTH_BINS)
            spectrum[mass_mask] = gaussian_filter1d(spectrum[mass_mask], width, mode="reflect")
    counts = inputs.simulated_qcd.yields / compute_effective_weights(inputs)
    smoothing_order = get_smoothing_order(order)
    fractions = fit_band_fractions(inputs, counts, smoothing_order, prior_band_yields, has_pt_bin_factors=False)
    return cancel_negative_bins(spectra) * fractions
