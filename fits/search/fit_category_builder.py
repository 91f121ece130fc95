"""Construction of the `FitCategory` objects of a fit to Asimov data, or to observed events."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from higgsjet.fits.search import ridge
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.fit_category import FitCategory
from higgsjet.fits.search.qcd_from_data import find_off_peak_mass_bins, find_visible_mass_bins
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.transfer_factor import count_simulated_events, fit_band_fractions, fit_smooth_qcd
from higgsjet.settings import Range

MIN_SIMULATED_EVENTS = 20
"""The effective events of simulated QCD that a category needs for expected results, or for a spurious signal."""
MIN_QCD_EVENTS_PER_CELL = 0.01
"""A cell that expects less QCD is not fitted, since any signal there would look certain."""


def build_expected_categories(all_inputs: Sequence[CategoryInputs], settings: SearchSettings) -> list[FitCategory]:
    """Return the categories whose counts are the Asimov data, with μ = 1, of the smoothed simulation.

    The list is empty if no signal region has enough QCD.
    """
    signal_inputs = [inputs for inputs in all_inputs if not inputs.is_control and _has_enough_simulated_qcd(inputs)]
    if not signal_inputs:
        return []
    prior_band_yields = _sum_qcd_by_band(signal_inputs)
    categories = []
    for inputs in signal_inputs:
        qcd = fit_smooth_qcd(inputs, settings.order, prior_band_yields)
        inputs = replace(inputs, fit_mask=inputs.fit_mask & (qcd.sum(axis=0) > MIN_QCD_EVENTS_PER_CELL))
        categories.append(_build_category(inputs, qcd + inputs.sum_templates(), settings, true_qcd=qcd))
    if not any(categories):
        return []
    for inputs in all_inputs:
        if inputs.is_control:
            categories.append(_build_category(inputs, inputs.sum_templates(), settings))
    return [category for category in categories if category]


def build_observed_categories(
    all_inputs: Sequence[CategoryInputs], settings: SearchSettings, blinded_window: Range | None
) -> list[FitCategory]:
    """Return the categories whose counts are the data outside `blinded_window`. One without any data is omitted."""
    categories = []
    for inputs in all_inputs:
        fit_mask = inputs.fit_mask & find_visible_mass_bins(inputs.mass_edges, blinded_window)
        counts = inputs.data * fit_mask
        if not counts.any():
            continue
        if not inputs.is_control:
            fit_mask = counts.sum(axis=0) > 0
        categories.append(_build_category(replace(inputs, fit_mask=fit_mask, data=counts), counts, settings))
    return [category for category in categories if category]


def add_spurious_signal(category: FitCategory, settings: SearchSettings) -> FitCategory | None:
    """Return `category` with its `spurious_signal`, if it has too few bands to measure a ridge.

    Returns None if it needs one and the simulation cannot constrain it.
    """
    inputs = category.inputs
    if settings.method != "bands":
        return category
    if inputs.is_control or category.can_measure_ridge or not inputs.has_fitted_signal:
        return category
    if not (inputs.has_simulated_qcd and _has_enough_simulated_qcd(inputs)):
        return None
    spurious_signal = ridge.fit_spurious_signal(inputs, fit_smooth_qcd(inputs, settings.order), settings.order)
    return replace(category, spurious_signal=spurious_signal) if np.isfinite(spurious_signal.error) else None


def _has_enough_simulated_qcd(inputs: CategoryInputs) -> bool:
    return bool(count_simulated_events(inputs).sum() >= MIN_SIMULATED_EVENTS)


def _sum_qcd_by_band(all_inputs: Sequence[CategoryInputs]) -> np.ndarray:
    """Return each band's simulated QCD in all categories, which is the prior for the fractions of a small category.

    A band counts as at least one effective event.
    """
    yields = sum(inputs.simulated_qcd.yields[:, inputs.fit_mask].sum(axis=1) for inputs in all_inputs)
    variance = sum(inputs.simulated_qcd.variance[:, inputs.fit_mask].sum(axis=1) for inputs in all_inputs)
    return np.maximum(yields, np.sum(variance) / np.sum(yields))


def _build_category(
    inputs: CategoryInputs, counts: np.ndarray, settings: SearchSettings, true_qcd: np.ndarray | None = None
) -> FitCategory | None:
    """Return the category that fits `counts`, or None if they are too few. Asimov data come with their `true_qcd`."""
    inputs, counts = inputs.merge_sparse_bands(counts, settings.min_band_events)
    if inputs.is_control:
        category = FitCategory(inputs, counts, qcd_estimate=np.zeros(counts.shape))
        return category if category.channels else None
    if len(counts) < 2:
        return None
    if true_qcd is None:
        # With a signal in the first guess, the fit's coefficients would have to undo it, reach their bound, and leave μ
        # too low.
        is_off_peak = find_off_peak_mass_bins(inputs.compute_signal_spectrum())
        qcd = _estimate_qcd(inputs, counts, settings, is_off_peak)
        smoothed_qcd = _estimate_qcd(inputs, counts, settings, True) if settings.method == "bands" else None
    else:
        qcd = np.add.reduceat(true_qcd, inputs.first_bands) * inputs.fit_mask
        smoothed_qcd = None
    return add_spurious_signal(FitCategory(inputs, counts * inputs.fit_mask, qcd, smoothed_qcd=smoothed_qcd), settings)


def _estimate_qcd(
    inputs: CategoryInputs, counts: np.ndarray, settings: SearchSettings, is_used: np.ndarray | bool
) -> np.ndarray:
    """Return the QCD in the fitted cells of `counts`, with smooth band fractions from the mass bins in `is_used`."""
    qcd_counts = counts - inputs.sum_backgrounds()
    fractions = fit_band_fractions(inputs, qcd_counts * is_used, settings.order)
    return np.maximum(qcd_counts.sum(axis=0), 1) * fractions * inputs.fit_mask
