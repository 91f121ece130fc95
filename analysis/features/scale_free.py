"""A jet as sets of features without a mass scale or generator-level information, for the `mass-blind` tagger.

Momenta are fractions z of the jet's pT. Angles are in units of the groomed jet's opening angle, which is m_SD / pT at
small angles, and masses in units of m_SD. So the same jet at another mass or pT has the same features. They are also
invariant under rotation in φ and under reflection in η or φ.

Not every file has impact parameters, so the features that need them are in separate sets with the same rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from higgsjet.analysis.features.normalized_jets import (
    MAX_SUBJETS,
    MIN_SUBJET_Z,
    SLOTS_PER_JET,
    NormalizedJets,
    ParticleGroups,
)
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
    IMPACT_PARAMETERS,
    compute_phi,
    compute_pt,
    get_components,
    get_flat_field,
    get_parent_indices,
    has_impact_parameters,
)
from higgsjet.lazy_imports import ak

_EMISSION_NAMES = "ln_to_a ln_to_b ln_kt ln_color_ring"
_POSITION_NAMES = f"present ln_z sqrt_z along across off_axis to_beam ln_radius {_EMISSION_NAMES}"
_DIPOLE_NAMES = """present z_a z_b ln_z_softer ln_apart beam_cosine ln_mass_a ln_mass_b ln_mass_ab ln_mass_narrow
    ln_mass_middle ln_mass_wide ln_z_beyond_narrow ln_z_beyond_middle ln_z_beyond_wide ln_n_outside ln_n_between"""
_NAMES_BY_SET = {
    "blind_constituents": f"""{_POSITION_NAMES} charged lepton groomed ln_lund_delta ln_lund_z ln_to_harder
        ln_kt_to_harder ln_subjet_z ln_to_subjet""",
    "blind_subjets": f"{_POSITION_NAMES} ln_width ln_n dispersion charged_share lepton_share groomed_share",
    "blind_summary": f"""{_DIPOLE_NAMES} ln_mass ln_mass_2_subjets ln_mass_3_subjets abs_rapidity ln_n ln_n_charged
        ln_n_groomed lepton_share ln_n2 ln_tau21 ln_beta3""",
    "track_constituents": f"""present tracked displaced signed_d0 signed_dz ln_chi2 ln_offset subjet_displaced
        in_b_prong {_EMISSION_NAMES}""",
    "track_subjets": f"present ln_n_displaced ln_n_prompt displaced_share is_b_prong {_EMISSION_NAMES}",
    "track_summary": f"""{_DIPOLE_NAMES} ln_n_displaced_first ln_n_displaced_second ln_n_displaced_third
        displaced_share ln_displaced_spread""",
    "missing_summary": "present along ln_along ln_across",
}
FEATURES = {set_name: tuple(names.split()) for set_name, names in _NAMES_BY_SET.items()}
"""The names of each set's features, in the order of its columns. docs/mass-blind.md defines them."""
MAX_ROWS = {"constituents": 96, "subjets": MAX_SUBJETS, "summary": 1}


def _build_shapes(prefix: str) -> dict[str, Shape]:
    return {f"{prefix}_{kind}": (rows, len(FEATURES[f"{prefix}_{kind}"])) for kind, rows in MAX_ROWS.items()}


KINEMATIC_SHAPES = _build_shapes("blind")
TRACK_SHAPES = _build_shapes("track")
MISSING_SHAPES: dict[str, Shape] = {"missing_summary": (1, len(FEATURES["missing_summary"]))}

# These constants define the features, so changing one requires retraining every stored network.
DISTANCE_OFFSET = 0.02  # keeps the logarithm of a distance or a mass finite
FRACTION_OFFSET = 4e-4  # keeps the logarithm of a momentum fraction or a kt finite
TRACK_COUNT_OFFSET = 0.5
IMPACT_PARAMETER_OFFSET_CM = 0.002
CONE_RADII = {"narrow": 0.25, "middle": 0.5, "wide": 0.8}  # around each prong, in units of their separation
MAX_INNER_COLOR_RING = 1.5  # a particle with a larger colour ring is outside the dipole
DISPLACED_CHI2 = 12.0  # a track with this χ² to the collision point counts as half displaced
MAX_D0_CM = 0.2  # larger values come from the decays of strange hadrons
MIN_TRACK_Z = 0.002
MIN_SIGNED_DISTANCE = 1e-6  # nearer to its subjet's axis, a track's impact parameter has no sign
MISSING_PT_NOISE_FRACTION = 0.02  # a missing pT below this fraction of the jet's pT is lost in the noise


