"""The output of the histogram stage, and the sums and uncertainties that plots and tables show."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from higgsjet.fits.core.efficiency import Efficiency, compute_efficiency
from higgsjet.fits.core.histogram_stack import HistogramStack
from higgsjet.lazy_imports import hist
from higgsjet.results import Count, RegionYields, Yields
from higgsjet.settings import Range

YIELD = "yield"
"""The name of the histogram that has only the axes `region` and `variation`."""
N_MINUS_1_SUFFIX = " without its cut"
"""The suffix of the name of a histogram that is filled without the cut on its own column."""
SIDEBANDS_SUFFIX = " in the sidebands"
"""The suffix of the name of a histogram that is filled outside the blinded window."""
DATA_REGIONS = "regions that take the data"
"""The name under which `RegionHistograms.data_regions` is stored among the histograms."""
BACKGROUND_ROLES = ("background", "minor")
"""The roles of the processes that form the total background."""
PASS_AXIS_METADATA = "failed and passed"


def create_pass_axis(expression: str, label: str) -> Any:
    """Return the last axis of an efficiency's histogram, which has a bin for `expression` being 0 and one for 1."""
    return hist.axis.Regular(2, 0, 2, name=expression, label=label, flow=False, metadata=PASS_AXIS_METADATA)


class BinnedSum(NamedTuple):
    """The sum of several processes in each bin."""

    values: np.ndarray
    variances: np.ndarray
    up: np.ndarray
    """The sum in quadrature of the systematics that raise a bin. Each is first summed over processes and eras."""
    down: np.ndarray
    """The same for the systematics that lower a bin."""

    def to_count(self) -> Count:
        """Return the record of a sum that has no bins, as that of the histogram `YIELD`."""
        return Count(value=self.values, error=np.sqrt(self.variances), up=self.up, down=self.down)

    def to_efficiency(self) -> Efficiency:
        """Return the efficiency of a sum whose last axis is that of `create_pass_axis`."""
        return compute_efficiency(self.values, self.variances)


def _sum_increases(shifts: np.ndarray) -> np.ndarray:
    """Return the sum in quadrature of each systematic's largest increase, from (systematics, sides, ...) `shifts`."""
    return np.sqrt(np.square(shifts.max(axis=1, initial=0)).sum(axis=0))


