"""The search's statistical model, with a channel for each region, era, band and pT bin.

`channel_builder` builds the processes. This module adds what the categories share: the strengths, and the nuisance
parameters of the ridge and of the spurious signal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from higgsjet.fits.core.model import (
    CANDLE,
    FREE_RATE,
    MAX_STRENGTH,
    MU,
    PROCESS,
    STATISTICS_PREFIX,
    Channel,
    Model,
    Parameter,
    Workspace,
    format_label,
)
from higgsjet.fits.core.parameter_groups import CONTROL, SHIFT, SPURIOUS, STRETCH
from higgsjet.fits.likelihood import Dataset, FitResult, Likelihood
from higgsjet.fits.search.category_inputs import CategoryKey
from higgsjet.fits.search.channel_builder import build_channels
from higgsjet.fits.search.fit_category import SHIFT_PRIOR_WIDTH, FitCategory
from higgsjet.fits.search.ridge import RidgeEstimate, combine_ridges, compute_band_moments
from higgsjet.fits.search.ridge_control import CONTROL_RATIO, ControlRidge, ControlSample
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.templates import Template

UNDETECTED_STRETCH_RATIO = 0.5
"""The uncertainty on the stretch where no ridge is detected, divided by the uncertainty on the shift."""
STRETCH_BOUNDS = (-100, 100)
FREE_RATE_BOUNDS = (0, 50)
MAX_RIDGE_BASELINE_DEGREE = 2
"""The degree of the curve that a ridge is measured against. A higher one would absorb much of its height."""
SHARED_KEY = ()
"""The key of the stretch that all categories share."""
UNSENT_CACHES = ("model", "workspace", "likelihood", "best_fit")


class BinCoordinates(NamedTuple):
    """The indices of each of the likelihood's bins."""

    category: np.ndarray
    band: np.ndarray
    """The loosest of the tagger's bands that the bin holds."""
    pt: np.ndarray
    mass: np.ndarray
    """It is −1 in a control region, whose mass bins are summed."""


