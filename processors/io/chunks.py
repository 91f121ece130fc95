"""Splitting files into chunks that fit into a worker's memory, and grouping chunks into tasks."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.layouts import get_layout

MAX_NON_NANOAOD_CHUNK_EVENTS = 100_000
"""The limit of the default chunk size for a format such as Parquet, where a user's function is given every column."""
FULL_EVENTS_PER_SECOND = 2000
JET_PARTICLE_EVENTS_PER_SECOND = 10_000
STORED_JET_EVENTS_PER_SECOND = 500_000


@dataclass(frozen=True)
class ChunkSpec:
    """A range of entries of one file, with what a task needs to know about that file."""

    sample: str
    path: str
    uuid: str
    """The UUID that the file had when it was validated."""
    start: int
    stop: int
    shard_name: str
    """Derived from the file's version and the entry range, so that a chunk that runs twice leaves one file."""
    estimated_seconds: float
    branches: tuple[str, ...]
    """The branches to read for all events."""
    # These three are copied from the `InputFile`.
    is_full_event: bool
    generated: bool
    is_nanoaod: bool = True
    deferred_branches: tuple[str, ...] = ()
    """The branches to read only for the events that pass the preselection."""
    stored_branches: tuple[str, ...] = ()
    """The branches that the shard keeps."""

    def __len__(self) -> int:
        return self.stop - self.start


def split_into_chunks(
    sample: str,
    files: Sequence[InputFile],
    chunk_size: int | None,
    list_branches: Callable[[InputFile], Collection[str]],
    keep_empty_files: bool = False,
) -> list[ChunkSpec]:
    """Return the chunks of `files`. Without a `chunk_size`, each is about one second of work.

    With `keep_empty_files`, a file without events gets one empty chunk.
    """
    chunks = []
    for file in files:
        branches = tuple(sorted(file.branches.intersection(list_branches(file))))
        file_version = file.version
        events_per_second = estimate_events_per_second(branches, file.is_full_event)
        if not file.is_nanoaod:
            events_per_second = min(events_per_second, MAX_NON_NANOAOD_CHUNK_EVENTS)
        events_per_chunk = chunk_size or events_per_second
        for start in range(0, max(file.entries, int(keep_empty_files)), events_per_chunk):
            stop = min(start + events_per_chunk, file.entries)
            chunk = ChunkSpec(
                sample=sample,
                path=file.path,
                uuid=file.uuid,
                start=start,
                stop=stop,
                shard_name=f"{file_version}-{start}-{stop}.parquet",
                estimated_seconds=(stop - start) / events_per_second,
                branches=branches,
                is_full_event=file.is_full_event,
                generated=file.generated,
                is_nanoaod=file.is_nanoaod,
            )
            chunks.append(chunk)
    return chunks


def estimate_events_per_second(branches: Collection[str], is_full_event: bool) -> int:
    """Return a rough selection rate."""
    if get_layout(branches).has_particles:
        return FULL_EVENTS_PER_SECOND if is_full_event else JET_PARTICLE_EVENTS_PER_SECOND
    return STORED_JET_EVENTS_PER_SECOND


def group_chunks(chunks: Iterable[ChunkSpec], target_seconds: float) -> list[list[ChunkSpec]]:
    """Return groups of consecutive chunks of one file, each ending once it has `target_seconds` of work.

    A task opens its file once, and opening one of CMS's files takes as long as processing a chunk.
    """
    groups: list[list[ChunkSpec]] = []
    group_key = None
    group_seconds = 0.0
    for chunk in chunks:
        if group_seconds >= target_seconds or (chunk.sample, chunk.path) != group_key:
            groups.append([])
            group_key = (chunk.sample, chunk.path)
            group_seconds = 0.0
        groups[-1].append(chunk)
        group_seconds += chunk.estimated_seconds
    return groups
