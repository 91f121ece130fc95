"""The search's expected significance at other luminosities, with the same systematics and simulated events."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from higgsjet.fits.core.task_runner import TaskRunner
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.templates import Template
from higgsjet.search_results import LuminosityPoint, Ranked

LUMINOSITY_FACTORS = (0.3, 3, 10, 30)

SignificanceFunction = Callable[[Sequence[CategoryInputs]], tuple[float, float]]
"""Builds the Asimov data of some inputs, and returns their significance in the fit and with a known background."""


def scale_inputs(inputs: CategoryInputs, factor: float) -> CategoryInputs:
    """Return `inputs` for `factor` times the luminosity. The simulation's relative uncertainties stay."""

    def scale_template(template: Template) -> Template:
        return template.map_arrays(lambda array: factor * array, factor**2 * template.variance)

    return replace(
        inputs,
        templates={process: scale_template(template) for process, template in inputs.templates.items()},
        simulated_qcd=scale_template(inputs.simulated_qcd),
        data=factor * inputs.data,
    )


def _fit_scaled_inputs(
    compute_significances: SignificanceFunction, all_inputs: Sequence[CategoryInputs], luminosity: float, factor: float
) -> LuminosityPoint | None:
    """Return None if the events at that luminosity are too few for a fit."""
    try:
        z, known_z = compute_significances([scale_inputs(inputs, factor) for inputs in all_inputs])
    except FitError:
        return None
    return LuminosityPoint(luminosity=factor * luminosity, z=z, known_z=known_z) if z else None


def project_significance(
    compute_significances: SignificanceFunction,
    all_inputs: Sequence[CategoryInputs],
    nominal: Ranked,
    luminosity: float,
    runner: TaskRunner,
) -> list[LuminosityPoint]:
    """Return the significances by rising luminosity. They include the `nominal` ones, which are for `luminosity`."""
    assert nominal.z.value is not None and nominal.known_z
    points = runner.map(partial(_fit_scaled_inputs, compute_significances, all_inputs, luminosity), LUMINOSITY_FACTORS)
    points.append(LuminosityPoint(luminosity=luminosity, z=nominal.z.value, known_z=nominal.known_z.value))
    return sorted(filter(None, points), key=lambda point: point.luminosity)
