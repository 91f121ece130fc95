"""The metadata, options and line reader that the Les Houches and HepMC conversions share."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from higgsjet.errors import UserError
from higgsjet.simulation.record import EventRecord, build_collections
from higgsjet.simulation.settings import Tracker
from higgsjet.simulation.variations import EftDecomposition, WeightVariations

CONVERSION_VERSION = 1
"""Stored conversions are keyed on this. Increase it with any change to what a file is converted into."""
EVENTS_PER_BATCH = 500


@dataclass(frozen=True)
class ConversionOptions:
    """Everything that determines a converted file, apart from its source."""

    seed: int
    pythia_commands: tuple[str, ...]
    """The user's commands, which come after those of the file's generator."""
    max_eta: float
    tracker: Tracker | None
    eft: EftDecomposition | None
    vertices: bool = False
    """Whether to write each particle's production vertex, which a detector simulation needs."""


@dataclass(frozen=True)
class GeneratorFileMetadata:
    """The result of a first pass over another generator's file. It is cached as JSON."""

    path: Path
    events: int
    """The number of events."""
    checksum: int
    """The CRC-32 of the text. It is the `run` number and part of the seed, so that two files share neither."""
    cross_section: float | None
    """The cross-section in pb, if the file has one."""
    error: float
    """The uncertainty of `cross_section`, in pb."""
    sum_of_weights: float | None = None
    """The total weight that `cross_section` corresponds to. It is set only if conversion may drop events."""
    variations: WeightVariations = WeightVariations()
    vertices: bool = True
    """Whether the particles' production vertices are known. Impact parameters need them."""

    @property
    def identity(self) -> str:
        """A string that is the same for every copy of the file, compressed or not."""
        return f"{self.checksum:08x}-{self.events}"

    @property
    def branches(self) -> tuple[str, ...]:
        """The names of the `Events` branches that conversion will write. EFT points add `EFT_BRANCHES` to them."""
        empty_weights = np.zeros((0, 1 + len(self.variations.names)))
        arrays = self.build_event_branches(0, empty_weights, np.zeros(0), None) | self.build_empty_collections()
        names = []
        for name, array in arrays.items():
            if array.ndim > 1:
                names.append(f"n{name}")
            field_branches = [f"{name}_{field}" for field in ak.fields(array)]
            names.extend(field_branches or [name])
        return tuple(names)

    def build_empty_collections(self, vertices: bool = False) -> dict[str, ak.Array]:
        """Return the collections of a batch that has no events."""
        empty_record = EventRecord(
            offsets=np.zeros(1, int),
            pdg_id=np.zeros(0, int),
            status=np.zeros(0, int),
            p3=np.zeros((3, 0)),
            mass=np.zeros(0),
            is_last_copy=np.zeros(0, bool),
            vertex=np.zeros((3, 0)) if self.vertices else None,
        )
        return build_collections(empty_record, None, max_eta=1, vertices=vertices)

    def build_event_branches(
        self, batch_index: int, weights: np.ndarray, higgs_pt: np.ndarray, eft: EftDecomposition | None
    ) -> dict[str, np.ndarray | ak.Array]:
        """Return the event numbers and weight branches of a batch. `weights` is a table as in `WeightVariations`."""
        event_count = len(weights)
        return {
            "run": np.full(event_count, self.checksum, np.uint32),
            "luminosityBlock": np.full(event_count, batch_index + 1, np.uint32),
            "event": batch_index * EVENTS_PER_BATCH + np.arange(1, event_count + 1, dtype=np.uint64),
            **self.variations.build_branches(weights),
            **(eft.build_branches(weights, higgs_pt) if eft else {}),
        }


class LineReader:
    """An iterable over a file's lines, decompressed as its suffix says.

    If the file is damaged, the iteration stops there and `is_intact` becomes false.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checksum = 0
        """The CRC-32 of the lines read so far, without their surrounding white space."""
        self.is_intact = True

    def __iter__(self) -> Iterator[bytes]:
        with LocalFileSystem().open(self.path, compression="infer") as file:
            try:
                for line in file:
                    self.checksum = zlib.crc32(line.strip(), self.checksum)
                    yield line
            except MemoryError:
                raise
            except Exception:  # each codec has its own exception class
                self.is_intact = False


def build_truncation_error(path: Path, valid_event_count: int) -> UserError:
    """Return the error for a file that cannot be read beyond its first `valid_event_count` events."""
    if valid_event_count:
        detail = f"the last good event is number {valid_event_count}, counting from 1"
    else:
        detail = "it has no complete event"
    return UserError(f"{path} is truncated or damaged: {detail}")


def build_weight_mismatch_error(path: Path, event_number: int) -> UserError:
    """Return the error for an event whose weights have other names than those of the first event."""
    return UserError(
        f"{path}: event {event_number} has other weights than the first; "
        "if the file is a concatenation, convert its parts separately"
    )
