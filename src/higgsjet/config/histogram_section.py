"""The `histograms` section of a config."""

from itertools import pairwise
from math import inf, isfinite
from typing import Annotated, Any, Self

from pydantic import (
    ConfigDict,
    Field,
    model_validator,
)

from higgsjet.config.analysis_sections import ColumnName
from higgsjet.lazy_imports import hist
from higgsjet.processors.histograms import CATEGORY_AXES, COLUMN_SUFFIX
from higgsjet.settings import NameList, Range, Settings

MAX_BINS = 10_000

BinEdge = Annotated[float, Field(allow_inf_nan=True)]


class AxisConfig(Settings):
    """The bins of one column."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    column: ColumnName
    """Any column or expression, such as msd or Jet_pt[0]. A list, such as jets.pt, fills once for each object."""
    bins: Annotated[int, Field(ge=1, le=MAX_BINS)] | Annotated[tuple[BinEdge, ...], Field(max_length=MAX_BINS)] = 20
    """The number of equal bins in `range`, or a list of edges. A last edge of .inf includes the overflow."""
    range: Range | None = None
    """The lowest and highest edge."""
    label: str | None = None
    """The label of the axis; null uses the column's name."""

    @model_validator(mode="after")
    def _check_binning(self) -> Self:
        if isinstance(self.bins, int) == (self.range is None):
            raise ValueError("give a number of bins with a range, or a list of edges without one")
        if isinstance(self.bins, tuple):
            if len(self.bins) < 2 or not all(low < high for low, high in pairwise(self.bins)):
                raise ValueError(f"bins: give two or more increasing edges, not {list(self.bins)}")
            if not any(map(isfinite, self.bins)):
                raise ValueError(f"bins: give at least one finite edge, not {list(self.bins)}")
        return self

    @property
    def includes_underflow(self) -> bool:
        return isinstance(self.bins, tuple) and self.bins[0] == -inf

    @property
    def includes_overflow(self) -> bool:
        return isinstance(self.bins, tuple) and self.bins[-1] == inf

    def _compute_finite_edges(self, bins: tuple[float, ...]) -> list[float]:
        """Return the edges for ROOT and plots, in which an unbounded bin has the width of its neighbour."""
        edges = [edge for edge in bins if isfinite(edge)]
        widths = [high - low for low, high in pairwise(edges)] or [max(abs(edges[0]), 1)]
        lower_edges = [edges[0] - widths[0]] if self.includes_underflow else []
        upper_edges = [edges[-1] + widths[-1]] if self.includes_overflow else []
        return [*lower_edges, *edges, *upper_edges]

    @property
    def axis(self) -> Any:
        """The `hist` axis, which is named after the column."""
        name = self.column + COLUMN_SUFFIX if self.column in CATEGORY_AXES else self.column
        label = self.label or self.column
        is_included = {"underflow": self.includes_underflow, "overflow": self.includes_overflow}
        included_flows = [flow for flow in is_included if is_included[flow]]
        if included_flows:
            label += f", with {' and '.join(included_flows)}"
        if isinstance(self.bins, tuple):
            return hist.axis.Variable(self._compute_finite_edges(self.bins), name=name, label=label)
        return hist.axis.Regular(self.bins, *self.range or (), name=name, label=label)


class HistogramConfig(AxisConfig):
    """A histogram of one or two columns, or an efficiency as a function of them."""

    y: AxisConfig | None = None
    """The column, bins, range and label of a second axis; null for none."""
    efficiency: ColumnName | None = None
    """A cut, such as HLT_PFJet500. The result is then the fraction that passes it in each bin, with its interval."""
    regions: NameList | None = Field(None, min_length=1)
    """The regions in which it is filled; null for all."""

    @model_validator(mode="after")
    def _check_distinct_columns(self) -> Self:
        if self.y and self.y.column == self.column:
            raise ValueError(f"y: the first axis has the column {self.column} too")
        return self

    @property
    def binned_axes(self) -> tuple[AxisConfig, ...]:
        return (self, self.y) if self.y else (self,)

    @property
    def columns(self) -> list[str]:
        """The expression of each of `axes`. That of `efficiency` is never missing, so that a missing value fails."""
        columns = [axis.column for axis in self.binned_axes]
        return [*columns, f"({self.efficiency}) and exists({self.efficiency})"] if self.efficiency else columns

    @property
    def axes(self) -> tuple[Any, ...]:
        """The `hist` axes. The last one of an efficiency separates the failing entries from the passing ones."""
        from higgsjet.fits.core.region_yields import create_pass_axis  # a config is validated without it

        axes = tuple(axis.axis for axis in self.binned_axes)
        if self.efficiency is None:
            return axes
        return (*axes, create_pass_axis(self.columns[-1], f"Efficiency of {self.efficiency}"))


DEFAULT_HISTOGRAMS = {
    "msd": HistogramConfig(column="msd", bins=60, range=(0, 300), label="Soft-drop mass [GeV]"),
    "mass": HistogramConfig(column="mass", bins=60, range=(0, 300), label="Jet mass [GeV]"),
    "pt": HistogramConfig(column="pt", bins=40, range=(0, 2000), label="Jet pT [GeV]"),
    "rho": HistogramConfig(column="rho", bins=40, range=(-8, 0), label="ρ"),
    "n2": HistogramConfig(column="n2", bins=50, range=(0, 0.5), label="N2"),
}
