"""The ridge under the signal's peak, measured in a control sample of jets that hold no signal.

No fit of the signal regions alone can tell a signal from a ridge in the highest scores. In the control sample, such a
ridge is measured as a shift of QCD's score at each edge between bands, in the shape of the signal's mass peak. The
signal regions' QCD is corrected by those shifts, with nuisance parameters for their statistical uncertainties and for
the ratio of the two samples' ridges. Shifts are on the scale of `ridge`, where QCD's score is a unit Gaussian.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from higgsjet.fits.core.model import format_label
from higgsjet.fits.core.parameter_groups import CONTROL
from higgsjet.fits.search import ridge
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.fit_category import SHIFT_PRIOR_WIDTH, FitCategory
from higgsjet.fits.search.qcd_from_data import estimate_smooth_qcd, find_visible_mass_bins
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.templates import safe_divide
from higgsjet.fits.search.transfer_factor import list_transfer_terms
from higgsjet.search_results import RidgeControl
from higgsjet.settings import Range

# The names of the nuisance parameters.
CONTROL_RATIO = f"{CONTROL} ratio"
CONTROL_STATISTICS = f"{CONTROL} statistics"

FULL_CORRECTION_EVENT_RATIO = 12
"""A sample with the precision of so many times the signal regions' events is applied in full. The shifts of a smaller
one are scaled down, so that its noise adds no more to the variance of μ."""
DETECTION_P_VALUE = 0.01
"""Shifts with a lower p-value are applied in full, whatever the size of the sample."""
SIGNAL_LIKE_NOISE_SIGMA = 2.0
"""So many standard errors are subtracted, in quadrature, from the signal-like part of the shifts."""
MAX_RESONANCE_OVERLAP = 0.7
"""A minor process whose mass spectrum has a higher cosine with the signal's cannot be told from a ridge."""
DEGENERACY_TOLERANCE = 1e-10


class ControlRidge(NamedTuple):
    """The control sample's ridge for one signal. Arrays have an element for each edge between the tagger's bands."""

    peak_shape: np.ndarray
    """The signal's density in each mass bin, with a maximum of 1."""
    shifts: np.ndarray
    covariance: np.ndarray
    chi2: float
    """The χ² of the hypothesis that all shifts are 0."""
    applied_fractions: np.ndarray
    """The fraction of each shift that corrects the signal regions."""
    signal_like_fraction: float
    """The signal that the applied shifts imitate, beyond their noise, as a fraction of the QCD at the peak."""

    def compute_spurious_mu(self, categories: Sequence[FitCategory]) -> float:
        """Return the μ that `signal_like_fraction` amounts to in the signal regions `categories`."""
        qcd = sum((category.qcd_estimate @ self.peak_shape).sum() for category in categories)
        signal = sum(category.inputs.sum_signals()[:, category.inputs.fit_mask].sum() for category in categories)
        return float(self.signal_like_fraction * qcd / signal) if signal else 0.0

    def correct_qcd(self, category: FitCategory) -> np.ndarray:
        """Return the category's QCD estimate with the applied shifts."""
        edge_shifts = self._expand_shifts(self.applied_fractions * self.shifts, category)
        return ridge.shift_yields(category.qcd_estimate, edge_shifts)

    def build_variations(self, category: FitCategory) -> dict[str, np.ndarray]:
        """Return the change in the category's QCD at +1σ of each statistical uncertainty of the applied shifts."""
        modes = self.applied_fractions * np.linalg.cholesky(self.covariance).T
        shifts_by_name = {format_label(CONTROL_STATISTICS, index): mode for index, mode in enumerate(modes)}
        qcd, band_fractions = category.ridge_reference
        responses = ridge.compute_edge_responses(band_fractions)
        # The loosest band is free, so only the change relative to it matters.
        responses = qcd * (responses - responses[:, :1])
        return {
            name: (responses * self._expand_shifts(shifts, category)[1:-1, None]).sum(axis=0)
            for name, shifts in shifts_by_name.items()
        }

    def _expand_shifts(self, shifts: np.ndarray, category: FitCategory) -> np.ndarray:
        """Return the (edge, 1, mass) shifts at the edges of the category's merged bands, with the two outer edges."""
        kept_shifts = shifts[category.inputs.first_bands[1:] - 1]
        return np.r_[0, kept_shifts, 0][:, None, None] * self.peak_shape


