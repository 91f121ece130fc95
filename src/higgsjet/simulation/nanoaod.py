"""NanoAOD's jets, leptons and missing pT, computed directly from a simulated event's particles.

The b-tag branches are simple substitutes for CMS's networks. They use the tracks' impact parameters, and no truth.
"""

from typing import NamedTuple

import awkward as ak
import numpy as np

from higgsjet.analysis.events import build_four_vectors
from higgsjet.analysis.features.missing_pt import compute_met, compute_missing_pt_noise
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import (
    compute_eta,
    compute_mass,
    compute_phi,
    compute_pt,
    get_components,
    get_parent_indices,
    wrap_angle,
)
from higgsjet.analysis.particle_data import ELECTRON, MUON
from higgsjet.analysis.substructure.declustering import SoftDropSettings, apply_soft_drop, decluster_jets
from higgsjet.analysis.substructure.measure import compute_substructure


class JetDefinition(NamedTuple):
    """The parameters of anti-kT clustering, with `min_pt` in GeV."""

    radius: float
    min_pt: float


class LeptonCuts(NamedTuple):
    """The acceptance and isolation that a lepton needs to be stored."""

    max_eta: float
    isolation_radius: float
    max_isolation: float
    """The limit on the pT of the other particles within `isolation_radius`, divided by that of the lepton."""


# These are the jets that CMS stores.
AK8_JETS = JetDefinition(radius=0.8, min_pt=170.0)
AK4_JETS = JetDefinition(radius=0.4, min_pt=15.0)
SUBJETS = JetDefinition(radius=0.2, min_pt=10.0)
"""The subjets of an AK8 jet that represent its b quarks."""
TIGHT_JET_ID = 6
TIGHT_ELECTRON_ID = 4

MIN_LEPTON_PT_GEV = 5.0
LEPTON_CUTS = {
    ELECTRON: LeptonCuts(max_eta=2.5, isolation_radius=0.3, max_isolation=0.15),
    MUON: LeptonCuts(max_eta=2.4, isolation_radius=0.4, max_isolation=0.4),
}

MAX_TRACK_DELTA_R = 0.3
MIN_TRACK_PT_GEV = 1.0
MAX_TRACK_D0_CM = 0.1
"""Tracks with a larger |d0| are mostly from strange hadrons."""
HALF_DISPLACED_SIGNIFICANCE = 3.0
"""The significance of d0 at which a track counts as half a displaced one."""
HALF_SCORE_TRACK_COUNT = 3.0
"""The number of displaced tracks that gives a b-tag score of ½."""

STORED_TYPES_BY_KIND = {"f": np.float32, "i": np.int32, "b": np.bool_}


def _build_collection(counts: np.ndarray, **fields: np.ndarray | ak.Array | float) -> ak.Array:
    """Return lists of `counts` records, with floats and integers in 32 bits. A field is flat, or one value for all."""
    columns: dict[str, np.ndarray] = {}
    for name, values in fields.items():
        column = np.broadcast_to(np.asarray(values), counts.sum())
        columns[name] = column.astype(STORED_TYPES_BY_KIND[column.dtype.kind])
    return ak.unflatten(ak.zip(columns), counts)


def _count_items(lists: ak.Array) -> np.ndarray:
    return ak.to_numpy(ak.num(lists, axis=1))


def _compute_kinematics(p4: np.ndarray) -> dict[str, np.ndarray]:
    return {"pt": compute_pt(p4), "eta": compute_eta(p4), "phi": compute_phi(p4), "mass": compute_mass(p4)}


def compute_delta_r(first: ak.Array, second: ak.Array) -> ak.Array:
    """Return the distance in η and φ between records that have the fields `eta` and `phi`."""
    return np.hypot(first.eta - second.eta, wrap_angle(first.phi - second.phi))


