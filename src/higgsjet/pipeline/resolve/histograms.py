"""The regions, systematics and histograms of a config, as the tasks that fill histograms get them."""

from dataclasses import replace
from itertools import combinations
from math import prod

from higgsjet.config import Config
from higgsjet.config.histogram_section import DEFAULT_HISTOGRAMS
from higgsjet.config.object_model import identify_column, resolve_region
from higgsjet.config.region_overlap import are_adjacent, are_disjoint
from higgsjet.errors import UserError
from higgsjet.fits.core.region_yields import N_MINUS_1_SUFFIX, SIDEBANDS_SUFFIX, YIELD
from higgsjet.fits.core.systematics import SIDES
from higgsjet.models.settings import Fold
from higgsjet.pipeline.event_set import EventSettings
from higgsjet.pipeline.resolve.systematics import resolve_systematics
from higgsjet.pipeline.tasks.events import DecorrelationSettings, ThresholdFit
from higgsjet.pipeline.tasks.histogram import HistogramSettings
from higgsjet.processors.columns.builtins import resolve_windows
from higgsjet.processors.histograms import SELECTION_REGION, HistogramFiller, HistogramSpec
from higgsjet.processors.regions import RegionSelection

MAX_SAMPLE_BINS = 100_000_000
"""The limit for the histograms that one task fills, at 16 bytes a bin."""
MAX_TOTAL_BINS = 500_000_000
"""The limit for the histograms of all eras and processes."""


def resolve_events(config: Config) -> EventSettings:
    """Return each sample's regions and variations, and the nuisance parameters that those make up."""
    plans = {name: config.build_selection_plan(name) for name in config.samples}
    models = [plan.model for plan in plans.values()]
    variations = [entry for model in models for entry in (*model.corrections.variations, *model.weight_variations)]
    systematics = resolve_systematics(config, dict.fromkeys(variation.name for variation in variations))
    shape_sides = [f"{name}_{side}" for name in systematics.shapes for side in SIDES]
    fillers = {}
    for name in config.list_samples("signal", "background", "minor", "data", "variation"):
        plan = plans[name]
        subprocesses = config.all_processes[config.get_process(name)].split
        fillers[name] = HistogramFiller(
            regions={SELECTION_REGION: RegionSelection()} | config.resolve_regions(name),
            model=plan.model,
            variations=() if plan.is_data else (*shape_sides, *plan.members),
            subprocesses={key: tuple(resolve_windows(entry.windows).values()) for key, entry in subprocesses.items()},
            blinding=config.collisions,
            blinded_columns=config.blinded_columns,
        )
    return EventSettings(fillers, systematics, {name: column.column for name, column in config.decorrelated.items()})


def has_b_tag_weights(config: Config) -> bool:
    """Return whether any sample has a weight that needs b-tag efficiency maps."""
    return any(weight.b_tag for name in config.samples for weight in config.get_weights(name).values())


def resolve_decorrelation(config: Config, events: EventSettings) -> DecorrelationSettings:
    columns = config.decorrelated.items()
    return DecorrelationSettings(
        events,
        given_coefficients={name: column.coefficients for name, column in columns if column.coefficients},
        fits={
            name: ThresholdFit(column.efficiency, column.order) for name, column in columns if not column.coefficients
        },
    )


def resolve_region_specs(config: Config) -> list[HistogramSpec]:
    """Return the yields and each histogram in every region, the N − 1 plots and, while blinded, their sidebands."""
    regions = {name: resolve_region(region, config.era_names[0]) for name, region in config.all_regions.items()}
    specs = [HistogramSpec(YIELD, tuple(regions))]
    for name, histogram in config.all_histograms.items():
        spec = HistogramSpec(
            name,
            histogram.regions or tuple(regions),
            histogram.axes,
            fold_underflow=frozenset(axis.axis.name for axis in histogram.binned_axes if axis.includes_underflow),
            fold_overflow=frozenset(axis.axis.name for axis in histogram.binned_axes if axis.includes_overflow),
        )
        specs.append(spec)
        column = identify_column(histogram.column)
        regions_with_cut = tuple(key for key in spec.regions if column in regions[key].cut_columns.values())
        if regions_with_cut and not histogram.y:
            specs.append(replace(spec, name=name + N_MINUS_1_SUFFIX, regions=regions_with_cut, skipped_cut=column))
    if config.blinded_window:
        specs += [replace(spec, name=spec.name + SIDEBANDS_SUFFIX, sidebands=True) for spec in specs]
    return specs


def _list_exclusive_pairs(config: Config) -> list[tuple[str, str]]:
    """Return the pairs of the search's regions whose windows allow an overlap beyond a shared edge."""
    regions = config.all_regions
    return [
        (first, second)
        for first, second in combinations(config.fitted_regions if config.search else (), 2)
        if not are_disjoint(regions[first], regions[second]) and not are_adjacent(regions[first], regions[second])
    ]


def resolve_histograms(config: Config, notes: list[str]) -> HistogramSettings:
    exclusive_pairs = _list_exclusive_pairs(config)
    return HistogramSettings(
        region_specs=resolve_region_specs(config),
        sample_specs={
            name: HistogramSpec(f"{SELECTION_REGION} {name}", (SELECTION_REGION,), (histogram.axis,))
            for name, histogram in DEFAULT_HISTOGRAMS.items()
        },
        single_fold_networks=frozenset(name for name in config.network_columns if len(config.list_folds(name)) == 1),
        single_fold=Fold(0, config.training.parts),
        exclusive_region_pairs=exclusive_pairs,
        luminosities={era: config.get_era_conditions(era).luminosity for era in config.era_names},
        blinded_window=config.blinded_window,
        notes=notes,
        region_blindings={name: region.blind for name, region in config.regions.items() if region.blind is not None},
    )


def check_histogram_size(config: Config) -> None:
    """Raise `UserError` if the histograms would have more than `MAX_SAMPLE_BINS` or `MAX_TOTAL_BINS` bins."""
    specs = resolve_region_specs(config)
    bins_per_variation = sum(len(spec.regions) * prod(axis.extent for axis in spec.axes) for spec in specs)
    events = resolve_events(config)
    bin_counts = {}
    for sample, filler in events.fillers.items():
        filled_count = len(filler.variations) + 2 * len(events.systematics.rates)
        variation_count = 1 if filler.is_data else 1 + max(filled_count, 2 * events.systematics.count_parameters())
        bin_count = bins_per_variation * variation_count * (1 + len(filler.subprocesses))
        if bin_count > MAX_SAMPLE_BINS:
            raise UserError(
                f"histograms: {sample} needs {bin_count:,} bins in {len(config.all_regions)} regions and "
                f"{variation_count} variations, and the limit is {MAX_SAMPLE_BINS:,}: use fewer of these, or fewer bins"
            )
        bin_counts[config.get_era(sample), config.get_process(sample)] = bin_count
    total_count = sum(bin_counts.values())
    if total_count > MAX_TOTAL_BINS:
        raise UserError(
            f"histograms: all eras and processes need {total_count:,} bins, and the limit is {MAX_TOTAL_BINS:,}: "
            "use fewer bins, regions or variations"
        )
