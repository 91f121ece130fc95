"""The settings of the scan."""

from collections import Counter
from itertools import chain
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from higgsjet.settings import Name, NonEmptyNameList, Settings

MAX_POINTS = 200


def format_point(value: float) -> str:
    """Return the text of a point's `value` in file names and tables."""
    return f"{value:.12g}"


def get_file_stem(value: float) -> str:
    """Return the name of a point's workspace and datacard."""
    return f"scan-{format_point(value)}"


class ScanSettings(Settings):
    parameter: Name = "mass"
    """The name of the quantity that differs between the points."""
    label: str | None = Field(None, max_length=100)
    """Its axis label, such as "$m_{Z'}$ [GeV]"; null uses the name, and GeV for a mass."""
    points: dict[float, NonEmptyNameList] = Field(min_length=1, max_length=MAX_POINTS)
    """The signal process at each value of the parameter, or a list of those that one μ scales."""
    fit: Literal["search", "template_fit"] | None = None
    """The section whose model each point has; null is `search` if the config has it."""
    reference: float | None = None
    """The point whose signal the run's other fits take, if every signal is in a point; null is the first."""
    cross_sections: dict[float, PositiveFloat] = {}
    """The σ × B in pb that μ = 1 stands for, at points where it is not that of the samples."""

    @property
    def axis_label(self) -> str:
        return self.label or ("Mass [GeV]" if self.parameter == "mass" else self.parameter)

    @property
    def processes(self) -> list[str]:
        """The signal processes of all points."""
        return list(chain(*self.points.values()))

    @property
    def reference_processes(self) -> tuple[str, ...]:
        return next(iter(self.points.values())) if self.reference is None else self.points[self.reference]

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        for process, count in Counter(self.processes).items():
            if count > 1:
                raise ValueError(f"points: {process} is listed twice")
        for name, count in Counter(map(format_point, self.points)).items():
            if count > 1:
                raise ValueError(f"points: two values are both {name} to 12 digits")
        values_by_key: dict[str, list[float | None]] = {
            "reference": [self.reference],
            "cross_sections": [*self.cross_sections],
        }
        for key, values in values_by_key.items():
            for value in values:
                if value is not None and value not in self.points:
                    raise ValueError(f"{key}: {format_point(value)} is not one of the points")
        return self
