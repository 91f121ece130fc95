"""The arguments of user functions: their fields, and their isolation from each other."""

import awkward as ak
import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose
from toy_jets import build_collection, get_selected, run_sample

from higgsjet.analysis.selections.cuts import CUTS
from higgsjet.errors import UserError

pytestmark = pytest.mark.usefixtures("empty_working_directory")


FIELD_SOURCE = """
def tau21(events, jet):
    return jet.tau2 / events.FatJet.tau1[:, 0]
def jet_rho(events, jet):
    return jet.rho
def squared_mass(events, jet):
    return jet.mass2
def small_rho(events, jet):
    return events.Jet.rho[:, 0]
def linked_y(events, jet):
    return events.Muon.matched_jet.y[:, 0]
def small_px(events, jet):
    return events.Jet.px[:, 0]
def pair_mass(events, jet):
    return (events.Jet[:, 0] + events.Jet[:, 1]).mass
def distance(events, jet):
    return jet.delta_r(events.Jet[:, 1])
def materialized_pt(events, jet):
    return ak.materialize(events.Jet).pt[:, 1]
def in_sample(events, jet):
    return np.full(len(events), events.metadata["dataset"] == "bkg" and events.metadata["era"] == "2017")
"""


def test_field_takes_precedence_over_a_vector_property_and_vector_methods_still_work():
    branches = toy.make_events(3, 1, pt=600, eta=0, phi=0, mass=100, msoftdrop=90, tau1=0.4, tau2=0.1)
    branches["Jet"] = build_collection(3, pt=[80.0, 45.0], eta=0.0, phi=[0.0, np.pi], mass=0.0, rho=7.0, y=0.5)
    branches["Muon"] = build_collection(3, pt=[30.0], eta=0.0, phi=0.0, mass=0.0, charge=1, jetIdx=0)
    expected = {"tau21": 0.25, "jet_rho": 2 * np.log(90 / 600), "squared_mass": 1e4, "small_rho": 7, "linked_y": 0.5}
    expected |= {"small_px": 80, "pair_mass": 120, "distance": np.pi, "materialized_pt": 45, "in_sample": 1}
    rows = run_sample(branches, list(expected), FIELD_SOURCE, eras={"2017": {"luminosity": 1}})
    for name, value in expected.items():
        assert_allclose(rows[name], value, rtol=1e-6, err_msg=name)


def test_tau2_of_a_jet_without_that_branch_is_an_error():
    with pytest.raises(UserError, match="no field named 'tau2'"):
        run_sample(toy.make_events(3, 1), ["tau21"], FIELD_SOURCE)


MUTATING_SOURCE = """
def _read_sum(events, jet):
    lists = ak.sum(events.Muon.pt, axis=1) + ak.sum(events.Jet.pt, axis=1) + ak.sum(events.PSWeight, axis=1)
    return lists + jet.eta + events.MET.pt + events.genWeight + len(events.metadata["dataset"])
def a_mutating(events, jet):
    result = _read_sum(events, jet)
    lists = events.Muon.pt[0], ak.flatten(events.Jet.pt), events.PSWeight
    for values in *lists, jet.eta, events.MET.pt, events.genWeight:
        ak.to_numpy(values)[...] = 0
    events["Muon"] = events.Muon[:, :0]
    events["Jet", "pt"] = 0 * events.Jet.pt
    jet["eta"] = jet.eta + 1
    events.metadata["dataset"] = ""
    return result
def b_mutating(events, jet):
    return a_mutating(events, jet)
def c_reading(events, jet):
    return _read_sum(events, jet)
"""


@pytest.mark.parametrize("systematics", [{}, {"jes": {"jet_energy": 0.1}}])
def test_function_cannot_change_the_arguments_of_another(systematics):
    branches = toy.make_events(4, 1, pt=600, eta=0.5) | {"MET_pt": np.full(4, 100.0), "MET_phi": np.zeros(4)}
    branches["Jet"] = build_collection(4, pt=[50.0], eta=0.0, phi=np.pi, mass=5.0)
    branches["Muon"] = build_collection(4, pt=[30.0], eta=0.0, phi=0.0, mass=0.0, charge=1)
    branches["PSWeight"] = ak.from_regular(np.ones((4, 2)))
    names = ["a_mutating", "b_mutating", "c_reading"]
    rows = run_sample(branches, names, MUTATING_SOURCE, systematics=systematics)
    for name in names:
        assert_allclose(rows[name], 186.5)
        if systematics:
            assert_allclose([rows[f"{name}:jes_up"], rows[f"{name}:jes_down"]], [[196.5] * 4, [176.5] * 4])


def test_custom_cut_cannot_change_the_candidates(monkeypatch):
    def overwrite_columns(candidates):
        for name in "pt", "eta":
            ak.to_numpy(candidates[name])[:] = 0
        return np.ones(len(candidates), bool)

    monkeypatch.setitem(CUTS, "overwrite", overwrite_columns)
    monkeypatch.setitem(CUTS, "hard", lambda candidates: candidates.FatJet_pt > 590)
    settings = {"cuts": {"custom": ["overwrite", "hard"]}, "systematics": {"jes": {"jet_energy": 0.1}}}
    rows = run_sample(toy.make_events(3, 1, pt=600, eta=0.5), **settings)
    assert_allclose([get_selected(rows, "pt"), get_selected(rows, "eta")], [[600] * 3, [0.5] * 3])
    assert len(get_selected(rows, "pt", "jes_down")) == 0
