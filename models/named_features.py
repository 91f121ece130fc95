"""A network's inputs from named features of the stored constituents, computed for one batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel

from higgsjet.analysis.features.jetclass import AXIS_FEATURES, JET_COLUMNS, PARTICLE_FEATURES, TRACK_FEATURES
from higgsjet.analysis.features.raw_constituents import (
    JET_AXIS,
    RAW_CONSTITUENTS,
    RAW_SHAPES,
    StoredConstituents,
    unpack_axis,
)
from higgsjet.analysis.images import PackedTensors, Shape
from higgsjet.analysis.kinematics import flatten_layout, get_offsets
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak, numba
from higgsjet.models.formulas import Formula
from higgsjet.models.preprocessing import FeatureGroup, Scaling
from higgsjet.settings import describe_unknown_name

MEASURED_FEATURES = {feature: column for feature, column in JET_COLUMNS.items() if feature not in AXIS_FEATURES} | {
    column: column for column in ("n2", "beta3", "rho", "delta_r_bb")
}
"""For each jet feature besides the axis, the column that holds it."""
MAX_FLOAT = float(np.finfo(np.float32).max)

InputFunction = Callable[[np.ndarray], dict[str, np.ndarray]]
"""Takes the indices of some candidates, and returns their dense inputs by name."""
FeatureTransform = Callable[[str, np.ndarray], np.ndarray]
"""Takes a feature's name and its unscaled values, and returns the values to use."""


class FeatureSpec(BaseModel):
    """The named features of each input of a network. Its model card holds this."""

    groups: dict[str, FeatureGroup]
    """By input. One with particle features has their number as its `var_length`, and any other has None."""
    definitions: dict[str, str] = {}
    """The formulas of derived features."""

    @classmethod
    def from_groups(cls, groups: Mapping[str, FeatureGroup], definitions: Mapping[str, str], length: int) -> Self:
        """Return the spec of `groups`. `length` is the default particle count. Raise if a feature is unknown."""
        known_features = [*PARTICLE_FEATURES, *AXIS_FEATURES, *MEASURED_FEATURES]
        sized_groups = {}
        for input_name, group in groups.items():
            operands = [operand for name in group.var_names for operand in Formula(name, definitions).operands]
            for operand in operands:
                if operand not in known_features:
                    raise UserError(describe_unknown_name("feature", operand, known_features))
            has_particles = not PARTICLE_FEATURES.keys().isdisjoint(operands)
            group_length = (group.var_length or group.max_length or length) if has_particles else None
            sized_groups[input_name] = group.model_copy(update={"var_length": group_length, "max_length": None})
        return cls(groups=sized_groups, definitions=dict(definitions))

    @property
    def names(self) -> list[str]:
        """The distinct features of all inputs."""
        return list(dict.fromkeys(name for group in self.groups.values() for name in group.var_names))

    @property
    def operands(self) -> list[str]:
        """The built-in features that they are computed from."""
        return [operand for name in self.names for operand in Formula(name, self.definitions).operands]

    @property
    def uses_tracks(self) -> bool:
        return not TRACK_FEATURES.keys().isdisjoint(self.operands)

    @property
    def columns(self) -> list[str]:
        """The columns of a shard that it reads."""
        measured_columns = [MEASURED_FEATURES[name] for name in self.operands if name in MEASURED_FEATURES]
        return list(dict.fromkeys([*RAW_SHAPES, *measured_columns]))

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each input: (particles, features), or (features,) for one with only the jet's."""
        return {
            name: (group.var_length, len(group.var_names)) if group.var_length else (len(group.var_names),)
            for name, group in self.groups.items()
        }


