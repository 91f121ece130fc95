"""The sections of a config that describe an analysis: eras, processes, samples and regions."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    model_validator,
)

from higgsjet.analysis.selections.cuts import Conditions, CutSettings, Window
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.corrections.settings import Corrections
from higgsjet.processors.expressions.settings import Identifier, ObjectConfig
from higgsjet.settings import Edges, Expression, Name, NameList, Settings, StringList


def _check_colour(colour: str) -> str:
    from matplotlib.colors import is_color_like

    if not is_color_like(colour):
        raise ValueError(f"'{colour}' is not a colour: use a name such as teal, or '#1f77b4' with the quotes")
    return colour


Role = Literal["signal", "background", "minor", "data", "training", "variation"]
ColumnName = Expression
CollisionEnergy = Annotated[float, Field(ge=100)]


class Era(Settings):
    """A period of data taking, with the settings that override the top level's."""

    luminosity: PositiveFloat | None = None
    """The era's luminosity, in fb⁻¹. null takes the top level's, as does each key that the sections below omit."""
    cuts: CutSettings | None = None
    collisions: DataSettings | None = None
    corrections: Corrections | None = None
    objects: dict[Identifier, ObjectConfig] = {}
    """Entries that replace those of the top-level `objects`."""
    columns: dict[Identifier, Expression] = {}
    """Entries that replace those of the top-level `columns`, such as a working point."""

    @model_validator(mode="after")
    def _reject_blinding_override(self) -> Self:
        if self.collisions and self.collisions.model_fields_set & {"window", "unblind"}:
            raise ValueError("window and unblind apply to all eras: set them in the top-level collisions section")
        return self


class Style(Settings):
    """The appearance of a process or tagger in figures and tables."""

    label: str | None = None
    """Its label in figures and tables; null uses the name."""
    colour: Annotated[str, AfterValidator(_check_colour)] | None = None
    """Any colour that matplotlib knows; null takes the next unused one."""


class FigureStyle(Settings):
    """The appearance that all figures share."""

    experiment: Literal["CMS", "ATLAS", "LHCb", "ALICE"] | None = None
    """The experiment whose style and name the figures use; null for none."""
    label: str = Field("Work in progress", max_length=40)
    """The text after the experiment's name, such as Preliminary or Simulation."""
    energy: CollisionEnergy | dict[Name, CollisionEnergy] = {}
    """The collision energy of files in GeV, which figures state: one number, or one for each era. Without it, an era
    whose name has a year gets the LHC's energy in that year."""
    processes: NameList = ()
    """The order of the processes, from the bottom of a stack. Unlisted processes follow."""
    taggers: dict[str, Style] = {}
    """Each tagger's label and colour, in drawing order. Unlisted taggers follow."""
    selection: str | None = Field(None, max_length=500)
    """The text under each figure that states the selection; null lists the cuts."""


class Subprocess(Style):
    """The part of a process that passes cuts on the generator-level truth."""

    windows: dict[ColumnName, Window] = {}
    """The ranges that truth columns must lie in, such as {gen_boson_dr: [null, 0.8], gen_b_quarks: [2,
    null]}."""


class ProcessConfig(Style):
    """A physics process, which consists of one or more samples."""

    role: Role
    """signal, background, minor (fitted but not trained on), data, or training (a signal that is only trained on)."""
    split: dict[Name, Subprocess] = {}
    """Subprocesses with the same role. An event goes to the first whose windows it passes, or else stays here."""


