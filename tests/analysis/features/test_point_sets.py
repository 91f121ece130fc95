"""The input sets of the `particles` tagger."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.analysis.features.point_sets import EVENT_SHAPES, JET_SHAPES
from higgsjet.analysis.images import dense
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.models.scoring import network_inputs, predict_scores
from higgsjet.models.settings import TrainingSettings
from higgsjet.models.taggers import TAGGERS

SHAPES = JET_SHAPES | EVENT_SHAPES


@pytest.fixture(scope="module")
def candidates(higgs_events):
    return DoubleBSelection().select_candidates(higgs_events[:80]).candidates


def reflect_component(particles, component):
    return ak.with_field(particles, -particles[component], component)


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda particles: particles.rotateZ(2.2), id="rotation"),
        pytest.param(lambda particles: particles[:, ::-1], id="reversed order"),
        pytest.param(lambda particles: reflect_component(particles, "py"), id="reflection in phi"),
        pytest.param(lambda particles: reflect_component(particles, "pz"), id="reflection in eta"),
    ],
)
def test_sets_are_invariant_under_event_symmetries(higgs_events, candidates, transform_events, transform):
    actual = DoubleBSelection().select_candidates(transform_events(higgs_events[:80], transform)).candidates
    for name, shape in SHAPES.items():
        assert_allclose(dense(actual[name], shape), dense(candidates[name], shape), atol=1e-4)


def test_constituent_set_has_each_constituent_once_in_order_of_pt(candidates):
    rows = dense(candidates.constituent_set, SHAPES["constituent_set"])
    is_present = rows[..., 0]
    sqrt_z = rows[..., 2]
    assert is_present.sum(axis=1).tolist() == np.minimum(candidates.n_constituents, 100).tolist()
    assert np.all(np.diff(sqrt_z) <= 0)
    assert_allclose(np.square(sqrt_z).sum(axis=1), 1.02, atol=0.05)  # the scalar sum of pT divided by the jet's pT


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [SHAPES, JET_SHAPES], ids=["full event", "jet only"])
def test_network_ignores_row_order_and_padding(candidates, shapes):
    model = TAGGERS["particles"].build_model(shapes, TrainingSettings())
    inputs = network_inputs(model, candidates)
    expected = predict_scores(model, candidates)
    assert set(inputs) == set(shapes)
    assert np.ptp(expected) > 0
    for name in {"constituent_set", "tower_set"} & set(shapes):
        inputs[name] = np.random.default_rng(1).permutation(inputs[name], axis=1)
        is_padding = inputs[name][..., 0] == 0
        inputs[name][is_padding, 1:] = 3
    assert_allclose(model.predict_on_batch(inputs)[:, 0], expected, atol=1e-5)
