"""The resolution model of the missing pT, and the tensors that show it."""

import awkward as ak
import numpy as np
import particle_toy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.analysis.events import build_four_vectors
from higgsjet.analysis.features.missing_pt import compute_missing_pt_noise, smear_recoil
from higgsjet.analysis.features.tensors import FULL_EVENT_TENSORS, NAMED_FEATURES, compute_event_tensors
from higgsjet.analysis.images import dense


def test_noise_has_the_documented_covariance():
    event_count = 20_000
    pt = np.array([500, 400, 150]) + np.random.default_rng(1).normal(0, 0.1, (event_count, 3))
    phi = np.array([0.6, -2.3, 2.5])
    particles = ak.from_regular(ak.zip({"pt": pt, "phi": np.tile(phi, (event_count, 1))}))
    noise = compute_missing_pt_noise(particles)

    directions = np.array([np.cos(phi), np.sin(phi)])
    expected = 20**2 * np.eye(2) + (0.65**2 + 0.03**2 * 1050) * (directions * [500, 400, 150]) @ directions.T
    assert_allclose(np.cov(noise.real, noise.imag), expected, rtol=0.06)
    assert abs(noise.mean()) < 1


def test_noise_depends_only_on_the_particles_of_its_event():
    particles = particle_toy.make_events(20, seed=1)["PFCands"]
    expected = compute_missing_pt_noise(particles)
    assert_array_equal(compute_missing_pt_noise(particles[7:9]), expected[7:9])
    assert_allclose(compute_missing_pt_noise(particles[:, ::-1]), expected)
    assert len(compute_missing_pt_noise(particles[:0])) == 0


def test_every_event_tensor_shows_the_same_imbalance():
    particles = build_four_vectors(particle_toy.make_events(30, seed=2)["PFCands"], "charge")
    constituents = ak.to_packed(particles[:, : particle_toy.JET_PARTICLE_COUNT])
    jet_px = ak.to_numpy(ak.sum(constituents.px, axis=1))
    jet_py = ak.to_numpy(ak.sum(constituents.py, axis=1))
    jet_pt = np.hypot(jet_px, jet_py)
    expected = np.linspace(-90, 90, 30)
    noise = (expected + 25j) * (jet_px + 1j * jet_py) / jet_pt
    tensors = compute_event_tensors(particles, constituents, noise, 0.8, 5.0, 40, set(FULL_EVENT_TENSORS))

    def get_feature(tensor, feature, row_count=1):
        names = NAMED_FEATURES[tensor]
        return dense(tensors[tensor], (row_count, len(names)))[..., names.index(feature)]

    charged_pt = dense(tensors["event_image"], (40, 40, 3))[..., 0].sum(axis=(1, 2))
    tower_pt = get_feature("tower_set", "present", 32) * np.exp(get_feature("tower_set", "ln_pt", 32))
    actual = {
        "missing_summary": 0.02 * np.sinh(get_feature("missing_summary", "along")[:, 0]) * jet_pt,
        "event_summary": np.expm1(get_feature("event_summary", "ln_pt_beyond")[:, 0]) - jet_pt,
        "tower_set": tower_pt.sum(axis=1) - jet_pt,
        "event_image": charged_pt - ak.to_numpy(ak.sum(constituents.pt, axis=1)) - jet_pt,
    }
    for name, imbalance in actual.items():
        assert_allclose(imbalance, expected, atol=0.01, err_msg=name)


def test_soft_recoil_is_scaled_by_noise_over_half_of_jet_pt():
    rows = [{"pt": pt, "eta": 0.0, "phi": phi, "mass": 0.0} for pt, phi in [(500.0, 0.0), (2.0, np.pi)]]
    jet_p4 = np.array([[500.0], [0], [0], [500]])
    smeared_particles = smear_recoil(build_four_vectors(ak.Array([rows])), jet_p4, np.array([-50 + 0j]))
    assert smeared_particles.pt[0].tolist() == pytest.approx([500, 2 * (1 - 50 / 250)])
