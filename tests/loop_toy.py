"""Toy files with two large jets and some small ones, and the manual's config for them."""

import awkward as ak
import numpy as np
import toy
import yaml
from manual import ROOT, list_code_blocks

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.config.paths import resolve_paths

PAGE = ROOT / "docs/daily-loop.md"
EVENT_COUNT = 1500
EXPECTED_EVENTS = 0.05 * toy.EVENTS_PER_PB
"""The yield of the manual's `qcd` sample before any cut."""


def _make_jets(rng, counts, min_pt, mean_excess):
    total = counts.sum()
    fields = {
        "pt": min_pt + rng.exponential(mean_excess, total),
        "eta": rng.uniform(-2.4, 2.4, total),
        "phi": rng.uniform(-3, 3, total),
        "mass": rng.uniform(20, 200, total),
        "msoftdrop": rng.uniform(40, 200, total),
        "score": rng.random(total),
        "rawFactor": np.zeros(total),
        "n2b1": np.full(total, 0.2),
    }
    jets = ak.unflatten(ak.zip(fields), counts)
    return jets[ak.argsort(jets.pt, ascending=False)]


def make_events(seed, is_data=False):
    """Return the branches of one file, whose event numbers differ from those of other seeds."""
    rng = np.random.default_rng(seed)
    fat_jets = _make_jets(rng, rng.integers(0, 4, EVENT_COUNT), 170, 220)
    leading_pt = ak.to_numpy(ak.fill_none(ak.firsts(fat_jets.pt), 0))
    branches = {
        "run": np.ones(EVENT_COUNT, np.uint32),
        "luminosityBlock": np.ones(EVENT_COUNT, np.uint32),
        "event": 1 + seed * EVENT_COUNT + np.arange(EVENT_COUNT),
        "FatJet": fat_jets,
        "Jet": _make_jets(rng, rng.integers(0, 5, EVENT_COUNT), 15, 60),
        "MET_pt": rng.exponential(50, EVENT_COUNT),
        "MET_phi": rng.uniform(-3, 3, EVENT_COUNT),
        "nMuon": rng.integers(0, 3, EVENT_COUNT),
        "HLT_PFJet500": rng.normal(leading_pt, 150) > 400,
        "HLT_Mu50": rng.random(EVENT_COUNT) < 0.5,
    }
    return branches if is_data else branches | {"genWeight": rng.choice([-1.0, 1.0, 2.0, 3.0], EVENT_COUNT)}


def write_samples(directory):
    """Write two files for each of the manual's samples, and return each sample's distinct events.

    The second file of data repeats a third of the first.
    """
    events = {}
    for first_seed, name in (0, "qcd"), (2, "data"):
        parts = [ak.zip(make_events(first_seed + index, name == "data"), depth_limit=1) for index in range(2)]
        events[name] = ak.concatenate(parts)
        if name == "data":
            parts[1] = ak.concatenate([parts[0][::3], parts[1]])
        (directory / name).mkdir()
        for index, part in enumerate(parts):
            toy.write_events(directory / name / f"{index}.root", {field: part[field] for field in part.fields})
    return events


def read_settings():
    return yaml.safe_load(list_code_blocks(PAGE, "yaml")[0])


def run_histograms(directory, out, **settings):
    """Run the manual's config on the files in `directory`. `settings` replace its top-level keys."""
    values = read_settings() | {"figures": [], "chunk_size": 1000} | settings
    pipeline.run(Config.model_validate(resolve_paths(values, directory)), out, workers=1, until="histogram")
    return out


def get_jet_field(events, index, field):
    """Return a field of each event's large jet at `index`, with NaN where there is none."""
    return ak.to_numpy(ak.fill_none(ak.firsts(events.FatJet[field][:, index:]), np.nan))


def compute_signal_masks(events, pt_factor=1):
    """Return the cumulative mask of each cut of the manual's signal region, computed independently of higgsjet."""
    leading_pt, second_pt = (pt_factor * get_jet_field(events, index, "pt") for index in range(2))
    masks = {
        "all events": np.ones(len(events), bool),
        "trigger": np.asarray(events.HLT_PFJet500),
        "count(jets) >= 1": np.asarray(ak.any(pt_factor * events.Jet.pt > 30, axis=1)),
        "h1.pt > 300": leading_pt > 300,
        "h1.pt > 450": leading_pt > 450,
        "h2.pt > 250": second_pt > 250,
    }
    return dict(zip(masks, np.logical_and.accumulate(list(masks.values())), strict=True))


def compute_sideband_mask(events):
    mass = get_jet_field(events, 0, "msoftdrop")
    return (mass < 110) | (mass >= 138)


def compute_weights(events):
    """Return the expected events that each event of the `qcd` sample stands for."""
    return EXPECTED_EVENTS * np.asarray(events.genWeight) / ak.sum(events.genWeight)
