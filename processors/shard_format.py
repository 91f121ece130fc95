"""Writing a skim's rows to a shard, and reading them back.

A shard's columns are those of `EventRows.columns`, the nominal results, and the input branches under `INPUT_PREFIX`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa

from higgsjet.processors.arrow_arrays import build_arrow_array
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.event_table import EventRows
from higgsjet.processors.packed_inputs import INPUT_PREFIX, pack_inputs, unpack_input
from higgsjet.processors.shards import (
    TRANSIENT_COLUMNS,
    VARIATION_SEPARATOR,
    convert_column,
    open_shard,
    parse_header,
    read_shard,
    write_arrow_table,
)


def _is_internal(name: str) -> bool:
    """Return whether the column is an input or a variation. Those keep NaN, since null is slower to write and read."""
    return name.startswith(INPUT_PREFIX) or VARIATION_SEPARATOR in name


def _convert_to_arrow(name: str, values: np.ndarray | ak.Array) -> pa.Array:
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return build_arrow_array(values, nan_as_null=not _is_internal(name))
    return ak.to_arrow(values, extensionarray=False, list_to32=True)


def write_shard(path: Path, rows: EventRows, results: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    transient_columns = header.get(TRANSIENT_COLUMNS, ())
    columns = {name: values for name, values in {**rows.columns, **results}.items() if name not in transient_columns}
    arrays = {name: _convert_to_arrow(name, values) for name, values in columns.items()}
    input_arrays, record_types = pack_inputs(rows.inputs)
    arrays |= input_arrays
    schema = pa.schema(pa.field(name, array.type, not _is_internal(name)) for name, array in arrays.items())
    has_tensors = rows.source != CandidateSource.STORED
    layout = {
        "source": rows.source,
        "generated": rows.is_generated,
        "result_columns": [name for name in results if name not in rows.columns],
        "record_types": record_types,
    }
    write_arrow_table(path, pa.table(list(arrays.values()), schema=schema), {**header, **layout}, has_tensors)


def _read_skim_table(path: Path, with_tensors: bool) -> tuple[pa.Table, dict[str, Any]]:
    """Return the columns of a shard that are no results, and its header."""
    file = open_shard(path)
    schema = file.schema_arrow
    header = parse_header(path, schema)
    names = [
        field.name
        for field in schema
        if field.name not in header["result_columns"]
        and (with_tensors or field.name.startswith(INPUT_PREFIX) or not pa.types.is_nested(field.type))
    ]
    return read_shard(path, names, file), header


def _build_rows(table: pa.Table, header: Mapping[str, Any]) -> EventRows:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    inputs = (
        entry
        for name, column in columns.items()
        if name.startswith(INPUT_PREFIX)
        for entry in unpack_input(name, column, header["record_types"])
    )
    return EventRows(
        {name: convert_column(column) for name, column in columns.items() if not name.startswith(INPUT_PREFIX)},
        dict(inputs),
        CandidateSource(header["source"]),
        header["generated"],
        len(table),
    )


def read_skim(path: Path) -> tuple[EventRows, dict[str, Any]]:
    """Return the rows of a shard with their tensors, and its header."""
    table, header = _read_skim_table(path, with_tensors=True)
    return _build_rows(table, header), header


def iter_row_groups(
    paths: Sequence[Path], added_tables: Iterable[Sequence[pa.Table]] | None = None
) -> Iterator[EventRows]:
    """Yield the rows of the shards, without tensors. Consecutive shards with the same columns are joined.

    `added_tables` has, for each shard, tables with further columns of its rows.
    """

    def iter_tables() -> Iterator[tuple[pa.Table, dict[str, Any]]]:
        for path, others in zip(paths, added_tables or [()] * len(paths), strict=True):
            table, header = _read_skim_table(path, with_tensors=False)
            for other in others:
                for name, column in zip(other.column_names, other.columns, strict=True):
                    table = table.append_column(name, column)
            yield table, header

    def get_layout(entry: tuple[pa.Table, dict[str, Any]]) -> tuple[object, ...]:
        table, header = entry
        return table.schema, header["source"], header["generated"], json.dumps(header["record_types"])

    for _, entries in groupby(iter_tables(), get_layout):
        tables, headers = zip(*entries, strict=True)
        yield _build_rows(pa.concat_tables(tables), headers[0])
