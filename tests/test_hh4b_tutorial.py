"""The HH → 4b tutorial, run as it is printed, against the selection of LPC-HH/HH4b in plain awkward code."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import toy_nanoaod
import toy_run3
import uproot
from manual import run_tutorial
from numpy.testing import assert_allclose
from plain_cms_run3 import FILTERS, passes_tight_recipe, select_prompt_leptons
from plain_processor import build_momenta, is_within, to_double, to_mask

pytestmark = pytest.mark.slow

TRIGGERS = ("AK8PFJet500", "AK8PFJet425_SoftDropMass30", "AK8PFJet230_SoftDropMass40_PNetBB0p06")
"""Those of the tutorial that the toy has."""
EDGES = {
    "h2_mass": np.linspace(60, 220, 17),
    "hh_mass": np.linspace(500, 3500, 21),
    "vbf_mass": np.linspace(0, 4000, 21),
}
VARIATIONS = {
    "nominal": {},
    "jes_up": {"energy_scale": 1.02},
    "jes_down": {"energy_scale": 0.98},
    "mass_scale_up": {"mass_scale": 1.01},
    "mass_scale_down": {"mass_scale": 0.99},
}


def make_events(seed, data=False):
    """Return toy v15 branches in which many events have two jets with a high score."""
    branches = toy_run3.make_toy_events(6000, seed, version=15, data=data)
    qcd_score = toy_nanoaod.flatten_field(branches["FatJet"], "globalParT3_QCD")
    return branches | {"FatJet": toy_nanoaod.add_fields(branches["FatJet"], globalParT3_QCD=0.05 * qcd_score)}


def has_lepton(branches):
    muons = select_prompt_leptons(branches["Muon"])
    is_muon = (muons.pt > 10) & (abs(muons.eta) < 2.4) & muons.looseId & (muons.pfRelIso04_all < 0.25)
    electrons = select_prompt_leptons(branches["Electron"])
    is_electron = (electrons.pt > 15) & (abs(electrons.eta) < 2.5) & (electrons.cutBased >= 1)
    return to_mask(ak.any(is_muon, axis=1) | ak.any(is_electron, axis=1))


def select_events(branches, energy_scale=1.0, mass_scale=1.0):
    """Return a mask of the events for each region, and the histograms' columns, which are NaN where missing."""
    stored = branches["FatJet"]
    xbb = to_double(stored.globalParT3_Xbb)
    raw_mass = to_double(stored.mass) * (1 - to_double(stored.rawFactor))
    fields = {
        "txbb": xbb / (xbb + stored.globalParT3_QCD),
        "msd": stored.msoftdrop,
        "is_tight": passes_tight_recipe(stored),
    }
    jets = build_momenta(stored, energy_scale, sort=False, **fields)
    jets = ak.with_field(jets, mass_scale * raw_mass * stored.globalParT3_massCorrX2p, "mass")
    jets = jets[(jets.pt > 250) & (abs(jets.eta) < 2.5) & jets.is_tight & ((jets.msd > 50) | (jets.mass > 0))]
    jets = jets[ak.argsort(jets.txbb, ascending=False)][:, :2]
    h1 = ak.firsts(jets)
    h2 = ak.firsts(jets[:, 1:])

    vbf_jets = build_momenta(branches["Jet"], energy_scale)
    vbf_jets = vbf_jets[(vbf_jets.pt >= 25) & (abs(vbf_jets.eta) < 4.7)]
    muons = build_momenta(branches["Muon"])
    electrons = build_momenta(branches["Electron"])
    for others, radius in (jets, 1.2), (muons[muons.pt > 7], 0.4), (electrons[electrons.pt > 5], 0.4):
        vbf_jets = vbf_jets[ak.all(vbf_jets.metric_table(others) > radius, axis=2)]

    is_selected = np.any([branches[f"HLT_{name}"] for name in TRIGGERS], axis=0) & ~has_lepton(branches)
    is_selected &= np.all([branches[f"Flag_{name}"] for name in (*FILTERS, "ecalBadCalibFilter")], axis=0)
    is_selected &= to_mask((h1.pt >= 300) & (h1.msd >= 40) & (h1.txbb >= 0.3))
    is_selected &= to_mask(is_within(h1.mass, 60, 220) & is_within(h2.mass, 60, 220))
    regions = {"tight": h2.txbb > 0.945, "loose": is_within(h2.txbb, 0.85, 0.945), "fail": h2.txbb < 0.85}
    columns = {
        "h2_mass": h2.mass,
        "hh_mass": (h1 + h2).mass,
        "vbf_mass": (ak.firsts(vbf_jets) + ak.firsts(vbf_jets[:, 1:])).mass,
    }
    return (
        {name: is_selected & to_mask(condition) for name, condition in regions.items()},
        {name: ak.to_numpy(ak.fill_none(values, np.nan)) for name, values in columns.items()},
    )


