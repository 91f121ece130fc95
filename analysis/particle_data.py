"""PDG numbers, and the charges and masses of the stable particles."""

from collections.abc import Mapping

import numpy as np

B_QUARK = 5
ELECTRON = 11
MUON = 13
GLUON = 21
PHOTON = 22
Z_BOSON = 23
W_BOSON = 24
HIGGS = 25

CHARGES = {11: -1, 13: -1, 211: 1, 321: 1, 2212: 1}
MASSES = {11: 0.000511, 13: 0.10566, 211: 0.13957, 321: 0.49368, 130: 0.49761, 2212: 0.93827, 2112: 0.93957}
"""The masses are in GeV."""


def _get_table_values(table: Mapping[int, float], pdg_ids: np.ndarray) -> np.ndarray:
    return np.select([np.abs(pdg_ids) == pdg_id for pdg_id in table], list(table.values()))


def get_charges(pdg_ids: np.ndarray) -> np.ndarray:
    """Return the signed charge of each particle, or 0 for a PDG number that is not in `CHARGES`."""
    return (np.sign(pdg_ids) * _get_table_values(CHARGES, pdg_ids)).astype(np.int32)


def get_masses(pdg_ids: np.ndarray) -> np.ndarray:
    """Return the mass of each particle in GeV, or 0 for a PDG number that is not in `MASSES`."""
    return _get_table_values(MASSES, pdg_ids)
