"""The branches of some events as flat NumPy arrays, which are what a shard stores of its input file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from higgsjet.analysis.kinematics import build_lists, concatenate_ranges, flatten_layout, get_offsets
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak


class Branch(NamedTuple):
    values: np.ndarray
    offsets: np.ndarray | None = None
    """The offsets of each event's list in `values`, or None for a flat branch."""

    def to_awkward(self) -> ak.Array:
        return ak.Array(self.values) if self.offsets is None else build_lists(self.values, np.diff(self.offsets))


class LazyMapping(Mapping[str, Any]):
    """A mapping whose values are computed when they are first used."""

    def __init__(self, names: Collection[str], compute_value: Callable[[str], Any]) -> None:
        self.names = names
        self._compute_value = cache(compute_value)

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return self._compute_value(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def share_offsets(branches: Iterable[tuple[str, Branch]]) -> dict[str, Branch]:
    """Return `branches` with one offsets array for each collection, so that its objects are selected only once."""
    shared_branches = {}
    offsets_by_prefix: dict[str, np.ndarray] = {}
    for name, (values, offsets) in branches:
        if offsets is not None:
            prefix = name.partition("_")[0]
            if prefix not in offsets_by_prefix or not np.array_equal(offsets_by_prefix[prefix], offsets):
                offsets_by_prefix[prefix] = np.array(offsets, np.int64)
            offsets = offsets_by_prefix[prefix]
        shared_branches[name] = Branch(values, offsets)
    return shared_branches


def _convert_array(name: str, array: ak.Array) -> Branch:
    if array.ndim > 2:
        raise UserError(f"{name} has lists of lists, which no expression can read")
    return Branch(flatten_layout(array.layout), get_offsets(array) if array.ndim == 2 else None)


def convert_arrays(arrays: Mapping[str, ak.Array]) -> dict[str, Branch]:
    return share_offsets((name, _convert_array(name, array)) for name, array in arrays.items())


class EventIndexer:
    """Selects the events `rows`, and their objects, from the arrays of a larger set of events."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        self._selections: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def select_objects(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the selected events' objects, and their new offsets."""
        if id(offsets) not in self._selections:
            starts = offsets[self.rows]
            counts = offsets[self.rows + 1] - starts
            new_offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(counts)])
            # The reference to `offsets` keeps its id from being reused.
            self._selections[id(offsets)] = offsets, concatenate_ranges(starts, counts), new_offsets
        return self._selections[id(offsets)][1:]

    def take_objects(self, table: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return table.take(self.select_objects(offsets)[0], axis=1)

    def take_branches(self, branches: Mapping[str, Branch]) -> Mapping[str, Branch]:
        def take_branch(name: str) -> Branch:
            values, offsets = branches[name]
            if offsets is None:
                return Branch(values.take(self.rows))
            indices, new_offsets = self.select_objects(offsets)
            return Branch(values.take(indices), new_offsets)

        return LazyMapping(branches.keys(), take_branch)

    def take_columns(self, columns: Mapping[str, Any]) -> Mapping[str, Any]:
        return LazyMapping(columns.keys(), lambda name: columns[name][self.rows])
