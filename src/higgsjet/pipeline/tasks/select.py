"""The select stage. It requests simulated batches as it goes, since a run asks for a number of selected events."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from higgsjet.analysis.jets.truth import HIGGS_PT
from higgsjet.errors import UnreadableFileError, UserError
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.duplicate_events import DuplicateEvents
from higgsjet.pipeline.sample_spec import SampleSpec, SimulationRequest, compute_shard_keys
from higgsjet.pipeline.selection_output import SampleSummary, SelectionSummary
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.simulate import SampleFiles, SampleStore
from higgsjet.processors.corrections.envelope_members import MEMBER_SUMS
from higgsjet.processors.file_requirements import plan_chunks
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.io.normalisation import (
    EventWeightSums,
    compute_picobarns_per_weight,
    require_consistent_weight_sums,
)
from higgsjet.processors.layouts.base import WEIGHT_BRANCHES
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shard_records import ShardRecord, ShardRecorder, reuse_shard
from higgsjet.processors.user_code import FileDigests, are_files_unchanged, merge_file_digests
from higgsjet.progress import show_progress
from higgsjet.results import SkippedFile
from higgsjet.simulation.settings import Detector

MIN_EFFICIENCY = 0.01
TRIAL_THRESHOLD_SECONDS = 60
"""With more work than this, each sample's first chunk runs before all others, so that a mistake shows at once."""
UPDATED_BYTES_PER_SECOND = 5e7
SECONDS_PER_REUSED_SHARD = 0.002
SECONDS_PER_UPDATED_SHARD = 0.02
DEDUPLICATION_CUT = "in no earlier file"

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectSettings:
    samples: Mapping[str, SampleSpec]
    chunk_size: int | None
    detector: Detector | None
    seed: int
    subdirectory: str = ""
    """The directory, within the output directory, that gets `tensors`."""
    deferred_samples: frozenset[str] = frozenset()
    """Samples that get no shards here. Their files still decide which inputs a network can be trained on."""


