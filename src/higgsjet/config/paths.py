"""Resolving the relative paths in a config against the config's directory."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin

from higgsjet.config.fields import ConfigFields
from higgsjet.models.pretrained import is_hub_name
from higgsjet.models.settings import FILE_SET_KEYS
from higgsjet.processors.io.file_lists import resolve_file_name
from higgsjet.processors.user_code.callables import is_file
from higgsjet.settings import Settings

PATH_KEYS = ("file", "certified", "preprocess", "card", "programs", "pretrained", "scale_factors")
"""The settings whose value is a local path, in whichever section they occur."""
OPAQUE_KEYS = ("options", "inputs")
"""The settings that hold a mapping whose keys are defined by another program."""
LOOKUP_KEYS = ("energy",)
"""The settings that hold a lookup, although a setting of another section with the same name is a mapping."""


def _flatten_annotation(annotation: Any) -> Iterator[Any]:
    """Yield every type that occurs in `annotation`, without its parameters."""
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _flatten_annotation(argument)


@cache
def _find_mapping_keys(section: type[Settings]) -> frozenset[str]:
    """Return the settings in and below `section` whose entries are named by the user, such as `samples`."""
    keys: set[str] = set()
    for key, field in section.model_fields.items():
        for field_type in _flatten_annotation(field.annotation):
            if field_type is dict:
                keys.add(key)
            elif isinstance(field_type, type) and issubclass(field_type, Settings):
                keys |= _find_mapping_keys(field_type)
    return frozenset(keys)


def resolve_paths(value: Any, directory: Path, key: object = None) -> Any:
    """Return `value` with every relative path in it resolved against `directory`.

    `key` is the setting that holds `value`. It is None for an entry that the user has named, such as a sample.
    """
    if isinstance(value, Settings):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, dict):
        if key in OPAQUE_KEYS:
            return value
        if key in _find_mapping_keys(ConfigFields) and key not in LOOKUP_KEYS:
            return {name: resolve_paths(entry, directory) for name, entry in value.items()}
        return {name: resolve_paths(entry, directory, name) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [resolve_paths(entry, directory, key) for entry in value]
    if not (isinstance(value, str | Path) and value):
        return value
    if key in ("files", *FILE_SET_KEYS):
        return resolve_file_name(directory, str(value))
    if key == "pretrained" and is_hub_name(str(value)):
        return value
    if key in PATH_KEYS or (key == "python" and is_file(str(value))):
        return str(directory / Path(value).expanduser())
    return value