@pytest.fixture(scope="module")
def samples():
    return {"hh": make_events(1), "qcd": make_events(2), "jetmet": make_events(3, data=True)}


@pytest.fixture(scope="module")
def directory(samples, tmp_path_factory):
    """The directory in which the tutorial has run."""
    path = tmp_path_factory.mktemp("hh4b")
    for name, branches in samples.items():
        (path / name).mkdir()
        toy_nanoaod.write_branches(path / name / "1.root", branches)
    assert "h2.txbb > 0.945" in run_tutorial("tutorial-hh4b.md", path)
    return path


def compute_signal_weights(branches):
    weights = branches["genWeight"].astype(float)
    return weights * 0.0116 * 109.8 * 1000 / weights.sum()


@pytest.mark.parametrize("variation", VARIATIONS)
def test_signal_histograms_equal_plain_awkward(samples, directory, variation):
    masks, columns = select_events(samples["hh"], **VARIATIONS[variation])
    weights = compute_signal_weights(samples["hh"])
    with uproot.open(directory / "runs/hh4b/histograms.root") as file:
        for region, mask in masks.items():
            assert mask.sum() > 30
            for name, edges in EDGES.items():
                expected, _ = np.histogram(columns[name][mask], edges, weights=weights[mask])
                actual = file[f"regions/{region}/all/hh/{name}_variations"].to_hist()[:, variation]
                assert_allclose(actual.values(), expected, rtol=1e-6, atol=1e-9, err_msg=f"{region} {name}")


def test_data_is_blinded_except_in_the_fail_region(samples, directory):
    masks, columns = select_events(samples["jetmet"])
    is_in_window = is_within(columns["h2_mass"], 110, 140)
    with uproot.open(directory / "runs/hh4b/histograms.root") as file:
        for region, mask in masks.items():
            assert np.any(mask & is_in_window)
            is_shown = mask if region == "fail" else mask & ~is_in_window
            expected, _ = np.histogram(columns["h2_mass"][is_shown], EDGES["h2_mass"])
            assert file[f"regions/{region}/all/jetmet/h2_mass"].values().tolist() == expected.tolist()


def test_exported_events_equal_plain_awkward(samples, directory):
    masks, columns = select_events(samples["hh"])
    mask = masks["tight"]
    table = pd.read_parquet(directory / "tight.parquet")
    signal = table[table["sample"] == "hh"].sort_values("event")
    assert signal["event"].tolist() == samples["hh"]["event"][mask].tolist()
    assert_allclose(signal["weight"], compute_signal_weights(samples["hh"])[mask], rtol=1e-6)
    assert_allclose(signal["hh_mass"], columns["hh_mass"][mask], rtol=1e-6)
    assert_allclose(signal["vbf_mass"], columns["vbf_mass"][mask], rtol=1e-6)
    data_masses = table.loc[table["sample"] == "jetmet", "h2.mreg"]
    assert len(data_masses) > 10
    assert not data_masses.between(110, 140).any()
