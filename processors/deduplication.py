"""Finding duplicate events among shards, with only a bounded number of their keys in memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from higgsjet.analysis.identity import SPLITMIX_INCREMENT, compute_identity_hash
from higgsjet.processors.file_parts import PART_BITS
from higgsjet.processors.shards import read_scalar_columns

MAX_BUFFERED_ROWS = 1_000_000
BUCKET_COUNT = 256
KEY_DTYPE = np.dtype([("hash", "u8"), ("check", "u8"), ("shard", "u4"), ("row", "u4"), ("is_selected", "?")])
"""A row's location, and the two numbers, `hash` and `check`, that are both equal for rows of the same event."""
DUPLICATE_DTYPE = np.dtype([("shard", "u4"), ("row", "u4"), ("is_selected", "?"), ("first", "u4"), ("groups", "u8")])
"""A duplicate row, the index of the first shard with its event, and a bit for each group that has the event earlier."""
MAX_GROUPS = 64
"""The number of bits in the field `groups`."""
JET_COLUMNS = ("pt", "eta", "msd")
KEY_COLUMNS = ("identity", "event", *JET_COLUMNS)
"""The columns that `compute_event_keys` reads."""


def compute_event_keys(
    columns: Mapping[str, np.ndarray], same_jet: bool, is_selected: np.ndarray | bool = True
) -> np.ndarray:
    """Return a record of `KEY_DTYPE` for each row of a shard's `columns`.

    Events are equal if their run, luminosity block and event numbers are. With `same_jet` their candidates must be
    equal too, because different simulated files may reuse the numbers.
    """
    keys = np.zeros(len(columns["event"]), KEY_DTYPE)
    keys["row"] = np.arange(len(keys))
    keys["is_selected"] = is_selected
    if same_jet:
        keys["check"] = compute_identity_hash(*(columns[name].astype(float).view(np.uint64) for name in JET_COLUMNS))
    else:
        keys["check"] = columns["event"]
    # A simulated event's low bits can depend on whether its file is for training or for testing.
    keys["hash"] = (columns["identity"].astype(np.uint64) >> (PART_BITS if same_jet else 0)) ^ keys["check"]
    return keys[~np.isnan(columns["pt"])] if same_jet else keys  # rows without a candidate can't be told apart


