"""The `transformer` tagger: a Particle Transformer, and a head that also reads the summaries of jet and event."""

from collections.abc import Collection, Mapping
from typing import Any

from higgsjet.analysis.features.raw_constituents import RAW_SHAPES
from higgsjet.analysis.features.scale_free import TRACK_SHAPES
from higgsjet.analysis.images import Shape
from higgsjet.models.backend import keras
from higgsjet.models.networks.mass_blind import build_outputs
from higgsjet.models.networks.particle_transformer import build_backbone
from higgsjet.models.networks.particles import build_dense_layer, flatten_summaries, standardise_inputs
from higgsjet.models.pretrained import FEATURE_COUNTS, Architecture, load_pretrained
from higgsjet.models.settings import HEAD_SIZE, TransformerSettings
from higgsjet.models.taggers import EMBEDDING

HIDDEN_SIZE_FACTOR = 4
EMBEDDING_EPSILON = 1e-6
"""The head normalises the embedding, since the variance of Sophon's is only 1e-3."""


def _build_scratch_architecture(settings: TransformerSettings) -> Architecture:
    size = settings.heads * HEAD_SIZE
    return Architecture(
        family="sophon",
        feature_count=max(FEATURE_COUNTS),
        embedding_sizes=(size, HIDDEN_SIZE_FACTOR * size, size),
        pair_sizes=(size // 2, size // 2, settings.heads),
        hidden_size=HIDDEN_SIZE_FACTOR * size,
        block_count=settings.blocks,
        class_block_count=1,
    )


def load_backbone(settings: TransformerSettings, input_names: Collection[str]) -> keras.Model:
    """Return the backbone of a tagger with `input_names`, with the pretrained weights if `settings` name any.

    It reads impact parameters only if the tagger has a set of tracks, which means that every sample has them.
    """
    pretrained = load_pretrained(settings) if settings.pretrained else None
    architecture = pretrained.architecture if pretrained else _build_scratch_architecture(settings)
    uses_tracks = not TRACK_SHAPES.keys().isdisjoint(input_names)
    backbone = build_backbone(architecture, settings.particles, uses_tracks, settings.block_dropout)
    if pretrained:
        for name, weights in pretrained.layer_weights.items():
            backbone.get_layer(name).set_weights(weights)
    return backbone


def _build_head(embedding: Any, summaries: Mapping[str, Any], settings: TransformerSettings) -> Any:
    context = build_dense_layer(settings.width, *standardise_inputs(summaries).values())
    normalised_embedding = keras.layers.LayerNormalization(epsilon=EMBEDDING_EPSILON)(embedding)
    return build_outputs(flatten_summaries([normalised_embedding, context]), settings.width, settings.dropout)


def build_head_inputs(
    input_shapes: Mapping[str, Shape], settings: TransformerSettings
) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    """Return the model's input tensors, the embedding, and those inputs that are summaries of the jet or the event."""
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shapes.items()}
    summaries = {name: tensor for name, tensor in inputs.items() if name not in (*RAW_SHAPES, EMBEDDING)}
    if EMBEDDING in inputs:
        embedding = inputs[EMBEDDING]
    else:
        embedding = load_backbone(settings, inputs)({name: inputs[name] for name in RAW_SHAPES})
    return inputs, embedding, summaries


def build_model(input_shapes: Mapping[str, Shape], settings: TransformerSettings) -> keras.Model:
    """Return a model whose two outputs are the score and ln(true mass / m_SD).

    If `input_shapes` has a stored embedding in place of the raw sets, the model is only the head.
    """
    inputs, embedding, summaries = build_head_inputs(input_shapes, settings)
    return keras.Model(inputs, _build_head(embedding, summaries, settings))


def attach_backbone(head: keras.Model, settings: TransformerSettings) -> keras.Model:
    """Return the whole tagger, for a `head` that was trained on stored embeddings."""
    summaries = {
        name: keras.Input(tensor.shape[1:], name=name) for name, tensor in head.input.items() if name != EMBEDDING
    }
    raw_sets = {name: keras.Input(shape, name=name) for name, shape in RAW_SHAPES.items()}
    embedding = load_backbone(settings, summaries)(raw_sets)
    return keras.Model(raw_sets | summaries, head(summaries | {EMBEDDING: embedding}))
