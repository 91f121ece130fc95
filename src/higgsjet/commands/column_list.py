"""The `--columns` option: expressions between commas, each with an optional name."""

import re
from collections.abc import Collection, Iterator, Sequence

from higgsjet.errors import UserError

NAMED_COLUMN = re.compile(r"(?P<name>\w+)\s*=(?!=)\s*(?P<expression>.*)", re.DOTALL)
TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[][(),]""")
"""Matches a string literal, a bracket or a comma."""


def _split_at_commas(text: str) -> Iterator[str]:
    """Yield the parts of `text` between those commas that are outside all brackets and string literals."""
    depth = 0
    start = 0
    for match in TOKEN.finditer(text):
        if match[0] in ("(", "["):
            depth += 1
        elif match[0] in (")", "]"):
            depth -= 1
        elif match[0] == "," and depth == 0:
            yield text[start : match.start()]
            start = match.end()
    yield text[start:]


def parse_columns(columns: str | Sequence[str], fixed_names: Collection[str] = ()) -> dict[str, str]:
    """Return each expression by the name of its column. One that only repeats one of `fixed_names` is dropped.

    >>> parse_columns("ht, mjj=mass(h1, h2), nMuon==0")
    {'ht': 'ht', 'mjj': 'mass(h1, h2)', 'nMuon==0': 'nMuon==0'}
    """
    expressions: dict[str, str] = {}
    for text in [columns] if isinstance(columns, str) else columns:
        for entry in filter(None, map(str.strip, _split_at_commas(text))):
            match = NAMED_COLUMN.fullmatch(entry)
            name, expression = match.groups() if match else (entry, entry)
            if name in fixed_names and not match:
                continue
            if name in fixed_names or expressions.setdefault(name, expression) != expression:
                raise UserError(f"--columns: two columns are named {name}")
    return expressions
