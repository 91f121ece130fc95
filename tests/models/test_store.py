"""Saving, loading and exporting trained networks."""

import zipfile

import awkward as ak
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from onnx.helper import make_node

from higgsjet import pipeline
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.errors import UserError
from higgsjet.models import store
from higgsjet.models.backend import keras
from higgsjet.models.external import ExternalNetwork
from higgsjet.models.networks.layers import AdaptiveLayer
from higgsjet.models.scoring import network_inputs, predict_scores
from higgsjet.models.settings import Fold, TrainingSettings
from higgsjet.models.taggers import TAGGERS
from higgsjet.results import History

INPUT_SHAPES = DoubleBSelection().input_shapes


def build_model(tagger):
    return TAGGERS[tagger].build_model(INPUT_SHAPES, TrainingSettings())


def build_small_model(activation_layer):
    image = keras.Input((25, 25, 1), name="lund_image")
    features = activation_layer(keras.layers.Flatten()(image))
    return keras.Model({"lund_image": image}, keras.layers.Dense(1)(features))


def build_card(model, tagger="mine"):
    selection = DoubleBSelection(max_n2=0.3)
    return store.ModelCard(
        tagger=tagger, images=tuple(model.input), selection=selection, fold=Fold(0, 4), history=History()
    )


def adapt_layers(model, candidates):
    inputs = network_inputs(model, candidates)
    for layer in model.layers:
        if isinstance(layer, AdaptiveLayer):
            layer.adapt([inputs[layer.input.name]], regulariser=1.0)


@pytest.mark.slow
def test_saved_model_includes_its_card_and_preprocessing(candidates, tmp_path):
    model = build_model("two-stream")
    unadapted_scores = predict_scores(model, candidates)
    adapt_layers(model, candidates)
    expected = predict_scores(model, candidates)
    assert np.abs(expected - unadapted_scores).max() > 0.01

    card = build_card(model)
    path = tmp_path / "model.keras"
    store.save_model(model, card, path)
    assert store.read_card(path) == card
    assert_allclose(predict_scores(store.load_model(path), candidates), expected, rtol=1e-6)
    assert len(predict_scores(model, candidates[:0])) == 0


@pytest.mark.slow
def test_rejects_a_newer_format_and_a_truncated_archive(tmp_path):
    model = build_small_model(keras.layers.ReLU())
    path = tmp_path / "model.keras"
    store.save_model(model, build_card(model).model_copy(update={"format": 99}), path)
    with pytest.raises(UserError, match="format 99"):
        store.read_card(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UserError, match="damaged"):
        store.read_card(path)


def test_keras_session_uses_one_batch_shape(candidates, monkeypatch):
    """TensorFlow's memory grows with each new shape."""
    model = build_model("jet-image")
    predict_on_batch = model.predict_on_batch
    expected = predict_on_batch(network_inputs(model, candidates))[:, 0]
    batch_shapes = set()

    def record_shape(inputs):
        batch_shapes.add(inputs["jet_image"].shape)
        return predict_on_batch(inputs)

    monkeypatch.setattr(model, "predict_on_batch", record_shape)
    for rows in np.arange(1), np.arange(7), np.arange(150) % len(candidates):
        assert_allclose(predict_scores(model, candidates[rows]), expected[rows], rtol=1e-5)
    assert len(batch_shapes) == 1


@pytest.mark.slow
def test_saved_model_scores_without_tensorflow(tmp_path):
    model = build_small_model(keras.layers.ReLU())
    path = tmp_path / "model.keras"
    store.save_model(model, build_card(model), path)
    session = store.load_network(path)
    assert not isinstance(session, store.KerasSession)
    inputs = {"lund_image": np.random.default_rng(1).normal(size=(5, 25, 25, 1)).astype(np.float32)}
    assert np.allclose(session(inputs), store.KerasSession(model)(inputs), atol=1e-5)


@pytest.mark.slow
def test_model_with_an_unsupported_operation_gets_no_onnx_copy(tmp_path):
    model = build_small_model(keras.layers.Lambda(tf.math.bessel_i0e))
    assert store._convert_to_verified_onnx(model, build_card(model), tmp_path / "model.keras") is None


@pytest.mark.slow
@pytest.mark.parametrize("tagger", ["two-stream", "no-neutral", "lund-cnn", "particles", "mass-blind"])
def test_exported_scores_equal_keras_scores(tagger, candidates, small_file, write_model, tmp_path):
    model = build_model(tagger)
    rng = np.random.default_rng(1)
    model.set_weights([weight + 0.01 * rng.normal(size=weight.shape) for weight in model.get_weights()])
    adapt_layers(model, candidates)
    expected = predict_scores(model, candidates)
    assert np.ptp(expected) > 1e-3

    card = build_card(model, tagger)
    keras_path = tmp_path / "network.keras"
    onnx_path = tmp_path / "network.onnx"
    store.save_model(model, card, keras_path)
    pipeline.export(keras_path, onnx_path)
    assert store.read_card(onnx_path) == card

    network = ExternalNetwork(file=str(onnx_path))
    columns = {name: candidates[name] for name in candidates.fields}
    assert set(network.list_input_columns(INPUT_SHAPES)) <= set(columns)
    assert_allclose(network(columns, lambda name: np.asarray(columns[name]), INPUT_SHAPES), expected, atol=1e-5)

    def run_score_command(model_path):
        output_path = tmp_path / f"{model_path.name}.parquet"
        pipeline.score(model_path, [small_file], output_path, workers=1)
        return ak.from_parquet(output_path)

    keras_table = run_score_command(keras_path)
    onnx_table = run_score_command(onnx_path)
    assert onnx_table.fields == keras_table.fields
    for field in keras_table.fields:
        assert_allclose(np.asarray(keras_table[field]), np.asarray(onnx_table[field]), rtol=1e-5, atol=1e-5)

    user_file = write_model([make_node("Identity", ["x"], ["y"])])
    with pytest.raises(UserError, match="didn't write it"):
        pipeline.export(keras_path, user_file)


@pytest.mark.parametrize("card_text", ["{}", "[]", '{"format": 1}'])
def test_card_without_its_fields_is_reported_as_damaged(tmp_path, card_text):
    path = tmp_path / "model.keras"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(store.CARD_NAME, card_text)
    with pytest.raises(UserError, match="is damaged"):
        store.read_card(path)
