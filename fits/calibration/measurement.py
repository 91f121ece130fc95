"""The tag-and-probe fit, and the scale factors that follow from its parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from higgsjet.fits.calibration.model import (
    BACKGROUND_TILT,
    CATEGORIES,
    LOG_UNITS,
    MASS_RESOLUTION,
    MASS_SCALE,
    ODDS_RATIO,
    PROBE_RATE,
    CalibrationInputs,
    build_calibration_model,
)
from higgsjet.fits.core import inference
from higgsjet.fits.core.combine import Datacard
from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.core.mass_factors import MassFactors
from higgsjet.fits.core.model import Parameter, Workspace, format_label
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.template_fit.fitted_model import TemplateModel
from higgsjet.results import format_mass_label
from higgsjet.search_results import Estimate, Strength
from higgsjet.template_results import CalibrationBin, CalibrationResult, FittedAxis, FittedHistogram

MAX_ITERATIONS = 40
TOLERANCE_SIGMA = 0.02
"""The iteration ends once each mass parameter is fitted within this fraction of its uncertainty of 0."""
MAX_STEP = 0.3
"""The largest change of a mass parameter in one iteration, in the units `LOG_UNITS`."""
EXPORTED_RANGE_FACTOR = 4
"""An exported factor's upper bound over its fitted value. In a much wider range, Combine misses an interval's end."""
MAX_PARAMETER_ERROR = 0.4
"""A mass parameter with a larger uncertainty is determined partly by its constraint, and so is not measured."""


@dataclass(frozen=True)
class CalibrationFit:
    """A converged fit: the mass parameters of `model` are fitted to 0 with the probes transformed by `factors`."""

    inputs: CalibrationInputs
    model: TemplateModel
    factors: Sequence[MassFactors]

    @cached_property
    def unblinded_model(self) -> TemplateModel:
        """The same model with the blinded bins too. Only its prediction is meaningful."""
        return build_calibration_model(_include_blinded_bins(self.inputs), self.factors)

    def export(self, name: str) -> tuple[Workspace, Datacard]:
        """Return the workspace and the datacard, which start at the minimum. The odds ratios are their POIs."""
        odds_ratios = [format_label(ODDS_RATIO, pt_bin) for pt_bin in self.inputs.pt_bins]
        model = self.model
        values = {factor: model.best_fit.values[model.likelihood.at(factor)] for factor in model.model.parameters}
        parameters = {
            factor: Parameter(value, (0, EXPORTED_RANGE_FACTOR * max(value, 1))) for factor, value in values.items()
        }
        return replace(model, model=replace(model.model, parameters=parameters)).export(name, odds_ratios)


def _include_blinded_bins(inputs: CalibrationInputs) -> CalibrationInputs:
    return replace(inputs, unblinded_bins=np.ones_like(inputs.unblinded_bins))


def _list_mass_parameters(inputs: CalibrationInputs) -> list[str]:
    return [format_label(name, pt_bin) for pt_bin in inputs.pt_bins for name in LOG_UNITS]


def fit_calibration(inputs: CalibrationInputs) -> CalibrationFit:
    """Fit, transform the probes by the fitted mass factors, and repeat until those stay. Raise `FitError` otherwise.

    So neither the linear interpolation nor the constraint of the mass parameters biases the result.
    """
    names = _list_mass_parameters(inputs)
    units = np.tile(list(LOG_UNITS.values()), len(inputs.pt_bins))
    log_factors = np.zeros(len(names))
    previous_values = np.zeros(len(names))
    damping = np.ones(len(names))
    for _ in range(MAX_ITERATIONS):
        factors = [MassFactors(*pair) for pair in np.exp(log_factors).reshape(-1, 2).tolist()]
        model = build_calibration_model(inputs, factors)
        indices = [model.likelihood.at(name) for name in names]
        values = model.best_fit.values[indices]
        errors = np.array([model.best_fit.compute_error(index) for index in indices])
        if (abs(values) <= TOLERANCE_SIGMA * errors).all():
            break
        # Statistical noise makes the templates a rough function of the factors, on which full steps can oscillate.
        damping[(values * previous_values < 0) & (abs(values) > abs(previous_values) / 2)] /= 2
        log_factors += damping * units * values.clip(-MAX_STEP, MAX_STEP)
        previous_values = values
    if errors.max() > MAX_PARAMETER_ERROR:
        raise FitError(f"the data don't determine the {names[np.argmax(errors)]} GeV: use fewer bins in pt_edges")
    if (abs(values) > errors / 4).any():
        raise FitError(f"the {names[np.argmax(abs(values) - errors / 4)]} GeV did not converge: check mass_range")
    return CalibrationFit(inputs, model, factors)


def _transform_strength(strength: Strength, transform: Callable[[float], float], slope: float) -> Strength:
    """Return `strength` under an increasing function whose derivative at the best fit is `slope`."""
    intervals = {
        level: (None if low is None else transform(low), None if high is None else transform(high))
        for level, (low, high) in strength.intervals.items()
    }
    errors = {group: slope * error for group, error in strength.errors.items()}
    return Strength(value=transform(strength.value), error=slope * strength.error, intervals=intervals, errors=errors)


def _measure_parameter(fit: CalibrationFit, name: str) -> Strength:
    """Return the parameter `name`. The wide constraints of the mass parameters count as part of the statistics."""
    strength = measure_strength(fit.model, name, fit.model.groups)
    variances: dict[str, float] = {}
    for parameter, error in strength.errors.items():
        group = parameter
        if parameter.startswith(tuple(LOG_UNITS)):
            group = "statistics"
        elif parameter.startswith(BACKGROUND_TILT):
            group = BACKGROUND_TILT
        variances[group] = variances.get(group, 0) + error**2
    return strength.model_copy(update={"errors": {group: variance**0.5 for group, variance in variances.items()}})


def _measure_mass_factor(fit: CalibrationFit, name: str, pt_bin: str, centre: float) -> Strength:
    """Return the factor of the mass parameter `name`, which is `centre` where that parameter is 0."""
    strength = _measure_parameter(fit, format_label(name, pt_bin))

    def compute_factor(value: float) -> float:
        return centre * np.exp(LOG_UNITS[name] * value)

    return _transform_strength(strength, compute_factor, LOG_UNITS[name] * compute_factor(strength.value))


def _compute_simulated_efficiency(model: TemplateModel, pt_bin: str) -> float:
    """Return the fraction of the probes of `pt_bin` that pass, before the fit's rates and systematics."""
    rate = format_label(PROBE_RATE, pt_bin)
    probes = [process for process in model.model.processes if rate in process.factors]
    passing = sum(process.yields.sum() for process in probes if format_label(ODDS_RATIO, pt_bin) in process.factors)
    return passing / sum(process.yields.sum() for process in probes)


