"""Smooth estimates of QCD from observed counts, which also cover a blinded window."""

import numpy as np

from higgsjet.fits.core.negative_bins import cancel_negative_bins
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.transfer_factor import Order, fit_band_fractions
from higgsjet.settings import Range

MAX_OFF_PEAK_FRACTION = 0.2
"""A mass bin is off the peak if its signal is at most this fraction of the highest bin's."""
MIN_OFF_PEAK_QUANTILE = 2 / 3
"""At least this fraction of the mass bins counts as off the peak."""


def find_visible_mass_bins(mass_edges: np.ndarray, blinded_window: Range | None) -> np.ndarray:
    """Return the mask of the mass bins that do not overlap `blinded_window`."""
    if blinded_window is None:
        return np.ones(len(mass_edges) - 1, bool)
    return (mass_edges[1:] <= blinded_window[0]) | (mass_edges[:-1] >= blinded_window[1])


def find_off_peak_mass_bins(signal_spectrum: np.ndarray) -> np.ndarray:
    """Return the mask of the mass bins that hold little of the signal."""
    peak_threshold = MAX_OFF_PEAK_FRACTION * signal_spectrum.max()
    return signal_spectrum <= max(peak_threshold, np.quantile(signal_spectrum, MIN_OFF_PEAK_QUANTILE))


def estimate_smooth_qcd(inputs: CategoryInputs, counts: np.ndarray, is_used: np.ndarray, order: Order) -> np.ndarray:
    """Return the total of `counts` in each fitted cell, times smooth band fractions of `order`.

    Only the mass bins in the mask `is_used` are read. In the others, the logarithm of each pT bin's density is
    interpolated linearly in the mass.
    """
    counts = counts * inputs.fit_mask * is_used
    totals = cancel_negative_bins(counts.sum(axis=0))
    widths = np.diff(inputs.mass_edges)
    centres = inputs.mass_centres
    for spectrum, mass_mask in zip(totals, inputs.fit_mask, strict=True):
        is_filled = spectrum > 0
        is_missing = mass_mask & ~is_used
        if is_filled.any():
            log_density = np.log(spectrum[is_filled] / widths[is_filled])
            log_interpolated = np.interp(centres[is_missing], centres[is_filled], log_density)
            spectrum[is_missing] = widths[is_missing] * np.exp(log_interpolated)
    return totals * fit_band_fractions(inputs, counts, order)
