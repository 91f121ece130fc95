"""One sample's corrections to its objects: which branches they change, and which they need."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from higgsjet.analysis.corrections import generated_mass
from higgsjet.analysis.corrections.order import get_indexed_collection
from higgsjet.analysis.jets import stored
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.lookups import Lookup
from higgsjet.processors.corrections.settings import (
    DEFAULT_REACH,
    DIRECTIONS,
    Corrections,
    EnergyCorrection,
    JetCorrections,
    JetEnergy,
    JetShift,
)
from higgsjet.processors.expressions.nanoaod_names import COLLECTIONS

LARGE_JETS = "FatJet"
SMALL_JETS = "Jet"
SUBJETS = "SubJet"
SOFT_JETS = "CorrT1METJet"
"""The small jets that the stored correction leaves below the threshold of `Jet`. A new one may lift them over it."""
MEASURED_JETS = "Candidate"
"""A collection with one jet in each event: the candidate as the selection has measured it from particles."""
LARGE_JET_BASES = (LARGE_JETS, MEASURED_JETS)
ENERGY_FIELDS = ("pt", "mass", "rawFactor")
MASS_OFFSET_FIELD = "massOffset"
MISSING_PT_PREFIXES = ("MET", "PFMET", "PuppiMET")
GENERATED_JETS = {LARGE_JETS: ("FatJet_genJetAK8Idx", "GenJetAK8_pt"), SMALL_JETS: ("Jet_genJetIdx", "GenJet_pt")}
"""For each jet collection, the branch with the index of the matched generator jet, and that with its pT."""
SUBJET_INDEX_BRANCHES = ("FatJet_subJetIdx1", "FatJet_subJetIdx2")
JET_INPUT_FIELDS = {"msd": "msoftdrop", "n2": "n2b1"}
"""The field behind each candidate's column that a jet lookup can name."""


class CorrectionInputs(NamedTuple):
    """What the corrections of some branches read."""

    required_branches: list[str]
    optional_branches: list[str]
    expressions: list[tuple[str, str | None]]
    """Each with the collection in whose scope it is, or None for the event's."""


def get_collection(branch: str) -> str | None:
    """Return the collection to which `branch` belongs, or None for a flat branch."""
    prefix = branch.partition("_")[0]
    return prefix if prefix in COLLECTIONS else None


def list_unclustered_branches(prefix: str, branches: Collection[str]) -> list[str]:
    """Return the branches of the unclustered energy's variation: Δx and Δy, or else pT and φ up and down."""
    deltas = [f"{prefix}_MetUnclustEnUpDelta{axis}" for axis in "XY"]
    varied = [f"{prefix}_{name}Unclustered{side}" for side in ("Up", "Down") for name in ("pt", "phi")]
    return deltas if deltas[0] in branches else varied


def resolve_jet_input(name: str) -> str:
    """Return the expression, in a jet's scope, for the input `name` of a jet lookup."""
    if name == "rho":
        return "2 * log(msoftdrop / pt) if msoftdrop > 0 else missing"
    return JET_INPUT_FIELDS.get(name, name)


