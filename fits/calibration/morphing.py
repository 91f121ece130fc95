"""The peak of a finely binned mass spectrum, and its rebinning to the edges of a transformed mass."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import peak_widths

from higgsjet.fits.calibration.settings import FINE_BINS_PER_BIN
from higgsjet.fits.template_fit.templates import ProcessTemplate

FWHM_PER_SIGMA = 2 * np.sqrt(2 * np.log(2))
SMOOTHING_FINE_BINS = FINE_BINS_PER_BIN / 2
"""The σ of the Gaussian filter that is applied before the peak is located."""


class Peak(NamedTuple):
    """The position of a mass peak and its width as a Gaussian's σ, in GeV."""

    position: float
    width: float


def find_peak(yields: np.ndarray, edges: np.ndarray, mass_range: tuple[float, float]) -> Peak | None:
    """Return the centre and the width at half height of the highest peak in `mass_range`, or None if it has none."""
    smoothed = gaussian_filter1d(yields, SMOOTHING_FINE_BINS, mode="nearest")
    candidates = np.flatnonzero((edges[:-1] >= mass_range[0]) & (edges[1:] <= mass_range[1]))
    index = candidates[np.argmax(smoothed[candidates])]
    half_height = smoothed[index] / 2
    if index in candidates[[0, -1]] or max(smoothed[:index].min(), smoothed[index:].min()) >= half_height:
        return None
    prominence_data = (smoothed[[index]], np.array([0], np.intp), np.array([len(smoothed) - 1], np.intp))
    (width,), _, (left,), (right,) = peak_widths(smoothed, [index], 0.5, prominence_data)
    bin_width = edges[1] - edges[0]
    variance = max((width / FWHM_PER_SIGMA) ** 2 - SMOOTHING_FINE_BINS**2, 1)
    return Peak(edges[0] + bin_width * ((left + right) / 2 + 0.5), bin_width * np.sqrt(variance))


def rebin_values(values: np.ndarray, edges: np.ndarray, new_edges: np.ndarray) -> np.ndarray:
    """Return the sums of `values` between `new_edges`, with a uniform density in each bin of `edges`."""
    return np.diff(np.interp(new_edges, edges, np.append(0, np.cumsum(values))))


def rebin_template(template: ProcessTemplate, edges: np.ndarray, new_edges: np.ndarray) -> ProcessTemplate:
    """Return `rebin_values` of every array of `template`, without negative bins."""
    variations = {
        name: np.array([rebin_values(side, edges, new_edges) for side in sides])
        for name, sides in template.variations.items()
    }
    yields = rebin_values(template.yields, edges, new_edges)
    variances = rebin_values(template.variances, edges, new_edges).clip(0)
    return ProcessTemplate(yields, variances, variations).cancel_negative_bins()
