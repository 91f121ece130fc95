"""The search's control sample, and the search without simulated QCD, from files with the manual's settings."""

import awkward as ak
import manual
import nano
import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.models.event_classifier import DenseNetwork, EventClassifier
from higgsjet.pipeline.driver import plan_run
from higgsjet.pipeline.graph import GraphRunner
from higgsjet.pipeline.metadata_cache import FileMetadataCache
from higgsjet.pipeline.resolve import classifiers
from higgsjet.pipeline.store import ArtifactStore
from higgsjet.processors.execution.executor import Executor
from higgsjet.settings import validate_settings

TAGGER = "FatJet_mine"
SEARCH = {
    "pt_edges": [450, 1200],
    "mass_bins": 12,
    "efficiencies": [0.5, 0.2, 0.05],
    "order": [2, 0],
    "scan_masses": [90],
    "toys": 10,
    "replicas": 5,
}
TAGGED_COUNT = 30_000
UNTAGGED_COUNT = 150_000


def make_events(event_count, run, b_tag=1.0, n2=0.2, is_signal=False, stretch=0.0):
    """Return events with one jet. `stretch` widens the score's distribution at the signal's mass."""
    rng = np.random.default_rng(run)
    mass = rng.normal(125, 9, event_count) if is_signal else 35 + rng.exponential(90, event_count)
    score = rng.normal(2 * is_signal, 1 + stretch * np.exp(-(((mass - 125) / 9) ** 2) / 2))
    pt = 450 * rng.random(event_count) ** -0.2
    jet = {"pt": pt, "eta": 0.0, "phi": 0.0, "mass": mass, "msoftdrop": mass, "rawFactor": 0.0}
    jet |= {"n2b1": n2, "btagHbb": b_tag, "mine": score}
    return {
        "run": np.full(event_count, run),
        "luminosityBlock": np.ones(event_count, int),
        "event": np.arange(event_count),
        "genWeight": np.ones(event_count),
        "FatJet": ak.unflatten(ak.zip(jet), np.ones(event_count, int)),
    }


def write_data(path, *parts):
    events = {name: ak.concatenate([part[name] for part in parts]) for name in parts[0]}
    return {"role": "data", "files": nano.write_events(path, events, without=["genWeight"])}


def read_example(key):
    """Return the example of docs/search.md that contains `key`."""
    (block,) = (text for text in manual.list_code_blocks(manual.ROOT / "docs/search.md", "yaml") if key in text)
    return yaml.safe_load(block)


def build_config(samples, search=None, **changes):
    settings = {
        "luminosity": 1,
        "samples": samples,
        "selection": {"b_tag": nano.TAG},
        "collisions": {"unblind": True},
        "taggers": [TAGGER],
        "figures": [],
        "search": SEARCH | (search or {}),
    }
    return validate_settings(Config, settings | changes, "test")


def run_search(directory, samples, search=None, **changes):
    return pipeline.run(build_config(samples, search, **changes), directory / "run", workers=1, until="fit").search


@pytest.fixture(scope="module")
def signal(tmp_path_factory):
    path = nano.write_events(tmp_path_factory.mktemp("files") / "higgs.root", make_events(8000, 1, is_signal=True))
    return {"higgs": {"role": "signal", "cross_section": 0.1, "files": path}}


@pytest.mark.slow
def test_data_that_fail_the_b_tag_remove_a_false_signal(signal, tmp_path):
    parts = make_events(TAGGED_COUNT, 2, stretch=0.2), make_events(UNTAGGED_COUNT, 3, b_tag=0.0, stretch=0.2)
    samples = signal | {"data": write_data(tmp_path / "data.root", *parts)}
    corrected = run_search(tmp_path, samples)
    control = corrected.ranking[TAGGER].ridge_control
    fitted_count = sum(sum(band.observed) for name, band in corrected.measurement.projections.items() if "post" in name)
    assert control.events / fitted_count == pytest.approx(UNTAGGED_COUNT / TAGGED_COUNT, rel=0.01)
    assert control.p_value < 1e-6
    assert corrected.measurement.z < 1

    uncorrected = run_search(tmp_path, samples, {"ridge_control": {"failed_b_tag": False}})
    assert uncorrected.ranking[TAGGER].ridge_control is None
    assert uncorrected.measurement.z > 2.5
    assert not list((tmp_path / "run").glob("ridge-control/**/*.parquet"))


