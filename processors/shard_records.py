"""What a worker reports about each shard, so that the calling process need not open any."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import pyarrow as pa

from higgsjet.analysis.jets.truth import HIGGS_PT
from higgsjet.fingerprint import compute_checksum
from higgsjet.processors.arrow_arrays import build_arrow_array
from higgsjet.processors.corrections.envelope_members import MEMBER_SUMS
from higgsjet.processors.deduplication import KEY_COLUMNS, compute_event_keys
from higgsjet.processors.regions import DUPLICATE_MASK
from higgsjet.processors.select import covers_plan, update_shard
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shards import (
    WEIGHT_COLUMNS,
    compute_event_weights,
    convert_columns,
    is_intact,
    open_shard,
    parse_header,
    read_header,
    read_shard,
    write_arrow_table,
)

REPORTED_HEADER_KEYS = (
    "cutflow",
    "skim_cutflow",
    "sums",
    "selected",
    "selected_weight",
    "file_dependencies",
    MEMBER_SUMS,
    HIGGS_PT,
)


class ShardRecord(NamedTuple):
    header: dict[str, Any]
    """The `REPORTED_HEADER_KEYS` of the shard's header, and its `row_count`."""
    checksum: str
    event_keys: np.ndarray
    """For `DuplicateFinder`."""


def describe_shard(path: Path, is_data: bool, checksum: str | None = None) -> ShardRecord:
    """Return the record of the shard at `path`. Its `checksum` is computed unless it is given."""
    file = open_shard(path)
    schema = file.schema_arrow
    full_header = parse_header(path, schema)
    header = {key: full_header[key] for key in REPORTED_HEADER_KEYS if key in full_header}
    table = read_shard(path, [name for name in schema.names if name in (*KEY_COLUMNS, *WEIGHT_COLUMNS)], file)
    columns = convert_columns(table)
    event_keys = compute_event_keys(columns, same_jet=not is_data, is_selected=compute_event_weights(columns) != 0)
    return ShardRecord(header | {"row_count": len(table)}, checksum or compute_checksum(path), event_keys)


def reuse_shard(
    plans: Mapping[str, SelectionPlan],
    sample: str,
    stored_branches: tuple[str, ...],
    old_path: Path,
    old_checksum: str | None,
    new_path: Path,
) -> ShardRecord | None:
    """Return the record of the shard `new_path`, which is `old_path` or is written from it.

    Return None if `old_path` lacks an event or one of `stored_branches`, or has no `old_checksum` and is damaged.
    """
    plan = plans[sample]
    if not (old_checksum or is_intact(old_path)) or not covers_plan(read_header(old_path), plan, stored_branches):
        return None
    if new_path == old_path:
        return describe_shard(old_path, plan.is_data, old_checksum)
    update_shard(plan, old_path, new_path)
    return describe_shard(new_path, plan.is_data)


class ShardRecorder:
    """Wraps an `AnalysisProcessor` that writes shards, and returns their records by sample and shard name."""

    def __init__(self, processor: Any) -> None:
        self.processor = processor

    def process(self, events: ak.Array) -> dict[tuple[str, str], ShardRecord]:
        self.processor.process(events)
        sample = events.metadata["dataset"]
        shard_name = events.metadata["shard_name"]
        path = self.processor.shard_directories[sample] / shard_name
        return {(sample, shard_name): describe_shard(path, self.processor.plans[sample].is_data)}


def write_duplicate_mask(path: Path, row_count: int, duplicates: np.ndarray) -> str:
    """Write the `groups` of `duplicates` at their rows, and 0 at the others. Return the file's checksum."""
    mask = np.zeros(row_count, np.uint64)
    mask[duplicates["row"]] = duplicates["groups"]
    write_arrow_table(path, pa.Table.from_arrays([build_arrow_array(mask)], [DUPLICATE_MASK]), {})
    return compute_checksum(path)
