"""The permutation importance of a network's named features."""

from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np

from higgsjet.analysis.weights import compute_ratio_of_sums
from higgsjet.models.binned_evaluation import MIN_PROBABILITY
from higgsjet.models.named_features import FeatureInputs, FeatureSpec
from higgsjet.models.named_networks import MASK_FEATURE
from higgsjet.models.store import load_network
from higgsjet.results import Importance
from higgsjet.search_results import Estimate


def list_permuted_features(features: FeatureSpec) -> list[str]:
    return [name for name in features.names if name != MASK_FEATURE]


def _permute_feature(permuted_name: str, seed: int, name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`, shuffled if they are those of `permuted_name`. Each input with it gets the same order."""
    return np.random.default_rng(seed).permutation(values) if name == permuted_name else values


def compute_permuted_metrics(model_path: Path, features: FeatureSpec, candidates: ak.Array, seed: int) -> np.ndarray:
    """Return the loss and the correctness of each candidate, with the shape (1 + features, 2, candidates).

    The first entry is without a permutation. A feature is permuted among all particles, or jets, of `candidates`.
    """
    session = load_network(model_path)
    get_inputs = FeatureInputs(features, candidates)
    rows = np.arange(len(candidates))
    labels = np.asarray(candidates.label)
    metrics = []
    for name in ("", *list_permuted_features(features)):
        # A model that derives further features can give NaN for unphysical momenta, which counts as wrong.
        probabilities = np.nan_to_num(session(get_inputs(rows, partial(_permute_feature, name, seed)))[:, 1:])
        true_probabilities = probabilities[rows, labels].astype(float)
        is_correct = (probabilities.argmax(axis=1) == labels) & (true_probabilities > 0)
        metrics.append([-np.log(true_probabilities + MIN_PROBABILITY), is_correct])
    return np.array(metrics)


def summarise_importance(features: FeatureSpec, metrics: np.ndarray, weights: np.ndarray) -> dict[str, Importance]:
    """Return each feature's importance from `compute_permuted_metrics`, in order of falling rise of the loss."""

    def compute_mean(differences: np.ndarray) -> Estimate:
        value, error = compute_ratio_of_sums(weights * differences, weights)
        return Estimate(value=value, error=error)

    losses, correctness = metrics[0]
    importances = {
        name: Importance(
            loss_increase=compute_mean(permuted_losses - losses),
            accuracy_decrease=compute_mean(correctness - permuted_correctness),
        )
        for name, (permuted_losses, permuted_correctness) in zip(
            list_permuted_features(features), metrics[1:], strict=True
        )
    }
    return dict(sorted(importances.items(), key=lambda item: -item[1].loss_increase.value))
