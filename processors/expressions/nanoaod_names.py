"""The shapes of NanoAOD's branches, by which an expression is checked before any file is opened."""

COLLECTIONS = frozenset(
    [
        "Candidate",
        "CorrT1METJet",
        "Electron",
        "FatJet",
        "FatJetPFCand",
        "FatJetPFCands",
        "FsrPhoton",
        "GenCands",
        "GenDressedLepton",
        "GenIsolatedPhoton",
        "GenJet",
        "GenJetAK8",
        "GenPart",
        "GenVisTau",
        "IsoTrack",
        "Jet",
        "JetPFCands",
        "LHEPart",
        "LowPtElectron",
        "Muon",
        "OtherPV",
        "PFCand",
        "PFCands",
        "Photon",
        "SV",
        "SoftActivityJet",
        "SubGenJetAK8",
        "SubJet",
        "Tau",
        "TrigObj",
        "TruthParticle",
        "boostedTau",
    ]
)
"""The prefixes of lists of objects. `Candidate` and `TruthParticle` are those that the selection adds."""
BRANCH_GROUPS = frozenset(
    [
        "BeamSpot",
        "CaloMET",
        "ChsMET",
        "DeepMETResolutionTune",
        "DeepMETResponseTune",
        "Flag",
        "GenMET",
        "GenVtx",
        "Generator",
        "HLT",
        "HTXS",
        "L1",
        "L1PreFiringWeight",
        "LHE",
        "LHEWeight",
        "MET",
        "PFMET",
        "PV",
        "Pileup",
        "PuppiMET",
        "RawMET",
        "RawPFMET",
        "RawPuppiMET",
        "Rho",
        "TkMET",
        "TrkMET",
    ]
)
"""The prefixes of flat branches."""
SIMULATION_ONLY_PREFIXES = ("Gen", "gen", "LHE", "Pileup_", "PSWeight", "HTXS_", "SubGenJet", "TruthParticle_")
SIMULATION_ONLY_FIELDS = ("gen", "hadronFlavour", "partonFlavour", "nBHadrons", "nCHadrons")


def is_simulation_only(branch: str) -> bool:
    """Return whether collision data never has `branch`. Its values are then missing."""
    return branch.startswith(SIMULATION_ONLY_PREFIXES) or branch.partition("_")[2].startswith(SIMULATION_ONLY_FIELDS)
