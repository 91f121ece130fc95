"""The `mass-blind` network: a score and a correction to the mass, from sets of features with no mass scale."""

from collections.abc import Mapping
from typing import Any

from higgsjet.analysis.images import Shape
from higgsjet.models.backend import keras
from higgsjet.models.networks.particles import (
    build_dense_layer,
    build_score_head,
    flatten_summaries,
    pool_iteratively,
    standardise_inputs,
)
from higgsjet.models.settings import MassBlindSettings

TYPICAL_LOG_MASS_CORRECTION = 0.1
"""The factor on the regression's output, since a layer's outputs are initially of order 1."""
SUBJET_ROUND_COUNT = 2


def _concatenate_features(features: Mapping[str, Any], set_name: str) -> Any:
    """Return a set's kinematic features, with those of the tracks and of the missing pT where they exist."""
    input_names = (f"blind_{set_name}", f"track_{set_name}", f"missing_{set_name}")
    tensors = [features[name] for name in input_names if name in features]
    return keras.layers.Concatenate()(tensors) if len(tensors) > 1 else tensors[0]


def _build_row_weights(raw_set: Any, dropout_rate: float) -> Any:
    """Return each row's weight in the pooling. In training, random rows get a weight of 0."""
    return keras.layers.Dropout(dropout_rate)(raw_set[..., :1])


def _build_backbone(inputs: Mapping[str, Any], settings: MassBlindSettings) -> Any:
    """Return the feature vector that the score and the regression share."""
    features = standardise_inputs(inputs)
    width = settings.width

    jet_context = build_dense_layer(2 * width, _concatenate_features(features, "summary"))
    subjets = _concatenate_features(features, "subjets")
    subjet_summaries = pool_iteratively(subjets, inputs["blind_subjets"], jet_context, 2 * width, SUBJET_ROUND_COUNT)
    summaries = [jet_context, *subjet_summaries]

    constituents = _concatenate_features(features, "constituents")
    constituent_weights = _build_row_weights(inputs["blind_constituents"], settings.particle_dropout)
    summaries += pool_iteratively(constituents, constituent_weights, subjet_summaries[-1], width, settings.rounds)

    if "tower_set" in features:
        event_context = build_dense_layer(width // 2, features["event_summary"], jet_context)
        summaries.append(event_context)
        tower_weights = _build_row_weights(inputs["tower_set"], settings.particle_dropout)
        summaries += pool_iteratively(features["tower_set"], tower_weights, event_context, width // 2, round_count=1)
    return flatten_summaries(summaries)


def _build_regression_head(features: Any, width: int) -> Any:
    """Return ln(true mass / m_SD), which is 0 before the training."""
    output_layer = keras.layers.Dense(1, kernel_initializer="zeros")
    hidden = build_dense_layer(width, build_dense_layer(width, features))
    return keras.layers.Rescaling(TYPICAL_LOG_MASS_CORRECTION, dtype="float32")(output_layer(hidden))


def build_outputs(features: Any, width: int, dropout_rate: float) -> Any:
    """Return the score and ln(true mass / m_SD) in float32, from a head for each on the shared `features`."""
    hidden = build_score_head(features, width, dropout_rate)
    score = keras.layers.Dense(1, activation="sigmoid", dtype="float32")(hidden)
    return keras.layers.Concatenate(dtype="float32")([score, _build_regression_head(features, width)])


def build_model(input_shapes: Mapping[str, Shape], settings: MassBlindSettings) -> keras.Model:
    """Return a model whose two outputs are the score and ln(true mass / m_SD).

    It takes the sets of `higgsjet.analysis.features.scale_free`. Those of the tracks and the event are optional.
    """
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shapes.items()}
    return keras.Model(inputs, build_outputs(_build_backbone(inputs, settings), 2 * settings.width, settings.dropout))
