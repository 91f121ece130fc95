"""Running a model's training steps over the batches of one epoch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from higgsjet.models.backend import is_tensorflow_on_cpu, keras
from higgsjet.models.losses import LossFunction
from higgsjet.models.taggers import BACKBONE_NAME

Batch = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]
"""The inputs by name, the targets and the weights. All batches of a training have the same size."""
EpochFunction = Callable[[Iterator[Batch]], float]
"""Trains on each batch, and returns the mean of their losses."""
MIN_COMPILED_PARAMETERS = 100_000
"""XLA speeds up the steps of a transformer on a CPU. For a smaller one, the compilation would outlast the training."""


def _is_faster_with_xla(model: keras.Model) -> bool:
    """Return whether `model` has a large transformer in float32. For bfloat16, TensorFlow has oneDNN's kernels."""
    backbones = [layer for layer in model.layers if layer.name == BACKBONE_NAME and layer.compute_dtype == "float32"]
    return any(backbone.count_params() >= MIN_COMPILED_PARAMETERS for backbone in backbones)


def _build_fit_function(
    model: keras.Model, optimizer: keras.optimizers.Optimizer, compute_loss: LossFunction
) -> EpochFunction:
    """Return a function that trains with Keras's `fit`, which prefetches, compiles with XLA and scales float16."""
    model.compile(optimizer, compute_loss)

    def run_epoch(batches: Iterator[Batch]) -> float:
        return float(model.fit(batches, shuffle=False, verbose=0).history["loss"][0])

    return run_epoch


def _build_tensorflow_function(
    model: keras.Model, optimizer: keras.optimizers.Optimizer, compute_loss: LossFunction
) -> EpochFunction:
    """Return a function with the same steps as `fit`. That traces them three times, for some seconds each."""
    import tensorflow as tf

    optimizer.build(model.trainable_weights)

    def compute_gradients(inputs: Any, targets: Any, weights: Any) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            outputs = tf.cast(model(inputs, training=True), tf.float32)
            loss = tf.reduce_mean(weights * compute_loss(targets, outputs))
            loss += sum(tf.cast(penalty, tf.float32) for penalty in model.losses)
        return loss, tape.gradient(loss, model.trainable_weights)

    gradient_function = compute_gradients
    if _is_faster_with_xla(model):
        gradient_function = tf.function(compute_gradients, autograph=False, jit_compile=True)
        model.jit_compile = True  # for the validation

    @tf.function(autograph=False)
    def run_step(inputs: Any, targets: Any, weights: Any) -> Any:
        loss, gradients = gradient_function(inputs, targets, weights)
        optimizer.apply(gradients, model.trainable_weights)
        return loss

    return lambda batches: float(np.mean([float(run_step(*batch)) for batch in batches]))


def build_epoch_function(
    model: keras.Model, optimizer: keras.optimizers.Optimizer, compute_loss: LossFunction
) -> EpochFunction:
    """Return the faster way to train `model` on the current backend and device."""
    build_function = _build_tensorflow_function if is_tensorflow_on_cpu() else _build_fit_function
    return build_function(model, optimizer, compute_loss)
