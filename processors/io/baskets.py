"""Reading branches of numbers, or of lists of numbers, from a TTree's baskets at about the cost of decompression.

uproot locates and fetches the baskets and gives their types. Its own `arrays` converts whole baskets, and each branch's
offsets. Here only the requested entries are converted, and the branches of a collection share their offsets.
"""

import queue
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import Any, NamedTuple

import awkward as ak
import imagecodecs
import numpy as np
import uproot
from uproot.source.cursor import Cursor

KEY_START = struct.Struct(">6xi4xh")
"""The size of a basket's uncompressed data, and the size of its key."""
KEY_END = struct.Struct(">iix")
"""The number of entries, and the end of the values as counted from the start of the key."""
BLOCK_HEADER_BYTES = 9
DECODER_NAMES = {b"XZ": "lzma_decode", b"ZS": "zstd_decode", b"ZL": "deflate_decode"}
"""imagecodecs's functions by ROOT's algorithm. Its liblzma is 1.7 times as fast as that of uproot's cramjam."""
OFFSET_DTYPE = np.dtype(">i4")


class _Basket(NamedTuple):
    values: np.ndarray
    """Big-endian, as stored."""
    byte_starts: np.ndarray | None
    """For each entry, the position of its list as counted from the start of the key. None if they are not stored."""
    key_size: int


class _BasketRequest(NamedTuple):
    number: int
    entry_range: range
    """The entries that the basket holds."""
    rows: slice | np.ndarray
    """The requested entries, as indices into `entry_range`."""


class _ListSelection(NamedTuple):
    """The requested lists of one basket."""

    counts: np.ndarray
    value_indices: slice | np.ndarray


def _decompress_basket(chunk: Any, key_size: int, data_size: int) -> np.ndarray:
    """Return the `data_size` bytes that follow the key in `chunk`, decompressed."""
    remaining = chunk.raw_data[key_size:]
    stored_size = len(remaining)
    if stored_size == data_size:
        return remaining
    blocks = []
    while len(remaining):
        header = remaining[:BLOCK_HEADER_BYTES].tobytes()
        if header[:2] not in DECODER_NAMES:
            cursor = Cursor(chunk.start + key_size)
            return uproot.compression.decompress(chunk, cursor, {}, stored_size, data_size).raw_data
        block_stop = BLOCK_HEADER_BYTES + int.from_bytes(header[3:6], "little")
        decode = getattr(imagecodecs, DECODER_NAMES[header[:2]])
        # With a spare byte in its output, a decoder always reaches the checksum.
        output = np.empty(int.from_bytes(header[6:], "little") + 1, np.uint8)
        blocks.append(np.asarray(decode(remaining[BLOCK_HEADER_BYTES:block_stop], out=output)))
        remaining = remaining[block_stop:]
    data = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    if len(data) != data_size:
        raise ValueError(f"a basket decompressed to {len(data)} bytes, expected {data_size}")
    return data


def _decode_basket(chunk: Any, dtype: np.dtype, expected_entry_count: int) -> _Basket:
    data_size, key_size = KEY_START.unpack_from(chunk.raw_data)
    entry_count, values_stop = KEY_END.unpack_from(chunk.raw_data, key_size - KEY_END.size)
    values_size = values_stop - key_size
    if entry_count != expected_entry_count or not 0 <= values_size <= data_size:
        raise ValueError(f"a basket has {entry_count} entries in {values_size} bytes, expected {expected_entry_count}")
    data = _decompress_basket(chunk, key_size, data_size)
    # The offsets follow the values, after their own count.
    byte_starts = data[values_size:].view(OFFSET_DTYPE)[1 : entry_count + 1] if values_size < data_size else None
    return _Basket(data[:values_size].view(dtype), byte_starts, key_size)


