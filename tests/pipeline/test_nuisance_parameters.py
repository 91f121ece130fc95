"""Systematics from other samples, and nuisance parameters that are renamed or split by era."""

import json
from pathlib import Path

import numpy as np
import pytest
import toy
import yaml
from manual import ROOT, list_code_blocks
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.errors import UserError

EVENT_COUNT = 1000
MASS_EDGES = [40, 80, 120, 160, 200]
HISTOGRAMS = {"msd": {"column": "msd", "bins": MASS_EDGES}}


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_sample(name, seed, cross_section, event_count=EVENT_COUNT, signal=False, **settings):
    """Return a new sample's entry, and its expected events in `MASS_EDGES`."""
    branches = toy.make_events(event_count, seed, signal)
    entry = {"files": toy.write_events(f"{name}.root", branches), "cross_section": cross_section, **settings}
    masses = np.asarray(branches["FatJet"].msoftdrop[:, 0])[toy.apply_default_selection(branches)]
    return entry, np.histogram(masses, MASS_EDGES)[0] * cross_section * toy.EVENTS_PER_PB / event_count


def run_histograms(samples, **settings):
    samples = {"sig": None, "bkg": None} | samples
    toy.run_analysis(samples, until="histogram", taggers=[], histograms=HISTOGRAMS, **settings)


def read_variations(process, era="all"):
    histogram = toy.read_histogram(f"regions/inclusive/{era}/{process}/msd_variations")
    return {name: histogram[:, name].values() for name in histogram.axes[1]}


def test_other_samples_replace_only_their_nominal_samples_in_one_variation():
    samples = {}
    expected = {}
    for seed, (name, cross_section) in enumerate({"hadronic": 2, "leptonic": 1, "high": 3, "low": 1.5}.items()):
        membership = {"process": "top"} if seed < 2 else {"role": "variation"}
        samples[name], expected[name] = write_sample(name, seed, cross_section, EVENT_COUNT + 100 * seed, **membership)
    samples["herwig"], expected["herwig"] = write_sample("herwig", 5, 6, role="variation")
    systematics = {
        "hdamp": {"samples": {"hadronic": ["high", "low"]}},
        "shower": {"samples": {"hadronic": "herwig", "leptonic": "herwig"}},
        "hadronisation": {"samples": {"hadronic": "high"}, "symmetrise": False},
        "scale_factor": {"weight": [0.5, 0.6, 0.4], "processes": "top"},
    }
    run_histograms(samples, processes={"top": {"role": "background"}}, systematics=systematics)
    actual = {name: 2 * values for name, values in read_variations("top").items()}
    nominal = expected["hadronic"] + expected["leptonic"]
    assert_allclose(actual["nominal"], nominal)
    assert_allclose(actual["hdamp_up"], expected["high"] + expected["leptonic"])
    assert_allclose(actual["hdamp_down"], expected["low"] + expected["leptonic"])
    assert_allclose(actual["shower_up"], expected["herwig"])
    assert_allclose(actual["shower_down"], np.maximum(2 * nominal - expected["herwig"], 0), atol=1e-6)
    assert_allclose(actual["hadronisation_up"], actual["hdamp_up"])
    assert_allclose(actual["hadronisation_down"], nominal)
    assert_allclose(actual["scale_factor_up"], 1.2 * nominal)
    assert list(pipeline.read_yields("out").regions["inclusive"].processes) == ["top"]


def test_uncorrelated_eras_add_in_quadrature_and_each_parameter_moves_only_its_eras():
    eras = ["2022", "2022EE", "2023"]
    samples = {}
    expected = {}
    for seed, era in enumerate(eras):
        samples[f"top-{era}"], expected[era] = write_sample(era, seed, 1, process="top", era=era)
    run_histograms(
        samples,
        eras=dict.fromkeys(eras, {}),  # noqa: RUF024
        processes={"top": {"role": "background"}},
        corrections={"weights": {"pileup": {"branches": [1, 1.1, 0.9]}}},
        systematics={
            "pileup": {"name": "CMS_pileup", "correlated": False},
            "lumi": {"rate": [1.2, 0.8], "name": {"2022": "lumi_2022", "2022EE": "lumi_2022"}},
        },
    )
    factors = {f"CMS_pileup_{era}": {era: 1.1} for era in eras}
    factors |= {"lumi_2022": {"2022": 1.2, "2022EE": 1.2}, "lumi": {"2023": 1.2}}
    for era in eras:
        actual = read_variations("top", era)
        assert list(actual) == ["nominal", *(f"{name}_{side}" for name in factors for side in ("up", "down"))]
        for name, factors_by_era in factors.items():
            assert_allclose(actual[f"{name}_up"], factors_by_era.get(era, 1) * expected[era], rtol=1e-6)
    yields = pipeline.read_yields("out")
    totals = {era: yields.by_era[era]["inclusive"].background.value for era in eras}
    shifts = [sum((factor - 1) * totals[era] for era, factor in by_era.items()) for by_era in factors.values()]
    assert yields.regions["inclusive"].background.up == pytest.approx(np.linalg.norm(shifts))
    assert "CMS_pileup_2023_up" in list(toy.read_histogram("top-2023/msd_variations").axes[1])


