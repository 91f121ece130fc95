"""The scan's p-values and its withholding of results, on Gaussian peaks above a background with free parameters."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import norm

from higgsjet.fits.core import inference
from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.core.look_elsewhere import compute_global_p_value, compute_influence, correlate_influences
from higgsjet.fits.core.model import MU, Channel, Model, Parameter, Process
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.scan.hypothesis_scan import run_scan
from higgsjet.fits.scan.point import PointJob, PointModel
from higgsjet.fits.scan.records import PointResult
from higgsjet.fits.template_fit.fitted_model import TemplateModel

BIN_CENTRES = np.linspace(50, 190, 15)
BACKGROUND = 5000 * np.exp(-BIN_CENTRES / 100)
TOY_COUNT = 200


def compute_signal(mass):
    return 2000 * norm.pdf(BIN_CENTRES, mass, 12)


def build_model(mass, counts):
    tilt = 0.02 * BACKGROUND * (BIN_CENTRES - 120) / 70
    background = Process("qcd", BACKGROUND, ["rate"], shapes={"slope": (BACKGROUND + tilt, BACKGROUND - tilt)})
    channel = Channel("region", [Process("signal", compute_signal(mass), [MU]), background], counts)
    return TemplateModel(Model([channel], MU, {MU: Parameter(1, (-100, 100)), "rate": Parameter(1, (0, 10))}), {})


def build_point(mass, counts, failed_check):
    if mass > BIN_CENTRES[-1]:
        raise FitError("no signal")
    model = build_model(mass, counts)
    return PointModel(model, model.export, partial(measure_strength, model, MU, {}), failed_check)


def scan_counts(counts, failed_checks):
    """Return the scan of the masses in `failed_checks`, each with the check that it fails, or None."""
    jobs = [
        PointJob(PointResult(value=mass, processes=[], cross_section=1), partial(build_point, mass, counts, check))
        for mass, check in failed_checks.items()
    ]
    return run_scan(jobs, seconds_per_point=0)


@pytest.mark.slow
def test_correlations_and_global_p_value_equal_those_of_toys():
    likelihoods = [build_model(mass, BACKGROUND).likelihood for mass in (60, 68, 95, 180)]
    null_values = likelihoods[0].replace_values(likelihoods[0].start, {MU: 0})
    correlation = correlate_influences([compute_influence(likelihood, null_values, MU) for likelihood in likelihoods])
    rng = np.random.default_rng(1)
    asimov_data = likelihoods[0].build_asimov_data(null_values)
    significances = np.zeros((TOY_COUNT, len(likelihoods)))
    for row in significances:
        toy = likelihoods[0].generate_toy(asimov_data, rng)
        row[:] = [inference.compute_signed_root(likelihood, toy, likelihood.fit(toy)) for likelihood in likelihoods]
    assert correlation[0, 1] > 0.3 > -0.2 > correlation[0, 2]
    assert np.corrcoef(significances.T) == pytest.approx(correlation, abs=3 / np.sqrt(TOY_COUNT))
    expected = np.mean(significances.max(axis=1) > 1)
    assert compute_global_p_value(1, correlation) == pytest.approx(expected, abs=3 * 0.5 / np.sqrt(TOY_COUNT))


def test_points_with_the_same_signal_are_one_trial():
    excess = scan_counts(BACKGROUND + 2 * compute_signal(100), {100: None, 100.001: None}).excess
    assert excess.global_p_value == pytest.approx(excess.p_value, rel=0.01)


def test_a_failed_check_withholds_the_observed_results_and_the_files():
    output = scan_counts(BACKGROUND, {300: None, 100: None, 70: "poor fit"})
    failed, passed, unfitted = output.points
    assert (failed.withheld, failed.observed_limit, failed.z, failed.mu) == ("poor fit", None, None, None)
    assert failed.expected_limits
    assert passed.observed_limit == pytest.approx(passed.expected_limits[2], rel=0.01)
    assert (unfitted.withheld, unfitted.expected_limits) == ("no signal", None)
    assert list(output.workspaces) == list(output.datacards) == ["scan-100"]


def test_an_excess_at_another_point_turns_a_failed_check_into_a_warning():
    output = scan_counts(BACKGROUND + 6 * compute_signal(100), {70: "poor fit", 100: None})
    failed = output.points[0]
    assert output.excess.value == 100
    assert failed.withheld is None
    assert failed.z < 0
    assert failed.observed_limit is None
    assert failed.warnings == ["the model lacks the excess at 100, and fails a check: poor fit"]


def test_a_limit_that_an_excess_at_another_point_lowers_is_withheld():
    checks = dict.fromkeys((60, 100, 108))
    biased, excess, overlapping = scan_counts(BACKGROUND + 6 * compute_signal(100), checks).points
    assert biased.z < -1
    assert (biased.observed_limit, biased.is_limit_withheld) == (None, True)
    assert float(biased.warnings[0].split()[-4]) == pytest.approx(-biased.z, rel=0.1)
    assert excess.observed_limit > 6
    assert overlapping.observed_limit > overlapping.expected_limits[2]
    assert all(point.observed_limit for point in scan_counts(BACKGROUND + 0.1 * compute_signal(100), checks).points)
