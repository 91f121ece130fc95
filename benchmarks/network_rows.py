"""Speed benchmarks of training and scoring. TensorFlow is imported only by the rows that use it."""

import sys
import time
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np
import stock_select
from measuring import Row, measure_cpu_seconds, run_command
from scipy.stats import mannwhitneyu

from higgsjet import pipeline
from higgsjet.analysis.images import dense
from higgsjet.config import load_config
from higgsjet.models.reweighting import TrainingWeights
from higgsjet.models.settings import Fold, TrainingSettings
from higgsjet.models.store import load_model
from higgsjet.models.taggers import TAGGERS
from higgsjet.pipeline.resolve.samples import resolve_normalisation, resolve_selection
from higgsjet.pipeline.selection_output import SelectionSummary
from higgsjet.pipeline.store import ArtifactStore
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.normalise import normalise_samples
from higgsjet.pipeline.tasks.training_data import CandidateStream, TrainingDataSettings, collect_training_data
from higgsjet.processors.execution.executor import Executor

FOLD = Fold(0, 4)
SEED_COUNT = 3
"""The number of trainings that are averaged, since the AUC of one fluctuates by 0.01."""
AUC_TOLERANCE = 0.005
JET_RADIUS = 0.8
MIN_JET_PT_GEV = 450
BASELINE_BATCH_SIZE = 128
BASELINE_EPOCH_COUNTS = {"two-stream": 6, "mass-blind": 12}
TRAINING_SECTIONS = {
    "two-stream": {"optimizer": "adamw", "max_epochs": 3, "patience": 3, "batch_size": 64, "stop_on": "loss"},
    "mass-blind": {},
}


class LearningCurve(NamedTuple):
    """The CPU seconds and the best validation AUC so far, at the end of each epoch."""

    seconds: np.ndarray
    aucs: np.ndarray

    def interpolate_seconds(self, target_auc):
        """Return the time at which the curve reaches `target_auc`, or NaN if it never does."""
        return np.interp(target_auc, self.aucs, self.seconds, right=np.nan)


class EpochLog:
    """Records the CPU seconds since its creation, and the validation AUC, after each epoch."""

    def __init__(self):
        self.start_time = time.process_time()
        self.entries = []

    def record_epoch(self, validation_events, scores):
        """Append an entry, and return its AUC."""
        seconds = time.process_time() - self.start_time
        is_signal = np.asarray(validation_events.is_signal)
        auc = mannwhitneyu(scores[is_signal], scores[~is_signal]).statistic / is_signal.sum() / (~is_signal).sum()
        self.entries.append((seconds, auc))
        return auc


def _write_config(inputs, event_count, tagger, training):
    """Return the path of a config with simulated samples. A mass regression trains on singlets, not on the signal."""
    regresses_mass = TAGGERS[tagger].regresses_mass
    files_by_role = {
        "signal": inputs.simulate_files("ggh-bb", 100 if regresses_mass else event_count),
        "background": inputs.simulate_files("qcd-bb", event_count // 2),
    }
    if regresses_mass:
        files_by_role["training"] = inputs.simulate_files("singlet-bb", event_count // 2)
    samples = {role: {"role": role, "files": files} for role, files in files_by_role.items()}
    return inputs.write_config(samples=samples, taggers=[tagger], training=training)


def _load_training_data(config, run_directory, tagger):
    """Return the `TrainingData` that a run's train task gets, from the manifest of its finished selection."""
    store = ArtifactStore(run_directory)
    context = TaskContext("benchmark", store, Executor(workers=1))
    summary = SelectionSummary.model_validate(store.manifests["select"].details)
    normalisation = resolve_normalisation(config, resolve_selection(config))
    selection = normalise_samples(context, normalisation, {"select": summary})
    settings = TrainingDataSettings(tagger, config.networks[tagger], tagger in config.reweighted_networks)
    return collect_training_data(context, settings, selection)


def _open_stream(data):
    """Return a stream of `data` with an empty cache."""
    return CandidateStream(data.samples, "msd", JET_RADIUS)


def _train_with_keras(tagger, stream, shapes, seed):
    """Train with `Model.fit` on dense arrays, and return the `EpochLog`. Network, loss and weights are higgsjet's."""
    from higgsjet.models.backend import keras
    from higgsjet.models.losses import build_targets, get_loss_function
    from higgsjet.models.networks.layers import AdaptiveLayer
    from higgsjet.models.training import drop_unmatched_signal

    keras.utils.set_random_seed(seed)
    network = TAGGERS[tagger]
    settings = TrainingSettings()
    epoch_count = BASELINE_EPOCH_COUNTS[tagger]
    rng = np.random.default_rng(seed)
    log = EpochLog()

    if network.regresses_mass:
        stream = drop_unmatched_signal(stream)
    columns = [*shapes, "pt", "msd"]
    training_events = ak.concatenate(list(stream(columns, FOLD.is_training, rng)))
    validation_events = ak.concatenate(list(stream(columns, FOLD.is_validation, rng)))
    # A last batch of a few events would make a noisy step, so it is dropped.
    batch_count = len(training_events) // BASELINE_BATCH_SIZE
    training_events = training_events[rng.permutation(len(training_events))[: batch_count * BASELINE_BATCH_SIZE]]
    training_inputs = {name: dense(training_events[name], shape) for name, shape in shapes.items()}
    validation_inputs = {name: dense(validation_events[name], shape) for name, shape in shapes.items()}

    model = network.build_model(shapes, settings)
    for layer in model.layers:
        if isinstance(layer, AdaptiveLayer):
            layer.adapt([training_inputs[layer.input.name]], regulariser=1.0)
    if network.regresses_mass:
        schedule = keras.optimizers.schedules.CosineDecay(2e-3, epoch_count * batch_count)
        optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.05)
    else:
        optimizer = keras.optimizers.Adadelta(1.0, rho=0.95, epsilon=1e-6)
    model.compile(optimizer, get_loss_function(network, settings))
    reweighting = settings.reweighting if network.regresses_mass else None
    weights = TrainingWeights(training_events, reweighting, "training")(training_events)

    def validate_model(_epoch, _logs):
        outputs = model.predict(validation_inputs, batch_size=BASELINE_BATCH_SIZE, verbose=0)
        log.record_epoch(validation_events, outputs[:, 0])

    model.fit(
        training_inputs,
        build_targets(network, training_events),
        sample_weight=weights,
        batch_size=BASELINE_BATCH_SIZE,
        epochs=epoch_count,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=validate_model)],
        verbose=0,
    )
    return log


