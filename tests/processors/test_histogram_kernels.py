"""The bins that are filled, against those of `hist` itself."""

import hist
import numpy as np
import pytest

from higgsjet.processors.histogram_kernels import find_bins

AXES = [
    hist.axis.Regular(23, 40, 201),
    hist.axis.Regular(30, -0.3, 0.3, flow=False),
    hist.axis.Regular(10, 1, 1000, transform=hist.axis.transform.log),
    hist.axis.Variable([0, 0.1, 50, 200], underflow=False),
    hist.axis.Variable([40, 100, 201], flow=False),
    hist.axis.Integer(0, 5, flow=False),
]


@pytest.mark.parametrize("axis", AXES)
def test_bins_equal_those_of_hist(axis):
    rng = np.random.default_rng(1)
    edges = axis.edges
    values = np.concatenate([edges, np.nextafter(edges, -np.inf), rng.uniform(edges[0] - 0.9, 1.2 * edges[-1], 500)])
    values = np.floor(values) if axis.traits.discrete else values
    expected = hist.Hist(axis).fill(values.astype(int) if axis.traits.discrete else values).values(flow=True)
    bins = find_bins(axis, np.append(values, np.nan))
    assert bins[-1] == -1
    assert np.bincount(bins[bins >= 0], minlength=axis.extent).tolist() == expected.tolist()
