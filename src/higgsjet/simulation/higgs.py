"""The weights of the Higgs samples: the branching ratio, and for gluon fusion the top mass and higher orders."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.particle_data import GLUON, HIGGS
from higgsjet.lazy_imports import ak, pythia8
from higgsjet.simulation.settings import SimulationSettings
from higgsjet.simulation.top_loop import compute_gluon_ratios, compute_quark_ratios

FERMI_CONSTANT = 1.1663787e-5  # GeV⁻²
MAX_NARROW_WIDTH_GEV = 0.01
"""With a larger width, the rate is normalised at each event's own mass."""
# Pythia's status codes of the hard process's particles.
INCOMING_STATUS = 21
OUTGOING_STATUS = 23


def compute_branching_weights(
    pythia: pythia8.Pythia, _batch: ak.Array, settings: SimulationSettings
) -> dict[str, float]:
    """Return the factor on `genWeight` that replaces Pythia's branching ratio of H → bb̄ by `higgs_to_bb`."""
    return {"genWeight": settings.higgs_to_bb / pythia.particleData.resOpenFrac(HIGGS)}


def _compute_momentum_transfer(batch: ak.Array, is_first_quark: np.ndarray) -> np.ndarray:
    """Return q² = (p_in − p_out)² of the gluon that the quark radiates in qg → Hq. It can be in either beam."""
    status = abs(batch.prt.status)
    partons = batch.prt[(status == INCOMING_STATUS) | (status == OUTGOING_STATUS)]
    incoming = partons.p[np.arange(len(batch)), np.where(is_first_quark, 0, 1)]
    outgoing = partons.p[:, 2]
    energy, *momentum = (ak.to_numpy(incoming[name] - outgoing[name]) for name in ("e", "px", "py", "pz"))
    return energy**2 - np.square(momentum).sum(axis=0)


def compute_loop_weights(
    pythia: pythia8.Pythia, batch: ak.Array, settings: SimulationSettings
) -> dict[str, np.ndarray]:
    """Return the weight factors of the κt² term, which is the Standard Model, and of the κt κg and κg² terms."""
    s, t, u, alpha_s = (ak.to_numpy(batch.info[name]) for name in ("sHat", "tHat", "uHat", "alphaS"))
    is_first_quark = ak.to_numpy(batch.info["id1"]) != GLUON
    is_second_quark = ak.to_numpy(batch.info["id2"]) != GLUON

    q2 = np.where(is_first_quark & is_second_quark, s, _compute_momentum_transfer(batch, is_first_quark))
    r_tt, r_tg = compute_quark_ratios(q2, s + t + u, settings.top_mass)
    is_gg = ~is_first_quark & ~is_second_quark
    r_tt[is_gg], r_tg[is_gg] = compute_gluon_ratios(s[is_gg], t[is_gg], u[is_gg], settings.top_mass)

    # Pythia scales the rate by its own Γ(H → gg), which already includes the loop and higher orders.
    particle_data = pythia.particleData
    higgs_mass = particle_data.m0(HIGGS)
    if particle_data.mWidth(HIGGS) > MAX_NARROW_WIDTH_GEV:
        higgs_mass = np.sqrt(s + t + u)
    gluon_width = np.vectorize(lambda mass: particle_data.resWidthChan(HIGGS, mass, GLUON, GLUON))(higgs_mass)
    heavy_top_width = FERMI_CONSTANT * alpha_s**2 * higgs_mass**3 / (36 * np.sqrt(2) * np.pi**3)
    normalisation = heavy_top_width / gluon_width
    normalisation *= settings.ggh_higher_orders * compute_branching_weights(pythia, batch, settings)["genWeight"]
    return {"genWeight": normalisation * r_tt, "EFTWeight_tg": normalisation * r_tg, "EFTWeight_gg": normalisation}
