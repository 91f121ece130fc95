"""A reader for each file format, which presents it as named columns with one row for each event."""

import pickletools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import awkward as ak
import numpy as np
import uproot

from higgsjet.errors import UserError
from higgsjet.processors.io.baskets import BasketReader
from higgsjet.processors.io.branches import (
    get_branch_keys,
    read_branches,
    require_equal_list_lengths,
    to_numeric_arrays,
)
from higgsjet.processors.io.lazy_tree import get_lazy_branches
from higgsjet.processors.layouts.base import MEMORY_BYTES_PER_COLUMN, MIN_MEMORY_BYTES_PER_FILE, EventReader

NPY_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
"""By the version of the .npy format."""


def _iter_empty_columns(form: ak.forms.Form, name: str = "", is_list: bool = False) -> Iterator[tuple[str, ak.Array]]:
    """Yield the NanoAOD name and an empty array for each number or list of numbers in a nested `form`."""
    if form.is_record:
        for field, content in zip(form.fields, form.contents, strict=True):
            yield from _iter_empty_columns(content, f"{name}_{field}" if name else field, is_list)
    elif form.is_numpy:
        values = ak.contents.NumpyArray(np.zeros(0, form.primitive))
        yield name, ak.Array(ak.contents.ListOffsetArray(ak.index.Index64([0]), values) if is_list else values)
    elif form.is_option or (form.is_list and not is_list and not form.parameter("__array__")):  # which marks strings
        yield from _iter_empty_columns(form.content, name, is_list or form.is_list)


class TreeReader(EventReader):
    """A reader of a TTree or an RNTuple, with NanoAOD's branch names."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self.entries = tree.num_entries
        self.keys = get_branch_keys(tree)
        self.columns = frozenset(self.keys)
        self.baskets = BasketReader(tree) if isinstance(tree, uproot.TTree) else None

    @property
    def is_nested(self) -> bool:
        """Whether the tree has lists of records, from which coffea's schema builds no vectors."""
        return any(name != key for name, key in self.keys.items())

    @property
    def needs_coffea_reader(self) -> bool:
        """Whether NanoEvents must come from coffea's reader, which knows more types but deserialises every branch."""
        return not self.is_nested and self.plain_examples is None

    @cached_property
    def plain_examples(self) -> dict[str, ak.Array] | None:
        """`examples` from one branch of each type, or None unless this is a flat TTree of numbers and their lists."""
        lazy_branches = get_lazy_branches(self.tree)
        if lazy_branches is None or self.baskets is None or self.is_nested:
            return None
        examples: dict[str, ak.Array] = {}
        for names in lazy_branches.group_by_type():
            if not self.baskets.can_read(names[0]):
                return None
            examples |= dict.fromkeys(names, self.read_columns(names[:1], 0, 0)[names[0]])
        return examples

    @cached_property
    def examples(self) -> dict[str, ak.Array]:
        if self.plain_examples is not None:
            return self.plain_examples
        if isinstance(self.tree, uproot.TTree):
            return super().examples
        form = self.tree.to_akform()[0]
        return {name: array for name, array in _iter_empty_columns(form) if name in self.columns}

    def estimate_memory_bytes(self) -> int:
        lazy_branches = get_lazy_branches(self.tree)
        if lazy_branches is None or self.baskets is None:
            return super().estimate_memory_bytes()
        branch_bytes = MEMORY_BYTES_PER_COLUMN * len(lazy_branches.loaded_branches)
        return MIN_MEMORY_BYTES_PER_FILE + len(lazy_branches.scanner.data) + branch_bytes + self.baskets.cached_bytes

    def _read_rows(
        self, names: Iterable[str], start: int, stop: int, entries: np.ndarray | None
    ) -> dict[str, ak.Array]:
        keys = {name: self.keys[name] for name in names if name in self.keys}
        arrays = {}
        if self.baskets is not None:
            plain_keys = {name: key for name, key in keys.items() if self.baskets.can_read(key)}
            arrays = self.baskets.read_branches(plain_keys, start, stop, entries)
        other_keys = {name: key for name, key in keys.items() if name not in arrays}
        if other_keys:
            for name, array in read_branches(self.tree, other_keys, start, stop).items():
                arrays[name] = array if entries is None else ak.to_packed(array[entries])
        require_equal_list_lengths(arrays)
        return {name: arrays[name] for name in keys}

    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        return self._read_rows(names, start, stop, None)

    def read_entries(self, names: Iterable[str], start: int, stop: int, entries: np.ndarray) -> dict[str, ak.Array]:
        return self._read_rows(names, start, stop, entries)


