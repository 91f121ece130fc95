"""The example of docs/pass-fail.md, from NanoAOD-like files to its datacard, report and HEPData archive."""

import json
import tarfile

import awkward as ak
import nano
import numpy as np
import pytest
import toy
import yaml
from datacards import Datacard
from manual import ROOT, list_code_blocks
from scale_factor_files import write_scale_factors

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.fits.likelihood import Likelihood
from higgsjet.pipeline.reading import read_run
from higgsjet.report.page import list_drawings

pytestmark = pytest.mark.slow
EXAMPLE = yaml.safe_load(list_code_blocks(ROOT / "docs/pass-fail.md", "yaml")[0])
TRUE_MU = 12
TRUE_TOP_RATE = 1.4
TRUE_MASS_SCALE = 1.02
TRUE_EFFICIENCY_FACTOR = 0.8
"""In the data, a score that is lower by 0.253 gives this factor on the efficiency of 50%."""


def make_events(process, event_count, seed, is_data=False):
    """Return the branches of `process`. QCD's score rises with the mass, and faster in the data."""
    rng = np.random.default_rng(seed + 100)
    mass_scale = TRUE_MASS_SCALE if is_data else 1
    mass = {
        "higgs": rng.normal(125, 9, event_count) * mass_scale,
        "tt": rng.normal(160, 25, event_count).clip(30) * mass_scale,
        "qcd": 40 + rng.exponential(80, event_count),
    }[process]
    mean_score = np.log(mass / 100) * (0.35 if is_data else 0.2) if process == "qcd" else 1.5 - 0.253 * is_data
    branches = toy.make_events(
        event_count,
        seed,
        data=is_data,
        first=seed * 10**6,
        msoftdrop=mass,
        btagHbb=1,
        mine=rng.normal(mean_score, 1, event_count),
    )
    muon_counts = (rng.random(event_count) < 0.5 * (process == "tt")).astype(int)
    return branches | {"Muon": ak.unflatten(ak.zip({"pt": np.full(muon_counts.sum(), 60.0)}), muon_counts)}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pass-fail")
    components = []
    strengths = {"higgs": TRUE_MU, "tt": TRUE_TOP_RATE, "qcd": 1}
    for seed, (process, strength) in enumerate(strengths.items(), start=1):
        nano.write_events(directory / f"{process}.root", make_events(process, 30_000, seed))
        event_count = round(strength * toy.EVENTS_PER_PB * EXAMPLE["samples"][process]["cross_section"])
        components.append(make_events(process, event_count, seed + 10, is_data=True))
    data = {name: ak.concatenate([component[name] for component in components]) for name in components[0]}
    nano.write_events(directory / "data.root", data)
    write_scale_factors(
        directory / "scale_factors.json",
        [450, 1200],
        tagger_efficiency=([TRUE_EFFICIENCY_FACTOR], 0.03),
        mass_scale=([TRUE_MASS_SCALE], 0.005),
    )
    search = EXAMPLE["search"] | {"toys": 10, "replicas": 5, "scan_masses": [90], "rate_error": 0.01}
    (directory / "config.yaml").write_text(yaml.safe_dump(EXAMPLE | {"search": search, "fit": {"replicas": 20}}))
    return directory


def run_example(directory, **overrides):
    return pipeline.run(load_config(directory / "config.yaml", **overrides), directory / "run", workers=1).search


def test_unblinded_example_recovers_the_rates_and_writes_every_output(directory):
    search = run_example(directory, collisions={"unblind": True}, figures=[])
    measurement = search.measurement
    assert measurement.mu.error < 0.1 * TRUE_MU
    assert measurement.mu.value == pytest.approx(TRUE_MU, abs=2.5 * measurement.mu.error)
    assert measurement.free_rates["tt all"].value == pytest.approx(TRUE_TOP_RATE, rel=0.07)
    assert search.mass_edges == EXAMPLE["search"]["mass_bins"]

    output_directory = directory / "run"
    likelihood = Likelihood(json.loads((output_directory / "workspaces/search.json").read_text()))
    assert {"search signal all pass pt0", "control top all fail"} < set(likelihood.bins)
    datacard = Datacard(output_directory / "combine/search.txt")
    pull_name = "statistics of transfer factor signal all 0"
    values = likelihood.replace_values(likelihood.start, {"mu": 2, pull_name: 1.5})
    actual = datacard.compute_expected({"r": 2, pull_name.replace(" ", "_"): 1.5})
    assert actual == pytest.approx(likelihood.compute_expected(values), rel=1e-5)

    drawings = list_drawings(read_run(output_directory), "transfer-factors")
    (mesh,) = drawings["transfer-factors/signal/all"]().axes[0].collections
    assert mesh.get_array()[1, 3] == search.transfer_factors[0].simulation[1][3]
    assert "F-test in" in (output_directory / "report.html").read_text(encoding="utf-8")
    assert "Free rate of" in (output_directory / "tables/search.tex").read_text(encoding="utf-8")
    pipeline.hepdata(output_directory, directory / "hepdata.tar.gz")
    with tarfile.open(directory / "hepdata.tar.gz") as archive:
        table = yaml.safe_load(archive.extractfile("transfer_factor_1.yaml"))
    assert table["dependent_variables"][1]["values"][3]["value"] == pytest.approx(
        search.transfer_factors[0].fitted[0][3]
    )


def test_blinded_example_runs_without_simulated_qcd(directory):
    overrides = {"figures": [], "collisions": {"window": [110, 152]}}  # so strong a signal shows beside the default
    with_simulation = run_example(directory, **overrides)
    samples = load_config(directory / "config.yaml").samples
    search = run_example(directory, samples={name: samples[name] for name in ("higgs", "tt", "data")}, **overrides)
    assert (search.measurement.withheld, search.measurement.mu) == (None, None)
    assert search.transfer_factors[0].simulation_order is None
    top_rate = search.measurement.free_rates["tt all"]
    assert top_rate.error < 0.07
    assert top_rate.value == pytest.approx(TRUE_TOP_RATE, abs=2.5 * top_rate.error)
    expected_error = with_simulation.ranking["FatJet_mine"].mu_error
    assert search.ranking["FatJet_mine"].mu_error == pytest.approx(expected_error, rel=0.25)
