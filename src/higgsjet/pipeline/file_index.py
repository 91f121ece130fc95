"""The index of the files that runs wrote into an output directory. No other file there is replaced or deleted."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from higgsjet.files import write_text
from higgsjet.fingerprint import compute_checksum
from higgsjet.outputs import build_edited_file_error, build_foreign_file_error

INDEX_FILE_NAME = ".higgsjet-files"
CACHE_DIRECTORIES = ("manifests", "repeats", "ridge-control", "robustness", "samples", "scores", "templates", "tensors")
EDITABLE_CACHE_FILES = ("templates/setup.json",)


class FileStat(NamedTuple):
    size: int
    modification_time: int = 0
    change_time: int = 0


class IndexEntry(BaseModel):
    """One line of the index. A later line with the same path replaces it."""

    path: str
    """The path relative to the output directory."""
    stage: str
    """The name of the task that owns the file."""
    sources: list[str] = []
    """The files that this file is derived from. It is deleted when one of them is deleted or replaced."""
    awaited: bool = False
    """Whether a worker is to write the file, which can still happen after the run has failed."""
    digest: str | None = None
    """The checksum, which is null until the file is complete."""
    status: FileStat | None = None
    """The size and timestamps that go with `digest`. While they are unchanged, the file is not read again."""


class FileIndex:
    """The owner and checksum of each file in `directory`. Names are paths relative to that directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.entries: dict[str, IndexEntry] = {}
        self._prefix = os.path.join(directory, "")  # noqa: PTH118
        """Joining strings is ten times faster than pathlib, which counts with a shard for each of 20 000 files."""
        self._derived_names: dict[str, set[str]] = defaultdict(set)
        """By source, the files that have had it among their sources."""
        self._completed_entries: list[IndexEntry] = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in (directory / INDEX_FILE_NAME).read_bytes().splitlines():
                with suppress(ValidationError):  # a killed process can leave a truncated line
                    self._add_entry(IndexEntry.model_validate_json(line))

    def _add_entry(self, entry: IndexEntry) -> None:
        self.entries[entry.path] = entry
        for source in entry.sources:
            self._derived_names[source].add(entry.path)

    def get_name(self, path: Path) -> str:
        """Return `path` relative to the output directory."""
        text = path.as_posix()
        return (
            text[len(self._prefix) :] if text.startswith(self._prefix) else path.relative_to(self.directory).as_posix()
        )

    def get_checksum(self, name: str) -> str | None:
        """Return the recorded checksum of a file, or None if it is not indexed or not complete."""
        entry = self.entries.get(name)
        return entry.digest if entry else None

    def is_unchanged(self, name: str) -> bool:
        """Return whether a file has a checksum, and the size and timestamps that were recorded with it."""
        with suppress(KeyError, OSError):
            entry = self.entries[name]
            return entry.digest is not None and self._read_file_stat(name) == entry.status
        return False

    def list_files(self, owner: str) -> list[str]:
        """Return the names of the files that the task `owner` has reserved."""
        return [name for name, entry in self.entries.items() if entry.stage == owner]

    def import_entries(self, owner: str, sizes: Mapping[str, int]) -> None:
        """Add the files of a manifest that the index lacks, as when the index file was deleted."""
        for name, size in sizes.items():
            if name not in self.entries:
                self.entries[name] = IndexEntry(path=name, stage=owner, status=FileStat(size))

    def is_edited(self, name: str) -> bool:
        """Return whether a complete file has changed in a way that may be the user's work.

        An empty file counts as damaged and not as edited. So does a cache file that has not grown.
        """
        entry = self.entries[name]
        if entry.status is None or self.is_unchanged(name) or not (self.directory / name).is_file():
            return False
        file_stat = self._read_file_stat(name)
        if file_stat == entry.status:
            return False
        is_cache_file = name.partition("/")[0] in CACHE_DIRECTORIES and name not in EDITABLE_CACHE_FILES
        if file_stat.size <= (entry.status.size if is_cache_file else 0):
            return False
        return not self._matches_entry(entry)

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise `UserError` if one of `names` is a file that the user has created or edited."""
        for name in names:
            if name not in self.entries:
                if os.path.lexists(self._prefix + name):
                    raise build_foreign_file_error(self.directory / name)
            elif self.is_edited(name):
                raise build_edited_file_error(self.directory / name)

    def reserve_paths(
        self, owner: str, sources_by_path: Mapping[Path, Sequence[Path]], is_for_workers: bool = False
    ) -> None:
        """List files before they are written, so that an interrupted run leaves none unlisted.

        Files that were derived from an earlier version of these are deleted.
        """
        entries = [
            IndexEntry(
                path=self.get_name(path),
                stage=owner,
                sources=[self.get_name(source) for source in sources],
                awaited=is_for_workers,
            )
            for path, sources in sources_by_path.items()
        ]
        names = {entry.path for entry in entries}
        self.check_writable(names)
        self.remove_files(self._find_derived_files(filter(self.entries.__contains__, names)))
        self._append_entries(entries)

    def record_checksums(self, paths: Iterable[Path]) -> None:
        """Mark reserved files as complete."""
        entries = {path: self.entries.get(self.get_name(path)) for path in paths}
        new_paths = [path for path, entry in entries.items() if entry and entry.digest is None]
        self.record_known_checksums({path: compute_checksum(path) for path in new_paths})
        self._append_entries([entry for entry in self._completed_entries if self.entries.get(entry.path) is entry])
        self._completed_entries = []

    def record_known_checksums(self, checksums: Mapping[Path, str]) -> None:
        """Mark reserved files as complete, with the checksums that the workers that wrote them have computed.

        The index file gets them at the next `record_checksums` or `save_entries`.
        """
        for path, checksum in checksums.items():
            entry = self.entries.get(self.get_name(path))
            if entry and entry.digest is None:
                entry.digest = checksum
                entry.status = self._read_file_stat(entry.path)
                entry.awaited = False
                self._completed_entries.append(entry)

    def verify_file(self, path: Path, validate_content: Callable[[Path], bool]) -> bool:
        """Return whether `path` exists and matches its recorded checksum. A damaged file is deleted.

        `validate_content` decides for a file that has no recorded checksum.
        """
        name = self.get_name(path)
        if self.is_unchanged(name):
            return True
        if not path.is_file():
            return False
        entry = self.entries.get(name)
        is_valid = self._matches_entry(entry) if entry and entry.digest else validate_content(path)
        if not is_valid:
            self.remove_files([name])
        return is_valid

    def remove_files(self, names: Iterable[str]) -> None:
        """Delete indexed files, the files derived from them, and the directories that this empties.

        A file that the user has edited is kept.
        """
        indexed_names = set(filter(self.entries.__contains__, names))
        removed_names = [
            name for name in indexed_names | self._find_derived_files(indexed_names) if not self.is_edited(name)
        ]
        parent_names = set()
        for name in removed_names:
            del self.entries[name]
            if not name.startswith("/") and ".." not in name.split("/"):
                (self.directory / name).unlink(missing_ok=True)
                parent_names.add(name.rpartition("/")[0])
        directories = {path for name in parent_names for path in (Path(name), *Path(name).parents) if path.parts}
        for directory in sorted(directories, reverse=True):
            with suppress(OSError):  # it is not empty
                (self.directory / directory).rmdir()

    def save_entries(self) -> None:
        """Rewrite the index file without the files that were deleted or will never be written."""
        lines = [
            f"{entry.model_dump_json()}\n"
            for name, entry in self.entries.items()
            if entry.awaited or os.access(self._prefix + name, os.F_OK)
        ]
        write_text(self.directory / INDEX_FILE_NAME, "".join(lines))

    def _find_derived_files(self, names: Iterable[str]) -> set[str]:
        """Return the files that have one of `names` among their sources, directly or through another file."""
        derived_names: set[str] = set()
        pending_sources = list(names)
        while pending_sources:
            source = pending_sources.pop()
            for name in self._derived_names.get(source, ()):
                if name not in derived_names and name in self.entries and source in self.entries[name].sources:
                    derived_names.add(name)
                    pending_sources.append(name)
        return derived_names

    def _matches_entry(self, entry: IndexEntry) -> bool:
        """Return whether the file has the recorded checksum or, if there is none, the recorded size."""
        file_stat = self._read_file_stat(entry.path)
        if entry.digest is None:
            return entry.status is not None and file_stat.size == entry.status.size
        if file_stat != entry.status and compute_checksum(self.directory / entry.path) != entry.digest:
            return False
        entry.status = file_stat
        return True

    def _read_file_stat(self, name: str) -> FileStat:
        result = os.stat(self._prefix + name)  # noqa: PTH116
        return FileStat(result.st_size, result.st_mtime_ns, result.st_ctime_ns)

    def _append_entries(self, entries: Sequence[IndexEntry]) -> None:
        if not entries:
            return
        for entry in entries:
            self._add_entry(entry)
        with (self.directory / INDEX_FILE_NAME).open("a", encoding="utf-8") as file:
            file.writelines(f"\n{entry.model_dump_json()}" for entry in entries)
