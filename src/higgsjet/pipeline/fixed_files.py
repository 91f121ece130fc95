"""Matching `training.train_files`, `validation_files` and `test_files` to the samples' files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.models.settings import FILE_SET_KEYS
from higgsjet.pipeline.metadata_cache import FileMetadata
from higgsjet.processors.io.file_lists import expand_file_names, is_url
from higgsjet.processors.io.metadata import InputFile


def _match_files(key: str, patterns: Sequence[str], sample_paths: set[str]) -> tuple[str, ...]:
    """Return those of `sample_paths` that the `patterns` of the setting `key` name. Each must name at least one."""
    paths: set[str] = set()
    for pattern in patterns:
        try:
            names = {name if is_url(name) else str(Path(name).resolve()) for name in expand_file_names([pattern])}
        except UserError as error:
            raise UserError(f"training.{key}: {error}") from None
        if names.isdisjoint(sample_paths):
            raise UserError(f"training.{key}: {pattern} has no event file of a simulated sample: list it in files too")
        paths |= names & sample_paths
    return tuple(sorted(paths))


def resolve_fixed_files(config: Config, files: Mapping[str, Sequence[FileMetadata]]) -> Config:
    """Return `config` with resolved paths in place of the patterns of its fixed files.

    Raise `UserError` if a file is in two sets, or if a signal or background would have no events in one of them.
    """
    if not config.training.file_sets:
        return config
    paths_by_sample = {
        name: {file.path for file in sample_files if isinstance(file, InputFile)}
        for name, sample_files in files.items()
        if config.get_role(name) != "data"
    }
    all_paths = set[str]().union(*paths_by_sample.values())
    file_sets = {key: _match_files(key, getattr(config.training, key), all_paths) for key in FILE_SET_KEYS}
    keys_by_path: dict[str, str] = {}
    for key, paths in file_sets.items():
        for path in paths:
            if keys_by_path.setdefault(path, key) != key:
                raise UserError(f"training.{key}: {path} is in {keys_by_path[path]} too")
    keys_by_process: dict[str, set[str]] = defaultdict(set)
    for name in config.list_samples("signal", "background"):
        keys = {keys_by_path.get(path, "") for path in paths_by_sample.get(name) or [""]}
        keys_by_process[config.get_process(name)].update(FILE_SET_KEYS if "" in keys else keys)
    for process, keys in keys_by_process.items():
        for key in FILE_SET_KEYS:
            if key not in keys:
                raise UserError(f"training.{key}: no file of {process} is in it, and all of them are in the other sets")
    return config.model_copy(update={"training": config.training.model_copy(update=file_sets)})
