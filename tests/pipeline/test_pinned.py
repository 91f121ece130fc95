"""Whole runs on seeded toy events, whose numbers change only with a deliberate change of the physics.

After such a change, run these tests with HIGGSJET_UPDATE_PINNED=1, and review the differences in pinned.json.
"""

import json
import os
from pathlib import Path

import awkward as ak
import cms_toy
import nano
import numpy as np
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy_nanoaod
import uproot

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.settings import validate_settings

PINNED_PATH = Path(__file__).with_name("pinned.json")


def assert_pinned(run_name, actual, **tolerances):
    pinned = json.loads(PINNED_PATH.read_text())
    if os.environ.get("HIGGSJET_UPDATE_PINNED"):
        pinned[run_name] = {name: [float(f"{value:.8g}") for value in values] for name, values in actual.items()}
        PINNED_PATH.write_text(json.dumps(pinned, indent=1) + "\n")
        pytest.skip(f"updated {run_name} in pinned.json")
    assert actual.keys() == pinned[run_name].keys()
    for name, expected in pinned[run_name].items():
        assert actual[name] == pytest.approx(expected, **tolerances), name


def make_branches(event_count, seed, peak_mass=None):
    rng = np.random.default_rng(seed)
    mass = rng.normal(peak_mass, 9, event_count) if peak_mass else 35 + rng.exponential(90, event_count)
    pt = 420 * rng.random(event_count) ** -0.25
    fat_jet = {
        "pt": pt,
        "eta": rng.uniform(-2.6, 2.6, event_count),
        "phi": 0.0,
        "mass": mass + 9,
        "msoftdrop": mass,
        "rawFactor": 0.0,
        "n2b1": rng.uniform(0.1, 0.45, event_count),
        "btagHbb": rng.random(event_count),
        "mine": rng.normal(1.5 * bool(peak_mass), 1, event_count),
    }
    weight = rng.lognormal(0, 0.3, event_count)
    return {
        "run": np.full(event_count, seed),
        "luminosityBlock": np.ones(event_count, int),
        "event": np.arange(event_count),
        "genWeight": weight,
        "EFTWeight_tg": weight * pt / 150,
        "EFTWeight_gg": weight * (pt / 300) ** 2,
        "Generator_binvar": pt,
        "HLT_A": rng.random(event_count) < 0.9,
        "pileup": rng.uniform(0.8, 1.2, event_count),
        "FatJet": ak.unflatten(ak.zip(fat_jet), np.ones(event_count, int)),
    }


@pytest.fixture
def simulated_samples(tmp_path):
    definitions = {
        "higgs": ("signal", 6000, 125, 0.02),
        "qcd": ("background", 20_000, None, 30),
        "z": ("minor", 2000, 91, 0.3),
    }
    samples = {}
    for seed, (name, (role, event_count, peak_mass, cross_section)) in enumerate(definitions.items()):
        path = nano.write_events(tmp_path / f"{name}.root", make_branches(event_count, seed, peak_mass))
        samples[name] = {"role": role, "cross_section": cross_section, "files": path}
    return samples


def run_analysis(settings, output_directory, until="fit"):
    return pipeline.run(validate_settings(Config, settings, "test"), output_directory, workers=1, until=until)


def test_mass_fit_and_couplings_are_pinned(simulated_samples, tmp_path):
    data_path = nano.write_events(tmp_path / "data.root", make_branches(5000, 9), without=["genWeight"])
    settings = {
        "samples": simulated_samples | {"data": {"role": "data", "files": data_path}},
        "selection": {"b_tag": nano.TAG},
        "cuts": {"triggers": ["HLT_A"], "windows": {"eta": [-2.2, 2.2]}},
        "corrections": {"weights": {"pu": {"branches": ["pileup", 1.1, 0.9]}}, "jets": {"energy_error": 0.02}},
        "taggers": ["FatJet_mine", "n2"],
        "k_fold": True,
        "fit": {"replicas": 20},
        "eft": {"points": 21, "pt_edges": [450, 600], "boosted_pt": 600},
        "figures": [],
    }
    results = run_analysis(settings, tmp_path / "run")
    tagger = results.taggers["FatJet_mine"]
    fit = results.significance["FatJet_mine"]
    with uproot.open(tmp_path / "run/histograms.root") as file:
        variations = file["higgs/pt_variations"].to_hist()
        totals = [variations[:, name].sum().value for name in ("nominal", "jes_up", "pu_down")]
        totals += [file[name].values().sum() for name in ("qcd/mass_FatJet_mine", "data/mass_baseline", "z/msd")]
    upper_bounds = [constraint.intervals["kappa_g"]["95"][-1].high for constraint in results.eft.constraints]
    actual = {
        "events": [rows[-1].events for rows in results.cutflow.values()],
        "expected": [rows[-1].expected for rows in results.cutflow.values()],
        "histograms": totals,
        "z": [results.significance["baseline"].z, fit.z, fit.z_error, fit.upper_limit[2]],
        "tagger": [tagger.auc, tagger.max_sic, tagger.max_sic_error, tagger.category_gain.value],
        "eft": [results.eft.coefficients[0].delta, *upper_bounds],
    }
    assert_pinned("mass fit", actual, rel=1e-6)


