"""Markdown tables, for the terminal and for the docs."""

import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def print_table(header, rows, page=None, name=None):
    """Print a table. With a `page` of the docs, also replace the table there that follows `<!-- name -->`."""
    separator = ["---"] * len(header)
    table = "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))
    print("\n" + table, end="", flush=True)
    if not page:
        return
    path = DOCS_DIRECTORY / page
    pattern = rf"(<!-- {name} -->\n\n)(?:\|.*\n)*\n?"
    text, match_count = re.subn(pattern, lambda match: match[1] + table + "\n", path.read_text(encoding="utf-8"))
    assert match_count == 1, f"{page} has {match_count} markers for the table {name}, expected 1"
    path.write_text(text, encoding="utf-8")
