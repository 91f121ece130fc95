"""An analysis with objects and two candidates, and random events for it."""

import awkward as ak
import numpy as np
import toy
from expression_toy import make_collection

EVENT_COUNT = 3000
SETTINGS = {
    "luminosity": 1,
    "samples": {"tt": {"role": "minor", "files": "tt.root", "cross_section": EVENT_COUNT / 1000}},
    "objects": {
        "muons": {"from": "Muon", "cut": "pt > 20 and looseId"},
        "fatjets": {"from": "FatJet", "cut": "pt > 250", "sort_by": "tag"},
        "jets": {"from": "Jet", "cut": "pt > 30"},
    },
    "candidates": {"h1": "fatjets[0]", "h2": "fatjets[1]"},
    "columns": {"ht": "sum(jets.pt)"},
    "regions": {
        "signal": {"cuts": ["h1.pt > 450", "count(muons) == 0", "h2.msoftdrop > 50"]},
        "top": {"role": "control", "cuts": ["h1.pt > 400", "count(muons) >= 1"]},
    },
    "histograms": {
        "ht": {"column": "ht", "bins": [0, 300, 1e5]},
        "jet_pt": {"column": "jets.pt", "bins": [0, 100, 1e5]},
        "second_mass": {"column": "h2.msoftdrop", "bins": [0, 50, 110, 140, 300]},
    },
    "systematics": {"jes": {"jet_energy": 0.05}},
    "figures": [],
}


def make_branches(seed, is_data=False):
    """Return `EVENT_COUNT` events with large and small jets, muons and the missing pT."""
    rng = np.random.default_rng(seed)
    branches = {
        name: values for name, values in toy.make_events(EVENT_COUNT, seed, data=is_data).items() if "_" not in name
    }
    branches |= {"Jet": make_collection(rng, EVENT_COUNT, 4), "Muon": make_collection(rng, EVENT_COUNT, 0.8)}
    branches["FatJet"] = make_collection(rng, EVENT_COUNT, 2, 200, 250)
    branches["FatJet"]["msoftdrop"] = 12 * branches["FatJet"].mass
    branches["FatJet"]["rawFactor"] = branches["FatJet"]["n2b1"] = 0.1 + 0 * branches["FatJet"].pt
    branches["Muon"]["ptUp"] = branches["Muon"].pt + 15
    flavours = rng.choice([0, 4, 5], ak.count(branches["Jet"].pt))
    branches["Jet"]["hadronFlavour"] = ak.unflatten(flavours, ak.num(branches["Jet"]))
    met = {"MET_pt": rng.exponential(50, EVENT_COUNT), "MET_phi": rng.uniform(-3, 3, EVENT_COUNT)}
    return branches | met | ({} if is_data else {"genWeight": np.ones(EVENT_COUNT)})
