"""Two simple models of detector effects, which measure how much a tagger relies on perfectly measured particles."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.identity import draw_gaussian
from higgsjet.analysis.kinematics import compute_pt, get_components, get_flat_field, get_parent_indices, scale_particles
from higgsjet.analysis.particle_data import PHOTON
from higgsjet.lazy_imports import ak
from higgsjet.settings import Settings


def _sum_scalar_pt(particles: ak.Array) -> np.ndarray:
    return np.bincount(get_parent_indices(particles), compute_pt(get_components(particles)), len(particles))


def keep_charged_particles(particles: ak.Array) -> ak.Array:
    """Return each list's charged particles, scaled up to its total scalar pT. A list without any is unchanged."""
    has_no_charged = ak.all(particles.charge == 0, axis=1)
    charged_particles = particles[(particles.charge != 0) | has_no_charged]
    list_indices = get_parent_indices(charged_particles)
    factors = _sum_scalar_pt(particles)[list_indices] / _sum_scalar_pt(charged_particles)[list_indices]
    return scale_particles(charged_particles, factors)


class Smearing(Settings):
    charged: tuple[float, float] = (0.01, 1e-4)
    """[a, b] in the resolution of a track, σ(pT)/pT = a ⊕ b pT/GeV."""
    photons: tuple[float, float] = (0.01, 0.05)
    """[a, b] in the resolution of a photon, σ(E)/E = a ⊕ b/√(E/GeV)."""
    hadrons: tuple[float, float] = (0.07, 1.0)
    """[a, b] in the resolution of a neutral hadron, σ(E)/E = a ⊕ b/√(E/GeV)."""

    def __call__(self, particles: ak.Array, identity: np.ndarray) -> ak.Array:
        """Return the particles, each scaled by a log-normal factor with mean 1.

        The factors are seeded by each event's `identity` hash, so they do not depend on the chunking.
        """
        p4 = get_components(particles)
        is_photon = get_flat_field(particles, "pdgId") == PHOTON
        constant_term, stochastic_term = np.where(is_photon[:, None], self.photons, self.hadrons).T
        relative_resolution = np.where(
            get_flat_field(particles, "charge") != 0,
            np.hypot(self.charged[0], self.charged[1] * compute_pt(p4)),
            np.hypot(constant_term, stochastic_term / np.sqrt(p4[3])),
        )
        log_width = np.sqrt(np.log1p(relative_resolution**2))
        local_indices = ak.to_numpy(ak.flatten(ak.local_index(particles)))
        noise = draw_gaussian(identity[get_parent_indices(particles)], stream=local_indices)
        return scale_particles(particles, np.exp(log_width * noise - log_width**2 / 2))
