"""Asking Slurm or HTCondor which of the user's jobs are queued or running."""

import re
import subprocess
from typing import Any

SQUEUE_COMMAND = ("squeue", "--me", "--all", "--noheader", "--format=%i")
# Not removed, completed or held, except for the hold while a job's input files are spooled.
ACTIVE_CONDOR_JOBS = "JobStatus < 3 || JobStatus > 5 || (JobStatus == 5 && HoldReasonCode == 16)"
CONDOR_Q_COMMAND = ("condor_q", "-constraint", ACTIVE_CONDOR_JOBS, "-af:j", "Owner")


def _choose_queue_command(job: Any) -> tuple[str, ...] | None:
    """Return the command that lists the queue of a job of dask-jobqueue, or None if that queue is not known."""
    submit_command = getattr(job, "submit_command", None) or ""
    if submit_command == "sbatch":
        return None if re.search(r" (-M|--cluster)", job.job_header) else SQUEUE_COMMAND
    if submit_command.split() not in (["condor_submit"], ["condor_submit", "-spool"]):
        return None
    # A site's subclass may submit to a remote schedd in its own way.
    is_standard = all(method.__module__.startswith("dask_jobqueue") for method in (job.start, job._submit_job))
    return CONDOR_Q_COMMAND if is_standard else None


def list_active_jobs(job: Any, timeout_seconds: float) -> set[str] | None:
    """Return the IDs of the queued and running jobs in the queue of `job`, or None if they can't be determined."""
    command = _choose_queue_command(job)
    if command is None:
        return None
    try:
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=timeout_seconds).stdout
    except (OSError, subprocess.SubprocessError):  # a busy controller does not imply that the jobs have ended
        return None
    return set(re.findall(r"^ *(\d+(?:\.\d+)?)", output, re.MULTILINE))
