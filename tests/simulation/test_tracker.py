"""The impact parameters of simulated tracks."""

import awkward as ak
import numpy as np
import pytest
import uproot

from higgsjet.analysis.kinematics import IMPACT_PARAMETERS
from higgsjet.simulation.settings import Tracker
from higgsjet.simulation.tracker import compute_impact_parameters

PARTICLE_COUNT = 20_000


def measure_tracks(pt=10.0, eta=0.0, vertex=(0, 0, 0), charge=1, **tracker_settings):
    """Return the impact parameters of many similar particles with φ = 0."""
    px = pt * np.linspace(1, 1.01, PARTICLE_COUNT)  # the noise is seeded by the momentum
    p3 = np.stack([px, np.zeros(PARTICLE_COUNT), px * np.sinh(eta)])
    vertices = np.tile(vertex, (PARTICLE_COUNT, 1)).T
    return compute_impact_parameters(p3, vertices, np.full(PARTICLE_COUNT, charge), Tracker(**tracker_settings))


def compute_median_d0_uncertainty(particles, min_pt, max_pt):
    is_selected = (particles.d0Err > 0) & (particles.pt > min_pt) & (particles.pt < max_pt)
    return np.median(particles.d0Err[is_selected].to_numpy())


def test_impact_parameters_equal_closest_approach_to_the_beam():
    tracks = measure_tracks(eta=1.0, vertex=(0.5, 0.03, 0.7), efficiency=1)
    assert np.median(tracks["d0"]) == pytest.approx(0.03, abs=1e-4)
    assert np.median(tracks["dz"]) == pytest.approx(0.7 - 0.5 * np.sinh(1), abs=2e-4)


@pytest.mark.parametrize("field", ["d0", "dz"])
def test_uncertainties_describe_the_core_and_not_the_tails(field):
    tracks = measure_tracks()
    is_reconstructed = tracks["d0Err"] > 0
    pulls = np.abs(tracks[field] / tracks[f"{field}Err"])[is_reconstructed]
    assert is_reconstructed.mean() == pytest.approx(0.9, abs=0.01)
    # 95% of the pulls have a width of 1, and 5% a width of 4.
    assert np.mean(pulls < 1) == pytest.approx(0.95 * 0.683 + 0.05 * 0.197, abs=0.012)
    assert np.mean(pulls > 4) == pytest.approx(0.05 * 0.317, rel=0.2)


@pytest.mark.parametrize("properties", [{"charge": 0}, {"pt": 0.3}, {"eta": 3.0}, {"vertex": (20, 0, 0)}])
def test_particles_without_a_track_have_minus_one(properties):
    assert all((values == -1).all() for values in measure_tracks(**properties).values())


def test_track_produced_beyond_first_layer_has_larger_uncertainty():
    assert measure_tracks(vertex=(9, 0, 0))["d0Err"].max() > 3 * measure_tracks()["d0Err"].max()


def test_uncertainties_and_neutral_particles_agree_with_cms_file(reference, higgs):
    with uproot.open(reference / "cms/pfnano.root") as file:
        fields = ("pt", "charge", *IMPACT_PARAMETERS)
        expected = ak.flatten(ak.zip({field: file["Events"][f"PFCands_{field}"].array() for field in fields}))
    actual = ak.flatten(higgs.events.PFCands[:100])
    for field in IMPACT_PARAMETERS:
        assert set(actual[field][actual.charge == 0].tolist()) == set(expected[field][expected.charge == 0].tolist())
    for pt_range in [(1, 2), (2, 5), (10, 30)]:
        expected_median = compute_median_d0_uncertainty(expected, *pt_range)
        assert compute_median_d0_uncertainty(actual, *pt_range) == pytest.approx(expected_median, rel=0.3)


def test_tracks_along_b_hadrons_are_displaced(higgs):
    events = higgs.events[:200]
    tracks = events.PFCands[(events.PFCands.d0Err > 0) & (events.PFCands.pt > 5)]
    b_hadrons = events.GenPart[abs(events.GenPart.pdgId) > 500]
    track, b_hadron = ak.unzip(ak.cartesian([tracks, b_hadrons], nested=True))
    is_near_b_hadron = ak.any(np.hypot(track.eta - b_hadron.eta, track.phi - b_hadron.phi) < 0.05, axis=2)
    is_displaced = abs(tracks.d0) > 3 * tracks.d0Err
    assert ak.mean(is_displaced[is_near_b_hadron]) > 0.4
    assert ak.mean(is_displaced[~is_near_b_hadron]) < 0.15
    assert 0.003 < np.median(ak.flatten(abs(tracks.d0)[is_near_b_hadron]).to_numpy()) < 0.03  # a B's cτ is 0.045 cm
