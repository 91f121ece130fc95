"""Conversion of numbers and booleans between NumPy and Arrow. pyarrow's own functions import pandas, in 0.3 s."""

from __future__ import annotations

import numpy as np

from higgsjet.lazy_imports import pa


def _pack_bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpack_bits(buffer: pa.Buffer, start: int, stop: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(buffer, np.uint8), count=stop, bitorder="little")[start:].view(bool)


def build_arrow_array(values: np.ndarray, nan_as_null: bool = False) -> pa.Array:
    """Return `pa.array(values, from_pandas=nan_as_null)`."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = _pack_bits(values) if values.dtype == bool else pa.py_buffer(values)
    has_nulls = nan_as_null and values.dtype.kind == "f" and np.isnan(values).any()
    validity = _pack_bits(~np.isnan(values)) if has_nulls else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def _convert_chunk(array: pa.Array, dtype: np.dtype) -> np.ndarray:
    validity, data = array.buffers()
    start = array.offset
    stop = start + len(array)
    values = _unpack_bits(data, start, stop) if dtype.kind == "b" else np.frombuffer(data, dtype, stop)[start:]
    return np.where(_unpack_bits(validity, start, stop), values, np.nan) if array.null_count else values


def convert_to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """Return `column.to_numpy()`, which has NaN for null."""
    is_plain = not column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type))
    if not (is_plain or pa.types.is_floating(column.type)):
        return column.to_numpy()
    dtype = np.dtype(column.type.to_pandas_dtype())
    arrays = [_convert_chunk(chunk, dtype) for chunk in column.chunks if len(chunk)]
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.zeros(0, dtype), *arrays])
