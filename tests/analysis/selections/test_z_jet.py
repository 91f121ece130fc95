"""The cuts and the colour ring of arXiv:2105.03989, on synthetic events."""

import awkward as ak
import numpy as np
import pytest

from higgsjet.analysis.selections.z_jet import ZJetSelection
from higgsjet.config import load_config

TAGGED_SELECTION = load_config("lund-bp1").selection
UNTAGGED_SELECTION = load_config("lund-bp3").selection
# Particles are (pt, eta, phi, charge, pdgId), and quarks are (pt, eta, phi, pdgId).
MUONS = [(150, 0.3, 3.0, -1, 13), (150, -0.3, 3.0, 1, -13)]
PRONGS = [(170, 0.37, 0, 1, 211), (160, -0.37, 0, -1, -211)]  # their mass is 125 GeV
QUARKS = [(170, 0.4, 0, 5), (160, -0.4, 0.1, -5)]


@pytest.fixture
def select_event(build_event):
    """Return a function that builds one event and returns its `SelectionResult`."""

    def run_selection(particles, quarks=QUARKS, selection=TAGGED_SELECTION):
        return selection.select_candidates(build_event(particles, quarks, status=71))

    return run_selection


def find_first_failed_cut(result):
    return next((name for name, mask in result.cuts.items() if not mask[0]), None)


@pytest.mark.parametrize(
    ("particles", "quarks", "expected_cut"),
    [
        (MUONS + PRONGS, QUARKS, None),
        (MUONS[:1] + PRONGS, QUARKS, "two muons"),
        ([MUONS[0], (150, 2.6, 3.0, 1, -13), *PRONGS], QUARKS, "two muons"),
        (MUONS + PRONGS[:1], QUARKS, "jet pT > 250 GeV"),  # the muons' 300 GeV are not clustered
        ([MUONS[0], (150, 0, 0.9, 1, -13), *PRONGS], QUARKS, "jet apart from the muons"),
        ([*MUONS, PRONGS[0], (160, -0.1, 0, -1, -211)], QUARKS, "110 < m < 140 GeV"),
        (MUONS + PRONGS, [QUARKS[0], (160, -0.6, 0, -5)], "two b-tagged track jets"),
        ([*MUONS, PRONGS[0], (160, -0.37, 0, 0, 22)], QUARKS, "two b-tagged track jets"),  # a photon has no track
    ],
)
def test_event_fails_the_expected_cut(select_event, particles, quarks, expected_cut):
    assert find_first_failed_cut(select_event(particles, quarks)) == expected_cut


def test_soft_muon_remains_a_jet_constituent(select_event):
    result = select_event([*MUONS, *PRONGS, (20, 0.37, 0.02, -1, 13)])
    assert result.candidates[0].n_constituents == 3


@pytest.mark.parametrize(("eta", "phi", "expected"), [(0, 0, 0.5), (0, 0.37, 1), (0.74, 0, 2.5)])
def test_color_ring_is_one_on_the_circle_through_the_prongs(select_event, eta, phi, expected):
    result = select_event([*MUONS, *PRONGS, (6, eta, phi, 1, 211)])
    assert result.candidates.color_ring[0] == pytest.approx(expected)


@pytest.mark.parametrize(("selection", "expected"), [(TAGGED_SELECTION, 5), (UNTAGGED_SELECTION, 0.5)])
def test_prongs_are_the_tagged_track_jets_or_else_the_hardest(select_event, selection, expected):
    result = select_event([*MUONS, *PRONGS, (6, 0, 0, 1, 211)], [QUARKS[0], (6, 0, 0, -5)], selection)
    assert result.candidates.color_ring[0] == pytest.approx(expected)


def test_color_ring_is_undefined_without_third_track_jet(select_event):
    soft_track = (4, 0, 0, 1, 211)
    distant_track = (6, 0, 0.85, 1, 211)
    particles = [*MUONS, *PRONGS, soft_track, distant_track]
    assert np.isnan(select_event(particles).candidates.color_ring[0])
    result = select_event(particles, selection=ZJetSelection(third_track_jet=True))
    assert find_first_failed_cut(result) == "a third track jet"


def test_truth_contains_the_two_b_quarks_of_a_higgs_decay(higgs):
    quarks = higgs.events.GenPart[abs(higgs.events.GenPart.pdgId) == 5]
    assert ak.mean(ak.num(quarks) >= 2) > 0.99
    assert np.median(ak.num(quarks)) == 2
