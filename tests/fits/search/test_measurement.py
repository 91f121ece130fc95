"""The fit to observed events, on closed-form toys and against stock pyhf."""

from functools import cache

import numpy as np
import pyhf
import pytest
from scipy.stats import kstest
from search_helpers import MEDIUM, build_search, compute_signed_z, get_fitted_mu, get_nominal_yields, replace_histogram
from toy_search import (
    METADATA,
    SETTINGS,
    SMALL,
    Toy,
    compute_zero_ridge,
    fit_with_minuit,
    make_gaussian_ridge,
    make_learnt_ridge,
    use_minuit,
)

from higgsjet.fits.core import goodness_of_fit, inference
from higgsjet.fits.core.model import MU
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search.tagger_search import TaggerSearch

FAINT_LEARNT_RIDGE = make_learnt_ridge(0.03)


@cache
def fit_exact_data(data_ridge, mu=0):
    """Return the fit to data that are exactly QCD under `data_ridge`, plus the signal at the strength `mu`."""
    toy = Toy(SETTINGS)
    templates = toy.build_templates(np.random.default_rng(1))
    counts = toy.compute_qcd_yields(templates.bands, data_ridge) + mu * get_nominal_yields(templates, "higgs")
    templates = replace_histogram(templates, "data", toy.build_histogram(templates.bands, 1, nominal=counts))
    return TaggerSearch("toy", templates, METADATA, SETTINGS, seed=1).observed_fit


@pytest.mark.slow
def test_minimum_significance_and_limit_match_pyhf():
    toy = Toy(SMALL, z_count=5000)
    fit = build_search(toy, mu=3, data_ridge=make_gaussian_ridge(0.04), has_variations=True).observed_fit
    measurement = fit.build_measurement()
    spec = fit.constrained_model.workspace
    assert spec != fit.model.workspace  # the ridge has widened the constraints

    expected_mu, expected_error = fit_with_minuit(spec)
    assert measurement.mu.value == pytest.approx(expected_mu, abs=0.01 * expected_error)
    assert measurement.mu.error == pytest.approx(expected_error, rel=0.05)

    workspace = pyhf.Workspace(spec)
    model = workspace.model()
    with use_minuit():
        data = workspace.data(model)
        calculator = pyhf.infer.calculators.AsymptoticCalculator(data, model, test_stat="q")
        statistic = calculator.teststatistic(measurement.upper_limit)
        _, _, cls = calculator.pvalues(statistic, *calculator.distributions(measurement.upper_limit))
        config = model.config
        q0 = pyhf.infer.test_statistics.tmu(
            0, data, model, config.suggested_init(), config.suggested_bounds(), config.suggested_fixed()
        )
    assert cls == pytest.approx(0.05, abs=1e-3)
    assert measurement.z == pytest.approx(np.sqrt(q0), abs=0.01)


@pytest.mark.parametrize(
    "ridge",
    [
        pytest.param(FAINT_LEARNT_RIDGE, id="learnt"),
        pytest.param(make_gaussian_ridge(0.12), id="tall"),
        pytest.param(make_gaussian_ridge(0.04, width=4), id="narrow"),
        pytest.param(make_gaussian_ridge(0.04, position=100), id="off-peak"),
        pytest.param(make_gaussian_ridge(0.04, score_factor=lambda score: 1 + score / 3), id="growing"),
    ],
)
def test_ridge_only_in_data_is_not_fitted_as_signal(ridge):
    fit = fit_exact_data(ridge)
    assert fit.withholding_reason is None
    assert abs(compute_signed_z(fit)) < 0.35


@pytest.mark.parametrize(
    "score_shift",
    [
        pytest.param(lambda mass, pt, score: 0.3 * (pt < 510), id="trigger turn-on"),
        pytest.param(lambda mass, pt, score: -1.2 * np.log(mass / 120), id="hundredfold fall"),
    ],
)
def test_fits_band_fractions_that_no_low_polynomial_follows(score_shift):
    fit = fit_exact_data(score_shift)
    assert fit.withholding_reason is None
    assert fit.best_fit.deviance < 10
    assert abs(compute_signed_z(fit)) < 0.2


def test_large_signal_takes_no_transfer_coefficient_to_its_bound():
    fit = fit_exact_data(compute_zero_ridge, mu=6)
    assert get_fitted_mu(fit) == pytest.approx(6, abs=0.02)
    assert (fit.best_fit.free | fit.model.likelihood.fixed).all()