def _compute_b_scores(axes: ak.Array, tracks: ak.Array) -> ak.Array:
    """Return n² / (n² + n₀²) for each axis, where n counts the displaced tracks that are nearest to that axis."""
    track, axis = ak.unzip(ak.cartesian([tracks, axes[["eta", "phi"]]], nested=True))
    distance = compute_delta_r(track, axis)
    is_assigned = (distance <= ak.min(distance, axis=2, mask_identity=False)) & (distance < MAX_TRACK_DELTA_R)
    # A decay in flight puts the track's closest approach to the beam on the side of the axis.
    significance = track.d0 / track.d0Err * np.sign(np.sin(axis.phi - track.phi))
    track_weight = is_assigned * (1 + np.tanh(significance - HALF_DISPLACED_SIGNIFICANCE)) / 2
    # The row of zeros gives an event without tracks a sum for each axis too.
    zero_row = ak.zeros_like(axes.eta)[:, None]
    displaced_count = ak.sum(ak.concatenate([track_weight, zero_row], axis=1), axis=1)
    return displaced_count**2 / (displaced_count**2 + HALF_SCORE_TRACK_COUNT**2)


def _build_constant_jet_fields(radius: float) -> dict[str, float]:
    return {"rawFactor": 0.0, "area": np.pi * radius**2, "jetId": TIGHT_JET_ID}


def _build_soft_drop_subjets(constituents: ak.Array, jet_counts: np.ndarray) -> tuple[ak.Array, np.ndarray]:
    """Return the `SubJet` collection, and the (2, jets) indices of each jet's harder and softer subjet in its event.

    A jet that soft drop reduces to one particle has one subjet, and a second index of -1.
    """
    groomed = apply_soft_drop(constituents, decluster_jets(constituents), SoftDropSettings(), AK8_JETS.radius)
    jet_indices = get_parent_indices(groomed)
    has_two_subjets = _count_items(groomed) > 1
    is_in_softer = (decluster_jets(groomed).splitting_indices == 0) & has_two_subjets[jet_indices]
    subjet_offsets = np.concatenate([[0], np.cumsum(1 + has_two_subjets)])
    subjet_indices = subjet_offsets[jet_indices] + is_in_softer
    p4 = np.array([np.bincount(subjet_indices, component) for component in get_components(groomed)], float)
    event_offsets = subjet_offsets[np.concatenate([[0], np.cumsum(jet_counts)])]
    subjets = _build_collection(np.diff(event_offsets), **_compute_kinematics(p4), rawFactor=0.0)
    harder_indices = subjet_offsets[:-1] - np.repeat(event_offsets[:-1], jet_counts)
    return subjets, np.array([harder_indices, np.where(has_two_subjets, harder_indices + 1, -1)])


def _build_fat_jets(particles: ak.Array, tracks: ak.Array) -> dict[str, ak.Array]:
    """Return `FatJet` and `SubJet`. The double-b score is the geometric mean of the two leading `SUBJETS`' scores."""
    jets = cluster_anti_kt(particles, *AK8_JETS)
    jet_counts = _count_items(jets)
    constituents = ak.flatten(jets.constituents)
    substructure = compute_substructure(constituents, AK8_JETS.radius, SoftDropSettings())
    subjets = cluster_anti_kt(constituents, *SUBJETS)
    leading_subjets = _build_collection(_count_items(subjets), **_compute_kinematics(get_components(subjets)))[:, :2]
    event_indices = np.repeat(np.arange(len(jet_counts)), jet_counts)
    subjet_scores = _compute_b_scores(leading_subjets, tracks[event_indices])
    has_two_subjets = _count_items(subjet_scores) == 2
    soft_drop_subjets, subjet_indices = _build_soft_drop_subjets(constituents, jet_counts)
    fat_jets = _build_collection(
        jet_counts,
        **{name: substructure[name] for name in ("pt", "eta", "phi", "mass", "tau1", "tau2")},
        msoftdrop=substructure.msd,
        n2b1=np.nan_to_num(ak.to_numpy(substructure.n2), nan=-1),
        btagDDBvLV2=np.sqrt(ak.prod(subjet_scores, axis=1)) * has_two_subjets,
        subJetIdx1=subjet_indices[0],
        subJetIdx2=subjet_indices[1],
        **_build_constant_jet_fields(AK8_JETS.radius),
    )
    return {"FatJet": fat_jets, "SubJet": soft_drop_subjets}


