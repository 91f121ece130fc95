"""Health checks of a Dask cluster. Without them, a client waits forever for workers that never connect."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from distributed import Client, KilledWorker

from higgsjet.errors import UserError
from higgsjet.processors.execution.batch_jobs import BatchJobs
from higgsjet.processors.execution.worker_checks import WorkerRequirements, WorkersKilledError, check_workers

POLL_SECONDS = 1.0
MAX_RESPONSE_SECONDS = 300
"""A scheduler that is receiving a large graph may not respond for a minute."""
WARNING_DELAY_SECONDS = 5
"""The time without workers after which a warning is logged."""

log = logging.getLogger(__name__)


class ClusterMonitor(threading.Thread):
    """A thread that polls the cluster. On a fault it cancels all futures, and `supervise_tasks` raises the reason.

    `worker_timeout` is the longest time without a running worker, in seconds. `timeout_setting` is the name of the
    setting that controls it.
    """

    def __init__(
        self,
        client: Client,
        worker_timeout: float,
        timeout_setting: str,
        batch_jobs: BatchJobs | None,
        requirements: WorkerRequirements | None,
    ) -> None:
        super().__init__(daemon=True, name="higgsjet-monitor")
        self.client = client
        self.requirements = requirements
        self.thread_count = 0
        """The total of the connected workers' threads."""
        self._worker_timeout = worker_timeout
        self._timeout_setting = timeout_setting
        self._batch_jobs = batch_jobs
        self._scheduler_address = client.scheduler.address
        self._response_timeout = min(worker_timeout, MAX_RESPONSE_SECONDS)
        self._stop_event = threading.Event()
        self._poll_lock = threading.Lock()
        self._checked_workers: set[str] = set()
        self._waiter_count = 0
        """The number of active `supervise_tasks` blocks."""
        self._last_healthy_time = time.monotonic()
        self._is_warning_logged = False
        self._fault: Exception | None = None

    def run(self) -> None:
        while not self._stop_event.wait(POLL_SECONDS):
            self.poll_cluster()
            if self._fault and self._waiter_count and self.client.loop:
                # `Client.cancel` would need the scheduler, which may be gone.
                for future_state in list(self.client.futures.values()):
                    self.client.loop.add_callback(future_state.cancel)

    def stop_polling(self) -> None:
        self._stop_event.set()

    def set_requirements(self, requirements: WorkerRequirements) -> None:
        """Check every worker against `requirements` from now on, including those that passed earlier ones."""
        with self._poll_lock:
            self.requirements = requirements
            self._checked_workers = set()

    def poll_cluster(self) -> None:
        """Check the cluster once. Record a fault instead of raising it, since it is for the thread that waits."""
        with self._poll_lock:
            if self._fault:
                return
            try:
                self._check_cluster()
            except Exception as error:
                self._fault = error

    @contextmanager
    def supervise_tasks(self) -> Iterator[None]:
        """Enclose code that waits for results, so that it cannot block forever.

        The block raises a `UserError` if the scheduler is gone, if there is no worker for too long, or if a worker
        fails the requirements. Such a fault takes precedence over an exception from the block. Batch jobs that end are
        replaced while a block is active.
        """
        with self._poll_lock:
            if not self._waiter_count:  # a fault that ended while nothing was waiting is irrelevant
                self._fault = None
                self._last_healthy_time = time.monotonic()
            self._waiter_count += 1
        try:
            self._require_healthy_cluster()
            try:
                yield
            except Exception as error:
                self._require_healthy_cluster()
                if isinstance(error, KilledWorker):
                    raise WorkersKilledError(
                        f"{error.allowed_failures + 1} workers died on the same task: "
                        "they may lack memory, or their jobs may end too soon"
                    ) from None
                raise
            self._require_healthy_cluster()
        finally:
            self._waiter_count -= 1

    def wait_for_worker(self) -> None:
        """Block until a worker has run a task. An adaptive cluster starts no worker until it has a task."""
        with self.supervise_tasks():
            self.client.submit(int, pure=False).result()

    def _require_healthy_cluster(self) -> None:
        self.poll_cluster()
        if self._fault:
            raise self._fault from None

    def _check_cluster(self) -> None:
        workers = self._fetch_workers()
        self.thread_count = sum(worker["nthreads"] for worker in workers.values())
        if self._batch_jobs:
            self._batch_jobs.record_workers([worker["name"] for worker in workers.values()])
        self._check_worker_timeout(workers)
        if not self._waiter_count:
            return
        new_workers = sorted(set(workers) - self._checked_workers)
        if self.requirements and new_workers:
            self._checked_workers |= check_workers(self.client, new_workers, self.requirements, self._response_timeout)
        if self._batch_jobs:
            self._batch_jobs.replace_ended_jobs()

    def _fetch_workers(self) -> dict[str, Any]:
        """Return the scheduler's description of each connected worker, by address."""
        try:
            request = self.client.scheduler.identity
            return self.client.sync(request, n_workers=-1, callback_timeout=self._response_timeout)["workers"]
        except (OSError, AttributeError, RuntimeError, CancelledError):  # a closed client raises the last three
            raise UserError(
                f"the Dask scheduler at {self._scheduler_address} no longer answers: restart it, and run again"
            ) from None

    def _check_worker_timeout(self, workers: dict[str, Any]) -> None:
        """Warn, and later raise, if results are awaited and none of `workers` is running."""
        now = time.monotonic()
        if not self._waiter_count or any(worker["status"] == "running" for worker in workers.values()):
            self._last_healthy_time = now
            self._is_warning_logged = False
            return
        seconds_without_worker = now - self._last_healthy_time
        if seconds_without_worker > self._worker_timeout:
            reason = "all are paused for lack of memory" if workers else "its jobs are still queued, or fail at startup"
            raise UserError(
                f"the cluster has had no worker for {self._worker_timeout:g} s: {reason}; "
                f"{self._timeout_setting} sets that timeout"
            )
        if seconds_without_worker > WARNING_DELAY_SECONDS and not self._is_warning_logged:
            self._is_warning_logged = True
            log.warning("waiting up to %g s for a worker", self._worker_timeout)
