"""The map from a tagger's score to the scale on which QCD's score is about a unit Gaussian."""

from itertools import pairwise

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import expit, ndtri

from higgsjet.analysis.identity import draw_gaussian

TIE_BREAK_WIDTH = 1e-10
"""The relative width of the noise that orders equal scores."""
TIE_TOLERANCE = 20 * TIE_BREAK_WIDTH
"""The relative difference below which two scores were equal before that noise."""
TIE_BREAK_STREAM = 2**33
MIN_COMMON_TIE_FRACTION = 0.005
"""A score that a larger fraction of QCD shares gets its own segment of the map."""
MAX_ABS_SCORE = 1e30
"""Scores are clipped to this, and a missing score is its negative."""
KNOT_SPACING_SIGMA = 1.0
TABLE_SPACING_SIGMA = 0.02
MARGIN_EVENT_COUNT = 3
"""The spread of so many outermost events estimates their distance to the end of the score's range."""


def break_ties(score: np.ndarray, identity: np.ndarray) -> np.ndarray:
    """Return `score` with tiny noise that is seeded by each event's `identity`, and with NaN as the lowest score.

    So a cut can have any efficiency even if many scores are equal, as for jets without a colour ring.
    """
    score = np.nan_to_num(np.asarray(score, float), nan=-MAX_ABS_SCORE).clip(-MAX_ABS_SCORE, MAX_ABS_SCORE)
    noise_width = TIE_BREAK_WIDTH * np.maximum(abs(score), 1e-30)
    return score + noise_width * draw_gaussian(np.asarray(identity), TIE_BREAK_STREAM)


def fit_gaussian_scale(untied_score: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a lookup table of the score's quantiles, and of the same quantiles of a unit Gaussian.

    The table is smooth, since an edge moves along this scale as the mass changes: any noise in it would become waves in
    the bands' mass spectra. A common tied value has its own segment, or the smooth curve would blur it.
    """
    order = np.argsort(untied_score)
    scores = untied_score[order]
    cumulative = np.append(0, np.cumsum(weight[order])) / weight.sum()
    gaussian_scores = ndtri((cumulative[1:] + cumulative[:-1]) / 2)

    # A run is a sequence of scores that were equal before `break_ties`.
    is_new_run = np.diff(scores) > TIE_TOLERANCE * abs(scores[1:])
    run_edges = np.flatnonzero(np.r_[True, is_new_run, True])
    is_common_tie = (np.diff(run_edges) > 2) & (np.diff(cumulative[run_edges]) > MIN_COMMON_TIE_FRACTION)
    segment_edges = np.unique([0, *run_edges[:-1][is_common_tie], *run_edges[1:][is_common_tie], len(scores)])
    segments = [
        _tabulate_smooth_curve(scores[start:stop], gaussian_scores[start:stop])
        for start, stop in pairwise(segment_edges)
    ]
    score_quantiles, gaussian_quantiles = np.concatenate(segments, axis=1)
    return np.maximum.accumulate(score_quantiles), gaussian_quantiles


def _tabulate_smooth_curve(scores: np.ndarray, gaussian_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of a smooth curve through a few of the rising points (`scores`, `gaussian_scores`)."""
    if len(scores) < 3 * MARGIN_EVENT_COUNT or scores[0] == scores[-1]:
        return scores[[0, -1]], gaussian_scores[[0, -1]]
    gaussian_range = gaussian_scores[0], gaussian_scores[-1]
    gaussian_span = np.ptp(gaussian_scores)
    knot_positions = np.linspace(*gaussian_range, 1 + max(2, round(gaussian_span / KNOT_SPACING_SIGMA)))
    knots = np.unique(np.searchsorted(gaussian_scores, knot_positions).clip(max=len(scores) - 1))

    # Scores often accumulate at the ends of their range. In the log odds of that range the curve is nearly straight.
    outer_spreads = [scores[MARGIN_EVENT_COUNT] - scores[0], scores[-1] - scores[-1 - MARGIN_EVENT_COUNT]]
    margins = np.maximum(outer_spreads, 1e-12 * np.ptp(scores))
    log_odds = np.log((scores[knots] - scores[0] + margins[0]) / (scores[-1] - scores[knots] + margins[1]))

    gaussian_grid = np.linspace(*gaussian_range, 3 + round(gaussian_span / TABLE_SPACING_SIGMA))
    range_fractions = expit(PchipInterpolator(gaussian_scores[knots], log_odds)(gaussian_grid))
    score_grid = scores[0] - margins[0] + range_fractions * (np.ptp(scores) + margins.sum())
    return score_grid.clip(scores[0], scores[-1]), gaussian_grid
