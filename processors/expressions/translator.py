"""Translating the syntax tree of an expression into instructions."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from higgsjet.processors.corrections.lookups import Clamp, CorrectionReference
from higgsjet.processors.expressions import syntax
from higgsjet.processors.expressions.functions import FUNCTIONS
from higgsjet.processors.expressions.nanoaod_names import BRANCH_GROUPS
from higgsjet.processors.expressions.program import Node, Program
from higgsjet.processors.expressions.syntax import ExpressionError
from higgsjet.processors.expressions.values import (
    BranchGroup,
    ChosenObject,
    ConditionalObject,
    InstructionBuilder,
    Numbers,
    Objects,
    Value,
)
from higgsjet.settings import describe_unknown_name

MAX_NESTING_DEPTH = 100
"""The limit for an expression together with the definitions that it uses."""
MAX_STEPS = 20_000
"""The limit on the syntax nodes that are translated for one expression."""
MAX_INDEX = 10**6
BINARY_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
}
COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}


class _UnknownFunctionError(ExpressionError):
    """A call of a name that is neither a function nor a lookup."""


@dataclass(frozen=True)
class Context:
    """What a subexpression inherits from the expression around it."""

    text: str = ""
    key: str = ""
    scope: Objects | None = None
    """The objects whose fields are bare names."""
    guards: tuple[Numbers, ...] = ()
    """Conditions without which the value is not used. A lookup is evaluated only where they hold."""
    expects_list: bool = False
    """Whether a name that is not known to be flat or a list is a list."""


class Translator(ABC):
    """Has a method `_translate_KIND` for each kind of syntax node that an expression may hold, and no other runs."""

    def __init__(self, lookups: Mapping[str, CorrectionReference], collections: frozenset[str]) -> None:
        """`collections` are the prefixes of the branches that are known to be lists of objects."""
        self.lookups = lookups
        self.collections = collections
        self.program = Program()
        self.builder = InstructionBuilder(self.program, collections)
        self.origins: dict[Node, tuple[str, str, int]] = {}
        """The key, the text and the position at which the config first needed each node."""
        self._depth = 0
        self._step_count = 0

    @abstractmethod
    def _translate_name(self, tree: ast.Name, context: Context) -> Value: ...

    @abstractmethod
    def _reject_misspelt_name(self, name: str) -> None: ...

    def translate_tree(self, tree: ast.expr, context: Context) -> Value:
        if not self._depth:
            self._step_count = 0
        return self._translate(tree, context)

    def _translate(self, tree: ast.expr, context: Context) -> Value:
        """Return the value of a syntax node. An error without a position gets that of the node."""
        first_node = len(self.program.instructions)
        position = syntax.get_position(context.text, tree)
        self._depth += 1
        self._step_count += 1
        try:
            if self._depth > MAX_NESTING_DEPTH:
                raise ExpressionError(f"with its definitions, it is nested over {MAX_NESTING_DEPTH} levels deep")
            if self._step_count > MAX_STEPS:
                raise ExpressionError(f"with its definitions, it has over {MAX_STEPS} terms")
            translate = getattr(self, f"_translate_{type(tree).__name__.lower()}", None)
            if translate is None:
                raise ExpressionError("expressions have no such syntax")
            value: Value = translate(tree, context)
        except ExpressionError as error:
            raise _locate_error(error, context.text, position, context.key) from None
        finally:
            self._depth -= 1
        if context.key:
            for node in range(first_node, len(self.program.instructions)):
                self.origins.setdefault(node, (context.key, context.text, position))
        return value

    def _translate_constant(self, tree: ast.Constant, context: Context) -> Value:
        if isinstance(tree.value, str):
            return tree.value
        if not isinstance(tree.value, int | float) or abs(tree.value) > 1e300:
            raise ExpressionError("this is no number that an expression can hold")
        return self.builder.build_constant(tree.value)

    def _translate_tuple(self, tree: ast.Tuple, context: Context) -> Value:
        raise ExpressionError("commas only separate arguments: write 'and' between cuts, and 2.4 for 2,4")

    def _translate_attribute(self, tree: ast.Attribute, context: Context) -> Value:
        if tree.attr.startswith("_"):
            raise ExpressionError(f"a field's name can't start with an underscore, as {tree.attr} does")
        value = self._translate(tree.value, replace(context, scope=None) if _is_name(tree.value) else context)
        prefix = getattr(tree.value, "id", "")
        if isinstance(value, Numbers) and self.program.get_branch(value.node) == prefix:
            self._reject_misspelt_name(prefix)
            value = BranchGroup(prefix)
        return self.builder.build_field(value, tree.attr)

    def _translate_subscript(self, tree: ast.Subscript, context: Context) -> Value:
        builder = self.builder
        target_scope = None if _is_name(tree.value) else context.scope
        target = self._translate(tree.value, replace(context, scope=target_scope, expects_list=True))
        objects = target.scope if isinstance(target, Numbers) else target
        if not isinstance(objects, Objects):
            raise ExpressionError(f"{ast.unparse(tree.value)} is one number in each event, and no list")
        if isinstance(tree.slice, ast.Slice):
            if tree.slice.step:
                raise ExpressionError("a slice can't have a step")
            bounds = tuple(
                self._translate_integer(bound, context) if bound else default
                for bound, default in ((tree.slice.lower, 0), (tree.slice.upper, MAX_INDEX))
            )
            subset = objects
            if bounds != (0, MAX_INDEX):
                subset = replace(objects, node=self.program.add_instruction("slice", objects.node, parameters=bounds))
        else:
            index = self._translate_selector(tree.slice, objects, context)
            if not index.is_condition and (index.scope != objects or self._is_index_field(index)):
                chosen = builder.build_index(objects, index)
                return builder.build_entry(target, chosen) if isinstance(target, Numbers) else chosen
            subset = builder.build_filter(objects, index)
        return replace(target, scope=subset) if isinstance(target, Numbers) else subset

    def _translate_selector(self, tree: ast.expr, objects: Objects, context: Context) -> Numbers:
        """Return the index or the mask within the brackets after `objects`."""
        selector = self.builder.to_numbers(self._translate(tree, replace(context, expects_list=False)))
        if self.builder.get_constant(selector) is not None:
            self._translate_integer(tree, context)
        elif selector.is_condition and not selector.scope:
            list_selector = self.builder.to_numbers(self._translate(tree, replace(context, expects_list=True)))
            return list_selector if list_selector.scope == objects else selector
        return selector

    def _is_index_field(self, values: Numbers) -> bool:
        """Return whether `values` point into their own collection, as genPartIdxMother does, and are no mask."""
        return any("Idx" in name for name in self.program.list_branches([values.node]))

    def _translate_integer(self, tree: ast.expr, context: Context) -> int:
        value = self.builder.get_constant(self.builder.to_numbers(self._translate(tree, context)))
        if value is None or not abs(value) <= MAX_INDEX or value != int(value):
            raise ExpressionError(f"an index or a bound must be a whole number of at most {MAX_INDEX}")
        return int(value)

    def _translate_unaryop(self, tree: ast.UnaryOp, context: Context) -> Value:
        builder = self.builder
        operand = builder.to_numbers(self._translate(tree.operand, context))
        if isinstance(tree.op, ast.Not | ast.Invert):
            return builder.build_logic("not", operand)
        if isinstance(tree.op, ast.UAdd):
            return builder.to_float(operand)
        constant = builder.get_constant(operand)
        return builder.build_arithmetic("negative", operand) if constant is None else builder.build_constant(-constant)

    def _translate_binop(self, tree: ast.BinOp, context: Context) -> Value:
        builder = self.builder
        if type(tree.op) not in BINARY_OPERATORS:
            raise ExpressionError("write ** for a power" if isinstance(tree.op, ast.BitXor) else "unknown operator")
        operands = [self._translate(tree.left, context), self._translate(tree.right, context)]
        if isinstance(tree.op, ast.Add) and not any(map(self._is_numeric, operands)):
            return builder.add_momenta(operands)
        numbers = [*map(builder.to_numbers, operands)]
        if isinstance(tree.op, ast.BitAnd | ast.BitOr) and any(operand.is_condition for operand in numbers):
            return builder.build_logic("and" if isinstance(tree.op, ast.BitAnd) else "or", *numbers)
        return builder.build_arithmetic(BINARY_OPERATORS[type(tree.op)], *numbers)

    def _is_numeric(self, value: Value) -> bool:
        objects = value.objects if isinstance(value, ChosenObject) else value
        return isinstance(value, Numbers | str) or (
            isinstance(objects, Objects) and objects.base not in self.collections
        )

    def _translate_boolop(self, tree: ast.BoolOp, context: Context) -> Value:
        is_and = isinstance(tree.op, ast.And)
        first, *others = tree.values
        if others and _is_has_call(first if is_and else _get_negated_operand(first)):
            # The other operands need their branches only in a file that has the tested one.
            rest = ast.copy_location(ast.BoolOp(tree.op, others), others[0])
            test = first if is_and else _get_negated_operand(first)
            choice = ast.IfExp(test or first, rest, ast.copy_location(ast.Constant(not is_and), first))
            return self._translate_ifexp(choice, context)
        conditions = []
        for operand in tree.values:
            if isinstance(operand, ast.Constant) and type(operand.value) in (int, float):
                raise ExpressionError(f"{operand.value!r} is no condition: write x == 1 or x == 2, and 2.4 for 2,4")
            conditions.append(self.builder.to_condition(self._translate(operand, context)))
            guard = conditions[-1] if is_and else self.builder.build_logic("not", conditions[-1])
            context = replace(context, guards=(*context.guards, guard))
        return self.builder.build_logic("and" if is_and else "or", *conditions)

    def _translate_compare(self, tree: ast.Compare, context: Context) -> Value:
        for operand in tree.comparators:
            if isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr):
                raise ExpressionError("& and | bind tighter than a comparison: write 'and' or 'or', or use parentheses")
        if not all(type(operator) in COMPARISONS for operator in tree.ops):
            raise ExpressionError("the comparisons are <, <=, >, >=, == and !=")
        values = [self._translate(operand, context) for operand in (tree.left, *tree.comparators)]
        comparisons = [
            self.builder.build_comparison(COMPARISONS[type(operator)], left, right)
            for operator, left, right in zip(tree.ops, values, values[1:], strict=False)
        ]
        return self.builder.build_logic("and", *comparisons)

    def _translate_ifexp(self, tree: ast.IfExp, context: Context) -> Value:
        builder = self.builder
        select: Callable[[Numbers, Numbers], Numbers]
        negated_test = _get_negated_operand(tree.test)
        if negated_test:
            return self._translate_ifexp(ast.IfExp(negated_test, tree.orelse, tree.body), context)
        test = builder.to_numbers(self._translate(tree.test, context))
        constant = builder.get_constant(test)
        if constant in (0, 1):
            return self._translate(tree.body if constant else tree.orelse, context)
        operation, operands, parameters = self.program.instructions[test.node]
        if operation == "if_branch" and operands == (builder.build_constant(1).node, builder.build_constant(0).node):
            select = partial(builder.build_alternatives, parameters[0])
            try:
                values = [self._translate(tree.body, context)]
            except _UnknownFunctionError as error:
                if not error.reason.startswith(f"unknown function '{ast.unparse(tree.test)[len('has(') : -1]}'"):
                    raise
                return self._translate(tree.orelse, context)  # the test names a lookup that the config lacks
            values.append(self._translate(tree.orelse, context))
        else:
            condition = builder.to_condition(test)
            guards = condition, builder.build_logic("not", condition)

            def select(first: Numbers, second: Numbers) -> Numbers:
                return builder.build_operation("where", [condition, builder.to_float(first), builder.to_float(second)])

            values = [
                self._translate(side, replace(context, guards=(*context.guards, guard)))
                for side, guard in zip((tree.body, tree.orelse), guards, strict=True)
            ]
        if not any(map(self._is_numeric, values)):
            if any(isinstance(value, Objects) for value in values):
                raise ExpressionError("a condition can choose between numbers or single objects, and not lists of them")
            return ConditionalObject(select, *values)
        first, second = map(builder.to_numbers, values)
        result = select(first, second)
        is_condition = all(side.is_condition or builder.get_constant(side) in (0, 1) for side in (first, second))
        return builder.to_condition(result) if is_condition else result

    def _translate_call(self, tree: ast.Call, context: Context) -> Value:
        known_names = [*FUNCTIONS, "has", *self.lookups]
        if not isinstance(tree.func, ast.Name) or tree.func.id not in known_names:
            name = tree.func.attr if isinstance(tree.func, ast.Attribute) else getattr(tree.func, "id", "")
            if name in ("len", "num", "size"):
                raise ExpressionError("write count(...) for the number of objects")
            if name in known_names:
                raise ExpressionError(f"write {name}(...), with nothing before it")
            raise _UnknownFunctionError(describe_unknown_name("function", name, known_names))
        name = tree.func.id
        if tree.keywords:
            raise ExpressionError(f"{name} takes its arguments by position")
        if name == "has":
            return self._translate_has(tree.args, context)
        if name in self.lookups:
            arguments = [self._translate(argument, context) for argument in tree.args]
            return self.build_lookup(self.lookups[name], arguments, context.guards)
        function = FUNCTIONS[name]
        arguments = [self._translate(argument, context) for argument in tree.args]
        if context.scope and len(arguments) == 1 and function.min_arguments == 2:
            arguments.insert(0, context.scope)
        if not function.min_arguments <= len(arguments) <= function.max_arguments:
            raise ExpressionError(f"{name} can't take {len(arguments)} arguments")
        if function.takes_list and len(arguments) == 1 and isinstance(arguments[0], Numbers) and not arguments[0].scope:
            arguments = [self._translate(tree.args[0], replace(context, expects_list=True))]
        return function.build(self.builder, arguments)

    def _translate_has(self, arguments: Sequence[ast.expr], context: Context) -> Numbers:
        """Return whether the file has a branch, or whether the config defines a lookup."""
        builder = self.builder
        argument = arguments[0] if len(arguments) == 1 else None
        if isinstance(argument, ast.Name):
            if argument.id in self.lookups:
                return builder.build_constant(1)
            is_field = context.scope and argument.id.partition("_")[0] not in BRANCH_GROUPS | self.collections
            branch = f"{context.scope.base}_{argument.id}" if context.scope and is_field else argument.id
            branch = f"{branch}_pt" if branch in BRANCH_GROUPS | self.collections else branch
        elif isinstance(argument, ast.Attribute):
            value = self._translate(argument.value, replace(context, scope=None, expects_list=True))
            while isinstance(value, ConditionalObject | ChosenObject):
                value = value.first if isinstance(value, ConditionalObject) else value.objects
            if not isinstance(value, Objects | BranchGroup):
                raise ExpressionError("this is no object, so it has no fields")
            branch = f"{value.base if isinstance(value, Objects) else value.prefix}_{argument.attr}"
        else:
            raise ExpressionError("has takes the name of one branch, field or lookup")
        return builder.build_alternatives(branch, builder.build_constant(1), builder.build_constant(0))

    def build_lookup(
        self,
        reference: CorrectionReference,
        arguments: Sequence[Value],
        guards: Sequence[Numbers],
        clamp: Clamp = Clamp.NONE,
    ) -> Numbers:
        """Return the correction `reference` at `arguments`. It is missing where they are, or where a guard fails."""
        is_text = {name: input_type == "string" for name, input_type in reference.get_input_types().items()}
        if [isinstance(argument, str) for argument in arguments] != list(is_text.values()):
            signature = ", ".join(f'"{name}"' if is_text[name] else name for name in is_text)
            raise ExpressionError(f"the correction {reference.name} takes ({signature})")
        numbers = [self.builder.to_float(argument) for argument in arguments if not isinstance(argument, str)]
        _, scope = self.builder.align_scopes(numbers)
        conditions = [guard for guard in guards if guard.scope in (scope, None)]
        if scope:
            conditions.append(Numbers(self.program.add_instruction("is_member", scope.node), scope, is_condition=True))
        guard = self.builder.build_logic("and", self.builder.build_constant(1), *conditions)
        texts = tuple(argument if isinstance(argument, str) else None for argument in arguments)
        return self.builder.build_operation(
            "lookup", [guard, *numbers], (reference.file, reference.name, clamp), texts, scope.base if scope else None
        )


def _is_name(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Name)


def _is_has_call(tree: ast.expr | None) -> bool:
    return isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "has"


def _get_negated_operand(tree: ast.expr) -> ast.expr | None:
    return tree.operand if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not) else None


def _locate_error(error: ExpressionError, text: str, position: int, key: str) -> ExpressionError:
    """Return `error` if it names a setting already, and otherwise a copy that is located in `text`."""
    if error.key:
        return error
    is_located = error.position and error.text.replace("-", "_") == text.replace("-", "_")
    return type(error)(error.reason, text, error.position if is_located else position, key)


@contextmanager
def locate_errors(text: str, key: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise _locate_error(error, text, 1, key) from None
