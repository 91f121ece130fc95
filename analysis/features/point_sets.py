"""A jet and its event as unordered sets of features, for the `particles` tagger.

Every feature is invariant under rotation in φ and under reflection in η or φ, so no network has to learn that.
"""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.features.set_building import (
    Features,
    build_hardest_row_set,
    build_single_row_set,
    compute_distance_to_harder,
    compute_safe_log,
    get_particle_splittings,
    is_charged,
    is_lepton,
)
from higgsjet.analysis.images import Shape
from higgsjet.analysis.kinematics import (
    compute_delta_r,
    compute_mass,
    compute_phi,
    compute_pt,
    compute_rapidity,
    get_components,
    get_offsets,
    get_parent_indices,
    sum_momenta,
    wrap_angle,
)
from higgsjet.lazy_imports import ak, numba

JET_SHAPES: dict[str, Shape] = {"constituent_set": (100, 20), "jet_summary": (1, 22)}
EVENT_SHAPES: dict[str, Shape] = {"tower_set": (32, 7), "event_summary": (1, 16)}
"""The (rows, features) of each set. A longer set loses its softest rows, and a shorter one is padded with zeros."""
_REGIONS = ("ring_1", "ring_2", "ring_3", "ring_4", "beyond", "near_beam", "far_beam", "hemisphere")
FEATURES = {
    "constituent_set": tuple(
        """present ln_pt sqrt_z along off_axis across to_beam radius ln_to_a ln_to_b ln_kt ln_color_ring ln_lund_delta
        ln_lund_kt ln_lund_z lund_share ln_to_harder ln_kt_to_harder charged lepton""".split()  # noqa: SIM905
    ),
    "jet_summary": tuple(
        """mass msd mass_ab mass_middle mass_wide ln_msd ln_mass_ab ln_mass_middle ln_mass_wide ln_pt abs_rapidity
        ln_apart beam_cosine z_a z_b ln_z_b ln_n ln_n_charged ln_n2 ln_tau1 ln_tau2 ln_beta3""".split()  # noqa: SIM905
    ),
    "tower_set": ("present", "ln_pt", "y", "abs_phi", "ln_distance", "ln_n", "dispersion"),
    "event_summary": tuple(f"ln_{value}_{region}" for region in _REGIONS for value in ("n", "pt")),
}
"""The names of each set's features, in the order of its columns."""

TOWERS_IN_PHI = 16
MAX_TOWER_ROW = 32  # the number of towers on either side of the jet in rapidity, which extend beyond any particle
RING_EDGES = (1.25, 1.5, 2.0, 2.5)  # the outer edges, in jet radii
# The indices in `_REGIONS`. The rings come first, followed by all that lies beyond them.
NEAR_BEAM_REGION = _REGIONS.index("near_beam")
HEMISPHERE_REGION = _REGIONS.index("hemisphere")
REGION_COUNT = len(_REGIONS)
DISTANCE_OFFSET = 0.005  # keeps the logarithm of a distance finite
MOMENTUM_OFFSET = 0.05  # keeps the logarithm of a momentum in GeV, or of a mass ratio, finite
MIDDLE_CONE_RADIUS = 0.5  # in units of the prongs' separation
WIDE_CONE_RADIUS = 0.8
MAX_MASS_GEV = 300
MASS_UNIT_GEV = 100


class _TwoProngJets:
    """A batch of jets with their prongs a and b, and their constituents as flat arrays.

    The rapidity `y` and the azimuth `phi` of the constituents are relative to the jet axis.
    """

    def __init__(self, constituents: ak.Array, a_p4: np.ndarray, b_p4: np.ndarray) -> None:
        self.constituents = constituents
        self.a_p4 = a_p4
        self.b_p4 = b_p4
        self.p4 = get_components(constituents)
        self.offsets = get_offsets(constituents)
        self.jet_indices = get_parent_indices(constituents)
        jet_p4 = sum_momenta(self.p4, self.offsets)
        self.jet_pt = compute_pt(jet_p4)
        self.jet_y = compute_rapidity(jet_p4)
        jet_phi = compute_phi(jet_p4)
        self.y = compute_rapidity(self.p4) - self.jet_y[self.jet_indices]
        self.phi = wrap_angle(compute_phi(self.p4) - jet_phi[self.jet_indices])

        a_y = compute_rapidity(a_p4) - self.jet_y
        b_y = compute_rapidity(b_p4) - self.jet_y
        a_phi = wrap_angle(compute_phi(a_p4) - jet_phi)
        b_phi = wrap_angle(compute_phi(b_p4) - jet_phi)
        self.distance_to_a = np.hypot(self.y - a_y[self.jet_indices], self.phi - a_phi[self.jet_indices])
        self.distance_to_b = np.hypot(self.y - b_y[self.jet_indices], self.phi - b_phi[self.jet_indices])
        self.distance_to_prong = np.minimum(self.distance_to_a, self.distance_to_b)
        self.separation = compute_delta_r(a_p4, b_p4) + DISTANCE_OFFSET
        # The direction from b to a in the (y, φ) plane.
        self.axis_cos = (a_y - b_y) / self.separation
        self.axis_sin = (a_phi - b_phi) / self.separation

    def sum_by_jet(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.jet_indices, values, len(self.constituents))

    def compute_cone_mass(self, radius: float) -> np.ndarray:
        """Return each jet's mass within `radius` of either prong, in units of the prongs' separation."""
        is_inside = self.distance_to_prong < radius * self.separation[self.jet_indices]
        return compute_mass(sum_momenta(self.p4 * is_inside, self.offsets))