def _project_channel(fit: CalibrationFit, nominal_model: TemplateModel, category: str, pt_bin: str) -> FittedHistogram:
    """Return the mass spectrum of one category and pT bin, in `nominal_model` and after the fit."""
    settings = fit.inputs.settings
    channel = format_label(category, pt_bin)
    title = f"{category.capitalize()}, pT {pt_bin.replace('-', ' to ')} GeV"
    axes = [FittedAxis(label=format_mass_label(settings.mass), edges=settings.mass_edges.tolist())]
    counts = fit.model.project_observations(channel)
    mass_parameters = _list_mass_parameters(fit.inputs)
    pre_fit = nominal_model.project_prediction(channel, ignored_parameters=mass_parameters)
    post_fit = fit.model.project_prediction(channel, fit.model.best_fit)
    if not fit.inputs.unblinded_bins.all():
        extrapolation = fit.unblinded_model.extrapolate_fit(channel, fit.model, fit.model.best_fit, mass_parameters)
        post_fit = post_fit.replace_bins(~fit.inputs.unblinded_bins, extrapolation)
    return FittedHistogram(
        region=settings.region,
        axes=axes,
        pre_fit=pre_fit.build_spectrum(title, axes, counts),
        post_fit=post_fit.build_spectrum(title, axes, counts),
    )


