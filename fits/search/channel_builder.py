"""The channels of one category, as the records from which a workspace is built.

QCD is free in each cell of the loosest band: a shapefactor, which the other bands share. In those bands it is one
process for each Bernstein polynomial in (ρ, ln pT), whose factors are the transfer factor's coefficients, and one more
process without events, whose shape variations are the ridge.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from higgsjet.fits.core.model import PROCESS, Channel, Parameter, Process, format_label
from higgsjet.fits.search.fit_category import ChannelLayout, FitCategory
from higgsjet.fits.search.templates import Template, safe_divide
from higgsjet.fits.search.transfer_factor import Order, compute_bernstein_basis, find_free_pt_bins, find_supported_order

MAX_QCD_FACTOR = 1000.0
MIN_TRANSFER_COEFFICIENT = 0.02
TRANSFER_PARAMETER = Parameter(1, (MIN_TRANSFER_COEFFICIENT, MAX_QCD_FACTOR))
MAX_RATE_FACTOR = 20.0
"""The cap on a variation's change of a band's rate, in either direction. One of a few events can empty a band."""
VARIATION_TOLERANCE = 1e-9
"""A smaller relative change of a rate or a shape is dropped."""
MIN_VARIANCE_FRACTION = 0.02
"""The simulation's variance gets no parameter below this fraction of a bin's Poisson variance."""
MIN_VARIANCE_FRACTION_IF_MEASURED = 1e-4
"""The same for a process whose strength is fitted. Noise in its template lowers the strength by a few percent, unless
the fit models it."""


class _SplitVariations(NamedTuple):
    rates: list[dict[str, tuple[float, float]]]
    """For each band, the factors (up, down) on its total, by nuisance parameter."""
    shape_names: list[str]
    """The nuisance parameters that change the shape."""
    shapes: np.ndarray
    """Their (parameter, side, band, pT, mass) yields, with each band's total restored."""


def build_channels(
    category: FitCategory, order: Order, qcd_variations: Mapping[str, np.ndarray]
) -> tuple[list[Channel], dict[str, Parameter]]:
    """Return the channels of `category`, and the free parameters of their QCD.

    Args:
        order: The highest order of a transfer factor.
        qcd_variations: The change in QCD's (band, pT, mass) yields at +1σ, by nuisance parameter.
    """
    simulated_builder = SimulatedProcessBuilder(category)
    qcd_builder = None if category.inputs.is_control else _QcdProcessBuilder(category, order, qcd_variations)
    channels = []
    for layout in category.channels:
        processes = simulated_builder.build_processes(layout)
        if qcd_builder:
            processes += qcd_builder.build_processes(layout)
        channels.append(Channel(layout.name, processes, layout.sum_cells(category.counts[layout.band])))
    return channels, qcd_builder.parameters if qcd_builder else {}


def _split_variations(template: Template, fit_mask: np.ndarray) -> _SplitVariations:
    """Split each variation into a change of rate in each band, which cannot make a yield negative, and the rest."""
    band_totals = template.yields[:, fit_mask].sum(axis=1)
    names = list(template.variations)
    sides = np.reshape(list(template.variations.values()), (len(names), 2, *template.yields.shape))
    rate_factors = safe_divide(sides[..., fit_mask].sum(axis=-1), band_totals)
    rates = [
        {
            name: (up, down)
            for name, (up, down) in zip(names, band_factors, strict=True)
            if max(abs(up - 1), abs(down - 1)) > VARIATION_TOLERANCE
        }
        for band_factors in rate_factors.clip(1 / MAX_RATE_FACTOR, MAX_RATE_FACTOR).transpose(2, 0, 1).tolist()
    ]
    cell_factors = rate_factors[..., None, None]
    shapes = np.where(cell_factors > 0, safe_divide(sides, cell_factors), template.yields)
    max_changes = abs(shapes - template.yields)[..., fit_mask].max(axis=(1, 2, 3), initial=0)
    has_shape = max_changes > VARIATION_TOLERANCE * template.yields.max()
    return _SplitVariations(rates, list(compress(names, has_shape)), shapes[has_shape])


