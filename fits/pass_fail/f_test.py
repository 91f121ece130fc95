"""The choice of a polynomial's order by Fisher's F-test."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import fdtrc

from higgsjet.fits.search.transfer_factor import Order, count_terms
from higgsjet.search_results import FTest

ORDER_STEPS = ([(1, 0), (0, 1)], [(2, 0)])
"""The increments of the order in (ρ, pT), in groups. A group is tested only if no earlier one is significant. The
second finds a curvature in ρ that has no slope, which would otherwise be fitted as a signal."""


def run_f_test(order: Order, higher_order: Order, deviance: float, higher_deviance: float, cell_count: int) -> FTest:
    """Return the test of whether `higher_order` describes the ratios in `cell_count` cells better than `order`.

    The denominator of F, which is the deviance per degree of freedom, is at least 1: nearly empty bins lower it.
    """
    added_terms = count_terms(higher_order) - count_terms(order)
    degrees_of_freedom = cell_count - count_terms(higher_order)
    f_statistic = max(deviance - higher_deviance, 0) / added_terms / max(higher_deviance / degrees_of_freedom, 1)
    p_value = fdtrc(added_terms, degrees_of_freedom, f_statistic)
    return FTest(order=order, higher_order=higher_order, f_statistic=f_statistic, p_value=p_value)


def select_order(
    compute_deviance: Callable[[Order], float], min_order: Order, max_order: Order, cell_count: int, max_p_value: float
) -> tuple[Order, list[FTest]]:
    """Raise the order from `min_order` while an F-test has a p-value below `max_p_value`. Return it and all tests.

    `compute_deviance` returns infinity for an order whose fit fails. That order is not tested.
    """
    compute_deviance = cache(compute_deviance)
    tests: list[FTest] = []

    def find_better_order(order: Order) -> Order | None:
        for steps in ORDER_STEPS:
            candidates = [(order[0] + rho_step, order[1] + pt_step) for rho_step, pt_step in steps]
            step_tests = []
            for candidate in candidates:
                if np.any(np.greater(candidate, max_order)) or count_terms(candidate) >= cell_count:
                    continue
                deviances = compute_deviance(order), compute_deviance(candidate)
                if np.isfinite(deviances).all():
                    step_tests.append(run_f_test(order, candidate, *deviances, cell_count))
            tests.extend(step_tests)
            best_test = min(step_tests, key=lambda test: (test.p_value, -test.f_statistic), default=None)
            if best_test and best_test.p_value < max_p_value:
                return best_test.higher_order
        return None

    selected_order = min_order
    while better_order := find_better_order(selected_order):
        selected_order = better_order
    return selected_order, tests
