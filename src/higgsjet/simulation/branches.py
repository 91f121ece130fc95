"""The branches that a simulated sample will have, so that a config can be checked before any event is generated."""

from collections.abc import Mapping, Sequence

from higgsjet.simulation.record import VERTEX_FIELDS
from higgsjet.simulation.samples import get_sample
from higgsjet.simulation.settings import SimulationSettings
from higgsjet.simulation.variations import EFT_BRANCHES

KINEMATIC_FIELDS = ("pt", "eta", "phi", "mass")
PARTICLE_FIELDS = {
    "PFCands": (*KINEMATIC_FIELDS, "charge", "pdgId", "d0", "dz", "d0Err", "dzErr"),
    "GenPart": (*KINEMATIC_FIELDS, "pdgId", "status", "statusFlags", "genPartIdxMother"),
}
"""The fields of the collections that every sample has."""
NANOAOD_FIELDS = {
    "FatJet": (
        *KINEMATIC_FIELDS,
        "msoftdrop",
        "n2b1",
        "tau1",
        "tau2",
        "rawFactor",
        "area",
        "jetId",
        "btagDDBvLV2",
        "subJetIdx1",
        "subJetIdx2",
    ),
    "SubJet": (*KINEMATIC_FIELDS, "rawFactor"),
    "Jet": (*KINEMATIC_FIELDS, "rawFactor", "area", "jetId", "btagDeepFlavB"),
    "Muon": (*KINEMATIC_FIELDS, "charge", "pdgId", "looseId", "pfRelIso04_all"),
    "Electron": (*KINEMATIC_FIELDS, "charge", "pdgId", "cutBased"),
    "Tau": (*KINEMATIC_FIELDS, "charge", "rawIso", "idDeepTau2017v2p1VSjet"),
}
"""The fields of the collections that `simulation.nanoaod` or a detector adds."""


def _list_collection_branches(fields_by_collection: Mapping[str, Sequence[str]]) -> set[str]:
    """Return the count branch and the field branches of each collection."""
    branches = set()
    for collection, fields in fields_by_collection.items():
        branches.add(f"n{collection}")
        branches.update(f"{collection}_{field}" for field in fields)
    return branches


PARTICLE_BRANCHES = _list_collection_branches(PARTICLE_FIELDS)
NANOAOD_BRANCHES = _list_collection_branches(NANOAOD_FIELDS) | {"MET_pt", "MET_phi"}
DETECTOR_BRANCHES = PARTICLE_BRANCHES | NANOAOD_BRANCHES | {"FatJet_bTags"}
"""The branches that every sample has after the detector simulation."""


def list_simulated_branches(sample_name: str, settings: SimulationSettings) -> set[str]:
    """Return the names of the `Events` branches that simulating a sample with `settings` will write."""
    branches = {"run", "luminosityBlock", "event", "genWeight", "Generator_binvar"} | PARTICLE_BRANCHES
    if get_sample(sample_name).has_eft_weights:
        branches.update(EFT_BRANCHES)
    if settings.vertices:
        branches.update(f"PFCands_{field}" for field in VERTEX_FIELDS)
    if settings.nanoaod:
        branches.update(NANOAOD_BRANCHES)
    return branches
