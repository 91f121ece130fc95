"""A rerun after random edits to a config equals a run into an empty directory, with another chunk size."""

import json
from copy import deepcopy
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose
from object_toy import SETTINGS, make_branches

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.files import read_templates
from higgsjet.settings import validate_settings

EDIT_COUNT = 8
FUNCTIONS = """
import awkward as ak

def hard_jet_count(events, jet):
    return ak.sum(events.Jet.pt > 0.1 * ak.fill_none(jet.pt, 0), axis=1)
"""
SCALE_FACTOR = {"per": "muons", "branches": ["0.9 + pt / 1000", "1", "0.8"]}
B_TAG_WEIGHT = {"per": "jets", "branches": [0.9, 1.0, 0.8], "b_tag": {"tagged": "tag > 0.7"}}
SMEARING = {"energy_resolution": 0.1, "energy_resolution_factor": [1.1, 1.2, 1.0]}
CHOICES = {
    "objects.jets.cut": ["pt > 30", "pt > 60 and abs(eta) < 2", "jetId >= 2"],
    "objects.jets.clean": [{}, {"muons": 0.8}, {"h1": 1.5}],
    "objects.fatjets.cut": ["pt > 250", "pt > 200 and abs(eta) < 2"],
    "objects.fatjets.sort_by": ["tag", "pt", "-mass"],
    "objects.muons.cut": ["pt > 20 and looseId", "pt > 50"],
    "columns.ht": ["sum(jets.pt)", "MET_pt + h1.pt", "100 * hard_jet_count", "mass(h1, h2)"],
    "regions.signal.cuts": [["h1.pt > 450", "count(muons) == 0"], ["h1.pt > 300", "ht > 200"], ["h2.pt > 350"]],
    "regions.signal.blind": [None, {"h2.msoftdrop": [110, 140]}, {"ht": [200, 300]}],
    "regions.top.cuts": [["h1.pt > 400", "count(muons) >= 1"], ["h1.pt > 600"]],
    "regions.top.blind": [None, {}],
    "cuts.expressions": [[], ["count(jets) >= 2"], ["MET_pt < 80"]],
    "cuts.vetoes": [{}, {"Muon": {"pt": [150, None]}}, {"Jet": {"pt": [250, None]}}],
    "collisions.unblind": [False, True],
    "corrections.weights": [{}, {"muon_id": SCALE_FACTOR}, {"b_tag": B_TAG_WEIGHT}],
    "corrections.jets": [None, {"mass_scale": [1.02, 1.04, 1.0]}, SMEARING],
    "systematics": [
        {},
        {"jes": {"jet_energy": 0.05}},
        {"jes": {"jet_energy": 0.1}, "muon_scale": {"branches": {"Muon_pt": ["Muon_ptUp", "pt"]}}},
    ],
}


def apply_random_edit(settings, rng):
    key = rng.choice(list(CHOICES))
    *section_names, name = key.split(".")
    section = reduce(lambda parent, section_name: parent.setdefault(section_name, {}), section_names, settings)
    alternatives = [value for value in CHOICES[key] if value != section.get(name)]
    section[name] = deepcopy(alternatives[rng.integers(len(alternatives))])


def run_to_histograms(settings, directory):
    """Return the histograms of the regions and of the samples, by name."""
    pipeline.run(validate_settings(Config, settings, "test"), directory, workers=1, until="histogram")
    return read_templates(directory / "templates/regions.zip") | read_templates(directory / "templates/samples.zip")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_rerun_after_random_edits_equals_a_first_run(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_events("tt.root", make_branches(1))
    toy.write_events("data.root", make_branches(2, is_data=True))
    Path("functions.py").write_text(FUNCTIONS)
    settings = deepcopy(SETTINGS) | {"python": "functions.py"}
    settings["samples"]["data"] = {"role": "data", "files": "data.root"}
    settings["histograms"]["muon_count"] = {"column": "count(muons)", "bins": [0, 1, 9]}
    rng = np.random.default_rng(seed)
    for index in range(EDIT_COUNT):
        for _ in range(rng.integers(1, 3)):
            apply_random_edit(settings, rng)
        actual = run_to_histograms(settings, tmp_path / "rerun")
        expected = run_to_histograms(settings | {"chunk_size": 1700}, tmp_path / f"first-{index}")
        assert actual.keys() == expected.keys()
        for name, histogram in expected.items():
            context = f"{name} with {json.dumps(settings)}"
            assert actual[name].axes == histogram.axes, context
            assert_allclose(actual[name].values(flow=True), histogram.values(flow=True), rtol=1e-9, err_msg=context)
