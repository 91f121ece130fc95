"""The metadata of input files, cached while the files are unchanged: opening a thousand takes minutes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from higgsjet.errors import UnreadableFileError
from higgsjet.fingerprint import compute_digest
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.store import ArtifactStore
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io.file_lists import is_url
from higgsjet.processors.io.metadata import InputFile, iter_metadata
from higgsjet.processors.io.modification_stamps import request_url_stamps
from higgsjet.simulation.conversion import is_generator_file, scan_generator_file
from higgsjet.simulation.external import GeneratorFileMetadata
from higgsjet.simulation.les_houches import LesHouchesMetadata

FileMetadata = InputFile | GeneratorFileMetadata
METADATA_CLASSES = {cls.__name__: cls for cls in (InputFile, LesHouchesMetadata, GeneratorFileMetadata)}


class _StoredMetadata(BaseModel):
    """The content of the cache. The files of a data set have the same thousands of branches, which are listed once."""

    branch_sets: list[frozenset[str]] = []
    entries: dict[str, tuple[str, int, str]] = {}
    """By a file's key: the name of its metadata's class, an index in `branch_sets`, and its other fields as JSON."""


@cache
def _build_adapter(class_name: str) -> TypeAdapter[FileMetadata]:
    return TypeAdapter(METADATA_CLASSES[class_name])


class FileMetadataCache:
    """Reads metadata from the store, or else from the files. `save_entries` stores what was new."""

    def __init__(self, store: ArtifactStore, executor: Executor) -> None:
        self.store = store
        self.executor = executor
        self.stored = _StoredMetadata()
        with suppress(ValidationError):  # a damaged cache is made again
            self.stored = _StoredMetadata.model_validate_json(store.read_metadata())
        self.used_entries: dict[str, FileMetadata] = {}
        self.has_new_entries = False

    def iter_metadata(
        self, names: Sequence[str], pythia_commands: Sequence[str] = ()
    ) -> Iterator[FileMetadata | UnreadableFileError]:
        """Yield each file's metadata, or the reason why it cannot be read."""
        settings_key = compute_cache_key(iter_metadata, scan_generator_file, pythia_commands)
        keys = _compute_file_keys(names, settings_key)
        cached_values = [self._load_entry(key) if key else None for key in keys]
        uncached_event_files = [
            name for name, value in zip(names, cached_values, strict=True) if not (value or is_generator_file(name))
        ]
        new_values = iter_metadata(uncached_event_files, self.executor)
        for name, key, cached_value in zip(names, keys, cached_values, strict=True):
            value = cached_value or (
                scan_generator_file(name, pythia_commands) if is_generator_file(name) else next(new_values)
            )
            if key and not isinstance(value, UnreadableFileError):
                self.used_entries[key] = value
                self.has_new_entries |= cached_value is None
            yield value
        next(new_values, None)  # ends its progress bar

    def _load_entry(self, key: str) -> FileMetadata | None:
        try:
            class_name, branch_set_index, fields = self.stored.entries[key]
            value = _build_adapter(class_name).validate_json(fields)
            return _replace_branches(value, self.stored.branch_sets[branch_set_index])
        except (LookupError, ValidationError):  # a damaged entry is made again
            return None

    def save_entries(self) -> None:
        """Store the new entries, and delete those that this run has not used. The store must be locked."""
        if not self.has_new_entries and self.used_entries.keys() == self.stored.entries.keys():
            return
        branch_set_indices: dict[frozenset[str], int] = {}
        entries = {}
        for key, value in self.used_entries.items():
            class_name = type(value).__name__
            branches = value.branches if isinstance(value, InputFile) else frozenset()
            fields = _build_adapter(class_name).dump_json(_replace_branches(value, frozenset())).decode()
            entries[key] = class_name, branch_set_indices.setdefault(branches, len(branch_set_indices)), fields
        content = _StoredMetadata.model_construct(branch_sets=list(branch_set_indices), entries=entries)
        self.store.save_metadata(content.model_dump_json())


def _replace_branches(value: Any, branches: frozenset[str]) -> FileMetadata:
    return replace(value, branches=branches) if isinstance(value, InputFile) else value


def _compute_file_keys(names: Sequence[str], settings_key: str) -> list[str | None]:
    """Return a hash for each file that changes with it, or None if it could change unnoticed."""
    url_stamps = request_url_stamps(list(filter(is_url, names)))
    resolve_directory = cache(os.path.realpath)

    def describe_local_file(name: str) -> tuple[object, ...] | None:
        try:
            file_stat = os.stat(name)  # noqa: PTH116, because pathlib would triple the time for each file
        except (OSError, ValueError):
            return None
        directory, file_name = os.path.split(os.path.realpath(name) if os.path.islink(name) else name)  # noqa: PTH114
        return resolve_directory(directory), file_name, file_stat.st_size, file_stat.st_ctime_ns, file_stat.st_mtime_ns

    def compute_key(name: str) -> str | None:
        description = url_stamps[name] and (name, url_stamps[name]) if name in url_stamps else describe_local_file(name)
        return compute_digest(description, settings_key) if description else None

    return list(map(compute_key, names))
