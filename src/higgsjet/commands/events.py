"""The `events` command."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.commands.column_list import parse_columns
from higgsjet.commands.event_files import check_event_file, write_event_file
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.fits.core.systematics import NOMINAL, SIDES
from higgsjet.outputs import record_output
from higgsjet.pipeline.event_set import EventSet, ShardGroup
from higgsjet.pipeline.finished_run import FinishedRun, open_finished_run
from higgsjet.pipeline.histogramming import compute_rate_factors
from higgsjet.pipeline.selection_output import SelectedSample
from higgsjet.processors.event_export import FIXED_FIELDS, LIST_TYPE, EventExportProcessor, SampleExport, ShardChunk
from higgsjet.processors.event_table import EventRows
from higgsjet.processors.execution.runner import iter_processor_outputs
from higgsjet.processors.expressions.syntax import ExpressionError
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.jetclass_export import STORED_COLUMNS, list_jetclass_fields
from higgsjet.processors.layouts.base import LABEL_PREFIX
from higgsjet.processors.selection_plan import SelectionPlan
from higgsjet.processors.shards import convert_columns, read_header, read_shard
from higgsjet.progress import show_progress
from higgsjet.settings import describe_unknown_name

COLUMNS_OPTION = "--columns"
TABLE_FORMAT = "table"
JETCLASS_FORMAT = "jetclass"


class _Source(NamedTuple):
    """How a sample's events are taken under the requested variation."""

    variation: str
    """The variation that the sample's filler computes, or an empty string."""
    factors: Sequence[float]
    """The factor on the weights of the sample's own process, and then of each subprocess."""


def _list_variations(events: EventSet, sample_name: str) -> dict[str, str]:
    """Return the variations that are filled for a sample, by their own names and by those of their parameters."""
    systematics = events.settings.systematics
    era = events.selection.samples[sample_name].era
    mirrored_names = {f"{name}_{SIDES[1]}" for name in systematics.mirrored}
    names = [name for name in events.fillers[sample_name].variations if name not in mirrored_names]
    return {key: name for name in names for key in (name, systematics.rename_variation(name, era))}


def _resolve_sources(events: EventSet, sample_names: Sequence[str], variation: str) -> dict[str, _Source]:
    """Return the samples to read for `variation`. A sample that another replaces in it is not among them."""
    systematics = events.settings.systematics
    rate_factors = {
        f"{name}_{side}": {key: pair[index] for key, pair in factors.items()}
        for name, factors in systematics.rates.items()
        for index, side in enumerate(SIDES)
    }
    variations_by_sample = {name: _list_variations(events, name) for name in sample_names}
    known_names = dict.fromkeys(
        [NOMINAL, *(key for keys in variations_by_sample.values() for key in keys), *rate_factors]
    )
    if variation not in known_names:
        if variation.removesuffix(f"_{SIDES[1]}") in systematics.mirrored:
            raise UserError(f"--variation: {variation} is the mirror image of a histogram, and has no events")
        raise UserError(f"--variation: {describe_unknown_name('variation', variation, known_names)}")
    sources = {}
    for name in sample_names:
        sample = events.selection.samples[name]
        filler = events.fillers[name]
        filled_variation = variations_by_sample[name].get(variation, "")
        factor = compute_rate_factors(sample).get(filled_variation, 1) if filler.preserves_rate else 1
        processes = sample.process, *filler.subprocesses
        factors = [factor * rate_factors.get(variation, {}).get((sample.era, process), 1) for process in processes]
        source_name = systematics.samples.get(filled_variation, {}).get(name, name)
        sources[source_name] = _Source(filled_variation if source_name == name else "", factors)
    return sources


def _add_columns(plan: SelectionPlan, expressions: Mapping[str, str]) -> SelectionPlan:
    """Return `plan` with the `expressions` among its columns."""
    deferred_columns = plan.definitions.external_columns
    columns = {expression: COLUMNS_OPTION for expression in expressions.values() if expression not in deferred_columns}
    return replace(plan, columns=columns | dict(plan.columns))


