"""The tag-and-probe model: a pass and a fail channel in each pT bin.

The probes have a free rate, and those that pass have a further free factor: the ratio of the odds of passing in the
data and in the simulation. So any efficiency from 0 to 1 has non-negative yields. The other processes share a free
rate in each channel. The mass scale and resolution are linear variations around given factors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from higgsjet.fits.calibration.morphing import Peak, find_peak, rebin_template, rebin_values
from higgsjet.fits.calibration.settings import CalibrationSettings
from higgsjet.fits.core.mass_factors import MassFactors
from higgsjet.fits.core.model import PROCESS, Channel, Model, Parameter, Process, format_label
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.template_fit.fitted_model import MAX_FREE_FACTOR, ChannelBins, TemplateModel
from higgsjet.fits.template_fit.templates import ProcessTemplate

CATEGORIES = ("fail", "pass")
ODDS_RATIO = "odds ratio"
PROBE_RATE = "probe rate"
BACKGROUND_RATE = "background rate"
BACKGROUND_TILT = "background tilt"
MASS_SCALE = "mass scale"
MASS_RESOLUTION = "mass resolution"
LOG_UNITS = {MASS_SCALE: 0.1, MASS_RESOLUTION: 1.0}
"""The change of the logarithm of each factor at +1 of its parameter. So wide a constraint hardly affects the fit."""
MIN_CHANNEL_EVENTS = 30
DIFFERENCE_STEP = 0.25
"""The step of the finite differences: in the peak's widths for the scale, and in the logarithm for the resolution.

A smaller one would turn the simulation's statistical noise into information.
"""


@dataclass(frozen=True)
class CalibrationInputs:
    """The sums over the eras. Arrays have the axes category (fail, pass), pT and mass in `settings.fine_mass_edges`."""

    settings: CalibrationSettings
    probes: Mapping[str, ProcessTemplate]
    backgrounds: Mapping[str, ProcessTemplate]
    observed: np.ndarray
    unblinded_bins: np.ndarray
    """The mask of the bins of `settings.mass_edges` that have all their data."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """The groups of the user's systematics."""

    @property
    def pt_bins(self) -> list[str]:
        """The names of the pT bins, such as "450-600"."""
        return [f"{low:g}-{high:g}" for low, high in pairwise(self.settings.pt_edges)]

    @cached_property
    def peaks(self) -> list[Peak]:
        """The simulated probes' peak in each pT bin. Raises `FitError` for a bin without one."""
        settings = self.settings
        spectra = np.sum([template.yields.sum(axis=0) for template in self.probes.values()], axis=0)
        peaks = []
        for pt_bin, spectrum in zip(self.pt_bins, spectra, strict=True):
            peak = find_peak(spectrum, settings.fine_mass_edges, settings.mass_range)
            if peak is None:
                low, high = settings.mass_range
                raise FitError(
                    f"at pT {pt_bin} GeV the simulated probes have no peak in mass_range ({low:g} to {high:g} GeV)"
                )
            peaks.append(peak)
        return peaks


def _compute_mass_slopes(
    inputs: CalibrationInputs, yields: np.ndarray, peak: Peak, factors: MassFactors
) -> dict[str, np.ndarray]:
    """Return the change of the fine `yields` in each fitted bin for one unit of each mass parameter."""
    settings = inputs.settings
    steps = {MASS_SCALE: DIFFERENCE_STEP * peak.width / peak.position, MASS_RESOLUTION: DIFFERENCE_STEP}
    slopes = {}
    for index, (name, step) in enumerate(steps.items()):
        sides = []
        for sign in 1, -1:
            varied_factors = MassFactors(*np.multiply(factors, np.exp(sign * step * np.eye(2)[index])))
            source_edges = varied_factors.compute_source_edges(settings.mass_edges, peak.position)
            sides.append(rebin_values(yields, settings.fine_mass_edges, source_edges))
        slopes[name] = (sides[0] - sides[1]) / (2 * step) * LOG_UNITS[name]
    return slopes


