"""The tables that the commands print."""

from collections.abc import Callable

from rich import box
from rich.console import Console
from rich.table import Table

from higgsjet.cutflow_results import Cutflow
from higgsjet.report import search_tables, tables, yield_tables
from higgsjet.report.table_format import TextTable
from higgsjet.results import Inspection, Results, Yields

DEFAULT_COLUMN_COUNT = 4
SUMMARY_COLUMN_COUNT = 5  # the tagger, Z, both gains and the AUC
MIN_CHARACTERS_PER_COLUMN = 32
"""With this much room a number is never split over two lines, however narrow the terminal is."""
PROPERTY_NAME_WIDTH = 21
CELL_PADDING = 3
MIN_CUTFLOW_WIDTH = 160
KNOWN_BACKGROUND_NOTE = (
    "The first table takes the background as known. The fitted Z is lower, since its fit takes QCD from the data."
)


def _print_table(
    table: TextTable,
    column_count: int = DEFAULT_COLUMN_COUNT,
    format_cell: Callable[[str], str] = str,
    min_width: int = 0,
) -> None:
    """Print the first `column_count` columns of `table`."""
    rich_table = Table(*map(format_cell, table.header[:column_count]), box=box.SIMPLE_HEAD)
    for row in table.rows:
        rich_table.add_row(*map(format_cell, row[:column_count]))
    width = max(Console().width, min_width or MIN_CHARACTERS_PER_COLUMN * len(rich_table.columns))
    Console(markup=False, highlight=False, emoji=False, width=width).print(rich_table)


def print_summary(results: Results) -> None:
    for index, table in enumerate(tables.build_overview_tables(results)):
        is_summary = index == 0 and bool(results.significance)
        _print_table(table, SUMMARY_COLUMN_COUNT if is_summary else DEFAULT_COLUMN_COUNT, results.label)
    notes = [*tables.format_gain_notes(results), *tables.format_truth_notes(results)]
    if results.search:
        notes += search_tables.format_ranking_notes(results.search)
        if results.significance:
            notes.append(KNOWN_BACKGROUND_NOTE)
    for note in notes:
        print(note)


def print_yields(yields: Yields) -> None:
    _print_table(yield_tables.build_total_table(yields), 1 + len(yields.regions))


def print_cutflow(cutflow: Cutflow) -> None:
    """Print the table with no cell wrapped, in several parts if the processes don't fit the terminal's width."""
    header, rows = yield_tables.build_cutflow_table(cutflow)
    columns = list(zip(header, *rows, strict=True))
    widths = [CELL_PADDING + max(map(len, column)) for column in columns]
    groups: list[list[int]] = []
    for index in range(1, len(columns)):
        if not groups or sum(widths[other] for other in (*groups[-1], index)) > max(Console().width, MIN_CUTFLOW_WIDTH):
            groups.append([0])
        groups[-1].append(index)
    for indices in groups:
        part_header, *part_rows = ([row[index] for index in indices] for row in (header, *rows))
        min_width = CELL_PADDING + sum(widths[index] for index in indices)
        _print_table(TextTable(part_header, part_rows), len(indices), min_width=min_width)
    print("Simulation: expected events ± their statistical uncertainty (simulated events).")


def print_inspection(inspection: Inspection) -> None:
    properties, *residual_tables = tables.build_inspection_tables(inspection)
    for name, text in [properties.header, *properties.rows]:
        print(f"{name}:".ljust(PROPERTY_NAME_WIDTH) + text)
    for table in residual_tables:
        _print_table(table)