class SampleConfig(Settings):
    """A set of events that is normalised as a whole: either files, or a generator to run."""

    role: Role | None = None
    """For a sample that is a process of its own: signal, background, minor, data or training, as for a process.
    variation is for a sample that only replaces another in a systematic."""
    process: Name | None = None
    """The entry of `processes` that the sample belongs to. Give either this or a role."""
    era: Name | None = None
    """The sample's era. It is required if `eras` has several."""
    generator: str | None = None
    """The process to simulate, if there are no files: one of ours, or pythia for one that the key `pythia` defines.
    null takes the sample's name."""
    share: PositiveFloat = 1.0
    """The number of selected events to simulate, as a multiple of `events`."""
    files: StringList = ()
    """Files to read, relative to the config: paths, URLs, globs, directories, lists or filesets. Empty simulates."""
    labels: NameList = ()
    """The classes to take from a set of labelled jets, such as [Hbb] or [QCD]. Files of one class need none."""
    pythia: tuple[str, ...] = ()
    """Pythia commands that change or define the simulated process, or that shower the sample's Les Houches files."""
    branching_ratio: float | None = Field(None, gt=0, le=1)
    """It replaces Pythia's for a simulated sample's selected decays, or multiplies the cross-section of files."""
    eft_weights: dict[str, tuple[float, float]] = {}
    """For another generator's signal: the [κt, κg] of each of its named weights, from which any others follow."""
    cross_section: PositiveFloat | None = None
    """The cross-section of the files, in pb. null takes the one stored in them. singlet-bb needs one too, unless it
    is only trained on."""
    k_factor: PositiveFloat = 1.0
    """A factor on the cross-section."""

    @property
    def rate_factor(self) -> float:
        """The factor on the cross-section that the events don't hold. Simulated ones hold their branching ratio."""
        return self.k_factor * (self.branching_ratio or 1) if self.files else self.k_factor

    @model_validator(mode="after")
    def _require_role_or_process(self) -> Self:
        if (self.role is None) == (self.process is None):
            raise ValueError("give either a role or a process")
        return self


class RegionConfig(Settings):
    """A subset of the selected events: a signal category, or a control or validation region."""

    windows: dict[ColumnName, Window] = {}
    """The ranges that columns must lie in, such as {MET_pt: [null, 140]}. Both ends belong to a range, and a missing
    value is in none."""
    cuts: Conditions = ()
    """Conditions that an event must meet, such as count(muons) == 0. They follow `windows` in the cutflow."""
    blind: dict[ColumnName, Window] | None = None
    """The windows that hide data in this region, in place of `collisions.window`: {} for none."""
    triggers: StringList | dict[Name, StringList] | None = None
    """Triggers that replace `cuts.triggers` in this region: a list, or a list for each era."""
    data: NameList | None = None
    """The data processes that fill the region; null for all. An event that is in several counts once."""
    role: Literal["signal", "control", "validation"] = "signal"
    """The fits take signal regions, and the search control regions too. A validation region is only drawn."""
    pt_edges: Edges | None = Field(None, min_length=2, max_length=21)
    """The region's pT bin edges in the search, in GeV; null uses `search.pt_edges`."""
    label: str | None = None
    """Its label in figures and tables; null uses the name."""

    def get_triggers(self, era: str) -> tuple[str, ...] | None:
        """Return the region's triggers in `era`, or None if it uses `cuts.triggers`."""
        return self.triggers.get(era) if isinstance(self.triggers, dict) else self.triggers


class DecorrelatedColumn(Settings):
    """A column with a threshold subtracted, so that a cut at 0 does not sculpt the background's mass (DDT)."""

    column: ColumnName = "n2"
    """The new column is this one minus a threshold, which is a polynomial in ρ and ln pT."""
    efficiency: float = Field(0.26, gt=0, lt=1)
    """The fraction of the simulated background that lies below the threshold, at every ρ and pT."""
    order: tuple[Annotated[int, Field(ge=0, le=5)], Annotated[int, Field(ge=0, le=5)]] = (3, 1)
    """The order of that polynomial, in ρ and in ln pT."""
    coefficients: tuple[tuple[float, ...], ...] | None = Field(None, min_length=1)
    """The `c[i][j]` of `Σ c[i][j] ρ^i (ln pT/GeV)^j`. null fits them to the background, and writes them to
    yields.json."""

    @model_validator(mode="after")
    def _check_coefficient_shape(self) -> Self:
        row_lengths = [len(row) for row in self.coefficients or ()]
        if len(set(row_lengths)) > 1 or 0 in row_lengths:
            raise ValueError(f"coefficients: give non-empty rows of equal length, not of the lengths {row_lengths}")
        return self
