"""The task that trains every fold of one entry of `classifiers`."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from higgsjet.errors import UserError
from higgsjet.files import write_text
from higgsjet.models.evaluation import compute_signal_rank, measure_separation
from higgsjet.models.event_classifier import ClassifierSettings, EventClassifier, read_inputs
from higgsjet.models.settings import Fold
from higgsjet.pipeline.event_set import EventSet
from higgsjet.pipeline.task import TaskContext
from higgsjet.progress import show_progress

MIN_EVENTS_PER_PART = 10
"""Each class needs this many events in each fold's part."""
AUC_REPLICA_COUNT = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassifierTaskSettings:
    name: str
    classifier: ClassifierSettings
    regions: Sequence[str]
    signal_samples: Sequence[str]
    background_samples: Sequence[str]
    seed: int


def get_classifier_file(name: str) -> str:
    """Return the path of a classifier's weights in the output directory."""
    return f"classifiers/{name}.json"


def _check_event_counts(name: str, folds: Sequence[Fold], identities: np.ndarray, is_signal: np.ndarray) -> None:
    for label, is_member in ("signal", is_signal), ("background", ~is_signal):
        event_count = min(np.count_nonzero(fold.is_test(identities[is_member])) for fold in folds)
        if event_count < MIN_EVENTS_PER_PART:
            raise UserError(
                f"classifiers.{name}: one of the {len(folds)} folds has {event_count} simulated {label} events in the "
                f"training regions, and needs {MIN_EVENTS_PER_PART}"
            )


def train_classifier(context: TaskContext, settings: ClassifierTaskSettings, events: EventSet) -> EventClassifier:
    """Train on the nominal simulation, and write the networks with the AUC of their held-out scores."""
    inputs = list(settings.classifier.inputs)
    samples = [*settings.signal_samples, *settings.background_samples]
    rows = events.read_simulated_candidates(settings.regions, inputs, samples)
    is_used = rows.weights != 0
    is_signal = rows.mask_samples(settings.signal_samples)[is_used]
    weights = rows.weights[is_used]
    identities = rows["identity"][is_used]
    folds = [Fold(number, settings.classifier.folds) for number in range(settings.classifier.folds)]
    _check_event_counts(settings.name, folds, identities, is_signal)

    from higgsjet.models.event_classifier_training import LabelledEvents, train_fold  # this loads TensorFlow

    labelled_events = LabelledEvents(read_inputs(rows, inputs)[is_used], is_signal, weights, identities)
    with show_progress(f"train {settings.name}", len(folds)) as progress_bar:
        networks = [
            train_fold(labelled_events, settings.classifier, fold, settings.seed)
            for fold in progress_bar.track(folds, lambda _: 1)
        ]
    classifier = EventClassifier(inputs, networks)
    scores = classifier(rows)[is_used]
    if not np.isfinite(scores).all():
        raise UserError(f"classifiers.{settings.name}: the training diverged: lower learning_rate")
    ranks = compute_signal_rank(scores, scores[is_signal], weights[is_signal])
    separation = measure_separation(ranks, weights, is_signal, MIN_EVENTS_PER_PART, AUC_REPLICA_COUNT, settings.seed)
    log.info("%s: AUC %.3f ± %.3f on held-out events", settings.name, separation.auc, separation.auc_error)
    record = {"auc": separation.auc, "auc_error": separation.auc_error, **asdict(classifier)}
    write_text(context.reserve_output(get_classifier_file(settings.name)), json.dumps(record))
    return classifier


def collect_classifiers(
    context: TaskContext, settings: None, classifiers: Mapping[str, EventClassifier]
) -> Mapping[str, EventClassifier]:
    """Return the outputs of the training tasks as one input for `build_event_set`."""
    return classifiers
