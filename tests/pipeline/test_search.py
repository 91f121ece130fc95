"""The search, from NanoAOD-like files to its report, with blinded and with unblinded data."""

import html
import json
import shutil

import awkward as ak
import nano
import numpy as np
import pyarrow.parquet as pq
import pyhf
import pytest
import uproot

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.fits.core import inference
from higgsjet.fits.likelihood import Likelihood
from higgsjet.settings import validate_settings

pytestmark = pytest.mark.slow
SEARCH = {"pt_edges": [450, 550, 1200], "candle": "z", "toys": 10, "replicas": 5, "efficiencies": [0.5, 0.2, 0.05]}
INJECTED_MU = 4


def write_data_sample(path, mu, z_strength=1):
    parts = [
        make_jet_events(60_000, 10),
        make_jet_events(1500 * z_strength, 11, 91),
        make_jet_events(150 * mu, 12, 125),
    ]
    data = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {"role": "data", "files": nano.write_events(path, data, without=["genWeight"])}


def make_jet_events(event_count, seed, peak_mass=None):
    """Return plain NanoAOD branches. QCD's score rises with the mass, and a resonance's is higher by 1.5."""
    rng = np.random.default_rng(seed)
    mass = rng.normal(peak_mass, 9, event_count) if peak_mass else 35 + rng.exponential(90, event_count)
    fat_jet = {
        "pt": 450 * rng.random(event_count) ** -0.2,
        "eta": 0.0,
        "phi": 0.0,
        "mass": mass,
        "msoftdrop": mass,
        "rawFactor": 0.0,
    }
    fat_jet |= {
        "n2b1": rng.uniform(0.1, 0.4, event_count),
        "btagHbb": 1.0,
        "mine": rng.normal(mass / 60 + 1.5 * bool(peak_mass)),
    }
    numbers = {
        "run": np.full(event_count, seed),
        "luminosityBlock": np.ones(event_count, int),
        "event": np.arange(event_count),
    }
    return numbers | {
        "genWeight": np.ones(event_count),
        "FatJet": ak.unflatten(ak.zip(fat_jet), np.ones(event_count, int)),
    }


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    samples = {}
    # At 1/fb, a cross-section of 1 pb is 1000 events.
    parts = {
        "higgs": ("signal", 8000, 125, 0.15),
        "qcd": ("background", 60_000, None, 60),
        "z": ("minor", 8000, 91, 1.5),
    }
    for seed, (name, (role, event_count, peak_mass, cross_section)) in enumerate(parts.items()):
        samples[name] = {
            "role": role,
            "cross_section": cross_section,
            "files": nano.write_events(directory / f"{name}.root", make_jet_events(event_count, seed, peak_mass)),
        }
    samples["data"] = write_data_sample(directory / "data.root", INJECTED_MU)
    return {
        "luminosity": 1,
        "samples": samples,
        "selection": {"b_tag": nano.TAG},
        "taggers": ["FatJet_mine", "n2"],
        "k_fold": True,
        "chunk_size": 20_000,
        "corrections": {"jets": {"energy_error": 0.02, "mass_scale": [1, 1.01, 0.99]}},
        "fit": {"replicas": 20},
        "search": SEARCH,
    }


def run_search(settings, directory, **changes):
    return pipeline.run(validate_settings(Config, settings | changes, "test"), directory, workers=1)


