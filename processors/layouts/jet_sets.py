"""Translations of the public machine-learning data sets, which have one labelled jet in each row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import partial
from typing import ClassVar

import numpy as np

from higgsjet.analysis.features.jetclass import JETCLASS_BRANCHES
from higgsjet.analysis.jets.truth import LAST_COPY
from higgsjet.analysis.kinematics import IMPACT_PARAMETERS
from higgsjet.analysis.particle_data import get_charges, get_masses
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak
from higgsjet.processors.layouts.base import EXTERNAL_JET_PREFIX, KINEMATIC_FIELDS, LABEL_PREFIX, ONE_JET_BRANCH
from higgsjet.processors.layouts.translation import (
    BranchFactory,
    EventSlice,
    Translation,
    convert_impact_parameters,
    copy_column,
    define_collection,
)

LABELS_PER_READ = 20_000
ROUNDING_FRACTION = 0.499
"""A float that moves by this fraction of its spacing still rounds to the same value."""
PARTICLE_FIELDS = (*KINEMATIC_FIELDS, "charge", "pdgId")


def _widen_four_momenta(*components: ak.Array) -> list[ak.Array]:
    """Return px, py, pz and E in float64, such that they round to the stored `components` and have a real mass.

    Rounding leaves many photons with E < |p|. Raising E would change its last bit, and the pair masses in a Particle
    Transformer amplify that, so their momentum is lowered within its rounding error instead.
    """
    *momentum, energy = (ak.values_astype(component, np.float64) for component in components)
    is_spacelike = energy**2 < sum(component**2 for component in momentum)
    for axis, stored in enumerate(components[:3]):
        step_to_zero = np.nextafter(stored, 0 * stored) - momentum[axis]
        momentum[axis] = momentum[axis] + is_spacelike * ROUNDING_FRACTION * step_to_zero
    return [*momentum, energy]


def _convert_from_cartesian(px: ak.Array, py: ak.Array, pz: ak.Array, energy: ak.Array) -> dict[str, ak.Array]:
    """Return the fields `pt`, `eta`, `phi` and `mass`."""
    px, py, pz, energy = _widen_four_momenta(px, py, pz, energy)
    with np.errstate(divide="ignore", invalid="ignore"):  # a particle without pT is dropped later
        pt = np.hypot(px, py)
        mass = np.sqrt(np.maximum(energy**2 - pt**2 - pz**2, 0))
        return {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px), "mass": mass}


def _remove_padding(*padded_arrays: np.ndarray) -> list[ak.Array]:
    """Return arrays of shape (jets, slots) as lists, with only the slots where the first array is positive."""
    is_particle = padded_arrays[0] > 0
    particle_counts = np.count_nonzero(is_particle, axis=1)
    return [ak.unflatten(array[is_particle], particle_counts) for array in padded_arrays]


class JetSet(Translation):
    """A set of labelled jets. Each class becomes a boolean branch `label_NAME`."""

    is_full_event = False

    @abstractmethod
    def read_labels(self, rows: EventSlice) -> np.ndarray:
        """Return an integer label for each jet."""

    @abstractmethod
    def get_class_labels(self) -> Mapping[str, Collection[int]]:
        """Return the labels that belong to each class, by its name."""

    def _has_label(self, labels: Collection[int], rows: EventSlice) -> ak.Array:
        return ak.Array(np.isin(self.read_labels(rows), list(labels)))

    def define_branches(self) -> dict[str, BranchFactory]:
        factories: dict[str, BranchFactory] = {
            LABEL_PREFIX + name: partial(self._has_label, labels) for name, labels in self.get_class_labels().items()
        }
        factories[ONE_JET_BRANCH] = lambda rows: ak.Array(np.ones(len(rows), bool))
        return factories

    def list_classes(self) -> tuple[tuple[str, ...], ...]:
        present_labels: set[int] = set()
        for start in range(0, self.entries, LABELS_PER_READ):
            rows = EventSlice(self.source, start, start + LABELS_PER_READ)
            present_labels.update(map(int, np.unique(self.read_labels(rows))))
        return tuple(self._list_class_names(label) for label in sorted(present_labels))

    def _list_class_names(self, label: int) -> tuple[str, ...]:
        return tuple(name for name, labels in self.get_class_labels().items() if label in labels)


class JetClass(JetSet):
    """JetClass (arXiv:2202.03772), whose classes are flag columns such as `label_Hbb`."""

    name = "JetClass"
    signature: ClassVar[tuple[str, ...]] = ("part_px", "part_py", "part_pz", "part_energy")
    POSITIVE_PDG_IDS = {"Electron": -11, "Muon": -13, "ChargedHadron": 211, "Photon": 22, "NeutralHadron": 130}
    """The PDG ID for each flag `part_isNAME`, for a particle whose charge is not negative."""
    IMPACT_PARAMETER_COLUMNS = ("part_d0val", "part_dzval", "part_d0err", "part_dzerr")
    JET_COLUMNS = {
        "pt": "jet_pt",
        "eta": "jet_eta",
        "phi": "jet_phi",
        "msoftdrop": "jet_sdmass",
        "tau1": "jet_tau1",
        "tau2": "jet_tau2",
    }

    @property
    def _flag_columns(self) -> list[str]:
        return sorted(name for name in self.source.columns if name.startswith(LABEL_PREFIX))

    def read_labels(self, rows: EventSlice) -> np.ndarray:
        """Return the index of each jet's first set flag, or -1 if it has none. Without flags, return `label`."""
        if not self._flag_columns:
            return np.asarray(rows["label"]) if self.has_source_columns("label") else np.zeros(len(rows), int)
        flags = np.array([np.asarray(flag) > 0 for flag in rows.read_columns(self._flag_columns)])
        return np.where(flags.any(axis=0), flags.argmax(axis=0), -1)

    def get_class_labels(self) -> Mapping[str, Collection[int]]:
        if not self._flag_columns:  # other sets that were converted to this layout have a `label` of 0 or 1
            return {"0": [0], "1": [1]}
        return {column.removeprefix(LABEL_PREFIX): [index] for index, column in enumerate(self._flag_columns)}

    def define_branches(self) -> dict[str, BranchFactory]:
        particle_fields = list(PARTICLE_FIELDS)
        if self.has_source_columns(*self.IMPACT_PARAMETER_COLUMNS):
            particle_fields += IMPACT_PARAMETERS
        factories = super().define_branches() | define_collection("PFCands_", self._build_particles, particle_fields)
        if self.has_source_columns("jet_energy", *self.JET_COLUMNS.values()):
            factories |= define_collection(EXTERNAL_JET_PREFIX, self._build_jets, (*self.JET_COLUMNS, "mass"))
            factories[JETCLASS_BRANCHES["jet_mass"]] = lambda rows: rows.compute_once(self._build_jets)["mass"][:, 0]
        for column, branch in JETCLASS_BRANCHES.items():
            if self.has_source_columns(column):
                factories[branch] = copy_column(column)
        return factories

    def _build_particles(self, rows: EventSlice) -> ak.Array:
        fields = _convert_from_cartesian(*rows.read_columns(list(JetClass.signature)))
        zeros = ak.zeros_like(fields["pt"], dtype=np.int32)
        charges = ak.values_astype(rows["part_charge"], np.int32) if self.has_source_columns("part_charge") else zeros
        pdg_ids = zeros
        for particle_type, pdg_id in self.POSITIVE_PDG_IDS.items():
            if self.has_source_columns(f"part_is{particle_type}"):
                pdg_ids = pdg_ids + pdg_id * (rows[f"part_is{particle_type}"] > 0)
        fields |= {"charge": charges, "pdgId": pdg_ids * ak.where(charges < 0, -1, 1)}
        if self.has_source_columns(*self.IMPACT_PARAMETER_COLUMNS):
            fields |= convert_impact_parameters(*rows.read_columns(list(self.IMPACT_PARAMETER_COLUMNS)))
        return ak.zip(fields)

    def _build_jets(self, rows: EventSlice) -> ak.Array:
        """Return the stored jet of each row, as a list of one."""
        fields = {field: np.asarray(rows[column], float) for field, column in self.JET_COLUMNS.items()}
        mass_squared = np.asarray(rows["jet_energy"], float) ** 2 - (fields["pt"] * np.cosh(fields["eta"])) ** 2
        fields["mass"] = np.sqrt(mass_squared.clip(0))
        return ak.unflatten(ak.zip(fields), np.ones(len(rows), int))


