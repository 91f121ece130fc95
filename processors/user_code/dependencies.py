"""Recording the files that a user's code reads, and checking later whether they have changed."""

import os
import re
import stat
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import higgsjet
from higgsjet.fingerprint import compute_checksum, compute_digest

FileDigests = dict[str, str | None]
"""The digest of each path's content, or None if the path does not exist."""

LIBRARY_PREFIXES = (sysconfig.get_path("stdlib") + "/", f"{Path(higgsjet.__file__).parent}/", "<frozen ", "/cvmfs/")
IGNORED_PATHS = re.compile(r"^/(proc|sys|etc)/|^/dev/(?!shm/)|__pycache__|\.(pyc|nbi|nbc)$")
IGNORED_READERS = (
    "importlib._bootstrap",
    "importlib.metadata",
    "linecache",
    "numba.",
    "coffea.nanoevents",
    "higgsjet.",
)
"""The modules whose reads are not the user's: imports, tracebacks, compilation and lazily read branches."""
TIMESTAMP_RESOLUTION_SECONDS = 2
MAX_PATH_LENGTH = 4096
MAX_INSPECTED_ITEMS = 32

_ACTIVE_RECORDER = ContextVar["FileRecorder | None"]("file recorder", default=None)


@cache
def is_user_file(path: str | None) -> bool:
    """Return whether `path` lies outside Python, the installed libraries and this package."""
    return bool(path and not re.search("(site|dist)-packages", path) and not path.startswith(LIBRARY_PREFIXES))


@lru_cache(maxsize=4096)
def _compute_cached_digest(path: str, file_stat: tuple[int, ...]) -> str:
    return compute_checksum(path)


def compute_path_digest(path: str) -> str | None:
    """Return the digest of a file's content or a directory's listing, or None for any other path."""
    try:
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            return compute_digest(
                sorted(os.fsencode(entry.name).hex() for entry in Path(path).iterdir() if entry.name != "__pycache__")
            )
        if not stat.S_ISREG(status.st_mode):
            return None
        if time.time() - status.st_ctime < TIMESTAMP_RESOLUTION_SECONDS:  # another edit could keep the timestamps
            return compute_checksum(path)
        return _compute_cached_digest(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except (OSError, ValueError):
        return None


def are_files_unchanged(*records: Mapping[str, str | None]) -> bool:
    """Return whether every path in `records` still has its recorded digest."""
    return all(compute_path_digest(path) == expected for record in records for path, expected in record.items())


def merge_file_digests(records: Iterable[Mapping[str, str | None]]) -> FileDigests:
    """Return the union of `records`, sorted by path. A path with conflicting digests gets one that no file has."""
    merged: FileDigests = {}
    for record in records:
        for path, value in record.items():
            merged[path] = value if merged.get(path, value) == value else compute_digest(merged[path], value)
    return dict(sorted(merged.items()))


def is_data_file(path: str) -> bool:
    """Return whether an arbitrary string names an existing file other than Python source."""
    return len(path) < MAX_PATH_LENGTH and not path.endswith(".py") and os.path.isfile(path)  # noqa: PTH113


class FileRecorder:
    """The files that were read within `record` blocks, each with its digest at the first read."""

    def __init__(self) -> None:
        self.digests: FileDigests = {}
        self.written_paths: set[str] = set()

    def add_path(self, path: str) -> None:
        """Record `path`, unless it belongs to a library or the recorded code has written it."""
        if path in self.digests or IGNORED_PATHS.search(path) or os.path.realpath(path) in self.written_paths:
            return
        if is_user_file(path) or path.startswith("/cvmfs/"):
            with suspend_recording():
                self.digests[path] = compute_path_digest(path)

    def add_written_path(self, path: str) -> None:
        """Exclude `path`: a log or a temporary file is an output, and would make every result stale."""
        self.written_paths.add(os.path.realpath(path))
        self.digests.pop(path, None)

    @contextmanager
    def record(self, inspect_arguments: bool) -> Iterator[None]:
        """Record the files that Python opens in this thread.

        A C library opens files without an audit event. With `inspect_arguments`, which slows Python code down, every
        path that the user's code passes to a function, gets from one or holds in a variable is recorded too.
        """
        _install_audit_hook()
        known_paths = set(self.digests)
        token = _ACTIVE_RECORDER.set(self)
        is_profiling = inspect_arguments and sys.getprofile() is None
        if is_profiling:
            sys.setprofile(self._inspect_frame)
        try:
            yield
        finally:
            if is_profiling:
                sys.setprofile(None)
            _ACTIVE_RECORDER.reset(token)
            for path in self.digests.keys() - known_paths:
                is_temporary = self.digests[path] is not None and not os.path.lexists(path)
                if is_temporary or os.path.realpath(path) in self.written_paths:
                    del self.digests[path]

    def _inspect_frame(self, frame: FrameType, event: str, result: Any) -> None:
        caller = frame.f_back
        if event[1] == "_" or caller is None:  # the events of C functions, such as c_call, have no arguments
            return
        is_user_frame = is_user_file(frame.f_code.co_filename)
        if not (is_user_frame or is_user_file(caller.f_code.co_filename)) or _is_ignored_reader(frame):
            return
        values = [result]
        if frame.f_code.co_name != "<module>" and (event == "call" or is_user_frame):
            values += frame.f_locals.values()
        is_existence_test = event == "call" and frame.f_code.co_name in ("exists", "isfile", "is_file")
        for path in _find_strings(values):
            if is_data_file(path) or (is_existence_test and not os.path.lexists(path)):
                self.add_path(path)
            elif os.path.lexists(f"{path}/saved_model.pb"):  # TensorFlow reads the whole directory in C++
                with suspend_recording():
                    for file in sorted(filter(Path.is_file, Path(path).rglob("*"))):
                        self.add_path(str(file))


def _find_strings(values: Iterable[Any]) -> Iterator[str]:
    """Yield the strings and paths in `values` and in its short containers, such as a decorator's `*args`."""
    for value in values:
        items = [value]
        if type(value) in (tuple, list, dict) and len(value) <= MAX_INSPECTED_ITEMS:
            items = list(value.values() if type(value) is dict else value)
        for item in items:
            if issubclass(type(item), str | Path):
                with suppress(AttributeError):  # a Path that is still being constructed
                    yield str(item)


@contextmanager
def suspend_recording() -> Iterator[None]:
    """Leave the files that the block opens out of the active recorder."""
    token = _ACTIVE_RECORDER.set(None)
    try:
        yield
    finally:
        _ACTIVE_RECORDER.reset(token)


def _is_ignored_reader(frame: FrameType | None) -> bool:
    """Return whether one of `IGNORED_READERS` is on the stack between `frame` and the user's code."""
    while frame is not None:
        filename = frame.f_code.co_filename
        module_name = str(frame.f_globals.get("__name__"))
        if (is_user_file(filename) and filename != "<string>") or module_name.endswith(".user_code.callables"):
            return False
        if module_name.startswith(IGNORED_READERS):
            return True
        frame = frame.f_back
    return False


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir"):
        return
    recorder = _ACTIVE_RECORDER.get()
    if recorder is None or isinstance(arguments[0], int) or _is_ignored_reader(sys._getframe(1)):
        return
    path = os.fsdecode(arguments[0] or ".")
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
        recorder.add_written_path(path)
    else:
        recorder.add_path(path)


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)
