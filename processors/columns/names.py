"""The names of the built-in columns, and the forms in which a config can write a branch."""

import re
from collections.abc import Collection

from higgsjet.analysis.corrections.generated_mass import MASS_OFFSET
from higgsjet.analysis.features.jetclass import CONSTITUENTS
from higgsjet.analysis.jets import stored, truth
from higgsjet.analysis.substructure.measure import COLUMNS
from higgsjet.processors.layouts.base import IDENTITY_BRANCHES

MEASURED = (*COLUMNS, "delta_r_bb", "color_ring")
"""The columns that the selection measures on the candidate."""
CORRECTED = ("pt", "mass", "msd", "rho")
"""The columns that the jet corrections change."""
EVENT_COLUMNS = (*IDENTITY_BRANCHES, "identity", "genWeight", "triggered")
ENTRY = "entry in the chunk"
"""A column that the rows have while their input file is open."""
RESERVED = (*MEASURED, *EVENT_COLUMNS, *truth.COLUMNS, "correction", CONSTITUENTS, MASS_OFFSET)
INDEXED = re.compile(r"(\w+)\[(\d+)\]")
SLICED = re.compile(r"(\w+)\[(\d*):(\d+)\]")
_COLUMNS_BY_BRANCH = {stored.PREFIX + stored.COLUMNS[name]: name for name in CORRECTED if name in stored.COLUMNS}


def get_canonical_name(name: str) -> str:
    """Return the built-in column that a branch of the candidate stands for, and any other name unchanged."""
    return _COLUMNS_BY_BRANCH.get(name, name)


def list_stored_names(names: Collection[str]) -> tuple[str, ...]:
    """Return these columns, and the branches that stand for them."""
    return (*names, *(branch for branch, name in _COLUMNS_BY_BRANCH.items() if name in names))


def is_score(name: str) -> bool:
    """Return whether `name` is a branch of the candidate, or a combination of those."""
    return re.fullmatch(stored.SCORE_PATTERN, name) is not None


def expand_slice(name: str, max_count: int) -> list[str]:
    """Return `Weight[0]` and `Weight[1]` for `Weight[0:2]`, and any other name alone."""
    match = SLICED.fullmatch(name)
    if not match:
        return [name]
    return [f"{match[1]}[{index}]" for index in range(int(match[2] or 0), int(match[3]))[:max_count]]