class SplitTreeReader(EventReader):
    """A reader of a TTree of split objects, such as Delphes's, with a column for each member: `Jet.PT`."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self.entries = tree.num_entries
        self.columns = frozenset(tree.keys(full_paths=False))

    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        return {name: self.tree[name].array(entry_start=start, entry_stop=stop) for name in names}


def _get_branch_name(parquet_path: str) -> str:
    """Return the NanoAOD name of a Parquet column: `Muon_pt` for `Muon.list.item.pt`."""
    return parquet_path.replace(".list.item", "").replace(".list.element", "").strip(".").replace(".", "_")


class ParquetReader(EventReader):
    """A reader of Parquet with a column for each branch, or a list of records for each collection as coffea writes."""

    def __init__(self, file: IO[bytes]) -> None:
        import pyarrow.parquet as pq

        self.file = pq.ParquetFile(file)
        metadata = self.file.metadata
        self.entries = metadata.num_rows
        row_group_sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
        self.row_group_offsets = np.cumsum([0, *row_group_sizes])
        column_paths = (metadata.schema.column(index).path for index in range(metadata.num_columns))
        self.column_paths = {_get_branch_name(path): path for path in column_paths}
        self.columns = frozenset(self.column_paths)
        self._cache: dict[str, tuple[range, ak.Array]] = {}
        """The row groups that were last read of each column, and their values."""

    @cached_property
    def examples(self) -> dict[str, ak.Array]:
        form = ak.from_arrow_schema(self.file.schema_arrow)
        return {name: array for name, array in _iter_empty_columns(form) if name in self.columns}

    def _read_row_groups(self, name: str, row_groups: range) -> ak.Array:
        """Return a column's values, and cache them: a row group can only be read whole, and may span several chunks."""
        if name not in self._cache or self._cache[name][0] != row_groups:
            table = self.file.read_row_groups(row_groups, [self.column_paths[name]], use_threads=False)
            array = ak.from_arrow(table.column(0).combine_chunks())
            while array.fields:
                array = array[array.fields[0]]
            self._cache[name] = row_groups, to_numeric_arrays({name: ak.without_parameters(array)})[name]
        return self._cache[name][1]

    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        offsets = self.row_group_offsets
        first_group, last_group = np.searchsorted(offsets[1:-1], [start, max(start, stop - 1)], side="right")
        row_groups = range(first_group, min(last_group + 1, len(offsets) - 1))
        rows = slice(start - offsets[first_group], stop - offsets[first_group])
        arrays = {name: self._read_row_groups(name, row_groups) for name in names if name in self.columns}
        return to_numeric_arrays({name: ak.to_packed(array[rows]) for name, array in arrays.items()})


class DataFrameReader(EventReader):
    """A reader of a pandas data frame in HDF5, in the fixed or the table format. pandas's reader would load pickles."""

    def __init__(self, file: IO[bytes]) -> None:
        import h5py
        import hdf5plugin  # noqa: F401, it registers the Blosc filter

        self.file = h5py.File(file)
        try:
            self._locate_columns()
        except BaseException:
            self.close()
            raise

    def _locate_columns(self) -> None:
        groups = self.file.values()
        frames = [group for group in groups if group.attrs.get("pandas_type") in (b"frame", b"frame_table")]
        if len(frames) != 1:
            raise UserError(f"it holds {len(frames)} pandas data frames, expected 1")
        self.frame = frames[0]
        self.table = self.frame.get("table")
        """None in the fixed format."""
        self.entries = len(self.frame["axis1"] if self.table is None else self.table)
        self.locations = {
            name: (block_name, index)
            for block_name, names in self._list_block_columns().items()
            for index, name in enumerate(names)
        }
        """Each column's block, and its index in that block."""
        self.columns = frozenset(self.locations)

    def close(self) -> None:
        self.file.close()  # HDF5's exit handler crashes on an open file whose Python stream is gone

    def _list_block_columns(self) -> dict[str, list[str]]:
        """Return the column names of each block. pandas stores the columns of one dtype together."""
        if self.table is None:
            keys = [key for key in self.frame if key.endswith("_items")]
            return {key.replace("items", "values"): np.char.decode(self.frame[key][:]).tolist() for key in keys}
        block_names = [name for name in self.table.dtype.names if name != "index"]
        return {name: _list_pickled_strings(bytes(self.table.attrs[f"{name}_kind"])) for name in block_names}

    def _read_block(self, block_name: str, rows: slice) -> np.ndarray:
        """Return `rows` of a block, with shape (columns, rows)."""
        block = self.frame[block_name] if self.table is None else self.table.fields(block_name)
        return np.atleast_2d(block[rows].T.copy())

    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        locations = {name: self.locations[name] for name in names}
        block_names = {block_name for block_name, _ in locations.values()}
        blocks = {block_name: self._read_block(block_name, slice(start, stop)) for block_name in block_names}
        return {name: ak.Array(blocks[block_name][index]) for name, (block_name, index) in locations.items()}


def _list_pickled_strings(pickled_list: bytes) -> list[str]:
    """Return the strings in a pickle. Its opcodes are only parsed, and never executed."""
    return [argument for _, argument, _ in pickletools.genops(pickled_list) if isinstance(argument, str)]


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype
    data_offset: int


def _read_npy_header(file: IO[bytes]) -> _NpyHeader:
    format_version = np.lib.format.read_magic(file)
    shape, is_fortran_order, dtype = NPY_HEADER_READERS[format_version](file)
    return _NpyHeader(shape, is_fortran_order, dtype, file.tell())


class NpzReader(EventReader):
    """A reader of row ranges of NumPy's .npz. `np.load` would decompress a whole array for each chunk."""

    def __init__(self, file: IO[bytes]) -> None:
        archive = ZipFile(file)
        member_names = [name for name in archive.namelist() if name.endswith(".npy")]
        self.members = {name.removesuffix(".npy"): archive.open(name) for name in member_names}
        self.headers = {name: _read_npy_header(member) for name, member in self.members.items()}
        self.columns = frozenset(name for name, header in self.headers.items() if header.shape)
        self.entries = min((self.headers[name].shape[0] for name in self.columns), default=0)

    def _read_rows(self, name: str, start: int, stop: int) -> np.ndarray:
        header = self.headers[name]
        if header.dtype.hasobject or header.is_fortran_order:
            raise UserError(f"its array {name} is pickled, or in Fortran order: save it as a padded array of numbers")
        row_shape = header.shape[1:]
        bytes_per_row = header.dtype.itemsize * int(np.prod(row_shape))
        row_count = min(stop, self.entries) - start
        member = self.members[name]
        member.seek(header.data_offset + start * bytes_per_row)
        return np.frombuffer(member.read(row_count * bytes_per_row), header.dtype).reshape(-1, *row_shape)

    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        return {name: ak.Array(self._read_rows(name, start, stop)) for name in names}
