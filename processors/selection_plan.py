"""The settings that determine a sample's shards."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import nextafter
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from higgsjet.analysis.corrections.detector import Smearing
from higgsjet.analysis.corrections.generated_mass import MASS_OFFSET
from higgsjet.analysis.features.jetclass import CONSTITUENTS
from higgsjet.analysis.images import Shape
from higgsjet.analysis.jets import stored
from higgsjet.analysis.selections.cuts import Cut as CustomCut
from higgsjet.analysis.selections.cuts import CutSettings
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.analysis.selections.kinds import Selection
from higgsjet.analysis.substructure.measure import OPTIONAL_COLUMNS
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.columns.builtins import CandidateSource, list_candidate_columns
from higgsjet.processors.columns.names import CORRECTED, INDEXED, is_score
from higgsjet.processors.columns.user_functions import Function
from higgsjet.processors.corrections.envelope_members import EnvelopeMember
from higgsjet.processors.corrections.event_weights import compile_factor_inputs
from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.corrections.settings import Corrections, Factor, JetShift
from higgsjet.processors.event_model import CUSTOM_CUT_PREFIX, EventModel, compile_cut
from higgsjet.processors.expressions.compiler import CANDIDATE, Compiler
from higgsjet.processors.expressions.settings import Definitions
from higgsjet.processors.expressions.translator import Context
from higgsjet.processors.expressions.values import Numbers
from higgsjet.processors.file_parts import FileParts
from higgsjet.processors.layouts import STORED_JETS_LAYOUT, get_layout
from higgsjet.processors.layouts.base import Layout
from higgsjet.processors.regions import Blinding, RegionSelection, merge_blindings, resolve_blinding

TRAINING_PURPOSES = ("the fitted mass", "training.reweighting")
"""The settings whose columns a training reads from the shards."""


class NetworkColumn(Protocol):
    """An externally trained network. It scores the candidates during the selection, which loads their particles."""

    @property
    def files(self) -> list[Path]: ...

    def list_input_columns(self, shapes: Mapping[str, Shape], /) -> list[str]: ...

    def uses_tracks(self, shapes: Mapping[str, Shape], /) -> bool: ...

    def __call__(
        self, stored: Mapping[str, Any], column: Callable[[str], np.ndarray], shapes: Mapping[str, Shape], /
    ) -> np.ndarray: ...


class Request(NamedTuple):
    """Something that is evaluated on a sample's shards."""

    purpose: str
    """The setting that an error message names."""
    values: Numbers


