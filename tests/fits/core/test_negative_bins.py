"""The removal of the negative bins that negative weights leave in a template."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.fits.core.negative_bins import cancel_negative_bins


@pytest.mark.parametrize(
    ("yields", "expected"),
    [
        ([9, 3, -2, 3, 9], [9, 2, 0, 2, 9]),
        ([-1, 4, 2], [0, 3, 2]),
        ([2, 4, -1], [2, 3, 0]),
        ([1, -3], [0, 0]),
        ([[6, 2], [1, -3]], [[4.5, 1.5], [0, 0]]),
    ],
)
def test_negative_bins_cancel_against_their_neighbours(yields, expected):
    assert_allclose(cancel_negative_bins(np.array(yields, float)), expected)