def test_search_is_pinned(simulated_samples, tmp_path):
    parts = [make_branches(30_000, 10), make_branches(300, 11, 91), make_branches(60, 12, 125)]
    data = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0]}
    data_path = nano.write_events(tmp_path / "data.root", data, without=["genWeight"])
    search = {"pt_edges": [450, 550, 1200], "efficiencies": [0.5, 0.15], "order": [1, 1], "mass_bins": 10}
    settings = {
        "luminosity": 1,
        "samples": simulated_samples | {"data": {"role": "data", "files": data_path}},
        "selection": {"b_tag": nano.TAG},
        "collisions": {"unblind": True},
        "corrections": {"jets": {"energy_error": 0.02}},
        "taggers": ["FatJet_mine"],
        "k_fold": True,
        "fit": {"replicas": 20},
        "search": search | {"scan_masses": [90], "toys": 10, "replicas": 5, "ridge_control": {"failed_b_tag": False}},
        "figures": [],
    }
    result = run_analysis(settings, tmp_path / "run").search
    ranked = result.ranking["FatJet_mine"]
    measurement = result.measurement
    actual = {
        "expected": [ranked.z.value, ranked.known_z.value, ranked.mu_error, *ranked.upper_limit],
        "bands": [fraction for band in ranked.bands for fraction in (band.qcd, band.signal)],
        "observed": [measurement.mu.value, measurement.mu.error, measurement.z, measurement.upper_limit],
        "goodness of fit": [measurement.deviance, measurement.p_value],
        "scan": [point.z for point in measurement.scan],
    }
    assert_pinned("search", actual, rel=1e-4)  # the minimiser's tolerance


@pytest.mark.filterwarnings("ignore:Branch .* already exists")
def test_cms_preset_yields_are_pinned(tmp_path):
    simulation_path = toy_nanoaod.write_toy_events(tmp_path / "z.root", 2000, 1)
    data_path = toy_nanoaod.write_toy_events(tmp_path / "data.root", 2000, 2, data=True)
    samples = {
        "z": {"process": "z", "era": "2017", "files": simulation_path, "cross_section": 1},
        "jetht": {"process": "jetht", "era": "2017", "files": data_path},
    }
    pipeline.run(cms_toy.make_released_config(samples), tmp_path / "run", workers=1, until="histogram")
    actual = {}
    for name, region in pipeline.read_yields(tmp_path / "run").regions.items():
        actual[f"{name} data"] = [region.data or 0]
        for process, process_yield in region.processes.items():
            actual[f"{name} {process}"] = list(process_yield.model_dump().values())
    assert_pinned("cms", actual, rel=1e-6)


def test_trained_network_scores_are_pinned(tmp_path):
    samples = {}
    for seed, role in enumerate(["signal", "background"], 1):
        path = nano.write_events(tmp_path / f"{role}.root", particle_toy.make_events(200, seed))
        samples[role] = {"role": role, "files": path, "cross_section": 1}
    training = {"max_epochs": 1, "stop_on": "loss", "lund_cnn": {"dense": 8, "filters": [2, 2, 2, 2]}}
    settings = {"samples": samples, "selection": {"b_tag": None}, "taggers": ["lund-cnn"], "training": training}
    run_analysis(settings, tmp_path / "run", until="score")
    scores = pq.read_table(sorted((tmp_path / "run/scores").rglob("*.parquet"))[0])
    actual = {name: scores[name].drop_null().to_pylist()[:12] for name in scores.column_names}
    assert_pinned("network", actual, abs=2e-4)  # TensorFlow's kernels depend on the CPU