def _build_constituent_set(jets: _TwoProngJets, substructure: ak.Array) -> ak.Array:
    jet_indices = jets.jet_indices
    pt = compute_pt(jets.p4)
    sqrt_z = np.sqrt(pt / jets.jet_pt[jet_indices])
    cos = jets.axis_cos[jet_indices]
    sin = jets.axis_sin[jet_indices]
    across = jets.phi * cos - jets.y * sin
    color_ring = (jets.distance_to_a**2 + jets.distance_to_b**2) / jets.separation[jet_indices] ** 2
    lund_delta, lund_kt, lund_z = get_particle_splittings(substructure, jet_indices, "delta", "kt", "z")
    distance_to_harder = compute_distance_to_harder(jets.offsets, pt, jets.y, jets.phi)
    features = {
        "present": np.ones(len(pt)),  # distinguishes a row from padding
        "ln_pt": np.log(pt),
        "sqrt_z": sqrt_z,
        "along": jets.y * cos + jets.phi * sin,
        "off_axis": np.abs(across),
        "across": across * np.sign(jets.sum_by_jet(sqrt_z * across))[jet_indices],
        "to_beam": np.abs(jets.y),
        "radius": np.hypot(jets.y, jets.phi),
        "ln_to_a": compute_safe_log(jets.distance_to_a, DISTANCE_OFFSET),
        "ln_to_b": compute_safe_log(jets.distance_to_b, DISTANCE_OFFSET),
        "ln_kt": compute_safe_log(pt * jets.distance_to_prong, MOMENTUM_OFFSET),
        "ln_color_ring": compute_safe_log(color_ring, DISTANCE_OFFSET),
        "ln_lund_delta": compute_safe_log(lund_delta, DISTANCE_OFFSET),
        "ln_lund_kt": compute_safe_log(lund_kt, MOMENTUM_OFFSET),
        "ln_lund_z": compute_safe_log(lund_z, DISTANCE_OFFSET),
        # This sums to about 1 over the particles of each splitting.
        "lund_share": np.divide(pt * lund_delta, lund_kt, out=np.zeros(len(pt)), where=lund_kt > 0),
        "ln_to_harder": compute_safe_log(distance_to_harder, DISTANCE_OFFSET),
        "ln_kt_to_harder": compute_safe_log(pt * distance_to_harder, MOMENTUM_OFFSET),
        "charged": is_charged(jets.constituents),
        "lepton": is_lepton(jets.constituents),
    }
    max_rows, _ = JET_SHAPES["constituent_set"]
    return build_hardest_row_set(features, FEATURES["constituent_set"], pt, jets.offsets, max_rows)


def _build_jet_summary(jets: _TwoProngJets, substructure: ak.Array) -> ak.Array:
    z_b = compute_pt(jets.b_p4) / jets.jet_pt
    features: Features = {
        "ln_pt": np.log(jets.jet_pt),
        "abs_rapidity": np.abs(jets.jet_y),
        "ln_apart": np.log(jets.separation),
        "beam_cosine": np.abs(jets.axis_cos),
        "z_a": compute_pt(jets.a_p4) / jets.jet_pt,
        "z_b": z_b,
        "ln_z_b": np.log(z_b),
        "ln_n": np.log(np.diff(jets.offsets)),
        "ln_n_charged": compute_safe_log(jets.sum_by_jet(is_charged(jets.constituents)), 1),
    }
    jet_mass = np.asarray(substructure.mass)
    partial_masses = {
        "msd": np.asarray(substructure.msd),
        "mass_ab": compute_mass(jets.a_p4 + jets.b_p4),
        "mass_middle": jets.compute_cone_mass(MIDDLE_CONE_RADIUS),
        "mass_wide": jets.compute_cone_mass(WIDE_CONE_RADIUS),
    }
    for name, mass in {"mass": jet_mass, **partial_masses}.items():
        features[name] = np.minimum(mass, MAX_MASS_GEV) / MASS_UNIT_GEV
    for name, mass in partial_masses.items():
        features[f"ln_{name}"] = compute_safe_log(mass / (jet_mass + 1), MOMENTUM_OFFSET)
    for name in ("n2", "tau1", "tau2", "beta3"):
        features[f"ln_{name}"] = compute_safe_log(np.asarray(substructure[name]), DISTANCE_OFFSET)
    return build_single_row_set(features, FEATURES["jet_summary"])


