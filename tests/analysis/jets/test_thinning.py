"""Excluding soft particles from anti-kt clustering never changes a jet, even if the guess of the groups is wrong."""

from functools import cache

import awkward as ak
import fastjet
import numpy as np
import pytest

from higgsjet.analysis.events import build_four_vectors
from higgsjet.analysis.jets import _discs, clustering
from higgsjet.analysis.jets import _thinning as thinning
from higgsjet.analysis.jets.clustering import cluster_anti_kt


def cluster_without_thinning(particles, radius, min_pt):
    """Return the constituents of each event's jets, hardest jet first, from FastJet on the full events."""
    momenta = ak.to_packed(ak.with_name(particles[["px", "py", "pz", "E"]], "Momentum4D"))
    sequence = fastjet.ClusterSequence(momenta, fastjet.JetDefinition(fastjet.antikt_algorithm, radius))
    constituents = sequence.constituents(min_pt)[ak.argsort(sequence.inclusive_jets(min_pt).pt, ascending=False)]
    assert ak.count(constituents.px) > 0
    return constituents


def assert_jets_equal_fastjet(particles, radius, min_pt, expected=None):
    if expected is None:
        expected = cluster_without_thinning(particles, radius, min_pt)
    assert ak.array_equal(cluster_anti_kt(particles, radius, min_pt).constituents.px, expected.px)


@pytest.fixture(scope="module")
def get_reference_jets(higgs_events):
    """Return a function that clusters `higgs_events` without thinning, once for each radius and threshold."""
    return cache(lambda radius, min_pt: cluster_without_thinning(higgs_events.particles, radius, min_pt))


def build_random_events(rng, pt, eta, phi):
    """Return particles with random masses, from (events, particles) arrays."""
    columns = {"pt": pt, "eta": eta, "phi": (phi + np.pi) % (2 * np.pi) - np.pi, "mass": rng.random(pt.shape)}
    return build_four_vectors(ak.from_regular(ak.zip(columns)))


@pytest.mark.parametrize(("radius", "min_pt"), [(0.4, 30), (0.8, 450), (1.5, 250)])
@pytest.mark.parametrize("corrupted_fraction", [0, 0.005, 0.5, 1])
@pytest.mark.parametrize("wrong_group", [thinning.EXCLUDED, 5])
def test_any_guess_gives_the_same_jets(
    higgs_events, get_reference_jets, monkeypatch, radius, min_pt, corrupted_fraction, wrong_group
):
    guess_groups = thinning.guess_groups
    rng = np.random.default_rng(1)

    def guess_corrupted_groups(*args):
        groups = guess_groups(*args)
        groups[rng.random(len(groups)) < corrupted_fraction] = wrong_group
        return groups

    monkeypatch.setattr(thinning, "guess_groups", guess_corrupted_groups)
    assert_jets_equal_fastjet(higgs_events.particles, radius, min_pt, get_reference_jets(radius, min_pt))


@pytest.mark.parametrize(("radius_factor", "time_factor"), [(0.9, 2.0), (1.0, 0.5), (1.0, 1.0), (1.1, 0.0)])
def test_insufficient_safety_margin_gives_the_same_jets(
    higgs_events, get_reference_jets, monkeypatch, radius_factor, time_factor
):
    monkeypatch.setattr(thinning, "SAFETY_MARGINS", [thinning.SafetyMargin(radius_factor, time_factor)])
    assert_jets_equal_fastjet(higgs_events.particles, 0.8, 300, get_reference_jets(0.8, 300))


def test_finds_jet_of_only_soft_particles():
    rng = np.random.default_rng(2)
    shape = (50, 400)
    pt = rng.uniform(1, 2, shape)
    eta, phi = rng.normal(3, 0.3, (2, *shape))
    assert_jets_equal_fastjet(build_random_events(rng, pt, eta, phi), 0.8, 450)


def test_finds_jets_near_the_threshold_in_high_multiplicity_events():
    rng = np.random.default_rng(3)
    shape = (40, 2500)
    pt = rng.pareto(1.2, shape) + 0.1
    eta = rng.uniform(-5, 5, shape)
    phi = rng.uniform(0, 7, shape)
    assert_jets_equal_fastjet(build_random_events(rng, pt, eta, phi), 0.8, 250)


@pytest.mark.parametrize("radius", [0.4, 0.8])
def test_finds_jets_of_hard_prongs_at_any_separation(radius):
    """Cones approximate anti-kt jets worst in such events."""
    rng = np.random.default_rng(4)
    shape = (1500, 150)
    prong_count = 6
    prong_indices = rng.integers(0, prong_count, shape)
    prong_positions = rng.normal(0, 1.2 * radius, (2, shape[0], prong_count))
    prong_eta, prong_phi = np.take_along_axis(prong_positions, prong_indices[None], axis=2)
    pt = rng.pareto(1.5, shape) * 4 + 0.1
    width = radius * 10 ** rng.uniform(-2, 0.7, shape)
    events = build_random_events(rng, pt, rng.normal(prong_eta, width), rng.normal(prong_phi + np.pi, width))
    assert_jets_equal_fastjet(events, radius, 350)


def test_most_particles_are_excluded_even_counting_retries(higgs_events, monkeypatch):
    build_cluster_trees = clustering.build_cluster_trees
    clustered_counts = []

    def count_and_build_trees(p4, counts, *args):
        clustered_counts.append(counts.sum())
        return build_cluster_trees(p4, counts, *args)

    monkeypatch.setattr(clustering, "build_cluster_trees", count_and_build_trees)
    cluster_anti_kt(higgs_events.particles, 0.8, 450)
    assert 0 < sum(clustered_counts) < 0.42 * ak.count(higgs_events.particles.px)


def test_approximate_phi_equals_numpy():
    angles = np.append(np.random.default_rng(5).uniform(-np.pi, np.pi, 10_000), np.arange(-8, 9) * np.pi / 8)
    px = np.append(np.cos(angles) * 1e-18, [1, 0, -1, 0, 0])
    py = np.append(np.sin(angles) * 1e-18, [0, 1, 0, -1, 0])
    assert np.abs(_discs.approximate_phi(px, py) - np.arctan2(py, px)).max() < 1e-12


@pytest.mark.parametrize("count", [0, 1, 5, 700])
def test_overlaps_equal_those_of_all_pairs(count):
    rng = np.random.default_rng(6)
    discs = _discs.sort_discs(*np.float32([rng.normal(0, 4, count), rng.uniform(-np.pi, np.pi, count)]))
    reaches = np.float32(10 ** rng.uniform(-3, 0, count) * (rng.random(count) < 0.8))
    owners = rng.integers(0, 3, count, np.int32)
    distances = np.hypot(discs.y - discs.y[:, None], np.angle(np.exp(1j * (discs.phi - discs.phi[:, None]))))
    expected = (distances <= np.maximum(reaches, reaches[:, None])) & (owners != owners[:, None])
    assert np.array_equal(_discs.find_overlaps(discs, reaches, owners), expected.any(axis=1))
    assert sorted(discs.indices) == list(range(count))
