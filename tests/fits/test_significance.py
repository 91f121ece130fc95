"""The mass fit's expected significance and limits, compared with closed forms and with pyhf's inference."""

import doctest

import hist
import numpy as np
import pyhf
import pytest

from higgsjet.errors import UserError
from higgsjet.fits import discovery_significance, significance
from higgsjet.fits.mass_fit.model import build_mass_workspace
from higgsjet.fits.significance import compute_expected_significance, compute_upper_limits

BIN_CENTRES = np.arange(53.5, 197, 7)
PEAK_SHAPE = np.exp(-0.5 * ((BIN_CENTRES - 125) / 10) ** 2)


def build_histogram(values, variances=None):
    axis = hist.axis.Regular(len(values), 50, 197)
    if variances is None:
        return hist.Hist(axis, data=np.array(values, float))
    return hist.Hist(axis, storage=hist.storage.Weight(), data=np.column_stack([values, variances]))


def compute_asimov_z(signal, background):
    signal = np.asarray(signal, np.longdouble)
    background = np.asarray(background, np.longdouble)
    return float(np.sqrt(2 * np.sum((signal + background) * np.log1p(signal / background) - signal)))


@pytest.fixture
def minuit_backend():
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-3, strategy=1))
    yield
    pyhf.set_backend("numpy", "scipy")


@pytest.fixture
def peak_workspace():
    return build_mass_workspace(build_histogram(300 * PEAK_SHAPE), {"qcd": build_histogram(np.full(21, 1e6))}, 10)


def test_docstring_example_passes():
    assert doctest.testmod(significance) == (0, 2)


@pytest.mark.parametrize("background_scale", [1, 30, 1e3, 1e5, 1e7])
@pytest.mark.parametrize("signal_strength", [0.01, 1, 10])
def test_significance_equals_closed_form(background_scale, signal_strength):
    signal = signal_strength * np.sqrt(background_scale) * PEAK_SHAPE
    background = background_scale * np.linspace(2, 1, 21)
    for variances in None, background, background**2, 0 * background, background**2 / 1e8:
        actual = discovery_significance(build_histogram(signal), build_histogram(background, variances))
        assert actual == pytest.approx(compute_asimov_z(signal, background), rel=1e-6)


def test_empty_bin_is_merged_not_floored():
    actual = discovery_significance(build_histogram([0, 1, 0.5]), build_histogram([100, 0, 100]))
    assert actual == pytest.approx(compute_asimov_z([0, 1.5], [100, 100]))


def test_bin_with_one_low_weight_event_does_not_inflate_significance():
    # The other bins' events have a weight of 0.5, so this bin's true background may be that of one such event.
    background = build_histogram([100, 0.01, 100], [50, 1e-4, 50])
    actual = discovery_significance(build_histogram([0, 1, 0.5]), background)
    merged_z = compute_asimov_z([0, 1.5], [100, 100.01])
    uncorrected_z = compute_asimov_z([1], [0.01])
    assert merged_z < actual < compute_asimov_z([1], [0.25]) < uncorrected_z / 1.5


@pytest.mark.parametrize(
    ("background", "message"), [([1, np.nan, 1], "not finite"), ([0, 0, 0], "no background"), ([1, 1], "signal's bins")]
)
def test_rejects_unusable_histograms(background, message):
    with pytest.raises(UserError, match=message):
        discovery_significance(build_histogram([1, 1, 1]), build_histogram(background))


@pytest.mark.usefixtures("minuit_backend")
def test_pyhf_recovers_injected_signal(peak_workspace):
    model = pyhf.Workspace(peak_workspace).model()
    assert pyhf.infer.mle.fit(model.expected_data([3.0]), model)[0] == pytest.approx(3, abs=0.02)


def test_significance_equals_pyhf_likelihood_ratio(peak_workspace):
    workspace = pyhf.Workspace(peak_workspace)
    model = workspace.model()
    (null_twice_nll,) = pyhf.infer.mle.twice_nll([0.0], workspace.data(model), model)
    (best_twice_nll,) = pyhf.infer.mle.twice_nll([1.0], workspace.data(model), model)
    expected = np.sqrt(null_twice_nll - best_twice_nll)
    assert compute_expected_significance(peak_workspace) == pytest.approx(expected, rel=1e-5)


@pytest.mark.usefixtures("minuit_backend")
def test_pyhf_cls_is_five_percent_at_each_limit():
    # Minuit needs a floating parameter, so the background gets a nuisance parameter with a negligible effect.
    model = pyhf.simplemodels.uncorrelated_background([30.0], [1e4], [1.0])
    limits = compute_upper_limits(build_mass_workspace(build_histogram([30]), {"qcd": build_histogram([1e4])}, 10))
    assert limits[-1] > 10  # beyond pyhf's default bound on μ
    bounds = [(0, 100), (0.5, 2)]
    data = model.expected_data([0.0, 1.0])
    for band_index, mu in enumerate(limits):
        _, cls_band = pyhf.infer.hypotest(mu, data, model, par_bounds=bounds, return_expected_set=True)
        assert cls_band[band_index] == pytest.approx(0.05, rel=0.02)
