"""The calibration on toy jets that its model did not generate."""

from dataclasses import replace

import calibration_pulls
import numpy as np
import pytest
from calibration_pulls import INJECTED, SETTINGS, build_toy_inputs
from scipy.stats import norm

from higgsjet.fits.calibration.measurement import fit_calibration
from higgsjet.fits.calibration.morphing import find_peak, rebin_values
from higgsjet.fits.core.mass_factors import MassFactors
from higgsjet.fits.likelihood import FitError

FINE_EDGES = SETTINGS.fine_mass_edges


def test_peak_of_a_gaussian_has_its_mean_and_width():
    peak = find_peak(np.diff(norm.cdf(FINE_EDGES, 83, 7)), FINE_EDGES, SETTINGS.mass_range)
    assert peak == pytest.approx((83, 7), rel=2e-3)


def test_transformed_gaussian_is_the_gaussian_of_the_scaled_mean_and_width():
    source_edges = MassFactors(1.05, 0.8).compute_source_edges(SETTINGS.mass_edges, 80)
    actual = rebin_values(np.diff(norm.cdf(FINE_EDGES, 80, 7)), FINE_EDGES, source_edges)
    assert actual == pytest.approx(np.diff(norm.cdf(SETTINGS.mass_edges, 84, 7 * 0.8 * 1.05)), abs=5e-4)


@pytest.mark.slow
def test_injected_factors_come_back_with_unit_pulls():
    pulls = [calibration_pulls.compute_pulls(build_toy_inputs(seed, INJECTED), INJECTED) for seed in range(6)]
    assert abs(np.mean(pulls, axis=0)).max() < 3 / np.sqrt(len(pulls))
    assert 0.65 < np.sqrt(np.mean(np.square(pulls))) < 1.35


@pytest.mark.slow
def test_factors_far_from_one_are_found():
    truth = replace(INJECTED, tagger_efficiency=(0.5, 1.4), mass_scale=(1.1, 0.9), mass_resolution=(1.5, 0.6))
    assert abs(calibration_pulls.compute_pulls(build_toy_inputs(7, truth), truth)).max() < 3.5


def test_probe_without_a_peak_is_an_error():
    inputs = build_toy_inputs(0, INJECTED)
    with pytest.raises(FitError, match="at pT 450-600 GeV the simulated probes have no peak"):
        fit_calibration(replace(inputs, probes=inputs.backgrounds))


def test_blinded_peak_is_an_error():
    inputs = replace(build_toy_inputs(0, INJECTED), unblinded_bins=abs(SETTINGS.mass_edges[:-1] - 78) > 25)
    with pytest.raises(FitError):
        fit_calibration(inputs)


def test_pt_bin_with_too_little_data_is_an_error_that_names_it():
    inputs = build_toy_inputs(0, INJECTED)
    observed = inputs.observed * np.array([1, 0])[:, None]
    with pytest.raises(FitError, match="at pT 600-1200 GeV the category fail has 0 fitted data events"):
        fit_calibration(replace(inputs, observed=observed))
