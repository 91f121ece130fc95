"""The transformer's inputs, its agreement with weaver, and its training on each backend."""

import os
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose
from transformer_training import train_on_toy_jets
from weaver_checkpoint import build_raw_sets, build_state_dict, write_checkpoint

from higgsjet.analysis.features.jetclass import JetConstituents
from higgsjet.analysis.features.raw_constituents import RAW_SHAPES
from higgsjet.analysis.images import dense
from higgsjet.errors import UserError
from higgsjet.models import backend, epochs
from higgsjet.models.backend_choice import get_backend_name
from higgsjet.models.networks.transformer import load_backbone
from higgsjet.models.networks.transformer_inputs import ParticleFeatures
from higgsjet.models.settings import TransformerSettings

# The class count, the feature count and `is_legacy` of `build_state_dict`, with the embeddings that weaver 0.5.5 gives
# for those weights and the 12 hardest particles of `build_raw_sets([5, 14])`, under each public model's data config.
WEAVER_EMBEDDINGS = {
    (188, 17, True): [
        [0.02444, 0.72342, -0.90187, -1.65416, 0.35104, -0.75499, 1.19373, -0.15627],
        [-0.05531, 0.83183, -0.87918, -1.78425, 0.42495, -0.67132, 1.02273, -0.13999],
    ],
    (10, 13, True): [
        [-1.19504, 0.29687, 1.10867, -0.59357, -0.13288, 3.2663, -0.69766, 0.95078],
        [-1.29854, 0.377, 1.17838, -0.55495, -0.15892, 3.23213, -0.61795, 0.83438],
    ],
    (10, 7, False): [
        [-1.73412, -1.08094, 0.50007, -0.70355, 2.02426, -1.08744, -0.22496, 0.41713],
        [-1.42884, -1.50348, 0.33373, -0.75965, 2.1211, -0.89586, 0.03762, 0.37181],
    ],
}
UNSCALED_FEATURES = """part_charge part_isChargedHadron part_isNeutralHadron part_isPhoton part_isElectron part_isMuon
    part_d0 part_d0err part_dz part_dzerr part_deta part_dphi"""
FIRST_UNSCALED_INDEX = 5


def compute_features(raw_sets, uses_tracks=True, training=False):
    layer = ParticleFeatures(128, 17, scales_momenta=True, uses_tracks=uses_tracks)
    features, _, padding_logits = layer([raw_sets[name] for name in RAW_SHAPES], training=training)
    return np.asarray(features), np.asarray(padding_logits) == 0


@pytest.mark.parametrize("options", WEAVER_EMBEDDINGS)
def test_embedding_equals_weavers(options, tmp_path):
    path = write_checkpoint(tmp_path / "model.pt", build_state_dict(*options))
    backbone = load_backbone(TransformerSettings(pretrained=path, particles=12), ["track_summary"])
    embeddings = backbone.predict_on_batch(build_raw_sets([5, 14]))  # as a graph, which TensorFlow rewrites
    assert_allclose(embeddings[:, 0], WEAVER_EMBEDDINGS[options], atol=2e-5)


def test_stored_constituents_give_jetclass_features(candidates):
    raw_sets = {name: dense(candidates[name], shape) for name, shape in RAW_SHAPES.items()}
    features, is_present = compute_features(raw_sets)
    assert is_present.sum(axis=1).tolist() == np.minimum(ak.num(candidates.constituents), 128).tolist()
    particles = JetConstituents(candidates.constituents)
    for index, name in enumerate(UNSCALED_FEATURES.split(), FIRST_UNSCALED_INDEX):
        expected = particles.pad_values(particles[name], 128, 0).clip(max=1 if name.endswith("err") else None)
        assert_allclose(features[is_present][:, index], expected[is_present], atol=1e-5, err_msg=name)

    untracked_features, _ = compute_features(raw_sets, uses_tracks=False)
    assert np.flatnonzero((untracked_features != features).any(axis=(0, 1))).tolist() == [11, 12, 13, 14]
    assert not untracked_features[..., 11:15].any()


def test_training_features_are_those_of_a_reflected_jet():
    raw_sets = build_raw_sets([20])
    reflections = []
    for y_sign, z_sign in (1, 1), (1, -1), (-1, 1), (-1, -1):
        reflected_sets = {
            "raw_constituents": raw_sets["raw_constituents"]
            * np.float32([1, y_sign, z_sign, 1, 1, y_sign, 1, z_sign, 1]),
            "jet_axis": raw_sets["jet_axis"] * np.float32([1, z_sign, y_sign, 1]),
        }
        reflections.append(compute_features(reflected_sets)[0][0, :20])
    backend.keras.utils.set_random_seed(1)
    features, _ = compute_features({name: values.repeat(40, 0) for name, values in raw_sets.items()}, training=True)
    is_match = abs(features[:, None, :20] - reflections).max(axis=(2, 3)) < 1e-4
    assert (is_match.sum(axis=1) == 1).all() and is_match.any(axis=0).all()


