"""Weaver's two descriptions of a network's inputs: the exported preprocess.json, and the YAML data config."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from higgsjet.errors import UserError, convert_read_errors, format_error_line
from higgsjet.models.onnx_graph import MAX_CACHED_MODELS

YAML_SUFFIXES = (".yaml", ".yml")
VARIABLE_KEYS = ("center", "scale", "min", "max", "pad_value")
"""The meaning of the values that follow a variable's name in a data config."""
DEFAULT_CLIP_LIMIT = 5
"""Weaver clips a scaled variable to ± this, unless the data config gives other bounds."""


class Scaling(BaseModel):
    """The transformation of one feature, with the keys of preprocess.json. The default changes no value."""

    model_config = ConfigDict(ser_json_inf_nan="strings")
    median: float = 0
    norm_factor: float = 1
    replace_inf_value: float | None = None
    """Replaces a value that is not finite, before the scaling."""
    lower_bound: float = -np.inf
    upper_bound: float = np.inf
    replace_nan_value: float | None = None
    """Replaces NaN after the scaling."""
    pad: float = 0
    pad_mode: Literal["constant", "wrap"] = "constant"

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return `values` after the replacements, the scaling and the clipping."""
        if self.replace_inf_value is not None:
            values = np.where(np.isfinite(values), values, self.replace_inf_value)
        scaled = np.clip((values - self.median) * self.norm_factor, self.lower_bound, self.upper_bound)
        if self.replace_nan_value is None:
            return scaled
        return np.nan_to_num(scaled.astype(np.float32), nan=self.replace_nan_value)


class FeatureGroup(BaseModel):
    """The features of one input of the network, with the keys of preprocess.json."""

    var_names: list[str] = Field(min_length=1)
    var_infos: dict[str, Scaling] = {}
    var_length: PositiveInt | None = None
    max_length: PositiveInt | None = None


@dataclass(frozen=True)
class Preprocessing:
    groups: dict[str, FeatureGroup]
    """The features of each input, by the input's name."""
    class_names: tuple[str, ...] = ()
    definitions: dict[str, str] = field(default_factory=dict)
    """The formulas of derived features."""


def read_preprocessing(path: Path) -> Preprocessing:
    """Read a data config if the suffix of `path` is YAML's, and otherwise a preprocess.json."""
    with convert_read_errors(path):
        content = path.read_bytes()
    is_data_config = path.suffix.lower() in YAML_SUFFIXES
    try:
        return _parse_data_config(content) if is_data_config else _parse_json(content)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        expected = "data config, with inputs and vars" if is_data_config else "preprocess.json, with input_names"
        raise UserError(
            f"{path} is not weaver's {expected} ({type(error).__name__}: {format_error_line(error)})"
        ) from None


def _get_class_names(labels: object) -> tuple[str, ...]:
    """Return the names in a list of `labels`. Weaver's custom labels are a mapping, which names no classes."""
    return tuple(map(str, labels)) if isinstance(labels, list) else ()


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _parse_json(content: bytes) -> Preprocessing:
    document = json.loads(content)
    groups = {}
    for input_name in document["input_names"]:
        group = document[input_name]
        var_infos = group.get("var_infos", {})
        scalings = {name: {"replace_inf_value": 0} | var_infos.get(name, {}) for name in group["var_names"]}
        groups[input_name] = FeatureGroup(**group | {"var_infos": scalings})
    return Preprocessing(groups, _get_class_names(document.get("output_names")))


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _parse_data_config(content: bytes) -> Preprocessing:
    document = yaml.safe_load(content)
    standardization = document.get("preprocess") or {}
    default_center = "auto" if standardization.get("method", "manual").lower().startswith("auto") else None
    computed_parameters = standardization.get("params") or {}
    groups = {}
    for input_name, group in document["inputs"].items():
        defaults = {"center": default_center, "pad_mode": group.get("pad_mode", "constant")}
        var_names = []
        scalings = {}
        for variable in group["vars"]:
            name, *values = variable if isinstance(variable, list) else [variable]
            parameters = computed_parameters.get(name) or dict(zip(VARIABLE_KEYS, values, strict=False))
            var_names.append(name)
            scalings[name] = _build_scaling(name, defaults | parameters)
        groups[input_name] = FeatureGroup(var_names=var_names, var_infos=scalings, var_length=group["length"])
    definitions = {name: str(formula) for name, formula in (document.get("new_variables") or {}).items()}
    labels = document.get("labels") or {}
    return Preprocessing(groups, _get_class_names(labels.get("value")), definitions)


def _build_scaling(name: str, parameters: dict[str, Any]) -> Scaling:
    """Convert a data config's `parameters` of one variable. Without a center, weaver neither scales nor clips it."""
    if parameters["center"] == "auto":
        raise UserError(f"the center of {name} is computed in training: give the .auto.yaml file that weaver wrote")
    scaling = {
        "replace_nan_value": 0,
        "pad": parameters.get("pad_value", 0),
        "pad_mode": parameters["pad_mode"].lower(),
    }
    if parameters["center"] is not None:
        scaling["median"] = parameters["center"]
        scaling["norm_factor"] = parameters.get("scale", 1)
        scaling["lower_bound"] = parameters.get("min", -DEFAULT_CLIP_LIMIT)
        scaling["upper_bound"] = parameters.get("max", DEFAULT_CLIP_LIMIT)
    return Scaling.model_validate(scaling)
