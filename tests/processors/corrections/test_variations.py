"""The variations of event weights and of the large jets, in a run's histograms and shards."""

import gzip
import json
from unittest.mock import Mock

import awkward as ak
import correctionlib
import nano
import numpy as np
import pytest
import uproot
from numpy.testing import assert_allclose
from single_sample import run_file

from higgsjet.analysis.selections import double_b

SMEARING = {"jets": {"mass_resolution": 0.1, "mass_resolution_factor": [1, 1.5, 1], "energy_error": 0.01}}
DENSITY_BRANCH = "Rho_fixedGridRhoFastjetAll"
V15_SELECTION = {
    "b_tag": {"branch": "FatJet_globalParT3_Xbb-vs-FatJet_globalParT3_QCD", "working_point": 0},
    "jets": {"min_pt": 200},
}


@pytest.fixture
def pileup_lookup(tmp_path):
    """Return the lookup of a weight that is 1 below a pileup of 20 and 2 above, with variations of +10% and −20%."""
    binning = {"nodetype": "binning", "input": "n", "edges": [0.0, 20.0, 99.0], "flow": "clamp"}
    factors = {"nominal": 1.0, "up": 1.1, "down": 0.8}
    content = [{"key": key, "value": binning | {"content": [factor, 2 * factor]}} for key, factor in factors.items()]
    correction = {
        "name": "pu",
        "version": 1,
        "inputs": [{"name": "n", "type": "real"}, {"name": "direction", "type": "string"}],
        "output": {"name": "weight", "type": "real"},
        "data": {"nodetype": "category", "input": "direction", "content": content},
    }
    path = tmp_path / "pu.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"schema_version": 2, "corrections": [correction]}).encode()))
    return {"file": str(path), "name": "pu", "inputs": {"n": "Pileup_nTrueInt", "direction": list(factors)}}


def test_weights_and_their_variations_scale_the_yields(
    plain_branches, plain_file, has_plain_candidate, pileup_lookup, tmp_path
):
    weights = {"pileup": pileup_lookup, "isr": {"branches": [1, "PSWeight[0]", "PSWeight[1]"]}}
    histograms = run_file(plain_file, tmp_path, chunk_size=150, corrections={"weights": weights}).histograms
    corrected_weights = plain_branches["genWeight"] * np.where(plain_branches["Pileup_nTrueInt"] < 20, 1, 2)
    expected_yield = np.sum(corrected_weights[has_plain_candidate])
    factors = {"nominal": 1, "pileup_up": 1.1, "pileup_down": 0.8, "isr_up": 1.5, "isr_down": 0.5}
    assert list(histograms["pt_variations"].axes[1]) == list(factors)
    for name, factor in factors.items():
        assert histograms["pt_variations"][:, name].sum(flow=True).value == pytest.approx(factor * expected_yield)
    total_weight = ak.sum(plain_branches["genWeight"])
    assert histograms["cutflow"].values()[[0, -1]] == pytest.approx([total_weight, expected_yield])


@pytest.fixture(scope="module")
def varied_histograms(plain_file, tmp_path_factory):
    corrections = {"jets": {"energy_error": 0.04, "mass_scale": [1, 1.1, 0.9]}}
    return run_file(plain_file, tmp_path_factory.mktemp("varied"), corrections=corrections).histograms


@pytest.mark.parametrize(
    ("variation", "pt_scale", "mass_scale"), [("jes_up", 1.04, 1), ("jes_down", 0.96, 1), ("jms_up", 1, 1.1)]
)
def test_variation_equals_a_run_on_shifted_jets(
    plain_branches, varied_histograms, tmp_path, variation, pt_scale, mass_scale
):
    jets = plain_branches["FatJet"]
    jets = ak.with_field(jets, pt_scale * jets.pt, "pt")
    jets = ak.with_field(jets, mass_scale * jets.msoftdrop, "msoftdrop")
    shifted_file = nano.write_events(tmp_path / "shifted.root", plain_branches | {"FatJet": jets})
    expected = run_file(shifted_file, tmp_path).histograms
    for name in "pt", "msd":
        assert_allclose(varied_histograms[f"{name}_variations"][:, variation].values(), expected[name].values())


