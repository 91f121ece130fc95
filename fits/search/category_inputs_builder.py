"""Conversion of a tagger's histograms into the `CategoryInputs` of each region and era."""

from collections.abc import Mapping
from dataclasses import replace

import hist
import numpy as np

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.errors import UserError
from higgsjet.fits.core.model import CANDLE, FREE_RATE, MU, format_label
from higgsjet.fits.search.bands import compute_finite_rho
from higgsjet.fits.search.calibration import apply_calibration
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.metadata import Role, TemplateMetadata
from higgsjet.fits.search.qcd_from_data import estimate_smooth_qcd, find_off_peak_mass_bins, find_visible_mass_bins
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.systematics import add_nuisance_parameters
from higgsjet.fits.search.template_noise import denoise_templates
from higgsjet.fits.search.templates import TaggerTemplates, Template, read_template
from higgsjet.fits.search.transfer_factor import get_smoothing_order
from higgsjet.settings import Range


def build_category_inputs(
    tagger_templates: TaggerTemplates, tagger: str, metadata: TemplateMetadata, settings: SearchSettings
) -> list[CategoryInputs]:
    """Return the inputs of every region and era that has a histogram.

    Raises `UserError` if a histogram is malformed, or its binning is not that of the bands and `settings`.
    """
    all_inputs = []
    for region, era in dict.fromkeys(key[:2] for key in tagger_templates.histograms):
        inputs, raw_templates = _read_category(tagger_templates, region, era, metadata, settings)
        if not inputs.is_control:
            inputs = _apply_rho_window(inputs, metadata.rho, settings.mass)
            if not inputs.has_simulated_qcd:
                inputs = replace(inputs, simulated_qcd=_estimate_qcd(inputs, raw_templates, metadata, settings))
        templates = _build_fitted_templates(inputs, raw_templates, tagger_templates, tagger, metadata, settings)
        all_inputs.append(replace(inputs, templates=templates))
    return all_inputs


def build_control_inputs(histogram: hist.Hist, metadata: TemplateMetadata, settings: SearchSettings) -> CategoryInputs:
    """Return the inputs of the ridge's control sample, from the `histogram` of its data."""
    counts = read_template(histogram, ("ridge control", "all eras", "data")).yields
    pt_edges, mass_edges = (axis.edges for axis in histogram.axes[2:])
    inputs = CategoryInputs(
        region="ridge control",
        era="all eras",
        is_control=False,
        pt_edges=pt_edges,
        mass_edges=mass_edges,
        fit_mask=np.ones(counts.shape[1:], bool),
        first_bands=np.arange(len(counts)),
        templates={},
        simulated_qcd=Template(np.zeros(counts.shape), np.zeros(counts.shape)),
        data=counts,
    )
    return _apply_rho_window(inputs, metadata.rho, settings.mass)


def _estimate_qcd(
    inputs: CategoryInputs, raw_templates: Mapping[str, Template], metadata: TemplateMetadata, settings: SearchSettings
) -> Template:
    """Return what replaces simulated QCD: the smoothed data, less the minor processes, away from the signal's peak."""

    def sum_role(role: Role) -> np.ndarray:
        templates = (raw_templates[name] for name in metadata.list_processes(role) if name in raw_templates)
        return sum((template.yields for template in templates), np.zeros(inputs.data.shape))

    is_used = find_visible_mass_bins(inputs.mass_edges, metadata.blinded)
    is_used &= find_off_peak_mass_bins(sum_role("signal").sum(axis=(0, 1)))
    qcd = estimate_smooth_qcd(inputs, inputs.data - sum_role("minor"), is_used, get_smoothing_order(settings.order))
    return Template(yields=qcd, variance=qcd)