class JetClass2(JetClass):
    """JetClass-II (arXiv:2405.12972), which has 188 numbered classes."""

    name = "JetClass-II"
    signature = (*JetClass.signature, "jet_label")
    TWO_PRONG_DECAYS = ("bb", "cc", "ss", "qq", "bc", "cs", "bq", "cq", "sq", "gg", "ee", "mm")
    """In the order of their labels, from 0."""
    QCD_LABELS = range(161, 188)
    TRUTH_COLUMNS = {field: f"aux_genpart_{field}" for field in KINEMATIC_FIELDS} | {"pdgId": "aux_genpart_pid"}

    def read_labels(self, rows: EventSlice) -> np.ndarray:
        return np.asarray(rows["jet_label"])

    def get_class_labels(self) -> Mapping[str, Collection[int]]:
        two_prong_classes = {f"X_{decay}": [label] for label, decay in enumerate(self.TWO_PRONG_DECAYS)}
        numbered_classes = {str(label): [label] for label in range(self.QCD_LABELS.stop)}
        return {"QCD": self.QCD_LABELS, **two_prong_classes, **numbered_classes}

    def define_branches(self) -> dict[str, BranchFactory]:
        factories = super().define_branches()
        if self.has_source_columns(*self.TRUTH_COLUMNS.values()):
            factories |= define_collection("GenPart_", self._build_truth, (*self.TRUTH_COLUMNS, "statusFlags"))
        return factories

    def _build_truth(self, rows: EventSlice) -> ak.Array:
        """Return the resonance and its decay products, from which `mass-blind` learns the mass."""
        fields = {field: rows[column] for field, column in self.TRUTH_COLUMNS.items()}
        return ak.zip(fields | {"statusFlags": ak.full_like(fields["pdgId"], LAST_COPY)})


