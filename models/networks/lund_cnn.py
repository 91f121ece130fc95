"""The convolutional network of arXiv:2105.03989, on a binary Lund image."""

from collections.abc import Mapping

from higgsjet.analysis.images import Shape
from higgsjet.models.backend import keras
from higgsjet.models.settings import LundCnnSettings

KERNEL_SIZE = 3
BLOCK_PADDINGS = ("valid", "same")


def build_model(input_shapes: Mapping[str, Shape], settings: LundCnnSettings) -> keras.Model:
    """Return two blocks, each of two convolutions, pooling and dropout, followed by a dense layer."""
    ((name, shape),) = input_shapes.items()
    image = keras.Input(shape, name=name)
    features = image
    block_filter_counts = (settings.filters[:2], settings.filters[2:])
    for filter_counts, padding, dropout_rate in zip(block_filter_counts, BLOCK_PADDINGS, settings.dropout, strict=True):
        for filter_count in filter_counts:
            features = keras.layers.Conv2D(filter_count, KERNEL_SIZE, padding=padding, activation="relu")(features)
        features = keras.layers.MaxPooling2D()(features)
        features = keras.layers.Dropout(dropout_rate)(features)
    features = keras.layers.Flatten()(features)
    features = keras.layers.Dense(settings.dense, activation="relu")(features)
    score = keras.layers.Dense(1, activation="sigmoid", dtype="float32")(features)
    return keras.Model({name: image}, score)
