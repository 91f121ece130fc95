"""The control sample for the ridge, on closed-form yields without noise unless a test draws them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyhf
import pytest
from search_helpers import KEY, compute_signed_z, get_fitted_mu, update_settings
from toy_search import (
    CONTROL_SCORE_OFFSET,
    METADATA,
    SETTINGS,
    Z_PEAK_GEV,
    Toy,
    compute_peak_density,
    compute_zero_ridge,
    make_gaussian_ridge,
)

from higgsjet.fits.core import inference
from higgsjet.fits.search.export import export_model
from higgsjet.fits.search.tagger_search import TaggerSearch

COARSE = update_settings(SETTINGS, pt_edges=(475, 1200), order=(3, 0), efficiencies=(0.5, 0.1, 0.02, 0.005))
TOY = Toy(COARSE)
BANDS = TOY.build_bands(np.random.default_rng(1))


class ExactCounts:
    """A replacement for a random generator, whose Poisson counts equal their expectation."""

    def poisson(self, expected):
        return expected


@cache
def make_top_ridge(height):
    return make_gaussian_ridge(height, score_factor=lambda score: (1 + np.tanh(2 * score - 4)) / 2)


def build_search(data_ridge=compute_zero_ridge, control_yields=None, mu=0, toy=TOY, metadata=METADATA):
    templates = toy.draw_templates(ExactCounts(), toy.compute_truth(BANDS, mu, compute_zero_ridge, data_ridge), KEY)
    if control_yields is not None:
        templates = replace(templates, ridge_control=toy.build_histogram(BANDS, 1, nominal=control_yields))
    return TaggerSearch("toy", templates, metadata, toy.settings, seed=1)


def compute_expected_z(search):
    model = search.expected_model
    return inference.compute_significance(model.likelihood, model.likelihood.data, model.best_fit)


def test_measured_shifts_are_the_true_ridge_at_each_edge():
    def compute_ridge(mass, pt, score):
        return 0.02 * (1 + score) * compute_peak_density(mass) / compute_peak_density(121)

    model = build_search(control_yields=TOY.compute_control_yields(BANDS, compute_ridge)).observed_fit.model
    edge_scores = np.array([0, 1.28, 2.05, 2.58]) - CONTROL_SCORE_OFFSET
    assert model.control_ridge.shifts == pytest.approx(0.02 * (1 + edge_scores), rel=0.15)


@pytest.mark.parametrize(("ridge_ratio", "max_z"), [(1, 0.15), (0.7, 0.6)])
def test_control_sample_removes_the_false_signal_of_a_ridge_in_the_highest_scores(ridge_ratio, max_z):
    assert compute_signed_z(build_search(make_top_ridge(0.08)).observed_fit) > 2
    control_yields = TOY.compute_control_yields(BANDS, make_top_ridge(0.08 * ridge_ratio))
    assert abs(compute_signed_z(build_search(make_top_ridge(0.08), control_yields).observed_fit)) < max_z


def test_signal_beside_a_ridge_keeps_its_strength():
    control_yields = TOY.compute_control_yields(BANDS, make_top_ridge(0.08))
    search = build_search(make_top_ridge(0.08), control_yields, mu=3)
    assert get_fitted_mu(search.observed_fit) == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("size_ratio", [1e-4, 1, 10, 1000])
def test_control_sample_of_any_size_costs_under_five_percent_of_expected_z(size_ratio):
    search = build_search(control_yields=TOY.compute_control_yields(BANDS, size_ratio=size_ratio))
    assert 0.95 < compute_expected_z(search) / compute_expected_z(build_search()) <= 1


def test_errors_of_shifts_equal_their_scatter():
    control_yields = TOY.compute_control_yields(BANDS)
    spectrum = build_search().category_inputs[0].compute_signal_spectrum()
    rng = np.random.default_rng(2)
    chi2_values = [
        build_search(control_yields=rng.poisson(control_yields) * 1.0).control_sample.measure_ridge(spectrum).chi2
        for _ in range(40)
    ]
    edge_count = len(BANDS) - 1
    assert np.mean(chi2_values) == pytest.approx(edge_count, abs=3 * np.sqrt(2 * edge_count / 40))


def test_resonance_in_control_sample_is_no_ridge():
    z_yields = 20_000 * TOY.compute_fractions(BANDS, lambda mass: compute_peak_density(mass, Z_PEAK_GEV), 1.2)
    control_yields = TOY.compute_control_yields(BANDS) + z_yields
    unknown_resonance = build_search(control_yields=control_yields).observed_fit.model.control_ridge
    known_resonance = build_search(control_yields=control_yields, toy=replace(TOY, z_count=2000))
    assert unknown_resonance.chi2 > 30
    assert known_resonance.observed_fit.model.control_ridge.chi2 < 1


def test_blinded_results_do_not_depend_on_control_sample_inside_window():
    metadata = replace(METADATA, blinded=(110, 138))
    control_yields = TOY.compute_control_yields(BANDS)
    changed_yields = control_yields.copy()
    changed_yields[-1, :, 10:14] *= 2
    searches = [build_search(control_yields=yields, metadata=metadata) for yields in (control_yields, changed_yields)]
    assert searches[0].expected_model.workspace == searches[1].expected_model.workspace
    assert searches[0].observed_fit.model.workspace == searches[1].observed_fit.model.workspace
    unblinded_z = compute_expected_z(build_search(control_yields=control_yields))
    assert compute_expected_z(searches[0]) == pytest.approx(unblinded_z, rel=0.01)


def test_empty_control_sample_is_ignored():
    assert build_search(control_yields=0 * TOY.compute_control_yields(BANDS)).control_sample is None


def test_workspace_and_datacard_have_the_control_parameters():
    control_yields = TOY.compute_control_yields(BANDS, make_top_ridge(0.08))
    model = build_search(make_top_ridge(0.08), control_yields).observed_fit.constrained_model
    workspace, datacard = export_model("search", model, {})
    modifiers = {name for name, _ in pyhf.Workspace(workspace, validate=False).modifiers}
    assert {"ridge control ratio", "ridge control statistics 3"} < modifiers
    assert "ridge_control_ratio param 0 1" in datacard.text
