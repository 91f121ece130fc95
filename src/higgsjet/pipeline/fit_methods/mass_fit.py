"""The papers' mass fit, with a known background: the significance without a tagger and after each tagger's cut."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from higgsjet.config import Config
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.mass_fit.gain import ScoredEvents, measure_significance
from higgsjet.fits.mass_fit.model import build_mass_histogram, build_mass_workspace
from higgsjet.fits.mass_fit.sensitivity import compute_sensitivity
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.tagger_evaluation import measure_gains
from higgsjet.models.thresholds import find_thresholds
from higgsjet.pipeline.fit_methods.base import FitMethod, FitOutput, HistogramRequests
from higgsjet.pipeline.histogramming import SampleHistograms
from higgsjet.progress import show_progress
from higgsjet.reserved_names import BASELINE


@dataclass(frozen=True)
class MassFitSettings:
    fit: FitSettings
    luminosity: float
    seed: int


class MassFit(FitMethod[MassFitSettings]):
    @staticmethod
    def resolve_settings(config: Config) -> MassFitSettings | None:
        if not (config.has_fit and config.normalised):
            return None
        return MassFitSettings(config.fit, config.total_luminosity, config.seed)

    @staticmethod
    def list_expected_outputs(config: Config) -> list[str]:
        return [f"workspaces/{name}.json" for name in (BASELINE, *config.taggers)]

    @cached_property
    def cuts(self) -> dict[str, list[float]]:
        """Each tagger's cut for each of its folds."""
        return {
            tagger: self.events.get_held_out_events(tagger).choose_cuts(self.settings.fit)
            for tagger in self.events.taggers
        }

    def define_histograms(self, requests: HistogramRequests) -> None:
        """Request the mass of every sample, and of the simulated ones after each tagger's cut."""
        axes = build_mass_histogram(np.zeros(0), np.zeros(0), self.settings.fit).axes
        simulated_samples = self.events.selection.simulated_samples
        requests.add_histogram(BASELINE, axes)
        for tagger, cuts in self.cuts.items():
            for sample in simulated_samples:
                requests.add_column(sample, f"passes {tagger}", self.events.build_pass_column(tagger, cuts, sample))
            requests.add_histogram(tagger, axes, simulated_samples, factor=f"passes {tagger}")

    @np.errstate(divide="ignore", invalid="ignore")  # too few events give NaN, which the results task reports
    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        settings = self.settings
        names = [BASELINE, *self.cuts]
        workspaces = {}
        significances = {}
        gains = {}
        with show_progress("fit", len(names)) as progress_bar:
            for name in progress_bar.track(names, lambda _: 1):
                workspaces[name] = self._build_workspace(histograms, name)
                if name != BASELINE:
                    held_out = self.events.get_held_out_events(name)
                    gains[name] = measure_gains(held_out, self.cuts[name], settings.fit, settings.seed)
                    gains[name] |= find_thresholds(held_out, self.cuts[name], self.events.settings.scores[name])
                _, z_error = measure_significance(self._select_events(name), settings.fit, settings.seed)
                significances[name] = compute_sensitivity(workspaces[name], z_error, settings.luminosity)
        templates = {
            f"{sample}/mass_{name}": histograms.sum_samples(name, [sample])
            for name in names
            for sample in histograms.list_samples(name)
        }
        return FitOutput({"taggers": gains, "significance": significances}, workspaces, templates={"masses": templates})

    def _build_workspace(self, histograms: SampleHistograms, name: str) -> Workspace:
        selection = self.events.selection
        processes = selection.group_by_process(selection.list_samples("background", "minor"))
        backgrounds = {process: histograms.sum_samples(name, samples) for process, samples in processes.items()}
        signal = histograms.sum_samples(name, selection.list_samples("signal"))
        return build_mass_workspace(signal, backgrounds, self.settings.fit.min_effective_events)

    def _select_events(self, name: str) -> ScoredEvents:
        """Return the events behind the histogram `name`."""
        if name == BASELINE:
            return self.events.untagged_events
        held_out = self.events.get_held_out_events(name)
        return held_out.test.filter_events(held_out.apply_cuts(self.cuts[name]))
