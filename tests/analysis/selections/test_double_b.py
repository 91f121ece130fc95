"""The double-b selection of arXiv:1807.10768."""

import fastjet
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.analysis.events import select_b_hadrons
from higgsjet.analysis.selections.double_b import DoubleBSelection

# Particles are (pt, eta, phi, charge), and hadrons are (pt, eta, phi, pdgId).
TWO_PRONG_JET = [(350, 0.11, 3.0, 1), (30, 0.13, 3.03, 0), (150, -0.3, -3.1, 0), (12, -0.33, -3.09, -1)]
RECOIL = (500, 1, 0, 1)
FIRST_HADRON = (200, 0.11, 3.0, 511)
GHOST_USER_INDEX = 5


@pytest.mark.parametrize(
    ("second_hadron", "is_tagged"),
    [
        pytest.param((100, -0.3, -3.1, -5122), True, id="in the second subjet"),
        pytest.param((100, 0.13, 3.0, -521), False, id="in the same subjet"),
        pytest.param((4, -0.3, -3.1, -521), False, id="below the pT threshold"),
        pytest.param((100, -0.3, -3.1, 513), False, id="a B* does not decay weakly"),
        pytest.param((100, 0.5, 2.7, -521), False, id="in the jet but in no subjet"),
        pytest.param((100, 1, 0, -521), False, id="in another jet"),
    ],
)
def test_double_b_tag_requires_two_tagged_subjets(build_event, second_hadron, is_tagged):
    event = build_event([*TWO_PRONG_JET, RECOIL], [FIRST_HADRON, second_hadron], status=2)
    assert DoubleBSelection().select_candidates(event).cuts["double b-tag"].tolist() == [is_tagged]


def cluster_pseudojets(pseudojets, radius):
    return fastjet.ClusterSequence(list(pseudojets), fastjet.JetDefinition(fastjet.antikt_algorithm, radius))


def build_pseudojet(particle, scale=1.0):
    return fastjet.PseudoJet(*(scale * particle[component] for component in ("px", "py", "pz", "E")))


def has_ghost(subjet):
    return any(constituent.user_index() == GHOST_USER_INDEX for constituent in subjet.constituents())


def find_leading_tagged_pt(particles, hadrons):
    """Return the pT of one event's hardest double-b-tagged jet, or 0, using only FastJet's classic interface."""
    pseudojets = [build_pseudojet(particle) for particle in particles]
    for hadron in hadrons:
        ghost = build_pseudojet(hadron, scale=1e-18)
        ghost.set_user_index(GHOST_USER_INDEX)
        pseudojets.append(ghost)
    event_sequence = cluster_pseudojets(pseudojets, 0.8)
    for jet in fastjet.sorted_by_pt(list(event_sequence.inclusive_jets(450))):
        jet_sequence = cluster_pseudojets(jet.constituents(), 0.2)
        if sum(has_ghost(subjet) for subjet in jet_sequence.inclusive_jets(5)) >= 2:
            return jet.pt()
    return 0


@pytest.mark.slow
def test_double_b_tag_equals_plain_fastjet_loop(higgs_events):
    events = higgs_events[:120]
    hadrons = select_b_hadrons(events.truth, 5)
    expected_pt = np.array(list(map(find_leading_tagged_pt, events.particles.tolist(), hadrons.tolist())))
    actual = DoubleBSelection().preselect_events(events)
    assert_array_equal(actual.passed, expected_pt > 0)
    assert_allclose(actual.candidates.pt, expected_pt[expected_pt > 0], rtol=1e-12)


def test_undefined_n2_fails_the_cut(build_event):
    particles = [(350, 0.1, 3, 1), (150, -0.3, 3, 0)]
    event = build_event(particles, [(200, 0.1, 3, 511), (100, -0.3, 3, -511)], status=2)
    cuts = DoubleBSelection().select_candidates(event).cuts
    assert [mask[0] for mask in cuts.values()] == [True, True, True, False]


def test_candidate_has_the_higgs_boson_mass(selected_higgs):
    candidates = selected_higgs.candidates
    assert 115 < np.median(candidates.msd) < 130
    assert_allclose(candidates.rho, np.log(candidates.msd**2 / candidates.pt**2))


@pytest.mark.parametrize("event_count", [0, 5])
def test_chunk_without_passing_events_gives_no_candidates(higgs_events, selected_higgs, event_count):
    untagged_events = higgs_events[~selected_higgs.cuts["double b-tag"]][:event_count]
    actual = DoubleBSelection().select_candidates(untagged_events)
    assert len(actual.candidates) == 0
    assert actual.passed.tolist() == [False] * event_count
