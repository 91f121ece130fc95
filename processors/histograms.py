"""Filling histograms by region and variation from a sample's events."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from higgsjet.errors import UserError
from higgsjet.lazy_imports import hist
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.columns.builtins import Cut
from higgsjet.processors.corrections.b_tag import EfficiencyMap
from higgsjet.processors.corrections.calibration import Variation
from higgsjet.processors.corrections.object_corrections import MISSING_PT_PREFIXES, SMALL_JETS
from higgsjet.processors.event_model import EventModel
from higgsjet.processors.event_table import DerivedColumn, EventRows, EventTable, TableSettings
from higgsjet.processors.expressions.program import Node
from higgsjet.processors.expressions.values import Numbers, Objects
from higgsjet.processors.heap import raise_malloc_thresholds
from higgsjet.processors.histogram_kernels import add_entries, find_bins, get_contents
from higgsjet.processors.regions import (
    SELECTION_REGION,
    Blinding,
    RegionSelection,
    RegionWeights,
    compute_blinding_mask,
    merge_blindings,
    resolve_blinding,
)

NOMINAL = "nominal"
TEST_FRACTION_SCALE = "tested share"
"""The column with the factor that scales a single fold's test events up to their sample. It is 0 for other events."""
CATEGORY_AXES = ("region", "variation")
COLUMN_SUFFIX = " column"
"""The suffix of the name of an axis whose column has the same name as one of the `CATEGORY_AXES`."""
COSTLY_PREFIXES = (SMALL_JETS, *MISSING_PT_PREFIXES)
"""The branches whose corrections cost most, since they take a value for each small jet in each variation."""

Histograms = dict[tuple[str, str], "hist.Hist"]
"""By the name of the subprocess, which is empty for the rest of the sample, and by the name of the spec."""


@dataclass(frozen=True)
class HistogramSpec:
    """A histogram to fill. Its axes are `region`, then `variation`, and then `axes`."""

    name: str
    regions: tuple[str, ...]
    axes: tuple[Any, ...] = ()
    """The `hist` axes, each named after its expression. A list of objects fills once for each object."""
    generator: str = "genWeight"
    """The column with the generator's weight."""
    factor: str | None = None
    """A column that multiplies the weight."""
    varied: bool = True
    """Whether the `variation` axis has the sample's variations as well as the nominal entry."""
    skipped_cut: str | None = None
    """The column whose cuts the regions do not apply, for an N − 1 plot."""
    sidebands: bool = False
    """Whether the blinded window is removed from simulation too, so that it can be compared with the data."""
    exclusive_regions: tuple[str, ...] = ()
    """An event enters only the first of these regions that contains it, as a likelihood requires."""
    fold_underflow: Collection[str] = ()
    """The names of the axes whose first bin also holds the values below its lower edge."""
    fold_overflow: Collection[str] = ()
    """The names of the axes whose last bin also holds the values above its upper edge."""

    @property
    def expressions(self) -> list[str]:
        return [axis.name.removesuffix(COLUMN_SUFFIX) for axis in self.axes]

    def fold_values(self, axis: Any, values: np.ndarray) -> np.ndarray:
        """Return `values`, with those that the first or last bin of `axis` absorbs moved into that bin.

        Bins exclude their upper edge, except for a last edge of 1: a rounded score often equals 1.
        """
        if axis.traits.discrete:
            return values
        if axis.name in self.fold_underflow:
            values = np.where(values < axis.edges[0], axis.centers[0], values)
        if axis.name in self.fold_overflow:
            values = np.where(values >= axis.edges[-1], axis.centers[-1], values)
        if axis.edges[-1] == 1:
            values = np.where(values == 1, axis.centers[-1], values)
        return values