@dataclass(frozen=True)
class RegionHistograms:
    """The histograms of every era and process."""

    histograms: Mapping[str, Mapping[tuple[str, str], hist.Hist]]
    """The histograms by name, and then by era and process. Their first axes are `region` and `variation`."""
    roles: Mapping[str, str]
    """The role of each process."""
    data_regions: Mapping[tuple[str, str], Collection[str]] = field(default_factory=dict)
    """The regions that use each era's data process. One that is absent here is used by all regions."""

    def to_flat(self) -> dict[str, hist.Hist]:
        """Return the histograms and `data_regions` under keys of the form NAME/ERA/PROCESS, for storage."""
        region_masks = {key: self._build_region_mask(key) for key in self.data_regions}
        return {
            f"{name}/{era}/{process}": histogram
            for name, histograms in {**self.histograms, DATA_REGIONS: region_masks}.items()
            for (era, process), histogram in histograms.items()
        }

    def _build_region_mask(self, key: tuple[str, str]) -> hist.Hist:
        """Return a histogram that is 1 in each region that uses the data process `key`, and 0 in the others."""
        axis = self.histograms[YIELD][key].axes["region"]
        return hist.Hist(axis, data=np.array([region in self.data_regions[key] for region in axis], float))

    @classmethod
    def from_flat(cls, flat: Mapping[str, hist.Hist], roles: Mapping[str, str]) -> Self:
        """Return the instance whose `to_flat` gave `flat`."""
        histograms: dict[str, dict[tuple[str, str], hist.Hist]] = {}
        for key, histogram in flat.items():
            name, era, process = key.split("/")
            histograms.setdefault(name, {})[era, process] = histogram
        region_masks = histograms.pop(DATA_REGIONS, {})
        data_regions = {key: list(compress(mask.axes[0], mask.values())) for key, mask in region_masks.items()}
        return cls(histograms, roles, data_regions)

    @property
    def eras(self) -> list[str]:
        return list(dict.fromkeys(era for era, _ in self.histograms[YIELD]))

    def get_data_eras(self, region: str) -> list[str]:
        """Return the eras with a sample of a data process that `region` uses."""
        eras = {
            era
            for era, process in self.histograms[YIELD]
            if self.roles[process] == "data" and region in self.data_regions.get((era, process), [region])
        }
        return [era for era in self.eras if era in eras]

    def get_compared_eras(self, region: str) -> list[str]:
        """Return the eras to sum in `region`: those with data and background, or else with data, or else all."""
        data_eras = self.get_data_eras(region)
        simulated_eras = {era for era, process in self.histograms[YIELD] if self.roles[process] in BACKGROUND_ROLES}
        return [era for era in data_eras if era in simulated_eras] or data_eras or self.eras

    def list_processes(self, *roles: str) -> list[str]:
        """Return the processes that have one of `roles` and a sample in some era."""
        filled_processes = {process for _, process in self.histograms[YIELD]}
        return [process for process, role in self.roles.items() if role in roles and process in filled_processes]

    def _get_first_histogram(self, name: str) -> hist.Hist:
        return next(iter(self.histograms[name].values()))

    def list_regions(self, name: str) -> list[str]:
        """Return the regions in which the histogram `name` is filled."""
        return list(self._get_first_histogram(name).axes["region"])

    def is_efficiency(self, name: str) -> bool:
        """Return whether the last axis of the histogram `name` is that of `create_pass_axis`."""
        return bool(self._get_first_histogram(name).axes[-1].metadata == PASS_AXIS_METADATA)

    def get_efficiency_label(self, name: str) -> str:
        return str(self._get_first_histogram(name).axes[-1].label)

    def get_binned_axes(self, name: str) -> tuple[Any, ...]:
        """Return the axes of the histogram `name` without `region`, `variation` and that of `create_pass_axis`."""
        axes = tuple(self._get_first_histogram(name).axes[2:])
        return axes[:-1] if self.is_efficiency(name) else axes

    def sum_processes(self, name: str, region: str, processes: Collection[str], eras: Collection[str]) -> BinnedSum:
        """Return the histogram `name` in `region`, summed over `processes` and `eras`."""
        region_index = self.list_regions(name).index(region)
        bin_shape = self._get_first_histogram(name).shape[2:]
        values = np.zeros((1, *bin_shape))  # the first axis broadcasts to the variations
        variances = np.zeros(bin_shape)
        for (era, process), histogram in self.histograms[name].items():
            if era in eras and process in processes:
                values = values + histogram.values()[region_index]
                variances = variances + np.asarray(histogram.variances())[region_index, 0]
        # After the nominal, the variations are each systematic's up and down.
        shifts = (values[1:] - values[0]).reshape(-1, 2, *bin_shape)
        return BinnedSum(values[0], variances, _sum_increases(shifts), _sum_increases(-shifts))

    def _build_region_yields(
        self, region: str, eras: Collection[str], luminosities: Mapping[str, float]
    ) -> RegionYields:
        def count_events(processes: Collection[str], name: str = YIELD) -> Count:
            return self.sum_processes(name, region, processes, eras).to_count()

        backgrounds = self.list_processes(*BACKGROUND_ROLES)
        has_sidebands = YIELD + SIDEBANDS_SUFFIX in self.histograms
        has_data = set(eras) <= set(self.get_data_eras(region))
        return RegionYields(
            processes={
                process: count_events([process]) for process in self.list_processes("signal", *BACKGROUND_ROLES)
            },
            background=count_events(backgrounds),
            sidebands=count_events(backgrounds, YIELD + SIDEBANDS_SUFFIX) if has_sidebands else None,
            data=round(count_events(self.list_processes("data")).value) if has_data else None,
            luminosity=sum(luminosities[era] for era in eras),
        )

    def build_yields(
        self,
        luminosities: dict[str, float],
        blinded: Range | None,
        decorrelated: Mapping[str, Sequence[Sequence[float]]],
        notes: list[str],
    ) -> Yields:
        """Return the record for `yields.json`. The arguments become its fields of the same names."""
        regions = self.list_regions(YIELD)
        summed_yields = {
            region: self._build_region_yields(region, self.get_compared_eras(region), luminosities)
            for region in regions
        }
        yields_by_era = {}
        for era in self.eras:
            yields_by_era[era] = {region: self._build_region_yields(region, [era], luminosities) for region in regions}
        return Yields(
            luminosities=luminosities,
            regions=summed_yields,
            by_era=yields_by_era,
            blinded=blinded,
            decorrelated={name: [list(row) for row in rows] for name, rows in decorrelated.items()},
            notes=notes,
        )

    def iter_root_stacks(self) -> Iterator[HistogramStack]:
        """Yield the objects of `histograms.root`, in stacks over the regions."""
        for name, histograms in self.histograms.items():
            if name.removesuffix(SIDEBANDS_SUFFIX) == YIELD or N_MINUS_1_SUFFIX in name:
                continue
            is_efficiency = self.is_efficiency(name)
            regions = self.list_regions(name)
            for (era, process), histogram in histograms.items():
                parts: dict[str, Any] = {"": histogram}
                if is_efficiency:
                    parts = {"/passed": histogram[..., 1], "/total": histogram[..., sum]}
                for suffix, part in parts.items():
                    paths = [
                        f"regions/{region}/{era}/{process}/{_format_root_name(name)}{suffix}" for region in regions
                    ]
                    yield from _iter_root_variations(paths, part, SIDEBANDS_SUFFIX not in name)
            if is_efficiency:
                yield from self._iter_root_efficiencies(name)

    def _iter_root_efficiencies(self, name: str) -> Iterator[HistogramStack]:
        """Yield the efficiency and the ends of its interval for the data, the total background and each signal."""
        groups = {"background": self.list_processes(*BACKGROUND_ROLES), "data": self.list_processes("data")}
        groups |= {f"signal_{process}": [process] for process in self.list_processes("signal")}
        axes = self.get_binned_axes(name)
        flow_bins = [(int(axis.traits.underflow), int(axis.traits.overflow)) for axis in axes]
        for region in self.list_regions(name):
            for group, processes in groups.items():
                if not processes or (group == "data" and not self.get_data_eras(region)):
                    continue
                efficiency = self.sum_processes(name, region, processes, self.get_compared_eras(region)).to_efficiency()
                directory = f"efficiencies/{region}/{_format_root_name(name)}/{group}"
                paths = [f"{directory}/{key}" for key in ("value", "low", "high")]
                rows = [np.nan_to_num(row, nan=default) for row, default in zip(efficiency, (0, 0, 1), strict=True)]
                values = np.pad(rows, [(0, 0), *flow_bins])
                yield HistogramStack(paths, axes, values, np.zeros_like(values))


def _format_root_name(name: str) -> str:
    return name.replace(SIDEBANDS_SUFFIX, "_sidebands")


def _iter_root_variations(paths: list[str], histogram: Any, include_variations: bool) -> Iterator[HistogramStack]:
    """Yield the nominal histogram of each region, and then each region's whole with the variation as its last axis."""
    _, variation_axis, *axes = histogram.axes
    values = histogram.values(flow=True)[: len(paths)]
    variances = histogram.variances(flow=True)[: len(paths)]
    yield HistogramStack(paths, axes, values[:, 0], variances[:, 0])
    if include_variations and len(variation_axis) > 1:
        variation_paths = [f"{path}_variations" for path in paths]
        yield HistogramStack(
            variation_paths, [*axes, variation_axis], np.moveaxis(values, 1, -1), np.moveaxis(variances, 1, -1)
        )
