"""A table of text, and the formatting of the numbers and labels in its cells."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from higgsjet.reserved_names import BASELINE
from higgsjet.search_results import Estimate

EMPTY_CELL = "–"
MIN_RANKING_SIGMA = 2
MIN_RELATIVE_UNCERTAINTY = 1e-9
"""A smaller uncertainty is rounding error, as in the gain of no cut, which is 1."""


class TextTable(NamedTuple):
    """A table whose cells are plain text. Each output format escapes them in its own way."""

    header: list[str]
    rows: list[list[str]]


def format_csv(table: TextTable) -> str:
    """Return the header and the rows as comma-separated values."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([table.header, *table.rows])
    return text.getvalue()


def count_decimals(uncertainty: float) -> int:
    """Return the decimal position of the second significant digit of `uncertainty`. From 100 up it is negative."""
    return 1 - math.floor(math.log10(uncertainty))


def format_with_uncertainty(value: float | None, error: float | None) -> str:
    """Return "value ± error", both rounded to the second significant digit of `error`."""
    if value is None or math.isnan(value):
        return EMPTY_CELL
    if not error or error < MIN_RELATIVE_UNCERTAINTY * abs(value):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    decimal_count = count_decimals(error)
    number_format = f",.{max(decimal_count, 0)}f"
    return f"{round(value, decimal_count):{number_format}} ± {round(error, decimal_count):{number_format}}"


def format_estimate(estimate: Estimate | None) -> str:
    """Return `format_with_uncertainty` of an estimate, or an empty cell for None."""
    return EMPTY_CELL if estimate is None else format_with_uncertainty(estimate.value, estimate.error)


def format_tie_notes(quantity: str, estimates: Mapping[str, tuple[float, float]]) -> list[str]:
    """Return a line that names the taggers whose (value, uncertainty) agrees with the highest, if there are any."""
    best_value, best_error = max(estimates.values(), default=(0, 0))
    tied_taggers = [
        tagger
        for tagger, (value, error) in estimates.items()
        if best_value - value < MIN_RANKING_SIGMA * math.hypot(best_error, error)
    ]
    if len(tied_taggers) < 2:
        return []
    return [f"The {quantity} does not rank {', '.join(tied_taggers)}: they agree within their uncertainties."]


def disambiguate_labels(labels: Mapping[str, str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Return the labels by name, with the name appended to each that another name shares or that is `reserved`."""
    counts = Counter([*labels.values(), *reserved])
    return {name: f"{label} ({name})" if counts[label] > 1 else label for name, label in labels.items()}


def format_tagger_name(name: str) -> str:
    """Return `name`, or "none" for the selection without a tagger."""
    return "none" if name == BASELINE else name
