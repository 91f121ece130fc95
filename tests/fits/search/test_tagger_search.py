"""The expected results of a tagger, and whole runs of the search, on closed-form toys."""

from dataclasses import replace

import numpy as np
import pyhf
import pytest
from search_helpers import MEDIUM, build_search, get_nominal_yields, update_settings
from toy_search import METADATA, SMALL, Toy, make_gaussian_ridge, make_learnt_ridge

from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.search import closure
from higgsjet.fits.search.run import run_search
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates


def run_toy_search(templates, settings=SMALL, metadata=METADATA, eft_settings=None):
    return run_search({"toy": templates}, metadata, settings, seed=1, luminosity=35.9, eft_settings=eft_settings)


def run_sparse_search(simulated_count, qcd_count):
    toy = Toy(MEDIUM, qcd_count, simulated_count, higgs_count=10)
    return run_toy_search(toy.build_templates(np.random.default_rng(1)), MEDIUM).result


def get_nuisance_error(measurement, name):
    return next(nuisance.error for nuisance in measurement.nuisances if nuisance.name == name)


@pytest.mark.parametrize("scale", [1, 100])
def test_recovers_injected_signals(scale):
    model = build_search(Toy(MEDIUM, qcd_count=7e5 * scale, higgs_count=245 * scale), mu=None).expected_model
    estimates = closure.fit_injected_signals(model, model.best_fit.values)
    actual = {injected_mu: estimate.value for injected_mu, estimate in estimates.items()}
    assert actual == pytest.approx({"0": 0, "1": 1, "3": 3}, abs=2e-3)


@pytest.mark.parametrize(
    ("truth", "reason"),
    [
        ({"simulated_ridge": make_learnt_ridge(1), "mu": None}, "in the simulation"),
        ({"simulated_ridge": make_learnt_ridge(1), "data_ridge": make_learnt_ridge(1)}, "in the simulation"),
        ({"data_ridge": make_gaussian_ridge(0.5)}, "in the data"),
        (
            {"data_ridge": make_gaussian_ridge(0.1, position=75, score_factor=lambda score: np.cos(2 * score))},
            "doesn't describe",
        ),
    ],
)
def test_failed_check_withholds_all_results(truth, reason):
    templates = Toy(MEDIUM).build_templates(np.random.default_rng(1), **truth)
    output = run_toy_search(templates, MEDIUM, eft_settings=EftSettings())
    result = output.result
    measurement = result.measurement
    entry = result.ranking["toy"]
    assert reason in measurement.withheld
    assert reason in entry.withheld
    assert {measurement.mu, measurement.z, measurement.upper_limit} == {None}
    assert {entry.z.value, entry.upper_limit, entry.known_z} == {None}
    assert not any([result.couplings, result.injected, result.closure, output.workspaces, output.histograms])
    assert not any(name.startswith("post-fit") for name in measurement.projections)


def test_ridge_in_data_lowers_expected_significance():
    without_ridge = build_search(Toy(MEDIUM)).build_ranking()
    with_ridge = build_search(Toy(MEDIUM), data_ridge=make_gaussian_ridge(0.1)).build_ranking()
    assert 0 < without_ridge.z.value < without_ridge.known_z.value
    assert with_ridge.z.value < 0.92 * without_ridge.z.value


@pytest.mark.slow
def test_known_background_significance_matches_truth_within_its_error():
    toy = Toy(update_settings(MEDIUM, replicas=10))
    pulls = []
    for seed in range(6):
        search = build_search(toy, seed, mu=None)
        fit_mask = search.smooth_categories[0].inputs.fit_mask
        background = toy.compute_qcd_yields(search.templates.bands)[:, fit_mask]
        signal = get_nominal_yields(search.templates, "higgs")[:, fit_mask]
        expected = np.sqrt(2 * np.sum((signal + background) * np.log1p(signal / background) - signal))
        actual = search.build_ranking().known_z
        pulls.append((actual.value - expected) / actual.error)
    assert 0.3 < np.sqrt(np.mean(np.square(pulls))) < 2


def test_significance_of_one_cut_is_limited_by_simulation_size():
    settings = update_settings(MEDIUM, taggers={"toy": {"efficiencies": [0.05]}})
    small_sample = build_search(Toy(settings, simulated_count=14_000), mu=None).build_ranking()
    large_sample = build_search(Toy(settings, simulated_count=200_000), mu=None).build_ranking()
    assert len(small_sample.bands) == 2
    assert small_sample.z.value < large_sample.z.value / 2
    assert small_sample.mu_error > np.hypot(small_sample.spurious_signal.value, small_sample.spurious_signal.error)


@pytest.mark.slow
def test_categories_combine_and_control_region_constrains_minor_process():
    rng = np.random.default_rng(1)
    first = Toy(SMALL, z_count=5000).build_templates(rng, mu=2)
    bands = first.bands
    second_toy = Toy(update_settings(SMALL, pt_edges=[475, 1200]), z_count=5000)
    second = second_toy.build_templates(rng, mu=2, key=("vbf", "late"), bands=bands)
    control_toy = Toy(SMALL, qcd_count=100, higgs_count=0, z_count=3000)
    control = control_toy.build_templates(rng, key=("top", "all"), bands=bands)
    empty_era = {("signal", "never", key[2]): 0 * histogram for key, histogram in first.histograms.items()}
    histograms = first.histograms | second.histograms | control.histograms | empty_era
    rates = {"luminosity": {("late", "higgs"): (1.3, 0.8)}, "mu": {("all", "higgs"): (1.01, 0.99)}}
    metadata = replace(METADATA, control=["top"], rates=rates)

    first_search = TaggerSearch("toy", first, METADATA, SMALL, seed=1)
    second_search = TaggerSearch("toy", second, METADATA, SMALL, seed=1)
    combined = run_toy_search(TaggerTemplates(bands, histograms), metadata=metadata)

    expected_z = np.hypot(first_search.build_ranking().known_z.value, second_search.build_ranking().known_z.value)
    assert combined.result.ranking["toy"].known_z.value == pytest.approx(expected_z, rel=0.03)
    measurement = combined.result.measurement
    assert measurement.mu.value == pytest.approx(2, abs=3 * measurement.statistical_error)
    error_without_control = get_nuisance_error(first_search.observed_fit.build_measurement(), "rate of z")
    assert get_nuisance_error(measurement, "rate of z") < error_without_control / 2
    config = pyhf.Workspace(combined.workspaces["search"]).model().config
    assert {"mu", "systematic mu", "luminosity", "systematic luminosity"} < set(config.parameters)
    assert not any("never" in channel for channel in config.channels)


@pytest.mark.parametrize(
    ("simulated_count", "qcd_count", "message"),
    [(20, 7e5, "too few for bands.*simulate more"), (3000, 30, "no region has enough QCD.*luminosity")],
)
def test_rejects_too_few_events_for_two_bands(simulated_count, qcd_count, message):
    with pytest.raises(InsufficientEventsError, match=message):
        run_sparse_search(simulated_count, qcd_count)


def test_result_of_tiny_simulation_is_withheld():
    result = run_sparse_search(simulated_count=150, qcd_count=7e5)
    assert result.measurement.withheld.startswith("the simulated events are too few")
    assert "NaN" not in result.model_dump_json()


@pytest.mark.slow
@pytest.mark.parametrize("qcd_count", [400, 4000])
def test_few_data_events_give_finite_result(qcd_count):
    result = run_sparse_search(simulated_count=3000, qcd_count=qcd_count)
    assert result.measurement.withheld is None
    assert 0 <= result.measurement.z < 3
    assert "NaN" not in result.model_dump_json()
