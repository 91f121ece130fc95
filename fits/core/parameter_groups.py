"""The prefixes of the built-in nuisance parameters' names, and their groups in the breakdown of an uncertainty."""

from collections.abc import Mapping
from urllib.parse import unquote

from higgsjet.fits.core.model import STATISTICS_PREFIX, SYSTEMATIC

SHIFT = "ridge shift"
STRETCH = "ridge stretch"
CONTROL = "ridge control"
SPURIOUS = "spurious signal"
RATE = "rate of"
EFFICIENCY = "tagger efficiency"
SCALE_FACTOR = "scale factor"
PREFIXES_BY_GROUP = {
    "simulation statistics": (STATISTICS_PREFIX,),
    "ridge or spurious signal": (SHIFT, STRETCH, CONTROL, SPURIOUS),
    "tagger efficiencies": (EFFICIENCY, SCALE_FACTOR),
    "rates": (RATE,),
}
"""The groups of the built-in nuisance parameters, and the prefixes of their names."""


def get_parameter_group(parameter: str, declared_groups: Mapping[str, str]) -> str:
    """Return the group of `parameter` in the breakdown of an uncertainty, or its own name if it has none.

    `declared_groups` has the groups of the user's systematics.
    """
    if parameter.startswith(f"{SYSTEMATIC} "):
        systematic = unquote(parameter.removeprefix(f"{SYSTEMATIC} "))
        return declared_groups.get(systematic, systematic)
    for group, prefixes in PREFIXES_BY_GROUP.items():
        if parameter.startswith(prefixes):
            return group
    return parameter
