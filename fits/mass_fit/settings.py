"""The settings of the mass fit."""

import numpy as np
from pydantic import Field

from higgsjet.settings import Range, Settings


class MassBinning(Settings):
    mass_range: Range = (50.0, 197.0)
    """The range of the fitted jet mass, in GeV."""
    mass_bins: int = Field(21, ge=1, le=1000)
    """The number of equal bins in that range."""

    @property
    def mass_edges(self) -> np.ndarray:
        return np.linspace(*self.mass_range, self.mass_bins + 1)


class FitSettings(MassBinning):
    mass: str = "msd"
    """The column that is fitted: msd for soft drop, mass for ungroomed, or any other."""
    min_effective_events: float = Field(10.0, ge=1)
    """The least number of effective simulated background events, (Σw)²/Σw², that a cut must leave around the peak. In
    a mass bin with fewer, the smoothed spectrum outweighs the bin's own yield."""
    max_peak_width: float = Field(35.0, gt=0)
    """The width, in GeV, of the window around the signal's peak in which a cut must leave `min_effective_events`."""
    cuts: int = Field(50, ge=2, le=1000)
    """The number of cuts that are tried on each tagger, in equal steps of signal efficiency."""
    replicas: int = Field(200, ge=20, le=10_000)
    """The number of bootstrap replicas behind each uncertainty and band."""

    @property
    def efficiencies(self) -> np.ndarray:
        """The signal efficiencies of the cuts, tightest first. The last is no cut."""
        return np.arange(1, self.cuts + 1) / self.cuts
