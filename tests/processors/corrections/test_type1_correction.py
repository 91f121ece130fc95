"""The propagation of jet corrections to the missing pT."""

import json
from pathlib import Path

import awkward as ak
import correctionlib
import numpy as np
import pytest
import toy
import uproot
from numpy.testing import assert_allclose
from toy_jets import OPEN_SELECTION, build_collection, run_sample

pytestmark = pytest.mark.usefixtures("empty_working_directory")


def test_missing_pt_follows_only_the_jets_of_the_type1_correction():
    # By event: a plain jet, one with a muon, one that is below the threshold without its muon, and a photon.
    jets = {"pt": [200.0], "eta": 0.0, "phi": 0.0, "mass": 5.0, "chEmEF": 0.05}
    jets["muonSubtrFactor"] = np.array([[0], [0.5], [0.95], [0]])
    jets["neEmEF"] = np.array([[0.1], [0.1], [0.1], [0.87]])
    branches = toy.make_events(4, 1) | {"Jet": build_collection(4, **jets)}
    branches |= {"MET_pt": np.full(4, 100.0), "MET_phi": np.full(4, np.pi)}
    rows = run_sample(branches, ["MET_pt"], systematics={"jes": {"jet_energy": 0.05}})
    assert_allclose(rows.MET_pt, 100)
    assert_allclose(rows["MET_pt:jes_up"], [110, 105, 100, 100])


def test_missing_pt_after_a_new_correction_equals_one_rebuilt_from_the_raw_value(reference):
    path = str(reference / "cms/nano_tt_v15.root")
    file = str(reference / "cms/jet_jerc_Summer22_V3.json.gz")
    name = "Summer22_22Sep2023_V3_MC_L1L2L3Res_AK4PFPuppi"
    energy = {"file": file, "name": name, "inputs": {"Rho": "Rho_fixedGridRhoFastjetAll"}}
    selection = OPEN_SELECTION | {"jets": {"min_pt": 170}, "particles": False}
    rows = run_sample(path, ["PuppiMET_pt"], selection=selection, corrections={"small_jets": {"energy": energy}})

    events = uproot.open(path)["Events"].arrays(filter_name=["event", "Jet_*", "CorrT1*", "*PuppiMET_p*", "Rho_*"])
    events = events[np.isin(np.asarray(events.event), np.asarray(rows.event))]
    events["Jet_rawPt"] = events.Jet_pt * (1 - events.Jet_rawFactor)
    events["Jet_EmEF"] = events.Jet_neEmEF + events.Jet_chEmEF
    fields = ("rawPt", "eta", "phi", "area", "muonSubtrFactor", "EmEF")
    jets = ak.zip(
        {key: ak.concatenate([events[f"Jet_{key}"], events[f"CorrT1METJet_{key}"]], axis=1) for key in fields}
    )
    correction = correctionlib.CorrectionSet.from_file(file).compound[name]
    inputs = ak.broadcast_arrays(jets.area, jets.eta, jets.rawPt, events.Rho_fixedGridRhoFastjetAll)
    flat_inputs = [np.asarray(ak.flatten(values), float) for values in inputs]
    factor = ak.unflatten(correction.evaluate(*flat_inputs), ak.num(jets))
    raw_pt = jets.rawPt * (1 - jets.muonSubtrFactor)
    terms = (factor - 1) * raw_pt * (factor * raw_pt > 15) * (jets.EmEF < 0.9)
    px, py = (
        events.RawPuppiMET_pt * project(events.RawPuppiMET_phi) - ak.sum(terms * project(jets.phi), axis=1)
        for project in (np.cos, np.sin)
    )
    differences = np.abs(np.hypot(px, py) - rows.PuppiMET_pt)
    assert len(rows) > 20
    assert np.median(np.abs(events.PuppiMET_pt - rows.PuppiMET_pt)) > 2
    assert np.percentile(differences, 90) < 0.3  # the file's rounding


def test_soft_jet_above_the_new_threshold_moves_the_missing_pt_by_all_but_its_pileup_correction():
    variable = {"name": "JetPt", "type": "real"}
    levels = {"A_L1FastJet_AK4": 0.8, "A_L2Relative_AK4": 1.5}
    corrections = [
        {"name": name, "version": 1, "inputs": [variable], "output": variable, "data": factor}
        for name, factor in levels.items()
    ]
    compound = {"name": "A_L1L2L3Res_AK4", "inputs": [variable], "output": variable, "stack": list(levels)}
    compound |= {"inputs_update": ["JetPt"], "input_op": "*", "output_op": "*"}
    content = {"schema_version": 2, "corrections": corrections, "compound_corrections": [compound]}
    Path("jec.json").write_text(json.dumps(content))
    branches = toy.make_events(2, 1) | {"MET_pt": np.full(2, 100.0), "MET_phi": np.full(2, np.pi)}
    branches["Jet"] = build_collection(2, pt=[60.0], eta=0.0, phi=0.0, mass=5.0, rawFactor=1 / 6)
    branches["CorrT1METJet"] = build_collection(2, rawPt=np.array([[14.0], [12.0]]), eta=0.0, phi=0.0)
    energy = {"file": "jec.json", "name": compound["name"]}
    rows = run_sample(branches, ["MET_pt"], corrections={"small_jets": {"energy": energy}})
    assert_allclose(rows.MET_pt, [100 + 14 * (1.2 - 0.8), 100])
