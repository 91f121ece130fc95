"""A region's cutflow for each sample of a finished run: from the shards where they suffice, else from the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import awkward as ak
import numpy as np

from higgsjet.config.object_model import find_region_min_pt
from higgsjet.pipeline.event_set import EventSet, ShardGroup
from higgsjet.pipeline.finished_run import FinishedRun
from higgsjet.processors.columns.builtins import CandidateSource, Cut
from higgsjet.processors.cutflow import (
    CutflowProcessor,
    DeduplicatedChunk,
    EventNumberProcessor,
    FileCounting,
    ShardCounts,
    attach_duplicates,
    count_shard_rows,
    create_empty_counts,
)
from higgsjet.processors.deduplication import find_duplicates
from higgsjet.processors.execution.runner import iter_processor_outputs, run_processor
from higgsjet.processors.histograms import HistogramFiller
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.layouts.base import IDENTITY_BRANCHES
from higgsjet.processors.shards import read_header, write_table
from higgsjet.progress import show_progress

RowKey = tuple[Literal["selection", "region"], str]
"""The section of the config that a cut comes from, and its label."""
Rows = dict[RowKey, np.ndarray | None]
"""The event count, Σw and Σw² after each cut, or None where they would reveal blinded events."""
EVENT_NUMBERS_PER_SECOND = 5e6


@dataclass(frozen=True)
class SampleCutflow:
    rows: Rows
    corrected: np.ndarray | None
    """The sums after all cuts, with the corrections' weights."""
    visible: np.ndarray
    """The same outside the region's blinded windows."""
    is_blinded: bool = False


class _SampleCounter:
    """Decides which rows of one sample come from the shards' headers, from the input files and from the shards."""

    def __init__(self, run: FinishedRun, events: EventSet, name: str, region_name: str) -> None:
        self.run = run
        self.name = name
        self.region_name = region_name
        self.sample = events.selection.samples[name]
        self.filler = events.fillers[name]
        self.region = self.filler.regions[region_name]
        self.plan = run.config.build_selection_plan(name)
        header = read_header(self.sample.list_shards(shard_range=slice(1))[0])
        self.source = CandidateSource(header["source"])
        self.is_generated = header["generated"]
        self.cuts, self.loose_cut_count = self._list_cuts()

    def _list_cuts(self) -> tuple[dict[RowKey, Cut], int]:
        """Return the cuts that follow those of the skim's header, and how many of them are looser than the shards."""
        model = self.plan.model
        selection_cuts = model.get_selection_cuts(self.source, self.is_generated)
        threshold_cuts = model.get_threshold_cuts()
        region_cuts: list[tuple[RowKey, Cut]] = [(("region", label), cut) for label, cut in self.region.cuts.items()]
        cuts: list[tuple[RowKey, Cut]] = [(("selection", label), cut) for label, cut in selection_cuts.items()]
        if self.source != CandidateSource.STORED or not threshold_cuts:
            return dict(cuts + region_cuts), 0
        threshold = [entry for entry in cuts if entry[0][1] in threshold_cuts]
        cuts = [entry for entry in cuts if entry not in threshold]
        unavailable_columns = set(self.plan.definitions.external_columns) - set(self.filler.derived)
        for index, (_, cut) in enumerate(region_cuts):
            if self._implies_threshold(index + 1):
                return dict(cuts + region_cuts), len(cuts) + index
            if not unavailable_columns.isdisjoint(model.list_external_columns([cut.expression])):
                # Only the shards' events have a network's score, so their threshold becomes a row.
                return dict(cuts + region_cuts[:index] + threshold + region_cuts[index:]), len(cuts) + index
        return dict(cuts + region_cuts), len(cuts) + len(region_cuts)

    def _implies_threshold(self, cut_count: int) -> bool:
        """Return whether the shards have every event that passes the selection and the region's first cuts."""
        region = replace(self.region, cuts=dict(list(self.region.cuts.items())[:cut_count]))
        return (
            find_region_min_pt(self.run.config.build_base_model(self.sample.era), [region]) >= self.plan.region_min_pt
        )

    @cached_property
    def file_counting(self) -> FileCounting:
        plan = self.plan
        cuts = [] if plan.blinding else list(self.cuts.values())[: self.loose_cut_count]
        expressions = {cut.expression for cut in cuts}
        expressions.update(column.column for column in self.run.config.decorrelated.values())
        triggers = plan.cuts.triggers if self.region.triggers is None else self.region.triggers
        file_plan = replace(
            plan.nominal,
            cuts=plan.cuts.model_copy(update={"triggers": triggers}),
            weights={},
            columns={
                **plan.nominal.columns,
                **{text: key for text, key in plan.columns.items() if text in expressions},
            },
            region_min_pt=0 if cuts else plan.region_min_pt,
            tensors=None if plan.used_networks else frozenset(),
        )
        return FileCounting(file_plan, replace(self.filler, model=file_plan.model), cuts)

    @property
    def needs_files(self) -> bool:
        """Whether the shards and their headers lack some row, even if no event is duplicated."""
        has_own_triggers = self.region.triggers not in (None, self.plan.cuts.triggers)
        return has_own_triggers or bool(self.loose_cut_count and not self.plan.blinding)

    def get_skim_sums(self) -> dict[str, np.ndarray]:
        return {label: np.array(row, float) for label, row in self.sample.summary.skim_cutflow.items()}

    def combine_counts(self, file_counts: Mapping[str, Any] | None, shard_counts: ShardCounts) -> SampleCutflow:
        """Return the rows. Blinded data has none between the event cuts and the end: a difference would reveal it."""
        skim_sums = file_counts["skim"] if file_counts else self.get_skim_sums()
        rows: Rows = {
            ("selection", label): sums for label, sums in skim_sums.items() if ("selection", label) not in self.cuts
        }
        if not self.plan.blinding:
            loose_sums = file_counts["cuts"] if file_counts else ()
            rows |= zip(self.cuts, [*loose_sums, *shard_counts.cuts[len(loose_sums) :]], strict=True)
            return SampleCutflow(rows, shard_counts.corrected, shard_counts.visible)
        selected = None if self.filler.get_blinding(self.region_name) else shard_counts.visible
        if selected is None and not self.cuts and self.source == CandidateSource.STORED:  # only the blinding would cut
            rows = dict.fromkeys(rows)
        rows |= dict.fromkeys(self.cuts)
        if self.cuts:
            rows[next(reversed(self.cuts))] = selected
        return SampleCutflow(rows, selected, shard_counts.visible, is_blinded=True)


