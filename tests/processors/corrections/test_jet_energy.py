"""The choice of the candidate, the order of the jets, vetoes and network inputs under jet energy corrections."""

import numpy as np
import pytest
import toy
import uproot
from numpy.testing import assert_allclose
from toy_jets import OPEN_SELECTION, build_collection, build_dijets, get_selected, run_sample, write_eta_table

from higgsjet import pipeline

pytestmark = pytest.mark.usefixtures("empty_working_directory")


def test_candidate_is_the_leading_jet_under_each_variation():
    count = 500
    stored_pt = np.sort(np.random.default_rng(1).uniform(400, 520, (count, 2)))[:, ::-1]
    jets = {"energy": write_eta_table("energy", 0.97, 1.03), "energy_error": write_eta_table("error", 0.08, 0.01)}
    rows = run_sample(build_dijets(count, pt=stored_pt), corrections={"jets": jets}, until="histogram")
    for variation, shift in ("", 1), ("jes_up", np.array([1.08, 1.01])), ("jes_down", np.array([0.92, 0.99])):
        corrected_pt = stored_pt * [0.97, 1.03] * shift
        passes = corrected_pt.max(axis=1) > 450
        assert get_selected(rows, "event", variation).tolist() == (1 + np.flatnonzero(passes)).tolist()
        assert_allclose(get_selected(rows, "pt", variation), corrected_pt.max(axis=1)[passes])
        assert_allclose(get_selected(rows, "eta", variation), 2 * corrected_pt.argmax(axis=1)[passes] - 1)
    selected_count = len(get_selected(rows, "pt"))
    expected_yield = toy.EVENTS_PER_PB * selected_count / count
    assert pipeline.read_yields("out").regions["inclusive"].processes["bkg"].value == pytest.approx(expected_yield)
    with uproot.open("out/histograms.root") as file:
        assert file["bkg/cutflow_events"].values()[[0, -1]].tolist() == [count, selected_count]


def test_jets_compete_for_the_highest_score_from_their_corrected_pt():
    selection = OPEN_SELECTION | {"candidate": {"score": "FatJet_tag", "min_pt": 200}}
    branches = build_dijets(3, pt=np.array([[600.0, 150.0], [600.0, 195.0], [600.0, 205.0]]), tag=[0.1, 0.9])
    rows = run_sample(branches, selection=selection, systematics={"jes": {"jet_energy": 0.05}})
    # An event fails if the soft jet competes, since that wins and is below jets.min_pt.
    assert get_selected(rows, "event").tolist() == [1, 2]
    assert get_selected(rows, "event", "jes_up").tolist() == [1]
    assert get_selected(rows, "event", "jes_down").tolist() == [1, 2, 3]


ORDER_SOURCE = """
def first_eta(events, jet):
    return events.Jet.eta[:, 0]
def indexed_eta(events, jet):
    return events.Jet.eta[events.Muon.jetIdx][:, 0]
def matched_pt(events, jet):
    return events.Muon.matched_jet.pt[:, 0]
def raw_pt(events, jet):
    return (events.Jet.pt * (1 - events.Jet.rawFactor))[:, 0]
"""


def test_order_indices_and_raw_factor_of_the_small_jets_follow_each_variation():
    branches = toy.make_events(5, 1)
    branches["Jet"] = build_collection(5, pt=[100.0, 98.0], eta=[-1.0, 1.0], phi=0.0, mass=5.0, rawFactor=0.1)
    branches["Muon"] = build_collection(5, pt=[30.0, 20.0], eta=0.0, phi=0.0, mass=0.0, charge=1, jetIdx=[0, -1])
    expected = {
        "jes_up": {"first_eta": 1, "Jet_eta[0]": 1, "Jet_pt[1]": 101, "Muon_jetIdx[0]": 1, "raw_pt": 88.2},
        "jes_down": {"first_eta": -1, "Jet_eta[0]": -1, "Jet_pt[1]": 88.2, "Muon_jetIdx[0]": 0, "raw_pt": 90},
    }
    expected["jes_up"] |= {"matched_pt": 101, "indexed_eta": -1, "Muon_jetIdx[1]": -1}
    expected["jes_down"] |= {"matched_pt": 99, "indexed_eta": -1, "Muon_jetIdx[1]": -1}
    corrections = {"small_jets": {"energy_error": write_eta_table("error", 0.01, 0.1)}}
    rows = run_sample(branches, list(expected["jes_up"]), ORDER_SOURCE, corrections=corrections)
    for variation, columns in expected.items():
        for name, value in columns.items():
            assert_allclose(rows[f"{name}:{variation}"], value, err_msg=f"{name} under {variation}")


def test_raw_pt_of_the_candidate_is_unchanged_by_a_new_correction():
    source = "def raw_pt(events, jet):\n    return jet.pt * (1 - jet.rawFactor)\n"
    jets = {"energy": write_eta_table("energy", 1.2, 1.2), "energy_error": 0.03}
    branches = toy.make_events(5, 1, pt=600, rawFactor=0.1)
    rows = run_sample(branches, ["raw_pt", "FatJet_rawFactor"], source, corrections={"jets": jets})
    assert_allclose([rows.raw_pt, rows["raw_pt:jes_up"]], 540)
    assert_allclose(rows.FatJet_rawFactor, 1 - 1 / 1.2)


def test_veto_on_jets_follows_their_energy():
    branches = toy.make_events(3, 1, pt=600)
    branches["Jet"] = build_collection(3, pt=np.array([[20.0], [29.0], [31.0]]), eta=0.0, phi=0.0, mass=5.0)
    rows = run_sample(branches, cuts={"vetoes": {"Jet": {"pt": [30, None]}}}, systematics={"jes": {"jet_energy": 0.05}})
    selected = [get_selected(rows, "event", variation).tolist() for variation in ("", "jes_up", "jes_down")]
    assert selected == [[1, 2], [1], [1, 2, 3]]


def test_inputs_of_an_onnx_network_follow_the_corrections():
    from onnx import TensorProto, helper, save

    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 1])]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 1])]
    graph = helper.make_graph([helper.make_node("Sqrt", ["x"], ["y"])], "root", inputs, outputs)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), "root.onnx")
    networks = {"of_pt": {"file": "root.onnx", "inputs": "pt"}, "of_n2": {"file": "root.onnx", "inputs": "n2"}}
    jets = {"energy": write_eta_table("energy", 1.1, 1.1), "energy_error": 0.03}
    rows = run_sample(toy.make_events(5, 1, pt=600), list(networks), onnx=networks, corrections={"jets": jets})
    assert_allclose(rows.of_pt, np.sqrt(660), rtol=1e-6)
    assert_allclose(rows["of_pt:jes_up"], np.sqrt(660 * 1.03), rtol=1e-6)
    assert "of_n2:jes_up" not in rows.fields
