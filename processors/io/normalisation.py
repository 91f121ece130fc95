"""Converting generator weights to picobarns, with consistency checks of whatever the files store twice."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from higgsjet.errors import UserError

SKIM_RESCALE_BRANCH = "skimRescaleGenWeight"
"""A branch of some skims without `Runs`: the factor that makes their weights sum to the total before the skim."""
WEIGHT_SUM_TOLERANCE = 1e-4
"""The relative rounding error of a sum of weights that were stored with reduced precision."""
# Two cross-sections are inconsistent if their difference exceeds both of these limits.
MAX_RELATIVE_CROSS_SECTION_DIFFERENCE = 0.05
MAX_CROSS_SECTION_SIGMAS = 6
INTEGER_TOLERANCE = 1e-6


@dataclass(frozen=True)
class RunsMetadata:
    """The totals in a file's `Runs` tree, which cover all generated events before any skim."""

    sum_of_weights: float
    sum_of_squares: float | None = None
    events: int | None = None
    cross_sections: tuple[tuple[float, float, float], ...] = ()
    """For each entry of the tree, its Σw, and its cross-section and uncertainty in pb."""
    has_arbitrary_rate: bool = False
    """Whether the stored cross-section is no prediction, as for singlet-bb."""

    @classmethod
    def from_tree(cls, runs: Any) -> Self | None:
        """Return the totals of the tree `runs`, or None if it has no `genEventSumw`."""
        # NanoAOD v6 ends these names in an underscore.
        keys = {key.rstrip("_"): key for key in runs.keys()}  # noqa: SIM118

        def read_branch(name: str) -> np.ndarray | None:
            if name not in keys:
                return None
            values = np.asarray(runs[keys[name]].array(), np.float64)
            if not np.isfinite(values).all():
                raise UserError(f"its {name} is not finite")
            return values

        weight_sums = read_branch("genEventSumw")
        square_sums = read_branch("genEventSumw2")
        event_counts = read_branch("genEventCount")
        if weight_sums is None:
            return None
        cross_sections = read_branch("crossSection")
        uncertainties = read_branch("crossSectionError")
        entries = []
        if cross_sections is not None:
            if uncertainties is None:
                uncertainties = 0 * cross_sections
            entries = np.column_stack([weight_sums, cross_sections, uncertainties]).tolist()
        return cls(
            sum_of_weights=float(weight_sums.sum()),
            sum_of_squares=None if square_sums is None else float(square_sums.sum()),
            events=None if event_counts is None else int(event_counts.sum()),
            cross_sections=tuple(
                (weight_sum, cross_section, uncertainty)
                for weight_sum, cross_section, uncertainty in entries
                if weight_sum and cross_section > 0
            ),
            has_arbitrary_rate="arbitraryRate" in keys,
        )

    @property
    def cross_section(self) -> float | None:
        """The pooled cross-section of the entries in pb, or None if none is stored."""
        return _pool_entries(self.cross_sections) if self.cross_sections else None


