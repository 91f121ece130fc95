"""Reading the files of `search.scale_factors`. Their numbers enter the fit's settings, and so its cache key."""

from collections.abc import Mapping, Sequence

import numpy as np

from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.fits.search.calibration_settings import CORRECTION_NAMES, Calibration
from higgsjet.processors.corrections.lookups import CorrectionReference

SYSTEMATIC_VALUES = ("nominal", "up", "down")
INPUT_NAMES = ("pt", "systematic")
POINTS_PER_PT_BIN = 200
PT_SPECTRUM_POWER = -5.0
"""A factor is averaged over a pT bin with this power law, which is about that of boosted jets."""
MAX_FACTOR = 10.0


def read_calibrations(config: Config, pt_edges: Mapping[str, Sequence[float]]) -> list[Calibration]:
    """Return each entry's factors in the bins `pt_edges` of each region. Raise `UserError` for an invalid file."""
    entries = config.search.scale_factors if config.search else ()
    files = list(dict.fromkeys(entry.file for entry in entries))
    default_processes = [name for name, role in config.roles.items() if role in ("signal", "minor")]
    calibrations = []
    for entry in entries:
        try:
            tables = {region: _tabulate_file(entry.file, edges) for region, edges in pt_edges.items()}
        except UserError as error:
            raise UserError(f"search.scale_factors: {error}") from None
        calibration = Calibration(
            label=f"file{files.index(entry.file) + 1}",
            tagger=config.taggers[0],
            processes=entry.processes or default_processes,
            eras=entry.eras or config.era_names,
            tables=tables,
        )
        calibrations.append(calibration)
    return calibrations


def _tabulate_file(path: str, pt_edges: Sequence[float]) -> dict[str, np.ndarray]:
    """Return the factors with the axes (systematic, pT bin), by the name of the correction."""
    tables = {}
    for name in CORRECTION_NAMES:
        correction = CorrectionReference(file=path, name=name)
        tables[name] = np.array([_average_factors(correction, value, pt_edges) for value in SYSTEMATIC_VALUES])
    return tables


def _average_factors(correction: CorrectionReference, systematic: str, pt_edges: Sequence[float]) -> np.ndarray:
    """Return the mean of `correction` in each pT bin, which need not be one of its own."""
    input_names = list(correction.get_input_types())
    if sorted(input_names) != sorted(INPUT_NAMES):
        raise UserError(f"{correction.name} must have the inputs pt and systematic, and has {', '.join(input_names)}")
    # The points are quantiles of the power law, so their plain mean is the weighted one.
    quantiles = (np.arange(POINTS_PER_PT_BIN) + 0.5) / POINTS_PER_PT_BIN
    integrals = np.power(pt_edges, PT_SPECTRUM_POWER + 1)
    pt = (integrals[:-1, None] + quantiles * np.diff(integrals)[:, None]) ** (1 / (PT_SPECTRUM_POWER + 1))
    arguments: dict[str, np.ndarray | str] = {"pt": pt, "systematic": systematic}
    try:
        factors = correction.evaluate_inputs([arguments[name] for name in input_names])
    except UserError as error:
        raise UserError(
            f"there is no value for {systematic} from {pt_edges[0]:g} to {pt_edges[-1]:g} GeV: {error}"
        ) from None
    is_valid = (factors > 0) & (factors < MAX_FACTOR)
    if not is_valid.all():
        raise UserError(
            f"{correction.name} must be above 0 and below {MAX_FACTOR:g}, and is {factors[~is_valid][0]:g} for "
            f"{systematic} at {pt[~is_valid][0]:.0f} GeV"
        )
    return factors.mean(axis=1)
