"""Strengths, efficiencies and couplings are recovered from noise-free data that the fit's own model did not build."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from search_helpers import KEY, build_search, get_nominal_yields, update_settings
from toy_search import METADATA, SIGNAL_SEPARATION, SMALL, Toy, compute_peak_density

from higgsjet.fits.eft.likelihood import ProfiledCouplings
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.eft.weights import compute_term_factors
from higgsjet.fits.likelihood import Likelihood
from higgsjet.fits.search import signal_models, strengths
from higgsjet.fits.search.run import run_search
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.search_results import REGION_LEVELS

BASE_SETTINGS = update_settings(SMALL, mass_bins=14, rate_error=0.01)
HARD_FRACTIONS = np.array([0.2, 0.9])[:, None]
"""The fraction of the signal in each pT bin that belongs to the harder of two components."""


class Resonance(NamedTuple):
    position: float
    mean_score: float
    event_count: int
    score_shift: float
    """The difference of the mean score in the data from that in the simulation."""


RESONANCES = {
    "higgs": Resonance(121, SIGNAL_SEPARATION, 50_000, -0.2),
    "z": Resonance(89, 1.2, 300_000, 0.15),
    "w": Resonance(79, 0.8, 300_000, -0.1),
    "top": Resonance(155, 0.5, 300_000, 0.1),
}


def build_exact_templates(toy, templates, simulated_yields, resonance_counts):
    """Return `templates` with exact `simulated_yields` by process, and data of exactly QCD plus `resonance_counts`."""
    bands = templates.bands
    histograms = {(*KEY, "qcd"): templates.histograms[*KEY, "qcd"]}
    for process, yields in simulated_yields.items():
        histograms[*KEY, process] = toy.build_histogram(bands, 0, nominal=yields)
    histograms[*KEY, "data"] = toy.build_histogram(bands, 1, nominal=toy.compute_qcd_yields(bands) + resonance_counts)
    return replace(templates, histograms=histograms)


@pytest.fixture(scope="module")
def two_signal_fit():
    """Return the joint fit of a soft signal at μ = 2.5 and a hard one at μ = −0.5, and its likelihood."""
    settings = update_settings(BASE_SETTINGS, strengths={"soft": "a", "hard": "b"}, rate_error=0.1)
    toy = Toy(settings, higgs_count=2000)
    templates = toy.build_templates(np.random.default_rng(1))
    signal = get_nominal_yields(templates, "higgs")
    soft_signal = signal * (1 - HARD_FRACTIONS)
    hard_signal = signal * HARD_FRACTIONS
    counts = 2.5 * soft_signal - 0.5 * hard_signal
    templates = build_exact_templates(toy, templates, {"a": soft_signal, "b": hard_signal}, counts)
    metadata = replace(METADATA, roles={"a": "signal", "b": "signal", "qcd": "background", "data": "data"})
    search = TaggerSearch("toy", templates, metadata, settings, seed=1)
    result, models = search.measure_signal(search.observed_fit.constrained_model)
    return result.processes, models["strengths"].likelihood


def test_recovers_two_strengths_and_their_correlation(two_signal_fit):
    joint, likelihood = two_signal_fit
    soft, hard = joint.strengths.values()
    assert [soft.value, hard.value] == pytest.approx([2.5, -0.5], abs=0.05)

    step_sigma = 0.2
    conditional_fit = likelihood.fit(likelihood.data, {"mu hard": hard.value + step_sigma * hard.error})
    soft_change = conditional_fit.values[likelihood.at("mu soft")] - soft.value
    assert soft_change < 0
    assert joint.correlation[0][1] == pytest.approx(soft_change / step_sigma / soft.error, abs=0.03)


@pytest.mark.parametrize(("level", "interval_deviance"), [("68", 1), ("95", 3.841)])
def test_intervals_and_contours_match_profile_likelihood(two_signal_fit, level, interval_deviance):
    joint, likelihood = two_signal_fit
    min_deviance = likelihood.fit(likelihood.data).deviance

    def compute_profile(fixed):
        return likelihood.fit(likelihood.data, fixed).deviance - min_deviance

    for interval_end in joint.strengths["soft"].intervals[level]:
        assert compute_profile({"mu soft": interval_end}) == pytest.approx(interval_deviance, rel=0.01)
    for soft_mu, hard_mu in joint.contours[0].points[level][::3]:
        actual = compute_profile({"mu soft": soft_mu, "mu hard": hard_mu})
        assert actual == pytest.approx(REGION_LEVELS[level], rel=0.01)


def test_error_component_equals_shift_from_its_auxiliary_measurement(two_signal_fit):
    joint, likelihood = two_signal_fit
    soft = joint.strengths["soft"]

    def fit_soft_mu(luminosity_centre):
        centres = likelihood.replace_values(likelihood.data.centres, {"luminosity": luminosity_centre})
        return likelihood.fit(likelihood.data._replace(centres=centres)).values[likelihood.at("mu soft")]

    assert soft.errors["luminosity"] == pytest.approx(abs(fit_soft_mu(0.5) - fit_soft_mu(-0.5)), rel=0.02)
    assert np.linalg.norm(list(soft.errors.values())) == pytest.approx(soft.error)


def test_unfolds_cross_sections_from_bins_with_migration():
    toy = Toy(update_settings(BASE_SETTINGS, rate_error=0.3), higgs_count=2000)
    templates = toy.build_templates(np.random.default_rng(1))
    signal = get_nominal_yields(templates, "higgs")
    yields_by_bin = {
        "low": 0.9 * signal * (1 - HARD_FRACTIONS),
        "high": 0.9 * signal * HARD_FRACTIONS,
        None: 0.1 * signal,
    }
    higgs_pt = {
        bin_name: {(*KEY, "higgs"): toy.build_histogram(templates.bands, 0, nominal=yields)}
        for bin_name, yields in yields_by_bin.items()
    }
    counts = 0.5 * yields_by_bin["low"] + 3 * yields_by_bin["high"] + yields_by_bin[None]
    templates = build_exact_templates(toy, replace(templates, higgs_pt=higgs_pt), {"higgs": signal}, counts)
    search = TaggerSearch("toy", templates, METADATA, toy.settings, seed=1)
    result, _ = search.measure_signal(search.observed_fit.constrained_model)

    fitted = result.cross_sections.strengths
    assert [strength.value for strength in fitted.values()] == pytest.approx([0.5, 3], abs=0.05)
    # Only the events outside the bins have a rate error. With one in the bins too, this would be 0.8.
    assert fitted["high"].errors["rates"] < 0.05


def test_recovers_efficiency_of_each_resonance():
    groups = {process.upper(): {"processes": process, "error": 0.5} for process in RESONANCES}
    settings = update_settings(BASE_SETTINGS, tagger_efficiencies=groups, mass_range=(61, 187), mass_bins=18)
    toy = Toy(settings, qcd_count=7e6)
    templates = toy.build_templates(np.random.default_rng(1))

    def compute_yields(resonance, score_shift):
        mass_density = partial(compute_peak_density, position=resonance.position)
        fractions = toy.compute_fractions(templates.bands, mass_density, resonance.mean_score + score_shift)
        return resonance.event_count * fractions

    simulated = {process: compute_yields(resonance, 0) for process, resonance in RESONANCES.items()}
    observed = {process: compute_yields(resonance, resonance.score_shift) for process, resonance in RESONANCES.items()}
    exact_templates = build_exact_templates(toy, templates, simulated, sum(observed.values()))
    metadata = replace(METADATA, roles=METADATA.roles | {"w": "minor", "top": "minor"})
    fit = TaggerSearch("toy", exact_templates, metadata, settings, seed=1).observed_fit
    factors = strengths.compute_efficiency_factors(fit.model, fit.best_fit)
    for process in RESONANCES:
        expected = observed[process][-1].sum() / simulated[process][-1].sum()
        actual = factors[process.upper()]
        assert abs(expected - 1) > 2 * actual.error
        assert actual.value == pytest.approx(expected, abs=0.5 * actual.error)


@pytest.mark.slow
def test_recovers_injected_couplings():
    toy = Toy(SMALL, qcd_count=7e7, higgs_count=24_500)
    templates = toy.build_templates(np.random.default_rng(1))
    signal = get_nominal_yields(templates, "higgs")
    term_yields = [signal, *(histograms[*KEY, "higgs"].values()[0] for histograms in templates.couplings.values())]
    term_factors = compute_term_factors(0.7, 0.3).values()
    counts = sum(yields * factor for yields, factor in zip(term_yields, term_factors, strict=True))
    templates = build_exact_templates(toy, templates, {"higgs": signal}, counts)
    eft_settings = EftSettings(kappa_g=(-0.6, 0.6), kappa_t=(0.2, 1.8))
    result = run_search({"toy": templates}, METADATA, SMALL, seed=1, luminosity=1, eft_settings=eft_settings).result

    observed_intervals = result.measurement.couplings.intervals["kappa_g"]["68"]
    assert any(0 < interval.low < 0.3 < interval.high for interval in observed_intervals)
    expected_intervals = result.couplings.intervals["kappa_g"]["68"]
    assert any(interval.low < 0 < interval.high < 0.3 for interval in expected_intervals)


@pytest.mark.slow
def test_profiled_couplings_match_exact_fits():
    model = build_search(Toy(SMALL, qcd_count=7e6, higgs_count=2450), mu=None).expected_model
    workspace = signal_models.split_by_coupling(model).workspace
    profile = ProfiledCouplings(workspace, EftSettings(), 0.1)
    likelihood = Likelihood(workspace)
    for kappa_g in -0.23, 0.0, 0.11:
        expected = likelihood.fit(likelihood.data, compute_term_factors(1 - kappa_g, kappa_g)).deviance
        assert profile.compute_q(1 - kappa_g, kappa_g) == pytest.approx(expected, abs=0.05)
    assert any(interval.low < 0 < interval.high for interval in profile.compute_intervals("kappa_g")["68"])


def test_split_models_keep_spurious_signal_parameter():
    settings = update_settings(BASE_SETTINGS, taggers={"toy": {"efficiencies": [0.05]}})
    model = build_search(Toy(settings), mu=None).expected_model
    for split_model in signal_models.split_by_coupling(model), signal_models.split_by_process(model, {"H": ["higgs"]}):
        assert any(name.startswith("spurious signal") for name in split_model.systematics)
