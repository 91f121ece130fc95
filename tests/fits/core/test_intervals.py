"""The search for the end of a profiled interval."""

import numpy as np
import pytest

from higgsjet.fits.core.intervals import _solve_crossing

pytestmark = pytest.mark.filterwarnings("error")


def test_crossing_is_found_beyond_a_flat_range():
    assert _solve_crossing(lambda distance: np.maximum(distance - 1.5, 0), 1.0) == pytest.approx(2.5, abs=2e-3)


def test_flat_likelihood_has_no_crossing():
    assert _solve_crossing(lambda distance: np.float64(0), 1.0) is None
