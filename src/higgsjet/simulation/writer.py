"""The event format on disk: a subset of CMS's PFNano."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from higgsjet.files import create_root_file
from higgsjet.simulation.external import GeneratorFileMetadata
from higgsjet.simulation.generator import GeneratedBatch, GeneratorConfig, generate_batch

EVENT_FORMAT = 1
PARTICLE_COLLECTIONS = ("PFCands", "GenPart")


@dataclass
class _BatchTotals:
    """The sums over the batches that have been written."""

    event_count: int = 0
    trial_count: int = 0
    sumw: np.float64 = np.float64(0)
    sumw2: np.float64 = np.float64(0)

    def add_batch(self, batch: GeneratedBatch) -> ak.Array:
        """Add a batch to the sums, and return its events."""
        weights = ak.to_numpy(batch.events.genWeight).astype(np.float64)
        self.event_count += len(weights)
        self.trial_count += int(batch.trials)
        self.sumw += weights.sum()
        self.sumw2 += weights @ weights
        return batch.events


def _compute_cross_section(totals: _BatchTotals, source: GeneratorFileMetadata | None) -> tuple[float, float] | None:
    """Return the cross-section of the written events and its uncertainty in pb, or None if `source` states none."""
    trial_count = totals.trial_count
    if source is None:
        return totals.sumw / trial_count, np.sqrt(max(totals.sumw2 - totals.sumw**2 / trial_count, 0)) / trial_count
    if source.cross_section is None:
        return None
    efficiency = totals.sumw / source.sum_of_weights if source.sum_of_weights else 1
    binomial_uncertainty = source.cross_section * np.sqrt(max(efficiency * (1 - efficiency), 0) / trial_count)
    return efficiency * source.cross_section, np.hypot(efficiency * source.error, binomial_uncertainty)


def _build_runs_branches(
    totals: _BatchTotals, source: GeneratorFileMetadata | None, has_arbitrary_rate: bool
) -> dict[str, np.ndarray]:
    """Return the single entry of the `Runs` tree."""
    values: dict[str, np.number | float] = {
        "run": np.uint32(source.checksum if source else 1),
        "genEventCount": totals.event_count,
        "genEventSumw": totals.sumw,
        "genEventSumw2": totals.sumw2,
        "higgsjetFormat": np.int32(EVENT_FORMAT),
    }
    cross_section = _compute_cross_section(totals, source)
    if cross_section:
        values["crossSection"], values["crossSectionError"] = cross_section
    if has_arbitrary_rate:
        values["arbitraryRate"] = np.int32(1)
    return {name: np.array([value]) for name, value in values.items()}


def _write_trees(path: Path, chunks: Iterable[ak.Array], get_runs: Callable[[], Mapping[str, np.ndarray]]) -> None:
    """Write `Events`, with one chunk in memory at a time, and then `Runs`. `get_runs` is called after the last one."""
    with create_root_file(path, compression=uproot.ZSTD(1)) as file:
        tree = None
        for events in chunks:
            branches = {name: events[name] for name in events.fields}
            if tree is None:  # assignment would write an RNTuple, which NanoAOD's tools don't read
                tree = file.mktree("Events", {name: array.type.content for name, array in branches.items()})
            if len(events):
                tree.extend(branches)
        runs = get_runs()
        file.mktree("Runs", {name: array.dtype for name, array in runs.items()}).extend(runs)


def write_events(
    path: Path,
    batches: Iterable[GeneratedBatch],
    source: GeneratorFileMetadata | None = None,
    has_arbitrary_rate: bool = False,
) -> int:
    """Write `batches` as one file, and return the number of events.

    `source` is the file that they were converted from, if any. `has_arbitrary_rate` marks the stored cross-section
    as not being a prediction.
    """
    totals = _BatchTotals()
    chunks = (totals.add_batch(batch) for batch in batches)
    _write_trees(path, chunks, lambda: _build_runs_branches(totals, source, has_arbitrary_rate))
    return totals.event_count


def write_batch(config: GeneratorConfig, batch_index: int, path: Path) -> None:
    """Generate one full batch of a sample, and write it to `path`."""
    batch = generate_batch(config, batch_index, config.batch_size)
    write_events(path, [batch], has_arbitrary_rate=config.sample.has_arbitrary_rate)


def read_events(path: Path, start: int, stop: int) -> ak.Array:
    """Return the events `start` to `stop` of a file from `write_events`, with `PFCands` and `GenPart` as records."""
    with path.open("rb") as handle, uproot.open(handle) as file:
        arrays = file["Events"].arrays(entry_start=start, entry_stop=stop, how=dict)
    skipped_prefixes = ("n", *(f"{collection}_" for collection in PARTICLE_COLLECTIONS))  # n starts a count branch
    branches = {name: array for name, array in arrays.items() if not name.startswith(skipped_prefixes)}
    for collection in PARTICLE_COLLECTIONS:
        prefix = f"{collection}_"
        fields = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
        branches[collection] = ak.zip(fields)
    return ak.Array(branches)


def rewrite_events(source_path: Path, output_path: Path, chunks: Iterable[ak.Array]) -> None:
    """Write `chunks`, which are the events of `source_path` in a new form, with that file's `Runs` tree."""
    with source_path.open("rb") as handle, uproot.open(handle) as file:
        runs = file["Runs"].arrays(library="np")
    _write_trees(output_path, chunks, lambda: runs)
