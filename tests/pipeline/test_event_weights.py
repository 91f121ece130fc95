"""Scale factors with several uncertainty sources, and envelopes, against NumPy."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.errors import UserError

EVENT_COUNT = 600
EVENT_WEIGHT = 5 * toy.EVENTS_PER_PB / EVENT_COUNT
SCALE = "LHEScaleWeight[0:9]"


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return toy.make_events(EVENT_COUNT, 1)


def compute_yields(branches, runs=None, **settings):
    """Return the yield of a background sample with `branches` in each variation, in units of one event."""
    toy.write_events("bkg.root", branches, **runs or {})
    histograms = {"h": {"column": "pt", "bins": [0, 10_000]}}
    toy.run_analysis({"sig": None}, until="histogram", taggers=[], histograms=histograms, **settings)
    histogram = toy.read_histogram("regions/inclusive/all/bkg/h_variations")
    return dict(zip(histogram.axes[1], histogram.values()[0] / EVENT_WEIGHT, strict=True))


def write_lookup(factors):
    content = [{"key": key, "value": value} for key, value in factors.items()]
    correction = {
        "name": "sf",
        "version": 1,
        "inputs": [{"name": "variation", "type": "string"}],
        "output": {"name": "weight", "type": "real"},
        "data": {"nodetype": "category", "input": "variation", "content": content},
    }
    Path("sf.json").write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))


def build_lookup(variation, path="sf.json"):
    return {"file": path, "name": "sf", "inputs": {"variation": variation}}


@pytest.mark.parametrize("kind", ["lookup", "branches"])
def test_nominal_factor_is_applied_once_for_two_sources(events, kind):
    factors = {"nominal": 0.8, "stat_up": 0.9, "stat_down": 0.7, "syst_up": 0.85, "syst_down": 0.6}
    write_lookup(factors)
    branches = events | {name: np.full(EVENT_COUNT, factor) for name, factor in factors.items()}
    sources = {name: ["nominal", f"{name}_up", f"{name}_down"] for name in ("stat", "syst")}
    systematics = {name: {"weight": build_lookup(x) if kind == "lookup" else x} for name, x in sources.items()}
    nominal = build_lookup("nominal") if kind == "lookup" else {"branches": ["nominal"]}
    corrections = {"weights": {"sf": nominal, "other": {"branches": [0.5]}}}
    actual = compute_yields(branches, systematics=systematics, corrections=corrections)
    selected_count = toy.apply_default_selection(events).sum()
    assert actual == pytest.approx({name: 0.5 * factor * selected_count for name, factor in factors.items()})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([0.9, 1.0, 0.8], [0.9, 0.95, 0.85], "nominal value 0.9, which may be one scale factor or two"),
        (["w", "up", "down"], ["w", "down", "up"], "a and b are the same weight"),
        (build_lookup(["n", "u", "d"]), build_lookup(["n", "x", "y"], "copy.json"), "same nominal inputs"),
    ],
)
def test_ambiguous_shared_nominal_is_an_error(first, second, message):
    with pytest.raises(UserError, match=message):
        toy.make_config(systematics={"a": {"weight": first}, "b": {"weight": second}})


@pytest.mark.parametrize("stored_count", [8, 9])
def test_scale_envelopes_are_relative_to_the_central_weight(events, stored_count):
    rng = np.random.default_rng(2)
    # The opposite scales, 2 and 6, are the extremes, followed by 0 and 8.
    ratios = np.array([1.2, 1.1, 1.4, 1.05, 1, 0.95, 0.6, 0.9, 0.8]) * rng.uniform(0.98, 1.02, (EVENT_COUNT, 9))
    ratios[:, 4] = 1
    stored = np.delete(ratios, 4, axis=1) if stored_count == 8 else ratios * rng.uniform(0.7, 1, (EVENT_COUNT, 1))
    systematics = {
        "nine": {"envelope": SCALE},
        "seven": {"envelope": SCALE, "combine": "seven-point"},
        "listed": {"envelope": [f"LHEScaleWeight[{index}]" for index in (0, 1, 3, 5, 7, 8)]},
        "eight": {"envelope": "LHEScaleWeight[7:8]"},
    }
    actual = compute_yields(events | {"LHEScaleWeight": ak.from_regular(stored)}, systematics=systematics)
    sums = ratios[toy.apply_default_selection(events)].sum(axis=0)
    indices = {"nominal": 4, "nine_up": 2, "nine_down": 6, "seven_up": 0, "seven_down": 8, "listed_up": 0}
    indices |= {"listed_down": 8, "eight_up": 4, "eight_down": 8 if stored_count == 8 else 7}
    assert actual == pytest.approx({name: sums[index] for name, index in indices.items()})


def test_pdf_members_are_relative_to_the_central_member(events):
    rng = np.random.default_rng(3)
    ratios = rng.normal(np.linspace(0.97, 1.03, 6), 0.01, (EVENT_COUNT, 6))
    weights = np.column_stack([np.ones(EVENT_COUNT), ratios]) * rng.uniform(0.5, 1, (EVENT_COUNT, 1))
    branches = events | dict.fromkeys(["LHEPdfWeight", "OtherWeight"], ak.from_regular(weights))
    systematics = {
        "hessian": {"envelope": "LHEPdfWeight[1:7]", "combine": "hessian"},
        "replicas": {"envelope": "LHEPdfWeight[0:7]", "combine": "replicas"},
        "named": {"envelope": "OtherWeight[1:7]", "combine": "hessian", "central": "OtherWeight[0]"},
    }
    actual = compute_yields(branches, systematics=systematics)
    selected = toy.apply_default_selection(events)
    shifts = (ratios[selected] - 1).sum(axis=0)
    errors = [actual[f"{name}_up"] - selected.sum() for name in systematics]
    assert_allclose(errors, [np.linalg.norm(shifts), shifts.std(ddof=1), np.linalg.norm(shifts)], rtol=1e-5)


def test_rate_preserving_envelope_keeps_only_the_acceptance(events):
    selected = toy.apply_default_selection(events)
    ratios = np.column_stack([np.where(selected, 1.5, 1.2), np.where(selected, 0.7, 0.9), np.full(EVENT_COUNT, 2)])
    systematics = {"theory": {"envelope": "Weight[0:3]", "preserve_rate": True}}
    actual = compute_yields(events | {"Weight": ak.from_regular(ratios)}, systematics=systematics, chunk_size=250)
    expected = ratios[selected].sum(axis=0) / ratios.mean(axis=0)
    assert_allclose([actual["theory_up"], actual["theory_down"], actual["nominal"]], expected, rtol=1e-6)
    assert pipeline.read_yields("out").regions["inclusive"].background.up == pytest.approx(
        EVENT_WEIGHT * (expected[0] - expected[2])
    )


def test_rate_preserving_envelope_on_a_skim_is_an_error(events):
    runs = {"genEventSumw": 2.0 * EVENT_COUNT, "genEventCount": 2 * EVENT_COUNT}
    systematics = {"theory": {"envelope": "weight", "preserve_rate": True}}
    with pytest.raises(UserError, match="preserve_rate needs every generated event"):
        compute_yields(events | {"weight": np.ones(EVENT_COUNT)}, runs, systematics=systematics)


def test_factor_that_could_overflow_is_an_error(events):
    with pytest.raises(UserError, match=r"the weight sf reaches 1e\+200"):
        compute_yields(events, corrections={"weights": {"sf": {"branches": [1e200]}}})
