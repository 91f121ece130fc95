"""Running a coffea processor over validated files, through `Executor.map`.

coffea's `Runner` is not used, because it deserialises every branch of a tree in each task.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import Any

import awkward as ak
from coffea.nanoevents.methods.base import behavior
from coffea.processor import ProcessorABC, accumulate

from higgsjet.errors import UnreadableFileError, UserError
from higgsjet.processors.execution.executor import WORKER_STARTUP_SECONDS, Executor
from higgsjet.processors.execution.task_errors import call_with_file_errors, mark_processor_errors
from higgsjet.processors.execution.worker_checks import WorkersKilledError
from higgsjet.processors.io.chunks import ChunkSpec, group_chunks
from higgsjet.processors.io.open_file import OpenFile, keep_last_file_open, open_event_file, read_chunk_columns

MAX_TASK_SECONDS = 8
MIN_TASKS_PER_THREAD = 4  # so that the workers finish at about the same time
SECONDS_PER_FILE = 0.05
"""The time to open a file and to process it, however few events it has."""
OPEN_FILE_KEY = "@file"
"""The key in a chunk's `events.attrs` that holds its `OpenFile`."""
UNREADABLE_FILES_KEY = "/unreadable"
"""The key in the output that holds the skipped files, as a set of (path, reason)."""

ProgressCallback = Callable[[int], None]
"""Receives a number of newly processed events."""


def _process_chunk(processor: ProcessorABC, file: OpenFile, chunk: ChunkSpec) -> Any:
    branches = read_chunk_columns(file, chunk.path, chunk.branches, chunk.start, chunk.stop)
    parameters = {"__record__": "NanoEvents", "metadata": vars(chunk) | {"dataset": chunk.sample}}
    events = ak.zip(branches, depth_limit=1, parameters=parameters, behavior=behavior, attrs={OPEN_FILE_KEY: file})
    return processor.process(events)


def _process_file(processor: ProcessorABC, chunks: list[ChunkSpec], report_progress: ProgressCallback | None) -> Any:
    """Return the accumulated output for `chunks` of one file. Raise if the file has changed since its validation."""
    last_chunk = chunks[-1]
    with open_event_file(last_chunk.path) as file, mark_processor_errors(last_chunk.path):
        if file.uuid != last_chunk.uuid or file.events.entries < last_chunk.stop:
            raise UserError(
                f"the file was replaced after validation: it has UUID {file.uuid} and {file.events.entries} events, "
                f"expected {last_chunk.uuid} and at least {last_chunk.stop}"
            )
        output = None
        for chunk in chunks:
            output = accumulate([_process_chunk(processor, file, chunk)], output)
            if report_progress:
                report_progress(len(chunk))
        return output


def _run_task(
    processor: ProcessorABC, skip_bad_files: bool, chunks: list[ChunkSpec], report_progress: ProgressCallback | None
) -> Any:
    """Return the output for `chunks` of one file, or with `skip_bad_files` a record of why it is unreadable."""
    path = chunks[0].path
    try:
        return call_with_file_errors(path, partial(_process_file, processor, chunks, report_progress))
    except UnreadableFileError as error:
        if not skip_bad_files:
            raise
        return {UNREADABLE_FILES_KEY: {(path, error.reason)}}


def _run_worker_task(processor: ProcessorABC, skip_bad_files: bool, file_tasks: list[list[ChunkSpec]]) -> list[Any]:
    with keep_last_file_open():
        return [_run_task(processor, skip_bad_files, chunks, None) for chunks in file_tasks]


def _estimate_seconds(chunks: list[ChunkSpec]) -> float:
    """Return the time for `chunks` of one file."""
    return SECONDS_PER_FILE + sum(chunk.estimated_seconds for chunk in chunks)


def _merge_short_tasks(
    file_tasks: list[list[ChunkSpec]], max_seconds: float, max_count: int
) -> list[list[list[ChunkSpec]]]:
    """Return runs of `file_tasks` that fit into `max_seconds`. A Dask task costs the calling process milliseconds."""
    tasks: list[list[list[ChunkSpec]]] = []
    task_seconds = inf
    for chunks in file_tasks:
        seconds = _estimate_seconds(chunks)
        if task_seconds + seconds > max_seconds or len(tasks[-1]) >= max_count:
            tasks.append([])
            task_seconds = 0
        tasks[-1].append(chunks)
        task_seconds += seconds
    return tasks


def _iter_worker_outputs(
    executor: Executor,
    run_task: Callable[..., Any],
    tasks: list[list[list[ChunkSpec]]],
    report_progress: ProgressCallback,
) -> Iterator[Any]:
    outputs = executor.map(run_task, [(file_tasks,) for file_tasks in tasks])
    for file_tasks in tasks:
        try:
            file_outputs = next(outputs)
        except WorkersKilledError:
            first_path = file_tasks[0][0].path
            files = first_path + (f" or one of the {len(file_tasks) - 1} files after it" if file_tasks[1:] else "")
            raise UserError(f"workers keep dying on {files}: if they lack memory, lower chunk_size") from None
        report_progress(sum(len(chunk) for chunks in file_tasks for chunk in chunks))
        yield from file_outputs


def iter_processor_outputs(
    processor: ProcessorABC,
    chunks: list[ChunkSpec],
    executor: Executor | None,
    report_progress: ProgressCallback,
    skip_bad_files: bool = False,
) -> Iterator[Any]:
    """Yield the accumulated output of each file or part of one, in the order of `chunks`.

    Workers are used if there is enough work.
    """
    file_tasks = group_chunks(chunks, inf)
    total_seconds = sum(map(_estimate_seconds, file_tasks))
    if executor is None or not executor.should_use_workers(total_seconds > WORKER_STARTUP_SECONDS):
        return (_run_task(processor, skip_bad_files, task, report_progress) for task in file_tasks)
    task_seconds = min(MAX_TASK_SECONDS, total_seconds / MIN_TASKS_PER_THREAD / executor.thread_count)
    tasks = _merge_short_tasks(group_chunks(chunks, task_seconds), task_seconds, executor.max_calls_per_task)
    return _iter_worker_outputs(executor, partial(_run_worker_task, processor, skip_bad_files), tasks, report_progress)


def run_processor(
    processor: ProcessorABC,
    chunks: list[ChunkSpec],
    executor: Executor | None,
    report_progress: ProgressCallback,
    skip_bad_files: bool = False,
) -> Any:
    """Return the accumulated output of `processor` for `chunks`.

    With `skip_bad_files`, unreadable files are listed in the output under `UNREADABLE_FILES_KEY`.
    """
    if not chunks:
        return {}
    return accumulate(iter_processor_outputs(processor, chunks, executor, report_progress, skip_bad_files))
