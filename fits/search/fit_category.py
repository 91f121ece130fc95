"""One region and era in one particular fit, and its division into channels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from higgsjet.fits.core.model import format_label
from higgsjet.fits.search import ridge
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.templates import safe_divide

SHIFT_PRIOR_WIDTH = 0.1
"""The constraint on a ridge's shift. It is so wide that the events determine the shift, and it only assigns the smooth
component to the transfer factors."""


class RidgeReference(NamedTuple):
    qcd: np.ndarray
    band_fractions: np.ndarray


def _compute_band_fractions(qcd: np.ndarray) -> np.ndarray:
    return safe_divide(qcd, qcd.sum(axis=0), 1 / len(qcd))


class ChannelLayout(NamedTuple):
    """The map from the cells of one band to the bins of one channel."""

    name: str
    band: int
    cell_weights: np.ndarray
    """An array with the axes (bin, pT, mass), which is 1 where a cell belongs to a bin and 0 elsewhere."""

    @property
    def bin_count(self) -> int:
        """The number of bins in the channel."""
        return len(self.cell_weights)

    def sum_cells(self, array: np.ndarray) -> np.ndarray:
        """Return the (..., bin) sums of a (..., pT, mass) `array`."""
        flat_weights = self.cell_weights.reshape(len(self.cell_weights), -1)
        return array.reshape((*array.shape[:-2], flat_weights.shape[1])) @ flat_weights.T

    def find_first_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the pT index and the mass index of each bin's first cell."""
        flat_indices = self.cell_weights.reshape(self.bin_count, -1).argmax(axis=1)
        return np.divmod(flat_indices, self.cell_weights.shape[2])


@dataclass(frozen=True)
class FitCategory:
    """A category's inputs, with the counts and the QCD estimate of one fit. Arrays have the axes (band, pT, mass)."""

    inputs: CategoryInputs
    """The inputs, with the bands merged as `counts` require."""
    counts: np.ndarray
    """The fitted events: data, pseudo-data or Asimov data."""
    qcd_estimate: np.ndarray
    """The first guess of QCD, with smooth band fractions. It is zero in a control region."""
    ridge_heights: np.ndarray | float = 0.0
    """The known difference between this category's ridge and the one that all categories share, by mass bin."""
    spurious_signal: ridge.SpuriousSignal | None = None
    """With two bands, the μ that is fitted to simulated QCD alone. Only the simulation can then limit a fake signal."""
    band_names: tuple[str, ...] = ()
    """The names of the tagger's bands in the workspace. If empty, they are numbered."""
    smoothed_qcd: np.ndarray | None = None
    """For observed counts, the counterpart of `qcd_estimate` that is fitted to all mass bins."""

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to send to a task: without the channels, which are larger than all the rest."""
        return {name: value for name, value in vars(self).items() if name != "channels"}

    @property
    def can_measure_ridge(self) -> bool:
        """Whether this is a signal region with enough bands for its events to measure a ridge."""
        return not self.inputs.is_control and len(self.qcd_estimate) >= ridge.MIN_BAND_COUNT

    @cached_property
    def band_fractions(self) -> np.ndarray:
        """The fraction of each cell's `qcd_estimate` that is in each band."""
        return _compute_band_fractions(self.qcd_estimate)

    @cached_property
    def ridge_reference(self) -> RidgeReference:
        """The QCD that the ridge's nuisance parameters move.

        It must be close to the fitted QCD. `qcd_estimate` has the noise of the sidebands alone, and variations that are
        proportional to it would undo that noise in the sidebands but not under the peak, which raises μ.
        """
        qcd = self.qcd_estimate if self.smoothed_qcd is None else self.smoothed_qcd
        return RidgeReference(qcd, _compute_band_fractions(qcd))

    @cached_property
    def _shift_estimator(self) -> ridge.ShiftEstimator:
        return ridge.ShiftEstimator.from_fractions(self.band_fractions, self.inputs.fit_mask)

    @cached_property
    def shift_error(self) -> np.ndarray:
        """The uncertainty with which this category's events measure the ridge's shift in each mass bin."""
        estimate = self._shift_estimator.estimate_shifts(self.qcd_estimate, self.qcd_estimate)
        return estimate.error.clip(max=SHIFT_PRIOR_WIDTH)

    def measure_ridge(self, yields: np.ndarray, variance: np.ndarray, degree: int) -> ridge.RidgeEstimate:
        """Return the ridge in QCD's `yields`, against `band_fractions` and a polynomial of `degree` in ln(mass)."""
        return ridge.measure_ridge(self._shift_estimator, self.inputs.mass_centres, yields, variance, degree)

    def format_name(self, kind: str, *suffixes: object) -> str:
        """Return the workspace name of a channel or parameter of this category."""
        return format_label(kind, *self.inputs.key, *suffixes)

    def format_band(self, band: int) -> str:
        """Return the label of `band` in workspace names, which keeps the tagger's numbering when bands are merged."""
        if self.band_names:
            return self.band_names[self.inputs.first_bands[band]]
        return f"band{self.inputs.first_bands[band]}"

    @cached_property
    def channels(self) -> list[ChannelLayout]:
        """The channels that have at least one bin."""
        channels = []
        for band in range(len(self.inputs.first_bands)):
            if self.inputs.is_control:
                channels.append(self._build_control_channel(band))
            else:
                channels += [self._build_signal_channel(band, pt_bin) for pt_bin in range(len(self.inputs.fit_mask))]
        return [channel for channel in channels if channel.bin_count]

    def _build_control_channel(self, band: int) -> ChannelLayout:
        """Return a channel with a bin for each pT bin that expects any background, summed over the mass."""
        fit_mask = self.inputs.fit_mask
        has_background = (self.inputs.sum_backgrounds()[band] * fit_mask).sum(axis=1) > 0
        cell_weights = np.eye(len(fit_mask))[:, :, None] * fit_mask
        return ChannelLayout(self.format_name("control", self.format_band(band)), band, cell_weights[has_background])

    def _build_signal_channel(self, band: int, pt_bin: int) -> ChannelLayout:
        """Return a channel with a bin for each fitted cell of `pt_bin`."""
        mass_bins = np.flatnonzero(self.inputs.fit_mask[pt_bin])
        cell_weights = np.zeros((len(mass_bins), *self.inputs.fit_mask.shape))
        cell_weights[np.arange(len(mass_bins)), pt_bin, mass_bins] = 1
        return ChannelLayout(self.format_name("search", self.format_band(band), f"pt{pt_bin}"), band, cell_weights)