def _read_category(
    tagger_templates: TaggerTemplates, region: str, era: str, metadata: TemplateMetadata, settings: SearchSettings
) -> tuple[CategoryInputs, dict[str, Template]]:
    """Return a category's inputs, with all cells fitted and no `templates` yet, and the arrays of each process."""
    histograms = {key: histogram for key, histogram in tagger_templates.histograms.items() if key[:2] == (region, era)}
    raw_templates = {key[2]: read_template(histogram, key) for key, histogram in histograms.items()}
    pt_edges, mass_edges = (axis.edges for axis in next(iter(histograms.values())).axes[2:])
    is_control = region in metadata.control
    shape = (len(tagger_templates.bands), len(pt_edges) - 1, len(mass_edges) - 1)
    for process, template in raw_templates.items():
        if template.yields.shape != shape:
            raise UserError(
                f"search: the histogram of {(region, era, process)} has {template.yields.shape} bands and bins, "
                f"where {shape} are expected"
            )
    has_search_binning = len(mass_edges) == len(settings.mass_edges) and np.allclose(mass_edges, settings.mass_edges)
    if not (is_control or has_search_binning):
        raise UserError(
            f"search: the mass axis of the region {region} must have search.mass_bins ({settings.mass_bins}) "
            f"in search.mass_range {settings.mass_range}"
        )

    qcd = [template for process, template in raw_templates.items() if metadata.roles[process] == "background"]
    data = [template for process, template in raw_templates.items() if metadata.roles[process] == "data"]
    inputs = CategoryInputs(
        region=region,
        era=era,
        is_control=is_control,
        pt_edges=pt_edges,
        mass_edges=mass_edges,
        fit_mask=np.ones(shape[1:], bool),
        first_bands=np.arange(shape[0]),
        templates={},
        simulated_qcd=Template(
            yields=sum((template.yields for template in qcd), np.zeros(shape)),
            variance=sum((template.variance for template in qcd), np.zeros(shape)),
        ),
        data=sum((template.yields for template in data), np.zeros(shape)),
        has_simulated_qcd=bool(metadata.list_processes("background")),
    )
    return inputs, raw_templates


def _apply_rho_window(inputs: CategoryInputs, rho_window: Range | None, mass_column: str) -> CategoryInputs:
    """Return `inputs` with only the cells inside the selection's window in ρ, if that window applies to the mass."""
    if not rho_window or mass_column not in ("msd", REGRESSED_MASS):
        return inputs
    centre_rho, _ = inputs.cell_centres
    upper_rho = centre_rho
    if mass_column == REGRESSED_MASS:
        # The window cuts on m_SD. Beyond it lie only jets that the regression moved there, whose scores are low.
        upper_rho = compute_finite_rho(inputs.mass_edges[1:], inputs.pt_edges[:-1, None])
    return replace(inputs, fit_mask=(centre_rho > rho_window[0]) & (upper_rho < rho_window[1]))


def _build_fitted_templates(
    inputs: CategoryInputs,
    raw_templates: Mapping[str, Template],
    tagger_templates: TaggerTemplates,
    tagger: str,
    metadata: TemplateMetadata,
    settings: SearchSettings,
) -> dict[str, Template]:
    """Return the category's simulated processes as they are fitted, with all their nuisance parameters."""
    processes = metadata.list_processes("signal", "minor")
    if inputs.is_control:
        processes += metadata.list_processes("background")
    simulated_templates = {}
    for process in processes:
        if process not in raw_templates:
            continue
        key = (*inputs.key, process)
        coupling_terms = {
            term: read_template(histograms[key], key).yields
            for term, histograms in tagger_templates.couplings.items()
            if key in histograms
        }
        template = replace(raw_templates[process], coupling_terms=coupling_terms)
        if metadata.roles[process] == "signal":
            template = replace(template, is_signal=True, strength=MU)
        elif process == settings.candle:
            template = replace(template, strength=CANDLE)
        elif process in settings.free:
            template = replace(template, strength=format_label(FREE_RATE, process, inputs.era))
        simulated_templates[process] = template

    templates = {}
    for process, (template, noise_factors) in denoise_templates(simulated_templates, inputs).items():
        if template.yields.any():
            template = add_nuisance_parameters(template, inputs.era, process, tagger, metadata, settings)
            calibration = metadata.find_calibration(tagger, inputs.era, process)
            if calibration:
                template = apply_calibration(template, inputs, calibration)
            noise_variations = {name: factors * template.yields for name, factors in noise_factors.items()}
            templates[process] = replace(template, variations={**template.variations, **noise_variations})
    return templates
