"""The scan: the model of the search or of the template fit, with each of several signals in turn."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from higgsjet.config import Config
from higgsjet.config.fit_queries import expand_processes, get_blinded_windows
from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.scan.records import PointResult, ScanResult
from higgsjet.fits.scan.settings import ScanSettings, format_point, get_file_stem
from higgsjet.pipeline.fit_methods.base import FitMethod, FitOutput, HistogramRequests
from higgsjet.pipeline.fit_methods.search import BandSearch, BandSearchSettings, get_search_class
from higgsjet.pipeline.fit_methods.template_fit import TemplateFit, TemplateFitTaskSettings
from higgsjet.pipeline.histogramming import SampleHistograms
from higgsjet.pipeline.resolve.scan import SampleRate, resolve_sample_rate
from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.progress import show_progress
from higgsjet.search_results import BLINDED_DATA_SOURCE, DATA_SOURCE

if TYPE_CHECKING:
    from higgsjet.fits.scan.point import PointModel

log = logging.getLogger(__name__)

SIGNAL_YIELD = "yield for the scan"
VISIBLE_SIGNAL_YIELD = "visible yield for the scan"
MAX_VISIBLE_FRACTION = 0.5
"""A note says so if blinding leaves more of a point's signal in the data."""
SEARCH_SECONDS_PER_POINT = 3.0
TEMPLATE_SECONDS_PER_POINT = 0.5


@dataclass(frozen=True)
class ScanTaskSettings:
    scan: ScanSettings
    model: BandSearchSettings | TemplateFitTaskSettings
    signals: Mapping[float, Sequence[str]]
    """The processes of each point, with their subprocesses."""
    rates: Mapping[str, SampleRate]
    """By sample of the points."""
    has_data: bool
    """For a template fit, whether every region and era has data."""
    is_blinded: bool


class _PointBuilders(NamedTuple):
    by_value: dict[float, Callable[[], "PointModel"]]
    """For each point, a function that builds its model on a worker."""
    seconds_per_point: float


