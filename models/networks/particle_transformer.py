"""The Particle Transformer (arXiv:2202.03772), from raw constituents to the embedding of the jet.

All shapes but the batch size are static, so that XLA compiles a training step once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from higgsjet.analysis.features.raw_constituents import RAW_SHAPES
from higgsjet.models.backend import keras
from higgsjet.models.networks.transformer_inputs import FixedScaling, PairFeatures, ParticleFeatures
from higgsjet.models.pretrained import NORM_EPSILON, Architecture
from higgsjet.models.taggers import BACKBONE_NAME

ops = keras.ops

INITIAL_PAIR_SCALE = 0.3
"""The pair features have standard deviations of about 3."""
PAIR_DTYPE = "float32"
"""The pair layers have batch normalisations folded in. In bfloat16 they would cause most of the embedding's error."""


@keras.saving.register_keras_serializable("higgsjet")
def apply_gelu(values: Any) -> Any:
    """Return the exact GELU. TensorFlow's own uses erfc, which ONNX lacks."""
    return 0.5 * values * (1 + ops.erf(values * 0.5**0.5))


@keras.saving.register_keras_serializable("higgsjet")
class PairBias(keras.layers.Layer):
    """Takes [values of the lower triangle, padding logits], and returns each head's symmetric matrix of logits."""

    def call(self, inputs: Sequence[Any]) -> Any:
        pair_values, padding_logits = inputs
        particle_count = padding_logits.shape[1]
        rows, columns = np.tril_indices(particle_count)
        pair_indices = np.empty((particle_count, particle_count), np.int32)
        pair_indices[rows, columns] = np.arange(len(rows))
        pair_indices[columns, rows] = np.arange(len(rows))
        matrices = ops.transpose(ops.take(pair_values, pair_indices, axis=1), (0, 3, 1, 2))
        return matrices + ops.reshape(padding_logits, (-1, 1, 1, particle_count))


