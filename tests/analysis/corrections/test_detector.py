"""The two simple detector models: charged particles only, and smearing."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.analysis.corrections.detector import Smearing, keep_charged_particles
from higgsjet.analysis.images import dense
from higgsjet.analysis.selections.double_b import DoubleBSelection


def test_tracks_only_changes_tagger_inputs_but_not_the_mass(higgs_events):
    events = higgs_events[:80]
    default_candidates = DoubleBSelection().select_candidates(events).candidates
    track_candidates = DoubleBSelection(tracks_only=True).select_candidates(events).candidates
    assert_allclose(track_candidates.msd, default_candidates.msd)
    neutral_pt = dense(track_candidates.jet_image, (40, 40, 3))[..., 1]
    assert not neutral_pt.any()
    assert not np.allclose(track_candidates.beta3, default_candidates.beta3)


def test_charged_particles_are_scaled_to_the_total_pt(higgs_events):
    particles = higgs_events.particles[:20]
    assert_allclose(ak.sum(keep_charged_particles(particles).pt, axis=1), ak.sum(particles.pt, axis=1))


def test_smearing_has_the_configured_widths_and_preserves_the_mean(higgs_events):
    particles = higgs_events.particles
    identity = np.arange(len(particles), dtype=np.uint64)
    smeared_particles = Smearing(charged=(0.02, 0), photons=(0.05, 0), hadrons=(0.3, 0))(particles, identity)
    pt_ratio = smeared_particles.pt / particles.pt
    is_photon = particles.pdgId == 22
    is_charged = particles.charge != 0
    for mask, expected_width in [(is_charged, 0.02), (is_photon, 0.05), (~is_charged & ~is_photon, 0.3)]:
        assert ak.mean(pt_ratio[mask]) == pytest.approx(1, abs=0.01)
        assert ak.std(pt_ratio[mask]) == pytest.approx(expected_width, rel=0.05)


def test_smearing_is_independent_of_chunking(higgs_events):
    particles = higgs_events.particles
    identity = np.arange(len(particles), dtype=np.uint64)
    actual = Smearing()(particles[5:9], identity[5:9])
    expected = Smearing()(particles, identity)[5:9]
    assert_allclose(ak.flatten(actual.pt), ak.flatten(expected.pt))
