"""The scale factors of `search.scale_factors`, applied to a simulated process's template."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from higgsjet.fits.core.mass_factors import MassFactors
from higgsjet.fits.core.model import format_label
from higgsjet.fits.core.parameter_groups import SCALE_FACTOR
from higgsjet.fits.search.calibration_settings import CORRECTION_NAMES, Calibration
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.morphing import find_peak_position, morph_spectrum
from higgsjet.fits.search.systematics import compute_pass_fail_factors
from higgsjet.fits.search.templates import Template

EFFICIENCY, MASS_SCALE, MASS_RESOLUTION = CORRECTION_NAMES
PARAMETER_PREFIXES = {EFFICIENCY: SCALE_FACTOR, MASS_SCALE: "mass scale", MASS_RESOLUTION: "mass resolution"}


def apply_calibration(template: Template, inputs: CategoryInputs, calibration: Calibration) -> Template:
    """Return `template` under the nominal factors, with a further variation for each uncertain correction."""
    tables = calibration.tables[inputs.region]
    nominal_factors = {name: nominal for name, (nominal, _, _) in tables.items()}
    correct = partial(_correct_yields, template.yields, inputs.mass_edges)
    variance = correct(nominal_factors, template.variance, weight_power=2)
    corrected = template.map_arrays(partial(correct, nominal_factors), variance)
    variations = dict(corrected.variations)
    for name, (nominal, up, down) in tables.items():
        if np.any(up != nominal) or np.any(down != nominal):
            sides = [correct(nominal_factors | {name: side}, template.yields) for side in (up, down)]
            variations[format_label(PARAMETER_PREFIXES[name], calibration.label)] = np.array(sides)
    return replace(corrected, variations=variations)


def _correct_yields(
    nominal: np.ndarray,
    mass_edges: np.ndarray,
    factors: Mapping[str, np.ndarray],
    yields: np.ndarray,
    weight_power: int = 1,
) -> np.ndarray:
    """Return the (..., band, pT, mass) `yields` under `factors`, which have a value for each pT bin.

    The position of the peak and the fraction that passes are those of the `nominal` template. `weight_power` is 2
    if `yields` are sums of squared weights.
    """
    peak = find_peak_position(nominal.sum(axis=(0, 1)), mass_edges)
    corrected = np.empty(yields.shape)
    for pt_bin in range(nominal.shape[1]):
        band_factors = compute_pass_fail_factors(nominal[:, pt_bin], factors[EFFICIENCY][pt_bin])[:, 0]
        mass_factors = MassFactors(factors[MASS_SCALE][pt_bin], factors[MASS_RESOLUTION][pt_bin])
        morphed = morph_spectrum(yields[..., pt_bin, :], mass_edges, peak, mass_factors)
        corrected[..., pt_bin, :] = band_factors**weight_power * morphed
    return corrected
