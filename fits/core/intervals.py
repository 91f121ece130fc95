"""Profiled intervals and contours of a fit's parameters, and the breakdown of their uncertainties."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import root_scalar
from scipy.special import chdtri

from higgsjet.fits.core import inference
from higgsjet.fits.core.parameter_groups import get_parameter_group
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import Dataset, FitError, FitResult, Likelihood
from higgsjet.search_results import CONFIDENCE_LEVELS, REGION_LEVELS, Strength

POINTS_PER_CONTOUR = 16
PARABOLIC_TOLERANCE = 1e-3
"""The relative deviation from a parabolic likelihood below which an interval's end needs no search."""
CROSSING_TOLERANCE_SIGMA = 2e-3
MAX_CROSSING_ITERATIONS = 20
MAX_FLAT_DISTANCE_SIGMA = 100
STATISTICAL_GROUP = "statistics"


class FittedModel(Protocol):
    """A likelihood, and the fit to its own data."""

    @property
    def likelihood(self) -> Likelihood: ...

    @property
    def best_fit(self) -> FitResult: ...


class _Ray(NamedTuple):
    """A direction from the minimum in the parameters `names`, and the √(−2 ln λ) at which to find the boundary."""

    names: Sequence[str]
    step: np.ndarray
    """The change in those parameters that would raise √(−2 ln λ) by 1 if the likelihood were parabolic."""
    level: float


def compute_error_breakdown(
    likelihood: Likelihood, data: Dataset, best_fit: FitResult, name: str, declared_groups: Mapping[str, str]
) -> dict[str, float]:
    """Return the components of the uncertainty on the parameter `name`: the statistical one, then by size.

    They add in quadrature. Moving the auxiliary measurement of a constraint by its width σ moves the parameter by their
    covariance over σ. The variance that all constraints leave unexplained comes from the observed counts.
    """
    index = likelihood.at(name)
    covariance = best_fit.compute_covariances(index)
    variances: dict[str, float] = {}
    for parameter, indices in likelihood.index.items():
        variance = float(np.square(covariance[indices] / data.widths[indices]).sum())
        if variance:
            group = get_parameter_group(parameter, declared_groups)
            variances[group] = variances.get(group, 0) + variance
    statistical_variance = max(covariance[index] - sum(variances.values()), 0)
    statistical_variance += variances.pop(STATISTICAL_GROUP, 0)  # a user's group can have that name
    errors = {STATISTICAL_GROUP: statistical_variance**0.5}
    for group in sorted(variances, key=lambda group: -variances[group]):
        errors[group] = variances[group] ** 0.5
    return errors


def _solve_crossing(compute_sigma: Callable[[float], float], level: float) -> float | None:
    """Return the positive distance at which `compute_sigma`, which is close to the identity, equals `level`.

    Returns None if a bin would expect negative events before that, or if the likelihood does not fall.
    """
    compute_sigma = cache(compute_sigma)
    with suppress(FitError):
        distance = level
        # The conditional fit is no worse than the best one along a flat direction, or towards a second minimum.
        while not compute_sigma(distance):
            distance *= 2
            if distance > MAX_FLAT_DISTANCE_SIGMA:
                return None
        if abs(compute_sigma(distance) / level - 1) < PARABOLIC_TOLERANCE:
            return distance
        solution = root_scalar(
            lambda distance: compute_sigma(distance) - level,
            method="secant",
            x0=distance,
            x1=distance * level / compute_sigma(distance),
            xtol=CROSSING_TOLERANCE_SIGMA,
            maxiter=MAX_CROSSING_ITERATIONS,
        )
        return solution.root if solution.converged and solution.root > 0 else None
    return None


def _find_boundary_point(likelihood: Likelihood, best_fit: FitResult, ray: _Ray) -> list[float] | None:
    """Return the parameter values at which the profiled likelihood crosses the level of `ray`, or None."""
    centre = best_fit.values[[likelihood.at(name) for name in ray.names]]
    fits = [best_fit]

    def compute_sigma(distance: float) -> float:
        fixed = dict(zip(ray.names, centre + distance * ray.step, strict=True))
        fits.append(likelihood.profile(likelihood.data, best_fit, fixed, nearest_fit=fits[-1]))
        return max(fits[-1].deviance - best_fit.deviance, 0) ** 0.5

    distance = _solve_crossing(compute_sigma, ray.level)
    return None if distance is None else (centre + distance * ray.step).tolist()


def _find_boundary_points(model: FittedModel, rays: Sequence[_Ray], runner: TaskRunner) -> list[list[float] | None]:
    return runner.map(partial(_find_boundary_point, model.likelihood, model.best_fit), rays)


def measure_strength(
    model: FittedModel, name: str, declared_groups: Mapping[str, str], runner: TaskRunner = IN_PROCESS
) -> Strength:
    """Return the value, profiled intervals and uncertainty breakdown of the parameter `name` in `model.best_fit`."""
    likelihood = model.likelihood
    best_fit = model.best_fit
    estimate = inference.get_estimate(likelihood, best_fit, name)
    rays = [
        _Ray([name], np.array([sign * estimate.error]), chdtri(1, 1 - confidence) ** 0.5)
        for confidence in CONFIDENCE_LEVELS.values()
        for sign in (-1, 1)
    ]
    ends = [None if point is None else point[0] for point in _find_boundary_points(model, rays, runner)]
    intervals = dict(zip(CONFIDENCE_LEVELS, zip(ends[::2], ends[1::2], strict=True), strict=True))
    errors = compute_error_breakdown(likelihood, likelihood.data, best_fit, name, declared_groups)
    return Strength(value=estimate.value, error=estimate.error, intervals=intervals, errors=errors)


def trace_contours(
    model: FittedModel, names: Sequence[str], covariance: np.ndarray, runner: TaskRunner
) -> dict[str, list[list[float] | None]]:
    """Return the points around the region of the two parameters `names`, by confidence level."""
    angles = np.linspace(0, 2 * np.pi, POINTS_PER_CONTOUR, endpoint=False)
    steps = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(covariance).T
    rays = [_Ray(names, step, deviance**0.5) for deviance in REGION_LEVELS.values() for step in steps]
    points = iter(_find_boundary_points(model, rays, runner))
    return {label: list(islice(points, POINTS_PER_CONTOUR)) for label in REGION_LEVELS}
