"""Filling histograms from the shards, on the workers, and summing them by sample or by process."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import hist

from higgsjet.errors import UserError
from higgsjet.fits.core.systematics import ProcessKey
from higgsjet.pipeline.event_set import EventSet, ShardGroup, split_into_tasks
from higgsjet.pipeline.sample_variations import iter_with_variation_samples
from higgsjet.pipeline.selection_output import SelectedSample
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.histograms import NOMINAL, HistogramFiller, HistogramSpec
from higgsjet.progress import show_progress

FILLS_PER_SECOND = 2e8

SpecsBySample = Mapping[str, Sequence[HistogramSpec]]


class PartialHistogram(NamedTuple):
    """One histogram from some of a sample's shards, in generator weights."""

    sample: str
    subprocess: str
    """Empty for the events that stay in the sample's own process."""
    name: str
    histogram: hist.Hist


def _fill_shard_group(
    filler: HistogramFiller, specs: Sequence[HistogramSpec], shards: ShardGroup
) -> dict[tuple[str, str], hist.Hist]:
    return filler(shards.iter_rows(), specs)


def compute_rate_factors(sample: SelectedSample) -> dict[str, float]:
    """Return the factor that gives each rate-preserving variation the nominal sum of weights before any selection."""
    member_sums = sample.summary.member_sums
    for member, weight_sum in member_sums.items():
        if weight_sum <= 0:
            raise UserError(
                f"preserve_rate needs a positive sum of weights, and {member} of {sample.process} has {weight_sum:g}"
            )
    return {member: sample.summary.weight_sum / weight_sum for member, weight_sum in member_sums.items()}


def _scale_variations(histogram: hist.Hist, factors: Mapping[str, float]) -> None:
    view: Any = histogram.view(flow=True)
    for index, variation in enumerate(histogram.axes["variation"]):
        if variation in factors:
            view.value[:, index] *= factors[variation]
            view.variance[:, index] *= factors[variation] ** 2


def iter_partial_histograms(
    label: str, events: EventSet, specs: SpecsBySample, executor: Executor
) -> Iterator[PartialHistogram]:
    """Yield the histograms of each task as it ends. The caller's memory does not grow with the number of events."""
    return iter_with_variation_samples(functools.partial(_iter_task_histograms, label, executor), events, specs)


def _iter_task_histograms(
    label: str, executor: Executor, events: EventSet, specs: SpecsBySample
) -> Iterator[PartialHistogram]:
    samples = events.selection.samples
    fillers = events.fillers
    tasks = [task for name in specs if specs[name] for task in split_into_tasks(name, samples[name])]
    fill_count = sum(
        task.row_count * len(spec.regions) * (1 + spec.varied * len(fillers[task.sample].variations))
        for task in tasks
        for spec in specs[task.sample]
    )
    estimated_seconds = fill_count / FILLS_PER_SECOND + sum(task.estimated_seconds for task in tasks)
    arguments = (
        (fillers[task.sample], specs[task.sample], events.get_shard_group(task.sample, task.shard_range))
        for task in tasks
    )
    rate_factors = {name: compute_rate_factors(samples[name]) for name in specs if fillers[name].preserves_rate}
    output_directory = next(iter(samples.values())).output_directory
    with show_progress(label, sum(task.row_count for task in tasks)) as progress_bar:
        outputs = executor.map_over_directory(output_directory, _fill_shard_group, arguments, estimated_seconds)
        for task, histograms in zip(tasks, outputs, strict=True):
            while histograms:  # removing each one frees it before the next task fills its own
                (subprocess, name), histogram = histograms.popitem()
                if task.sample in rate_factors:
                    _scale_variations(histogram, rate_factors[task.sample])
                yield PartialHistogram(task.sample, subprocess, name, histogram)
            progress_bar.advance(task.row_count)


class SampleHistograms:
    """The histograms of each sample. The sums that it returns are in expected events."""

    def __init__(self, events: EventSet, specs: SpecsBySample) -> None:
        """Create every histogram of `specs`, empty."""
        self.samples = events.selection.samples
        self.systematics = events.settings.systematics
        self.histograms: dict[str, dict[tuple[str, str], hist.Hist]] = defaultdict(dict)
        """By name, and then by sample and subprocess, in generator weights."""
        for sample, sample_specs in specs.items():
            filler = events.fillers[sample]
            for spec in sample_specs:
                for subprocess in "", *filler.subprocesses:
                    self.histograms[spec.name][sample, subprocess] = filler.create_histogram(spec)

    def add_histogram(self, partial: PartialHistogram) -> None:
        self.histograms[partial.name][partial.sample, partial.subprocess] += partial.histogram

    def list_samples(self, name: str) -> list[str]:
        """Return the samples that have the histogram `name`."""
        return list(dict.fromkeys(sample for sample, _ in self.histograms[name]))

    def sum_variations(self, name: str, sample_names: Iterable[str]) -> Any:
        """Return the histogram `name`, summed over these samples and over the regions."""
        terms = [
            histogram * self.samples[sample_name].scale
            for sample_name in sample_names
            for (sample, _), histogram in self.histograms[name].items()
            if sample == sample_name
        ]
        return sum(terms[1:], terms[0])[{"region": sum}]

    def sum_samples(self, name: str, sample_names: Iterable[str]) -> hist.Hist:
        """Return the nominal histogram `name`, summed over these samples and over the regions."""
        return self.sum_variations(name, sample_names)[{"variation": NOMINAL}]

    def sum_by_process(self, name: str) -> dict[ProcessKey, hist.Hist]:
        """Return the histogram `name` of each era and process, with the up and down of every shape systematic."""
        sums: dict[ProcessKey, hist.Hist] = {}
        for (sample_name, subprocess), histogram in self.histograms[name].items():
            sample = self.samples[sample_name]
            key = sample.era, subprocess or sample.process
            scaled_histogram = histogram * sample.scale
            sums[key] = sums[key] + scaled_histogram if key in sums else scaled_histogram
        return {
            key: self.systematics.combine_variations(key, total, include_rates=False) for key, total in sums.items()
        }


def fill_histograms(label: str, events: EventSet, specs: SpecsBySample, executor: Executor) -> SampleHistograms:
    """Return the filled histograms of `specs`."""
    histograms = SampleHistograms(events, specs)
    for partial in iter_partial_histograms(label, events, specs, executor):
        histograms.add_histogram(partial)
    return histograms