def _add_linear_variation(process: Process, name: str, slopes: np.ndarray) -> Process:
    """Return `process` with the parameter `name`, which adds its value times `slopes`, except in empty bins."""
    shifts = np.where(process.yields > 0, slopes, 0)
    return replace(process, shapes={**process.shapes, name: (process.yields + shifts, process.yields - shifts)})


def _build_channel(
    inputs: CalibrationInputs, category_index: int, pt_index: int, factors: MassFactors
) -> tuple[Channel, np.ndarray]:
    """Return one channel and the mask of its mass bins. Raise `FitError` if it has no probe, or too little data."""
    settings = inputs.settings
    fine_edges = settings.fine_mass_edges
    index = (category_index, pt_index)
    category = CATEGORIES[category_index]
    pt_bin = inputs.pt_bins[pt_index]
    peak = inputs.peaks[pt_index]
    source_edges = factors.compute_source_edges(settings.mass_edges, peak.position)
    probes = {name: rebin_template(fine[index], fine_edges, source_edges) for name, fine in inputs.probes.items()}
    backgrounds = {
        name: rebin_template(fine[index], fine_edges, settings.mass_edges) for name, fine in inputs.backgrounds.items()
    }
    total = np.sum([template.yields for template in (probes | backgrounds).values()], axis=0)
    is_fitted = inputs.unblinded_bins & (total > 0)

    processes = []
    probe_factors = [format_label(PROBE_RATE, pt_bin), *([format_label(ODDS_RATIO, pt_bin)] * category_index)]
    for name, template in probes.items():
        if template.yields[is_fitted].sum() > 0:
            # Combine scales a signal's name in every channel, so passing and failing probes have different names.
            process = template[is_fitted].build_process(format_label(category, name), probe_factors)
            for parameter, slopes in _compute_mass_slopes(
                inputs, inputs.probes[name].yields[index], peak, factors
            ).items():
                process = _add_linear_variation(process, format_label(parameter, pt_bin), slopes[is_fitted])
            processes.append(process)
    if not processes:
        raise FitError(
            f"at pT {pt_bin} GeV no simulated probe is in the category {category} of working_point "
            f"{settings.working_point:g}"
        )
    tilts = settings.background_tilt * np.linspace(-1, 1, settings.mass_bins)[is_fitted]
    for name, template in backgrounds.items():
        if template.yields[is_fitted].sum() > 0:
            rate = format_label(BACKGROUND_RATE, category, pt_bin)
            process = template[is_fitted].build_process(format_label(PROCESS, name), [rate])
            if settings.background_tilt:
                tilt = format_label(BACKGROUND_TILT, category, pt_bin)
                process = _add_linear_variation(process, tilt, tilts * process.yields)
            processes.append(process)
    counts = rebin_values(inputs.observed[index], fine_edges, settings.mass_edges).round(6)[is_fitted]
    if counts.sum() < MIN_CHANNEL_EVENTS:
        raise FitError(
            f"at pT {pt_bin} GeV the category {category} has {counts.sum():.0f} fitted data events, and needs "
            f"{MIN_CHANNEL_EVENTS}: use fewer bins in pt_edges"
        )
    return Channel(format_label(category, pt_bin), processes, counts), is_fitted


def build_calibration_model(inputs: CalibrationInputs, factors: Sequence[MassFactors]) -> TemplateModel:
    """Return the model whose probes are transformed by `factors`, which has an entry for each pT bin."""
    channels = []
    channel_bins = {}
    for pt_index, bin_factors in enumerate(factors):
        for category_index in range(len(CATEGORIES)):
            channel, mask = _build_channel(inputs, category_index, pt_index, bin_factors)
            channels.append(channel)
            channel_bins[channel.name] = [ChannelBins(channel.name, mask)]
    free_factors = [name for channel in channels for process in channel.processes for name in process.factors]
    parameters = dict.fromkeys(free_factors, Parameter(1, (0, MAX_FREE_FACTOR)))
    model = Model(channels, format_label(ODDS_RATIO, inputs.pt_bins[0]), parameters)
    return TemplateModel(model, channel_bins, inputs.groups)
