"""The settings of the corrections to an event's weight and to its objects."""

from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from higgsjet.processors.corrections.lookups import DOWN, NOMINAL, UP, Argument, CorrectionReference, Lookup, is_number
from higgsjet.processors.expressions.settings import Identifier
from higgsjet.settings import Edges, Expression, Name, NonEmptyNameList, Settings

Triple = tuple[PositiveFloat, PositiveFloat, PositiveFloat]
UNVARIED = (1.0, 1.0, 1.0)
DIRECTIONS = {"up": UP, "down": DOWN}
JES, JER, JMS, JMR = JET_VARIATIONS = ("jes", "jer", "jms", "jmr")
GENERATOR_WEIGHTS = ("genWeight", "Generator_weight", "LHEWeight_originalXWGTUP")
DEFAULT_REACH = 0.8


class BTagWeight(Settings):
    """The working point of a b-tag scale factor, and the bins of the efficiency maps that the run measures for it."""

    tagged: Expression
    """The condition under which a jet is tagged, such as btagDeepFlavB > 0.304."""
    pt_edges: Edges = Field((20, 50, 100, 200, 400, 1000), min_length=2, max_length=31)
    """The edges of the maps in the jet's pT, in GeV. The outer bins hold the jets beyond them too."""
    eta_edges: Edges = Field((1.4, 2.5), min_length=1, max_length=30)
    """The upper edges of the maps' bins in |η|."""


class Factor(Lookup):
    """A factor on an event's weight."""

    file: str = ""
    """A file in correctionlib's format, relative to the config."""
    name: str = ""
    """The name of a correction in it."""
    branches: tuple[str] | tuple[str, str, str] | None = None
    """In place of a file: [nominal] or [nominal, up, down], each an expression, such as PSWeight[2], or a number."""
    per: Expression | None = None
    """Objects, such as muons: the factor is the product over them, and its inputs are theirs. null is the event."""
    regions: NonEmptyNameList | None = None
    """The regions in which it applies; null for all, and for the training."""
    eras: NonEmptyNameList | None = None
    """The eras in which it applies; null for all."""
    b_tag: BTagWeight | None = None
    """Makes it a b-tag scale factor of the jets in `per`, which reweights the untagged ones too."""

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if bool(self.file and self.name) == bool(self.branches) or bool(self.file) != bool(self.name):
            raise ValueError("give either file and name, or branches")
        for name in self.branches or ():
            if name in GENERATOR_WEIGHTS:
                raise ValueError(f"genWeight is always applied, so {name} would count the generator's weight twice")
        if self.b_tag and not self.per:
            raise ValueError("b_tag needs the jets under per")
        return self

    @property
    def varies(self) -> bool:
        return len(self.branches or ()) > 1 or super().varies

    @property
    def only_varies(self) -> bool:
        """Whether the nominal factor is 1."""
        return bool(self.branches and is_number(self.branches[0]) and float(self.branches[0]) == 1)

    @property
    def is_stored(self) -> bool:
        """Whether it is part of a shard's `correction`, which depends neither on a region nor on another shard."""
        return self.regions is None and self.b_tag is None

    def list_arguments(self, direction: int = NOMINAL) -> list[Argument]:
        return [Argument(self.branches[direction], False)] if self.branches else super().list_arguments(direction)


class Weight(Factor):
    samples: tuple[str, ...] | None = None
    """The samples that it applies to; null for every simulated one."""


class Period(Lookup):
    runs: tuple[int, int]
    """The first and the last run of the period."""


class JetShift(Settings):
    large: NonNegativeFloat | Lookup
    """The relative change of the large (AK8) jets' pT."""
    small: NonNegativeFloat | Lookup | None = None
    """That of the small (AK4) jets', which moves the missing pT too. null is the same as `large`."""

    def get_size(self, is_large: bool) -> float | Lookup:
        return self.large if is_large or self.small is None else self.small


def has_variations(setting: Triple | Lookup) -> bool:
    return setting.varies if isinstance(setting, Lookup) else len(set(setting)) > 1


def _list_entries(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)


class EnergyCorrection(Settings):
    energy: Lookup | None = None
    """A factor on the raw pT of simulated jets, in place of the stored one."""
    data_energy: Lookup | tuple[Period, ...] | None = None
    """The same for collision data, or a list with one for each run period."""

    def get_energy_correction(self, is_data: bool) -> Lookup | tuple[Period, ...] | None:
        return self.data_energy if is_data else self.energy

    def list_lookups(self, is_data: bool) -> list[Lookup]:
        """Return the lookups that apply to data, or those that apply to simulation."""
        entries = (entry for key, value in self if (key == "data_energy") == is_data for entry in _list_entries(value))
        return [entry for entry in entries if isinstance(entry, Lookup)]

    def check_consistency(self, has_data: bool) -> None:
        """Raise ValueError if the keys are inconsistent, once those of an era have joined the top level's."""
        if has_data and bool(self.energy) != bool(self.data_energy):
            raise ValueError("with collision data, give both energy and data_energy, or neither")
        edges = np.ravel(sorted(entry.runs for entry in _list_entries(self.data_energy) if isinstance(entry, Period)))
        if np.any(edges[1::2] < edges[::2]) or np.any(edges[2::2] <= edges[1:-1:2]):
            raise ValueError("data_energy: the periods' runs overlap, or a first is beyond its last")


