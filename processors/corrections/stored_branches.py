"""The branches of a block of events as the file has them, in the form that the evaluator reads."""

from collections.abc import Collection, Mapping

import numpy as np

from higgsjet.errors import UserError
from higgsjet.processors.branch_table import Branch
from higgsjet.processors.expressions.evaluator import Members
from higgsjet.processors.expressions.program import find_anchor_branch, get_branch_name


class StoredBranches:
    """A `BranchSource` without corrections.

    The files have been checked for every required branch. One that is absent here is therefore the simulation's own,
    in collision data, and its values are missing.
    """

    def __init__(self, inputs: Mapping[str, Branch], event_count: int) -> None:
        self.inputs = inputs
        self.event_count = event_count
        self._offsets: dict[str, np.ndarray] = {}
        self._event_indices: dict[str, np.ndarray] = {}
        self._stored_members: dict[str, Members] = {}

    @property
    def branch_names(self) -> Collection[str]:
        return self.inputs.keys()

    def get_branch(self, name: str) -> np.ndarray:
        if name not in self.inputs:
            return np.full((1, self.event_count), np.nan)
        values, offsets = self.inputs[name]
        if offsets is not None:
            raise UserError(f"{name} is a list in each event: name one entry, as in {name}[0]")
        return values.astype(float)[None]

    def get_field(self, base: str, field: str) -> np.ndarray:
        name = get_branch_name(base, field)
        offsets = self.get_offsets(base)
        if name not in self.inputs:
            return np.full((1, offsets[-1]), np.nan)
        values, field_offsets = self.inputs[name]
        if field_offsets is not offsets and not np.array_equal(field_offsets, offsets):  # type: ignore[arg-type]
            raise UserError(f"{name} does not have one entry for each object of {base}")
        return values.astype(float)[None]

    def get_offsets(self, base: str) -> np.ndarray:
        if base not in self._offsets:
            name = find_anchor_branch(base, self.inputs.keys())
            offsets = self.inputs[name].offsets if name in self.inputs else np.zeros(self.event_count + 1, np.int64)
            if offsets is None:
                raise UserError(f"{name} is used as a list, but is one number in each event")
            self._offsets[base] = offsets
        return self._offsets[base]

    def get_event_indices(self, base: str) -> np.ndarray:
        if base not in self._event_indices:
            self._event_indices[base] = np.repeat(np.arange(self.event_count), np.diff(self.get_offsets(base)))
        return self._event_indices[base]

    def get_members(self, base: str, is_sorted: bool = True) -> Members:
        if base not in self._stored_members:
            offsets = self.get_offsets(base)
            positions = np.arange(offsets[-1]) - offsets[self.get_event_indices(base)]
            self._stored_members[base] = Members(
                positions.astype(np.int32)[None], np.diff(offsets).astype(np.int32)[None]
            )
        return self._stored_members[base]