def test_variations_leave_the_nominal_histograms_unchanged(varied_histograms, plain_output):
    for name in "pt", "msd":
        assert_allclose(varied_histograms[name].values(), plain_output.histograms[name].values())


@pytest.mark.slow
def test_smearing_has_the_configured_width_for_any_chunk_size(plain_file, tmp_path):
    expected = run_file(plain_file, tmp_path, chunk_size=1000, corrections=SMEARING).rows
    actual = run_file(plain_file, tmp_path, chunk_size=70, corrections=SMEARING).rows
    assert_allclose(actual["msd:jmr_up"], expected["msd:jmr_up"])
    assert np.std(expected["msd:jmr_up"] / expected.msd) == pytest.approx(0.1 * np.sqrt(1.5**2 - 1), rel=0.15)


@pytest.mark.slow
def test_jets_are_clustered_once_for_all_variations(higgs, tmp_path, monkeypatch):
    clustering_spy = Mock(wraps=double_b.cluster_with_ghosts)
    monkeypatch.setattr(double_b, "cluster_with_ghosts", clustering_spy)
    path = nano.write_events(tmp_path / "f.root", nano.build_branches(higgs.events[:150]))
    run_file(path, tmp_path, corrections=SMEARING)
    assert clustering_spy.call_count == 1


@pytest.fixture
def cms_jet_corrections(reference):
    """Return a `corrections.jets` section that reads CMS's corrections of 2022."""
    file = str(reference / "cms/jet_jerc_Summer22_V3.json.gz")
    prefix = "Summer22_22Sep2023"
    inputs = {"Rho": DENSITY_BRANCH}
    return {
        "energy": {"file": file, "name": f"{prefix}_V3_MC_L1L2L3Res_AK4PFPuppi", "inputs": inputs},
        "energy_error": {"file": file, "name": f"{prefix}_V3_MC_Total_AK4PFPuppi"},
        "energy_resolution": {"file": file, "name": f"{prefix}_JRV1_MC_PtResolution_AK4PFPuppi", "inputs": inputs},
        "energy_resolution_factor": {
            "file": file,
            "name": f"{prefix}_JRV1_MC_ScaleFactor_AK4PFPuppi",
            "inputs": {"systematic": ["nom", "up", "down"]},
        },
    }


def test_cms_corrections_give_scale_and_resolution_variations(reference, cms_jet_corrections, tmp_path):
    path = reference / "cms/nano_tt_v15.root"
    histograms = run_file(path, tmp_path, selection=V15_SELECTION, corrections={"jets": cms_jet_corrections}).histograms
    assert list(histograms["pt_variations"].axes[1]) == ["nominal", "jes_up", "jes_down", "jer_up", "jer_down"]


def test_cms_energy_scale_equals_correctionlib(reference, cms_jet_corrections, tmp_path):
    path = reference / "cms/nano_tt_v15.root"
    lookups = {name: cms_jet_corrections[name] for name in ("energy", "energy_error")}
    rows = run_file(path, tmp_path, selection=V15_SELECTION, corrections={"jets": lookups}).rows

    with uproot.open(path) as file:
        branches = file["Events"].arrays(["event", DENSITY_BRANCH], library="np")
    event_indices = [branches["event"].tolist().index(event_number) for event_number in rows.event]
    density = branches[DENSITY_BRANCH][event_indices]
    is_candidate = rows["input/FatJet_isCandidate"]
    stored_pt, raw_factor, area, eta = (
        np.asarray(rows[f"input/FatJet_{name}"][is_candidate][:, 0], float)
        for name in ("pt", "rawFactor", "area", "eta")
    )
    raw_pt = stored_pt * (1 - raw_factor)
    correction_set = correctionlib.CorrectionSet.from_file(lookups["energy"]["file"])
    energy_correction = correction_set.compound[lookups["energy"]["name"]]
    expected_pt = raw_pt * energy_correction.evaluate(area, eta, raw_pt, density)
    uncertainty = correction_set[lookups["energy_error"]["name"]].evaluate(eta, expected_pt)
    assert len(rows) > 5
    assert_allclose(rows.pt, expected_pt)
    assert_allclose(rows["pt:jes_up"], expected_pt * (1 + uncertainty))
