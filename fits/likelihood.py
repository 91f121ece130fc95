"""Maximum-likelihood fits of any pyhf workspace, by Newton's method with exact first derivatives.

A search has a parameter for each bin, and Minuit needs two likelihood evaluations per parameter and step. This module
only accelerates pyhf: the tests compare it with pyhf's likelihood on random workspaces, and with Minuit's minimum.

The deviance is −2 ln L relative to the saturated model, which fits every bin and constraint exactly.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from higgsjet.fits.core.histfactory import VARIATION_KINDS, YieldModel
from higgsjet.fits.core.minimiser import Factoriser, FitError, Point, minimise_deviance
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.core.sparse_cholesky import CholeskyFactor, CurvatureStructure
from higgsjet.fits.core.yield_kernels import Evaluation
from higgsjet.fits.deviance import compute_deviance

MIN_FACTOR = 1e-8
"""This replaces a lower bound of 0, since a factor of exactly 0 would empty a bin."""
MIN_EXPECTED_EVENTS = 1e-100
"""This floor on a bin's expectation prevents a division by zero."""
MIN_CURVATURE_FRACTION = 0.05
"""In the curvature, a bin's observed count is raised to this fraction of its expectation."""
MIN_RATIO_FRACTION = 0.5
"""A bin's predicted ratio of observed to expected events is raised to this fraction of the present one."""
RESTART_FRACTIONS = (0.02, 0.1, 0.4, 1.0)
"""A start at which a bin is negative moves towards the workspace's, by the first of these that makes it valid."""
BARRIER_EVENTS = 1e-4
"""The count that replaces 0 during a fit. It raises the minimum by twice this for each bin that is held at 0."""
COLUMNS_PER_BATCH = 500
"""The number of a sparse Jacobian's columns that are made dense at once."""
DEFAULT_VARIATION_BOUNDS = (-5.0, 5.0)
DEFAULT_FACTOR_BOUNDS = (0.0, 10.0)


class Dataset(NamedTuple):
    """The observed events, and the auxiliary measurements that constrain the parameters."""

    counts: np.ndarray
    centres: np.ndarray
    """The value of each parameter that its constraint prefers."""
    widths: np.ndarray
    """The width of each Gaussian constraint. It is infinite for a parameter without one."""


@dataclass(frozen=True)
class FitResult:
    """The parameter values at a minimum of the deviance, and their covariance."""

    values: np.ndarray
    deviance: float
    """−2 ln L, relative to a model that fits every bin and constraint."""
    free: np.ndarray
    """The mask of the parameters that were neither fixed nor held at a bound."""
    _factorise_information: Callable[[], CholeskyFactor]

    @cached_property
    def information(self) -> CholeskyFactor:
        """The factorised Fisher information of the free parameters."""
        return self._factorise_information()

    def multiply_by_covariance(self, vectors: np.ndarray) -> np.ndarray:
        """Return the inverse of the free parameters' Fisher information, multiplied by `vectors`."""
        return self.information.solve(vectors)

    def compute_covariances(self, index: int) -> np.ndarray:
        """Return the covariance of parameter `index` with every parameter. It is 0 where either is not free."""
        unit_vector = 1.0 * (np.flatnonzero(self.free) == index)
        covariances = np.zeros(len(self.values))
        covariances[self.free] = self.multiply_by_covariance(unit_vector)
        return covariances

    def compute_covariance_matrix(self, indices: Sequence[int]) -> np.ndarray:
        """Return the covariance matrix of the parameters at `indices`."""
        return np.array([self.compute_covariances(index)[list(indices)] for index in indices])

    def propagate_variances(self, jacobian: csr_array) -> np.ndarray:
        """Return the post-fit variance of each quantity, from their (all parameters, quantities) `jacobian`."""
        free_jacobian = jacobian[np.flatnonzero(self.free)].tocsc()
        variances = np.zeros(jacobian.shape[1])
        for start in range(0, len(variances), COLUMNS_PER_BATCH):
            columns = slice(start, start + COLUMNS_PER_BATCH)
            variances[columns] = self.information.compute_quadratic_forms(free_jacobian[:, columns].toarray())
        return variances

    def compute_error(self, index: int) -> float:
        """Return the uncertainty of parameter `index`, or 0 if it is not free."""
        return float(np.sqrt(self.compute_covariances(index)[index]))

    @property
    def errors(self) -> np.ndarray:
        """The uncertainty of every parameter."""
        return np.array([self.compute_error(index) for index in range(len(self.values))])


