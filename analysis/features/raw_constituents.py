"""A jet's constituents and axis as they are measured, which every shard of a run with particles stores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np

from higgsjet.analysis.features.jetclass import AXIS_FEATURES, JetConstituents
from higgsjet.analysis.features.set_building import build_hardest_row_set, build_single_row_set
from higgsjet.analysis.images import Shape
from higgsjet.analysis.kinematics import (
    IMPACT_PARAMETERS,
    compute_pt,
    flatten_layout,
    get_offsets,
    has_impact_parameters,
)
from higgsjet.analysis.particle_data import ELECTRON, MUON, PHOTON
from higgsjet.lazy_imports import ak

RAW_CONSTITUENTS = "raw_constituents"
SOFT_CONSTITUENTS = "soft_constituents"
"""The rows that follow the `MAX_CONSTITUENTS` of `RAW_CONSTITUENTS`. No network reads them."""
JET_AXIS = "jet_axis"
MAX_CONSTITUENTS = 128
MOMENTUM_FEATURES = ("part_px", "part_py", "part_pz", "part_energy")
IMPACT_FEATURES = ("part_d0val", "part_d0err", "part_dzval", "part_dzerr")
SPECIES_CODES = {
    "part_isChargedHadron": 1,
    "part_isNeutralHadron": 0,
    "part_isPhoton": 4,
    "part_isElectron": 2,
    "part_isMuon": 3,
}
"""The absolute value of the feature `species` for each of JetClass's flags. It is negative for a negative charge."""
ABS_PDG_IDS = np.array([0, 0, ELECTRON, MUON, PHOTON], np.int8)
"""By species code. It is 0 for a hadron."""
FEATURES = {RAW_CONSTITUENTS: (*MOMENTUM_FEATURES, "species", *IMPACT_FEATURES), JET_AXIS: AXIS_FEATURES}
"""The names of each set's features, in the order of its columns. The units are JetClass's: GeV and mm."""
RAW_SHAPES: dict[str, Shape] = {
    RAW_CONSTITUENTS: (MAX_CONSTITUENTS, len(FEATURES[RAW_CONSTITUENTS])),
    JET_AXIS: (1, len(AXIS_FEATURES)),
}


def build_raw_sets(constituents: ak.Array) -> dict[str, ak.Array]:
    """Return the sets of `RAW_SHAPES`, and the soft constituents. Missing impact parameters are 0."""
    particles = JetConstituents(constituents)
    features = {name: particles[name] for name in MOMENTUM_FEATURES}
    species = sum(code * particles[flag] for flag, code in SPECIES_CODES.items())
    features["species"] = np.where(particles.charge < 0, -species, species)
    for name in IMPACT_FEATURES:
        features[name] = particles[name] if has_impact_parameters(constituents) else np.zeros(len(particles.pt))
    names = FEATURES[RAW_CONSTITUENTS]
    rows = build_hardest_row_set(features, names, particles.pt, particles.offsets, len(particles.pt))
    return {
        RAW_CONSTITUENTS: ak.to_packed(rows[:, : MAX_CONSTITUENTS * len(names)]),
        SOFT_CONSTITUENTS: ak.to_packed(rows[:, MAX_CONSTITUENTS * len(names) :]),
        JET_AXIS: build_single_row_set(particles.jets, AXIS_FEATURES),
    }


def unpack_axis(axis_sets: ak.Array) -> dict[str, np.ndarray]:
    """Return each of the `AXIS_FEATURES` in the column `JET_AXIS`."""
    return dict(zip(AXIS_FEATURES, flatten_layout(axis_sets.layout).reshape(-1, len(AXIS_FEATURES)).T, strict=True))


class StoredConstituents(JetConstituents):
    """The constituents of a batch of jets, from their stored rows. Features are computed in float32."""

    dtype = np.float32

    def __init__(self, columns: np.ndarray, counts: np.ndarray, jets: Mapping[str, np.ndarray]) -> None:
        """`columns` has the shape (stored features, particles), and `jets` the `AXIS_FEATURES` of each jet."""
        self.columns = dict(zip(FEATURES[RAW_CONSTITUENTS], columns, strict=True))
        self.p4 = columns[: len(MOMENTUM_FEATURES)]
        self.pt = compute_pt(self.p4)
        species = self.columns["species"].astype(np.int8)
        self.abs_pdg_id = ABS_PDG_IDS.take(np.abs(species))
        self.charge = np.sign(species) * (self.abs_pdg_id != PHOTON)
        self.offsets = np.append(0, counts.cumsum())
        self.jets = dict(jets)
        self.axis = {name: np.repeat(jets[name], counts) for name in AXIS_FEATURES}
        self.jet_pt = self.axis["jet_pt"]

    @classmethod
    def from_columns(cls, columns: Mapping[str, ak.Array]) -> Self:
        """Return all constituents of the candidates whose `columns` are those of `build_raw_sets`."""
        rows = ak.concatenate([columns[RAW_CONSTITUENTS], columns[SOFT_CONSTITUENTS]], axis=1)
        feature_count = len(FEATURES[RAW_CONSTITUENTS])
        table = flatten_layout(rows.layout).reshape(-1, feature_count)
        return cls(table.T, np.diff(get_offsets(rows)) // feature_count, unpack_axis(columns[JET_AXIS]))

    def get_impact_parameter(self, name: str) -> np.ndarray:
        d0, dz, d0_error, dz_error = IMPACT_PARAMETERS
        if name == d0:
            return -self.columns["part_d0val"]
        return self.columns[{dz: "part_dzval", d0_error: "part_d0err", dz_error: "part_dzerr"}[name]]
