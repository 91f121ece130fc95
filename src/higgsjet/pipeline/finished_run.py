"""The selected events of a finished run, for commands that read them and change nothing in its directory."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import TypeAdapter

from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.garbage_collection import raise_gc_threshold
from higgsjet.pipeline.driver import plan_run
from higgsjet.pipeline.event_set import ROWS_PER_SECOND, EventSet, split_into_tasks
from higgsjet.pipeline.graph import GraphRunner
from higgsjet.pipeline.metadata_cache import FileMetadataCache
from higgsjet.pipeline.run_record import read_record
from higgsjet.pipeline.selection_output import SelectedSample
from higgsjet.pipeline.store import ArtifactStore
from higgsjet.pipeline.task import Task
from higgsjet.pipeline.tasks.histogram import scale_single_folds
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.file_requirements import check_requirements, plan_chunks
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.io.open_file import keep_files_open
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.progress import show_progress
from higgsjet.results import Trial
from higgsjet.settings import describe_unknown_name, validate_settings

T = TypeVar("T")
log = logging.getLogger(__name__)


class _ReadOnlyRunner(GraphRunner):
    """Returns the stored results of tasks, and raises `UserError` where a run would repeat one."""

    def _is_current(self, task: Task, key: str, adapter: TypeAdapter[Any]) -> bool:
        if not super()._is_current(task, key, adapter):
            raise UserError(
                f"the {task.stage} stage of {self.store.directory} is unfinished or out of date: "
                f"run its config again, at least with --until {task.stage}"
            )
        return True


@dataclass(frozen=True)
class FinishedRun:
    config: Config
    trial: Trial | None
    executor: Executor
    runner: GraphRunner
    metadata_cache: FileMetadataCache

    @property
    def directory(self) -> Path:
        return self.runner.store.directory

    def _get_task_value(self, name: str) -> Any:
        return self.runner.run_task(self.runner.graph.tasks[name]).value

    def load_events(self, networks: Iterable[str] = ()) -> EventSet:
        """Return the events that the run's histograms are filled from, with the scores of these `networks` too."""
        events: EventSet = self._get_task_value("events to histogram")
        score_directories = {name: self.directory / self._get_task_value(f"score-{name}") for name in networks}
        events = replace(events, score_directories={**events.score_directories, **score_directories})
        return scale_single_folds(events, self.runner.graph.tasks["histogram"].settings)

    def plan_chunks(self, sample: SelectedSample, name: str, plan: SelectionPlan) -> list[ChunkSpec]:
        """Return the chunks of the sample `name` with the branches of `plan`. Raise `UserError` if a file lacks one."""
        paths = sample.list_input_files()
        files = []
        for file in self.metadata_cache.iter_metadata(paths):
            if isinstance(file, Exception):
                raise file
            assert isinstance(file, InputFile)
            files.append(file)
        check_requirements(plan, files)
        self.executor.require_shared_paths(inputs=paths)
        return [chunk for file in files for chunk in plan_chunks(plan, name, file, self.config.chunk_size)]

    def map_over_shards(
        self, label: str, events: EventSet, function: Callable[..., T], arguments: Mapping[str, tuple[Any, ...]]
    ) -> Iterator[tuple[str, T]]:
        """Yield a sample's name and `function(*arguments[name], shards)`, for each `ShardGroup` of those samples."""
        tasks = [task for name in arguments for task in split_into_tasks(name, events.selection.samples[name])]
        if not tasks:
            return
        row_count = sum(task.row_count for task in tasks)
        task_arguments = (
            (*arguments[task.sample], events.get_shard_group(task.sample, task.shard_range)) for task in tasks
        )
        with show_progress(label, row_count) as progress_bar:
            outputs = self.executor.map_over_directory(
                self.directory, function, task_arguments, row_count / ROWS_PER_SECOND
            )
            for task, output in zip(tasks, outputs, strict=True):
                yield task.sample, output
                progress_bar.advance(task.row_count)

    def choose_region(self, region: str | None) -> str:
        """Return `region` if the config has it. None stands for the config's only region."""
        regions = list(self.config.all_regions)
        if region is None and len(regions) > 1:
            raise UserError(f"--region: give one of {', '.join(regions)}")
        if region is not None and region not in regions:
            raise UserError(f"--region: {describe_unknown_name('region', region, regions)}")
        return region or regions[0]


@contextmanager
def open_finished_run(run: PathLike, workers: int | None, scheduler: str | None) -> Iterator[FinishedRun]:
    """Yield the run in the output directory `run`, with the config that it was last run with."""
    store = ArtifactStore(Path(run))
    record = read_record(store)
    if record is None:
        raise UserError(f"{run} is not the output directory of a run of this version: run its config first")
    config = validate_settings(Config, yaml.safe_load(record.config), f"the config of {run}")
    if record.trial:
        log.warning("%s holds a %s, and not a result", run, record.trial.description)
    with Executor(workers, scheduler, config.cluster) as executor, keep_files_open(), raise_gc_threshold():
        metadata_cache = FileMetadataCache(store, executor)
        plan = plan_run(config, metadata_cache, "histogram")
        runner = _ReadOnlyRunner(plan.graph, store, executor, config.seed)
        yield FinishedRun(plan.config, record.trial, executor, runner, metadata_cache)