def build_jet_sets(
    constituents: ak.Array, substructure: ak.Array, harder_prong_p4: np.ndarray, softer_prong_p4: np.ndarray
) -> dict[str, ak.Array]:
    """Return the sets of `JET_SHAPES`. The jets' `substructure` must have the column `SPLITTING_INDICES`."""
    jets = _TwoProngJets(constituents, harder_prong_p4, softer_prong_p4)
    return {
        "constituent_set": _build_constituent_set(jets, substructure),
        "jet_summary": _build_jet_summary(jets, substructure),
    }


@numba.njit(cache=True, error_model="numpy")
def _sum_outside_jet(
    offsets: np.ndarray, pt: np.ndarray, y: np.ndarray, phi: np.ndarray, jet_axes: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three arrays of sums over the particles further than `radius` from each event's (y, φ) in `jet_axes`.

    The first has a row for each non-empty tower, with its count, Σ pT, Σ pT Δy, Σ pT |Δφ| and Σ pT². The second has
    each event's first tower. The third has the count and Σ pT of each of the `_REGIONS` in each event.
    """
    tower_size = 2 * np.pi / TOWERS_IN_PHI
    tower_sums = np.empty((len(pt), 5))
    tower_offsets = np.zeros(len(offsets), np.int64)
    region_sums = np.zeros((len(jet_axes), REGION_COUNT, 2))
    tower_indices = np.empty((2 * MAX_TOWER_ROW + 1, TOWERS_IN_PHI), np.int32)
    for event in range(len(jet_axes)):
        tower_indices[:] = -1
        tower_count = tower_offsets[event]
        for i in range(offsets[event], offsets[event + 1]):
            # Δy is positive towards the nearer beam.
            delta_y = (y[i] - jet_axes[event, 0]) * np.copysign(1, jet_axes[event, 0])
            delta_phi = phi[i] - jet_axes[event, 1]
            delta_phi -= 2 * np.pi * np.rint(delta_phi / (2 * np.pi))
            distance = np.sqrt(delta_y * delta_y + delta_phi * delta_phi)
            if distance <= radius:
                continue
            row = min(max(int(np.rint(delta_y / tower_size)), -MAX_TOWER_ROW), MAX_TOWER_ROW) + MAX_TOWER_ROW
            column = int(np.rint(delta_phi / tower_size)) % TOWERS_IN_PHI
            if tower_indices[row, column] < 0:
                tower_indices[row, column] = tower_count
                tower_sums[tower_count] = 0
                tower_count += 1
            for k, term in enumerate((1.0, pt[i], pt[i] * delta_y, pt[i] * abs(delta_phi), pt[i] ** 2)):
                tower_sums[tower_indices[row, column], k] += term

            # Colour flow from the jet to a beam or to the recoil produces soft particles in between.
            ring = 0
            for edge in RING_EDGES:
                ring += distance >= edge * radius
            beam_region = NEAR_BEAM_REGION + (delta_y < 0)
            is_towards_beam = (ring < len(RING_EDGES)) & (abs(delta_y) > abs(delta_phi))
            is_in_hemisphere = abs(delta_phi) < np.pi / 2
            memberships = ((ring, True), (beam_region, is_towards_beam), (HEMISPHERE_REGION, is_in_hemisphere))
            for region, is_inside in memberships:
                region_sums[event, region, 0] += is_inside
                region_sums[event, region, 1] += is_inside * pt[i]
        tower_offsets[event + 1] = tower_count
    return tower_sums[: tower_offsets[-1]], tower_offsets, region_sums


def build_event_sets(particles: ak.Array, jet_p4: np.ndarray, radius: float) -> dict[str, ak.Array]:
    """Return the sets of `EVENT_SHAPES`: the particles outside each event's jet, on a grid that is centred on it."""
    p4 = get_components(particles)
    jet_axes = np.column_stack([compute_rapidity(jet_p4), compute_phi(jet_p4)])
    tower_sums, tower_offsets, region_sums = _sum_outside_jet(
        get_offsets(particles), compute_pt(p4), compute_rapidity(p4), compute_phi(p4), jet_axes, float(radius)
    )
    count, pt, *weighted_sums = tower_sums.T.copy()
    mean_y, mean_abs_phi, mean_pt = weighted_sums / pt
    tower_features = {
        "present": np.ones(len(pt)),
        "ln_pt": np.log(pt),
        "y": mean_y,
        "abs_phi": mean_abs_phi,
        "ln_distance": np.log(mean_y**2 + mean_abs_phi**2) / 2,
        "ln_n": np.log(count),
        "dispersion": mean_pt / pt,
    }
    max_towers, _ = EVENT_SHAPES["tower_set"]
    summary_names = FEATURES["event_summary"]
    summary_columns = compute_safe_log(region_sums.reshape(-1, len(summary_names)), 1).T
    return {
        "tower_set": build_hardest_row_set(tower_features, FEATURES["tower_set"], pt, tower_offsets, max_towers),
        "event_summary": build_single_row_set(dict(zip(summary_names, summary_columns, strict=True)), summary_names),
    }
