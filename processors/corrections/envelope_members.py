"""The members of an envelope, such as the scale or PDF weights, as factors on each event."""

from dataclasses import dataclass

import numpy as np

from higgsjet.errors import UserError
from higgsjet.processors.columns.names import INDEXED
from higgsjet.processors.corrections.lookups import Getter

SCALE_BRANCH = "LHEScaleWeight"
PDF_BRANCH = "LHEPdfWeight"
SCALE_MEMBER_COUNT = 9
CENTRAL_SCALE_INDEX = 4
OPPOSITE_SCALE_INDICES = (2, 6)
"""The members in which the renormalisation and factorisation scales move in opposite directions."""
MAX_FACTOR = 1e30
"""Larger factors could overflow the sum of squared weights."""
MEMBER_SUMS = "member_sums"
"""The key of a shard's header that holds each rate-preserving member's sum of weights before any selection."""


@dataclass(frozen=True)
class EnvelopeMember:
    """One variation of an envelope. Its factor is the ratio of `column` to the envelope's central member."""

    column: str
    central: str | None = None
    """The column of the central member. With None, `column` is a scale weight or is a ratio already."""
    nine_point_index: bool = False
    """Whether the index in `column` counts nine scale weights, even in a list of eight without the central one."""
    preserve_rate: bool = False

    def list_columns(self) -> list[str]:
        """Return the columns that the input files must provide."""
        return [self.column] if self.central is None else [self.column, self.central]

    def compute_ratio(self, get_column: Getter) -> np.ndarray:
        """Return the member's factor for each row of the table that `get_column` reads."""
        values = np.asarray(get_column(self.column), float)
        central = np.ones(len(values))
        indexed = INDEXED.fullmatch(self.column)
        if indexed and indexed[1] == SCALE_BRANCH:
            has_nine = _has_scale_count(get_column, SCALE_MEMBER_COUNT)
            central = np.where(has_nine, get_column(f"{SCALE_BRANCH}[{CENTRAL_SCALE_INDEX}]"), 1)
            if self.nine_point_index:
                values = _read_nine_point_member(get_column, int(indexed[2]))
        if self.central is not None:
            central = get_column(self.central)
        # A member that equals a central weight of zero is no variation.
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(values == central, 1.0, values / central)
        return check_factor(f"{self.column} over its central member", ratio)


def _has_scale_count(get_column: Getter, count: int) -> np.ndarray:
    """Return whether each row has exactly `count` scale weights. An entry past the end of a list reads as NaN."""
    return ~np.isnan(get_column(f"{SCALE_BRANCH}[{count - 1}]")) & np.isnan(get_column(f"{SCALE_BRANCH}[{count}]"))


def _read_nine_point_member(get_column: Getter, index: int) -> np.ndarray:
    """Return scale weight `index` of nine. A list of eight omits the central weight, which is 1."""
    values = get_column(f"{SCALE_BRANCH}[{index}]")
    if index < CENTRAL_SCALE_INDEX:
        return values
    shifted = 1.0 if index == CENTRAL_SCALE_INDEX else get_column(f"{SCALE_BRANCH}[{index - 1}]")
    return np.where(_has_scale_count(get_column, SCALE_MEMBER_COUNT - 1), shifted, values)


def check_factor(name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`, or raise `UserError` if one is missing or too large."""
    if not np.isfinite(values).all():
        raise UserError(f"the weight {name} is not finite, or needs a value that an event's list lacks")
    largest = np.abs(values).max(initial=0)
    if largest > MAX_FACTOR:
        raise UserError(f"the weight {name} reaches {largest:g}, and the limit is {MAX_FACTOR:g}")
    return values
