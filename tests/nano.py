"""CMS-like files in each layout, built from simulated events. FastJet's own interface clusters their stored jets."""

import awkward as ak
import numpy as np
import stock
import uproot

JET_RADIUS = 0.8
MIN_JET_PT_GEV = 200
RAW_FACTOR = 0.05
MASS_CALIBRATION = 1.1
TAG = {"branch": "FatJet_btagHbb", "working_point": 0.3}


def _cluster_stored_jets(candidates):
    """Return the FatJet collection of the particles `candidates`, and the indices of each jet's constituents."""
    polar = ak.with_name(ak.values_astype(candidates[["pt", "eta", "phi", "mass"]], np.float64), "Momentum4D")
    particles = ak.zip({"px": polar.px, "py": polar.py, "pz": polar.pz, "E": polar.E}, with_name="Momentum4D")
    definition = stock.fastjet.JetDefinition(stock.fastjet.antikt_algorithm, JET_RADIUS)
    sequence = stock.fastjet.ClusterSequence(particles, definition)
    constituent_indices = sequence.constituent_index(MIN_JET_PT_GEV)
    constituent_indices = constituent_indices[ak.argsort(sequence.inclusive_jets(MIN_JET_PT_GEV).pt, ascending=False)]
    jets = ak.unflatten(stock.compute_substructure(particles, JET_RADIUS, MIN_JET_PT_GEV), ak.num(constituent_indices))
    fields = {
        "pt": jets.pt / (1 - RAW_FACTOR),
        "mass": jets.mass / (1 - RAW_FACTOR),
        "msoftdrop": MASS_CALIBRATION * jets.msd,
        "n2b1": ak.nan_to_num(jets.n2, nan=-1),
        "rawFactor": RAW_FACTOR,
        "area": 2.0,
        "btagHbb": 1 - (100 * jets.pt) % 1,  # uniformly distributed, and reproducible without a seed
        "mine": -jets.tau2 / jets.tau1,
    }
    fields |= {name: jets[name] for name in ("eta", "phi", "tau1", "tau2")}
    return ak.zip(fields), constituent_indices


def _build_particle_branches(candidates, constituent_indices, layout):
    """Return the collections in which `layout` stores the particles, and their links to the jets."""
    branches = {}
    indices = ak.flatten(constituent_indices, axis=2)
    if layout in ("pfnano", "unlinked"):
        # As with PUPPI, the stored momenta are unweighted, and pileup particles have a weight of 0.
        unweighted = ak.with_field(candidates, 2 * candidates.pt, "pt")
        unweighted = ak.with_field(unweighted, 2 * candidates.mass, "mass")
        hard_scatter = ak.with_field(unweighted, 0.5, "puppiWeight")
        pileup = ak.with_field(candidates[:, :20], 0.0, "puppiWeight")
        branches["PFCands"] = ak.concatenate([hard_scatter, pileup], axis=1)
    elif layout == "v15":
        pdg_ids = ak.where(candidates.charge != 0, 211, 22)
        branches["PFCand"] = ak.with_field(candidates[["pt", "eta", "phi", "mass"]], pdg_ids, "pdgId")[indices]
    elif layout != "plain":
        branches["PFCands"] = candidates[indices]
        indices = ak.local_index(indices)
    if layout in ("pfnano", "jets-only"):
        branches["FatJetPFCands"] = ak.zip({"pFCandsIdx": indices})
    return branches


def build_branches(events, layout="pfnano", first_event=1):
    """Return the NanoAOD branches of simulated `events`. Some of their jets fail `TAG`.

    `layout` is pfnano, unlinked, jets-only, jets-only-unlinked, v15 or plain.
    """
    fat_jets, constituent_indices = _cluster_stored_jets(events.PFCands)
    event_count = len(events)
    event_numbers = first_event + np.arange(event_count, dtype=np.uint64)
    muons = ak.zip({"pt": np.full(event_count, 30.0), "looseId": event_numbers % 7 == 0})
    branches = {
        "run": np.full(event_count, 300_000, np.uint32),
        "luminosityBlock": (1 + event_numbers % 10).astype(np.uint32),
        "event": event_numbers,
        "genWeight": events.genWeight,
        "GenPart": events.GenPart,
        "FatJet": fat_jets,
        "Muon": ak.unflatten(muons, np.ones(event_count, int)),
        "HLT_A": event_numbers % 3 != 0,
        "HLT_B": event_numbers % 2 == 0,
        "Flag_good": event_numbers % 11 != 0,
        "Pileup_nTrueInt": (event_numbers % 40).astype(np.float32),
        "PSWeight": ak.from_regular(np.tile([1.5, 0.5], (event_count, 1))),
    }
    return branches | _build_particle_branches(events.PFCands, constituent_indices, layout)


def _flatten_collections(arrays):
    """Return `arrays` with each collection replaced by a branch COLLECTION_FIELD for each of its fields."""
    flat_arrays = {}
    for name, array in arrays.items():
        if array.fields:
            flat_arrays |= {f"{name}_{field}": array[field] for field in array.fields}
        else:
            flat_arrays[name] = array
    return flat_arrays


def write_events(path, branches, form="TTree", sum_of_weights=None, without=()):
    """Write `branches`, except those named in `without`, and return the path as a string.

    `form` is TTree, RNTuple or flat RNTuple. `sum_of_weights` adds a Runs tree with that genEventSumw.
    """
    arrays = {name: ak.to_packed(ak.Array(array)) for name, array in branches.items() if name not in without}
    if form == "flat RNTuple":
        arrays = _flatten_collections(arrays)
    with uproot.recreate(path) as file:
        if form == "TTree":
            tree = file.mktree("Events", {name: array.type.content for name, array in arrays.items()})
            if len(arrays["event"]):
                tree.extend(arrays)
        else:
            file["Events"] = arrays
        if sum_of_weights is not None:
            file["Runs"] = {"genEventSumw": np.array([sum_of_weights])}
    return str(path)


def select_rows(branches, rows):
    """Return `branches` with only the events that the mask, slice or indices `rows` select."""
    return {name: array[rows] for name, array in branches.items()}
