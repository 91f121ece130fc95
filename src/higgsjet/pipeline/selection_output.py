"""The shards that the select task has written, and their normalisation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from higgsjet.analysis.features.scale_free import TRACK_SHAPES
from higgsjet.analysis.features.tensors import FULL_EVENT_TENSORS
from higgsjet.analysis.images import Shape
from higgsjet.errors import UserError
from higgsjet.processors.io.file_lists import is_url
from higgsjet.processors.user_code import FileDigests, are_files_unchanged
from higgsjet.results import SkippedFile

DUPLICATES_DIRECTORY = "repeats"


class SampleSummary(BaseModel):
    """The outcome of one sample's selection."""

    files: list[str]
    """Paths relative to the output directory for simulated or converted files, and absolute ones for the rest."""
    file_versions: list[str]
    source_digest: str
    """A hash of all that decides the nominal candidates and their weights, but not of chunks or further columns."""
    shard_directory: str
    """The era's directory of shards, relative to the output directory."""
    shards: list[str]
    """Paths relative to `shard_directory`."""
    shard_row_counts: list[int]
    """For each of the `shards`."""
    shard_selected_counts: list[int]
    """For each of the `shards`, its rows with a nominal weight other than 0."""
    shards_with_duplicates: list[str]
    """Those of the `shards` that hold an event of an earlier one."""
    cutflow: dict[str, tuple[int, float, float]]
    """The event count, Σw and Σw² after each cut."""
    skim_cutflow: dict[str, tuple[int, float, float]]
    """The same for the cuts that were applied to the input files."""
    weight_sum: float
    """Σw of all events in the files."""
    member_sums: dict[str, float]
    """The same under each variation that has `preserve_rate`."""
    higgs_pt_weights: list[float]
    """The same in the bins `HIGGS_PT_EDGES`. It is empty unless the config uses the Higgs boson's pT."""
    selected_weight: float
    """Σ|w| of the selected candidates."""
    picobarns_per_weight: float
    """The cross-section that a generator weight of 1 stands for, without the K-factor."""
    has_full_events: bool
    has_particles: bool
    has_impact_parameters: bool
    has_eft_weights: bool
    file_dependencies: FileDigests
    """The files that the user's functions have read."""

    @property
    def input_count(self) -> int:
        return next(iter(self.cutflow.values()))[0]

    @property
    def selected_count(self) -> int:
        return next(reversed(self.cutflow.values()))[0]


class SelectionSummary(BaseModel):
    """The return value of a select task."""

    samples: dict[str, SampleSummary]
    skipped_files: list[SkippedFile]

    def is_current(self) -> bool:
        """Return False if a file was skipped, and may have been repaired, or if a file dependency has changed."""
        dependencies = [sample.file_dependencies for sample in self.samples.values()]
        return not self.skipped_files and are_files_unchanged(*dependencies)


@dataclass(frozen=True)
class SelectedSample:
    role: str
    process: str
    era: str
    scale: float
    """The expected events for a generator weight of 1."""
    summary: SampleSummary
    output_directory: Path

    def list_input_files(self) -> list[str]:
        """Return the URL or the absolute path of each file that has events."""
        return [name if is_url(name) else str(self.output_directory / name) for name in self.summary.files]

    def list_shards(self, directory: Path | None = None, shard_range: slice = slice(None)) -> list[Path]:
        """Return the sample's shards, or the files in `directory` that have a row for each of their rows."""
        directory = directory or self.output_directory / self.summary.shard_directory
        return [directory / shard for shard in self.summary.shards[shard_range]]

    @cached_property
    def duplicate_masks(self) -> list[Path | None]:
        """For each shard, the file that marks its duplicate events, if it has any."""
        directory = self.output_directory / DUPLICATES_DIRECTORY
        paths = {shard: directory / shard for shard in self.summary.shards_with_duplicates}
        return [paths.get(shard) for shard in self.summary.shards]


@dataclass(frozen=True)
class SelectionOutput:
    samples: dict[str, SelectedSample]
    all_input_shapes: Mapping[str, Shape]
    """The shapes of all images and sets that the selection can build."""
    skipped_files: list[SkippedFile]
    training_samples: dict[str, SelectedSample] = field(default_factory=dict)
    """The samples with the role `training`. They are not in `samples`, so no histogram or fit has them."""
    variation_samples: dict[str, SelectedSample] = field(default_factory=dict)
    """The samples with the role `variation`. They are scored, and fill only variations of the other samples."""

    def list_samples(self, *roles: str) -> list[str]:
        """Return the names of the samples that have one of `roles`."""
        return [name for name, sample in self.samples.items() if sample.role in roles]

    @property
    def simulated_samples(self) -> list[str]:
        return self.list_samples("signal", "background", "minor")

    @property
    def eft_samples(self) -> list[str]:
        """The signals with EFT weights. In a scan of the couplings, the others keep the Standard Model's rate."""
        return [name for name in self.list_samples("signal") if self.samples[name].summary.has_eft_weights]

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """The shapes of the images and sets that every sample has."""
        summaries = [sample.summary for sample in self.samples.values()]
        if not all(summary.has_particles for summary in summaries):
            return {}
        missing_inputs: set[str] = set()
        if not all(summary.has_full_events for summary in summaries):
            missing_inputs.update(FULL_EVENT_TENSORS)
        if not all(summary.has_impact_parameters for summary in summaries):
            missing_inputs.update(TRACK_SHAPES)
        return {name: shape for name, shape in self.all_input_shapes.items() if name not in missing_inputs}

    def group_by_process(self, sample_names: Iterable[str]) -> dict[str, list[str]]:
        """Return `sample_names` by the name of their process."""
        groups: dict[str, list[str]] = {}
        for name in sample_names:
            groups.setdefault(self.samples[name].process, []).append(name)
        return groups

    def list_shards(self, *sample_names: str) -> list[Path]:
        """Return the shards of these samples, in order."""
        return [shard for name in sample_names for shard in self.samples[name].list_shards()]

    def require_selected_events(self) -> None:
        """Raise `UserError` unless both signal and background have a selected event, as a training or a fit needs."""
        for role in "signal", "background":
            summaries = [self.samples[name].summary for name in self.list_samples(role)]
            if not any(summary.selected_count for summary in summaries):
                input_count = sum(summary.input_count for summary in summaries)
                raise UserError(f"none of the {input_count} {role} events pass the selection: loosen it")
