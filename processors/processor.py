"""The coffea processor of an analysis."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import awkward as ak
import hist
from coffea.processor import ProcessorABC, accumulate

from higgsjet.errors import UserError
from higgsjet.processors.columns.nanoevents import open_events
from higgsjet.processors.event_table import EventRows
from higgsjet.processors.execution.runner import OPEN_FILE_KEY
from higgsjet.processors.file_requirements import get_requirements
from higgsjet.processors.heap import raise_malloc_thresholds
from higgsjet.processors.histograms import NOMINAL, HistogramFiller, HistogramSpec
from higgsjet.processors.io.branches import map_branches_to_fields, read_from_nanoevents
from higgsjet.processors.io.metadata import InputFile, is_generated
from higgsjet.processors.io.open_file import read_chunk_entries
from higgsjet.processors.layouts import find_unusable_reason, get_layout
from higgsjet.processors.layouts.translation import PROBE_EVENT_COUNT
from higgsjet.processors.select import select_events
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shard_format import write_shard
from higgsjet.processors.skim import ALL_EVENTS, EventBatch
from higgsjet.settings import describe_unknown_name


class AnalysisProcessor(ProcessorABC):
    """Selects the events of the sample that their metadata's `dataset` names, with that sample's entry in `plans`.

    With `shard_directories`, it writes each chunk's candidates as a shard, for later tasks to histogram.
    With `fillers`, it returns `{sample: {histogram: hist.Hist}}` for `histogram_specs`, in generator weights.
    """

    def __init__(
        self,
        plans: Mapping[str, SelectionPlan],
        shard_directories: Mapping[str, Path] = {},
        fillers: Mapping[str, HistogramFiller] = {},
        histogram_specs: Sequence[HistogramSpec] = (),
    ) -> None:
        self.plans = plans
        self.shard_directories = shard_directories
        self.fillers = fillers
        self.histogram_specs = histogram_specs

    def process(self, events: ak.Array) -> dict[str, dict[str, hist.Hist]]:
        """Select one chunk of events, and return its histograms if there are `fillers`."""
        sample = events.metadata.get("dataset")
        if sample not in self.plans:
            raise UserError(
                f"a data set must be named as its sample: {describe_unknown_name('sample', sample, self.plans)}"
            )
        shard_path = self.shard_directories[sample] / events.metadata["shard_name"] if self.shard_directories else None
        if shard_path and shard_path.exists():
            return {}  # an earlier attempt wrote the shard before it failed
        if not len(events):
            return {sample: self._fill_histograms(sample, [], [0, 0, 0])}
        raise_malloc_thresholds()
        plan = self.plans[sample]
        batch = wrap_runner_chunk(events) if OPEN_FILE_KEY in events.attrs else _read_nanoevents_chunk(plan, events)
        rows, results, header = select_events(plan, batch)
        if shard_path:
            write_shard(shard_path, rows, results, header)
        if not self.fillers:
            return {}
        return {sample: self._fill_histograms(sample, [rows], header["cutflow"][ALL_EVENTS])}

    def _fill_histograms(
        self, sample: str, row_groups: list[EventRows], uncut_totals: list[float]
    ) -> dict[str, hist.Hist]:
        """Return the histogram of each spec as NAME, and those of the sample's subprocesses as NAME/SUBPROCESS.

        `uncut_totals` is the event count, Σw and Σw² before any cut. The sums are returned under `ALL_EVENTS`.
        """
        filler = self.fillers[sample]
        filled = filler(row_groups, self.histogram_specs)
        histograms = accumulate({name: histogram} for (_, name), histogram in filled.items())
        for (subprocess, name), histogram in filled.items():
            if subprocess:
                histograms[f"{name}/{subprocess}"] = histogram
        regions = self.histogram_specs[0].regions
        _, weight_sum, squared_weight_sum = uncut_totals
        histograms[ALL_EVENTS] = filler.create_histogram(HistogramSpec(ALL_EVENTS, regions, varied=False))
        for region in regions:
            histograms[ALL_EVENTS][region, NOMINAL] = (weight_sum, squared_weight_sum)
        return histograms


def wrap_runner_chunk(branches: ak.Array) -> EventBatch:
    """Return the batch of a chunk from higgsjet's runner, which has validated the file and read `branches`."""
    metadata = branches.metadata
    file = branches.attrs[OPEN_FILE_KEY]
    entry_range = metadata["start"], metadata["stop"]
    names = metadata["deferred_branches"]
    return EventBatch(
        branches,
        cache(partial(open_events, file, *entry_range)),
        metadata["is_full_event"],
        metadata["generated"],
        metadata["stored_branches"],
        lambda entries: read_chunk_entries(file, metadata["path"], names, *entry_range, entries) if names else {},
        metadata["path"],
    )


def _read_nanoevents_chunk(plan: SelectionPlan, events: ak.Array) -> EventBatch:
    """Return the batch of NanoEvents from a user's own runner. Raise `UserError` if they lack what `plan` needs."""
    fields = map_branches_to_fields(events)
    path = events.metadata.get("filename", events.metadata["dataset"])
    unusable_reason = find_unusable_reason(fields)
    if unusable_reason:
        raise UserError(f"can't use {path}: {unusable_reason}")

    def read_first_events(names: list[str]) -> dict[str, ak.Array]:
        branches = read_from_nanoevents(events, fields, names)
        return {name: branch[:PROBE_EVENT_COUNT] for name, branch in branches.items()}

    has_full_event = plan.selection.reads_particles and get_layout(fields).has_full_event(fields, read_first_events)
    file_handle = getattr(events.attrs.get("@events_factory"), "file_handle", None)
    is_generator_level = hasattr(file_handle, "classnames") and is_generated(file_handle)
    file = InputFile(path, "", 0, len(events), frozenset(fields), has_full_event, is_generator_level)
    requirements = get_requirements(plan, file)
    requirements.check_file()
    if not plan.is_data:
        file.require_branches(["genWeight"], "a sample without the role data")
    lists = requirements.branch_lists
    branches = ak.zip(read_from_nanoevents(events, fields, [*lists.scanned, *lists.deferred]), depth_limit=1)
    return EventBatch(branches, lambda: events, has_full_event, is_generator_level, lists.stored)
