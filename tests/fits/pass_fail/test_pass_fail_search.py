"""The method pass-fail, on toys whose transfer factors are no polynomials."""

from dataclasses import replace

import numpy as np
import pytest
from search_helpers import KEY, compute_signed_z, get_fitted_mu, get_nominal_yields, replace_histogram, update_settings
from toy_search import METADATA, SMALL, Toy, compute_peak_density, fit_with_minuit, make_learnt_ridge

from higgsjet.fits.core.model import MU
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.eft.weights import compute_term_factors
from higgsjet.fits.likelihood import Likelihood
from higgsjet.fits.pass_fail.search import PassFailSearch
from higgsjet.fits.pass_fail.transfer_factor import fit_simulation_factor
from higgsjet.fits.search.run import run_search
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates

SETTINGS = update_settings(
    SMALL,
    method="pass-fail",
    taggers={"toy": {"working_point": 2.0}},
    mass_range=(40, 201),
    mass_bins=(54, 75, 89, 103, 110, 117, 124, 131, 138, 152, 180),
    order=(3, 1),
)
TOY = Toy(SETTINGS, simulated_count=300_000)
BLINDED_METADATA = replace(METADATA, blinded=(110, 138))


def compute_drift(mass, pt, score):
    return 0.2 * np.tanh((mass - 100) / 80)


def compute_steeper_drift(mass, pt, score):
    return compute_drift(mass, pt, score) + 0.15 * np.log(mass / 100)


@pytest.fixture(scope="module")
def bands():
    return Toy(SETTINGS).build_bands(np.random.default_rng(0), compute_drift)


def build_templates(bands, mu, data_ridge=compute_drift, toy=TOY, seed=1, key=KEY):
    return toy.build_templates(np.random.default_rng(seed), mu, compute_drift, data_ridge, key, bands)


def build_search(templates, metadata=METADATA, **changes):
    return PassFailSearch("toy", templates, metadata, update_settings(SETTINGS, **changes), seed=1)


def get_transfer_factor(model):
    return model.transfer_factors[KEY]


@pytest.mark.parametrize(("data_ridge", "expected_order"), [(compute_drift, (0, 0)), (compute_steeper_drift, (1, 1))])
def test_residual_order_follows_the_data_and_not_the_signal(bands, data_ridge, expected_order):
    templates = build_templates(bands, 10, data_ridge)
    exact_data = TOY.compute_qcd_yields(bands, data_ridge) + 10 * get_nominal_yields(templates, "higgs")
    exact_simulation = TOY.compute_qcd_yields(bands, compute_drift)
    templates = replace_histogram(templates, "qcd", TOY.build_histogram(bands, 2, nominal=exact_simulation))
    search = build_search(replace_histogram(templates, "data", TOY.build_histogram(bands, 1, nominal=exact_data)))
    fit = search.observed_fit
    assert search.withholding_reason is None
    assert get_transfer_factor(fit.model).residual_order == expected_order
    assert get_transfer_factor(search.expected_model).residual_order == expected_order
    assert get_fitted_mu(fit) == pytest.approx(10, abs=0.4)


def test_errors_of_the_simulation_factor_cover_the_true_ratio(bands):
    failing, passing = TOY.compute_qcd_yields(bands, compute_drift)
    toy = Toy(SETTINGS, simulated_count=50_000)
    inputs = build_search(build_templates(bands, None)).category_inputs[0]
    rng = np.random.default_rng(1)
    # Passing events have a fifth of the weight of failing ones.
    weights = toy.qcd_count / toy.simulated_count * np.reshape([1, 0.2], (2, 1, 1))
    pulls = []
    for _ in range(100):
        yields = weights * rng.poisson([failing, passing] / weights)
        qcd = replace(inputs.simulated_qcd, yields=yields, variance=weights * yields)
        factor = fit_simulation_factor(replace(inputs, simulated_qcd=qcd), SETTINGS)
        error = np.linalg.norm(factor.simulation_errors[:, 0, 5])
        pulls.append((factor.simulation[0, 5] - passing[0, 5] / failing[0, 5]) / error)
    assert np.mean(pulls) == pytest.approx(0, abs=0.35)
    assert np.std(pulls) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_stock_pyhf_finds_the_same_minimum(bands):
    orders = {"simulation_order": (2, 0), "residual_order": (1, 0)}
    fit = build_search(build_templates(bands, 3), pass_fail=orders).observed_fit
    factor = get_transfer_factor(fit.model)
    assert (factor.simulation_order, factor.residual_order, factor.residual_tests) == ((2, 0), (1, 0), ())
    error = fit.best_fit.compute_error(fit.model.likelihood.at(MU))
    assert fit_with_minuit(fit.model.workspace) == pytest.approx((get_fitted_mu(fit), error), rel=0.02)


