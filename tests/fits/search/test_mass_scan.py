"""The mass scan, its global p-value, the test for a second resonance, and the minimum number of events."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.stats import norm
from search_helpers import KEY, update_settings
from toy_search import METADATA, SETTINGS, SIGNAL_SEPARATION, SMALL, Toy, compute_peak_density

from higgsjet.fits.core.look_elsewhere import compute_score_tests
from higgsjet.fits.core.model import MU
from higgsjet.fits.search.settings import DEFAULT_SCAN_MASSES
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates

SCAN_SETTINGS = update_settings(SMALL, mass_range=(40, 201), mass_bins=23, order=(3, 1), scan_masses=(70, 90, 125, 150))
BLINDED_WINDOW = (110, 138)
HIGGS_COUNT = 245


def build_search(resonances, settings=SCAN_SETTINGS, signal_peak=121, qcd_count=700_000, blinded_window=None):
    """Return a search whose data are exactly QCD plus `resonances`, a mapping from peak position to event count."""
    toy = Toy(settings, qcd_count)
    bands = toy.build_bands(np.random.default_rng(1))

    def compute_peak_fractions(position):
        mass_density = partial(compute_peak_density, position=position, width=0.07 * position)
        return toy.compute_fractions(bands, mass_density, SIGNAL_SEPARATION)

    qcd = toy.compute_qcd_yields(bands)
    data = qcd + sum(count * compute_peak_fractions(position) for position, count in resonances.items())
    histograms = {
        (*KEY, "qcd"): toy.build_histogram(bands, qcd_count / toy.simulated_count, nominal=qcd),
        (*KEY, "higgs"): toy.build_histogram(bands, 0, nominal=HIGGS_COUNT * compute_peak_fractions(signal_peak)),
        (*KEY, "data"): toy.build_histogram(bands, 1, nominal=data),
    }
    metadata = replace(METADATA, blinded=blinded_window)
    return TaggerSearch("toy", TaggerTemplates(bands, histograms), metadata, settings, seed=1)


@pytest.mark.slow
def test_score_tests_have_their_predicted_covariance_in_null_toys():
    model = build_search({}).observed_fit.model
    likelihood = model.likelihood
    null_fit = likelihood.fit(likelihood.data, {MU: 0})
    signal = model.categories[0].inputs.sum_signals()
    templates = np.array([model.flatten_arrays([np.roll(signal, shift, axis=-1)]) for shift in (-4, -1, 0)])
    predicted = compute_score_tests(likelihood, likelihood.data, null_fit, templates).correlation
    rng = np.random.default_rng(1)
    z_values = []
    for _ in range(150):
        toy = likelihood.generate_toy(likelihood.build_asimov_data(null_fit.values), rng)
        toy_fit = likelihood.fit(toy, {MU: 0}, null_fit.values)
        z_values.append(compute_score_tests(likelihood, toy, toy_fit, templates).z)
    assert predicted[1, 2] > 0.5
    assert predicted[0, 2] < 0
    assert np.cov(np.transpose(z_values)) == pytest.approx(predicted, abs=0.25)


def test_second_resonance_withholds_mu_and_appears_in_scan():
    search = build_search({121: HIGGS_COUNT, 145: 5 * HIGGS_COUNT})
    measurement = search.observed_fit.build_measurement(search.withholding_reason)
    assert "second resonance near 15" in measurement.withheld  # a peak at 145 GeV is a mass of 145 × 125 / 121
    assert measurement.mu is None
    assert measurement.upper_limit is None
    highest_point = max(measurement.scan, key=lambda point: point.z)
    assert highest_point.mass == 150
    assert highest_point.z > 4
    expected_p_value = len(measurement.scan) * norm.sf(highest_point.z)
    assert measurement.scan_global_p_value == pytest.approx(expected_p_value, rel=0.05)


def test_strong_signal_is_not_a_second_resonance():
    assert build_search({121: 20 * HIGGS_COUNT}).withholding_reason is None


def test_scan_uses_mass_of_signal_sample():
    settings = update_settings(SCAN_SETTINGS, scan_masses=DEFAULT_SCAN_MASSES, mass_range=(61, 130))
    scanner = build_search({90: 5 * HIGGS_COUNT}, settings, signal_peak=90).observed_fit.scanner
    highest_point = max(scanner.scan_masses(), key=lambda point: point.z)
    assert highest_point.mass == scanner.signal_mass == pytest.approx(90, abs=1)
    assert highest_point.mu.value == pytest.approx(5, rel=0.02)


def test_blinded_scan_omits_window_and_does_not_depend_on_its_events():
    settings = update_settings(SCAN_SETTINGS, scan_masses=(90, 112, 135, 140, 160))
    search = build_search({}, settings, blinded_window=BLINDED_WINDOW)
    expected = search.observed_fit.build_measurement()
    assert [point.mass for point in expected.scan] == [90, 160]  # a mass of 140 GeV peaks inside the window

    blinded_bins = slice(10, 14)
    search.templates.histograms[*KEY, "data"].view().value[..., blinded_bins] *= 3
    modified_search = TaggerSearch("toy", search.templates, search.metadata, settings, seed=1)
    assert modified_search.observed_fit.build_measurement() == expected


def test_blinded_fit_needs_no_signal_outside_window():
    search = build_search({}, blinded_window=BLINDED_WINDOW)
    sidebands = {key: histogram for key, histogram in search.templates.histograms.items() if key[2] != "higgs"}
    search = TaggerSearch("toy", replace(search.templates, sidebands=sidebands), search.metadata, SCAN_SETTINGS, seed=1)
    measurement = search.observed_fit.build_measurement(search.withholding_reason)
    assert measurement.withheld is None
    assert [point.mass for point in measurement.scan] == [70, 90, 150]


def test_sparse_data_are_withheld_until_bins_are_wider():
    measurement = build_search({}, SETTINGS, qcd_count=600).observed_fit.build_measurement()
    assert "too few for the asymptotic formulae" in measurement.withheld
    assert measurement.mu is None
    assert not measurement.scan
    assert build_search({}, SMALL, qcd_count=600).observed_fit.withholding_reason is None


def test_mass_grid_skips_bins_below_zero():
    scanner = build_search({}).observed_fit.scanner
    model = replace(scanner.model, settings=update_settings(SCAN_SETTINGS, mass_range=(-10, 220)))
    masses = replace(scanner, model=model)._build_mass_grid(1.08)
    assert 5 <= masses[0] < 6
    assert 200 < masses[-1] < 230
