"""The tagger inputs of a candidate, for any selection."""

from __future__ import annotations

from collections.abc import Set

import numpy as np
from pydantic import Field

from higgsjet.analysis.features import point_sets, raw_constituents, scale_free
from higgsjet.analysis.features.jetclass import CONSTITUENTS
from higgsjet.analysis.features.missing_pt import smear_recoil
from higgsjet.analysis.features.point_sets import EVENT_SHAPES, JET_SHAPES, build_event_sets, build_jet_sets
from higgsjet.analysis.features.raw_constituents import RAW_SHAPES, build_raw_sets
from higgsjet.analysis.features.scale_free import (
    KINEMATIC_SHAPES,
    MISSING_SHAPES,
    TRACK_SHAPES,
    build_missing_pt_set,
    build_scale_free_sets,
)
from higgsjet.analysis.images import Shape, build_event_images, build_lund_images
from higgsjet.analysis.kinematics import compute_delta_r, get_components, get_offsets, sum_momenta
from higgsjet.analysis.substructure.prongs import compute_color_rings
from higgsjet.lazy_imports import ak
from higgsjet.settings import Range, Settings

LUND_IMAGES = ("lund_image", "perturbative_lund_image")
FULL_EVENT_TENSORS = ("event_image", *EVENT_SHAPES, *MISSING_SHAPES)
"""The tensors that are unavailable for a file with only the particles inside jets."""
NAMED_FEATURES = point_sets.FEATURES | scale_free.FEATURES | raw_constituents.FEATURES
"""The names of each set's features, in the order of its columns."""
REGRESSED_MASS = "regressed_mass"
"""The column with the mass that a network has corrected."""


class LundPlane(Settings):
    pixels: int = Field(25, ge=12, le=128)
    """Pixels along each side of the Lund image."""
    ln_inverse_delta: Range = (-0.25, 6.75)
    """The image's range in ln(1/Δ)."""
    ln_kt: Range = (-4.5, 5.5)
    """The image's range in ln(kt/GeV)."""
    perturbative_ln_kt: float = 0.0
    """The perturbative Lund image has only the splittings above this ln(kt/GeV)."""

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shapes of the tensors that every selection provides."""
        images: dict[str, Shape] = dict.fromkeys(LUND_IMAGES, (self.pixels, self.pixels, 1))
        return images | JET_SHAPES | EVENT_SHAPES | KINEMATIC_SHAPES | TRACK_SHAPES | MISSING_SHAPES | RAW_SHAPES

    @property
    def extents(self) -> dict[str, tuple[Range, Range]]:
        """The ranges that the rows and the columns of each Lund image span."""
        return dict.fromkeys(LUND_IMAGES, (self.ln_kt, self.ln_inverse_delta))


def build_tagger_inputs(
    jets: ak.Array, substructure: ak.Array, lund_plane: LundPlane, requested_inputs: Set[str]
) -> dict[str, ak.Array]:
    """Return the tagger inputs that depend only on the jet. Tensors that are not in `requested_inputs` may be omitted.

    `jets` has the fields `constituents`, `pair` with the two prongs, and `rest` with the other subjets.
    """
    a_p4 = get_components(jets.pair[:, 0])
    b_p4 = get_components(jets.pair[:, 1])
    columns = {
        "delta_r_bb": compute_delta_r(a_p4, b_p4),
        "color_ring": compute_color_rings(a_p4, b_p4, jets.rest),
        CONSTITUENTS: jets.constituents,
    }
    for name in LUND_IMAGES:
        if name not in requested_inputs:
            continue
        delta = substructure.lund_delta
        kt = substructure.lund_kt
        if name == "perturbative_lund_image":
            is_perturbative = kt > np.exp(lund_plane.perturbative_ln_kt)
            delta = delta[is_perturbative]
            kt = kt[is_perturbative]
        columns[name] = build_lund_images(delta, kt, lund_plane.ln_inverse_delta, lund_plane.ln_kt, lund_plane.pixels)
    if not requested_inputs.isdisjoint(JET_SHAPES):
        columns |= build_jet_sets(jets.constituents, substructure, a_p4, b_p4)
    if not requested_inputs.isdisjoint(KINEMATIC_SHAPES | TRACK_SHAPES):
        columns |= build_scale_free_sets(jets.constituents, substructure)
    if not requested_inputs.isdisjoint(RAW_SHAPES):
        columns |= build_raw_sets(jets.constituents)
    return columns


def build_surrounding_sets(
    particles: ak.Array, constituents: ak.Array, radius: float, requested_inputs: Set[str]
) -> dict[str, ak.Array]:
    """Return the sets of the event around each jet, without missing-pT noise, if any of them is requested."""
    if requested_inputs.isdisjoint(EVENT_SHAPES | MISSING_SHAPES):
        return {}
    jet_p4 = sum_momenta(get_components(constituents), get_offsets(constituents))
    return build_event_sets(particles, jet_p4, radius) | build_missing_pt_set(particles, jet_p4)


def compute_event_tensors(
    particles: ak.Array,
    constituents: ak.Array,
    missing_pt_noise: np.ndarray,
    radius: float,
    max_eta: float,
    pixels_per_side: int,
    requested_inputs: Set[str],
) -> dict[str, ak.Array]:
    """Return the requested tensors of `FULL_EVENT_TENSORS`, which all show the same `missing_pt_noise`."""
    if requested_inputs.isdisjoint(FULL_EVENT_TENSORS):
        return {}
    jet_p4 = sum_momenta(get_components(constituents), get_offsets(constituents))
    smeared_particles = smear_recoil(particles, jet_p4, missing_pt_noise)
    tensors = {}
    if "event_image" in requested_inputs:
        tensors["event_image"] = build_event_images(smeared_particles, max_eta, pixels_per_side)
    if not requested_inputs.isdisjoint(EVENT_SHAPES | MISSING_SHAPES):
        tensors |= build_event_sets(smeared_particles, jet_p4, radius)
        tensors |= build_missing_pt_set(particles, jet_p4, missing_pt_noise)
    return tensors
