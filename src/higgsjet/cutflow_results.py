"""The record that `pipeline.cutflow` returns."""

from pkgutil import resolve_name

from pydantic import BaseModel

from higgsjet.results import Trial


class CutflowCount(BaseModel):
    """The events of one process that remain after a cut."""

    events: int
    """The number of events in the files."""
    expected: float
    """The number of expected events. For data it equals `events`."""
    error: float
    """The statistical uncertainty of `expected`."""


class CutflowStep(BaseModel):
    """One row of a cutflow."""

    cut: str
    processes: dict[str, CutflowCount | None]
    """By process. It is null for data where the count would reveal blinded events."""


class Cutflow(BaseModel):
    """The events of each process after each cut of one region. Jupyter displays it as a table."""

    region: str
    luminosity: float
    """The summed luminosity of the eras that are counted, in fb⁻¹."""
    roles: dict[str, str]
    """The role of each process."""
    rows: list[CutflowStep]
    trial: Trial | None = None

    def _repr_html_(self) -> str:
        table = resolve_name("higgsjet.report.yield_tables:build_cutflow_table")(self)
        return resolve_name("higgsjet.report.html_pages:render_tables")([table])