class TopTagging(JetSet):
    """The top-tagging reference set (arXiv:1902.09914). It stores no charges, so all particles count as neutral."""

    name = "top tagging"
    signature = ("E_0", "PX_0", "PY_0", "PZ_0", "is_signal_new")
    COMPONENTS = ("E", "PX", "PY", "PZ")

    def read_labels(self, rows: EventSlice) -> np.ndarray:
        return np.asarray(rows["is_signal_new"])

    def get_class_labels(self) -> Mapping[str, Collection[int]]:
        return {"QCD": [0], "top": [1]}

    def define_branches(self) -> dict[str, BranchFactory]:
        return super().define_branches() | define_collection("PFCands_", self._build_particles, PARTICLE_FIELDS)

    def _build_particles(self, rows: EventSlice) -> ak.Array:
        slot_count = 0
        while self.has_source_columns(f"E_{slot_count}"):
            slot_count += 1
        names = [f"{component}_{slot}" for component in self.COMPONENTS for slot in range(slot_count)]
        values = np.array([column.layout.data for column in rows.read_columns(names)])
        padded_components = values.reshape(len(self.COMPONENTS), slot_count, len(rows)).transpose(0, 2, 1)
        energy, px, py, pz = _remove_padding(*padded_components)
        zeros = ak.zeros_like(px, dtype=np.int32)
        return ak.zip(_convert_from_cartesian(px, py, pz, energy) | {"charge": zeros, "pdgId": zeros})


class QuarkGluon(JetSet):
    """EnergyFlow's quark/gluon set (arXiv:1810.05165). It stores rapidities, and the PDG IDs give the masses."""

    name = "quark/gluon"
    signature = ("X", "y")

    def read_labels(self, rows: EventSlice) -> np.ndarray:
        return np.asarray(rows["y"])

    def get_class_labels(self) -> Mapping[str, Collection[int]]:
        return {"gluon": [0], "quark": [1]}

    def define_branches(self) -> dict[str, BranchFactory]:
        if np.shape(np.asarray(self.first_rows["X"]))[2:] != (4,) or self.first_rows["y"].ndim != 1:
            raise UserError("X must hold the pT, y, φ and PDG ID of each particle, and y one number for each jet")
        return super().define_branches() | define_collection("PFCands_", self._build_particles, PARTICLE_FIELDS)

    def _build_particles(self, rows: EventSlice) -> ak.Array:
        pt, rapidity, phi, pdg_id = np.moveaxis(np.asarray(rows["X"]), 2, 0)
        pdg_id = pdg_id.astype(np.int32)
        padded_arrays = (pt, rapidity, phi, get_masses(pdg_id), get_charges(pdg_id), pdg_id)
        pt, rapidity, phi, mass, charge, pdg_id = _remove_padding(*padded_arrays)
        eta = np.arcsinh(np.hypot(1, mass / pt) * np.sinh(rapidity))
        return ak.zip({"pt": pt, "eta": eta, "phi": phi, "mass": mass, "charge": charge, "pdgId": pdg_id})
