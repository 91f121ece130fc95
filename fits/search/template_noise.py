"""The smoothing of a category's noisy templates, and the nuisance parameters for the noise that remains."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from higgsjet.analysis.weights import count_effective_events
from higgsjet.fits.core.model import STATISTICS_PREFIX, format_label
from higgsjet.fits.core.negative_bins import cancel_negative_bins
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.template_smoothing import TemplateSmoother
from higgsjet.fits.search.templates import Template, safe_divide, sum_by_band

NOISE_PREFIX = f"{STATISTICS_PREFIX} of"
"""The prefix of the statistical uncertainties that smoothing correlates between a template's cells."""
MIN_SHAPE_NOISE_CHI2 = 0.1
"""Such an uncertainty gets no parameter if it changes the expected events by a smaller χ²."""
MIN_PROCESS_NOISE_CHI2 = 0.01
"""A parameter leaves out a process that it changes by a smaller χ²."""
MIN_RATE_NOISE = 0.01
"""The relative statistical uncertainty on a signal's rate below which it gets no parameter."""
MAX_SMOOTHED_EVENTS_PER_BIN = 100
"""A template with more effective events per fitted bin is not smoothed."""
MAX_NOISE_PARAMETERS = 100
"""Small samples can have this many parameters for their noise in a category, even with fewer effective events."""


class DenoisedTemplate(NamedTuple):
    template: Template
    noise_factors: dict[str, np.ndarray]
    """The factors (up, down) on the yields, by nuisance parameter."""


def denoise_templates(templates: Mapping[str, Template], inputs: CategoryInputs) -> dict[str, DenoisedTemplate]:
    """Return each process's template without negative bins, and smoothed if it is noisy."""
    qcd = cancel_negative_bins(inputs.simulated_qcd.yields * inputs.fit_mask)
    # The product of two marginals is enough here, and has none of the empty cells of the simulated QCD.
    background = safe_divide(sum_by_band(qcd), qcd.sum(), 0) * qcd.sum(axis=0)
    denoised = {}
    minor_modes = {}
    for process, template in templates.items():
        if not _needs_smoothing(template, inputs):
            denoised[process] = DenoisedTemplate(_cancel_negative_bins(template, inputs.fit_mask), {})
            continue
        smoother = TemplateSmoother(template.yields, template.variance, inputs.fit_mask)
        smoothed = template.map_arrays(smoother.smooth_yields, smoother.distribute_variance())
        smoothed = _cancel_negative_bins(smoothed, inputs.fit_mask)
        inverse_variance = safe_divide(inputs.fit_mask.astype(float), background + smoothed.yields, 0)
        smoothed = replace(smoothed, noise_fraction=smoother.compute_noise_fraction(inverse_variance))
        denoised[process] = DenoisedTemplate(smoothed, {})
        if not template.is_signal:
            minor_modes[process] = smoother.compute_noise_modes(inverse_variance, MIN_SHAPE_NOISE_CHI2)
            continue
        rate_error = _compute_rate_noise(smoothed, inverse_variance)
        if rate_error > MIN_RATE_NOISE:
            name = format_label(NOISE_PREFIX, *inputs.key, process, 0)
            denoised[process].noise_factors[name] = _compute_factors(np.full((1, 1, 1), np.log1p(rate_error)))

    yields = {process: denoised[process].template.yields for process in minor_modes}
    inverse_variance = safe_divide(inputs.fit_mask.astype(float), background + sum(yields.values()), 0)
    for index, joint_mode in enumerate(combine_noise_modes(minor_modes, yields, inverse_variance)):
        name = format_label(NOISE_PREFIX, *inputs.key, "minor processes", index)
        for process, mode in joint_mode.items():
            denoised[process].noise_factors[name] = _compute_factors(mode)
    return denoised


