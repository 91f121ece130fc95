"""The training targets and the loss of each event, with and without a mass regression."""

from collections.abc import Callable
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from higgsjet.models.backend import keras
from higgsjet.models.settings import RegressionSettings, TrainingSettings
from higgsjet.models.taggers import Network

MIN_PROBABILITY = 1e-30

LossFunction = Callable[[Any, Any], Any]
"""Takes the targets and the network's outputs, and returns the loss of each event."""


def build_targets(network: Network, candidates: ak.Array) -> np.ndarray:
    """Return a column of labels and, for a mass regression, one of ln(true mass / m_SD) that is 0 for background.

    A network with classes gets a column for each.
    """
    if network.classes:
        return np.eye(len(network.classes), dtype=np.float32)[np.asarray(candidates.label)]
    is_signal = np.asarray(candidates.is_signal)
    if not network.regresses_mass:
        return is_signal[:, None].astype(np.float32)
    mass_ratios = np.ones(len(is_signal))
    np.divide(np.asarray(candidates.true_mass), np.asarray(candidates.msd), out=mass_ratios, where=is_signal)
    return np.column_stack([is_signal, np.log(mass_ratios)]).astype(np.float32)


def _compute_joint_loss(settings: RegressionSettings, targets: Any, outputs: Any) -> Any:
    """Return the score's cross-entropy, plus the Huber loss of the mass regression for signal events.

    In the cross-entropy, a signal event is weighted down if its regressed mass is outside the peak.
    """
    labels = targets[:, 0]
    cross_entropy = keras.ops.binary_crossentropy(labels, outputs[:, 0])
    residuals = targets[:, 1:] - outputs[:, 1:]
    peak_weights = keras.ops.stop_gradient(labels / (1 + (residuals[:, 0] / settings.peak_width) ** 2))
    # Restoring the signal's total weight keeps the classes balanced.
    peak_weights *= keras.ops.divide_no_nan(keras.ops.sum(labels), keras.ops.sum(peak_weights))
    regression_loss = keras.losses.huber(0 * residuals, residuals / settings.regression_width)
    return (1 - labels + peak_weights) * cross_entropy + settings.regression_weight * labels * regression_loss


def _compute_class_loss(targets: Any, outputs: Any) -> Any:
    """Return the cross-entropy of the probabilities that follow the score. Keras's has no gradient below 1e-7."""
    return -keras.ops.log(keras.ops.sum(targets * outputs[:, 1:], axis=1) + MIN_PROBABILITY)


def get_loss_function(network: Network, settings: TrainingSettings) -> LossFunction:
    """Return the loss for the targets of `build_targets`."""
    if network.classes:
        return _compute_class_loss
    if not network.regresses_mass:
        return keras.losses.binary_crossentropy
    return partial(
        _compute_joint_loss, settings.transformer if network.section == "transformer" else settings.mass_blind
    )
