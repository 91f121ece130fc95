"""Selecting a chunk's events: from an input file to a skim, and from a skim to a shard with its nominal results."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from higgsjet.processors.branch_table import EventIndexer
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.columns.names import ENTRY
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.object_corrections import ObjectCorrections
from higgsjet.processors.event_table import UNCORRECTED_SUFFIX, EventRows, EventTable, TableSettings
from higgsjet.processors.measurement import has_requested_tensors, skim_particles
from higgsjet.processors.regions import compute_blinding_mask
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shard_format import read_skim, write_shard
from higgsjet.processors.shards import get_varied_name
from higgsjet.processors.skim import (
    ALL_EVENTS,
    LABELLED,
    ChunkScan,
    Cutflow,
    EventBatch,
    Skim,
    skim_stored_jets,
    sum_weights,
)
from higgsjet.processors.user_code import get_file_dependencies

SIDEBANDS = "selected, outside the blinded window"
CORRECTED = "corrected weights"
NON_CUT_ROWS = (ALL_EVENTS, LABELLED, SIDEBANDS, CORRECTED)
"""The rows of a cutflow that a figure does not list as cuts."""
OPAQUE_VALUES_PER_BLOCK = 2_000_000
"""The events times the variations of one block. A call of a function has a high fixed cost."""


class Shard(NamedTuple):
    rows: EventRows
    results: dict[str, np.ndarray]
    """The nominal `correction`, and the nominal values of the plan's result columns."""
    header: dict[str, Any]
    """The skim's header, with the `cutflow`, and the count and weight of the `selected` rows."""


def _add_opaque_columns(plan: SelectionPlan, rows: EventRows, batch: EventBatch) -> EventRows:
    """Return `rows` with the opaque columns. They are NaN where a cut that needs none fails under all variations."""
    from higgsjet.processors.columns.function_calls import find_changed_rows
    from higgsjet.processors.columns.opaque import OpaqueColumns  # these import coffea's NanoEvents

    opaque_columns = OpaqueColumns(plan, batch.events)
    variations = [Variation(), *plan.model.corrections.variations]
    settings = TableSettings(plan.model, variations, compute_opaque=opaque_columns.compute_column)
    columns = dict(rows.columns)
    uncorrected_model = plan.model.replace_corrections(ObjectCorrections(is_data=plan.is_data))
    uncorrected_table = EventTable(rows, replace(settings, model=uncorrected_model, variations=variations[:1]))
    for name in plan.correction_input_columns:
        columns[name + UNCORRECTED_SUFFIX] = uncorrected_table[name]
    rows = replace(rows, columns=dict(columns))

    function_names = [name for name in plan.used_opaque_columns if name in plan.functions]
    start = 0
    for name in plan.used_opaque_columns:
        columns[name] = np.full(rows.count, np.nan)
    for block in EventTable(rows, settings).iter_blocks(OPAQUE_VALUES_PER_BLOCK) if plan.used_opaque_columns else ():
        indices = np.flatnonzero(block.evaluate_condition(block.compile_selection(block.transparent_cuts)).any(axis=0))
        passing_block = block.take_rows(indices)
        opaque_columns.call_functions(passing_block, function_names)
        for name in plan.used_opaque_columns:
            table = passing_block.evaluate_column(name)
            columns[name][start + indices] = table[0]
            changed_rows = find_changed_rows(table)
            for row, variation in enumerate(variations[1:], 1):
                varied_name = get_varied_name(name, str(variation))
                if row in changed_rows and varied_name not in columns:
                    columns[varied_name] = columns[name].copy()
                if varied_name in columns:
                    columns[varied_name][start + indices] = table[row if row in changed_rows else 0]
        opaque_columns.release_results()
        start += len(block)
    return replace(rows, columns=columns)


def _remove_hidden_data(plan: SelectionPlan, rows: EventRows) -> EventRows:
    """Return the rows that some region may show."""
    table = EventTable(rows, TableSettings(plan.model))
    is_visible = ~compute_blinding_mask(table, plan.blinding)[0]
    for region, blinding in plan.exempt_regions:
        is_visible |= region.contains_rows(table)[0] & ~compute_blinding_mask(table, blinding)[0]
    is_visible &= table.evaluate_condition(table.compile_selection())[0]
    return rows.take_rows(EventIndexer(np.flatnonzero(is_visible)))