@dataclass(frozen=True)
class SelectionPlan:
    """The resolved selection settings of one sample. It is pickled and sent to the workers."""

    selection: Selection
    cuts: CutSettings = CutSettings()
    custom_cuts: Mapping[str, CustomCut] = field(default_factory=dict)
    """The functions of the custom cuts, because workers can't look them up by name."""
    definitions: Definitions = field(default_factory=Definitions)
    """Its external columns are those that are computed after the selection."""
    region_min_pt: float = 0
    corrections: Corrections = Corrections()
    """The corrections of the objects. The sample's event weights are in `weights`."""
    weights: Mapping[str, Factor] = field(default_factory=dict)
    shifts: Mapping[str, JetShift] = field(default_factory=dict)
    replacements: Mapping[str, Mapping[str, tuple[str, str]]] = field(default_factory=dict)
    unclustered_names: tuple[str, ...] = ()
    members: Mapping[str, EnvelopeMember] = field(default_factory=dict)
    data_settings: DataSettings | None = None
    """The `collisions` settings if the sample is data, and otherwise None."""
    blinded_columns: tuple[str, ...] = ("msd",)
    """The fitted masses. Data is blinded by them, and in simulation they get the mass scale and resolution."""
    blinded_regions: tuple[RegionSelection, ...] = ()
    """All regions, if the sample is data and one has its own blinding."""
    functions: Mapping[str, Function] = field(default_factory=dict)
    """The user's columns."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The expressions that later tasks evaluate, each with the setting that requests it."""
    triggers: tuple[tuple[str, ...], ...] = ()
    """The triggers of each region that overrides `cuts.triggers`."""
    smearing: Smearing | None = None
    labels: tuple[str, ...] = ()
    """The branches of the classes to select from a set of labelled jets."""
    networks: Mapping[str, NetworkColumn] = field(default_factory=dict)
    tensors: frozenset[str] | None = None
    """The images and point sets that a shard stores. None stores all."""
    file_parts: FileParts = field(default_factory=FileParts)
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The sample's `dataset` and `era`, which user functions read from `events.metadata`."""
    smears_missing_pt: bool = True
    """Whether generator-level events get a detector's missing pT resolution. Models of version 0.3.0 had none."""

    @property
    def is_data(self) -> bool:
        return self.data_settings is not None

    @cached_property
    def model(self) -> EventModel:
        corrections = ObjectCorrections(
            self.corrections, self.shifts, self.replacements, self.unclustered_names, (), self.is_data
        )
        masses = [name for name in self.blinded_columns if name not in CORRECTED and corrections.corrects_mass]
        mass_branches = tuple(name for name in masses if name.startswith(stored.PREFIX) and name.isidentifier())
        custom_cuts = [CUSTOM_CUT_PREFIX + name for name in self.custom_cuts]
        other_masses = [name for name in masses if name not in mass_branches]
        return EventModel(
            self.selection,
            self.cuts,
            self.definitions,
            replace(corrections, fitted_mass_branches=mass_branches),
            self.weights,
            self.members,
            tuple(dict.fromkeys((*self.functions, *self.networks, *custom_cuts, *other_masses))),
            self.region_min_pt,
        )

    @cached_property
    def file_requirements(self) -> dict[object, Any]:
        """A cache of what the plan needs from each kind of file."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "file_requirements"}

    @property
    def calibrated_masses(self) -> list[str]:
        """The fitted masses that are no fields of a jet, and get the mass scale and resolution as a whole."""
        if not self.model.corrections.corrects_mass:
            return []
        return [name for name in self.blinded_columns if name in self.model.opaque_columns]

    @property
    def region_triggers(self) -> list[str]:
        return sorted({name for names in self.triggers for name in names})

    # The preselection

    @cached_property
    def loosest_selection(self) -> Selection:
        """The selection on uncorrected jets, loosened so that it keeps all that can pass after the corrections."""
        selection = self.selection
        min_pt = max(selection.jets.min_pt, nextafter(self.region_min_pt, 0), 1.0)
        selection = selection.model_copy(update={"jets": selection.jets.model_copy(update={"min_pt": min_pt})})
        corrections = self.model.corrections
        return selection.loosen_cuts(corrections.reach) if corrections.changes_large_jets else selection

    def get_layout(self, branches: Collection[str]) -> Layout:
        return get_layout(branches) if self.selection.reads_particles else STORED_JETS_LAYOUT

    def get_source(self, branches: frozenset[str]) -> CandidateSource:
        """Return where the candidates of a file with `branches` come from."""
        if not self.get_layout(branches).has_particles:
            return CandidateSource.STORED
        is_stored = self.selection.takes_stored_jets and "FatJet_pt" in branches
        return CandidateSource.RECLUSTERED if is_stored else CandidateSource.CLUSTERED

    @property
    def sources(self) -> list[CandidateSource]:
        """All sources that its files can have."""
        if not self.selection.takes_stored_jets:
            return [CandidateSource.CLUSTERED]
        return list(CandidateSource) if self.selection.reads_particles else [CandidateSource.STORED]

    # Blinding

    @cached_property
    def blinding(self) -> Blinding:
        """The windows of all regions. It is empty unless the sample is blinded data."""
        if not self.data_settings or self.data_settings.unblind:
            return ()
        return merge_blindings(self.blinded_regions, resolve_blinding(self.data_settings, self.blinded_columns))

    @cached_property
    def exempt_regions(self) -> list[tuple[RegionSelection, Blinding]]:
        """The regions that show some events in `blinding`, with their own windows and the cuts that are known here."""
        if not (self.data_settings and self.blinding):
            return []
        default = resolve_blinding(self.data_settings, self.blinded_columns)
        later_columns = set(self.definitions.external_columns)
        regions = []
        for region in self.blinded_regions:
            blinding = merge_blindings([region], default)
            if region.takes_sample and set(blinding) != set(self.blinding):
                cuts = {
                    label: cut
                    for label, cut in region.cuts.items()
                    if later_columns.isdisjoint(self.model.list_external_columns([cut.expression]))
                }
                regions.append((replace(region, cuts=cuts), blinding))
        return regions

    # What is evaluated

    def _iter_selection_requests(self, compiler: Compiler, source: CandidateSource) -> Iterator[Request]:
        """Yield the candidate's columns, the selection's cuts and the blinding."""
        for name in list_candidate_columns(source):
            yield Request("the selection", compiler.compile_column(name))
        for purpose, branches in self.selection.stored_branches.items():
            yield from (Request(purpose, compiler.compile_column(name)) for name in branches)
        for label, cut in self.model.get_selection_cuts(source).items():
            is_expression = cut.window is None and label in map(" ".join, map(str.split, self.cuts.expressions))
            purpose = "cuts.windows" if cut.window else "cuts.expressions" if is_expression else "the cuts section"
            if isinstance(self.selection, DoubleBSelection) and label == self.selection.n2_cut_name:
                purpose = "selection.max_n2"
            yield Request(purpose, compile_cut(compiler, cut, purpose))
        for cut in self.blinding:
            yield Request("blinding", compile_cut(compiler, cut, "blinding"))

    def list_requests(self, compiler: Compiler, source: CandidateSource) -> list[Request]:
        """Return all that is evaluated on the shards of `source`, with the inputs of the opaque columns among it."""
        requests = list(self._iter_selection_requests(compiler, source))
        for name, factor in self.weights.items():
            key = f"the weight {name}"
            requests += [Request(key, values) for values in compile_factor_inputs(compiler, factor, key)]
        texts = {name: "the systematics section" for member in self.members.values() for name in member.list_columns()}
        for text, purpose in (texts | dict(self.columns) | dict.fromkeys(self.calibrated_masses, "fit.mass")).items():
            requests.append(Request(purpose, compiler.compile_numbers(text, purpose)))
        expanded_names: set[str] = set()
        for request in requests:  # the list grows by the inputs of each opaque column
            for name in compiler.program.list_parameters([request.values.node], "column"):
                if name not in expanded_names:
                    expanded_names.add(name)
                    requests += self.list_opaque_inputs(compiler, name, request.purpose)
        return requests

    def list_opaque_inputs(self, compiler: Compiler, name: str, purpose: str) -> list[Request]:
        if name in self.networks:
            columns = self.networks[name].list_input_columns(self.selection.input_shapes)
            key = f"the network {name}"
            return [Request(key, compiler.compile_column(column, key)) for column in columns]
        if name in self.calibrated_masses and name not in self.functions:
            return [Request(purpose, self.compile_uncalibrated_mass(compiler, name))]
        return []

    def compile_uncalibrated_mass(self, compiler: Compiler, name: str) -> Numbers:
        """Return the expression behind one of `calibrated_masses`, whose name stands for the calibrated column."""
        is_defined = name in self.definitions.columns
        value = compiler.compile_definition(name) if is_defined else compiler.compile_text(name, Context())
        return compiler.builder.to_numbers(value)

    @cached_property
    def used_columns(self) -> list[str]:
        """The external columns that are evaluated: measured, opaque and derived ones."""
        compiler = self.model.get_compiler()
        requests = self.list_requests(compiler, self.model.default_source)
        return compiler.program.list_parameters([request.values.node for request in requests], "column")

    def list_optional_columns(self, source: CandidateSource) -> list[str]:
        """Return the `OPTIONAL_COLUMNS` that must be measured on the candidates from `source`."""
        compiler = self.model.get_compiler(source)
        nodes = [request.values.node for request in self.list_requests(compiler, source)]
        names = set(compiler.program.list_parameters(nodes, "column")) - self.definitions.names
        return [name for name in OPTIONAL_COLUMNS if name in names and name not in self.model.opaque_columns]

    @cached_property
    def correction_input_columns(self) -> list[str]:
        """The user's functions that are inputs of the objects' corrections."""
        if not self.functions:
            return []
        compiler = self.model.get_compiler()
        corrections = self.model.corrections
        nodes = [
            compiler.compile_for_collection(text, base).node
            for text, base in corrections.list_inputs(corrections.changed_branches, ()).expressions
        ]
        return [name for name in compiler.program.list_parameters(nodes, "column") if name in self.functions]

    def list_possible_branches(self) -> list[str]:
        """Return the branches that the shards of some file would keep. Equal lists are served by the same shards."""
        compiler = self.model.get_compiler()
        corrections = self.model.corrections
        requests = self.list_requests(compiler, self.model.default_source)
        names = compiler.program.list_branches([node for request in requests for node in request.values.nodes])
        inputs = corrections.list_inputs(
            [*names, *(corrections.changed_branches if self.functions else ())], ["Jet_pt"]
        )
        nodes = [compiler.compile_for_collection(*entry).node for entry in inputs.expressions]
        return sorted(
            {*names, *inputs.required_branches, *inputs.optional_branches, *compiler.program.list_branches(nodes)}
        )

    @property
    def used_opaque_columns(self) -> list[str]:
        return [name for name in self.model.opaque_columns if name in self.used_columns]

    @property
    def used_networks(self) -> list[str]:
        return [name for name in self.networks if name in self.used_columns]

    @property
    def used_functions(self) -> list[str]:
        return sorted({*self.used_columns, *self.correction_input_columns} & set(self.functions))

    @property
    def user_functions(self) -> dict[str, Callable[..., Any]]:
        """The user's columns that are computed and the custom cuts, by the names of their columns."""
        columns = {name: self.functions[name] for name in self.used_functions}
        return {**columns, **{CUSTOM_CUT_PREFIX + name: cut for name, cut in self.custom_cuts.items()}}

    def list_result_columns(self, source: CandidateSource) -> list[str]:
        """Return the expressions whose nominal values a shard holds for its readers. No histogram reads those."""
        compiler = self.model.get_compiler(source)
        names = [*list_candidate_columns(source)]
        names += [name for branches in self.selection.stored_branches.values() for name in branches]
        if self.model.corrections.may_narrow_mass:
            names.append(MASS_OFFSET)
        for text, purpose in (dict.fromkeys(self.cuts.windows, "") | dict(self.columns)).items():
            is_plain = text not in self.definitions.names and (text.isidentifier() or INDEXED.fullmatch(text))
            if is_plain or is_score(text) or purpose in TRAINING_PURPOSES or text in self.blinded_columns:
                values = compiler.compile_numbers(text)
                externals = compiler.program.list_parameters([values.node], "column")
                if not (values.scope or text in externals or set(externals) & set(self.definitions.external_columns)):
                    names.append(text)
        return list(dict.fromkeys(names))

    @property
    def keeps_constituents(self) -> bool:
        return bool(self.networks) or CONSTITUENTS in self.used_columns

    @cached_property
    def nominal(self) -> Self:
        """The plan with only what determines the selected candidates and their weights, as a training sees them."""
        weights = {name: weight for name, weight in self.weights.items() if weight.is_stored and not weight.only_varies}
        user_names = {*self.definitions.names, *self.functions}
        columns = {
            name: purpose
            for name, purpose in self.columns.items()
            if (purpose in TRAINING_PURPOSES or name in self.blinded_columns)
            and (name in user_names or not name.isidentifier())
        }
        return replace(
            self,
            weights=weights,
            shifts={},
            replacements={},
            unclustered_names=(),
            members={},
            columns=columns,
            triggers=(),
            tensors=None,
        )

    @property
    def files(self) -> list[str]:
        """The paths of the corrections, the certified list and the networks."""
        paths = [*self.model.files, self.data_settings.certified if self.data_settings else None]
        paths += [str(path) for name in self.used_networks for path in self.networks[name].files]
        return list(dict.fromkeys(filter(None, paths)))

    @property
    def first_candidate(self) -> str:
        return next(iter(self.definitions.candidates), CANDIDATE)
