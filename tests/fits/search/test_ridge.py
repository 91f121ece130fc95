"""The ridge in several regions and eras, and in the Asimov data, against closed-form yields."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from search_helpers import MEDIUM, build_search, update_settings
from toy_search import (
    METADATA,
    SETTINGS,
    Toy,
    compute_peak_density,
    compute_zero_ridge,
    make_gaussian_ridge,
    make_learnt_ridge,
)

from higgsjet.fits.core import inference
from higgsjet.fits.core.model import MU
from higgsjet.fits.search.asimov_ridge import add_simulated_ridge
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs_builder import build_category_inputs
from higgsjet.fits.search.fit_category_builder import build_expected_categories, build_observed_categories
from higgsjet.fits.search.templates import TaggerTemplates

COARSE = update_settings(SETTINGS, pt_edges=(475, 550, 1200), order=(2, 1))
ONE_CUT = update_settings(COARSE, taggers={"toy": {"efficiencies": [0.05]}})
GROWING_RIDGE = make_gaussian_ridge(0.03, score_factor=lambda score: 1 + score)
ONE_ERA = [("signal", "all")]
FOUR_ERAS = [("signal", era) for era in "abcd"]
FOUR_REGIONS = [(region, "all") for region in "abcd"]


class ToyFit(NamedTuple):
    model: BandModel
    ridges: list
    signed_z: float
    mu_error: float


def build_toy_inputs(settings, keys, simulated_ridge=compute_zero_ridge, data_ridges=None, event_weight=60):
    """Return the inputs of categories that share noise-free events equally, and the simulation's QCD and signal."""
    toy = Toy(settings, qcd_count=600_000)
    bands = toy.build_bands(np.random.default_rng(3), simulated_ridge)
    qcd = toy.compute_qcd_yields(bands, simulated_ridge)
    signal = 200 * toy.compute_fractions(bands, compute_peak_density, 1.9, simulated_ridge)
    histograms = {}
    for index, key in enumerate(keys):
        histograms[*key, "qcd"] = toy.build_histogram(bands, event_weight, nominal=qcd / len(keys))
        histograms[*key, "higgs"] = toy.build_histogram(bands, 0, nominal=signal / len(keys))
        if data_ridges:
            data = toy.compute_qcd_yields(bands, data_ridges[index])
            histograms[*key, "data"] = toy.build_histogram(bands, 1, nominal=data / len(keys))
    return build_category_inputs(TaggerTemplates(bands, histograms), "toy", METADATA, settings), qcd, signal


def fit_toy(settings, keys, data_ridges, **options):
    all_inputs, _, _ = build_toy_inputs(settings, keys, data_ridges=data_ridges, **options)
    model = BandModel(settings, build_observed_categories(all_inputs, settings, None))
    data, best_fit, ridges = model.fit_data(model.likelihood.data)
    signed_z = inference.compute_signed_root(model.likelihood, data, best_fit)
    return ToyFit(model, ridges, signed_z, best_fit.compute_error(model.likelihood.at(MU)))


@cache
def fit_undivided_toy(ridge):
    return fit_toy(COARSE, ONE_ERA, [ridge])


@pytest.mark.parametrize("keys", [FOUR_ERAS, FOUR_REGIONS])
@pytest.mark.parametrize("ridge", [compute_zero_ridge, GROWING_RIDGE])
def test_dividing_data_changes_neither_z_nor_mu_error(keys, ridge):
    expected = fit_undivided_toy(ridge)
    actual = fit_toy(COARSE, keys, [ridge] * 4)
    assert actual.signed_z == pytest.approx(expected.signed_z, abs=0.05)
    assert actual.mu_error == pytest.approx(expected.mu_error, rel=0.03)


def test_dividing_data_does_not_average_out_spurious_signal():
    ridge = make_gaussian_ridge(0.05)
    expected = fit_toy(ONE_CUT, ONE_ERA, [ridge], simulated_ridge=ridge, event_weight=1)
    actual = fit_toy(ONE_CUT, FOUR_ERAS, [ridge] * 4, simulated_ridge=ridge, event_weight=1)
    assert actual.signed_z < 1
    assert actual.signed_z == pytest.approx(expected.signed_z, abs=0.05)
    assert actual.mu_error == pytest.approx(expected.mu_error, rel=0.03)


def test_ridge_in_one_era_widens_only_that_eras_stretch_in_workspace():
    first_era_ridge = make_gaussian_ridge(0.12, score_factor=lambda score: 1 + score / 3)
    fit = fit_toy(COARSE, FOUR_ERAS, [first_era_ridge] + [compute_zero_ridge] * 3)
    assert abs(fit.signed_z) < 0.7

    widened_model = fit.model.widen_ridge_constraints(fit.ridges)
    heights = [np.max(category.ridge_heights) for category in widened_model.categories]
    assert heights[0] > 2 * max(heights[1:])
    likelihood = widened_model.likelihood
    workspace_z = inference.compute_signed_root(likelihood, likelihood.data, widened_model.best_fit)
    assert workspace_z == pytest.approx(fit.signed_z, abs=0.01)


@pytest.mark.parametrize("keys", [ONE_ERA, FOUR_ERAS])
@pytest.mark.parametrize(
    "ridge",
    [compute_zero_ridge, make_learnt_ridge(0.25), make_gaussian_ridge(0.15, score_factor=lambda score: 1 + score)],
)
def test_asimov_data_have_significance_of_true_yields(keys, ridge):
    all_inputs, true_qcd, signal = build_toy_inputs(COARSE, keys, ridge)
    categories = add_simulated_ridge(build_expected_categories(all_inputs, COARSE), COARSE)
    fit_mask = categories[0].inputs.fit_mask

    def compute_approximate_z(qcd):
        return np.sqrt(np.sum(signal[:, fit_mask] ** 2 / (qcd + signal / 3)[:, fit_mask]))

    asimov_qcd = sum(category.qcd_estimate for category in categories)
    assert compute_approximate_z(asimov_qcd) == pytest.approx(compute_approximate_z(true_qcd), rel=0.05)


@pytest.mark.parametrize(("height", "is_significant"), [(0.02, False), (0.4, True)])
def test_pseudo_data_keep_only_significant_ridge(height, is_significant):
    all_inputs, _, _ = build_toy_inputs(COARSE, ONE_ERA, make_gaussian_ridge(height))
    (smooth_category,) = build_expected_categories(all_inputs, COARSE)
    (category,) = add_simulated_ridge([smooth_category], COARSE, max_p_value=0.01)
    has_ridge = category is not smooth_category
    assert has_ridge == is_significant


@pytest.mark.slow
def test_spurious_signal_has_standard_pulls():
    estimates = [build_search(Toy(MEDIUM), seed, mu=None).spurious_signal for seed in range(40)]
    pulls = [estimate.value / estimate.error for estimate in estimates]
    assert abs(np.mean(pulls)) < 0.45
    assert 0.7 < np.std(pulls) < 1.25


def test_spurious_signal_that_cancels_mu_is_no_ridge():
    model = build_search(Toy(MEDIUM, simulated_count=150, higgs_count=10)).observed_fit.model
    _, best_fit, (ridge,) = model.fit_data(model.likelihood.data)
    assert abs(best_fit.values[model.likelihood.at(MU)]) > 100
    assert ridge.height_lower_bounds.max() < MEDIUM.max_ridge