class SelectionRun:
    """The files, chunks and shard headers of each sample so far."""

    def __init__(self, context: TaskContext, settings: SelectSettings, source_paths: Sequence[Path] = ()) -> None:
        """`source_paths` are the run's files that the shards are derived from, and are deleted with."""
        self.context = context
        self.settings = settings
        self.samples = settings.samples
        self.source_paths = source_paths
        self.earlier_shards: dict[tuple[str, str], str] = {}
        """The names of the shards of earlier runs, by their directory and by their name from the skim's key on."""
        self.shard_directories = {
            name: context.directory / settings.subdirectory / "tensors" / sample.era / name
            for name, sample in self.samples.items()
        }
        self.plans = {name: sample.plan for name, sample in self.samples.items()}
        self.duplicates = DuplicateEvents(context, self.samples)
        self.files: dict[str, list[InputFile]] = {name: [] for name in self.samples}
        self.chunks: dict[str, list[ChunkSpec]] = {name: [] for name in self.samples}
        self.headers: dict[ChunkSpec, dict[str, Any]] = {}
        """The reported header of each chunk whose shard is valid."""
        self.skipped_files: list[SkippedFile] = []

    def get_shard_path(self, chunk: ChunkSpec) -> Path:
        return self.shard_directories[chunk.sample] / chunk.shard_name

    def _get_directory_name(self, sample_name: str) -> str:
        return self.context.index.get_name(self.shard_directories[sample_name])

    def _remove_files(self, should_remove: Callable[[str], bool]) -> None:
        """Delete those of the task's files whose names in the index `should_remove` accepts."""
        names = filter(should_remove, self.context.index.list_files(self.context.task_name))
        self.context.remove_paths([self.context.directory / name for name in names])

    def select_samples(self, sample_files: SampleFiles) -> SelectionSummary:
        """Write the shards that are missing, and return each sample's summary."""
        deferred_samples = self.settings.deferred_samples
        active_samples = [name for name in self.samples if name not in deferred_samples]
        skim_keys = {
            (self._get_directory_name(name), keys.skim)
            for name in active_samples
            for keys in self.samples[name].shard_keys.values()
        }
        self._remove_files(lambda name: _get_skim_key(name) not in skim_keys)
        self.earlier_shards = {
            _get_skim_name(name): name for name in self.context.index.list_files(self.context.task_name)
        }
        with self.duplicates:
            self._add_files({name: sample_files.by_sample.get(name, []) for name in active_samples})
            self.files |= {name: sample_files.by_sample[name] for name in deferred_samples}
            self._simulate_events()
            chunks = [chunk for sample_chunks in self.chunks.values() for chunk in sample_chunks]
            used_names = set(map(self._get_shard_name, chunks))
            self._remove_files(lambda name: name not in used_names)
            duplicate_counts = self.duplicates.mark_duplicates(
                {chunk: self.headers[chunk]["row_count"] for chunk in chunks}
            )
        summaries = {name: self._summarise_sample(name, duplicate_counts) for name in self.samples}
        return SelectionSummary(samples=summaries, skipped_files=self.skipped_files)

    def _get_shard_name(self, chunk: ChunkSpec) -> str:
        """Return the name of the chunk's shard in the index."""
        return f"{self._get_directory_name(chunk.sample)}/{chunk.shard_name}"

    def _split_files(self, sample_name: str, files: list[InputFile]) -> list[ChunkSpec]:
        sample = self.samples[sample_name]
        chunks = []
        for file in files:
            prefix = "-".join(sample.shard_keys[sample.plan.get_source(file.branches)]) if file.entries else ""
            for chunk in plan_chunks(sample.plan, sample_name, file, self.settings.chunk_size) if file.entries else ():
                chunks.append(replace(chunk, shard_name=f"{prefix}-{chunk.shard_name}"))
        return chunks

    def _add_files(self, new_files: Mapping[str, list[InputFile]]) -> None:
        """Select the events of `new_files`, except where a valid shard exists."""
        chunks = [chunk for name, files in new_files.items() for chunk in self._split_files(name, files)]
        self._reuse_shards([chunk for chunk in chunks if chunk not in self.headers])
        read_errors = self._process_chunks([chunk for chunk in chunks if chunk not in self.headers])
        if read_errors:
            # A file's Σw covers all its events, so its readable chunks are dropped too.
            self._add_files({name: self._skip_files(name, files, read_errors) for name, files in new_files.items()})
            return
        for chunk in chunks:
            self.chunks[chunk.sample].append(chunk)
        for name, files in new_files.items():
            self.files[name] += files

    def _add_records(self, records: Mapping[ChunkSpec, ShardRecord], paths: Mapping[ChunkSpec, Path]) -> None:
        """Mark the shards of these chunks as complete."""
        self.context.index.record_known_checksums({paths[chunk]: record.checksum for chunk, record in records.items()})
        for chunk, record in records.items():
            self.headers[chunk] = record.header
            self.duplicates.add_chunk(chunk, record.event_keys)

    def _find_skim(self, chunk: ChunkSpec) -> Path | None:
        """Return a shard of an earlier run that has the chunk's skim key, or None. A damaged one is deleted."""
        name = self._get_shard_name(chunk)
        for candidate_name in dict.fromkeys([name, self.earlier_shards.get(_get_skim_name(name), name)]):
            path = self.context.directory / candidate_name
            if self.context.reuse_output(path, lambda _: True):  # without a checksum, `reuse_shard` validates it
                return path
        return None

    def _reuse_shards(self, chunks: list[ChunkSpec]) -> None:
        """Take each chunk from a shard of an earlier run that has all its events and branches, if there is one.

        The files that user code read for it must be unchanged too. A shard that is of no use is deleted.
        """
        index = self.context.index
        skims = {chunk: self._find_skim(chunk) for chunk in chunks}
        old_paths = {chunk: path for chunk, path in skims.items() if path}
        paths = {chunk: self.get_shard_path(chunk) for chunk in old_paths}
        updated_chunks = [chunk for chunk, path in old_paths.items() if path.name != chunk.shard_name]
        self.context.reserve_worker_outputs({paths[chunk]: self.source_paths for chunk in updated_chunks})
        arguments = [
            (chunk.sample, chunk.stored_branches, path, index.get_checksum(index.get_name(path)), paths[chunk])
            for chunk, path in old_paths.items()
        ]
        seconds = SECONDS_PER_REUSED_SHARD * len(arguments) + sum(
            SECONDS_PER_UPDATED_SHARD + old_paths[chunk].stat().st_size / UPDATED_BYTES_PER_SECOND
            for chunk in updated_chunks
        )
        self.context.executor.register_input_files(name for plan in self.plans.values() for name in plan.files)
        function = partial(reuse_shard, self.plans)
        records = self.context.executor.map_short_calls(self.context.directory, function, arguments, seconds)
        if updated_chunks:
            records = _track_progress("select from the shards", records, len(arguments))
        useless_paths = []
        for chunk, record in zip(old_paths, records, strict=True):
            if record and are_files_unchanged(_collect_file_dependencies([record.header], self.plans[chunk.sample])):
                self._add_records({chunk: record}, paths)
            else:
                useless_paths += [old_paths[chunk], paths[chunk]]
        self.context.remove_paths(useless_paths)

    def _process_chunks(self, chunks: list[ChunkSpec]) -> dict[str, str]:
        """Write the shards of `chunks`, and return the reason for each file that could not be read, by its path."""
        if not chunks:
            return {}
        from higgsjet.processors.execution.runner import UNREADABLE_FILES_KEY, iter_processor_outputs
        from higgsjet.processors.processor import AnalysisProcessor

        executor = self.context.executor
        executor.require_shared_paths(self.context.directory, {chunk.path for chunk in chunks})
        paths = {chunk: self.get_shard_path(chunk) for chunk in chunks}
        self.context.reserve_worker_outputs(dict.fromkeys(paths.values(), self.source_paths))
        processor = ShardRecorder(AnalysisProcessor(self.plans, self.shard_directories))
        can_skip_files = any(self.samples[chunk.sample].can_skip_files for chunk in chunks)
        needs_trial = sum(chunk.estimated_seconds for chunk in chunks) > TRIAL_THRESHOLD_SECONDS
        trial_chunks = {chunk.sample: chunk for chunk in reversed(chunks)} if needs_trial else {}
        other_chunks = [chunk for chunk in chunks if trial_chunks.get(chunk.sample) is not chunk]
        chunks_by_key = {(chunk.sample, chunk.shard_name): chunk for chunk in chunks}
        read_errors: dict[str, str] = {}
        with show_progress("select", sum(map(len, chunks))) as progress_bar:
            for group in filter(None, [list(trial_chunks.values()), other_chunks]):
                for output in iter_processor_outputs(processor, group, executor, progress_bar.advance, can_skip_files):
                    read_errors.update(output.pop(UNREADABLE_FILES_KEY, ()))
                    self._add_records({chunks_by_key[key]: record for key, record in output.items()}, paths)
        return read_errors

    def _skip_files(self, sample_name: str, files: list[InputFile], read_errors: Mapping[str, str]) -> list[InputFile]:
        """Return the readable `files`. Raise if there is none, or if the sample must have them all."""
        readable_files = [file for file in files if file.path not in read_errors]
        for file in files:
            if file.path in read_errors:
                error = UnreadableFileError(file.path, read_errors[file.path])
                if not readable_files or not self.samples[sample_name].can_skip_files:
                    raise error
                log.warning("skipped: %s", error)
                self.skipped_files.append(SkippedFile(sample=sample_name, path=error.path, reason=error.reason))
        return readable_files

    def _simulate_events(self) -> None:
        """Add batches until each simulated sample has its selected events.

        The first request assumes that every event passes, and each later one uses the efficiency so far. Neither
        depends on the cluster.
        """
        requests = {name: sample.simulation for name, sample in self.samples.items() if sample.simulation}
        for name in requests:
            plan = self.samples[name].plan
            if plan.used_functions or plan.used_networks:  # a mistake in one must not wait for hours of simulation
                self._add_batches(requests, {name: 1})
        batch_counts = {
            name: math.ceil(request.selected_event_count / request.generator.batch_size)
            for name, request in requests.items()
        }
        while batch_counts:
            self._add_batches(requests, batch_counts)
            estimates = {name: self._estimate_batch_count(name, request) for name, request in requests.items()}
            batch_counts = {name: count for name, count in estimates.items() if count is not None}

    def _add_batches(self, requests: Mapping[str, SimulationRequest], batch_counts: Mapping[str, int]) -> None:
        """Extend each sample to its number in `batch_counts`."""
        store = SampleStore(self.context, self.settings.detector, self.settings.seed)
        files = store.simulate_batches(
            {
                name: (requests[name].generator, range(len(self.files[name]), batch_count))
                for name, batch_count in batch_counts.items()
            }
        )
        self.context.track_files(Path(file.path) for sample_files in files.values() for file in sample_files)
        self._add_files(files)

    def _estimate_batch_count(self, sample_name: str, request: SimulationRequest) -> int | None:
        """Return the total number of batches that the sample needs, or None if it has enough events."""
        event_counts = [count for count, _, _ in self._sum_cutflow(sample_name).values()]
        input_count = event_counts[0]
        selected_count = event_counts[-1]
        if selected_count >= request.selected_event_count:
            return None
        if selected_count <= MIN_EFFICIENCY * input_count:
            raise UserError(f"{selected_count} of {input_count} {sample_name} events pass the selection: loosen it")
        return math.ceil(len(self.files[sample_name]) * request.selected_event_count / selected_count)

    def _sum_cutflow(self, sample_name: str, header_key: str = "cutflow") -> dict[str, tuple[int, float, float]]:
        cutflows = [self.headers[chunk][header_key] for chunk in self.chunks[sample_name]]
        sums = _sum_by_key(cutflows) if cutflows else {"all events": np.zeros(3)}
        return {cut: (int(count), weight_sum, square_sum) for cut, (count, weight_sum, square_sum) in sums.items()}

    def _compute_normalisation(self, sample_name: str) -> float:
        """Return the cross-section in pb for a weight of 1, after checking each file against its `Runs` tree."""
        sums_by_path: dict[str, Any] = defaultdict(lambda: np.zeros(len(EventWeightSums._fields)))
        for chunk in self.chunks[sample_name]:
            sums_by_path[chunk.path] += self.headers[chunk]["sums"]
        files = self.files[sample_name]
        weight_sums = [EventWeightSums(*sums_by_path[file.path]) for file in files]
        for file, file_sums in zip(files, weight_sums, strict=True):
            require_consistent_weight_sums(file, file_sums)
        return compute_picobarns_per_weight(files, weight_sums, self.samples[sample_name].cross_section)

    def _format_file_path(self, file: InputFile) -> str:
        return file.path.removeprefix(f"{self.context.directory}/")

    def _summarise_sample(self, sample_name: str, duplicate_counts: Mapping[ChunkSpec, int]) -> SampleSummary:
        sample = self.samples[sample_name]
        plan = sample.plan
        chunks = self.chunks[sample_name]
        headers = [self.headers[chunk] for chunk in chunks]
        files = [file for file in self.files[sample_name] if file.entries]
        file_versions = [file.version for file in self.files[sample_name]]
        cutflow = self._sum_cutflow(sample_name)
        if plan.is_data:
            selected_count = next(reversed(cutflow.values()))[0]
            unique_count = selected_count - sum(duplicate_counts.get(chunk, 0) for chunk in chunks)
            cutflow[DEDUPLICATION_CUT] = (unique_count, unique_count, unique_count)
        higgs_pt_weights = [header[HIGGS_PT] for header in headers if HIGGS_PT in header]
        branch_sets = {file.branches for file in files}
        source_digest = compute_cache_key(
            sample.simulation or file_versions,
            compute_shard_keys(plan.nominal, plan.get_source(files[0].branches) if files else plan.sources[0]).results,
            _collect_file_dependencies(headers, plan.nominal),
        )
        return SampleSummary(
            files=[self._format_file_path(file) for file in files],
            file_versions=file_versions,
            source_digest=source_digest,
            shard_directory=self.context.index.get_name(self.shard_directories[sample_name].parent),
            shards=[f"{sample_name}/{chunk.shard_name}" for chunk in chunks],
            shard_row_counts=[header["row_count"] for header in headers],
            shard_selected_counts=[header["selected"] for header in headers],
            shards_with_duplicates=[
                f"{sample_name}/{chunk.shard_name}" for chunk in chunks if chunk in duplicate_counts
            ],
            cutflow=cutflow,
            skim_cutflow=self._sum_cutflow(sample_name, "skim_cutflow"),
            weight_sum=sum(EventWeightSums(*header["sums"]).weights for header in headers),
            member_sums=_sum_by_key(header[MEMBER_SUMS] for header in headers),
            higgs_pt_weights=np.sum(higgs_pt_weights, axis=0).tolist() if higgs_pt_weights else [],
            selected_weight=sum(header["selected_weight"] for header in headers),
            picobarns_per_weight=self._compute_normalisation(sample_name) if sample.is_normalised else 0,
            has_full_events=all(file.is_full_event for file in files),
            has_particles=all(plan.get_layout(branches).has_particles for branches in branch_sets),
            has_impact_parameters=all(
                plan.get_layout(branches).has_impact_parameters(branches) for branches in branch_sets
            ),
            has_eft_weights=bool(files) and all(WEIGHT_BRANCHES[1] in file.branches for file in files),
            file_dependencies=_collect_file_dependencies(headers, plan),
        )


