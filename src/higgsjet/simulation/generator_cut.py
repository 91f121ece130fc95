"""The check that the cut on pTHat, which suits the built-in processes, loses few events of a modified one."""

import awkward as ak
import numpy as np

from higgsjet.analysis.events import build_events
from higgsjet.analysis.jets.clustering import JetSettings, cluster_anti_kt

EDGE_RATIO = 1.25
"""The events at the cut are those whose pTHat is within this factor of it."""
MAX_EDGE_FRACTION = 0.05
"""If they have a larger fraction of the weight with a hard jet, a similar fraction lies below the cut."""
MIN_EXCESS_SIGMA = 3


def find_hard_jet_events(branches: ak.Array, jet_settings: JetSettings) -> np.ndarray:
    """Return whether each event has a jet above the threshold."""
    events = build_events(branches.PFCands, branches.GenPart)
    jets = cluster_anti_kt(events.particles, jet_settings.radius, jet_settings.min_pt)
    return ak.to_numpy(ak.num(jets) > 0)


def find_excess_edge_fraction(pt_hat: np.ndarray, weights: np.ndarray, min_pt_hat: float) -> float | None:
    """Return the fraction of `weights` at the cut `min_pt_hat` if it is significantly too large, and otherwise None."""
    if not weights.any():
        return None
    fractions = weights / weights.sum()
    is_at_edge = pt_hat < EDGE_RATIO * min_pt_hat
    fraction = float(fractions[is_at_edge].sum())
    # The uncertainty is that of the events at the cut, so that a few large weights are no evidence.
    uncertainty = np.sqrt(np.square(fractions[is_at_edge]).sum())
    return fraction if fraction - MIN_EXCESS_SIGMA * uncertainty > MAX_EDGE_FRACTION else None


def find_loss_at_cut(events: ak.Array, mean_mass: float, jet_settings: JetSettings, min_pt_hat: float) -> str | None:
    """Return the evidence that the cut `min_pt_hat` loses many events with a hard jet, or None.

    `mean_mass` is that of the hard process's heaviest particle, in GeV.
    """
    if mean_mass > jet_settings.min_pt:
        return f"the decay of a particle of {mean_mass:.0f} GeV gives them at any pTHat"
    selected = events[["Generator_binvar", "genWeight"]][find_hard_jet_events(events, jet_settings)]
    pt_hat = ak.to_numpy(selected.Generator_binvar)
    fraction = find_excess_edge_fraction(pt_hat, ak.to_numpy(selected.genWeight), min_pt_hat)
    return f"{fraction:.0%} of them come from just above it" if fraction else None
