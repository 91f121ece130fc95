"""NanoAOD's jets, leptons and missing pT of simulated events."""

import awkward as ak
import fastjet
import numpy as np
import pytest
from plain_cms_run2 import PlainRun2
from plain_processor import build_momenta

from higgsjet.simulation.generator import GeneratedBatch
from higgsjet.simulation.nanoaod import add_nanoaod_collections
from higgsjet.simulation.writer import write_events


@pytest.fixture(scope="module")
def events(higgs):
    return add_nanoaod_collections(higgs.events[:300])


def count_b_hadrons(events, jets, radius):
    """Return the number of B hadrons within `radius` of each jet."""
    hadrons = events.GenPart[(abs(events.GenPart.pdgId) > 500) & (events.GenPart.pt > 5)]
    jet, hadron = ak.unzip(ak.cartesian([build_momenta(jets), build_momenta(hadrons)], nested=True))
    return ak.sum(jet.delta_r(hadron) < radius, axis=2)


def assert_score_separates(scores, threshold, is_b_jet, is_light_jet):
    assert ak.mean(scores[is_b_jet] > threshold) > 0.5
    assert ak.mean(scores[is_light_jet] > threshold) < 0.05
    assert ak.all((scores >= 0) & (scores <= 1))


@pytest.mark.parametrize(("collection", "radius", "min_pt"), [("FatJet", 0.8, 170), ("Jet", 0.4, 15)])
def test_jets_equal_those_of_fastjet(events, collection, radius, min_pt):
    momenta = build_momenta(events.PFCands[:40])
    particles = ak.zip({"px": momenta.px, "py": momenta.py, "pz": momenta.pz, "E": momenta.energy})
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, radius)
    expected_jets = fastjet.ClusterSequence(particles, definition).inclusive_jets(min_pt)
    expected_pt = ak.sort(np.hypot(expected_jets.px, expected_jets.py), ascending=False)
    assert ak.all(ak.isclose(events[collection].pt[:40], expected_pt, rtol=1e-5))


def test_b_tag_score_separates_jets_with_a_b_hadron(events):
    jets = events.Jet[(events.Jet.pt > 30) & (abs(events.Jet.eta) < 2.5)]
    b_hadron_counts = count_b_hadrons(events, jets, radius=0.4)
    assert_score_separates(jets.btagDeepFlavB, 0.304, b_hadron_counts >= 1, b_hadron_counts == 0)


def test_double_b_score_separates_higgs_jets_which_have_the_higgs_mass(events):
    jets = events.FatJet[events.FatJet.pt > 400]
    b_hadron_counts = count_b_hadrons(events, jets, radius=0.8)
    assert_score_separates(jets.btagDDBvLV2, 0.2, b_hadron_counts >= 2, b_hadron_counts == 0)
    assert np.median(ak.flatten(jets.msoftdrop[b_hadron_counts >= 2])) == pytest.approx(122, abs=6)


def test_subjets_sum_to_the_soft_drop_mass(events):
    jets = events.FatJet[events.FatJet.subJetIdx2 >= 0]
    subjets = build_momenta(events.SubJet, sort=False)
    harder = subjets[jets.subJetIdx1]
    softer = subjets[jets.subJetIdx2]
    assert ak.count(jets.pt) > 0.95 * ak.count(events.FatJet.pt)
    assert ak.all(ak.isclose((harder + softer).mass, jets.msoftdrop, atol=0.01))
    assert ak.all((softer.pt <= harder.pt) & (softer.pt > 0.1 * (harder.pt + softer.pt)))


def test_branches_depend_neither_on_truth_nor_on_other_events(events):
    actual = add_nanoaod_collections(events[7:9][["PFCands"]])
    assert actual.tolist() == events[7:9][actual.fields].tolist()
    empty_batch = add_nanoaod_collections(events[:0][["PFCands"]])
    assert ak.to_packed(empty_batch).type.content == ak.to_packed(actual).type.content


def test_leptons_and_missing_pt_equal_hand_calculation():
    fields = ("pt", "eta", "phi", "pdgId", "charge")
    rows = [
        (60.0, 0.0, 0.0, 13, -1),  # an isolated muon
        (6.0, 0.2, 0.0, 22, 0),
        (20.0, 1.0, np.pi, -13, 1),  # a muon inside a jet
        (200.0, 1.1, np.pi, 130, 0),
        (30.0, -2.0, np.pi / 2, 11, -1),
    ]
    # The first event has no tracks, and the second has no particles.
    particles = [dict(zip(fields, row, strict=True)) | {"mass": 0.0, "d0": -1.0, "d0Err": -1.0} for row in rows]
    actual = add_nanoaod_collections(ak.Array({"PFCands": [particles, []]}), smear_met=False)
    assert actual.Muon.pt.tolist() == [[60], []]
    assert actual.Electron.pt.tolist() == [[30], []]
    assert actual.Muon.pfRelIso04_all[0, 0] == pytest.approx(0.1)
    assert actual.MET_pt.tolist() == pytest.approx([np.hypot(154, 30), 0])
    assert actual.MET_phi[0] == pytest.approx(np.arctan2(-30, 154))
    assert actual.Jet.btagDeepFlavB.tolist() == [[0, 0, 0], []]
    assert actual.FatJet.btagDDBvLV2.tolist() == [[0], []]
    assert actual.FatJet.subJetIdx1.tolist() == [[0], []]
    assert actual.FatJet.n2b1.tolist() == [[-1], []]


def test_coffea_reads_the_file_as_nanoaod(events, tmp_path):
    write_events(tmp_path / "higgs.root", [GeneratedBatch(events, 1000)])
    histograms = PlainRun2("2017", apply_triggers=False).run(tmp_path / "higgs.root")["nominal"]
    assert 0.05 < histograms["ggf"].sum() / ak.sum(events.genWeight) < 0.6
    assert histograms["top"].sum() == 0
