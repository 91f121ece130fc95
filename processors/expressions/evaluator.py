"""Evaluating a program on a block of events, under all variations at once.

Every result is a table with a row for each variation, or with one row if no variation changes it. Its columns are the
events, or all objects of a file's collection: a selected subset is a mask on those, and is never copied out. A missing
number is NaN. A condition is `FALSE`, `MISSING` or `TRUE`, so that `and` is a minimum and `or` a maximum.
"""

from collections.abc import Callable, Collection, Iterable
from functools import reduce
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np

from higgsjet.processors.corrections.lookups import Clamp, CorrectionReference
from higgsjet.processors.expressions import kernels
from higgsjet.processors.expressions.functions import ELEMENTWISE_FUNCTIONS
from higgsjet.processors.expressions.program import Node, Program

FALSE, MISSING, TRUE = np.int8(0), np.int8(1), np.int8(2)
NUMBER_OF_CONDITION = np.array([0, np.nan, 1])
REDUCTIONS = {"sum": kernels.SUM, "product": kernels.PRODUCT, "minimum": kernels.MINIMUM, "maximum": kernels.MAXIMUM}
OUTCOMES = {
    "less": (2, 0, 0),
    "less_equal": (2, 2, 0),
    "greater": (0, 0, 2),
    "greater_equal": (0, 2, 2),
    "equal": (0, 2, 0),
    "not_equal": (2, 0, 2),
}
"""The result of each comparison where its left operand is less than, equal to and greater than its right one."""
TEMPORARY_OPERATIONS = frozenset({"arithmetic", "take", "repeat", "where", "to_number"})
"""The operations that return a new array. Such a result with one consumer is not kept, and can be overwritten."""
EVENT_OPERATIONS = frozenset({"column", "count", "reduce"})
"""The costly operations whose results have a column for each event, and so can pass to a subset of the events."""


def _apply_to_integers(function: np.ufunc) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    def apply_function(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        result = function(left.astype(np.int64), right.astype(np.int64))
        return np.where(np.isfinite(left + right), result, np.nan)

    return apply_function


def _raise_to_power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    # IEEE's pow gives 1 for NaN ** 0 and for 1 ** NaN.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, base**exponent)


ARITHMETIC_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ELEMENTWISE_FUNCTIONS},
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide", "floor_divide", "remainder")},
    **{name: getattr(np, name) for name in ("negative", "absolute", "square", "minimum", "maximum")},
    **{name: getattr(np, name) for name in ("arctan2", "arcsinh")},
    **{name: _apply_to_integers(getattr(np, name)) for name in ("bitwise_and", "bitwise_or")},
    **{name: _apply_to_integers(getattr(np, name)) for name in ("left_shift", "right_shift")},
    "power": _raise_to_power,
}


class Members(NamedTuple):
    """An ordered subset of each event's objects, as `kernels` describes it."""

    positions: np.ndarray
    counts: np.ndarray


class BranchSource(Protocol):
    """The corrected branches of a block of events, as tables of float64."""

    event_count: int

    @property
    def branch_names(self) -> Collection[str]: ...

    def get_branch(self, name: str) -> np.ndarray: ...

    def get_field(self, base: str, field: str) -> np.ndarray: ...

    def get_offsets(self, base: str) -> np.ndarray: ...

    def get_event_indices(self, base: str) -> np.ndarray: ...

    def get_members(self, base: str, is_sorted: bool = True) -> Members:
        """Return all objects of `base`: in the order of the corrected jets if `is_sorted`, or as they are stored."""


def get_row(table: np.ndarray, row: int) -> np.ndarray:
    """Return the values of `table` under the variation `row`. A table with one row serves all variations."""
    return table[min(row, len(table) - 1)]


def merge_equal_rows(table: np.ndarray) -> np.ndarray:
    """Return the first row of `table` alone if all its rows are equal, and otherwise `table`."""
    if len(table) > 1 and (table[-1] == table[0]).all() and (table[1:-1] == table[0]).all():
        return table[:1]
    return table


def expand_columns(table: np.ndarray, column_count: int) -> np.ndarray:
    """Return `table` with `column_count` columns. That of a constant has only one."""
    return table if table.shape[1] == column_count else np.repeat(table, column_count, axis=1)