def _get_skim_name(name: str) -> tuple[str, str]:
    """Return the directory of a shard's name in the index, and its file name without the key of its results."""
    directory, _, file_name = name.rpartition("/")
    return directory, file_name.partition("-")[2]


def _get_skim_key(name: str) -> tuple[str, str]:
    """Return the directory of a shard's name in the index, and the key of its skim."""
    directory, skim_name = _get_skim_name(name)
    return directory, skim_name.partition("-")[0]


def _sum_by_key(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the sum of the numbers, or of the lists of numbers, under each key."""
    terms = defaultdict(list)
    for mapping in mappings:
        for key, value in mapping.items():
            terms[key].append(value)
    return {key: np.sum(values, axis=0, dtype=float) for key, values in terms.items()}


def _track_progress(label: str, items: Iterable[T], count: int) -> Iterator[T]:
    with show_progress(label, count) as progress_bar:
        yield from progress_bar.track(items, lambda _: 1)


def _collect_file_dependencies(headers: Sequence[Mapping[str, Any]], plan: SelectionPlan) -> FileDigests:
    """Return the files that the functions and cuts of `plan` read for the shards with these `headers`."""
    names = list(plan.user_functions)
    return merge_file_digests(header.get("file_dependencies", {}).get(name, {}) for header in headers for name in names)


def select_samples(context: TaskContext, settings: SelectSettings, files: SampleFiles) -> SelectionSummary:
    """Write a shard for each chunk of each sample, and return the samples' summaries."""
    return SelectionRun(context, settings).select_samples(files)
