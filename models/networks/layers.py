"""Custom Keras layers. Importing this module registers them, so that Keras can load the saved networks.

Saved models record this module's name, the class names, the config keys and the order of the weights.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from higgsjet.models.backend import keras

MIN_FEATURE_DEVIATION = 1e-6
"""A feature with a smaller standard deviation is constant, and is not scaled."""
POOLING_GAIN = 4
"""A pooled sum is this multiple of the mean over all rows, padding included."""


@keras.saving.register_keras_serializable("higgsjet")
class WrapPhi(keras.layers.Layer):
    """Appends an image's first `columns` to its end, so that the next convolution is periodic in φ."""

    def __init__(self, columns: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns = columns

    def call(self, images: Any) -> Any:
        return keras.ops.concatenate([images, images[:, :, : self.columns]], axis=2)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"columns": self.columns}


class AdaptiveLayer(keras.layers.Layer):
    """A layer that reads a model's input directly, and whose constants are fitted before the training."""

    def adapt(self, batches: Iterable[np.ndarray], regulariser: float) -> None:
        """Fit the constants to `batches` of training events. `regulariser` is `training.regulariser`."""
        raise NotImplementedError


@keras.saving.register_keras_serializable("higgsjet")
class Standardise(AdaptiveLayer):
    """Gives each feature of a set a mean of 0 and a standard deviation of 1, over the rows that are not padding."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones", trainable=False, name="scale")

    def call(self, rows: Any) -> Any:
        return (rows - self.mean) * self.scale

    def adapt(self, batches: Iterable[np.ndarray], regulariser: float) -> None:
        row_count = 0
        sums = np.zeros((2, *self.mean.shape))
        for batch in batches:
            rows = batch[batch[..., 0] != 0].astype(float)  # the first feature is 0 in padding
            row_count += len(rows)
            sums += [rows.sum(axis=0), np.square(rows).sum(axis=0)]
        mean, mean_square = sums / max(row_count, 1)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        self.mean.assign(mean)
        self.scale.assign(1 / np.where(deviation > MIN_FEATURE_DEVIATION, deviation, 1))


@keras.saving.register_keras_serializable("higgsjet")
class PoolRows(keras.layers.Layer):
    """Takes [rows, weights], and sums the rows into one. The first feature of `weights` is 0 for padding."""

    def call(self, inputs: Sequence[Any]) -> Any:
        rows, weights = inputs
        return keras.ops.sum(rows * weights[..., :1], axis=1, keepdims=True) * (POOLING_GAIN / rows.shape[1])


@keras.saving.register_keras_serializable("higgsjet")
class Preprocess(AdaptiveLayer):
    """Selects `channels`, scales each image to a sum of 1, and standardises each pixel.

    As a layer it is saved with the network, so scoring cannot preprocess differently from training.
    """

    def __init__(self, channels: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.channels = list(channels)

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (*input_shape[1:3], len(self.channels))
        self.mean = self.add_weight(shape=shape, initializer="zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape=shape, initializer="ones", trainable=False, name="scale")

    def normalise_images(self, images: Any) -> Any:
        """Return the selected channels, scaled to a sum of 1 in each image."""
        if len(self.channels) < images.shape[-1]:
            images = keras.ops.stack([images[..., channel] for channel in self.channels], axis=-1)
        return keras.ops.divide_no_nan(images, keras.ops.sum(images, axis=(1, 2, 3), keepdims=True))

    def call(self, images: Any) -> Any:
        return (self.normalise_images(images) - self.mean) * self.scale

    def adapt(self, batches: Iterable[np.ndarray], regulariser: float) -> None:
        image_count = 0
        sums = np.zeros((2, *self.mean.shape))
        for batch in batches:
            images = keras.ops.convert_to_numpy(self.normalise_images(batch))
            image_count += len(images)
            sums += [images.sum(axis=0), np.square(images).sum(axis=0)]
        mean, mean_square = sums / image_count
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0))
        # A pixel that is rarely hit has a tiny deviation, so one hit there would dominate the image.
        deviation += regulariser * deviation.mean(axis=(0, 1))
        self.mean.assign(mean)
        self.scale.assign(1 / np.where(deviation > 0, deviation, 1))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"channels": self.channels}
