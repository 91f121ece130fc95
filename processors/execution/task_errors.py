"""Classifying the exceptions of a task that opens a file and processes it.

Opening and processing can raise the same types of exception. So the processor's exceptions are marked with a type of
their own, which is then looked up in the chain of causes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from higgsjet.errors import UnreadableFileError, UserError, format_error_line
from higgsjet.processors.io.open_file import call_with_retries, describe_read_error, is_raised_by_uproot

T = TypeVar("T")


class ProcessorError(RuntimeError):
    """A failure after the file was opened. Its `__cause__` is the original exception."""


@contextmanager
def mark_processor_errors(path: str) -> Iterator[None]:
    """Raise any exception of the block, which processes the open file `path`, as the cause of a `ProcessorError`."""
    try:
        yield
    except Exception as error:
        raise ProcessorError(f"failed to process {path}") from error


def _find_in_chain(error: BaseException | None, error_class: type[BaseException]) -> BaseException | None:
    """Return the first `error_class` among `error` and the exceptions that led to it."""
    while error is not None and not isinstance(error, error_class):
        error = error.__cause__ or error.__context__
    return error


def _translate_error(error: Exception, path: str) -> Exception | None:
    """Return a one-line exception that names `path`, or None if `error` is a bug, which needs its traceback."""
    memory_error = _find_in_chain(error, MemoryError)
    if memory_error is not None:  # it says nothing about the file, which must not be skipped because of it
        return MemoryError(f"while processing {path}: {format_error_line(memory_error)}")
    processor_error = _find_in_chain(error, ProcessorError)
    if processor_error is None:
        return UnreadableFileError(path, describe_read_error(error, path))
    cause = processor_error.__cause__
    if isinstance(cause, UnreadableFileError):
        return UnreadableFileError(path, cause.reason, cause.is_permanent)
    if isinstance(cause, OSError) and is_raised_by_uproot(cause):
        return UnreadableFileError(path, describe_read_error(cause, path))
    if isinstance(cause, UserError | OSError):
        return UserError(f"while processing {path}: {cause}")
    return None


def _call_and_translate_errors(path: str, task: Callable[[], T]) -> T:
    try:
        return task()
    except Exception as error:
        translated_error = _translate_error(error, path)
        if translated_error is None:
            raise
    # Outside the handler, since Dask cannot send back the exceptions of uproot's codecs, even as a `__context__`.
    raise translated_error


def call_with_file_errors(path: str, task: Callable[[], T]) -> T:
    """Return the result of `task`, which opens and processes `path`. A failed read of a URL is retried.

    Raise an `UnreadableFileError` if the file is at fault, a `MemoryError` if memory ran out, and a `UserError` for
    any other expected failure.
    """
    return call_with_retries(path, partial(_call_and_translate_errors, path, task))