def _take_rows(values: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    if isinstance(rows, slice):
        return values[rows]
    # As integers of native order, since NumPy would first copy all of an array that is unaligned or byte-swapped.
    return values.view(f"u{values.itemsize}")[rows].view(values.dtype)


def _select_lists(offsets: np.ndarray, rows: slice | np.ndarray) -> _ListSelection:
    """Return the lists `rows`, given the index in the basket's values at which each list starts and the last stops."""
    starts = offsets[:-1][rows]
    stops = offsets[1:][rows]
    counts = stops - starts
    if isinstance(rows, slice):
        return _ListSelection(counts, slice(starts[0], stops[-1]))
    output_stops = np.cumsum(counts)
    return _ListSelection(counts, np.arange(output_stops[-1]) + np.repeat(stops - output_stops, counts))


class _Branch:
    """A branch of numbers or lists of numbers. It keeps the basket that the last request ended inside."""

    def __init__(self, branch: Any, dtype: np.dtype) -> None:
        self.branch = branch
        self.dtype = dtype
        self.counter: Any = branch.count_branch if isinstance(branch.interpretation, uproot.AsJagged) else None
        self.counter_name = "" if self.counter is None else self.counter.name
        self.entry_offsets: list[int] = branch.entry_offsets
        stored_count = branch.num_baskets - len(branch.embedded_baskets)
        starts = branch.member("fBasketSeek")[:stored_count]
        stops = starts + branch.member("fBasketBytes")[:stored_count]
        self.byte_ranges: list[tuple[int, int]] = list(zip(starts.tolist(), stops.tolist(), strict=True))
        self.cached_baskets: dict[int, _Basket] = {}

    def list_requests(self, start: int, stop: int, entries: np.ndarray | None) -> list[_BasketRequest]:
        """Return a request for each basket that holds one of `entries`, or else one from `start` up to `stop`."""
        offsets = self.entry_offsets
        first_number = max(bisect_right(offsets, start) - 1, 0)
        requests = []
        for number in range(first_number, min(bisect_left(offsets, stop), len(offsets) - 1)):
            entry_range = range(offsets[number], offsets[number + 1])
            rows: slice | np.ndarray
            if entries is None:
                low = max(start, entry_range.start) - entry_range.start
                high = min(stop, entry_range.stop) - entry_range.start
                rows = slice(low, high)
            else:
                low, high = entries.searchsorted((entry_range.start, entry_range.stop))
                rows = entries[low:high] - entry_range.start
            if low < high:
                requests.append(_BasketRequest(number, entry_range, rows))
        return requests

    def list_byte_ranges(self, requests: list[_BasketRequest]) -> list[tuple[int, int]]:
        """Return the parts of the file that `load_basket` needs for `requests`."""
        numbers = (request.number for request in requests if request.number not in self.cached_baskets)
        return [self.byte_ranges[number] for number in numbers if number < len(self.byte_ranges)]

    def load_basket(self, request: _BasketRequest, chunks: dict[tuple[int, int], Any]) -> _Basket:
        """Return the basket of `request`. Its chunk is removed from `chunks`, which frees the compressed bytes."""
        if request.number in self.cached_baskets:
            return self.cached_baskets[request.number]
        if request.number < len(self.byte_ranges):
            return _decode_basket(chunks.pop(self.byte_ranges[request.number]), self.dtype, len(request.entry_range))
        embedded = self.branch.basket(request.number)  # ROOT can store the last basket inside the tree's record
        byte_starts = None if embedded.byte_offsets is None else embedded.byte_offsets[:-1]
        return _Basket(embedded.data.view(self.dtype), byte_starts, key_size=0)

    def compute_offsets(self, basket: _Basket, entry_range: range) -> np.ndarray:
        """Return the index in the basket's values at which each list starts, and that at which the last one stops."""
        offsets = np.zeros(len(entry_range) + 1, np.int64)
        if basket.byte_starts is None:
            counts = self.counter.array(entry_start=entry_range.start, entry_stop=entry_range.stop, library="np")
            np.cumsum(counts, out=offsets[1:])
        else:
            offsets[:-1] = basket.byte_starts
            offsets -= basket.key_size
            offsets >>= self.dtype.itemsize.bit_length() - 1
            offsets[-1] = len(basket.values)
        if offsets[0] != 0 or offsets[-1] != len(basket.values) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"the list lengths of {self.branch.name} do not match its values")
        return offsets


