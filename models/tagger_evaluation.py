"""A tagger's figures of merit on its held-out events."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from higgsjet.fits.mass_fit import gain
from higgsjet.fits.mass_fit.gain import ScoredEvents
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.models.cross_validation import HeldOutEvents
from higgsjet.models.evaluation import compute_auc_difference, measure_separation
from higgsjet.results import Discrimination, Robustness, Separation
from higgsjet.search_results import Estimate

MIN_EVENTS_FOR_AUC = 50


def _measure_roc(events: ScoredEvents, settings: FitSettings, seed: int) -> Separation:
    return measure_separation(
        events.rank, events.weight, events.is_signal, settings.min_effective_events, settings.replicas, seed
    )


def measure_discrimination(
    held_out: HeldOutEvents,
    primary_held_out: HeldOutEvents,
    background_masks: Mapping[str, np.ndarray],
    settings: FitSettings,
    seed: int,
) -> Discrimination:
    """Return a tagger's ROC curve, its AUC against each of several backgrounds, and its lead over the primary one."""
    events = held_out.test
    has_weight = events.weight != 0
    auc_by_background = {}
    for process, mask in background_masks.items():
        if len(background_masks) > 1 and np.count_nonzero(has_weight & mask) >= MIN_EVENTS_FOR_AUC:
            roc = _measure_roc(events.filter_events(has_weight & (mask | events.is_signal)), settings, seed)
            auc_by_background[process] = roc.auc, roc.auc_error
    is_common = has_weight & primary_held_out.test_mask
    common_events = events.filter_events(is_common)
    auc_difference, auc_difference_error = compute_auc_difference(
        common_events.rank,
        primary_held_out.test.rank[is_common],
        common_events.weight,
        common_events.is_signal,
        settings.replicas,
        seed,
    )
    return Discrimination(
        **dict(_measure_roc(events.filter_events(has_weight), settings, seed)),
        auc_difference=auc_difference,
        auc_difference_error=auc_difference_error,
        auc_against=auc_by_background,
        test_events=has_weight.sum(),
        training=[],
    )


def measure_gains(held_out: HeldOutEvents, cuts: Sequence[float], settings: FitSettings, seed: int) -> dict[str, Any]:
    """Return the fields of `TaggerResult` that hold the gain of one cut and the gain of fixed categories."""
    has_weight = held_out.test.weight != 0
    events = held_out.test.filter_events(has_weight)
    passes = held_out.apply_cuts(cuts)[has_weight]
    return {
        **dict(gain.measure_gain(events, passes, settings, seed, is_validated=True)),
        "category_gain": gain.measure_fixed_category_gain(events, settings, seed),
        "category_efficiencies": list(gain.CATEGORY_EFFICIENCIES),
    }


def measure_robustness(
    events: ScoredEvents, efficiencies: Sequence[float], settings: FitSettings, seed: int
) -> Robustness:
    """Return the AUC of `events`, and the gain of the cut at each of the signal `efficiencies`."""
    signal = events.filter_events(events.is_signal)
    gains = {}
    for efficiency in efficiencies:
        cut = np.quantile(signal.rank, efficiency, weights=np.abs(signal.weight), method="inverted_cdf")
        categories = np.where(events.rank <= cut, 0, 1)
        value, error = gain.measure_category_gain(events, categories, 1, settings, seed)
        gains[f"{efficiency:.0%}"] = None if np.isnan(value) else Estimate(value=value, error=error)
    roc = _measure_roc(events, settings, seed)
    return Robustness(auc=Estimate(value=roc.auc, error=roc.auc_error), gains=gains, events=len(events.rank))
