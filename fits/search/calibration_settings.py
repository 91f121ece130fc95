"""The entries of `search.scale_factors`, and the numbers that are read from their files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from higgsjet.settings import NonEmptyNameList, Settings

CORRECTION_NAMES = ("tagger_efficiency", "mass_scale", "mass_resolution")


class ScaleFactorFile(Settings):
    file: str = Field(min_length=1)
    """A correctionlib file as `calibration` writes it, relative to the config."""
    processes: NonEmptyNameList | None = None
    """The processes that it applies to; null for every signal and minor process."""
    eras: NonEmptyNameList | None = None
    """The eras that it applies to; null for all."""


def _expand_entries(value: Any) -> Any:
    """Return one entry as a list of one, and each bare path as {file: path}."""
    entries = value if isinstance(value, list | tuple) else [value]
    return [{"file": entry} if isinstance(entry, str) else entry for entry in entries if entry is not None]


ScaleFactorFiles = Annotated[tuple[ScaleFactorFile, ...], BeforeValidator(_expand_entries)]


@dataclass(frozen=True)
class Calibration:
    """The factors of one entry of `search.scale_factors`, in the search's pT bins."""

    label: str
    """The suffix of its nuisance parameters. Entries with the same file have the same label, and so are correlated."""
    tagger: str
    processes: Collection[str]
    eras: Collection[str]
    tables: Mapping[str, Mapping[str, np.ndarray]]
    """The factors with the axes (nominal, up or down; pT bin), by region and then by each of `CORRECTION_NAMES`."""