@dataclass(frozen=True)
class ControlSample:
    """The linearised fit of the control sample, whose vectors have an element for each (band, cell), in units of σ."""

    event_count: float
    is_blinded: bool
    mass_edges: np.ndarray
    cell_mass_bins: np.ndarray
    residuals: np.ndarray
    """The observed minus the smooth counts. They are 0 in blinded cells."""
    edge_responses: np.ndarray
    """The (edge, band, cell) change in the counts per unit shift of each edge."""
    polynomial_basis: np.ndarray
    """Orthonormal rows that span the changes of the transfer factors."""
    resonance_basis: np.ndarray
    """Orthonormal rows that span, beyond those, the minor processes with a free yield in each band."""
    event_ratios: np.ndarray
    """The events above each edge, divided by those of the signal regions."""
    signal_shifts: np.ndarray
    """The shift of each edge that imitates a signal with as many events as QCD has."""
    is_applied: bool = True
    """Whether the fitted counts are data. Simulated ones get the correction's uncertainties, but not its value."""

    def drop_correction(self, size_factor: float) -> Self:
        """Return the sample as it constrains Asimov data or pseudo-data with `size_factor` times the run's events."""
        return replace(self, is_applied=False, edge_responses=np.sqrt(size_factor) * self.edge_responses)

    def measure_ridge(self, signal_spectrum: np.ndarray) -> ControlRidge:
        """Return the ridge in the shape of `signal_spectrum`, which has the signal's yield in each mass bin."""
        density = signal_spectrum / np.diff(self.mass_edges)
        peak_shape = safe_divide(density, density.max(), 0)
        edge_count = len(self.edge_responses)
        design = (self.edge_responses * peak_shape[self.cell_mass_bins]).reshape(edge_count, -1)
        prior_information = np.eye(edge_count) / SHIFT_PRIOR_WIDTH**2

        design = _project_out(design, self.polynomial_basis)
        # The signal regions' resonances are constrained, so their precision is that of the same fit without any.
        signal_region_variances = self.event_ratios * np.diag(np.linalg.inv(design @ design.T + prior_information))
        design = _project_out(design, self.resonance_basis)
        covariance = np.linalg.inv(design @ design.T + prior_information)
        score = design @ self.residuals
        shifts = covariance @ score
        chi2 = float(score @ shifts)

        precision_ratios = signal_region_variances / np.diag(covariance)
        fractions = np.sqrt(precision_ratios / FULL_CORRECTION_EVENT_RATIO).clip(max=1)
        if chdtrc(edge_count, chi2) < DETECTION_P_VALUE:
            fractions = np.ones(edge_count)
        signal_like_fraction = self._fit_signal_like_fraction(fractions * shifts, covariance, fractions)
        return ControlRidge(peak_shape, shifts, covariance, chi2, fractions, signal_like_fraction)

    def _fit_signal_like_fraction(self, shifts: np.ndarray, covariance: np.ndarray, fractions: np.ndarray) -> float:
        """Return the size of the factor on `signal_shifts` that is fitted to the applied `shifts`, less its noise.

        A shift that is common to all edges is fitted too, since the signal regions measure it themselves.
        """
        terms = np.array([self.signal_shifts, np.ones(len(shifts))])[: len(shifts)]
        weighted_terms = np.linalg.solve(covariance, terms.T).T
        weights = np.linalg.lstsq(weighted_terms @ terms.T, weighted_terms)[0][0]
        variance = (weights * fractions) @ covariance @ (weights * fractions)
        return float(np.sqrt(max((weights @ shifts) ** 2 - SIGNAL_LIKE_NOISE_SIGMA**2 * variance, 0)))

    def build_record(self, control_ridge: ControlRidge) -> RidgeControl:
        """Return the record for `results.json`, which has no shifts while the sample is blinded."""
        return RidgeControl(
            events=self.event_count,
            shift=None if self.is_blinded else control_ridge.shifts.tolist(),
            error=np.sqrt(np.diag(control_ridge.covariance)).tolist(),
            p_value=None if self.is_blinded else float(chdtrc(len(control_ridge.shifts), control_ridge.chi2)),
            applied=control_ridge.applied_fractions.tolist(),
        )