@numba.njit(cache=True, nogil=True)
def _gather_columns(table: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the transpose of the rows `starts[i]` to `starts[i] + counts[i]` of `table`, for all i."""
    columns = np.empty((table.shape[1], counts.sum()), np.float32)
    position = 0
    for jet in range(len(starts)):
        for column in range(table.shape[1]):
            for i in range(counts[jet]):
                columns[column, position + i] = table[starts[jet] + i, column]
        position += counts[jet]
    return columns


@numba.njit(cache=True, nogil=True)
def _scale_values(values: np.ndarray, parameters: np.ndarray, output: np.ndarray) -> None:
    """Write `values` to `output` as `Scaling` transforms them. `parameters` are from `_list_parameters`."""
    median, factor, lower_bound, upper_bound, infinity_value, nan_value = parameters
    replaces_infinity = not np.isnan(infinity_value)
    for i in range(len(values)):
        value = values[i]
        value = infinity_value if replaces_infinity and not abs(value) < np.inf else value
        value = (value - median) * factor
        value = lower_bound if value < lower_bound else value
        value = upper_bound if value > upper_bound else value
        output[i] = value if value == value else nan_value


@numba.njit(cache=True, nogil=True)
def _pad_jets(columns: np.ndarray, offsets: np.ndarray, length: int, pads: np.ndarray, wraps: bool) -> np.ndarray:
    """Return (jets, length, features) from (features, particles). With `wraps`, a jet's particles repeat."""
    feature_count = len(columns)
    output = np.empty((len(offsets) - 1, length * feature_count), np.float32)
    for jet in range(len(output)):
        row = output[jet]
        count = min(offsets[jet + 1] - offsets[jet], length)
        for feature in range(feature_count):
            values = columns[feature, offsets[jet] : offsets[jet] + count]
            for i in range(count):
                row[i * feature_count + feature] = values[i]
        # The padding is periodic, so each copy can double the filled part.
        origin = 0 if wraps and count else count * feature_count
        filled = count * feature_count
        if filled == origin and filled < len(row):
            row[filled : filled + feature_count] = pads
            filled += feature_count
        while filled < len(row):
            size = min(filled - origin, len(row) - filled)
            source = row[origin : origin + size]
            target = row[filled : filled + size]
            for i in range(size):
                target[i] = source[i]
            filled += size
    return output.reshape(len(output), length, feature_count)


def _list_parameters(scaling: Scaling) -> np.ndarray:
    """Return the parameters of `_scale_values`. NaN always becomes a number, since it would make the loss NaN."""
    bounds = np.clip([scaling.lower_bound, scaling.upper_bound], -MAX_FLOAT, MAX_FLOAT)
    infinity_value = np.nan if scaling.replace_inf_value is None else scaling.replace_inf_value
    return np.array(
        [scaling.median, scaling.norm_factor, *bounds, infinity_value, scaling.replace_nan_value or 0], np.float32
    )


class FeatureInputs:
    """Computes the inputs of `spec` for any rows of `candidates`, which have its columns."""

    def __init__(self, spec: FeatureSpec, candidates: ak.Array) -> None:
        self.groups = spec.groups
        self.formulas = {name: Formula(name, spec.definitions) for name in spec.names}
        self.scalings = {
            input_name: [group.var_infos.get(name, Scaling()) for name in group.var_names]
            for input_name, group in spec.groups.items()
        }
        self.parameters = {name: list(map(_list_parameters, scalings)) for name, scalings in self.scalings.items()}
        _, column_count = RAW_SHAPES[RAW_CONSTITUENTS]
        self.constituents = flatten_layout(candidates[RAW_CONSTITUENTS].layout).reshape(-1, column_count)
        self.offsets = get_offsets(candidates[RAW_CONSTITUENTS]) // column_count
        self.jets = unpack_axis(candidates[JET_AXIS])
        for feature in MEASURED_FEATURES.keys() & spec.operands:
            self.jets[feature] = np.asarray(candidates[MEASURED_FEATURES[feature]], np.float32)

    def __call__(self, rows: np.ndarray, transform: FeatureTransform | None = None) -> dict[str, np.ndarray]:
        """Return the inputs of the candidates at `rows`. `transform` gets a value for each particle, or each jet."""
        counts = self.offsets[rows + 1] - self.offsets[rows]
        jets = {name: values[rows] for name, values in self.jets.items()}
        particles = StoredConstituents(_gather_columns(self.constituents, self.offsets[rows], counts), counts, jets)

        def get_particle_values(name: str) -> np.ndarray:
            return particles[name] if name in PARTICLE_FEATURES else np.repeat(jets[name], counts)

        inputs = {}
        for input_name, group in self.groups.items():
            columns = np.empty((len(group.var_names), counts.sum() if group.var_length else len(rows)), np.float32)
            for name, parameters, column in zip(group.var_names, self.parameters[input_name], columns, strict=True):
                formula = self.formulas[name]
                is_per_particle = not PARTICLE_FEATURES.keys().isdisjoint(formula.operands)
                values = np.asarray(formula.evaluate(get_particle_values if is_per_particle else jets.__getitem__))
                if not values.ndim:  # a formula can be a constant
                    values = np.full(len(rows), values)
                if transform:
                    values = transform(name, values)
                if group.var_length and not is_per_particle:
                    values = np.repeat(values, counts)
                _scale_values(values.astype(np.float32, copy=False), parameters, column)
            if group.var_length:
                pads = np.array([scaling.pad for scaling in self.scalings[input_name]], np.float32)
                wraps = self.scalings[input_name][0].pad_mode == "wrap"
                inputs[input_name] = _pad_jets(columns, particles.offsets, group.var_length, pads, wraps)
            else:
                inputs[input_name] = np.ascontiguousarray(columns.T)
        return inputs


def pack_inputs(candidates: ak.Array, shapes: Mapping[str, Shape], features: FeatureSpec | None) -> InputFunction:
    """Return the function of a model's inputs: its named `features`, or else the stored tensors with `shapes`."""
    if features:
        return FeatureInputs(features, candidates)
    tensors = {name: PackedTensors(candidates[name], shape) for name, shape in shapes.items()}
    return lambda rows: {name: packed[rows] for name, packed in tensors.items()}
