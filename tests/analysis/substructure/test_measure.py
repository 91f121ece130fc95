"""The table of substructure observables: agreement with FastJet, symmetries and edge cases."""

import awkward as ak
import fastjet
import numpy as np
import pytest
import stock
from numpy.testing import assert_allclose

from higgsjet.analysis.events import build_four_vectors
from higgsjet.analysis.jets import clustering
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.substructure.declustering import SoftDropSettings, apply_soft_drop, decluster_jets
from higgsjet.analysis.substructure.measure import compute_substructure


def measure_jets(particles, radius=0.8, min_pt=200):
    constituents = ak.flatten(cluster_anti_kt(particles, radius, min_pt).constituents)
    return compute_substructure(constituents, radius, SoftDropSettings())


def build_particles(*events):
    """Return four-vectors from one list of (pt, eta, phi, mass) tuples for each event."""

    def build_record(values):
        return dict(zip(("pt", "eta", "phi", "mass"), map(float, values), strict=True))

    return build_four_vectors(ak.Array([list(map(build_record, event)) for event in events]))


def compute_max_difference(actual, expected):
    return max(stock.compute_max_differences(actual, expected).values())


@pytest.fixture(scope="module")
def higgs_jets(higgs_events):
    return measure_jets(higgs_events.particles)


@pytest.mark.slow
@pytest.mark.parametrize(("radius", "min_pt"), [(0.8, 20), (0.4, 5), (1.2, 200)])
def test_every_jet_equals_fastjet(higgs_events, radius, min_pt):
    momenta = ak.to_packed(ak.with_name(higgs_events.particles[["px", "py", "pz", "E"]], "Momentum4D"))
    expected = stock.compute_substructure(momenta, float(radius), min_pt)
    differences = stock.compute_max_differences(measure_jets(higgs_events.particles, radius, min_pt), expected)
    assert len(expected) > 600
    assert max(differences.values()) < 1e-6, differences


@pytest.mark.parametrize("angle", [0.7, np.pi])
def test_rotation_in_phi_changes_only_phi(higgs_events, higgs_jets, angle):
    rotated_jets = measure_jets(higgs_events.particles.rotateZ(angle))
    assert_allclose(np.exp(1j * np.asarray(rotated_jets.phi - higgs_jets.phi)), np.exp(1j * angle), atol=1e-9)
    assert compute_max_difference(rotated_jets, ak.without_field(higgs_jets, "phi")) < 1e-6


def test_jets_are_independent_of_particle_order(higgs_events, higgs_jets):
    counts = ak.num(higgs_events.particles)
    sort_keys = ak.unflatten(np.random.default_rng(1).random(ak.sum(counts)), counts)
    shuffled_particles = higgs_events.particles[ak.argsort(sort_keys)]
    assert compute_max_difference(measure_jets(shuffled_particles), higgs_jets) < 1e-6


def test_jets_are_independent_of_batch_size(higgs_events, higgs_jets, monkeypatch):
    monkeypatch.setattr(clustering, "PARTICLES_PER_BATCH", 7000)
    assert compute_max_difference(measure_jets(higgs_events.particles), higgs_jets) == 0


def test_jets_of_one_and_two_particles_have_undefined_shapes():
    jets = measure_jets(build_particles([(600, 0.5, 1, 0.13957)], [], [(300, 0, 3.1, 0), (100, 0, -3.1, 0)]))
    angle = 2 * np.pi - 6.2
    assert jets.n_constituents.tolist() == [1, 2]
    assert_allclose(jets.msd, [0.13957, 2 * np.sqrt(300 * 100) * np.sin(angle / 2)], rtol=1e-6)
    assert np.isnan(jets.n2).tolist() == np.isnan(jets.beta3).tolist() == [True, True]
    assert jets.lund_kt.tolist() == [[], [pytest.approx(100 * angle)]]


def test_reclustering_retains_every_constituent(higgs_events):
    constituents = ak.flatten(cluster_anti_kt(higgs_events.particles, 0.8, 20).constituents)
    # Reclustering with the jet's own radius would split some of these jets.
    sequence = fastjet.ClusterSequence(constituents, fastjet.JetDefinition(fastjet.cambridge_algorithm, 0.8))
    assert ak.any(ak.num(sequence.inclusive_jets()) > 1)
    retained = apply_soft_drop(constituents, decluster_jets(constituents), SoftDropSettings(z_cut=0), 0.8)
    assert ak.array_equal(ak.num(retained), ak.num(constituents))


def test_invalid_particles_are_dropped():
    valid_particles = [(300, 0, 0, 0), (100, 0.3, 0, 0), (20, 0.1, 0.2, 0)]
    invalid_particles = [(0, 0, 0, 0), (np.nan, 0, 0, 0), (5, np.inf, 0, 0), (5, 0, np.nan, 0), (5, 0, 0, np.nan)]
    actual = measure_jets(build_particles(invalid_particles + valid_particles))
    assert actual.tolist() == measure_jets(build_particles(valid_particles)).tolist()


def test_table_is_empty_without_events_or_jets(higgs_events):
    assert len(measure_jets(higgs_events.particles[:0])) == 0
    assert len(measure_jets(higgs_events.particles[:5], min_pt=6000)) == 0
