"""The types that a subexpression can have while it is compiled, and the instructions that combine them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import tau

from higgsjet.processors.expressions.program import Node, Program, get_branch_name
from higgsjet.processors.expressions.syntax import ExpressionError


@dataclass(frozen=True)
class Objects:
    """An ordered subset of the file's collection `base`."""

    node: Node
    base: str
    columns: Mapping[str, Callable[[], "Numbers"]] = field(default_factory=dict, compare=False)
    """The fields that the config has added. Each is compiled when it is first used."""


@dataclass(frozen=True)
class Numbers:
    """A number or a condition for each event or, with a `scope`, for each of those objects."""

    node: Node
    scope: Objects | None = None
    is_condition: bool = False

    @property
    def nodes(self) -> list[Node]:
        """Its own node, and that of the objects that it belongs to."""
        return [self.node, self.scope.node] if self.scope else [self.node]


@dataclass(frozen=True)
class ChosenObject:
    """One of `objects` for each event, or for each object of the scope of `index`."""

    objects: Objects
    index: Numbers


@dataclass(frozen=True)
class BranchGroup:
    """Flat branches with a common prefix, such as MET."""

    prefix: str


@dataclass(frozen=True)
class ConditionalObject:
    select: Callable[[Numbers, Numbers], Numbers]
    """Combines the same value of the two alternatives."""
    first: "Value"
    second: "Value"


@dataclass(frozen=True)
class MomentumSum:
    components: tuple[Numbers, ...]
    """px, py, pz and E."""


@dataclass(frozen=True)
class FourVector:
    coordinates: Mapping[str, Numbers]
    """pt, eta, phi and mass."""


Value = Numbers | Objects | ChosenObject | BranchGroup | ConditionalObject | MomentumSum | FourVector | str
FieldGetter = Callable[[str], Numbers]


