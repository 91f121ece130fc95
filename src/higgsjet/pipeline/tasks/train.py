"""The train stage. Each fold of each network is a task, so that adding a tagger or a fold keeps the others."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import awkward as ak
import numpy as np

from higgsjet.errors import UserError
from higgsjet.fingerprint import compute_digest
from higgsjet.fits.mass_fit.gain import ScoredEvents, compute_mean_gain
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.backend_choice import get_backend_name
from higgsjet.models.checkpoints import Checkpoint
from higgsjet.models.evaluation import compute_signal_rank
from higgsjet.models.settings import Fold, Reweighting, TrainingSettings
from higgsjet.models.store import ModelCard, save_model
from higgsjet.models.taggers import EMBEDDING, Network
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.embed import build_head_network
from higgsjet.pipeline.tasks.training_data import CandidateStream, TrainingData
from higgsjet.pipeline.trained_model import TrainedModel
from higgsjet.processors.columns.user_functions import describe_failure
from higgsjet.processors.user_code import get_file_dependencies
from higgsjet.progress import console, show_progress


@dataclass(frozen=True)
class ValidationGainSettings:
    """The mass fit whose gain is computed on the validation events after each epoch."""

    fit: FitSettings
    mass_column: str
    is_stopping_criterion: bool

    @property
    def cache_identity(self) -> object:
        """Unless the gain picks the best epoch it is only plotted, and an edit to the fit must not retrain."""
        return (
            (self.fit.model_dump(exclude={"replicas"}), self.mass_column) if self.is_stopping_criterion else "plotted"
        )


@dataclass(frozen=True)
class TrainSettings:
    network: Network
    card: ModelCard
    """The model's card, without the inputs and the history that the training adds."""
    training: TrainingSettings
    reweighting: Reweighting | None
    validation_gain: ValidationGainSettings | None
    """None for samples without cross-sections."""
    seed: int
    weights_checksum: str | None = None
    """The checksum of the pretrained weights, so that a changed file retrains."""


def get_model_name(tagger: str, fold: Fold) -> str:
    """Return the path of a fold's model in the output directory."""
    return f"models/{tagger}-fold{fold.number}.keras" if fold.number else f"models/{tagger}.keras"


def _compute_gain(settings: TrainSettings, fit: FitSettings, events: ak.Array, scores: np.ndarray) -> float:
    masses, weights, is_signal = (np.asarray(events[name]) for name in ("mass", "weight", "is_signal"))
    ranks = compute_signal_rank(scores, scores[is_signal], weights[is_signal])
    return compute_mean_gain(ScoredEvents(masses, weights, is_signal, ranks), settings.training.stop_efficiencies, fit)


def _call_user_builder(tagger: str, build_model: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return build_model(*arguments)
    except (Exception, SystemExit) as error:
        raise UserError(f"training.networks.{tagger}.python: build_model fails in {describe_failure(error)}") from None


def _reserve_checkpoint(
    context: TaskContext, settings: TrainSettings, data: TrainingData, model_name: str
) -> Checkpoint:
    """Return the checkpoint beside a model. It is no output of the task, whose earlier model stays valid meanwhile."""
    path = (context.directory / model_name).with_suffix(".checkpoint.npz")
    context.index.reserve_paths(f"checkpoint of {context.task_name}", {path: ()})
    key = compute_cache_key(train_model, settings, data, get_backend_name())
    return Checkpoint(path, lambda: compute_digest(key, get_file_dependencies(settings.network.builder)))


def train_model(context: TaskContext, settings: TrainSettings, data: TrainingData) -> TrainedModel:
    """Train one fold's network, and replace its model file once the training has finished."""
    from higgsjet.models.backend import choose_dtype_policy, describe_device
    from higgsjet.models.networks.transformer import attach_backbone
    from higgsjet.models.training import train_network

    card = settings.card
    gain = settings.validation_gain
    model_name = get_model_name(card.tagger, card.fold)
    label = f"train {Path(model_name).stem}"
    stream = CandidateStream(data.samples, gain.mass_column if gain else "msd", card.selection.jets.radius)
    is_frozen = EMBEDDING in data.input_shapes
    network = build_head_network(settings.network) if is_frozen else settings.network
    if network.classes and callable(network.builder):
        network = replace(network, builder=partial(_call_user_builder, card.tagger, network.builder))
    checkpoint = _reserve_checkpoint(context, settings, data, model_name)
    console.print(f"{label}: {describe_device(choose_dtype_policy(settings.training.bfloat16))}")
    with show_progress(label, 1) as progress_bar:
        model, history = train_network(
            network,
            data.input_shapes,
            stream,
            card.fold,
            partial(_compute_gain, settings, gain.fit) if gain else None,
            settings.training,
            settings.seed,
            lambda epoch, done, total: progress_bar.update(done, total, f"{label}, epoch {epoch}"),
            settings.reweighting,
            checkpoint,
        )
    head = None
    if is_frozen:
        head = model
        model = attach_backbone(head, settings.training.transformer)
    inputs = settings.network.list_inputs(model.input)
    card = card.model_copy(update={"images": inputs, "history": history})
    save_model(model, card, context.reserve_output(model_name), head)
    context.index.remove_files([context.index.get_name(checkpoint.path)])
    return TrainedModel(
        tagger=card.tagger,
        fold=card.fold,
        path=model_name,
        inputs=inputs,
        features=card.features,
        classes=card.classes,
        training_id=uuid4().hex,
        history=history,
        file_dependencies=get_file_dependencies(settings.network.builder),
    )
