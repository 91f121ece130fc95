"""Layers that derive a Particle Transformer's features from raw constituents, as weaver does for JetClass.

They compute in float32 and in weaver's order of operations: the mass of a particle's pair with itself is rounding
noise, and the pretrained models depend on it.
"""

from collections.abc import Sequence
from math import pi
from typing import Any

import numpy as np

from higgsjet.analysis.features.jetclass import REFERENCE_PT_GEV
from higgsjet.analysis.features.raw_constituents import SPECIES_CODES
from higgsjet.models.backend import keras

ops = keras.ops

MIN_LOG_ARGUMENT = 1e-8
MIN_LIGHT_CONE_MOMENTUM = 1e-20
FEATURE_LIMIT = 5.0
MAX_IMPACT_ERROR_MM = 1.0
MASKED_LOGIT = -1e4
"""The attention logit of padding. It is finite in float16."""


def _compute_clipped_log(values: Any) -> Any:
    return ops.log(ops.maximum(values, MIN_LOG_ARGUMENT))


def _wrap_angle(angles: Any) -> Any:
    """Return `angles` in [−π, π). An angle of 0 stays exactly 0, however a graph optimiser folds the constants."""
    return angles - 2 * pi * ops.floor(angles / (2 * pi) + 0.5)


def _rescale_feature(values: Any, centre: float, factor: float) -> Any:
    """Apply one of the transformations in JetClass's data config."""
    return ops.clip((values - centre) * factor, -FEATURE_LIMIT, FEATURE_LIMIT)


def _decode_species(species: Any) -> list[Any]:
    """Return the charge, and JetClass's five flags."""
    flags = {name: ops.cast(ops.equal(ops.abs(species), code), "float32") for name, code in SPECIES_CODES.items()}
    return [ops.sign(species) * (1 - flags["part_isPhoton"]), *flags.values()]


