"""The branches that a selection plan needs from an input file, and the check of a file for those."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

from higgsjet.analysis.corrections import generated_mass
from higgsjet.analysis.features.jetclass import CONSTITUENTS, JETCLASS_BRANCHES
from higgsjet.analysis.features.raw_constituents import JET_AXIS, RAW_SHAPES
from higgsjet.analysis.features.scale_free import TRACK_SHAPES
from higgsjet.analysis.features.tensors import FULL_EVENT_TENSORS
from higgsjet.analysis.jets import stored, truth
from higgsjet.analysis.kinematics import IMPACT_PARAMETERS
from higgsjet.analysis.substructure.measure import OPTIONAL_COLUMNS
from higgsjet.errors import UserError
from higgsjet.processors.columns import builtins
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.columns.missing_pt import list_missing_pt_branches
from higgsjet.processors.columns.names import MEASURED
from higgsjet.processors.corrections.object_corrections import MASS_OFFSET_FIELD, MEASURED_JETS
from higgsjet.processors.event_model import compile_cut
from higgsjet.processors.expressions.compiler import Compiler
from higgsjet.processors.expressions.nanoaod_names import is_simulation_only
from higgsjet.processors.expressions.program import Node
from higgsjet.processors.expressions.syntax import describe_position
from higgsjet.processors.io.chunks import ChunkSpec, split_into_chunks
from higgsjet.processors.io.metadata import MIN_BRANCH_NAME_SIMILARITY, InputFile
from higgsjet.processors.io.normalisation import SKIM_RESCALE_BRANCH
from higgsjet.processors.layouts.base import (
    IDENTITY_BRANCHES,
    STORED_JET_BRANCHES,
    STORED_SUBSTRUCTURE_BRANCHES,
    TRUTH_BRANCHES,
    WEIGHT_BRANCHES,
)
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.settings import suggest_name

OPTIONAL_STORED_COLUMNS = ("n2", "tau1", "tau2")
MEASURED_JET_FIELDS = {"pt": "pt", "eta": "eta", "phi": "phi", "mass": "mass", "msoftdrop": "msd", "n2b1": "n2"}
"""The measured column behind each field of the collection `MEASURED_JETS`."""
TRUTH_PARTICLE_BRANCHES = {name.replace("GenPart", builtins.TRUTH_PARTICLES): name for name in truth.BRANCHES}
COMPUTED_BRANCHES = frozenset(f"{base}_{MASS_OFFSET_FIELD}" for base in ("FatJet", MEASURED_JETS))
RANKING_EXPRESSION = f"{builtins.RANKED_JETS}[0].pt"
MIN_FIELD_SIMILARITY = 0.65
COFFEA_PROPERTIES = {"isTight": "jetId & 2 != 0", "isTightLeptonVeto": "jetId & 4 != 0", "isLoose": "jetId & 1 != 0"}
"""The expressions for properties that coffea's NanoEvents add to a jet."""
CORRECTIONS_PURPOSE = "the corrections section"


@dataclass(frozen=True)
class BranchLists:
    """The branches of one kind of file, in three groups."""

    scanned: tuple[str, ...]
    """Those that are read for all events."""
    deferred: tuple[str, ...]
    """Those that are read only for the events that pass the preselection."""
    stored: tuple[str, ...]
    """Those that a shard keeps, including any that the selection adds."""


