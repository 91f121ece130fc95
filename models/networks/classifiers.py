"""The built-in classifiers of `training.networks`, and the output layers that all of its networks get."""

from collections.abc import Mapping, Sequence

from higgsjet.analysis.images import Shape
from higgsjet.models.backend import keras
from higgsjet.models.named_networks import JET_INPUT, PARTICLE_INPUT
from higgsjet.models.networks.layers import PoolRows
from higgsjet.models.networks.particles import HEAD_LAYER_COUNT, build_dense_layer, standardise_inputs
from higgsjet.models.networks.transformer import EMBEDDING_EPSILON, build_head_inputs
from higgsjet.models.settings import TransformerSettings

PARTICLE_LAYER_COUNT = 2


def build_deep_sets(input_shapes: Mapping[str, Shape], class_count: int, width: int) -> keras.Model:
    """Return the logits of a network that transforms each particle alike, sums them, and adds the jet's features."""
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shapes.items()}
    features = standardise_inputs(inputs)
    summaries = [features[JET_INPUT]] if JET_INPUT in inputs else []
    if PARTICLE_INPUT in inputs:
        rows = features[PARTICLE_INPUT]
        for _ in range(PARTICLE_LAYER_COUNT):
            rows = build_dense_layer(width, rows)
        summaries.append(keras.layers.Flatten()(PoolRows()([rows, inputs[PARTICLE_INPUT]])))
    hidden = build_dense_layer(2 * width, *summaries)
    for _ in range(HEAD_LAYER_COUNT - 1):
        hidden = build_dense_layer(2 * width, hidden)
    return keras.Model(inputs, keras.layers.Dense(class_count, dtype="float32")(hidden))


def build_transformer(
    input_shapes: Mapping[str, Shape], class_count: int, settings: TransformerSettings
) -> keras.Model:
    """Return the logits of a Particle Transformer, or of its head if `input_shapes` has a stored embedding."""
    inputs, embedding, summaries = build_head_inputs(input_shapes, settings)
    embedding = keras.layers.LayerNormalization(epsilon=EMBEDDING_EPSILON)(embedding)
    hidden = build_dense_layer(settings.width, embedding, *standardise_inputs(summaries).values())
    hidden = keras.layers.Dropout(settings.dropout)(keras.layers.Flatten()(hidden))
    return keras.Model(inputs, keras.layers.Dense(class_count, dtype="float32")(hidden))


def append_class_outputs(model: keras.Model, signal_indices: Sequence[int], needs_softmax: bool) -> keras.Model:
    """Return a model whose outputs are the summed probability of the signals, and then that of each class."""
    probabilities = keras.layers.Activation("softmax" if needs_softmax else "linear", dtype="float32")(model.output)
    signals = keras.ops.concatenate([probabilities[:, index : index + 1] for index in signal_indices], axis=1)
    score = keras.ops.sum(signals, axis=1, keepdims=True)
    return keras.Model(model.input, keras.layers.Concatenate(dtype="float32")([score, probabilities]))
