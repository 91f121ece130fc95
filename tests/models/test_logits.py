"""A user's network that returns a logit is trained and scored as a probability."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.models import store
from higgsjet.models.backend import keras
from higgsjet.models.logits import has_logit_output
from higgsjet.models.scoring import predict_scores
from higgsjet.models.settings import Fold, TrainingSettings
from higgsjet.models.taggers import Network
from higgsjet.models.training import train_network

Dense = keras.layers.Dense
INPUT_SHAPES = {"jet_image": (1, 1, 1)}


def build_model(build_head):
    image = keras.Input(INPUT_SHAPES["jet_image"], name="jet_image")
    return keras.Model({"jet_image": image}, build_head(keras.layers.Flatten()(image)))


@pytest.mark.parametrize(
    ("build_head", "expected"),
    [
        (lambda features: Dense(1)(features), True),
        (lambda features: Dense(1, kernel_initializer="zeros")(Dense(4, "sigmoid")(features)), True),
        (lambda features: Dense(1, "tanh")(features), True),
        (lambda features: Dense(1, "sigmoid")(features), False),
        (lambda features: Dense(2, "softmax")(features)[:, 1:], False),
        (lambda features: keras.Sequential([Dense(1), keras.layers.Activation("sigmoid")])(features), False),
        (
            lambda features: keras.layers.Average()(
                [Dense(1, "sigmoid")(features), keras.ops.sigmoid(Dense(1)(features))]
            ),
            False,
        ),
    ],
)
def test_logits_are_detected_without_changing_the_weights(build_head, expected):
    model = build_model(build_head)
    original_weights = model.get_weights()
    assert has_logit_output(model) == expected
    for actual, original in zip(model.get_weights(), original_weights, strict=True):
        assert_array_equal(actual, original)


@pytest.mark.slow
def test_logit_network_learns_the_posterior_probability(tmp_path):
    """For unit Gaussians at −1 and 1, the probability of signal is the sigmoid of twice the value."""
    rng = np.random.default_rng(2)
    event_count = 4000
    is_signal = rng.random(event_count) < 0.5
    values = rng.normal(2.0 * is_signal - 1).astype(np.float32)
    pixels = ak.zip({"pixel": np.zeros((event_count, 1), int), "value": values[:, None]})
    events = ak.Array(
        {
            "identity": np.arange(event_count, dtype=np.uint64),
            "is_signal": is_signal,
            "weight": np.ones(event_count),
            "jet_image": ak.from_regular(pixels),
        }
    )

    def stream_events(columns, fold_mask, rng):
        yield events[fold_mask(events.identity)]

    network = Network(lambda shapes: build_model(Dense(1)), ("jet_image",))
    settings = TrainingSettings(optimizer="adam", learning_rate=0.1, max_epochs=5, stop_on="loss", bfloat16=False)
    model, history = train_network(network, INPUT_SHAPES, stream_events, Fold(0, 4), None, settings, seed=1)
    card = store.ModelCard(
        tagger="mine", images=("jet_image",), selection=DoubleBSelection(), fold=Fold(0, 4), history=history
    )
    store.save_model(model, card, tmp_path / "mine.keras")
    assert_allclose(predict_scores(store.load_network(tmp_path / "mine.keras"), events), expit(2 * values), atol=0.05)
