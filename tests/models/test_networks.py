"""The architectures of the built-in networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.analysis.features.point_sets import EVENT_SHAPES
from higgsjet.analysis.features.scale_free import KINEMATIC_SHAPES, TRACK_SHAPES
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.models.backend import keras
from higgsjet.models.scoring import compute_outputs, network_inputs
from higgsjet.models.settings import TrainingSettings
from higgsjet.models.taggers import TAGGERS

INPUT_SHAPES = DoubleBSelection().input_shapes


def build_model(tagger, input_shapes=INPUT_SHAPES):
    return TAGGERS[tagger].build_model(input_shapes, TrainingSettings())


def test_two_stream_parameter_count_equals_the_sum_over_its_layers():
    convolution_count = (5 * 5 * 3 + 1) * 32 + (5 * 5 * 32 + 1) * 64
    dense_count = (7 * 10 * 64 + 1) * 300 + (7 * 7 * 64 + 1) * 300 + 601
    actual = sum(np.prod(weight.shape) for weight in build_model("two-stream").trainable_weights)
    assert actual == 2 * convolution_count + dense_count == 2_393_393


def test_padding_makes_the_convolutions_periodic_in_phi(candidates):
    model = build_model("event-image")
    feature_model = keras.Model(model.input, model.get_layer("event_image_conv2").output)
    images = network_inputs(model, candidates)["event_image"]
    features = feature_model.predict_on_batch({"event_image": images})
    actual = feature_model.predict_on_batch({"event_image": np.roll(images, 6, axis=2)})
    assert_allclose(actual, np.roll(features, 3, axis=2), atol=1e-6)  # the pooling halves the shift


def test_no_neutral_ignores_the_neutral_channel(candidates):
    model = build_model("no-neutral")
    inputs = network_inputs(model, candidates)
    inputs_with_pileup = {name: images + np.float32([0, 5, 0]) for name, images in inputs.items()}
    assert_array_equal(model.predict_on_batch(inputs_with_pileup), model.predict_on_batch(inputs))


@pytest.mark.parametrize("input_shapes", [KINEMATIC_SHAPES | TRACK_SHAPES | EVENT_SHAPES, KINEMATIC_SHAPES])
@pytest.mark.slow
def test_mass_blind_ignores_row_order_and_padding(candidates, input_shapes):
    model = build_model("mass-blind", input_shapes)
    inputs = network_inputs(model, candidates)
    expected = compute_outputs(model, candidates)
    assert set(inputs) == set(input_shapes)
    assert np.ptp(expected[:, 0]) > 0

    shuffled_inputs = {name: np.random.default_rng(1).permutation(rows, axis=1) for name, rows in inputs.items()}
    for rows in shuffled_inputs.values():
        if rows.shape[1] > 1:
            is_padding = rows[..., 0] == 0
            rows[is_padding, 1:] = 3
    assert_allclose(model.predict_on_batch(shuffled_inputs), expected, atol=1e-5)