class FileRequirements:
    """What `plan` needs from `file`, and from any file with the same branches."""

    def __init__(self, plan: SelectionPlan, file: InputFile) -> None:
        self.plan = plan
        self.file = file
        self.source = plan.get_source(file.branches)
        self.layout = plan.get_layout(file.branches)
        self.compiler = plan.model.get_compiler(self.source)
        self.added_branches = set(TRUTH_PARTICLE_BRANCHES) if file.branches.issuperset(truth.BRANCHES) else set()
        if self.source != CandidateSource.STORED:
            self.added_branches.update(f"{MEASURED_JETS}_{name}" for name in (*MEASURED_JET_FIELDS, "rawFactor"))
            self.added_branches.update(stored.PREFIX + name for name in (builtins.IS_CANDIDATE, builtins.IS_MEASURABLE))
        self.available = file.branches | self.added_branches

    def _list_expression_nodes(self, compiler: Compiler) -> dict[str, list[Node]]:
        """Return the nodes that are evaluated on a shard's rows, by purpose."""
        nodes: dict[str, list[Node]] = {}
        for purpose, values in self.plan.list_requests(compiler, self.source):
            if not (self.file.generated and purpose == "the cuts section" and self.plan.cuts.vetoes):
                nodes.setdefault(purpose, []).extend(values.nodes)
        if self.source == CandidateSource.RECLUSTERED:
            ranking = f"{self.plan.first_candidate}.pt" if self.plan.definitions.candidates else RANKING_EXPRESSION
            nodes["the selection"].append(compiler.compile_column(ranking).node)
        return nodes

    def _list_event_nodes(self, compiler: Compiler) -> dict[str, list[Node]]:
        """Return the nodes that are evaluated on all events of a chunk, by purpose."""
        plan = self.plan
        cuts = () if self.file.generated else plan.model.event_cuts.values()
        texts = [name for member in plan.members.values() if member.preserve_rate for name in member.list_columns()]
        if truth.HIGGS_PT in plan.columns and not plan.is_data:
            texts.append(truth.HIGGS_PT)
        return {
            "the cuts section": [compile_cut(compiler, cut).node for cut in cuts],
            "the sums of weights": [compiler.compile_column(text).node for text in texts],
        }

    def _list_branches(self, nodes: Mapping[str, Sequence[Node]]) -> dict[str, list[str]]:
        program = self.compiler.program
        return {purpose: program.list_branches(roots, self.available) for purpose, roots in nodes.items()}

    @cached_property
    def _row_branches(self) -> tuple[dict[str, list[str]], list[str]]:
        """The branches that the expressions and corrections require, by purpose, and those that they can use."""
        compiler = self.compiler
        corrections = self.plan.model.corrections
        required = self._list_branches(self._list_expression_nodes(compiler))
        read_branches = [name for names in required.values() for name in names]
        function_branches = []
        if self.plan.user_functions:  # a function can read any branch
            function_branches = sorted(corrections.changed_branches & self.file.branches)
            if self.source == CandidateSource.CLUSTERED:
                function_branches = [name for name in function_branches if not name.startswith(stored.PREFIX)]
        inputs = corrections.list_inputs([*read_branches, *function_branches], self.available)
        nodes = [compiler.compile_for_collection(text, base).node for text, base in inputs.expressions]
        # Generator-level events have no unclustered energy.
        names = [name for name in inputs.required_branches if not (self.file.generated and "Unclust" in name)]
        required[CORRECTIONS_PURPOSE] = [*names, *compiler.program.list_branches(nodes, self.available)]
        reads_jet_features = self.plan.networks or JET_AXIS in (self.plan.tensors or ())
        network_branches = JETCLASS_BRANCHES.values() if reads_jet_features and not self.plan.smearing else ()
        return required, [*inputs.optional_branches, *function_branches, *network_branches]

    def _to_file_branches(self, names: Iterable[str]) -> list[str]:
        """Return the file's branches behind `names`, which can be ones that the selection adds."""
        file_names: list[str] = []
        for name in names:
            if name in TRUTH_PARTICLE_BRANCHES:
                file_names.extend(truth.BRANCHES)
            elif name not in self.added_branches and name not in COMPUTED_BRANCHES:
                file_names.append(name.replace(f"{MEASURED_JETS}_", stored.PREFIX))
        return [name for name in file_names if not (self.plan.is_data and is_simulation_only(name))]

    @cached_property
    def required_branches(self) -> dict[str, list[str]]:
        """The branches that the file must have, by the purpose that an error message names."""
        plan = self.plan
        required = {
            "the selection": self.layout.list_particle_id_branches(self.file.branches, not plan.selection.is_one_jet),
            "selection.particles: false": self.layout.list_required_branches(),
            "the jets' calibration": list(STORED_JET_BRANCHES) if self.source != CandidateSource.CLUSTERED else [],
            "the b-tag, without selection.b_tag.branch,": list(TRUTH_BRANCHES) if plan.selection.uses_truth else [],
            "its labels": list(plan.labels),
            **plan.selection.stored_branches,
        }
        for branches in self._list_branches(self._list_event_nodes(self.compiler)), self._row_branches[0]:
            for purpose, names in branches.items():
                required[purpose] = [*required.get(purpose, ()), *self._to_file_branches(names)]
        return required

    def _list_measurement_branches(self) -> list[str]:
        """Return the optional branches that the clustering and the taggers' inputs read."""
        plan = self.plan
        names = self.layout.list_event_branches(self.file.is_full_event)
        if plan.tensors is not None and not plan.networks and plan.tensors.isdisjoint(TRACK_SHAPES | RAW_SHAPES):
            names = [name for name in names if name.rpartition("_")[2] not in IMPACT_PARAMETERS]
        if self.source == CandidateSource.RECLUSTERED:
            names += STORED_SUBSTRUCTURE_BRANCHES
        return [*names, *(name for names in self.required_branches.values() for name in names)]

    @cached_property
    def branch_lists(self) -> BranchLists:
        plan = self.plan
        required, optional = self._row_branches
        stored_names = self.available & {*optional, *(name for names in required.values() for name in names)}
        row_names = self.file.branches & {*stored_names, *self._to_file_branches(stored_names)}
        event_branches = self._list_branches(self._list_event_nodes(self.compiler)).values()
        scanned = {*IDENTITY_BRANCHES, *plan.labels, *plan.cuts.triggers, *plan.region_triggers}
        scanned.update(self._to_file_branches(name for names in event_branches for name in names))
        scanned.update(() if plan.is_data else (*WEIGHT_BRANCHES, SKIM_RESCALE_BRANCH))
        scanned.update((f"{plan.model.skim_collection}_pt", *list_missing_pt_branches(self.file)))
        if self.source != CandidateSource.STORED:
            scanned.update(self._list_measurement_branches())
        if self.source != CandidateSource.STORED or self.file.generated:
            scanned.update(row_names)
        scanned &= self.file.branches
        return BranchLists(*(tuple(sorted(names)) for names in (scanned, row_names - scanned, stored_names)))

    def has_column(self, column: str) -> bool:
        """Return whether the candidates have `column`, a column of the selection or an input of a tagger."""
        if column in OPTIONAL_COLUMNS and column in self.plan.list_optional_columns(self.source):
            return self.layout.has_particles
        if column not in (*MEASURED, *self.plan.selection.input_shapes, CONSTITUENTS):
            return True
        if not self.layout.has_particles:
            return column in (*stored.COLUMNS, "rho")
        if column in TRACK_SHAPES:
            return self.layout.has_impact_parameters(self.file.branches)
        return self.file.is_full_event or column not in FULL_EVENT_TENSORS

    def _check_particles(self, taggers: Mapping[str, Iterable[str]]) -> None:
        file = self.file
        selection = self.plan.selection
        has_particles = self.layout.has_particles
        contents = f"{file.path} holds {'only the particles in jets' if has_particles else 'no particles'}"
        if not selection.reads_particles:
            contents = f"with selection.particles false, {file.path} gives no particles"
        if file.classes is not None and (selection.uses_truth or not selection.is_one_jet):
            raise UserError(f"{file.path} holds single jets with no B hadrons: it needs double-b with a b_tag of null")
        if not (has_particles and file.is_full_event) and file.classes is None and not selection.takes_stored_jets:
            raise UserError(f"{contents}, so it only fits a double-b selection with a radius of {stored.RADIUS}")
        if not has_particles and selection.particle_requirement:
            raise UserError(contents + selection.particle_requirement)
        columns_by_purpose = {f"the tagger {name}": list(columns) for name, columns in taggers.items()}
        for purpose, nodes in self._list_expression_nodes(self.compiler).items():
            columns = self.compiler.program.list_parameters(nodes, "column")
            columns_by_purpose[purpose] = [*columns_by_purpose.get(purpose, ()), *columns]
        for name in self.plan.used_networks:
            if self.plan.networks[name].uses_tracks(selection.input_shapes):
                columns_by_purpose.setdefault(f"the network {name}", []).extend(TRACK_SHAPES)
        for purpose, names in columns_by_purpose.items():
            for name in names:
                if self.has_column(name):
                    continue
                if has_particles and name in TRACK_SHAPES:
                    raise UserError(f"{file.path} has no impact parameters (d0, dz and their errors) for {purpose}")
                raise UserError(f"{contents}, so it has no {name.replace('_', ' ')} for {purpose}")

    def _check_stored_substructure(self, taggers: Mapping[str, Iterable[str]]) -> None:
        """Raise `UserError` if a setting uses N2 or a τ that the file does not store. Otherwise they are NaN."""
        compiler = self.compiler
        program = compiler.program
        column_nodes = [compiler.compile_column(name).node for name in OPTIONAL_STORED_COLUMNS]
        nodes_by_purpose = self._list_expression_nodes(compiler)
        nodes_by_purpose["the selection"] = [*set(nodes_by_purpose["the selection"]).difference(column_nodes)]
        for name, columns in taggers.items():
            stored_columns = filter(OPTIONAL_STORED_COLUMNS.__contains__, columns)
            nodes_by_purpose[f"the tagger {name}"] = [compiler.compile_column(text).node for text in stored_columns]
        for purpose, roots in nodes_by_purpose.items():
            for node in set(column_nodes).intersection(program.iter_nodes(roots, self.available)):
                (branch, *_) = program.list_parameters([node], "if_branch")
                if branch not in self.available:
                    raise UserError(f"{self.file.path} has no branch {branch}, which {purpose} needs")

    def _locate_branch(self, branch: str, purpose: str) -> str:
        """Return the setting that needs `branch`, with the position in its expression unless that is one name."""
        compiler = Compiler(self.compiler.definitions)  # which has compiled nothing without its setting's key
        for node in compiler.program.iter_nodes(self._list_expression_nodes(compiler).get(purpose, ()), self.available):
            if compiler.program.get_branch(node, self.available) == branch and node in compiler.origins:
                key, text, position = compiler.origins[node]
                return key if text == branch else f"{key}, {describe_position(text, position)},"
        return purpose

    def _describe_missing_branch(self, branch: str, purpose: str) -> str:
        """Return the error message, with the nearest field of the branch's collection, or else the nearest name."""
        definitions = self.plan.definitions
        prefix, _, field = branch.partition("_")
        fields = [name.removeprefix(f"{prefix}_") for name in self.file.branches if name.startswith(f"{prefix}_")]
        added_fields = [name for objects in definitions.objects.values() for name in objects.columns]
        nearest_fields = get_close_matches(field, [*fields, *added_fields], n=1, cutoff=MIN_FIELD_SIMILARITY)
        if field in COFFEA_PROPERTIES:
            hint = f"; for coffea's {field}, write {COFFEA_PROPERTIES[field]}"
        elif fields and nearest_fields:
            nearest_name = nearest_fields[0] if nearest_fields[0] in added_fields else f"{prefix}_{nearest_fields[0]}"
            hint = f"; did you mean '{nearest_name}'?"
        else:
            names = [*sorted(self.file.branches), *MEASURED, *self.plan.functions, *sorted(definitions.names)]
            hint = suggest_name(branch, names, MIN_BRANCH_NAME_SIMILARITY)
        return f"{self.file.path} has no branch {branch}, which {self._locate_branch(branch, purpose)} needs{hint}"

    def check_file(self, taggers: Mapping[str, Iterable[str]] = {}) -> None:
        """Raise `UserError` unless the file has all that the plan needs, and the input columns of each of `taggers`."""
        file = self.file
        plan = self.plan
        self._check_particles(taggers)
        if self.source == CandidateSource.STORED:
            self._check_stored_substructure(taggers)
        for purpose, names in self.required_branches.items():
            for name in names:
                if name not in file.branches:
                    raise UserError(self._describe_missing_branch(name, purpose))
            if self.source == CandidateSource.CLUSTERED and any(name.startswith(stored.PREFIX) for name in names):
                raise UserError(f"{purpose} reads FatJet, which only goes with a double-b selection of radius 0.8")
        jets = plan.corrections.jets
        if plan.model.corrections.may_narrow_mass and jets and isinstance(jets.mass_resolution_factor, tuple):
            generated_mass.require_branches(file.branches, file.path)
        for triggers in filter(None, (plan.cuts.triggers, *plan.triggers)):
            if not file.generated and file.branches.isdisjoint(triggers):
                raise UserError(f"{file.path} has none of the triggers, such as {triggers[0]}")


