"""What one fit method adds to a run's report: a section of `report.html`, table files and HEPData tables."""

from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter

from higgsjet.report.catalogue import FIT_REPORTS
from higgsjet.report.table_format import EMPTY_CELL, TextTable
from higgsjet.results import Results

if TYPE_CHECKING:
    from hepdata_lib import Table

    from higgsjet.report.report_data import PlotMetadata

ResultT = TypeVar("ResultT")


class Paragraph(NamedTuple):
    """Plain text in a section of `report.html`."""

    text: str
    is_warning: bool = False


class FitReport(Generic[ResultT]):
    """The report of `results.fits[name]`. This base class gives a table of its scalar values.

    The terminal imports a subclass too, so its module must not import matplotlib. Figures are entries of `FIGURES`.
    """

    record_class: ClassVar[Any] = Any
    """The type as which the stored result is validated."""

    def __init__(self, name: str, results: Results) -> None:
        self.name = name
        self.result: ResultT = self.read_result(results, name)

    @classmethod
    def read_result(cls, results: Results, name: str) -> ResultT:
        """Return `results.fits[name]` as `record_class`."""
        return TypeAdapter(cls.record_class).validate_python(results.fits[name])

    @property
    def title(self) -> str:
        """The heading of the section in `report.html`."""
        return f"The {self.name} fit"

    @property
    def eras(self) -> Sequence[str]:
        """The fitted eras, whose luminosity the figures and HEPData tables state. It is empty for all eras."""
        return ()

    def build_overview_tables(self) -> list[TextTable]:
        """Return the tables that the terminal and Jupyter show."""
        return [TextTable([self.name, "Value"], list(_iter_scalar_rows(self.result)))]

    def build_section(self, metadata: "PlotMetadata") -> Sequence[TextTable | Paragraph]:
        """Return the contents of the section in `report.html`, in order."""
        return self.build_overview_tables()

    def build_latex_tables(self, metadata: "PlotMetadata") -> Mapping[str, Sequence[TextTable]]:
        """Return the tables of each file `tables/STEM.tex`. By default one file has those of the section."""
        return {self.name: [block for block in self.build_section(metadata) if isinstance(block, TextTable)]}

    def build_csv_tables(self) -> Mapping[str, TextTable]:
        """Return the table of each file `tables/STEM.csv`."""
        return {}

    def iter_hepdata_tables(self, metadata: "PlotMetadata") -> Iterator["Table"]:
        """Yield the tables for HEPData, from `hepdata_tables.build_table`. Their names must be unique in a run."""
        yield from ()


def _iter_scalar_rows(value: Any, path: str = "") -> Iterator[list[str]]:
    """Yield the key path and the text of each number and string in nested mappings. Lists are omitted."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_scalar_rows(item, f"{path}.{key}" if path else key)
    elif isinstance(value, float):
        yield [path, f"{value:.4g}"]
    elif not isinstance(value, list):
        yield [path, EMPTY_CELL if value is None else str(value)]


def load_fit_report(results: Results, name: str) -> FitReport:
    """Return the report of `results.fits[name]`: the class that `FIT_REPORTS` names, or else the base class."""
    report_class = resolve_name(f"higgsjet.report.{FIT_REPORTS[name]}") if name in FIT_REPORTS else FitReport
    return report_class(name, results)


def load_fit_reports(results: Results) -> list[FitReport]:
    """Return a report for each entry of `results.fits`."""
    return [load_fit_report(results, name) for name in results.fits]
