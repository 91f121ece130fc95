"""The expected significance and limits of the mass fit, in the asymptotic limit (arXiv:1007.1727).

On Asimov data the best fit is the true value, and there are no nuisance parameters to profile, so
each test statistic is a difference of two likelihoods and no minimiser can stop early.
"""

from collections.abc import Callable
from functools import cache

import hist
import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.deviance import compute_deviance
from higgsjet.fits.mass_fit.model import build_mass_workspace
from higgsjet.fits.mass_fit.settings import FitSettings

CONFIDENCE_LEVEL = 0.95
LIMIT_BAND_SIGMAS = (-2, -1, 0, 1, 2)


def _build_test_statistic(workspace: Workspace) -> Callable[[float, float], float]:
    """Return the function that gives −2 ln λ of a tested signal strength on the Asimov data of a true one."""
    import pyhf

    model = pyhf.Workspace(workspace).model()

    def compute_q(tested_mu: float, true_mu: float) -> float:
        asimov_counts = model.expected_actualdata([true_mu])
        return float(compute_deviance(asimov_counts, model.expected_actualdata([tested_mu])).sum())

    return compute_q


def compute_expected_significance(workspace: Workspace) -> float:
    """Return √q0 of a mass fit's `workspace`, on the Asimov data of μ = 1."""
    compute_q = _build_test_statistic(workspace)
    return float(np.sqrt(compute_q(0, 1)))


def _is_exact(histogram: hist.Hist) -> bool:
    """Return whether `histogram` has no variances, or variances that equal its values or their squares."""
    variances = histogram.variances()
    if variances is None:
        return True
    values = histogram.values()
    return np.allclose(variances, values, atol=0) or np.allclose(variances, values**2, atol=0)


def discovery_significance(
    signal: hist.Hist, background: hist.Hist, min_effective: float = FitSettings().min_effective_events
) -> float:
    """Return the expected, statistics-only significance: Z² = 2 Σ [(s + b) ln(1 + s/b) − s].

    Histograms of weighted events are corrected for their statistical noise, as in a run's mass fit. One without
    variances, or with variances equal to its values or their squares, counts as exact. Bins in which an exact
    background is not positive are merged.

    Args:
        signal: The expected signal events, on one axis.
        background: The expected background events, in the same bins.
        min_effective: The background's (Σw)² / Σw² in a bin below which the smoothed spectrum outweighs its own yield.

    Examples:
        >>> s, b = (hist.Hist.new.Regular(1, 0, 1).Double().fill([0.5], weight=n) for n in (10, 100))
        >>> round(discovery_significance(s, b), 3)
        0.984
    """
    if _is_exact(background):
        min_effective = 0
    if _is_exact(signal):
        values_and_variances = np.stack([signal.values(), np.zeros(signal.shape)], axis=-1)
        signal = hist.Hist(*signal.axes, storage=hist.storage.Weight(), data=values_and_variances)
    return compute_expected_significance(build_mass_workspace(signal, {"background": background}, min_effective))


def compute_upper_limits(workspace: Workspace) -> list[float]:
    """Return the expected limits on μ of a mass fit's `workspace`, as `solve_expected_limits` defines them."""
    compute_q = _build_test_statistic(workspace)
    return solve_expected_limits(lambda mu: compute_q(mu, 0), initial_mu=1.0, relative_tolerance=1e-8)


def solve_expected_limits(
    compute_q: Callable[[float], float], initial_mu: float, relative_tolerance: float
) -> list[float]:
    """Return the 95% CLs limit on μ that is expected without a signal, at −2σ, −1σ, the median, +1σ and +2σ.

    At Nσ, CLs = Φ(N − √q) / Φ(N), where `compute_q` gives the test statistic q of μ on background-only Asimov data.
    Each limit is bracketed by doubling `initial_mu`.
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr, ndtri

    compute_q = cache(compute_q)
    if compute_q(initial_mu) == 0:
        raise UserError("there is no signal in the fitted mass range")

    def solve_limit(sigma_count: int) -> float:
        target_q = (sigma_count - ndtri((1 - CONFIDENCE_LEVEL) * ndtr(sigma_count))) ** 2
        max_mu = initial_mu
        while compute_q(max_mu) < target_q:
            max_mu *= 2
        return brentq(lambda mu: np.sqrt(compute_q(mu)) - np.sqrt(target_q), 0, max_mu, rtol=relative_tolerance)

    return [solve_limit(sigma_count) for sigma_count in LIMIT_BAND_SIGMAS]
