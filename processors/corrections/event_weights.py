"""The correction factor of each event: under the variations of the objects, and under those of the weights."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from higgsjet.errors import UserError
from higgsjet.processors.corrections.b_tag import EfficiencyMap, compile_map_inputs, compute_jet_weights
from higgsjet.processors.corrections.envelope_members import EnvelopeMember, check_factor
from higgsjet.processors.corrections.lookups import DEFAULT_SOURCES, NOMINAL, Clamp, is_number
from higgsjet.processors.corrections.settings import DIRECTIONS, Factor
from higgsjet.processors.expressions import kernels
from higgsjet.processors.expressions.compiler import Compiler
from higgsjet.processors.expressions.evaluator import TRUE, Evaluator, expand_columns
from higgsjet.processors.expressions.translator import Context
from higgsjet.processors.expressions.values import Numbers, Value

CANDIDATE_INPUTS = {"area": "FatJet_area", "rawFactor": "FatJet_rawFactor"}
"""The inputs of an event's weight that are named as in a jet lookup."""


def identify_values(factor: Factor, direction: int = NOMINAL) -> Hashable:
    """Return a key that is equal for factors that read the same values in `direction`, apart from their file."""
    if factor.branches:
        source = factor.branches[direction]
        if is_number(source) and not factor.per:
            return float(source)
        return source, factor.per, factor.b_tag
    inputs = DEFAULT_SOURCES | factor.inputs
    arguments = ((name, source[direction] if isinstance(source, tuple) else source) for name, source in inputs.items())
    return factor.name, tuple(sorted(arguments)), factor.per, factor.b_tag


def compile_factor(
    compiler: Compiler,
    factor: Factor,
    direction: int,
    guard: Numbers | None = None,
    key: str = "",
    clamp: Clamp = Clamp.NONE,
) -> Numbers:
    """Return `factor` for each event, or for each object of `factor.per`. Lookups skip the events outside `guard`."""
    scope = compiler.compile_objects(factor.per, key) if factor.per else None
    context = Context(key=key, scope=scope, guards=(guard,) if guard else ())
    arguments: list[Value] = []
    for source, is_text in factor.list_arguments(direction):
        if is_text:
            arguments.append(source)
        elif not scope and source in compiler.definitions.external_columns:
            arguments.append(compiler.compile_column(source))
        else:
            arguments.append(
                compiler.compile_in_scope(source if scope else CANDIDATE_INPUTS.get(source, source), context)
            )
    values = arguments[0] if factor.branches else compiler.build_lookup(factor, arguments, context.guards, clamp)
    return Numbers(compiler.builder.to_float(values).node, scope)


def compile_factor_inputs(compiler: Compiler, factor: Factor, key: str = "") -> list[Numbers]:
    """Return all that is evaluated for `factor`, in any direction."""
    directions = (NOMINAL, *DIRECTIONS.values()) if factor.varies else (NOMINAL,)
    values = [compile_factor(compiler, factor, direction, key=key) for direction in directions]
    return values + (compile_map_inputs(compiler, factor, key) if factor.b_tag else [])


class WeightTables(NamedTuple):
    nominal: np.ndarray
    """The product of the nominal factors, under each variation of the objects."""
    varied: dict[str, np.ndarray]
    """The product under each variation of the weights, with the nominal objects."""


@dataclass(frozen=True)
class EventWeights:
    """The factors of the events in `passes`. Other events may lie outside a correction's table, and get any value."""

    compiler: Compiler
    evaluator: Evaluator
    passes: Numbers
    efficiency_maps: Mapping[str, EfficiencyMap]
    """By the name of a b-tag weight."""
    is_lenient: bool = False
    """Whether an input outside a table takes its nearest bin, and a missing one gives 1, without an error."""

    def _evaluate(self, values: Numbers) -> np.ndarray:
        source = self.evaluator.source
        column_count = source.get_offsets(values.scope.base)[-1] if values.scope else source.event_count
        return expand_columns(self.evaluator.evaluate_node(values.node), column_count)

    def compute_factor(self, name: str, factor: Factor, direction: int = NOMINAL) -> np.ndarray:
        """Return the table of one factor on each event."""
        clamp = Clamp.ERRORS if self.is_lenient else Clamp.NONE
        values = compile_factor(self.compiler, factor, direction, self.passes, clamp=clamp)
        table = self._evaluate(values)
        if self.is_lenient:
            table = np.where(np.isnan(table), 1, table)
        passes = self._evaluate(self.passes) == TRUE
        if not values.scope:
            return check_factor(name, np.where(passes.any(axis=0) if len(table) == 1 else passes, table, 1))
        if factor.b_tag:
            inputs = map(self._evaluate, compile_map_inputs(self.compiler, factor))
            table = compute_jet_weights(table, self.efficiency_maps[name], factor.b_tag, *inputs)
        source = self.evaluator.source
        is_member = self.evaluator.evaluate_node(values.scope.node)
        is_used = passes.take(source.get_event_indices(values.scope.base), axis=1) & is_member
        check_factor(name, np.where(is_used, table, 1))
        return kernels.reduce_objects(table, is_member, source.get_offsets(values.scope.base), kernels.PRODUCT)

    def compute_products(
        self, factors: Mapping[str, Factor], members: Mapping[str, EnvelopeMember], variations: Iterable[str]
    ) -> WeightTables:
        """Return the product of `factors`, and that under each of `variations` that is one of theirs or a member.

        Factors with the same nominal values are uncertainty sources of one scale factor, which is applied once.
        """
        variations = set(variations)
        is_selected = self._evaluate(self.passes)[0] == TRUE
        nominal_factors: dict[Hashable, np.ndarray] = {}
        for name, factor in factors.items():
            if identify_values(factor) not in nominal_factors:
                nominal_factors[identify_values(factor)] = self.compute_factor(name, factor)
        nominal = _multiply_tables(len(is_selected), nominal_factors.values())
        varied = {}
        for name, factor in factors.items():
            for side, direction in DIRECTIONS.items():
                if factor.varies and f"{name}_{side}" in variations:
                    replacement = {identify_values(factor): self.compute_factor(name, factor, direction)}
                    rows = (table[:1] for table in (nominal_factors | replacement).values())
                    varied[f"{name}_{side}"] = _multiply_tables(len(is_selected), rows)[0]
        for name in filter(variations.__contains__, members):
            varied[name] = nominal[0].copy()
            varied[name][is_selected] *= members[name].compute_ratio(
                lambda text: self._evaluate(self.compiler.compile_column(text))[0][is_selected]
            )
        return WeightTables(nominal, varied)

    def reject_generator_weight(self, factors: Mapping[str, Factor]) -> None:
        """Raise `UserError` if one of `factors` is the generator's weight under another name."""
        is_selected = self._evaluate(self.passes)[0] == TRUE
        generator_weight = self.evaluator.get_column("genWeight")[0][is_selected]
        for name, factor in factors.items() if np.any(generator_weight != 1) else ():
            if np.allclose(self.compute_factor(name, factor)[0][is_selected], generator_weight, rtol=1e-5, atol=0):
                raise UserError(f"the weight {name} equals genWeight, which is always applied: leave it out")


def _multiply_tables(event_count: int, tables: Iterable[np.ndarray]) -> np.ndarray:
    product = np.ones((1, event_count))
    for table in tables:
        product = product * table
    return product