class FileWithTotals(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def entries(self) -> int: ...
    @property
    def totals(self) -> RunsMetadata | None: ...


class EventWeightSums(NamedTuple):
    """The sums of w, w² and |w| over the events that a file holds."""

    weights: float = 0
    squares: float = 0
    magnitudes: float = 0
    before_skim: float = 0
    """The sum of w times `SKIM_RESCALE_BRANCH`, where the file has that branch."""


class _StoredCrossSection(NamedTuple):
    path: str
    value: float
    uncertainty: float


def compute_pooled_cross_section(
    weight_sums: Sequence[float] | np.ndarray, cross_sections: Sequence[float] | np.ndarray
) -> float:
    """Return the cross-section of several parts of one sample, whose luminosities Σw/σ add up."""
    return float(np.sum(weight_sums) / np.divide(weight_sums, cross_sections).sum())


def _pool_entries(entries: Sequence[tuple[float, float, float]]) -> float:
    """Return the pooled cross-section of entries of `RunsMetadata.cross_sections`."""
    weight_sums, cross_sections, _ = np.transpose(entries)
    return compute_pooled_cross_section(weight_sums, cross_sections)


def require_one_cross_section(sample: str, stored_values: Sequence[tuple[str, float, float]]) -> None:
    """Raise unless the files of `sample` agree on its cross-section. Each is given as (path, value, uncertainty)."""
    if not stored_values:
        return
    entries = [_StoredCrossSection(*values) for values in stored_values]
    lowest = min(entries, key=lambda entry: entry.value + MAX_CROSS_SECTION_SIGMAS * entry.uncertainty)
    highest = max(entries, key=lambda entry: entry.value - MAX_CROSS_SECTION_SIGMAS * entry.uncertainty)
    tolerance = max(
        MAX_CROSS_SECTION_SIGMAS * np.hypot(highest.uncertainty, lowest.uncertainty),
        MAX_RELATIVE_CROSS_SECTION_DIFFERENCE * highest.value,
    )
    if highest.value - lowest.value > tolerance:
        raise UserError(
            f"{highest.path} has a cross-section of {highest.value:.4g} pb and {lowest.path} of {lowest.value:.4g} pb, "
            f"but both are in {sample}: make each a sample of its own, with the same process"
        )


def _has_unequal_weights(totals: RunsMetadata) -> bool:
    """Return whether the weights must differ in magnitude, since Σw is no multiple of their root mean square."""
    rms_weight = np.sqrt((totals.sum_of_squares or 0) / (totals.events or 1))
    multiple = abs(totals.sum_of_weights) / rms_weight if rms_weight else 0
    return bool(abs(multiple - round(multiple)) > INTEGER_TOLERANCE * (1 + multiple))


def require_distinct_totals(files: Sequence[FileWithTotals]) -> None:
    """Raise if a file's `Runs` counts too few events, or if several parts of one file each have its whole `Runs`."""
    skims_by_totals = defaultdict(list)
    for file in files:
        if not file.totals or file.totals.events is None:
            continue
        if file.totals.events < file.entries:
            raise UserError(
                f"{file.path} holds {file.entries} events, but its Runs counts only {file.totals.events}: "
                "merge the Runs trees along with the events"
            )
        if file.entries < file.totals.events:
            skims_by_totals[file.totals].append(file)
    for totals, skims in skims_by_totals.items():
        # Skims of distinct, equally large files have the same totals too, but only if all weights have one magnitude.
        if len(skims) > 1 and (_has_unequal_weights(totals) or sum(skim.entries for skim in skims) == totals.events):
            raise UserError(
                f"{skims[0].path} and {skims[1].path} have the same Runs, as parts of one file do, so its Σw would "
                "count twice: keep Runs in one part and give the others zeros, or use the whole file"
            )


def require_consistent_weight_sums(file: FileWithTotals, event_sums: EventWeightSums) -> None:
    """Raise if a file's event weights exceed the totals in its `Runs`, or fall short although no event was dropped."""
    totals = file.totals
    if not totals:
        return
    excess = event_sums.weights - totals.sum_of_weights
    tolerance = WEIGHT_SUM_TOLERANCE * event_sums.magnitudes
    has_all_events = totals.events == file.entries
    has_only_positive_weights = event_sums.magnitudes - event_sums.weights <= tolerance
    if (
        (has_all_events and abs(excess) > tolerance)
        or (has_only_positive_weights and excess > tolerance)
        or (totals.sum_of_squares and event_sums.squares > totals.sum_of_squares * (1 + 3 * WEIGHT_SUM_TOLERANCE))
    ):
        raise UserError(
            f"the genWeight of {file.path} sums to {event_sums.weights:.6g}, which doesn't fit the genEventSumw of "
            f"{totals.sum_of_weights:.6g} in its Runs: restore the weights, or write Runs for them"
        )


def compute_picobarns_per_weight(
    files: Sequence[FileWithTotals], event_sums: Sequence[EventWeightSums], cross_section: float | None
) -> float:
    """Return σ / Σw with the sum from before any skim, or 0 for a sample without events.

    Without a `cross_section`, σ is the one stored in the files.
    """
    if not any(file.entries for file in files):
        return 0
    all_totals = [file.totals for file in files if file.totals]
    sum_from_runs = sum(totals.sum_of_weights for totals in all_totals)
    sum_from_events = sum(sums.before_skim for file, sums in zip(files, event_sums, strict=True) if not file.totals)
    weight_sum = sum_from_runs + sum_from_events
    if weight_sum <= 0:
        raise UserError(f"the weights of {files[0].path} and the rest of its sample don't sum to a positive number")
    stored_entries = [entry for totals in all_totals for entry in totals.cross_sections]
    return (cross_section or _pool_entries(stored_entries)) / weight_sum
