"""The model in the blinded bins of a fit's projections, so that figures can draw it across the window.

The fit says nothing about QCD there, since every band is blinded. So QCD is interpolated, and the simulated processes
have their nominal yields. No result depends on these values.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.search_results import Measurement, Projection
from higgsjet.settings import Range

BINS_PER_SIDE = 2
"""The fitted bins on each side of the window through which QCD's exponential is laid."""


def fill_projection(
    projection: Projection, simulated: Mapping[str, np.ndarray], mass_edges: np.ndarray, window: Range
) -> None:
    """Set QCD and the `simulated` yields in the bins that overlap `window`, if it has fitted bins on both sides."""
    is_blinded = (mass_edges[1:] > window[0]) & (mass_edges[:-1] < window[1])
    centres = (mass_edges[1:] + mass_edges[:-1]) / 2
    widths = np.diff(mass_edges)
    qcd = np.array(projection.qcd)
    is_fitted = np.isfinite(np.array(projection.observed, float)) & (qcd > 0)
    lower_bins = np.flatnonzero(is_fitted & (centres < window[0]))[-BINS_PER_SIDE:]
    upper_bins = np.flatnonzero(is_fitted & (centres > window[1]))[:BINS_PER_SIDE]
    if not (len(lower_bins) and len(upper_bins)):
        return
    bins = np.append(lower_bins, upper_bins)
    line = np.polyfit(centres[bins], np.log(qcd[bins] / widths[bins]), 1)
    projection.qcd = np.where(is_blinded, widths * np.exp(np.polyval(line, centres)), qcd).tolist()
    for process, yields in simulated.items():
        projection.simulated[process] = np.where(is_blinded, yields, projection.simulated.get(process, 0)).tolist()


def _sum_simulation(
    model: BandModel, all_inputs: Sequence[CategoryInputs], band: int, region: str | None = None, min_pt: float = 0
) -> dict[str, np.ndarray]:
    """Return each process's mass spectrum in `band`: in all signal regions, or in the pT bin of one from `min_pt`."""
    inputs_by_key = {inputs.key: inputs for inputs in all_inputs}
    spectra: dict[str, np.ndarray] = {}
    for category in model.categories:
        source = inputs_by_key[category.inputs.key]
        if source.is_control or region not in (None, source.region):
            continue
        band_mask = category.inputs.first_bands == band
        cell_mask = source.fit_mask & ((region is None) | (source.pt_edges[:-1, None] == min_pt))
        for process, template in source.templates.items():
            yields = category.inputs.merge_into_bands(template).yields[band_mask] * cell_mask
            spectra[process] = spectra.get(process, 0) + yields.sum(axis=(0, 1))
    return spectra


def fill_blinded_window(
    measurement: Measurement, model: BandModel, all_inputs: Sequence[CategoryInputs], window: Range
) -> None:
    """Fill every projection of `measurement`. `all_inputs` are the simulation without blinding or merged bands."""
    mass_edges = model.settings.mass_edges
    for name, projection in measurement.projections.items():
        band = int(name.rpartition(" ")[2])
        fill_projection(projection, _sum_simulation(model, all_inputs, band), mass_edges, window)
    for pt_bin in measurement.pt_bins:
        for band, projection in pt_bin.bands.items():
            simulated = _sum_simulation(model, all_inputs, band, pt_bin.region, pt_bin.pt[0])
            fill_projection(projection, simulated, mass_edges, window)