class Likelihood(YieldModel):
    """The likelihood of a pyhf workspace's first measurement, with fast fits. Its observations are `data`.

    Args:
        spec: The workspace, as a dictionary.

    Examples:
        >>> import json, pathlib
        >>> likelihood = Likelihood(json.loads(pathlib.Path("runs/mine/workspaces/baseline.json").read_text()))
        >>> best = likelihood.fit(likelihood.data)
        >>> print(f"{best.values[likelihood.at('mu')]:.2f}")
        1.00
    """

    def __init__(self, spec: Workspace) -> None:
        super().__init__(spec)
        kinds = np.repeat(
            np.array([self.kinds[name] for name in self.index], str),
            [indices.stop - indices.start for indices in self.index.values()],
        )
        is_variation = np.isin(kinds, VARIATION_KINDS)
        is_gaussian = kinds == "staterror"
        is_poisson = kinds == "shapesys"
        has_error = (self.totals > 0) & (self.variances > 0)
        relative_errors = np.divide(np.sqrt(self.variances), self.totals, out=np.ones(len(kinds)), where=has_error)

        # These are pyhf's defaults, which the measurement can override.
        self.start = 1.0 * ~is_variation
        self.fixed = (is_gaussian | is_poisson) & ~has_error
        self.bounds = np.where(is_variation[:, None], DEFAULT_VARIATION_BOUNDS, DEFAULT_FACTOR_BOUNDS)
        self.poisson_indices = np.flatnonzero(is_poisson)
        self.constraint_counts = is_poisson / relative_errors**2
        """The number of events behind each Poisson constraint. It is 0 for a parameter without one."""
        auxdata = np.where(is_poisson, self.constraint_counts, self.start)
        widths = np.where(is_variation | is_gaussian, relative_errors, np.inf)
        self._apply_parameter_settings(spec["measurements"][0]["config"]["parameters"], auxdata, widths)
        self.bounds[self.bounds[:, 0] == 0, 0] = MIN_FACTOR

        observations = {observation["name"]: observation["data"] for observation in spec["observations"]}
        counts = np.concatenate([observations[channel] for channel in self.bins]).astype(float)
        self.data = Dataset(counts, auxdata / np.where(is_poisson, self.constraint_counts, 1), widths)

    def _apply_parameter_settings(
        self, parameters: list[dict[str, Any]], auxdata: np.ndarray, widths: np.ndarray
    ) -> None:
        """Overwrite the defaults, including `auxdata` and `widths`, with a measurement's `parameters`."""
        arrays = {
            "inits": self.start,
            "bounds": self.bounds,
            "fixed": self.fixed,
            "auxdata": auxdata,
            "sigmas": widths,
            "factors": self.constraint_counts,
        }
        for parameter in parameters:
            if parameter["name"] in self.index:
                for key in arrays.keys() & parameter.keys():
                    arrays[key][self.index[parameter["name"]]] = parameter[key]

    def at(self, name: str) -> int:
        """Return the index of the parameter `name` in an array of values."""
        return self.index[name].start

    def compute_deviance(self, values: np.ndarray, data: Dataset) -> float:
        """Return −2 ln L relative to the saturated model, or infinity if a bin's observation is impossible."""
        return _Deviance(self, data).evaluate_point(values).deviance

    def replace_values(self, values: np.ndarray, changes: Mapping[str, Any]) -> np.ndarray:
        """Return a copy of `values` in which the parameters that `changes` names are replaced."""
        values = values.copy()
        for name, value in changes.items():
            values[self.index[name]] = value
        return values

    def build_asimov_data(self, values: np.ndarray, like: Dataset | None = None) -> Dataset:
        """Return the Asimov data of `values`, with the constraint widths of `like`, or by default of `data`."""
        return Dataset(self.compute_expected(values), values, (like or self.data).widths)

    def generate_toy(self, data: Dataset, rng: np.random.Generator) -> Dataset:
        """Return a pseudo-experiment that fluctuates the counts and the auxiliary measurements of `data`."""
        centres = rng.normal(data.centres, np.where(np.isfinite(data.widths) & ~self.fixed, data.widths, 0))
        poisson = self.poisson_indices[~self.fixed[self.poisson_indices]]
        constraint_counts = self.constraint_counts[poisson]
        centres[poisson] = rng.poisson(constraint_counts * centres[poisson]) / constraint_counts
        return Dataset(rng.poisson(data.counts).astype(float), centres, data.widths)

    def fit(
        self,
        data: Dataset,
        fix: Mapping[str, float] | None = None,
        start: np.ndarray | None = None,
        release: tuple[str, ...] = (),
    ) -> FitResult:
        """Return the minimum of the deviance. Raise `FitError` if the fit finds none.

        Args:
            data: The observations to fit.
            fix: The parameters to fix, with their values.
            start: The starting values. The default is the workspace's.
            release: The parameters to float although the workspace fixes them.
        """
        fix = fix or {}
        values = self.replace_values(self.start if start is None else start, fix)
        is_fixed = self.replace_values(self.fixed, dict.fromkeys(release, False) | dict.fromkeys(fix, True))
        objective = _Deviance(self, data)
        point = objective.evaluate_point(values)
        for fraction in RESTART_FRACTIONS:
            if np.isfinite(point.deviance):
                break
            point = objective.evaluate_point(np.where(is_fixed, values, values + fraction * (self.start - values)))

        # An empty bin pulls its expectation down to 0, where every step would be truncated. A small count in it acts as
        # a logarithmic barrier, along which the steps can continue.
        barrier_counts = BARRIER_EVENTS * (point.evaluation.expected > 0)
        barrier_objective = _Deviance(self, data._replace(counts=np.maximum(data.counts, barrier_counts)))
        point = barrier_objective.reuse_point(point)
        if not np.isfinite(point.deviance):
            raise FitError("the fit found no minimum (its start has zero likelihood): use wider bins, or looser bands")
        # Far from the minimum, the expected curvature gives a better step than the observed one.
        count_ratios = np.ones(self.bin_count) if start is None else None
        point, is_free = minimise_deviance(barrier_objective, point, self.bounds, ~is_fixed, count_ratios)
        information = partial(objective.factorise_information, point.values, is_free)
        return FitResult(point.values, objective.reuse_point(point).deviance, is_free, information)

    def profile(
        self, data: Dataset, best_fit: FitResult, fix: Mapping[str, float], nearest_fit: FitResult | None = None
    ) -> FitResult:
        """Return the fit with the scalar parameters in `fix` fixed, starting where the covariance predicts its minimum.

        The prediction is from `nearest_fit`, an earlier result for the same parameters, or else from `best_fit`.
        """
        values = (nearest_fit or best_fit).values
        indices = [self.at(name) for name in fix]
        covariances = np.array([best_fit.compute_covariances(index) for index in indices])
        offsets = np.array(list(fix.values())) - values[indices]
        changes = np.linalg.lstsq(covariances[:, indices], offsets)[0] @ covariances
        start = np.where(best_fit.free, (values + changes).clip(*self.bounds.T), values)
        return self.fit(data, fix, start)

    @cached_property
    def curvature_structure(self) -> CurvatureStructure:
        """The sparsity structure that the curvature matrices of all fits share."""
        return CurvatureStructure(self.compute_jacobian(self.start))


