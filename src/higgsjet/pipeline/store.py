"""A run's output directory: the lock, the manifest of each task, and the removal of stale outputs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from higgsjet.errors import UserError
from higgsjet.files import PARTIAL_FILE_PATTERN, check_format, write_text
from higgsjet.pipeline.file_index import FileIndex

MANIFEST_FORMAT = 1
SAMPLES_OWNER = "samples"
"""The owner, and the directory, of simulated and converted events. They are shared by all tasks."""
METADATA_OWNER = "inputs"
"""The owner, and the directory under `manifests`, of the input files' cached metadata."""
METADATA_FILE_NAME = "files.json"
PERSISTENT_DIRECTORIES = ("models", SAMPLES_OWNER)
"""Files in these take long to make, so they are deleted only by being replaced."""


class Manifest(BaseModel):
    """The record of one finished task."""

    format: int = MANIFEST_FORMAT
    key: str | None = None
    """The hash of the task's settings, inputs and code."""
    inputs: list[str] | None = None
    """The names of the tasks that it was computed from."""
    seed: int | None = None
    versions: dict[str, str] = {}
    outputs: dict[str, int]
    """The size of each file, by its path in the output directory."""
    details: Any = None
    """The task's return value."""


class ArtifactStore:
    """The files of a run, each with the task that owns it. Nothing is written outside `lock_directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.metadata_directory = self.directory / "manifests" / METADATA_OWNER
        self._load_state()

    def _load_state(self) -> None:
        self.index = FileIndex(self.directory)
        self.manifests: dict[str, Manifest] = {}
        for path in self.directory.glob("manifests/**/*.json"):
            if path.parent != self.metadata_directory:
                with suppress(ValidationError):  # the task of a damaged manifest runs again
                    self._load_manifest(path)

    def _load_manifest(self, path: Path) -> None:
        manifest = Manifest.model_validate_json(path.read_bytes())
        check_format(path, manifest.format, MANIFEST_FORMAT)
        manifest_name = self.index.get_name(path)
        task_name = manifest_name.removeprefix("manifests/").removesuffix(".json")
        self.manifests[task_name] = manifest
        sample_sizes = {name: size for name, size in manifest.outputs.items() if name.startswith(f"{SAMPLES_OWNER}/")}
        self.index.import_entries(SAMPLES_OWNER, sample_sizes)
        self.index.import_entries(task_name, {manifest_name: path.stat().st_size, **manifest.outputs})

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Give the block exclusive access. Raise `UserError` if another run has it, or if a file was edited."""
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.directory / ".higgsjet-lock", timeout=0).acquire()
        except Timeout:
            raise UserError(f"another run is writing to {self.directory}") from None
        with lock:
            self._load_state()
            self.index.check_writable(self.index.entries)
            self._remove_partial_files()
            try:
                yield
            finally:
                self.index.save_entries()

    def _remove_partial_files(self) -> None:
        """Delete the temporary files of atomic writes that a killed process has left."""
        for directory_name in {"", *(name.rpartition("/")[0] for name in self.index.entries)}:
            for path in (self.directory / directory_name).glob(".partial-*"):
                if PARTIAL_FILE_PATTERN.fullmatch(path.name):
                    path.unlink(missing_ok=True)

    def verify_outputs(self, manifest: Manifest) -> bool:
        """Return whether all files of `manifest` are intact. Each damaged one is deleted."""

        def has_recorded_size(path: Path) -> bool:
            return path.stat().st_size == manifest.outputs[self.index.get_name(path)]

        changed_names = [name for name in manifest.outputs if not self.index.is_unchanged(name)]
        validities = [self.index.verify_file(self.directory / name, has_recorded_size) for name in changed_names]
        return all(validities)

    def save_manifest(self, task_name: str, manifest: Manifest) -> None:
        """Mark a task as finished, and delete those of its files that `manifest` does not list."""
        self.index.remove_files(name for name in self.index.list_files(task_name) if name not in manifest.outputs)
        self.index.record_checksums(
            self.directory / name for name in manifest.outputs if not self.index.get_checksum(name)
        )
        path = self.directory / _get_manifest_name(task_name)
        self.index.reserve_paths(task_name, {path: ()})
        write_text(path, manifest.model_dump_json(indent=1))
        self.index.record_checksums([path])
        self.manifests[task_name] = manifest

    def remove_manifest(self, task_name: str) -> None:
        """Mark a task as unfinished."""
        self.manifests.pop(task_name, None)
        self.index.remove_files([_get_manifest_name(task_name)])

    def discard_outputs(self, task_name: str, keep_files: bool = False) -> None:
        """Delete a task's manifest and then its files, unless it owns a file in `PERSISTENT_DIRECTORIES`."""
        names = self.index.list_files(task_name)
        if any(name.partition("/")[0] in PERSISTENT_DIRECTORIES for name in names):
            return
        self.remove_manifest(task_name)
        if not keep_files:
            self.index.remove_files(names)

    def discard_other_tasks(self, task_names: Collection[str]) -> None:
        """Discard the outputs of every task that is not in `task_names`."""
        owners = {entry.stage for entry in self.index.entries.values()}
        for owner in owners - {*task_names, METADATA_OWNER}:
            self.discard_outputs(owner)

    def read_metadata(self) -> bytes:
        """Return the cached metadata of the input files, which is empty if there is none."""
        path = self.metadata_directory / METADATA_FILE_NAME
        return path.read_bytes() if path.is_file() else b""

    def save_metadata(self, content: str) -> None:
        """Replace the cached metadata of the input files."""
        path = self.metadata_directory / METADATA_FILE_NAME
        self.index.remove_files(self.index.list_files(METADATA_OWNER))
        self.index.reserve_paths(METADATA_OWNER, {path: ()})
        write_text(path, content)


def _get_manifest_name(task_name: str) -> str:
    return f"manifests/{task_name}.json"
