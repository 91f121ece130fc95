"""Counting the events after each cut of a region, in the shards and in the input files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from higgsjet.analysis.selections.cutflow import accumulate_masks
from higgsjet.processors.columns.builtins import CandidateSource, Cut
from higgsjet.processors.event_table import EventRows, EventTable
from higgsjet.processors.histograms import TEST_FRACTION_SCALE, HistogramFiller
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.processor import wrap_runner_chunk
from higgsjet.processors.regions import compute_blinding_mask
from higgsjet.processors.select import skim_events
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.skim import ChunkScan, EventBatch, read_event_numbers, sum_weights


@dataclass(frozen=True)
class ShardCounts:
    """The event count, Σw and Σw² of some shards, each along the last axis."""

    cuts: np.ndarray
    """After each cut, in generator weights."""
    corrected: np.ndarray
    """After all cuts, with the corrections' weights."""
    visible: np.ndarray
    """The same outside the region's blinded windows."""

    def __add__(self, other: "ShardCounts") -> "ShardCounts":
        return ShardCounts(self.cuts + other.cuts, self.corrected + other.corrected, self.visible + other.visible)


def create_empty_counts(cut_count: int) -> ShardCounts:
    return ShardCounts(np.zeros((cut_count, 3)), np.zeros(3), np.zeros(3))


def compute_fold_factors(filler: HistogramFiller, table: EventTable, cuts: Iterable[Cut]) -> np.ndarray:
    """Return the factor by which a network's test events stand for all, if `cuts` use a network without `k_fold`."""
    if filler.uses_single_fold(cut.expression for cut in cuts):
        return table[TEST_FRACTION_SCALE]
    return np.ones(len(table))


def _count_cuts(filler: HistogramFiller, table: EventTable, passes: np.ndarray, cuts: Sequence[Cut]) -> np.ndarray:
    """Return the sums of the rows in the mask `passes` after each of `cuts`."""
    passes = passes & table.evaluate_condition(table.compile_selection([]))[0]
    sums = np.zeros((len(cuts), 3))
    for index, cut in enumerate(cuts):
        passes = passes & table.evaluate_cuts([cut])[0]
        weights = table["genWeight"] * compute_fold_factors(filler, table, cuts[: index + 1])
        sums[index] = sum_weights(weights[passes])
    return sums


def count_shard_rows(
    filler: HistogramFiller, region_name: str, cuts: Sequence[Cut], row_groups: Iterable[EventRows]
) -> ShardCounts:
    """Return the sums of the rows that pass the region's triggers, with each event of data once."""
    region = filler.regions[region_name]
    counts = create_empty_counts(len(cuts))
    for rows in row_groups:
        for table in filler.build_table(rows, ()).iter_blocks():
            passes = region.remove_duplicates(table, region.compute_trigger_mask(table))
            is_selected = region.takes_rows(table)[0]
            is_visible = is_selected & ~compute_blinding_mask(table, filler.get_blinding(region_name))[0]
            weights = filler.compute_weights(table, region_name)
            weights = weights * compute_fold_factors(filler, table, region.list_cuts())
            counts += ShardCounts(
                _count_cuts(filler, table, passes, cuts),
                np.array(sum_weights(weights[is_selected])),
                np.array(sum_weights(weights[is_visible])),
            )
    return counts


@dataclass(frozen=True)
class DeduplicatedChunk(ChunkSpec):
    duplicate_bits: bytes = b""
    """The result of `numpy.packbits` for the mask of the entries that repeat an earlier event. It is empty for none."""


@dataclass(frozen=True)
class FileCounting:
    """What to count in one sample's input files."""

    plan: SelectionPlan
    """The plan with the region's triggers, and with only the columns that `cuts` need."""
    filler: HistogramFiller
    cuts: Sequence[Cut]
    """The cuts that follow the event cuts, and are looser than the shards."""


def _remove_duplicates(batch: EventBatch, duplicate_bits: bytes) -> EventBatch:
    is_duplicate = np.unpackbits(np.frombuffer(duplicate_bits, np.uint8), count=len(batch.branches))
    entries = np.flatnonzero(is_duplicate == 0)
    return batch._replace(
        branches=ak.to_packed(batch.branches[entries]),
        events=lambda: batch.events()[entries],
        read_entries=lambda indices: batch.read_entries(entries[indices]),
    )


class CutflowProcessor(ProcessorABC):
    """Returns `{sample: {"skim": {label: sums}, "cuts": sums}}` for each `DeduplicatedChunk`."""

    def __init__(self, countings: Mapping[str, FileCounting]) -> None:
        self.countings = countings

    def process(self, events: ak.Array) -> dict[str, Any]:
        sample = events.metadata["dataset"]
        counting = self.countings[sample]
        plan = counting.plan
        batch = wrap_runner_chunk(events)
        if events.metadata["duplicate_bits"]:
            batch = _remove_duplicates(batch, events.metadata["duplicate_bits"])
        if not len(batch.branches):
            return {}
        cut_sums = np.zeros((len(counting.cuts), 3))
        is_measured = plan.get_source(frozenset(batch.branches.fields)) != CandidateSource.STORED
        if counting.cuts or (is_measured and not plan.blinding):
            rows, header = skim_events(plan, batch, min_pt=0)
            skim_sums = header["skim_cutflow"]
            for table in counting.filler.build_table(rows, ()).iter_blocks():
                cut_sums += _count_cuts(counting.filler, table, np.ones(len(table), bool), counting.cuts)
        else:
            scan = ChunkScan(plan, batch)
            masks = accumulate_masks(scan.cuts)
            skim_sums = {label: sum_weights(scan.weights["genWeight"][mask]) for label, mask in masks.items()}
        return {sample: {"skim": {label: np.array(sums) for label, sums in skim_sums.items()}, "cuts": cut_sums}}


class EventNumberProcessor(ProcessorABC):
    """Returns a list with one entry: the columns `identity` and `event` of all the chunk's events."""

    def process(self, events: ak.Array) -> list[dict[str, np.ndarray]]:
        numbers = read_event_numbers(events)
        return [{name: numbers[name] for name in ("identity", "event")}]


def attach_duplicates(chunk: ChunkSpec, duplicate_entries: np.ndarray | None) -> DeduplicatedChunk:
    """Return `chunk` with a mask of its `duplicate_entries`, which count from its start."""
    result = DeduplicatedChunk(**vars(chunk))
    if duplicate_entries is None:
        return result
    is_duplicate = np.zeros(len(chunk), bool)
    is_duplicate[duplicate_entries] = True
    return replace(result, duplicate_bits=np.packbits(is_duplicate).tobytes())
