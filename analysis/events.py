"""The event record that the selections read: visible particles, and the generator-level particles for tagging."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.kinematics import (
    IMPACT_PARAMETERS,
    build_lists,
    build_vectors,
    convert_to_cartesian,
    count_selected,
    get_flat_field,
    get_offsets,
    has_impact_parameters,
)
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak

MAX_PARTICLES = 50_000
MAX_ABS_ETA = 20
WEAK_B_HADRONS = (511, 521, 531, 541, 5122, 5132, 5232, 5332, 5142, 5242, 5342, 5442, 5512, 5522, 5532, 5554)
"""The PDG numbers of the weakly decaying B hadrons, which end a b quark's decay chain."""
TRUTH_IDS = (5, 6, 23, 24, 25, *WEAK_B_HADRONS)
"""The PDG numbers that `GenPart` keeps: b and top quarks, Z, W and Higgs bosons, and `WEAK_B_HADRONS`."""


def build_four_vectors(collection: ak.Array, *extra_fields: str) -> ak.Array:
    """Return lists of four-vectors, with `extra_fields`, from a NanoAOD-like collection with pt, eta, phi and mass.

    Entries without a finite, positive pT and a finite direction are dropped, because FastJet would turn them into
    jets that look valid. Raise `UserError` if an event has more than `MAX_PARTICLES` entries.
    """
    offsets = get_offsets(collection)
    max_count = np.diff(offsets).max(initial=0)
    if max_count > MAX_PARTICLES:
        raise UserError(f"an event has {max_count} particles, and the limit is {MAX_PARTICLES}")
    pt, eta, phi, mass = (get_flat_field(collection, name) for name in ("pt", "eta", "phi", "mass"))
    is_valid = (pt > 0) & np.isfinite(pt + phi + mass) & (np.abs(eta) < MAX_ABS_ETA)
    rows = slice(None) if is_valid.all() else is_valid  # a slice avoids copies
    p4 = convert_to_cartesian(pt[rows], eta[rows], phi[rows], mass[rows])
    extra_columns = {name: get_flat_field(collection, name)[rows] for name in extra_fields}
    return build_lists(build_vectors(p4, **extra_columns), count_selected(is_valid, offsets))


def build_events(candidates: ak.Array, truth: ak.Array) -> ak.Array:
    """Return events with the fields `particles` and `truth`, from particle-flow and generator-level collections.

    `particles` has `charge` and `pdgId` (0 if unknown), and the `IMPACT_PARAMETERS` if `candidates` has all of them.
    `truth` has `pdgId` and `status`.
    """
    if "pdgId" not in candidates.fields:
        candidates = ak.with_field(candidates, ak.zeros_like(candidates.charge), "pdgId")
    track_fields = IMPACT_PARAMETERS if has_impact_parameters(candidates) else ()
    fields = {
        "particles": build_four_vectors(candidates, "charge", "pdgId", *track_fields),
        "truth": build_four_vectors(truth, "pdgId", "status"),
    }
    return ak.zip(fields, depth_limit=1)


def has_pdg_id(particles: ak.Array, ids: tuple[int, ...]) -> ak.Array:
    """Return a mask of the particles whose absolute PDG number is in `ids`."""
    is_match = np.isin(np.abs(get_flat_field(particles, "pdgId")), ids)
    return build_lists(is_match, np.diff(get_offsets(particles)))


def select_b_hadrons(truth: ak.Array, min_pt: float) -> ak.Array:
    """Return the weakly decaying B hadrons with a pT above `min_pt`."""
    return truth[has_pdg_id(truth, WEAK_B_HADRONS) & (truth.pt > min_pt)]
