"""The two parts of a mass-blind training: the reweighting, and the mass regression."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.errors import UserError
from higgsjet.models.backend import keras
from higgsjet.models.reweighting import TrainingWeights
from higgsjet.models.scoring import compute_outputs, compute_regressed_mass, predict_scores
from higgsjet.models.settings import Fold, Reweighting, TrainingSettings
from higgsjet.models.taggers import Network
from higgsjet.models.training import train_network


def generate_events(event_count, seed=1):
    """Return a background that falls in mass and a flat signal.

    The input `features` holds the scaled mass and a discriminant, which separates the classes weakly and also
    determines the ratio of the signal's true mass to its measured one.
    """
    rng = np.random.default_rng(seed)
    is_signal = rng.random(event_count) < 0.5
    msd = np.where(is_signal, rng.uniform(40, 200, event_count), 40 + rng.exponential(50, event_count) % 160)
    discriminant = rng.normal(1.0 * is_signal, 1)
    pt = 450 + rng.exponential(np.where(is_signal, 130, 90))
    weights = rng.lognormal(0, 0.3, event_count) * np.where(is_signal, 1e-6, 1)
    has_true_mass = is_signal & (rng.random(event_count) < 0.9)
    return ak.Array(
        {
            "msd": msd,
            "mass": msd,
            "pt": pt,
            "identity": np.arange(event_count, dtype=np.uint64),
            "is_signal": is_signal,
            "weight": weights,
            "true_mass": np.where(has_true_mass, msd * np.exp(0.05 * discriminant), np.nan),
            "features": ak.from_regular(np.column_stack([msd / 50 - 2, discriminant]).astype(np.float32)),
        }
    )


def train_linear_model(events, regresses_mass=False, reweighting=None):
    def build_model(shapes):
        inputs = {"features": keras.Input(shapes["features"], name="features")}
        features = keras.layers.Flatten()(inputs["features"])
        score = keras.layers.Dense(1, "sigmoid")(features)
        if not regresses_mass:
            return keras.Model(inputs, score)
        log_mass_correction = keras.layers.Dense(1, kernel_initializer="zeros")(features)
        return keras.Model(inputs, keras.layers.Concatenate()([score, log_mass_correction]))

    def stream_events(columns, fold_mask, rng):
        yield events[fold_mask(events.identity)]

    network = Network(build_model, ("features",), regresses_mass=regresses_mass)
    settings = TrainingSettings(optimizer="adamw", learning_rate=0.05, max_epochs=5, stop_on="loss", bfloat16=False)
    model, _ = train_network(
        network, {"features": (1, 2)}, stream_events, Fold(0, 4), None, settings, seed=1, reweighting=reweighting
    )
    return model


def test_reweighted_signal_has_the_background_spectrum():
    events = generate_events(60_000)
    weights = TrainingWeights(events, Reweighting(max_factor=10), "training")(events)
    is_signal = np.asarray(events.is_signal)
    assert weights.mean() == pytest.approx(1, rel=1e-4)
    assert weights[is_signal].sum() / weights.sum() == pytest.approx(0.5, rel=1e-4)

    original_weights = np.asarray(events.weight)[~is_signal]
    background_factor = weights[~is_signal].sum() / original_weights.sum()
    assert_allclose(weights[~is_signal] / original_weights, background_factor, rtol=1e-4)
    for column, edges in {"msd": [40, 55, 75, 100, 200], "pt": [450, 475, 575, 5000]}.items():
        values = np.asarray(events[column])
        actual, _ = np.histogram(values[is_signal], edges, weights=weights[is_signal])
        expected, _ = np.histogram(values[~is_signal], edges, weights=weights[~is_signal])
        assert_allclose(actual, expected, rtol=0.04)


@pytest.fixture(scope="module")
def events_with_heavy_signal():
    events = generate_events(20_000)
    return events[~events.is_signal | (events.msd > 100)]


def test_background_has_no_weight_where_there_is_no_signal(events_with_heavy_signal):
    events = events_with_heavy_signal
    weights = TrainingWeights(events, Reweighting(), "training")(events)
    assert not weights[events.msd < 85].any()
    assert weights.max() < 20


def test_rejects_classes_without_overlap(events_with_heavy_signal):
    disjoint_masses = np.where(np.asarray(events_with_heavy_signal.is_signal), 0.0, 1.0)
    events = ak.with_field(events_with_heavy_signal, disjoint_masses, "msd")
    with pytest.raises(UserError, match="don't overlap in msd and pt"):
        TrainingWeights(events, Reweighting(), "training")


@pytest.mark.slow
def test_reweighting_makes_a_user_network_independent_of_the_mass():
    events = generate_events(8000)
    probes = ak.Array({"features": [[-1.0, 0.0], [2.0, 0.0], [-1.0, 1.0]]})
    light_score, heavy_score, _ = predict_scores(train_linear_model(events), probes)
    assert heavy_score - light_score > 0.4

    model = train_linear_model(events, reweighting=Reweighting())
    light_score, heavy_score, signal_like_score = predict_scores(model, probes)
    assert heavy_score == pytest.approx(light_score, abs=0.06)
    assert signal_like_score - light_score > 0.15


@pytest.mark.slow
def test_nan_in_the_validation_loss_is_an_error():
    events = generate_events(400)
    features = np.array(events.features)
    features[np.argmax(Fold(0, 4).is_validation(events.identity))] = np.nan
    with pytest.raises(UserError, match="a loss of nan in epoch 1"):
        train_linear_model(ak.with_field(events, ak.from_regular(features), "features"))


@pytest.mark.slow
def test_regression_learns_the_true_mass_from_matched_signal_jets():
    model = train_linear_model(generate_events(8000), regresses_mass=True)
    test_events = generate_events(1000, seed=2)
    test_events = test_events[test_events.true_mass > 0]
    assert np.std(np.log(test_events.msd / test_events.true_mass)) > 0.045
    actual = compute_regressed_mass(test_events.msd, compute_outputs(model, test_events))
    assert_allclose(actual, test_events.true_mass, rtol=0.02)
