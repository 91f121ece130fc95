"""Detecting whether a user's network returns logits, since training and scoring expect probabilities."""

import numpy as np

from higgsjet.models.backend import keras

PROBE_ROW_COUNT = 8
PROBE_WEIGHT_SCALES = (0.1, -0.1, 1.0, -1.0, 10.0, -10.0)
BOUND_TOLERANCE = 1e-2  # bfloat16 rounds a sum of probabilities by up to this
SUM_TOLERANCE = 2e-2
"""The rounding error of the sum over a softmax in bfloat16."""


def _draw_probe_inputs(model: keras.Model, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {name: rng.random((PROBE_ROW_COUNT, *tensor.shape[1:]), np.float32) for name, tensor in model.input.items()}


def _compute_float32_outputs(model: keras.Model, inputs: dict[str, np.ndarray]) -> np.ndarray:
    return keras.ops.convert_to_numpy(keras.ops.cast(model(inputs, training=False), "float32"))


def has_softmax_output(model: keras.Model) -> bool:
    """Return whether the outputs of an untrained `model` are probabilities that sum to 1."""
    outputs = _compute_float32_outputs(model, _draw_probe_inputs(model, np.random.default_rng(0)))
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=SUM_TOLERANCE))


def has_logit_output(model: keras.Model) -> bool:
    """Return whether the output of `model` can leave [0, 1], for its current weights or for random ones.

    The last layer doesn't decide this: a sigmoid may be nested, reshaped or averaged. The weights are restored.
    """
    rng = np.random.default_rng(0)
    inputs = _draw_probe_inputs(model, rng)

    def is_out_of_bounds() -> bool:
        return bool(np.any(abs(_compute_float32_outputs(model, inputs) - 0.5) > 0.5 + BOUND_TOLERANCE))

    if is_out_of_bounds():
        return True
    original_weights = model.get_weights()
    directions = [rng.normal(size=weight.shape) for weight in model.trainable_weights]
    try:
        for scale in PROBE_WEIGHT_SCALES:
            for weight, direction in zip(model.trainable_weights, directions, strict=True):
                weight.assign(scale * direction)
            if is_out_of_bounds():
                return True
        return False
    finally:
        model.set_weights(original_weights)


def append_sigmoid(model: keras.Model) -> keras.Model:
    """Return a model that shares the weights of `model`, and returns the sigmoid of its output."""
    return keras.Model(model.input, keras.layers.Activation("sigmoid", dtype="float32")(model.output))
