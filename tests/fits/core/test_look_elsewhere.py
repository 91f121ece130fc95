"""The global p-value of the largest of several correlated significances."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from higgsjet.fits.core.look_elsewhere import compute_global_p_value


@pytest.mark.parametrize("max_z", [0.5, 2, 5])
@pytest.mark.parametrize("correlation", [0, 0.7])
def test_global_p_value_matches_integral_for_equal_correlations(max_z, correlation):
    test_count = 8

    def compute_integrand(common_z):
        log_probability_below = norm.logcdf((max_z - np.sqrt(correlation) * common_z) / np.sqrt(1 - correlation))
        return -np.expm1(test_count * log_probability_below) * norm.pdf(common_z)

    expected, _ = quad(compute_integrand, -10, 10, epsabs=0)
    correlation_matrix = correlation + (1 - correlation) * np.eye(test_count)
    assert compute_global_p_value(max_z, correlation_matrix) == pytest.approx(expected, rel=0.03)
