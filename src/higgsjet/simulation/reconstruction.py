"""The conversion of Delphes's output into branches of the event format."""

from collections.abc import Mapping

import awkward as ak
import numpy as np

from higgsjet.analysis.kinematics import IMPACT_PARAMETERS, UNMEASURED
from higgsjet.simulation.branches import PARTICLE_FIELDS
from higgsjet.simulation.nanoaod import AK8_JETS, add_nanoaod_collections, compute_delta_r
from higgsjet.simulation.settings import Detector

CANDIDATE_FIELDS = PARTICLE_FIELDS["PFCands"]
INTEGER_FIELDS = ("charge", "pdgId")
DELPHES_BRANCHES = (*(f"PFCands_{field}" for field in CANDIDATE_FIELDS), "PV_z", "Jet_eta", "Jet_phi", "Jet_btag")
"""The branches of Delphes's file that are used, where it has them."""
CM_PER_M = 100
DEFAULT_B_TAG_BIT = 1
MIN_SLOPE = 1e-9
"""A floor on |sinh η|, which avoids a division by zero."""


def correct_neutral_directions(candidates: ak.Array, vertex_z: ak.Array, radius: float, half_length: float) -> ak.Array:
    """Return `candidates` with the neutral ones pointing from the collision at `vertex_z`, as tracks do.

    Delphes points them from the detector's centre. `radius` and `half_length` are the calorimeter's, in m.
    """
    slope = np.sinh(candidates.eta)
    hit_radius = np.minimum(radius, half_length / np.maximum(abs(slope), MIN_SLOPE))  # in the barrel or an endcap
    eta = ak.where(candidates.charge == 0, np.arcsinh(slope - vertex_z / hit_radius), candidates.eta)
    pt = candidates.pt * np.cosh(candidates.eta) / np.cosh(eta)
    return ak.with_field(ak.with_field(candidates, eta, "eta"), pt, "pt")


def _build_candidates(delphes_branches: Mapping[str, ak.Array], detector: Detector) -> ak.Array:
    """Return `PFCands`. Impact parameters that the card does not write are marked as unmeasured."""
    defaults = dict.fromkeys(IMPACT_PARAMETERS, UNMEASURED)
    fields = {name: delphes_branches.get(f"PFCands_{name}", defaults.get(name)) for name in CANDIDATE_FIELDS}
    candidates = ak.zip(fields)
    if detector.calorimeter and "PV_z" in delphes_branches:
        vertex_z = delphes_branches["PV_z"] / CM_PER_M
        candidates = correct_neutral_directions(candidates, vertex_z, *detector.calorimeter)
    stored_fields = {
        name: ak.values_astype(candidates[name], np.int32 if name in INTEGER_FIELDS else np.float32)
        for name in CANDIDATE_FIELDS
    }
    return ak.to_packed(ak.zip(stored_fields))


def _count_b_tags(fat_jets: ak.Array, delphes_branches: Mapping[str, ak.Array]) -> ak.Array:
    """Return the number of Delphes's b-tagged jets within each fat jet, which is 0 if the card has no b-tag."""
    if "Jet_btag" not in delphes_branches:
        return ak.zeros_like(fat_jets.pt, dtype=np.int32)
    jets = ak.zip({name: delphes_branches[f"Jet_{name}"] for name in ("eta", "phi")})
    b_jets = jets[(delphes_branches["Jet_btag"] & DEFAULT_B_TAG_BIT) > 0]
    fat_jet, b_jet = ak.unzip(ak.cartesian([fat_jets[["eta", "phi"]], b_jets], nested=True))
    return ak.sum(compute_delta_r(fat_jet, b_jet) < AK8_JETS.radius, axis=2)


def reconstruct_events(events: ak.Array, delphes_branches: Mapping[str, ak.Array], detector: Detector) -> ak.Array:
    """Return `events` with the detector's `PFCands`, and NanoAOD's objects from those. Weights and truth are kept."""
    events = ak.with_field(events, _build_candidates(delphes_branches, detector), "PFCands")
    events = add_nanoaod_collections(events, smear_met=False)
    b_tag_counts = ak.values_astype(_count_b_tags(events.FatJet, delphes_branches), np.int32)
    return ak.with_field(events, ak.with_field(events.FatJet, b_tag_counts, "bTags"), "FatJet")
