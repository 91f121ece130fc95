"""The sparse factorisation compared with NumPy's dense solution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import random_array

from higgsjet.fits.core.sparse_cholesky import CurvatureStructure


@pytest.mark.parametrize("density", [0.01, 0.05, 0.5])
def test_solutions_equal_numpy(density):
    rng = np.random.default_rng(1)
    jacobian = random_array((40, 60), density=density, format="csr", rng=rng)
    bin_weights = rng.random(60)
    diagonal = rng.uniform(0.01, 1, 40)
    is_free = rng.random(40) < 0.8
    dense_jacobian = jacobian.toarray()
    matrix = (dense_jacobian * bin_weights @ dense_jacobian.T + np.diag(diagonal))[np.ix_(is_free, is_free)]
    vectors = rng.normal(size=(is_free.sum(), 3))
    expected = np.linalg.solve(matrix, vectors)

    factor = CurvatureStructure(jacobian).factorise(jacobian.data, bin_weights, diagonal, is_free)
    assert_allclose(factor.solve(vectors), expected, rtol=1e-7)
    assert_allclose(factor.solve(vectors[:, 0]), expected[:, 0], rtol=1e-7)
    assert_allclose(factor.compute_quadratic_forms(vectors), (vectors * expected).sum(axis=0), rtol=1e-7)