def _compute_emission_features(
    z: np.ndarray, position: np.ndarray, a_position: np.ndarray, b_position: np.ndarray
) -> Features:
    """Return the features that locate an emission relative to the two ends of a dipole."""
    distance_to_a = abs(position - a_position)
    distance_to_b = abs(position - b_position)
    separation = abs(a_position - b_position) + DISTANCE_OFFSET
    return {
        "ln_to_a": compute_safe_log(distance_to_a, DISTANCE_OFFSET),
        "ln_to_b": compute_safe_log(distance_to_b, DISTANCE_OFFSET),
        "ln_kt": compute_safe_log(z * np.minimum(distance_to_a, distance_to_b), FRACTION_OFFSET),
        "ln_color_ring": compute_safe_log((distance_to_a**2 + distance_to_b**2) / separation**2, DISTANCE_OFFSET),
    }


def _compute_position_features(
    jets: NormalizedJets, z: np.ndarray, position: np.ndarray, jet_indices: np.ndarray
) -> Features:
    """Return the features that constituents and subjets have in common."""
    rotated_position = position / jets.axis_direction[jet_indices]
    a_position = jets.prong_a.position[jet_indices]
    b_position = jets.prong_b.position[jet_indices]
    return {
        "present": np.ones(len(z)),  # distinguishes a row from padding
        "ln_z": compute_safe_log(z, FRACTION_OFFSET),
        "sqrt_z": np.sqrt(z),
        "along": np.arcsinh(rotated_position.real),
        "across": np.arcsinh(rotated_position.imag * jets.mirror_sign[jet_indices]),
        "off_axis": np.arcsinh(abs(rotated_position.imag)),
        "to_beam": np.arcsinh(abs(position.real)),
        "ln_radius": compute_safe_log(abs(position), DISTANCE_OFFSET),
        **_compute_emission_features(z, position, a_position, b_position),
    }


def _compute_dipole_features(jets: NormalizedJets, prong_a: ParticleGroups, prong_b: ParticleGroups) -> Features:
    """Return each jet's features of two prongs and of the radiation around them."""
    separation = abs(prong_a.position - prong_b.position) + DISTANCE_OFFSET
    distance_to_a = abs(jets.position - prong_a.position[jets.jet_indices]) / separation[jets.jet_indices]
    distance_to_b = abs(jets.position - prong_b.position[jets.jet_indices]) / separation[jets.jet_indices]
    distance_to_prong = np.minimum(distance_to_a, distance_to_b)
    is_outside = distance_to_a**2 + distance_to_b**2 > MAX_INNER_COLOR_RING
    features = {
        "present": np.ones(jets.jet_count),
        "z_a": prong_a.z,
        "z_b": prong_b.z,
        "ln_z_softer": compute_safe_log(np.minimum(prong_a.z, prong_b.z), FRACTION_OFFSET),
        "ln_apart": np.log(separation),
        "beam_cosine": abs((prong_a.position - prong_b.position).real) / separation,
        "ln_mass_a": compute_safe_log(prong_a.mass, DISTANCE_OFFSET),
        "ln_mass_b": compute_safe_log(prong_b.mass, DISTANCE_OFFSET),
        "ln_mass_ab": compute_safe_log(np.sqrt(prong_a.z * prong_b.z) * separation, DISTANCE_OFFSET),
        "ln_n_outside": compute_safe_log(jets.sum_by_jet(is_outside & (distance_to_prong > CONE_RADII["middle"])), 1),
        "ln_n_between": compute_safe_log(jets.sum_by_jet(~is_outside & (distance_to_prong > CONE_RADII["narrow"])), 1),
    }
    for name, radius in CONE_RADII.items():
        cones = jets.sum_constituents(distance_to_prong < radius)
        features[f"ln_mass_{name}"] = compute_safe_log(cones.mass, DISTANCE_OFFSET)
        features[f"ln_z_beyond_{name}"] = compute_safe_log(np.maximum(1 - cones.z, 0), FRACTION_OFFSET)
    return features


