"""Generator-level columns that describe the origin of a jet, for splitting a process. No tagger reads them."""

from __future__ import annotations

from typing import Any

import numpy as np

from higgsjet.analysis.particle_data import HIGGS, Z_BOSON
from higgsjet.lazy_imports import ak

BRANCHES = tuple(f"GenPart_{field}" for field in ("pt", "eta", "phi", "mass", "pdgId", "statusFlags"))
COLUMNS = ("gen_boson_dr", "gen_boson_pt", "gen_boson_id", "gen_boson_mass", "gen_b_quarks", "gen_higgs_pt")
TRUE_MASS_COLUMNS = ("gen_boson_mass", "gen_boson_dr")
LAST_COPY = 1 << 13  # the bit isLastCopy of GenPart_statusFlags
HIGGS_PT = "gen_higgs_pt"
HIGGS_PT_EDGES = np.arange(0.0, 5001, 5)
"""The bin edges in GeV of the spectrum of all events, from which cross-sections are summed."""


def is_massive_boson(abs_pdg_id: ak.Array) -> ak.Array:
    """Return a mask of the Z, W and Higgs bosons."""
    return (abs_pdg_id >= Z_BOSON) & (abs_pdg_id <= HIGGS)


def compute_true_mass(columns: Any, radius: float) -> np.ndarray:
    """Return the target of the mass regression: the mass of the boson within `radius` of each jet, or NaN.

    `columns` must have the `TRUE_MASS_COLUMNS`.
    """
    mass, distance = (np.asarray(columns[name]) for name in TRUE_MASS_COLUMNS)
    return np.where(distance < radius, mass, np.nan)
