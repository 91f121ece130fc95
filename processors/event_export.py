"""The rows and columns of a region's events, as Arrow tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import awkward as ak
import numpy as np
import pyarrow as pa
from coffea.processor import ProcessorABC

from higgsjet.errors import UserError
from higgsjet.processors.branch_table import EventIndexer
from higgsjet.processors.cutflow import compute_fold_factors
from higgsjet.processors.event_table import EventRows, EventTable
from higgsjet.processors.file_parts import PART_BITS
from higgsjet.processors.histograms import HistogramFiller
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.jetclass_export import build_jetclass_arrays
from higgsjet.processors.layouts.base import IDENTITY_BRANCHES
from higgsjet.processors.processor import wrap_runner_chunk
from higgsjet.processors.regions import compute_blinding_mask
from higgsjet.processors.select import skim_events
from higgsjet.processors.selection_plan import SelectionPlan

FIXED_FIELDS = (
    *(pa.field(name, pa.uint64()) for name in IDENTITY_BRANCHES),
    pa.field("sample", pa.string()),
    pa.field("weight", pa.float64()),
)
LIST_TYPE = pa.list_(pa.float64())


def _evaluate_list(table: EventTable, expression: str) -> pa.Array:
    """Return each event's list of the values of `expression`, in the order of its objects."""
    builder = table.compiler.builder
    values = table.compiler.compile_numbers(expression)
    if values.scope is None:  # as a generator's collection is in data
        return pa.nulls(len(table), LIST_TYPE)
    counts = table.get_variation_row(table.evaluate_numbers(builder.build_count(values.scope))).astype(int)
    padded = np.zeros((len(table), counts.max(initial=0)))
    for index in range(padded.shape[1]):
        entry = builder.build_entry(values, builder.build_index(values.scope, builder.build_constant(index)))
        padded[:, index] = table.get_variation_row(table.evaluate_numbers(entry))
    contents = padded[np.arange(padded.shape[1]) < counts[:, None]]
    return pa.ListArray.from_arrays(
        np.append(0, counts.cumsum()).astype(np.int32), pa.array(contents, from_pandas=True)
    )


@dataclass(frozen=True)
class SampleExport:
    """The events to take from one sample. It is pickled and sent to the workers."""

    sample: str
    filler: HistogramFiller
    region: str
    variation: str
    """A variation that the filler computes, or an empty string for the nominal one."""
    scales: Sequence[float]
    """The expected events for a generator weight of 1, in the sample's own process and then in each subprocess."""
    expressions: Mapping[str, str]
    """By the name of their field in `schema`."""
    schema: pa.Schema
    jetclass_process: str | None = None
    """The sample's process, if `schema` ends with the fields of a JetClass file."""

    def build_table(self, rows: EventRows) -> EventTable:
        return self.filler.build_table(rows, [self.variation])

    def take_selected_rows(self, rows: EventRows) -> EventRows:
        """Return the rows that pass the selection. A shard can have others, from a run with looser cuts."""
        table = self.build_table(rows)
        passes = table.evaluate_condition(table.compile_selection()).any(axis=0)
        return rows.take_rows(EventIndexer(np.flatnonzero(passes)))

    def iter_batches(self, row_groups: Iterable[EventRows]) -> Iterator[pa.Table]:
        """Yield the region's events among `row_groups`, without duplicated or blinded data."""
        for rows in row_groups:
            for block in self.build_table(rows).iter_blocks():
                passes = self.filler.regions[self.region].takes_rows(block)
                if self.filler.is_data:
                    passes = passes & ~compute_blinding_mask(block, self.filler.get_blinding(self.region))
                indices = np.flatnonzero(block.apply_variation(self.variation).get_variation_row(passes))
                if len(indices):
                    yield self._build_batch(block.take_rows(indices).apply_variation(self.variation))

    def _compute_weights(self, table: EventTable) -> np.ndarray:
        filler = self.filler
        scales = np.full(len(table), self.scales[0], float)
        for cuts, scale in reversed(list(zip(filler.subprocesses.values(), self.scales[1:], strict=True))):
            scales[table.get_variation_row(table.evaluate_cuts(cuts))] = scale
        fold_factors = compute_fold_factors(filler, table, filler.regions[self.region].list_cuts())
        return filler.compute_weights(table, self.region) * fold_factors * scales

    def _build_batch(self, table: EventTable) -> pa.Table:
        arrays = [pa.array(table.rows.columns[name]) for name in IDENTITY_BRANCHES]
        arrays += [pa.repeat(self.sample, len(table)), pa.array(self._compute_weights(table))]
        for name, expression in self.expressions.items():
            if self.schema.field(name).type == LIST_TYPE:
                arrays.append(_evaluate_list(table, expression))
            else:
                arrays.append(pa.array(np.asarray(table[expression], float), from_pandas=True))
        if self.jetclass_process:
            arrays += build_jetclass_arrays(table, self.jetclass_process, list(self.schema)[len(arrays) :])
        return pa.table(arrays, schema=self.schema)


@dataclass(frozen=True)
class ShardChunk(ChunkSpec):
    """A chunk of an input file, with the shard that a run made from it."""

    read_shard_rows: Callable[[], Iterable[EventRows]] = tuple
    """Returns the shard's rows, with their scores and their mask of duplicate events."""


class EventExportProcessor(ProcessorABC):
    """Returns a list of batches for each `ShardChunk`. It reads from the input file what the shard lacks."""

    def __init__(self, exports: Mapping[str, SampleExport], plans: Mapping[str, SelectionPlan]) -> None:
        """`plans` are the run's, with the exported columns added."""
        self.exports = exports
        self.plans = plans

    def process(self, events: ak.Array) -> list[pa.Table]:
        sample = events.metadata["dataset"]
        export = self.exports[sample]
        (stored_rows,) = events.metadata["read_shard_rows"]()
        if not stored_rows.count:
            return []
        stored_rows = export.take_selected_rows(stored_rows)
        file_rows = export.take_selected_rows(skim_events(self.plans[sample], wrap_runner_chunk(events)).rows)
        if not np.array_equal(*(rows.columns["identity"] >> PART_BITS for rows in (stored_rows, file_rows))):
            raise UserError(
                f"--columns: the shards of {sample} lack a branch, and their rows can't be matched to the "
                "file: add a histogram of each column to the config, and run it again"
            )
        rows = replace(file_rows, columns={**file_rows.columns, **stored_rows.columns})
        return list(export.iter_batches([rows]))
