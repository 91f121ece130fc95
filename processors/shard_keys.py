"""The hashes of a selection plan by which its shards are reused."""

from collections.abc import Iterable

from higgsjet.analysis.jets import truth
from higgsjet.fingerprint import compute_checksum, compute_digest
from higgsjet.processors.columns.builtins import CandidateSource, Cut, list_candidate_columns
from higgsjet.processors.corrections.event_weights import compile_factor_inputs
from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.event_model import compile_cut
from higgsjet.processors.expressions.values import Numbers
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.user_code import compute_fingerprint


class ShardHasher:
    """Hashes what `plan` does to the files whose candidates come from `source`. Names and spacing don't count."""

    def __init__(self, plan: SelectionPlan, source: CandidateSource) -> None:
        self.plan = plan
        self.source = source
        self.compiler = plan.model.get_compiler(source)

    def _describe_values(self, values: Iterable[Numbers]) -> object:
        """Return what determines `values`: their instructions, and the content of the files that they look up."""
        nodes = [entry.node for entry in values]
        lookups = self.compiler.program.list_parameters(nodes, "lookup")
        return [*map(self.compiler.program.get_digest, nodes)], [compute_checksum(path) for path, *_ in lookups]

    def _describe_cuts(self, cuts: Iterable[Cut]) -> object:
        return self._describe_values([compile_cut(self.compiler, cut) for cut in cuts])

    def _describe_corrections(self, corrections: ObjectCorrections) -> object:
        expressions = corrections.list_inputs(corrections.changed_branches, ()).expressions
        values = [self.compiler.compile_for_collection(text, base) for text, base in expressions]
        settings = corrections.settings.model_copy(update={"lookups": {}})
        return (
            [settings, dict(corrections.shifts), dict(corrections.replacements), corrections.unclustered_names],
            corrections.fitted_mass_branches,
            self._describe_values(values),
            [compute_checksum(path) for path in corrections.files],
        )

    def _describe_candidates(self) -> object:
        """Return what determines the candidates and their cuts, apart from the regions' pT threshold."""
        threshold_cuts = self.plan.model.get_threshold_cuts()
        cuts = {
            label: cut
            for label, cut in self.plan.model.get_selection_cuts(self.source).items()
            if label not in threshold_cuts
        }
        columns = [self.compiler.compile_column(name) for name in list_candidate_columns(self.source)]
        return list(cuts), self._describe_cuts(cuts.values()), self._describe_values(columns)

    def _describe_opaque_columns(self) -> object:
        names = self.plan.used_opaque_columns
        inputs = [request.values for name in names for request in self.plan.list_opaque_inputs(self.compiler, name, "")]
        return (
            names,
            self.plan.calibrated_masses,
            {name: compute_fingerprint(function) for name, function in self.plan.user_functions.items()},
            dict(self.plan.metadata) if self.plan.used_functions else None,
            [self.plan.networks[name] for name in self.plan.used_networks],
            [compute_checksum(path) for name in self.plan.used_networks for path in self.plan.networks[name].files],
            self._describe_values(inputs),
        )

    def compute_skim_key(self) -> str:
        """Return a hash of all that can't be computed again from a shard, but its branches, tensors and threshold.

        Opaque columns and the removal of blinded data make a shard depend on the candidates and their corrections.
        """
        model = self.plan.model
        certified = self.plan.data_settings and self.plan.data_settings.certified
        parts: list[object] = [
            [
                self.source,
                self.plan.is_data,
                self.plan.labels,
                self.plan.cuts.triggers,
                self.plan.region_triggers,
                self.plan.smears_missing_pt,
            ],
            [model.skim_collection, list(model.event_cuts), self._describe_cuts(model.event_cuts.values())],
            compute_checksum(certified) if certified else None,
            {name: member for name, member in self.plan.members.items() if member.preserve_rate},
            truth.HIGGS_PT in self.plan.columns,
        ]
        if self.source != CandidateSource.STORED:
            parts.append(self.plan.list_optional_columns(self.source))
            parts.append([self.plan.loosest_selection, self.plan.smearing, self.plan.keeps_constituents])
        is_opaque = bool(self.plan.used_opaque_columns or self.plan.correction_input_columns)
        if is_opaque or self.plan.blinding:
            parts += [self._describe_candidates(), self._describe_opaque_columns()]
        if is_opaque or self.plan.blinding or self.source == CandidateSource.RECLUSTERED:
            parts.append(self._describe_corrections(model.corrections))
        if self.source == CandidateSource.RECLUSTERED and self.plan.definitions.candidates:
            parts.append(self._describe_values([self.compiler.compile_column(f"{self.plan.first_candidate}.pt")]))
        parts.append(self._describe_cuts(self.plan.blinding))
        for region, blinding in self.plan.exempt_regions:
            parts.append([region.triggers, *(self._describe_cuts(cuts) for cuts in (region.list_cuts(), blinding))])
        return compute_digest(parts)

    def compute_result_key(self) -> str:
        """Return a hash of all that turns a skim into a shard's nominal columns, weights and cutflow."""
        names = self.plan.list_result_columns(self.source)
        nominal = self.plan.nominal
        factors = [compile_factor_inputs(self.compiler, factor)[0] for factor in nominal.weights.values()]
        return compute_digest(
            self._describe_candidates(),
            self.plan.region_min_pt,
            [dict(self.plan.file_parts.indices), self.plan.file_parts.part_count],
            self._describe_corrections(nominal.model.corrections),
            self._describe_values(factors),
            [(factor.per, factor.name) for factor in nominal.weights.values()],
            self._describe_values([Numbers(factor.scope.node) for factor in factors if factor.scope]),
            bool(self.plan.weights),
            names,
            self._describe_values(map(self.compiler.compile_column, names)),
        )