@dataclass(frozen=True)
class _Deviance:
    """The deviance of `data` and its derivatives: the `Objective` of the minimiser."""

    likelihood: Likelihood
    data: Dataset

    def evaluate_point(self, values: np.ndarray) -> Point:
        """Return the point at `values`."""
        return self.reuse_point(Point(values, self.likelihood.evaluate_yields(values), np.nan))

    def reuse_point(self, point: Point) -> Point:
        """Return `point` with the deviance of these data, which is infinite if a bin's observation is impossible."""
        data = self.data
        poisson = self.likelihood.poisson_indices
        constraint_counts = self.likelihood.constraint_counts[poisson]
        observed = np.append(data.counts, constraint_counts * data.centres[poisson])
        expected = np.append(point.evaluation.expected, constraint_counts * point.values[poisson])
        is_positive = expected > 0
        if not is_positive.all():
            if not np.all(is_positive | (expected == 0) & (observed == 0)):
                return point._replace(deviance=np.inf)
            observed = observed[is_positive]
            expected = expected[is_positive]
        pulls = (point.values - data.centres) / data.widths
        deviance = compute_deviance(observed, expected).sum() + pulls @ pulls
        return point._replace(deviance=float(deviance))

    def compute_score(self, point: Point) -> np.ndarray:
        """Return the gradient of ln L."""
        data = self.data
        values = point.values
        residuals = data.counts / np.maximum(point.evaluation.expected, MIN_EXPECTED_EVENTS) - 1
        score = self.likelihood.multiply_by_jacobian(point.evaluation, residuals)
        score -= (values - data.centres) / data.widths**2
        poisson = self.likelihood.poisson_indices
        score[poisson] += self.likelihood.constraint_counts[poisson] * (data.centres[poisson] / values[poisson] - 1)
        return score

    def build_factoriser(self, point: Point, count_ratios: np.ndarray | None = None) -> Factoriser:
        """Return the factoriser of the curvature, which is exact for a linear model with the default `count_ratios`."""
        return self._bind_curvature(point.evaluation, self._compute_bin_weights(point, count_ratios))

    def _compute_bin_weights(self, point: Point, count_ratios: np.ndarray | None) -> np.ndarray:
        expected = np.maximum(point.evaluation.expected, MIN_EXPECTED_EVENTS)
        ratios = self.data.counts / expected if count_ratios is None else count_ratios
        return np.maximum(ratios, MIN_CURVATURE_FRACTION) / expected

    def predict_count_ratios(
        self, point: Point, count_ratios: np.ndarray | None, next_point: Point, fraction: float
    ) -> np.ndarray:
        """Return the ratios at the end of the step from `point` of which `fraction` leads to `next_point`."""
        expected = np.maximum(point.evaluation.expected, MIN_EXPECTED_EVENTS)
        next_expected = np.maximum(next_point.evaluation.expected, MIN_EXPECTED_EVENTS)
        change = (next_expected - expected) / fraction
        predicted = self.data.counts / expected - self._compute_bin_weights(point, count_ratios) * change
        return np.maximum(predicted, MIN_RATIO_FRACTION * self.data.counts / next_expected)

    def factorise_information(self, values: np.ndarray, is_free: np.ndarray) -> CholeskyFactor:
        """Return the factorised Fisher information at `values`, among the parameters in `is_free`."""
        evaluation = self.likelihood.evaluate_yields(values)
        return self._bind_curvature(evaluation, 1 / np.maximum(evaluation.expected, MIN_EXPECTED_EVENTS))(is_free)

    def _bind_curvature(self, evaluation: Evaluation, bin_weights: np.ndarray) -> Factoriser:
        likelihood = self.likelihood
        poisson = likelihood.poisson_indices
        constraint_curvature = 1 / self.data.widths**2
        constraint_curvature[poisson] = likelihood.constraint_counts[poisson] / evaluation.values[poisson]
        jacobian = likelihood.compute_jacobian_elements(evaluation)
        return partial(likelihood.curvature_structure.factorise, jacobian, bin_weights, constraint_curvature)
