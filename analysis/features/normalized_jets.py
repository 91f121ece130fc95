"""Jets in the dimensionless units of `scale_free`, with their prongs and subjets.

Momenta are fractions z of the jet's scalar pT. Positions are complex numbers y + iφ, measured from the axis of the
groomed jet in units of its opening angle.
"""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from higgsjet.analysis.jets.clustering import assign_jet_indices
from higgsjet.analysis.kinematics import (
    center_on_axis,
    compute_rapidity,
    convert_to_cartesian,
    get_components,
    get_flat_field,
    get_offsets,
    get_parent_indices,
    sum_momenta,
)
from higgsjet.analysis.substructure.measure import SPLITTING_INDICES
from higgsjet.lazy_imports import ak

# These constants define the features, so changing one requires retraining every stored network.
Z_CUT = 0.1  # of the soft drop whose two branches are the prongs
MIN_ANGULAR_UNIT = 0.02  # in radians
SUBJET_RADIUS = 0.8  # in angular units, which is 0.2 radians for a Higgs boson at 500 GeV
MIN_SUBJET_Z = 0.01
MAX_SUBJETS = 6
CLUSTERING_RADIANS_PER_UNIT = 0.25
MAX_CLUSTERING_ANGLE = 3.0  # in radians; larger coordinates are clipped, because FastJet wraps φ

SLOTS_PER_JET = MAX_SUBJETS + 1
"""Each jet has a slot for each subjet, hardest first, and a last one for all other constituents."""


class ParticleGroups(NamedTuple):
    """The total momentum fraction, centroid and mass of groups of particles, such as jets, prongs or subjets."""

    z: np.ndarray
    position: np.ndarray
    mass: np.ndarray

    @classmethod
    def from_particles(cls, group_indices: np.ndarray, group_count: int, z: np.ndarray, position: np.ndarray) -> Self:
        """Return the sums over each group.

        The mass is the small-angle approximation m² = Σz Σz|x − x̄|², which scales exactly with the positions x.
        """
        z_sum = np.bincount(group_indices, z, group_count)
        y_moment = np.bincount(group_indices, z * position.real, group_count)
        phi_moment = np.bincount(group_indices, z * position.imag, group_count)
        second_moment = np.bincount(group_indices, z * abs(position) ** 2, group_count)
        centroid = (y_moment + 1j * phi_moment) / np.where(z_sum > 0, z_sum, 1)
        mass = np.sqrt(np.maximum(z_sum * second_moment - y_moment**2 - phi_moment**2, 0))
        return cls(z_sum, centroid, mass)

    def take_groups(self, indices: np.ndarray) -> ParticleGroups:
        return ParticleGroups(self.z[indices], self.position[indices], self.mass[indices])


