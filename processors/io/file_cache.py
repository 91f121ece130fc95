"""Keeping files open between uses, so that a process parses each tree once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

MAX_OPEN_FILES = 100
"""Each holds a file descriptor, of which macOS allows a process 256 by default."""

FileT = TypeVar("FileT")


class _Entry(NamedTuple, Generic[FileT]):
    file: FileT
    exit_stack: ExitStack
    memory_bytes: int


class OpenFileCache(Generic[FileT]):
    """Open files that are not in use: the one that was used last, and the first ones that fit into `max_bytes`.

    A run reads its files in the same order twice, so evicting the least recently used file would miss every time.
    """

    def __init__(self, max_bytes: int, estimate_memory_bytes: Callable[[FileT], int]) -> None:
        self.max_bytes = max_bytes
        self.estimate_memory_bytes = estimate_memory_bytes
        self._entries: dict[Hashable, _Entry[FileT]] = {}
        self._lock = Lock()

    @contextmanager
    def borrow_file(self, key: Hashable, open_file: Callable[[], AbstractContextManager[FileT]]) -> Iterator[FileT]:
        """Yield the file under `key`, or else a newly opened one, for exclusive use. An exception closes it."""
        with self._lock:
            entry = self._entries.pop(key, None)
        with ExitStack() if entry is None else entry.exit_stack as exit_stack:
            file = exit_stack.enter_context(open_file()) if entry is None else entry.file
            yield file
            self._store_entry(key, _Entry(file, exit_stack.pop_all(), self.estimate_memory_bytes(file)))

    def _store_entry(self, key: Hashable, entry: _Entry[FileT]) -> None:
        with self._lock:
            evicted_entries = [self._entries.pop(key)] if key in self._entries else []
            total_bytes = sum(other.memory_bytes for other in self._entries.values())
            while total_bytes > self.max_bytes or len(self._entries) >= MAX_OPEN_FILES:
                evicted_entries.append(self._entries.popitem()[1])
                total_bytes -= evicted_entries[-1].memory_bytes
            self._entries[key] = entry
        for evicted_entry in evicted_entries:
            evicted_entry.exit_stack.close()

    def close(self) -> None:
        """Close all files that are not in use."""
        while self._entries:
            self._entries.popitem()[1].exit_stack.close()
