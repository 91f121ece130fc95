"""Training of one fold of an `EventClassifier` with Keras."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from higgsjet.models.backend import keras
from higgsjet.models.event_classifier import ClassifierSettings, DenseNetwork
from higgsjet.models.settings import Fold

PATIENCE_EPOCHS = 5
STEPS_PER_EPOCH = 50
BATCH_SIZE_RANGE = (64, 4096)
"""The batch size gives an epoch `STEPS_PER_EPOCH` steps, within this range."""
ONE_SIGMA_QUANTILES = (0.16, 0.5, 0.84)


class LabelledEvents(NamedTuple):
    values: np.ndarray
    """The inputs, with shape (events, inputs)."""
    is_signal: np.ndarray
    weights: np.ndarray
    identities: np.ndarray


def _measure_scale(values: np.ndarray) -> tuple[float, float]:
    """Return the median and a positive width of the finite `values`."""
    finite_values = values[np.isfinite(values)]
    if not len(finite_values):
        return 0.0, 1.0
    low, median, high = np.quantile(finite_values, ONE_SIGMA_QUANTILES)
    return float(median), float((high - low) / 2 or finite_values.std() or 1)


def _balance_classes(weights: np.ndarray, is_signal: np.ndarray) -> np.ndarray:
    """Return the magnitudes of `weights`, with equal sums for both classes and a mean of 1."""
    class_sums = np.bincount(is_signal, abs(weights))
    return abs(weights) / class_sums[is_signal.astype(int)] * len(weights) / 2


def train_fold(events: LabelledEvents, settings: ClassifierSettings, fold: Fold, seed: int) -> DenseNetwork:
    """Return the network of the epoch with the lowest loss on the validation events of `fold`."""
    is_training = fold.is_training(events.identities)
    centres, widths = zip(*map(_measure_scale, events.values[is_training].T), strict=True)
    network = DenseNetwork(list(centres), list(widths), [], [])

    def select_events(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_signal = events.is_signal[mask]
        features = network.transform_inputs(events.values[mask])
        return features, is_signal.astype(np.float32), _balance_classes(events.weights[mask], is_signal)

    features, labels, weights = select_events(is_training)
    keras.utils.set_random_seed((seed + fold.number) % 2**32)
    layers = [keras.layers.Dense(width, "relu", dtype="float32") for width in settings.layers]
    layers.append(keras.layers.Dense(1, dtype="float32"))
    model = keras.Sequential([keras.Input(features.shape[1:]), *layers])
    model.compile(
        keras.optimizers.Adam(settings.learning_rate),
        keras.losses.BinaryCrossentropy(from_logits=True),
        jit_compile=False,
        steps_per_execution=STEPS_PER_EPOCH,
    )
    model.fit(
        features,
        labels,
        sample_weight=weights,
        validation_data=select_events(fold.is_validation(events.identities)),
        batch_size=int(np.clip(len(labels) // STEPS_PER_EPOCH, *BATCH_SIZE_RANGE)),
        validation_batch_size=BATCH_SIZE_RANGE[1],
        epochs=settings.max_epochs,
        callbacks=[keras.callbacks.EarlyStopping(patience=PATIENCE_EPOCHS, restore_best_weights=True)],
        verbose=0,
    )
    kernels = [layer.kernel.numpy().tolist() for layer in layers]
    return replace(network, kernels=kernels, biases=[layer.bias.numpy().tolist() for layer in layers])