def _pack_sets(
    jets: NormalizedJets, prefix: str, constituent_features: Features, slot_features: Features, jet_features: Features
) -> dict[str, ak.Array]:
    """Return the three sets whose names start with `prefix`."""
    constituents_name, subjets_name, summary_name = (f"{prefix}_{kind}" for kind in MAX_ROWS)
    subjet_features = {name: values[jets.is_subjet] for name, values in slot_features.items()}
    subjet_offsets = np.concatenate([[0], np.cumsum(jets.get_subjet_table(jets.is_subjet).sum(axis=1))])
    return {
        constituents_name: build_hardest_row_set(
            constituent_features, FEATURES[constituents_name], jets.z, jets.offsets, MAX_ROWS["constituents"]
        ),
        subjets_name: build_hardest_row_set(
            subjet_features, FEATURES[subjets_name], jets.subjets.z[jets.is_subjet], subjet_offsets, MAX_SUBJETS
        ),
        summary_name: build_single_row_set(jet_features, FEATURES[summary_name]),
    }


def _build_kinematic_sets(jets: NormalizedJets, constituents: ak.Array, substructure: ak.Array) -> dict[str, ak.Array]:
    z = jets.z
    charged_mask = is_charged(constituents)
    lepton_mask = is_lepton(constituents)
    distance_to_harder = compute_distance_to_harder(
        jets.offsets, z, jets.position.real.copy(), jets.position.imag.copy()
    )
    lund_delta, lund_z = get_particle_splittings(substructure, jets.jet_indices, "delta", "z")
    parent_subjets = jets.subjets.take_groups(jets.slot_indices)
    is_in_subjet = jets.subjet_ranks < MAX_SUBJETS
    distance_to_subjet = np.where(is_in_subjet, abs(jets.position - parent_subjets.position), 1)
    constituent_features = _compute_position_features(jets, z, jets.position, jets.jet_indices) | {
        "charged": charged_mask,
        "lepton": lepton_mask,
        "groomed": jets.is_groomed,
        "ln_lund_delta": compute_safe_log(lund_delta / jets.angular_unit[jets.jet_indices], DISTANCE_OFFSET),
        "ln_lund_z": compute_safe_log(lund_z, FRACTION_OFFSET),
        "ln_to_harder": compute_safe_log(distance_to_harder, DISTANCE_OFFSET),
        "ln_kt_to_harder": compute_safe_log(z * distance_to_harder, FRACTION_OFFSET),
        "ln_subjet_z": compute_safe_log(parent_subjets.z * is_in_subjet, MIN_SUBJET_Z / 2),
        "ln_to_subjet": compute_safe_log(distance_to_subjet, DISTANCE_OFFSET),
    }

    subjets = jets.subjets
    subjet_z = np.where(subjets.z > 0, subjets.z, 1)  # avoids a division by zero in empty slots
    slot_features = _compute_position_features(jets, subjets.z, subjets.position, jets.slot_jet_indices) | {
        "ln_width": compute_safe_log(subjets.mass / subjet_z, DISTANCE_OFFSET),
        "ln_n": compute_safe_log(jets.sum_by_slot(np.ones(len(z))), 1),
        "dispersion": np.sqrt(jets.sum_by_slot(z**2)) / subjet_z,
        "charged_share": jets.sum_by_slot(z * charged_mask) / subjet_z,
        "lepton_share": np.sqrt(jets.sum_by_slot(z * lepton_mask) / subjet_z),
        "groomed_share": jets.sum_by_slot(z * jets.is_groomed) / subjet_z,
    }

    tau1, tau2, n2, beta3 = (np.asarray(substructure[name]) for name in ("tau1", "tau2", "n2", "beta3"))
    jet_features = _compute_dipole_features(jets, jets.prong_a, jets.prong_b) | {
        "ln_mass": compute_safe_log(jets.sum_constituents(z > 0).mass, DISTANCE_OFFSET),
        "ln_mass_2_subjets": compute_safe_log(jets.sum_constituents(jets.subjet_ranks < 2).mass, DISTANCE_OFFSET),
        "ln_mass_3_subjets": compute_safe_log(jets.sum_constituents(jets.subjet_ranks < 3).mass, DISTANCE_OFFSET),
        "abs_rapidity": abs(jets.rapidity),
        "ln_n": np.log(np.diff(jets.offsets)),
        "ln_n_charged": compute_safe_log(jets.sum_by_jet(charged_mask), 1),
        "ln_n_groomed": compute_safe_log(jets.sum_by_jet(jets.is_groomed), 1),
        "lepton_share": np.sqrt(jets.sum_by_jet(z * lepton_mask)),
        "ln_n2": compute_safe_log(n2, DISTANCE_OFFSET),
        "ln_tau21": compute_safe_log(tau2 / np.where(tau1 > 0, tau1, 1), DISTANCE_OFFSET),
        "ln_beta3": compute_safe_log(beta3 * np.sqrt(jets.angular_unit), DISTANCE_OFFSET),
    }
    return _pack_sets(jets, "blind", constituent_features, slot_features, jet_features)


