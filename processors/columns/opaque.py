"""The columns that are no expressions: users' functions and cuts, external networks, and calibrated fitted masses.

Nothing shows which branches they read. So the selection computes them under each variation while the input file is
open, and the shard stores the results.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import awkward as ak
import numpy as np

from higgsjet.analysis.jets import stored
from higgsjet.errors import UserError
from higgsjet.processors.columns.arguments import EventSubset, copy_lazily
from higgsjet.processors.columns.builtins import IS_CANDIDATE, CandidateSource, list_candidate_columns
from higgsjet.processors.columns.function_calls import FunctionCaller, find_changed_rows
from higgsjet.processors.columns.names import ENTRY
from higgsjet.processors.columns.user_functions import call_user_function
from higgsjet.processors.corrections.object_corrections import MEASURED_JETS
from higgsjet.processors.event_model import CUSTOM_CUT_PREFIX
from higgsjet.processors.event_table import EventTable
from higgsjet.processors.expressions import kernels
from higgsjet.processors.expressions.evaluator import get_row
from higgsjet.processors.selection_plan import SelectionPlan


class OpaqueColumns:
    """Computes the opaque columns of `plan` for tables of a chunk, whose NanoEvents `get_events` returns."""

    def __init__(self, plan: SelectionPlan, get_events: Callable[[], ak.Array]) -> None:
        self.plan = plan
        self.get_events = get_events
        self._callers: WeakKeyDictionary[EventTable, FunctionCaller] = WeakKeyDictionary()

    def release_results(self) -> None:
        self._callers.clear()

    def call_functions(self, table: EventTable, names: Sequence[str]) -> None:
        """Compute the users' functions `names` together, so that they share their arguments and their cache."""
        if not (names and len(table)):
            return
        if table not in self._callers:
            subset = EventSubset(self.get_events(), table.rows.columns[ENTRY], self.plan.metadata)
            self._callers[table] = FunctionCaller(table, subset)
        self._callers[table].call_functions(table, {name: self.plan.functions[name] for name in names})

    def compute_column(self, table: EventTable, name: str) -> np.ndarray:
        """Return the table of the column `name`."""
        if not len(table):
            return np.zeros((1, 0))
        if name in self.plan.calibrated_masses and table.model.corrections.corrects_mass:
            return self._calibrate_mass(table, name)
        return self._compute_uncalibrated(table, name)

    def _compute_uncalibrated(self, table: EventTable, name: str) -> np.ndarray:
        if name in self.plan.functions:
            self.call_functions(table, [name])
            return self._callers[table].results[name]
        if name in self.plan.networks:
            return self._run_network(table, name)
        if name.startswith(CUSTOM_CUT_PREFIX):
            return self._apply_custom_cut(table, name.removeprefix(CUSTOM_CUT_PREFIX))
        return table.evaluate_numbers(self.plan.compile_uncalibrated_mass(table.compiler, name))

    def _run_network(self, table: EventTable, name: str) -> np.ndarray:
        network = self.plan.networks[name]
        shapes = self.plan.selection.input_shapes
        stored_columns = {**table.rows.columns, "pt": table.evaluate_column("pt")[0]}
        if table.rows.source != CandidateSource.STORED:
            # A file's stored jet features are scaled by the ratio of a corrected column to these uncorrected ones.
            for column, field in ("pt", "pt"), ("mass", "mass"), ("msd", "msoftdrop"):
                stored_columns[column], _ = table.rows.inputs[f"{MEASURED_JETS}_{field}"]
        input_tables = {}

        def get_column(row: int, column: str) -> np.ndarray:
            input_tables[column] = table.evaluate_column(column)
            return get_row(input_tables[column], row)

        nominal = np.asarray(network(stored_columns, partial(get_column, 0), shapes), float)
        changed_rows = set[int]().union(*map(find_changed_rows, input_tables.values()))
        values = np.repeat(nominal[None], len(table.settings.variations) if changed_rows else 1, axis=0)
        for row in changed_rows:
            values[row] = network(stored_columns, partial(get_column, row), shapes)
        return values

    def _apply_custom_cut(self, table: EventTable, name: str) -> np.ndarray:
        stored_fields = [
            branch for branch in table.rows.inputs if branch.startswith(stored.PREFIX) and IS_CANDIDATE not in branch
        ]
        names = [*list_candidate_columns(table.rows.source), *stored_fields]
        tables = {column: table.evaluate_column(column) for column in names}
        decisions = []
        for row in range(max(map(len, tables.values()))):
            columns: dict[str, Any] = {column: get_row(values, row) for column, values in tables.items()}
            rows = copy_lazily({**table.rows.columns, **columns})
            decisions.append(call_user_function(f"the cut {name}", self.plan.custom_cuts[name], rows))
            if decisions[-1].dtype != bool:
                raise UserError(
                    f"the cut {name} must return true or false for each candidate, not {decisions[-1].dtype}"
                )
        return np.array(decisions, float)

    def _calibrate_mass(self, table: EventTable, name: str) -> np.ndarray:
        """Return the fitted mass `name` with the mass scale and resolution applied exactly once.

        Where its values are independent of the jets' masses, or proportional to one of the candidate's, it is a mass of
        the candidate, and is calibrated as a whole. Elsewhere it has followed the masses that it is made of.
        """
        values = self._compute_uncalibrated(table, name)
        candidate = table.model.get_candidate(table.rows.source)
        if candidate is None:
            return values
        uncorrected = EventTable(table.rows, table.build_settings(table.model.corrections.remove_mass_corrections()))
        uncorrected_values = uncorrected.evaluate_column(name)
        is_candidate_mass = values == uncorrected_values
        for mass in "msd", "mass":
            products = values * uncorrected.evaluate_column(mass), uncorrected_values * table.evaluate_column(mass)
            is_candidate_mass = is_candidate_mass | np.isclose(*products, rtol=1e-6)
        base = candidate.objects.base
        jet_masses = table.branches.correct_masses(
            base, uncorrected_values.take(table.branches.get_event_indices(base), axis=1), "msd"
        )
        indices = table.evaluator.evaluate_node(candidate.index.node)
        calibrated = kernels.take_values(jet_masses, indices, table.branches.get_offsets(base)[:-1].copy())
        return np.where(is_candidate_mass, calibrated, values)