def _train_with_higgsjet(tagger, stream, shapes, seed):
    """Train with `train_network`, and return the `EpochLog`."""
    from higgsjet.models.training import train_network

    log = EpochLog()
    network = TAGGERS[tagger]
    settings = TrainingSettings(**TRAINING_SECTIONS[tagger])
    reweighting = settings.reweighting if network.regresses_mass else None
    train_network(network, shapes, stream, FOLD, log.record_epoch, settings, seed, reweighting=reweighting)
    return log


def _measure_mean_curve(train_function, tagger, data, first_seed):
    """Return the `LearningCurve` of `train_function`, averaged over `SEED_COUNT` seeds."""
    seeds = range(first_seed, first_seed + SEED_COUNT)
    logs = [train_function(tagger, _open_stream(data), data.input_shapes, seed) for seed in seeds]
    curves = np.maximum.accumulate([log.entries for log in logs], axis=1)  # the axes are seed, epoch, (seconds, AUC)
    mean_curve = curves.mean(axis=0)
    auc_uncertainty = curves[:, -1, 1].std(ddof=1) / SEED_COUNT**0.5
    print(f"{train_function.__name__}: {mean_curve.round(3).tolist()} ± {auc_uncertainty:.3f}", file=sys.stderr)
    return LearningCurve(*mean_curve.T)


def measure_training(inputs, tagger):
    """Yield the time until the validation AUC is within `AUC_TOLERANCE` of plain Keras's best, and the total time."""
    for event_count in inputs.list_sizes():
        config_path = _write_config(inputs, event_count, tagger, TRAINING_SECTIONS[tagger])
        run_directory = inputs.make_path()
        run_command("run", config_path, "--out", run_directory, "--until", "select", "--workers", 1)
        usage = run_command("run", config_path, "--out", run_directory, "--until", "train", "--workers", 1)
        data = _load_training_data(load_config(config_path), run_directory, tagger)
        baseline_curve = _measure_mean_curve(_train_with_keras, tagger, data, inputs.seed)
        curve = _measure_mean_curve(_train_with_higgsjet, tagger, data, inputs.seed)

        candidate_count = sum(reader.offsets[-1] for reader in _open_stream(data).readers)
        size = f"{candidate_count} candidates"
        target_auc = baseline_curve.aucs[-1] - AUC_TOLERANCE
        baseline_seconds = baseline_curve.interpolate_seconds(target_auc)
        yield Row(f"Training `{tagger}` to its AUC", size, baseline_seconds, curve.interpolate_seconds(target_auc))
        yield Row(f"Training `{tagger}` to the end", size, baseline_curve.seconds[-1], curve.seconds[-1], usage)


def measure_scoring(inputs):
    """Yield the rows of the `score` command. The floor is the baseline's time in `Model.predict`."""
    config_path = _write_config(inputs, 2000, "two-stream", {"max_epochs": 1, "stop_on": "loss"})
    run_directory = inputs.make_path()
    pipeline.run(config_path, run_directory, workers=1, until="train")
    model_path = run_directory / "models/two-stream.keras"
    model = load_model(model_path)
    output_path = inputs.make_path(".parquet")
    prediction_seconds = []

    def predict_chunk(_table, images):
        prediction_seconds.append(measure_cpu_seconds(lambda: model.predict(images, batch_size=64, verbose=0)))

    def run_baseline(files):
        prediction_seconds.clear()
        stock_select.run_selection(files, stock_select.select_double_b, MIN_JET_PT_GEV, None, predict_chunk)

    run_api = partial(pipeline.score, model_path, out=output_path, workers=1)
    warm_up_files = inputs.simulate_files("ggh-bb", 100)
    run_baseline(warm_up_files)
    run_api(warm_up_files)
    for event_count in inputs.list_sizes():
        files = inputs.simulate_files("ggh-bb", event_count)
        baseline_seconds = measure_cpu_seconds(partial(run_baseline, files))
        api_seconds = measure_cpu_seconds(partial(run_api, files))
        usage = run_command("score", model_path, *files, "--out", output_path, "--workers", 1)
        yield Row("`score`", f"{event_count} events", baseline_seconds, api_seconds, usage, sum(prediction_seconds))


ROWS = {
    "training": partial(measure_training, tagger="mass-blind"),
    "training-cnn": partial(measure_training, tagger="two-stream"),
    "score": measure_scoring,
}
