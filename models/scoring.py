"""Applying networks to candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from higgsjet.analysis.corrections.generated_mass import MASS_OFFSET
from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.analysis.images import dense
from higgsjet.models.named_features import FeatureSpec, pack_inputs
from higgsjet.models.runtime import OnnxSession
from higgsjet.models.settings import Fold, assign_test_identities
from higgsjet.models.store import BATCH_SIZE, HEAD_MEMBER, ONNX_MEMBER, KerasSession, load_network
from higgsjet.models.taggers import EMBEDDING


def network_inputs(model: Any, candidates: ak.Array) -> dict[str, np.ndarray]:
    """Return the dense arrays that a Keras `model` takes, by input name."""
    return {name: dense(candidates[name], tensor.shape[1:]) for name, tensor in model.input.items()}


def compute_outputs(network: Any, candidates: ak.Array, features: FeatureSpec | None = None) -> np.ndarray:
    """Return a row for each candidate: its score, and then any ln(true mass / m_SD) or class probabilities.

    `network` is a session from `load_network`, or a Keras model. Only one batch of images is dense at a time.
    `features` are those of a network on named features.
    """
    session = network if isinstance(network, OnnxSession | KerasSession) else KerasSession(network)
    shapes: dict[str, Any] = {name: shape[1:] for name, shape in session.input_shapes.items()}
    if not len(candidates):
        # A session needs at least one row, and the caller needs the number of outputs.
        dummy_inputs = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
        return session(dummy_inputs)[:0]
    get_inputs = pack_inputs(candidates, shapes, features)
    batch_outputs = []
    for start in range(0, len(candidates), BATCH_SIZE):
        rows = np.arange(start, min(start + BATCH_SIZE, len(candidates)))
        batch_outputs.append(session(get_inputs(rows)))
    return np.concatenate(batch_outputs)


def predict_scores(model: Any, candidates: ak.Array) -> np.ndarray:
    """Return each candidate's score from a Keras model or a session."""
    return compute_outputs(model, candidates)[:, 0]


def compute_regressed_mass(msd: np.ndarray, network_outputs: np.ndarray) -> np.ndarray:
    """Return the soft-drop mass times the correction from a network that regresses it, in GeV."""
    return np.asarray(msd) * np.exp(network_outputs[:, 1])


def list_class_columns(prefix: str, classes: Sequence[str]) -> list[str]:
    """Return the columns of the probabilities of `classes`."""
    return [f"{prefix}_{name}" for name in classes]


def _compute_further_columns(
    candidates: ak.Array, network_outputs: np.ndarray, class_columns: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the columns of the outputs after the score: the `class_columns`, or any regressed mass."""
    if class_columns:
        return dict(zip(class_columns, network_outputs[:, 1:].T.copy(), strict=True))
    if network_outputs.shape[1] == 1:
        return {}
    # A resolution correction adds an offset to the soft-drop mass, which the regression must not scale.
    offset = np.asarray(candidates[MASS_OFFSET]) if MASS_OFFSET in candidates.fields else 0
    return {REGRESSED_MASS: compute_regressed_mass(candidates.msd - offset, network_outputs) + offset}


@dataclass(frozen=True)
class ModelScorer:
    """Scores every candidate with one network."""

    model: Path
    columns: Sequence[str]
    """The columns that it reads."""
    features: FeatureSpec | None = None
    class_columns: Sequence[str] = ()

    def __call__(self, candidates: ak.Array, sample: str) -> dict[str, np.ndarray]:
        """Return the column `score`, and any regressed mass or class probabilities."""
        outputs = compute_outputs(load_network(self.model), candidates, self.features)
        return {"score": outputs[:, 0].copy()} | _compute_further_columns(candidates, outputs, self.class_columns)


@dataclass(frozen=True)
class HeldOutScorer:
    """Scores each candidate with the network of the fold that it tests, and of the fold that it validates."""

    models: dict[Fold, Path]
    input_names: Sequence[str]
    independent_samples: frozenset[str] = frozenset()
    """The samples that no network was trained on. All their events are test events, and none validates."""
    features: FeatureSpec | None = None
    class_columns: Sequence[str] = ()

    @property
    def columns(self) -> Sequence[str]:
        """The columns that it reads."""
        return ["identity", "msd", *(self.features.columns if self.features else self.input_names)]

    def __call__(self, candidates: ak.Array, sample: str) -> dict[str, np.ndarray]:
        """Return the scores `test` and `validation`, which are NaN where there is no such fold.

        Any regressed mass or class probability is from the fold that the candidate tests.
        """
        member = HEAD_MEMBER if EMBEDDING in self.input_names else ONNX_MEMBER
        first_network = load_network(next(iter(self.models.values())), member)
        output_count = compute_outputs(first_network, candidates[:0]).shape[1]
        test_outputs = np.full((len(candidates), output_count), np.nan, np.float32)
        validation_outputs = test_outputs.copy()

        is_independent = sample in self.independent_samples
        identities = candidates.identity
        if is_independent:
            identities = assign_test_identities(identities, list(self.models))
        for fold, path in self.models.items():
            network = load_network(path, member)
            is_test = fold.is_test(identities)
            test_outputs[is_test] = compute_outputs(network, candidates[is_test], self.features)
            if not is_independent:
                is_validation = fold.is_validation(identities)
                validation_outputs[is_validation] = compute_outputs(network, candidates[is_validation], self.features)

        scores = {"test": test_outputs[:, 0].copy(), "validation": validation_outputs[:, 0].copy()}
        return scores | _compute_further_columns(candidates, test_outputs, self.class_columns)
