"""The outputs of a run's networks, and of transformers that are trained on its events, for each event of the run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import awkward as ak
import numpy as np
import scored_events
from scipy.special import softmax

from higgsjet.config import Config
from higgsjet.models.networks.transformer import load_backbone
from higgsjet.models.scoring import compute_outputs
from higgsjet.models.settings import TrainingSettings, TransformerSettings
from higgsjet.models.store import load_model
from higgsjet.models.taggers import EMBEDDING, TAGGERS
from higgsjet.models.training import train_network
from higgsjet.models.weight_files import read_state_dict
from higgsjet.pipeline.tasks.embed import build_head_network
from higgsjet.pipeline.tasks.train import get_model_name

SOPHON = "Sophon"
TRANSFORMER_FRACTIONS = {
    "frozen, quarter": 0.25,
    "frozen": 1,
    "fine-tuned, quarter": 0.25,
    "fine-tuned, half": 0.5,
    "fine-tuned": 1,
}
"""The transformers that start from Sophon, with the fraction of the training events that each uses."""
SOPHON_SIGNAL_CLASS = 0
SOPHON_QCD_CLASSES = slice(161, 170)
"""X → bb̄, and the QCD classes with two b quarks."""


def is_frozen(label):
    return label.startswith("frozen")


@dataclass
class TaggerOutputs:
    """A run that has `mass-blind` in all folds. New networks and all outputs are cached in `directory`-retrained.

    A label is one of the run's networks, `SOPHON`, or a key of `TRANSFORMER_FRACTIONS`.
    """

    directory: Path
    config: Config
    sophon_path: Path | None

    @property
    def folds(self):
        return self.config.list_folds("mass-blind")

    @cached_property
    def events(self):
        """The signal and the background, in the order of the outputs."""
        return self._load_events(())

    def _load_events(self, columns, signal_role="signal"):
        return scored_events.load_candidates(self.directory, self.config, ["msd", "pt", *columns], signal_role)

    def _get_cache_path(self, file_name):
        path = self.directory.with_name(f"{self.directory.name}-retrained") / file_name
        path.parent.mkdir(exist_ok=True)
        return path

    def load_cached(self, name, compute_array):
        path = self._get_cache_path(f"{name}.npy")
        if not path.exists():
            np.save(path, compute_array())
        return np.load(path)

    def list_input_names(self, label):
        return self.config.networks.get(label, TAGGERS["transformer"]).list_inputs(self.config.selection.input_shapes)

    def compute_embeddings(self, events):
        backbone = load_backbone(TransformerSettings(pretrained=str(self.sophon_path)), ["track_summary"])
        return compute_outputs(backbone, events)[:, 0]

    def _load_inputs(self, label, signal_role="signal"):
        events = self._load_events(self.list_input_names(label), signal_role)
        if is_frozen(label) or label == SOPHON:
            embeddings = self.load_cached(f"embeddings with {signal_role}", lambda: self.compute_embeddings(events))
            events[EMBEDDING] = ak.from_regular(embeddings)
        return events

    def _train_transformer(self, label, fold):
        """Return one fold's network, trained on singlets against QCD. A frozen one is only the head."""
        events = self._load_inputs(label, "training")
        network = TAGGERS["transformer"]
        shapes = self.config.selection.input_shapes
        if is_frozen(label):
            shapes = shapes | {EMBEDDING: (1, len(events[EMBEDDING][0]))}
            network = build_head_network(network)
        settings = TrainingSettings(transformer={"pretrained": str(self.sophon_path), "freeze": is_frozen(label)})
        # The identity's high bits are independent of the fold.
        is_drawn = (np.asarray(events.identity) >> np.uint64(32)) < TRANSFORMER_FRACTIONS[label] * 2**32
        stream = scored_events.build_stream(events[is_drawn | ~fold.is_training(events.identity)])
        seed = self.config.training.seed or self.config.seed
        model, _ = train_network(network, shapes, stream, fold, None, settings, seed, reweighting=settings.reweighting)
        return model

    def load_models(self, label):
        """Return each fold's network, after training those that are not cached."""
        if label in self.config.networks:
            return [load_model(self.directory / get_model_name(label, fold)) for fold in self.folds]
        paths = [self._get_cache_path(f"{label}, fold {fold.number}.keras") for fold in self.folds]
        for path, fold in zip(paths, self.folds, strict=True):
            if not path.exists():
                self._train_transformer(label, fold).save(path)
        return list(map(load_model, paths))

    def _compute_sophon_scores(self, embeddings):
        """Return the score of Sophon's own classifier, for X → bb̄ against QCD with two b quarks."""
        state_dict = read_state_dict(self.sophon_path)
        hidden = np.maximum(embeddings @ state_dict["fc.0.0.weight"].T + state_dict["fc.0.0.bias"], 0)
        logits = hidden @ state_dict["fc.1.weight"].T + state_dict["fc.1.bias"]
        probabilities = softmax(logits.astype(float), axis=1)
        signal = probabilities[:, SOPHON_SIGNAL_CLASS]
        return signal / (signal + probabilities[:, SOPHON_QCD_CLASSES].sum(axis=1))

    def _compute_outputs(self, label):
        events = self._load_inputs(label)
        if label == SOPHON:
            scores = self._compute_sophon_scores(ak.to_numpy(events[EMBEDDING]))
            return np.stack([scores, scores])[..., None]
        return scored_events.compute_held_out_outputs(self.load_models(label), events, self.folds)

    def load_outputs(self, label):
        """Return `compute_held_out_outputs` for `events`. A second output regresses the mass."""
        return self.load_cached(label, lambda: self._compute_outputs(label))

    def rank_test_events(self, label):
        return scored_events.rank_test_events(self.events, self.load_outputs(label), self.folds)
