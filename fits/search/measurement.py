"""The search's fit to observed events, and the checks that decide whether its result is withheld."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from higgsjet.fits.core import goodness_of_fit, inference
from higgsjet.fits.core.model import MU
from higgsjet.fits.core.parameter_groups import SPURIOUS
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.mass_scan import MassScanner
from higgsjet.fits.search.projections import Projector
from higgsjet.fits.search.ridge import RidgeEstimate, check_ridge_height, combine_ridges
from higgsjet.fits.search.sample_size import check_sample_size
from higgsjet.fits.search.strengths import compute_efficiency_factors, get_free_rates
from higgsjet.search_results import Measurement, Projection, describe_source
from higgsjet.settings import Range


class ObservedFit:
    """The fit of a model to its observed counts, which runs on construction. While blinded, μ is fixed at 1.

    Args:
        source: What the counts are: "collisions", "blinded collisions", "pseudo-data" or "Asimov data".
        category_inputs: The simulation with no blinding and no merged bands, for the mass scan.

    Attributes:
        withholding_reason: Why no result can be given, or None.
        data: The counts, with the constraints of the final fit. It is set only if the fit converged.
        best_fit: The minimum. It is set only if the fit converged.
        ridges: The ridge in each category. It is empty if the events are too few for a fit.
        p_value: The goodness of fit, if the fit converged.
    """

    def __init__(
        self,
        model: BandModel,
        source: str,
        category_inputs: Sequence[CategoryInputs],
        blinded_window: Range | None = None,
    ) -> None:
        self.model = model
        self.settings = model.settings
        self.source = source
        self.is_blinded = blinded_window is not None
        self.scanner = MassScanner(model, category_inputs, blinded_window)
        self.ridges: list[RidgeEstimate] = []
        self.p_value: float | None = None
        sample_size_reason = self._check_event_counts()
        self._has_enough_events = sample_size_reason is None
        self.withholding_reason = sample_size_reason or self._run_fit()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to send to a task, without the minimum, which refers to the whole likelihood."""
        return {name: value for name, value in vars(self).items() if name != "best_fit"}

    @property
    def fixed_parameters(self) -> dict[str, float]:
        """The parameters that are fixed in every fit. Blinding can hide all of the signal, which leaves no μ."""
        return {MU: 1.0} if self.is_blinded and MU in self.model.likelihood.index else {}

    @cached_property
    def constrained_model(self) -> BandModel:
        """The model whose workspace has the ridge constraints of the final fit."""
        return self.model.widen_ridge_constraints(self.ridges)

    def compute_statistical_error(self) -> float:
        """Return the uncertainty on μ with the simulated processes' nuisance parameters fixed.

        The ridge and the spurious signal still float.
        """
        likelihood = self.model.likelihood
        values = self.best_fit.values
        fixed = {name: values[likelihood.at(name)] for name in self.model.systematics if not name.startswith(SPURIOUS)}
        return likelihood.fit(self.data, fixed, values).compute_error(likelihood.at(MU))

    def build_measurement(self, withholding_reason: str | None = None, runner: TaskRunner = IN_PROCESS) -> Measurement:
        """Return the fit's results, or only its diagnostics if it or the caller has a reason to withhold them."""
        measurement = Measurement(
            source=self.source,
            withheld=withholding_reason or self.withholding_reason,
            order=self.settings.order,
            p_value=self.p_value,
        )
        if not self._has_enough_events:
            return measurement
        self._add_diagnostics(measurement, runner)
        if measurement.withheld:
            return measurement
        try:
            return self._complete_measurement(measurement, runner)
        except FitError as error:
            return measurement.model_copy(update={"withheld": str(error)})

    def _add_diagnostics(self, measurement: Measurement, runner: TaskRunner) -> None:
        """Set the mass scan, the ridge and the pre-fit projections, which are given even if μ is withheld."""
        self._add_mass_scan(measurement, runner)
        measurement.ridge = self._combine_ridges(self.ridges).build_record()
        measurement.projections = _project_bands(Projector(self.model), "pre-fit")

    def _add_mass_scan(self, measurement: Measurement, runner: TaskRunner) -> None:
        measurement.scan = self.scanner.scan_masses(runner)
        measurement.scan_signal_mass = self.scanner.signal_mass
        if measurement.scan:
            with suppress(FitError):  # the scan then has only its local significances
                measurement.scan_global_p_value = self.scanner.compute_scan_p_value(measurement.scan)

    def _complete_measurement(self, diagnostics: Measurement, runner: TaskRunner) -> Measurement:
        """Return a copy of `diagnostics` with the post-fit results. Raises `FitError` if a further fit fails."""
        likelihood = self.model.likelihood
        data = self.data
        best_fit = self.best_fit
        measurement = diagnostics.model_copy()
        measurement.deviance = best_fit.deviance
        measurement.candle = inference.fit_candle_strength(likelihood, data, best_fit, self.fixed_parameters)
        measurement.nuisances = inference.compute_pulls_and_impacts(
            likelihood, data, best_fit, self.model.systematics, impacts=not self.is_blinded, runner=runner
        )
        projector = Projector(self.model, best_fit)
        measurement.projections = diagnostics.projections | _project_bands(projector, "post-fit")
        measurement.pt_bins = list(projector.project_by_pt_bin())
        measurement.free_rates = get_free_rates(self.model, best_fit)
        measurement.efficiencies = compute_efficiency_factors(self.model, best_fit)
        if not self.is_blinded:
            measurement.mu = inference.get_estimate(likelihood, best_fit, MU)
            measurement.z = inference.compute_significance(likelihood, data, best_fit)
            measurement.upper_limit = inference.compute_observed_limit(likelihood, data, best_fit)
            measurement.statistical_error = self.compute_statistical_error()
        return measurement

    def _check_event_counts(self) -> str | None:
        """Return why the events are too few for any fit or scan, or None."""
        has_signal_region = any(not category.inputs.is_control for category in self.model.categories)
        if not has_signal_region or not (self.is_blinded or MU in self.model.likelihood.index):
            return f"the {describe_source(self.source)} are too few to fill two bands where the signal is"
        return check_sample_size(self.model, describe_source(self.source))

    def _run_fit(self) -> str | None:
        """Set `data`, `best_fit`, `ridges` and `p_value`, and return the reason to withhold the result, or None."""
        likelihood = self.model.likelihood
        # If the fit fails, a pre-fit ridge may be the cause.
        self.ridges = self.model.measure_ridges(likelihood.data, likelihood.start)
        try:
            self.data, self.best_fit, self.ridges = self.model.fit_data(likelihood.data, self.fixed_parameters)
        except FitError as error:
            return self._check_ridges(self.ridges) or str(error)
        self.p_value = self._compute_goodness_of_fit()
        reason = self._check_second_resonance() or self._check_ridges(self.ridges)
        if reason:
            return reason
        if self.p_value < self.settings.min_p_value:
            return (
                f"the fit doesn't describe the {describe_source(self.source)} (p = {self.p_value:.1g}): "
                "the score may see the mass, a process may be missing, or search.order may be too low"
            )
        return None

    def _compute_goodness_of_fit(self) -> float:
        """Return the lower p-value of the two tests of the fit, corrected for there being two."""
        # One test sums the residuals over pT, regions and eras, since a ridge is much the same in all. Each bin of a
        # control region gets a negative label of its own.
        coordinates = self.model.bin_coordinates
        signal_labels = coordinates.band * self.settings.mass_bin_count + coordinates.mass
        control_labels = -1 - np.arange(len(coordinates.mass))
        labels = np.where(coordinates.mass < 0, control_labels, signal_labels)
        _, group_indices = np.unique(labels, return_inverse=True)
        p_values = goodness_of_fit.compute_p_values(self.model.likelihood, self.data, self.best_fit, group_indices)
        return 1 - (1 - min(p_values)) ** 2

    def _check_second_resonance(self) -> str | None:
        """Return a description of an excess at another mass, which would bend the fitted QCD and so bias μ, or None."""
        try:
            resonance = self.scanner.find_second_resonance()
        except FitError:
            return None  # the goodness of fit still tests the nominal model
        if resonance is None or self._check_ridges(resonance.ridges):
            return None
        return (
            f"the fit doesn't describe the {describe_source(self.source)}: a second resonance near "
            f"{resonance.mass:.0f} GeV has a local Z of {resonance.z:.1f} (global p = {resonance.global_p_value:.1g}) "
            "and would bias μ. Add it as a minor process, or leave it out of search.mass_range"
        )

    def _check_ridges(self, ridges: Sequence[RidgeEstimate]) -> str | None:
        """Return the reason to withhold the result if the mean of `ridges` exceeds `max_ridge`, or None."""
        return check_ridge_height(self._combine_ridges(ridges), self.settings, describe_source(self.source))

    def _combine_ridges(self, ridges: Sequence[RidgeEstimate]) -> RidgeEstimate:
        """Return the mean over the signal regions of `ridges`, which has one entry for each category."""
        pairs = zip(ridges, self.model.categories, strict=True)
        return combine_ridges([ridge for ridge, category in pairs if not category.inputs.is_control])


class AsimovFit(ObservedFit):
    """The fit behind the expected results. Its counts do not fluctuate, so it has no goodness of fit or mass scan."""

    @cached_property
    def constrained_model(self) -> BandModel:
        """The model itself, which already has the constraints for the simulation's ridge."""
        return self.model

    def _run_fit(self) -> str | None:
        self.data = self.model.likelihood.data
        self.best_fit = self.model.best_fit
        self.ridges = self.model.measure_ridges(self.data, self.best_fit.values)
        return None

    def _add_mass_scan(self, measurement: Measurement, runner: TaskRunner) -> None:
        """Leave the scan empty."""


def _project_bands(projector: Projector, stage: str) -> dict[str, Projection]:
    """Return each band's projection by its name in the results, such as "pre-fit band 0"."""
    return {f"{stage} band {band}": projection for band, projection in projector.project_by_band().items()}
