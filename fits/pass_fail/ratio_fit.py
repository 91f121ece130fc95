"""The fit of a linear model to the ratio of passing to failing events."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from higgsjet.fits.deviance import compute_deviance

PRIOR_EVENTS_PER_TERM = 0.25
"""The passing events that are added for each term, spread evenly over the cells and with failing ones in the mean
ratio. They keep the fitted ratio positive where few events pass, and are negligible where many do."""
MAX_RELATIVE_DECREASE = 0.8
"""The largest fraction of a cell's ratio that one step removes."""
MAX_ITERATIONS = 100
EDM_TOLERANCE = 1e-9


class RatioFit(NamedTuple):
    ratio: np.ndarray
    """The fitted ratio in each cell."""
    errors: np.ndarray
    """Its independent changes at +1σ, with the axes (eigenvector, cell)."""
    deviance: float
    """−2 ln L relative to a free ratio in every cell, without the added events."""


def fit_ratio(passing: np.ndarray, failing: np.ndarray, terms: np.ndarray) -> RatioFit:
    """Fit passing / failing by a combination of `terms`, whose axes are (term, cell) and whose sum is 1.

    The likelihood is binomial, which equals the Poisson likelihood with each cell's failing yield profiled. Some
    events must pass, and some fail.
    """
    basis = orth(terms.T).T  # without the combinations that are zero in all cells
    mean_ratio = passing.sum() / failing.sum()
    prior_events = PRIOR_EVENTS_PER_TERM * len(basis) / len(passing)
    padded_passing = passing + prior_events
    padded_total = padded_passing + failing + prior_events / mean_ratio

    def compute_curvature(ratio: np.ndarray) -> np.ndarray:
        return padded_passing / ratio**2 - padded_total / (1 + ratio) ** 2

    ratio = np.full(len(passing), mean_ratio)
    for _ in range(MAX_ITERATIONS):
        gradient = basis @ (padded_passing / ratio - padded_total / (1 + ratio))
        # The observed curvature can be negative in a sparse cell, and the expected one cannot.
        curvature = np.maximum(compute_curvature(ratio), padded_total / (ratio * (1 + ratio) ** 2))
        step = np.linalg.solve(basis * curvature @ basis.T, gradient)
        if gradient @ step < EDM_TOLERANCE:
            break
        change = step @ basis
        ratio = ratio + change / max(np.max(-change / ratio) / MAX_RELATIVE_DECREASE, 1)

    information, eigenvectors = np.linalg.eigh(basis * compute_curvature(ratio) @ basis.T)
    errors = (eigenvectors / np.sqrt(abs(information))).T @ basis
    total = passing + failing
    expected = np.array([ratio, np.ones_like(ratio)]) * total / (1 + ratio)
    deviance = compute_deviance(np.array([passing, failing])[:, total > 0], expected[:, total > 0]).sum()
    return RatioFit(ratio, errors, float(deviance))
