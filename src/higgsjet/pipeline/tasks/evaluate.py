"""The taggers' performance: on the run's own test events, and under each condition of the robustness section."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.tagger_evaluation import measure_discrimination, measure_robustness
from higgsjet.pipeline.score_histograms import MAX_ROWS, measure_binned_discrimination
from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.trained_model import TrainedModel, group_by_network
from higgsjet.results import Discrimination


@dataclass(frozen=True)
class EvaluationSettings:
    fit: FitSettings
    seed: int
    truth_taggers: frozenset[str]
    """The taggers whose inputs include the true b flavour of subjets."""


@dataclass(frozen=True)
class ConditionSettings:
    condition: str
    is_independent_of_training: bool
    """Whether no network was trained on the condition's events, so that all of them are test events."""
    efficiencies: Sequence[float]
    fit: FitSettings
    seed: int


def _measure_from_rows(events: TaggedEvents, settings: EvaluationSettings) -> dict[str, Discrimination]:
    selection = events.selection
    backgrounds = selection.group_by_process(selection.list_samples("background", "minor"))
    background_masks = {process: events.candidates.mask_samples(samples) for process, samples in backgrounds.items()}
    primary_events = events.get_held_out_events(events.taggers[0])
    return {
        tagger: measure_discrimination(
            events.get_held_out_events(tagger), primary_events, background_masks, settings.fit, settings.seed
        )
        for tagger in events.taggers
    }


def evaluate_taggers(
    context: TaskContext, settings: EvaluationSettings, events: TaggedEvents, models: Mapping[str, TrainedModel]
) -> dict[str, Any]:
    """Return the part of the results with each tagger's ROC curve and training history.

    Up to `MAX_ROWS` candidates are evaluated as rows, and more as histograms.
    """
    if not events.taggers:
        return {"taggers": {}}
    samples = events.selection.samples
    candidate_count = sum(samples[name].summary.selected_count for name in events.selection.simulated_samples)
    with np.errstate(divide="ignore", invalid="ignore"):  # too few events give NaN, which the results task reports
        if candidate_count > MAX_ROWS:
            results = measure_binned_discrimination(events, settings.fit, settings.seed)
        else:
            results = _measure_from_rows(events, settings)
    models_by_network = group_by_network(models.values())
    for tagger, result in results.items():
        result.training = [model.history for model in models_by_network.get(tagger, ())]
        result.uses_truth = tagger in settings.truth_taggers
    return {"taggers": results}


def evaluate_condition(
    context: TaskContext, settings: ConditionSettings, events: TaggedEvents, nominal_events: TaggedEvents
) -> dict[str, Any]:
    """Return the part of the results with each tagger's performance on the `events` of one condition."""
    is_trained_class = events.candidates.mask_samples(events.selection.list_samples("signal", "background"))
    results = {}
    for tagger in events.taggers:
        if settings.is_independent_of_training:
            ranks = nominal_events.get_ranking(tagger).compute_ranks(events.candidates, is_independent=True)
            scored_events = events.untagged_events._replace(rank=ranks)
        else:
            scored_events = events.get_held_out_events(tagger).test
        used_events = scored_events.filter_events(is_trained_class & (scored_events.weight != 0))
        results[tagger] = measure_robustness(used_events, settings.efficiencies, settings.fit, settings.seed)
    return {"robustness": {settings.condition: results}}