@dataclass(frozen=True)
class HistogramFiller:
    """All settings that determine one sample's histograms. It is pickled and sent to the workers."""

    regions: Mapping[str, RegionSelection]
    model: EventModel = field(default_factory=EventModel)
    variations: tuple[str, ...] = ()
    subprocesses: Mapping[str, tuple[Cut, ...]] = field(default_factory=dict)
    """The processes into which the sample is split. A row goes to the first whose cuts it passes, or else to ""."""
    blinding: DataSettings = DataSettings()
    blinded_columns: tuple[str, ...] = ("msd",)
    derived: Mapping[str, DerivedColumn] = field(default_factory=dict)
    efficiency_maps: Mapping[str, EfficiencyMap] = field(default_factory=dict)
    """By the name of a b-tag weight."""
    single_fold_columns: frozenset[str] = frozenset()
    """Columns that only the test events of a single fold have. `TEST_FRACTION_SCALE` scales those events up."""

    @property
    def is_data(self) -> bool:
        return self.model.is_data

    @property
    def preserves_rate(self) -> bool:
        """Whether some variations are to be scaled to the sample's nominal rate, once all its shards are known."""
        return any(member.preserve_rate for member in self.model.members.values())

    def uses_single_fold(self, expressions: Iterable[str]) -> bool:
        """Return whether any of `expressions` reads one of `single_fold_columns`."""
        columns = self.single_fold_columns
        return bool(columns) and not columns.isdisjoint(self.model.list_external_columns(expressions))

    def build_table(self, rows: EventRows, variations: Collection[str] | None = None) -> EventTable:
        """Return the table of `rows` under the nominal corrections and `variations`, or under all variations."""
        own_variations = self.model.corrections.variations
        selected = [entry for entry in own_variations if variations is None or str(entry) in variations]
        return EventTable(rows, TableSettings(self.model, [Variation(), *selected], self.derived, self.efficiency_maps))

    def get_blinding(self, region_name: str, skipped_cut: str | None = None) -> Blinding:
        """Return the windows that a region hides. Outside the regions' cuts, data is hidden by all their windows."""
        if self.blinding.unblind:
            return ()
        default = resolve_blinding(self.blinding, self.blinded_columns)
        names = [region_name]
        if skipped_cut or region_name == SELECTION_REGION:
            names = [name for name in self.regions if name != SELECTION_REGION]
        return merge_blindings((self.regions[name] for name in names), default)

    def compute_weights(self, table: EventTable, region_name: str) -> np.ndarray:
        """Return each row's weight under the table's variation. It is 0 outside the region, and for blinded data."""
        region = self.regions[region_name]
        passes = region.takes_rows(table)
        if self.is_data:
            passes = passes & ~compute_blinding_mask(table, self.get_blinding(region_name))
        tables = RegionWeights(table, [table.variation]).get_tables(region_name, region)
        corrections = tables.varied.get(table.variation, table.get_variation_row(tables.nominal))
        return np.where(table.get_variation_row(passes), table["genWeight"] * corrections, 0)

    def create_histogram(self, spec: HistogramSpec) -> hist.Hist:
        """Return an empty histogram with the axes of `spec`."""
        variations = [NOMINAL, *self.variations] if spec.varied else [NOMINAL]
        variation_axis = hist.axis.StrCategory(variations, name="variation", overflow=False)
        region_axis = hist.axis.StrCategory(spec.regions, name="region", overflow=False)
        return hist.Hist(region_axis, variation_axis, *spec.axes, storage=hist.storage.Weight())

    def __call__(self, row_groups: Iterable[EventRows], specs: Sequence[HistogramSpec]) -> Histograms:
        """Return the histograms of all `row_groups`, in generator weights."""
        raise_malloc_thresholds()
        histograms = {
            (name, spec.name): self.create_histogram(spec) for name in ("", *self.subprocesses) for spec in specs
        }
        contents = {key: get_contents(histogram) for key, histogram in histograms.items()}
        variations = self.variations if any(spec.varied for spec in specs) else ()
        selection_specs = [spec for spec in specs if SELECTION_REGION in spec.regions]
        region_specs = [spec for spec in specs if SELECTION_REGION not in spec.regions]
        for rows in row_groups:
            table = self.build_table(rows, variations)
            prefilter = _RegionPrefilter(self, table, region_specs)
            needed_rows = [np.zeros(0, int)]
            for indices, block in table.iter_frozen_blocks(
                np.arange(len(table)), self._list_roots(table, selection_specs)
            ):
                block.check_reach()
                _BlockFiller(self, block, contents, variations).fill_histograms(selection_specs)
                needed_rows.append(indices[prefilter.find_rows(block)])
            roots = self._list_roots(table, region_specs)
            for _, block in table.iter_frozen_blocks(np.sort(np.concatenate(needed_rows)), roots):
                _BlockFiller(self, block, contents, variations).fill_histograms(region_specs)
        own_variations = {*map(str, self.model.corrections.variations), *_list_weight_variations(self.model)}
        other_indices = [index for index, name in enumerate(variations, 1) if name not in own_variations]
        for array in contents.values():
            if array.shape[1] > 1:  # only other samples have these variations
                array[:, other_indices] = array[:, :1]
        return histograms

    def _list_roots(self, table: EventTable, specs: Sequence[HistogramSpec]) -> list[Node]:
        """Return the nodes of the selection, and of the regions and the axes of `specs`."""
        regions = [self.regions[name] for name in dict.fromkeys(name for spec in specs for name in spec.regions)]
        cuts = [*table.selection_cuts.values(), *(cut for region in regions for cut in region.list_cuts())]
        expressions = {"pt", *(text for spec in specs for text in spec.expressions if table.is_expression(text))}
        axis_nodes = [node for text in expressions for node in table.compiler.compile_numbers(text).nodes]
        return [table.compile_cuts(dict.fromkeys(cuts)).node, *axis_nodes]


