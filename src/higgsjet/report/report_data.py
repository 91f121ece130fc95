"""The inputs of the report: a run's results, histograms and arrays, and the labels and colours to draw them with."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

import hist
import numpy as np

from higgsjet.files import read_histograms, read_templates
from higgsjet.reserved_names import BASELINE
from higgsjet.results import RegionBlindings, Results, Trial
from higgsjet.search_results import SearchResult
from higgsjet.settings import Range

ValueT = TypeVar("ValueT")

LHC_ENERGIES_GEV = {**dict.fromkeys(range(2015, 2019), 13_000.0), **dict.fromkeys(range(2022, 2027), 13_600.0)}
"""The energy of proton collisions in each year."""
YEAR = re.compile(r"20\d\d")


@dataclass(frozen=True)
class PlotMetadata:
    """All that figures and tables need from the config. It is stored as `templates/setup.json`."""

    roles: dict[str, str]
    """The role of each process, subprocesses included."""
    labels: dict[str, str]
    """The label of each process, subprocesses included."""
    colours: dict[str, str]
    """The colour of each process, subprocesses included."""
    processes: dict[str, list[str]]
    """The sample names of each process that is not a subprocess."""
    samples: dict[str, str]
    """The label of each sample."""
    regions: dict[str, str]
    """The label of each region."""
    source: str
    """The generator and the detector, for a figure's corner. It is empty if any sample comes from files."""
    blinded: Range | None
    """The mass window that is removed from the data, or None if no data is blinded."""
    masses: tuple[str, ...]
    """The columns to which the blinded window applies."""
    extents: dict[str, tuple[Range, Range]]
    """The coordinate ranges of each image's rows and columns."""
    seed: int
    config: str
    """The config as YAML."""
    versions: dict[str, str]
    normalised: bool = True
    """Whether the events are weighted to a luminosity."""
    luminosity: float = 0
    """The luminosity that a figure states, in fb⁻¹."""
    luminosities: dict[str, float] = field(default_factory=dict)
    """The luminosity of each era, in fb⁻¹."""
    selection: str = ""
    """A description of the cuts that every candidate has passed."""
    windows: dict[str, str] = field(default_factory=dict)
    """A description of each region's additional cuts."""
    signal_regions: tuple[str, ...] = ()
    experiment: str | None = None
    label: str = ""
    """The text after the experiment's name, such as "Preliminary"."""
    order: tuple[str, ...] = ()
    """The processes whose position the config sets, from the bottom of a stack."""
    tagger_labels: dict[str, str] = field(default_factory=dict)
    """The label of every tagger, in drawing order."""
    tagger_colours: dict[str, str] = field(default_factory=dict)
    energies: dict[str, float] = field(default_factory=dict)
    """The collision energy in GeV of each era for which the config gives it."""
    region_blindings: RegionBlindings = field(default_factory=dict)
    trial: Trial | None = None
    format: int = 1

    def get_energy(self, era: str) -> float | None:
        """Return the collision energy in GeV: the config's, or else that of a year in the name `era`, or None."""
        year = YEAR.search(era)
        return self.energies.get(era) or (LHC_ENERGIES_GEV.get(int(year[0])) if year else None)

    def _describe_luminosity(self) -> str:
        """Return the luminosity at each collision energy. The energies are left out if `source` has one."""
        luminosities_by_energy: dict[float | None, float] = defaultdict(float)
        for era, luminosity in self.luminosities.items():
            luminosities_by_energy[self.get_energy(era)] += luminosity
        if self.source or None in luminosities_by_energy or not luminosities_by_energy:
            return f"{self.luminosity:.4g} fb$^{{-1}}$"
        scale = self.luminosity / sum(luminosities_by_energy.values())  # it is 1 unless the fitted eras aren't stored
        return " + ".join(
            f"{scale * luminosity:.4g} fb$^{{-1}}$ ({energy / 1000:g} TeV)"
            for energy, luminosity in luminosities_by_energy.items()
            if energy
        )

    @property
    def corner_text(self) -> str:
        """The source of the events and the luminosity, for a figure's upper right corner."""
        luminosity_text = self._describe_luminosity() if self.normalised else "not normalised"
        if self.trial:
            luminosity_text = f"{self.trial.description}, {luminosity_text}"
        return f"{self.source}, {luminosity_text}" if self.source else luminosity_text

    @property
    def title(self) -> str:
        """The labels of the signal processes."""
        return ", ".join(self.labels[name] for name in self.list_processes("signal")) or "jets"

    def restrict_to_eras(self, eras: Sequence[str]) -> Self:
        """Return a copy with the luminosity of `eras` alone. If `eras` is empty, all are kept."""
        if not eras:
            return self
        luminosities = {era: self.luminosities[era] for era in eras}
        return replace(self, luminosity=sum(luminosities.values()), luminosities=luminosities)

    def describe_selection(self, region: str | None = None) -> str:
        """Return the common cuts and those of `region`, which defaults to the signal regions.

        Several signal regions are only named.
        """
        regions = self.signal_regions if region is None else (region,)
        if len(regions) > 1:
            return f"{self.selection}; the regions {'; '.join(self.regions[name] for name in regions)}"
        region_cuts = [f"{self.regions[name]}: {self.windows[name]}" for name in regions if self.windows[name]]
        return "; ".join([self.selection, *region_cuts])

    def list_processes(self, *roles: str) -> list[str]:
        """Return the processes, without subprocesses, that have samples and one of `roles`."""
        return [name for name in self.processes if self.roles[name] in roles]

    def sort_processes(self, processes: Iterable[str]) -> list[str]:
        """Return `processes` with those of `order` first. The others keep their sequence."""
        return sorted(processes, key=lambda name: self.order.index(name) if name in self.order else len(self.order))

    def sort_stack(self, sizes: Mapping[str, float]) -> list[str]:
        """Return the processes from the bottom of a stack: those of `order`, and then the others by rising size."""
        return self.sort_processes(sorted(sizes, key=sizes.__getitem__))


