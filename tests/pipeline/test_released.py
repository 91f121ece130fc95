"""What earlier versions stored. The files of 0.1.0 are in tests/released, with their curves truncated."""

import json
import os
import zipfile
from pathlib import Path

import awkward as ak
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy
import uproot
import yaml
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet import pipeline
from higgsjet.analysis.features.tensors import FULL_EVENT_TENSORS
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.files import read_histograms
from higgsjet.models.store import ModelCard, read_card
from higgsjet.processors import skim
from higgsjet.processors.shards import read_table

RELEASED = Path(__file__).parents[1] / "released"
MODELS = {"0.2.0": "particles.keras", "0.3.0": "mass-blind.keras"}
REMOVED_SEARCH_KEYS = ("map_knots", "min_order", "max_order", "f_test")


def is_superset(actual, stored):
    """Return whether `actual` has every value of `stored`, at any depth. It may have further keys."""
    if isinstance(stored, dict):
        return all(is_superset(actual[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(actual) == len(stored) and all(map(is_superset, actual, stored))
    return actual == stored


def test_results_load_completely():
    stored = json.loads((RELEASED / "results.json").read_text())
    assert is_superset(pipeline.read_results(RELEASED).model_dump(mode="json"), stored)


@pytest.mark.parametrize("kind", ["double-b", "z-jet"])
def test_models_card_loads_completely(kind):
    stored = json.loads((RELEASED / f"{kind}.json").read_text())
    assert is_superset(ModelCard.model_validate(stored).model_dump(mode="json"), stored)


@pytest.fixture(scope="module")
def releases():
    """Return the directory with the files that each version wrote: see docs/development.md."""
    if "HIGGSJET_RELEASED" not in os.environ:
        pytest.skip("HIGGSJET_RELEASED is unset")
    return Path(os.environ["HIGGSJET_RELEASED"])


@pytest.fixture(params=list(MODELS))
def stored(request, releases):
    return releases / request.param


def read_upgraded_config(path):
    """Return the values of a stored config after the changelog's upgrade step for the search's 0.2.0 keys."""
    values = yaml.safe_load(path.read_text())
    search = values["search"]
    if search and "max_order" in search:
        search["order"] = search["max_order"]
        for key in REMOVED_SEARCH_KEYS:
            del search[key]
    return values


def write_config(values, directory):
    path = directory / "config.yaml"
    path.write_text(yaml.safe_dump(values, sort_keys=False))
    return path


@pytest.mark.parametrize("name", ["0.2.0/demo", "0.2.0/search", "0.2.0/lund-bp1"])
def test_0_2_0_config_keeps_each_of_its_values_after_the_upgrade_step(releases, name, tmp_path):
    expected = read_upgraded_config(releases / f"{name}.yaml")
    assert is_superset(load_config(write_config(expected, tmp_path)).model_dump(mode="json"), expected)


@pytest.mark.parametrize("key", REMOVED_SEARCH_KEYS)
def test_removed_search_key_is_refused_by_name(releases, key, tmp_path):
    path = releases / "0.2.0/search.yaml"
    values = read_upgraded_config(path)
    values["search"][key] = yaml.safe_load(path.read_text())["search"][key]
    with pytest.raises(UserError, match=key):
        load_config(write_config(values, tmp_path))


@pytest.mark.parametrize("name", ["demo", "search", "cms"])
def test_0_3_0_config_keeps_each_of_its_values(releases, name, tmp_path):
    expected = yaml.safe_load((releases / f"0.3.0/{name}.yaml").read_text())
    assert is_superset(load_config(releases / f"0.3.0/{name}.yaml").model_dump(mode="json"), expected)


def test_later_results_and_histograms_load_completely(stored):
    results = json.loads((stored / "results.json").read_text())
    assert is_superset(pipeline.read_results(stored).model_dump(mode="json"), results)
    histograms = read_histograms(stored / "histograms.root")
    with uproot.open(stored / "histograms.root") as file:
        for name in file.keys(cycle=False, filter_classname="TH*"):
            assert_array_equal(histograms[name].values(), file[name].values())


def test_yields_load_completely(releases):
    expected = json.loads((releases / "0.3.0/yields.json").read_text())
    assert is_superset(pipeline.read_yields(releases / "0.3.0").model_dump(mode="json"), expected)


def test_old_card_loads_completely_and_expects_the_exact_missing_pt(stored):
    path = stored / MODELS[stored.name]
    with zipfile.ZipFile(path) as archive:
        expected = json.loads(archive.read("higgsjet.json"))
    card = read_card(path)
    assert is_superset(card.model_dump(mode="json"), expected)
    assert card.missing_pt == "exact"


@pytest.mark.parametrize("is_smeared", [False, True])
def test_old_events_give_the_old_shard_except_for_the_missing_pt(stored, is_smeared, tmp_path, monkeypatch):
    particle_toy.store_all_tensors(monkeypatch)
    if not is_smeared:
        monkeypatch.setattr(skim, "smear_missing_pt", lambda chunk: chunk)
    samples = {"ggh": {"role": "signal", "files": str(stored / "events.root")}}
    config_path = write_config(read_upgraded_config(stored / "demo.yaml"), tmp_path)
    config = load_config(config_path, samples=samples, taggers=[], figures=[], search=None, eft=None)
    pipeline.run(config, tmp_path / "run", workers=1, until="select")
    old = read_table([stored / "shard.parquet"], pq.read_schema(stored / "shard.parquet").names)
    new = toy.read_shard_rows(tmp_path.glob("run/tensors/*/*/*.parquet"))
    for name in old.fields:
        if is_smeared and name in FULL_EVENT_TENSORS:
            assert not ak.almost_equal(ak.ravel(new[name]), ak.ravel(old[name]), rtol=1e-3, dtype_exact=False), name
        else:
            assert_allclose(ak.ravel(new[name]), ak.ravel(old[name]), rtol=1e-6, err_msg=name)


@pytest.mark.slow
def test_old_model_gives_its_old_scores(stored, tmp_path):
    pipeline.score(stored / MODELS[stored.name], [stored / "events.root"], tmp_path / "scores.parquet", workers=1)
    old, new = (pq.read_table(directory / "scores.parquet") for directory in (stored, tmp_path))
    assert new.column_names == old.column_names
    for name in old.column_names:
        assert_allclose(new[name], old[name], rtol=1e-5, err_msg=name)
