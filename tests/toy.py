"""Toy NanoAOD with one jet per event, and small runs on it."""

import awkward as ak
import nano
import numpy as np
import pyarrow.parquet as pq
import uproot

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.processors.shards import read_table

EVENTS_PER_PB = 35_900
"""The expected events for a cross-section of 1 pb, at the default luminosity."""
DATA = {"data": {"role": "data", "files": "data.root"}}
"""The `samples` entry of the collision data that the `toys` fixture writes."""
DEFAULT_SAMPLES = {
    "sig": {"role": "signal", "files": "sig.root", "cross_section": 0.01},
    "bkg": {"role": "background", "files": "bkg.root", "cross_section": 5},
}


def make_events(event_count, seed, signal=False, data=False, first=1, **jet_fields):
    """Return the branches of events numbered from `first`. About a third of the jets fail the b-tag.

    `jet_fields` replace or add FatJet fields.
    """
    rng = np.random.default_rng(seed)
    mass = rng.normal(125, 10, event_count) if signal else 40 + rng.exponential(70, event_count)
    default_fields = {
        "pt": 455 + rng.exponential(120, event_count),
        "eta": rng.uniform(-2, 2, event_count),
        "phi": rng.uniform(-3, 3, event_count),
        "mass": mass + 10,
        "msoftdrop": mass,
        "rawFactor": 0.0,
        "n2b1": rng.uniform(0.1, 0.35, event_count),
        "btagHbb": rng.random(event_count),
        "mine": rng.normal(1.5 if signal else 0, 1, event_count),
    }
    fields = {
        name: np.broadcast_to(values, event_count).astype(float)
        for name, values in (default_fields | jet_fields).items()
    }
    branches = {
        "run": np.ones(event_count, np.uint32),
        "luminosityBlock": np.ones(event_count, np.uint32),
        "event": first + np.arange(event_count),
        "FatJet": ak.unflatten(ak.zip(fields), np.ones(event_count, int)),
    }
    if not data:
        branches["genWeight"] = np.ones(event_count)
    return branches


def apply_default_selection(branches):
    """Return whether each event passes the default selection, computed independently of higgsjet."""
    jet = branches["FatJet"][:, 0]
    rho = 2 * np.log(jet.msoftdrop / jet.pt)
    return np.asarray((jet.pt > 450) & (jet.btagHbb > 0.3) & (rho > -6) & (rho < -2.1))


def write_events(path, branches, **runs_branches):
    """Write `branches` as the Events tree and any `runs_branches` as the Runs tree. Return the path as a string."""
    nano.write_events(path, branches)
    if runs_branches:
        with uproot.update(path) as file:
            file["Runs"] = {name: np.atleast_1d(value) for name, value in runs_branches.items()}
    return str(path)


def make_config(samples=None, **settings):
    """Return a config for the files that the `toys` fixture writes to the working directory.

    `samples` are merged into `DEFAULT_SAMPLES`, and one that is None is removed. `settings` replace top-level keys.
    """
    merged_samples = DEFAULT_SAMPLES | (samples or {})
    defaults = {
        "taggers": ["FatJet_mine"],
        "figures": [],
        "fit": {"replicas": 20},
        "selection": {"b_tag": nano.TAG},
        "k_fold": False,
        "samples": {name: sample for name, sample in merged_samples.items() if sample},
        "search": None,
        "histograms": {},
    }
    return load_config("demo", **defaults | settings)


def run_analysis(samples=None, out="out", until="fit", **settings):
    """Run `make_config(samples, **settings)` in this process, and return the results."""
    return pipeline.run(make_config(samples, **settings), out, workers=1, until=until)


def make_background_sample(files, cross_section=5):
    """Return a `samples` entry that replaces the default background."""
    return {"bkg": {"role": "background", "files": files, "cross_section": cross_section}}


def sort_shards(shards):
    return sorted(shards, key=lambda path: int(path.stem.split("-")[-1]))


def read_shard_rows(shards):
    """Return all columns of `shards`, concatenated in the order of the number that ends each file name."""
    shards = sort_shards(shards)
    schemas = [pq.read_schema(shard).names for shard in shards]
    return read_table(shards, [name for name in schemas[0] if all(name in schema for schema in schemas)])


def read_histogram(path, out="out"):
    """Return the histogram at `path` in the histograms.root of the run directory `out`."""
    with uproot.open(f"{out}/histograms.root") as file:
        return file[path].to_hist()
