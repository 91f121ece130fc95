"""The fit of one point of the scan, which runs on a worker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.core import inference
from higgsjet.fits.core.combine import Datacard
from higgsjet.fits.core.intervals import FittedModel
from higgsjet.fits.core.look_elsewhere import Influence, compute_influence
from higgsjet.fits.core.model import MU, Workspace
from higgsjet.fits.likelihood import FitError, Likelihood
from higgsjet.fits.scan.records import PointResult
from higgsjet.fits.scan.settings import get_file_stem
from higgsjet.search_results import Strength


class PointModel(NamedTuple):
    """The model with one point's signal: with the data if that is unblinded, and otherwise with Asimov data."""

    model: FittedModel
    export: Callable[[str], tuple[Workspace, Datacard]]
    """Takes the name of the files."""
    measure_strength: Callable[[], Strength] | None = None
    """None if the model has Asimov data."""
    failed_check: str | None = None
    """The reason why the model does not describe the data, which withholds the observed results."""
    warnings: Sequence[str] = ()


class PointJob(NamedTuple):
    """All that a worker needs for one point."""

    result: PointResult
    """The point's description, without any results yet."""
    build_model: Callable[[], PointModel]
    """It raises `FitError` or `InsufficientEventsError` with the reason why the point has no results."""


@dataclass
class PointOutput:
    result: PointResult
    files: Mapping[str, tuple[Workspace, Datacard]] = field(default_factory=dict)
    influence: Influence | None = None
    """It is set if the point has observed results."""
    failed_check: str | None = None


def _compute_expected_significance(likelihood: Likelihood, background_values: np.ndarray) -> float:
    signal_values = likelihood.replace_values(background_values, {MU: 1})
    asimov_data = likelihood.build_asimov_data(signal_values)
    return inference.compute_significance(likelihood, asimov_data, likelihood.fit(asimov_data, start=signal_values))


def _fit_model(result: PointResult, point_model: PointModel) -> PointOutput:
    """Return the point's results. With data, the expected ones are for the background that is fitted with μ = 0."""
    likelihood = point_model.model.likelihood
    best_fit = point_model.model.best_fit
    data = likelihood.data
    result = result.model_copy(update={"warnings": list(point_model.warnings)})
    output = PointOutput(result, failed_check=point_model.failed_check)
    background_values = best_fit.values
    if point_model.measure_strength:
        background_values = likelihood.fit(data, {MU: 0}, best_fit.values).values
        result.mu = point_model.measure_strength()
        result.observed_limit = inference.compute_observed_limit(likelihood, data, best_fit)
        result.z = inference.compute_signed_root(likelihood, data, best_fit)
        result.p_value = float(ndtr(-result.z))
        output.influence = compute_influence(likelihood, background_values, MU)
    result.expected_limits = inference.compute_expected_limits(likelihood, background_values)
    with suppress(FitError):  # a background alone may not fit a very large signal, which leaves the limits valid
        result.expected_z = _compute_expected_significance(likelihood, background_values)
    stem = get_file_stem(result.value)
    output.files = {stem: point_model.export(stem)}
    return output


def fit_point(job: PointJob) -> PointOutput:
    """Return the results and the files of one point, or the reason why it has none."""
    try:
        point_model = job.build_model()
        if MU not in point_model.model.likelihood.index:
            raise InsufficientEventsError("there is no signal in the fitted bins")
        return _fit_model(job.result, point_model)
    except (FitError, InsufficientEventsError) as error:
        return PointOutput(job.result.model_copy(update={"withheld": str(error).removeprefix("search: ")}))
