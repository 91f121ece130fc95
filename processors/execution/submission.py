"""Submitting the calls of one function to Dask, with or without a shared disk."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Protocol
from uuid import uuid4

import cloudpickle

from higgsjet.processors.execution.file_transfer import FileStager, run_staged_task
from higgsjet.processors.execution.worker_checks import guard_task, report_unpickling_errors

if TYPE_CHECKING:
    from distributed import Future

    from higgsjet.processors.execution.monitor import ClusterMonitor

MAX_INLINE_FUNCTION_BYTES = 2**16
"""A function with a larger pickle is sent to the cluster once, and not with each task."""

ResultGetter = Callable[[], Any]
"""Waits for a task, and returns its result."""


class TaskSubmitter(Protocol):
    max_pending_per_thread: int
    """The number of uncollected tasks for each worker thread, which bounds the memory that they hold."""

    def submit_call(self, arguments: tuple[Any, ...]) -> ResultGetter:
        """Start one call of the function."""


def submit_guarded_task(monitor: "ClusterMonitor", function: Callable[..., Any], *arguments: Any) -> "Future":
    """Return the future of a call that only a worker that meets the monitor's requirements runs."""
    return monitor.client.submit(guard_task(monitor.requirements, function), *arguments, pure=False)


@lru_cache(maxsize=1)
def _load_function(pickled_function: bytes) -> Callable[..., Any]:
    """Return the function, unpickled once on each worker, so that a processor keeps what it has loaded."""
    with report_unpickling_errors():
        _, function = cloudpickle.loads(pickled_function)
    return function


def _call_pickled_function(arguments: tuple[Any, ...], pickled_function: bytes) -> Any:
    return _load_function(pickled_function)(*arguments)


def _upload_if_large(monitor: "ClusterMonitor", pickled_function: bytes) -> "bytes | Future":
    """Return a task's argument that has the value `pickled_function` on the worker."""
    if len(pickled_function) > MAX_INLINE_FUNCTION_BYTES:
        return monitor.client.submit(bytes, pickled_function, pure=False)
    return pickled_function


class SharedDiskSubmitter:
    """A submitter for workers that read and write the calling process's files directly."""

    max_pending_per_thread = 8

    def __init__(self, monitor: "ClusterMonitor", function: Callable[..., Any]) -> None:
        self.monitor = monitor
        # The UUID keeps `_load_function` from returning an earlier run's object, whose files may have changed.
        self.pickled_function = _upload_if_large(monitor, cloudpickle.dumps((uuid4(), function)))

    def submit_call(self, arguments: tuple[Any, ...]) -> ResultGetter:
        task = partial(_call_pickled_function, arguments)
        return submit_guarded_task(self.monitor, task, self.pickled_function).result


class StagingSubmitter:
    """A submitter that sends each task with its files.

    `input_futures` holds the stager's input files on the cluster, by their key. It outlives the submitter, so that
    they are sent once for all functions.
    """

    max_pending_per_thread = 3  # the scheduler holds the files of each pending task

    def __init__(
        self,
        monitor: "ClusterMonitor",
        function: Callable[..., Any],
        stager: FileStager,
        input_futures: dict[str, "Future"],
    ) -> None:
        self.monitor = monitor
        self.function = function
        self.stager = stager
        self.input_futures = input_futures
        self.staged_function = stager.pack_function(function)
        self.pickled_function = _upload_if_large(monitor, self.staged_function.pickled_value)

    def submit_call(self, arguments: tuple[Any, ...]) -> ResultGetter:
        payload = self.stager.pack_call(self.staged_function, arguments)
        if payload is None:  # its files are too large to send, so it runs here when its result is due
            return partial(self.function, *arguments)
        staged_task = partial(run_staged_task, payload, self.staged_function.key, self.stager.inputs_key)
        future = submit_guarded_task(self.monitor, staged_task, self.pickled_function, self._upload_input_files())
        return lambda: self.stager.unpack_result(future.result())

    def _upload_input_files(self) -> "Future":
        """Return the future of the input files. As a task's result, they also reach workers that join later."""
        key = self.stager.inputs_key
        if key not in self.input_futures:
            self.input_futures.clear()
            self.input_futures[key] = submit_guarded_task(self.monitor, partial(dict, self.stager.input_files))
        return self.input_futures[key]