def _find_duplicate_entries(run: FinishedRun, chunks: Sequence[ChunkSpec]) -> dict[ChunkSpec, DeduplicatedChunk]:
    """Return each chunk that repeats an earlier event of `chunks`, with its mask. Only the event numbers are read."""
    if not chunks:
        return {}
    number_chunks = [
        replace(chunk, branches=IDENTITY_BRANCHES, estimated_seconds=len(chunk) / EVENT_NUMBERS_PER_SECOND)
        for chunk in chunks
    ]
    with TemporaryDirectory(prefix="higgsjet-") as directory:
        paths: list[Path] = []
        with show_progress("find duplicated events", sum(map(len, chunks))) as progress_bar:
            for outputs in iter_processor_outputs(
                EventNumberProcessor(), number_chunks, run.executor, progress_bar.advance
            ):
                for numbers in outputs:
                    paths.append(Path(directory, f"{len(paths)}.parquet"))
                    write_table(paths[-1], ak.Array(numbers))
        duplicates_by_index = find_duplicates(paths, [0] * len(paths), Path(directory))
        return {chunks[index]: attach_duplicates(chunks[index], rows["row"]) for index, rows in duplicates_by_index}


def _count_file_events(run: FinishedRun, counters: Mapping[str, _SampleCounter]) -> dict[str, Any]:
    """Return the output of `CutflowProcessor` for each sample whose shards don't suffice."""
    chunks_by_sample = {
        name: run.plan_chunks(counter.sample, name, counter.file_counting.plan)
        for name, counter in counters.items()
        if counter.needs_files or counter.plan.is_data
    }
    data_chunks = [
        chunk for name, chunks in chunks_by_sample.items() if counters[name].plan.is_data for chunk in chunks
    ]
    deduplicated_chunks = _find_duplicate_entries(run, data_chunks)
    samples_with_duplicates = {chunk.sample for chunk in deduplicated_chunks}
    names = [name for name in chunks_by_sample if counters[name].needs_files or name in samples_with_duplicates]
    chunks: list[ChunkSpec] = [
        deduplicated_chunks.get(chunk) or attach_duplicates(chunk, None)
        for name in names
        for chunk in chunks_by_sample[name]
    ]
    if not chunks:
        return {}
    countings = {name: counters[name].file_counting for name in names}
    run.executor.register_input_files(path for counting in countings.values() for path in counting.plan.files)
    with show_progress("count in the input files", sum(map(len, chunks))) as progress_bar:
        outputs = run_processor(CutflowProcessor(countings), chunks, run.executor, progress_bar.advance)
    for name in set(names) - outputs.keys():  # each of its events is in an earlier sample
        skim_sums = dict.fromkeys(counters[name].get_skim_sums(), np.zeros(3))
        outputs[name] = {"skim": skim_sums, "cuts": np.zeros((len(countings[name].cuts), 3))}
    return dict(outputs)


def _count_shard_group(filler: HistogramFiller, region: str, cuts: Sequence[Cut], shards: ShardGroup) -> ShardCounts:
    return count_shard_rows(filler, region, cuts, shards.iter_rows())


def count_sample_cutflows(
    run: FinishedRun, events: EventSet, region: str, sample_names: Sequence[str]
) -> dict[str, SampleCutflow]:
    """Return the cutflow of each of `sample_names` that has events, in generator weights."""
    counters = {
        name: _SampleCounter(run, events, name, region)
        for name in sample_names
        if events.selection.samples[name].summary.shards
    }
    file_counts = _count_file_events(run, counters)
    arguments = {name: (counter.filler, region, list(counter.cuts.values())) for name, counter in counters.items()}
    shard_counts = {name: create_empty_counts(len(counter.cuts)) for name, counter in counters.items()}
    for name, counts in run.map_over_shards("count in the shards", events, _count_shard_group, arguments):
        shard_counts[name] += counts
    return {
        name: counter.combine_counts(file_counts.get(name), shard_counts[name]) for name, counter in counters.items()
    }
