"""The selected events with their scores, regions and variations: all that histograms are filled from."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.analysis.identity import compute_identity_hash
from higgsjet.errors import UserError
from higgsjet.fits.core.systematics import Systematics
from higgsjet.models.cross_validation import get_validation_column
from higgsjet.pipeline.selection_output import SelectedSample, SelectionOutput
from higgsjet.processors.arrow_arrays import build_arrow_array
from higgsjet.processors.columns.names import get_canonical_name
from higgsjet.processors.corrections.b_tag import EfficiencyMap
from higgsjet.processors.event_table import Columns, DerivedColumn, EventRows, EventTable
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.histograms import HistogramFiller
from higgsjet.processors.regions import DUPLICATE_MASK
from higgsjet.processors.shard_format import iter_row_groups
from higgsjet.processors.shards import read_shard

BASE_COLUMNS = ("pt", "eta", "msd", "rho")
"""The columns that `SimulatedCandidates` always has, beside the stored ones."""

ROWS_PER_TASK = 100_000
SHARDS_PER_TASK = 200
ROWS_PER_SECOND = 1e6
"""A rough rate of evaluating cuts on shards, which decides whether starting workers pays."""
SECONDS_PER_SHARD = 0.002
MAX_SIMULATED_CANDIDATES = 2_000_000
"""The default number of rows above which `SimulatedCandidates` is a random subsample."""

T = TypeVar("T")
log = logging.getLogger(__name__)

Coefficients = Mapping[str, Sequence[Sequence[float]]]
"""The polynomial coefficients of each decorrelated column's threshold."""
EfficiencyMaps = Mapping[str, Mapping[str, EfficiencyMap]]
"""By sample, and then by the name of a b-tag weight."""


class ShardTask(NamedTuple):
    sample: str
    shard_range: slice
    row_count: int

    @property
    def estimated_seconds(self) -> float:
        """The time to read the shards, and to evaluate the nominal selection."""
        return self.row_count / ROWS_PER_SECOND + (self.shard_range.stop - self.shard_range.start) * SECONDS_PER_SHARD


def split_into_tasks(name: str, sample: SelectedSample) -> Iterator[ShardTask]:
    """Yield groups of consecutive shards that fit into a worker's memory. They don't depend on the cluster."""
    row_counts = sample.summary.shard_row_counts
    start = 0
    row_count = 0
    for stop, shard_row_count in enumerate(row_counts, 1):
        row_count += shard_row_count
        if stop == len(row_counts) or row_count >= ROWS_PER_TASK or stop - start >= SHARDS_PER_TASK:
            yield ShardTask(name, slice(start, stop), row_count)
            start = stop
            row_count = 0


@dataclass(frozen=True)
class ShardGroup:
    """Consecutive shards of one sample, with the files that have a row for each of their rows."""

    shards: list[Path]
    score_files: dict[str, list[Path]]
    duplicate_masks: list[Path | None]
    row_counts: list[int]

    def _iter_added_tables(self) -> Iterator[list[pa.Table]]:
        """Yield, for each shard, its scores and any mask of duplicate events."""
        for index, (row_count, mask_path) in enumerate(zip(self.row_counts, self.duplicate_masks, strict=True)):
            tables = [
                read_shard(paths[index]).rename_columns({"test": network, "validation": get_validation_column(network)})
                for network, paths in self.score_files.items()
            ]
            if mask_path:
                tables.append(read_shard(mask_path))
            elif any(self.duplicate_masks):
                tables.append(pa.table({DUPLICATE_MASK: build_arrow_array(np.zeros(row_count, np.uint64))}))
            yield tables

    def iter_rows(self) -> Iterator[EventRows]:
        """Yield the shards' rows in order, without their tensors."""
        return iter_row_groups(self.shards, self._iter_added_tables())

    def iter_tables(self, filler: HistogramFiller, variations: Collection[str] | None = None) -> Iterator[EventTable]:
        """Yield tables of the shards' rows in order, under the nominal corrections and `variations`, or under all."""
        for rows in self.iter_rows():
            yield from filler.build_table(rows, variations).iter_blocks()


class NominalColumns:
    """Some nominal columns of a sample's rows, and those that `derived` computes from them."""

    def __init__(self, columns: Mapping[str, np.ndarray], derived: Mapping[str, DerivedColumn]) -> None:
        self.columns = dict(columns)
        self.derived = derived

    def __len__(self) -> int:
        return len(self.columns["identity"])

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.derived and name not in self.columns:
            self.columns[name] = self.derived[name](self)
        name = name if name in self.columns else get_canonical_name(name)
        if name not in self.columns:
            raise UserError(f"the candidates have no column {name}")
        return self.columns[name]


