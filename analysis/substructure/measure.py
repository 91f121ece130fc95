"""The table of the substructure observables that the selection measures, with one record for each jet."""

from __future__ import annotations

from collections.abc import Sequence

from higgsjet.analysis.kinematics import build_lists
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.analysis.substructure.observables import LUND_OBSERVABLES, JetObservables
from higgsjet.lazy_imports import ak

COLUMNS = ("pt", "eta", "phi", "mass", "n_constituents", "msd", "rho", "n2", "tau1", "tau2", "beta3")
MAX_AXIS_COUNT = 9
GROOMED_COLUMNS = ("c2", "d2", "zg", "rg")
"""The optional observables that no stored jet has."""
OPTIONAL_COLUMNS = (*GROOMED_COLUMNS, *(f"tau{count}" for count in range(3, MAX_AXIS_COUNT + 1)))
"""The observables that a selection measures only if the config uses them."""
TAU_RATIOS = {
    f"tau{upper}{lower}": (f"tau{upper}", f"tau{lower}")
    for upper in range(2, MAX_AXIS_COUNT + 1)
    for lower in range(1, upper)
}
"""The numerator and the denominator of each ratio that a config can name."""
SIGNAL_SIGNS = dict.fromkeys((*OPTIONAL_COLUMNS, *TAU_RATIOS, "tau2"), -1) | dict.fromkeys(("zg", "rg", "tau1"), 1)
"""For the observables that can be listed as taggers: 1 if a signal with prongs has high values, and −1 if low."""
SPLITTING_INDICES = "splitting_indices"
"""The optional column with `Declusterings.splitting_indices`, which has one entry for each constituent."""


def compute_substructure(
    constituents: ak.Array,
    radius: float,
    grooming: SoftDropSettings,
    with_splitting_indices: bool = False,
    optional_columns: Sequence[str] = (),
) -> ak.Array:
    """Return a record of `COLUMNS` and the Lund splittings for each list of constituents, as `JetObservables` does.

    `with_splitting_indices` adds the column `SPLITTING_INDICES`, and `optional_columns` are further observables.
    """
    observables = JetObservables(constituents, (*COLUMNS, *optional_columns, *LUND_OBSERVABLES), radius, grooming)
    columns = observables.compute_columns()
    if with_splitting_indices:
        columns[SPLITTING_INDICES] = build_lists(observables.declusterings.splitting_indices, observables.counts)
    return ak.Array(columns)


def get_output_columns(substructure: ak.Array) -> dict[str, ak.Array]:
    """Return all columns of `substructure` except `SPLITTING_INDICES`, which is only needed for tagger inputs."""
    return {name: substructure[name] for name in substructure.fields if name != SPLITTING_INDICES}
