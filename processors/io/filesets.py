"""JSON lists of files: coffea's filesets, and lists that are nested by year, process or variation."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from higgsjet.errors import UserError
from higgsjet.settings import describe_unknown_name

TREE_NAMES = ("Events", "Delphes", "tree")
NOMINAL = "nominal"
DATASET_KEYS = frozenset({"files", "treename", "metadata"})
FILE_KEYS = frozenset({"object_path", "steps", "uuid", "num_entries"})

DatasetPath = tuple[str, ...]
"""The keys that lead from the top of the JSON document to a data set."""


def _build_object(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the JSON object of `pairs`. Raise if one key has two different values."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise UserError(f"{path}: '{key}' is given twice")
        values[key] = value
    return values


def _is_group(entry: Any) -> bool:
    """Return whether `entry` maps names to further data sets, as opposed to describing the files of one."""
    if not isinstance(entry, dict) or not entry or not DATASET_KEYS.isdisjoint(entry):
        return False
    return all(
        isinstance(value, list) or (isinstance(value, dict) and value and FILE_KEYS.isdisjoint(value))
        for value in entry.values()
    )


def _find_datasets(group: dict[str, Any], prefix: DatasetPath = ()) -> Iterator[tuple[DatasetPath, Any]]:
    """Yield the path and the entry of each data set in `group`, at any depth."""
    for name, entry in sorted(group.items()):
        if _is_group(entry):
            yield from _find_datasets(entry, (*prefix, name))
        else:
            yield (*prefix, name), entry


def _match_datasets(dataset_paths: list[DatasetPath], name: str) -> list[DatasetPath]:
    """Return the data set whose whole path is `name`, or else those whose path contains it."""
    exact_matches = [keys for keys in dataset_paths if "/".join(keys) == name]
    return exact_matches or [
        keys for keys in dataset_paths if name in keys or (len(keys) > 1 and f"/{name}/" in f"/{'/'.join(keys)}/")
    ]


def _drop_variations(dataset_paths: list[DatasetPath]) -> list[DatasetPath]:
    """Return the data sets without those that have a sibling called `nominal`."""
    varied_groups = {keys[:-1] for keys in dataset_paths if len(keys) > 1 and keys[-1] == NOMINAL}
    return [keys for keys in dataset_paths if keys[-1] == NOMINAL or keys[:-1] not in varied_groups]


def _list_files(path: Path, name: str, entry: Any) -> list[str]:
    """Return the files of the data set `entry`."""
    files = entry
    tree_names = set()
    if isinstance(entry, dict) and not DATASET_KEYS.isdisjoint(entry):
        files = entry.get("files")
        tree_names.add(str(entry.get("treename")))
    if isinstance(files, dict):  # each file maps to its tree's name, or to a record that holds it
        tree_names |= {str(spec.get("object_path") if isinstance(spec, dict) else spec) for spec in files.values()}
        files = sorted(files)  # JSON's keys have no order
    elif isinstance(files, list):
        files = [file.get("path") if isinstance(file, dict) else file for file in files]
    if not isinstance(files, list) or not all(isinstance(file, str) for file in files):
        raise UserError(f"{path}: the data set {name} has no list of files")
    other_trees = {tree_name.strip("/") for tree_name in tree_names} - {"None", *TREE_NAMES}
    if other_trees:
        raise UserError(f"{path}: the data set {name} names the tree {min(other_trees)!r}, and only Events is read")
    return files


def list_fileset(path: Path, content: bytes, dataset_name: str | None, sample: str | None) -> list[str]:
    """Return the files that the JSON `content` of `path` lists.

    `dataset_name` chooses a data set. Without it, a `sample` takes the only data set or the one of its own name, and
    a command, which has no sample, takes all of them.
    """
    try:
        document = json.loads(content, object_pairs_hook=partial(_build_object, path))
        datasets = dict(_find_datasets(document if isinstance(document, dict) else {path.stem: document}))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from None
    selected_paths = list(datasets)
    if dataset_name is not None:
        selected_paths = _match_datasets(selected_paths, dataset_name)
        if not selected_paths:
            raise UserError(f"{path}: {describe_unknown_name('data set', dataset_name, map('/'.join, datasets))}")
    elif sample is not None:
        selected_paths = _match_datasets(selected_paths, sample) or selected_paths
    selected_paths = _drop_variations(selected_paths)
    if sample is not None and len(selected_paths) > 1:  # they would be normalised as parts of one data set
        example = "/".join(selected_paths[0])
        raise UserError(f"{path} has several data sets: name one, as in {path.name}:{example}")
    return [file for keys in selected_paths for file in _list_files(path, "/".join(keys), datasets[keys])]
