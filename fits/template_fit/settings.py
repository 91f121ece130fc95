"""The settings of the template fit."""

from typing import Literal

from pydantic import Field

from higgsjet.settings import Name, NameList, Settings


class TemplateFitSettings(Settings):
    histograms: dict[Name, Name] = Field(min_length=1)
    """For each fitted region, the entry of `histograms` that is fitted in it, as in {signal: score, top: mass}."""
    free: NameList = ()
    """The backgrounds whose rates are free. Each has one factor for all regions and eras, and for its subprocesses."""
    statistics: Literal["shared", "separate", "none"] = "shared"
    """The simulation's statistical uncertainty in each bin: one parameter that all processes share, a separate one for
    the signal and for each free process, or none."""
