"""An uproot source for local files. uproot's default passes every read through fsspec and a thread."""

import os
import queue
from pathlib import Path
from typing import Any, NamedTuple, Self

from uproot.source.chunk import Chunk, Source


class _DeferredRead(NamedTuple):
    """A future that reads when its result is requested, so that only the basket in use is in memory."""

    path: str
    start: int
    stop: int

    def result(self) -> bytes:
        descriptor = os.open(self.path, os.O_RDONLY)  # Python's file objects would double the time of a basket
        try:
            return os.pread(descriptor, self.stop - self.start, self.start)
        finally:
            os.close(descriptor)


class LocalFileSource(Source):
    """It holds no file descriptor, so any number of files can stay open. A path may contain `::` or `*`."""

    def __init__(self, file_path: str, **options: Any) -> None:
        super().__init__()
        self._file_path = file_path
        self._path = str(Path(file_path).absolute())
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._is_closed = True

    @property
    def closed(self) -> bool:
        return self._is_closed

    @property
    def num_bytes(self) -> int:
        return Path(self._path).stat().st_size

    def chunk(self, start: int, stop: int) -> Chunk:
        return Chunk(self, start, stop, _DeferredRead(self._path, start, stop))

    def chunks(self, ranges: list[tuple[int, int]], notifications: queue.Queue[Chunk]) -> list[Chunk]:
        chunks = [self.chunk(start, stop) for start, stop in ranges]
        for chunk in chunks:
            notifications.put(chunk)
        return chunks
