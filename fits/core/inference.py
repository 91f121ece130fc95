"""Estimates, significances and limits of the signal strength, in the asymptotic limit (arXiv:1007.1727)."""

from collections.abc import Iterable, Mapping
from functools import partial
from urllib.parse import unquote

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr

from higgsjet.fits.core.model import CANDLE, MU, SYSTEMATIC
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import Dataset, FitError, FitResult, Likelihood
from higgsjet.fits.significance import CONFIDENCE_LEVEL, solve_expected_limits
from higgsjet.search_results import Estimate, Nuisance

MAX_LIMIT_SIGMA = 1e3
"""The search for an upper limit stops at this multiple of the uncertainty on μ."""
LIMIT_RELATIVE_TOLERANCE = 1e-3


def get_estimate(likelihood: Likelihood, fit: FitResult, name: str) -> Estimate:
    """Return the fitted value and uncertainty of the parameter `name`. Raise `FitError` if it is not free."""
    index = likelihood.at(name)
    if not fit.free[index]:
        raise FitError(f"the fit ended with {name} at its bound: check that the fitted bins contain that signal")
    return Estimate(value=fit.values[index], error=fit.compute_error(index))


def compute_test_statistic(likelihood: Likelihood, data: Dataset, best_fit: FitResult, mu: float) -> float:
    """Return the profile likelihood ratio −2 ln λ(μ)."""
    conditional_fit = likelihood.profile(data, best_fit, {MU: mu})
    return max(conditional_fit.deviance - best_fit.deviance, 0)


def compute_signed_root(likelihood: Likelihood, data: Dataset, best_fit: FitResult, mu: float = 0.0) -> float:
    """Return the number of standard deviations by which the fitted μ exceeds `mu`."""
    sign = np.sign(best_fit.values[likelihood.at(MU)] - mu)
    return float(sign * np.sqrt(compute_test_statistic(likelihood, data, best_fit, mu)))


def compute_significance(likelihood: Likelihood, data: Dataset, best_fit: FitResult) -> float:
    """Return √q0, which is 0 for a deficit."""
    return max(compute_signed_root(likelihood, data, best_fit), 0.0)


def compute_expected_limits(likelihood: Likelihood, values: np.ndarray) -> list[float]:
    """Return the limits that `solve_expected_limits` defines, on the Asimov data of `values` with μ = 0."""
    background_values = likelihood.replace_values(values, {MU: 0})
    asimov_data = likelihood.build_asimov_data(background_values)
    best_fit = likelihood.fit(asimov_data, start=background_values)
    return solve_expected_limits(
        lambda mu: compute_test_statistic(likelihood, asimov_data, best_fit, mu),
        initial_mu=get_estimate(likelihood, best_fit, MU).error,
        relative_tolerance=LIMIT_RELATIVE_TOLERANCE,
    )


def compute_observed_limit(likelihood: Likelihood, data: Dataset, best_fit: FitResult) -> float:
    """Return the μ at which CLs = Φ(−√q) / Φ(√q_A − √q) is 5%, with q = 0 below the fitted μ.

    Raise `FitError` if there is none.
    """
    background_values = likelihood.fit(data, {MU: 0}, best_fit.values).values
    asimov_data = likelihood.build_asimov_data(background_values, data)
    fitted_mu = get_estimate(likelihood, best_fit, MU)
    asimov_fit = likelihood.fit(asimov_data, start=background_values)

    def compute_log_cls_ratio(mu: float) -> float:
        """Return ln(CLs / 5%), which is 0 at the limit."""
        root_q = np.sqrt(compute_test_statistic(likelihood, data, best_fit, mu)) if mu > fitted_mu.value else 0
        asimov_root_q = np.sqrt(compute_test_statistic(likelihood, asimov_data, asimov_fit, mu))
        return log_ndtr(-root_q) - log_ndtr(asimov_root_q - root_q) - np.log(1 - CONFIDENCE_LEVEL)

    min_mu = max(fitted_mu.value, 0)
    max_mu = min_mu + 2 * fitted_mu.error
    while compute_log_cls_ratio(max_mu) > 0:
        min_mu = max_mu
        max_mu = 2 * max_mu
        if max_mu > MAX_LIMIT_SIGMA * fitted_mu.error:
            raise FitError(f"there is no upper limit: CLs is still above 5% at μ = {min_mu:.3g}")
    return brentq(compute_log_cls_ratio, min_mu, max_mu, rtol=LIMIT_RELATIVE_TOLERANCE)


def fit_candle_strength(
    likelihood: Likelihood, data: Dataset, best_fit: FitResult, fix: Mapping[str, float]
) -> Estimate | None:
    """Return the fitted Z → bb̄ strength, which other fits keep fixed, or None if the model has none."""
    if CANDLE not in likelihood.index:
        return None
    return get_estimate(likelihood, likelihood.fit(data, fix, best_fit.values, release=(CANDLE,)), CANDLE)


def compute_pulls_and_impacts(
    likelihood: Likelihood,
    data: Dataset,
    best_fit: FitResult,
    names: Iterable[str],
    impacts: bool,
    runner: TaskRunner = IN_PROCESS,
) -> list[Nuisance]:
    """Return the pull of each nuisance parameter in `names` and, if `impacts` is set, its impact on μ."""
    return runner.map(partial(_measure_nuisance, likelihood, data, best_fit, impacts), names)


def _measure_nuisance(
    likelihood: Likelihood, data: Dataset, best_fit: FitResult, has_impact: bool, name: str
) -> Nuisance:
    index = likelihood.at(name)
    pull = Estimate(value=best_fit.values[index], error=best_fit.compute_error(index))
    impact = _compute_impact(likelihood, data, best_fit, name, pull) if has_impact else None
    display_name = unquote(name.removeprefix(f"{SYSTEMATIC} "))
    return Nuisance(name=display_name, pull=pull.value, error=pull.error, impact=impact)


def _compute_impact(
    likelihood: Likelihood, data: Dataset, best_fit: FitResult, name: str, pull: Estimate
) -> tuple[float, float] | None:
    """Return the changes in μ when the parameter `name` is shifted by ±1σ of `pull`, or None if a fit fails."""
    try:
        up_fit = likelihood.profile(data, best_fit, {name: pull.value + pull.error})
        down_fit = likelihood.profile(data, best_fit, {name: pull.value - pull.error})
    except FitError:
        # So large a shift can make a sparse bin negative, which does not invalidate the best fit.
        return None
    mu_index = likelihood.at(MU)
    best_mu = best_fit.values[mu_index]
    return up_fit.values[mu_index] - best_mu, down_fit.values[mu_index] - best_mu
