"""The calibration as a file for correctionlib."""

import numpy as np
from correctionlib import schemav2

from higgsjet.fits.core.summary_statistics import compute_interval_errors
from higgsjet.search_results import Strength
from higgsjet.template_results import CalibrationResult

DESCRIPTIONS = {
    "tagger_efficiency": "The efficiency of the working point in data over that in simulation",
    "mass_scale": "The position of the mass peak in data over that in simulation",
    "mass_resolution": "The relative width of the mass peak in data over that in simulation",
}


def _build_correction(name: str, factors: list[Strength], pt_edges: list[float]) -> schemav2.Correction:
    values = np.array([factor.value for factor in factors])
    down_errors, up_errors = compute_interval_errors(factors)
    contents = {"nominal": values, "up": values + up_errors, "down": values - down_errors}
    items = [
        schemav2.CategoryItem(
            key=key,
            value=schemav2.Binning(
                nodetype="binning", input="pt", edges=pt_edges, content=content.tolist(), flow="clamp"
            ),
        )
        for key, content in contents.items()
    ]
    return schemav2.Correction(
        name=name,
        description=DESCRIPTIONS[name],
        version=1,
        inputs=[
            schemav2.Variable(name="pt", type="real", description="The jet's pT in GeV"),
            schemav2.Variable(
                name="systematic", type="string", description="nominal, or up or down for the 68% interval"
            ),
        ],
        output=schemav2.Variable(name="factor", type="real"),
        data=schemav2.Category(nodetype="category", input="systematic", content=items),
    )


def format_correction_file(result: CalibrationResult) -> str:
    """Return the JSON text of the three corrections. A pT outside the calibrated range gets the nearest bin."""
    pt_edges = [result.bins[0].pt[0], *(pt_bin.pt[1] for pt_bin in result.bins)]
    corrections = [
        _build_correction(name, [pt_bin.factors[name] for pt_bin in result.bins], pt_edges) for name in DESCRIPTIONS
    ]
    description = (
        f"Tag and probe for {result.tagger} > {result.working_point:g} on {', '.join(result.probe)} in the region "
        f"{result.region}, with {result.luminosity:g}/fb. Goodness of fit: p = {result.p_value:.2g}"
    )
    correction_set = schemav2.CorrectionSet(schema_version=2, description=description, corrections=corrections)
    return correction_set.model_dump_json(exclude_unset=True, indent=1)
