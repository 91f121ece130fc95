"""The yields of one process with their variations, and their conversion to a process of a model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import hist
import numpy as np

from higgsjet.fits.core.model import SYSTEMATIC, Process, format_label
from higgsjet.fits.core.negative_bins import cancel_negative_bins
from higgsjet.fits.core.systematics import SIDES, ProcessKey, Systematics

MIN_RATE_FACTOR = 1e-3
"""The floor of a variation's factor on the total yield, whose logarithm is interpolated."""
RELATIVE_TOLERANCE = 1e-9
"""A smaller change of a yield is rounding error."""


@dataclass(frozen=True)
class ProcessTemplate:
    """The expected events of one process in the bins of a histogram."""

    yields: np.ndarray
    variances: np.ndarray
    variations: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The yields up and down, stacked along a first axis, by the name of each systematic that changes them."""

    @classmethod
    def from_histogram(cls, histogram: hist.Hist, key: ProcessKey, systematics: Systematics) -> Self:
        """Return the first region of an entry of `SampleHistograms.sum_by_process`, with the rate systematics too."""
        values = histogram.values()[0]
        yields = values[0]
        names = [name.removesuffix(f"_{SIDES[0]}") for name in list(histogram.axes["variation"])[1::2]]
        pairs = values[1:].reshape(len(names), 2, *yields.shape)
        variations = {name: sides for name, sides in zip(names, pairs, strict=True) if (sides != yields).any()}
        for name, factors in systematics.rates.items():
            if key in factors:
                up, down = variations.get(name, (yields, yields))
                variations[name] = np.array([factors[key][0] * up, factors[key][1] * down])
        return cls(yields, np.asarray(histogram.variances())[0, 0], variations)

    def get_sides(self, name: str) -> np.ndarray:
        """Return the yields up and down under the systematic `name`, which need not change them."""
        return self.variations[name] if name in self.variations else np.array([self.yields, self.yields])

    def __add__(self, other: Self) -> Self:
        names = dict.fromkeys((*self.variations, *other.variations))
        variations = {name: self.get_sides(name) + other.get_sides(name) for name in names}
        return type(self)(self.yields + other.yields, self.variances + other.variances, variations)

    def __getitem__(self, index: tuple[int, ...] | np.ndarray) -> Self:
        """Return the bins that NumPy's `index` selects from `yields`."""
        variations = {name: np.array([up[index], down[index]]) for name, (up, down) in self.variations.items()}
        return type(self)(self.yields[index], self.variances[index], variations)

    def cancel_negative_bins(self) -> Self:
        """Return a copy in which each negative bin is cancelled against its neighbours, in every variation."""
        variations = {name: np.array([*map(cancel_negative_bins, sides)]) for name, sides in self.variations.items()}
        return type(self)(cancel_negative_bins(self.yields), self.variances, variations)

    def clear_bins(self, mask: np.ndarray) -> Self:
        """Return a copy without events in the bins `mask`."""
        variations = {name: sides * ~mask for name, sides in self.variations.items()}
        return type(self)(self.yields * ~mask, self.variances * ~mask, variations)

    def remove_variations(self, names: Collection[str]) -> Self:
        """Return a copy without the systematics `names`."""
        variations = {name: sides for name, sides in self.variations.items() if name not in names}
        return type(self)(self.yields, self.variances, variations)

    def build_process(self, name: str, factors: Sequence[str], has_errors: bool = True) -> Process:
        """Return a one-dimensional template with a positive total as the process `name`, scaled by `factors`.

        Each systematic becomes a factor on the total and a change of shape that preserves it, as in Combine.
        """
        total = self.yields.sum()
        rates = {}
        shapes = {}
        for systematic, sides in self.variations.items():
            parameter = format_label(SYSTEMATIC, systematic)
            side_factors = sides.sum(axis=1) / total
            if abs(side_factors - 1).max() > RELATIVE_TOLERANCE:
                up_factor, down_factor = side_factors.clip(MIN_RATE_FACTOR)
                rates[parameter] = (up_factor, down_factor)
            up, down = (
                side / factor if factor > 0 else self.yields for side, factor in zip(sides, side_factors, strict=True)
            )
            if not np.allclose([up, down], self.yields, rtol=RELATIVE_TOLERANCE, atol=0):
                shapes[parameter] = (up, down)
        errors = np.sqrt(self.variances) if has_errors else None
        return Process(name, self.yields, factors, rates=rates, shapes=shapes, errors=errors)