def measure_pt_bin(fit: CalibrationFit, nominal_model: TemplateModel, pt_index: int) -> CalibrationBin:
    """Return the results of one pT bin. `nominal_model` has the probes as they were simulated."""
    model = fit.model
    best_fit = model.best_fit
    settings = fit.inputs.settings
    pt_bin = fit.inputs.pt_bins[pt_index]
    efficiency = _compute_simulated_efficiency(model, pt_bin)
    odds_ratio = _measure_parameter(fit, format_label(ODDS_RATIO, pt_bin))

    def compute_total_factor(value: float) -> float:
        """Return the factor on the sum of passing and failing probes at an odds ratio of `value`."""
        return 1 + efficiency * (value - 1)

    slope = (1 - efficiency) / compute_total_factor(odds_ratio.value) ** 2
    scale_factor = _transform_strength(odds_ratio, lambda value: value / compute_total_factor(value), slope)
    names = (ODDS_RATIO, MASS_SCALE, MASS_RESOLUTION, PROBE_RATE)
    indices = [model.likelihood.at(format_label(name, pt_bin)) for name in names]
    covariance = best_fit.compute_covariance_matrix(indices)
    errors = np.sqrt(np.diag(covariance))[:3]
    rate = best_fit.values[indices[-1]]
    rate_gradient = np.array([rate * efficiency, 0, 0, compute_total_factor(odds_ratio.value)])

    peak = fit.inputs.peaks[pt_index]
    return CalibrationBin(
        pt=(settings.pt_edges[pt_index], settings.pt_edges[pt_index + 1]),
        tagger_efficiency=scale_factor,
        mass_scale=_measure_mass_factor(fit, MASS_SCALE, pt_bin, fit.factors[pt_index].scale),
        mass_resolution=_measure_mass_factor(fit, MASS_RESOLUTION, pt_bin, fit.factors[pt_index].resolution),
        correlation=(covariance[:3, :3] / np.outer(errors, errors)).tolist(),
        simulated_efficiency=efficiency,
        simulated_peak=peak.position,
        simulated_resolution=peak.width / peak.position,
        probe_rate=Estimate(
            value=rate * compute_total_factor(odds_ratio.value),
            error=np.sqrt(rate_gradient @ covariance @ rate_gradient),
        ),
        histograms={name: _project_channel(fit, nominal_model, name, pt_bin) for name in reversed(CATEGORIES)},
    )


def build_calibration_result(
    fit: CalibrationFit, luminosities: dict[str, float], runner: TaskRunner = IN_PROCESS
) -> CalibrationResult:
    """Return the results of `fit`. `luminosities` are those of the summed eras, in fb⁻¹."""
    inputs = fit.inputs
    settings = inputs.settings
    model = fit.model
    nominal_model = build_calibration_model(_include_blinded_bins(inputs), [MassFactors()] * len(inputs.pt_bins))
    nuisance_names = [name for name in model.list_nuisance_parameters() if name not in _list_mass_parameters(inputs)]
    return CalibrationResult(
        region=settings.region,
        probe=list(settings.probe),
        tagger=settings.tagger,
        working_point=settings.working_point,
        bins=runner.map(partial(measure_pt_bin, fit, nominal_model), range(len(inputs.pt_bins))),
        nuisances=inference.compute_pulls_and_impacts(
            model.likelihood, model.likelihood.data, model.best_fit, nuisance_names, False
        ),
        p_value=model.compute_p_value(model.best_fit),
        eras=list(luminosities),
        luminosity=sum(luminosities.values()),
    )