def _compute_sign(distance: np.ndarray) -> np.ndarray:
    return np.where(abs(distance) > MIN_SIGNED_DISTANCE, np.sign(distance), 0)


def _compute_impact_parameter_features(jets: NormalizedJets, constituents: ak.Array) -> Features:
    """Return the features of each constituent's track. `displaced` is a weight from 0 (prompt) to 1."""
    parameters = np.array([get_flat_field(constituents, name) for name in IMPACT_PARAMETERS], float)
    d0, dz, d0_error, dz_error = parameters  # these are views, so they see the assignment below
    has_track = np.isfinite(parameters).all(axis=0) & (d0_error > 0) & (dz_error > 0)
    parameters[:, ~has_track] = np.array([0, 0, 1, 1])[:, None]
    chi2 = (d0 / d0_error) ** 2 + (dz / dz_error) ** 2
    # The sign is positive if the track crosses its subjet's axis downstream of the collision, as decay products do.
    vector_to_axis = jets.subjets.position[jets.slot_indices] - jets.position
    return {
        "tracked": has_track,
        "displaced": chi2**2 / (chi2**2 + DISPLACED_CHI2**2) * (abs(d0) < MAX_D0_CM) * (jets.z > MIN_TRACK_Z),
        "signed_d0": np.arcsinh(d0 / d0_error * _compute_sign(vector_to_axis.imag)),
        "signed_dz": np.arcsinh(dz / dz_error * _compute_sign(vector_to_axis.real)),
        "ln_chi2": compute_safe_log(chi2, 1),
        "ln_offset": compute_safe_log(np.hypot(d0, dz), IMPACT_PARAMETER_OFFSET_CM),
    }


class _RankedSlots(NamedTuple):
    """The slot indices of each jet's three most b-like subjets. With only one subjet, `second` equals `first`."""

    first: np.ndarray
    second: np.ndarray
    third: np.ndarray


def _rank_b_subjets(jets: NormalizedJets, displaced_counts: np.ndarray, displaced_z: np.ndarray) -> _RankedSlots:
    """Return the subjets with the most displaced tracks. A hard subjet needs fewer of them, and wins a tie."""
    scores = np.where(jets.is_subjet, displaced_counts + 2 * np.sqrt(displaced_z) + jets.subjets.z / 2, -1)
    order = np.argsort(-jets.get_subjet_table(scores), axis=1, kind="stable")
    first, second, third = (order[:, :3] + SLOTS_PER_JET * np.arange(jets.jet_count)[:, None]).T
    return _RankedSlots(first, np.where(jets.is_subjet[second], second, first), third)