@dataclass(frozen=True)
class BandModel:
    """The categories that are fitted together, with their workspace and likelihood."""

    settings: SearchSettings
    categories: Sequence[FitCategory]
    strengths: Mapping[str, float] = field(default_factory=dict)
    """The start value of each strength. The first is the parameter of interest. If empty, it is μ, starting at 1."""
    shared_ridge_heights: np.ndarray | float = 0.0
    """The known height of the ridge that all categories share, by mass bin."""
    control_sample: ControlSample | None = None
    """The signal-free jets that measure the ridge under the signal's peak."""

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to send to a task, without the large caches. A task rebuilds those that it needs."""
        return {name: value for name, value in vars(self).items() if name not in UNSENT_CACHES}

    @cached_property
    def model(self) -> Model:
        """The channels and parameters as plain records."""
        strengths = self.strengths or {MU: 1.0}
        strength_bounds = (-MAX_STRENGTH, MAX_STRENGTH)
        parameters = {name: Parameter(start, strength_bounds) for name, start in strengths.items()}
        parameters[CANDLE] = Parameter(1, strength_bounds, fixed=True)
        channels = []
        for category in self.categories:
            category_channels, qcd_parameters = self._build_channels(category)
            channels += category_channels
            parameters |= qcd_parameters
            for template in category.inputs.templates.values():
                if template.strength and template.strength.startswith(FREE_RATE):
                    parameters[template.strength] = Parameter(1, FREE_RATE_BOUNDS)
        return Model(channels, next(iter(strengths)), parameters)

    def _build_channels(self, category: FitCategory) -> tuple[list[Channel], dict[str, Parameter]]:
        """Return the channels of `category`, and the parameters of their QCD."""
        qcd_variations = self._build_qcd_variations(category)
        if self.control_ridge and not category.inputs.is_control:
            qcd_variations |= self.control_ridge.build_variations(category)
            if self._control_ratio_error:
                # With the shape of the shifts, the fit would tune this parameter to undo noise, and so bias μ.
                qcd_variations[CONTROL_RATIO] = self._control_ratio_error * category.inputs.sum_signals()
            category = replace(category, qcd_estimate=self._get_corrected_qcd(category))
        channels, parameters = build_channels(category, self.settings.order, qcd_variations)
        stretches = {name: Parameter(0, STRETCH_BOUNDS) for name in qcd_variations if name.startswith(STRETCH)}
        return channels, stretches | parameters

    @cached_property
    def control_ridge(self) -> ControlRidge | None:
        """The control sample's ridge in the shape of this model's signal, or None without such a sample."""
        if not (self.control_sample and self._signal_categories):
            return None
        spectra = [category.inputs.compute_signal_spectrum() for category in self._signal_categories]
        return self.control_sample.measure_ridge(np.sum(spectra, axis=0))

    @property
    def _signal_categories(self) -> list[FitCategory]:
        return [category for category in self.categories if not category.inputs.is_control]

    @cached_property
    def _control_ratio_error(self) -> float:
        """The uncertainty on μ from the ratio of the signal regions' ridge to that of the control sample."""
        spurious_mu = self.control_ridge.compute_spurious_mu(self._signal_categories) if self.control_ridge else 0.0
        return self.settings.ridge_control.error * spurious_mu

    def _get_corrected_qcd(self, category: FitCategory) -> np.ndarray:
        """Return the QCD estimate of a signal region's category, with the control sample's ridge if that applies."""
        if self.control_sample and self.control_sample.is_applied and self.control_ridge:
            return self.control_ridge.correct_qcd(category)
        return category.qcd_estimate

    @cached_property
    def workspace(self) -> Workspace:
        """The workspace, which stock pyhf opens."""
        return self.model.build_workspace()

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood of `workspace`, whose data are the categories' counts."""
        return Likelihood(self.model.build_workspace(np.asarray))

    @cached_property
    def best_fit(self) -> FitResult:
        """The fit to the categories' counts. Reading it raises `FitError` if there is no minimum."""
        return self.likelihood.fit(self.likelihood.data)

    @cached_property
    def systematics(self) -> list[str]:
        """The names of the nuisance parameters, except those of the ridge and of the simulation's statistics."""
        return [
            name
            for name, kind in self.likelihood.kinds.items()
            if kind in ("normsys", "histosys") and not name.startswith((SHIFT, STRETCH, CONTROL, STATISTICS_PREFIX))
        ]

    @cached_property
    def bin_coordinates(self) -> BinCoordinates:
        """The category, band, pT bin and mass bin of each of the likelihood's bins."""
        channel_coordinates = []
        for category_index, category in enumerate(self.categories):
            for channel in category.channels:
                band = category.inputs.first_bands[channel.band]
                pt_bins, mass_bins = channel.find_first_cells()
                if category.inputs.is_control:
                    mass_bins = np.full_like(mass_bins, -1)
                channel_coordinates.append(np.broadcast_arrays(category_index, band, pt_bins, mass_bins))
        return BinCoordinates(*np.concatenate(channel_coordinates, axis=1))

    def replace_templates(self, templates: Sequence[Mapping[str, Template]], strengths: Mapping[str, float]) -> Self:
        """Return the model with other simulated processes, given for each category, and other `strengths`."""
        categories = [
            replace(category, inputs=replace(category.inputs, templates=category_templates))
            for category, category_templates in zip(self.categories, templates, strict=True)
        ]
        return replace(self, categories=categories, strengths=strengths)

    def flatten_arrays(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return the values in the likelihood's bins, from a (band, pT, mass) array for each category."""
        return self._cell_to_bin_matrix @ np.concatenate([array.ravel() for array in arrays])

    def unflatten_bins(self, bin_values: np.ndarray) -> list[np.ndarray]:
        """Return the inverse of `flatten_arrays`. The array of a control region is zero."""
        cell_values = (bin_values * (self.bin_coordinates.mass >= 0)) @ self._cell_to_bin_matrix
        stops = np.cumsum([category.counts.size for category in self.categories])
        parts = np.split(cell_values, stops[:-1])
        return [part.reshape(category.counts.shape) for part, category in zip(parts, self.categories, strict=True)]

    @cached_property
    def _cell_to_bin_matrix(self) -> csr_array:
        """The matrix that sums the concatenated (band, pT, mass) cells of all categories into the likelihood's bins."""
        bins = []
        cells = []
        bin_count = 0
        cell_count = 0
        for category in self.categories:
            for channel in category.channels:
                channel_bins, band_cells = np.nonzero(channel.cell_weights.reshape(channel.bin_count, -1))
                bins.append(bin_count + channel_bins)
                cells.append(cell_count + channel.band * category.inputs.fit_mask.size + band_cells)
                bin_count += channel.bin_count
            cell_count += category.counts.size
        coordinates = (np.concatenate(bins), np.concatenate(cells))
        return csr_array((np.ones(len(coordinates[0])), coordinates), (bin_count, cell_count))

    def fit_data(
        self, data: Dataset, fixed: Mapping[str, float] | None = None, start: np.ndarray | None = None
    ) -> tuple[Dataset, FitResult, list[RidgeEstimate]]:
        """Fit `data`, and repeat the fit with wider constraints on the stretch in the mass bins that show a ridge.

        Returns the data with those constraints, the minimum, and the ridge in each category. Raises `FitError` if there
        is no minimum.
        """
        likelihood = self.likelihood
        is_own_fit = data is likelihood.data and not fixed and start is None
        best_fit = self.best_fit if is_own_fit else likelihood.fit(data, fixed, start)
        ridges = self.measure_ridges(data, best_fit.values)
        widths = data.widths.copy()
        for key, stretch_widths in self.widen_ridge_constraints(ridges)._stretch_widths.items():
            width_ratios = stretch_widths / self._stretch_widths[key]
            for mass_bin in np.flatnonzero(width_ratios > 1):
                name = format_label(STRETCH, *key, mass_bin)
                if name in likelihood.index:
                    widths[likelihood.at(name)] = width_ratios[mass_bin]
        if np.array_equal(widths, data.widths):
            return data, best_fit, ridges
        widened_data = data._replace(widths=widths)
        return widened_data, likelihood.fit(widened_data, fixed, best_fit.values), ridges

    def measure_ridges(self, data: Dataset, values: np.ndarray) -> list[RidgeEstimate]:
        """Return each category's ridge in `data`, after subtracting the simulated processes at parameter `values`."""
        is_simulated = [name.startswith(f"{PROCESS} ") for name in self.likelihood.samples]
        simulated_yields = self.likelihood.compute_sample_yields(values)[is_simulated].sum(axis=0)
        # A spurious signal can cancel a large μ, and must then be subtracted with it.
        spurious_values = {name: 0 for name in self.systematics if name.startswith(SPURIOUS)}
        if spurious_values:
            without_spurious = self.likelihood.compute_expected(self.likelihood.replace_values(values, spurious_values))
            simulated_yields += self.likelihood.compute_expected(values) - without_spurious
        qcd_arrays = self.unflatten_bins(data.counts - simulated_yields)
        variance_arrays = self.unflatten_bins(data.counts)
        return list(map(self._measure_ridge, self.categories, qcd_arrays, variance_arrays))

    def _measure_ridge(self, category: FitCategory, qcd: np.ndarray, variance: np.ndarray) -> RidgeEstimate:
        degree = min(self.settings.order[0], MAX_RIDGE_BASELINE_DEGREE)
        return category.measure_ridge(qcd, variance, degree)

    def _subtract_control_ridge(self, category: FitCategory, ridge: RidgeEstimate) -> RidgeEstimate:
        """Return the part of a category's `ridge` that the control sample does not correct."""
        if not (self.control_sample and self.control_sample.is_applied):
            return ridge
        correction = self._measure_ridge(category, self._get_corrected_qcd(category), category.qcd_estimate)
        return ridge._replace(shift=ridge.shift - correction.shift)

    def widen_ridge_constraints(self, ridges: Sequence[RidgeEstimate]) -> Self:
        """Return the model with the constraints that `fit_data` derives from `ridges`: one per category, or none."""
        ridges_by_key = {
            category.inputs.key: self._subtract_control_ridge(category, ridge)
            for category, ridge in zip(self.categories, ridges, strict=False)
            if category.can_measure_ridge
        }
        if not ridges_by_key:
            return self
        shared_ridge = combine_ridges(list(ridges_by_key.values()))
        category_heights = {
            key: RidgeEstimate(ridge.shift - shared_ridge.shift, ridge.error).heights
            for key, ridge in ridges_by_key.items()
        }
        return self._raise_ridge_heights(shared_ridge.heights, category_heights)

    def apply_ridge_constraints(self, shared_heights: np.ndarray, observed_model: "BandModel | None") -> Self:
        """Return the model with constraints for a ridge of `shared_heights`, and for those of `observed_model`."""
        if observed_model is None:
            return self._raise_ridge_heights(shared_heights, {})
        shared_heights = np.maximum(shared_heights, observed_model.shared_ridge_heights)
        category_heights = {category.inputs.key: category.ridge_heights for category in observed_model.categories}
        return self._raise_ridge_heights(shared_heights, category_heights)

    def _raise_ridge_heights(
        self, shared_heights: np.ndarray, category_heights: Mapping[CategoryKey, np.ndarray | float]
    ) -> Self:
        """Return the model in which each known height is at least the given one."""
        categories = []
        for category in self.categories:
            heights = np.maximum(category.ridge_heights, category_heights.get(category.inputs.key, 0.0))
            is_raised = np.any(heights > category.ridge_heights)
            categories.append(replace(category, ridge_heights=heights) if is_raised else category)
        shared_heights = np.maximum(self.shared_ridge_heights, shared_heights)
        return replace(self, categories=categories, shared_ridge_heights=shared_heights)

    @cached_property
    def _stretch_widths(self) -> dict[tuple[str, ...], np.ndarray]:
        """The uncertainty on each stretch by mass bin: under `SHARED_KEY`, or under a category's key.

        One tagger scores all regions and eras, so their ridges are correlated, and independent stretches would
        average out. Several categories divide the variance of an undetected ridge equally between both kinds of
        stretch. The uncertainty on their mean stretch then does not depend on how the events are divided.
        """
        categories = [category for category in self.categories if category.can_measure_ridge]
        if not categories:
            return {}
        undetected_ratio = UNDETECTED_STRETCH_RATIO if len(categories) == 1 else UNDETECTED_STRETCH_RATIO / np.sqrt(2)

        def compute_width(shift_error: np.ndarray, heights: np.ndarray | float) -> np.ndarray:
            return np.hypot(undetected_ratio * shift_error, self.settings.ridge_stretch * heights)

        combined_error = np.sum([category.shift_error**-2 for category in categories], axis=0) ** -0.5
        widths: dict[tuple[str, ...], np.ndarray] = {}
        widths[SHARED_KEY] = compute_width(combined_error, self.shared_ridge_heights)
        if len(categories) > 1:
            for category in categories:
                widths[category.inputs.key] = compute_width(category.shift_error, category.ridge_heights)
        return widths

    def _build_qcd_variations(self, category: FitCategory) -> dict[str, np.ndarray]:
        """Return the change in QCD at +1σ of each nuisance parameter that guards against a fake signal."""
        inputs = category.inputs
        if not category.can_measure_ridge:
            signal = inputs.sum_signals()
            return {name: error * signal for name, error in self._get_spurious_errors(category).items()}

        # The loosest band is free, so only the change relative to it matters.
        qcd, band_fractions = category.ridge_reference
        first_moment, second_moment = compute_band_moments(band_fractions)
        unit_shift = qcd * (first_moment - first_moment[0])
        unit_stretch = qcd * (second_moment - second_moment[0])
        changes: dict[tuple[str, ...], np.ndarray] = {(SHIFT, *inputs.key): unit_shift * SHIFT_PRIOR_WIDTH}
        for key, widths in self._stretch_widths.items():
            if key in (SHARED_KEY, inputs.key):
                changes[STRETCH, *key] = unit_stretch * widths

        mass_bin_masks = np.eye(len(inputs.mass_centres))
        variations = {}
        for name_parts, change in changes.items():
            for mass_bin in np.flatnonzero(inputs.fit_mask.any(axis=0)):
                variations[format_label(*name_parts, mass_bin)] = change * mass_bin_masks[mass_bin]
        return variations

    def _get_spurious_errors(self, category: FitCategory) -> dict[str, float]:
        """Return the change in μ at +1σ of each spurious-signal parameter of a category with two bands.

        The mean spurious signal of several categories is one parameter, since it does not average out between them.
        """
        if category.spurious_signal is None:
            return {}
        value, error = category.spurious_signal
        estimates = [other.spurious_signal for other in self.categories if other.spurious_signal]
        if len(estimates) == 1:
            return {category.format_name(SPURIOUS): float(np.hypot(value, error))}
        weights = [estimate.error**-2 for estimate in estimates]
        mean = float(np.average([estimate.value for estimate in estimates], weights=weights))
        return {SPURIOUS: mean, category.format_name(SPURIOUS): max(error, abs(value - mean))}
