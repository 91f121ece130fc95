"""The translation of the trees that Delphes writes, with a card that stores the particle-flow candidates."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from higgsjet.analysis.events import TRUTH_IDS
from higgsjet.analysis.jets.truth import LAST_COPY
from higgsjet.analysis.kinematics import CM_PER_MM, IMPACT_PARAMETERS, build_lists, get_offsets, get_parent_indices
from higgsjet.analysis.particle_data import get_masses
from higgsjet.lazy_imports import ak
from higgsjet.processors.layouts.base import EXTERNAL_JET_PREFIX, KINEMATIC_FIELDS
from higgsjet.processors.layouts.translation import (
    BranchFactory,
    EventSlice,
    Translation,
    convert_impact_parameters,
    copy_column,
    define_collection,
)

PUPPI_COLLECTION = "ParticleFlowCandidate"
TRACK_COLLECTION = "EFlowTrack"
TOWER_PDG_IDS = {"EFlowPhoton": 22, "EFlowNeutralHadron": 130}
MEMBERS_BY_FIELD = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": "Mass", "charge": "Charge", "pdgId": "PID"}
"""The Delphes member for each NanoAOD field."""
IMPACT_PARAMETER_MEMBERS = ("D0", "DZ", "ErrorD0", "ErrorDZ")
KINEMATIC_MEMBERS = {field: MEMBERS_BY_FIELD[field] for field in KINEMATIC_FIELDS}
LEPTON_AND_PHOTON_MEMBERS = {field: MEMBERS_BY_FIELD[field] for field in ("pt", "eta", "phi", "charge")}
COPIED_COLLECTIONS = {
    "Jet": KINEMATIC_MEMBERS | {"btag": "BTag", "tautag": "TauTag"},
    "Electron": LEPTON_AND_PHOTON_MEMBERS,
    "Muon": LEPTON_AND_PHOTON_MEMBERS,
    "Photon": LEPTON_AND_PHOTON_MEMBERS,
}
ZERO_BRANCHES = {
    "Electron_mass": "Electron.PT",
    "Muon_mass": "Muon.PT",
    "Photon_mass": "Photon.PT",
    "Photon_charge": "Photon.PT",
}
"""Branches that Delphes omits and coffea's vectors need, each with a column that has its shape."""
MAX_VERTEX_WEIGHT_PT = 20.0
"""The pT in GeV at which a track's weight in the vertex estimate is capped, since it may come from a B hadron."""


def _flatten_to_numpy(lists: ak.Array) -> np.ndarray:
    return ak.to_numpy(ak.flatten(lists))


def _define_zero_branch(shape_column: str) -> BranchFactory:
    return lambda rows: ak.zeros_like(rows[shape_column])


def estimate_collision_z(z: ak.Array, weights: ak.Array) -> np.ndarray:
    """Return each event's weighted median of `z`, or 0 if it has no weight.

    Delphes measures a track's z from the centre of the detector, and not from the vertex.
    """
    offsets = get_offsets(z)
    flat_z = _flatten_to_numpy(z)
    order = np.lexsort((flat_z, get_parent_indices(z)))
    cumulative_weights = np.concatenate([[0], np.cumsum(_flatten_to_numpy(weights)[order], dtype=float)])
    weight_at_start = cumulative_weights[offsets[:-1]]
    weight_at_end = cumulative_weights[offsets[1:]]
    median_indices = np.searchsorted(cumulative_weights, (weight_at_start + weight_at_end) / 2) - 1
    return np.where(weight_at_end > weight_at_start, np.append(flat_z[order], 0)[median_indices], 0)


