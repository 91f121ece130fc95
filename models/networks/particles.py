"""A permutation-invariant network on a jet's constituents, and on the towers of the rest of the event."""

from collections.abc import Mapping
from typing import Any

from higgsjet.analysis.images import Shape
from higgsjet.models.backend import keras
from higgsjet.models.networks.layers import PoolRows, Standardise
from higgsjet.models.settings import ParticleSettings

HEAD_LAYER_COUNT = 2


def build_dense_layer(width: int, *inputs: Any) -> Any:
    """Return a dense ReLU layer on all `inputs`. An input with one row is broadcast to the rows of the others."""
    projections = [keras.layers.Dense(width, use_bias=index == 0)(tensor) for index, tensor in enumerate(inputs)]
    total = keras.layers.Add()(projections) if len(projections) > 1 else projections[0]
    return keras.layers.Activation("relu")(total)


def pool_iteratively(rows: Any, row_weights: Any, context: Any, width: int, round_count: int) -> list[Any]:
    """Return a one-row summary of a set after each round.

    A round updates every row from the previous summary, starting with `context`, so that a row's features depend
    on the entire set. The first feature of `row_weights` weights each row in the sums.
    """
    rows = build_dense_layer(width, rows)
    summary = context
    summaries = []
    for _ in range(round_count):
        rows = build_dense_layer(width, rows, summary)
        summary = build_dense_layer(width, PoolRows()([rows, row_weights]), summary)
        summaries.append(summary)
    return summaries


def standardise_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return each of a model's `inputs` after a `Standardise` layer of its own."""
    return {name: Standardise(name=f"{name}_standardise")(tensor) for name, tensor in inputs.items()}


def flatten_summaries(summaries: list[Any]) -> Any:
    """Return the one-row `summaries` as a single feature vector."""
    return keras.layers.Flatten()(keras.layers.Concatenate()(summaries))


def build_score_head(features: Any, width: int, dropout_rate: float) -> Any:
    """Return the hidden layers between the pooled `features` and the score, each with dropout before it."""
    for _ in range(HEAD_LAYER_COUNT):
        features = build_dense_layer(width, keras.layers.Dropout(dropout_rate)(features))
    return features


def build_model(input_shapes: Mapping[str, Shape], settings: ParticleSettings) -> keras.Model:
    """Return a classifier on the sets of `higgsjet.analysis.features.point_sets`. The event's sets are optional."""
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shapes.items()}
    features = standardise_inputs(inputs)
    width = settings.width

    jet_context = build_dense_layer(width, features["jet_summary"])
    summaries = [jet_context]
    summaries += pool_iteratively(
        features["constituent_set"], inputs["constituent_set"], jet_context, width, settings.rounds
    )
    if "tower_set" in features:
        event_context = build_dense_layer(width // 2, features["event_summary"], features["jet_summary"])
        summaries.append(event_context)
        summaries += pool_iteratively(
            features["tower_set"], inputs["tower_set"], event_context, width // 2, round_count=1
        )

    hidden = build_score_head(flatten_summaries(summaries), 2 * width, settings.dropout)
    score = keras.layers.Dense(1, activation="sigmoid", dtype="float32")(hidden)
    return keras.Model(inputs, score)
