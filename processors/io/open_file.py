"""Opening an event file or URL, with retries, and describing why that failed."""

import hashlib
import os
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import awkward as ak
import fsspec
import numpy as np
import uproot

from higgsjet.errors import UnreadableFileError, UserError, format_error_line
from higgsjet.processors.io.file_cache import OpenFileCache
from higgsjet.processors.io.file_lists import is_url
from higgsjet.processors.io.filesets import TREE_NAMES
from higgsjet.processors.io.lazy_tree import build_custom_classes
from higgsjet.processors.io.local_source import LocalFileSource
from higgsjet.processors.io.modification_stamps import get_modification_stamp
from higgsjet.processors.io.readers import DataFrameReader, NpzReader, ParquetReader, SplitTreeReader, TreeReader
from higgsjet.processors.layouts import apply_translation
from higgsjet.processors.layouts.base import EventReader

RETRY_DELAYS_SECONDS = (1, 4, 15)
"""The delay before each further attempt to read a URL."""
NO_SUCH_FILE = "No such file"
READERS_BY_SUFFIX: dict[str, Callable[[IO[bytes]], EventReader]] = {
    ".parquet": ParquetReader,
    ".pq": ParquetReader,
    ".h5": DataFrameReader,
    ".hdf5": DataFrameReader,
    ".npz": NpzReader,
}
"""A file with any other suffix is read as ROOT."""
HASHED_BYTES_PER_END = 2**20
"""A file of a format without UUIDs is identified by a hash of its start and its end."""
MAX_CACHED_BYTES = 200_000_000
"""The memory for the open files of a run. One of CMS's takes 2 to 10 MB."""
MAX_QUOTED_CHARACTERS = 80

T = TypeVar("T")


class OpenFile(NamedTuple):
    events: EventReader
    """The events, with NanoAOD's branch names."""
    uuid: str
    size: int
    """In bytes."""
    nanoaod: Any = None
    """The uproot file, if `events` is its tree `Events` without a translation."""


def _get_suffix(path: str) -> str:
    return Path(urlsplit(path).path if is_url(path) else path).suffix.lower()


def _wrap_root_file(root_file: Any) -> OpenFile:
    """Return the events of an open uproot file. Raise a `UserError` if it is truncated or has no known tree."""
    size = root_file.file.source.num_bytes
    expected_size = root_file.file.fEND
    if expected_size > size:
        raise UserError(f"it is cut short, at {size} of {expected_size} bytes")
    tree_name = next((name for name in TREE_NAMES if hasattr(root_file.get(name), "num_entries")), None)
    if tree_name is None:
        raise UserError("it has no tree 'Events', nor that of Delphes or JetClass")
    reader_class = SplitTreeReader if tree_name == "Delphes" else TreeReader
    reader = reader_class(root_file[tree_name])
    events = apply_translation(reader)
    is_nanoaod = tree_name == "Events" and events is reader
    return OpenFile(events, root_file.file.fUUID.hex(), size, root_file if is_nanoaod else None)


@contextmanager
def _open_non_root_file(stream: IO[bytes], suffix: str) -> Iterator[OpenFile]:
    first_bytes = stream.read(HASHED_BYTES_PER_END)
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(size - HASHED_BYTES_PER_END, 0))
    uuid = hashlib.blake2b(first_bytes + stream.read(), digest_size=16).hexdigest()
    with closing(READERS_BY_SUFFIX[suffix](stream)) as reader:
        yield OpenFile(apply_translation(reader), uuid, size)


@contextmanager
def _open_root_file(path: str) -> Iterator[OpenFile]:
    handler = None if is_url(path) else LocalFileSource
    # As a key, a path may contain a colon. An uproot file is part of a reference cycle, so an array cache would live
    # until a full garbage collection.
    with uproot.open({path: None}, handler=handler, array_cache=None, custom_classes=build_custom_classes()) as file:
        yield _wrap_root_file(file)


def _estimate_memory_bytes(file: OpenFile) -> int:
    return file.events.estimate_memory_bytes()


def _build_cache_key(path: str) -> Hashable | None:
    """Return a value that changes with the file, or None if the file could change unnoticed."""
    if is_url(path):
        modification_stamp = get_modification_stamp(path)
        return None if modification_stamp is None else (path, modification_stamp)
    file_stat = Path(path).stat()
    return path, file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns


_ACTIVE_CACHE = ContextVar[OpenFileCache[OpenFile] | None]("open files", default=None)
_LAST_FILE_CACHE = OpenFileCache(0, _estimate_memory_bytes)