def _build_truth(rows: EventSlice) -> ak.Array:
    """Return the last copies of the heavy particles and the B hadrons of the hard collision."""
    pdg_id_lists = rows["Particle.PID"]
    pdg_ids = _flatten_to_numpy(pdg_id_lists)
    local_mother_indices = _flatten_to_numpy(rows["Particle.M1"])
    offsets = get_offsets(pdg_id_lists)
    event_indices = get_parent_indices(pdg_id_lists)
    is_selected = np.isin(abs(pdg_ids), TRUTH_IDS) & (_flatten_to_numpy(rows["Particle.IsPU"]) == 0)

    has_mother = (local_mother_indices >= 0) & (local_mother_indices < np.diff(offsets)[event_indices])
    child_indices = np.flatnonzero(is_selected & has_mother)
    mother_indices = offsets[event_indices[child_indices]] + local_mother_indices[child_indices]
    is_earlier_copy = (abs(pdg_ids[mother_indices]) == abs(pdg_ids[child_indices])) & (mother_indices != child_indices)
    is_selected[mother_indices[is_earlier_copy]] = False

    members = KINEMATIC_MEMBERS | {"pdgId": "PID", "status": "Status"}
    fields = {field: _flatten_to_numpy(rows[f"Particle.{member}"])[is_selected] for field, member in members.items()}
    fields["statusFlags"] = np.full(is_selected.sum(), LAST_COPY, np.int32)
    return build_lists(ak.Array(fields), np.bincount(event_indices[is_selected], minlength=len(rows)))


def _build_tower_fields(rows: EventSlice, collection: str) -> dict[str, ak.Array]:
    """Return the candidate fields of a collection of calorimeter towers, as massless neutral particles."""
    pt, eta, phi = rows.read_columns([f"{collection}.{member}" for member in ("ET", "Eta", "Phi")])
    zeros = ak.zeros_like(pt)
    charges = ak.zeros_like(pt, dtype=np.int32)
    pdg_ids = charges + TOWER_PDG_IDS[collection]
    fields = {"pt": pt, "eta": eta, "phi": phi, "mass": zeros, "charge": charges, "pdgId": pdg_ids}
    return fields | convert_impact_parameters(zeros, zeros, zeros, zeros)