class SimulatedProcessBuilder:
    """Builds the simulated processes in each channel of one category."""

    def __init__(self, category: FitCategory) -> None:
        inputs = category.inputs
        self._templates = inputs.templates
        self._variations = {
            name: _split_variations(template, inputs.fit_mask) for name, template in inputs.templates.items()
        }
        self._expected = category.qcd_estimate + inputs.sum_templates()
        # The processes of one strength share their statistical parameters. A bin gets one where their scaled variance
        # exceeds its expected events.
        self._scaled_variances: dict[str | None, np.ndarray] = defaultdict(lambda: np.zeros(self._expected.shape))
        for template in inputs.templates.values():
            min_fraction = MIN_VARIANCE_FRACTION_IF_MEASURED if template.strength else MIN_VARIANCE_FRACTION
            self._scaled_variances[template.strength] += template.noise_fraction * template.variance / min_fraction

    def build_processes(self, layout: ChannelLayout) -> list[Process]:
        """Return the processes that have events in the channel."""
        processes = []
        for name, template in self._templates.items():
            yields = layout.sum_cells(template.yields[layout.band])
            if not yields.any():
                continue
            variations = self._variations[name]
            up, down = layout.sum_cells(variations.shapes[:, :, layout.band]).swapaxes(0, 1)
            shapes = dict(zip(variations.shape_names, zip(up, down, strict=True), strict=True))
            process = Process(
                format_label(PROCESS, name),
                yields,
                factors=[template.strength] if template.strength else [],
                rates=variations.rates[layout.band],
                shapes=shapes,
                errors=self._compute_statistical_errors(template, layout),
            )
            processes.append(process)
        return processes

    def _compute_statistical_errors(self, template: Template, layout: ChannelLayout) -> np.ndarray | None:
        """Return the template's uncertainty in each bin, with 0 where it is negligible, or None if it is so in all."""
        excess_variance = self._scaled_variances[template.strength][layout.band] - self._expected[layout.band]
        is_significant = layout.sum_cells(excess_variance) > 0
        if not (is_significant.any() and template.variance.any()):
            return None
        return np.sqrt(template.noise_fraction * layout.sum_cells(template.variance[layout.band])) * is_significant


class _QcdProcessBuilder:
    """Builds QCD in each channel of one signal region's category, and collects its free factors in `parameters`."""

    def __init__(self, category: FitCategory, order: Order, variations: Mapping[str, np.ndarray]) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._category = category
        self._variation_names = list(variations)
        self._variation_changes = np.reshape(list(variations.values()), (-1, *category.qcd_estimate.shape))
        self._bases = []
        self._free_pt_bins = []
        for event_count in category.qcd_estimate[:, category.inputs.fit_mask].sum(axis=1):
            band_order = find_supported_order(category.inputs, order, event_count)
            self._bases.append(compute_bernstein_basis(category.inputs, band_order))
            self._free_pt_bins.append(find_free_pt_bins(category.inputs, band_order, event_count))

    def build_processes(self, layout: ChannelLayout) -> list[Process]:
        """Return the processes that together are the channel's QCD."""
        pt_bins, _ = layout.find_first_cells()
        pt_bin = pt_bins[0]
        cell_factor = self._category.format_name("QCD", f"pt{pt_bin}")
        self.parameters[cell_factor] = Parameter(1, (0, MAX_QCD_FACTOR))
        if layout.band == 0:
            return [Process("QCD", layout.sum_cells(self._category.qcd_estimate[0]), bin_factors=[cell_factor])]
        return [*self._build_terms(layout, pt_bin, cell_factor), self._build_ridge(layout, cell_factor)]

    def _build_terms(self, layout: ChannelLayout, pt_bin: int, cell_factor: str) -> list[Process]:
        """Return a process for each term of the transfer factor that has events in the channel."""
        category = self._category
        band_label = category.format_band(layout.band)
        pt_factors = []
        if pt_bin in self._free_pt_bins[layout.band]:
            pt_factors.append(category.format_name("transfer", band_label, f"pt{pt_bin}"))
        basis = self._bases[layout.band]
        term_yields = layout.sum_cells(category.qcd_estimate[layout.band] * np.array(list(basis.values())))
        processes = []
        for (i, j), yields in zip(basis, term_yields, strict=True):
            factors = [category.format_name("transfer", band_label, f"{i},{j}"), *pt_factors]
            self.parameters |= dict.fromkeys(factors, TRANSFER_PARAMETER)
            if yields.any():
                processes.append(Process(f"QCD term {i},{j}", yields, factors=factors, bin_factors=[cell_factor]))
        return processes

    def _build_ridge(self, layout: ChannelLayout, cell_factor: str) -> Process:
        """Return the process without nominal events that carries QCD's shape variations."""
        changes = layout.sum_cells(self._variation_changes[:, layout.band])
        down_changes = -changes
        shapes = {
            self._variation_names[index]: (changes[index], down_changes[index])
            for index in np.flatnonzero(changes.any(axis=1)).tolist()
        }
        return Process("QCD ridge", np.zeros(layout.bin_count), bin_factors=[cell_factor], shapes=shapes)
