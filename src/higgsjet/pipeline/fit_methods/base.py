"""The interface of a fit method, and the task that runs one."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import hist
from pydantic_core import to_json

from higgsjet.errors import InsufficientEventsError
from higgsjet.files import write_templates, write_text
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.core.root_histograms import write_histogram_stacks, write_histograms
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.pipeline.event_set import EventSet
from higgsjet.pipeline.histogramming import SampleHistograms, fill_histograms
from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.histograms import DerivedColumn, HistogramSpec

if TYPE_CHECKING:
    from higgsjet.config import Config
    from higgsjet.fits.core.combine import Datacard

SettingsT = TypeVar("SettingsT")


class HistogramRequests:
    """The histograms that a fit method asks for, and the columns that it derives for them."""

    def __init__(self, events: TaggedEvents) -> None:
        self.all_samples = list(events.selection.samples)
        self.signal_regions = events.settings.signal_regions
        self.specs: dict[str, list[HistogramSpec]] = {name: [] for name in self.all_samples}
        self.control_specs: dict[str, list[HistogramSpec]] = defaultdict(list)
        """The histograms of the data that fail the b-tag, by sample. Their names must differ from those of `specs`."""
        self.columns: dict[str, dict[str, DerivedColumn]] = defaultdict(dict)

    def add_column(self, sample: str, name: str, function: DerivedColumn) -> None:
        """Give `sample` a column that the workers compute from its other columns."""
        self.columns[sample][name] = function

    def add_histogram(
        self, name: str, axes: Sequence[Any] = (), samples: Iterable[str] | None = None, **options: Any
    ) -> None:
        """Request a histogram with `axes`, each named after its column, for `samples` or else for every sample.

        By default it is the nominal one in the signal regions, where an event enters only the first region that
        contains it. `options` are further fields of `HistogramSpec`.
        """
        defaults: dict[str, Any] = {
            "regions": self.signal_regions,
            "exclusive_regions": self.signal_regions,
            "varied": False,
        }
        spec = HistogramSpec(name, axes=tuple(axes), **defaults | options)
        for sample in self.all_samples if samples is None else samples:
            self.specs[sample].append(spec)


@dataclass(frozen=True)
class FitOutput:
    results: Mapping[str, Any]
    """A part of `results.json`. A method without a field of its own in `Results` uses `{"fits": {NAME: ...}}`."""
    workspaces: Mapping[str, Workspace] = field(default_factory=dict)
    """Written as `workspaces/NAME.json`."""
    datacards: Mapping[str, "Datacard"] = field(default_factory=dict)
    """Written as `combine/NAME.txt`, with their shapes."""
    templates: Mapping[str, dict[str, hist.Hist]] = field(default_factory=dict)
    """Written as `templates/NAME.zip`, and added to `histograms.root`."""
    root_files: Mapping[str, dict[str, hist.Hist]] = field(default_factory=dict)
    """Written as `NAME.root`."""
    text_files: Mapping[str, str] = field(default_factory=dict)
    """By their paths in the output directory."""


class FitMethod(ABC, Generic[SettingsT]):
    """One kind of fit. It defines its histograms, and then builds its models from them and runs its inference."""

    def __init__(self, settings: SettingsT, events: TaggedEvents, runner: TaskRunner = IN_PROCESS) -> None:
        self.settings = settings
        self.events = events
        self.runner = runner
        """Runs toys, scan points and impacts as tasks of the run's executor."""

    @staticmethod
    @abstractmethod
    def resolve_settings(config: "Config") -> SettingsT | None:
        """Return all that the fit needs from `config`, or None if the run does not have this fit."""

    @staticmethod
    def list_expected_outputs(config: "Config") -> list[str]:
        """Return files that the fit will write, so that a user's file at one of their paths stops the run early."""
        return []

    @abstractmethod
    def define_histograms(self, requests: HistogramRequests) -> None:
        """Add the fit's histograms and derived columns to `requests`."""

    @abstractmethod
    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        """Return the results and the files for the filled `histograms`."""

    def handle_insufficient_events(self, error: InsufficientEventsError) -> FitOutput:
        """Return the output for a run whose simulated events cannot support the fit. By default it is an error."""
        raise error


@dataclass(frozen=True)
class FitTaskSettings:
    name: str
    method: type[FitMethod]
    method_settings: Any


def run_fit_method(
    context: TaskContext, settings: FitTaskSettings, events: TaggedEvents, control_events: EventSet | None = None
) -> dict[str, Any]:
    """Fill a method's histograms, run its fit, write its files, and return its part of the results.

    `control_events` are the data that fail the b-tag, which a search takes as its control sample for the ridge.
    """
    method = settings.method(settings.method_settings, events, TaskRunner(context.executor))
    try:
        requests = HistogramRequests(events)
        method.define_histograms(requests)
        event_set = events.events.add_sample_columns(requests.columns)
        histograms = fill_histograms(
            f"histogram for the {settings.name} fit", event_set, requests.specs, context.executor
        )
        if control_events and requests.control_specs:
            control_set = control_events.add_sample_columns(requests.columns)
            label = "histogram the ridge's control sample"
            histograms.histograms |= fill_histograms(
                label, control_set, requests.control_specs, context.executor
            ).histograms
        output = method.run_fit(histograms)
    except InsufficientEventsError as error:
        output = method.handle_insufficient_events(error)
    _write_files(context, output)
    return dict(output.results)


def _write_files(context: TaskContext, output: FitOutput) -> None:
    for name, workspace in output.workspaces.items():
        write_text(context.reserve_output(f"workspaces/{name}.json"), to_json(workspace).decode())
    for name, datacard in output.datacards.items():
        write_text(context.reserve_output(f"combine/{name}.txt"), datacard.text)
        write_histogram_stacks(context.reserve_output(f"combine/{datacard.shapes_file}"), datacard.histograms)
    for path, text in output.text_files.items():
        write_text(context.reserve_output(path), text)
    for name, histograms in output.templates.items():
        write_templates(context.reserve_output(f"templates/{name}.zip"), histograms)
    for name, histograms in output.root_files.items():
        write_histograms(context.reserve_output(f"{name}.root"), histograms)
