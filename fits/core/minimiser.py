"""The minimiser of `Likelihood`: Newton's method within bounds, with quasi-Newton steps between factorisations.

Factorising the curvature costs as much as several steps. So near the minimum it is kept, and corrected by the L-BFGS
formula, which also supplies the second derivatives of the model that the curvature leaves out.

The curvature weights each bin by its ratio of observed to expected events. Those ratios are predicted from the
previous step, as the dual variables of a primal-dual interior-point method are. An empty bin whose expectation is about
to reach 0 so gets its final weight at once, where it would otherwise shorten many steps.

The EDM (estimated distance to the minimum) is the decrease of the deviance that a step predicts.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.core.sparse_cholesky import CholeskyFactor
from higgsjet.fits.core.yield_kernels import Evaluation

MAX_STEPS = 500
MAX_STALLED_STEPS = 30
"""After this many steps, a fit that only makes negligible progress along a bound counts as converged."""
MAX_STEP_HALVINGS = 40
EDM_TOLERANCE = 1e-6
DEVIANCE_PRECISION = 1e-3
"""Rounding hides a smaller decrease of the deviance at 10⁶ events per bin."""
MAX_EDM_FOR_REUSE = 100.0
"""Over a smaller decrease of the deviance, the curvature changes little, so its factorisation can be reused."""
MIN_FRACTION_FOR_REUSE = 0.25
"""A step that must be shortened further shows that the curvature is wrong."""
MIN_EDM_RATIO_FOR_REUSE = 1.5
"""The factorisation is reused only while each step divides the EDM by at least this."""
MAX_HELD_FOR_REUSE = 12
"""Holding so many further parameters at their bounds costs about as much as a new factorisation."""

Factoriser = Callable[[np.ndarray], CholeskyFactor]
"""A function that factorises a fixed curvature matrix among the parameters in a mask."""


class FitError(UserError):
    """A fit found no minimum, and therefore has no result."""


class Point(NamedTuple):
    """Parameter values, with the model's evaluation and the deviance there."""

    values: np.ndarray
    evaluation: Evaluation
    deviance: float


class Objective(Protocol):
    """The deviance of one dataset."""

    def evaluate_point(self, values: np.ndarray) -> Point:
        """Return the point at `values`. Its deviance is infinite if the data are impossible there."""

    def compute_score(self, point: Point) -> np.ndarray:
        """Return the gradient of ln L."""

    def build_factoriser(self, point: Point, count_ratios: np.ndarray | None) -> Factoriser:
        """Return the factoriser of a positive approximation to the second derivatives of −ln L.

        `count_ratios` replace the ratios of observed to expected events at `point`.
        """

    def predict_count_ratios(
        self, point: Point, count_ratios: np.ndarray | None, next_point: Point, fraction: float
    ) -> np.ndarray:
        """Return the ratios at the end of the step from `point` of which `fraction` leads to `next_point`."""


class _InverseCurvature:
    """The curvature at one point, with the L-BFGS corrections from the steps that were taken since."""

    def __init__(self, factorise: Factoriser) -> None:
        self._factorise = factorise
        self._factor: CholeskyFactor | None = None
        self._is_factorised = np.zeros(0, bool)
        self._inverse_columns: dict[int, np.ndarray] = {}
        self._corrections: list[tuple[np.ndarray, np.ndarray]] = []
        self.is_current = True

    def add_correction(self, step: np.ndarray, score_decrease: np.ndarray) -> None:
        """Record that the score fell by `score_decrease` over `step`."""
        self.is_current = False
        if step @ score_decrease > 0:
            self._corrections.append((step, score_decrease))

    def _solve(self, vector: np.ndarray, is_free: np.ndarray) -> np.ndarray:
        """Return the inverse of the curvature among the parameters in `is_free`, multiplied by `vector`.

        A factorisation with a few further parameters is reused, with a Lagrange multiplier that holds each of those.
        """
        if (
            self._factor is None
            or np.any(is_free & ~self._is_factorised)
            or np.sum(self._is_factorised & ~is_free) > MAX_HELD_FOR_REUSE
        ):
            self._factor = self._factorise(is_free)
            self._is_factorised = is_free
            self._inverse_columns = {}
        result = np.zeros(len(vector))
        solution = self._factor.solve((vector * is_free)[self._is_factorised])
        held_indices = np.flatnonzero(~is_free[self._is_factorised]).tolist()
        for index in held_indices:
            if index not in self._inverse_columns:
                self._inverse_columns[index] = self._factor.solve(1.0 * (np.arange(len(solution)) == index))
        if held_indices:
            columns = np.column_stack([self._inverse_columns[index] for index in held_indices])
            solution -= columns @ np.linalg.solve(columns[held_indices], solution[held_indices])
        result[self._is_factorised] = solution
        return result * is_free

    def compute_step(self, score: np.ndarray, is_free: np.ndarray) -> np.ndarray:
        """Return the step to the predicted minimum of the parameters in `is_free`, by the two-loop recursion."""
        is_held = ~is_free
        corrections = [(step, decrease) for step, decrease in self._corrections if not step[is_held].any()]
        residual = score.copy()
        coefficients = []
        for step, decrease in reversed(corrections):
            coefficients.append(step @ residual / (step @ decrease))
            residual -= coefficients[-1] * decrease
        result = self._solve(residual, is_free)
        for step, decrease in corrections:
            result += (coefficients.pop() - decrease @ result / (step @ decrease)) * step
        return result


