"""The histogram stage: every region, era, process and variation, and the yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import hist
import numpy as np

from higgsjet.errors import UserError
from higgsjet.files import read_templates, write_templates, write_text
from higgsjet.fits.core.histogram_stack import HistogramStack, stack_histogram
from higgsjet.fits.core.region_yields import RegionHistograms
from higgsjet.fits.core.root_histograms import write_histogram_stacks
from higgsjet.models.cross_validation import compute_subset_scales, compute_test_factors
from higgsjet.models.settings import Fold
from higgsjet.pipeline.event_set import Coefficients, EventSet, ShardGroup, add_columns
from higgsjet.pipeline.histogramming import SampleHistograms, iter_partial_histograms
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.histograms import (
    NOMINAL,
    SELECTION_REGION,
    TEST_FRACTION_SCALE,
    HistogramFiller,
    HistogramSpec,
)
from higgsjet.results import RegionBlindings, Trial
from higgsjet.settings import Range

REGION_TEMPLATES = "templates/regions.zip"
SAMPLE_TEMPLATES = "templates/samples.zip"


@dataclass(frozen=True)
class HistogramSettings:
    region_specs: Sequence[HistogramSpec]
    """The histograms that are summed by process."""
    sample_specs: Mapping[str, HistogramSpec]
    """The histograms that are kept for each sample, by their name in `histograms.root`."""
    single_fold_networks: frozenset[str]
    """The networks that have scored only the test events of `single_fold`."""
    single_fold: Fold
    exclusive_region_pairs: Sequence[tuple[str, str]]
    """The pairs of fitted regions that must share no event, although their windows would allow it."""
    luminosities: Mapping[str, float]
    """By era, in fb⁻¹."""
    blinded_window: Range | None
    notes: list[str]
    region_blindings: RegionBlindings = field(default_factory=dict)
    trial: Trial | None = None


def scale_single_folds(events: EventSet, settings: HistogramSettings) -> EventSet:
    """Return `events` with the factor by which the test events of a network without `k_fold` stand for all events."""
    if not settings.single_fold_networks:
        return events
    fold = settings.single_fold
    rows = events.read_simulated_candidates([SELECTION_REGION])
    is_test = fold.is_test(rows["identity"])
    scales = compute_subset_scales(rows.weights, rows.sample_indices, is_test, len(rows.tables), fold.parts)
    fillers = dict(events.fillers)
    for name, scale in zip(rows.tables, scales, strict=True):
        filler = add_columns(fillers[name], {TEST_FRACTION_SCALE: partial(compute_test_factors, [fold], scale)})
        fillers[name] = replace(filler, single_fold_columns=settings.single_fold_networks)
    return replace(events, fillers=fillers)


def _count_shared_events(filler: HistogramFiller, shards: ShardGroup, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    """Return the number of nominal rows that are in both regions of each pair."""
    counts = np.zeros(len(pairs), int)
    for table in shards.iter_tables(filler, ()):
        masks = {name: filler.regions[name].contains_rows(table) for pair in pairs for name in pair}
        counts += [np.count_nonzero(masks[first] & masks[second]) for first, second in pairs]
    return counts


def _check_disjoint_regions(events: EventSet, settings: HistogramSettings) -> None:
    """Raise if a simulated event is in two regions of the search. Data is not read, so blinding is unaffected."""
    if not settings.exclusive_region_pairs:
        return
    arguments = dict.fromkeys(events.selection.simulated_samples, (settings.exclusive_region_pairs,))
    for sample, counts in events.map_shard_groups(_count_shared_events, arguments):
        for (first, second), count in zip(settings.exclusive_region_pairs, counts, strict=True):
            if count:
                raise UserError(
                    f"regions: {first} and {second} share {count} events of {sample}, and the search can "
                    "fit an event only once: make their cuts exclusive, or give one the role validation"
                )


def _fill_all_histograms(
    context: TaskContext, events: EventSet, settings: HistogramSettings
) -> tuple[RegionHistograms, SampleHistograms]:
    """Return the histograms by process and those by sample.

    Each result is added to its process on arrival, so that memory does not grow with the number of samples.
    """
    samples = events.selection.samples
    sample_specs = list(settings.sample_specs.values())
    by_sample = SampleHistograms(events, dict.fromkeys(samples, sample_specs))
    fillers_by_process = {
        (sample.era, subprocess or sample.process): events.fillers[name]
        for name, sample in samples.items()
        for subprocess in ("", *events.fillers[name].subprocesses)
    }
    by_process = {
        spec.name: {key: filler.create_histogram(spec) for key, filler in fillers_by_process.items()}
        for spec in settings.region_specs
    }
    all_specs = dict.fromkeys(samples, (*settings.region_specs, *sample_specs))
    for result in iter_partial_histograms("histogram", events, all_specs, context.executor):
        if result.name in by_process:
            sample = samples[result.sample]
            histogram = result.histogram
            histogram *= sample.scale
            by_process[result.name][sample.era, result.subprocess or sample.process] += histogram
        else:
            by_sample.add_histogram(result)
    systematics = events.settings.systematics
    for histograms in by_process.values():
        for key, histogram in histograms.items():
            histograms[key] = systematics.combine_variations(key, histogram)
    data_regions = {
        key: [name for name, region in filler.regions.items() if region.takes_sample and name != SELECTION_REGION]
        for key, filler in fillers_by_process.items()
        if filler.is_data
    }
    return RegionHistograms(by_process, systematics.roles, data_regions), by_sample


def _collect_sample_histograms(by_sample: SampleHistograms, specs: Mapping[str, HistogramSpec]) -> dict[str, hist.Hist]:
    """Return each sample's cutflow and its histograms after the selection, by their path in `histograms.root`."""
    histograms = {}
    storage = hist.storage.Weight()
    for sample_name, sample in by_sample.samples.items():
        cut_axis = hist.axis.StrCategory(list(sample.summary.cutflow), name="cut")
        sums = np.array(list(sample.summary.cutflow.values()), float)
        histograms[f"{sample_name}/cutflow"] = hist.Hist(cut_axis, storage=storage, data=sums[:, 1:]) * sample.scale
        histograms[f"{sample_name}/cutflow_events"] = hist.Hist(cut_axis, storage=storage, data=sums[:, [0, 0]])
        for name, spec in specs.items():
            variations = by_sample.sum_variations(spec.name, [sample_name])
            histograms[f"{sample_name}/{name}"] = variations[{"variation": NOMINAL}]
            if len(variations.axes["variation"]) > 1:
                names = [by_sample.systematics.rename_variation(key, sample.era) for key in variations.axes[0]]
                variation_axis = hist.axis.StrCategory(names, name="variation", overflow=False)
                histograms[f"{sample_name}/{name}_variations"] = hist.Hist(
                    variations.axes[1], variation_axis, storage=storage, data=variations.project(1, 0).view(flow=True)
                )
    return histograms