@dataclass(frozen=True)
class SimulatedCandidates:
    """A few columns of simulated samples, end to end, in the calling process. Data is never read in this way."""

    tables: dict[str, NominalColumns]
    """By sample."""
    weights: np.ndarray
    """In expected events, and 0 outside the requested regions. In a subsample they stand for all events."""
    sample_indices: np.ndarray
    """Each row's index in `tables`."""
    signal_samples: Collection[str]
    shard_row_mask: np.ndarray
    """Which rows of the samples' shards these are."""

    def __getitem__(self, column: str) -> np.ndarray:
        return np.concatenate([table[column] for table in self.tables.values()] or [np.zeros(0)])

    @property
    def is_signal(self) -> np.ndarray:
        return self.mask_samples(self.signal_samples)

    def mask_samples(self, sample_names: Collection[str]) -> np.ndarray:
        """Return which rows belong to one of `sample_names`."""
        return np.isin(self.sample_indices, [index for index, name in enumerate(self.tables) if name in sample_names])


def _evaluate_polynomial(variable: np.ndarray, coefficients: Sequence[np.ndarray | float]) -> np.ndarray:
    """Return the polynomial by Horner's rule. NumPy's own allocates an array for every term."""
    result = np.empty_like(variable)
    result[:] = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result *= variable
        result += coefficient
    return result


def _subtract_threshold(column: str, coefficients: Sequence[Sequence[float]], rows: Columns) -> np.ndarray:
    rho = np.asarray(rows["rho"], float)
    factors = [_evaluate_polynomial(rho, terms) for terms in zip(*coefficients, strict=True)]
    with np.errstate(divide="ignore", invalid="ignore"):
        return rows[column] - _evaluate_polynomial(np.log(rows["pt"]), factors)


def compute_union_weights(filler: HistogramFiller, table: EventTable, regions: Sequence[str]) -> np.ndarray:
    """Return each row's weight in the first of `regions` in which it is not 0."""
    weights = np.zeros(len(table))
    for region in regions:
        weights = np.where(weights != 0, weights, filler.compute_weights(table, region))
    return weights


def add_columns(filler: HistogramFiller, columns: Mapping[str, DerivedColumn]) -> HistogramFiller:
    """Return a copy of `filler` with these further derived columns."""
    return replace(filler, derived={**filler.derived, **columns})


@dataclass(frozen=True)
class EventSettings:
    fillers: Mapping[str, HistogramFiller]
    """By sample, without the decorrelated columns and the b-tag efficiencies."""
    systematics: Systematics
    decorrelated_inputs: Mapping[str, str]
    """The expression behind each decorrelated column."""

    def build_fillers(
        self, coefficients: Coefficients, efficiency_maps: EfficiencyMaps | None = None
    ) -> dict[str, HistogramFiller]:
        """Return each sample's filler, with the decorrelated columns that have `coefficients`, and its maps."""
        columns: dict[str, DerivedColumn] = {
            name: partial(_subtract_threshold, self.decorrelated_inputs[name], rows)
            for name, rows in coefficients.items()
        }
        return {
            name: replace(add_columns(filler, columns), efficiency_maps=(efficiency_maps or {}).get(name, {}))
            for name, filler in self.fillers.items()
        }


