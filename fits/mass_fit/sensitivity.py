"""The expected sensitivity of a mass fit with a known background, and its projection to other luminosities."""

from higgsjet.errors import UserError
from higgsjet.fits.core.model import Workspace
from higgsjet.fits.significance import LIMIT_BAND_SIGMAS, compute_expected_significance, compute_upper_limits
from higgsjet.results import Significance


def compute_sensitivity(workspace: Workspace, z_error: float, luminosity: float) -> Significance:
    """Return the expected Z and limits of `workspace` at its `luminosity`, and the luminosities for 3σ and 5σ.

    `z_error` is the simulation's statistical uncertainty on Z, which is propagated to the other numbers.
    """
    z = compute_expected_significance(workspace)
    if z == 0:
        raise UserError("there is no signal in the fitted mass range")
    limits = compute_upper_limits(workspace)
    median_limit = limits[LIMIT_BAND_SIGMAS.index(0)]
    # With statistical uncertainties alone, Z² is proportional to the luminosity, and the limit to 1/Z.
    luminosity_3sigma = luminosity * (3 / z) ** 2
    luminosity_5sigma = luminosity * (5 / z) ** 2
    return Significance(
        z=z,
        z_error=z_error,
        luminosity_3sigma=luminosity_3sigma,
        luminosity_3sigma_error=2 * luminosity_3sigma * z_error / z,
        luminosity_5sigma=luminosity_5sigma,
        luminosity_5sigma_error=2 * luminosity_5sigma * z_error / z,
        upper_limit=limits,
        upper_limit_error=median_limit * z_error / z,
    )
