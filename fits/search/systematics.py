"""The nuisance parameters of a simulated process: tagger efficiency, rates and the user's variations."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from higgsjet.analysis.weights import count_effective_events
from higgsjet.fits.core.model import SYSTEMATIC, format_label
from higgsjet.fits.core.parameter_groups import EFFICIENCY, RATE, SCALE_FACTOR
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.settings import SearchSettings, TaggerBands
from higgsjet.fits.search.templates import Template, safe_divide, sum_by_band

LUMINOSITY = "luminosity"

LUMINOSITY_KEYWORD = "lumi"
MAX_TIGHTEST_FRACTION = 0.99
"""The cap on a process's fraction in the tightest band, which keeps the shift of its score finite."""
MIN_FAILING_FACTOR = 0.01
"""The floor of the factor by which a scale factor lowers the bands that fail the working point."""


def smooth_variations(template: Template, min_events: float) -> Template:
    """Return `template` without the noise in its variations, whose migrations between bins the fit would constrain.

    A band with fewer than `min_events` effective events takes the change of shape of all bands together. If they too
    have fewer, it keeps only its change of rate.
    """
    yields = template.yields
    is_band_sparse = count_effective_events(sum_by_band(yields), sum_by_band(template.variance)) < min_events
    has_inclusive_shape = count_effective_events(yields.sum(), template.variance.sum()) >= min_events
    variations = {}
    for name, sides in template.variations.items():
        shape = yields
        if has_inclusive_shape:
            shape = yields * safe_divide(sides.sum(axis=1, keepdims=True), yields.sum(axis=0))
        smoothed = shape * safe_divide(sum_by_band(sides), sum_by_band(shape))
        variations[name] = np.where(is_band_sparse, smoothed, sides)
    return replace(template, variations=variations)


def _compute_score_shift_factors(yields: np.ndarray, relative_error: float) -> np.ndarray:
    """Return each band's factors (up, down) for the score shift that changes the tightest by `relative_error`."""
    band_yields = sum_by_band(yields)
    band_fractions = band_yields / band_yields.sum()
    efficiencies = (np.cumsum(band_yields[::-1], axis=0)[::-1] / band_yields.sum()).clip(0, 1)
    tightest_fraction = efficiencies[np.flatnonzero(band_yields)[-1]].clip(max=MAX_TIGHTEST_FRACTION)
    shift = ndtri(tightest_fraction) - ndtri(tightest_fraction / (1 + relative_error))
    edges = ndtri(np.append(efficiencies, np.zeros_like(efficiencies[:1]), axis=0))
    edges[0] = np.inf
    return np.array([safe_divide(-np.diff(ndtr(edges + sign * shift), axis=0), band_fractions) for sign in (1, -1)])


def compute_pass_fail_factors(yields: np.ndarray, scale_factor: float) -> np.ndarray:
    """Return each band's factor when the tightest is scaled by `scale_factor` and the others preserve the total."""
    passing = yields[-1].sum()
    failing = yields[:-1].sum()
    failing_factor = max(1 - (scale_factor - 1) * passing / failing, MIN_FAILING_FACTOR) if failing else 1.0
    factors = np.full((len(yields), 1, 1), failing_factor)
    factors[-1] = scale_factor
    return factors


def _get_efficiency_parameter(process: str, role: str, settings: SearchSettings) -> tuple[str, float]:
    """Return the name and the relative uncertainty of the nuisance parameter for a process's tagger efficiency.

    By default only the signals share one, since other decays pass the tagger for other reasons.
    """
    for group_name, group in settings.tagger_efficiencies.items():
        if process in group.processes:
            error = settings.tagger_error if group.error is None else group.error
            return format_label(f"{EFFICIENCY} of", group_name), error
    name = EFFICIENCY if role == "signal" else format_label(f"{EFFICIENCY} of", process)
    return name, settings.tagger_error


def _apply_tagger_efficiency(
    template: Template, era: str, process: str, role: str, settings: SearchSettings, tagger_bands: TaggerBands
) -> tuple[Template, dict[str, np.ndarray]]:
    """Return `template` under its scale factor, if any, and the factors (up, down) of its efficiency's parameter."""
    for number, scale_factor in enumerate(tagger_bands.scale_factors, start=1):
        if role != "background" and scale_factor.applies_to(era, process):
            central = compute_pass_fail_factors(template.yields, scale_factor.value)
            up = compute_pass_fail_factors(template.yields, scale_factor.value + scale_factor.error)
            down = compute_pass_fail_factors(template.yields, scale_factor.value - scale_factor.error)
            scaled = template.map_arrays(central.__mul__, central**2 * template.variance)
            return scaled, {format_label(SCALE_FACTOR, number): np.array([up, down]) / central}
    name, error = _get_efficiency_parameter(process, role, settings)
    return template, {name: _compute_score_shift_factors(template.yields, error)}


def _get_builtin_rates(
    era: str, process: str, metadata: TemplateMetadata, settings: SearchSettings
) -> dict[str, tuple[float, float]]:
    """Return the factors (up, down) of the settings' luminosity and rate uncertainties, unless the user declares them.

    A declared rate with "lumi" in its name or group is the luminosity's uncertainty. Any other is that of the process's
    cross-section, unless it scales every simulated process, as a trigger efficiency does.
    """
    simulated_processes = metadata.list_processes("signal", "minor", "background")
    has_luminosity = False
    has_cross_section = (era, process) in metadata.rate_envelopes or process in settings.free
    for name, factors in metadata.rates.items():
        if (era, process) not in factors:
            continue
        if LUMINOSITY_KEYWORD in f"{name} {metadata.groups.get(name, '')}".lower():
            has_luminosity = True
        elif not all((era, other) in factors for other in simulated_processes):
            has_cross_section = True
    default_rate_error = 0.0 if has_cross_section else settings.rate_error
    errors = {
        LUMINOSITY: 0.0 if has_luminosity else settings.luminosity_error,
        format_label(RATE, process): settings.rate_errors.get(process, default_rate_error),
    }
    return {name: (1 + error, 1 / (1 + error)) for name, error in errors.items() if error}


def add_nuisance_parameters(
    template: Template, era: str, process: str, tagger: str, metadata: TemplateMetadata, settings: SearchSettings
) -> Template:
    """Return `template` under its scale factor, with a variation for each nuisance parameter by its workspace name."""
    role = metadata.roles[process]
    template = smooth_variations(template, settings.min_shape_events)
    factors: dict[str, np.ndarray] = {}
    if not metadata.find_calibration(tagger, era, process):
        tagger_bands = settings.get_bands(tagger)
        template, factors = _apply_tagger_efficiency(template, era, process, role, settings, tagger_bands)

    rates = _get_builtin_rates(era, process, metadata, settings)
    for name, declared_rates in metadata.rates.items():
        if (era, process) in declared_rates:
            rates[format_label(SYSTEMATIC, name)] = declared_rates[era, process]
    for name, rate_factors in rates.items():
        factors[name] = np.reshape(rate_factors, (2, 1, 1, 1))

    variations = {format_label(SYSTEMATIC, name): sides for name, sides in template.variations.items()}
    for name, side_factors in factors.items():
        # A declared rate with the name of a variation multiplies that variation.
        variations[name] = side_factors * variations.get(name, template.yields)
    return replace(template, variations=variations)
