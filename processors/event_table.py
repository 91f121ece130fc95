"""The columns of a block of events, under all variations at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import ceil
from typing import Any, Protocol
from weakref import proxy

import numpy as np

from higgsjet.analysis.corrections.generated_mass import MASS_OFFSET
from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.errors import UserError
from higgsjet.processors.branch_table import Branch, EventIndexer, LazyMapping
from higgsjet.processors.columns.builtins import CandidateSource, Cut
from higgsjet.processors.corrections.b_tag import EfficiencyMap
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.corrected_branches import CorrectedBranches
from higgsjet.processors.corrections.event_weights import EventWeights
from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.event_model import EventModel, compile_cut
from higgsjet.processors.expressions.evaluator import TRUE, Evaluator, expand_columns
from higgsjet.processors.expressions.program import Node
from higgsjet.processors.expressions.values import Numbers
from higgsjet.processors.shards import get_varied_name

IS_ACTIVE = "is active"
"""The column that says whether a variation chooses the row's jet, where an event has rows for several jets."""
UNCORRECTED_SUFFIX = " before corrections"
"""The suffix of an opaque column that is an input of a correction."""
VALUES_PER_BLOCK = 600_000
"""The events of a block times its variations. A block costs 7 ms, and a table of its small jets takes 20 to 40 MB."""


class Columns(Protocol):
    """Any column by its name or expression, with one number for each row."""

    def __getitem__(self, name: str, /) -> np.ndarray: ...

    def __len__(self) -> int: ...


DerivedColumn = Callable[[Columns], np.ndarray]
"""Computes a column from other columns, each row on its own, on the workers."""
OpaqueFunction = Callable[["EventTable", str], np.ndarray]
"""Computes the table of an opaque column while the input file is open."""


@dataclass(frozen=True)
class EventRows:
    """What a shard stores of some events."""

    columns: Mapping[str, Any]
    """The values that are no results of expressions: event numbers, measurements, opaque columns and scores."""
    inputs: Mapping[str, Branch]
    """The file's branches."""
    source: CandidateSource
    is_generated: bool
    count: int

    def take_rows(self, indexer: EventIndexer) -> "EventRows":
        columns = indexer.take_columns(self.columns)
        return replace(self, columns=columns, inputs=indexer.take_branches(self.inputs), count=len(indexer.rows))


@dataclass(frozen=True)
class TableSettings:
    model: EventModel
    variations: Sequence[Variation] = (Variation(),)
    """The rows of each table, starting with the nominal one."""
    derived: Mapping[str, DerivedColumn] = field(default_factory=dict)
    efficiency_maps: Mapping[str, EfficiencyMap] = field(default_factory=dict)
    compute_opaque: OpaqueFunction | None = None
    opaque_suffix: str = ""


class _FlatColumns:
    """The `Columns` of a table's first `row_count` variations, end to end."""

    def __init__(self, table: "EventTable", row_count: int) -> None:
        self.table = table
        self.row_count = row_count
        self.is_varied = False

    def __len__(self) -> int:
        return self.row_count * len(self.table)

    def __getitem__(self, name: str) -> np.ndarray:
        values = self.table.evaluate_column(name)
        self.is_varied |= len(values) > 1
        return np.broadcast_to(values[: self.row_count], (self.row_count, len(self.table))).ravel()


