"""The executor, which runs every task: in the calling process, or on a Dask cluster that starts on first use."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice, starmap
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from higgsjet.errors import UserError, format_error_line
from higgsjet.processors.execution.cluster_classes import import_cluster_class, is_gateway_class
from higgsjet.processors.execution.file_transfer import FileStager
from higgsjet.processors.execution.settings import DEFAULT_WORKER_TIMEOUT_SECONDS, ClusterSettings
from higgsjet.processors.execution.submission import ResultGetter, SharedDiskSubmitter, StagingSubmitter, TaskSubmitter
from higgsjet.processors.execution.worker_checks import PathNotAccessibleError, WorkerRequirements, build_requirements
from higgsjet.processors.io.file_lists import is_url

# Dask is imported on first use, since many commands never start a cluster.
if TYPE_CHECKING:
    from distributed import Client, Future

    from higgsjet.processors.execution.monitor import ClusterMonitor

BYTES_PER_LOCAL_WORKER = 2 * 2**30
WORKER_STARTUP_SECONDS = 12
"""The estimated work below which starting local workers costs more than it saves."""
MAX_UNSTAGED_SECONDS = 5
"""The estimated work on the output directory's files above which they are sent to workers that cannot see them."""
MAX_BATCH_SECONDS = 1.5
MAX_CALLS_PER_TASK = 64
MAX_STAGED_CALLS_PER_TASK = 16
"""It bounds the files that a task and its result hold, where the workers share no disk with this process."""
IDLE_TIMEOUT_SECONDS = 60
"""The time after which an adaptive cluster releases an idle worker. Another stage may follow, and queues are slow."""
TIMEOUT_ENV_VAR = "HIGGSJET_WORKER_WAIT"
SHARED_DISK_ENV_VAR = "HIGGSJET_SHARED_DISK"
# With a dashboard address of None, Dask would still listen, on every interface.
LOOPBACK_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}
SINGLE_THREAD_ENVIRONMENT = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
# By default, workers return each freed array's pages to the system at once, and profile themselves for the dashboard.
LOCAL_WORKER_CONFIG = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}

T = TypeVar("T")
ArgumentTuples = Iterable[tuple[Any, ...]]