@dataclass(frozen=True)
class StoredRun:
    """The argument of every function that draws one of the catalogue's figures."""

    metadata: PlotMetadata
    results: Results
    histograms: dict[str, hist.Hist]
    """The mass and pT spectra as SAMPLE/NAME, and the likelihood scans of the couplings."""
    arrays: dict[str, np.ndarray]
    """The output of the explain stage, as FIGURE/NAME."""

    @classmethod
    def from_directory(cls, output_directory: Path, metadata: PlotMetadata, results: Results) -> Self:
        """Read the histograms and arrays of the run in `output_directory`."""
        histograms: dict[str, hist.Hist] = {}
        for file_name in "masses.zip", "couplings.zip":
            path = output_directory / "templates" / file_name
            if path.exists():
                histograms |= read_templates(path)
        if results.search and results.search.couplings:
            histograms |= read_histograms(output_directory / "search.root")
        with np.load(output_directory / "studies.npz", allow_pickle=False) as arrays:
            return cls(metadata, results, histograms, dict(arrays))

    @property
    def search(self) -> SearchResult:
        """The search's results, for a figure that requires the section `search`."""
        assert self.results.search
        return self.results.search

    def get_tagger_label(self, tagger: str) -> str:
        """Return the tagger's label, with a remark if it uses the generator's truth."""
        if tagger == BASELINE:
            return "no tagger"
        return self.results.label(tagger).replace(tagger, self.metadata.tagger_labels[tagger], 1)

    def get_tagger_colour(self, tagger: str) -> str:
        return self.metadata.tagger_colours[tagger]

    def iter_taggers(self, values_by_tagger: Mapping[str, ValueT]) -> Iterator[tuple[str, ValueT]]:
        """Yield the items of `values_by_tagger` in drawing order."""
        for name in self.metadata.tagger_labels:
            if name in values_by_tagger:
                yield name, values_by_tagger[name]

    def get_arrays(self, figure_name: str) -> dict[str, np.ndarray]:
        """Return the arrays that the explain stage computed for one figure, by name."""
        prefix = f"{figure_name}/"
        return {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
