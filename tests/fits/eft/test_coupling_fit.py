"""The statistics-only likelihood of κt and κg, compared with pyhf, Minuit and a brute-force profile."""

import numpy as np
import pyhf
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose

from higgsjet.fits.eft import CouplingFit
from higgsjet.fits.eft.likelihood import STANDARD_MODEL_FACTORS, build_inclusive_channel, compute_region_areas
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.eft.weights import TERMS
from higgsjet.fits.mass_fit.model import build_asimov_channel

BIN_CENTRES = np.arange(53.5, 197, 7)
PEAK_SHAPE = np.exp(-0.5 * ((BIN_CENTRES - 125) / 10) ** 2)


def build_boosted_channel(name, peak_yield, background_per_bin, delta, epsilon):
    terms = (peak_yield * PEAK_SHAPE, (2 + delta) * peak_yield * PEAK_SHAPE, (1 + epsilon) * peak_yield * PEAK_SHAPE)
    signals = dict(zip(TERMS, terms, strict=True))
    return build_asimov_channel(name, signals, {"qcd": np.full(21, background_per_bin)}, STANDARD_MODEL_FACTORS)


PAPER_CHANNELS = [build_inclusive_channel(0.08), build_boosted_channel("high", 400, 2e4, 2.63, 5.16)]
BINNED_CHANNELS = [*PAPER_CHANNELS, build_boosted_channel("low", 3000, 3e5, 1.1, 1.7)]
SETTINGS = EftSettings(points=41)


def fit_with_minuit(likelihood):
    """Return Minuit's best (κt, κg), started from each local minimum of the scan: a second is often almost as deep."""
    scan = likelihood.scan_grid()
    profile = np.pad(scan.q.min(axis=0), 1, constant_values=np.inf)
    is_local_minimum = (profile[1:-1] <= profile[:-2]) & (profile[1:-1] < profile[2:])
    fits = []
    for column in np.flatnonzero(is_local_minimum):
        minuit = Minuit(
            lambda kappa_t, kappa_g: float(likelihood.compute_q(kappa_t, kappa_g)),
            kappa_t=scan.kappa_t[scan.q[:, column].argmin()],
            kappa_g=scan.kappa_g[column],
        )
        minuit.tol = 1e-4
        minuit.errors = (0.01, 0.01)
        fits.append(minuit.migrad())
    best_fit = min((fit for fit in fits if fit.valid), key=lambda fit: fit.fval)
    return best_fit.values["kappa_t"], best_fit.values["kappa_g"]


@pytest.mark.parametrize("truth", [(1, 0), (0.6, 0.5), (1.45, -0.3), (2.4, -1.5)])
def test_recovers_injected_couplings(truth):
    assert fit_with_minuit(CouplingFit(BINNED_CHANNELS, SETTINGS, truth)) == pytest.approx(truth, abs=0.01)


def test_scan_equals_pyhf_likelihood():
    fit = CouplingFit(BINNED_CHANNELS, SETTINGS)
    workspace = pyhf.Workspace(fit.workspace)
    model = workspace.model()

    def compute_twice_nll(kappa_t, kappa_g):
        factors = {"kappa_t2": kappa_t**2, "kappa_t_kappa_g": kappa_t * kappa_g, "kappa_g2": kappa_g**2}
        values = [factors[name] for name in model.config.par_order]
        return pyhf.infer.mle.twice_nll(values, workspace.data(model), model)[0]

    scan = fit.scan_grid()
    for row, column in (12, 28), (20, 22), (30, 12):
        expected = compute_twice_nll(scan.kappa_t[row], scan.kappa_g[column]) - compute_twice_nll(1, 0)
        assert scan.q[row, column] == pytest.approx(expected, rel=1e-6)


def test_inclusive_rate_constrains_sum_but_not_difference():
    fit = CouplingFit([build_inclusive_channel(0.01)], SETTINGS)
    assert_allclose(fit.compute_q(np.array([1.01, 0.5, 3]), np.array([0, 0.49, -2])), [1, 1, 0], atol=0.01)
    (interval,) = fit.compute_intervals("kappa_g")["95"]
    assert interval.low_error is None
    assert interval.high_error is None


def test_intervals_end_where_brute_force_profile_crosses_threshold():
    fit = CouplingFit(PAPER_CHANNELS, SETTINGS, relative_variances={"high": np.full(21, 0.01)})
    intervals = fit.compute_intervals("kappa_g")["68"]
    assert len(intervals) == 2  # the quadratic has a second solution near κg = −δ/(ε − δ)
    for interval in intervals:
        assert interval.low_error > 0
        for end in interval.low, interval.high:
            assert fit.compute_q(np.linspace(-0.5, 3.5, 4001), end).min() == pytest.approx(1, abs=0.03)


def test_more_pt_bins_shrink_region():
    paper_areas = compute_region_areas(CouplingFit(PAPER_CHANNELS, EftSettings()).scan_grid())
    binned_areas = compute_region_areas(CouplingFit(BINNED_CHANNELS, EftSettings()).scan_grid())
    assert binned_areas["95"] < paper_areas["95"]
