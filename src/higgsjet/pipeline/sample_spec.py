"""One sample as the select task gets it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from higgsjet.fingerprint import compute_digest, get_package_versions
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shard_keys import ShardHasher
from higgsjet.simulation.generator import SIMULATION_VERSION, GeneratorConfig

PROCESSOR = "higgsjet.processors.processor:AnalysisProcessor"


def compute_generator_key(generator: GeneratorConfig) -> str:
    """Return the hash that names a simulated sample. An edit to the code changes it only by `SIMULATION_VERSION`."""
    return compute_digest(generator.identity, SIMULATION_VERSION, get_package_versions()["pythia8mc"])


class ShardKeys(NamedTuple):
    """The two hashes with which a shard's name starts."""

    results: str
    """Of all that the shard holds."""
    skim: str
    """Of what it has taken from its input file. A shard with the same one can replace that file."""


def compute_shard_keys(plan: SelectionPlan, source: CandidateSource) -> ShardKeys:
    """Return the hashes of `plan`, and of the code that turns events into shards with it."""
    code = PROCESSOR, [type(plan.networks[name]) for name in plan.used_networks]
    hasher = ShardHasher(plan, source)
    skim_key = hasher.compute_skim_key()
    return ShardKeys(compute_cache_key(skim_key, hasher.compute_result_key(), code), compute_cache_key(skim_key, code))


@dataclass(frozen=True)
class SimulationRequest:
    generator: GeneratorConfig
    selected_event_count: float
    """Batches are simulated until this many events pass the selection."""
    detector_key: str | None

    @property
    def cache_identity(self) -> object:
        return compute_generator_key(self.generator), self.selected_event_count, self.detector_key


@dataclass(frozen=True)
class SampleSpec:
    plan: SelectionPlan
    process: str
    era: str
    is_normalised: bool
    """Whether the weights are scaled to a cross-section."""
    simulation: SimulationRequest | None = None
    """None for a sample that has files."""
    cross_section: float | None = None
    data_set_index: int = 0
    """For data, the index of its process among the data processes."""
    can_skip_files: bool = False

    @cached_property
    def shard_keys(self) -> dict[CandidateSource, ShardKeys]:
        return {source: compute_shard_keys(self.plan, source) for source in self.plan.sources}

    @property
    def cache_identity(self) -> object:
        plan = self.plan
        shards = self.shard_keys, plan.list_possible_branches(), plan.model.skim_min_pt, plan.tensors
        normalisation = self.is_normalised, self.cross_section
        return shards, self.process, self.era, normalisation, self.simulation, self.data_set_index
