"""The properties of a tagger's bands that need no fit: their yields, signal efficiency and sculpting."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from higgsjet.fits.core.decorrelation import measure_binned_sculpting
from higgsjet.fits.search.bands import Bands
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.templates import Template
from higgsjet.search_results import Band, Estimate, Sculpting


class BandSummary(NamedTuple):
    """Sums over the fitted cells of all signal regions and eras. The cut is the edge `Bands.sculpting_edge`."""

    band_yields: list[Band]
    signal_efficiency: Estimate
    sculpting: Sculpting | None
    """It is None if all or none of the simulated QCD passes the cut, or if QCD is not simulated."""


def summarise_bands(bands: Bands, all_inputs: Sequence[CategoryInputs]) -> BandSummary:
    """Return the summary of `bands`, from the simulation in the signal regions of `all_inputs`."""
    qcd_templates = []
    signal_templates = []
    for inputs in all_inputs:
        if not inputs.is_control:
            qcd_templates.append((inputs.simulated_qcd, inputs.fit_mask))
            signal_templates += [
                (template, inputs.fit_mask) for template in inputs.templates.values() if template.is_signal
            ]
    qcd, qcd_variance = _sum_over_pt(qcd_templates)
    signal, signal_variance = _sum_over_pt(signal_templates)

    is_passing = np.arange(len(bands)) > bands.sculpting_edge
    efficiency = signal[is_passing].sum() / signal.sum()
    efficiency_error = np.sqrt((is_passing - efficiency) ** 2 @ signal_variance.sum(axis=1)) / signal.sum()
    sculpting = None
    if all_inputs[0].has_simulated_qcd and 0 < qcd[is_passing].sum() < qcd.sum():
        sculpting = measure_binned_sculpting(
            qcd.sum(axis=0), qcd_variance.sum(axis=0), qcd[is_passing].sum(axis=0), qcd_variance[is_passing].sum(axis=0)
        )
    band_yields = [
        Band(qcd=qcd_yield, signal=signal_yield)
        for qcd_yield, signal_yield in zip(qcd.sum(axis=1), signal.sum(axis=1), strict=True)
    ]
    return BandSummary(band_yields, Estimate(value=efficiency, error=efficiency_error), sculpting)


def _sum_over_pt(masked_templates: Iterable[tuple[Template, np.ndarray]]) -> np.ndarray:
    """Return the stacked (band, mass) yields and variances of the templates, each summed within its mask of cells."""
    sums = [
        (np.array([template.yields, template.variance]) * fit_mask).sum(axis=2)
        for template, fit_mask in masked_templates
    ]
    return np.sum(sums, axis=0)
