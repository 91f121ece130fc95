"""Writing a table of events as Parquet, ROOT or CSV, one batch of rows at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import uproot

from higgsjet.errors import UserError
from higgsjet.files import PathLike, create_root_file, write_atomically
from higgsjet.outputs import check_output, has_recorded_checksum

HEADER_KEY = "higgsjetEvents"
"""The name of the JSON text that describes the table: a Parquet metadata key, or a ROOT string."""
TREE_NAMES = {"table": "Events", "jetclass": "tree"}
"""By the header's `format`."""

Batches = Iterable[pa.Table]


def _write_parquet(path: Path, schema: pa.Schema, batches: Batches, header: str) -> None:
    with (
        write_atomically(path) as temporary_path,
        pq.ParquetWriter(temporary_path, schema.with_metadata({HEADER_KEY: header})) as writer,
    ):
        for batch in batches:
            writer.write_table(batch)


def _write_csv(path: Path, schema: pa.Schema, batches: Batches, header: str) -> None:
    for field in schema:
        if pa.types.is_nested(field.type):
            raise UserError(f"--columns: {field.name} is a list, which CSV can't hold: index it, or write .parquet")
    with write_atomically(path) as temporary_path, pyarrow.csv.CSVWriter(str(temporary_path), schema) as writer:
        for batch in batches:
            writer.write_table(batch)


def format_branch_name(column: str) -> str:
    """Return `column` with an underscore for each run of characters that ROOT would misread in a branch's name.

    >>> format_branch_name("mass(h1, h2)"), format_branch_name("h2.pt")
    ('mass_h1_h2', 'h2.pt')
    """
    return re.sub(r"[^A-Za-z0-9_.]+", "_", column).strip("_")


def _convert_for_root(table: pa.Table) -> dict[str, ak.Array]:
    """Return the columns by branch name, with NaN for a missing value."""
    arrays = {}
    for field in table.schema:
        array = ak.from_arrow(table[field.name].combine_chunks())
        value_type = field.type.value_type if pa.types.is_nested(field.type) else field.type
        if pa.types.is_floating(value_type):
            array = ak.fill_none(array, value_type.to_pandas_dtype()("nan"))
        arrays[format_branch_name(field.name)] = ak.drop_none(array)
    return arrays


def _write_root(path: Path, schema: pa.Schema, batches: Batches, header: str) -> None:
    branch_types = {name: array.type.content for name, array in _convert_for_root(schema.empty_table()).items()}
    if len(branch_types) < len(schema) or "" in branch_types:
        raise UserError("--columns: two columns would have the same ROOT branch: name them, as in NAME=EXPRESSION")
    with create_root_file(path) as file:
        file[HEADER_KEY] = header
        tree = file.mktree(TREE_NAMES[json.loads(header)["format"]], branch_types)
        for batch in batches:
            if len(batch):
                tree.extend(_convert_for_root(batch))


def _is_parquet_event_table(path: Path) -> bool:
    return HEADER_KEY.encode() in pq.read_schema(path).metadata


def _is_root_event_table(path: Path) -> bool:
    with path.open("rb") as handle, uproot.open(handle) as file:
        return HEADER_KEY in file


class _Format(NamedTuple):
    write: Callable[[Path, pa.Schema, Batches, str], None]
    is_event_table: Callable[[Path], bool]


FORMATS = {
    ".parquet": _Format(_write_parquet, _is_parquet_event_table),
    ".root": _Format(_write_root, _is_root_event_table),
    ".csv": _Format(_write_csv, has_recorded_checksum),
}


def check_event_file(out: PathLike) -> Path:
    """Return `out` as an absolute path. Raise `UserError` unless it is new, or an unedited table of events."""
    suffix = Path(out).suffix.lower()
    if suffix not in FORMATS:
        raise UserError(f"--out must be a file that ends in one of {', '.join(FORMATS)}, not {out}")
    return check_output(out, (suffix,), FORMATS[suffix].is_event_table)


def write_event_file(path: Path, schema: pa.Schema, batches: Batches, header: Mapping[str, Any]) -> int:
    """Write `batches` in the format of the suffix of `path`, and return the row count. CSV omits `header`."""
    row_count = 0

    def iter_counted_batches() -> Iterator[pa.Table]:
        nonlocal row_count
        for batch in batches:
            row_count += len(batch)
            yield batch

    FORMATS[path.suffix.lower()].write(path, schema, iter_counted_batches(), json.dumps(header))
    return row_count