@pytest.mark.parametrize(
    ("example_index", "path", "parameters"),
    [
        (0, "all/tt", "hdamp shower"),
        (1, "2023/tt", "CMS_scale_j CMS_res_j_2022 CMS_res_j_2022EE CMS_res_j_2023 lumi_2022 lumi_2023"),
    ],
)
def test_examples_of_the_manual_give_their_parameters(example_index, path, parameters):
    settings = yaml.safe_load(list_code_blocks(ROOT / "docs/nuisance-parameters.md", "yaml")[example_index])
    for seed, sample in enumerate(settings["samples"].values()):
        toy.write_events(sample["files"], toy.make_events(100, seed))
    settings["samples"] |= {"sig": None, "bkg": None}
    toy.run_analysis(until="histogram", **settings)
    variations = toy.read_histogram(f"regions/inclusive/{path}/msd_variations").axes[1]
    assert {name.rpartition("_")[0] for name in list(variations)[1:]} == set(parameters.split())


@pytest.mark.slow
def test_search_has_the_variation_of_another_sample_under_the_users_name():
    samples = {
        "sig": write_sample("sig", 0, 0.01, 3000, signal=True, role="signal")[0],
        "bkg": write_sample("bkg", 1, 5, 20_000, role="background")[0],
        "same-events": write_sample("same-events", 0, 0.012, 3000, signal=True, role="variation")[0],
    }
    systematics = {"model": {"samples": {"sig": "same-events"}, "name": "CMS_model", "correlated": False}}
    results = toy.run_analysis(samples, search={}, systematics=systematics)
    assert list(results.cutflow) == ["sig", "bkg"]
    workspace = json.loads(Path("out/workspaces/search.json").read_text(encoding="utf-8"))
    rate_factors = [
        [modifier["data"]["hi"], modifier["data"]["lo"]]
        for channel in workspace["channels"]
        for sample in channel["samples"]
        for modifier in sample["modifiers"]
        if modifier["name"] == "systematic CMS_model_all" and modifier["type"] == "normsys"
    ]
    assert_allclose(np.unique(np.round(rate_factors, 6), axis=0), [[1.2, 0.8]])
    assert "\nCMS_model_all " in Path("out/combine/search.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("systematics", "message"),
    [
        ({}, "no systematic names it"),
        ({"a": {"samples": {"bgk": "other"}}}, "did you mean 'bkg'"),
        ({"a": {"samples": {"bkg": "sig"}}}, "give sig the role variation"),
        ({"a": {"samples": {"bkg": "other", "sig": "other"}}}, "samples of both"),
        ({"a": {"samples": {"bkg": "other"}, "rate": 1.1}}, "give one of"),
        ({"a": {"samples": {"bkg": "other"}, "processes": "bkg"}}, "omit processes"),
        ({"a": {"samples": {"bkg": "other"}}, "jer": {"name": "CMS_res_j"}}, "no variation of that name"),
        ({"a": {"samples": {"bkg": "other"}}, "b": {"rate": 1.1, "name": "a"}}, "parameter named a too"),
        ({"a": {"samples": {"bkg": "other"}, "name": {"2022": "x"}}}, "unknown era '2022'"),
    ],
)
def test_inconsistent_systematic_is_an_error(systematics, message):
    with pytest.raises(UserError, match=message):
        toy.make_config({"other": {"role": "variation", "files": "other.root"}}, systematics=systematics)
