"""The inference of a template fit: the expected and the observed results, and the histograms before and after."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from higgsjet.analysis.weights import count_effective_events
from higgsjet.fits.core import inference
from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.core.model import FREE_RATE, MAX_STRENGTH, MU, format_label
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import FitError, FitResult
from higgsjet.fits.template_fit.fitted_model import MIN_P_VALUE, TemplateModel
from higgsjet.fits.template_fit.inputs import TemplateInputs
from higgsjet.fits.template_fit.model import build_template_model, find_fitted_bins, sum_yields
from higgsjet.search_results import ASIMOV_SOURCE, BLINDED_DATA_SOURCE, DATA_SOURCE, Estimate, describe_source
from higgsjet.template_results import FittedHistogram, TemplateFitResult, TemplateMeasurement

MIN_EFFECTIVE_EVENTS = 5
"""With fewer effective background events in a bin, a Gaussian does not describe the simulation's uncertainty."""
MIN_REPORTED_SIGNAL_FRACTION = 0.01
MIN_LIMIT_FOR_SHARED_STATISTICS = 0.2
"""Below this expected limit, the signal at μ = 1 is large enough to distort a shared statistical uncertainty."""


@dataclass(frozen=True)
class TemplateFitOutput:
    result: TemplateFitResult
    models: dict[str, TemplateModel]
    """By the name of their files."""
    notes: list[str]


def check_parameters(model: TemplateModel, inputs: TemplateInputs) -> None:
    """Raise `FitError` unless the Asimov data of `model` determine μ and the free rates."""
    likelihood = model.likelihood
    if MU not in likelihood.index:
        raise FitError("no signal is in a fitted bin that has a simulated background")
    for name in inputs.settings.free:
        if format_label(FREE_RATE, name) not in likelihood.index:
            raise FitError(f"the free process {name} has no event in the fitted bins")
    if model.best_fit.compute_error(likelihood.at(MU)) > MAX_STRENGTH / 10:
        raise FitError("the fitted bins don't determine μ: add bins or a control region, or free fewer processes")


def _describe_fit(
    model: TemplateModel, fit: FitResult, inputs: TemplateInputs, source: str, runner: TaskRunner
) -> TemplateMeasurement:
    """Return the free rates and the nuisance parameters of `fit`, with their impacts unless it is blinded."""
    likelihood = model.likelihood
    rates = {}
    for name in inputs.settings.free:
        parameter = format_label(FREE_RATE, name)
        if parameter in likelihood.index:
            index = likelihood.at(parameter)
            rates[name] = Estimate(value=fit.values[index], error=fit.compute_error(index))
    nuisances = inference.compute_pulls_and_impacts(
        likelihood, likelihood.data, fit, model.list_nuisance_parameters(), source != BLINDED_DATA_SOURCE, runner
    )
    p_value = None if source == ASIMOV_SOURCE else model.compute_p_value(fit)
    return TemplateMeasurement(source=source, rates=rates, nuisances=nuisances, p_value=p_value)


def _measure_signal(
    model: TemplateModel, inputs: TemplateInputs, source: str, runner: TaskRunner
) -> TemplateMeasurement:
    """Return all results of the fit to the observations of `model`. Raises `FitError` if a fit fails."""
    likelihood = model.likelihood
    data = likelihood.data
    measurement = _describe_fit(model, model.best_fit, inputs, source, runner)
    measurement.mu = measure_strength(model, MU, model.groups)
    measurement.z = inference.compute_significance(likelihood, data, model.best_fit)
    background_values = likelihood.start
    if source == DATA_SOURCE:
        measurement.upper_limit = inference.compute_observed_limit(likelihood, data, model.best_fit)
        background_values = likelihood.fit(data, {MU: 0}, model.best_fit.values).values
    measurement.expected_limits = inference.compute_expected_limits(likelihood, background_values)
    return measurement


def _fit_data(
    inputs: TemplateInputs, runner: TaskRunner
) -> tuple[TemplateMeasurement, TemplateModel | None, FitResult | None]:
    """Return the measurement, the model if there is one, and the fit if it has a result. While blinded, μ is 1."""
    source = DATA_SOURCE if inputs.is_observed else BLINDED_DATA_SOURCE
    model = None
    try:
        model = build_template_model(inputs, observed=True)
        if inputs.is_observed:
            return _measure_signal(model, inputs, source, runner), model, model.best_fit
        likelihood = model.likelihood
        fit = likelihood.fit(likelihood.data, {MU: 1.0} if MU in likelihood.index else {})
        return _describe_fit(model, fit, inputs, source, runner), model, fit
    except FitError as error:
        return TemplateMeasurement(source=source, withheld=str(error)), model, None