@keras.saving.register_keras_serializable("higgsjet")
class BiasedAttention(keras.layers.Layer):
    """Takes [queries, keys, values, bias]. The bias is added to the logits, of shape (jets, heads, queries, keys)."""

    def __init__(self, head_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.head_count = head_count

    def _split_heads(self, rows: Any) -> Any:
        _, row_count, size = rows.shape
        return ops.transpose(ops.reshape(rows, (-1, row_count, self.head_count, size // self.head_count)), (0, 2, 1, 3))

    def call(self, inputs: Sequence[Any]) -> Any:
        queries, keys, values = map(self._split_heads, inputs[:3])
        logits = ops.matmul(queries * queries.shape[-1] ** -0.5, ops.transpose(keys, (0, 1, 3, 2))) + inputs[3]
        attention = ops.cast(ops.softmax(ops.cast(logits, "float32")), self.compute_dtype)
        outputs = ops.transpose(ops.matmul(attention, values), (0, 2, 1, 3))
        return ops.reshape(outputs, (-1, *inputs[0].shape[1:]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"head_count": self.head_count}


@keras.saving.register_keras_serializable("higgsjet")
class ScaledResidual(keras.layers.Layer):
    """Takes [update, residual], and adds them with a trainable factor on each feature of the residual."""

    def build(self, input_shapes: Sequence[tuple[int, ...]]) -> None:
        self.scale = self.add_weight(shape=input_shapes[0][-1:], initializer="ones", name="scale")

    def call(self, inputs: Sequence[Any]) -> Any:
        update, residual = inputs
        return update + self.scale * residual


@keras.saving.register_keras_serializable("higgsjet")
class ClassToken(keras.layers.Layer):
    """Takes the particles, and returns one trainable row of their size for each jet."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        initializer = keras.initializers.TruncatedNormal(stddev=0.02)
        self.token = self.add_weight(shape=(1, 1, input_shape[-1]), initializer=initializer, name="token")

    def call(self, particles: Any) -> Any:
        return ops.zeros_like(particles[:, :1]) + self.token


def _normalise_rows(rows: Any, name: str) -> Any:
    return keras.layers.LayerNormalization(epsilon=NORM_EPSILON, name=name)(rows)


def _embed_particles(features: Any, architecture: Architecture) -> Any:
    rows = FixedScaling(name="particle_scaling")(features)
    for index, size in enumerate(architecture.embedding_sizes):
        rows = _normalise_rows(rows, f"particle_norm{index}")
        rows = keras.layers.Dense(size, activation=apply_gelu, name=f"particle_dense{index}")(rows)
    return rows


def _embed_pairs(momenta: Any, architecture: Architecture) -> Any:
    pairs = FixedScaling(INITIAL_PAIR_SCALE, name="pair_scaling")(PairFeatures()(momenta))
    for index, size in enumerate(architecture.pair_sizes):
        is_linear = index == len(architecture.pair_sizes) - 1 and architecture.family == "sophon"
        activation = None if is_linear else apply_gelu
        pairs = keras.layers.Dense(size, activation, dtype=PAIR_DTYPE, name=f"pair_dense{index}")(pairs)
    return pairs


def _build_block(
    rows: Any, class_context: Any | None, bias: Any, architecture: Architecture, dropout_rate: float, name: str
) -> Any:
    """Return `rows` after one block. They attend to each other, or as the class token to `class_context`."""
    size = architecture.embedding_sizes[-1]
    context = _normalise_rows(rows if class_context is None else class_context, f"{name}_pre_attn_norm")
    queries = keras.layers.Dense(size, name=f"{name}_query")(context if class_context is None else rows)
    keys = keras.layers.Dense(size, name=f"{name}_key")(context)
    values = keras.layers.Dense(size, name=f"{name}_value")(context)
    update = BiasedAttention(architecture.pair_sizes[-1])([queries, keys, values, bias])
    update = _normalise_rows(keras.layers.Dense(size, name=f"{name}_output")(update), f"{name}_post_attn_norm")
    rows = keras.layers.Add()([rows, keras.layers.Dropout(dropout_rate)(update)])

    update = _normalise_rows(rows, f"{name}_pre_fc_norm")
    update = keras.layers.Dense(architecture.hidden_size, activation=apply_gelu, name=f"{name}_fc1")(update)
    update = keras.layers.Dense(size, name=f"{name}_fc2")(_normalise_rows(update, f"{name}_post_fc_norm"))
    return ScaledResidual(name=f"{name}_residual")([keras.layers.Dropout(dropout_rate)(update), rows])


def build_backbone(
    architecture: Architecture, particle_count: int, uses_tracks: bool = True, dropout_rate: float = 0.0
) -> keras.Model:
    """Return a model from the sets of `RAW_SHAPES` to an embedding of the shape (jets, 1, size).

    It reads the `particle_count` hardest constituents. Without `uses_tracks`, their impact parameters count as 0.
    """
    inputs = {name: keras.Input(shape, name=name) for name, shape in RAW_SHAPES.items()}
    feature_layer = ParticleFeatures(
        particle_count, architecture.feature_count, architecture.family == "sophon", uses_tracks
    )
    features, momenta, padding_logits = feature_layer(list(inputs.values()))
    particles = _embed_particles(features, architecture)
    bias = PairBias()([_embed_pairs(momenta, architecture), padding_logits])
    for index in range(architecture.block_count):
        particles = _build_block(particles, None, bias, architecture, dropout_rate, f"block{index}")

    token = ClassToken(name="class_token")(particles)
    token_bias = ops.reshape(ops.pad(padding_logits, ((0, 0), (1, 0))), (-1, 1, 1, particle_count + 1))
    for index in range(architecture.class_block_count):
        context = keras.layers.Concatenate(axis=1)([token, particles])
        token = _build_block(token, context, token_bias, architecture, 0.0, f"class_block{index}")
    # Sophon's embedding is a small difference of large terms, which 16 bits would not resolve.
    embedding = keras.layers.LayerNormalization(epsilon=NORM_EPSILON, dtype="float32", name="final_norm")(token)
    return keras.Model(inputs, embedding, name=BACKBONE_NAME)
