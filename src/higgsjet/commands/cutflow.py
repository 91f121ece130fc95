"""The `cutflow` command."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from math import sqrt

import numpy as np

from higgsjet.cutflow_results import Cutflow, CutflowCount, CutflowStep
from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.pipeline.finished_run import open_finished_run
from higgsjet.pipeline.region_cutflow import RowKey, Rows, count_sample_cutflows
from higgsjet.pipeline.selection_output import SelectedSample
from higgsjet.processors.select import CORRECTED
from higgsjet.settings import describe_unknown_name

SIDEBANDS = "outside the blinded window"


def _merge_keys(key_lists: Iterable[Sequence[RowKey]]) -> list[RowKey]:
    """Return the keys of all lists. A key that only some have follows its predecessor in the first of those."""
    merged_keys: list[RowKey] = []
    for keys in key_lists:
        index = 0
        for key in keys:
            if key not in merged_keys:
                merged_keys.insert(index, key)
            index = max(index, merged_keys.index(key) + 1)
    return merged_keys


def _fill_missing_rows(rows: Rows, keys: Sequence[RowKey], is_blinded: bool) -> list[np.ndarray | None]:
    """Return the sums for each of `keys`. A cut that does not apply to the sample keeps the previous sums.

    If `is_blinded`, such a cut gets None unless it precedes one of the leading `rows` that have sums.
    """
    visible_keys = takewhile(lambda key: rows[key] is not None, rows)
    last_visible_index = max(map(keys.index, visible_keys), default=-1)
    filled_rows: list[np.ndarray | None] = [None]
    for index, key in enumerate(keys):
        filled_rows.append(rows.get(key, None if is_blinded and index > last_visible_index else filled_rows[-1]))
    return filled_rows[1:]


def _build_step(
    cut: str, sums_by_sample: Mapping[str, np.ndarray | None], samples: Mapping[str, SelectedSample]
) -> CutflowStep:
    """Return the row of each process, from the event count, Σw and Σw² of each sample."""
    totals: dict[str, np.ndarray] = {}
    for name, sums in sums_by_sample.items():
        sample = samples[name]
        scaled_sums = np.full(3, np.nan) if sums is None else sums * [1, sample.scale, sample.scale**2]
        totals[sample.process] = totals.get(sample.process, 0) + scaled_sums
    counts = {
        process: None if np.isnan(count) else CutflowCount(events=round(count), expected=total, error=sqrt(variance))
        for process, (count, total, variance) in totals.items()
    }
    return CutflowStep(cut=cut, processes=counts)


def cutflow(
    run: PathLike,
    region: str | None = None,
    *,
    era: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Cutflow:
    """Return the events and the expected yields of each process after each cut of a region.

    Args:
        run: The output directory of a run that has reached the histogram stage.
        region: The region's name. It can be omitted if the run has only one.
        era: The only era to count. None sums all.
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead.

    Examples:
        >>> first_row = cutflow("runs/mine", workers=1).rows[0]
        >>> first_row.cut, list(first_row.processes)
        ('all events', ['higgs', 'qcd'])
    """
    with open_finished_run(run, workers, scheduler) as finished_run:
        config = finished_run.config
        region = finished_run.choose_region(region)
        if era is not None and era not in config.era_names:
            raise UserError(f"--era: {describe_unknown_name('era', era, config.era_names)}")
        events = finished_run.load_events()
        samples = {
            name: sample
            for name, sample in events.selection.samples.items()
            if config.region_takes_sample(region, name) and era in (None, sample.era)
        }
        cutflows = count_sample_cutflows(finished_run, events, region, list(samples))
    if not cutflows:
        raise UserError(f"no sample with events fills the region {region}" + (f" in the era {era}" if era else ""))
    fillers = {name: events.fillers[name] for name in cutflows}
    # Data comes first, so that its certified list precedes the triggers.
    keys = _merge_keys(
        list(cutflows[name].rows) for name in sorted(cutflows, key=lambda name: not fillers[name].is_data)
    )
    sums = {name: _fill_missing_rows(entry.rows, keys, entry.is_blinded) for name, entry in cutflows.items()}
    rows = [
        _build_step(label, {name: sample_sums[index] for name, sample_sums in sums.items()}, samples)
        for index, (_, label) in enumerate(keys)
    ]
    if any(filler.model.weights for filler in fillers.values()):
        rows.append(_build_step(CORRECTED, {name: entry.corrected for name, entry in cutflows.items()}, samples))
    if any(filler.is_data and filler.get_blinding(region) for filler in fillers.values()):
        rows.append(_build_step(SIDEBANDS, {name: entry.visible for name, entry in cutflows.items()}, samples))
    eras = {sample.era for sample in samples.values()}
    return Cutflow(
        region=region,
        luminosity=sum(config.get_era_conditions(name).luminosity for name in config.era_names if name in eras),
        roles={samples[name].process: samples[name].role for name in cutflows},
        rows=rows,
        trial=finished_run.trial,
    )