def combine_noise_modes(
    modes: Mapping[str, np.ndarray], yields: Mapping[str, np.ndarray], inverse_variance: np.ndarray
) -> list[dict[str, np.ndarray]]:
    """Return independent uncertainties on the logarithms of several processes, keeping the covariance of their sum.

    A combination that moves events from one process to another is left out, since the data cannot see it. Such
    combinations would more than double the parameters of several small samples.

    Args:
        modes: Each process's (mode, band, pT, mass) independent uncertainties on the logarithm of its `yields`.
        inverse_variance: The inverse variance of the observed events in each cell.
    """
    if not modes:
        return []
    scales = {process: yields[process] * np.sqrt(inverse_variance) for process in modes}
    changes = np.concatenate([modes[process] * scales[process] for process in modes]).reshape(-1, inverse_variance.size)
    directions, singular_values, _ = np.linalg.svd(changes, full_matrices=False)
    process_starts = np.cumsum([len(process_modes) for process_modes in modes.values()])[:-1]
    joint_modes = []
    for direction in directions.T[singular_values**2 > MIN_SHAPE_NOISE_CHI2]:
        joint_mode = {}
        for process, coefficients in zip(modes, np.split(direction, process_starts), strict=True):
            mode = np.tensordot(coefficients, modes[process], 1)
            if np.sum((mode * scales[process]) ** 2) > MIN_PROCESS_NOISE_CHI2:
                joint_mode[process] = mode
        joint_modes.append(joint_mode)
    return joint_modes


def check_minor_sample_sizes(all_inputs: Sequence[CategoryInputs]) -> str | None:
    """Return why the minor processes have too few simulated events for a fit, or None.

    Where the data resolve more uncertainties of the templates than those have events, the uncertainties are about
    100%, and come from the smoothing's priors.
    """
    for inputs in all_inputs:
        parameter_names = set()
        event_counts = {}
        for process, template in inputs.templates.items():
            names = {name for name in template.variations if name.startswith(NOISE_PREFIX)}
            if names and not template.is_signal:
                parameter_names |= names
                event_counts[process] = _count_fitted_events(template, inputs)
        if len(parameter_names) > max(MAX_NOISE_PARAMETERS, sum(event_counts.values())):
            counts = ", ".join(f"{count:.0f} of {process}" for process, count in event_counts.items())
            return (
                f"the simulated events are too few to give the minor processes' shapes: the region {inputs.region} "
                f"in {inputs.era} has, in effective events, {counts}. Simulate more, or use more files"
            )
    return None


def _count_fitted_events(template: Template, inputs: CategoryInputs) -> float:
    """Return the number of effective events in the fitted cells."""
    fit_mask = inputs.fit_mask
    return float(count_effective_events(template.yields[:, fit_mask].sum(), template.variance[:, fit_mask].sum()))


def _needs_smoothing(template: Template, inputs: CategoryInputs) -> bool:
    """Return whether `template` is noisy. A control region is not smoothed, since its mass bins are summed."""
    max_event_count = MAX_SMOOTHED_EVENTS_PER_BIN * template.yields[:, inputs.fit_mask].size
    return not inputs.is_control and 0 < _count_fitted_events(template, inputs) < max_event_count


def _cancel_negative_bins(template: Template, fit_mask: np.ndarray) -> Template:
    """Return the template without negative bins. The nominal and each variation keep their total in the fitted cells.

    The coupling terms stay as they are, since interference can be negative.
    """

    def cancel_bins(yields: np.ndarray) -> np.ndarray:
        return cancel_negative_bins(yields * fit_mask) + cancel_negative_bins(yields * ~fit_mask)

    variations = {name: np.array([cancel_bins(side) for side in sides]) for name, sides in template.variations.items()}
    return replace(template, yields=cancel_bins(template.yields), variations=variations)


def _compute_rate_noise(signal: Template, inverse_variance: np.ndarray) -> float:
    """Return the relative uncertainty on μ from the noise of a smoothed signal.

    To first order, that noise only scales μ, by its mean under the fit's weights. With parameters for its shape, the
    signal would follow the data's fluctuations and raise the significance.
    """
    weights = signal.yields * inverse_variance
    variance = (1 - signal.noise_fraction) * np.sum(weights**2 * signal.variance)
    return np.sqrt(variance) / np.sum(weights * signal.yields)


def _compute_factors(log_change: np.ndarray) -> np.ndarray:
    return np.exp([log_change, -log_change])
