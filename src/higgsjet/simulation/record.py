"""The conversion of a generator's event record into the collections of the event format."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from higgsjet.analysis.events import TRUTH_IDS
from higgsjet.analysis.jets.truth import LAST_COPY
from higgsjet.analysis.kinematics import (
    CM_PER_MM,
    compute_eta,
    compute_phi,
    compute_pt,
    count_selected,
    get_flat_field,
    get_offsets,
)
from higgsjet.analysis.particle_data import B_QUARK, PHOTON
from higgsjet.lazy_imports import ak, pythia8
from higgsjet.simulation.settings import Tracker
from higgsjet.simulation.tracker import compute_impact_parameters

VERTEX_FIELDS = ("vx", "vy", "vz")
# HepMC's status codes.
FINAL_STATUS = 1
DECAYED_STATUS = 2
HADRONISATION_STATUS_GROUP = 8
"""The tens digit of Pythia's status codes of the hadrons that hadronisation produces."""
MAX_ELEMENTARY_PDG_ID = 100
NO_MOTHER_INDEX = -1


class EventRecord(NamedTuple):
    """Every particle of consecutive events from any generator, in flat arrays."""

    offsets: np.ndarray
    """The index at which each event starts, followed by the total number of particles."""
    pdg_id: np.ndarray
    status: np.ndarray
    """The status code, as in HepMC."""
    p3: np.ndarray
    """The momenta in GeV, with shape (3, n)."""
    mass: np.ndarray
    is_last_copy: np.ndarray
    """This only needs to be correct for `TRUTH_IDS`."""
    vertex: np.ndarray | None = None
    """The production vertices in mm from the collision, with shape (3, n). Impact parameters need them."""


def read_pythia_record(particles: ak.Array) -> EventRecord:
    """Return the record of the `prt` field of a `Pythia.nextBatch`."""
    offsets = get_offsets(particles)
    pdg_id = get_flat_field(particles, "id")
    pythia_status = get_flat_field(particles, "status")
    intermediate_status = np.where(np.abs(pdg_id) > MAX_ELEMENTARY_PDG_ID, DECAYED_STATUS, -pythia_status)
    daughter_index = get_flat_field(particles, "daughter1") + np.repeat(offsets[:-1], np.diff(offsets))
    is_hadronised = np.abs(pythia_status[daughter_index]) // 10 == HADRONISATION_STATUS_GROUP
    vertices = ak.flatten(particles.vProd)  # missing for a particle that comes from the collision itself
    return EventRecord(
        offsets=offsets,
        pdg_id=pdg_id,
        status=np.where(pythia_status > 0, FINAL_STATUS, intermediate_status),
        p3=np.stack([get_flat_field(particles.p, name) for name in ("px", "py", "pz")]),
        mass=get_flat_field(particles, "m"),
        is_last_copy=np.where(np.abs(pdg_id) == B_QUARK, is_hadronised, pdg_id[daughter_index] != pdg_id),
        vertex=np.stack([ak.to_numpy(ak.fill_none(vertices[name], 0)) for name in ("px", "py", "pz")]),
    )


def _is_visible(particle_data: pythia8.ParticleData, pdg_id: int) -> bool:
    """Return false for neutrinos, for any dark particle, and for a species that `particle_data` does not have."""
    if pdg_id == PHOTON:
        return True
    return bool(particle_data.chargeType(pdg_id) or particle_data.colType(pdg_id) or particle_data.isHadron(pdg_id))


def _select_candidates(
    record: EventRecord, pt: np.ndarray, particle_data: pythia8.ParticleData, max_eta: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the visible final particles within `max_eta`, and the charges of those particles."""
    is_accepted = (record.status == FINAL_STATUS) & (np.abs(record.p3[2]) < pt * np.sinh(max_eta))
    species, species_index = np.unique(record.pdg_id[is_accepted], return_inverse=True)
    is_visible = np.array([_is_visible(particle_data, int(pdg_id)) for pdg_id in species], bool)[species_index]
    charge = np.array([particle_data.charge(int(pdg_id)) for pdg_id in species], int)[species_index]
    mask = np.zeros_like(is_accepted)
    mask[is_accepted] = is_visible
    return mask, charge[is_visible]


def _build_collection(record: EventRecord, pt: np.ndarray, mask: np.ndarray, **fields: np.ndarray) -> ak.Array:
    """Return each event's particles that `mask` selects, in 32 bits. `fields` have values for only those."""
    p3 = record.p3[:, mask]
    kinematics = {"pt": pt[mask], "eta": compute_eta(p3), "phi": compute_phi(p3), "mass": record.mass[mask]}
    columns = {name: values.astype(np.float32) for name, values in kinematics.items()}
    for name, values in {**fields, "pdgId": record.pdg_id[mask]}.items():
        columns[name] = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    return ak.unflatten(ak.zip(columns), count_selected(mask, record.offsets))


def build_collections(
    record: EventRecord,
    particle_data: pythia8.ParticleData,
    max_eta: float,
    tracker: Tracker | None = None,
    vertices: bool = False,
) -> dict[str, ak.Array]:
    """Return `PFCands`, the visible final state, and `GenPart`: bosons, b and top quarks and weakly decaying B hadrons.

    If the record has vertices, `tracker`, or else the default one, measures the tracks' impact parameters.
    `vertices` stores the vertices too, in cm, with zeros for a record that has none.
    """
    pt = compute_pt(record.p3)
    is_candidate, charge = _select_candidates(record, pt, particle_data, max_eta)
    candidate_fields = {"charge": charge}
    candidate_p3 = record.p3[:, is_candidate]
    if record.vertex is None:
        vertex_cm = 0 * candidate_p3
    else:
        vertex_cm = CM_PER_MM * record.vertex[:, is_candidate]
        candidate_fields |= compute_impact_parameters(candidate_p3, vertex_cm, charge, tracker or Tracker())
    if vertices:
        candidate_fields |= dict(zip(VERTEX_FIELDS, vertex_cm, strict=True))

    is_truth = np.isin(np.abs(record.pdg_id), TRUTH_IDS) & record.is_last_copy & (pt > 0)
    truth_fields = {
        "status": record.status[is_truth],
        "statusFlags": np.full(is_truth.sum(), LAST_COPY),
        "genPartIdxMother": np.full(is_truth.sum(), NO_MOTHER_INDEX),
    }
    return {
        "PFCands": _build_collection(record, pt, is_candidate, **candidate_fields),
        "GenPart": _build_collection(record, pt, is_truth, **truth_fields),
    }
