"""Closure tests of the search on known signals: injection into Asimov data, and toys."""

from functools import partial

import numpy as np

from higgsjet.fits.core import inference
from higgsjet.fits.core.model import MU
from higgsjet.fits.core.parameter_groups import SHIFT, STRETCH
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner, spawn_seeds
from higgsjet.fits.likelihood import Dataset, FitError
from higgsjet.fits.search import ridge
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.fit_category import FitCategory
from higgsjet.fits.search.ridge_control import CONTROL_RATIO
from higgsjet.fits.search.templates import safe_divide
from higgsjet.fits.search.transfer_factor import compute_scaled_coordinates
from higgsjet.search_results import Closure, Estimate

INJECTED_STRENGTHS = (0.0, 1.0, 3.0)
START_STRENGTH = 2
"""The start value of μ in the injection test, which differs from every injected value."""
# The alternative QCD's drift and ridge, in standard deviations of the score.
ALTERNATIVE_DRIFT = 0.1
ALTERNATIVE_SHIFT = 0.04
ALTERNATIVE_STRETCH = 0.01


def fit_injected_signals(model: BandModel, true_values: np.ndarray) -> dict[str, Estimate]:
    """Return the μ that is fitted to the Asimov data of `true_values` with each injected μ, keyed by the latter."""
    likelihood = model.likelihood
    start = likelihood.replace_values(likelihood.start, {MU: START_STRENGTH})
    estimates = {}
    for mu in INJECTED_STRENGTHS:
        asimov_data = likelihood.build_asimov_data(likelihood.replace_values(true_values, {MU: mu}))
        _, best_fit, _ = model.fit_data(asimov_data, start=start)
        estimates[f"{mu:g}"] = inference.get_estimate(likelihood, best_fit, MU)
    return estimates


def run_toy_tests(model: BandModel, seed: int, runner: TaskRunner = IN_PROCESS) -> dict[str, Closure]:
    """Return the pulls of μ in toys with the model's own QCD ("fitted"), and with an alternative QCD ("other").

    A test is omitted if fewer than two of its toys can be fitted.
    """
    qcd_by_test = {
        "fitted": [category.qcd_estimate for category in model.categories],
        "other": [_build_alternative_qcd(category) for category in model.categories],
    }
    truths = [_build_truth(model, true_qcd) for true_qcd in qcd_by_test.values()]
    toy_count = model.settings.toys
    toys = [(index, toy_seed) for index in range(len(truths)) for toy_seed in spawn_seeds([seed, index], toy_count)]
    toy_results = runner.map(partial(_fit_indexed_toy, model, truths), toys)
    results = {}
    for index, name in enumerate(qcd_by_test):
        pulls = [pull for pull in toy_results[index * toy_count : (index + 1) * toy_count] if pull is not None]
        if len(pulls) >= 2:
            results[name] = _summarise_pulls(pulls)
    return results


def _build_alternative_qcd(category: FitCategory) -> np.ndarray:
    """Return QCD outside the model: its score has a non-polynomial drift, and a ridge of the signal's shape."""
    if category.inputs.is_control:
        return category.qcd_estimate
    scaled_rho, scaled_log_pt = compute_scaled_coordinates(category.inputs)
    drift = ALTERNATIVE_DRIFT * np.log((1 + scaled_rho) / (1 + scaled_log_pt))
    spectrum = category.inputs.compute_signal_spectrum()
    peak_shape = safe_divide(spectrum, spectrum.max(), 0)
    shift = drift + ALTERNATIVE_SHIFT * peak_shape
    return ridge.shift_yields(category.qcd_estimate, shift, ALTERNATIVE_STRETCH * peak_shape)


def _build_truth(model: BandModel, true_qcd: list[np.ndarray]) -> Dataset:
    """Return the expectation with μ = 1, and with `true_qcd` in each category."""
    true_yields = [
        qcd + category.inputs.sum_templates() for category, qcd in zip(model.categories, true_qcd, strict=True)
    ]
    return model.likelihood.data._replace(counts=model.flatten_arrays(true_yields))


def _fit_indexed_toy(model: BandModel, truths: list[Dataset], toy: tuple[int, np.random.SeedSequence]) -> float | None:
    truth_index, seed = toy
    return _fit_toy(model, truths[truth_index], seed)


def _fit_toy(model: BandModel, truth: Dataset, seed: np.random.SeedSequence) -> float | None:
    """Return the pull of μ in one toy of `truth`, or None if it cannot be fitted.

    A pull is the signed root of −2 ln λ(1), since a rate's uncertainty grows with the rate.
    """
    likelihood = model.likelihood
    toy = likelihood.generate_toy(truth, np.random.default_rng(seed))
    # The ridge's constraints come from no auxiliary measurement, so their centres do not fluctuate.
    ridge_centres = {name: 0 for name in likelihood.index if name.startswith((SHIFT, STRETCH, CONTROL_RATIO))}
    toy = toy._replace(centres=likelihood.replace_values(toy.centres, ridge_centres))
    try:
        data, best_fit, _ = model.fit_data(toy)
        return inference.compute_signed_root(likelihood, data, best_fit, 1)
    except FitError:
        return None


def _summarise_pulls(pulls: list[float]) -> Closure:
    toy_count = len(pulls)
    width = np.std(pulls, ddof=1)
    return Closure(
        toys=toy_count,
        mean=Estimate(value=np.mean(pulls), error=width / np.sqrt(toy_count)),
        width=Estimate(value=width, error=width / np.sqrt(2 * (toy_count - 1))),
    )
