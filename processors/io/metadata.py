"""The metadata of input files, which is read and validated before any event is processed."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from higgsjet.errors import UnreadableFileError, UserError
from higgsjet.files import check_format
from higgsjet.fingerprint import compute_digest
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io.file_lists import is_url
from higgsjet.processors.io.modification_stamps import get_modification_stamp
from higgsjet.processors.io.normalisation import RunsMetadata
from higgsjet.processors.io.open_file import OpenFile, read_file
from higgsjet.processors.layouts import find_unusable_reason, get_layout
from higgsjet.processors.layouts.base import Layout
from higgsjet.processors.layouts.translation import PROBE_EVENT_COUNT, Translation
from higgsjet.progress import show_progress
from higgsjet.settings import suggest_name

READABLE_EVENT_FORMAT = 1
"""The newest version of higgsjet's own event files that can be read."""
MIN_BRANCH_NAME_SIMILARITY = 0.8

FileT = TypeVar("FileT", bound=Any)
"""Any file record with a `path` and an `identity`."""
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputFile:
    path: str
    uuid: str
    size: int
    """In bytes."""
    entries: int
    branches: frozenset[str]
    is_full_event: bool
    """False if the file has only the particles inside jets, or no particles."""
    generated: bool
    """Whether `simulate` or `convert` wrote the file, so that it has no detector simulation."""
    totals: RunsMetadata | None = None
    changed: str | None = None
    """The modification stamp from the file system."""
    is_nanoaod: bool = True
    """Whether it is a ROOT file with the tree `Events`, which coffea can open."""
    translation: str | None = None
    """The name of the file's `Translation`, if it has another program's layout."""
    classes: tuple[tuple[str, ...], ...] | None = None
    """For a set of labelled jets, the class names of each label value that occurs in it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "branches", _intern_branches(self.branches))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle a worker's result, which would otherwise keep its own copy of `branches`."""
        vars(self).update(state)
        self.__post_init__()

    @property
    def identity(self) -> str:
        """A key that copies of a file share. It includes the size, since ROOT keeps the UUID when it updates a file."""
        return f"{self.uuid}-{self.size}"

    @cached_property
    def version(self) -> str:
        """A key that changes whenever the file does, even in place."""
        return f"{self.uuid}-{compute_digest(self.size, self.entries, self.totals, self.changed)[:8]}"

    @property
    def is_simulated(self) -> bool:
        return bool(self.branches & {"genWeight", "GenPart_pt"})

    @property
    def cross_section(self) -> float | None:
        """The stored cross-section in pb."""
        return self.totals.cross_section if self.totals else None

    @property
    def layout(self) -> Layout:
        return get_layout(self.branches)

    @property
    def unusable_reason(self) -> str | None:
        """Why no analysis can use the file, or None if one can."""
        if self.translation and not self.layout.has_particles:
            return "its card wrote no particles: add ParticleFlowCandidate, or the three EFlow branches, to TreeWriter"
        return find_unusable_reason(self.branches)

    def require_branches(self, branches: Iterable[str], purpose: str, other_names: Iterable[str] = ()) -> None:
        """Raise if the file lacks one of `branches`. The error suggests a similar branch, or one of `other_names`."""
        for name in branches:
            if name not in self.branches:
                hint = suggest_name(name, [*sorted(self.branches), *other_names], MIN_BRANCH_NAME_SIMILARITY)
                raise UserError(f"{self.path} has no branch {name}, which {purpose} needs{hint}")


@lru_cache(maxsize=1024)
def _intern_branches(branches: frozenset[str]) -> frozenset[str]:
    """Return one shared object for equal sets, since all files of a data set have the same thousands of names."""
    return branches


def is_generated(root_file: Any) -> bool:
    """Return whether higgsjet wrote the open `root_file`. Raise if its format is newer than this version reads."""
    runs = root_file.get("Runs")
    if runs is None or "higgsjetFormat" not in runs.keys() or not runs.num_entries:  # noqa: SIM118
        return False
    check_format("it", int(max(runs["higgsjetFormat"].array())), READABLE_EVENT_FORMAT)
    return True


