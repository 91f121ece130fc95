"""The Poisson deviance, from which every test statistic is built."""

import numpy as np


def compute_deviance(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return each bin's term of −2 ln λ, 2 [n ln(n/ν) − (n − ν)], in a form that stays precise for n ≈ ν."""
    excess = observed - expected
    return np.maximum(2 * (observed * np.log1p(np.where(observed > 0, excess / expected, 0)) - excess), 0)