class _ArrayBuilder:
    """Builds the arrays of one request. Branches with the same counter share the work on their list lengths."""

    def __init__(self, chunks: dict[tuple[int, int], Any], stop: int) -> None:
        self.chunks = chunks
        self.stop = stop
        self.selections: dict[tuple[str, range, int], _ListSelection] = {}
        self.offsets: dict[tuple[str, int], ak.index.Index64] = {}

    def _select_basket_lists(self, branch: _Branch, basket: _Basket, request: _BasketRequest) -> _ListSelection:
        key = (branch.counter_name, request.entry_range, len(basket.values))
        if key not in self.selections:
            self.selections[key] = _select_lists(branch.compute_offsets(basket, request.entry_range), request.rows)
        return self.selections[key]

    def _join_offsets(self, branch: _Branch, counts: list[np.ndarray], value_count: int) -> ak.index.Index64:
        key = (branch.counter_name, value_count)
        if key not in self.offsets:
            offsets = np.concatenate([[0], *counts], dtype=np.int64)
            self.offsets[key] = ak.index.Index64(offsets.cumsum(out=offsets))
        return self.offsets[key]

    def build_array(self, branch: _Branch, requests: list[_BasketRequest]) -> ak.Array:
        """Return the entries of `branch` that `requests` name."""
        parts = [np.zeros(0, branch.dtype)]
        counts = []
        for request in requests:
            basket = branch.load_basket(request, self.chunks)
            if branch.counter is not None:
                selection = self._select_basket_lists(branch, basket, request)
                counts.append(selection.counts)
                parts.append(_take_rows(basket.values, selection.value_indices))
            elif len(basket.values) == len(request.entry_range):
                parts.append(_take_rows(basket.values, request.rows))
            else:
                raise ValueError(f"a basket has {len(basket.values)} values, expected {len(request.entry_range)}")
        if requests:
            continues = requests[-1].entry_range.stop > self.stop
            branch.cached_baskets = {requests[-1].number: basket} if continues else {}
        values = ak.contents.NumpyArray(np.concatenate(parts, dtype=branch.dtype.newbyteorder("=")))
        if branch.counter is None:
            return ak.Array(values)
        return ak.Array(ak.contents.ListOffsetArray(self._join_offsets(branch, counts, values.length), values))


def _get_stored_dtype(branch: Any) -> np.dtype | None:
    """Return the dtype of a plain branch of numbers or of counted lists of numbers, or None for any other branch."""
    interpretation = branch.interpretation
    if (
        isinstance(interpretation, uproot.AsJagged)
        and not interpretation.header_bytes
        and branch.count_branch is not None
    ):
        interpretation = interpretation.content
    is_number = type(interpretation) is uproot.AsDtype and interpretation.from_dtype.kind in "biuf"
    return interpretation.from_dtype if is_number and branch.classname == "TBranch" else None


class BasketReader:
    """Reads the plain branches of a TTree. Consecutive ranges decompress the basket that they share only once."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self._branches: dict[str, _Branch] = {}

    @property
    def cached_bytes(self) -> int:
        baskets = (basket for branch in self._branches.values() for basket in branch.cached_baskets.values())
        return sum(basket.values.nbytes for basket in baskets)

    def can_read(self, key: str) -> bool:
        """Return whether the branch `key` holds numbers or counted lists of them."""
        if key not in self._branches:
            dtype = _get_stored_dtype(self.tree[key])
            if dtype is not None:
                self._branches[key] = _Branch(self.tree[key], dtype)
        return key in self._branches

    def _fetch_chunks(self, byte_ranges: list[tuple[int, int]]) -> dict[tuple[int, int], Any]:
        chunks = self.tree.file.source.chunks(byte_ranges, notifications=queue.Queue()) if byte_ranges else []
        return {(chunk.start, chunk.stop): chunk for chunk in chunks}

    def read_branches(
        self, keys: Mapping[str, str], start: int, stop: int, entries: np.ndarray | None
    ) -> dict[str, ak.Array]:
        """Return the entries `start + entries`, or with None all from `start` up to `stop`, by the names in `keys`.

        `can_read` must have accepted each key. All baskets are fetched in one request, for a remote server's sake.
        """
        tree_entries = None if entries is None else start + np.asarray(entries, np.int64)
        branches = {name: self._branches[key] for name, key in keys.items()}
        requests = {name: branch.list_requests(start, stop, tree_entries) for name, branch in branches.items()}
        byte_ranges = [span for name, branch in branches.items() for span in branch.list_byte_ranges(requests[name])]
        builder = _ArrayBuilder(self._fetch_chunks(byte_ranges), stop)
        return {name: builder.build_array(branch, requests[name]) for name, branch in branches.items()}
