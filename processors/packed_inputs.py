"""The input branches of a shard as Arrow columns.

A flat branch is a plain column. The branches of a collection share one binary column, in which each event has its
objects as packed records. Parquet writes that faster than a list column for each branch.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from higgsjet.processors.arrow_arrays import build_arrow_array, convert_to_numpy
from higgsjet.processors.branch_table import Branch

INPUT_PREFIX = "input/"

RecordTypes = dict[str, dict[str, str]]
"""For each binary column, the NumPy type of each of its branches, in the order of a record's fields."""


def _pack_collection(branches: Mapping[str, Branch]) -> tuple[pa.Array, dict[str, str]]:
    field_types = {name: branch.values.dtype.str for name, branch in branches.items()}
    values, offsets = next(iter(branches.values()))
    assert offsets is not None
    records = np.empty(len(values), list(field_types.items()))
    for name, branch in branches.items():
        records[name] = branch.values
    byte_offsets = offsets.astype(np.int64) * records.itemsize
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(records.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers), field_types


def pack_inputs(inputs: Mapping[str, Branch]) -> tuple[dict[str, pa.Array], RecordTypes]:
    """Return the columns of `inputs` by name, and the types that `unpack_input` needs."""
    columns = {}
    collections: dict[int, dict[str, Branch]] = defaultdict(dict)
    for name, branch in inputs.items():
        if branch.offsets is None:
            columns[INPUT_PREFIX + name] = build_arrow_array(branch.values)
        else:
            collections[id(branch.offsets)][name] = branch
    record_types = {}
    for branches in collections.values():
        first_name = next(iter(branches))
        column_name = INPUT_PREFIX + first_name.partition("_")[0]
        if column_name in columns:  # branches with one prefix can have lists of different lengths
            column_name = f"{INPUT_PREFIX}{first_name} records"
        columns[column_name], record_types[column_name] = _pack_collection(branches)
    return columns, record_types


def unpack_input(name: str, column: pa.ChunkedArray, record_types: RecordTypes) -> Iterator[tuple[str, Branch]]:
    """Yield the name and the values of each branch in the shard's column `name`."""
    if name not in record_types:
        yield name.removeprefix(INPUT_PREFIX), Branch(convert_to_numpy(column))
        return
    record_type = np.dtype(list(record_types[name].items()))
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _, offsets_buffer, data_buffer = array.buffers()
    byte_offsets = np.frombuffer(offsets_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
    records = np.frombuffer(data_buffer, np.uint8)[byte_offsets[0] : byte_offsets[-1]].view(record_type)
    offsets = (byte_offsets - byte_offsets[0]) // record_type.itemsize
    for branch_name in record_types[name]:
        yield branch_name, Branch(records[branch_name].copy(), offsets)