def skim_events(plan: SelectionPlan, batch: EventBatch, min_pt: float | None = None) -> Skim:
    """Return the events of `batch` that can pass under some variation. `min_pt` replaces the plan's threshold."""
    scan = ChunkScan(plan, batch)
    if scan.source == CandidateSource.STORED:
        rows, header = skim_stored_jets(scan, plan.model.skim_min_pt if min_pt is None else min_pt)
    else:
        rows, header = skim_particles(scan)
    if plan.used_opaque_columns or plan.correction_input_columns:
        rows = _add_opaque_columns(plan, rows, scan.batch)
    rows = replace(rows, columns={name: values for name, values in rows.columns.items() if name != ENTRY})
    if plan.blinding:
        rows = _remove_hidden_data(plan, rows)
    if plan.blinding or plan.used_opaque_columns:  # both depend on the selection's cuts
        header["skim_region_min_pt"] = plan.region_min_pt
    dependencies = {name: get_file_dependencies(function) for name, function in plan.user_functions.items()}
    return Skim(rows, header | {"file_dependencies": dependencies, "skim_branches": batch.stored_branches})


def covers_plan(header: dict[str, Any], plan: SelectionPlan, stored_branches: tuple[str, ...]) -> bool:
    """Return whether a shard with the plan's skim key has all its events and `stored_branches`."""
    return bool(
        header["skim_min_pt"] <= plan.model.skim_min_pt
        and header.get("skim_region_min_pt", 0) <= plan.region_min_pt
        and set(header["skim_branches"]).issuperset(stored_branches)
        and has_requested_tensors(header, plan)
    )


def _compute_cutflow(table: EventTable) -> Cutflow:
    """Return the rows of the selection's cuts, for the events that pass `cuts.triggers`."""
    cutflow = {}
    passes = table["triggered"] & table.evaluate_condition(table.compile_selection([]))[0]
    for label, cut in table.selection_cuts.items():
        passes = passes & table.evaluate_cuts([cut])[0]
        cutflow[label] = sum_weights(table["genWeight"][passes])
    return cutflow


def complete_shard(plan: SelectionPlan, skim: Skim) -> Shard:
    """Return `skim` with its nominal columns, weights and cutflow.

    Blinded data has no cutflow row between the event cuts and the last one: a difference would count the window.
    """
    table = EventTable(skim.rows, TableSettings(plan.model))
    table.check_reach()
    selection = table.compile_selection()
    passes = table.evaluate_condition(selection)[0] & ~compute_blinding_mask(table, plan.blinding)[0]
    weights = table.get_weights(selection)
    weights.reject_generator_weight(plan.nominal.weights)
    factors = weights.compute_products(plan.nominal.weights, {}, ()).nominal[0]
    results = {name: table[name] for name in plan.list_result_columns(skim.rows.source)}
    results["correction"] = np.where(passes, factors, 0)
    selected_weights = (table["genWeight"] * results["correction"])[passes & table["triggered"]]
    cutflow = dict(skim.header["skim_cutflow"])
    if plan.blinding:
        cutflow[SIDEBANDS] = sum_weights(selected_weights)
    else:
        cutflow |= _compute_cutflow(table)
        if plan.weights:
            cutflow[CORRECTED] = sum_weights(selected_weights)
    totals = {"selected": int(np.count_nonzero(selected_weights)), "selected_weight": np.abs(selected_weights).sum()}
    return Shard(skim.rows, results, skim.header | totals | {"cutflow": cutflow})


def update_shard(plan: SelectionPlan, old_path: Path, new_path: Path) -> None:
    """Write the shard of `plan` from an earlier one that covers it. No input file is opened."""
    write_shard(new_path, *complete_shard(plan, Skim(*read_skim(old_path))))


def select_events(plan: SelectionPlan, batch: EventBatch) -> Shard:
    """Return the shard of one chunk of an input file."""
    return complete_shard(plan, skim_events(plan, batch))
