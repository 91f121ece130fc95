"""Running an analysis: checking its inputs, declaring its tasks, and running those that are stale."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.config import Config, load_config, to_yaml
from higgsjet.config.plan_cache import cache_selection_plans
from higgsjet.errors import UserError
from higgsjet.garbage_collection import raise_gc_threshold
from higgsjet.pipeline.graph import GraphRunner, TaskGraph
from higgsjet.pipeline.input_checks import check_inputs
from higgsjet.pipeline.metadata_cache import FileMetadataCache
from higgsjet.pipeline.plan import ROOT_FILE_TASK, RunPlan, RunPlanner
from higgsjet.pipeline.reading import read_results
from higgsjet.pipeline.resolve.histograms import check_histogram_size
from higgsjet.pipeline.run_record import RunRecord, choose_trial_directory, declare_record_task
from higgsjet.pipeline.store import ArtifactStore
from higgsjet.pipeline.task import Stage, Task
from higgsjet.pipeline.trial import TrialPlan, plan_trial
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io.open_file import keep_files_open
from higgsjet.results import Results
from higgsjet.settings import describe_unknown_name

STAGES: tuple[str, ...] = get_args(Stage)

log = logging.getLogger(__name__)


@cache_selection_plans()
def run(
    config: Config | str | Path,
    out: Path | str,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    until: str = "report",
    max_files: int | None = None,
) -> Results | None:
    """Run an analysis, repeating only the tasks whose settings, inputs or code have changed.

    Args:
        config: A `Config`, a preset's name or a YAML file.
        out: The output directory.
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead, or a running cluster object.
        until: The last stage. `histogram` ends with the control plots, and trains only the networks that they show.
        max_files: Run a trial on only this many files of each sample. If `out` holds a full run, the trial is written
            to its subdirectory `trial`.

    Returns:
        The results, or None if the run ends before the fit.

    Examples:
        >>> list(run("mine.yaml", "runs/mine").taggers)
        ['lund-cnn', 'beta3']
    """
    if until not in STAGES:
        raise UserError(describe_unknown_name("stage", until, STAGES))
    config = config if isinstance(config, Config) else load_config(config)
    stages = STAGES[: STAGES.index(until) + 1]
    if "histogram" in stages:
        check_histogram_size(config)
    if config.regression_blindings and "train" not in stages:
        log.info("data is blinded in %s, so it is selected after the train stage", REGRESSED_MASS)
    output_directory = Path(out)
    trial_plan = None
    if max_files is not None:
        trial_plan = plan_trial(config, max_files)
        config = trial_plan.config
        output_directory = choose_trial_directory(output_directory)
        for note in trial_plan.notes:
            log.warning("%s", note)
        if output_directory != Path(out):
            log.warning("%s holds a full run, so the trial is written to %s", out, output_directory)
    record_task = declare_record_task(RunRecord(to_yaml(config), trial_plan.trial if trial_plan else None))
    store = ArtifactStore(output_directory)
    with Executor(workers, scheduler, config.cluster) as executor, keep_files_open(), raise_gc_threshold():
        metadata_cache = FileMetadataCache(store, executor)
        plan = plan_run(config, metadata_cache, until, trial_plan)
        graph = TaskGraph([record_task, *plan.graph.tasks.values()])
        tasks = [record_task, *_list_tasks(plan, until)]
        store.index.check_writable(name for task in tasks for name in task.expected_outputs)
        with store.lock_directory():
            metadata_cache.save_entries()
            _run_tasks(GraphRunner(graph, store, executor, config.seed), tasks)
    return read_results(store.directory) if "fit" in stages else None


def plan_run(
    config: Config, metadata_cache: FileMetadataCache, until: str, trial_plan: TrialPlan | None = None
) -> RunPlan:
    """Check the input files, and return the tasks of all stages."""
    taggers = config.network_columns if until == "histogram" else list(config.taggers)
    inputs = check_inputs(config, metadata_cache, taggers)
    other_inputs = {
        name: check_inputs(inputs.config.build_robustness_config(name), metadata_cache, taggers)
        for name in (config.robustness.others if config.robustness else ())
    }
    needs_control_plots = until == "histogram" or config.regions or config.histograms or not config.has_fit
    if trial_plan:
        inputs = replace(inputs, notes=[*trial_plan.notes, *inputs.notes])
    planner = RunPlanner(inputs, other_inputs, trial_plan.trial if trial_plan else None)
    return planner.build_plan(bool(needs_control_plots) and config.figures != ())


def _list_tasks(plan: RunPlan, until: str) -> list[Task]:
    """Return the tasks to run, in order. Events are simulated during the selection, so that is always among them."""
    if until == "histogram":
        return plan.graph.list_required_tasks(plan.histogram_targets)
    last_index = max(STAGES.index(until), STAGES.index("select"))
    tasks = [task for task in plan.graph.tasks.values() if STAGES.index(task.stage) <= last_index]
    return sorted(tasks, key=lambda task: STAGES.index(task.stage))


def _run_tasks(runner: GraphRunner, tasks: list[Task]) -> None:
    runner.discard_obsolete_outputs()
    for task in tasks:
        try:
            runner.run_task(task)
        except UserError:
            root_file_task = runner.graph.tasks[ROOT_FILE_TASK]
            if task.stage == "fit" and task is not root_file_task:
                runner.discard_pending_tasks(other_task for other_task in tasks if other_task.stage == "fit")
                runner.run_task(root_file_task)  # the histograms may show why the fit failed
            raise
