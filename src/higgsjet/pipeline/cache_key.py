"""Cache keys, derived from values and from the code behind them."""

import dataclasses
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from hist.axis import AxesMixin
from pydantic import BaseModel

from higgsjet.fingerprint import compute_digest
from higgsjet.pipeline.code_dependencies import compute_code_digest
from higgsjet.processors.user_code import compute_fingerprint

CODE_REFERENCE = re.compile(r"(higgsjet\.[\w.]+):\w+")
"""A function that is named and not imported, because its module is slow to import."""


def compute_cache_key(*values: object) -> str:
    """Return a hash of `values`, of the modules that define their classes and functions, and of what those import.

    An object with an attribute `cache_identity` is represented by that attribute.
    """
    module_names: set[str] = set()
    description = _describe_value(values, module_names)
    return compute_digest(description, compute_code_digest(frozenset(module_names)))


def _describe_value(value: Any, module_names: set[str]) -> object:
    """Return `value` as JSON types, and add the modules of the code that it refers to to `module_names`."""
    describe = partial(_describe_value, module_names=module_names)
    if isinstance(value, str) and (reference := CODE_REFERENCE.fullmatch(value)):
        module_names.add(reference[1])
    if isinstance(value, str | int | float | Path | None):
        return repr(value)
    if isinstance(value, FunctionType | type) and value.__module__.startswith("higgsjet."):
        module_names.add(value.__module__)
        return value.__qualname__
    if hasattr(value, "cache_identity"):
        return describe(value.cache_identity)
    if isinstance(value, Mapping):
        return [describe(item) for item in value.items()]
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(compute_digest(describe(item)) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist())
    if isinstance(value, AxesMixin):
        axis: Any = value
        return describe([type(axis).__name__, axis.name, axis.label, axis.edges, repr(axis.traits)])
    if isinstance(value, partial):
        return describe([value.func, value.args, value.keywords])
    if type(value).__module__.startswith("higgsjet."):
        if isinstance(value, BaseModel):
            return describe([type(value), dict(value)])
        if dataclasses.is_dataclass(value):
            return describe([type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]])
    if callable(value):
        return compute_fingerprint(value)
    raise TypeError(f"no cache key can be derived from a value of type {type(value).__qualname__}")
