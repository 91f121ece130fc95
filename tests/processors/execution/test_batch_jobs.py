"""The replacement of batch jobs, with dask-jobqueue's `SLURMCluster` and mocks of Slurm's commands."""

import os
import signal

import dask.config
import pytest
from dask_helpers import (
    LOOPBACK_ARGUMENTS,
    SLURM_CLUSTER_OPTIONS,
    install_mock_htcondor,
    install_mock_slurm,
    list_submitted_jobs,
)

from higgsjet.errors import UserError
from higgsjet.processors.execution import batch_jobs, monitor
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.execution.settings import ClusterSettings

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def mock_slurm(tmp_path, monkeypatch):
    install_mock_slurm(tmp_path, monkeypatch)
    monkeypatch.setattr(monitor, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(batch_jobs, "QUEUE_POLL_SECONDS", 0.5)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "300ms"}):
        yield


def create_executor(timeout_seconds=120, **extra_options):
    options = SLURM_CLUSTER_OPTIONS | extra_options
    settings = ClusterSettings(type="dask_jobqueue.SLURMCluster", options=options, workers=1, wait=timeout_seconds)
    return Executor(settings=settings)


def test_replaces_job_that_ends(tmp_path):
    with create_executor() as executor:
        (first_process_id,) = executor.map(os.getpid, [()])
        os.kill(first_process_id, signal.SIGKILL)
        (second_process_id,) = executor.map(os.getpid, [()])
    assert list_submitted_jobs(tmp_path) == [first_process_id, second_process_id]


def test_fails_if_jobs_keep_dying_before_their_workers_connect(tmp_path):
    executor = create_executor(job_script_prologue=["exit 1"])
    with pytest.raises(UserError, match="3 jobs in a row ended"), executor:
        executor.require_shared_paths()
    assert len(list_submitted_jobs(tmp_path)) == 3


def test_queued_job_is_not_replaced_before_the_timeout(tmp_path):
    executor = create_executor(timeout_seconds=2, job_script_prologue=["exec -a dask sleep 60"])
    with pytest.raises(UserError, match=r"no worker for 2 s.*cluster\.wait"), executor:
        executor.require_shared_paths()
    assert len(list_submitted_jobs(tmp_path)) == 1


def test_replaces_htcondor_jobs_that_are_held_or_whose_workers_are_named_as_by_coffea_casa(tmp_path):
    """The first job never starts, and leaves `condor_q`. The second ends after a task, and stays in `condor_q`."""
    options = SLURM_CLUSTER_OPTIONS | {"disk": "1GB"}
    options["worker_extra_args"] = [*LOOPBACK_ARGUMENTS, "--name", "htcondor--$$.0--"]
    install_mock_htcondor(tmp_path)
    settings = ClusterSettings(type="dask_jobqueue.HTCondorCluster", options=options, workers=1, wait=120)
    with Executor(settings=settings) as executor:
        (first_process_id,) = executor.map(os.getpid, [()])
        os.kill(first_process_id, signal.SIGKILL)
        (second_process_id,) = executor.map(os.getpid, [()])
    assert list_submitted_jobs(tmp_path)[1:] == [first_process_id, second_process_id]
