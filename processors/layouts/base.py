"""The interfaces of readers and layouts, and the branch names that all layouts share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

import numpy as np

from higgsjet.lazy_imports import ak

IDENTITY_BRANCHES = ("run", "luminosityBlock", "event")
KINEMATIC_FIELDS = ("pt", "eta", "phi", "mass")
TRUTH_BRANCHES = tuple(f"GenPart_{field}" for field in (*KINEMATIC_FIELDS, "pdgId", "status"))
STORED_JET_BRANCHES = tuple(f"FatJet_{field}" for field in (*KINEMATIC_FIELDS, "msoftdrop", "rawFactor"))
STORED_SUBSTRUCTURE_BRANCHES = ("FatJet_n2b1", "FatJet_tau1", "FatJet_tau2")
WEIGHT_BRANCHES = ("genWeight", "EFTWeight_tg", "EFTWeight_gg")
LABEL_PREFIX = "label_"
"""The prefix of the branches that flag the class of a labelled jet."""
ONE_JET_BRANCH = "isOneJet"
"""The branch that marks a file with one jet's particles in each row."""
EXTERNAL_JET_PREFIX = "StoredJet_"
"""The prefix of the branches of large jets that another program clustered. They are only compared with higgsjet's."""
MEMORY_BYTES_PER_COLUMN = 20_000
"""About what uproot's objects for one branch take."""
MIN_MEMORY_BYTES_PER_FILE = 1_000_000

BranchReader = Callable[[list[str]], dict[str, "ak.Array"]]
"""Returns those of the named branches that a file has, for a fixed range of events."""


class EventReader(ABC):
    """The events of a file in any format, as named columns."""

    entries: int
    columns: frozenset[str]

    @abstractmethod
    def read_columns(self, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
        """Return the rows from `start` up to `stop` of the columns `names`."""

    def read_entries(self, names: Iterable[str], start: int, stop: int, entries: np.ndarray) -> dict[str, ak.Array]:
        """Return the rows `start + entries` of the columns `names`, packed. `entries` is sorted, and within `stop`."""
        return {name: ak.to_packed(array[entries]) for name, array in self.read_columns(names, start, stop).items()}

    def close(self) -> None:  # noqa: B027
        """Release what the reader holds besides its stream."""

    def estimate_memory_bytes(self) -> int:
        """Return roughly how much memory the reader holds between reads."""
        return MIN_MEMORY_BYTES_PER_FILE + MEMORY_BYTES_PER_COLUMN * len(self.columns)

    @cached_property
    def examples(self) -> dict[str, ak.Array]:
        """For each column, an array of its type with at most one row."""
        return self.read_columns(sorted(self.columns), 0, 1)


class Layout(ABC):
    """The branches in which a file holds its particles and jets."""

    @property
    @abstractmethod
    def has_particles(self) -> bool: ...

    @property
    def identifying_branch(self) -> str:
        """The branch by which a file is recognised as having this layout."""
        return self.list_required_branches()[0]

    def has_impact_parameters(self, branches: Collection[str]) -> bool:
        """Return whether a file with `branches` stores the impact parameters of its tracks."""
        return False

    @abstractmethod
    def list_required_branches(self) -> list[str]:
        """Return the branches without which a file cannot be read, starting with the identifying one."""

    @abstractmethod
    def list_jet_branches(self, is_full_event: bool) -> list[str]:
        """Return the branches that `cluster_jets` uses if a file has them."""

    @abstractmethod
    def list_event_branches(self, is_full_event: bool) -> list[str]:
        """Return the branches that `build_events` uses if a file has them."""

    @abstractmethod
    def list_particle_id_branches(self, branches: Collection[str], is_required: bool) -> list[str]:
        """Return the branches of the particle type, if it `is_required` or if the charge must be derived from it."""

    @abstractmethod
    def has_full_event(self, branches: Collection[str], read_first_events: BranchReader) -> bool:
        """Return whether a file also has the particles outside jets."""

    @abstractmethod
    def cluster_jets(self, branches: ak.Array, radius: float, min_pt: float) -> ak.Array:
        """Return each event's anti-kt jets, with their constituents."""

    @abstractmethod
    def build_events(self, branches: ak.Array, min_stored_pt: float | None, is_full_event: bool) -> ak.Array:
        """Return the input of a selection, with the fields that the file provides.

        With a `min_stored_pt` in GeV it includes the stored jets, and only events with one above that have particles.
        """
