"""The result of a selection: its candidates and its cutflow masks."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from higgsjet.lazy_imports import ak


def accumulate_masks(cuts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return cumulative masks, from the masks of the events that pass each cut on its own."""
    return dict(zip(cuts, accumulate(cuts.values(), np.logical_and), strict=True))


class SelectionResult(NamedTuple):
    """The candidates of a chunk of events, and the cumulative mask of each cut."""

    candidates: ak.Array
    """A record for each event that passes every cut."""
    cuts: dict[str, np.ndarray]
    """For each cut in order, the mask of the events that pass it and all earlier cuts."""

    @property
    def passed(self) -> np.ndarray:
        """The mask of the events that pass all cuts."""
        return list(self.cuts.values())[-1]

    def apply_cut(self, name: str, candidate_mask: ak.Array | np.ndarray) -> SelectionResult:
        """Return the result after a further cut, whose mask has one entry for each candidate."""
        cut_result = SelectionResult(self.candidates[candidate_mask], {name: np.asarray(candidate_mask)})
        return self.chain_selection(cut_result)

    def chain_selection(self, next_result: SelectionResult) -> SelectionResult:
        """Return the combined result, where `next_result` is a selection among the events that passed this one."""
        cuts = dict(self.cuts)
        for name, candidate_mask in next_result.cuts.items():
            cuts[name] = self.passed.copy()
            cuts[name][self.passed] = candidate_mask
        return SelectionResult(next_result.candidates, cuts)