@dataclass(frozen=True)
class EventSet:
    selection: SelectionOutput
    settings: EventSettings
    fillers: Mapping[str, HistogramFiller]
    """By sample."""
    score_directories: Mapping[str, Path] = field(default_factory=dict)
    """By network."""
    executor: Executor = field(default_factory=partial(Executor, workers=1))

    def add_sample_columns(self, columns: Mapping[str, Mapping[str, DerivedColumn]]) -> Self:
        """Return a copy in which each sample has its further derived `columns`."""
        fillers = {name: add_columns(filler, columns.get(name, {})) for name, filler in self.fillers.items()}
        return replace(self, fillers=fillers)

    def get_shard_group(self, sample_name: str, shard_range: slice = slice(None)) -> ShardGroup:
        """Return the files behind the rows of these shards of a sample."""
        sample = self.selection.samples[sample_name]
        score_files = {
            network: sample.list_shards(directory, shard_range) for network, directory in self.score_directories.items()
        }
        return ShardGroup(
            sample.list_shards(shard_range=shard_range),
            score_files,
            sample.duplicate_masks[shard_range],
            sample.summary.shard_row_counts[shard_range],
        )

    def map_shard_groups(
        self, function: Callable[..., T], arguments_by_sample: Mapping[str, tuple[Any, ...]]
    ) -> Iterator[tuple[str, T]]:
        """Yield a sample's name and `function(filler, shard_group, *arguments)` for all its shards, in order.

        The calls run on the workers, unless they are little work.
        """
        samples = self.selection.samples
        tasks = [task for name in arguments_by_sample for task in split_into_tasks(name, samples[name])]
        if not tasks:
            return
        calls = {name: (self.fillers[name], arguments) for name, arguments in arguments_by_sample.items()}
        results = self.executor.map_short_calls(
            samples[tasks[0].sample].output_directory,
            partial(_call_for_sample, function, calls),
            [(task.sample, self.get_shard_group(task.sample, task.shard_range)) for task in tasks],
            sum(task.estimated_seconds for task in tasks),
        )
        yield from zip([task.sample for task in tasks], results, strict=True)

    def _iter_shard_rows(self, sample_name: str) -> Iterator[EventRows]:
        for index in range(len(self.selection.samples[sample_name].summary.shards)):
            yield from self.get_shard_group(sample_name, slice(index, index + 1)).iter_rows()

    def iter_nominal_tables(self, sample_name: str) -> Iterator[EventTable]:
        """Yield the nominal table of each shard of a sample, in this process."""
        return (self.fillers[sample_name].build_table(rows, ()) for rows in self._iter_shard_rows(sample_name))

    def read_simulated_candidates(
        self,
        regions: Collection[str],
        columns: Collection[str] = (),
        sample_names: Collection[str] | None = None,
        max_rows: int | None = None,
    ) -> SimulatedCandidates:
        """Return `columns` and the scores of the simulated samples, weighted for the union of `regions`.

        The rows are those that pass the selection under some variation, however many more a shard holds. Of more than
        about `max_rows`, the largest samples give a subsample that depends only on the events' numbers.
        """
        samples = {name: self.selection.samples[name] for name in sample_names or self.selection.simulated_samples}
        counts = {name: sum(sample.summary.shard_selected_counts) for name, sample in samples.items()}
        fractions = _choose_sampling_fractions(counts, max_rows or MAX_SIMULATED_CANDIDATES)
        if min(fractions.values(), default=1) < 1:
            kept_count = sum(fractions[name] * counts[name] for name in samples)
            log.info("taking a random %.0f of %d simulated candidates", kept_count, sum(counts.values()))
        names = ["identity", "genWeight", *BASE_COLUMNS, *columns, *self.settings.decorrelated_inputs.values()]
        for network in self.score_directories:
            names += [network, get_validation_column(network)]
        arguments = {name: (list(regions), list(dict.fromkeys(names)), fractions[name]) for name in samples}
        tables = {}
        all_weights = [np.zeros(0)]
        masks = [np.zeros(0, bool)]
        for name, results in groupby(self.map_shard_groups(_read_candidate_blocks, arguments), itemgetter(0)):
            blocks = [block for _, group_blocks in results for block in group_blocks]
            masks += [block.row_mask for block in blocks]
            all_weights += [block.weights * (samples[name].scale / fractions[name]) for block in blocks]
            joined = {key: np.concatenate([block.columns[key] for block in blocks]) for key in blocks[0].columns}
            tables[name] = NominalColumns(joined, self.fillers[name].derived)
        return SimulatedCandidates(
            tables=tables,
            weights=np.concatenate(all_weights),
            sample_indices=np.repeat(np.arange(len(tables)), [len(table) for table in tables.values()]),
            signal_samples=self.selection.list_samples("signal"),
            shard_row_mask=np.concatenate(masks),
        )


def _call_for_sample(
    function: Callable[..., T],
    calls: Mapping[str, tuple[HistogramFiller, tuple[Any, ...]]],
    sample_name: str,
    shards: ShardGroup,
) -> T:
    filler, arguments = calls[sample_name]
    return function(filler, shards, *arguments)


def _choose_sampling_fractions(counts: Mapping[str, int], max_total: int) -> dict[str, float]:
    """Return the fraction of each sample that leaves at most `max_total` rows. Small samples stay whole."""
    fractions = {}
    remaining_rows = float(max_total)
    for index, name in enumerate(sorted(counts, key=counts.__getitem__)):
        kept_rows = min(counts[name], remaining_rows / (len(counts) - index))
        fractions[name] = kept_rows / counts[name] if counts[name] else 1.0
        remaining_rows -= kept_rows
    return fractions


class _CandidateBlock(NamedTuple):
    row_mask: np.ndarray
    """Which rows of the shards the other fields have."""
    weights: np.ndarray
    columns: dict[str, np.ndarray]


def _read_candidate_blocks(
    filler: HistogramFiller, shards: ShardGroup, regions: Sequence[str], columns: Sequence[str], fraction: float
) -> list[_CandidateBlock]:
    """Return `columns` of a `fraction` of the selected rows, with their generator weights in the union of `regions`."""
    blocks = []
    for rows in shards.iter_rows():
        row_mask = filler.build_table(rows).find_selected_rows()
        if fraction < 1:
            identities = rows.columns["identity"]  # hashed again, since they also decide the folds
            row_mask = row_mask & (compute_identity_hash(identities, identities, identities) < fraction * 2.0**64)
        table = filler.build_table(rows, ()).take_rows(np.flatnonzero(row_mask))
        weights = compute_union_weights(filler, table, regions)
        names = [*columns, *([REGRESSED_MASS] if REGRESSED_MASS in rows.columns else [])]
        blocks.append(_CandidateBlock(row_mask, weights, {name: np.array(table[name]) for name in names}))
    return blocks
