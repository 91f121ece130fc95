"""File staging for workers that share no disk with the calling process.

A task is sent with the files of the output directory that it refers to. It runs in a temporary directory, and the files
that it writes there are sent back with its result. Paths are translated during pickling, so no task's code depends on
where it runs.
"""

import io
import pickle
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import cloudpickle

from higgsjet.files import write_atomically
from higgsjet.fingerprint import compute_digest
from higgsjet.processors.execution.worker_checks import report_unpickling_errors
from higgsjet.processors.user_code.pickling import pickle_user_modules_by_value

MAX_TASK_FILE_BYTES = 200 * 2**20
"""A task that refers to more data in the output directory runs in the calling process."""
OUTPUT_ROOT = "output"
INPUT_ROOT = "input"

FileContents = dict[str, bytes]
"""The content of each file, by its relative path."""
PathReference = tuple[str, str, bool]
"""`OUTPUT_ROOT` or `INPUT_ROOT`, the path relative to that root, and whether the value was a `Path` or a string."""


class TaskPayload(NamedTuple):
    """A pickled task or result, with its files of the output directory."""

    pickled_value: bytes
    files: FileContents


class _PathPickler(cloudpickle.Pickler):
    """A pickler that replaces `input_paths`, and paths in `output_directory`, by references."""

    def __init__(self, file: io.BytesIO, output_directory: Path, input_paths: Iterable[str]) -> None:
        super().__init__(file)
        self.output_directory = str(output_directory)
        self.input_paths = set(input_paths)
        self.referenced_outputs: set[str] = set()

    def persistent_id(self, value: object) -> PathReference | None:
        if not isinstance(value, str | Path):
            return None
        path = str(value)
        if not path.startswith("/"):
            return None
        if path in self.input_paths:
            return INPUT_ROOT, path.removeprefix("/"), isinstance(value, Path)
        if not f"{path}/".startswith(f"{self.output_directory}/"):
            return None
        relative_path = path[len(self.output_directory) + 1 :]
        self.referenced_outputs.add(relative_path)
        return OUTPUT_ROOT, relative_path, isinstance(value, Path)


class _PathUnpickler(pickle.Unpickler):
    """An unpickler that resolves references in `roots`. It is only for tasks and results, which Dask pickles anyway."""

    def __init__(self, pickled_value: bytes, roots: Mapping[str, Path]) -> None:
        super().__init__(io.BytesIO(pickled_value))
        self.roots = roots

    def persistent_load(self, reference: PathReference) -> Path | str:
        root, relative_path, is_path_object = reference
        path = self.roots[root] / relative_path
        return path if is_path_object else str(path)


def _pickle_value(value: object, output_directory: Path, input_paths: Iterable[str] = ()) -> tuple[bytes, set[str]]:
    """Return the pickle of `value`, and the relative paths in `output_directory` that it refers to."""
    file = io.BytesIO()
    pickler = _PathPickler(file, output_directory, input_paths)
    pickler.dump(value)
    return file.getvalue(), pickler.referenced_outputs


def _write_files(directory: Path, files: FileContents) -> None:
    for name, content in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)


def _read_changed_files(directory: Path, original_files: FileContents) -> FileContents:
    """Return the files in `directory` that `original_files` lacks, or has with another content."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    contents = ((str(path.relative_to(directory)), path.read_bytes()) for path in paths)
    return {name: content for name, content in contents if content != original_files.get(name)}


class StagedFunction(NamedTuple):
    """A function that is pickled once for all its calls."""

    key: str
    """Unique, so that a worker never uses what it has loaded for another function."""
    pickled_value: bytes
    referenced_outputs: set[str]


@lru_cache(maxsize=1)
def _load_function(pickled_function: bytes, task_directory: Path, input_directory: Path) -> Callable[..., Any]:
    """Return the function, unpickled once on each worker, so that a processor keeps what it has loaded."""
    return _PathUnpickler(pickled_function, {OUTPUT_ROOT: task_directory, INPUT_ROOT: input_directory}).load()


def run_staged_task(
    payload: TaskPayload, function_key: str, inputs_key: str, pickled_function: bytes, input_files: FileContents
) -> TaskPayload:
    """Call a function with the arguments in `payload` on the current worker. Return its result and changed files.

    `input_files` stay in the worker's directory, so that a network or a correction is loaded once.
    """
    from distributed import get_worker

    input_directory = Path(get_worker().local_directory, f"higgsjet-{inputs_key}")
    missing_inputs = {name: content for name, content in input_files.items() if not (input_directory / name).exists()}
    _write_files(input_directory, missing_inputs)
    task_directory = input_directory.with_name(f"higgsjet-{function_key}-{threading.get_ident()}")
    task_directory.mkdir()
    try:
        _write_files(task_directory, payload.files)
        roots = {OUTPUT_ROOT: task_directory, INPUT_ROOT: input_directory}
        with report_unpickling_errors():
            function = _load_function(pickled_function, task_directory, input_directory)
            arguments = _PathUnpickler(payload.pickled_value, roots).load()
        result = function(*arguments)
        pickled_result, _ = _pickle_value(result, task_directory)
        return TaskPayload(pickled_result, _read_changed_files(task_directory, payload.files))
    finally:
        shutil.rmtree(task_directory)


class FileStager:
    """The calling process's side of file staging. `input_paths` are files that many tasks read, such as networks."""

    def __init__(self, output_directory: Path, input_paths: Iterable[str]) -> None:
        self.output_directory = output_directory.absolute()
        self.input_paths = sorted(input_paths)
        self.input_files = {path.removeprefix("/"): Path(path).read_bytes() for path in self.input_paths}
        file_stats = {path: Path(path).stat() for path in self.input_paths}
        self.inputs_key = compute_digest([(path, stat.st_mtime_ns, stat.st_size) for path, stat in file_stats.items()])

    def _pickle_with_references(self, value: object) -> tuple[bytes, set[str]]:
        with pickle_user_modules_by_value():
            return _pickle_value(value, self.output_directory, self.input_paths)

    def pack_function(self, function: Callable[..., Any]) -> StagedFunction:
        return StagedFunction(uuid4().hex, *self._pickle_with_references(function))

    def pack_call(self, function: StagedFunction, arguments: tuple[Any, ...]) -> TaskPayload | None:
        """Return `arguments` with their files and those of `function`, or None if they exceed `MAX_TASK_FILE_BYTES`."""
        pickled_arguments, names = self._pickle_with_references(arguments)
        names |= function.referenced_outputs
        all_paths = ((name, self.output_directory / name) for name in names)
        paths = {name: path for name, path in all_paths if path.is_file()}
        if sum(path.stat().st_size for path in paths.values()) > MAX_TASK_FILE_BYTES:
            return None
        return TaskPayload(pickled_arguments, {name: path.read_bytes() for name, path in paths.items()})

    def unpack_result(self, payload: TaskPayload) -> Any:
        """Write a task's changed files into the output directory, and return its result."""
        _write_files(self.output_directory, payload.files)
        return _PathUnpickler(payload.pickled_value, {OUTPUT_ROOT: self.output_directory}).load()
