"""Tensor shards: one Parquet file for each chunk of events, with a row for each event that can pass."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from math import ceil
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from higgsjet.analysis.kinematics import build_lists
from higgsjet.errors import UserError, format_error_line
from higgsjet.files import check_format, write_atomically
from higgsjet.lazy_imports import ak, pa, pc, pq
from higgsjet.processors.arrow_arrays import convert_to_numpy

SHARD_FORMAT = 1
WEIGHT_COLUMNS = ("genWeight", "correction", "triggered")
"""The columns that `compute_event_weights` reads."""
VARIATION_SEPARATOR = ":"
TRANSIENT_COLUMNS = "transient_columns"
"""The key of a header with the columns that only the selection reads, and that are not written."""
TENSOR_ROWS_PER_GROUP = 500
"""The size of a Parquet row group in a file with tensors. A training reads only the groups of a block."""
ROWS_PER_BLOCK = 1000
BLOCKS_PER_POOL = 16
MIN_POOL_BLOCKS_PER_READER = 4


def _replace_nan_with_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_nan(column), pa.nulls(len(column), column.type), column)


def write_arrow_table(path: Path, table: pa.Table, header: Mapping[str, Any], has_tensors: bool = False) -> None:
    """Write `table` as plain Parquet, with the format version and `header` as JSON metadata."""
    metadata = {"higgsjet": json.dumps({**header, "format": SHARD_FORMAT})}
    with write_atomically(path) as temporary_path:
        pq.write_table(
            table.replace_schema_metadata(metadata),
            temporary_path,
            row_group_size=TENSOR_ROWS_PER_GROUP if has_tensors else None,
            compression="zstd" if has_tensors else "lz4",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )


def write_table(path: Path, rows: ak.Array, **header: Any) -> None:
    """Write `rows` as `write_arrow_table` does, with NaN as null."""
    table = ak.to_arrow_table(rows, extensionarray=False, list_to32=True)
    columns = dict(zip(table.column_names, map(_replace_nan_with_null, table.columns), strict=True))
    write_arrow_table(path, pa.table(columns), header)


def parse_header(path: Path, schema: pa.Schema) -> dict[str, Any]:
    """Return the header in the `schema` of the shard at `path`. Raise `UserError` if the shard has a newer format."""
    header = json.loads(schema.metadata[b"higgsjet"])
    check_format(path, header["format"], SHARD_FORMAT)
    return header


def read_header(path: Path) -> dict[str, Any]:
    """Return the header that `write_arrow_table` stored, as `parse_header` does."""
    return parse_header(path, pq.read_schema(path))


def is_intact(path: Path) -> bool:
    """Return whether the shard is readable and all its pages match their checksums."""
    try:
        pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
    except (OSError, pa.ArrowException):
        return False
    return True


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"can't read {path}: {format_error_line(error)}; remove it and run again") from None


def open_shard(path: Path) -> pq.ParquetFile:
    with _report_damage(path):
        return pq.ParquetFile(path, page_checksum_verification=True)


def read_shard(path: Path, columns: Sequence[str] | None = None, file: pq.ParquetFile | None = None) -> pa.Table:
    """Return the `columns` of the shard at `path`, or all. `file` is that shard, if it is open already."""
    with _report_damage(path):
        return (file or open_shard(path)).read(None if columns is None else list(columns), use_threads=False)


def _concatenate_shards(paths: Sequence[Path], columns: Sequence[str]) -> pa.Table:
    return pa.concat_tables((read_shard(path, columns) for path in paths), promote_options="permissive")


def convert_column(column: pa.ChunkedArray) -> ak.Array | np.ndarray:
    """Return a nested column as an awkward array, and a scalar one as a NumPy array with null as NaN."""
    if column.type == pa.list_(pa.field("element", pa.float32(), nullable=False)) and not column.null_count:
        sets = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        offsets = sets.offsets.to_numpy()
        return build_lists(sets.values.to_numpy()[offsets[0] : offsets[-1]], np.diff(offsets))
    if pa.types.is_nested(column.type) or pa.types.is_large_binary(column.type):
        return ak.drop_none(ak.from_arrow(column.combine_chunks()), axis=0)
    return convert_to_numpy(column)


def convert_columns(table: pa.Table) -> dict[str, Any]:
    """Return each column of `table` as `convert_column` does, by its name."""
    return dict(zip(table.column_names, map(convert_column, table.columns), strict=True))


def read_table(paths: Sequence[Path], columns: Sequence[str]) -> ak.Array:
    """Return the `columns` of the shards at `paths`, concatenated, with null as NaN."""
    return ak.Array(convert_columns(_concatenate_shards(paths, columns)))


def _list_scalar_columns(path: Path) -> set[str]:
    return {field.name for field in pq.read_schema(path) if not pa.types.is_nested(field.type)}


def read_scalar_columns(
    paths: Sequence[Path], column_filter: Callable[[str], bool] = lambda name: True
) -> dict[str, np.ndarray]:
    """Return the scalar columns that all shards have and that pass `column_filter`, concatenated."""
    shared_columns = set.intersection(*map(_list_scalar_columns, paths))
    names = sorted(filter(column_filter, shared_columns))
    table = _concatenate_shards(paths, names)
    return {name: convert_to_numpy(table[name]) for name in names}


def get_varied_name(column: str, variation: str) -> str:
    """Return the name under which a shard stores `column` for `variation`, if that changes an opaque column."""
    return column + VARIATION_SEPARATOR + variation if variation else column


def compute_event_weights(rows: Any) -> np.ndarray:
    """Return each row's nominal weight in the generator's units, or 0 if it fails the selection or its triggers."""
    return np.asarray(rows["genWeight"]) * np.asarray(rows["correction"]) * np.asarray(rows["triggered"])


def join_tables(input_paths: Sequence[Path], output_path: Path) -> int:
    """Concatenate Parquet files into one, with one input in memory at a time, and return the row count.

    A file without rows need not have all columns.
    """
    row_count = 0
    first_path = next((path for path in input_paths if pq.read_metadata(path).num_rows), input_paths[0])
    schema = pq.read_schema(first_path)
    text_columns = [field.name for field in schema if pa.types.is_string(field.type)]
    with (
        write_atomically(output_path) as temporary_path,
        pq.ParquetWriter(temporary_path, schema, use_dictionary=text_columns) as writer,
    ):
        for path in input_paths:
            table = pq.ParquetFile(path).read(use_threads=False)
            if len(table):
                writer.write_table(table)
            row_count += len(table)
    return row_count


class ShardBlockReader:
    """A sample's rows as one table, read in blocks that are independent of the chunk size.

    With `selected`, it has only the rows with a non-zero weight, so that a shard's other rows can't change a training.
    """

    def __init__(self, shards: Sequence[Path], selected: bool = False) -> None:
        self.shards = list(shards)
        self.selected = selected
        self.row_groups: list[tuple[Path, int]] = []
        """The shard and the index of each Parquet row group that has some of the rows."""
        row_counts = [0]
        for shard in shards:
            for index, row_count in enumerate(self._count_group_rows(shard)):
                if row_count:
                    self.row_groups.append((shard, index))
                    row_counts.append(row_count)
        self.offsets = np.cumsum(row_counts)
        self.block_count = ceil(int(self.offsets[-1]) / ROWS_PER_BLOCK)

    def _count_group_rows(self, shard: Path) -> list[int]:
        file = open_shard(shard)
        sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        if not self.selected:
            return sizes
        has_weight = compute_event_weights(read_shard(shard, WEIGHT_COLUMNS, file)) != 0
        return [int(mask.sum()) for mask in np.split(has_weight, np.cumsum(sizes)[:-1])]

    def read_arrow_block(self, index: int, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of the block `index`, and with `selected` also the `WEIGHT_COLUMNS`."""
        start_row = index * ROWS_PER_BLOCK
        stop_row = min(start_row + ROWS_PER_BLOCK, self.offsets[-1])
        start_group = np.searchsorted(self.offsets, start_row, "right") - 1
        stop_group = np.searchsorted(self.offsets, stop_row)
        names = list(dict.fromkeys([*columns, *(WEIGHT_COLUMNS if self.selected else ())]))
        tables = []
        for shard, groups in groupby(self.row_groups[start_group:stop_group], itemgetter(0)):
            with _report_damage(shard):
                tables.append(open_shard(shard).read_row_groups([group for _, group in groups], names, False))
        table = pa.concat_tables(tables, promote_options="permissive")
        if table.num_rows > self.offsets[stop_group] - self.offsets[start_group]:
            table = table.filter(compute_event_weights(table) != 0)
        return table.slice(start_row - self.offsets[start_group], stop_row - start_row)

    def read_block(self, index: int, columns: Sequence[str]) -> ak.Array:
        """Return `read_arrow_block` as an awkward array, with null as NaN."""
        return ak.Array(convert_columns(self.read_arrow_block(index, columns)))

    def find_blocks(self, column: str, compute_mask: Callable[[np.ndarray], np.ndarray]) -> list[int]:
        """Return the blocks that have a row for which `compute_mask` of the scalar `column` is true."""
        blocks: set[int] = set()
        start_row = 0
        for shard in self.shards:
            table = read_shard(shard, [column, *(WEIGHT_COLUMNS if self.selected else ())])
            values = table[column].to_numpy()[compute_event_weights(table) != 0 if self.selected else slice(None)]
            blocks.update(np.unique((start_row + np.flatnonzero(compute_mask(values))) // ROWS_PER_BLOCK).tolist())
            start_row += len(values)
        return sorted(blocks)

    def iter_blocks(self, columns: Sequence[str]) -> Iterator[ak.Array]:
        return (self.read_block(index, columns) for index in range(self.block_count))


def draw_block_pools(block_indices: Sequence[Sequence[int]], rng: np.random.Generator) -> list[list[tuple[int, int]]]:
    """Return the blocks of each reader once, as (reader index, block index), in random pools of about 16.

    Each reader's blocks are spread evenly over the pools.
    """
    pool_size = max(BLOCKS_PER_POOL, MIN_POOL_BLOCKS_PER_READER * len(block_indices))
    pool_count = ceil(sum(map(len, block_indices)) / pool_size)
    pools: list[list[tuple[int, int]]] = [[] for _ in range(pool_count)]
    for reader_index, blocks in enumerate(block_indices):
        for rank, position in enumerate(rng.permutation(len(blocks))):
            pools[int((rank + 0.5) * pool_count / len(blocks))].append((reader_index, blocks[position]))
    return [pool for pool in pools if pool]
