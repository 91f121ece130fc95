"""A change of the mass scale and resolution of a binned spectrum."""

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from higgsjet.fits.core.mass_factors import MassFactors


def find_peak_position(spectrum: np.ndarray, edges: np.ndarray) -> float:
    """Return the centroid of the part of the density of `spectrum` that is above half its maximum."""
    widths = np.diff(edges)
    density = spectrum / widths
    return float(np.average(edges[:-1] + widths / 2, weights=(density - density.max() / 2).clip(0) * widths))


def _interpolate_cumulative(yields: np.ndarray, edges: np.ndarray) -> CubicHermiteSpline:
    """Return a cubic spline through the cumulative sums of the (..., mass) `yields`.

    Its slopes are limited by Hyman's filter, so it is monotonic where the sums are, and no bin becomes negative.
    """
    other_axes = [(0, 0)] * (yields.ndim - 1)
    cumulative = np.pad(yields.cumsum(axis=-1), [*other_axes, (1, 0)])
    limits = np.pad(3 * yields / np.diff(edges), [*other_axes, (1, 1)], mode="edge")
    neighbours = np.array([limits[..., :-1], limits[..., 1:]])
    slopes = CubicSpline(edges, cumulative, axis=-1)(edges, 1)
    limited_slopes = slopes.clip(neighbours.max(axis=0).clip(max=0), neighbours.min(axis=0).clip(min=0))
    return CubicHermiteSpline(edges, cumulative, limited_slopes, axis=-1)


def morph_spectrum(yields: np.ndarray, edges: np.ndarray, peak: float, factors: MassFactors) -> np.ndarray:
    """Return the (..., mass) `yields` after `factors` have transformed the mass about `peak`.

    Outside `edges`, the density is taken to be that of the outermost bin.
    """
    original_edges = factors.compute_source_edges(edges, peak)
    inner_edges = original_edges.clip(edges[0], edges[-1])
    inside = _interpolate_cumulative(yields, edges)(inner_edges)
    density = yields / np.diff(edges)
    outer_density = np.where(original_edges < edges[0], density[..., :1], density[..., -1:])
    morphed = np.diff(inside + outer_density * (original_edges - inner_edges), axis=-1)
    # Rounding can leave an empty bin slightly negative. Only an interference term has negative yields of its own.
    return morphed if (yields < 0).any() else morphed.clip(0)