class _RegionPrefilter:
    """Finds the events that can fill `specs` from the cheap cuts, so that the costly ones see few events."""

    def __init__(self, filler: HistogramFiller, table: EventTable, specs: Sequence[HistogramSpec]) -> None:
        self.filler = filler
        self.compiler = table.compiler
        rank_cost = cache(self._rank_cost)
        selections = dict.fromkeys((name, spec.skipped_cut) for spec in specs for name in spec.regions)
        self.stages: list[list[tuple[RegionSelection, Numbers]]] = [[], []]
        """By the highest cost of its cuts, each region with a condition that its events meet."""
        for name, skipped_cut in selections:
            region = filler.regions[name]
            cuts = [*table.selection_cuts.values(), *region.list_cuts(skipped_cut)]
            for max_cost, stage in enumerate(self.stages if region.takes_sample else ()):
                stage.append((region, table.compile_cuts(cut for cut in cuts if rank_cost(cut.expression) <= max_cost)))

    def _rank_cost(self, expression: str) -> int:
        """Return 2 if `expression` needs the small jets' corrections, 1 if it needs a derived column, and else 0."""
        program = self.compiler.program
        roots = [self.compiler.compile_column(expression).node]
        branches = filter(self.filler.model.corrections.changes_branch, program.list_branches(roots))
        if any(branch.partition("_")[0] in COSTLY_PREFIXES for branch in branches):
            return 2
        return int(not self.filler.derived.keys().isdisjoint(program.list_parameters(roots, "column")))

    def find_rows(self, table: EventTable) -> np.ndarray:
        """Return the indices of the events of `table` that pass the cheap cuts of a region under some variation."""
        rows = np.arange(len(table))
        is_needed = table.evaluate_condition(table.compile_selection([])).any(axis=0)
        for index, stage in enumerate(self.stages):
            if index and stage == self.stages[index - 1]:
                break
            if index:
                rows = rows[is_needed]
                table = table.take_rows(np.flatnonzero(is_needed))
                is_needed = np.ones(len(rows), bool)
            passes = np.zeros(len(rows), bool)
            for region, condition in stage:
                is_triggered = region.compute_trigger_mask(table)
                if is_triggered.any():
                    passes |= table.evaluate_condition(condition).any(axis=0) & is_triggered
            is_needed &= passes
        return rows[is_needed]


def _list_weight_variations(model: EventModel) -> list[str]:
    return [*map(str, model.weight_variations), *model.members]


class _Entries(NamedTuple):
    """The tables of one region's events or objects, in the form that `add_entries` takes."""

    passes: np.ndarray
    weights: np.ndarray
    varied_weights: np.ndarray
    """With a row for each variation of the weights."""
    rows: np.ndarray
    """The entries that pass under some variation."""


