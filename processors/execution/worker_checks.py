"""Checks that a remote worker has this code, and access to the output directory and the input files."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import cloudpickle

from higgsjet.errors import UserError, format_error_line
from higgsjet.fingerprint import compute_code_version

if TYPE_CHECKING:
    from distributed import Client

# Every package but `report`, which only the calling process runs. Each is named, since `**` follows no symbolic link.
WORKER_PACKAGES = (
    "analysis",
    "commands",
    "config",
    "fits",
    "models",
    "pipeline",
    "presets",
    "processors",
    "simulation",
)
WORKER_CODE = ("*.py", "simulation/*.tcl", *(f"{package}/**/*.py" for package in WORKER_PACKAGES))
"""Glob patterns of the files that must be identical on the workers and in the calling process."""
VERSION_MISMATCH = "doesn't have this version of higgsjet"

T = TypeVar("T")


class PathNotAccessibleError(UserError):
    """A worker has no access to a file or directory of the calling process."""


class WorkersKilledError(UserError):
    """Dask gave up on a task because every worker that ran it died."""


class WorkerRequirements(NamedTuple):
    code_version: str
    output_directory: str | None = None
    input_paths: tuple[str, ...] = ()


_MET_REQUIREMENTS: set[WorkerRequirements] = set()
"""Those that the current worker has met. A failure is not cached, since a missing file may be copied there later."""


def build_requirements(output_directory: Path | None = None, input_paths: Iterable[str] = ()) -> WorkerRequirements:
    """Return the requirements of workers that write to `output_directory` and read the local `input_paths`.

    Only one input of each directory is checked.
    """
    path_by_directory = {os.path.dirname(path): path for path in input_paths}  # noqa: PTH120
    return WorkerRequirements(
        compute_code_version(*WORKER_CODE),
        str(output_directory.absolute()) if output_directory else None,
        tuple(path_by_directory.values()),
    )


def _find_unmet_requirement(requirements: WorkerRequirements, probe_path: str | None = None) -> str | None:
    """Return the end of a sentence about what the current worker lacks, or None if it meets all `requirements`."""
    if compute_code_version(*WORKER_CODE) != requirements.code_version:
        return VERSION_MISMATCH
    directory = requirements.output_directory
    if directory and not os.access(probe_path or directory, os.F_OK):
        return f"can't see {directory}, unlike the earlier workers: set HIGGSJET_SHARED_DISK=0"
    for path in requirements.input_paths:
        if not os.access(path, os.R_OK):
            return f"can't see {path}: put it on a shared disk, or give its URL"
    return None


@contextmanager
def _create_probe_file(directory: str | None) -> Iterator[str | None]:
    """Yield the path of a new file in `directory`. A worker may have another directory under the same path."""
    if not directory:
        yield None
        return
    with NamedTemporaryFile(dir=directory, prefix=".probe-") as file:
        yield str(Path(file.name).resolve())


def check_workers(
    client: "Client", addresses: list[str], requirements: WorkerRequirements, timeout_seconds: float
) -> set[str]:
    """Return those of the workers' `addresses` that responded in time. Raise if one fails the `requirements`."""
    with _create_probe_file(requirements.output_directory) as probe_path:
        try:
            responses = client.run(
                _find_unmet_requirement,
                requirements,
                probe_path,
                workers=addresses,
                on_error="return",
                callback_timeout=timeout_seconds,
            )
        except TimeoutError:
            return set()
    for address, response in responses.items():
        if isinstance(response, str):
            error_class = UserError if response == VERSION_MISMATCH else PathNotAccessibleError
            raise error_class(f"worker {address} {response}")
        if response and not isinstance(response, OSError):  # an OSError only means that the worker has left
            raise UserError(f"worker {address} {VERSION_MISMATCH}: {format_error_line(response)}")
    return {address for address, response in responses.items() if response is None}


@contextmanager
def report_unpickling_errors() -> Iterator[None]:
    """Convert any failure of the block, which unpickles part of a task on a worker, into a `UserError`."""
    from distributed import get_worker

    try:
        yield
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {format_error_line(error)}"
        raise UserError(f"worker {get_worker().address} can't unpickle its task: {reason}") from None


def _run_pickled_task(pickled_task: bytes, *arguments: Any) -> Any:
    """Return the result of a task from `guard_task`, if the current worker meets its requirements."""
    from distributed import get_worker

    with report_unpickling_errors():
        requirements, function = cloudpickle.loads(pickled_task)
    if requirements and requirements not in _MET_REQUIREMENTS:
        unmet_requirement = _find_unmet_requirement(requirements)
        if unmet_requirement:
            raise UserError(f"worker {get_worker().address} {unmet_requirement}")
        _MET_REQUIREMENTS.add(requirements)
    return function(*arguments)


def guard_task(requirements: WorkerRequirements | None, function: Callable[..., T]) -> Callable[..., T]:
    """Return a task that checks its worker against `requirements`, unless they are None, and then calls `function`.

    This also covers a worker that joined after the last `check_workers`. A worker shuts down if it cannot unpickle a
    task, so the result is a closure that holds only bytes and strings, and refers to no object of this package.
    """
    pickled_task = cloudpickle.dumps((requirements, function))
    expected_version = requirements.code_version if requirements else None
    entry_point = f"{__name__}:{_run_pickled_task.__name__}"

    def run_guarded_task(*arguments: Any) -> Any:  # an annotation with T would refer to this module
        from distributed import get_worker

        try:
            compute_version = resolve_name("higgsjet.fingerprint:compute_code_version")
            is_same_version = expected_version is None or compute_version(*WORKER_CODE) == expected_version
        except (ImportError, AttributeError):
            is_same_version = False
        if not is_same_version:  # `UserError` may not exist there, so `check_workers` raises that in the client
            raise ImportError(f"worker {get_worker().address} {VERSION_MISMATCH}")
        return resolve_name(entry_point)(pickled_task, *arguments)

    return run_guarded_task