class Evaluator:
    """Computes each node of `program` at most once. `get_column` gives the tables of external columns."""

    def __init__(self, program: Program, source: BranchSource, get_column: Callable[[str], np.ndarray]) -> None:
        self.program = program
        self.source = source
        self.get_column = get_column
        self._results: dict[Node, np.ndarray] = {}
        self._members: dict[Node, Members] = {}
        self.is_valid: np.ndarray | None = None
        """The events whose results are right, after `freeze_structure`."""

    def evaluate_node(self, node: Node) -> np.ndarray:
        """Return the table of `node`. That of a list of objects is the mask of its members."""
        if node not in self._results:
            with np.errstate(all="ignore"):
                self._results[node] = self._compute_node(node)
        return self._results[node]

    def _compute_node(self, node: Node) -> np.ndarray:
        operation, operands, parameters = self.program.instructions[node]
        if operation == "if_branch":
            return self.evaluate_node(self.program.choose_alternative(node, self.source.branch_names))
        result: np.ndarray = getattr(self, f"_evaluate_{operation}")(*parameters, *operands)
        return result

    def _is_temporary(self, node: Node) -> bool:
        program = self.program
        is_shared = node in self._results or program.use_counts[node] > 1
        return not is_shared and program.instructions[node].operation in TEMPORARY_OPERATIONS

    def _evaluate_operand(self, node: Node) -> np.ndarray:
        return self._compute_node(node) if self._is_temporary(node) else self.evaluate_node(node)

    def freeze_structure(self, roots: Iterable[Node]) -> np.ndarray:
        """Evaluate `roots` from now on with the nominal selection and order of the objects, and set `is_valid`.

        That is right for the events in which no variation moves an object across a cut or past another, which are
        most. Whatever follows from the objects' identity alone then has one row. Return the mask of those events.
        """
        instructions = self.program.instructions
        is_valid = np.ones(self.source.event_count, bool)
        self.is_valid = is_valid
        for node in sorted(self.program.iter_nodes(roots, self.source.branch_names)):
            operation, operands, _ = instructions[node]
            fields = [instructions[operand] for operand in operands if instructions[operand].operation == "field"]
            if operation == "compare" and fields and all(map(self._is_plain, operands)):
                results = self.evaluate_node(node)
                is_changed = (results[1:] != results[0]).any(axis=0)
                is_valid[self.source.get_event_indices(fields[0].parameters[0])[is_changed]] = False
                self._results[node] = results[:1]
            elif operation == "sort" and self._is_plain(operands[1]):
                is_valid &= ~self._freeze_order(node)
        return is_valid

    def _is_plain(self, node: Node) -> bool:
        """Return whether `node` is a field or a constant."""
        if self.program.instructions[node].operation == "if_branch":
            return self._is_plain(self.program.choose_alternative(node, self.source.branch_names))
        return self.program.instructions[node].operation in ("field", "constant")

    def _freeze_order(self, objects: Node) -> np.ndarray:
        """Sort `objects` by their nominal keys if their selection has one row, and return the events that differ."""
        keys = self.evaluate_node(self.program.instructions[objects].operands[1])
        if len(keys) > 1 and len(self.evaluate_node(objects)) == 1:
            members = self._sort_members(objects, keys[:1])
            if len(members.positions) == 1:
                self._members[objects] = members
                return kernels.find_reordered_events(*members, keys, self.source.get_offsets(self.get_base(objects)))
        return np.zeros(self.source.event_count, bool)

    def copy_event_results(self, other: "Evaluator", rows: np.ndarray) -> None:
        """Take from `other` the costly results for each event, where this one's events are its `rows`."""
        for node, result in other._results.items():
            operation, _, parameters = self.program.instructions[node]
            if operation == "index" and parameters[0] is None:
                self._results[node] = merge_equal_rows(result.take(rows, axis=1))
            elif operation in EVENT_OPERATIONS:
                self._results[node] = result.take(rows, axis=1)

    def get_base(self, objects: Node) -> str:
        """Return the file's collection of which `objects` is a subset."""
        operation, operands, parameters = self.program.instructions[objects]
        return str(parameters[0]) if operation == "collection" else self.get_base(operands[0])

    def get_members(self, objects: Node) -> Members:
        """Return the list `objects` in its order, which only an index or a slice needs."""
        if objects not in self._members:
            self._members[objects] = self._compute_members(objects)
        return self._members[objects]

    def _compute_members(self, objects: Node) -> Members:
        operation, operands, _ = self.program.instructions[objects]
        base = self.get_base(objects)
        if operation == "collection":
            return self.source.get_members(base)
        if operation == "sort":
            return self._sort_members(objects, self._evaluate_objects(operands[1], base))
        mask = self.evaluate_node(objects)
        return Members(*kernels.filter_members(*self.get_members(operands[0]), mask, self.source.get_offsets(base)))

    def _sort_members(self, objects: Node, keys: np.ndarray) -> Members:
        _, (unsorted_objects, _), (ignores_order,) = self.program.instructions[objects]
        base = self.get_base(objects)
        offsets = self.source.get_offsets(base)
        if ignores_order:
            stored_members = self.source.get_members(base, is_sorted=False)
            members = Members(*kernels.filter_members(*stored_members, self.evaluate_node(objects), offsets))
        else:
            members = self.get_members(unsorted_objects)
        return Members(kernels.sort_members(*members, keys, offsets), members.counts)

    def _get_event_indices(self, base: str | None) -> np.ndarray:
        return np.arange(self.source.event_count) if base is None else self.source.get_event_indices(base)

    def _evaluate_objects(self, node: Node, base: str) -> np.ndarray:
        return expand_columns(self._evaluate_operand(node), self.source.get_offsets(base)[-1])

    def _evaluate_constant(self, text: str) -> np.ndarray:
        return np.full((1, 1), float(text))

    def _evaluate_branch(self, name: str) -> np.ndarray:
        return self.source.get_branch(name)

    def _evaluate_field(self, base: str, field: str) -> np.ndarray:
        return self.source.get_field(base, field)

    def _evaluate_column(self, name: str) -> np.ndarray:
        return np.asarray(self.get_column(name), float, order="C")

    def _evaluate_repeat(self, base: str, values: Node) -> np.ndarray:
        table = expand_columns(self.evaluate_node(values), self.source.event_count)
        return table.take(self.source.get_event_indices(base), axis=1)

    def _evaluate_arithmetic(self, function_name: str, *operands: Node) -> np.ndarray:
        function = ARITHMETIC_FUNCTIONS[function_name]
        is_temporary = []
        tables = []
        for operand in operands:  # evaluating one operand can make the next a shared result
            is_temporary.append(self._is_temporary(operand))
            tables.append(self._evaluate_operand(operand))
        if isinstance(function, np.ufunc):
            for table in compress(tables, is_temporary):
                if all(len(other) <= len(table) and other.shape[1] in (1, table.shape[1]) for other in tables):
                    return function(*tables, out=table)
        return function(*tables)

    def _evaluate_compare(self, function_name: str, left: Node, right: Node) -> np.ndarray:
        first = self._evaluate_operand(left)
        second = self._evaluate_operand(right)
        if_less, if_equal, if_greater = OUTCOMES[function_name]
        if first.shape[1] == 1:  # the kernel takes a constant on the right
            return merge_equal_rows(kernels.compare_values(second, first, if_greater, if_equal, if_less))
        return merge_equal_rows(kernels.compare_values(first, second, if_less, if_equal, if_greater))

    def _evaluate_to_number(self, condition: Node) -> np.ndarray:
        return NUMBER_OF_CONDITION.take(self.evaluate_node(condition))

    def _evaluate_exists(self, values: Node) -> np.ndarray:
        return merge_equal_rows(~np.isnan(self.evaluate_node(values)) * TRUE)

    def _evaluate_not(self, condition: Node) -> np.ndarray:
        return TRUE - self.evaluate_node(condition)

    def _evaluate_and(self, *conditions: Node) -> np.ndarray:
        # Conditions with one row come first, so that most operations are on one row.
        return reduce(np.minimum, sorted(map(self.evaluate_node, conditions), key=len))

    def _evaluate_or(self, *conditions: Node) -> np.ndarray:
        return reduce(np.maximum, sorted(map(self.evaluate_node, conditions), key=len))

    def _evaluate_where(self, condition: Node, first: Node, second: Node) -> np.ndarray:
        choices = self.evaluate_node(condition)
        result = np.where(choices == TRUE, self._evaluate_operand(first), self._evaluate_operand(second))
        if (choices == MISSING).any():
            np.copyto(result, np.nan, where=choices == MISSING)
        return result

    def _evaluate_collection(self, base: str) -> np.ndarray:
        return np.ones((1, self.source.get_offsets(base)[-1]), bool)

    def _evaluate_filter(self, objects: Node, condition: Node) -> np.ndarray:
        return self.evaluate_node(objects) & (self.evaluate_node(condition) == TRUE)

    def _evaluate_sort(self, ignores_order: bool, objects: Node, keys: Node) -> np.ndarray:
        return self.evaluate_node(objects)

    def _evaluate_slice(self, first: int, last: int, objects: Node) -> np.ndarray:
        offsets = self.source.get_offsets(self.get_base(objects))
        return merge_equal_rows(kernels.mask_slice(*self.get_members(objects), offsets, first, last))

    def _evaluate_is_member(self, objects: Node) -> np.ndarray:
        return self.evaluate_node(objects) * TRUE

    def _evaluate_index(self, scope_base: str | None, is_constant: bool, objects: Node, rank: Node) -> np.ndarray:
        offsets = self.source.get_offsets(self.get_base(objects))
        event_indices = self._get_event_indices(scope_base)
        ranks = expand_columns(self.evaluate_node(rank), len(event_indices))
        members = self.get_members(objects)
        return merge_equal_rows(kernels.find_members(*members, offsets, event_indices, ranks, is_constant))

    def _evaluate_take(self, base: str, scope_base: str | None, values: Node, index: Node) -> np.ndarray:
        starts = self.source.get_offsets(base)[self._get_event_indices(scope_base)]
        return kernels.take_values(self._evaluate_objects(values, base), self.evaluate_node(index), starts)

    def _evaluate_count(self, objects: Node) -> np.ndarray:
        return kernels.count_objects(self.evaluate_node(objects), self.source.get_offsets(self.get_base(objects)))

    def _evaluate_reduce(self, reduction: str, objects: Node, values: Node) -> np.ndarray:
        base = self.get_base(objects)
        tables = self._evaluate_objects(values, base), self.evaluate_node(objects)
        return kernels.reduce_objects(*tables, self.source.get_offsets(base), REDUCTIONS[reduction])

    def _evaluate_nearest(self, base: str, others: Node, *directions: Node) -> np.ndarray:
        eta, phi, other_eta, other_phi = map(self.evaluate_node, directions)
        other_offsets = self.source.get_offsets(self.get_base(others))
        return kernels.compute_nearest_distances(
            eta, phi, self.source.get_offsets(base), other_eta, other_phi, self.evaluate_node(others), other_offsets
        )

    def _evaluate_lookup(
        self,
        table_name: tuple[str, str, Clamp],
        texts: tuple[str | None, ...],
        base: str | None,
        guard: Node,
        *operands: Node,
    ) -> np.ndarray:
        tables = [self.evaluate_node(operand) for operand in operands]
        is_needed = self.evaluate_node(guard) == TRUE
        if all(len(table) == 1 for table in tables):
            is_needed = is_needed.any(axis=0, keepdims=True)
        if self.is_valid is not None:
            is_needed = is_needed & self.is_valid[self._get_event_indices(base)]
        for table in tables:
            is_needed = is_needed & ~np.isnan(table)
        numbers = (np.broadcast_to(table, is_needed.shape)[is_needed] for table in tables)
        arguments: list[Any] = [next(numbers) if text is None else text for text in texts]
        result = np.full(is_needed.shape, np.nan)
        if is_needed.any():
            file, name, clamp = table_name
            result[is_needed] = CorrectionReference(file=file, name=name).evaluate_inputs(arguments, clamp)
        return result