@pytest.mark.slow
def test_blinded_control_sample_takes_a_share_of_the_files_and_stores_no_event_in_the_window(signal, tmp_path):
    files = [
        write_data(tmp_path / f"{run}.root", make_events(5000, run), make_events(5000, run + 10, b_tag=0.0))["files"]
        for run in (2, 3, 4, 5)
    ]
    samples = signal | {"data": {"role": "data", "files": files}}
    result = run_search(tmp_path, samples, read_example("file_share")["search"], collisions={})
    assert result.ranking[TAGGER].ridge_control.shift is None
    (shard,) = (tmp_path / "run").glob("ridge-control/**/*.parquet")
    masses = pq.read_table(shard)["msd"].to_numpy()
    assert len(masses) > 2000
    assert not np.any((masses >= 110) & (masses < 138))


@pytest.mark.slow
def test_validation_region_is_a_control_sample(signal, tmp_path):
    parts = make_events(10_000, 2), make_events(40_000, 3, n2=0.35, stretch=0.3)
    samples = signal | {"data": write_data(tmp_path / "data.root", *parts)}
    example = read_example("role: validation")
    result = run_search(tmp_path, samples, example["search"], regions=example["regions"])
    control = result.ranking[TAGGER].ridge_control
    assert 25_000 < control.events < 40_000
    assert control.shift[-1] == pytest.approx(0.3, abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bands", "pass-fail"])
def test_expected_z_from_blinded_data_equals_that_from_simulated_qcd(signal, tmp_path, method):
    samples = signal | {"data": write_data(tmp_path / "data.root", make_events(60_000, 2))}
    search = {"method": method} | ({} if method == "bands" else {"efficiencies": [0.5, 0.2, 0.07, 0.02, 0.005, 0.001]})
    actual = run_search(tmp_path, samples, search, collisions={}, k_fold=True)
    qcd_path = nano.write_events(tmp_path / "qcd.root", make_events(120_000, 3))
    samples["qcd"] = {"role": "background", "cross_section": 60, "files": qcd_path}
    expected = run_search(tmp_path, samples, search, collisions={}, k_fold=True, fit={"replicas": 20})
    assert actual.measurement.withheld is None
    assert actual.ranking[TAGGER].known_z.value == pytest.approx(expected.ranking[TAGGER].known_z.value, rel=0.08)


def select_control_events(config, output_directory):
    """Return the events of the control sample, after running only the tasks that they need."""
    store = ArtifactStore(output_directory)
    with Executor(workers=1) as executor, store.lock_directory():
        graph = plan_run(config, FileMetadataCache(store, executor), "fit").graph
        return GraphRunner(graph, store, executor, config.seed).run_task(graph.tasks["ridge-control/events"]).value


@pytest.fixture
def small_samples(signal, tmp_path):
    qcd_path = nano.write_events(tmp_path / "qcd.root", make_events(200, 2))
    return signal | {
        "qcd": {"role": "background", "cross_section": 1, "files": qcd_path},
        "data": write_data(tmp_path / "data.root", make_events(200, 3, b_tag=0.0)),
    }


def test_blinded_rerun_that_ends_before_the_fit_deletes_the_unblinded_control_sample(small_samples, tmp_path):
    select_control_events(build_config(small_samples), tmp_path / "run")
    (shard,) = (tmp_path / "run").glob("ridge-control/**/*.parquet")
    pipeline.run(build_config(small_samples, collisions={}), tmp_path / "run", workers=1, until="select")
    assert not shard.exists()


def build_constant_classifier(context, settings, events) -> EventClassifier:
    return EventClassifier(["pt"], [DenseNetwork([0.0], [1.0], [[[0.0], [0.0]]], [[1.0]])])


def test_control_sample_passes_a_signal_region_that_cuts_on_a_classifier(small_samples, tmp_path, monkeypatch):
    monkeypatch.setattr(classifiers, "train_classifier", build_constant_classifier)
    config = build_config(
        small_samples,
        classifiers={"dnn": {"inputs": ["pt"], "regions": ["all"]}},
        regions={"signal": {"cuts": ["dnn > 0.5"]}, "all": {"role": "validation"}},
    )
    events = select_control_events(config, tmp_path / "run")
    (table,) = events.iter_nominal_tables("data")
    actual, expected = (events.fillers["data"].compute_weights(table, region).sum() for region in ("signal", "all"))
    assert actual == expected > 0


def test_rejects_control_region_that_is_fitted(signal):
    samples = signal | {"data": {"role": "data", "files": signal["higgs"]["files"]}}
    with pytest.raises(UserError, match=r"search.ridge_control.regions: .*validation region"):
        build_config(samples, {"ridge_control": {"regions": "signal"}}, regions={"signal": {}})
