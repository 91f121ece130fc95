"""One sample's objects, corrections, cuts and weights: all that turns a shard's branches into columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import floor

from higgsjet.analysis.selections.cuts import CutSettings
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.analysis.selections.kinds import Selection
from higgsjet.fingerprint import compute_checksum
from higgsjet.processors.columns import builtins
from higgsjet.processors.columns.builtins import CandidateSource, Cut
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.envelope_members import EnvelopeMember
from higgsjet.processors.corrections.object_corrections import LARGE_JETS, ObjectCorrections
from higgsjet.processors.corrections.settings import DIRECTIONS, Factor
from higgsjet.processors.expressions.compiler import CANDIDATE, Compiler, get_compiler
from higgsjet.processors.expressions.settings import Definitions
from higgsjet.processors.expressions.values import ChosenObject, Numbers

CUSTOM_CUT_PREFIX = "cut "
"""The prefix of the column that holds the decisions of a custom cut."""


def compile_cut(compiler: Compiler, cut: Cut, key: str = "") -> Numbers:
    """Return the condition that `cut` sets on each event."""
    builder = compiler.builder
    values = compiler.compile_column(cut.expression, key)
    if cut.window is None:
        return builder.to_condition(values)
    comparisons = zip(("greater_equal", "less_equal"), cut.window, strict=True)
    conditions = [builder.build_comparison(name, values, edge) for name, edge in comparisons if edge is not None]
    return builder.build_logic("and", *conditions) if conditions else builder.build_exists(values)


@dataclass(frozen=True)
class EventModel:
    """It holds no function of the user's: the shards store what those return."""

    selection: Selection = DoubleBSelection()
    cuts: CutSettings = CutSettings()
    definitions: Definitions = field(default_factory=Definitions)
    """The config's own. `get_compiler` adds the built-in ones."""
    corrections: ObjectCorrections = field(default_factory=ObjectCorrections)
    weights: Mapping[str, Factor] = field(default_factory=dict)
    members: Mapping[str, EnvelopeMember] = field(default_factory=dict)
    """The variations that make up envelopes, by name."""
    opaque_columns: tuple[str, ...] = ()
    """The columns that the selection computes under each variation and stores, since they are no expressions."""
    region_min_pt: float = 0
    """With `candidates`, the pT that every region requires of some jet, in GeV."""

    @property
    def is_data(self) -> bool:
        return self.corrections.is_data

    @property
    def weight_variations(self) -> list[Variation]:
        names = [name for name, weight in self.weights.items() if weight.varies]
        return [Variation(name, direction) for name in names for direction in DIRECTIONS.values()]

    @property
    def default_source(self) -> CandidateSource:
        """The source by which expressions are analysed when no file is at hand."""
        return CandidateSource.STORED if self.selection.takes_stored_jets else CandidateSource.CLUSTERED

    @cached_property
    def _definitions_by_source(self) -> dict[CandidateSource, Definitions]:
        return {}

    def get_compiler(self, source: CandidateSource | None = None) -> Compiler:
        source = source or self.default_source
        if source not in self._definitions_by_source:
            external_columns = tuple(dict.fromkeys((*self.definitions.external_columns, *self.opaque_columns)))
            definitions = replace(self.definitions, external_columns=external_columns)
            self._definitions_by_source[source] = builtins.add_builtins(
                definitions, self.selection, source, self.is_data
            )
        return get_compiler(self._definitions_by_source[source])

    def replace_corrections(self, corrections: ObjectCorrections) -> "EventModel":
        """Return the model with other corrections. It shares this one's compilers."""
        model = replace(self, corrections=corrections)
        vars(model)["_definitions_by_source"] = self._definitions_by_source
        return model

    def get_candidate(self, source: CandidateSource | None = None) -> ChosenObject | None:
        """Return the first candidate, or None if a condition chooses it."""
        candidate = self.get_compiler(source).compile_definition(CANDIDATE)
        return candidate if isinstance(candidate, ChosenObject) else None

    @property
    def skim_collection(self) -> str:
        """The file's collection on whose pT the shards have a threshold."""
        candidate = self.get_candidate()
        return candidate.objects.base if candidate else LARGE_JETS

    @property
    def skim_min_pt(self) -> float:
        """The stored pT from which an object of `skim_collection` keeps its event in a shard."""
        min_pt = max(self.selection.jets.min_pt, self.region_min_pt)
        is_corrected = f"{self.skim_collection}_pt" in self.corrections.changed_branches
        return floor(self.corrections.reach * min_pt) if is_corrected else min_pt

    def list_external_columns(self, expressions: Iterable[str]) -> list[str]:
        """Return the stored, opaque and derived columns that `expressions` use."""
        compiler = self.get_compiler()
        return compiler.program.list_parameters([compiler.compile_numbers(text).node for text in expressions], "column")

    def is_corrected(self, expression: str) -> bool:
        """Return whether a correction can change the value of `expression`."""
        compiler = self.get_compiler()
        branches = compiler.program.list_branches([compiler.compile_numbers(expression).node])
        return any(map(self.corrections.changes_branch, branches))

    @cached_property
    def event_cuts(self) -> dict[str, Cut]:
        """The filters, and the vetoes that no correction changes. A shard has only events that pass them."""
        vetoes = builtins.resolve_vetoes(self.cuts)
        fixed_vetoes = {label: cut for label, cut in vetoes.items() if not self.is_corrected(cut.expression)}
        return builtins.resolve_filters(self.cuts) | fixed_vetoes

    def get_threshold_cuts(self) -> dict[str, Cut]:
        """Return the cut at `region_min_pt`, if there is one."""
        if not self.region_min_pt:
            return {}
        base = self.skim_collection
        return {f"a {base} with pT ≥ {self.region_min_pt:g} GeV": Cut(f"any({base}[:].pt >= {self.region_min_pt!r})")}

    def get_selection_cuts(self, source: CandidateSource, is_generated: bool = False) -> dict[str, Cut]:
        """Return the cuts on a shard's rows that all regions share, by their rows in the cutflow.

        Those on opaque columns come last, so that a user's function gets only the events that pass the others.
        """
        cuts = self.get_threshold_cuts()
        if source == CandidateSource.STORED or self.corrections.changes_large_jets:
            cuts |= builtins.resolve_selection_cuts(self.selection, source, bool(self.definitions.candidates))
        for label, veto in builtins.resolve_vetoes(self.cuts).items():
            if label not in self.event_cuts:
                cuts[label] = Cut("true") if is_generated else veto
        cuts |= builtins.resolve_windows(self.cuts.windows) | builtins.resolve_expressions(self.cuts.expressions)
        cuts |= {name: Cut(CUSTOM_CUT_PREFIX + name) for name in self.cuts.custom}
        return dict(sorted(cuts.items(), key=lambda item: self.is_opaque(item[1].expression)))

    def is_opaque(self, expression: str) -> bool:
        return bool(self.opaque_columns) and not set(self.list_external_columns([expression])).isdisjoint(
            self.opaque_columns
        )

    @property
    def files(self) -> list[str]:
        """The paths of the correctionlib files."""
        lookups = [*self.weights.values(), *self.definitions.lookups.values()]
        return list(dict.fromkeys((*self.corrections.files, *(lookup.file for lookup in lookups if lookup.file))))

    @property
    def cache_identity(self) -> object:
        settings = [getattr(self, name) for name in self.__dataclass_fields__]
        return type(self), settings, [compute_checksum(path) for path in self.files]
