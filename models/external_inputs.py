"""Filling the input tensors of an external ONNX network from named features of the candidates."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from higgsjet.analysis.features.jetclass import (
    AXIS_FEATURES,
    CONSTITUENTS,
    PARTICLE_FEATURES,
    TRACK_FEATURES,
    JetConstituents,
    compute_jet_feature,
    list_jet_columns,
    read_stored_features,
)
from higgsjet.analysis.features.tensors import NAMED_FEATURES
from higgsjet.analysis.images import Shape, dense
from higgsjet.errors import UserError
from higgsjet.models.formulas import Formula
from higgsjet.models.preprocessing import FeatureGroup, Scaling
from higgsjet.models.runtime import DeclaredShape

DEFAULT_PARTICLE_COUNT = 128
"""The length of the particle axis, for a network that takes any number."""
PARTICLE_PREFIXES = ("part_", "pfcand_", "sv_")
"""The prefixes of weaver's per-particle and per-vertex features."""


@dataclass
class InferenceBatch:
    """A slice of the candidates, whose features are computed on demand."""

    stored_columns: Mapping[str, Any]
    """The tensors and constituents of all candidates."""
    get_full_column: Callable[[str], np.ndarray]
    """Returns any other column, for all candidates."""
    tensor_shapes: Mapping[str, Shape]
    row_slice: slice
    _tensors: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def row_count(self) -> int:
        return len(self.get_stored_column("pt"))

    @cached_property
    def particles(self) -> JetConstituents:
        axis_features = read_stored_features(AXIS_FEATURES, self.get_column)
        return JetConstituents(self.get_stored_column(CONSTITUENTS), axis_features)

    def get_stored_column(self, name: str) -> Any:
        return self.stored_columns[name][self.row_slice]

    def get_column(self, name: str) -> np.ndarray:
        return self.get_full_column(name)[self.row_slice]

    def get_tensor(self, name: str) -> np.ndarray:
        """Return a stored image or set as a dense array."""
        if name not in self._tensors:
            self._tensors[name] = dense(self.get_stored_column(name), self.tensor_shapes[name])
        return self._tensors[name]

    def get_jet_values(self, feature: str) -> np.ndarray:
        """Return the `feature` of each candidate."""
        return compute_jet_feature(feature, self.get_column, self.get_stored_column)

    def get_particle_values(self, feature: str) -> np.ndarray:
        """Return the `feature` of each particle, or of its jet. The jet's momentum is uncorrected, as theirs is."""
        if feature in PARTICLE_FEATURES:
            return self.particles[feature]
        if feature in AXIS_FEATURES:
            return self.particles.axis[feature]
        return self.get_jet_values(feature)[self.particles.jet_indices]


