"""The `systematics` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    model_validator,
)

from higgsjet.config.analysis_sections import ColumnName
from higgsjet.processors.columns.names import INDEXED, expand_slice
from higgsjet.processors.corrections.envelope_members import (
    CENTRAL_SCALE_INDEX,
    OPPOSITE_SCALE_INDICES,
    PDF_BRANCH,
    SCALE_BRANCH,
    SCALE_MEMBER_COUNT,
    EnvelopeMember,
)
from higgsjet.processors.corrections.settings import Factor, JetShift
from higgsjet.settings import Expression, Name, NameList, Settings, StringList

MAX_ENVELOPE_MEMBERS = 1000


def _expand_jet_shift(value: Any) -> Any:
    """Return a bare number or lookup as a `JetShift` mapping, with the value under `large`."""
    if isinstance(value, JetShift | None) or (isinstance(value, dict) and "large" in value):
        return value
    return {"large": value}


def _expand_factor(value: Any) -> Any:
    """Return a bare [nominal, up, down] as a `Factor` mapping, with the list under `branches`."""
    return {"branches": value} if isinstance(value, list | tuple) else value


class SystematicSource(Settings):
    """The effect of a systematic uncertainty, in all eras or in one."""

    rate: Annotated[float, Field(gt=1)] | tuple[PositiveFloat, PositiveFloat] | None = None
    """The factor on the yields at +1σ, such as 1.025, whose inverse is that at −1σ; or [up, down]."""
    weight: Annotated[Factor | None, BeforeValidator(_expand_factor)] = None
    """A factor on each event: [nominal, up, down] of columns or numbers, or a lookup. The nominal one is applied
    once, however many entries share it."""
    envelope: StringList | None = None
    """Columns with further factors on each event, such as LHEScaleWeight[0:9], which fill a histogram each."""
    jet_energy: Annotated[JetShift | None, BeforeValidator(_expand_jet_shift)] = None
    """The relative change of all jets' pT, which moves the missing pT too: a number, a lookup, or the keys below."""
    branches: dict[str, tuple[Expression, Expression]] | None = Field(None, min_length=1)
    """For each branch that it varies, the expressions of its [up, down] values: {Muon_pt: [Muon_ptUp, Muon_ptDown]}."""
    unclustered_met: Literal[True] | None = None
    """true moves the missing pT by the uncertainty of its unclustered energy, as NanoAOD stores it."""

    @property
    def kinds(self) -> list[str]:
        """The keys of `SystematicSource` that are set."""
        return [name for name in SystematicSource.model_fields if getattr(self, name) is not None]

    @property
    def rates(self) -> tuple[float, float] | None:
        """The factors on the yields at +1σ and at −1σ."""
        return (self.rate, 1 / self.rate) if isinstance(self.rate, float) else self.rate

    @property
    def members(self) -> list[str]:
        """The columns of the envelope, with slices expanded to at most one more than the limit."""
        return [column for entry in self.envelope or () for column in expand_slice(entry, MAX_ENVELOPE_MEMBERS + 1)]

    @model_validator(mode="after")
    def _require_variation(self) -> Self:
        if self.weight and not self.weight.varies:
            raise ValueError("weight: give up and down values too, or put it under corrections.weights")
        if self.envelope is not None and not 0 < len(self.members) <= MAX_ENVELOPE_MEMBERS:
            raise ValueError(f"envelope: give from 1 to {MAX_ENVELOPE_MEMBERS} columns")
        return self


