"""The settings of the tagger calibration."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from higgsjet.settings import Edges, Name, NonEmptyNameList, Range, Settings

FINE_BINS_PER_BIN = 8
"""The mass is filled in bins that are narrower by this factor, so that the probe's spectrum can be transformed."""
MARGIN_FRACTION = 0.25
"""The filled range extends beyond each end of the fitted one by at least this fraction of its width."""


class CalibrationSettings(Settings):
    region: Name
    """The region whose cuts are the tag, such as a muon and a b-tagged jet from the other top quark."""
    probe: NonEmptyNameList
    """The processes or subprocesses whose jets are calibrated, such as tt̄ jets that match a W boson."""
    tagger: str = Field(min_length=1)
    """A tagger, or any column that is high for the signal."""
    working_point: float
    """A jet passes if its score is above this, and otherwise fails."""
    pt_edges: Edges = Field(min_length=2, max_length=21)
    """The edges of the bins in jet pT, in GeV."""
    mass: str = Field("msd", min_length=1)
    """The jet mass that is fitted."""
    mass_range: Range = (50.0, 130.0)
    """The range of that mass, in GeV. It must contain the probe's peak."""
    mass_bins: int = Field(16, ge=6, le=100)
    """The number of equal bins in that range."""
    background_tilt: float = Field(0.1, ge=0, le=0.5)
    """The uncertainty on the other processes' shape: their relative change at the ends of the range, in each
    category."""
    eras: NonEmptyNameList | None = None
    """The eras that are summed; null for all that have data in the region."""

    @property
    def mass_edges(self) -> np.ndarray:
        """The edges of the fitted bins."""
        return np.linspace(*self.mass_range, self.mass_bins + 1)

    @property
    def fine_mass_edges(self) -> np.ndarray:
        """The edges of the filled bins, which include `mass_edges`."""
        low, high = self.mass_range
        margin_bin_count = int(np.ceil(MARGIN_FRACTION * self.mass_bins))
        margin = margin_bin_count * (high - low) / self.mass_bins
        return np.linspace(low - margin, high + margin, FINE_BINS_PER_BIN * (self.mass_bins + 2 * margin_bin_count) + 1)

    @model_validator(mode="after")
    def _check_mass_range(self) -> Self:
        if self.mass_range[0] < 0:
            raise ValueError(f"mass_range must not start below 0, and starts at {self.mass_range[0]:g}")
        return self