class EventTable:
    """A table has a row for each of `settings.variations`, or one row if they do not change it."""

    def __init__(self, rows: EventRows, settings: TableSettings) -> None:
        self.rows = rows
        self.settings = settings
        self.model = settings.model
        self.variation = ""
        """The variation under which indexing gives a column."""
        self.compiler = self.model.get_compiler(rows.source)
        # Weak references leave no cycle, so that a block's arrays are freed as soon as it is done.
        self.branches = CorrectedBranches(
            rows.inputs,
            rows.columns,
            rows.count,
            self.model.corrections,
            settings.variations,
            partial(EventTable._evaluate_uncorrected, proxy(self)),
        )
        self.evaluator = Evaluator(self.compiler.program, self.branches, partial(EventTable._get_external, proxy(self)))
        self._external_tables: dict[str, np.ndarray] = {}
        self._original: EventTable | None = None

    def __len__(self) -> int:
        return self.rows.count

    def __getitem__(self, expression: str) -> np.ndarray:
        return self.get_variation_row(self.evaluate_column(expression))

    def apply_variation(self, variation: str) -> "EventTable":
        """Return the same events, with the columns of `variation` as its items."""
        table = copy(self)
        table.variation = variation
        table._original = self  # the evaluator refers to it
        return table

    def get_variation_row(self, table: np.ndarray) -> np.ndarray:
        """Return the row of `variation` in `table`. A variation of the weights has the nominal row."""
        names = [*map(str, self.settings.variations)]
        return table[names.index(self.variation) if len(table) > 1 and self.variation in names else 0]

    def evaluate_numbers(self, values: Numbers) -> np.ndarray:
        """Return the table of `values`, with a column for each event or for each object of their collection."""
        column_count = self.branches.get_offsets(values.scope.base)[-1] if values.scope else len(self)
        return expand_columns(self.evaluator.evaluate_node(self.compiler.builder.to_float(values).node), column_count)

    def evaluate_column(self, expression: str) -> np.ndarray:
        """Return the table of a column, or of an expression with one number for each event."""
        if self.is_expression(expression):
            return self.evaluate_numbers(self.compiler.compile_column(expression))
        return self._get_external(expression)

    def is_expression(self, text: str) -> bool:
        """Return False for the name of a stored or derived column."""
        return text not in self.settings.derived and text not in self.rows.columns

    def evaluate_condition(self, condition: Numbers) -> np.ndarray:
        """Return the table of the events for which `condition` is true."""
        return expand_columns(self.evaluator.evaluate_node(condition.node) == TRUE, len(self))

    def compile_cuts(self, cuts: Iterable[Cut]) -> Numbers:
        """Return the condition that all `cuts` pass."""
        compiler = self.compiler
        cuts = tuple(cuts)
        if cuts not in compiler.conditions:
            conditions = [compile_cut(compiler, cut) for cut in cuts] or [compiler.builder.build_constant(1)]
            compiler.conditions[cuts] = compiler.builder.build_logic("and", *conditions)
        return compiler.conditions[cuts]

    def evaluate_cuts(self, cuts: Iterable[Cut]) -> np.ndarray:
        """Return the table of the events that pass all `cuts`."""
        return self.evaluate_condition(self.compile_cuts(cuts))

    @cached_property
    def selection_cuts(self) -> dict[str, Cut]:
        """The cuts that all regions share, by label."""
        return self.model.get_selection_cuts(self.rows.source, self.rows.is_generated)

    @property
    def transparent_cuts(self) -> list[Cut]:
        """Those of `selection_cuts` that need no opaque column."""
        return [cut for cut in self.selection_cuts.values() if not self.model.is_opaque(cut.expression)]

    def compile_selection(self, cuts: Iterable[Cut] | None = None) -> Numbers:
        """Return the condition that a row holds its event's candidate and passes `cuts`, or `selection_cuts`."""
        builder = self.compiler.builder
        passes = self.compile_cuts(self.selection_cuts.values() if cuts is None else cuts)
        return builder.build_logic("and", passes, builder.build_column(IS_ACTIVE)) if self.has_alternatives else passes

    @property
    def has_alternatives(self) -> bool:
        return IS_ACTIVE in self.rows.columns or IS_ACTIVE in self._external_tables

    def iter_frozen_blocks(self, rows: np.ndarray, roots: Sequence[Node]) -> Iterator[tuple[np.ndarray, "EventTable"]]:
        """Yield tables of the events `rows`, with their indices, that are fast at evaluating the nodes `roots`.

        An event that `Evaluator.freeze_structure` can't serve fails the selection, and is in a later table too.
        """
        if len(self.settings.variations) == 1:
            yield from ((indices, self.take_rows(indices)) for indices in self._split_rows(rows, VALUES_PER_BLOCK))
            return
        remaining_rows = [rows[:0]]
        for indices in self._split_rows(rows, VALUES_PER_BLOCK):
            block = EventTable(self.rows.take_rows(EventIndexer(indices)), self.settings)
            is_valid = block.evaluator.freeze_structure(roots)
            is_active = block._get_external(IS_ACTIVE) if block.has_alternatives else np.ones((1, len(block)), bool)
            block._external_tables[IS_ACTIVE] = is_active & is_valid
            remaining_rows.append(indices[~is_valid])
            yield indices, block
        for indices in self._split_rows(np.concatenate(remaining_rows), VALUES_PER_BLOCK):
            yield indices, self.take_rows(indices)

    def _split_rows(self, rows: np.ndarray, values_per_block: int) -> list[np.ndarray]:
        block_count = min(ceil(len(rows) * len(self.settings.variations) / values_per_block), len(rows))
        return np.array_split(rows, block_count) if block_count else []

    def find_selected_rows(self) -> np.ndarray:
        """Return the mask of the rows that pass the selection under some variation."""
        masks = [block.evaluate_condition(block.compile_selection()).any(axis=0) for block in self.iter_blocks()]
        return np.concatenate([np.zeros(0, bool), *masks])

    def check_reach(self) -> None:
        """Raise `UserError` if a correction lifts a jet by so much that the shards may lack events."""
        candidate = self.model.get_candidate(self.rows.source)
        min_pt = self.model.skim_min_pt
        if candidate and min_pt and f"{candidate.objects.base}_pt" in self.model.corrections.changed_branches:
            self.branches.check_reach(
                candidate.objects.base, min_pt, self.evaluator.evaluate_node(candidate.index.node)
            )

    def get_weights(self, passes: Numbers) -> EventWeights:
        """Return the weights of the events in `passes`.

        With `candidates`, the selection holds events that no region takes, and that a table need not cover.
        """
        is_lenient = bool(self.model.definitions.candidates)
        return EventWeights(self.compiler, self.evaluator, passes, self.settings.efficiency_maps, is_lenient)

    def take_rows(self, rows: np.ndarray) -> "EventTable":
        """Return the table of the events at the ascending indices `rows`. It keeps the costly results so far."""
        if len(rows) == len(self):
            return self
        indexer = EventIndexer(rows)
        table = EventTable(self.rows.take_rows(indexer), self.settings)
        table._external_tables = {name: values.take(rows, axis=1) for name, values in self._external_tables.items()}
        table.evaluator.copy_event_results(self.evaluator, rows)
        table.branches.copy_energy_factors(self.branches, indexer)
        return table

    def iter_blocks(self, values_per_block: int = VALUES_PER_BLOCK) -> Iterator["EventTable"]:
        """Return the tables of consecutive parts of the events."""
        return map(self.take_rows, self._split_rows(np.arange(len(self)), values_per_block))

    def _get_external(self, name: str) -> np.ndarray:
        if name not in self._external_tables:
            self._external_tables[name] = self._compute_external(name)
        return self._external_tables[name]

    def _compute_external(self, name: str) -> np.ndarray:
        settings = self.settings
        columns = self.rows.columns
        if name in settings.derived:
            nominal_columns = _FlatColumns(self, 1)
            values = settings.derived[name](nominal_columns)
            if not nominal_columns.is_varied:
                return np.asarray(values)[None]
            row_count = len(settings.variations)
            return np.reshape(settings.derived[name](_FlatColumns(self, row_count)), (row_count, len(self)))
        stored_name = name + settings.opaque_suffix if name in self.model.opaque_columns else name
        if stored_name not in columns:
            if settings.compute_opaque and name in self.model.opaque_columns:
                return settings.compute_opaque(self, name)
            raise UserError(f"the candidates have no column {name}")
        if name == REGRESSED_MASS and self.model.corrections.variations:
            return self._vary_regressed_mass(np.asarray(columns[name]))
        names = [get_varied_name(stored_name, str(variation)) for variation in settings.variations]
        if not any(varied_name in columns for varied_name in names[1:]):
            return np.asarray(columns[stored_name])[None]
        return np.array([columns.get(varied_name, columns[stored_name]) for varied_name in names])

    def _vary_regressed_mass(self, nominal: np.ndarray) -> np.ndarray:
        """Return the table of a mass that is the soft-drop mass times a factor from a network.

        A resolution correction adds an offset to the soft-drop mass, which that factor must not scale.
        """
        offsets = self.evaluate_column(MASS_OFFSET)
        scaled_masses = self.evaluate_column("msd") - offsets
        with np.errstate(divide="ignore", invalid="ignore"):
            table = (nominal - offsets[0]) * (scaled_masses / scaled_masses[0]) + offsets
        return np.where((scaled_masses == scaled_masses[0]) & (offsets == offsets[0]), nominal, table)

    def build_settings(self, corrections: ObjectCorrections, **changes: Any) -> TableSettings:
        """Return this table's settings with other `corrections`, and with `changes` to further fields."""
        return replace(self.settings, model=self.model.replace_corrections(corrections), **changes)

    def _evaluate_uncorrected(self, expression: str, base: str | None, branches: Mapping[str, Branch]) -> np.ndarray:
        """Return the value of `expression` as the file has it, but with the `branches` that are given."""
        inputs = self.rows.inputs
        rows = replace(
            self.rows, inputs=LazyMapping(inputs.keys() | branches, lambda name: branches.get(name) or inputs[name])
        )
        settings = self.build_settings(
            ObjectCorrections(is_data=self.model.is_data), variations=[Variation()], opaque_suffix=UNCORRECTED_SUFFIX
        )
        table = EventTable(rows, settings)
        return table.evaluate_numbers(table.compiler.compile_for_collection(expression, base))[0]
