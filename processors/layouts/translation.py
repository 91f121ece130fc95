"""Adapters that present another program's columns as PFNano's branches, which the rest of the package reads."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np

from higgsjet.analysis.kinematics import CM_PER_MM, IMPACT_PARAMETERS, UNMEASURED
from higgsjet.lazy_imports import ak
from higgsjet.processors.layouts.base import EventReader

PROBE_EVENT_COUNT = 50
"""The number of events at the start of a file from which its properties are inferred."""


class EventSlice:
    """A range of rows of a reader. Each column is read on first use."""

    def __init__(self, reader: EventReader, start: int, stop: int) -> None:
        self.reader = reader
        self.start = start
        self.stop = min(stop, reader.entries)
        self._cache: dict[str, ak.Array] = {}

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, name: str) -> ak.Array:
        return self.read_columns([name])[0]

    def read_columns(self, names: list[str]) -> list[ak.Array]:
        """Return the columns `names`, of which the uncached ones are read in one call."""
        uncached_names = [name for name in names if name not in self._cache]
        if uncached_names:
            self._cache |= self.reader.read_columns(uncached_names, self.start, self.stop)
        return [self._cache[name] for name in names]

    def compute_once(self, factory: BranchFactory) -> ak.Array:
        """Return the result of `factory`, cached by its name, for an array that several branches are derived from."""
        if factory.__name__ not in self._cache:
            self._cache[factory.__name__] = factory(self)
        return self._cache[factory.__name__]


BranchFactory = Callable[[EventSlice], "ak.Array"]


def copy_column(column: str) -> BranchFactory:
    """Return the factory of a branch that equals the source's `column`."""
    return lambda rows: rows[column]


def define_collection(prefix: str, build_records: BranchFactory, fields: Iterable[str]) -> dict[str, BranchFactory]:
    """Return the factory of a branch, named with `prefix`, for each of the `fields` of `build_records`'s result."""

    def define_branch(field: str) -> BranchFactory:
        return lambda rows: rows.compute_once(build_records)[field]

    return {prefix + field: define_branch(field) for field in fields}


def convert_impact_parameters(
    d0: ak.Array, dz: ak.Array, d0_error: ak.Array, dz_error: ak.Array
) -> dict[str, ak.Array]:
    """Return PFNano's impact parameters in cm from Delphes's, which are in mm and have the opposite sign of d0."""
    values_by_name = zip(IMPACT_PARAMETERS, (-d0, dz, d0_error, dz_error), strict=True)
    return {name: ak.where(d0_error > 0, CM_PER_MM * values, UNMEASURED) for name, values in values_by_name}


class Translation(EventReader):
    """An adapter for a `source` with the columns in `signature`. Its events count as simulated, numbered by row."""

    name: ClassVar[str]
    signature: ClassVar[tuple[str, ...]]
    is_full_event: ClassVar[bool]
    """Whether the format also has the particles outside jets."""

    def __init__(self, source: EventReader) -> None:
        self.source = source
        self.entries = source.entries
        self.first_rows = EventSlice(source, 0, PROBE_EVENT_COUNT)
        self.factories: dict[str, BranchFactory] = {
            "run": lambda rows: ak.Array(np.ones(len(rows), np.uint32)),
            "luminosityBlock": lambda rows: ak.Array(np.full(len(rows), self._checksum, np.uint32)),
            "event": lambda rows: ak.Array(np.arange(rows.start, rows.stop, dtype=np.uint64)),
            "genWeight": lambda rows: ak.Array(np.ones(len(rows))),
            **self.define_branches(),
        }
        self.columns = frozenset(self.factories)

    @abstractmethod
    def define_branches(self) -> dict[str, BranchFactory]:
        """Return the factory of each branch that can be derived from this source."""

    def list_classes(self) -> tuple[tuple[str, ...], ...] | None:
        """Return the class names of each label value that occurs, or None if this is no set of labelled jets."""
        return None

    def estimate_memory_bytes(self) -> int:
        return self.source.estimate_memory_bytes()

    def has_source_columns(self, *columns: str) -> bool:
        return self.source.columns.issuperset(columns)

    @cached_property
    def _checksum(self) -> int:
        """A number that distinguishes the files of a sample, and is the same for one file in two formats."""
        particle_pts = ak.ravel(self.factories["PFCands_pt"](self.first_rows))
        return zlib.crc32(np.asarray(particle_pts, np.float32).tobytes())

    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        rows = EventSlice(self.source, start, stop)
        return {name: ak.to_packed(self.factories[name](rows)) for name in names if name in self.factories}
