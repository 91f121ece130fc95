"""Whether a fit has enough events for the asymptotic formulae.

QCD has a free parameter in each (pT, mass) cell. With few events in a cell, those parameters make the signed
significance wider than a unit Gaussian, however many cells there are.
"""

from collections.abc import Sequence

import numpy as np

from higgsjet.fits.core.model import MU
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.fit_category import FitCategory

MIN_EVENTS_PER_CELL = 10
MAX_SPURIOUS_QCD_FRACTION = 1 / 3
"""The largest uncertainty on a spurious signal, relative to the QCD under its peak. Its model is linear, and makes
QCD negative at the inverse of this number of standard deviations."""


def compute_events_per_cell(model: BandModel, strength: str = MU) -> float:
    """Return the mean number of events in a fitted (pT, mass) cell, summed over the bands.

    It is the harmonic mean over regions and eras, weighted by their sensitivity s²/b to the parameter `strength`. If
    blinding hides all of that signal, the weights are the numbers of events.
    """
    sensitivities = []
    event_counts = []
    cell_counts = []
    for category in model.categories:
        inputs = category.inputs
        if inputs.is_control:
            continue
        signals = (template.yields for template in inputs.templates.values() if template.strength == strength)
        signal_by_band = sum(signals, np.zeros(category.counts.shape))[:, inputs.fit_mask].sum(axis=1)
        events_by_band = category.counts[:, inputs.fit_mask].sum(axis=1)
        sensitivities.append(np.sum(signal_by_band**2 / events_by_band))
        event_counts.append(events_by_band.sum())
        cell_counts.append(inputs.fit_mask.sum())
    weights = sensitivities if any(sensitivities) else event_counts
    return float(1 / np.average(np.divide(cell_counts, event_counts), weights=weights))


def check_sample_size(model: BandModel, source: str, strength: str = MU) -> str | None:
    """Return why `model` has too few events to measure `strength`, or None. `source` names the events."""
    events_per_cell = compute_events_per_cell(model, strength)
    if events_per_cell >= MIN_EVENTS_PER_CELL:
        return None
    return (
        f"the {source} are too few for the asymptotic formulae: {events_per_cell:.2g} in each bin of pT and mass, "
        f"where {MIN_EVENTS_PER_CELL} are needed. Use fewer search.mass_bins or search.pt_edges"
    )


def check_simulation_size(categories: Sequence[FitCategory], spurious_error: float) -> str | None:
    """Return why the simulation is too small to limit a spurious μ, whose uncertainty is `spurious_error`, or None."""
    signal = np.sum([category.inputs.sum_signals()[-1].sum(axis=0) for category in categories], axis=0)
    qcd = np.sum([category.qcd_estimate[-1].sum(axis=0) for category in categories], axis=0)
    fraction = spurious_error * (signal @ signal) / (signal @ qcd)
    if fraction <= MAX_SPURIOUS_QCD_FRACTION:
        return None
    return (
        "the simulated events are too few: with two bands only they can limit a fake signal, and their "
        f"uncertainty on it is {fraction:.0%} of the passing QCD under the peak. Simulate more"
    )
