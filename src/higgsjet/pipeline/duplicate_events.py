"""Events that occur in several shards: an error in simulation, and counted once in data."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from higgsjet.errors import UserError
from higgsjet.pipeline.sample_spec import SampleSpec
from higgsjet.pipeline.selection_output import DUPLICATES_DIRECTORY
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.deduplication import DuplicateFinder
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.shard_records import write_duplicate_mask

MASKS_PER_BATCH = 5000
"""The number of shards whose duplicate rows are in memory at once."""
SECONDS_PER_MASK = 0.001


class DuplicateEvents(DuplicateFinder):
    """The event keys of the shards of `samples`. All data is compared, and simulated files within a process and era."""

    def __init__(self, context: TaskContext, samples: Mapping[str, SampleSpec]) -> None:
        super().__init__(context.directory)
        self.context = context
        self.samples = samples
        self.shard_ids: dict[ChunkSpec, int] = {}
        self.namespaces: dict[tuple[str, str] | None, int] = {}

    def add_chunk(self, chunk: ChunkSpec, event_keys: np.ndarray) -> None:
        sample = self.samples[chunk.sample]
        if not sample.simulation:
            key = None if sample.plan.is_data else (sample.process, sample.era)
            self.shard_ids[chunk] = self.add_shard(event_keys, self.namespaces.setdefault(key, len(self.namespaces)))

    def mark_duplicates(self, row_counts: Mapping[ChunkSpec, int]) -> dict[ChunkSpec, int]:
        """Write a mask for each data shard that repeats an earlier event, and return its selected duplicates' count.

        `row_counts` has the chunks in their order. Raise `UserError` if a process's simulated files repeat an event,
        which would pass for more statistics.
        """
        chunks = [chunk for chunk in row_counts if chunk in self.shard_ids]
        data_set_indices = [self.samples[chunk.sample].data_set_index for chunk in chunks]
        all_duplicates = self.iter_duplicates([self.shard_ids[chunk] for chunk in chunks], data_set_indices)
        duplicate_counts = {}
        while batch := list(islice(all_duplicates, MASKS_PER_BATCH)):
            arguments = []
            for chunk_index, duplicates in batch:
                chunk = chunks[chunk_index]
                if not self.samples[chunk.sample].plan.is_data:
                    raise _build_repetition_error(chunk.path, chunks[duplicates["first"][0]].path)
                duplicate_counts[chunk] = int(np.count_nonzero(duplicates["is_selected"]))
                path = self.context.directory / DUPLICATES_DIRECTORY / chunk.sample / chunk.shard_name
                arguments.append((path, row_counts[chunk], duplicates))
            paths = [path for path, *_ in arguments]
            self.context.reserve_worker_outputs(dict.fromkeys(paths, ()))
            checksums = self.context.executor.map_short_calls(
                self.context.directory, write_duplicate_mask, arguments, SECONDS_PER_MASK * len(arguments)
            )
            self.context.index.record_known_checksums(dict(zip(paths, checksums, strict=True)))
        return duplicate_counts


def _build_repetition_error(later_path: str, first_path: str) -> UserError:
    location = "twice" if later_path == first_path else f"that {first_path} has too"
    return UserError(
        f"{later_path} has events {location}, as from a seed that was used again or a merged file beside its "
        "pieces: list each event once"
    )
