"""Substructure observables as columns and taggers of a config."""

from pathlib import Path

import awkward as ak
import numpy as np
import particle_toy
import pytest
import toy
import yaml
from manual import ROOT, list_code_blocks
from numpy.testing import assert_allclose
from toy_jets import OPEN_SELECTION, build_dijets, run_sample

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.substructure import compute_observables

NAMES = ["c2", "d2", "zg", "rg", "tau3", "tau21", "tau43"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export_columns(names):
    pipeline.events("out", "events.parquet", region="inclusive", columns=names, workers=1)
    return ak.from_parquet("events.parquet")


@pytest.mark.slow
def test_columns_equal_the_library_also_if_they_are_added_to_a_finished_run():
    branches = particle_toy.make_events(20, 1)
    expected = compute_observables(branches["PFCands"][:, : particle_toy.JET_PARTICLE_COUNT], NAMES)
    path = str(toy.write_events("bkg.root", branches))
    assert "d2" not in run_sample(path, ["tau21"]).fields
    rows = run_sample(path, NAMES[1:], until="histogram")
    assert "d2" in rows.fields and "c2" not in rows.fields
    actual = export_columns(NAMES)
    for name in NAMES:
        assert_allclose(actual[name].to_numpy(), expected[name], rtol=1e-6, err_msg=name)


@pytest.mark.slow
def test_manual_example_has_taggers_that_prefer_two_prongs():
    rng = np.random.default_rng(1)
    background = particle_toy.make_events(300, 2)
    particles = background["PFCands"]
    background["PFCands"]["phi"] = particles.phi + ak.from_regular(rng.normal(0, 0.05, particles.phi.to_numpy().shape))
    samples = {
        name: {"role": name, "cross_section": 1, "files": str(toy.write_events(f"{name}.root", branches))}
        for name, branches in (("signal", particle_toy.make_events(300, 1)), ("background", background))
    }
    settings = yaml.safe_load(list_code_blocks(ROOT / "docs/substructure.md", "yaml")[0])
    settings |= {"samples": samples, "selection": OPEN_SELECTION, "figures": ["roc"], "fit": {"replicas": 20}}
    Path("config.yaml").write_text(yaml.safe_dump(settings))
    results = pipeline.run("config.yaml", "out", workers=1)
    assert min(results.taggers[name].auc for name in ("d2", "tau21")) > 0.9


@pytest.mark.slow
def test_stored_jets_give_tau_ratios_and_no_d2():
    branches = build_dijets(5, pt=[600.0, 300.0], tau2=0.25, tau3=0.125)
    run_sample(branches, ["tau32"], until="histogram")
    assert export_columns(["tau32"]).tau32.tolist() == [0.5] * 5
    with pytest.raises(UserError, match="no particles, so it has no d2"):
        run_sample(branches, ["d2"])
    with pytest.raises(UserError, match="no branch FatJet_tau4"):
        run_sample(branches, ["tau43"])


def test_own_column_replaces_the_builtin_one():
    config = load_config("two-stream", taggers=["d2", "c2"], columns={"d2": "-n2"})
    assert [config.get_tagger(name).sign for name in config.taggers] == [1, -1]
    plan = config.build_selection_plan(next(iter(config.samples)))
    assert plan.list_optional_columns(plan.sources[-1]) == ["c2"]