class Delphes(Translation):
    """Delphes's tree. Its particles are the PUPPI candidates if it has them, or else the tracks and the towers."""

    name = "Delphes"
    signature = ("Event_size",)
    is_full_event = True

    def define_branches(self) -> dict[str, BranchFactory]:
        has_puppi = self.has_source_columns(f"{PUPPI_COLLECTION}.PT")
        self.charged_collection = PUPPI_COLLECTION if has_puppi else TRACK_COLLECTION
        self.large_jet_collection = self._find_large_jet_collection()
        factories = self._define_object_branches()
        if self.has_source_columns("Event.Weight"):
            factories["genWeight"] = lambda rows: rows["Event.Weight"][:, 0]
        if self.has_source_columns("MissingET.MET"):
            factories["MET_pt"] = lambda rows: rows["MissingET.MET"][:, 0]
            factories["MET_phi"] = lambda rows: rows["MissingET.Phi"][:, 0]
        if self.has_source_columns("Particle.PID"):
            factories |= define_collection(
                "GenPart_", _build_truth, (*KINEMATIC_FIELDS, "pdgId", "status", "statusFlags")
            )
        if has_puppi or self.has_source_columns(f"{TRACK_COLLECTION}.PT", *(f"{name}.ET" for name in TOWER_PDG_IDS)):
            factories |= self._define_candidate_branches()
        if self.large_jet_collection:
            jet_fields = (*KINEMATIC_FIELDS, "msoftdrop", "tau1", "tau2")
            factories |= define_collection(EXTERNAL_JET_PREFIX, self._build_large_jets, jet_fields)
        return factories

    def _find_large_jet_collection(self) -> str | None:
        """Return the name of the reconstructed large jets with substructure, preferring those from PUPPI."""
        columns = sorted(self.source.columns)
        names = [column.removesuffix(".Tau[5]") for column in columns if column.endswith(".Tau[5]")]
        large_jet_names = [name for name in names if not name.startswith("Gen") and ("Fat" in name or "AK8" in name)]
        return max(large_jet_names, key=lambda name: "PUPPI" in name.upper(), default=None)

    def _define_object_branches(self) -> dict[str, BranchFactory]:
        """Return the factories of the small jets, leptons and photons."""
        factories = {}
        for collection, members in COPIED_COLLECTIONS.items():
            for field, member in members.items():
                if self.has_source_columns(f"{collection}.{member}"):
                    factories[f"{collection}_{field}"] = copy_column(f"{collection}.{member}")
        for branch, shape_column in ZERO_BRANCHES.items():
            if self.has_source_columns(shape_column):
                factories[branch] = _define_zero_branch(shape_column)
        return factories

    def _define_candidate_branches(self) -> dict[str, BranchFactory]:
        if not self._has_impact_parameters:
            return define_collection("PFCands_", self._build_candidates, MEMBERS_BY_FIELD)
        return {
            "PV_z": lambda rows: CM_PER_MM * rows.compute_once(self._estimate_vertex_z),
            **define_collection("PFCands_", self._build_candidates, (*MEMBERS_BY_FIELD, *IMPACT_PARAMETERS)),
        }

    @cached_property
    def _has_impact_parameters(self) -> bool:
        """Whether they are smeared. The standard cards store exact values with zero uncertainty, which are unused."""
        column = f"{self.charged_collection}.ErrorD0"
        return self.has_source_columns(column) and bool(ak.any(self.first_rows[column] > 0))

    def _read_charged_members(self, rows: EventSlice, *members: str) -> list[ak.Array]:
        return rows.read_columns([f"{self.charged_collection}.{member}" for member in members])

    def _is_from_hard_collision(self, rows: EventSlice) -> ak.Array:
        """Return a mask without the tracks that the reconstruction assigns to pileup. `IsPU` is truth, and unused."""
        charges = rows[f"{self.charged_collection}.Charge"]
        flag_column = f"{self.charged_collection}.IsRecoPU"
        if not self.has_source_columns(flag_column):
            return ak.ones_like(charges, dtype=bool)
        return (rows[flag_column] == 0) | (charges == 0)

    def _estimate_vertex_z(self, rows: EventSlice) -> ak.Array:
        """Return the z of each event's primary vertex in mm."""
        pt, dz, d0_error = self._read_charged_members(rows, "PT", "DZ", "ErrorD0")
        is_usable = (d0_error > 0) & self._is_from_hard_collision(rows)
        return ak.Array(estimate_collision_z(dz, np.minimum(pt, MAX_VERTEX_WEIGHT_PT) ** 2 * is_usable))

    def _build_charged_fields(self, rows: EventSlice) -> dict[str, ak.Array]:
        """Return the candidate fields of `charged_collection`, without pileup."""
        collection = self.charged_collection
        fields = {
            field: rows[f"{collection}.{member}"] for field, member in MEMBERS_BY_FIELD.items() if field != "mass"
        }
        if self.has_source_columns(f"{collection}.Mass"):
            fields["mass"] = rows[f"{collection}.Mass"]
        else:  # Delphes stores a track's mass only from version 3.5
            masses = get_masses(_flatten_to_numpy(fields["pdgId"]))
            fields["mass"] = build_lists(masses, np.diff(get_offsets(fields["pdgId"])))
        if collection == PUPPI_COLLECTION and self.has_source_columns(f"{collection}.CtgTheta"):
            # `Eta` is the position at the calorimeter, and not the direction of the momentum.
            fields["eta"] = np.arcsinh(rows[f"{collection}.CtgTheta"])
        if self._has_impact_parameters:
            d0, dz, d0_error, dz_error = self._read_charged_members(rows, *IMPACT_PARAMETER_MEMBERS)
            fields |= convert_impact_parameters(d0, dz - rows.compute_once(self._estimate_vertex_z), d0_error, dz_error)
        is_hard = self._is_from_hard_collision(rows)
        return {field: values[is_hard] for field, values in fields.items()}

    def _build_candidates(self, rows: EventSlice) -> ak.Array:
        charged_fields = self._build_charged_fields(rows)
        collections = [charged_fields]
        if self.charged_collection == TRACK_COLLECTION:  # the PUPPI candidates already include the neutral particles
            collections += [_build_tower_fields(rows, name) for name in TOWER_PDG_IDS]
        candidates = {}
        for field in charged_fields:
            candidates[field] = ak.concatenate([collection[field] for collection in collections], axis=1)
        return ak.zip(candidates)

    def _build_large_jets(self, rows: EventSlice) -> ak.Array:
        collection = self.large_jet_collection
        groomed = rows[f"{collection}.SoftDroppedP4[5]"][:, :, 0]
        taus = rows[f"{collection}.Tau[5]"]
        mass_squared = groomed.fE**2 - groomed.fP.fX**2 - groomed.fP.fY**2 - groomed.fP.fZ**2
        fields = {field: rows[f"{collection}.{member}"] for field, member in KINEMATIC_MEMBERS.items()}
        fields |= {"msoftdrop": np.sqrt(np.maximum(mass_squared, 0)), "tau1": taus[:, :, 0], "tau2": taus[:, :, 1]}
        return ak.zip(fields)
