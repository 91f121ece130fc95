"""The record of the last run in an output directory: its config, and whether it was a trial."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from higgsjet.pipeline.store import METADATA_OWNER, ArtifactStore
from higgsjet.pipeline.task import Task, TaskContext
from higgsjet.results import Trial

RECORD_TASK = "config"
TRIAL_DIRECTORY = "trial"


@dataclass(frozen=True)
class RunRecord:
    config: str
    """The config as YAML. That of a trial has the trial's files and luminosities."""
    trial: Trial | None


def store_record(context: TaskContext, record: RunRecord) -> RunRecord:
    """Return `record`, which the task's manifest then stores."""
    return record


def declare_record_task(record: RunRecord) -> Task:
    return Task(RECORD_TASK, "simulate", store_record, record)


def read_record(store: ArtifactStore) -> RunRecord | None:
    """Return the record in `store`, or None if no run has started there since version 0.3.0."""
    manifest = store.manifests.get(RECORD_TASK)
    return TypeAdapter(RunRecord).validate_python(manifest.details) if manifest else None


def choose_trial_directory(output_directory: Path) -> Path:
    """Return `output_directory`, or its subdirectory `TRIAL_DIRECTORY` if it has any work of a full run."""
    store = ArtifactStore(output_directory)
    record = read_record(store)
    has_outputs = any(entry.stage != METADATA_OWNER for entry in store.index.entries.values())
    is_trial = record is not None and record.trial is not None
    return output_directory / TRIAL_DIRECTORY if has_outputs and not is_trial else output_directory