def minimise_deviance(
    objective: Objective, point: Point, bounds: np.ndarray, is_floating: np.ndarray, count_ratios: np.ndarray | None
) -> tuple[Point, np.ndarray]:
    """Return the minimum that is reached from `point`, and the mask of the floating parameters that no bound holds.

    `count_ratios` are for the first step. Raises `FitError` if the steps do not converge.
    """
    score = objective.compute_score(point)
    curvature = _InverseCurvature(objective.build_factoriser(point, count_ratios))
    edm_history = [np.inf]
    for _ in range(MAX_STEPS):
        step, is_free = _compute_bounded_step(point.values, score, curvature, bounds, is_floating)
        edm = score @ step
        if not curvature.is_current and edm > max(edm_history[-1] / MIN_EDM_RATIO_FOR_REUSE, EDM_TOLERANCE):
            curvature = _InverseCurvature(objective.build_factoriser(point, count_ratios))
            continue
        edm_history.append(edm)
        is_stalled = len(edm_history) > MAX_STALLED_STEPS and max(edm_history[-3:]) < DEVIANCE_PRECISION
        if edm < EDM_TOLERANCE:
            # The last step costs one evaluation, and makes the values several times more precise.
            last_point = _take_step(objective, point, step, bounds)
            return last_point if last_point.deviance < point.deviance else point, is_free
        if is_stalled:
            return point, is_free

        next_point, fraction = _search_line(objective, point, step, edm, bounds)
        if next_point is point and edm <= DEVIANCE_PRECISION:
            return point, is_free
        if next_point is point and curvature.is_current:
            break
        next_score = objective.compute_score(next_point)
        if next_point is not point and curvature.is_current:
            count_ratios = objective.predict_count_ratios(point, count_ratios, next_point, fraction)
        else:
            count_ratios = None
        if fraction >= MIN_FRACTION_FOR_REUSE and edm < MAX_EDM_FOR_REUSE:
            curvature.add_correction(next_point.values - point.values, score - next_score)
        else:
            curvature = _InverseCurvature(objective.build_factoriser(next_point, count_ratios))
        point = next_point
        score = next_score
    raise FitError(f"the fit found no minimum (EDM {edm:.2g}): use wider bins, or looser bands")


def _compute_bounded_step(
    values: np.ndarray, score: np.ndarray, curvature: _InverseCurvature, bounds: np.ndarray, is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the step and the mask of the parameters that take it, without those that a bound blocks."""
    is_at_lower_bound = values <= bounds[:, 0]
    is_at_upper_bound = values >= bounds[:, 1]

    def find_blocked(direction: np.ndarray) -> np.ndarray:
        return is_at_lower_bound & (direction < 0) | is_at_upper_bound & (direction > 0)

    is_blocked = find_blocked(score)
    while True:
        is_free = is_free & ~is_blocked
        step = curvature.compute_step(score, is_free)
        is_blocked = find_blocked(step)
        if not is_blocked.any():
            return step, is_free


def _take_step(objective: Objective, point: Point, step: np.ndarray, bounds: np.ndarray) -> Point:
    """Return the point after `step`, clipped to `bounds`. A fixed parameter may stay outside them."""
    return objective.evaluate_point(np.where(step == 0, point.values, (point.values + step).clip(*bounds.T)))


def _search_line(
    objective: Objective, point: Point, step: np.ndarray, edm: float, bounds: np.ndarray
) -> tuple[Point, float]:
    """Return the best point after `step`, its half, its quarter and so on, and that fraction. It is `point` at 0.

    The step is halved while it gains less than half of its prediction, since full steps can oscillate indefinitely.
    """
    best_point = point
    best_fraction = 0.0
    for halving_count in range(MAX_STEP_HALVINGS):
        fraction = 0.5**halving_count
        trial_point = _take_step(objective, point, fraction * step, bounds)
        if trial_point.deviance < best_point.deviance:
            best_point = trial_point
            best_fraction = fraction
        elif best_point is not point:
            break
        if point.deviance - trial_point.deviance > fraction * edm / 2:
            break
    return best_point, best_fraction