def test_backbone_from_scratch_ignores_padding_and_order():
    backbone = load_backbone(TransformerSettings(particles=8, blocks=1, heads=2), [])
    raw_sets = build_raw_sets([5, 1])
    for values in raw_sets.values():
        values[1] = 0  # as in the row that stands for an empty batch
    expected = np.asarray(backbone(raw_sets))
    assert expected.shape == (2, 1, 32) and np.isfinite(expected).all()
    raw_sets["raw_constituents"][:, :8] = raw_sets["raw_constituents"][:, [7, 3, 0, 6, 1, 4, 5, 2]]
    assert_allclose(backbone(raw_sets), expected, atol=1e-5)


@pytest.mark.slow
def test_fine_tuning_learns_with_smaller_steps_in_the_pretrained_layers(tmp_path):
    model, history = train_on_toy_jets(tmp_path)
    assert history.validation_loss[-1] < 0.9 * np.log(2)
    kernel = model.get_layer("backbone").get_layer("block0_fc1").get_weights()[0]
    largest_change = abs(kernel - build_state_dict()["mod.blocks.0.fc1.weight"].T).max()
    assert 1e-3 < largest_change < 0.03  # 32 steps at a mean rate of 5e-4, where the head's is 1e-2


def train_two_steps(monkeypatch, min_compiled_parameters):
    """Return whether XLA was used, and the change of each variable, including the states of the random generators."""
    keras = backend.keras
    monkeypatch.setattr(epochs, "MIN_COMPILED_PARAMETERS", min_compiled_parameters)
    keras.utils.set_random_seed(1)
    backbone = load_backbone(TransformerSettings(blocks=1, heads=1, particles=6), ())
    inputs = {name: keras.Input(shape, name=name) for name, shape in RAW_SHAPES.items()}
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(backbone(inputs)[:, 0]))
    initial_values = [variable.numpy() for variable in model.variables]
    batch = (build_raw_sets([4, 9]), np.float32([[0], [1]]), np.ones(2, np.float32))
    run_epoch = epochs.build_epoch_function(model, keras.optimizers.SGD(0.001), keras.losses.binary_crossentropy)
    run_epoch(iter([batch, batch]))
    changes = [variable.numpy() - initial for variable, initial in zip(model.variables, initial_values, strict=True)]
    return model.jit_compile, np.concatenate([change.ravel() for change in changes])


@pytest.mark.slow
def test_steps_compiled_with_xla_equal_those_of_the_graph(monkeypatch):
    # XLA draws other random numbers from the same seed, so the reflections are drawn and then discarded.
    draw_signs = ParticleFeatures._draw_signs
    monkeypatch.setattr(ParticleFeatures, "_draw_signs", lambda *arguments: abs(draw_signs(*arguments)))
    uses_xla, expected = train_two_steps(monkeypatch, epochs.MIN_COMPILED_PARAMETERS)
    assert not uses_xla
    assert np.count_nonzero(abs(expected) > 1e-5) > 1000
    uses_xla, actual = train_two_steps(monkeypatch, 0)
    assert uses_xla
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_jax_fine_tunes_the_transformer(tmp_path):
    script = Path(__file__).parents[1] / "transformer_training.py"
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    process = subprocess.run([sys.executable, script, tmp_path], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    device, validation_loss = process.stdout.splitlines()
    assert device == "on the CPU, with jax, in float32"
    assert float(validation_loss) < 0.9 * np.log(2)


@pytest.mark.parametrize(
    ("capability", "allows_mixed_precision", "expected"),
    [(9, True, "mixed_bfloat16"), (7, True, "mixed_float16"), (9, False, "float32")],
)
def test_gpu_trains_in_mixed_precision(capability, allows_mixed_precision, expected, monkeypatch):
    monkeypatch.setattr(backend, "find_gpu", lambda: backend.Gpu("X100", capability))
    dtype_policy = backend.choose_dtype_policy(allows_mixed_precision)
    assert backend.describe_device(dtype_policy) == f"on the GPU X100, with tensorflow, in {expected}"


def test_mixed_precision_keeps_the_pair_layers_in_float32():
    backend.keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        backbone = load_backbone(TransformerSettings(blocks=1, heads=1, particles=4), ())
    finally:
        backend.keras.config.set_dtype_policy("float32")
    assert backbone.get_layer("pair_dense0").compute_dtype == "float32"
    assert backbone.get_layer("block0_fc1").compute_dtype == "bfloat16"


def test_unknown_backend_is_refused(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "numpy")
    with pytest.raises(UserError, match="KERAS_BACKEND is numpy: choose from tensorflow, jax, torch"):
        get_backend_name()