def get_requirements(plan: SelectionPlan, file: InputFile) -> FileRequirements:
    """Return what `plan` needs from `file`. The files of a data set share one result, which names the first."""
    results = plan.file_requirements
    key = file.branches, file.generated, file.is_full_event, file.classes is None
    if key not in results:
        results[key] = FileRequirements(plan, file)
    requirements: FileRequirements = results[key]
    return requirements


def plan_chunks(
    plan: SelectionPlan, sample: str, file: InputFile, chunk_size: int | None, keep_empty_files: bool = False
) -> list[ChunkSpec]:
    """Return the chunks of `file` as `split_into_chunks` does, each with the branches that `plan` reads."""
    lists = get_requirements(plan, file).branch_lists
    chunks = split_into_chunks(sample, [file], chunk_size, lambda _: lists.scanned, keep_empty_files)
    prefix = plan.file_parts.get_shard_prefix(file.path)
    return [
        replace(
            chunk, shard_name=prefix + chunk.shard_name, deferred_branches=lists.deferred, stored_branches=lists.stored
        )
        for chunk in chunks
    ]


def check_requirements(
    plan: SelectionPlan, files: Iterable[InputFile], taggers: Mapping[str, Iterable[str]] = {}
) -> None:
    """Raise `UserError` for the first of `files` that lacks what `plan` or one of `taggers` needs."""
    for requirements in dict.fromkeys(get_requirements(plan, file) for file in files if file.entries):
        requirements.check_file(taggers)


def describe_missing_triggers(plan: SelectionPlan, files: Sequence[InputFile], files_label: str) -> list[str]:
    """Return a note for each trigger that some detector-level `files` lack. The notes call them `files_label`."""
    detector_files = [file for file in files if file.entries and not file.generated]
    notes = []
    for trigger in dict.fromkeys((*plan.cuts.triggers, *plan.region_triggers)):
        count = sum(trigger not in file.branches for file in detector_files)
        if count:
            notes.append(
                f"{count} of the {len(detector_files)} {files_label} lack {trigger}, which is left out of their OR"
            )
    return notes
