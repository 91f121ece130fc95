"""The exceptions that the command line prints without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_ERROR_LENGTH = 300
"""The number of characters of a third-party error that a message quotes."""


class UserError(Exception):
    """An invalid file, setting or argument. The message identifies it in one or two lines."""


class InsufficientEventsError(UserError):
    """There are too few simulated events for the search."""


class UnreadableFileError(UserError):
    """An input file is missing or damaged. `skip_bad_files` lets a run continue without it.

    `is_permanent` is true if a retry can't succeed.
    """

    def __init__(self, path: str, reason: str, is_permanent: bool = False) -> None:
        super().__init__(path, reason, is_permanent)  # pickling passes these arguments to the constructor
        self.path = path
        self.reason = reason
        self.is_permanent = is_permanent

    def __str__(self) -> str:
        return f"can't read {self.path}: {self.reason}"


@contextmanager
def convert_read_errors(path: object) -> Iterator[None]:
    """Raise an `OSError` of the block as a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"can't read {path}: {error.strerror or error}") from None


def format_error_line(error: BaseException | str) -> str:
    """Return the error of a library or program as one short line, or its type's name if it has no message."""
    return " ".join(str(error).split())[:MAX_ERROR_LENGTH] or type(error).__name__
