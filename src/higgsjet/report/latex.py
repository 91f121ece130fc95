"""Tables as LaTeX source for a paper. They need the packages booktabs and textcomp."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from pylatexenc.latexencode import unicode_to_latex

from higgsjet.files import write_text
from higgsjet.report import yield_tables
from higgsjet.report.report_data import PlotMetadata
from higgsjet.report.table_format import TextTable
from higgsjet.results import Yields

COMBINING_MACRON = "\u0304"
"""The bar of an antiparticle, which follows its letter."""
SYMBOLS = {"fb⁻¹": "fb$^{-1}$", "−": "$-$", "±": r"$\pm$", "<": "$<$", ">": "$>$"}
"""Replacements that take precedence over pylatexenc's."""
SPECIAL_TOKEN = re.compile(rf"(\$[^$%#&]+\$|[A-Za-z]{COMBINING_MACRON}|{'|'.join(SYMBOLS)})")
"""Matches inline math, a letter with a bar, or one of `SYMBOLS`."""

ReserveOutput = Callable[[str], Path]
"""Takes the name of a file within the output directory, and returns the path to write it to."""


def _escape_token(token: str) -> str:
    if token in SYMBOLS:
        return SYMBOLS[token]
    if len(token) == 2 and token.endswith(COMBINING_MACRON):
        return rf"$\bar{{\mathrm{{{token[0]}}}}}$"
    if token.startswith("$") and SPECIAL_TOKEN.fullmatch(token):
        from higgsjet.report.figure_labels import is_valid_mathtext

        # Matplotlib's mathtext has no command that reads or writes a file, so what it accepts is safe to pass on.
        if is_valid_mathtext(token):
            return token
    return unicode_to_latex(token, unknown_char_policy="unihex", unknown_char_warning=False)


def escape_latex(text: str) -> str:
    r"""Return the LaTeX source that typesets `text` literally, except for valid inline math.

    >>> print(escape_latex("Z → bb̄ & 5% of $p_T$"))
    Z {\textrightarrow} b$\bar{\mathrm{b}}$ \& 5\% of $p_T$
    """
    single_line = " ".join(text.split())
    source = "".join(map(_escape_token, SPECIAL_TOKEN.split(single_line)))
    return source.replace("$$", "${}$")  # two adjacent formulas would start display math


def _format_row(cells: list[str]) -> str:
    # Without the empty group, a first cell in brackets would be an argument of the previous line's command.
    return "{}" + " & ".join(map(escape_latex, cells)) + r" \\"


def _format_tabular(table: TextTable) -> str:
    alignments = "l" + "r" * (len(table.header) - 1)
    lines = [
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        _format_row(table.header),
        r"\midrule",
        *map(_format_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def format_latex_tables(tables: Iterable[TextTable]) -> str:
    r"""Return the text of a file to `\input`, with a `tabular` environment for each table."""
    return "\n".join(map(_format_tabular, tables))


def write_latex_tables(tables_by_stem: Mapping[str, Sequence[TextTable]], reserve_output: ReserveOutput) -> None:
    """Write each list of tables that is not empty to `tables/STEM.tex`."""
    for stem, text_tables in tables_by_stem.items():
        if text_tables:
            write_text(reserve_output(f"tables/{stem}.tex"), format_latex_tables(text_tables))


def write_yield_tables(yields: Yields, metadata: PlotMetadata, reserve_output: ReserveOutput) -> None:
    """Write the yields as LaTeX tables: summed over the eras and, if there are several, for each."""
    tables_by_stem = {
        "yields": [yield_tables.build_total_table(yields, metadata)],
        "yields-by-era": yield_tables.build_era_tables(yields, metadata),
    }
    write_latex_tables(tables_by_stem, reserve_output)
