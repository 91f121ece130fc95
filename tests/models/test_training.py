"""The training loop: preprocessing, batch sizes and early stopping."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.models.scoring import predict_scores
from higgsjet.models.settings import Fold, TrainingSettings
from higgsjet.models.taggers import TAGGERS
from higgsjet.models.training import train_network

INPUT_SHAPES = {"jet_image": (16, 16, 3)}
FOLD = Fold(0, 4)
EVENT_COUNT = 400
HITS_PER_IMAGE = 6

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def events():
    """Images in which the signal's hits are in the upper half. Only events outside the training hit pixel 0."""
    rng = np.random.default_rng(1)
    identities = np.arange(EVENT_COUNT, dtype=np.uint64)
    is_signal = rng.random(EVENT_COUNT) < 0.5
    pixels = 3 * (rng.integers(1, 128, (EVENT_COUNT, HITS_PER_IMAGE)) + 128 * is_signal[:, None])
    pixels[~FOLD.is_training(identities), 0] = 0
    images = ak.zip({"pixel": pixels, "value": np.ones(pixels.shape, np.float32)})
    return ak.Array(
        {
            "identity": identities,
            "is_signal": is_signal,
            "weight": np.ones(EVENT_COUNT),
            "mass": np.ones(EVENT_COUNT),
            "jet_image": ak.from_regular(images),
        }
    )


def train_on_events(events, settings, compute_gain=None, **options):
    def stream_events(columns, fold_mask, rng):
        yield events[fold_mask(events.identity)]

    return train_network(TAGGERS["jet-image"], INPUT_SHAPES, stream_events, FOLD, compute_gain, settings, 1, **options)


@pytest.mark.parametrize("optimizer", ["adadelta", "adam"])
def test_training_learns_and_standardises_on_training_events_only(optimizer, events):
    settings = TrainingSettings(optimizer=optimizer, batch_size=32, max_epochs=3, stop_on="loss")
    model, history = train_on_events(events, settings, lambda candidates, scores: 1.0)
    assert history.loss[-1] < 0.2
    assert np.asarray(model.get_layer("jet_image_preprocess").mean)[0, 0, 0] == 0
    assert model.get_layer("jet_image_conv1").compute_dtype == "float32"
    test_events = events[FOLD.is_test(events.identity)]
    assert np.mean((predict_scores(model, test_events) > 0.5) == test_events.is_signal) > 0.8


@pytest.mark.parametrize(
    ("batch_size", "min_steps", "expected_step_count"), [(50, 1, 4), (50, 3, 4), (1000, 10, 10), (50, 10**6, 100)]
)
def test_batches_shrink_to_reach_min_steps(batch_size, min_steps, expected_step_count, events):
    processed_counts = []

    def record_step(epoch, processed_count, total_count):
        processed_counts.append(processed_count)

    settings = TrainingSettings(batch_size=batch_size, min_steps=min_steps, max_epochs=1, stop_on="loss")
    train_on_events(events, settings, on_step=record_step)
    assert len(processed_counts) == expected_step_count
    assert processed_counts[-1] == EVENT_COUNT // 2


def test_early_stopping_keeps_the_best_epoch(events):
    gains = iter([1.0, 1.5, 1.4, 1.45, 9.0])
    scores_by_epoch = []

    def compute_gain(candidates, scores):
        scores_by_epoch.append(scores)
        return next(gains)

    model, history = train_on_events(events, TrainingSettings(bfloat16=False), compute_gain)
    assert history.best_epoch == 2
    assert history.validation_gain == [1.0, 1.5, 1.4, 1.45]
    validation_events = events[FOLD.is_validation(events.identity)]
    assert_allclose(predict_scores(model, validation_events), scores_by_epoch[1], rtol=1e-5)
