"""The resolution of the missing pT, for events that have passed through no detector.

Transverse vectors are complex numbers, px + i py, in GeV.
"""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.identity import compute_identity_hash, draw_gaussian
from higgsjet.analysis.kinematics import (
    compute_phi,
    compute_pt,
    get_components,
    get_flat_field,
    get_parent_indices,
    scale_particles,
)
from higgsjet.lazy_imports import ak

NOISE_FIELD = "missing_pt_noise"
"""The field of an event that holds its measured missing pT less the exact one."""

# These are fitted to cms_like.tcl at a pileup of 50. A change needs a new value of `ModelCard.missing_pt`.
ISOTROPIC_TERM = 20.0  # GeV
STOCHASTIC_TERM = 0.65  # √GeV
CONSTANT_TERM = 0.03

MIN_RECOIL_FRACTION = 0.5  # of the jet's pT
MIN_RECOIL_SCALE = 0.1


def _flatten_valid_particles(particles: ak.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the float32 pT, the φ and the event index of each particle with a finite, positive pT and a finite φ."""
    pt = get_flat_field(particles, "pt").astype(np.float32)
    phi = get_flat_field(particles, "phi").astype(float)
    is_valid = (pt > 0) & np.isfinite(pt + phi)
    return pt[is_valid], phi[is_valid], get_parent_indices(particles)[is_valid]


def compute_missing_pt_noise(particles: ak.Array) -> np.ndarray:
    """Return each event's Gaussian error on the missing pT, from its particles' stored `pt` and `phi`.

    The covariance is a² I + (b² + c² Σ pT) Σ pT u uᵀ, where u is a particle's direction and a, b and c are the
    isotropic, stochastic and constant terms. The seed is a checksum of the particles' pT, so the error depends
    neither on the chunk nor on the event's numbers.
    """
    pt, phi, event_indices = _flatten_valid_particles(particles)

    def sum_by_event(values: np.ndarray) -> np.ndarray:
        return np.bincount(event_indices, values, len(particles))

    # Σ pT u uᵀ has the eigenvalues (Σ pT ± |q|) / 2, and its major axis lies at half of the phase of q.
    scalar_sum = sum_by_event(pt)
    quadrupole = sum_by_event(pt * np.cos(2 * phi)) + 1j * sum_by_event(pt * np.sin(2 * phi))
    eigenvalues = (scalar_sum + np.array([[1], [-1]]) * abs(quadrupole)) / 2
    widths = np.sqrt(ISOTROPIC_TERM**2 + (STOCHASTIC_TERM**2 + CONSTANT_TERM**2 * scalar_sum) * eigenvalues)

    checksum = sum_by_event(pt.view(np.uint32))
    seed = compute_identity_hash(checksum, checksum, checksum)
    major_error, minor_error = widths * draw_gaussian(seed, np.arange(2)[:, None])
    return (major_error + 1j * minor_error) * np.exp(0.5j * np.angle(quadrupole))


def compute_met(particles: ak.Array, noise: np.ndarray | float = 0) -> dict[str, np.ndarray]:
    """Return the branches `MET_pt` and `MET_phi`: `noise` less the vector sum of particles with `pt` and `phi`."""
    pt, phi, event_indices = _flatten_valid_particles(particles)
    px = np.bincount(event_indices, pt * np.cos(phi), len(particles))
    py = np.bincount(event_indices, pt * np.sin(phi), len(particles))
    missing_pt = noise - (px + 1j * py)
    return {"MET_pt": abs(missing_pt).astype(np.float32), "MET_phi": np.angle(missing_pt).astype(np.float32)}


def get_missing_pt_noise(events: ak.Array) -> np.ndarray:
    """Return each event's `NOISE_FIELD`, or zeros for events that have none, such as a detector's."""
    if NOISE_FIELD in events.fields:
        return ak.to_numpy(events[NOISE_FIELD])
    return np.zeros(len(events), complex)


def smear_recoil(particles: ak.Array, jet_p4: np.ndarray, noise: np.ndarray) -> ak.Array:
    """Return the particles with those opposite each jet rescaled, so that their sum has the event's `noise`.

    Towers and images of the whole event show the pT balance along the jet. They get the same error as the missing
    pT, since a network could average two independent ones. A recoil below `MIN_RECOIL_FRACTION` of the jet's pT
    gets only its share of the error.
    """
    if not noise.any():
        return particles
    p4 = get_components(particles)
    event_indices = get_parent_indices(particles)
    rotation = np.exp(-1j * compute_phi(jet_p4))
    pt_along_jet = ((p4[0] + 1j * p4[1]) * rotation[event_indices]).real
    is_recoil = pt_along_jet < 0
    recoil = np.bincount(event_indices, -pt_along_jet * is_recoil, len(particles))
    recoil = np.maximum(recoil, MIN_RECOIL_FRACTION * compute_pt(jet_p4))
    scale = np.maximum(1 + (noise * rotation).real / recoil, MIN_RECOIL_SCALE)
    return scale_particles(particles, np.where(is_recoil, scale[event_indices], 1))