class SubjetCorrections(EnergyCorrection):
    """The soft-drop mass is computed again from the raw subjets, with their correction if there is one."""

    mass_factor: Expression = "1"
    """A factor on that mass in data and simulation: an expression of the stored large jet, whose msoftdrop is the
    subjets' mass."""


class JetEnergy(EnergyCorrection):
    energy_error: NonNegativeFloat | Lookup = 0.0
    """The relative uncertainty of the jets' pT. It gives the variation jes."""
    energy_resolution: NonNegativeFloat | Lookup = 0.0
    """The relative resolution in pT that the simulation has."""
    energy_resolution_factor: Triple | Lookup = UNVARIED
    """[nominal, up, down] factors by which smearing widens that resolution. They give the variation jer."""
    energy_resolution_error: NonNegativeFloat | Lookup = 0.0
    """The relative uncertainty of that factor, for files that give it as a correction of its own."""

    @property
    def resolution_varies(self) -> bool:
        return has_variations(self.energy_resolution_factor) or bool(self.energy_resolution_error)

    def check_consistency(self, has_data: bool) -> None:
        for name in "energy_resolution", "mass_resolution":
            if getattr(self, f"{name}_factor", UNVARIED) != UNVARIED and not getattr(self, name):
                raise ValueError(f"{name}_factor needs {name}")
        if self.energy_resolution_error and (
            not self.energy_resolution or has_variations(self.energy_resolution_factor)
        ):
            raise ValueError("energy_resolution_error needs energy_resolution, and a factor without up and down")
        super().check_consistency(has_data)


class JetCorrections(JetEnergy):
    mass_scale: Triple | Lookup = UNVARIED
    """[nominal, up, down] factors on the masses, the fitted one included. They give the variation jms."""
    mass_resolution: NonNegativeFloat | Lookup = 0.0
    """The relative resolution in mass that the simulation has."""
    mass_resolution_factor: Triple | Lookup = UNVARIED
    """[nominal, up, down] factors by which that resolution changes. They give the variation jmr. One below 1 needs
    SubGenJetAK8 or GenPart."""
    reach: float = Field(DEFAULT_REACH, ge=0.3, lt=1)
    """Jets are simulated and stored from this fraction of the threshold, since a correction may lift them over it."""

    @property
    def corrects_mass(self) -> bool:
        """Whether a mass scale or a mass resolution factor is set."""
        return self.mass_scale != UNVARIED or self.mass_resolution_factor != UNVARIED

    @property
    def may_narrow_mass(self) -> bool:
        """Whether `mass_resolution_factor` can be below 1."""
        return isinstance(self.mass_resolution_factor, Lookup) or min(self.mass_resolution_factor) < 1


class Corrections(Settings):
    weights: dict[Name, Weight] = {}
    """Factors on simulated events. One with up and down values gives a variation of its name."""
    jets: JetCorrections | None = None
    """The energy and mass of the large (AK8) jets: null for none."""
    small_jets: JetEnergy | None = None
    """The energy of the small (AK4) jets, which moves the missing pT too: null for none."""
    subjets: SubjetCorrections | None = None
    """The soft-drop mass from the subjets: null for the stored one, {} for that of the raw subjets."""
    lookups: dict[Identifier, CorrectionReference] = {}
    """Corrections that expressions can call by these names, with their inputs in order: jet IDs and veto maps."""
    met_jet_pt: NonNegativeFloat = 15.0
    """The missing pT follows the small jets whose pT without muons is above this, in GeV."""

    @property
    def shifts(self) -> dict[str, JetShift]:
        """The source that `energy_error` stands for."""
        large, small = (jets.energy_error if jets else 0.0 for jets in (self.jets, self.small_jets))
        return {JES: JetShift(large=large, small=small or None)} if large or small else {}

    @property
    def smearings(self) -> list[str]:
        """The variations of the jets other than shifts of their energy."""
        large = self.jets or JetCorrections()
        small = self.small_jets or JetEnergy()
        is_varied = {
            JER: large.resolution_varies or small.resolution_varies,
            JMS: has_variations(large.mass_scale),
            JMR: has_variations(large.mass_resolution_factor),
        }
        return [name for name in is_varied if is_varied[name]]

    def keep_data_corrections(self) -> "Corrections":
        """Return the keys that change collision data's objects, so that an edit to the others leaves its shards."""
        jets = None
        if self.jets and self.jets.data_energy:
            jets = JetCorrections(data_energy=self.jets.data_energy, reach=self.jets.reach)
        small_jets = None
        if self.small_jets and self.small_jets.data_energy:
            small_jets = JetEnergy(data_energy=self.small_jets.data_energy)
        subjets = self.subjets.model_copy(update={"energy": None}) if self.subjets else None
        return self.model_copy(update={"jets": jets, "small_jets": small_jets, "subjets": subjets})