def _build_jets(particles: ak.Array, tracks: ak.Array) -> ak.Array:
    """Return the `Jet` collection."""
    jets = cluster_anti_kt(particles, *AK4_JETS)
    jet_counts = _count_items(jets)
    kinematics = _compute_kinematics(get_components(jets))
    scores = _compute_b_scores(_build_collection(jet_counts, **kinematics), tracks)
    constant_fields = _build_constant_jet_fields(AK4_JETS.radius)
    return _build_collection(jet_counts, **kinematics, btagDeepFlavB=ak.flatten(scores), **constant_fields)


def _select_leptons(candidates: ak.Array, pdg_id: int) -> tuple[ak.Array, ak.Array]:
    """Return the isolated leptons of one flavour in descending pT, and their relative isolations."""
    cuts = LEPTON_CUTS[pdg_id]
    candidates = candidates[["pt", "eta", "phi", "mass", "charge", "pdgId"]]
    is_in_acceptance = (candidates.pt > MIN_LEPTON_PT_GEV) & (abs(candidates.eta) < cuts.max_eta)
    leptons = candidates[(abs(candidates.pdgId) == pdg_id) & is_in_acceptance]
    leptons = leptons[ak.argsort(leptons.pt, ascending=False)]
    lepton, neighbour = ak.unzip(ak.cartesian([leptons, candidates], nested=True))
    cone_pt = ak.sum(neighbour.pt * (compute_delta_r(lepton, neighbour) < cuts.isolation_radius), axis=2)
    isolation = cone_pt / leptons.pt - 1  # the cone includes the lepton itself
    is_isolated = isolation < cuts.max_isolation
    return leptons[is_isolated], isolation[is_isolated]


def _build_lepton_collection(leptons: ak.Array, **extra_fields: ak.Array | float) -> ak.Array:
    flat_fields = {name: ak.flatten(leptons[name]) for name in leptons.fields}
    return _build_collection(_count_items(leptons), **flat_fields, **extra_fields)


def add_nanoaod_collections(events: ak.Array, smear_met: bool = True) -> ak.Array:
    """Return `events` with `FatJet`, `SubJet`, `Jet`, `Muon`, `Electron`, an empty `Tau` and `MET` added.

    They need `PFCands` with impact parameters. Each event's new branches depend only on its own particles.
    `smear_met` gives the missing pT a detector's resolution, so it must be false for particles from a detector.
    """
    candidates = events.PFCands
    particles = build_four_vectors(candidates, "charge", "pdgId")
    is_track = (candidates.d0Err > 0) & (candidates.pt > MIN_TRACK_PT_GEV) & (abs(candidates.d0) < MAX_TRACK_D0_CM)
    tracks = ak.to_packed(candidates[["eta", "phi", "d0", "d0Err"]][is_track])
    muons, muon_isolation = _select_leptons(candidates, MUON)
    electrons, _ = _select_leptons(candidates, ELECTRON)
    tau_fields = dict.fromkeys(("pt", "eta", "phi", "mass", "rawIso"), 0.0)
    new_branches = {
        **_build_fat_jets(particles, tracks),
        "Jet": _build_jets(particles, tracks),
        "Muon": _build_lepton_collection(muons, looseId=True, pfRelIso04_all=ak.flatten(muon_isolation)),
        "Electron": _build_lepton_collection(electrons, cutBased=TIGHT_ELECTRON_ID),
        "Tau": _build_collection(np.zeros(len(events), int), **tau_fields, charge=0, idDeepTau2017v2p1VSjet=0),
        **compute_met(candidates, compute_missing_pt_noise(candidates) if smear_met else 0),
    }
    return ak.Array({name: events[name] for name in events.fields} | new_branches)
