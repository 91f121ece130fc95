"""Tracks' impact parameters, as a pixel detector would measure them."""

import numpy as np

from higgsjet.analysis.identity import compute_identity_hash, draw_gaussian
from higgsjet.analysis.kinematics import IMPACT_PARAMETERS, UNMEASURED, compute_pt
from higgsjet.lazy_imports import scipy
from higgsjet.simulation.settings import Tracker

CM_PER_MICRON = 1e-4


def _compute_uncertainties(pt: np.ndarray, pz: np.ndarray, radius: np.ndarray, tracker: Tracker) -> list[np.ndarray]:
    """Return the uncertainties of d0 and dz, in cm, of tracks that start `radius` cm from the beam."""
    scattering = np.sqrt(np.hypot(pt, pz) / pt) / pt  # a forward track crosses cosh η times the material
    extrapolation = np.hypot(1, radius / tracker.first_layer)
    return [
        CM_PER_MICRON * extrapolation * np.hypot(constant_term, scattering_term * scattering)
        for constant_term, scattering_term in (tracker.d0_resolution, tracker.dz_resolution)
    ]


def compute_impact_parameters(
    p3: np.ndarray, vertex: np.ndarray, charge: np.ndarray, tracker: Tracker
) -> dict[str, np.ndarray]:
    """Return PFNano's `d0`, `dz`, `d0Err` and `dzErr`, in cm, of straight tracks. All are −1 where there is no track.

    `p3` and `vertex` have shape (3, n), and a vertex is in cm from the collision. The noise is seeded by each
    particle's own momentum, so it depends neither on the batch nor on the generator's random numbers.
    """
    pt = compute_pt(p3)
    radius = np.hypot(vertex[0], vertex[1])
    is_in_acceptance = (np.abs(p3[2]) < pt * np.sinh(tracker.max_eta)) & (radius < tracker.max_radius)
    track_indices = np.flatnonzero((charge != 0) & (pt > tracker.min_pt) & is_in_acceptance)
    px, py, pz = p3[:, track_indices]
    x, y, z = vertex[:, track_indices]
    pt = pt[track_indices]

    seed = compute_identity_hash(*p3[:, track_indices].astype(np.float32).view(np.uint32))
    d0_noise, dz_noise, tail_draw, efficiency_draw = draw_gaussian(seed, np.arange(4)[:, None])
    tail_factor = np.where(scipy.special.ndtr(tail_draw) < tracker.tail_share, tracker.tail_width, 1)
    is_reconstructed = scipy.special.ndtr(efficiency_draw) < tracker.efficiency

    d0_uncertainty, dz_uncertainty = _compute_uncertainties(pt, pz, radius[track_indices], tracker)
    d0 = (y * px - x * py) / pt + d0_uncertainty * tail_factor * d0_noise
    dz = z - (x * px + y * py) * pz / pt**2 + dz_uncertainty * tail_factor * dz_noise

    measurements = np.stack([d0, dz, d0_uncertainty, dz_uncertainty])
    values = np.full((len(IMPACT_PARAMETERS), len(charge)), UNMEASURED, np.float32)
    values[:, track_indices[is_reconstructed]] = measurements[:, is_reconstructed]
    return dict(zip(IMPACT_PARAMETERS, values, strict=True))