@pytest.fixture(scope="module")
def blinded(settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("blinded")
    return directory, run_search(settings, directory)


def test_taggers_are_ranked_and_decorrelated(blinded):
    search = blinded[1].search
    mine, n2 = search.ranking.values()
    assert list(search.ranking) == ["FatJet_mine", "n2"]
    assert mine.known_z.value > mine.z.value > 2 * n2.z.value > 0
    # The error includes that of the ridge fitted to simulated QCD, and five replicas give it only to 35%.
    assert 0.02 * mine.z.value < mine.z.error < 0.17 * mine.z.value
    assert mine.plain_cut.p_value < 1e-10 and mine.decorrelated_cut.p_value > 1e-3
    assert abs(mine.spurious_signal.value) < 3 * mine.spurious_signal.error
    assert [estimate.value for estimate in search.injected.values()] == pytest.approx([0, 1, 3], abs=0.01)


def test_only_the_first_tagger_is_fitted_without_a_ranking(settings, blinded, tmp_path):
    """The second tagger has one fold, which would halve the events of the first in a ranking."""
    directory = shutil.copytree(blinded[0], tmp_path / "run")
    changes = {"search": SEARCH | {"rank_taggers": False}, "k_fold": ["FatJet_mine"], "figures": []}
    ranking = run_search(settings, directory, **changes).search.ranking
    assert list(ranking) == ["FatJet_mine"]
    assert ranking["FatJet_mine"].z == blinded[1].search.ranking["FatJet_mine"].z


def test_tagger_can_fit_a_mass_of_its_own(settings, blinded, tmp_path):
    source_path = tmp_path / "mine.py"
    source_path.write_text("def coarse(events, jet):\n    return jet.msoftdrop + events.event % 41 - 20\n")
    changes = {
        "search": SEARCH | {"taggers": {"FatJet_mine": {"mass": "coarse"}}},
        "figures": [],
        "python": str(source_path),
    }
    simulated = {name: sample for name, sample in settings["samples"].items() if name != "data"}
    search = run_search(settings, tmp_path / "run", samples=simulated, **changes).search
    msd_ranking = blinded[1].search.ranking
    assert (search.mass, search.ranking["n2"].mass) == ("coarse", "msd")
    assert search.ranking["n2"].known_z.value == pytest.approx(msd_ranking["n2"].known_z.value)
    assert search.ranking["FatJet_mine"].known_z.value < 0.85 * msd_ranking["FatJet_mine"].known_z.value


def test_pyhf_opens_the_workspaces(blinded):
    directory, results = blinded
    for name in "search", "search-FatJet_mine":
        spec = json.loads((directory / "workspaces" / f"{name}.json").read_text())
        assert {"mu", "mu_z", "systematic jes", "systematic jms", "luminosity", "rate of z"} < set(
            pyhf.Workspace(spec).model().config.parameters
        )
    likelihood = Likelihood(spec)
    assert inference.compute_significance(
        likelihood, likelihood.data, likelihood.fit(likelihood.data)
    ) == pytest.approx(results.search.ranking["FatJet_mine"].z.value)


def test_blinded_outputs_do_not_depend_on_what_is_in_the_window(blinded, settings, tmp_path):
    directory, results = blinded
    measurement = results.search.measurement
    assert (measurement.source, measurement.mu, measurement.z, measurement.upper_limit) == (
        "blinded collisions",
        None,
        None,
        None,
    )
    assert measurement.candle.value == pytest.approx(1, abs=3 * measurement.candle.error)
    observed_counts = measurement.projections["post-fit band 3"].observed[:20]
    assert [index for index, count in enumerate(observed_counts) if count is None] == [10, 11, 12, 13]

    events = uproot.open(settings["samples"]["data"]["files"])["Events"].arrays()
    outside = events[~ak.any((events.FatJet_msoftdrop >= 110) & (events.FatJet_msoftdrop < 138), axis=1)]
    inside = events[
        ak.any((events.FatJet_msoftdrop > 115) & (events.FatJet_msoftdrop < 130), axis=1) & (events.run == 10)
    ]
    inside = inside[ak.all((inside.FatJet_pt < 900) & (inside.FatJet_pt > 470), axis=1)][:100]
    fat_jet = {
        name.removeprefix("FatJet_"): ak.concatenate([outside[name], inside[name]])
        for name in events.fields
        if name.startswith("FatJet_")
    }
    other = {name: ak.concatenate([outside[name], inside[name]]) for name in ("run", "luminosityBlock", "event")}
    samples = settings["samples"] | {
        "data": {
            "role": "data",
            "files": nano.write_events(tmp_path / "other.root", other | {"FatJet": ak.zip(fat_jet)}),
        }
    }
    copy = shutil.copytree(directory, tmp_path / "copy")
    new_results = run_search(settings, copy, samples=samples, figures=[])
    assert new_results.search == results.search
    assert new_results.cutflow["data"][-1] == results.cutflow["data"][-1]
    assert (copy / "workspaces/search.json").read_bytes() == (directory / "workspaces/search.json").read_bytes()
    with uproot.open(copy / "histograms.root") as actual, uproot.open(directory / "histograms.root") as expected:
        for name in set(actual["data"].keys(cycle=False)) - {"cutflow", "cutflow_events"}:
            assert actual["data"][name].values().tolist() == expected["data"][name].values().tolist()
    masses = pq.read_table(list(directory.glob("tensors/*/data/*.parquet")), columns=["msd"])["msd"].to_numpy()
    assert len(masses) > 10_000 and not np.any((masses >= 110) & (masses < 138))


def test_unblinding_finds_the_signal_and_blinding_again_leaves_no_trace(blinded, settings, tmp_path):
    directory = shutil.copytree(blinded[0], tmp_path / "copy")
    measurement = run_search(settings, directory, collisions={"unblind": True}).search.measurement
    assert measurement.mu.value == pytest.approx(INJECTED_MU, abs=3 * measurement.mu.error)
    assert measurement.z > 3 and measurement.upper_limit > measurement.mu.value
    assert all(nuisance.impact for nuisance in measurement.nuisances)
    assert run_search(settings, directory) == blinded[1]
    assert {path.relative_to(directory) for path in directory.rglob("*.parquet")} == {
        path.relative_to(blinded[0]) for path in blinded[0].rglob("*.parquet")
    }


def test_strong_resonances_are_recovered_within_ten_percent(settings, tmp_path):
    samples = settings["samples"] | {"data": write_data_sample(tmp_path / "data.root", mu=30, z_strength=4)}
    samples["z"] = samples["z"] | {"k_factor": 4}
    changes = {"samples": samples, "taggers": ["FatJet_mine"], "collisions": {"unblind": True}, "figures": []}
    measurement = run_search(settings, tmp_path / "run", **changes).search.measurement
    assert (measurement.mu.value, measurement.candle.value) == pytest.approx((30, 1), rel=0.1)


def test_search_that_is_not_required_is_left_out_for_too_few_events(settings, tmp_path):
    samples = {name: settings["samples"][name] for name in ("higgs", "qcd")}
    samples["qcd"] = samples["qcd"] | {"files": nano.write_events(tmp_path / "few.root", make_jet_events(80, 1))}
    changes = {"samples": samples, "figures": ["roc", "post-fit"], "corrections": {}}
    with pytest.raises(UserError, match="too few for bands"):
        run_search(settings, tmp_path / "run", **changes, search={})
    results = run_search(settings, tmp_path / "run", **changes, search={"required": False})
    assert results.search is None and results.taggers["FatJet_mine"].auc > 0.7
    assert "too few for bands" in results.notes[0] in html.unescape((tmp_path / "run/report.html").read_text())
    assert [path.name for path in tmp_path.glob("run/figures/*.png")] == ["roc.png"]
