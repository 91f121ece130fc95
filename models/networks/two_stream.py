"""The convolutional network of arXiv:1807.10768, with a stream for each image."""

from collections.abc import Mapping, Sequence
from typing import Any

from higgsjet.analysis.images import Shape
from higgsjet.models.backend import keras
from higgsjet.models.networks.layers import Preprocess, WrapPhi

KERNEL_SIZE = 5
FILTER_COUNTS = (32, 64)
DENSE_WIDTH = 300


def _build_stream(name: str, image: Any, channels: Sequence[int], is_periodic: bool) -> Any:
    """Return the feature vector of one raw image."""
    features = Preprocess(channels, name=f"{name}_preprocess")(image)
    for depth, filter_count in enumerate(FILTER_COUNTS, start=1):
        if is_periodic:
            features = WrapPhi(KERNEL_SIZE - 1)(features)
        features = keras.layers.Conv2D(filter_count, KERNEL_SIZE, name=f"{name}_conv{depth}")(features)
        # Pooling and ReLU commute, and pooling first leaves fewer values to activate.
        features = keras.layers.MaxPooling2D()(features)
        features = keras.layers.ReLU()(features)
    features = keras.layers.Flatten()(features)
    return keras.layers.Dense(DENSE_WIDTH, activation="relu")(features)


def build_model(
    input_shapes: Mapping[str, Shape], channels: Sequence[int] = (0, 1, 2), padding: bool = True
) -> keras.Model:
    """Return a model that takes raw images by name, and whose output is the probability of signal.

    `padding` makes the event image periodic in φ. The jet image is never padded, as its edges are not adjacent.
    """
    inputs = {name: keras.Input(shape, name=name) for name, shape in input_shapes.items()}
    streams = [
        _build_stream(name, image, channels, is_periodic=padding and name == "event_image")
        for name, image in inputs.items()
    ]
    features = keras.layers.Concatenate()(streams) if len(streams) > 1 else streams[0]
    score = keras.layers.Dense(1, activation="sigmoid", dtype="float32")(features)
    return keras.Model(inputs, score)
