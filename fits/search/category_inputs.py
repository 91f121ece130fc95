"""The binning, templates and data of one category, which is one region in one era.

A cell is one bin in (pT, mass). All bands of a category have the same cells.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from higgsjet.fits.search.bands import compute_finite_rho
from higgsjet.fits.search.templates import Template

PT_CENTRE_FRACTION = 0.3
"""The position of a pT bin's representative value within the bin. It is below 0.5 because the spectrum falls."""

CategoryKey = tuple[str, str]
"""A region and an era."""


@dataclass(frozen=True)
class CategoryInputs:
    """The histograms of one region in one era, as arrays with the axes (band, pT, mass).

    They are the same for every fit. A `FitCategory` adds the counts and the QCD estimate of one particular fit.
    """

    region: str
    era: str
    is_control: bool
    pt_edges: np.ndarray
    mass_edges: np.ndarray
    fit_mask: np.ndarray
    """The (pT, mass) mask of the fitted cells."""
    first_bands: np.ndarray
    """For each band here, the index of the loosest of the tagger's bands that were merged into it."""
    templates: Mapping[str, Template]
    """The simulated processes of the fit. They include QCD only in a control region."""
    simulated_qcd: Template
    data: np.ndarray
    has_simulated_qcd: bool = True
    """Whether the run simulates QCD. If not, `simulated_qcd` is a smooth estimate from the data."""

    @property
    def key(self) -> CategoryKey:
        """The region and the era."""
        return self.region, self.era

    @property
    def mass_centres(self) -> np.ndarray:
        """The centres of the mass bins, in GeV."""
        return (self.mass_edges[1:] + self.mass_edges[:-1]) / 2

    @property
    def cell_centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The representative ρ and pT of each cell."""
        lower_edges = self.pt_edges[:-1]
        pt_centres = lower_edges + PT_CENTRE_FRACTION * np.minimum(np.diff(self.pt_edges), lower_edges)
        pt, mass = np.meshgrid(pt_centres, self.mass_centres, indexing="ij")
        return compute_finite_rho(mass, pt), pt

    @property
    def has_fitted_signal(self) -> bool:
        """Whether any signal is in the fitted cells."""
        return bool(self.sum_signals()[:, self.fit_mask].any())

    def sum_templates(self) -> np.ndarray:
        """Return the total yields of all `templates`."""
        return self._sum_yields(self.templates.values())

    def sum_signals(self) -> np.ndarray:
        """Return the total yields of the signals."""
        return self._sum_yields(template for template in self.templates.values() if template.is_signal)

    def sum_backgrounds(self) -> np.ndarray:
        """Return the total yields of the `templates` that are not signals."""
        return self._sum_yields(template for template in self.templates.values() if not template.is_signal)

    def _sum_yields(self, templates: Iterable[Template]) -> np.ndarray:
        return sum((template.yields for template in templates), np.zeros(self.data.shape))

    def compute_signal_spectrum(self) -> np.ndarray:
        """Return the signals' yield in each mass bin."""
        return self.sum_signals().sum(axis=(0, 1))

    def merge_into_bands(self, template: Template) -> Template:
        """Return `template`, which has all of the tagger's bands, in this category's merged bands."""
        return template.map_arrays(lambda array: np.add.reduceat(array, self.first_bands, axis=-3))

    def merge_sparse_bands(self, counts: np.ndarray, min_events: float) -> tuple[Self, np.ndarray]:
        """Merge bands, from the tightest, until each has `min_events` of `counts` in the fitted cells.

        Returns the merged inputs and the merged `counts`.
        """
        complete_starts: list[int] = []
        event_count = 0.0
        for band in reversed(range(len(counts))):
            event_count += counts[band, self.fit_mask].sum()
            if event_count >= min_events:
                complete_starts.insert(0, band)
                event_count = 0.0
        starts = [0, *complete_starts[1:]]  # the loosest complete band takes any remainder

        def merge_bands(array: np.ndarray) -> np.ndarray:
            return np.add.reduceat(array, starts, axis=-3)

        merged = replace(
            self,
            first_bands=self.first_bands[starts],
            templates={process: template.map_arrays(merge_bands) for process, template in self.templates.items()},
            simulated_qcd=self.simulated_qcd.map_arrays(merge_bands),
            data=merge_bands(self.data),
        )
        return merged, merge_bands(counts)
