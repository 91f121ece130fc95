"""No file of a run holds or counts the data whose regressed mass is in the blinded window."""

import json
from pathlib import Path

import awkward as ak
import nano
import numpy as np
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy
from numpy.testing import assert_array_equal

from higgsjet import pipeline
from higgsjet.analysis.identity import compute_identity_hash

EVENT_COUNT = 200
FOLD_COUNT = 3


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Write the samples' files into a new working directory, and return the data's branches."""
    monkeypatch.chdir(tmp_path)
    particle_toy.replace_training(monkeypatch, mass_factor=1.2)
    for seed, name in enumerate(("sig", "bkg", "data")):
        branches = particle_toy.make_events(EVENT_COUNT, seed)
        msd = np.random.default_rng(seed).uniform(60, 180, EVENT_COUNT)
        branches["FatJet"] = toy.make_events(EVENT_COUNT, seed, pt=600, eta=0, phi=0, msoftdrop=msd, btagHbb=1)[
            "FatJet"
        ]
        nano.write_events(f"{name}.root", branches, without=["genWeight"] if name == "data" else [])
    truth = {"pt": 600.0, "eta": 0.0, "phi": 0.0, "mass": 125.0, "pdgId": 25, "statusFlags": 1 << 13}
    nano.write_events("singlet.root", branches | {"GenPart": ak.Array([[truth]] * EVENT_COUNT)})
    return branches


def run_analysis(until="histogram", **settings):
    samples = toy.DATA | {"singlet": {"role": "training", "files": "singlet.root", "cross_section": 1}}
    defaults = {
        "taggers": ["mass-blind"],
        "k_fold": True,
        "training": {"parts": FOLD_COUNT},
        "selection": {"b_tag": nano.TAG, "max_n2": None},
        "fit": {"mass": "regressed_mass"},
    }
    toy.run_analysis(samples, until=until, **defaults | settings)


def list_visible_events(data, mass_factor=1.2, window=(110, 138)):
    """Return the numbers of the events that have neither mass in `window`."""
    msd = ak.to_numpy(data["FatJet"].msoftdrop[:, 0])
    fold_number = compute_identity_hash(data["run"], data["luminosityBlock"], data["event"]) % FOLD_COUNT
    masses = np.array([msd, msd * mass_factor * 1.03**fold_number])
    return data["event"][~np.any((masses >= window[0]) & (masses < window[1]), axis=0)]


def assert_stored_data(expected_events):
    """Assert that all shards, scores and manifests of the data have or count only `expected_events`."""
    shards = sorted(Path("out").glob("tensors/*/data/*.parquet"))
    assert_array_equal(toy.read_shard_rows(shards).event if shards else [], expected_events)
    counts = {pq.read_metadata(path).num_rows for path in Path("out").glob("**/data/*.parquet")}
    for path in Path("out/manifests").glob("select*.json"):
        sample = json.loads(path.read_text())["details"]["samples"]["data"]
        counts |= {row[0] for cut, row in sample["cutflow"].items() if cut != "all events"}
    assert counts <= {0, len(expected_events)}


def assert_data_yield(expected_count):
    assert pipeline.read_yields("out").regions["inclusive"].data == expected_count
    assert toy.read_histogram("data/cutflow_events").values()[-1] == expected_count


def get_shard_times():
    return {path: path.stat().st_mtime_ns for path in Path("out").glob("tensors/*/*/*.parquet")}


def test_data_is_selected_only_after_the_training_and_only_once(data):
    run_analysis(until="select")
    assert_stored_data([])

    run_analysis()
    expected = list_visible_events(data)
    assert len(expected) < len(list_visible_events(data, mass_factor=1)) - 10
    assert_stored_data(expected)
    assert_data_yield(len(expected))

    shard_times = get_shard_times()
    run_analysis(until="select")
    run_analysis()
    assert get_shard_times() == shard_times


def test_a_new_training_replaces_the_data(data, monkeypatch):
    run_analysis(taggers=["mass-blind", "particles"], until="score")
    particle_toy.replace_training(monkeypatch, mass_factor=0.8)
    training = {"parts": FOLD_COUNT, "mass_blind": {"epochs": 2}}
    run_analysis(taggers=["mass-blind", "particles"], until="train", training=training)
    assert_stored_data(list_visible_events(data, mass_factor=0.8))


@pytest.mark.slow
def test_unblinding_keeps_the_networks_and_blinding_again_removes_the_window(data):
    run_analysis()
    model = Path("out/models/mass-blind.keras")
    model_time = model.stat().st_mtime_ns
    run_analysis(collisions={"unblind": True})
    assert_stored_data(data["event"])
    assert_data_yield(EVENT_COUNT)

    run_analysis(until="select")
    assert_stored_data([])
    assert not Path("out/yields.json").exists()
    run_analysis()
    assert_stored_data(list_visible_events(data))
    assert model.stat().st_mtime_ns == model_time


@pytest.mark.slow
def test_data_with_another_blinding_is_removed_before_the_training(data):
    run_analysis(fit={"mass": "msd"}, until="score")
    run_analysis(until="select")
    assert_stored_data([])

    run_analysis()
    run_analysis(until="select", collisions={"window": [100, 150]})
    assert_stored_data([])
