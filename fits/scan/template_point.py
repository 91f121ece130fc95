"""The model of one point of the scan, from the template fit."""

from functools import partial

from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.core.model import MU
from higgsjet.fits.scan.point import PointModel
from higgsjet.fits.template_fit.fitted_model import MIN_P_VALUE
from higgsjet.fits.template_fit.inputs import TemplateInputs
from higgsjet.fits.template_fit.measurement import check_parameters, iter_binning_notes
from higgsjet.fits.template_fit.model import build_template_model


def build_template_point(inputs: TemplateInputs) -> PointModel:
    """Return the model of `inputs`, which have one point's signal. Raise `FitError` if it can't determine μ."""
    model = build_template_model(inputs, observed=False)
    check_parameters(model, inputs)
    warnings = list(iter_binning_notes(inputs))
    if not inputs.is_observed:
        return PointModel(model, model.export, warnings=warnings)
    model = build_template_model(inputs, observed=True)
    p_value = model.compute_p_value(model.best_fit)
    if p_value < MIN_P_VALUE:
        warnings.append(f"the fit doesn't describe the data (p = {p_value:.1g})")
    return PointModel(model, model.export, partial(measure_strength, model, MU, model.groups), warnings=warnings)