def _project_out(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the rows of `vectors` without their components along the orthonormal rows of `basis`."""
    return vectors - (vectors @ basis.T) @ basis


def _orthonormalise(vectors: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span those of `vectors`."""
    unit_vectors = safe_divide(vectors, np.linalg.norm(vectors, axis=1, keepdims=True), 0)
    eigenvalues, eigenvectors = np.linalg.eigh(unit_vectors @ unit_vectors.T)
    is_kept = eigenvalues > DEGENERACY_TOLERANCE
    return (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T @ unit_vectors


def _list_resonance_spectra(signal_inputs: Sequence[CategoryInputs]) -> list[np.ndarray]:
    """Return the mass spectrum of each minor process in the signal regions, unless it peaks with the signal."""
    signal = np.sum([inputs.compute_signal_spectrum() for inputs in signal_inputs], axis=0)
    spectra: dict[str, np.ndarray] = {}
    for inputs in signal_inputs:
        for process, template in inputs.templates.items():
            if not template.is_signal:
                spectra[process] = spectra.get(process, 0) + template.yields.sum(axis=(0, 1))
    max_overlap = MAX_RESONANCE_OVERLAP * np.linalg.norm(signal)
    return [spectrum for spectrum in spectra.values() if spectrum @ signal < max_overlap * np.linalg.norm(spectrum)]


def _count_events_above_edges(band_counts: np.ndarray) -> np.ndarray:
    return np.cumsum(band_counts[::-1])[::-1][1:]


def fit_control_sample(
    control: CategoryInputs,
    all_inputs: Sequence[CategoryInputs],
    settings: SearchSettings,
    blinded_window: Range | None,
) -> ControlSample | None:
    """Return the fit of the data in `control`, or None if it has none in the fitted cells.

    It has transfer factors of its own, and needs no simulation. `all_inputs` are the search's categories, which give
    the size of the signal regions and the mass spectra of the resonances.
    """
    is_visible = find_visible_mass_bins(control.mass_edges, blinded_window)
    counts = control.data * control.fit_mask * is_visible
    if not counts.any():
        return None
    smooth_counts = estimate_smooth_qcd(control, counts, is_visible, settings.order)
    cell_mask = smooth_counts.sum(axis=0) > 0
    expected = smooth_counts[:, cell_mask]
    fractions = expected / expected.sum(axis=0)
    sigma = np.sqrt(expected)
    _, mass_bins = np.nonzero(cell_mask)

    def build_design(relative_changes: Sequence[np.ndarray]) -> np.ndarray:
        """Return rows in units of σ for (band, cell) relative changes, given that each cell's total is free."""
        changes = np.reshape(relative_changes, (-1, *expected.shape))
        return (sigma * (changes - (fractions * changes).sum(axis=1, keepdims=True))).reshape(-1, expected.size)

    signal_inputs = [inputs for inputs in all_inputs if not inputs.is_control]
    spectrum = smooth_counts.sum(axis=(0, 1))
    resonance_ratios = [safe_divide(resonance, spectrum, 0) for resonance in _list_resonance_spectra(signal_inputs)]
    polynomials = []
    resonances = []
    for band_mask, band_count in zip(np.eye(len(counts))[1:, :, None], counts.sum(axis=(1, 2))[1:], strict=True):
        polynomials += [
            band_mask * term[cell_mask] for term in list_transfer_terms(control, settings.order, band_count)
        ]
        resonances += [band_mask * ratio[mass_bins] for ratio in resonance_ratios]
    polynomial_basis = _orthonormalise(build_design(polynomials))

    qcd_by_band = np.sum([inputs.simulated_qcd.yields[:, inputs.fit_mask].sum(axis=1) for inputs in signal_inputs], 0)
    signal_by_band = np.sum([inputs.sum_signals()[:, inputs.fit_mask].sum(axis=1) for inputs in signal_inputs], 0)
    edge_densities = ridge.compute_edge_densities(qcd_by_band / qcd_by_band.sum())
    return ControlSample(
        event_count=float(counts.sum()),
        is_blinded=blinded_window is not None,
        mass_edges=control.mass_edges,
        cell_mass_bins=mass_bins,
        residuals=((counts[:, cell_mask] - expected) / sigma * is_visible[mass_bins]).ravel(),
        edge_responses=sigma * ridge.compute_edge_responses(fractions),
        polynomial_basis=polynomial_basis,
        resonance_basis=_orthonormalise(_project_out(build_design(resonances), polynomial_basis)),
        event_ratios=safe_divide(
            _count_events_above_edges(expected.sum(axis=1)), _count_events_above_edges(qcd_by_band)
        ),
        signal_shifts=_count_events_above_edges(signal_by_band / signal_by_band.sum()) / edge_densities,
    )
