"""Replacement of batch jobs that have ended. Dask submits each job once and does not detect its end."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import SpecCluster

from higgsjet.errors import UserError, format_error_line
from higgsjet.processors.execution.job_queues import list_active_jobs

MAX_FAILED_JOB_SECONDS = 60
"""A job whose workers were connected no longer than this counts as failed, and not as having reached its time limit."""
MAX_FAILURES_PER_JOB = 3
RESTART_MARGIN_SECONDS = 3
QUEUE_POLL_SECONDS = 15
"""The minimum interval between queries of the queue, since one controller serves a whole site."""


def scale_cluster(cluster: Any, worker_count: int) -> None:
    """Request `worker_count` workers. Raise if a job cannot be submitted, which Dask would only log."""
    cluster.scale(worker_count)
    if isinstance(cluster, SpecCluster):
        cluster.sync(cluster._correct_state)


@dataclass
class _ConnectionInterval:
    """The monotonic times at which a job's workers were first and last seen."""

    first_seen: float
    last_seen: float

    @property
    def is_short(self) -> bool:
        return self.last_seen - self.first_seen <= MAX_FAILED_JOB_SECONDS


class BatchJobs:
    """The jobs of a `SpecCluster`, such as dask-jobqueue's. `worker_count` is None for an adaptive cluster."""

    def __init__(self, cluster: Any, worker_count: int | None) -> None:
        self.cluster = cluster
        self.worker_count = worker_count
        self.consecutive_failure_count = 0
        self.last_queue_poll_time = time.monotonic()
        self.intervals: dict[Any, _ConnectionInterval] = {}
        """By job name, for the jobs whose workers have connected."""

    def record_workers(self, worker_names: Collection[Any]) -> None:
        """Update the connection interval of each job that has one of the connected `worker_names`."""
        now = time.monotonic()
        connected_names = {str(name) for name in worker_names}
        # The workers of a job with several are named JOB-NUMBER.
        connected_names |= {name.rpartition("-")[0] for name in connected_names}
        jobs = dict(self.cluster.workers)
        for job_name in list(self.cluster.worker_spec):
            job_id = getattr(jobs.get(job_name), "job_id", None)
            # coffea-casa's image ignores the job's name, and names the worker after its ID.
            if str(job_name) in connected_names or f"htcondor--{job_id}--" in connected_names:
                interval = self.intervals.setdefault(job_name, _ConnectionInterval(now, now))
                interval.last_seen = now
                if not interval.is_short:
                    self.consecutive_failure_count = 0

    def replace_ended_jobs(self) -> None:
        """Submit a job for each one that has ended. Raise a `UserError` if the jobs keep failing."""
        job_names = set(self.cluster.worker_spec)
        unconnected_ended_names = self._find_jobs_missing_from_queue() - set(self.intervals)
        ended_names = job_names & (self._find_disconnected_jobs() | unconnected_ended_names)
        if not ended_names:
            return
        for job_name in ended_names:
            interval = self.intervals.pop(job_name, None)
            if interval is None or interval.is_short:
                self.consecutive_failure_count += 1
            self.cluster.worker_spec.pop(job_name, None)
        if self.consecutive_failure_count >= MAX_FAILURES_PER_JOB * len(job_names):
            raise UserError(
                f"cluster: {self.consecutive_failure_count} jobs in a row ended within {MAX_FAILED_JOB_SECONDS} s: "
                "see their logs, in cluster.options.log_directory or else the working directory"
            )
        try:
            self.cluster.sync(self.cluster._correct_state)  # frees the ended jobs' names, which the new ones take
            if self.worker_count:
                scale_cluster(self.cluster, self.worker_count)
        except Exception as error:  # each cluster class has its own exception types
            raise UserError(
                f"cluster: a job has ended, and its replacement can't be submitted: {format_error_line(error)}"
            ) from None

    def _find_disconnected_jobs(self) -> set[Any]:
        """Return the names of the jobs whose workers have disconnected and will not return."""
        # A nanny needs time to restart a worker. After this timeout Dask cancels the job that has the worker's name.
        lost_worker_timeout = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        cutoff_time = time.monotonic() - lost_worker_timeout - RESTART_MARGIN_SECONDS
        return {job_name for job_name, interval in self.intervals.items() if interval.last_seen < cutoff_time}

    def _find_jobs_missing_from_queue(self) -> set[Any]:
        """Return the names of the jobs that never connected, and that the batch system will not run.

        There is no other sign of a job that dies before its worker connects.
        """
        jobs = {name: job for name, job in dict(self.cluster.workers).items() if name not in self.intervals}
        if not jobs or time.monotonic() - self.last_queue_poll_time < QUEUE_POLL_SECONDS:
            return set()
        self.last_queue_poll_time = time.monotonic()
        active_ids = list_active_jobs(next(iter(jobs.values())), QUEUE_POLL_SECONDS)
        if active_ids is None:
            return set()
        return {name for name, job in jobs.items() if job.job_id and job.job_id not in active_ids}
