"""The search's model with its signal split by process, by bin of the generated Higgs pT, or by coupling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from higgsjet.fits.core.model import MU, format_label
from higgsjet.fits.core.parameter_groups import RATE
from higgsjet.fits.eft.weights import TERMS, compute_term_factors
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.templates import Template


def split_by_process(model: BandModel, groups: Mapping[str, Sequence[str]]) -> BandModel:
    """Return `model` with a strength for each named group of processes. A signal in none keeps its predicted rate."""
    strength_by_process: dict[str, str] = {}
    for group_name, processes in groups.items():
        strength_by_process |= dict.fromkeys(processes, format_label(MU, group_name))
    templates_by_category = []
    for category in model.categories:
        templates = dict(category.inputs.templates)
        for process, template in category.inputs.templates.items():
            if template.is_signal:
                templates[process] = replace(template, strength=strength_by_process.get(process))
        templates_by_category.append(templates)
    return model.replace_templates(templates_by_category, {format_label(MU, group_name): 1.0 for group_name in groups})


def split_by_higgs_pt(model: BandModel, inputs_by_bin: Mapping[str | None, Sequence[CategoryInputs]]) -> BandModel:
    """Return `model` with a strength for each named bin of the generated Higgs pT.

    `inputs_by_bin` holds the measured processes' events in each bin. Those under None are outside all bins, and keep
    their predicted rate, as do the other signals.
    """
    measured_processes: set[str] = set()
    for bin_inputs in inputs_by_bin.values():
        for inputs in bin_inputs:
            measured_processes.update(inputs.templates)

    templates_by_category = []
    for category in model.categories:
        templates = {}
        for process, template in category.inputs.templates.items():
            if process not in measured_processes:
                templates[process] = replace(template, strength=None) if template.is_signal else template
        for bin_name, bin_inputs in inputs_by_bin.items():
            bin_templates = next((inputs.templates for inputs in bin_inputs if inputs.key == category.inputs.key), {})
            for process, template in bin_templates.items():
                bin_template = _assign_bin_strength(template, process, bin_name)
                templates[f"{process}/{bin_name or 'other'}"] = category.inputs.merge_into_bands(bin_template)
        templates_by_category.append(templates)
    strengths = {format_label(MU, bin_name): 1.0 for bin_name in inputs_by_bin if bin_name}
    return model.replace_templates(templates_by_category, strengths)


def _assign_bin_strength(template: Template, process: str, bin_name: str | None) -> Template:
    """Return `template` with its bin's strength. The bin's rate is measured, so its rate uncertainty is dropped."""
    if not bin_name:
        return replace(template, strength=None)
    variations = {name: sides for name, sides in template.variations.items() if name != format_label(RATE, process)}
    return replace(template, variations=variations, strength=format_label(MU, bin_name))


def split_by_coupling(model: BandModel) -> BandModel:
    """Return `model` with the signal as the three terms of its rate in κt and κg."""
    templates_by_category = []
    for category in model.categories:
        templates = {}
        for process, template in category.inputs.templates.items():
            templates[process] = template
            if template.is_signal:
                templates[process] = replace(template, strength=TERMS[0] if template.coupling_terms else None)
            for term, yields in template.coupling_terms.items():
                # All terms come from the same events, so only the first carries their statistical uncertainty.
                templates[f"{process}/{term}"] = replace(
                    template.replace_yields(yields),
                    variance=np.zeros_like(template.variance),
                    strength=term,
                    is_signal=False,
                )
        templates_by_category.append(templates)
    return model.replace_templates(templates_by_category, compute_term_factors(1.0, 0.0))
