"""Training a network on a stream of candidates that need not fit in memory."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from math import ceil
from typing import Any, Protocol

import awkward as ak
import numpy as np

from higgsjet.analysis.images import Shape
from higgsjet.errors import UserError
from higgsjet.models.backend import choose_dtype_policy, keras
from higgsjet.models.checkpoints import Checkpoint, TrainingState
from higgsjet.models.epochs import Batch, build_epoch_function
from higgsjet.models.logits import append_sigmoid, has_logit_output, has_softmax_output
from higgsjet.models.losses import build_targets, get_loss_function
from higgsjet.models.named_features import pack_inputs
from higgsjet.models.networks.classifiers import append_class_outputs
from higgsjet.models.networks.layers import AdaptiveLayer
from higgsjet.models.optimizers import build_optimizer
from higgsjet.models.reweighting import TrainingWeights, sum_by_class
from higgsjet.models.scoring import compute_outputs
from higgsjet.models.settings import Fold, FoldMask, Reweighting, ScheduledSettings, TrainingSettings
from higgsjet.models.store import BATCH_SIZE
from higgsjet.models.taggers import Network
from higgsjet.prefetch import iter_prefetched
from higgsjet.progress import console
from higgsjet.results import History

MIN_BATCH_SIZE = 2
PREFETCHED_BATCHES = 2
REGRESSION_COLUMNS = ("msd", "true_mass")

GainFunction = Callable[[ak.Array, np.ndarray], float]
"""Takes the validation candidates and their scores, and returns the significance gain."""
ProgressCallback = Callable[[int, int, int], None]
"""Takes the epoch, the number of its events that are processed, and the number of training events."""


class BatchStream(Protocol):
    def __call__(self, columns: Sequence[str], fold_mask: FoldMask, rng: np.random.Generator) -> Iterator[ak.Array]:
        """Yield pools of the candidates that `fold_mask` selects, with `columns`, `is_signal`, `weight` and `mass`.

        For a network with classes, they also have its index as `label`.
        """


def drop_unmatched_signal(stream: BatchStream) -> BatchStream:
    """Return `stream` without the signal jets that contain no boson, and so have no true mass to regress."""

    def iter_pools(columns: Sequence[str], fold_mask: FoldMask, rng: np.random.Generator) -> Iterator[ak.Array]:
        all_columns = list(dict.fromkeys([*columns, *REGRESSION_COLUMNS]))
        for pool in stream(all_columns, fold_mask, rng):
            has_mass_target = (pool.true_mass > 0) & (pool.msd > 0)
            is_usable = np.asarray(~pool.is_signal | has_mass_target)
            yield pool if is_usable.all() else pool[is_usable]

    return iter_pools


@contextmanager
def _use_precision(dtype_policy: str) -> Iterator[None]:
    """Set the dtype policy of the layers that are constructed in the block."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(dtype_policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def _check_model_signature(model: Any, input_names: Sequence[str], network: Network) -> None:
    """Raise `UserError` unless `model` has these named inputs, and the right number of outputs."""
    has_valid_inputs = isinstance(getattr(model, "input", None), dict) and set(model.input) == set(input_names)
    output_count = len(network.classes) or (2 if network.regresses_mass else 1)
    if not has_valid_inputs or getattr(model.output, "shape", ())[1:] != (output_count,):
        outputs = {1: "one number", 2: "two numbers"}.get(output_count, f"{output_count} numbers")
        raise UserError(f"a tagger's model must take a dictionary of {', '.join(input_names)}, and give {outputs}")


def _choose_output_layers(network: Network, model: keras.Model) -> Callable[[keras.Model], keras.Model]:
    """Return the function that turns a builder's `model` into one whose first output is a probability."""
    is_user_network = callable(network.builder)
    if network.classes:
        signal_indices = [network.classes.index(name) for name in network.signal_classes]
        needs_softmax = not (is_user_network and has_softmax_output(model))
        return partial(append_class_outputs, signal_indices=signal_indices, needs_softmax=needs_softmax)
    if is_user_network and not network.regresses_mass and has_logit_output(model):
        return append_sigmoid
    return lambda unchanged_model: unchanged_model


