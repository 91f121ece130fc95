"""The conversions between NumPy and Arrow, against pyarrow's."""

import numpy as np
import pyarrow as pa
import pytest

from higgsjet.processors.arrow_arrays import build_arrow_array, convert_to_numpy


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("nan_as_null", [False, True])
def test_conversions_equal_pyarrows(dtype, nan_as_null):
    values = np.random.default_rng(0).integers(3, size=50).astype(dtype)[::2]
    if values.dtype.kind == "f":
        values[::3] = np.nan
    array = build_arrow_array(values, nan_as_null)
    array.validate(full=True)
    expected = pa.array(values, from_pandas=nan_as_null)
    assert (array.type, array.is_null().to_pylist()) == (expected.type, expected.is_null().to_pylist())
    for chunks in [], [array[:0]], [array], [array[3:14]], [array[9:], array[:0], array[1:2]]:
        column = pa.chunked_array(chunks, array.type)
        np.testing.assert_array_equal(convert_to_numpy(column), column.to_numpy(), strict=True)
    np.testing.assert_array_equal(convert_to_numpy(pa.chunked_array([array])), values, strict=True)


def test_integers_with_nulls_become_floats():
    np.testing.assert_array_equal(convert_to_numpy(pa.chunked_array([[1, None]])), [1, np.nan])
