"""A region's cuts, triggers and blinding, and the weights of the events in it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, nextafter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.columns.builtins import Cut
from higgsjet.processors.corrections.event_weights import WeightTables
from higgsjet.processors.corrections.settings import Factor

if TYPE_CHECKING:
    from higgsjet.processors.event_table import EventTable

SELECTION_REGION = "the selection"
"""A region that holds every selected event, under a name that no user's region can have."""
DUPLICATE_MASK = "earlier data sets"
"""The column with a bit for each data process in which the row's event occurs earlier."""

Blinding = tuple[Cut, ...]
"""Windows, of which any one blinds an event."""


def resolve_blinding(settings: DataSettings, columns: Iterable[str]) -> Blinding:
    """Return the run's blinding in `columns`. Its window excludes the upper edge."""
    low, high = settings.window
    return () if settings.unblind else tuple(Cut(column, (low, nextafter(high, -inf))) for column in columns)


def compute_blinding_mask(table: EventTable, blinding: Iterable[Cut]) -> np.ndarray:
    """Return the table of the events that `blinding` hides."""
    mask = np.zeros((1, len(table)), bool)
    for cut in blinding:
        mask = mask | table.evaluate_cuts([cut])
    return mask


@dataclass(frozen=True)
class RegionSelection:
    """The cuts of a region, as they apply to one sample."""

    cuts: Mapping[str, Cut] = field(default_factory=dict)
    """By label, in the config's order."""
    triggers: tuple[str, ...] | None = None
    """The triggers that replace the selection's, or None."""
    data_sets: int = 2**64 - 1
    """A bit for each data process that fills the region. An event counts once among those processes."""
    takes_sample: bool = True
    blinding: Blinding | None = None
    """The windows that replace the run's blinding, or None."""
    cut_columns: Mapping[str, str] = field(default_factory=dict)
    """By label, the column of each cut that bounds a single column. An N − 1 plot of that column skips the cut."""

    def list_cuts(self, skipped_column: str | None = None) -> list[Cut]:
        return [
            cut
            for label, cut in self.cuts.items()
            if not skipped_column or self.cut_columns.get(label) != skipped_column
        ]

    def compute_trigger_mask(self, table: EventTable) -> np.ndarray:
        triggers = ("triggered",) if self.triggers is None else self.triggers
        return np.any([np.zeros(len(table), bool), *(table.rows.columns[name] for name in triggers)], axis=0)

    def contains_rows(self, table: EventTable, skipped_column: str | None = None) -> np.ndarray:
        """Return the table of the rows that pass the selection, cuts and triggers, whichever their data set."""
        passes_trigger = self.compute_trigger_mask(table)
        if not passes_trigger.any():
            return passes_trigger[None]
        cuts = [*table.selection_cuts.values(), *self.list_cuts(skipped_column)]
        return table.evaluate_condition(table.compile_selection(cuts)) & passes_trigger

    def takes_rows(self, table: EventTable, skipped_column: str | None = None) -> np.ndarray:
        """Return the table of the rows that fill the region, with each event of data once."""
        return self.remove_duplicates(table, self.contains_rows(table, skipped_column) & self.takes_sample)

    def remove_duplicates(self, table: EventTable, passes: np.ndarray) -> np.ndarray:
        """Return the mask `passes` without the rows whose event occurs earlier in one of `data_sets`."""
        if DUPLICATE_MASK not in table.rows.columns:
            return passes
        return passes & ((table.rows.columns[DUPLICATE_MASK] & np.uint64(self.data_sets)) == 0)


def merge_blindings(regions: Iterable[RegionSelection], default: Blinding) -> Blinding:
    """Return the windows of all `regions`. An event outside those can be shown anywhere."""
    blindings = [default if region.blinding is None else region.blinding for region in regions]
    return tuple(dict.fromkeys(cut for blinding in blindings or [default] for cut in blinding))


class _WeightKey(NamedTuple):
    factor_names: tuple[str, ...]
    region_cuts: tuple[Cut, ...]


class RegionWeights:
    """The correction factors of one table's events in each region. Regions with the same weights share them."""

    def __init__(self, table: EventTable, variations: Sequence[str] = ()) -> None:
        """`variations` are those of the weights and the envelopes' members that are needed."""
        self.table = table
        self.variations = variations
        self._tables: dict[_WeightKey, WeightTables] = {}

    def get_tables(self, name: str, region: RegionSelection, skipped_column: str | None = None) -> WeightTables:
        table = self.table
        factors = {
            factor_name: factor
            for factor_name, factor in table.model.weights.items()
            if (factor.regions is None or name in factor.regions)
            and (not factor.b_tag or factor_name in table.settings.efficiency_maps)
        }
        # A weight for some regions is looked up only there, since its table may not cover other events.
        is_restricted = any(factor.regions for factor in factors.values())
        key = _WeightKey(tuple(factors), tuple(region.list_cuts(skipped_column) if is_restricted else ()))
        if key not in self._tables:
            weights = table.get_weights(table.compile_selection([*table.selection_cuts.values(), *key.region_cuts]))
            self._tables[key] = weights.compute_products(factors, table.model.members, self.variations)
        if table.model.definitions.candidates and name != SELECTION_REGION and not skipped_column:
            self._require_covered_inputs(factors, region)
        return self._tables[key]

    def _require_covered_inputs(self, factors: Mapping[str, Factor], region: RegionSelection) -> None:
        """Raise `UserError` if an event of `region` lacks an input of a factor, or is outside a table that raises."""
        passes = self.table.compile_selection([*self.table.selection_cuts.values(), *region.list_cuts()])
        weights = replace(self.table.get_weights(passes), is_lenient=False)
        for name, factor in factors.items():
            weights.compute_factor(name, factor)
