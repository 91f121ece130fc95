"""A sample's shards as one table, with a column NAME:VARIATION for each value that a variation changes."""

from pathlib import Path

import awkward as ak
import numpy as np
import toy

from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.event_table import EventTable, TableSettings
from higgsjet.processors.packed_inputs import INPUT_PREFIX
from higgsjet.processors.regions import RegionSelection, RegionWeights
from higgsjet.processors.shard_format import iter_row_groups
from higgsjet.processors.shards import get_varied_name


def _evaluate_rows(plan, rows):
    variations = [Variation(), *plan.model.corrections.variations]
    table = EventTable(rows, TableSettings(plan.model, variations))
    passes = table.evaluate_condition(table.compile_selection())
    weights = RegionWeights(table).get_tables("", RegionSelection()).nominal
    names = [*plan.list_result_columns(rows.source), *plan.columns]
    tables = {name: table.evaluate_column(name) for name in names}
    tables["correction"] = np.broadcast_to(passes * weights, (len(variations), rows.count))
    columns = {"is_kept": passes.any(axis=0)}
    for name, values in tables.items():
        is_varied = (
            name in ("pt", "mass", "msd", "rho", *plan.functions) or plan.model.is_corrected(name) or len(values) > 1
        )
        values = np.broadcast_to(values, (len(variations) if is_varied else 1, rows.count))
        columns |= {get_varied_name(name, str(entry)): row for entry, row in zip(variations, values, strict=False)}
    return columns


def read_varied_rows(config, sample, output_directory="out"):
    """Return the rows of `sample` that pass the selection under some variation, with all stored columns too."""
    shards = toy.sort_shards(Path(output_directory).glob(f"tensors/*/{sample}/*.parquet"))
    if not shards:
        return ak.Array([])
    plan = config.build_selection_plan(sample)
    row_groups = list(iter_row_groups(shards))
    groups = [_evaluate_rows(plan, rows) for rows in row_groups]
    stored_rows = toy.read_shard_rows(shards)
    columns = {name: stored_rows[name] for name in stored_rows.fields if not name.startswith(INPUT_PREFIX)}
    for name in set.intersection(*(set(rows.inputs) for rows in row_groups)):
        columns[INPUT_PREFIX + name] = ak.concatenate([rows.inputs[name].to_awkward() for rows in row_groups])
    for name in dict.fromkeys(name for group in groups for name in group):
        columns[name] = np.concatenate([group.get(name, group[name.partition(":")[0]]) for group in groups])
    rows = ak.Array(columns)
    return rows[rows.is_kept]
