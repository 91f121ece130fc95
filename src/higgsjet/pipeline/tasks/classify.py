"""The results of a network with classes: its metrics on the test events, and the importance of its features."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import awkward as ak
import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.binned_evaluation import ClassHistograms, fill_class_histograms, measure_classification
from higgsjet.models.cross_validation import is_tested
from higgsjet.models.importance import compute_permuted_metrics, summarise_importance
from higgsjet.models.reweighting import TrainingWeights
from higgsjet.models.scoring import list_class_columns
from higgsjet.models.settings import Fold
from higgsjet.pipeline.event_set import ShardGroup
from higgsjet.pipeline.score_histograms import SampleWeights, iter_weighted_tables
from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.score import CANDIDATES_PER_SECOND
from higgsjet.pipeline.tasks.training_data import CandidateStream, TrainingData
from higgsjet.pipeline.trained_model import TrainedModel
from higgsjet.processors.histograms import HistogramFiller
from higgsjet.progress import show_progress

JETS_PER_PERMUTATION = 500
"""The size of the random groups of jets within which a feature is permuted."""


@dataclass(frozen=True)
class ClassificationSettings:
    tagger: str
    classes: tuple[str, ...]
    reference: str
    """The background class whose rejection is measured."""
    efficiencies: tuple[float, ...]
    fit: FitSettings
    seed: int


@dataclass(frozen=True)
class ImportanceSettings:
    jet_count: int
    seed: int


def _add_histograms(first: ClassHistograms | None, second: ClassHistograms) -> ClassHistograms:
    return second if first is None else ClassHistograms(*map(np.add, first, second))


def _fill_shard_group(
    filler: HistogramFiller,
    shards: ShardGroup,
    settings: ClassificationSettings,
    regions: Sequence[str],
    folds: list[Fold],
) -> tuple[ClassHistograms | None, SampleWeights]:
    """Return the histograms of the test events of `shards`, in generator weights."""
    histograms = None
    sums = SampleWeights()
    for table, weights in iter_weighted_tables(filler, shards, regions):
        is_test = is_tested(table["identity"], folds)
        columns = list_class_columns(settings.tagger, settings.classes)
        probabilities = np.array([table.rows.columns[name][is_test] for name in columns])
        reference_index = settings.classes.index(settings.reference)
        filled = fill_class_histograms(probabilities, weights[is_test], table["identity"][is_test], reference_index)
        histograms = _add_histograms(histograms, filled)
        sums += SampleWeights.from_events(weights, is_test)
    return histograms, sums


def evaluate_classes(context: TaskContext, settings: ClassificationSettings, events: TaggedEvents) -> dict[str, Any]:
    """Return the part of the results with the accuracy, AUC, rejections and confusion matrix of one network."""
    samples = events.selection.samples
    names = [name for name, sample in samples.items() if sample.process in settings.classes]
    arguments = settings, events.settings.signal_regions, events.settings.folds[settings.tagger]
    by_sample: dict[str, ClassHistograms] = {}
    sums = dict.fromkeys(names, SampleWeights())
    for name, (filled, group_sums) in events.events.map_shard_groups(
        _fill_shard_group, dict.fromkeys(names, arguments)
    ):
        sums[name] += group_sums
        if filled:
            by_sample[name] = _add_histograms(by_sample.get(name), filled)
    by_class: dict[str, ClassHistograms] = {}
    for name in list(by_sample):
        *histograms, squared_weight, event_count = by_sample.pop(name)
        scale = samples[name].scale * sums[name].compute_test_scale()
        scaled = ClassHistograms._make(
            [*(scale * entry for entry in histograms), scale**2 * squared_weight, event_count]
        )
        by_class[samples[name].process] = _add_histograms(by_class.get(samples[name].process), scaled)
    for name in settings.classes:
        if name not in by_class or not by_class[name].event_count:
            raise UserError(f"there is no {name} among the test events of {settings.tagger}: use more events")
    with np.errstate(divide="ignore", invalid="ignore"):  # a bootstrap replica can lack a class
        result = measure_classification(
            {name: by_class[name] for name in settings.classes},
            settings.reference,
            settings.efficiencies,
            settings.fit.min_effective_events,
            settings.fit.replicas,
            settings.seed,
        )
    return {"classification": {settings.tagger: result}}


def _read_test_jets(data: TrainingData, model: TrainedModel, columns: Sequence[str], jet_count: int) -> ak.Array:
    """Return about `jet_count` test jets: the first of each sample, weighted to stand for all of it."""
    stream = CandidateStream(data.samples, "msd", jet_radius=0)
    count_per_sample = ceil(jet_count / len(data.samples))
    samples = []
    for sample_index, block_indices in enumerate(stream.list_blocks(model.fold.is_test)):
        blocks: list[ak.Array] = []
        for block_index in block_indices:
            if sum(map(len, blocks)) < count_per_sample:
                blocks.append(stream.read_pool([(sample_index, block_index)], columns, model.fold.is_test))
        if blocks:
            jets = ak.concatenate(blocks)[:count_per_sample]
            jets["weight"] = jets.weight * stream.readers[sample_index].offsets[-1] / len(jets)
            samples.append(jets)
    return ak.concatenate(samples)


def measure_importance(
    context: TaskContext, settings: ImportanceSettings, data: TrainingData, model: TrainedModel
) -> dict[str, Any]:
    """Return the part of the results with the permutation importance of each of a model's named features."""
    assert model.features
    jets = _read_test_jets(data, model, model.features.columns, settings.jet_count)
    order = np.random.default_rng(settings.seed).permutation(len(jets))
    batches = np.array_split(order, ceil(len(order) / JETS_PER_PERMUTATION))
    model_path = context.directory / model.path
    context.executor.register_input_files([model_path])
    context.executor.require_shared_paths(context.directory)
    arguments = [(model_path, model.features, ak.to_packed(jets[rows]), settings.seed) for rows in batches]
    estimated_seconds = len(jets) * len(model.features.names) / CANDIDATES_PER_SECOND
    with show_progress(f"permute the features of {model.tagger}", len(arguments)) as progress_bar:
        outputs = context.executor.map(compute_permuted_metrics, arguments, estimated_seconds)
        metrics = np.concatenate(list(progress_bar.track(outputs, lambda _: 1)), axis=-1)
    weights = TrainingWeights(jets, None, "test", model.classes)(jets)[order].astype(float)
    return {"importance": {model.tagger: summarise_importance(model.features, metrics, weights)}}
