"""The embeddings of a frozen transformer. The workers compute them once, for all folds and for the scoring."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from higgsjet.analysis.features.raw_constituents import RAW_SHAPES
from higgsjet.files import write_atomically
from higgsjet.models.export import convert_to_onnx
from higgsjet.models.runtime import load_session
from higgsjet.models.scoring import compute_outputs
from higgsjet.models.settings import TransformerSettings
from higgsjet.models.taggers import EMBEDDING, Network
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.selection_output import SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.shards import is_intact, read_table
from higgsjet.progress import show_progress

JETS_PER_SECOND = 100
"""A rough rate of a pretrained transformer on one core, which decides whether starting workers pays."""


@dataclass(frozen=True)
class EmbeddingSettings:
    tagger: str
    network: Network
    transformer: TransformerSettings
    weights_checksum: str | None

    @property
    def cache_identity(self) -> object:
        """Neither the settings of the head nor the path of the weights change an embedding."""
        return self.tagger, self.network, self.transformer.family, self.transformer.particles, self.weights_checksum


class Embeddings(BaseModel):
    """The return value of an embed task."""

    directory: str
    """The directory, within the output directory, with a copy of each shard that has the embedding."""
    samples: list[str]
    size: int


def list_head_inputs(input_names: Collection[str]) -> tuple[str, ...]:
    """Return the inputs of the head of a transformer that has `input_names`."""
    return (EMBEDDING, *(name for name in input_names if name not in (*RAW_SHAPES, EMBEDDING)))


def build_head_network(network: Network) -> Network:
    """Return the part of `network` that takes the stored embedding."""
    return replace(network, required_inputs=list_head_inputs(network.required_inputs))


def embed_shard(shard: Path, backbone_path: Path, dropped_columns: Collection[str], output_path: Path) -> None:
    """Copy `shard` without `dropped_columns`, and with the embedding of each row as a set."""
    embeddings = compute_outputs(load_session(backbone_path), read_table([shard], list(RAW_SHAPES)))
    offsets = np.arange(len(embeddings) + 1, dtype=np.int32) * embeddings.shape[1]
    shard_file = pq.ParquetFile(shard, page_checksum_verification=True)
    table = shard_file.read([name for name in shard_file.schema_arrow.names if name not in dropped_columns])
    list_type = pa.list_(pa.field("item", pa.float32(), nullable=False))
    table = table.append_column(EMBEDDING, pa.ListArray.from_arrays(offsets, embeddings.ravel(), list_type))
    with write_atomically(output_path) as temporary_path:
        pq.write_table(table, temporary_path, compression="lz4", use_dictionary=False, write_page_checksum=True)


def _write_backbone(settings: EmbeddingSettings, input_names: Collection[str], path: Path) -> None:
    from higgsjet.models.networks.transformer import load_backbone

    content = convert_to_onnx(load_backbone(settings.transformer, input_names), card_json="")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def embed_candidates(context: TaskContext, settings: EmbeddingSettings, selection: SelectionOutput) -> Embeddings:
    """Embed every simulated candidate. Data is scored only once, and so by the whole network."""
    selection.require_selected_events()
    input_names = settings.network.list_inputs(selection.input_shapes)
    key = compute_cache_key(embed_candidates, settings, input_names)
    directory = context.directory / "scores" / f"embedding-{settings.tagger}-{key}"
    context.remove_outputs(lambda path: not path.is_relative_to(directory))
    backbone_path = directory / "backbone.onnx"
    if not context.reuse_output(backbone_path, lambda _: False):
        _write_backbone(settings, input_names, context.reserve_output(context.index.get_name(backbone_path)))
        context.index.record_checksums([backbone_path])

    samples = {name: selection.samples[name] for name in selection.simulated_samples} | selection.training_samples
    missing_shards = {
        path: shard
        for sample in samples.values()
        for shard, path in zip(sample.list_shards(), sample.list_shards(directory), strict=True)
        if not context.reuse_output(path, is_intact)
    }
    if missing_shards:
        context.executor.register_input_files([backbone_path])
        context.executor.require_shared_paths(context.directory)
        context.reserve_worker_outputs({path: [shard] for path, shard in missing_shards.items()})
        dropped_columns = selection.all_input_shapes.keys() - list_head_inputs(input_names)
        arguments = [(shard, backbone_path, dropped_columns, path) for path, shard in missing_shards.items()]
        estimated_seconds = sum(sample.summary.selected_count for sample in samples.values()) / JETS_PER_SECOND
        with show_progress(f"embed {settings.tagger}", len(arguments)) as progress_bar:
            for _ in context.executor.map(embed_shard, arguments, estimated_seconds):
                progress_bar.advance()
    embedding_size = load_session(backbone_path).session.get_outputs()[0].shape[-1]
    return Embeddings(directory=context.index.get_name(directory), samples=list(samples), size=embedding_size)