class HypothesisScan(FitMethod[ScanTaskSettings]):
    @staticmethod
    def resolve_settings(config: Config) -> ScanTaskSettings | None:
        scan = config.scan
        if not scan:
            return None
        model: BandSearchSettings | TemplateFitTaskSettings | None
        model = None if scan.fit == "template_fit" else BandSearch.resolve_settings(config)
        if model:
            search = model.search.model_copy(update={"strengths": {}, "cross_sections": None})
            model = replace(model, search=search, eft=None, binned_signals=())
            has_data = bool(config.list_samples("data"))
            is_blinded = model.metadata.blinded is not None
        else:
            model = TemplateFit.resolve_settings(config)
            assert model
            has_data = set(product(model.specs, model.luminosities)) <= set(model.data_categories)
            is_blinded = any(get_blinded_windows(config, region) for region in model.specs)
        samples = [name for name in config.list_samples("signal") if config.get_process(name) in scan.processes]
        return ScanTaskSettings(
            scan=scan,
            model=model,
            signals={
                value: [name for process in processes for name in expand_processes(config, process)]
                for value, processes in scan.points.items()
            },
            rates={name: resolve_sample_rate(config, name) for name in samples},
            has_data=has_data,
            is_blinded=is_blinded and bool(config.list_samples("data")),
        )

    @staticmethod
    def list_expected_outputs(config: Config) -> list[str]:
        stems = map(get_file_stem, config.scan.points if config.scan else ())
        return [path for stem in stems for path in (f"workspaces/{stem}.json", f"combine/{stem}.txt")]

    @cached_property
    def method(self) -> BandSearch | TemplateFit:
        """The fit whose histograms the points share. A search fills them only for the primary tagger."""
        model = self.settings.model
        if isinstance(model, TemplateFitTaskSettings):
            return TemplateFit(model, self.events, self.runner)
        tagger_settings = self.events.settings
        primary_tagger = self.events.taggers[0]
        tagger_settings = replace(tagger_settings, scores={primary_tagger: tagger_settings.scores[primary_tagger]})
        return BandSearch(model, TaggedEvents(self.events.events, tagger_settings), self.runner)

    @cached_property
    def luminosities(self) -> dict[str, float]:
        """The luminosity of each fitted era, in fb⁻¹."""
        model = self.settings.model
        if isinstance(model, TemplateFitTaskSettings):
            return model.luminosities
        return {era: model.luminosities[era] for _, era in model.categories}

    def define_histograms(self, requests: HistogramRequests) -> None:
        """Request the fit's histograms and, while blinded, each signal's yield with and without the blinded events."""
        self.method.define_histograms(requests)
        if self.settings.is_blinded:
            requests.add_histogram(SIGNAL_YIELD, samples=self.settings.rates)
            requests.add_histogram(VISIBLE_SIGNAL_YIELD, samples=self.settings.rates, sidebands=True)

    def _prepare_points(self, histograms: SampleHistograms) -> _PointBuilders:
        from higgsjet.fits.scan.search_point import build_search_point, select_point_templates
        from higgsjet.fits.scan.template_point import build_template_point

        method = self.method
        builders: dict[float, Callable[[], PointModel]] = {}
        if isinstance(method, TemplateFit):
            inputs = method.collect_inputs(histograms)
            for value, signals in self.settings.signals.items():
                builders[value] = partial(build_template_point, inputs.select_signal(signals))
            return _PointBuilders(builders, TEMPLATE_SECONDS_PER_POINT)
        model = method.settings
        templates = method.collect_tagger_templates(histograms, method.primary_tagger)
        for value, signals in self.settings.signals.items():
            builders[value] = partial(
                build_search_point,
                get_search_class(model.search),
                method.primary_tagger,
                select_point_templates(templates, model.metadata, signals),
                model.metadata,
                model.search,
                model.seed,
            )
        return _PointBuilders(builders, SEARCH_SECONDS_PER_POINT)

    def _list_samples(self, value: float) -> list[str]:
        """Return the samples of the point `value` in the fitted eras."""
        processes = self.settings.scan.points[value]
        samples = self.events.selection.samples
        return [
            name
            for name in self.settings.rates
            if samples[name].process in processes and samples[name].era in self.luminosities
        ]

    def _compute_cross_section(self, value: float) -> float:
        """Return the σ × B in pb that μ = 1 stands for. Over several eras it is the mean, weighted by luminosity."""
        if value in self.settings.scan.cross_sections:
            return self.settings.scan.cross_sections[value]
        sums_by_era: dict[str, float] = defaultdict(float)
        for name in self._list_samples(value):
            sample = self.events.selection.samples[name]
            sums_by_era[sample.era] += self.settings.rates[name].compute_cross_section(sample)
        event_count = sum(self.luminosities[era] * cross_section for era, cross_section in sums_by_era.items())
        return event_count / sum(self.luminosities.values())

    def _iter_notes(self, points: Sequence[PointResult], histograms: SampleHistograms) -> Iterator[str]:
        scan = self.settings.scan

        def format_points(values: Sequence[float]) -> str:
            return f"{scan.parameter} = {', '.join(map(format_point, values))}"

        def sum_yields(name: str, value: float) -> float:
            total: Any = histograms.sum_samples(name, self._list_samples(value))
            return total.value

        values = [point.value for point in points]
        if self.settings.is_blinded:
            visible_values = [
                value
                for value in values
                if self._list_samples(value)
                and sum_yields(VISIBLE_SIGNAL_YIELD, value) > MAX_VISIBLE_FRACTION * sum_yields(SIGNAL_YIELD, value)
            ]
            if visible_values:
                yield (
                    f"blinding does not hide most of the signal at {format_points(visible_values)}: the scan gives no "
                    "observed result, but other fits and plots show that data. To hide it, widen collisions.window"
                    " or the regions' blind"
                )
        fiducial_values = [
            value
            for value in values
            if value not in scan.cross_sections
            and any(self.settings.rates[name].is_fiducial for name in self._list_samples(value))
        ]
        if fiducial_values:
            yield (
                f"at {format_points(fiducial_values)}, σ × B is that of the simulated events, after the generator's "
                "cuts and filter: give scan.cross_sections for another definition"
            )
        for point in points:
            for warning in point.warnings:
                yield f"at {format_points([point.value])}, {warning}"

    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        from higgsjet.fits.scan.hypothesis_scan import run_scan
        from higgsjet.fits.scan.point import PointJob

        settings = self.settings
        scan = settings.scan
        builders = self._prepare_points(histograms)
        jobs = []
        for value, processes in scan.points.items():
            point = PointResult(
                value=value, processes=list(processes), cross_section=self._compute_cross_section(value)
            )
            jobs.append(PointJob(point, builders.by_value[value]))
        with show_progress(f"scan {scan.parameter}", len(jobs)) as progress_bar:
            output = run_scan(jobs, builders.seconds_per_point, self.runner)
            progress_bar.advance(len(jobs))
        source = BLINDED_DATA_SOURCE if settings.is_blinded else DATA_SOURCE
        result = ScanResult(
            parameter=scan.parameter,
            axis_label=scan.axis_label,
            fit="search" if isinstance(self.method, BandSearch) else "template_fit",
            source=source if settings.has_data or settings.is_blinded else None,
            eras=list(self.luminosities),
            points=output.points,
            excess=output.excess,
            notes=list(self._iter_notes(output.points, histograms)),
        )
        for note in result.notes:
            log.warning("scan: %s", note)
        return FitOutput({"fits": {"scan": result}}, output.workspaces, output.datacards)

    def handle_insufficient_events(self, error: InsufficientEventsError) -> FitOutput:
        """Leave the scan out if the search is not required. The search's own note gives the reason."""
        model = self.settings.model
        if isinstance(model, TemplateFitTaskSettings) or model.search.required:
            raise error
        return FitOutput({"notes": ["the scan is left out, with the search"]})
