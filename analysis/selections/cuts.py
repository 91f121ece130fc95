"""Cuts beyond a paper's selection: on the event's quality, on stored objects, and on the candidate."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak
from higgsjet.settings import Expression, Settings, ensure_list


def _reject_numbers(conditions: tuple[str, ...]) -> tuple[str, ...]:
    for condition in conditions:
        if re.fullmatch(r"[\d.]+", condition):
            raise ValueError(f"{condition} is a number, and no cut: within YAML's [...], every comma starts a new cut")
    return conditions


Conditions = Annotated[tuple[Expression, ...], BeforeValidator(ensure_list), AfterValidator(_reject_numbers)]
"""One expression or a list of them, which must all be true."""


def _check_window_order(edges: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = edges
    if low is not None and high is not None and low > high:
        raise ValueError(f"expected [low, high] with low ≤ high, got [{low:g}, {high:g}]")
    return edges


Window = Annotated[tuple[float | None, float | None], AfterValidator(_check_window_order)]
"""An interval that includes both edges. An edge of null is unbounded."""

TRIGGER = "trigger"

Cut = Callable[["ak.Array"], "ak.Array | np.ndarray"]
CUTS: dict[str, Cut] = {}
"""The cuts that users have registered through `higgsjet.extend`, by name."""


def describe_window(column: str, window: Window) -> str:
    """Return a label such as "2 ≤ eta ≤ 3", without the unbounded edges."""
    low, high = window
    prefix = "" if low is None else f"{low:g} ≤ "
    suffix = "" if high is None else f" ≤ {high:g}"
    return prefix + column + suffix


def get_scalar_branch(branches: Any, name: str) -> np.ndarray:
    """Return the branch `name`. Raise `UserError` unless it has one number for each event."""
    values = branches[name]
    if values.ndim != 1:
        raise UserError(f"{name} is a list in each event: name one entry, as in {name}[0]")
    return ak.to_numpy(values)


def has_fired_trigger(branches: ak.Array, triggers: Iterable[str]) -> np.ndarray:
    """Return the OR of the `triggers` for each event. A trigger that is not in `branches` counts as false."""
    trigger_masks = [get_scalar_branch(branches, name) > 0 for name in triggers if name in branches.fields]
    return np.any([np.zeros(len(branches), bool), *trigger_masks], axis=0)


class CutSettings(Settings):
    triggers: tuple[str, ...] = ()
    """HLT branches, of which one must have fired."""
    filters: tuple[str, ...] = ()
    """Flag branches, which must all be true."""
    vetoes: dict[str, dict[str, Window]] = {}
    """No event may have an object within all these windows: {Muon: {pt: [10, null], looseId: [1, 1]}}."""
    windows: dict[str, Window] = {}
    """On any column: {eta: [-2, 2], FatJet_jetId: [2, null]}. Unlike a region's, these cut the training events too."""
    expressions: Conditions = ()
    """Conditions that every event must meet, such as count(muons) == 0. These too cut the training events."""
    custom: tuple[str, ...] = ()
    """Names given to `higgsjet.extend.add_cut`."""

    def validate_cuts(self) -> None:
        """Raise `ValueError` if a veto has no window, or if a custom cut is not registered."""
        for collection, windows in self.vetoes.items():
            if not windows:
                raise ValueError(f"cuts.vetoes.{collection}: give at least one window, such as pt: [10, null]")
        for name in self.custom:
            if name not in CUTS:
                raise ValueError(f"cuts.custom: no cut '{name}' was added with higgsjet.extend.add_cut")
