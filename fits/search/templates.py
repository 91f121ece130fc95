"""The histograms that the search takes, and the arrays of one simulated process."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import hist
import numpy as np

from higgsjet.errors import UserError
from higgsjet.fits.core.systematics import NOMINAL
from higgsjet.fits.search.bands import Bands

AXIS_NAMES = ("variation", "band", "pt", "mass")

Histograms = Mapping[tuple[str, str, str], hist.Hist]
"""Histograms by (region, era, process), in expected events, with the storage and axes of `create_empty_template`.

Any may be empty or missing. Regions must share no events.
"""


def create_empty_template(
    variations: Collection[str], band_count: int, pt_edges: Collection[float], mass_edges: np.ndarray
) -> hist.Hist:
    """Return an empty histogram with the search's axes. Each region may have its own `pt_edges`.

    `variations` are "nominal" and any "NAME_up" and "NAME_down". A side that is missing, or equal to the nominal, is
    the mirror image of the other. Data need only the nominal, and so does QCD outside control regions.
    """
    return hist.Hist(
        hist.axis.StrCategory(list(variations), name="variation"),
        hist.axis.Integer(0, band_count, name="band", underflow=False, overflow=False),
        hist.axis.Variable(list(pt_edges), name="pt", flow=False),
        hist.axis.Variable(mass_edges, name="mass", flow=False),
        storage=hist.storage.Weight(),
    )


@dataclass(frozen=True)
class TaggerTemplates:
    """One tagger's bands, and its histograms of the data and of simulated events that it was not trained on."""

    bands: Bands
    histograms: Histograms
    couplings: Mapping[str, Histograms] = field(default_factory=dict)
    """The signal under the weight of each term in `eft.weights.TERMS[1:]`, for the EFT regions. Only the nominal is
    read. A signal that is missing here stays as in the Standard Model."""
    higgs_pt: Mapping[str | None, Histograms] = field(default_factory=dict)
    """The measured signals in each named bin of the generated Higgs pT, and under None outside all bins."""
    sidebands: Histograms | None = None
    """The replacement for `histograms` in the fit to data that are also blinded by another mass than the fitted one.
    Its simulation excludes the events with that mass in the blinded window. None uses `histograms`."""
    ridge_control: hist.Hist | None = None
    """The data of the control sample for the ridge, summed over its regions and eras, or None without one."""


@dataclass(frozen=True)
class Template:
    """The expected events of one simulated process. Arrays have the axes (band, pT, mass)."""

    yields: np.ndarray
    variance: np.ndarray
    variations: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The yields (up, down), stacked along a first axis, by nuisance parameter."""
    strength: str | None = None
    """The name of the free parameter that scales the process."""
    coupling_terms: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The yields under the weight of each term of the couplings other than the Standard Model's."""
    is_signal: bool = False
    noise_fraction: float = 1.0
    """The fraction of `variance`, which is that of the simulated events, that is uncorrelated after smoothing."""

    def map_arrays(self, function: Callable[[np.ndarray], np.ndarray], variance: np.ndarray | None = None) -> Self:
        """Return a copy with the linear `function` applied to every array. A given `variance` is used as it is."""
        return replace(
            self,
            yields=function(self.yields),
            variance=function(self.variance) if variance is None else variance,
            variations={name: function(sides) for name, sides in self.variations.items()},
            coupling_terms={term: function(yields) for term, yields in self.coupling_terms.items()},
        )

    def replace_yields(self, yields: np.ndarray) -> Self:
        """Return a copy with new nominal `yields`, and with the variations and coupling terms scaled in proportion."""
        ratio = safe_divide(yields, self.yields)
        scaled = self.map_arrays(lambda array: ratio * array, self.variance)
        return replace(scaled, yields=yields)


def safe_divide(numerator: np.ndarray, denominator: np.ndarray, default: float = 1.0) -> np.ndarray:
    """Return the quotient where `denominator` is positive, and `default` elsewhere."""
    quotient = np.full(np.broadcast(numerator, denominator).shape, default, float)
    return np.divide(numerator, denominator, out=quotient, where=denominator > 0)


def sum_by_band(yields: np.ndarray) -> np.ndarray:
    """Return the sum of (..., band, pT, mass) `yields` over pT and mass, whose axes keep a length of 1."""
    return yields.sum(axis=(-2, -1), keepdims=True)


def read_template(histogram: hist.Hist, key: tuple[str, str, str]) -> Template:
    """Return the arrays of `histogram`, with each pair "NAME_up" and "NAME_down" as the variation "NAME".

    Raises `UserError`, which names the (region, era, process) `key`, if the histogram is malformed.
    """
    variation_names = list(histogram.axes[0])
    values = histogram.values()
    variances = histogram.variances()
    if variances is None or NOMINAL not in variation_names or tuple(histogram.axes.name) != AXIS_NAMES:
        raise UserError(f"search: the histogram of {key} needs weighted storage, a nominal, and the axes {AXIS_NAMES}")
    if not (np.isfinite(values).all() and np.isfinite(variances).all()):
        raise UserError(f"search: the histogram of {key} has a bin that is not finite")

    yields_by_variation: dict[str, np.ndarray] = dict(zip(variation_names, values, strict=True))
    nominal = yields_by_variation.pop(NOMINAL)
    variations = {}
    for systematic in dict.fromkeys(name.rpartition("_")[0] for name in yields_by_variation):
        up = yields_by_variation.get(f"{systematic}_up", nominal)
        down = yields_by_variation.get(f"{systematic}_down", nominal)
        has_up = not np.allclose(up, nominal, rtol=1e-9, atol=0)
        has_down = not np.allclose(down, nominal, rtol=1e-9, atol=0)
        if has_up or has_down:
            # Smearing can only widen a peak, so the other side of a resolution is the mirror image.
            sides = [up if has_up else 2 * nominal - down, down if has_down else 2 * nominal - up]
            variations[systematic] = np.array(sides)
    return Template(nominal, variances[variation_names.index(NOMINAL)], variations)
