"""Signal strengths that are fitted together: their intervals and correlations, and other fitted factors."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from urllib.parse import unquote

import numpy as np

from higgsjet.fits.core import intervals
from higgsjet.fits.core.model import FREE_RATE
from higgsjet.fits.core.parameter_groups import EFFICIENCY, SCALE_FACTOR
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import FitError, FitResult
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.sample_size import check_sample_size
from higgsjet.search_results import Contour, Estimate, Joint

MAX_CONTOUR_STRENGTHS = 3
"""Only pairs among so many leading strengths get contours."""


def fit_joint_strengths(
    model: BandModel,
    labels: Sequence[str],
    declared_groups: Mapping[str, str],
    trace_contours: bool = False,
    runner: TaskRunner = IN_PROCESS,
) -> Joint:
    """Return the simultaneous fit of the model's strengths, or why it is withheld. `labels` name them in the result."""
    likelihood = model.likelihood
    names = list(model.strengths)
    names_by_label = dict(zip(labels, names, strict=True))
    for label, name in names_by_label.items():
        if name not in likelihood.index:
            return Joint(withheld=f"no event of {label} is in the fitted bins")
    for label, name in names_by_label.items():
        reason = check_sample_size(model, f"events that measure {label}", name)
        if reason:
            return Joint(withheld=reason)
    try:
        strengths = {
            label: intervals.measure_strength(model, name, declared_groups, runner)
            for label, name in names_by_label.items()
        }
    except FitError as error:
        return Joint(withheld=str(error))

    covariance = model.best_fit.compute_covariance_matrix([likelihood.at(name) for name in names])
    errors = np.sqrt(np.diag(covariance))
    contours = []
    if trace_contours:
        for i, j in combinations(range(min(len(names), MAX_CONTOUR_STRENGTHS)), 2):
            points = intervals.trace_contours(model, [names[i], names[j]], covariance[np.ix_([i, j], [i, j])], runner)
            contours.append(Contour(x=labels[i], y=labels[j], points=points))
    return Joint(strengths=strengths, correlation=(covariance / np.outer(errors, errors)).tolist(), contours=contours)


def get_free_rates(model: BandModel, best_fit: FitResult) -> dict[str, Estimate]:
    """Return the fitted factor on each process of `search.free`, by "PROCESS ERA". At a bound, `error` is 0."""
    rates = {}
    for name, indices in model.likelihood.index.items():
        if name.startswith(FREE_RATE):
            label = unquote(name.removeprefix(f"{FREE_RATE} "))
            rates[label] = Estimate(value=best_fit.values[indices.start], error=best_fit.compute_error(indices.start))
    return rates


def compute_efficiency_factors(model: BandModel, best_fit: FitResult) -> dict[str, Estimate]:
    """Return, for each tagger efficiency, the fitted factor on its processes' yield in the tightest band."""
    likelihood = model.likelihood
    coordinates = model.bin_coordinates
    tightest_bands = np.array([category.inputs.first_bands[-1] for category in model.categories])
    is_tightest = coordinates.band == tightest_bands[coordinates.category]

    def compute_passing_yields(name: str, pull: float) -> np.ndarray:
        return likelihood.compute_sample_yields(likelihood.replace_values(likelihood.start, {name: pull})) @ is_tightest

    factors = {}
    for name in model.systematics:
        if not name.startswith((EFFICIENCY, SCALE_FACTOR)):
            continue
        pull = best_fit.values[likelihood.at(name)]
        pull_error = best_fit.compute_error(likelihood.at(name))
        up = compute_passing_yields(name, pull + pull_error)
        down = compute_passing_yields(name, pull - pull_error)
        is_affected = up != down
        if is_affected.any():
            nominal = compute_passing_yields(name, 0)[is_affected].sum()
            fitted = compute_passing_yields(name, pull)[is_affected].sum()
            label = "signal" if name == EFFICIENCY else unquote(name.removeprefix(f"{EFFICIENCY} of "))
            factors[label] = Estimate(value=fitted / nominal, error=abs(up - down).sum() / 2 / nominal)
    return factors
