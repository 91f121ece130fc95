"""Measurement of a ridge: a rise of QCD's score at some masses that no polynomial follows, and that fakes a signal.

Let u be the score on the scale where QCD's is a unit Gaussian. A ridge moves it by δ + ε u in a mass bin: a shift and a
stretch. To first order that changes a band by δ ⟨u⟩ + ε ⟨u² − 1⟩ of its events, with the means taken in the band. So a
ridge shows in every band, and a signal only in the tightest.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import convolve1d
from scipy.special import chdtrc, ndtr, ndtri

from higgsjet.fits.search.bands import MIN_MOMENTUM_GEV
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.templates import safe_divide
from higgsjet.fits.search.transfer_factor import (
    Order,
    compute_bernstein_basis,
    compute_effective_weights,
    find_supported_order,
)
from higgsjet.search_results import Ridge

MIN_BAND_COUNT = 3
"""The bands that measuring a ridge needs. With two, a shift and a signal have the same effect."""
LOWER_BOUND_SIGMA = 3.0
"""The standard errors by which a ridge must exceed `search.max_ridge`."""
NOISE_CHI2 = 3.0
"""The local mean of (shift / error)² that counts as no ridge."""
OUTER_EDGE_SIGMA = 30
"""The value of u that stands for infinity at the outer edges of the bands."""
DEGENERACY_TOLERANCE = 1e-9


def _compute_band_edges(band_fractions: np.ndarray) -> np.ndarray:
    """Return the values of u at the edges of the bands, from the bands' fractions along the first axis."""
    inner_edges = ndtri(np.cumsum(band_fractions[:-1], axis=0).clip(1e-15, 1 - 1e-15))
    outer_edge = np.full_like(band_fractions[:1], OUTER_EDGE_SIGMA)
    return np.concatenate([-outer_edge, inner_edges, outer_edge])


def _compute_gaussian_density(values: np.ndarray) -> np.ndarray:
    return np.exp(-(values**2) / 2) / np.sqrt(2 * np.pi)


def compute_edge_densities(band_fractions: np.ndarray) -> np.ndarray:
    """Return QCD's density in u at each inner edge, from the bands' fractions along the first axis."""
    return _compute_gaussian_density(_compute_band_edges(band_fractions)[1:-1])


def compute_edge_responses(band_fractions: np.ndarray) -> np.ndarray:
    """Return the relative change of each band per unit shift of u at each inner edge, as (edge, band, ...)."""
    density = compute_edge_densities(band_fractions)
    signs = np.diff(np.eye(len(band_fractions)), axis=0)
    return safe_divide(np.einsum("eb,e...->eb...", signs, density), band_fractions, 0)


