"""The template fit: any histograms of signal and control regions, with every process from simulation."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from higgsjet.config import Config
from higgsjet.config.fit_queries import expand_processes, get_blinded_windows, list_data_eras
from higgsjet.config.object_model import identify_column
from higgsjet.errors import UserError
from higgsjet.fits.core.region_yields import SIDEBANDS_SUFFIX
from higgsjet.fits.core.systematics import ProcessKey
from higgsjet.fits.template_fit.settings import TemplateFitSettings
from higgsjet.pipeline.fit_methods.base import FitMethod, FitOutput, HistogramRequests
from higgsjet.pipeline.histogramming import SampleHistograms
from higgsjet.pipeline.resolve.histograms import resolve_region_specs
from higgsjet.pipeline.resolve.systematics import resolve_groups
from higgsjet.processors.histograms import HistogramSpec
from higgsjet.settings import Range
from higgsjet.template_results import FittedAxis

if TYPE_CHECKING:
    from higgsjet.fits.template_fit.inputs import TemplateCategory, TemplateInputs
    from higgsjet.fits.template_fit.templates import ProcessTemplate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TemplateFitTaskSettings:
    fit: TemplateFitSettings
    specs: Mapping[str, HistogramSpec]
    """By region, and named after it."""
    data_categories: Sequence[tuple[str, str]]
    """The (region, era) pairs that have data."""
    blinded_windows: Mapping[str, Mapping[str, Range]]
    """By region, and then by column."""
    free_rates: Mapping[str, str]
    """For each process and subprocess with a free rate, its entry of `fit.free`."""
    groups: Mapping[str, str]
    luminosities: dict[str, float]
    """By fitted era, in fb⁻¹."""


def resolve_template_fit(config: Config) -> TemplateFitTaskSettings | None:
    """Return the settings of the config's template fit, or None if it has none.

    If any fitted region has data, the eras without data in all of them are left out of the expected results too.
    """
    fit = config.template_fit
    if not fit:
        return None
    regions = tuple(region for region in config.fitted_regions if region in fit.histograms)
    specs_by_name = {spec.name: spec for spec in resolve_region_specs(config)}
    data_categories = [(region, era) for region in regions for era in list_data_eras(config, region)]
    eras = dict.fromkeys(era for _, era in data_categories) or dict.fromkeys(map(config.get_era, config.samples))
    return TemplateFitTaskSettings(
        fit=fit,
        specs={
            region: replace(
                specs_by_name[fit.histograms[region]], name=region, regions=(region,), exclusive_regions=regions
            )
            for region in regions
        },
        data_categories=data_categories,
        blinded_windows={region: get_blinded_windows(config, region) for region in regions},
        free_rates={process: name for name in fit.free for process in expand_processes(config, name)},
        groups=resolve_groups(config),
        luminosities={era: config.get_era_conditions(era).luminosity for era in eras},
    )


def find_blinded_bins(axes: Sequence[Any], windows: Mapping[str, Range]) -> np.ndarray:
    """Return the mask of the bins of `axes` that overlap the blinded window of one of their own columns."""
    is_blinded = np.zeros([len(axis) for axis in axes], bool)
    for index, axis in enumerate(axes):
        window = windows.get(identify_column(axis.name))
        if window:
            np.moveaxis(is_blinded, index, 0)[(axis.edges[1:] > window[0]) & (axis.edges[:-1] < window[1])] = True
    return is_blinded


def collect_templates(histograms: SampleHistograms, name: str) -> dict[ProcessKey, "ProcessTemplate"]:
    """Return the histogram `name`, which has one region, for each era and process. That includes data."""
    from higgsjet.fits.template_fit.templates import ProcessTemplate

    return {
        key: ProcessTemplate.from_histogram(histogram, key, histograms.systematics)
        for key, histogram in histograms.sum_by_process(name).items()
    }


def log_notes(notes: list[str]) -> list[str]:
    """Log each of `notes` as a warning, and return them."""
    for note in notes:
        log.warning("%s", note)
    return notes


class TemplateFit(FitMethod[TemplateFitTaskSettings]):
    resolve_settings = staticmethod(resolve_template_fit)

    @staticmethod
    def list_expected_outputs(config: Config) -> list[str]:
        return ["workspaces/template-fit.json", "combine/template-fit.txt"]

    def define_histograms(self, requests: HistogramRequests) -> None:
        """Request each region's histogram and, where its data is blinded, the simulation without the blinded events."""
        for region, spec in self.settings.specs.items():
            for name, sample in self.events.selection.samples.items():
                requests.specs[name].append(spec)
                if self.settings.blinded_windows[region] and sample.role != "data":
                    requests.specs[name].append(replace(spec, name=region + SIDEBANDS_SUFFIX, sidebands=True))

    def _collect_categories(self, histograms: SampleHistograms, region: str) -> list["TemplateCategory"]:
        from higgsjet.fits.template_fit.inputs import TemplateCategory

        settings = self.settings
        roles = histograms.systematics.roles
        windows = settings.blinded_windows[region]
        is_blinded = find_blinded_bins(settings.specs[region].axes, windows)
        templates = collect_templates(histograms, region)
        sidebands = collect_templates(histograms, region + SIDEBANDS_SUFFIX) if windows else {}
        categories = []
        for era in settings.luminosities:
            simulated_keys = [key for key in templates if key[0] == era and roles[key[1]] != "data"]
            category = TemplateCategory(
                region, era, {key[1]: templates[key].cancel_negative_bins() for key in simulated_keys}
            )
            if (region, era) in settings.data_categories:
                counts = [templates[key].yields for key in templates if key[0] == era and roles[key[1]] == "data"]
                category = replace(category, observed=np.sum(counts, axis=0))
            if windows:
                visible = {
                    key[1]: sidebands[key].clear_bins(is_blinded).cancel_negative_bins() for key in simulated_keys
                }
                category = replace(category, sidebands=visible)
            categories.append(category)
        return categories

    def collect_inputs(self, histograms: SampleHistograms) -> "TemplateInputs":
        """Return the templates and the data of the filled `histograms`."""
        from higgsjet.fits.template_fit.inputs import TemplateInputs

        settings = self.settings
        return TemplateInputs(
            settings=settings.fit,
            categories=[
                category for region in settings.specs for category in self._collect_categories(histograms, region)
            ],
            axes={
                region: [FittedAxis(label=axis.label, edges=axis.edges.tolist()) for axis in spec.axes]
                for region, spec in settings.specs.items()
            },
            roles=histograms.systematics.roles,
            free_rates=settings.free_rates,
            groups=settings.groups,
        )

    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        from higgsjet.fits.likelihood import FitError
        from higgsjet.fits.template_fit.measurement import run_template_fit

        try:
            output = run_template_fit(self.collect_inputs(histograms), self.settings.luminosities, self.runner)
        except FitError as error:
            raise UserError(f"template_fit: {error}") from None
        exports = {name: model.export(name) for name, model in output.models.items()}
        return FitOutput(
            {"fits": {"template_fit": output.result}, "notes": log_notes(output.notes)},
            workspaces={name: workspace for name, (workspace, _) in exports.items()},
            datacards={name: datacard for name, (_, datacard) in exports.items()},
        )