@dataclass(frozen=True)
class ObjectCorrections:
    settings: Corrections = Corrections()
    shifts: Mapping[str, JetShift] = field(default_factory=dict)
    replacements: Mapping[str, Mapping[str, tuple[str, str]]] = field(default_factory=dict)
    """By systematic and then by branch, the expressions of its up and down values."""
    unclustered_names: tuple[str, ...] = ()
    """The systematics that vary the unclustered energy in the missing pT."""
    fitted_mass_branches: tuple[str, ...] = ()
    """The further `FatJet` branches that get the mass scale and resolution."""
    is_data: bool = False

    @property
    def moves_jets(self) -> bool:
        return bool(self.settings.jets or self.settings.small_jets or self.shifts)

    @property
    def reach(self) -> float:
        return self.settings.jets.reach if self.settings.jets else DEFAULT_REACH

    @property
    def corrects_mass(self) -> bool:
        return not self.is_data and self.settings.jets is not None and self.settings.jets.corrects_mass

    @property
    def may_narrow_mass(self) -> bool:
        """Whether the mass resolution factor of this sample can be below 1."""
        return not self.is_data and self.settings.jets is not None and self.settings.jets.may_narrow_mass

    @cached_property
    def variations(self) -> list[Variation]:
        """The variations that change objects, without the nominal one. Data has none."""
        names = [*self.shifts, *self.settings.smearings, *self.replacements, *self.unclustered_names]
        return [Variation(name, side) for name in names for side in DIRECTIONS.values() if not self.is_data]

    @cached_property
    def mass_branches(self) -> frozenset[str]:
        """The branches that get the mass scale and resolution."""
        if not self.corrects_mass:
            return frozenset()
        names = [f"{base}_{name}" for base in LARGE_JET_BASES for name in ("mass", "msoftdrop", MASS_OFFSET_FIELD)]
        return frozenset((*names, *self.fitted_mass_branches))

    @cached_property
    def changed_branches(self) -> frozenset[str]:
        """The branches whose values differ from the stored ones under some variation."""
        names = {*self.mass_branches, *(branch for branches in self.replacements.values() for branch in branches)}
        if self.moves_jets:
            names.update(f"{base}_{name}" for base in (*LARGE_JET_BASES, SMALL_JETS) for name in ENERGY_FIELDS)
        if self.moves_jets or self.unclustered_names:
            names.update(f"{prefix}_{name}" for prefix in MISSING_PT_PREFIXES for name in ("pt", "phi"))
        if self.settings.subjets:
            names.add(f"{LARGE_JETS}_msoftdrop")
        return frozenset(names)

    @property
    def changes_large_jets(self) -> bool:
        """Whether the pT or the soft-drop mass of a candidate can differ from its measured value."""
        return not self.changed_branches.isdisjoint((f"{LARGE_JETS}_pt", f"{LARGE_JETS}_msoftdrop"))

    @property
    def files(self) -> list[str]:
        """The paths of the correctionlib files."""
        lookups = (lookup for base in (LARGE_JETS, SMALL_JETS, SUBJETS) for lookup in self.list_lookups(base))
        return list(dict.fromkeys(lookup.file for lookup in lookups))

    def is_reordered(self, base: str | None) -> bool:
        """Return whether the collection `base` is sorted again by its corrected pT."""
        return base in (LARGE_JETS, SMALL_JETS) and f"{base}_pt" in self.changed_branches

    def changes_branch(self, branch: str) -> bool:
        return branch in self.changed_branches or self.is_reordered(get_indexed_collection(branch))

    def get_settings(self, base: str) -> EnergyCorrection:
        if base == SUBJETS:
            return self.settings.subjets or EnergyCorrection()
        if base in LARGE_JET_BASES:
            return self.settings.jets or JetCorrections()
        return self.settings.small_jets or JetEnergy()

    def list_lookups(self, base: str) -> list[Lookup]:
        """Return the lookups that correct the jets of the collection `base`."""
        sizes = [shift.get_size(base in LARGE_JET_BASES) for shift in self.shifts.values() if base != SUBJETS]
        return self.get_settings(base).list_lookups(self.is_data) + [size for size in sizes if isinstance(size, Lookup)]

    def remove_mass_corrections(self) -> Self:
        """Return the same energy corrections without the mass scale and resolution."""
        keys = {key: JetCorrections.model_fields[key].default for key in ("mass_scale", "mass_resolution_factor")}
        jets = self.settings.jets.model_copy(update=keys) if self.settings.jets else None
        return replace(self, settings=self.settings.model_copy(update={"jets": jets}))

    def list_inputs(self, read_branches: Collection[str], branches: Collection[str]) -> CorrectionInputs:
        """Return what the corrections of `read_branches` need from a file with `branches`."""
        inputs = CorrectionInputs([], [], [])
        changed_branches = [name for name in read_branches if self.changes_branch(name)]
        prefixes = dict.fromkeys(get_indexed_collection(name) or name.partition("_")[0] for name in changed_branches)
        missing_pt_prefixes = [prefix for prefix in MISSING_PT_PREFIXES if prefix in prefixes]
        for prefix in missing_pt_prefixes:
            inputs.optional_branches.extend((f"{prefix}_pt", f"{prefix}_phi"))
            if self.unclustered_names:
                inputs.required_branches.extend((f"{prefix}_phi", *list_unclustered_branches(prefix, branches)))
        bases = [base for base in (*LARGE_JET_BASES, SMALL_JETS) if base in prefixes]
        if missing_pt_prefixes and self.moves_jets and "Jet_pt" in branches:
            bases.append(SMALL_JETS)
            inputs.optional_branches.extend(self._iter_type1_branches())
        for base in dict.fromkeys(bases):
            self._add_jet_inputs(inputs, base)
        if self.settings.subjets and f"{LARGE_JETS}_msoftdrop" in changed_branches:
            self._add_jet_inputs(inputs, SUBJETS)
            subjet_branches = (f"{SUBJETS}_{name}" for name in ("phi", "mass", "rawFactor"))
            inputs.required_branches.extend((*SUBJET_INDEX_BRANCHES, *subjet_branches))
            inputs.expressions.append((self.settings.subjets.mass_factor, LARGE_JETS))
        for replaced_branches in self.replacements.values():
            for branch, expressions in replaced_branches.items():
                inputs.required_branches.append(branch)
                inputs.expressions.extend((expression, get_collection(branch)) for expression in expressions)
        return inputs

    def _iter_type1_branches(self) -> Iterator[str]:
        yield from (f"{SMALL_JETS}_{name}" for name in ("phi", "muonSubtrFactor", "neEmEF", "chEmEF"))
        if self.get_settings(SOFT_JETS).get_energy_correction(self.is_data):
            yield from (f"{SOFT_JETS}_{name}" for name in ("rawPt", "eta", "phi", "area", "muonSubtrFactor", "EmEF"))

    def _add_jet_inputs(self, inputs: CorrectionInputs, base: str) -> None:
        settings = self.get_settings(base)
        inputs.required_branches.extend((f"{base}_pt", f"{base}_eta"))
        if settings.get_energy_correction(self.is_data):
            inputs.required_branches.append(f"{base}_rawFactor")
        if isinstance(settings, JetEnergy) and settings.energy_resolution:
            inputs.optional_branches.extend(GENERATED_JETS.get(base, ()))
        if base in LARGE_JET_BASES and self.may_narrow_mass:
            inputs.optional_branches.extend((*generated_mass.BRANCHES, f"{stored.PREFIX}phi"))
        names = dict.fromkeys(name for lookup in self.list_lookups(base) for name in lookup.list_input_columns())
        inputs.expressions.extend((resolve_jet_input(name), base) for name in names)