@dataclass(frozen=True)
class NetworkInput:
    """One input tensor of the network, with the features that fill it."""

    group: FeatureGroup
    formulas: Mapping[str, Formula]
    shape: DeclaredShape
    """The shape without the batch axis."""
    has_features_first: bool
    """Whether the axes are (features, particles), and not the reverse."""
    has_sequences: bool
    """Whether any feature has a value for each particle, or for each row of a set."""

    @property
    def declared_length(self) -> int | None:
        """The length of the particle axis in the ONNX file, or None if it is dynamic."""
        return self.shape[1 if self.has_features_first else 0]

    @property
    def length(self) -> int:
        """The length to which a sequence is truncated or padded."""
        default_length = DEFAULT_PARTICLE_COUNT if self.has_sequences else 1
        return self.declared_length or self.group.var_length or self.group.max_length or default_length

    @property
    def uses_tracks(self) -> bool:
        """Whether one of its particle features needs impact parameters."""
        return any(operand in TRACK_FEATURES for formula in self.formulas.values() for operand in formula.operands)

    def list_columns(self) -> list[str]:
        """Return the stored columns and tensors that its features are computed from, possibly with repeats."""
        columns = []
        for formula in self.formulas.values():
            is_per_particle = _is_per_particle(formula)
            for operand in formula.operands:
                tensor_name = operand.partition(".")[0]
                if operand in PARTICLE_FEATURES or (is_per_particle and operand in AXIS_FEATURES):
                    columns.append(CONSTITUENTS)
                elif tensor_name in NAMED_FEATURES:
                    columns.append(tensor_name)
                else:
                    columns += list_jet_columns(operand)
        return columns

    def build_tensor(self, batch: InferenceBatch) -> np.ndarray:
        """Return this input's values for the candidates in `batch`."""
        names = self.group.var_names
        if names[0] in batch.tensor_shapes:
            return batch.get_tensor(names[0])
        features = [self._compute_feature(name, batch) for name in names]
        if len({values.shape for values in features}) > 1:
            raise UserError(f"the features {', '.join(names)} of one input have different lengths")
        if not self.shape:
            return features[0]
        return np.stack(features, axis=1 if self.has_features_first else -1)

    def _compute_feature(self, name: str, batch: InferenceBatch) -> np.ndarray:
        """Return one scaled feature, with a particle axis if the input has one."""
        scaling = self.group.var_infos.get(name, Scaling())
        formula = self.formulas[name]
        if _is_per_particle(formula):
            values = scaling(formula.evaluate(batch.get_particle_values))
            if scaling.pad_mode == "wrap":
                return batch.particles.pad_cyclically(values, self.length)
            return batch.particles.pad_values(values, self.length, scaling.pad)
        if name.partition(".")[0] in NAMED_FEATURES:
            return self._compute_set_feature(name, scaling, batch)
        values = scaling(np.broadcast_to(formula.evaluate(batch.get_jet_values), batch.row_count))
        if len(self.shape) < 2:
            return values
        return np.repeat(values[:, None], self.length, axis=1)

    def _compute_set_feature(self, name: str, scaling: Scaling, batch: InferenceBatch) -> np.ndarray:
        """Return one feature of a stored set, for a `name` such as `jet_summary.ln_pt`."""
        tensor_name, _, feature = name.partition(".")
        tensor = batch.get_tensor(tensor_name)
        is_filled_row = tensor[..., 0] != 0
        feature_index = NAMED_FEATURES[tensor_name].index(feature)
        values = np.where(is_filled_row, scaling(tensor[..., feature_index]), scaling.pad)
        if len(self.shape) < 2:
            return values[:, 0]
        if batch.tensor_shapes[tensor_name][0] == 1:
            return np.repeat(values, self.length, axis=1)
        padding_length = max(self.length - values.shape[1], 0) if self.declared_length else 0
        return np.pad(values[:, : self.length], [(0, 0), (0, padding_length)], constant_values=scaling.pad)


def _is_per_particle(formula: Formula) -> bool:
    return not PARTICLE_FEATURES.keys().isdisjoint(formula.operands)


def has_sequence_feature(features: Iterable[str], tensor_shapes: Mapping[str, Shape]) -> bool:
    """Return whether any of `features` has a value for each particle, or for each of several rows of a set."""
    for feature in features:
        tensor_name = feature.partition(".")[0]
        if feature in PARTICLE_FEATURES or (tensor_name in tensor_shapes and tensor_shapes[tensor_name][0] > 1):
            return True
    return False


def find_feature_axes(shape: DeclaredShape, feature_count: int) -> list[int]:
    """Return the axes of size `feature_count` or, if there are none, the dynamic axes."""
    matching_axes = [axis for axis, size in enumerate(shape) if size == feature_count]
    return matching_axes or [axis for axis, size in enumerate(shape) if size is None]


def can_fill_shape(
    shape: DeclaredShape, features: list[str], has_sequences: bool, tensor_shapes: Mapping[str, Shape]
) -> bool:
    """Return whether `features` can fill an input whose `shape`, without the batch axis, is given."""
    if features[0] in tensor_shapes:
        tensor_shape = tensor_shapes[features[0]]
        if len(features) > 1 or len(shape) != len(tensor_shape):
            return False
        return all(size in (None, tensor_size) for size, tensor_size in zip(shape, tensor_shape, strict=True))
    if not shape:
        return len(features) == 1 and not has_sequences
    allowed_axis_counts = (2,) if has_sequences else (1, 2)
    return len(shape) in allowed_axis_counts and bool(find_feature_axes(shape, len(features)))


def check_feature_name(name: str, is_only_feature: bool) -> None:
    """Raise `UserError` for an unknown feature. No similar name is suggested, since it would be another quantity."""
    tensor_name, _, feature = name.partition(".")
    is_entire_tensor = not feature and is_only_feature
    if tensor_name in NAMED_FEATURES and feature not in NAMED_FEATURES[tensor_name] and not is_entire_tensor:
        known_features = ", ".join(NAMED_FEATURES[tensor_name])
        raise UserError(f"unknown feature of {tensor_name} '{feature}': it has {known_features}")
    if name.startswith(PARTICLE_PREFIXES) and name not in PARTICLE_FEATURES:
        known_features = ", ".join(PARTICLE_FEATURES)
        raise UserError(f"unknown feature '{name}': the particles have only {known_features}")