class Systematic(SystematicSource):
    """A nuisance parameter: its effect, and the processes and eras that it applies to."""

    samples: dict[Name, Annotated[NameList, Field(min_length=1, max_length=2)]] | None = Field(None, min_length=1)
    """For each nominal sample, the samples with the role variation that replace it: [up, down], or only one."""
    symmetrise: bool = True
    """With only one sample, true mirrors its change for the other side, and false leaves that side nominal."""
    combine: Literal["extremes", "seven-point", "hessian", "replicas"] = "extremes"
    """An envelope's up and down in each bin: its highest and lowest, those of nine scale weights without the two
    opposite ones, the root of its summed squares, or its spread."""
    central: ColumnName | None = None
    """The column by which an envelope's members are divided. null is entry 0 of LHEPdfWeight, the fifth of nine scale
    weights, and otherwise 1."""
    preserve_rate: bool = False
    """true scales each member of an envelope to the sample's cross-section, so that only acceptance and shape vary."""
    processes: NameList | None = None
    """The processes that it varies, fully correlated; null for all simulated ones."""
    eras: NameList | None = None
    """The eras in which it applies, fully correlated; null for all."""
    group: Name | None = None
    """Its row in the uncertainty breakdown, such as theory; null gives it a row of its own."""
    name: Name | dict[Name, Name] | None = None
    """The parameter's name in histograms, workspaces and datacards, or a name for each era; null is the entry's own.
    Eras with the same name are correlated."""
    correlated: bool = True
    """false gives each era a parameter of its own, NAME_ERA."""
    by_era: dict[Name, SystematicSource] = {}
    """Its size or source where that differs between eras. It is still one parameter."""

    @property
    def sources(self) -> list[SystematicSource]:
        """The default source, followed by those of `by_era`."""
        return [self, *self.by_era.values()]

    @property
    def has_effect(self) -> bool:
        """False for an entry that only names, splits or groups a variation of the `corrections` section."""
        return bool(self.samples) or any(source.kinds for source in self.sources)

    @property
    def is_one_sided(self) -> bool:
        return any(len(sides) == 1 for sides in (self.samples or {}).values())

    @property
    def is_renamed(self) -> bool:
        return self.name is not None or not self.correlated

    def get_parameter_name(self, key: str, era: str) -> str:
        """Return the name of the nuisance parameter in `era`, for the entry `key` of `systematics`."""
        if isinstance(self.name, dict) and era in self.name:
            return self.name[era]
        name = self.name if isinstance(self.name, str) else key
        return name if self.correlated else f"{name}_{era}"

    def get_source(self, era: str, process: str) -> SystematicSource | None:
        """Return the effect on `process` in `era`, or None if there is none."""
        if self.eras and era not in self.eras:
            return None
        if self.processes and process not in self.processes:
            return None
        source = self.by_era.get(era) or self
        return source if source.kinds else None

    def build_members(self, source: SystematicSource) -> dict[int, EnvelopeMember]:
        """Return the members of the envelope of `source` that need a histogram, by their index in the envelope."""
        columns = source.members
        uses_nine_point_index = f"{SCALE_BRANCH}[{SCALE_MEMBER_COUNT - 1}]" in columns
        members = {}
        for index, column in enumerate(columns):
            central = self._find_central_column(column, columns)
            is_opposite = self.combine == "seven-point" and index in OPPOSITE_SCALE_INDICES
            # The central member is the mean of the replicas, and would reduce their standard deviation.
            is_replica_mean = self.combine == "replicas" and column == central
            if not (is_opposite or is_replica_mean):
                members[index] = EnvelopeMember(column, central, uses_nine_point_index, self.preserve_rate)
        return members

    def _find_central_column(self, column: str, columns: list[str]) -> str | None:
        """Return the column by which the member `column` of the envelope `columns` is divided, if there is one."""
        index_match = INDEXED.fullmatch(column)
        branch = index_match[1] if index_match else column
        if self.central is not None or branch == SCALE_BRANCH:
            return self.central
        if self.combine == "seven-point":
            return columns[CENTRAL_SCALE_INDEX]
        return f"{PDF_BRANCH}[0]" if branch == PDF_BRANCH else None

    @model_validator(mode="after")
    def _check_envelope_options(self) -> Self:
        envelopes = [source.members for source in self.sources if source.envelope]
        for key in ("combine", "central", "preserve_rate"):
            if not envelopes and not self.is_default(key):
                raise ValueError(f"{key}: {getattr(self, key)} has no effect without an envelope")
        for columns in envelopes:
            if self.combine == "seven-point" and len(columns) != SCALE_MEMBER_COUNT:
                raise ValueError(
                    f"combine: seven-point needs an envelope of 9 columns, not {len(columns)}: "
                    f"{SCALE_BRANCH}[0:9] also reads files with 8 scale weights"
                )
        return self

    @model_validator(mode="after")
    def _check_sample_options(self) -> Self:
        if self.samples and (self.processes or self.eras or self.by_era):
            raise ValueError("samples: they decide the processes and eras, so omit processes, eras and by_era")
        if len({len(sides) for sides in (self.samples or {}).values()}) > 1:
            raise ValueError("samples: give [up, down] for every sample, or only one for every sample")
        if not self.symmetrise and not self.is_one_sided:
            raise ValueError("symmetrise: false has no effect without a one-sided entry under samples")
        return self

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        kinds = {kind for source in self.sources for kind in source.kinds} | ({"samples"} if self.samples else set())
        only_names = not kinds and (self.is_renamed or self.group) and not (self.processes or self.eras)
        if (len(kinds) != 1 and not only_names) or not all(source.kinds for source in self.by_era.values()):
            raise ValueError(
                f"give one of {', '.join(SystematicSource.model_fields)} and samples, and the same one for each era; "
                "or only name, correlated and group, for a variation of the corrections section"
            )
        if self.processes == () or self.eras == ():
            raise ValueError("an empty list of processes or eras would disable the systematic: omit the key for all")
        return self
