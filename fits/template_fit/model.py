"""The model of a template fit: a channel for each region and era, with every process from simulation."""

from collections.abc import Mapping

import numpy as np

from higgsjet.fits.core.model import FREE_RATE, MAX_STRENGTH, MU, PROCESS, Channel, Model, Parameter, format_label
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.template_fit.fitted_model import MAX_FREE_FACTOR, ChannelBins, TemplateModel
from higgsjet.fits.template_fit.inputs import TemplateCategory, TemplateInputs
from higgsjet.fits.template_fit.templates import ProcessTemplate


def sum_yields(templates: Mapping[str, ProcessTemplate], inputs: TemplateInputs, *roles: str) -> np.ndarray:
    """Return the nominal yields of those `templates` whose process has one of `roles`."""
    terms = [template.yields for name, template in templates.items() if inputs.roles.get(name) in roles]
    return sum(terms, np.zeros_like(next(iter(templates.values())).yields))


def find_fitted_bins(templates: Mapping[str, ProcessTemplate], inputs: TemplateInputs) -> np.ndarray:
    """Return the mask of the bins with a simulated background. One event in any other bin would be a discovery."""
    return sum_yields(templates, inputs, "background", "minor") > 0


def _list_factors(inputs: TemplateInputs, process: str) -> list[str]:
    """Return the free parameters that scale `process`."""
    if inputs.roles[process] == "signal":
        return [MU]
    return [format_label(FREE_RATE, inputs.free_rates[process])] if process in inputs.free_rates else []


def _build_channel(
    inputs: TemplateInputs, category: TemplateCategory, observed: bool
) -> tuple[Channel, np.ndarray] | None:
    """Return the channel of `category` and the mask of its bins, or None if it has no bin to fit."""
    if observed and category.observed is None:
        return None
    templates = category.sidebands if observed and category.sidebands is not None else category.templates
    is_fitted = find_fitted_bins(templates, inputs)
    if not is_fitted.any():
        return None
    statistics = inputs.settings.statistics
    processes = []
    for name, template in templates.items():
        if name in inputs.roles and template.yields[is_fitted].sum() > 0:
            label = format_label(PROCESS, name)
            processes.append(
                template[is_fitted].build_process(label, _list_factors(inputs, name), statistics != "none")
            )
    if observed and category.observed is not None:
        counts = category.observed[is_fitted]
    else:
        counts = np.sum([process.yields for process in processes], axis=0)
    channel_name = format_label("region", category.region, category.era)
    return Channel(channel_name, processes, counts, shares_statistics=statistics == "shared"), is_fitted.ravel()


def build_template_model(inputs: TemplateInputs, observed: bool) -> TemplateModel:
    """Return the model of `inputs`. Raise `FitError` if no bin has a background.

    Args:
        observed: Whether it has the data, with the templates of the sidebands if that is blinded. Otherwise it has
            Asimov data with μ = 1.
    """
    channels = []
    channels_by_region: dict[str, list[ChannelBins]] = {}
    for category in inputs.categories:
        channel_and_mask = _build_channel(inputs, category, observed)
        if channel_and_mask:
            channel, mask = channel_and_mask
            channels.append(channel)
            channels_by_region.setdefault(category.region, []).append(ChannelBins(channel.name, mask))
    if not channels:
        raise FitError("no fitted bin has a simulated background")
    parameters = {format_label(FREE_RATE, name): Parameter(1, (0, MAX_FREE_FACTOR)) for name in inputs.settings.free}
    parameters[MU] = Parameter(1, (-MAX_STRENGTH, MAX_STRENGTH))
    return TemplateModel(Model(channels, MU, parameters), channels_by_region, inputs.groups)