def _build_track_sets(jets: NormalizedJets, constituents: ak.Array) -> dict[str, ak.Array]:
    track_features = _compute_impact_parameter_features(jets, constituents)
    displaced_weights = track_features["displaced"]
    displaced_counts = jets.sum_by_slot(displaced_weights)
    displaced_z = jets.sum_by_slot(displaced_weights * jets.z)
    subjet_displaced_counts = displaced_counts * jets.is_subjet

    # The b prongs are the two most b-like subjets. The harder one has the lower slot index.
    subjets = jets.subjets
    first, second, third = _rank_b_subjets(jets, displaced_counts, displaced_z)
    prong_a = subjets.take_groups(np.minimum(first, second))
    prong_b = subjets.take_groups(np.maximum(first, second))
    is_prong = np.isin(np.arange(len(subjets.z)), [first, second])

    constituent_features = track_features | {
        "present": np.ones(len(jets.z)),
        "subjet_displaced": compute_safe_log(subjet_displaced_counts[jets.slot_indices], TRACK_COUNT_OFFSET),
        "in_b_prong": is_prong[jets.slot_indices],
    }
    constituent_features |= _compute_emission_features(
        jets.z, jets.position, prong_a.position[jets.jet_indices], prong_b.position[jets.jet_indices]
    )

    prompt_weights = (track_features["tracked"] - displaced_weights) * (jets.z > MIN_TRACK_Z)
    slot_features = {
        "present": np.ones(len(subjets.z)),
        "ln_n_displaced": compute_safe_log(displaced_counts, TRACK_COUNT_OFFSET),
        "ln_n_prompt": compute_safe_log(jets.sum_by_slot(prompt_weights), TRACK_COUNT_OFFSET),
        "displaced_share": displaced_z / np.where(subjets.z > 0, subjets.z, 1),
        "is_b_prong": is_prong,
    }
    slot_features |= _compute_emission_features(
        subjets.z, subjets.position, prong_a.position[jets.slot_jet_indices], prong_b.position[jets.slot_jet_indices]
    )

    displaced_tracks = jets.sum_constituents(displaced_weights)
    displaced_spread = displaced_tracks.mass / (displaced_tracks.z + FRACTION_OFFSET)
    jet_features = _compute_dipole_features(jets, prong_a, prong_b) | {
        "ln_n_displaced_first": compute_safe_log(displaced_counts[first], TRACK_COUNT_OFFSET),
        "ln_n_displaced_second": compute_safe_log(displaced_counts[second] * (second != first), TRACK_COUNT_OFFSET),
        "ln_n_displaced_third": compute_safe_log(subjet_displaced_counts[third], TRACK_COUNT_OFFSET),
        "displaced_share": displaced_tracks.z,
        "ln_displaced_spread": compute_safe_log(displaced_spread, DISTANCE_OFFSET),
    }
    return _pack_sets(jets, "track", constituent_features, slot_features, jet_features)


def build_scale_free_sets(constituents: ak.Array, substructure: ak.Array) -> dict[str, ak.Array]:
    """Return the sets of `KINEMATIC_SHAPES`, and those of `TRACK_SHAPES` if the constituents have impact parameters.

    The jets' `substructure` must have the column `SPLITTING_INDICES`.
    """
    jets = NormalizedJets(constituents, substructure)
    sets = _build_kinematic_sets(jets, constituents, substructure)
    if has_impact_parameters(constituents):
        sets |= _build_track_sets(jets, constituents)
    return sets


def build_missing_pt_set(particles: ak.Array, jet_p4: np.ndarray, noise: np.ndarray | float = 0) -> dict[str, ak.Array]:
    """Return each event's missing pT as a fraction of its jet's pT. A neutrino in the jet lowers the jet's mass.

    `noise` is added to the missing pT, as px + i py in GeV.
    """
    p4 = get_components(particles)
    event_indices = get_parent_indices(particles)
    px = np.bincount(event_indices, p4[0], len(particles))
    py = np.bincount(event_indices, p4[1], len(particles))
    # The real part is along the jet, and the imaginary part across it.
    missing_fraction = (noise - (px + 1j * py)) * np.exp(-1j * compute_phi(jet_p4)) / compute_pt(jet_p4)
    features = {
        "present": np.ones(len(particles)),
        "along": np.arcsinh(missing_fraction.real / MISSING_PT_NOISE_FRACTION),
        "ln_along": compute_safe_log(missing_fraction.real.clip(0), 1),
        "ln_across": compute_safe_log(abs(missing_fraction.imag), MISSING_PT_NOISE_FRACTION),
    }
    return {"missing_summary": build_single_row_set(features, FEATURES["missing_summary"])}
