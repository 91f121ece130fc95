"""Jet, event and Lund images."""

import awkward as ak
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.analysis.images import build_lund_images, dense, sum_weighted_images
from higgsjet.analysis.selections.double_b import DoubleBSelection

IMAGE_SHAPE = (40, 40, 3)


def test_jet_image_has_harder_subjet_in_higher_row_and_contains_every_constituent(build_event):
    constituents = [(350, 0.11, 3.0, 1), (30, 0.13, 3.03, 0), (150, -0.3, -3.1, 0), (12, -0.33, -3.09, -1)]
    recoil = (500, 1, 0, 1)
    hadrons = [(200, 0.11, 3.0, 511), (100, -0.3, -3.1, -521)]
    event = build_event([*constituents, recoil], hadrons, status=2)
    image = dense(DoubleBSelection().select_candidates(event).candidates.jet_image, IMAGE_SHAPE)[0]
    assert_allclose(image.sum(axis=(0, 1)), [362, 180, 2], rtol=1e-6)
    harder_row, harder_column, _ = np.argwhere(np.isclose(image, 350))[0]
    softer_row, softer_column, _ = np.argwhere(np.isclose(image, 150))[0]
    assert harder_row > 20 > softer_row
    assert {harder_column, softer_column} <= {19, 20}


def test_event_image_equals_histogram_of_particles(higgs_events, selected_higgs):
    particles = higgs_events.particles[selected_higgs.passed][0]
    eta = np.asarray(particles.eta)
    phi = np.asarray(particles.phi)
    pt = np.asarray(particles.pt)
    is_charged = np.asarray(particles.charge != 0)
    expected_channels = [
        np.histogram2d(eta, phi, 40, [(-5, 5), (-np.pi, np.pi)], weights=weights)[0]
        for weights in (pt * is_charged, pt * ~is_charged, 1.0 * is_charged)
    ]
    actual = dense(selected_higgs.candidates.event_image, IMAGE_SHAPE)[0]
    assert_allclose(actual, np.stack(expected_channels, axis=-1), rtol=1e-6)


def test_rotation_in_phi_rolls_event_image_and_preserves_jet_image(higgs_events, selected_higgs, transform_events):
    column_shift = 13
    angle = column_shift * 2 * np.pi / 40
    rotated_events = transform_events(higgs_events, lambda particles: particles.rotateZ(angle))
    rotated = DoubleBSelection().select_candidates(rotated_events).candidates
    original = selected_higgs.candidates
    assert_allclose(dense(rotated.jet_image, IMAGE_SHAPE), dense(original.jet_image, IMAGE_SHAPE), rtol=1e-5)
    expected = np.roll(dense(original.event_image, IMAGE_SHAPE), column_shift, axis=2)
    assert_allclose(dense(rotated.event_image, IMAGE_SHAPE), expected, rtol=1e-5)


def test_weighted_sum_of_sparse_images_equals_dense_sum(selected_higgs):
    images = selected_higgs.candidates.jet_image
    weights = np.arange(len(images), dtype=float)
    expected = np.tensordot(weights, dense(images, IMAGE_SHAPE), 1)
    assert_allclose(sum_weighted_images(images, weights, IMAGE_SHAPE), expected)


def test_lund_image_equals_binary_histogram():
    rng = np.random.default_rng(1)
    ln_inverse_delta = rng.uniform(-1, 8, 300)
    ln_kt = rng.uniform(-5, 7, 300)
    images = build_lund_images(ak.Array([np.exp(-ln_inverse_delta)]), ak.Array([np.exp(ln_kt)]), (0, 7), (-4, 6), 25)
    expected = np.histogram2d(ln_kt, ln_inverse_delta, 25, [(-4, 6), (0, 7)])[0] > 0
    assert_array_equal(dense(images, (25, 25, 1))[0, ..., 0], expected)