def test_ridge_is_fitted_as_signal_if_its_parameters_are_fixed():
    likelihood = fit_exact_data(FAINT_LEARNT_RIDGE).model.likelihood
    best_fit = likelihood.fit(likelihood.data, {name: 0 for name in likelihood.index if name.startswith("ridge")})
    mu_index = likelihood.at(MU)
    assert best_fit.values[mu_index] > 2 * best_fit.compute_error(mu_index)


def test_ridge_parameters_do_not_absorb_real_signal():
    mu_without_signal = get_fitted_mu(fit_exact_data(FAINT_LEARNT_RIDGE))
    mu_with_signal = get_fitted_mu(fit_exact_data(FAINT_LEARNT_RIDGE, mu=3))
    assert mu_with_signal - mu_without_signal == pytest.approx(3, abs=0.2)


@pytest.mark.slow
def test_pulls_are_standard_and_few_fits_have_low_p_value():
    pulls = []
    p_values = []
    for seed in range(200):
        fit = build_search(Toy(MEDIUM, is_signal_sampled=True), seed, mu=3).observed_fit
        pulls.append((get_fitted_mu(fit) - 3) / fit.compute_statistical_error())
        p_values.append(fit.p_value)
    assert abs(np.mean(pulls)) < 0.25
    assert np.std(pulls) == pytest.approx(1, abs=0.15)
    assert np.mean(np.less(p_values, 0.05)) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("qcd_count", [7e5, 3000])
def test_both_p_values_are_uniform_in_toys_of_model(qcd_count):
    model = build_search(Toy(MEDIUM, qcd_count, higgs_count=qcd_count / 3000), mu=None).expected_model
    likelihood = model.likelihood
    (category,) = model.categories
    band_indices, _, mass_indices = np.indices(category.counts.shape)
    group_indices = model.flatten_arrays([band_indices * MEDIUM.mass_bins + mass_indices]).astype(int)
    rng = np.random.default_rng(1)
    p_value_pairs = []
    for _ in range(150):
        toy_data = likelihood.generate_toy(likelihood.data, rng)
        toy_fit = likelihood.fit(toy_data)
        p_value_pairs.append(goodness_of_fit.compute_p_values(likelihood, toy_data, toy_fit, group_indices))
    for p_values in np.transpose(p_value_pairs):
        assert kstest(p_values, "uniform").pvalue > 0.001


@pytest.mark.slow
def test_noise_in_signal_template_does_not_lower_mu():
    toy = Toy(SETTINGS)
    event_weight = toy.higgs_count / 7000
    ratios = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        exact_templates = toy.build_templates(rng, mu=8)
        sampled_signal = event_weight * rng.poisson(get_nominal_yields(exact_templates, "higgs") / event_weight)
        histogram = toy.build_histogram(exact_templates.bands, event_weight, nominal=sampled_signal)
        noisy_templates = replace_histogram(exact_templates, "higgs", histogram)
        noisy_fit = TaggerSearch("toy", noisy_templates, METADATA, SETTINGS, seed=1).observed_fit
        exact_fit = TaggerSearch("toy", exact_templates, METADATA, SETTINGS, seed=1).observed_fit
        ratios.append(get_fitted_mu(noisy_fit) / get_fitted_mu(exact_fit))
    assert np.mean(ratios) == pytest.approx(1, abs=0.035)


@pytest.mark.slow
def test_recovers_strong_signal_within_ten_percent():
    fits = [build_search(Toy(SMALL, z_count=5000), seed, mu=12).observed_fit for seed in range(8)]
    mean_mu = np.mean([get_fitted_mu(fit) for fit in fits])  # its standard error is 3%
    assert mean_mu == pytest.approx(12, rel=0.1)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 27])
def test_fits_data_with_many_empty_bins(seed):
    # The ridge and a negative μ take some bins' expectations to 0.
    fit = build_search(Toy(SETTINGS, qcd_count=5000, higgs_count=5), seed).observed_fit
    assert np.mean(fit.data.counts == 0) > 0.15
    assert fit.withholding_reason is None
    assert inference.compute_observed_limit(fit.model.likelihood, fit.data, fit.best_fit) > 1


def test_fit_with_negative_yield_raises_fit_error():
    likelihood = build_search(Toy(SMALL)).observed_fit.model.likelihood
    with pytest.raises(FitError):
        likelihood.fit(likelihood.data, {MU: -5000})


def test_result_is_withheld_if_fit_does_not_converge(monkeypatch):
    monkeypatch.setattr("higgsjet.fits.core.minimiser.MAX_STEPS", 1)
    assert "no minimum" in build_search(Toy(SMALL)).withholding_reason