def _build_schema(plans: Sequence[SelectionPlan], expressions: Mapping[str, str]) -> pa.Schema:
    fields = list(FIXED_FIELDS)
    for name, expression in expressions.items():
        try:
            values = [plan.model.get_compiler().compile_numbers(expression, COLUMNS_OPTION) for plan in plans]
        except ExpressionError as error:
            raise UserError(str(error)) from None
        is_list = any(entry.scope for entry in values)
        fields.append(pa.field(name, LIST_TYPE if is_list else pa.float64()))
    return pa.schema(fields)


def _list_used_networks(run: FinishedRun, plans: Sequence[SelectionPlan], expressions: Mapping[str, str]) -> list[str]:
    columns = {name for plan in plans for name in plan.model.list_external_columns(expressions.values())}
    regressors = run.config.mass_regressors if REGRESSED_MASS in columns else []
    return [name for name in run.config.networks if name in columns or name in regressors]


def _list_stored_columns(plan: SelectionPlan) -> set[str]:
    """Return the columns that the shards of `plan` have only because it uses them."""
    return set(plan.used_opaque_columns).union(*map(plan.list_optional_columns, plan.sources))


def _plan_file_chunks(run: FinishedRun, events: EventSet, name: str, plan: SelectionPlan) -> list[ChunkSpec]:
    """Return the chunks to read again for the columns of `plan`. There are none if the shards have all they need."""
    sample = events.selection.samples[name]
    chunks = run.plan_chunks(sample, name, plan)
    has_columns = _list_stored_columns(plan) <= _list_stored_columns(run.config.build_selection_plan(name))
    if has_columns and all(
        set(read_header(shard)["skim_branches"]).issuperset(chunk.stored_branches)
        for chunk, shard in zip(chunks, sample.list_shards(), strict=True)
    ):
        return []
    return [
        ShardChunk(**vars(chunk), read_shard_rows=events.get_shard_group(name, slice(index, index + 1)).iter_rows)
        for index, chunk in enumerate(chunks)
    ]


def _iter_rows_with_constituents(events: EventSet, sample_name: str) -> Iterator[EventRows]:
    """Yield the rows of one shard at a time, since those of a group of shards would take too much memory."""
    for index, shard in enumerate(events.selection.list_shards(sample_name)):
        (rows,) = events.get_shard_group(sample_name, slice(index, index + 1)).iter_rows()
        yield replace(rows, columns={**rows.columns, **convert_columns(read_shard(shard, STORED_COLUMNS))})


def _export_shard_group(export: SampleExport, shards: ShardGroup) -> list[pa.Table]:
    return list(export.iter_batches(shards.iter_rows()))


def _add_jetclass_fields(schema: pa.Schema, samples: Mapping[str, SelectedSample], config: Config) -> pa.Schema:
    """Return `schema` with JetClass's fields. Those of the tracks are omitted unless all `samples` have them."""
    for name, sample in samples.items():
        if not sample.summary.has_particles:
            raise UserError(f"--format {JETCLASS_FORMAT}: the run has no particles of the sample {name}")
    processes = list(dict.fromkeys(map(config.get_process, samples)))
    fields = list_jetclass_fields(processes, all(sample.summary.has_impact_parameters for sample in samples.values()))
    for name in schema.names:
        if name.startswith(LABEL_PREFIX) or name in [field.name for field in fields]:
            raise UserError(f"--columns: {name} is a branch of JetClass: name the column, as in NAME={name}")
    return pa.schema([*schema, *fields])