def _read_header(path: str, modification_stamp: str | None, file: OpenFile) -> InputFile:
    events = file.events
    branches = events.columns
    layout = get_layout(branches)
    create_record = partial(InputFile, path, file.uuid, file.size, events.entries, branches, changed=modification_stamp)
    if isinstance(events, Translation):
        return create_record(
            is_full_event=events.is_full_event and layout.has_particles,
            generated=False,
            is_nanoaod=False,
            translation=events.name,
            classes=events.list_classes(),
        )
    root_file = file.nanoaod
    runs = None if root_file is None else root_file.get("Runs")
    read_first_events = partial(events.read_columns, start=0, stop=PROBE_EVENT_COUNT)
    is_readable = events.entries > 0 and not find_unusable_reason(branches)
    return create_record(
        is_full_event=is_readable and layout.has_full_event(branches, read_first_events),
        generated=root_file is not None and is_generated(root_file),
        totals=RunsMetadata.from_tree(runs) if runs is not None and runs.num_entries else None,
        is_nanoaod=root_file is not None,
    )


def _resolve_path(name: str) -> str:
    return name if is_url(name) else str(Path(name).resolve())


def read_metadata(path: Path | str) -> InputFile:
    """Return the metadata of a file or URL, whether or not an analysis can use it."""
    resolved_path = _resolve_path(str(path))
    try:
        return read_file(resolved_path, partial(_read_header, resolved_path, get_modification_stamp(resolved_path)))
    except UnreadableFileError as error:
        raise UnreadableFileError(str(path), error.reason) from None


def check_file(path: Path | str) -> InputFile:
    """Return the metadata of a file or URL. Raise if it is unusable; one without events needs no branches."""
    file = read_metadata(path)
    reason = file.unusable_reason if file.entries else None
    if reason:
        raise UnreadableFileError(str(path), reason)
    return file


def deduplicate_files(files: Iterable[FileT]) -> list[FileT]:
    """Return `files` without repetitions and copies, whose events would count twice. Raise on a modified copy."""
    files_by_identity: dict[str, FileT] = {}
    for file in files:
        original = files_by_identity.get(file.identity)
        if original is None:
            files_by_identity[file.identity] = file
            continue
        if isinstance(file, InputFile) and replace(file, path=original.path, changed=original.changed) != original:
            raise UserError(f"{file.path} is a changed copy of {original.path}, with the same events: list only one")
        log.warning("%s is the same file as %s, and counts once", file.path, original.path)
    return list(files_by_identity.values())


def _try_check_file(path: str) -> InputFile | UnreadableFileError:
    try:
        return check_file(path)
    except UnreadableFileError as error:
        return error


def iter_metadata(paths: Sequence[str], executor: Executor | None = None) -> Iterator[InputFile | UnreadableFileError]:
    """Yield each file's metadata, or the reason why it is unusable, in order.

    One of CMS's files takes a second to open. So if the first file's time predicts a long wait, workers open the rest.
    """
    if not paths:
        return
    first_path, *other_paths = paths
    start_time = time.perf_counter()
    first_result = _try_check_file(first_path)
    estimated_seconds = (time.perf_counter() - start_time) * len(other_paths)
    yield first_result
    if executor is None or not other_paths or not executor.should_distribute_part(estimated_seconds):
        yield from map(_try_check_file, other_paths)
        return
    executor.require_shared_paths()
    arguments = [(path if is_url(path) else os.path.abspath(path),) for path in other_paths]  # noqa: PTH100
    with show_progress("open files", len(other_paths)) as progress_bar:
        results = executor.map_batches(_try_check_file, arguments, estimated_seconds, len(arguments))
        for path, result in zip(other_paths, results, strict=True):
            progress_bar.advance()
            # An error names the path as the user gave it.
            yield UnreadableFileError(path, result.reason) if isinstance(result, UnreadableFileError) else result


def check_files(paths: Iterable[Path | str], executor: Executor | None = None) -> list[InputFile]:
    """Return the metadata of each distinct file. Raise at the first file that is unusable."""
    files = []
    for result in iter_metadata([str(path) for path in paths], executor):
        if isinstance(result, UnreadableFileError):
            raise result
        files.append(result)
    return deduplicate_files(files)
