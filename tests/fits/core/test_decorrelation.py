"""The smooth quantile, compared with the true quantile of a toy N2 distribution."""

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval2d
from scipy.special import ndtri

from higgsjet.errors import UserError
from higgsjet.fits.core.decorrelation import fit_smooth_quantile

EFFICIENCY = 0.26
ORDER = (2, 1)


def test_smooth_quantile_equals_true_quantile():
    event_count = 40_000
    n2_width = 0.05
    rng = np.random.default_rng(1)
    rho = rng.uniform(-6, -2.1, event_count)
    pt = 450 * rng.random(event_count) ** -0.2
    n2_mean = 0.3 - 0.01 * (rho + 4) ** 2 + 0.01 * rho * np.log(pt / 450)
    n2 = np.where(rng.random(event_count) < 0.01, np.nan, rng.normal(n2_mean, n2_width))
    coefficients = fit_smooth_quantile(rho, pt, n2, rng.lognormal(0, 0.5, event_count), EFFICIENCY, ORDER)
    assert coefficients.shape == (3, 2)
    actual = polyval2d(rho, np.log(pt), coefficients)
    expected = n2_mean + n2_width * ndtri(EFFICIENCY)
    assert np.sqrt(np.mean((actual - expected) ** 2)) < 0.0015


def test_rejects_too_few_events():
    rho = np.linspace(-6, -2.1, 9)
    pt = np.linspace(450, 900, 9)
    with pytest.raises(UserError, match="9 background events are too few"):
        fit_smooth_quantile(rho, pt, np.linspace(0.2, 0.4, 9), np.ones(9), EFFICIENCY, ORDER)
