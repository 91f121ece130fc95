"""What a config's settings mean for each era, process, region, sample and tagger."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import inf, nextafter
from operator import attrgetter
from typing import NamedTuple

from higgsjet.analysis.features.point_sets import JET_SHAPES
from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.analysis.jets.truth import HIGGS_PT, TRUE_MASS_COLUMNS
from higgsjet.analysis.selections.cuts import CUTS, CutSettings
from higgsjet.analysis.selections.double_b import DoubleBPreselection
from higgsjet.analysis.selections.kinds import Preselection
from higgsjet.analysis.substructure.measure import SIGNAL_SIGNS
from higgsjet.config.analysis_sections import Era, ProcessConfig, RegionConfig
from higgsjet.config.fields import ConfigFields
from higgsjet.config.histogram_section import DEFAULT_HISTOGRAMS, HistogramConfig
from higgsjet.config.named_networks import resolve_file_parts, resolve_named_networks
from higgsjet.config.object_model import find_region_min_pt, resolve_region
from higgsjet.config.plan_cache import get_cached_plan
from higgsjet.config.region_overlap import are_disjoint
from higgsjet.config.robustness import AlternativeSamples
from higgsjet.config.systematics_section import SystematicSource
from higgsjet.models.settings import Fold
from higgsjet.models.taggers import TAGGERS, Network, Observable, list_stored_tensors
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.columns.names import get_canonical_name
from higgsjet.processors.columns.user_functions import Function, load_functions
from higgsjet.processors.corrections.envelope_members import EnvelopeMember
from higgsjet.processors.corrections.settings import Corrections, Factor, JetShift
from higgsjet.processors.event_model import EventModel
from higgsjet.processors.expressions.settings import Definitions
from higgsjet.processors.layouts.base import LABEL_PREFIX
from higgsjet.processors.regions import RegionSelection
from higgsjet.processors.selection_plan import TRAINING_PURPOSES, SelectionPlan
from higgsjet.report.catalogue import FIGURES
from higgsjet.settings import Range
from higgsjet.simulation.settings import SimulationSettings

DEFAULT_ERA = "all"
"""The name of the only era of a config without `eras`."""
DEFAULT_REGION = "inclusive"
"""The name of the only region of a config without `regions`."""

SOFT_DROP_MASS_SUFFIXES = ("msd", "msoftdrop")
MAX_JET_MASS = 1e5
"""It stands for the open end of a window, in GeV, since JSON has no infinity."""


class EraConditions(NamedTuple):
    """An era's settings, with the top level's as defaults."""

    luminosity: float
    cuts: CutSettings
    collisions: DataSettings
    corrections: Corrections


class UncheckedConfig(ConfigFields):
    """The fields and the values derived from them. `Config` adds the checks that span several sections."""

    # Eras

    @property
    def era_names(self) -> list[str]:
        return list(self.eras) or [DEFAULT_ERA]

    def get_era_conditions(self, name: str) -> EraConditions:
        """Return the top-level settings with the overrides of the era `name`."""
        era = self.eras.get(name, Era())
        return EraConditions(
            luminosity=era.luminosity or self.luminosity,
            cuts=self.cuts.apply_overrides(era.cuts),
            collisions=self.collisions.apply_overrides(era.collisions),
            corrections=self.corrections.apply_overrides(era.corrections),
        )

    @property
    def total_luminosity(self) -> float:
        """The summed luminosity of the eras that have samples, in fb⁻¹."""
        used_eras = dict.fromkeys(map(self.get_era, self.samples))
        return sum(self.get_era_conditions(era).luminosity for era in used_eras)

    # Processes and samples

    @property
    def all_processes(self) -> dict[str, ProcessConfig]:
        """The entries of `processes` and the samples that have a role, except for training and variation."""
        implicit = {name: ProcessConfig(role=sample.role) for name, sample in self.samples.items() if sample.role}
        processes = self.processes | implicit
        return {name: process for name, process in processes.items() if process.role not in ("training", "variation")}

    @property
    def roles(self) -> dict[str, str]:
        """The role of every process and subprocess."""
        roles: dict[str, str] = {}
        for name, process in self.all_processes.items():
            roles |= dict.fromkeys((name, *process.split), process.role)
        return roles

    def list_processes(self, *roles: str) -> list[str]:
        """Return the names of the processes and subprocesses that have one of `roles`, in the config's order."""
        return [name for name, role in self.roles.items() if role in roles]

    @property
    def data_processes(self) -> list[str]:
        return self.list_processes("data")

    def get_era(self, sample: str) -> str:
        return self.samples[sample].era or self.era_names[0]

    def get_process(self, sample: str) -> str:
        """Return the process of `sample` or, for the role variation, of the first sample that it replaces."""
        if self.get_role(sample) == "variation":
            for systematic in self.systematics.values():
                for nominal_sample, variation_samples in (systematic.samples or {}).items():
                    if sample in variation_samples and nominal_sample in self.samples:
                        return self.samples[nominal_sample].process or nominal_sample
        return self.samples[sample].process or sample

    def get_role(self, sample: str) -> str:
        return self.samples[sample].role or self.processes[self.samples[sample].process or sample].role

    def list_samples(self, *roles: str) -> list[str]:
        """Return the names of the samples that have one of `roles`, in the config's order."""
        return [name for name in self.samples if self.get_role(name) in roles]

    @property
    def binned_signals(self) -> list[str]:
        """The samples whose cross-section the search measures in bins of the Higgs pT."""
        if not (self.search and self.search.cross_sections):
            return []
        processes = self.search.cross_sections.processes
        signals = self.list_samples("signal")
        return [sample for sample in signals if processes is None or self.get_process(sample) in processes]

    @property
    def alternative_samples(self) -> dict[str, AlternativeSamples]:
        """The entries of `robustness.others`. There are none without a `robustness` section."""
        return self.robustness.others if self.robustness else {}

    # Regions and histograms

    @property
    def all_regions(self) -> dict[str, RegionConfig]:
        """The entries of `regions`, or else the default region."""
        return self.regions or {DEFAULT_REGION: RegionConfig()}

    def list_regions(self, *roles: str) -> tuple[str, ...]:
        """Return the names of the regions that have one of `roles`, in the config's order."""
        return tuple(name for name, region in self.all_regions.items() if region.role in roles)

    @property
    def fitted_regions(self) -> tuple[str, ...]:
        """The signal regions and then the control regions. An event is fitted in the first that contains it."""
        return self.list_regions("signal") + self.list_regions("control")

    @property
    def has_fit(self) -> bool:
        """Whether the run has the mass fit, which needs a signal, a background and a signal region.

        Beside a template fit or a calibration it runs only if another feature needs it.
        """
        if (self.template_fit or self.calibration) and not (self.taggers or self.eft or self.search):
            return False
        return bool(self.list_samples("signal") and self.list_samples("background") and self.list_regions("signal"))

    @property
    def can_search_data(self) -> bool:
        """Whether there are a search, a signal, data and a signal region. The search then needs no simulated QCD."""
        has_samples = self.list_samples("signal") and self.list_samples("data")
        return bool(self.search and has_samples and self.list_regions("signal"))

    def region_takes_sample(self, region: str, sample: str) -> bool:
        """Return whether `region` is filled from `sample`. Only data samples can be excluded."""
        data_processes = self.all_regions[region].data
        return self.get_role(sample) != "data" or data_processes is None or self.get_process(sample) in data_processes

    def list_evaluated_regions(self, sample: str) -> list[str]:
        """Return the regions that take `sample`, and the earlier fitted regions that can contain the same events."""
        regions = self.all_regions
        evaluated = {name for name in regions if self.region_takes_sample(name, sample)}
        if len(evaluated) < len(regions):
            evaluated |= {
                earlier
                for earlier, later in combinations(self.fitted_regions, 2)
                if later in evaluated and not are_disjoint(regions[earlier], regions[later])
            }
        return [name for name in regions if name in evaluated]

    def resolve_regions(self, sample: str) -> dict[str, RegionSelection]:
        """Return every region as it applies to `sample`."""
        era = self.get_era(sample)
        data_processes = self.data_processes
        evaluated_regions = self.list_evaluated_regions(sample)
        regions = {}
        for name, region in self.all_regions.items():
            selection = resolve_region(region, era)
            if self.collisions.unblind:
                selection = replace(selection, blinding=None)
            if name in evaluated_regions:
                data_sets = sum(
                    1 << data_processes.index(process)
                    for process in (data_processes if region.data is None else region.data)
                )
                regions[name] = replace(
                    selection, data_sets=data_sets, takes_sample=self.region_takes_sample(name, sample)
                )
            else:
                regions[name] = RegionSelection(triggers=(), takes_sample=False, blinding=selection.blinding)
        return regions

    @property
    def all_histograms(self) -> dict[str, HistogramConfig]:
        """The entries of `histograms`, or else the default histograms."""
        return self.histograms or DEFAULT_HISTOGRAMS

    # Taggers

    @property
    def process_roles(self) -> dict[str, str]:
        """The role of each process, without the subprocesses."""
        return {name: process.role for name, process in self.all_processes.items()}

    @property
    def all_taggers(self) -> dict[str, Network | Observable]:
        """The registered taggers, and the entries of `training.networks`."""
        return TAGGERS | resolve_named_networks(self.training, self.process_roles)

    def get_tagger(self, name: str) -> Network | Observable:
        """Return the registered tagger `name`, or else an observable that reads the column `name`."""
        is_builtin = name in SIGNAL_SIGNS and name not in (*self.functions, *self.onnx, *self.columns)
        return self.all_taggers.get(name) or Observable(name, SIGNAL_SIGNS[name] if is_builtin else 1)

    @property
    def networks(self) -> dict[str, Network]:
        """The taggers that the run trains."""
        all_taggers = self.all_taggers
        taggers = {name: all_taggers.get(name) for name in self.taggers}
        return {name: tagger for name, tagger in taggers.items() if isinstance(tagger, Network)}

    @property
    def mass_regressors(self) -> list[str]:
        """The networks that also regress the jet mass."""
        return [name for name, network in self.networks.items() if network.regresses_mass]

    @property
    def reweighted_networks(self) -> list[str]:
        """The networks that train on a reweighted signal: the samples with the role training, if there are any."""
        requested = self.training.reweighting.taggers
        return [name for name, network in self.networks.items() if network.regresses_mass or name in requested]

    def uses_truth(self, tagger: str) -> bool:
        """Return whether the inputs of `tagger` use the generator-level truth to identify the b subjets."""
        if not self.selection.uses_truth:
            return False
        if tagger in self.onnx:
            input_columns = self.onnx[tagger].list_input_columns(self.selection.input_shapes)
            return not set(JET_SHAPES).isdisjoint(input_columns)
        return tagger in self.networks and self.networks[tagger].uses_truth

    def list_folds(self, tagger: str) -> list[Fold]:
        """Return all folds if `k_fold` applies to `tagger`, and otherwise only the first."""
        is_cross_validated = self.k_fold if isinstance(self.k_fold, bool) else tagger in self.k_fold
        fold_count = self.training.parts if is_cross_validated else 1
        return [Fold(index, self.training.parts) for index in range(fold_count)]

    # Blinding

    @property
    def blinded_columns(self) -> tuple[str, ...]:
        """The mass columns by which data is blinded."""
        search_masses = [self.search.resolve_tagger(name).mass for name in self.taggers] if self.search else []
        return tuple(dict.fromkeys(map(get_canonical_name, ["msd", self.fit.mass, *search_masses])))

    @property
    def blinded_window(self) -> Range | None:
        """The mass range that is removed from the data, in GeV. It is None without data, or after unblinding."""
        return self.collisions.window if self.list_samples("data") and not self.collisions.unblind else None

    @property
    def widest_blinded_window(self) -> Range:
        """The range that spans `collisions.window` and the regions' windows in a soft-drop mass, in GeV.

        The commands `jets` and `score` blind by it, since they know no regions.
        """
        low, high = self.collisions.window
        for region in self.regions.values():
            for column, (region_low, region_high) in (region.blind or {}).items():
                if column.endswith(SOFT_DROP_MASS_SUFFIXES):
                    low = min(low, region_low or 0)
                    # A region's window includes its upper end, and `collisions.window` does not.
                    high = max(high, MAX_JET_MASS if region_high is None else nextafter(region_high, inf))
        return low, high

    @property
    def regression_blindings(self) -> dict[str, DataSettings]:
        """The blinding settings, by the name of each network whose regressed mass the data is blinded by."""
        if self.blinded_window and REGRESSED_MASS in self.blinded_columns:
            return dict.fromkeys(self.mass_regressors, self.collisions)
        return {}

    # Columns

    @property
    def functions(self) -> dict[str, Function]:
        """The user's column functions, from all entries of `python`."""
        return {name: function for source in self.python for name, function in load_functions(source).items()}

    @property
    def network_columns(self) -> list[str]:
        """The networks whose outputs regions, histograms or the blinding use."""
        columns = {column for _, _, names in self.iter_external_columns() for column in names}
        return [
            name
            for name, network in self.networks.items()
            if name in columns or (network.regresses_mass and REGRESSED_MASS in columns)
        ]

    @property
    def post_selection_columns(self) -> set[str]:
        """The columns that are computed from the shards, after the selection."""
        network_names = [name for name, tagger in TAGGERS.items() if isinstance(tagger, Network)]
        return {*self.decorrelated, *self.classifiers, REGRESSED_MASS, *network_names, *self.training.networks}

    def get_definitions(self, era: str) -> Definitions:
        """Return the names that expressions can use in `era`, apart from the built-in ones and the functions."""
        overrides = self.eras.get(era, Era())
        return Definitions(
            objects=self.objects | overrides.objects,
            candidates=self.candidates,
            columns=self.columns | overrides.columns,
            lookups=self.get_era_conditions(era).corrections.lookups,
            external_columns=tuple(sorted(self.post_selection_columns)),
        )

    def build_base_model(self, era: str) -> EventModel:
        """Return the model of `era` without corrections, by which expressions are analysed."""
        cuts = self.get_era_conditions(era).cuts
        return EventModel(self.selection, cuts, self.get_definitions(era), opaque_columns=(*self.functions, *self.onnx))

    def iter_external_columns(self) -> Iterator[tuple[str, str, list[str]]]:
        """Yield `iter_named_columns` with the external columns, such as scores, that each expression uses."""
        models = [self.build_base_model(era) for era in self.era_names]
        distinct_models = {model.definitions.digest: model for model in models}.values()
        for key, expression in self.iter_named_columns():
            yield (
                key,
                expression,
                [name for model in distinct_models for name in model.list_external_columns([expression])],
            )

    def iter_named_columns(self, sample: str | None = None) -> Iterator[tuple[str, str]]:
        """Yield (setting, column) for each column that histograms and fits use, in `sample` or in any sample."""
        yield from self._iter_window_columns(sample)
        for name, histogram in self.histograms.items():
            for column in histogram.columns:
                yield f"histograms.{name}", column
        for name, decorrelated in self.decorrelated.items():
            yield f"decorrelated.{name}", decorrelated.column
        for column in self.blinded_columns:
            yield "the fitted mass", column
        for name in self.taggers:
            if name not in TAGGERS and name not in self.training.networks:
                yield f"the tagger {name}", name
        for name, classifier in self.classifiers.items():
            yield from ((f"classifiers.{name}.inputs", column) for column in classifier.inputs)
        for region, name in self.template_fit.histograms.items() if self.template_fit else ():
            for column in self.histograms[name].columns if name in self.histograms else ():
                yield f"template_fit.histograms.{region}", column
        if self.calibration:
            tagger = self.get_tagger(self.calibration.tagger)
            yield "calibration.tagger", tagger.column if isinstance(tagger, Observable) else self.calibration.tagger
            yield "calibration.mass", self.calibration.mass
        if self.binned_signals and (sample is None or sample in self.binned_signals):
            yield "search.cross_sections", HIGGS_PT
        if self.reweighted_networks:
            for column in self.training.reweighting.columns:
                yield "training.reweighting", column
        if sample and self.get_role(sample) == "training" and self.mass_regressors:
            for column in TRUE_MASS_COLUMNS:
                yield "the regression of the mass", column

    def _iter_window_columns(self, sample: str | None) -> Iterator[tuple[str, str]]:
        """Yield (setting, column) for the windows of regions and subprocesses and, without `sample`, of `cuts`."""
        for name, region in self.regions.items():
            for column in region.windows:
                yield f"regions.{name}.windows", column
            for expression in region.cuts:
                yield f"regions.{name}.cuts", expression
            for column in region.blind or ():
                yield f"regions.{name}.blind", column
        for name, process in self.processes.items():
            if sample is None or name == self.get_process(sample):
                for subprocess_name, subprocess in process.split.items():
                    for column in subprocess.windows:
                        yield f"processes.{name}.split.{subprocess_name}", column
        if sample is None:
            for cuts in (self.get_era_conditions(era).cuts for era in self.era_names):
                yield from (("cuts.windows", column) for column in cuts.windows)
                yield from (("cuts.expressions", expression) for expression in cuts.expressions)

    # The selection of one sample

    def get_systematic_sources(self, sample: str) -> dict[str, SystematicSource]:
        """Return the effect of each systematic that varies the process of `sample` in its era."""
        if self.get_role(sample) in ("data", "training"):
            return {}
        era = self.get_era(sample)
        process = self.get_process(sample)
        sources = {name: systematic.get_source(era, process) for name, systematic in self.systematics.items()}
        used_sources = {name: source for name, source in sources.items() if source}
        if self.get_role(sample) == "variation":  # it is filled only with its nominal weights
            return {
                name: source for name, source in used_sources.items() if source.weight and not source.weight.only_varies
            }
        return used_sources

    def get_weights(self, sample: str) -> dict[str, Factor]:
        """Return the event weights of `sample`, from `corrections.weights` and `systematics`. Data has none."""
        if self.get_role(sample) == "data":
            return {}
        era = self.get_era(sample)
        corrections = self.get_era_conditions(era).corrections
        weights = {
            name: weight.to_base_class(Factor)
            for name, weight in corrections.weights.items()
            if weight.samples is None or sample in weight.samples
        }
        for name, source in self.get_systematic_sources(sample).items():
            if source.weight:
                weights[name] = source.weight
        return {name: weight for name, weight in weights.items() if weight.eras is None or era in weight.eras}

    def _collect_jet_shifts(self, sample: str, corrections: Corrections) -> dict[str, JetShift]:
        """Return the jet energy variations of `sample`, from its era's `corrections` and from `systematics`."""
        if self.get_role(sample) == "data":
            return {}
        sources = self.get_systematic_sources(sample)
        return corrections.shifts | {name: source.jet_energy for name, source in sources.items() if source.jet_energy}

    def _build_envelope_members(self, sample: str) -> dict[str, EnvelopeMember]:
        """Return the members of all envelopes that apply to `sample`, each named SYSTEMATIC_INDEX."""
        members = {}
        for name, source in self.get_systematic_sources(sample).items():
            for index, member in self.systematics[name].build_members(source).items():
                members[f"{name}_{index}"] = member
        return members

    def build_selection_plan(self, sample: str) -> SelectionPlan:
        """Return all settings that determine the candidates of `sample`."""
        return get_cached_plan(self, sample, self._build_selection_plan)

    def _build_selection_plan(self, sample: str) -> SelectionPlan:
        era = self.get_era(sample)
        conditions = self.get_era_conditions(era)
        is_data = self.get_role(sample) == "data"
        deferred_columns = self.post_selection_columns
        columns: dict[str, str] = {}
        for key, column in self.iter_named_columns(sample):
            if column not in deferred_columns and (column not in columns or key in TRAINING_PURPOSES):
                columns[column] = key
        regions = self.resolve_regions(sample)
        region_min_pt = 0.0
        if self.candidates:
            all_regions = (resolve_region(region, era) for region in self.all_regions.values())
            region_min_pt = find_region_min_pt(self.build_base_model(era), all_regions)
        corrections = conditions.corrections.model_copy(update={"weights": {}})
        sources = self.get_systematic_sources(sample)
        has_own_blinding = is_data and any(region.blinding is not None for region in regions.values())
        return SelectionPlan(
            selection=self.selection,
            cuts=conditions.cuts,
            custom_cuts={name: CUTS[name] for name in conditions.cuts.custom},
            definitions=self.get_definitions(era),
            region_min_pt=region_min_pt,
            corrections=corrections.keep_data_corrections() if is_data else corrections,
            weights=self.get_weights(sample),
            shifts=self._collect_jet_shifts(sample, conditions.corrections),
            replacements={name: source.branches for name, source in sources.items() if source.branches},
            unclustered_names=tuple(name for name, source in sources.items() if source.unclustered_met),
            members=self._build_envelope_members(sample),
            data_settings=conditions.collisions if is_data else None,
            blinded_columns=tuple(column for column in self.blinded_columns if column not in deferred_columns),
            blinded_regions=tuple(regions.values()) if has_own_blinding else (),
            functions=self.functions,
            columns=columns,
            triggers=tuple(region.triggers for region in regions.values() if region.triggers),
            labels=tuple(LABEL_PREFIX + label for label in self.samples[sample].labels),
            networks=self.onnx,
            tensors=list_stored_tensors(self.selection.input_shapes, self.networks.values()),
            file_parts=resolve_file_parts(self.training),
            metadata={"dataset": sample, "era": era},
        )

    # Simulation

    @property
    def preselection(self) -> Preselection:
        """The filter on simulated events: the loosest that any sample needs."""
        selections = [self.build_selection_plan(sample).loosest_selection for sample in self.samples]
        return min(selections, key=attrgetter("jets.min_pt")).preselection

    def get_generator_settings(self, preselection: Preselection) -> tuple[SimulationSettings, Preselection]:
        """Return the generator's settings and filter, for events that must pass `preselection` after any detector."""
        if self.detector is None or not isinstance(preselection, DoubleBPreselection):
            return self.simulation, preselection
        settings = self.simulation.model_copy(update={"vertices": True, "nanoaod": False})
        return settings, preselection.loosen_for_detector(self.detector.reach)

    # Figures

    def find_missing_requirement(self, figure: str) -> str | None:
        """Return a description of the first requirement of `figure` that the config does not meet, or None."""
        spec = FIGURES[figure]
        if not (self.has_fit or spec.fit or (self.can_search_data and "search" in spec.sections)):
            return "a signal and a background"
        if spec.normalised and not self.normalised:
            return "cross-sections"
        for tagger in spec.taggers:
            if tagger not in self.taggers:
                return f"the tagger {tagger}"
        if spec.network and not self.networks:
            return "a network among the taggers"
        if spec.any_tagger and not self.taggers:
            return "a tagger"
        if spec.selection not in (None, self.selection.kind):
            return f"a selection of kind {spec.selection}"
        for section in spec.sections:
            if not attrgetter(section)(self):
                return f"the {section} section"
        if spec.search_method not in (None, self.search and self.search.method):
            return f"search.method {spec.search_method}"
        return None

    @property
    def figure_names(self) -> list[str]:
        """The entries of `figures`, or else every figure whose requirements are met."""
        if self.figures is not None:
            return list(self.figures)
        return [name for name in FIGURES if not self.find_missing_requirement(name)]