def _concatenate_records(arrays: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Return `np.concatenate(arrays)`, which would copy each field separately."""
    return np.frombuffer(b"".join(array.tobytes() for array in arrays), dtype)


class _Buckets(ExitStack):
    """Records that are partitioned into files under `scratch_directory`, once there are `MAX_BUFFERED_ROWS`."""

    def __init__(self, dtype: np.dtype, scratch_directory: Path) -> None:
        super().__init__()
        self.dtype = dtype
        self.scratch_directory = scratch_directory
        self.directory: Path | None = None
        self.buffered_records: list[np.ndarray] = []
        self.buffered_indices: list[np.ndarray] = []
        self.buffered_count = 0

    def add_records(self, records: np.ndarray, bucket_indices: np.ndarray) -> None:
        self.buffered_records.append(records)
        self.buffered_indices.append(bucket_indices.astype(np.uint8))
        self.buffered_count += len(records)
        if self.buffered_count >= MAX_BUFFERED_ROWS:
            self._flush_buffer()

    def _flush_buffer(self) -> None:
        if self.directory is None:
            self.directory = Path(self.enter_context(TemporaryDirectory(None, ".higgsjet-", self.scratch_directory)))
        bucket_indices = np.concatenate([np.zeros(0, np.uint8), *self.buffered_indices])
        records = _concatenate_records(self.buffered_records, self.dtype)
        self.buffered_records = []
        self.buffered_indices = []
        self.buffered_count = 0
        records = records.take(np.argsort(bucket_indices, kind="stable"))
        for index, bucket in enumerate(np.split(records, np.cumsum(np.bincount(bucket_indices)))):
            if len(bucket):
                with (self.directory / f"{index:03}").open("ab") as file:
                    bucket.tofile(file)

    def iter_buckets(self) -> Iterator[np.ndarray]:
        """Yield all records as one or more arrays, in order of their bucket indices. None splits a bucket."""
        if self.directory is None:
            yield _concatenate_records(self.buffered_records, self.dtype)
            return
        self._flush_buffer()
        for path in sorted(self.directory.iterdir()):
            yield np.fromfile(path, self.dtype)


def _select_repeated_hashes(keys: np.ndarray) -> np.ndarray:
    """Return a copy of the keys whose hash occurs more than once. Sorting one field is much faster than `lexsort`."""
    hashes = np.sort(keys["hash"])
    repeated_hashes = hashes[1:][hashes[1:] == hashes[:-1]]
    if not len(repeated_hashes):
        return keys[:0].copy()
    return keys[repeated_hashes.take(np.searchsorted(repeated_hashes, keys["hash"]), mode="clip") == keys["hash"]]


def _find_bucket_duplicates(keys: np.ndarray, shard_groups: np.ndarray) -> np.ndarray:
    """Return a record of `DUPLICATE_DTYPE` for each of `keys` whose event has an earlier shard or row."""
    keys = keys.take(np.lexsort((keys["row"], keys["shard"], keys["check"], keys["hash"])))
    is_duplicate = np.zeros(len(keys), bool)
    is_duplicate[1:] = (keys["hash"][1:] == keys["hash"][:-1]) & (keys["check"][1:] == keys["check"][:-1])
    # For each duplicate, the index in `keys` of its event's first occurrence.
    first_indices = np.maximum.accumulate(np.arange(len(keys)) * ~is_duplicate)[is_duplicate]
    duplicates = np.zeros(len(first_indices), DUPLICATE_DTYPE)
    for field in "shard", "row", "is_selected":
        duplicates[field] = keys[field][is_duplicate]
    duplicates["first"] = keys["shard"][first_indices]
    key_groups = shard_groups[keys["shard"]]
    for group in np.unique(key_groups):
        is_in_group = key_groups == group
        preceding_count = np.cumsum(is_in_group) - is_in_group
        occurs_earlier = preceding_count[is_duplicate] > preceding_count[first_indices]
        duplicates["groups"] |= occurs_earlier.astype(np.uint64) << np.uint64(group)
    return duplicates


class DuplicateFinder(ExitStack):
    """Collects the keys of shards in any order, and then finds the duplicates. Use it in a `with` block."""

    def __init__(self, scratch_directory: Path) -> None:
        super().__init__()
        self._keys = self.enter_context(_Buckets(KEY_DTYPE, scratch_directory))
        self._duplicates = self.enter_context(_Buckets(DUPLICATE_DTYPE, scratch_directory))
        self._shard_count = 0

    def add_shard(self, keys: np.ndarray, namespace: int = 0) -> int:
        """Store the result of `compute_event_keys`, and return the shard's ID.

        Only shards with the same `namespace` can repeat each other's events.
        """
        keys = keys.copy()
        keys["shard"] = self._shard_count
        keys["hash"] += np.uint64(namespace * int(SPLITMIX_INCREMENT) % 2**64)
        self._keys.add_records(keys, keys["hash"] % np.uint64(BUCKET_COUNT))
        self._shard_count += 1
        return self._shard_count - 1

    def iter_duplicates(self, shard_ids: Sequence[int], groups: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index in `shard_ids` of each shard that repeats an earlier one's event or its own, with those rows.

        The rows are records of `DUPLICATE_DTYPE`. `groups` has a group index for each of `shard_ids`. Any other shard
        is ignored.
        """
        shard_indices = np.full(self._shard_count, -1)
        shard_indices[list(shard_ids)] = np.arange(len(shard_ids))
        shard_groups = np.array(groups, int)
        for bucket in self._keys.iter_buckets():
            keys = _select_repeated_hashes(bucket)
            keys = keys[shard_indices[keys["shard"]] >= 0]
            keys["shard"] = shard_indices[keys["shard"]]
            duplicates = _find_bucket_duplicates(keys, shard_groups)
            self._duplicates.add_records(duplicates, duplicates["shard"].astype(int) * BUCKET_COUNT // len(shard_ids))
        for bucket in self._duplicates.iter_buckets():
            duplicates = bucket.take(np.argsort(bucket["shard"], kind="stable"))
            indices, starts = np.unique(duplicates["shard"], return_index=True)
            yield from zip(indices.tolist(), np.split(duplicates, starts[1:]), strict=False)


def find_duplicates(
    shards: Sequence[Path], groups: Sequence[int], scratch_directory: Path, same_jet: bool = False
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield what `DuplicateFinder.iter_duplicates` does, for shards that are read in this process."""
    with DuplicateFinder(scratch_directory) as finder:
        all_columns = (read_scalar_columns([shard], KEY_COLUMNS.__contains__) for shard in shards)
        shard_ids = [finder.add_shard(compute_event_keys(columns, same_jet)) for columns in all_columns]
        yield from finder.iter_duplicates(shard_ids, groups)
