"""The samples that a network is trained on, and the stream that reads their shards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa

from higgsjet.analysis.images import Shape
from higgsjet.analysis.jets.truth import TRUE_MASS_COLUMNS, compute_true_mass
from higgsjet.errors import UserError
from higgsjet.models.settings import FoldMask
from higgsjet.models.taggers import EMBEDDING, Network
from higgsjet.pipeline.selection_output import SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.embed import Embeddings, list_head_inputs
from higgsjet.prefetch import iter_prefetched
from higgsjet.processors.columns.names import get_canonical_name
from higgsjet.processors.heap import raise_malloc_thresholds
from higgsjet.processors.shards import ShardBlockReader, compute_event_weights, convert_columns, draw_block_pools

BLOCK_CACHE_BYTES = 2**29
"""The blocks of a set of events stay in memory between epochs if they all fit into what is left of this."""
CLASS_TOTALS = {"signal": 1e2, "background": 1e6}
"""The sum of each class's weights, so that neither the luminosity nor a K-factor changes a training."""


@dataclass(frozen=True)
class TrainingDataSettings:
    tagger: str
    network: Network
    uses_training_samples: bool
    """Whether any samples with the role `training` replace the signals."""


@dataclass(frozen=True)
class TrainingSample:
    shards: list[Path]
    is_signal: bool
    scale: float
    """The factor on the generator's weights."""
    source_digest: str
    label: int | None = None
    """The index of its class, for a network with classes."""

    @property
    def cache_identity(self) -> object:
        """The identity omits the shards, since their chunks and further columns do not change a training."""
        return self.source_digest, self.is_signal, self.scale, self.label


@dataclass(frozen=True)
class TrainingData:
    samples: list[TrainingSample]
    input_shapes: Mapping[str, Shape]
    """The shapes of the network's inputs."""

    @property
    def cache_identity(self) -> object:
        return self.samples, self.input_shapes


def _substitute_training_samples(selection: SelectionOutput, tagger: str) -> SelectionOutput:
    """Return `selection` with the samples of the role `training` as its only signals."""
    if not any(sample.summary.selected_weight for sample in selection.training_samples.values()):
        names = ", ".join(selection.training_samples)
        raise UserError(f"no event of {names} passes the selection, so {tagger} has no signal")
    samples = {
        name: replace(sample, role="minor") if sample.role == "signal" else sample
        for name, sample in selection.samples.items()
    }
    samples |= {name: replace(sample, role="signal") for name, sample in selection.training_samples.items()}
    return replace(selection, samples=samples)


def list_training_samples(
    selection: SelectionOutput, shard_directory: Path | None = None, classes: Sequence[str] = ()
) -> list[TrainingSample]:
    """Return the signals and main backgrounds that have events. Each keeps its share of its class's total.

    `shard_directory` holds copies of the shards, to be read in their place. With `classes`, only those processes count.
    """
    training_samples = []
    for role, class_total in CLASS_TOTALS.items():
        samples = [selection.samples[name] for name in selection.list_samples(role)]
        samples = [sample for sample in samples if not classes or sample.process in classes]
        expected_total = sum(sample.scale * sample.summary.selected_weight for sample in samples)
        for sample in samples:
            if sample.summary.selected_weight:
                scale = float(f"{class_total * sample.scale / expected_total:.7g}")  # rounding must not retrain
                source_digest = sample.summary.source_digest
                shards = sample.list_shards(shard_directory)
                label = classes.index(sample.process) if classes else None
                training_samples.append(TrainingSample(shards, role == "signal", scale, source_digest, label))
    return training_samples


def collect_training_data(
    context: TaskContext,
    settings: TrainingDataSettings,
    selection: SelectionOutput,
    embeddings: Embeddings | None = None,
) -> TrainingData:
    """Return the part of `selection` that a network's training depends on. With `embeddings`, only its head trains."""
    selection.require_selected_events()
    if settings.uses_training_samples and selection.training_samples:
        selection = _substitute_training_samples(selection, settings.tagger)
    input_shapes = {name: selection.input_shapes[name] for name in settings.network.list_inputs(selection.input_shapes)}
    shard_directory = context.directory / embeddings.directory if embeddings else None
    samples = list_training_samples(selection, shard_directory, settings.network.classes)
    if embeddings is None:
        return TrainingData(samples, input_shapes)
    input_shapes[EMBEDDING] = (1, embeddings.size)
    head_shapes = {name: input_shapes[name] for name in list_head_inputs(input_shapes)}
    return TrainingData(samples, head_shapes)