class InstructionBuilder:
    """Appends to `program` the instructions of operations on values. Each raises `ExpressionError` for a wrong type."""

    def __init__(self, program: Program, record_collections: frozenset[str]) -> None:
        """`record_collections` are the bases that are known to have fields, and so are no plain lists."""
        self.program = program
        self.record_collections = record_collections

    def build_constant(self, value: float) -> Numbers:
        # The text distinguishes −0 from 0, and makes NaN equal to itself.
        return Numbers(self.program.add_instruction("constant", parameters=(repr(float(value)),)))

    def get_constant(self, value: Numbers) -> float | None:
        """Return the number that `value` always is, or None."""
        operation, _, parameters = self.program.instructions[value.node]
        return float(parameters[0]) if operation == "constant" else None

    def build_collection(self, base: str) -> Objects:
        return Objects(self.program.add_instruction("collection", parameters=(base,)), base)

    def build_branch(self, name: str) -> Numbers:
        return Numbers(self.program.add_instruction("branch", parameters=(name,)))

    def build_column(self, name: str) -> Numbers:
        """Return a column that the event table provides."""
        return Numbers(self.program.add_instruction("column", parameters=(name,)))

    def to_numbers(self, value: Value | float) -> Numbers:
        """Return `value` as numbers or conditions. A plain list, such as PSWeight, stands for its entries."""
        if isinstance(value, Numbers):
            return value
        if isinstance(value, int | float):
            return self.build_constant(value)
        if isinstance(value, str):
            raise ExpressionError("this is quoted text, which only a lookup takes: remove its straight or curly quotes")
        objects = value.objects if isinstance(value, ChosenObject) else value
        if isinstance(objects, Objects) and objects.base not in self.record_collections:
            return self.build_field(value, "")
        raise ExpressionError("this is an object, and a number is needed: name a field, such as .pt")

    def to_condition(self, value: Value) -> Numbers:
        """Return `value` as a condition. A number is true unless it is 0."""
        numbers = self.to_numbers(value)
        return numbers if numbers.is_condition else self.build_comparison("not_equal", numbers, 0)

    def to_float(self, value: Value | float) -> Numbers:
        """Return `value` as numbers. A condition is 0 or 1."""
        numbers = self.to_numbers(value)
        if not numbers.is_condition:
            return numbers
        return Numbers(self.program.add_instruction("to_number", numbers.node), numbers.scope)

    def align_scopes(self, operands: Sequence[Numbers]) -> tuple[list[Node], Objects | None]:
        """Return the nodes of `operands` with each event's values repeated for its objects, and their common scope."""
        scopes = list(dict.fromkeys(operand.scope for operand in operands if operand.scope))
        if len(scopes) > 1:
            raise ExpressionError("these are lists of different objects: use one list, an index, or a sum of one")
        scope = scopes[0] if scopes else None
        nodes = []
        for operand in operands:
            if scope and not operand.scope and self.get_constant(operand) is None:
                nodes.append(self.program.add_instruction("repeat", operand.node, parameters=(scope.base,)))
            else:
                nodes.append(operand.node)
        return nodes, scope

    def build_operation(
        self, operation: str, operands: Sequence[Numbers], *parameters: object, is_condition: bool = False
    ) -> Numbers:
        nodes, scope = self.align_scopes(operands)
        return Numbers(self.program.add_instruction(operation, *nodes, parameters=parameters), scope, is_condition)

    def build_arithmetic(self, function_name: str, *operands: Value | float) -> Numbers:
        """Return an entry of the evaluator's `ARITHMETIC_FUNCTIONS`, applied to `operands`."""
        return self.build_operation("arithmetic", [*map(self.to_float, operands)], function_name)

    def fold_arithmetic(self, function_name: str, operands: Sequence[Value]) -> Numbers:
        """Return the binary function `function_name` applied along `operands`."""
        first = self.to_float(operands[0])
        return reduce(lambda total, operand: self.build_arithmetic(function_name, total, operand), operands[1:], first)

    def build_comparison(self, function_name: str, left: Value | float, right: Value | float) -> Numbers:
        operands = [self.to_float(left), self.to_float(right)]
        return self.build_operation("compare", operands, function_name, is_condition=True)

    def build_logic(self, operation: str, *operands: Value) -> Numbers:
        """Return the `operation` "and", "or" or "not" of `operands`."""
        conditions = [*map(self.to_condition, operands)]
        if len(conditions) == 1 and operation != "not":
            return conditions[0]
        return self.build_operation(operation, conditions, is_condition=True)

    def build_alternatives(
        self, branch: str, present: Value, absent: Value, other_branch: str | None = None
    ) -> Numbers:
        """Return `present` for a file with `branch`. Otherwise return `absent`, unless it lacks `other_branch` too."""
        operands = [self.to_float(present), self.to_float(absent)]
        return self.build_operation("if_branch", operands, branch, other_branch)

    def build_filter(self, objects: Objects, condition: Value) -> Objects:
        condition = self.to_condition(condition)
        if condition.scope not in (objects, None):
            raise ExpressionError("the condition is on other objects than those that it selects")
        nodes, _ = self.align_scopes([condition, Numbers(objects.node, objects)])
        return replace(objects, node=self.program.add_instruction("filter", objects.node, nodes[0]))

    def build_index(self, objects: Objects, index: Numbers) -> ChosenObject:
        """Return the object at `index`. A negative constant counts from the end; other negative indices are missing."""
        base = index.scope.base if index.scope else None
        is_constant = self.get_constant(index) is not None
        node = self.program.add_instruction("index", objects.node, index.node, parameters=(base, is_constant))
        return ChosenObject(objects, Numbers(node, index.scope))

    def build_entry(self, values: Numbers, chosen: ChosenObject) -> Numbers:
        """Return the entry of the per-object `values` that belongs to the `chosen` object."""
        scope = chosen.index.scope
        parameters = (chosen.objects.base, scope.base if scope else None)
        operands = self.to_float(values).node, chosen.index.node
        return Numbers(self.program.add_instruction("take", *operands, parameters=parameters), scope)

    def build_reduction(self, function_name: str, values: Numbers) -> Numbers:
        """Return the sum, product, min or max of `values` over the objects of each event."""
        assert values.scope is not None
        operands = values.scope.node, self.to_float(values).node
        return Numbers(self.program.add_instruction("reduce", *operands, parameters=(function_name,)))

    def build_count(self, objects: Objects) -> Numbers:
        return Numbers(self.program.add_instruction("count", objects.node))

    def map_fields(self, value: Value, function: Callable[[FieldGetter], Numbers]) -> Numbers:
        """Return `function` of the fields of `value`.

        For a chosen object it is computed on the whole collection, where it is often the same in all variations.
        """
        if isinstance(value, Objects):
            return function(lambda name: self._build_collection_field(value, name))
        if isinstance(value, ChosenObject):
            return self.build_entry(self.map_fields(value.objects, function), value)
        if isinstance(value, BranchGroup):
            return function(lambda name: self.build_branch(get_branch_name(value.prefix, name)))
        if isinstance(value, ConditionalObject):
            return value.select(self.map_fields(value.first, function), self.map_fields(value.second, function))
        if isinstance(value, MomentumSum):
            return function(lambda name: self._build_sum_field(value, name))
        if isinstance(value, FourVector):
            return function(lambda name: self._get_coordinate(value, name))
        raise ExpressionError("this is no object, so it has no fields")

    def _get_coordinate(self, vector: FourVector, name: str) -> Numbers:
        if name not in vector.coordinates:
            raise ExpressionError(f"a four-vector has pt, eta, phi and mass, and no {name}")
        return vector.coordinates[name]

    def build_field(self, value: Value, name: str) -> Numbers:
        return self.map_fields(value, lambda get_field: get_field(name))

    def _build_collection_field(self, objects: Objects, name: str) -> Numbers:
        if name in objects.columns:
            return replace(objects.columns[name](), scope=objects)
        return Numbers(self.program.add_instruction("field", parameters=(objects.base, name)), objects)

    def build_momentum(self, value: Value) -> MomentumSum:
        """Return the Cartesian four-momentum of `value`."""
        if isinstance(value, MomentumSum):
            return value

        def scale_pt(function_name: str, angle: str) -> Numbers:
            factor = self.map_fields(value, lambda get_field: self.build_arithmetic(function_name, get_field(angle)))
            return self.build_arithmetic("multiply", self.build_field(value, "pt"), factor)

        px = scale_pt("cos", "phi")
        py = scale_pt("sin", "phi")
        if isinstance(value, BranchGroup):  # the missing pT has neither η nor a mass
            return MomentumSum((px, py, self.build_constant(0), self.build_field(value, "pt")))
        energy = self.build_norm(scale_pt("cosh", "eta"), self.build_field(value, "mass"))
        return MomentumSum((px, py, scale_pt("sinh", "eta"), energy))

    def add_momenta(self, values: Sequence[Value]) -> MomentumSum:
        components = zip(*(self.build_momentum(value).components for value in values), strict=True)
        return MomentumSum(tuple(self.fold_arithmetic("add", terms) for terms in components))

    def _sum_squares(self, *components: Numbers) -> Numbers:
        return self.fold_arithmetic("add", [self.build_arithmetic("square", component) for component in components])

    def build_norm(self, *components: Numbers) -> Numbers:
        return self.build_arithmetic("sqrt", self._sum_squares(*components))

    def _build_sum_field(self, momentum: MomentumSum, name: str) -> Numbers:
        px, py, pz, energy = momentum.components
        if name == "pt":
            return self.build_norm(px, py)
        if name == "phi":
            return self.build_arithmetic("arctan2", py, px)
        if name == "eta":
            return self.build_arithmetic("arcsinh", self.build_arithmetic("divide", pz, self.build_norm(px, py)))
        if name == "mass":
            squared_mass = self.build_arithmetic("subtract", self._sum_squares(energy), self._sum_squares(px, py, pz))
            return self.build_arithmetic("sqrt", self.build_arithmetic("maximum", squared_mass, 0))
        raise ExpressionError(f"a sum of objects has pt, eta, phi and mass, and no {name}")

    def build_delta_phi(self, first: Value, second: Value) -> Numbers:
        """Return the angle in [0, π] between two objects, or between two azimuths."""
        angles = [value if isinstance(value, Numbers) else self.build_field(value, "phi") for value in (first, second)]
        difference = self.build_arithmetic("absolute", self.build_arithmetic("subtract", *angles))
        complement = self.build_arithmetic("absolute", self.build_arithmetic("subtract", tau, difference))
        return self.build_arithmetic("minimum", difference, complement)

    def build_delta_r(self, first: Value, second: Value) -> Numbers:
        """Return the ΔR between two objects, or from each of the objects `first` to the nearest of `second`."""
        if isinstance(first, Objects) and isinstance(second, Objects):
            fields = [self.build_field(objects, name).node for objects in (first, second) for name in ("eta", "phi")]
            node = self.program.add_instruction("nearest", second.node, *fields, parameters=(first.base,))
            return Numbers(node, first)
        delta_eta = self.build_arithmetic("subtract", self.build_field(first, "eta"), self.build_field(second, "eta"))
        return self.build_norm(delta_eta, self.build_delta_phi(first, second))

    def build_exists(self, value: Value) -> Numbers:
        """Return whether a number or an object is there. The result is never missing."""
        if isinstance(value, ChosenObject) and value.objects.base in self.record_collections:
            return self.build_comparison("greater_equal", value.index, 0)
        is_number = isinstance(value, Numbers | ChosenObject)
        numbers = self.to_float(value) if is_number else self.build_field(value, "pt")
        return self.build_operation("exists", [numbers], is_condition=True)