@contextmanager
def _activate_cache(cache: OpenFileCache[OpenFile]) -> Iterator[None]:
    token = _ACTIVE_CACHE.set(cache)
    try:
        yield
    finally:
        _ACTIVE_CACHE.reset(token)


@contextmanager
def keep_files_open() -> Iterator[None]:
    """Keep the ROOT files that the block opens, as far as `MAX_CACHED_BYTES` allows, open until it ends."""
    with closing(OpenFileCache(MAX_CACHED_BYTES, _estimate_memory_bytes)) as cache, _activate_cache(cache):
        yield


def keep_last_file_open() -> AbstractContextManager[None]:
    """Keep the last ROOT file that the block opens for the next such block. A worker's tasks come in file order."""
    return _activate_cache(_ACTIVE_CACHE.get() or _LAST_FILE_CACHE)


@contextmanager
def open_event_file(path: str) -> Iterator[OpenFile]:
    """Open a local file or a URL in any supported format."""
    suffix = _get_suffix(path)
    if suffix in READERS_BY_SUFFIX:
        with (
            fsspec.open(path, expand=False) if is_url(path) else Path(path).open("rb") as stream,
            _open_non_root_file(stream, suffix) as file,
        ):
            yield file
        return
    cache = _ACTIVE_CACHE.get()
    key = None if cache is None else _build_cache_key(path)
    open_file = partial(_open_root_file, path)
    with open_file() if cache is None or key is None else cache.borrow_file(key, open_file) as file:
        yield file


def is_raised_by_uproot(error: BaseException) -> bool:
    """Return whether uproot is in the traceback. NanoEvents are lazy, so a read can fail wherever a branch is used."""
    return any("uproot" in Path(frame.filename).parts for frame in traceback.extract_tb(error.__traceback__))


def describe_read_error(error: BaseException, path: str = "") -> str:
    """Return the root cause of `error` in one line. fsspec reports any failure of a server as a missing file."""
    while not isinstance(error, UserError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, UnreadableFileError):
        return error.reason
    if isinstance(error, FileNotFoundError) or getattr(error, "status", None) == HTTPStatus.NOT_FOUND:
        return NO_SUCH_FILE
    message = format_error_line(error)
    if isinstance(error, UserError | ImportError) or type(error).__module__.startswith("aiohttp"):
        return message
    if isinstance(error, OSError) and "expected Chunk" not in message:  # uproot's OSError for a read past the end
        return error.strerror or message
    suffix = _get_suffix(path)
    format_name = suffix if suffix in READERS_BY_SUFFIX else "ROOT"
    return f"it is not a {format_name} file, or is damaged ({message[:MAX_QUOTED_CHARACTERS]})"


@contextmanager
def _convert_read_errors(path: str) -> Iterator[None]:
    """Raise any failure in the block but a `MemoryError` as an `UnreadableFileError` of `path`."""
    try:
        yield
    except MemoryError:  # it says nothing about the file, which must not be skipped because of it
        raise
    except Exception as error:
        is_permanent = isinstance(error, UserError | ImportError)
        raise UnreadableFileError(path, describe_read_error(error, path), is_permanent) from None


def read_chunk_columns(file: OpenFile, path: str, names: Iterable[str], start: int, stop: int) -> dict[str, ak.Array]:
    """Return the events from `start` up to `stop` of the branches `names`. A failure is an `UnreadableFileError`."""
    with _convert_read_errors(path):
        return file.events.read_columns(names, start, stop)


def read_chunk_entries(
    file: OpenFile, path: str, names: Iterable[str], start: int, stop: int, entries: np.ndarray
) -> dict[str, ak.Array]:
    """Return the events `start + entries` of the branches `names`, packed. A failure is an `UnreadableFileError`."""
    with _convert_read_errors(path):
        return file.events.read_entries(names, start, stop, entries)


def call_with_retries(path: str, read: Callable[[], T]) -> T:
    """Return the result of `read`. Retry after an `UnreadableFileError` if `path` is a URL that exists."""
    delays = RETRY_DELAYS_SECONDS if is_url(path) else ()
    for delay in delays:
        try:
            return read()
        except UnreadableFileError as error:
            if error.reason == NO_SUCH_FILE or error.is_permanent:
                raise
        time.sleep(delay)
    return read()


def read_file(path: str, read: Callable[[OpenFile], T]) -> T:
    """Return the result of `read` on the open file. Raise any failure but a `MemoryError` as `UnreadableFileError`."""

    def open_and_read() -> T:
        with _convert_read_errors(path), open_event_file(path) as file:
            return read(file)

    return call_with_retries(path, open_and_read)
