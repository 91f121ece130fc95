"""The transfer factor of one region and era: a polynomial from simulated QCD times a residual one from the data.

Both are Bernstein polynomials in ρ and pT. Band 0 is the failing jets, and band 1 the passing ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy.optimize import nnls

from higgsjet.fits.core.negative_bins import cancel_negative_bins
from higgsjet.fits.pass_fail.f_test import select_order
from higgsjet.fits.pass_fail.ratio_fit import RatioFit, fit_ratio
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.fit_category import FitCategory
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.transfer_factor import (
    Order,
    compute_effective_weights,
    compute_scaled_coordinates,
    evaluate_bernstein_basis,
    find_supported_order,
)
from higgsjet.search_results import FTest

FAIL, PASS = range(2)
MIN_SIMULATED_EVENTS = 10
"""The effective events of simulated QCD that must pass, and fail, for a category to have a factor from simulation."""
RESIDUAL_BOUNDS = (0, 50)
MIN_RESIDUAL_START = 0.02


@dataclass(frozen=True)
class TransferFactor:
    """The ratio of passing to failing QCD, as arrays with the last axes (pT, mass)."""

    coordinates: tuple[np.ndarray, np.ndarray]
    """ρ and pT, scaled so that the cells of `fit_mask` span [0, 1]."""
    fit_mask: np.ndarray
    """The cells that are fitted without blinding."""
    simulation: np.ndarray
    """The factor that is fitted to simulated QCD in those cells. Without any, it is the ratio of the first guess."""
    simulation_errors: np.ndarray
    """Its change at +1σ along each eigenvector of the covariance of its coefficients."""
    simulation_order: Order | None = None
    simulation_tests: Sequence[FTest] = ()
    residual_order: Order = (0, 0)
    residual_tests: Sequence[FTest] = ()
    residual_start: Sequence[float] = (1.0,)
    """The start value of each coefficient of the residual factor."""

    @property
    def residual_basis(self) -> dict[Order, np.ndarray]:
        """The terms of the residual factor, by their indices in ρ and pT."""
        return evaluate_bernstein_basis(*self.coordinates, self.residual_order)

    def compute_ratio(self, residual: Sequence[float], pulls: Sequence[float] | None = None) -> np.ndarray:
        """Return the product of both factors, for the coefficients `residual` and the `pulls` of the simulation."""
        simulation = self.simulation
        if pulls is not None:
            simulation = simulation + np.tensordot(pulls, self.simulation_errors, 1)
        return simulation * np.tensordot(residual, list(self.residual_basis.values()), 1)

    def replace_residual_order(self, order: Order, category: FitCategory) -> Self:
        """Return a copy with a residual factor of `order`, which starts nearest to the category's first guess."""
        factor = replace(self, residual_order=order)
        fit_mask = category.inputs.fit_mask
        terms = self.simulation * np.array(list(factor.residual_basis.values()))
        failing, passing = category.qcd_estimate[:, fit_mask]
        coefficients, _ = nnls((terms[:, fit_mask] * failing / np.sqrt(passing)).T, np.sqrt(passing))
        start = coefficients.clip(MIN_RESIDUAL_START, RESIDUAL_BOUNDS[1])
        return replace(factor, residual_start=start.tolist())


def fit_simulation_factor(inputs: CategoryInputs, settings: SearchSettings) -> TransferFactor | None:
    """Return the transfer factor of the simulated QCD in `inputs`, or None if too few of its events pass or fail."""
    fit_mask = inputs.fit_mask
    counts = _count_effective_qcd(inputs)
    if counts.sum(axis=1).min() < MIN_SIMULATED_EVENTS:
        return None
    coordinates = _compute_coordinates(inputs)

    @cache
    def fit_order(order: Order) -> RatioFit:
        terms = np.array(list(evaluate_bernstein_basis(*coordinates, order).values()))
        return fit_ratio(counts[PASS], counts[FAIL], terms[:, fit_mask])

    tests: list[FTest] = []
    if settings.pass_fail.simulation_order:
        order = find_supported_order(inputs, settings.pass_fail.simulation_order)
    else:
        # The expected events, and not the simulated ones, decide how small a missing term biases μ.
        min_order = find_min_order(inputs, settings, inputs.simulated_qcd.yields[PASS, fit_mask].sum())
        order, tests = select_order(
            lambda order: fit_order(order).deviance,
            min_order,
            find_max_order(inputs, settings, min_order, counts[PASS].sum()),
            cell_count=int(np.count_nonzero(counts.sum(axis=0))),
            max_p_value=settings.pass_fail.f_test_p_value,
        )
    fit = fit_order(order)
    maps = np.zeros((1 + len(fit.errors), *fit_mask.shape))
    maps[:, fit_mask] = [fit.ratio, *fit.errors]
    return TransferFactor(coordinates, fit_mask, maps[0], maps[1:], order, tests)


def build_constant_factor(inputs: CategoryInputs, category: FitCategory) -> TransferFactor:
    """Return the factor of a category without simulated QCD: the inclusive ratio of its first guess, taken as exact."""
    failing, passing = category.qcd_estimate.sum(axis=(1, 2))
    shape = inputs.fit_mask.shape
    ratio = np.full(shape, passing / failing)
    return TransferFactor(_compute_coordinates(inputs), inputs.fit_mask, ratio, np.zeros((0, *shape)))


def find_min_order(inputs: CategoryInputs, settings: SearchSettings, passing_count: float) -> Order:
    """Return the setting `min_order`, limited to `search.order` and to what `passing_count` events determine."""
    rho_order, pt_order = map(min, settings.pass_fail.min_order, settings.order)
    return find_supported_order(inputs, (rho_order, pt_order), passing_count)


def find_max_order(inputs: CategoryInputs, settings: SearchSettings, min_order: Order, passing_count: float) -> Order:
    """Return the highest order that an F-test may choose with `passing_count` events. It is at least `min_order`."""
    # ρ and pT are limited separately, so that a low order in one leaves room for the other.
    rho_order, _ = find_supported_order(inputs, settings.order, passing_count)
    _, pt_order = find_supported_order(inputs, (min_order[0], settings.order[1]), passing_count)
    return max(rho_order, min_order[0]), max(pt_order, min_order[1])


def _compute_coordinates(inputs: CategoryInputs) -> tuple[np.ndarray, np.ndarray]:
    return compute_scaled_coordinates(inputs, transform_pt=np.asarray)


def _count_effective_qcd(inputs: CategoryInputs) -> np.ndarray:
    """Return the simulated QCD in each (band, fitted cell), scaled so that its ratio has a binomial variance."""
    fit_mask = inputs.fit_mask
    pt_weights = compute_effective_weights(inputs)
    counts = cancel_negative_bins(inputs.simulated_qcd.yields * fit_mask / pt_weights)[:, fit_mask]
    totals = counts.sum(axis=1)
    if not totals.all():
        return counts
    # Passing events can have other weights than failing ones, as in a sample that is enriched in b quarks.
    variances = (inputs.simulated_qcd.variance / pt_weights**2)[:, fit_mask].sum(axis=1)
    return counts * np.sum(1 / totals) / np.sum(variances / totals**2)
