"""Parsing a config file into plain values, with limits on its size and one-line errors."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from higgsjet.errors import UserError, convert_read_errors

MAX_BYTES = 10_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 100
NO_BREAK_SPACE = "\xa0".encode()


def _count_values(node: yaml.Node, counts_by_id: dict[int, int]) -> int:
    """Return the number of values in `node` with its aliases expanded. `counts_by_id` caches the visited nodes."""
    if id(node) not in counts_by_id:
        if isinstance(node, yaml.MappingNode):
            children = [child for key_and_value in node.value for child in key_and_value]
        else:
            children = node.value if isinstance(node, yaml.SequenceNode) else []
        counts_by_id[id(node)] = 1 + sum(_count_values(child, counts_by_id) for child in children)
    return counts_by_id[id(node)]


class _ConfigConstructor(yaml.constructor.SafeConstructor):
    """A safe constructor that rejects duplicate keys, and aliases that expand to more than `MAX_VALUES` values."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_values(node, {}) > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it has over {MAX_VALUES:,} values", problem_mark=node.start_mark)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Return the mapping, or raise for a duplicate key, which PyYAML would let replace the first."""
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


class _ConfigLoader(_ConfigConstructor, yaml.SafeLoader):
    """The loader in Python, which has the better messages."""


class _FastConfigLoader(_ConfigConstructor, yaml.CSafeLoader):
    """The loader in C, which is several times faster."""


def _construct_integer(_loader: yaml.constructor.SafeConstructor, node: yaml.Node) -> int | str:
    """Return a plain decimal integer as a number, and any other notation as text for pydantic to convert."""
    return int(node.value) if re.fullmatch(r"0|-?[1-9]\d{0,30}", node.value) else node.value


# YAML 1.1 reads 010 as 8 and 5e4 as text.
_ConfigConstructor.add_constructor("tag:yaml.org,2002:int", _construct_integer)  # type: ignore[type-var]
for _loader_class in _ConfigLoader, _FastConfigLoader:
    _loader_class.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), None)


def _load_yaml(content: bytes) -> Any:
    with suppress(yaml.YAMLError):
        return yaml.load(content, _FastConfigLoader)
    return yaml.load(content, _ConfigLoader)


def _check_events(content: bytes, path: Path) -> None:
    """Reject too many values or levels with the C parser, before a loader builds them.

    Also reject a local tag: YAML would read the cut `! looseId` as `looseId`.
    """
    value_count = 0
    depth = 0
    # The Python loader reports a syntax error at the same position, with a better message.
    with suppress(yaml.YAMLError):
        for event in yaml.parse(content, yaml.CSafeLoader):
            if isinstance(event, yaml.NodeEvent):
                value_count += 1
            if isinstance(event, yaml.ScalarEvent) and (event.tag or "").startswith("!"):
                line_number = event.start_mark.line + 1  # type: ignore[union-attr]
                raise UserError(f"{path}, line {line_number}: YAML reads a leading ! as a tag: write 'not' for it")
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if value_count > MAX_VALUES:
                raise UserError(f"{path} has over {MAX_VALUES:,} values, which is the limit for a config")
            if depth > MAX_DEPTH:
                raise UserError(f"{path} is nested over {MAX_DEPTH} levels deep, which is the limit for a config")


def parse_config_file(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of a YAML file. Raise `UserError` if it is unreadable, invalid or too large."""
    with convert_read_errors(path):
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is too large for a config: the limit is {MAX_BYTES // 10**6} MB")
        content = path.read_bytes()
    try:
        _check_events(content, path)
        values = _load_yaml(content)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1  # type: ignore[union-attr]
        hint = "; it has no-break spaces, as text copied from a web page can" if NO_BREAK_SPACE in content else ""
        if str(error.problem).startswith("expected ',' or"):
            hint += "; within [...] or {...}, an expression with a bracket needs quotes"
        raise UserError(f"{path}, line {line_number}: {error.problem}{hint}") from None
    except RecursionError:
        raise UserError(f"{path} is nested recursively: an alias refers to a value that contains it") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not text in UTF-8 or UTF-16") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} contains no settings: start from `higgsjet init demo`")
    return values
