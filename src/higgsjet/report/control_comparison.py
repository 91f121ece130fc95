"""What all control plots share: the simulation to compare with the data, the blinded bins and the labels."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import inf
from typing import Any

import numpy as np

from higgsjet.fits.core.region_yields import (
    BACKGROUND_ROLES,
    N_MINUS_1_SUFFIX,
    SIDEBANDS_SUFFIX,
    BinnedSum,
    RegionHistograms,
)
from higgsjet.report.figure_labels import format_label
from higgsjet.report.plotting import find_blinded_bins
from higgsjet.report.report_data import PlotMetadata
from higgsjet.settings import Range

MAX_LINEAR_DYNAMIC_RANGE = 300
"""The ratio of the highest bin to the lowest above which a scale is logarithmic."""


@dataclass(frozen=True)
class Comparison:
    """The histogram `name` in one `region`, summed over the eras in which data and simulation are compared."""

    regions: RegionHistograms
    metadata: PlotMetadata
    name: str
    region: str

    @property
    def axes(self) -> tuple[Any, ...]:
        """The one or two axes to draw."""
        return self.regions.get_binned_axes(self.name)

    @property
    def backgrounds(self) -> list[str]:
        return self.regions.list_processes(*BACKGROUND_ROLES)

    @cached_property
    def blinded_windows(self) -> list[tuple[str, Range]]:
        """The windows that hide data here, each with its column. An N − 1 plot has those of all regions."""
        metadata = self.metadata
        if not metadata.blinded:
            return []
        windows = []
        for region in metadata.regions if self.name.endswith(N_MINUS_1_SUFFIX) else [self.region]:
            if region not in metadata.region_blindings:
                windows += [(column, metadata.blinded) for column in metadata.masses]
            for column, (low, high) in metadata.region_blindings.get(region, {}).items():
                windows.append((column, (-inf if low is None else low, inf if high is None else high)))
        return windows

    @cached_property
    def blinded_bins(self) -> np.ndarray:
        """A mask of the bins that overlap a blinded window along any axis."""
        is_blinded = np.zeros([len(axis) for axis in self.axes], bool)
        for (index, axis), (column, window) in product(enumerate(self.axes), self.blinded_windows):
            if axis.name == column:
                in_window = find_blinded_bins(np.asarray(axis.edges), window)
                np.moveaxis(is_blinded, index, 0)[in_window] = True
        return is_blinded

    @cached_property
    def compared_name(self) -> str:
        """The name of the simulated histogram that has the cuts of the data in each bin where data is drawn.

        Blinded data lacks the events with any blinded mass in the window. The uncut simulation of a mass can fill the
        window only if the blinding leaves its other bins unchanged, which a second blinded mass prevents.
        """
        if not self.blinded_windows:
            return self.name
        sideband_name = self.name + SIDEBANDS_SUFFIX
        if not self.blinded_bins.any():
            return sideband_name
        uncut = self.regions.sum_processes(self.name, self.region, self.backgrounds, self.regions.eras)
        sidebands = self.regions.sum_processes(sideband_name, self.region, self.backgrounds, self.regions.eras)
        has_data = ~self.blinded_bins
        return self.name if np.array_equal(uncut.values[has_data], sidebands.values[has_data]) else sideband_name

    def _sum_processes(self, name: str, processes: list[str]) -> BinnedSum:
        return self.regions.sum_processes(name, self.region, processes, self.regions.get_compared_eras(self.region))

    def sum_backgrounds(self, processes: list[str] | None = None) -> BinnedSum:
        """Return the sum of `processes`, or else of all backgrounds, with the cuts of the data."""
        return self._sum_processes(self.compared_name, processes or self.backgrounds)

    def sum_signals(self) -> dict[str, BinnedSum]:
        """Return each signal without blinding, in drawing order."""
        signals = self.metadata.sort_processes(self.regions.list_processes("signal"))
        return {process: self._sum_processes(self.name, [process]) for process in signals}

    def count_data(self) -> np.ndarray | None:
        """Return the data's counts with NaN in the blinded bins, or None if the region has no data."""
        if not self.regions.get_data_eras(self.region):
            return None
        counts = self._sum_processes(self.name, self.regions.list_processes("data")).values.copy()
        counts[self.blinded_bins] = np.nan
        return counts

    @property
    def data_scale(self) -> float:
        """The factor that gives the data of a trial the luminosity of the simulation. It is otherwise 1."""
        return self.metadata.trial.data_scales.get(self.region, 1) if self.metadata.trial else 1

    @property
    def data_label(self) -> str:
        """The label of counts that are multiplied by `data_scale`."""
        return "Data" if self.data_scale == 1 else f"Data × {self.data_scale:.3g}"

    def get_process_label(self, process: str) -> str:
        return format_label(self.metadata.labels[process])

    @property
    def title(self) -> str:
        parts = [format_label(self.metadata.regions[self.region])]
        if self.name.endswith(N_MINUS_1_SUFFIX):
            parts.append("without this cut")
        if self.blinded_windows:
            parts.append("blinded")
        return ", ".join(parts)
