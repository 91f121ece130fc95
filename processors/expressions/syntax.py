"""Parsing an expression into a syntax tree. The text is never passed to `eval`."""

import ast
import re
import warnings
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

CACHED_EXPRESSION_COUNT = 4096
MAX_EXPRESSION_LENGTH = 2000
MAX_QUOTED_LENGTH = 70
"""The number of characters of an expression that an error message shows."""
TYPOGRAPHIC_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "≤": "<=", "≥": ">=", "≠": "!=", "×": "*", "“": '"', "”": '"', "‘": "'", "’": "'"}
)
SYNTAX_HINTS = {
    r"&&": "write 'and' for &&",
    r"\|\|": "write 'or' for ||",
    r"!(?!=)": "write 'not' for !",
    r"=[<>]": "write <= or >=",
    r"(?<![=!<>])=(?!=)": "write == to compare",
    r"\?": "write 'x if condition else y'",
    r"\b(AND|OR|NOT)\b": "write and, or and not in lower case",
    r"(?<=\d) ?[GT]eV\b": "write a number without its unit, in GeV",
    r"\|": "write abs(x) for |x|",
}
"""The remedy for each habit from another language, by the pattern that shows it in text that does not parse."""


class ExpressionError(ValueError):
    """A mistake in an expression. `key` is the setting that holds `text`, and `position` counts from 1."""

    def __init__(self, reason: str, text: str = "", position: int = 0, key: str = "") -> None:
        super().__init__(reason, text, position, key)
        self.reason = reason
        self.text = text
        self.position = position
        self.key = key

    def __str__(self) -> str:
        prefix = f"{self.key}: " if self.key else ""
        return f"{prefix}{describe_position(self.text, self.position)}: {self.reason}"


def describe_position(text: str, position: int) -> str:
    """Return the words that locate the character `position` of `text`."""
    excerpt = text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 1] + "…"
    return f"at character {position} of {excerpt!r}"


def normalise_text(text: str) -> str:
    """Return `text` on one line, with the ASCII form of the symbols that a word processor substitutes."""
    return " ".join(text.translate(TYPOGRAPHIC_SYMBOLS).split())


def get_position(text: str, node: ast.expr) -> int:
    """Return the character of `text`, from 1, at which `node` starts. The parser counts bytes."""
    return len(text.encode()[: node.col_offset].decode()) + 1


def replace_hyphens(text: str, names: Iterable[str]) -> str:
    """Return `text` with underscores for the hyphens in `names`, such as mass-blind, so that they parse as names."""
    for name in names:
        if name in text:
            text = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", name.replace("-", "_"), text)
    return text


def parse_expression(text: str) -> ast.expr:
    """Return the syntax tree of `text`. Raise `ExpressionError` unless it is one expression of a limited length."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        reason = f"the limit is {MAX_EXPRESSION_LENGTH} characters: split it into columns"
        raise ExpressionError(reason, text, MAX_EXPRESSION_LENGTH + 1)
    if "#" in text:
        raise ExpressionError("an expression can't hold a comment", text, text.index("#") + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except SyntaxError as error:
        for pattern, hint in SYNTAX_HINTS.items():
            match = re.search(pattern, text)
            if match:
                raise ExpressionError(hint, text, match.start() + 1) from None
        if "never closed" in error.msg or "unmatched" in error.msg:
            error.msg += ": within YAML's [...] or {...}, an expression with a comma needs quotes"
        raise ExpressionError(error.msg, text, error.offset or len(text) + 1) from None
    except (RecursionError, MemoryError):
        raise ExpressionError("it is nested too deeply", text, 1) from None
    except ValueError:
        raise ExpressionError("it has a character that is not text", text, 1) from None


@lru_cache(CACHED_EXPRESSION_COUNT)
def format_expression(text: str) -> str:
    """Return `text` with standard spacing and parentheses, or unchanged if it is a name that does not parse."""
    try:
        return ast.unparse(parse_expression(normalise_text(text)))
    except (ExpressionError, RecursionError):
        return text


class BoundedColumn(NamedTuple):
    expression: str
    lower_bound: float | None


def _read_number(tree: ast.expr) -> float | None:
    is_negated = isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub)
    value = getattr(tree.operand if isinstance(tree, ast.UnaryOp) else tree, "value", None)
    return (-value if is_negated else value) if isinstance(value, int | float) else None


@lru_cache(CACHED_EXPRESSION_COUNT)
def find_bounded_column(text: str) -> BoundedColumn | None:
    """Return the one expression that the condition `text` compares with numbers, or None if it has another form."""
    try:
        tree = parse_expression(normalise_text(text))
    except ExpressionError:
        return None
    if not isinstance(tree, ast.Compare):
        return None
    operands = [tree.left, *tree.comparators]
    numbers = [_read_number(operand) for operand in operands]
    if numbers.count(None) != 1:
        return None
    index = numbers.index(None)
    lower_bound = None
    if index > 0 and isinstance(tree.ops[index - 1], ast.Lt | ast.LtE):
        lower_bound = numbers[index - 1]
    elif index < len(tree.ops) and isinstance(tree.ops[index], ast.Gt | ast.GtE):
        lower_bound = numbers[index + 1]
    return BoundedColumn(ast.unparse(operands[index]), lower_bound)