def _draw_batches(row_count: int, batch_size: int, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the row indices of each shuffled batch, with a mask that is False for its padding.

    Repeated rows pad the batches to one size, since the backend compiles the step again for each new size.
    """
    padded_count = ceil(row_count / batch_size) * batch_size
    indices = rng.permutation(padded_count).reshape(-1, batch_size)
    return list(zip(indices % max(row_count, 1), indices < row_count, strict=True))


@dataclass(frozen=True)
class _FoldReader:
    """Reads one fold's training or validation candidates. Every pass draws from `rng`, so their order matters."""

    stream: BatchStream
    fold: Fold
    rng: np.random.Generator

    def iter_training_pools(self, columns: Sequence[str]) -> Iterator[ak.Array]:
        return self.stream(columns, self.fold.is_training, self.rng)

    def iter_validation_pools(self, columns: Sequence[str]) -> Iterator[ak.Array]:
        return self.stream(columns, self.fold.is_validation, self.rng)


class _Trainer:
    """Runs the training and validation passes of one model."""

    def __init__(
        self,
        network: Network,
        model: keras.Model,
        input_shapes: Mapping[str, Shape],
        reader: _FoldReader,
        settings: TrainingSettings,
        reweighting: Reweighting | None,
    ) -> None:
        """Fit the event weights, and create the optimiser."""
        self.network = network
        self.model = model
        self.input_shapes = input_shapes
        self.reader = reader
        self.columns = [
            *(network.features.columns if network.features else input_shapes),
            *(reweighting.columns if reweighting else ()),
        ]
        self.compute_training_weights = self._fit_weights(reader.iter_training_pools, reweighting, "training")
        self.compute_validation_weights = self._fit_weights(reader.iter_validation_pools, reweighting, "validation")
        self.training_count = self.compute_training_weights.event_count

        self.batch_size = min(settings.batch_size, max(MIN_BATCH_SIZE, self.training_count // settings.min_steps))
        self.compute_loss = get_loss_function(network, settings)
        optimizer = build_optimizer(model, settings, ceil(self.training_count / self.batch_size))
        self.run_epoch = build_epoch_function(model, optimizer, self.compute_loss)
        self.optimizer = getattr(model, "optimizer", None) or optimizer  # compiling wraps it for float16

    def _fit_weights(
        self, iter_pools: Callable[[Sequence[str]], Iterator[ak.Array]], reweighting: Reweighting | None, subset: str
    ) -> TrainingWeights:
        """Return the weights of one `subset`. Only a reweighting needs a row for each of its events."""
        pools = iter_pools(reweighting.columns) if reweighting else map(sum_by_class, iter_pools(()))
        no_events = sum_by_class(ak.Array({"label": np.zeros(0, int), "weight": np.zeros(0)}))
        return TrainingWeights(ak.concatenate(list(pools) or [no_events]), reweighting, subset, self.network.classes)

    def _iter_dense_batches(self, input_name: str) -> Iterator[np.ndarray]:
        """Yield one input of all training events, in dense batches."""
        features = self.network.features
        for pool in self.reader.iter_training_pools(features.columns if features else [input_name]):
            if len(pool):
                get_inputs = pack_inputs(pool, {input_name: self.input_shapes[input_name]}, features)
                for rows in np.array_split(np.arange(len(pool)), ceil(len(pool) / BATCH_SIZE)):
                    yield get_inputs(rows)[input_name]

    def adapt_layers(self, regulariser: float) -> None:
        """Fit the model's preprocessing to the training events."""
        for layer in self.model.layers:
            if isinstance(layer, AdaptiveLayer):
                layer.adapt(self._iter_dense_batches(layer.input.name), regulariser)

    def list_variables(self) -> list[Any]:
        """Return all variables that a training step changes."""
        if not self.optimizer.built:
            self.optimizer.build(self.model.trainable_weights)
        return [*self.model.variables, *self.optimizer.variables]

    def _iter_batches(self) -> Iterator[tuple[Batch, int]]:
        """Yield each batch of an epoch, with its number of events."""
        for pool in self.reader.iter_training_pools(self.columns):
            get_inputs = pack_inputs(pool, self.input_shapes, self.network.features)
            targets = build_targets(self.network, pool)
            weights = self.compute_training_weights(pool)
            for rows, is_event in _draw_batches(len(pool), self.batch_size, self.reader.rng):
                yield (get_inputs(rows), targets[rows], weights[rows] * is_event), int(is_event.sum())

    def train_epoch(self, epoch: int, on_step: ProgressCallback) -> float:
        """Train on every training event once, and return the mean loss."""
        step_count = 0

        def iter_counted_batches() -> Iterator[Batch]:
            nonlocal step_count
            processed_count = 0
            for batch, event_count in iter_prefetched(self._iter_batches(), PREFETCHED_BATCHES):
                step_count += 1
                yield batch
                processed_count += event_count
                on_step(epoch, processed_count, self.training_count)

        mean_batch_loss = self.run_epoch(iter_counted_batches())
        return mean_batch_loss * self.batch_size * step_count / self.training_count  # the padding has no loss

    def _iter_validation_outputs(self) -> Iterator[tuple[ak.Array, np.ndarray]]:
        """Yield each pool of validation events without its tensors, and the model's outputs for it."""
        for pool in self.reader.iter_validation_pools(self.columns):
            scalar_columns = [name for name in pool.fields if pool[name].ndim == 1]
            yield pool[scalar_columns], compute_outputs(self.model, pool, self.network.features)

    def _sum_losses(self, candidates: ak.Array, outputs: np.ndarray) -> float:
        targets = keras.ops.convert_to_tensor(build_targets(self.network, candidates))
        losses = keras.ops.convert_to_numpy(self.compute_loss(targets, keras.ops.convert_to_tensor(outputs)))
        return float(np.sum(self.compute_validation_weights(candidates) * losses))

    def validate_model(self, compute_gain: GainFunction | None) -> tuple[float, float | None]:
        """Return the mean loss of the validation events and, with `compute_gain`, their significance gain."""
        event_count = self.compute_validation_weights.event_count
        if not compute_gain and not self.network.regresses_mass:  # those two need all events at once
            return sum(starmap(self._sum_losses, self._iter_validation_outputs())) / event_count, None
        pools, pool_outputs = zip(*self._iter_validation_outputs(), strict=True)
        candidates = ak.concatenate(pools)
        outputs = np.concatenate(pool_outputs)
        gain = compute_gain(candidates, outputs[:, 0]) if compute_gain else None
        return self._sum_losses(candidates, outputs) / event_count, gain


def _check_loss(loss: float, epoch: int, network: Network, settings: TrainingSettings) -> None:
    """Raise `UserError` unless `loss`, of the training or the validation events, is finite."""
    if np.isfinite(loss):
        return
    has_schedule = network.section is not None and isinstance(getattr(settings, network.section), ScheduledSettings)
    section = f"training.{network.section}" if has_schedule else "training"
    raise UserError(
        f"the training diverged, with a loss of {loss} in epoch {epoch}: "
        f"either {section}.learning_rate is too high, or the model returns NaN for some inputs"
    )


def _start_training(trainer: _Trainer, settings: TrainingSettings, checkpoint: Checkpoint | None) -> TrainingState:
    """Restore the state of `checkpoint` if it has one, and otherwise prepare the first epoch."""
    state = checkpoint.load_state() if checkpoint else None
    if state is None:
        trainer.adapt_layers(settings.regulariser)
        parameter_count = sum(int(np.prod(weight.shape)) for weight in trainer.model.trainable_weights)
        return TrainingState(History(parameters=parameter_count), [], trainer.model.get_weights(), {})
    for variable, value in zip(trainer.list_variables(), state.variables, strict=True):
        variable.assign(value)
    trainer.reader.rng.bit_generator.state = state.rng_state
    console.print(f"continuing after epoch {len(state.history.loss)}, from the checkpoint")
    return state


def _compute_metric(history: History, epoch: int, settings: TrainingSettings) -> tuple[float, float]:
    """Return what ranks `epoch`. The loss breaks ties in the gain, and alone decides where the gain is not used."""
    if not epoch:
        return -np.inf, -np.inf
    uses_gain = history.validation_gain and settings.stop_on == "significance"
    return history.validation_gain[epoch - 1] if uses_gain else 0.0, -history.validation_loss[epoch - 1]


def _run_epochs(
    trainer: _Trainer,
    settings: TrainingSettings,
    compute_gain: GainFunction | None,
    on_step: ProgressCallback,
    checkpoint: Checkpoint | None,
) -> TrainingState:
    """Train until `max_epochs` or until early stopping, and return the final state."""
    state = _start_training(trainer, settings, checkpoint)
    history = state.history
    epoch = len(history.loss)
    while epoch < settings.max_epochs and epoch - history.best_epoch < settings.patience:
        epoch += 1
        start_time = time.perf_counter()
        loss = trainer.train_epoch(epoch, on_step)
        _check_loss(loss, epoch, trainer.network, settings)
        validation_loss, gain = trainer.validate_model(compute_gain)
        _check_loss(validation_loss, epoch, trainer.network, settings)
        history.loss.append(loss)
        history.validation_loss.append(validation_loss)
        if gain is not None:
            history.validation_gain.append(gain)
        history.seconds.append(time.perf_counter() - start_time)
        if _compute_metric(history, epoch, settings) > _compute_metric(history, history.best_epoch, settings):
            state.best_weights = trainer.model.get_weights()
            history.best_epoch = epoch
        if checkpoint:
            state.variables = [keras.ops.convert_to_numpy(variable) for variable in trainer.list_variables()]
            state.rng_state = dict(trainer.reader.rng.bit_generator.state)
            checkpoint.save_state(state)
    return state


def train_network(
    network: Network,
    shapes: Mapping[str, Shape],
    stream: BatchStream,
    fold: Fold,
    compute_gain: GainFunction | None,
    settings: TrainingSettings,
    seed: int,
    on_step: ProgressCallback = lambda epoch, processed_count, total_count: None,
    reweighting: Reweighting | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[keras.Model, History]:
    """Train one fold of `network`, and return the float32 model of the best epoch with the training's history.

    `shapes` are those of the available inputs. Without `compute_gain`, the validation loss selects the best epoch.
    With a `reweighting`, the two classes have the same spectrum in its columns. The `checkpoint` is written after each
    epoch, and the training continues from it.
    """
    settings = settings.resolve_section(network.section)
    rng = np.random.default_rng([seed, fold.number])
    keras.utils.set_random_seed(int(rng.integers(2**31)))
    with _use_precision(choose_dtype_policy(settings.bfloat16)):
        model = network.build_model(shapes, settings)
    input_shapes = network.get_model_shapes(shapes)
    _check_model_signature(model, list(input_shapes), network)
    append_outputs = _choose_output_layers(network, model)

    if network.regresses_mass:
        stream = drop_unmatched_signal(stream)
    reader = _FoldReader(stream, fold, rng)
    trainer = _Trainer(network, append_outputs(model), input_shapes, reader, settings, reweighting)
    state = _run_epochs(trainer, settings, compute_gain, on_step, checkpoint)

    with _use_precision("float32"):
        best_model = append_outputs(network.build_model(shapes, settings))
    best_model.set_weights(state.best_weights)
    return best_model, state.history
