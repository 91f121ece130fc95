"""A jet's particles under the names and in the units of JetClass, on which most public networks are trained."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np

from higgsjet.analysis.kinematics import (
    IMPACT_PARAMETERS,
    compute_eta,
    compute_phi,
    compute_pt,
    get_components,
    get_flat_field,
    get_offsets,
    get_parent_indices,
    sum_momenta,
    wrap_angle,
)
from higgsjet.analysis.particle_data import ELECTRON, MUON, PHOTON
from higgsjet.lazy_imports import ak

CONSTITUENTS = "constituents"
"""The column with each candidate's particles. It exists during the selection, and shards have `raw_constituents`."""
MM_PER_CM = 10.0
REFERENCE_PT_GEV = 500.0  # the features that end in _scale are those of a jet that is scaled to this pT
AXIS_FEATURES = ("jet_pt", "jet_eta", "jet_phi", "jet_energy")


class JetConstituents:
    """The constituents of a batch of jets as flat arrays. Indexing by a name in `PARTICLE_FEATURES` computes it."""

    dtype: type = float

    def __init__(self, constituents: ak.Array, stored_jets: Mapping[str, np.ndarray] | None = None) -> None:
        """`stored_jets` has the `AXIS_FEATURES` that a JetClass file stores. They default to the particles' sum."""
        self.constituents = constituents
        self.p4 = get_components(constituents)
        self.pt = compute_pt(self.p4)
        self.charge = get_flat_field(constituents, "charge")
        self.abs_pdg_id = abs(get_flat_field(constituents, "pdgId"))
        self.offsets = get_offsets(constituents)
        self.jet_indices = get_parent_indices(constituents)
        """The index of each particle's jet."""
        jet_p4 = sum_momenta(self.p4, self.offsets)
        summed_jets = {
            "jet_pt": compute_pt(jet_p4),
            "jet_eta": compute_eta(jet_p4),
            "jet_phi": compute_phi(jet_p4),
            "jet_energy": jet_p4[3],
        }
        self.jets = {**summed_jets, **(stored_jets or {})}
        """The `AXIS_FEATURES` of each jet."""
        self.axis = {name: self.jets[name][self.jet_indices] for name in AXIS_FEATURES}
        """The momentum of each particle's jet, which the relative features refer to."""
        self.jet_pt = self.axis["jet_pt"]

    @cached_property
    def rank(self) -> np.ndarray:
        """The pT rank of each particle in its jet, which is 0 for the hardest."""
        rank = np.empty(len(self.pt), int)
        rank[np.lexsort((-self.pt, self.jet_indices))] = np.arange(len(rank)) - self.offsets[self.jet_indices]
        return rank

    @cached_property
    def _features(self) -> dict[str, np.ndarray]:
        return {}

    def get_impact_parameter(self, name: str) -> np.ndarray:
        """Return one of the `IMPACT_PARAMETERS` in mm, or 0 for a particle without a track."""
        has_track = get_flat_field(self.constituents, "d0Err") > 0
        return np.where(has_track, MM_PER_CM * get_flat_field(self.constituents, name), 0)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._features:
            self._features[name] = np.asarray(PARTICLE_FEATURES[name](self), self.dtype)
        return self._features[name]

    def pad_values(self, values: np.ndarray, length: int, fill: float) -> np.ndarray:
        """Return a row of `length` values for each jet, in order of falling pT, truncated or padded with `fill`."""
        table = np.full((len(self.constituents), length), fill, np.float32)
        is_included = self.rank < length
        table[self.jet_indices[is_included], self.rank[is_included]] = values[is_included]
        return table

    def pad_cyclically(self, values: np.ndarray, length: int) -> np.ndarray:
        """Return a row of `length` values for each jet, in which its particles repeat in order of falling pT."""
        ranks = np.arange(length) % np.diff(self.offsets)[:, None]
        return np.take_along_axis(self.pad_values(values, length, 0), ranks, axis=1)


def _compute_delta_eta(particles: JetConstituents) -> np.ndarray:
    """Return each particle's η relative to its jet, with the sign that is positive away from η = 0."""
    jet_eta = particles.axis["jet_eta"]
    sinh_eta = particles.p4[2] / particles.pt
    eta = np.copysign(np.log(np.abs(sinh_eta) + np.sqrt(sinh_eta**2 + 1)), sinh_eta)  # `arcsinh` has no AVX2 code
    return np.where(jet_eta > 0, eta - jet_eta, jet_eta - eta)


def _is_charged_hadron(particles: JetConstituents) -> np.ndarray:
    return (particles.charge != 0) & (particles.abs_pdg_id != ELECTRON) & (particles.abs_pdg_id != MUON)


def _scale_to_reference_pt(component: np.ndarray, jet_pt: np.ndarray) -> np.ndarray:
    """Scale in float32 and in weaver's order of operations: a Particle Transformer's score depends on the last bit."""
    return component.astype(np.float32) / jet_pt.astype(np.float32) * REFERENCE_PT_GEV