class _BlockFiller:
    """Adds the events of one table to the `contents` of a sample's histograms."""

    def __init__(
        self,
        filler: HistogramFiller,
        table: EventTable,
        contents: Mapping[tuple[str, str], np.ndarray],
        variations: Sequence[str],
    ) -> None:
        self.filler = filler
        self.table = table
        self.contents = contents
        self.weight_names = [name for name in _list_weight_variations(filler.model) if name in variations]
        axis_indices = {name: index for index, name in enumerate(("", *variations))}
        self.object_targets = np.array([axis_indices[str(entry)] for entry in table.settings.variations], np.int64)
        self.weight_targets = np.array([axis_indices[name] for name in self.weight_names], np.int64)
        self.region_weights = RegionWeights(table, self.weight_names)
        self._unit_factors = np.ones((1, len(table)))
        self._weights: dict[tuple[int, str], tuple[np.ndarray, np.ndarray]] = {}
        self._entries: dict[tuple[object, ...], list[_Entries]] = {}

    @cached_property
    def _subprocess_masks(self) -> list[np.ndarray]:
        """The table of the events of the sample's own process, and then that of each subprocess."""
        is_unassigned = np.ones((1, len(self.table)), bool)
        masks = []
        for cuts in self.filler.subprocesses.values():
            masks.append(is_unassigned & self.table.evaluate_cuts(cuts))
            is_unassigned = is_unassigned & ~masks[-1]
        return [is_unassigned, *masks]

    def fill_histograms(self, specs: Sequence[HistogramSpec]) -> None:
        for spec in specs:
            scope, bins = self._find_flat_bins(spec)
            for region_index, region_name in enumerate(spec.regions):
                entries_by_subprocess = self._get_entries(spec, region_name, scope)
                if not any(len(entries.rows) for entries in entries_by_subprocess):
                    continue
                factors = self._spread_over_objects(self._compute_factors(spec, region_name), scope)
                for subprocess, entries in zip(("", *self.filler.subprocesses), entries_by_subprocess, strict=True):
                    contents = self.contents[subprocess, spec.name]
                    passes, weights, varied_weights, rows = entries
                    targets = self.object_targets if spec.varied else self.object_targets[:1]
                    add_entries(contents, region_index, targets, rows, passes, weights, factors, bins)
                    if spec.varied and self.weight_names:
                        tables = passes[:1], varied_weights, factors[:1], bins[:1]
                        add_entries(contents, region_index, self.weight_targets, rows, *tables)

    def _spread_over_objects(self, event_table: np.ndarray, scope: Objects | None) -> np.ndarray:
        return event_table.take(self.table.branches.get_event_indices(scope.base), axis=1) if scope else event_table

    def _find_flat_bins(self, spec: HistogramSpec) -> tuple[Objects | None, np.ndarray]:
        """Return the objects that fill `spec`, if any, and the table of their bins, or of the events' bins."""
        table = self.table
        lists = {}
        for expression in spec.expressions:
            if table.is_expression(expression):
                values = table.compiler.compile_numbers(expression)
                if values.scope:
                    lists[expression] = values
        scopes = {values.scope for values in lists.values()}
        if len(scopes) > 1:
            raise UserError(f"the axes of the histogram {spec.name} are lists of different objects")
        scope = scopes.pop() if scopes else None
        flat_bins = self._spread_over_objects(np.zeros((1, len(table)), np.int32), scope)
        stride = 1
        for axis, expression in zip(spec.axes, spec.expressions, strict=True):
            is_list = expression in lists
            coordinates = table.evaluate_numbers(lists[expression]) if is_list else table.evaluate_column(expression)
            bins = find_bins(axis, spec.fold_values(axis, coordinates))
            bins = bins if is_list else self._spread_over_objects(bins, scope)
            flat_bins = bins if stride == 1 and axis is spec.axes[0] else _combine_bins(flat_bins, bins, stride)
            stride *= axis.extent
        return scope, flat_bins

    def _compute_factors(self, spec: HistogramSpec, region_name: str) -> np.ndarray:
        filler = self.filler
        if spec.factor:
            return np.asarray(self.table.evaluate_column(spec.factor), float)
        cuts = filler.regions[region_name].list_cuts()
        if filler.uses_single_fold([*spec.expressions, *(cut.expression for cut in cuts)]):
            return np.asarray(self.table.evaluate_column(TEST_FRACTION_SCALE), float)
        return self._unit_factors

    def _get_entries(self, spec: HistogramSpec, region_name: str, scope: Objects | None) -> list[_Entries]:
        """Return the entries of each subprocess."""
        is_blinded = self.filler.is_data or spec.sidebands
        key = region_name, spec.generator, spec.skipped_cut, is_blinded, spec.exclusive_regions, scope
        if key in self._entries:
            return self._entries[key]
        table = self.table
        regions = self.filler.regions
        passes = regions[region_name].takes_rows(table, spec.skipped_cut)
        if not passes.any():
            return self._entries.setdefault(key, [])
        if is_blinded:
            passes = passes & ~compute_blinding_mask(table, self.filler.get_blinding(region_name, spec.skipped_cut))
        for earlier_region in spec.exclusive_regions:
            if earlier_region == region_name:
                break
            passes = passes & ~regions[earlier_region].contains_rows(table)
        weights = [self._spread_over_objects(entry, scope) for entry in self._get_weights(spec, region_name)]
        self._entries[key] = []
        for mask in self._subprocess_masks:
            subprocess_passes = self._spread_over_objects(passes & mask, scope)
            if scope:
                subprocess_passes = subprocess_passes & table.evaluator.evaluate_node(scope.node)
            rows = np.flatnonzero(subprocess_passes.any(axis=0))
            self._entries[key].append(_Entries(subprocess_passes, weights[0], weights[1], rows))
        return self._entries[key]

    def _get_weights(self, spec: HistogramSpec, region_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the events' weights under the variations of the objects, and under those of the weights."""
        tables = self.region_weights.get_tables(region_name, self.filler.regions[region_name], spec.skipped_cut)
        key = id(tables), spec.generator
        if key not in self._weights:
            generator_weights = self.table.evaluate_column(spec.generator)
            varied = np.array([tables.varied.get(name, tables.nominal[0]) for name in self.weight_names])
            varied = varied.reshape(len(self.weight_names), len(self.table))
            self._weights[key] = generator_weights * tables.nominal, generator_weights[0] * varied
        return self._weights[key]


def _combine_bins(flat_bins: np.ndarray, bins: np.ndarray, stride: int) -> np.ndarray:
    return np.where((flat_bins < 0) | (bins < 0), np.int32(-1), flat_bins + np.int32(stride) * bins)