class Executor(ExitStack):
    """Runs tasks in this process, on local workers, on a running scheduler, or on a cluster of a configured class.

    `scheduler` takes precedence over `settings`, and `workers` replaces `settings.workers`. With none of them, large
    jobs get one local worker for each core. Use it in a `with` block, which closes the cluster.
    """

    def __init__(
        self, workers: int | None = None, scheduler: str | None = None, settings: ClusterSettings | None = None
    ) -> None:
        if workers is not None and scheduler is not None:
            raise UserError("give --workers or --scheduler, not both")
        super().__init__()
        self.workers = workers
        self.scheduler = scheduler
        self.settings = settings
        self.file_stager: FileStager | None = None
        """Set once the workers are found to share no disk with this process."""
        self._monitor: ClusterMonitor | None = None
        self._total_part_seconds = 0.0
        self._input_paths: set[str] = set()
        self._input_futures: dict[str, Future] = {}

    @property
    def is_remote(self) -> bool:
        """Whether the workers may be on other machines."""
        return self.scheduler is not None or self.settings is not None

    @property
    def client(self) -> "Client":
        """The client of the cluster, which has had at least one worker. Run tasks with `map`, which monitors it."""
        return self._get_monitor().client

    @property
    def thread_count(self) -> int:
        """The number of tasks that can run at once, including workers that are requested but not yet connected."""
        requested_count = 1
        if self.settings is not None and self.scheduler is None:
            requested_count = self.workers or self.settings.workers
        return max(self._get_monitor().thread_count, requested_count)

    @property
    def max_calls_per_task(self) -> int:
        return MAX_STAGED_CALLS_PER_TASK if self.file_stager else MAX_CALLS_PER_TASK

    def should_use_workers(self, is_large_job: bool) -> bool:
        """Return whether to use workers. They take seconds to start, and this process is as fast as one of them."""
        if self.is_remote or self._monitor is not None:
            return True
        if self.workers is not None:
            return self.workers > 1
        return is_large_job and _count_cores() > 1

    def should_distribute_part(self, estimated_seconds: float) -> bool:
        """Return whether one of many parts of a job, such as one sample's files, is worth sending to the workers.

        Parts that are each too short to start a cluster for add up.
        """
        self._total_part_seconds += estimated_seconds
        is_running = self.scheduler is not None or self._monitor is not None
        threshold = MAX_BATCH_SECONDS if is_running else WORKER_STARTUP_SECONDS
        return self._total_part_seconds > threshold and self.should_use_workers(True)

    def register_input_files(self, files: Iterable[Path | str]) -> None:
        """Record files that tasks read, such as corrections and networks, to send to workers that cannot see them."""
        self._input_paths |= {str(Path(file).absolute()) for file in files}

    def require_shared_paths(self, output_directory: Path | None = None, inputs: Iterable[str] = ()) -> None:
        """Raise a `UserError` if remote workers lack this code, or cannot read one of `inputs` from each directory.

        If they cannot see `output_directory` or a registered input file, tasks are sent with their files from then on.
        Workers that join later must meet the same requirements, until the next call.
        """
        if not self.is_remote:
            return
        local_paths = [name for name in inputs if not is_url(name)]
        if output_directory is None:
            self._require_of_workers(build_requirements(None, local_paths))
            return
        if not self.file_stager and os.environ.get(SHARED_DISK_ENV_VAR) != "0":
            with suppress(PathNotAccessibleError):
                self._require_of_workers(build_requirements(output_directory, [*local_paths, *self._input_paths]))
                return
        unstaged_paths = [path for path in local_paths if not path.startswith(f"{output_directory}{os.sep}")]
        self._require_of_workers(build_requirements(None, unstaged_paths))
        self.file_stager = FileStager(output_directory, self._input_paths)

    def map(
        self,
        function: Callable[..., T],
        argument_tuples: ArgumentTuples,
        estimated_seconds: float = inf,
        call_count: int | None = None,
    ) -> Iterator[T]:
        """Yield `function(*arguments)` for each of `argument_tuples`, in order, with only a few results in memory.

        `estimated_seconds` is the work of all calls, which decides whether local workers are started. With
        `call_count`, their number, several short calls share a Dask task. The caller need not exhaust the iterator:
        monitoring ends before the last result, and closing it drops the pending tasks.
        """
        remaining_tuples = iter(argument_tuples)
        first_tuples = list(islice(remaining_tuples, 2))
        if not first_tuples:
            return
        all_tuples = chain(first_tuples, remaining_tuples)
        if not self.should_use_workers(len(first_tuples) > 1 and estimated_seconds > WORKER_STARTUP_SECONDS):
            yield from starmap(function, all_tuples)
        elif call_count is None:
            yield from self._map_on_workers(function, all_tuples)
        else:
            yield from self.map_batches(function, all_tuples, estimated_seconds, call_count)

    def map_batches(
        self, function: Callable[..., T], argument_tuples: ArgumentTuples, estimated_seconds: float, call_count: int
    ) -> Iterator[T]:
        """Return the results of `map` from the workers, however little work the one or more calls are."""
        batches = _iter_batches(iter(argument_tuples), self._choose_batch_size(call_count, estimated_seconds))
        return chain.from_iterable(self._map_on_workers(partial(_call_for_each, function), batches))

    def _choose_batch_size(self, call_count: int, estimated_seconds: float) -> int:
        """Return the number of calls for each task. A task costs this process and the scheduler milliseconds."""
        size = call_count * MAX_BATCH_SECONDS / estimated_seconds if estimated_seconds else inf
        return max(1, int(min(size, self.max_calls_per_task)))

    def map_over_directory(
        self,
        output_directory: Path,
        function: Callable[..., T],
        argument_tuples: ArgumentTuples,
        estimated_seconds: float,
        call_count: int | None = None,
    ) -> Iterator[T]:
        """Return the results of `map`, for tasks that read files in `output_directory`.

        If the workers cannot see that directory, little work runs in this process, which is quicker than sending them.
        """
        self.require_shared_paths(output_directory)
        if self.file_stager and estimated_seconds <= MAX_UNSTAGED_SECONDS:
            return starmap(function, argument_tuples)
        return self.map(function, argument_tuples, estimated_seconds, call_count)

    def map_short_calls(
        self,
        output_directory: Path,
        function: Callable[..., T],
        argument_tuples: Sequence[tuple[Any, ...]],
        estimated_seconds: float,
    ) -> Iterator[T]:
        """Return the results of `map_over_directory`, in batches. A second of work starts no cluster."""
        if estimated_seconds <= MAX_BATCH_SECONDS:
            return starmap(function, argument_tuples)
        return self.map_over_directory(
            output_directory, function, argument_tuples, estimated_seconds, len(argument_tuples)
        )

    def _map_on_workers(self, function: Callable[..., T], argument_tuples: ArgumentTuples) -> Iterator[T]:
        """Yield the results of at least one call from the cluster."""
        pending_results: deque[ResultGetter] = deque()
        try:
            with self._get_monitor().supervise_tasks():
                submitter = self._create_submitter(function)
                for arguments in argument_tuples:
                    if len(pending_results) >= submitter.max_pending_per_thread * self.thread_count:
                        yield pending_results.popleft()()
                    pending_results.append(submitter.submit_call(arguments))
                while len(pending_results) > 1:
                    yield pending_results.popleft()()
                last_result = pending_results.popleft()()
        finally:
            pending_results.clear()  # Dask cancels a task when its future is released
        yield last_result

    def _create_submitter(self, function: Callable[..., Any]) -> TaskSubmitter:
        if self.file_stager:
            return StagingSubmitter(self._get_monitor(), function, self.file_stager, self._input_futures)
        return SharedDiskSubmitter(self._get_monitor(), function)

    def _require_of_workers(self, requirements: WorkerRequirements) -> None:
        monitor = self._get_monitor()
        monitor.set_requirements(requirements)
        monitor.wait_for_worker()

    def _get_monitor(self) -> "ClusterMonitor":
        """Return the monitor of the cluster, which the first call starts or connects to."""
        if self._monitor is None:
            self._monitor = self._start_monitor()
        return self._monitor

    def _start_monitor(self) -> "ClusterMonitor":
        from distributed import SpecCluster
        from distributed.utils import silence_logging_cmgr

        from higgsjet.processors.execution.batch_jobs import BatchJobs
        from higgsjet.processors.execution.connection import connect_client
        from higgsjet.processors.execution.monitor import ClusterMonitor

        worker_timeout, timeout_setting = self._get_worker_timeout()
        self.enter_context(silence_logging_cmgr(logging.CRITICAL))  # Dask logs a traceback for each reported fault
        batch_jobs = None
        if self.scheduler is not None:
            target = self.scheduler
        elif self.settings is None:
            target = self._start_local_cluster()
        else:
            worker_count = self.workers or self.settings.workers
            target = self._start_configured_cluster(self.settings, worker_count)
            if isinstance(target, SpecCluster):
                batch_jobs = BatchJobs(target, None if self.settings.adaptive else worker_count)
        client = self.enter_context(connect_client(target))
        requirements = build_requirements() if self.is_remote else None
        monitor = ClusterMonitor(client, worker_timeout, timeout_setting, batch_jobs, requirements)
        monitor.start()
        self.callback(monitor.stop_polling)
        if self.is_remote:
            monitor.wait_for_worker()
        monitor.poll_cluster()
        return monitor

    def _get_worker_timeout(self) -> tuple[float, str]:
        """Return the worker timeout in seconds, and the name of the setting that controls it."""
        if TIMEOUT_ENV_VAR in os.environ:
            value = os.environ[TIMEOUT_ENV_VAR]
            try:
                return TypeAdapter(PositiveFloat).validate_python(value), TIMEOUT_ENV_VAR
            except ValidationError:
                raise UserError(f"{TIMEOUT_ENV_VAR} must be a positive number of seconds, not {value!r}") from None
        if self.settings is not None:
            return self.settings.wait, "cluster.wait"
        return DEFAULT_WORKER_TIMEOUT_SECONDS, TIMEOUT_ENV_VAR

    def _start_local_cluster(self) -> Any:
        """Return a new `LocalCluster` that listens only on the loopback interface."""
        import dask.config
        from dask.system import CPU_COUNT
        from distributed import LocalCluster
        from distributed.system import MEMORY_LIMIT

        self.enter_context(dask.config.set(LOCAL_WORKER_CONFIG))
        cluster = LocalCluster(
            n_workers=self.workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // BYTES_PER_LOCAL_WORKER)),
            threads_per_worker=1,  # Pythia and FastJet hold the GIL
            **LOOPBACK_OPTIONS,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            env=SINGLE_THREAD_ENVIRONMENT,
        )
        return self.enter_context(cluster)

    def _start_configured_cluster(self, settings: ClusterSettings, worker_count: int) -> Any:
        """Return a new cluster of the class `settings.type`, which has requested its workers."""
        from distributed import LocalCluster

        from higgsjet.processors.execution.batch_jobs import scale_cluster

        cluster_class = import_cluster_class(settings.type)
        options = settings.options
        if issubclass(cluster_class, LocalCluster):
            options = LOOPBACK_OPTIONS | {"threads_per_worker": 1, "n_workers": 0} | options
        try:
            cluster = self.enter_context(cluster_class(**options))
            scale_cluster(cluster, 1 if settings.adaptive else worker_count)
            if settings.adaptive:
                timing = {"wait_count": IDLE_TIMEOUT_SECONDS, "interval": "1s"}
                cluster.adapt(minimum=0, maximum=worker_count, **({} if is_gateway_class(cluster_class) else timing))
        except Exception as error:  # each cluster class has its own exception types
            raise UserError(f"cluster: {settings.type} doesn't start: {format_error_line(error)}") from None
        return cluster


def _iter_batches(argument_tuples: Iterator[tuple[Any, ...]], size: int) -> ArgumentTuples:
    """Yield the arguments of `_call_for_each`, for `size` calls at a time."""
    while batch := list(islice(argument_tuples, size)):
        yield (batch,)


def _call_for_each(function: Callable[..., T], argument_tuples: ArgumentTuples) -> list[T]:
    return list(starmap(function, argument_tuples))


def _count_cores() -> int:
    """Return the number of cores that this process may use. Only Linux has an affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