class NormalizedJets:
    """The constituents of a batch of jets, as flat arrays in each jet's own units.

    Attributes:
        jet_indices, z, position, is_groomed, subjet_ranks, slot_indices: One value for each constituent.
            `is_groomed` marks those that soft drop retains. The rank is `MAX_SUBJETS` outside the subjets.
        rapidity, angular_unit, prong_a, prong_b, axis_direction, mirror_sign: One value for each jet.
        subjets, slot_jet_indices, is_subjet: One value for each slot (see `SLOTS_PER_JET`).
    """

    def __init__(self, constituents: ak.Array, substructure: ak.Array) -> None:
        self.offsets, pt, y, phi = center_on_axis(constituents)
        self.jet_count = len(constituents)
        self.jet_indices = get_parent_indices(constituents)
        self.rapidity = compute_rapidity(sum_momenta(get_components(constituents), self.offsets))
        self.z = pt / self.sum_by_jet(pt)[self.jet_indices]
        self.position = y - self.rapidity[self.jet_indices] + 1j * phi  # in radians, until the unit is known

        splitting_indices = get_flat_field(substructure, SPLITTING_INDICES)
        prong_splitting = _find_prong_splittings(substructure.lund_z)[self.jet_indices]
        self.is_groomed = splitting_indices >= prong_splitting
        groomed_jets = self.sum_constituents(self.is_groomed)
        self.angular_unit = np.maximum(groomed_jets.mass, MIN_ANGULAR_UNIT)
        self.position = (self.position - groomed_jets.position[self.jet_indices]) / self.angular_unit[self.jet_indices]
        self.prong_a = self.sum_constituents(splitting_indices > prong_splitting)
        self.prong_b = self.sum_constituents(splitting_indices == prong_splitting)

        # Dividing by the direction puts the harder prong on the real axis. The sign puts more Σ√z above that axis.
        self.axis_direction = np.exp(1j * np.angle(self.prong_a.position - self.prong_b.position))
        across = (self.position / self.axis_direction[self.jet_indices]).imag
        self.mirror_sign = np.sign(self.sum_by_jet(np.sqrt(self.z) * across))

        slot_count = self.jet_count * SLOTS_PER_JET
        self.subjet_ranks = self._compute_subjet_ranks()
        self.slot_indices = self.jet_indices * SLOTS_PER_JET + self.subjet_ranks
        self.slot_jet_indices, slot_ranks = np.divmod(np.arange(slot_count), SLOTS_PER_JET)
        self.subjets = ParticleGroups.from_particles(self.slot_indices, slot_count, self.z, self.position)
        self.is_subjet = (self.subjets.z > 0) & (slot_ranks < MAX_SUBJETS)

    def _compute_subjet_ranks(self) -> np.ndarray:
        """Return the pT rank of each constituent's anti-kt subjet, or `MAX_SUBJETS` if it is in none of the hardest."""
        y = np.clip(CLUSTERING_RADIANS_PER_UNIT * self.position.real, -MAX_CLUSTERING_ANGLE, MAX_CLUSTERING_ANGLE)
        phi = np.clip(CLUSTERING_RADIANS_PER_UNIT * self.position.imag, -MAX_CLUSTERING_ANGLE, MAX_CLUSTERING_ANGLE)
        p4 = convert_to_cartesian(self.z, y, phi, np.zeros(len(y)))
        labels = assign_jet_indices(p4, self.offsets, CLUSTERING_RADIANS_PER_UNIT * SUBJET_RADIUS, MIN_SUBJET_Z)
        subjet_keys = 2 * self.offsets[self.jet_indices] + labels  # a jet has two labels per constituent
        _, first_members, subjet_indices = np.unique(subjet_keys, return_index=True, return_inverse=True)
        parent_jets = self.jet_indices[first_members]
        subjet_z = np.bincount(subjet_indices, self.z * (labels >= 0))
        ranks = np.empty(len(parent_jets), int)
        ranks[np.lexsort((-subjet_z, parent_jets))] = np.arange(len(ranks)) - np.searchsorted(parent_jets, parent_jets)
        return np.where(labels < 0, MAX_SUBJETS, np.minimum(ranks[subjet_indices], MAX_SUBJETS))

    def sum_by_jet(self, constituent_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.jet_indices, constituent_values, self.jet_count)

    def sum_by_slot(self, constituent_values: np.ndarray) -> np.ndarray:
        return np.bincount(self.slot_indices, constituent_values, len(self.is_subjet))

    def sum_constituents(self, weights: np.ndarray) -> ParticleGroups:
        """Return one group for each jet, with its constituents' momenta multiplied by `weights`, usually a mask."""
        return ParticleGroups.from_particles(self.jet_indices, self.jet_count, self.z * weights, self.position)

    def get_subjet_table(self, slot_values: np.ndarray) -> np.ndarray:
        """Return `slot_values` as a (jets, `MAX_SUBJETS`) table, without each jet's last slot."""
        return slot_values.reshape(self.jet_count, SLOTS_PER_JET)[:, :MAX_SUBJETS]


def _find_prong_splittings(lund_z: ak.Array) -> np.ndarray:
    """Return the index of each jet's first splitting above `Z_CUT`, or the number of its splittings if none is."""
    first_passing = ak.to_numpy(ak.fill_none(ak.firsts(ak.local_index(lund_z)[lund_z > Z_CUT]), -1))
    return np.where(first_passing < 0, np.diff(get_offsets(lund_z)), first_passing)