def compute_band_moments(band_fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ⟨u⟩ and ⟨u² − 1⟩ of each band, from the bands' fractions along the first axis."""
    edges = _compute_band_edges(band_fractions)
    density = _compute_gaussian_density(edges)
    first_moment = safe_divide(-np.diff(density, axis=0), band_fractions, 0)
    second_moment = safe_divide(-np.diff(edges * density, axis=0), band_fractions, 0)
    return first_moment, second_moment


def shift_yields(qcd: np.ndarray, shift: np.ndarray, stretch: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the (band, pT, mass) yields after u has moved by shift + stretch × u: exactly, not to first order."""
    total = qcd.sum(axis=0)
    edges = _compute_band_edges(safe_divide(qcd, total, 0))
    return total * np.diff(ndtr((edges - shift) / (1 + stretch)), axis=0)


class RidgeEstimate(NamedTuple):
    """The shift δ in each mass bin, less a smooth curve. Its uncertainty is infinite in a bin without events."""

    shift: np.ndarray
    error: np.ndarray

    @property
    def p_value(self) -> float:
        """The p-value of the hypothesis that there is no ridge."""
        degrees_of_freedom = max(np.isfinite(self.error).sum(), 1)
        return float(chdtrc(degrees_of_freedom, np.square(self.shift / self.error).sum()))

    @property
    def height_lower_bounds(self) -> np.ndarray:
        """The lower bound on |δ| in each bin."""
        return (abs(self.shift) - LOWER_BOUND_SIGMA * self.error).clip(0)

    @property
    def heights(self) -> np.ndarray:
        """The local mean of |δ| around each bin, after subtracting the contribution of noise."""
        local_chi2 = convolve1d(np.square(self.shift / self.error), [0.25, 0.5, 0.25], mode="nearest")
        return np.nan_to_num(self.error, posinf=0) * np.sqrt((local_chi2 - NOISE_CHI2).clip(0))

    def build_record(self) -> Ridge:
        """Return the record for `results.json`, which has null in the bins without events."""
        is_measured = np.isfinite(self.error)
        return Ridge(
            shift=np.where(is_measured, self.shift, np.array(None)).tolist(),
            error=np.where(is_measured, self.error, np.array(None)).tolist(),
        )


class ShiftEstimator(NamedTuple):
    """The weights with which one category's events measure the shift δ."""

    band_means: np.ndarray
    """⟨u⟩ in each band and fitted cell."""
    information_per_event: np.ndarray

    @classmethod
    def from_fractions(cls, band_fractions: np.ndarray, fit_mask: np.ndarray) -> Self:
        """Return the estimator for QCD with smooth `band_fractions`."""
        band_means = compute_band_moments(band_fractions)[0] * fit_mask
        return cls(band_means, (band_fractions * band_means**2).sum(axis=0))

    def estimate_shifts(self, yields: np.ndarray, variance: np.ndarray) -> RidgeEstimate:
        """Return the shift of QCD's `yields` in each mass bin, with no smooth curve subtracted."""
        response = (self.information_per_event * yields.sum(axis=0)).sum(axis=0)
        response_variance = (self.information_per_event * variance.sum(axis=0)).sum(axis=0)
        shift = safe_divide((self.band_means * yields).sum(axis=(0, 1)), response, 0)
        error = np.where(response_variance > 0, safe_divide(np.sqrt(response_variance), response, np.inf), np.inf)
        return RidgeEstimate(shift, error)


def measure_ridge(
    estimator: ShiftEstimator, mass_centres: np.ndarray, yields: np.ndarray, variance: np.ndarray, degree: int
) -> RidgeEstimate:
    """Return the ridge in QCD's `yields`, against a polynomial of `degree` in ln(mass)."""
    shift, error = estimator.estimate_shifts(yields, variance)
    is_measured = np.isfinite(error)
    measured_count = is_measured.sum()
    if measured_count > 1:
        log_mass = np.log(np.maximum(mass_centres[is_measured], MIN_MOMENTUM_GEV))
        terms = np.vander(log_mass - log_mass.mean(), min(degree + 1, measured_count))
        weights = 1 / error[is_measured]
        shift[is_measured] -= terms @ np.linalg.lstsq(terms * weights[:, None], shift[is_measured] * weights)[0]
    else:
        shift[is_measured] = 0
    return RidgeEstimate(shift, error)


def combine_ridges(ridges: Sequence[RidgeEstimate]) -> RidgeEstimate:
    """Return the inverse-variance weighted mean of the ridges of several categories."""
    weights = np.array([ridge.error**-2 for ridge in ridges])
    shifts = np.array([ridge.shift for ridge in ridges])
    total_weight = weights.sum(axis=0)
    return RidgeEstimate(
        shift=safe_divide((weights * shifts).sum(axis=0), total_weight, 0),
        error=safe_divide(np.ones(1), np.sqrt(total_weight), np.inf),
    )


def check_ridge_height(ridge: RidgeEstimate, settings: SearchSettings, source: str) -> str | None:
    """Return the reason to withhold the result if `ridge` exceeds `max_ridge`, or None. `source` names the events."""
    index = np.argmax(ridge.height_lower_bounds)
    if ridge.height_lower_bounds[index] <= settings.max_ridge:
        return None
    mass = settings.mass_edges[index : index + 2].mean()
    return (
        f"the score sees the mass: in the {source}, QCD's is off by {ridge.shift[index]:+.2f} standard deviations near "
        f"{mass:.0f} GeV. Use a tagger that is blind to the mass"
    )


class SpuriousSignal(NamedTuple):
    """The μ that is fitted to simulated QCD alone, and its uncertainty from the size of the simulation."""

    value: float
    error: float


def fit_spurious_signal(inputs: CategoryInputs, smooth_qcd: np.ndarray, order: Order) -> SpuriousSignal:
    """Return the μ that is fitted to the raw simulated QCD. Its uncertainty is infinite if the fit cannot determine μ.

    It is the search's fit, linearised about `smooth_qcd` so that a few events of large weight cannot make it diverge.
    """
    cell_mask = inputs.fit_mask & (smooth_qcd.sum(axis=0) > 0)
    qcd = smooth_qcd[:, cell_mask]
    band_fractions = qcd / qcd.sum(axis=0)
    sigma = np.sqrt((smooth_qcd * compute_effective_weights(inputs))[:, cell_mask])

    # The derivatives of the yields by μ, by the transfer factors' coefficients, and by the shift in each mass bin.
    derivatives = [inputs.sum_signals()[:, cell_mask]]
    basis = compute_bernstein_basis(inputs, find_supported_order(inputs, order))
    for band_mask in np.eye(len(qcd))[1:, :, None]:
        derivatives += [qcd * band_mask * term[cell_mask] for term in basis.values()]
    if len(qcd) >= MIN_BAND_COUNT:
        band_means, _ = compute_band_moments(band_fractions)
        _, mass_indices = np.nonzero(cell_mask)
        derivatives += [qcd * band_means * (mass_indices == index) for index in range(cell_mask.shape[1])]

    design = np.array(derivatives) / sigma
    # Each cell's total is free, so its direction is projected out.
    total_direction = np.sqrt(band_fractions)
    design -= total_direction * (total_direction * design).sum(axis=1, keepdims=True)
    signal = design[0].ravel()
    nuisances = design[1:].reshape(len(design) - 1, -1).T
    orthogonal_signal = signal - nuisances @ np.linalg.lstsq(nuisances, signal, rcond=DEGENERACY_TOLERANCE)[0]
    information = orthogonal_signal @ orthogonal_signal
    if information <= DEGENERACY_TOLERANCE * (signal @ signal):
        return SpuriousSignal(0.0, np.inf)

    weights = orthogonal_signal / sigma.ravel() / information
    mu = weights @ inputs.simulated_qcd.yields[:, cell_mask].ravel()
    # An event of large weight can raise the sample's variance above the smooth estimate.
    sample_variance = weights**2 @ inputs.simulated_qcd.variance[:, cell_mask].ravel()
    return SpuriousSignal(float(mu), float(np.sqrt(max(1 / information, sample_variance))))
