"""Export of one of the search's models as a pyhf workspace and a Combine datacard."""

from collections.abc import Mapping
from contextlib import suppress

from higgsjet.fits.core.combine import Datacard, build_datacard
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.core.parameter_groups import get_parameter_group
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search.band_model import BandModel


def export_model(name: str, band_model: BandModel, declared_groups: Mapping[str, str]) -> tuple[Workspace, Datacard]:
    """Return the workspace and the datacard of `band_model`, whose files will be called `name`.

    The free factors start at the minimum, if there is one: far from it, Minuit's first step can make a bin negative.
    """
    likelihood = band_model.likelihood
    model = band_model.model
    with suppress(FitError):
        start_values = {
            parameter: band_model.best_fit.values[likelihood.index[parameter]]
            for parameter, kind in likelihood.kinds.items()
            if kind in ("normfactor", "shapefactor")
        }
        model = model.replace_start_values(start_values)
    groups = {parameter: get_parameter_group(parameter, declared_groups) for parameter in likelihood.index}
    # `text2workspace.py NAME.txt` writes NAME.root, so the shapes must have another file name.
    datacard = build_datacard(model, f"{name}.shapes.root", list(band_model.strengths), groups)
    return model.build_workspace(), datacard
