"""The mass scale and resolution factors, which the calibration measures and the search applies."""

from typing import NamedTuple

import numpy as np


class MassFactors(NamedTuple):
    """The transformation m → scale × (peak + resolution × (m − peak))."""

    scale: float = 1.0
    resolution: float = 1.0

    def compute_source_edges(self, edges: np.ndarray, peak_mass: float) -> np.ndarray:
        """Return the masses that the transformation maps to `edges`."""
        return peak_mass + (edges / self.scale - peak_mass) / self.resolution
