"""Calling users' functions on a block of events, once for each variation that changes what they read."""

from collections.abc import Mapping

import numpy as np

from higgsjet.processors.branch_table import LazyMapping
from higgsjet.processors.columns.arguments import CorrectedEvents, EventSubset, build_clustered_candidates
from higgsjet.processors.columns.builtins import CandidateSource, list_candidate_columns
from higgsjet.processors.columns.names import MEASURED
from higgsjet.processors.columns.user_functions import Function, call_user_function
from higgsjet.processors.corrections.object_corrections import (
    LARGE_JETS,
    MEASURED_JETS,
    SMALL_JETS,
    get_collection,
)
from higgsjet.processors.event_table import EventTable
from higgsjet.processors.expressions.evaluator import get_row


def find_changed_rows(table: np.ndarray) -> set[int]:
    """Return the variations under which `table` differs from its nominal row."""
    nominal_bytes = table[0].tobytes()  # among which NaN equals itself
    return {row for row in range(1, len(table)) if table[row].tobytes() != nominal_bytes}


def _get_branch_table(table: EventTable, name: str) -> np.ndarray:
    base = get_collection(name)
    return table.branches.get_field(base, name.partition("_")[2]) if base else table.branches.get_branch(name)


class FunctionCaller:
    """Calls functions with the NanoEvents and the candidates of one table's events.

    Its methods take the table as an argument, since a reference to it would keep it alive.
    """

    def __init__(self, table: EventTable, subset: EventSubset) -> None:
        self.subset = subset
        corrections = table.model.corrections
        inputs = table.rows.inputs
        self.branch_names = [
            name for name in sorted(corrections.changed_branches) if name in inputs and MEASURED_JETS not in name
        ]
        self.sorted_bases = [
            base for base in (LARGE_JETS, SMALL_JETS) if corrections.is_reordered(base) and f"{base}_pt" in inputs
        ]
        candidate = table.model.get_candidate(table.rows.source)
        self.base = None
        """The file's collection of the candidates, or None if they are built from their columns."""
        self.indices = np.zeros((1, len(table)), np.int32)
        if candidate and table.rows.source != CandidateSource.CLUSTERED:
            self.base = candidate.objects.base
            indices = table.evaluator.evaluate_node(candidate.index.node)
            # An event that fails the cuts under one variation keeps the candidate of another, so that none is None.
            is_replaced = (indices < 0) & ~table.evaluate_cuts(table.transparent_cuts)
            self.indices = np.where(is_replaced, indices.max(axis=0), indices)
        self.results: dict[str, np.ndarray] = {}
        """The table of each function that has been called."""

    def _build_events(self, table: EventTable, row: int) -> CorrectedEvents:
        branches = LazyMapping(self.branch_names, lambda name: get_row(_get_branch_table(table, name), row))
        orders = LazyMapping(self.sorted_bases, lambda base: table.branches.compute_order(base, row))
        return CorrectedEvents(self.subset, branches, orders)

    def _find_affected_rows(self, table: EventTable, events: CorrectedEvents) -> set[int]:
        """Return the variations that change what a function has read from the nominal `events`."""
        tables = [_get_branch_table(table, name) for name in events.used_branches]
        tables += [table.branches.get_members(base).positions for base in events.used_orders]
        if self.base is None:
            tables += [table.evaluate_column(name) for name in list_candidate_columns(table.rows.source)]
        return set().union(*map(find_changed_rows, tables))

    def _call_function(
        self, table: EventTable, name: str, function: Function, events: CorrectedEvents, row: int, indices: np.ndarray
    ) -> np.ndarray:
        """Return the values of `function` under the variation `row`, with the candidates at `indices`."""
        if self.base:
            jets = events.build_stored_candidates(self.base, indices)
        else:
            names = [*list_candidate_columns(table.rows.source), *table.rows.columns]
            jets = build_clustered_candidates(
                {key: get_row(table.evaluate_column(key), row) for key in MEASURED if key in names}
            )
        return call_user_function(f"the column {name}", function, events.build_events(), jets).astype(float)

    def _call_with_nominal_events(
        self, table: EventTable, name: str, function: Function
    ) -> tuple[np.ndarray, set[int]]:
        """Return the table of `function`, and those of its rows that still need a call with their own events."""
        indices = self.indices
        nominal_events = self._build_events(table, 0)
        nominal = self._call_function(table, name, function, nominal_events, 0, indices[0])
        changed_rows = self._find_affected_rows(table, nominal_events)
        if not changed_rows and len(indices) == 1:
            return nominal[None], changed_rows
        values = np.repeat(nominal[None], len(table.settings.variations), axis=0)
        # One call with other candidates serves all variations that change nothing else.
        is_pending = np.broadcast_to(indices != indices[0], values.shape).copy()
        is_pending[list(changed_rows)] = False
        while is_pending.any():
            other_indices = np.take_along_axis(indices, is_pending.argmax(axis=0)[None], axis=0)[0]
            events = self._build_events(table, 0)
            is_served = is_pending & (indices == other_indices)
            np.copyto(values, self._call_function(table, name, function, events, 0, other_indices), where=is_served)
            is_pending &= ~is_served
            changed_rows |= self._find_affected_rows(table, events)
        return values, changed_rows

    def call_functions(self, table: EventTable, functions: Mapping[str, Function]) -> None:
        """Add the tables of `functions` to `results`.

        The functions share the events of each variation, and so their cache. Only one variation's are in memory.
        """
        changed_rows = {}
        tables = {}
        for name, function in functions.items():
            if name not in self.results:
                tables[name], changed_rows[name] = self._call_with_nominal_events(table, name, function)
        for row in sorted(set[int]().union(*changed_rows.values())):
            events = self._build_events(table, row)
            indices = get_row(self.indices, row)
            for name, values in tables.items():
                if row in changed_rows[name]:
                    values[row] = self._call_function(table, name, functions[name], events, row, indices)
        self.results |= tables
