"""Event files for the example of docs/scan.md: resonances at three masses, QCD, and data with one of them."""

import awkward as ak
import nano
import numpy as np
import yaml
from manual import ROOT, list_code_blocks

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.config.paths import resolve_paths
from higgsjet.settings import validate_settings

MASSES = (70, 100, 160)
QCD_COUNT = 30_000
"""The events of 3 pb in 10/fb."""
INJECTED_MASS = 100
INJECTED_COUNT = 200
"""The events of 0.02 pb in 10/fb, so that μ is 1."""


def generate_jets(event_count, seed, peak=None):
    """Return the branches of QCD or, with a `peak` mass, of a resonance with a resolution of 7%."""
    rng = np.random.default_rng(seed)
    mass = rng.normal(peak, 0.07 * peak, event_count) if peak else 45 + rng.exponential(70, event_count)
    jets = {"pt": 600 + rng.exponential(60, event_count), "eta": 0.0, "phi": 0.0, "mass": mass, "msoftdrop": mass}
    jets |= {"rawFactor": 0.0, "n2b1": 0.2, "btagHbb": 1.0, "mine": rng.normal(2.2 if peak else 0, 1, event_count)}
    return {
        "run": np.full(event_count, seed),
        "luminosityBlock": np.ones(event_count, int),
        "event": np.arange(event_count),
        "genWeight": np.ones(event_count),
        "FatJet": ak.unflatten(ak.zip(jets), np.ones(event_count, int)),
    }


def write_files(directory, injected_count=INJECTED_COUNT):
    for mass in MASSES:
        nano.write_events(directory / f"zp{mass}.root", generate_jets(3000, mass, mass))
    nano.write_events(directory / "qcd.root", generate_jets(20_000, 1))
    parts = [generate_jets(QCD_COUNT, 2), generate_jets(injected_count, 3, INJECTED_MASS)]
    data = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0]}
    nano.write_events(directory / "data.root", data, without=["genWeight"])


def read_example():
    """Return the settings of the manual's example, with few toys and replicas."""
    settings = yaml.safe_load(list_code_blocks(ROOT / "docs/scan.md", "yaml")[0])
    settings["search"] |= {"toys": 10, "replicas": 5, "scan_masses": []}
    return settings | {"fit": {"replicas": 20}, "figures": []}


def run_example(directory, until="fit", workers=1, **changes):
    """Run the example on the files in `directory`, with other top-level keys. The outputs are in its `run`."""
    config = validate_settings(Config, resolve_paths(read_example() | changes, directory), "test")
    return pipeline.run(config, directory / "run", workers=workers, until=until)
