"""Evaluating the `new_variables` of a weaver data config. They are interpreted, so a config can't run any code."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from higgsjet.errors import UserError

MAX_NODE_COUNT = 10_000
OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Invert: np.logical_not,
    ast.BitAnd: lambda left, right: np.asarray(left, int) & np.asarray(right, int),
    ast.BitOr: lambda left, right: np.asarray(left, int) | np.asarray(right, int),
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
ARGUMENT_COUNTS = {
    name: function.nin
    for name, function in vars(np).items()
    if isinstance(function, np.ufunc) and function.signature is None and function.nout == 1
} | {"ones_like": 1, "zeros_like": 1, "nan_to_num": 1, "clip": 3, "where": 3}
"""The element-wise NumPy functions that a formula can call."""
MODULE_PREFIXES = ("", "np", "numpy", "ak", "awkward", "math")

OperandGetter = Callable[[str], np.ndarray]
Evaluator = Callable[[OperandGetter], Any]


class Formula:
    """One input feature, as a function of the features that `definitions` doesn't define."""

    def __init__(self, feature: str, definitions: Mapping[str, str]) -> None:
        self.definitions = definitions
        self.operands: list[str] = []
        """The features that it reads. A feature without a definition is its own operand."""
        self._node_count = 0
        self._evaluator = self._compile_name(feature, ())

    def evaluate(self, get_operand: OperandGetter) -> np.ndarray:
        """Return the feature's values. `get_operand` returns those of an operand."""
        with np.errstate(all="ignore"):  # the scaling handles values that are not finite
            return self._evaluator(get_operand)

    def _compile_name(self, name: str, parents: tuple[str, ...]) -> Evaluator:
        """Compile a variable. `parents` are the variables whose definitions lead to it."""
        definition = self.definitions.get(name, name)
        if definition == name:
            self.operands.append(name)
            return lambda get_operand: get_operand(name)
        if name in parents:
            raise UserError(f"new_variables.{name} is defined in terms of itself")
        try:
            expression = ast.parse(definition.strip(), mode="eval").body
        except SyntaxError:
            raise UserError(f"new_variables.{name} is not an expression: {definition!r}") from None
        return self._compile_node(expression, (*parents, name))

    def _compile_node(self, node: ast.expr, parents: tuple[str, ...]) -> Evaluator:
        self._node_count += 1
        if self._node_count > MAX_NODE_COUNT:
            raise UserError(f"new_variables.{parents[0]} has over {MAX_NODE_COUNT} terms, with its variables expanded")
        match node:
            case ast.Name(id=name):
                return self._compile_name(name, parents)
            case ast.Constant(value=int() | float() as value):
                return lambda _: float(value)
            case ast.Attribute(value=ast.Name(id="np" | "math"), attr="pi"):
                return lambda _: np.pi
        function, arguments = _split_operation(node)
        if function is None:
            raise UserError(
                f"new_variables.{parents[-1]} uses {ast.unparse(node)}, "
                "and only arithmetic and element-wise NumPy functions are supported"
            )
        evaluators = [self._compile_node(argument, parents) for argument in arguments]
        # Weaver computes in the files' float32, and a Particle Transformer's score depends on the last bit.
        return lambda get_operand: function(*(np.asarray(evaluate(get_operand), np.float32) for evaluate in evaluators))


def _split_operation(node: ast.expr) -> tuple[Callable[..., Any] | None, list[ast.expr]]:
    """Return the function that `node` applies, or None if it is not supported, and its arguments."""
    match node:
        case ast.UnaryOp(op=unary_operator, operand=operand):
            return OPERATORS.get(type(unary_operator)), [operand]
        case ast.BinOp(left=left, op=binary_operator, right=right):
            return OPERATORS.get(type(binary_operator)), [left, right]
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            return OPERATORS.get(type(comparison)), [left, right]
        case ast.Call(func=callee, args=arguments, keywords=[]):
            module, _, name = ast.unparse(callee).rpartition(".")
            if module in MODULE_PREFIXES and ARGUMENT_COUNTS.get(name) == len(arguments):
                return getattr(np, name), arguments
    return None, []