def test_blinded_model_does_not_depend_on_the_window(bands):
    templates = build_templates(bands, 0)
    data = get_nominal_yields(templates, "data").copy()
    data[1, :, 4:8] *= 3
    changed = replace_histogram(templates, "data", TOY.build_histogram(bands, 1, nominal=data))
    first, second = (build_search(each, BLINDED_METADATA) for each in (templates, changed))
    assert first.observed_fit.model.workspace == second.observed_fit.model.workspace
    assert first.expected_model.workspace == second.expected_model.workspace


def test_score_that_sees_the_mass_is_withheld(bands):
    ridge = make_learnt_ridge(0.1)
    templates = TOY.build_templates(np.random.default_rng(1), None, ridge, bands=bands)
    assert "simulated QCD alone fits as μ" in build_search(templates).withholding_reason


def test_second_resonance_is_withheld(bands):
    templates = build_templates(bands, 0)
    resonance = 3000 * TOY.compute_fractions(bands, lambda mass: compute_peak_density(mass, 90), mean_score=2)
    data = TOY.build_histogram(bands, 1, nominal=get_nominal_yields(templates, "data") + resonance.round())
    reason = build_search(replace_histogram(templates, "data", data), order=(2, 1)).withholding_reason
    assert "doesn't describe the data" in reason


def test_control_region_measures_a_free_rate_in_each_era(bands):
    true_rates = {"early": 0.5, "late": 2.0}
    histograms = {}
    for seed, (era, rate) in enumerate(true_rates.items()):
        for region, qcd_count, z_count in ("signal", 300_000, 500), ("top", 100, 5000):
            toy = replace(TOY, qcd_count=qcd_count, z_count=z_count, higgs_count=100 * (region == "signal"))
            key = (region, era)
            histograms |= build_templates(bands, 0, toy=toy, seed=seed, key=key).histograms
            truth = build_templates(bands, 0, toy=replace(toy, z_count=rate * z_count), seed=seed, key=key)
            histograms[*key, "data"] = truth.histograms[*key, "data"]
    fit = build_search(TaggerTemplates(bands, histograms), replace(METADATA, control=["top"]), free="z").observed_fit
    rates = fit.build_measurement().free_rates
    assert {label: rate.value for label, rate in rates.items()} == pytest.approx(
        {"z early": 0.5, "z late": 2}, rel=0.06
    )
    assert "rate of z" not in fit.model.likelihood.index
    assert abs(compute_signed_z(fit)) < 3


@pytest.mark.slow
def test_result_without_data_has_pseudo_data_closure_and_the_fitted_ratio(bands):
    settings = update_settings(SETTINGS, strengths={"H": "higgs"}, toys=40)
    taggers = {"toy": build_templates(bands, None)}
    result = run_search(taggers, METADATA, settings, seed=1, luminosity=1, search_class=PassFailSearch).result
    assert (result.method, result.measurement.source) == ("pass-fail", "pseudo-data")
    assert [mu.value for mu in result.injected.values()] == pytest.approx([0, 1, 3], abs=0.01)
    assert result.expected.processes.strengths["H"].value == pytest.approx(1, abs=0.01)
    assert result.closure["fitted"].mean.value == pytest.approx(0, abs=0.5)
    assert result.closure["fitted"].width.value == pytest.approx(1, abs=0.35)
    failing, passing = TOY.compute_qcd_yields(bands, compute_drift)
    assert result.transfer_factors[0].fitted[0][:-1] == pytest.approx((passing / failing)[0, :-1], rel=0.08)


@pytest.mark.slow
def test_coupling_regions_contain_the_standard_model(bands):
    search = build_search(build_templates(bands, 1))
    observed = search.scan_couplings(search.observed_fit.constrained_model, EftSettings(), 1, is_observed=True)
    assert observed.histogram[1j, 0j] < 6
    expected = search.scan_couplings(search.expected_model, EftSettings(), luminosity=1)
    likelihood = Likelihood(expected.workspace)
    exact_fit = likelihood.fit(likelihood.data, compute_term_factors(0.1, 0.9))
    assert expected.histogram[1j, 0j] == pytest.approx(0, abs=0.05)
    assert expected.histogram[0.1j, 0.9j] == pytest.approx(exact_fit.deviance, rel=0.05)
    assert exact_fit.deviance > 1


@pytest.mark.parametrize("search_class", [TaggerSearch, PassFailSearch])
def test_asimov_data_give_the_standard_model_and_the_expected_results(search_class):
    settings = update_settings(SMALL, asimov=True, method="pass-fail" if search_class is PassFailSearch else "bands")
    templates = Toy(settings).build_templates(np.random.default_rng(1), None)
    search = search_class("toy", templates, METADATA, settings, seed=1)
    measurement = search.fit_pseudo_data().build_measurement()
    expected = search.build_ranking()
    assert measurement.source == "Asimov data"
    assert measurement.mu.value == pytest.approx(1, abs=0.1)
    assert (measurement.mu.error, measurement.z) == pytest.approx((expected.mu_error, expected.z.value))
