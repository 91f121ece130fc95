"""The base class of all settings, their shared field types, and their one-line validation errors."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import pairwise
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from higgsjet.errors import UserError

SettingsT = TypeVar("SettingsT", bound="Settings")

MAX_CHOICES_LENGTH = 300
"""The number of characters of the list of valid names that a message shows."""
MAX_VALUE_LENGTH = 40
"""The number of characters of an invalid value that a message shows."""
NUMBER_ANNOTATIONS = (int, float, int | None, float | None)
UNION_MEMBER_PATTERN = re.compile(r"bool|str|float|double-b|z-jet|Lookup|JetShift|constrained-.*|.*\[.*")
"""The items of a pydantic error location that name a member of a union type, and not a key."""


def suggest_name(name: object, valid_names: Iterable[str], min_similarity: float = 0.5) -> str:
    """Return a message suffix that suggests the closest of `valid_names`, or "" if none has `min_similarity`."""
    matches = get_close_matches(str(name), list(valid_names), n=1, cutoff=min_similarity)
    return f"; did you mean '{matches[0]}'?" if matches else ""


def describe_unknown_name(category: str, name: object, valid_names: Iterable[str]) -> str:
    """Return a message for an unknown `name` of `category`, with the closest valid name or else a list of all."""
    names = list(valid_names)
    choices = f"; choose from {', '.join(names)[:MAX_CHOICES_LENGTH]}" if names else "; there are none"
    return f"unknown {category} '{name}'{suggest_name(name, names) or choices}"


def ensure_list(value: Any) -> Any:
    """Return a scalar as a list of one, so that a config may omit the brackets. Other values are unchanged."""
    return value if isinstance(value, list | tuple | dict | None) else [value]


def _check_range(bounds: tuple[float, float]) -> tuple[float, float]:
    low, high = bounds
    if low >= high:
        raise ValueError(f"expected [low, high] with low < high, not [{low:g}, {high:g}]")
    return bounds


def _check_edges_increase(edges: tuple[float, ...]) -> tuple[float, ...]:
    for low, high in pairwise(edges):
        if low >= high:
            raise ValueError(f"the edges must increase, and {high:g} follows {low:g}")
    return edges


def _convert_boolean(value: Any) -> Any:
    """Return YAML's unquoted true and false as the expressions that they look like."""
    return str(value) if isinstance(value, bool) else value


Expression = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_convert_boolean)]
Range = Annotated[tuple[float, float], AfterValidator(_check_range)]
Edges = Annotated[tuple[PositiveFloat, ...], AfterValidator(_check_edges_increase)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}$")]
"""A name that the user chooses. It is restricted because it becomes part of file names."""
# A single value stands for a list of one.
StringList = Annotated[tuple[str, ...], BeforeValidator(ensure_list)]
NameList = Annotated[tuple[Name, ...], BeforeValidator(ensure_list)]
NonEmptyNameList = Annotated[NameList, Field(min_length=1)]


class Settings(BaseModel):
    """An immutable, validated and hashable config section. A field's docstring is its comment in `higgsjet init`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    def to_base_class(self, base: type[SettingsT]) -> SettingsT:
        """Return an instance of the base class `base`, with the values of the fields that it declares."""
        return base(**{key: getattr(self, key) for key in base.model_fields})

    def is_default(self, key: str) -> bool:
        """Return whether the setting `key` has its default value, whether it was omitted or written out."""
        return bool(getattr(self, key) == type(self).model_fields[key].default)

    def apply_overrides(self: SettingsT, overrides: SettingsT | None) -> SettingsT:
        """Return a copy with the keys that were set explicitly in `overrides`.

        Subsections are merged recursively, and mappings by name. A lookup, which has a `file`, is replaced as a whole.
        """
        changes: dict[str, Any] = {}
        for key in overrides.model_fields_set if overrides else ():
            current = getattr(self, key)
            override = getattr(overrides, key)
            if isinstance(current, Settings) and isinstance(override, Settings) and not hasattr(override, "file"):
                changes[key] = current.apply_overrides(override)
            else:
                changes[key] = current | override if isinstance(current, dict) else override
        return self.model_copy(update=changes)

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_booleans(cls, data: Any) -> Any:
        """Reject an unknown key, and a boolean for a number, which pydantic would convert to 0 or 1."""
        if not isinstance(data, dict):
            return data
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key, value in data.items():
            if key not in fields:
                raise ValueError(describe_unknown_name("key", key, fields))
            if isinstance(value, bool) and fields[key].annotation in NUMBER_ANNOTATIONS:
                raise ValueError(f"{key}: expected a number, not yes or no")
        return data


def _is_container_type_mismatch(error: ErrorDetails) -> bool:
    return isinstance(error["input"], dict | list) and error["type"].endswith("_type")


def _describe_error(error: ErrorDetails) -> str:
    """Return the message of a pydantic error in YAML's terms, with the invalid value."""
    if error["type"] == "model_type":
        message = "expected keys with values under it"
    else:
        message = error["msg"].removeprefix("Value error, ").replace("tuple", "list")
    if error["type"] not in ("value_error", "value_kind", "missing"):
        message += f", not {str(error['input'])[:MAX_VALUE_LENGTH]!r}"
    return message


def validate_settings(settings_class: type[SettingsT], values: dict[str, Any], source: object) -> SettingsT:
    """Return `values` as `settings_class`. Raise a `UserError` that names `source` and the first invalid key."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as validation_error:
        # A union gives an error for each member. That of a member of the wrong type is the least informative.
        error = min(validation_error.errors(), key=_is_container_type_mismatch)
    key = ".".join(str(item) for item in error["loc"] if not UNION_MEMBER_PATTERN.fullmatch(str(item)))
    raise UserError(": ".join(filter(None, [str(source), key, _describe_error(error)])))
