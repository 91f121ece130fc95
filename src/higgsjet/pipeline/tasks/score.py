"""The score stage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from higgsjet.analysis.features.raw_constituents import RAW_CONSTITUENTS
from higgsjet.models.scoring import HeldOutScorer, list_class_columns
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.selection_output import SelectedSample, SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.embed import JETS_PER_SECOND, Embeddings, list_head_inputs
from higgsjet.pipeline.trained_model import TrainedModel
from higgsjet.processors.shards import is_intact
from higgsjet.progress import show_progress

CANDIDATES_PER_SECOND = 4000
"""A rough rate of inference, which decides whether starting workers pays."""


@dataclass(frozen=True)
class ScoreSettings:
    tagger: str
    subdirectory: str = ""
    """The directory, within the output directory, that gets `scores`."""
    is_independent_of_training: bool = False
    """Whether no network was trained on the simulated events, so that all of them are test events, as data is."""


def score_candidates(
    context: TaskContext,
    settings: ScoreSettings,
    selection: SelectionOutput,
    models: Mapping[str, TrainedModel],
    embeddings: Embeddings | None = None,
) -> str:
    """Write a file of one network's scores for each shard, and return their directory within the output directory."""
    independent_samples = selection.list_samples("data")
    if settings.is_independent_of_training:
        independent_samples += [*selection.simulated_samples, *selection.variation_samples]
    model_paths = {model.fold: context.directory / model.path for model in models.values()}
    first_model = next(iter(models.values()))
    class_columns = list_class_columns(settings.tagger, first_model.classes)
    scorer = HeldOutScorer(
        model_paths, first_model.inputs, frozenset(independent_samples), first_model.features, class_columns
    )
    training_ids = [model.training_id for model in models.values()]
    key = compute_cache_key(score_candidates, training_ids, settings.is_independent_of_training)
    directory = context.directory / settings.subdirectory / "scores" / f"{settings.tagger}-{key}"
    context.remove_outputs(lambda path: not path.is_relative_to(directory))
    samples = selection.samples | selection.variation_samples
    if embeddings:
        embedded_samples = {name: samples.pop(name) for name in embeddings.samples if name in samples}
        head_scorer = replace(scorer, input_names=list_head_inputs(scorer.input_names))
        embedding_directory = context.directory / embeddings.directory
        _score_samples(context, settings.tagger, head_scorer, embedded_samples, embedding_directory, directory)
    _score_samples(context, settings.tagger, scorer, samples, None, directory)
    return context.index.get_name(directory)


def _score_samples(
    context: TaskContext,
    tagger: str,
    scorer: HeldOutScorer,
    samples: Mapping[str, SelectedSample],
    shard_directory: Path | None,
    score_directory: Path,
) -> None:
    """Write the missing score files of `samples`. `shard_directory` holds copies of their shards to read instead."""
    inputs_by_path = {
        path: (shard, name)
        for name, sample in samples.items()
        for shard, path in zip(sample.list_shards(shard_directory), sample.list_shards(score_directory), strict=True)
    }
    missing = {path: inputs for path, inputs in inputs_by_path.items() if not context.reuse_output(path, is_intact)}
    if missing:
        candidate_count = sum(sample.summary.selected_count for sample in samples.values())
        is_transformer = RAW_CONSTITUENTS in scorer.input_names and not scorer.features
        rate = JETS_PER_SECOND if is_transformer else CANDIDATES_PER_SECOND
        estimated_seconds = candidate_count * len(missing) / len(inputs_by_path) / rate
        _write_scores(context, f"score {tagger}", scorer, missing, estimated_seconds)


def _write_scores(
    context: TaskContext,
    label: str,
    scorer: HeldOutScorer,
    inputs_by_path: Mapping[Path, tuple[Path, str]],
    estimated_seconds: float,
) -> None:
    """Write each score file from its shard and sample name."""
    from higgsjet.processors.score import score_shard

    model_paths = list(scorer.models.values())
    context.executor.register_input_files(model_paths)
    context.executor.require_shared_paths(context.directory)
    context.reserve_worker_outputs({path: [shard, *model_paths] for path, (shard, _) in inputs_by_path.items()})
    arguments = [(shard, sample_name, {path: scorer}) for path, (shard, sample_name) in inputs_by_path.items()]
    with show_progress(label, len(arguments)) as progress_bar:
        for _ in context.executor.map(score_shard, arguments, estimated_seconds, len(arguments)):
            progress_bar.advance()
