"""Efficiencies with their confidence intervals, from counted or weighted events."""

import math
from typing import NamedTuple

import numpy as np

from higgsjet.lazy_imports import scipy

TAIL_PROBABILITY = math.erfc(math.sqrt(0.5)) / 2
"""The probability on each side of a central 68.3% interval."""


class Efficiency(NamedTuple):
    """The efficiency in each bin and the ends of its 68% interval. All are NaN where the total is not positive."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray


def compute_efficiency(weight_sums: np.ndarray, variances: np.ndarray) -> Efficiency:
    """Return the efficiency from Σw and Σw², whose last axis has the failing and then the passing events.

    The interval is Clopper and Pearson's, for the number of unweighted events that would give the efficiency the same
    variance. That is the exact interval for unit weights. Where all events pass or all fail, the number is
    (Σw)² / Σw². Negative weights can put the ratio outside [0, 1], and it is then clipped.
    """
    failed, passed = np.moveaxis(weight_sums, -1, 0)
    failed_variance, passed_variance = np.moveaxis(variances, -1, 0)
    total = np.where(failed + passed > 0, failed + passed, np.nan)
    values = np.clip(passed / total, 0, 1)
    variance = (failed**2 * passed_variance + passed**2 * failed_variance) / total**4
    event_count = total**2 / (failed_variance + passed_variance)
    event_count = np.divide(values * (1 - values), variance, out=event_count, where=(values > 0) & (values < 1))
    passed_count = values * event_count
    failed_count = event_count - passed_count
    low = np.where(values == 0, 0, scipy.special.betaincinv(passed_count, failed_count + 1, TAIL_PROBABILITY))
    high = np.where(values == 1, 1, scipy.special.betaincinv(passed_count + 1, failed_count, 1 - TAIL_PROBABILITY))
    return Efficiency(values, low, high)