def _iter_batches(
    run: FinishedRun, events: EventSet, exports: Mapping[str, SampleExport], plans: Mapping[str, SelectionPlan]
) -> Iterator[pa.Table]:
    """Yield the rows of the samples whose shards suffice, and then those of the others."""
    chunks_by_sample = {name: _plan_file_chunks(run, events, name, plans[name]) for name in exports}
    arguments = {}
    for name, export in exports.items():
        if export.jetclass_process and not chunks_by_sample[name]:
            yield from export.iter_batches(_iter_rows_with_constituents(events, name))
        elif not chunks_by_sample[name]:
            arguments[name] = (export,)
    for _, batches in run.map_over_shards("events from the shards", events, _export_shard_group, arguments):
        yield from batches
    chunks = [chunk for sample_chunks in chunks_by_sample.values() for chunk in sample_chunks]
    if not chunks:
        return
    run.executor.register_input_files(path for plan in plans.values() for path in plan.files)
    run.executor.require_shared_paths(run.directory)
    executor = None if run.executor.file_stager else run.executor  # the workers must see the shards
    with show_progress("events from the input files", sum(map(len, chunks))) as progress_bar:
        for batches in iter_processor_outputs(
            EventExportProcessor(exports, plans), chunks, executor, progress_bar.advance
        ):
            yield from batches


def events(
    run: PathLike,
    out: PathLike,
    region: str | None = None,
    columns: str | Sequence[str] = (),
    *,
    variation: str = NOMINAL,
    format: str = TABLE_FORMAT,
    workers: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Write a row for each event of a region, with its numbers, its `sample`, its `weight` and further columns.

    Args:
        run: The output directory of a run that has reached the histogram stage.
        out: The file to write, which ends in `.parquet`, `.root` or `.csv`.
        region: The region's name. It can be omitted if the run has only one.
        columns: Expressions, as a list or between commas. `NAME=EXPRESSION` names a column.
        variation: The variation of the simulated events, such as `jes_up`.
        format: `table`, or `jetclass` to add each candidate's particles and a flag of its process, as JetClass has.
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead.

    Returns:
        The number of rows.

    Examples:
        >>> events("runs/mine", "events.csv", columns="pt,msd", workers=1) > 0
        True
    """
    if format not in (TABLE_FORMAT, JETCLASS_FORMAT):
        raise UserError(f"--format: {describe_unknown_name('format', format, (TABLE_FORMAT, JETCLASS_FORMAT))}")
    is_jetclass = format == JETCLASS_FORMAT
    if is_jetclass and Path(out).suffix.lower() == ".csv":
        raise UserError(f"--format {JETCLASS_FORMAT} has lists, which CSV can't hold: write .root or .parquet")
    expressions = parse_columns(columns, [field.name for field in FIXED_FIELDS])
    with open_finished_run(run, workers, scheduler) as finished_run:
        config = finished_run.config
        region = finished_run.choose_region(region)
        plans = {name: _add_columns(config.build_selection_plan(name), expressions) for name in config.samples}
        schema = _build_schema(list(plans.values()), expressions)
        output_path = check_event_file(out)
        event_set = finished_run.load_events(_list_used_networks(finished_run, list(plans.values()), expressions))
        selection = event_set.selection
        sample_names = [name for name in selection.samples if config.region_takes_sample(region, name)]
        sources = _resolve_sources(event_set, sample_names, variation)
        samples = selection.samples | selection.variation_samples
        event_set = replace(event_set, selection=replace(selection, samples=samples))
        if is_jetclass:
            schema = _add_jetclass_fields(schema, {name: samples[name] for name in (*sample_names, *sources)}, config)
        exports = {}
        for name, source in sources.items():
            scales = [samples[name].scale * factor for factor in source.factors]
            filler = event_set.fillers[name]
            process = config.get_process(name) if is_jetclass else None
            exports[name] = SampleExport(name, filler, region, source.variation, scales, expressions, schema, process)
        header = {
            "region": region,
            "variation": variation,
            "format": format,
            "columns": expressions,
            "trial": finished_run.trial and finished_run.trial.model_dump(),
        }
        batches = _iter_batches(finished_run, event_set, exports, {name: plans[name] for name in exports})
        row_count = write_event_file(output_path, schema, batches, header)
    record_output(output_path)
    return row_count
