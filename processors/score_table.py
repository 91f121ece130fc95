"""The processor of the `score` command, which selects and scores in one pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
from coffea.processor import ProcessorABC

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.branch_table import EventIndexer
from higgsjet.processors.event_table import EventTable, TableSettings
from higgsjet.processors.layouts.base import IDENTITY_BRANCHES, LABEL_PREFIX, ONE_JET_BRANCH
from higgsjet.processors.processor import wrap_runner_chunk
from higgsjet.processors.select import select_events
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shards import write_arrow_table
from higgsjet.processors.skim import EventBatch

COPIED_COLUMNS = (
    *IDENTITY_BRANCHES,
    "genWeight",
    "pt",
    "eta",
    "phi",
    "mass",
    "msd",
    "rho",
    "n2",
    "beta3",
    "delta_r_bb",
)

TableScorer = Callable[[Mapping[str, Any], Callable[[str], np.ndarray]], dict[str, np.ndarray]]
"""Takes the candidates' measured columns and tensors, and a function of any other column. It returns the outputs."""


def _read_labels(batch: EventBatch, events: ak.Array, event_numbers: np.ndarray) -> pa.Array:
    """Return the class of each labelled jet, whose event number is its entry. It is null for any other event."""
    branches = [name for name in batch.branches.fields if name.startswith(LABEL_PREFIX)]
    labels = np.full(len(event_numbers), None)
    for name in branches if ONE_JET_BRANCH in batch.branches.fields else ():
        has_label = np.asarray(batch.branches[name])[event_numbers.astype(int) - events.metadata["start"]]
        labels[has_label] = name.removeprefix(LABEL_PREFIX)
    return pa.array(labels, pa.string())


@dataclass
class ScoreProcessor(ProcessorABC):
    """Writes a table of the selected candidates of each chunk to `output_directory`."""

    plans: Mapping[str, SelectionPlan]
    scorer: TableScorer
    blindings: Mapping[str, DataSettings]
    """The settings of each sample that is blinded by its regressed mass."""
    has_origin: bool
    """Whether the table has the columns `label` and `file`."""
    output_directory: Path

    def process(self, events: ak.Array) -> dict:
        """Write the scores of one chunk, and return an empty accumulator."""
        sample = events.metadata["dataset"]
        plan = self.plans[sample]
        batch = wrap_runner_chunk(events)
        rows, results, _ = select_events(plan, batch)
        rows = replace(rows, columns={**rows.columns, **results})
        rows = rows.take_rows(EventIndexer(np.flatnonzero(results["correction"])))
        table = EventTable(rows, TableSettings(plan.model))
        columns = {name: rows.columns.get(name, np.full(rows.count, np.nan)) for name in COPIED_COLUMNS}
        columns |= self.scorer(rows.columns, table.__getitem__)
        arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
        if self.has_origin:
            arrays["label"] = _read_labels(batch, events, columns["event"])
            arrays["file"] = pa.repeat(events.metadata["path"], rows.count)
        output = pa.table(arrays)
        if sample in self.blindings:
            output = output.filter(~self.blindings[sample].compute_blinding_mask([columns[REGRESSED_MASS]]))
        write_arrow_table(self.output_directory / events.metadata["shard_name"], output, {})
        return {}
