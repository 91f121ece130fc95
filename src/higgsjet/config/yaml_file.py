"""Loading a config from a preset or a YAML file, and writing one as YAML with comments."""

import json
from collections.abc import Iterator, Set
from functools import lru_cache, reduce
from importlib.resources import files
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from higgsjet.config.field_docstrings import get_field_docstring
from higgsjet.config.paths import resolve_paths
from higgsjet.config.schema import Config
from higgsjet.config.unused_settings import DECIDING_KEYS, find_unused_settings, uses_event_count
from higgsjet.config.yaml_parser import parse_config_file
from higgsjet.errors import UserError
from higgsjet.settings import Settings, describe_unknown_name, validate_settings

COMPACT_SECTIONS = ("eras", "processes", "objects", "regions", "histograms", "systematics")
"""The sections whose entries are written with only the keys that were set. An era's defaults would be overrides."""
INDENT = "  "


def list_presets() -> dict[str, Path]:
    """Return the file of each preset, by its name."""
    preset_directory = Path(str(files("higgsjet.presets")))
    return {path.stem: path for path in sorted(preset_directory.glob("*.yaml"))}


def load_config(preset_or_path: str | Path, **overrides: Any) -> Config:
    """Read a config and return it. Raise `UserError` if a setting is invalid or has no effect.

    Args:
        preset_or_path: A preset's name, or a YAML file.
        **overrides: Each replaces a whole top-level key. None is null, or is ignored for a key that can't be null.
            Settings in the file that have no effect with these overrides are dropped.

    Examples:
        >>> load_config("demo", events=2000).events
        2000
    """
    presets = list_presets()
    path = presets.get(str(preset_or_path), Path(preset_or_path))
    if not path.suffix and not path.exists():
        raise UserError(describe_unknown_name("preset", preset_or_path, presets))
    values = parse_config_file(path)
    nullable_keys = {key for key, field in Config.model_fields.items() if field.default is None}
    overrides = {key: value for key, value in overrides.items() if value is not None or key in nullable_keys}
    if isinstance(overrides.get("taggers"), list | tuple) and isinstance(values.get("k_fold"), list):
        values["k_fold"] = [name for name in values["k_fold"] if name in overrides["taggers"]]
    base_directory = Path.cwd() if str(preset_or_path) in presets else path.absolute().parent
    values = resolve_paths(values | overrides, base_directory)
    return _validate_used_settings(values, overrides.keys(), preset_or_path)


def _validate_used_settings(values: dict[str, Any], overridden_keys: Set[str], source: object) -> Config:
    """Return the config, or raise for a setting that has no effect.

    An inherited setting that depends on an overridden key is dropped instead, because the caller did not choose it.
    """
    config = validate_settings(Config, values, source)
    if "events" in overridden_keys and not uses_event_count(config):
        raise UserError(f"{source}: events: {config.events} has no effect, because no sample is simulated: remove it")
    unused_settings = find_unused_settings(config)
    if not unused_settings:
        return config
    values = config.model_dump(exclude_unset=True)
    for setting in unused_settings:
        top_level_key = setting.path[0]
        depends_on_override = not overridden_keys.isdisjoint(DECIDING_KEYS.get(top_level_key, ()))
        if top_level_key in overridden_keys or not depends_on_override:
            raise UserError(f"{source}: {setting.format_message()}")
        section = reduce(getitem, setting.path[:-1], values)
        del section[setting.path[-1]]
    return validate_settings(Config, values, source)


def _format_inline(value: Any) -> str:
    """Return `value` as one line of YAML, in flow style."""
    return _convert_json_to_yaml(json.dumps(value))


@lru_cache(maxsize=4096)
def _convert_json_to_yaml(json_text: str) -> str:
    """Cached, because most values repeat, and a run writes its config twice."""
    # Inside a list, a scalar gets no end-of-document marker.
    values = [json.loads(json_text)]
    text = yaml.safe_dump(values, default_flow_style=True, allow_unicode=True, width=10**6, sort_keys=False)
    return text.removeprefix("[").removesuffix("]\n")


def _format_section(settings: Settings, indent: str, with_comments: bool = True) -> Iterator[str]:
    """Yield the lines of all keys of `settings`, each below its docstring as a comment."""
    for key in type(settings).model_fields:
        if not indent:
            yield ""
        if with_comments:
            for line in get_field_docstring(type(settings), key).splitlines():
                yield f"{indent}# {line.strip()}"
        yield from _format_setting(settings, key, indent, with_comments)


def _format_setting(settings: Settings, key: str, indent: str, with_comments: bool) -> Iterator[str]:
    """Yield the lines of one key of `settings`. Of its named entries, only the first has comments."""
    value = getattr(settings, key)
    has_sections = isinstance(value, dict) and all(isinstance(entry, Settings) for entry in value.values())
    entries = value if has_sections else {}
    if isinstance(value, Settings):
        yield f"{indent}{key}:"
        yield from _format_section(value, indent + INDENT, with_comments)
    elif entries and key in COMPACT_SECTIONS:
        yield f"{indent}{key}:"
        for name, entry in entries.items():
            explicit_values = entry.model_dump(mode="json", exclude_unset=True)
            yield f"{indent}{INDENT}{_format_inline(name)}: {_format_inline(explicit_values)}"
    elif entries:
        yield f"{indent}{key}:"
        for index, (name, entry) in enumerate(entries.items()):
            yield f"{indent}{INDENT}{_format_inline(name)}:"
            yield from _format_section(entry, indent + 2 * INDENT, with_comments and index == 0)
    else:
        yield f"{indent}{key}: {_format_inline(settings.model_dump(mode='json', include={key})[key])}"


def to_yaml(config: Config) -> str:
    """Return every setting of a config as YAML, each under a comment that describes it.

    Args:
        config: The config to write.

    Examples:
        >>> "events: 2000" in to_yaml(load_config("demo", events=2000))
        True
    """
    return "\n".join(_format_section(config, indent="")).lstrip() + "\n"
