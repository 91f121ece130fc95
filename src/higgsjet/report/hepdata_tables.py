"""The builders of HEPData's tables and their variables. hepdata_lib is imported on first use, since that is slow."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from higgsjet.report.table_format import disambiguate_labels
from higgsjet.results import FittedSpectrum
from higgsjet.search_results import Strength

if TYPE_CHECKING:
    from hepdata_lib import Table, Variable

    from higgsjet.report.report_data import PlotMetadata

MISSING_VALUE = "-"
SIGNIFICANT_DIGITS = 17  # enough for any float64; hepdata_lib's default rounds to five
RESERVED_LABELS = ("Background", "Signal", "Data", "Blinded data", "Asimov data", "Pseudo-data")
"""The labels of the columns that are not those of one process."""


def build_axis(name: str, values: Sequence[Any], units: str = "") -> "Variable":
    """Return an independent variable, which is binned if `values` are (low, high) tuples."""
    from hepdata_lib import Variable

    axis = Variable(name, is_binned=isinstance(values[0], tuple), units=units, values=list(values))
    axis.digits = SIGNIFICANT_DIGITS
    return axis


def build_column(
    name: str, values: Sequence[Any], errors: Mapping[str, Sequence[Any]] = {}, units: str = "", **qualifiers: Any
) -> "Variable":
    """Return a dependent variable. `errors` has for each label a number, or a (down, up) tuple, for each value."""
    from hepdata_lib import Uncertainty, Variable

    column = Variable(name, is_independent=False, is_binned=False, units=units, zero_uncertainties_warning=False)
    column.digits = SIGNIFICANT_DIGITS
    column.values = [MISSING_VALUE if value is None else value for value in values]
    for label, error_values in errors.items():
        uncertainty = Uncertainty(label, is_symmetric=not isinstance(error_values[0], tuple))
        uncertainty.values = list(error_values)
        column.add_uncertainty(uncertainty)
    for qualifier_name, qualifier_value in qualifiers.items():
        column.add_qualifier(qualifier_name, qualifier_value)
    return column


def build_expected_limit_column(name: str, limits: Sequence[Sequence[float] | None], units: str = "") -> "Variable":
    """Return the medians of `limits`, each of which runs from −2σ to +2σ or is missing, with the bands as errors."""
    offsets = [np.subtract(limit, limit[2]).tolist() if limit else [0.0] * 5 for limit in limits]
    bands = {
        "1 s.d.": [(offset[1], offset[3]) for offset in offsets],
        "2 s.d.": [(offset[0], offset[4]) for offset in offsets],
    }
    return build_column(name, [limit[2] if limit else None for limit in limits], bands, units, kind="Expected")


def iter_strength_columns(
    strengths: Sequence[Strength], scales: Sequence[float], name: str, units: str = ""
) -> Iterator["Variable"]:
    """Yield the values with their uncertainties' components, and then the intervals' ends, all times `scales`."""

    def apply_scales(values: Sequence[float | None]) -> list[float | None]:
        return [None if value is None else scale * value for value, scale in zip(values, scales, strict=True)]

    groups = dict.fromkeys(group for strength in strengths for group in strength.errors)
    errors = {group: apply_scales([strength.errors.get(group, 0) for strength in strengths]) for group in groups}
    yield build_column(name, apply_scales([strength.value for strength in strengths]), errors, units)
    for level in strengths[0].intervals:
        for end_index, end_name in enumerate(("Lower", "Upper")):
            ends = [strength.intervals[level][end_index] for strength in strengths]
            yield build_column(f"{end_name} end of the {level}% interval", apply_scales(ends), units=units)


def build_table(name: str, description: str, *variables: "Variable", location: str, observable: str) -> "Table":
    """Return a table. `location` is the source in the run's files, and `observable` a HEPData keyword such as N."""
    from hepdata_lib import Table

    table = Table(name)
    table.description = description
    table.location = f"Data from {location}"
    table.keywords["observables"] = [observable]
    for variable in variables:
        table.add_variable(variable)
    return table


def _iter_spectrum_columns(spectrum: FittedSpectrum, metadata: "PlotMetadata", source: str) -> Iterator["Variable"]:
    zeros = [0.0] * len(spectrum.observed)
    observed = [int(count) if count is not None and count.is_integer() else count for count in spectrum.observed]
    errors = {"total": spectrum.error} if spectrum.error else {}
    yield build_column("Events", observed, process=source.capitalize())
    yield build_column(
        "Events", np.sum([zeros, *spectrum.backgrounds.values()], axis=0).tolist(), errors, process="Background"
    )
    if spectrum.signals:
        yield build_column("Events", np.sum([zeros, *spectrum.signals.values()], axis=0).tolist(), process="Signal")
    processes = spectrum.backgrounds | spectrum.signals
    labels = disambiguate_labels({name: metadata.labels.get(name, name) for name in processes}, RESERVED_LABELS)
    for name, values in processes.items():
        yield build_column("Events", values, process=labels[name])


def build_spectrum_table(
    name: str, description: str, spectrum: FittedSpectrum, metadata: "PlotMetadata", *, source: str, location: str
) -> "Table":
    """Return the observed counts, the total background and signal, and each process. `source` labels the counts."""
    axis = build_axis(spectrum.axis_label, list(pairwise(spectrum.edges)))
    columns = _iter_spectrum_columns(spectrum, metadata, source)
    return build_table(name, description, axis, *columns, location=location, observable="N")