@keras.saving.register_keras_serializable("higgsjet")
class ParticleFeatures(keras.layers.Layer):
    """Takes [raw constituents, jet axis], and returns the features, four-momenta and attention logits of the hardest.

    In training, each jet is reflected at random in φ and along the beam.
    """

    def __init__(
        self, particle_count: int, feature_count: int, scales_momenta: bool, uses_tracks: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.particle_count = particle_count
        self.feature_count = feature_count
        self.scales_momenta = scales_momenta
        self.uses_tracks = uses_tracks
        self.seed_generator = keras.random.SeedGenerator()

    def _draw_signs(self, jet_values: Any, training: bool) -> Any:
        if not training:
            return 1.0
        return ops.where(keras.random.uniform(ops.shape(jet_values), seed=self.seed_generator) < 0.5, -1.0, 1.0)

    def call(self, inputs: Sequence[Any], training: bool = False) -> tuple[Any, Any, Any]:
        constituents, axis = inputs
        px, py, pz, energy, species, *impact_parameters = ops.unstack(constituents[:, : self.particle_count], axis=2)
        jet_pt, jet_eta, jet_phi, jet_energy = ops.unstack(axis, axis=2)
        # Padding gets a momentum, so that all its features are finite.
        is_present = energy > 0
        px = ops.where(is_present, px, 1.0)
        energy = ops.where(is_present, energy, 1.0)
        jet_pt = ops.where(jet_pt > 0, jet_pt, 1.0)

        pt = ops.sqrt(ops.maximum(px * px + py * py, MIN_LIGHT_CONE_MOMENTUM))
        phi_signs = self._draw_signs(jet_pt, training)
        delta_eta = (ops.arcsinh(pz / pt) - jet_eta) * ops.where(jet_eta > 0, 1.0, -1.0)
        delta_phi = _wrap_angle(ops.arctan2(py, px) - jet_phi) * phi_signs
        momenta = ops.stack([px, py, pz, energy], axis=2)
        scale: Any = 1.0
        if self.scales_momenta:
            momenta = momenta / ops.expand_dims(jet_pt, 2) * REFERENCE_PT_GEV
            scale = REFERENCE_PT_GEV / jet_pt

        d0, d0_error, dz, dz_error = (values * float(self.uses_tracks) for values in impact_parameters)
        leading_features = [
            _rescale_feature(ops.log(pt * scale), 1.7, 0.7),
            _rescale_feature(ops.log(energy * scale), 2.0, 0.7),
            _rescale_feature(ops.log(pt / jet_pt), -4.7, 0.7),
            _rescale_feature(ops.log(energy / ops.maximum(jet_energy, MIN_LOG_ARGUMENT)), -4.7, 0.7),
            _rescale_feature(ops.sqrt(delta_eta * delta_eta + delta_phi * delta_phi), 0.2, 4.0),
            *_decode_species(species),
            ops.tanh(d0) * phi_signs,
            ops.minimum(d0_error, MAX_IMPACT_ERROR_MM),
            ops.tanh(dz) * self._draw_signs(jet_pt, training),
            ops.minimum(dz_error, MAX_IMPACT_ERROR_MM),
        ]
        features = ops.stack([*leading_features[: self.feature_count - 2], delta_eta, delta_phi], axis=2)
        return features, momenta, ops.where(is_present, 0.0, MASKED_LOGIT)

    def get_config(self) -> dict[str, Any]:
        names = ("particle_count", "feature_count", "scales_momenta", "uses_tracks")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("higgsjet")
class PairFeatures(keras.layers.Layer):
    """Takes four-momenta, and returns ln kt, ln z, ln Δ and ln m² of each pair in the lower triangle."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def call(self, momenta: Any) -> Any:
        px, py, pz, energy = ops.unstack(momenta, axis=2)
        pt = ops.sqrt(px * px + py * py)
        rapidity = 0.5 * ops.log(
            ops.maximum(1 + 2 * pz / ops.maximum(energy - pz, MIN_LIGHT_CONE_MOMENTUM), MIN_LIGHT_CONE_MOMENTUM)
        )
        particles = ops.stack([px, py, pz, energy, pt, rapidity, ops.arctan2(py, px)], axis=2)
        first, second = (
            ops.unstack(ops.take(particles, indices.astype(np.int32), axis=1), axis=2)
            for indices in np.tril_indices(momenta.shape[1])
        )
        pair_px, pair_py, pair_pz, pair_energy, pt_sum = (first[index] + second[index] for index in range(5))
        *_, first_pt, first_rapidity, first_phi = first
        *_, second_pt, second_rapidity, second_phi = second
        delta = ops.sqrt(ops.square(first_rapidity - second_rapidity) + ops.square(_wrap_angle(first_phi - second_phi)))
        softer_pt = ops.minimum(first_pt, second_pt)
        mass_squared = ops.square(pair_energy) - (ops.square(pair_px) + ops.square(pair_py) + ops.square(pair_pz))
        values = [softer_pt * delta, softer_pt / ops.maximum(pt_sum, MIN_LOG_ARGUMENT), delta, mass_squared]
        return _compute_clipped_log(ops.stack(values, axis=2))


@keras.saving.register_keras_serializable("higgsjet")
class FixedScaling(keras.layers.Layer):
    """Applies a constant scale and offset to each feature. It holds a pretrained batch normalisation."""

    def __init__(self, initial_scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.initial_scale = initial_scale

    def build(self, input_shape: tuple[int, ...]) -> None:
        initializer = keras.initializers.Constant(self.initial_scale)
        self.scale = self.add_weight(shape=input_shape[-1:], initializer=initializer, trainable=False, name="scale")
        self.offset = self.add_weight(shape=input_shape[-1:], initializer="zeros", trainable=False, name="offset")

    def call(self, features: Any) -> Any:
        return features * self.scale + self.offset

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"initial_scale": self.initial_scale}
