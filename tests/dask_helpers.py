"""Helpers for tests that start Dask schedulers and workers, all on the loopback interface."""

import os
import time

from higgsjet.processors.execution.executor import LOOPBACK_OPTIONS

THREAD_CLUSTER_OPTIONS = LOOPBACK_OPTIONS | {
    "processes": False,
    "protocol": "tcp",
    "scheduler_kwargs": {"dashboard": False},
}
"""The options of a `LocalCluster` whose workers are threads of the test's process."""
LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
SLURM_CLUSTER_OPTIONS = {
    "cores": 1,
    "memory": "4GB",
    "nanny": False,
    "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False},
    "worker_extra_args": LOOPBACK_ARGUMENTS,
}
MOCK_SLURM_COMMANDS = {
    "sbatch": """
        cd "${0%/*}"
        script=$(mktemp -p . --suffix .job)
        sed "s|^/|exec /|" "$1" >$script
        bash $script >/dev/null 2>&1 &
        echo $! >>submitted
        echo Submitted batch job $!
    """,
    "scancel": 'grep -qs dask /proc/$1/cmdline && kill -9 "$1"',
    "squeue": 'for job in $(cat "${0%/*}/submitted"); do grep -qs . /proc/$job/cmdline && echo $job; done; true',
}
MOCK_HTCONDOR_COMMANDS = {
    "condor_submit": r"""
        cd "${0%/*}"
        command=$(sed -n "s/^Arguments = \"-c '\(.*\)'\"$/\1/p" "$1")
        [ -e submitted ] || command=true
        bash -c "exec $command" >/dev/null 2>&1 &
        echo $! >>submitted
        echo 1 job submitted to cluster $!.
    """,
    "condor_rm": 'grep -qs dask /proc/${1%.0}/cmdline && kill -9 "${1%.0}"',
    "condor_q": 'tail -n +2 "${0%/*}/submitted" | sed "s/$/.0 owner/"',
}
"""The first job does nothing, and `condor_q` lists all others."""


def _write_scripts(directory, scripts):
    for name, script in scripts.items():
        (directory / name).write_text(f"#!/bin/bash\n{script}\n")
        (directory / name).chmod(0o755)


def install_mock_htcondor(directory):
    """Put mocks of HTCondor's commands into `directory`, which must be on the PATH."""
    _write_scripts(directory, MOCK_HTCONDOR_COMMANDS)


def install_mock_slurm(directory, monkeypatch):
    """Put mocks of Slurm's commands into `directory` and on the PATH. A job's ID is its process ID."""
    _write_scripts(directory, MOCK_SLURM_COMMANDS)
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")


def list_submitted_jobs(directory):
    """Return the IDs of the jobs that the mock `sbatch` in `directory` has started."""
    return [int(job_id) for job_id in (directory / "submitted").read_text().split()]


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.02)
