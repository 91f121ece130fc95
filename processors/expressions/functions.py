"""The functions that an expression can call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from higgsjet.processors.expressions.syntax import ExpressionError
from higgsjet.processors.expressions.values import FourVector, InstructionBuilder, MomentumSum, Numbers, Objects, Value

MAX_ARGUMENTS = 50


class Function(NamedTuple):
    build: Callable[[InstructionBuilder, Sequence[Value]], Value]
    min_arguments: int = 1
    max_arguments: int = 1
    takes_list: bool = False
    """Whether a single argument must have a value for each object."""


def _get_list(builder: InstructionBuilder, value: Value) -> tuple[Numbers, Objects]:
    numbers = builder.to_numbers(value)
    if not numbers.scope:
        raise ExpressionError("this needs a list with a value for each object, and gets one value for each event")
    return numbers, numbers.scope


def _build_elementwise(function_name: str, builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    if builder.to_numbers(arguments[0]).is_condition:
        raise ExpressionError("this takes a number, and gets a condition: close its parenthesis before the comparison")
    return builder.build_arithmetic(function_name, *arguments)


def _build_count(builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    """Return the number of objects, of true conditions, or of numbers that are not missing."""
    if isinstance(arguments[0], Objects):
        return builder.build_count(arguments[0])
    numbers, scope = _get_list(builder, arguments[0])
    condition = numbers if numbers.is_condition else builder.build_exists(numbers)
    return builder.build_count(builder.build_filter(scope, condition))


def _build_sum(builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    """Return the sum of numbers, or the summed four-momentum of objects."""
    value = arguments[0]
    if isinstance(value, Objects) and value.base in builder.record_collections:
        components = builder.build_momentum(value).components
        return MomentumSum(tuple(builder.build_reduction("sum", component) for component in components))
    numbers, _ = _get_list(builder, value)
    return _build_count(builder, arguments) if numbers.is_condition else builder.build_reduction("sum", numbers)


def _build_any(builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    value = arguments[0]
    is_record = isinstance(value, Objects) and value.base in builder.record_collections
    count = _build_count(builder, [value if is_record else builder.to_condition(value)])
    return builder.build_comparison("greater", count, 0)


def _build_all(builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    return builder.build_logic("not", _build_any(builder, [builder.build_logic("not", arguments[0])]))


def _build_extremum(function_name: str, builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    if len(arguments) > 1:
        return builder.fold_arithmetic(function_name, arguments)
    numbers, _ = _get_list(builder, arguments[0])
    return builder.build_reduction(function_name, numbers)


def _build_mass(builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    is_one_list = len(arguments) == 1 and isinstance(arguments[0], Objects)
    return builder.build_field(
        _build_sum(builder, arguments) if is_one_list else builder.add_momenta(arguments), "mass"
    )


def _build_four_vector(builder: InstructionBuilder, arguments: Sequence[Value]) -> Value:
    return FourVector(dict(zip(("pt", "eta", "phi", "mass"), map(builder.to_float, arguments), strict=True)))


ELEMENTWISE_FUNCTIONS = ("sqrt", "log", "log10", "exp", "sin", "cos", "sinh", "cosh", "tanh", "floor")
FUNCTIONS: dict[str, Function] = {
    **{name: Function(partial(_build_elementwise, name)) for name in ELEMENTWISE_FUNCTIONS},
    "abs": Function(partial(_build_elementwise, "absolute")),
    "min": Function(partial(_build_extremum, "minimum"), max_arguments=MAX_ARGUMENTS, takes_list=True),
    "max": Function(partial(_build_extremum, "maximum"), max_arguments=MAX_ARGUMENTS, takes_list=True),
    "count": Function(_build_count, takes_list=True),
    "sum": Function(_build_sum, takes_list=True),
    "any": Function(_build_any, takes_list=True),
    "all": Function(_build_all, takes_list=True),
    "exists": Function(lambda builder, arguments: builder.build_exists(*arguments)),
    "mass": Function(_build_mass, max_arguments=MAX_ARGUMENTS),
    "p4": Function(_build_four_vector, 4, 4),
    "delta_phi": Function(lambda builder, arguments: builder.build_delta_phi(*arguments), 2, 2),
    "delta_r": Function(lambda builder, arguments: builder.build_delta_r(*arguments), 2, 2),
}
"""Every function but `has` and the config's lookups, which the compiler resolves itself."""
