"""The settings that only collision data needs: the certified luminosity, and the blinding."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from higgsjet.errors import UserError, convert_read_errors
from higgsjet.settings import Range, Settings

YEAR_BOUNDARIES = 1000 * np.array([130, 155, 185, 240, 265, 290, 310, 340, 364, 376, 390, 401, 500])
"""Run numbers that separate CMS's years of data taking: 2010 to 2012, 2015 to 2018, and 2022 to 2026."""


def _extend_to_whole_years(first_run: int, last_run: int) -> tuple[int, int]:
    """Return the run range of the years that contain these runs. A run number outside CMS's years is kept."""
    first_index, last_index = np.searchsorted(YEAR_BOUNDARIES, [first_run, last_run], side="right")
    if 0 < first_index < len(YEAR_BOUNDARIES):
        first_run = YEAR_BOUNDARIES[first_index - 1]
    if 0 < last_index < len(YEAR_BOUNDARIES):
        last_run = YEAR_BOUNDARIES[last_index] - 1
    return first_run, last_run


class DataSettings(Settings):
    """The `collisions` section of a config."""

    certified: str | None = None
    """CMS's JSON list of good luminosity blocks, relative to the config."""
    window: Range = (110.0, 138.0)
    """Data events whose soft-drop mass or fitted mass is in this range, in GeV, are excluded from all outputs."""
    unblind: bool = False
    """true includes the events in that window, and gives the observed results."""

    def compute_blinding_mask(self, masses: Iterable[np.ndarray]) -> np.ndarray:
        """Return whether each candidate is blinded, which it is if any of its `masses` is in the window."""
        low, high = self.window
        return np.any([(mass >= low) & (mass < high) for mass in masses], axis=0) & (not self.unblind)

    def is_certified(self, run: np.ndarray, luminosity_block: np.ndarray) -> np.ndarray:
        """Return whether each luminosity block is certified. Raise for a run of a year that the list lacks."""
        path = Path(str(self.certified))
        with convert_read_errors(self.certified):
            lumi_mask = _load_lumi_mask(self.certified, path.stat().st_mtime_ns)
        listed_runs = [int(listed_run) for listed_run in lumi_mask._masks]
        if not listed_runs:
            raise UserError(f"{path} lists no runs")
        first_run, last_run = _extend_to_whole_years(min(listed_runs), max(listed_runs))
        uncovered_runs = run[(run < first_run) | (run > last_run)]
        if len(uncovered_runs):
            raise UserError(
                f"run {uncovered_runs[0]} is beyond the runs {min(listed_runs)} to {max(listed_runs)} of {path}: "
                "give it an era with its own list or, if it is a bad run of this era, "
                f'add "{uncovered_runs[0]}": [] to the list'
            )
        return lumi_mask(run.astype(np.uint32), luminosity_block.astype(np.uint32))


@lru_cache(maxsize=4)
def _load_lumi_mask(path: str, _modification_time: int) -> Any:
    """Return coffea's `LumiMask` of a certified list. The modification time only invalidates the cache."""
    from coffea.lumi_tools import LumiMask

    try:
        lumi_mask = LumiMask(path)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise UserError(f'{path} is not a certified-luminosity list: {{"run": [[first, last], ...]}}') from None
    # LumiMask searches each run's edges without sorting them.
    for run, edges in lumi_mask._masks.items():
        if len(edges) % 2 or np.any(edges[1:] < edges[:-1]):
            raise UserError(f"{path}: the blocks of run {run} overlap or are out of order")
    return lumi_mask