Feature = Callable[[JetConstituents], np.ndarray]
D0, DZ, D0_ERROR, DZ_ERROR = IMPACT_PARAMETERS
TRACK_FEATURES: dict[str, Feature] = {
    "part_d0val": lambda particles: -particles.get_impact_parameter(D0),  # JetClass uses Delphes's sign convention
    "part_dzval": lambda particles: particles.get_impact_parameter(DZ),
    "part_d0err": lambda particles: particles.get_impact_parameter(D0_ERROR),
    "part_dzerr": lambda particles: particles.get_impact_parameter(DZ_ERROR),
    "part_d0": lambda particles: np.tanh(particles["part_d0val"]),
    "part_dz": lambda particles: np.tanh(particles["part_dzval"]),
}
PARTICLE_FEATURES: dict[str, Feature] = {
    "part_mask": lambda particles: np.ones_like(particles.pt),
    "part_px": lambda particles: particles.p4[0],
    "part_py": lambda particles: particles.p4[1],
    "part_pz": lambda particles: particles.p4[2],
    "part_energy": lambda particles: particles.p4[3],
    "part_pt": lambda particles: particles.pt,
    "part_deta": _compute_delta_eta,
    "part_dphi": lambda particles: wrap_angle(compute_phi(particles.p4) - particles.axis["jet_phi"]),
    "part_deltaR": lambda particles: np.sqrt(particles["part_deta"] ** 2 + particles["part_dphi"] ** 2),
    "part_pt_log": lambda particles: np.log(particles.pt),
    "part_e_log": lambda particles: np.log(particles.p4[3]),
    "part_logptrel": lambda particles: np.log(particles.pt / particles.jet_pt),
    "part_logerel": lambda particles: np.log(particles.p4[3] / particles.axis["jet_energy"]),
    "part_px_scale": lambda particles: _scale_to_reference_pt(particles.p4[0], particles.jet_pt),
    "part_py_scale": lambda particles: _scale_to_reference_pt(particles.p4[1], particles.jet_pt),
    "part_pz_scale": lambda particles: _scale_to_reference_pt(particles.p4[2], particles.jet_pt),
    "part_energy_scale": lambda particles: _scale_to_reference_pt(particles.p4[3], particles.jet_pt),
    "part_pt_scale_log": lambda particles: np.log(REFERENCE_PT_GEV * particles.pt / particles.jet_pt),
    "part_e_scale_log": lambda particles: np.log(particles["part_energy_scale"]),
    "part_charge": lambda particles: particles.charge,
    "part_isElectron": lambda particles: particles.abs_pdg_id == ELECTRON,
    "part_isMuon": lambda particles: particles.abs_pdg_id == MUON,
    "part_isPhoton": lambda particles: particles.abs_pdg_id == PHOTON,
    "part_isChargedHadron": _is_charged_hadron,
    "part_isNeutralHadron": lambda particles: (particles.charge == 0) & (particles.abs_pdg_id != PHOTON),
    **TRACK_FEATURES,
}
JET_COLUMNS = {f"jet_{name}": name for name in ("pt", "eta", "phi", "mass", "tau1", "tau2")} | {
    "jet_sdmass": "msd",
    "jet_nparticles": "n_constituents",
}
"""For each per-jet feature of JetClass, the candidate column that holds it."""
ENERGY_COLUMNS = ("pt", "eta", "mass")
"""The columns from which `jet_energy` is computed."""
STORED_ONLY_FEATURES = ("jet_tau3", "jet_tau4")
"""The jet features that no selection measures."""
JETCLASS_BRANCHES = {
    feature: feature.replace("jet_", "JetClass_") for feature in (*JET_COLUMNS, "jet_energy", *STORED_ONLY_FEATURES)
}
"""For each jet feature, the branch that holds a JetClass file's stored value. Networks were trained on these values."""

ColumnGetter = Callable[[str], np.ndarray]


def list_jet_columns(feature: str) -> tuple[str, ...]:
    """Return the columns that a per-jet `feature` requires. A name that JetClass doesn't define is a column itself."""
    if feature == "jet_energy":
        return ENERGY_COLUMNS
    if feature in STORED_ONLY_FEATURES:
        return (JETCLASS_BRANCHES[feature],)
    return (JET_COLUMNS.get(feature, feature),)


def read_stored_features(features: Iterable[str], get_column: ColumnGetter) -> dict[str, np.ndarray]:
    """Return those of the `features` that the file stores. `get_column` returns NaN for a missing branch."""
    columns = {feature: get_column(JETCLASS_BRANCHES[feature]) for feature in features}
    return {feature: values for feature, values in columns.items() if not np.isnan(values).all()}


def _compute_from_columns(feature: str, get_column: ColumnGetter) -> np.ndarray:
    columns = [np.asarray(get_column(name), float) for name in list_jet_columns(feature)]
    if feature != "jet_energy":
        return columns[0]
    pt, eta, mass = columns
    return np.hypot(pt * np.cosh(eta), mass)


def compute_jet_feature(feature: str, get_column: ColumnGetter, get_uncorrected_column: ColumnGetter) -> np.ndarray:
    """Return a per-jet `feature`.

    If a JetClass file stores it, that value is used, multiplied by the ratio of the corrected to the uncorrected one.
    """
    values = _compute_from_columns(feature, get_column)
    if feature not in JETCLASS_BRANCHES or feature in STORED_ONLY_FEATURES:
        return values
    stored_features = read_stored_features([feature], get_column)
    if not stored_features:
        return values
    uncorrected_values = _compute_from_columns(feature, get_uncorrected_column)
    correction_factors = np.divide(values, uncorrected_values, out=np.ones(len(values)), where=uncorrected_values > 0)
    return stored_features[feature] * correction_factors