def fill_region_histograms(
    context: TaskContext, settings: HistogramSettings, events: EventSet, coefficients: Coefficients
) -> None:
    """Write `yields.json`, and the histograms of the regions and of the samples."""
    events = scale_single_folds(events, settings)
    _check_disjoint_regions(events, settings)
    regions, by_sample = _fill_all_histograms(context, events, settings)
    luminosities = {era: settings.luminosities[era] for era in regions.eras}
    yields = regions.build_yields(luminosities, settings.blinded_window, coefficients, settings.notes)
    yields.region_blindings = settings.region_blindings if settings.blinded_window else {}
    yields.trial = settings.trial
    write_text(context.reserve_output("yields.json"), yields.model_dump_json(indent=1))
    write_templates(context.reserve_output(REGION_TEMPLATES), regions.to_flat())
    sample_histograms = _collect_sample_histograms(by_sample, settings.sample_specs)
    write_templates(context.reserve_output(SAMPLE_TEMPLATES), sample_histograms)


def write_root_histograms(context: TaskContext, roles: Mapping[str, str], stored_files: Sequence[str]) -> None:
    """Write `histograms.root` from the template archives among `stored_files`."""
    stacks: list[HistogramStack] = []
    for name in stored_files:
        if name == REGION_TEMPLATES:
            stacks += RegionHistograms.from_flat(read_templates(context.directory / name), roles).iter_root_stacks()
        elif name.endswith(".zip"):
            stacks += [stack_histogram(*item) for item in read_templates(context.directory / name).items()]
    write_histogram_stacks(context.reserve_output("histograms.root"), stacks)
