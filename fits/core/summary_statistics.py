"""The statistics that figures and tables derive from stored results."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from higgsjet.search_results import ScanPoint, Strength


class ScoreVariation(NamedTuple):
    """How a network's score depends on a transformation of its input that should leave it unchanged."""

    mean_scores: np.ndarray
    """The mean over the events, at each step of the transformation."""
    change_uncertainties: np.ndarray
    """The standard error of the mean change since step 0, at each step."""
    mean_spread: float
    """The standard deviation of one event's score over the steps, averaged over the events."""
    mean_spread_uncertainty: float


def compute_poisson_errors(counts: np.ndarray) -> np.ndarray:
    """Return the downward and upward distances to Garwood's 68% interval, with shape (2, bin count).

    Unlike √N, the interval is valid for few events. A count of NaN gets uncertainties of 0.
    """
    from hist.intervals import poisson_interval  # it imports scipy.stats, which the terminal's tables don't need

    low, high = poisson_interval(np.nan_to_num(counts))
    return np.nan_to_num([counts - low, high - counts])


def compute_total_uncertainty(variances: np.ndarray, systematic_uncertainty: np.ndarray) -> np.ndarray:
    """Return the statistical and the systematic uncertainty added in quadrature."""
    return np.sqrt(variances + systematic_uncertainty**2)


def compute_interval_errors(strengths: Sequence[Strength]) -> np.ndarray:
    """Return the downward and upward distances to the ends of the 68% intervals, with shape (2, strength count).

    Where an end is unknown, the uncertainty from the likelihood's curvature replaces the distance.
    """
    interval_ends = np.array([strength.intervals["68"] for strength in strengths], float).T
    distances = abs(interval_ends - [strength.value for strength in strengths])
    return np.where(np.isnan(distances), [strength.error for strength in strengths], distances)


def scale_significance(significance: float, luminosity: float, new_luminosities: np.ndarray) -> np.ndarray:
    """Return the significance at `new_luminosities`. Without systematics it grows as their square root."""
    return significance * np.sqrt(new_luminosities / luminosity)


def compute_asymmetry(first: np.ndarray, second: np.ndarray, min_relative_sum: float) -> np.ndarray:
    """Return (first − second) / (first + second), and 0 where the sum is below `min_relative_sum` of its maximum."""
    total = first + second
    return np.divide(first - second, total, out=np.zeros_like(total), where=total > min_relative_sum * total.max())


def compute_scan_moments(scan: Sequence[ScanPoint]) -> tuple[float, float]:
    """Return the mean and the sample standard deviation of the signed Z, over at least two scanned masses."""
    significances = [point.z for point in scan]
    return fmean(significances), stdev(significances)


def compute_score_variation(scores: np.ndarray) -> ScoreVariation:
    """Summarise `scores`, of shape (event count, step count), whose last step is equivalent to the first."""
    sqrt_event_count = np.sqrt(len(scores))
    spreads = scores[:, :-1].std(axis=1)
    return ScoreVariation(
        mean_scores=scores.mean(axis=0),
        change_uncertainties=(scores - scores[:, :1]).std(axis=0) / sqrt_event_count,
        mean_spread=spreads.mean(),
        mean_spread_uncertainty=spreads.std() / sqrt_event_count,
    )