class CandidateStream:
    """Reads the candidates of `samples` from their shards, one pool of blocks at a time, and prefetches the next."""

    def __init__(self, samples: Sequence[TrainingSample], mass_column: str, jet_radius: float) -> None:
        raise_malloc_thresholds()
        self.samples = samples
        self.mass_column = mass_column
        self.jet_radius = jet_radius
        self.readers = [ShardBlockReader(sample.shards, selected=True) for sample in samples]
        self.block_indices: dict[FoldMask, list[list[int]]] = {}
        self.caches: dict[object, dict[tuple[int, int], pa.Table] | None] = {}
        """By columns and fold mask, the blocks that have been read, or None if they would not all fit."""
        self.free_bytes = BLOCK_CACHE_BYTES

    def list_blocks(self, fold_mask: FoldMask) -> list[list[int]]:
        """Return, for each sample, the blocks with a candidate that `fold_mask` selects."""
        if fold_mask not in self.block_indices:
            self.block_indices[fold_mask] = [reader.find_blocks("identity", fold_mask) for reader in self.readers]
        return self.block_indices[fold_mask]

    def _read_block(self, sample_index: int, block_index: int, columns: Sequence[str], fold_mask: FoldMask) -> pa.Table:
        sample = self.samples[sample_index]
        stored_names = {name: get_canonical_name(name) for name in columns if name != "true_mass"}
        truth_columns = TRUE_MASS_COLUMNS if "true_mass" in columns and sample.is_signal else ()
        read_columns = ["identity", self.mass_column, *stored_names.values(), *truth_columns]
        rows = self.readers[sample_index].read_arrow_block(block_index, read_columns)
        mask = fold_mask(rows["identity"].to_numpy())
        if not mask.all():
            rows = rows.filter(mask)
        fields = {name: rows[stored_name] for name, stored_name in stored_names.items()}
        fields["mass"] = rows[self.mass_column]
        fields["weight"] = compute_event_weights(rows) * sample.scale
        fields["is_signal"] = np.full(len(rows), sample.is_signal)
        if sample.label is not None:
            fields["label"] = np.full(len(rows), sample.label)
        if truth_columns:
            truth = ak.Array(convert_columns(rows.select(list(truth_columns))))
            fields["true_mass"] = compute_true_mass(truth, self.jet_radius)
        elif "true_mass" in columns:
            fields["true_mass"] = np.full(len(rows), np.nan)
        return pa.table(fields)

    def read_pool(self, pool: Sequence[tuple[int, int]], columns: Sequence[str], fold_mask: FoldMask) -> ak.Array:
        """Return the candidates that `fold_mask` selects in `pool`, which lists (sample index, block index)."""
        key = (*columns, fold_mask)
        cache = self.caches.get(key) or {}
        blocks = {entry: cache.get(entry) or self._read_block(*entry, columns, fold_mask) for entry in pool}
        table = pa.concat_tables(blocks.values(), promote_options="permissive")
        if key not in self.caches:
            estimated_bytes = table.get_total_buffer_size() * sum(map(len, self.list_blocks(fold_mask))) // len(pool)
            self.caches[key] = None
            if estimated_bytes < self.free_bytes:
                self.free_bytes -= estimated_bytes
                self.caches[key] = {}
        if self.caches[key] is not None:
            self.caches[key] = cache | blocks
        return ak.Array(convert_columns(table))

    def __call__(self, columns: Sequence[str], fold_mask: FoldMask, rng: np.random.Generator) -> Iterator[ak.Array]:
        """Yield pools of the candidates that `fold_mask` selects, with `columns`, `mass`, `weight` and `is_signal`."""
        pools = draw_block_pools(self.list_blocks(fold_mask), rng)
        return iter_prefetched(self.read_pool(pool, columns, fold_mask) for pool in pools)