def _project_region(
    inputs: TemplateInputs, region: str, expected: TemplateModel, observed: TemplateModel | None, fit: FitResult | None
) -> FittedHistogram:
    """Return the histogram of `region`. The post-fit prediction is that of `fit`, or without it of the Asimov fit."""
    axes = inputs.axes[region]
    counts: list[float | None] = [None] * prod(len(axis.edges) - 1 for axis in axes)
    if not inputs.has_data:
        counts = expected.project_observations(region)
    pre_fit = expected.project_prediction(region)
    if observed is None or fit is None:
        post_fit = expected.project_prediction(region, expected.best_fit)
    else:
        post_fit = expected.extrapolate_fit(region, observed, fit)
    if observed is not None and region in observed.channels:
        counts = observed.project_observations(region)
        is_blinded = np.array([count is None for count in counts])
        pre_fit = observed.project_prediction(region).replace_bins(is_blinded, pre_fit)
        if fit is not None:
            post_fit = observed.project_prediction(region, fit).replace_bins(is_blinded, post_fit)
    signals = [name for name, role in inputs.roles.items() if role == "signal"]
    return FittedHistogram(
        region=region,
        axes=axes,
        pre_fit=pre_fit.build_spectrum(region, axes, counts, signals),
        post_fit=post_fit.build_spectrum(region, axes, counts, signals),
    )


def iter_binning_notes(inputs: TemplateInputs) -> Iterator[str]:
    """Yield a note for each region with signal in bins that have no, or few, simulated background events."""
    for region in inputs.axes:
        total = 0.0
        omitted = 0.0
        sparse = 0.0
        omitted_count = 0
        for category in inputs.categories:
            if category.region != region:
                continue
            templates = category.templates
            signal = sum_yields(templates, inputs, "signal")
            is_fitted = find_fitted_bins(templates, inputs)
            variances = sum(
                template.variances
                for name, template in templates.items()
                if inputs.roles.get(name, "signal") != "signal"
            )
            background = sum_yields(templates, inputs, "background", "minor")
            event_counts = count_effective_events(background, np.asarray(variances))
            total += signal.sum()
            omitted += signal[~is_fitted].sum()
            sparse += signal[is_fitted & (event_counts < MIN_EFFECTIVE_EVENTS)].sum()
            omitted_count += int(np.count_nonzero(signal[~is_fitted]))
        if omitted > 0:
            yield (
                f"the template fit leaves out {omitted_count} bins of the region {region} without a simulated "
                f"background, with {omitted / total:.1%} of its signal: use wider bins"
            )
        if sparse > MIN_REPORTED_SIGNAL_FRACTION * total:
            yield (
                f"in the template fit's region {region}, {sparse / total:.0%} of the signal is in bins with fewer than "
                f"{MIN_EFFECTIVE_EVENTS} effective simulated background events: use wider bins"
            )


def _iter_result_notes(result: TemplateFitResult, inputs: TemplateInputs) -> Iterator[str]:
    median_limit = float(np.median(result.expected.expected_limits))
    if inputs.settings.statistics == "shared" and median_limit < MIN_LIMIT_FOR_SHARED_STATISTICS:
        yield (
            f"the template fit's expected limit is μ < {median_limit:.2g}, so the signal at μ = 1 dilutes the "
            "background's statistical uncertainty: for a limit, set template_fit.statistics to separate"
        )
    observed = result.observed
    if observed and observed.withheld:
        yield f"the template fit to the {describe_source(observed.source)} has no result: {observed.withheld}"
    if observed and observed.p_value is not None and observed.p_value < MIN_P_VALUE:
        yield (
            f"the template fit doesn't describe the {describe_source(observed.source)} (p = {observed.p_value:.1g}): "
            "a process or a systematic may be missing"
        )


def run_template_fit(
    inputs: TemplateInputs, luminosities: dict[str, float], runner: TaskRunner = IN_PROCESS
) -> TemplateFitOutput:
    """Return the results and the models of `inputs`. Raise `FitError` if there is no expected result.

    `luminosities` are those of the eras, in fb⁻¹.
    """
    expected_model = build_template_model(inputs, observed=False)
    check_parameters(expected_model, inputs)
    expected = _measure_signal(expected_model, inputs, ASIMOV_SOURCE, runner)
    observed, observed_model, fit = _fit_data(inputs, runner) if inputs.has_data else (None, None, None)
    eras = list(dict.fromkeys(category.era for category in inputs.categories))
    result = TemplateFitResult(
        expected=expected,
        observed=observed,
        histograms=[
            _project_region(inputs, region, expected_model, observed_model, fit) for region in expected_model.channels
        ],
        eras=eras,
        luminosity=sum(luminosities[era] for era in eras),
    )
    models = {"template-fit": expected_model}
    if observed_model and inputs.is_observed:
        models = {"template-fit": observed_model, "template-fit-expected": expected_model}
    elif observed_model and MU in observed_model.likelihood.index:
        models["template-fit-sidebands"] = observed_model
    return TemplateFitOutput(result, models, [*iter_binning_notes(inputs), *_iter_result_notes(result, inputs)])
