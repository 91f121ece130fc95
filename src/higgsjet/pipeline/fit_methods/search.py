"""The search, which takes QCD from the data, in bands of each tagger's score."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any

import hist
import numpy as np

from higgsjet.analysis.jets.truth import HIGGS_PT, HIGGS_PT_EDGES
from higgsjet.config import Config
from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.eft.weights import TERMS
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.models.cross_validation import (
    compute_subset_scales,
    compute_test_factors,
    is_tested,
)
from higgsjet.models.settings import Fold
from higgsjet.pipeline.fit_methods.base import FitMethod, FitOutput, HistogramRequests
from higgsjet.pipeline.fit_methods.search_bands import BandScore, read_data_events
from higgsjet.pipeline.histogramming import SampleHistograms
from higgsjet.pipeline.resolve.ridge_control import uses_failed_b_tag
from higgsjet.pipeline.resolve.scale_factors import read_calibrations
from higgsjet.pipeline.resolve.search_blinding import RegionWindows, resolve_excluded_window, resolve_other_windows
from higgsjet.pipeline.resolve.systematics import list_rate_envelopes, resolve_groups, resolve_rates
from higgsjet.processors.event_table import Columns
from higgsjet.processors.histograms import DerivedColumn, HistogramSpec
from higgsjet.processors.layouts.base import WEIGHT_BRANCHES
from higgsjet.progress import show_progress
from higgsjet.settings import Range

if TYPE_CHECKING:
    from higgsjet.fits.search.bands import Bands
    from higgsjet.fits.search.tagger_search import TaggerSearch
    from higgsjet.fits.search.templates import TaggerTemplates

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BandSearchSettings:
    search: SearchSettings
    eft: EftSettings | None
    metadata: TemplateMetadata
    """Without the predicted cross-sections, which need the selected events."""
    pt_edges: Mapping[str, Sequence[float]]
    """By region: the signal regions, and then the control regions."""
    categories: list[tuple[str, str]]
    """The (region, era) pairs that are fitted."""
    binned_signals: Sequence[str]
    """The samples whose cross-section is measured in bins of the Higgs pT."""
    luminosities: Mapping[str, float]
    """By era, in fb⁻¹."""
    other_windows: Mapping[str, RegionWindows]
    """By tagger, the blinded windows besides that of its fitted mass. The fitted simulation lacks those events too."""
    has_failed_b_tag: bool
    """Whether the data that fail the b-tag are selected too, as the control sample for the ridge."""
    part_count: int
    seed: int


def _get_unit_factors(rows: Columns) -> np.ndarray:
    return np.ones(len(rows))


def _restrict_higgs_pt(factor: str, edges: tuple[float, float], is_inside: bool, rows: Columns) -> np.ndarray:
    """Return the column `factor` for the rows whose Higgs pT is inside, or outside, `edges`, and 0 for the rest."""
    in_bin = (rows[HIGGS_PT] >= edges[0]) & (rows[HIGGS_PT] < edges[1])
    return rows[factor] * (in_bin == is_inside)


def _restrict_to_sidebands(factor: str, windows: Mapping[str, Range], rows: Columns) -> np.ndarray:
    """Return the column `factor`, with 0 for the rows that have a column inside its entry of `windows`."""
    is_blinded = np.zeros(len(rows), bool)
    for column, (low, high) in windows.items():
        is_blinded |= (rows[column] >= low) & (rows[column] <= high)
    return rows[factor] * ~is_blinded


def _convert_to_template(histogram: Any) -> hist.Hist:
    """Return a histogram in variation, band, pT and mass with the axis names that the search takes."""
    from higgsjet.fits.search.templates import create_empty_template

    variation_axis, band_axis, pt_axis, mass_axis = histogram.axes
    template = create_empty_template(list(variation_axis), len(band_axis), pt_axis.edges, mass_axis.edges)
    template.view()[...] = histogram.view()
    return template


def _list_fitted_categories(config: Config, regions: Sequence[str]) -> list[tuple[str, str]]:
    """Return the (region, era) pairs that have a data sample, or all pairs if no signal region has one.

    The expected results are for the same pairs as the observed ones, with which they are compared.
    """
    data_categories = [
        (region, config.get_era(sample))
        for region, sample in product(regions, config.list_samples("data"))
        if config.region_takes_sample(region, sample)
    ]
    if any(config.all_regions[region].role == "signal" for region, _ in data_categories):
        return data_categories
    return list(product(regions, map(config.get_era, config.samples)))


def get_search_class(settings: SearchSettings) -> type["TaggerSearch"]:
    """Return the class that implements `settings.method`."""
    from higgsjet.fits.pass_fail.search import PassFailSearch
    from higgsjet.fits.search.tagger_search import TaggerSearch

    return PassFailSearch if settings.method == "pass-fail" else TaggerSearch


class BandSearch(FitMethod[BandSearchSettings]):
    @staticmethod
    def resolve_settings(config: Config) -> BandSearchSettings | None:
        search = config.search
        if not search:
            return None
        default_pt_edges = {"signal": search.pt_edges, "control": (config.selection.jets.min_pt, search.pt_edges[-1])}
        pt_edges = {
            name: config.all_regions[name].pt_edges or default_edges
            for role, default_edges in default_pt_edges.items()
            for name in config.list_regions(role)
        }
        metadata = TemplateMetadata(
            roles=config.roles,
            rho=config.selection.rho_window,
            rates=resolve_rates(config),
            blinded=resolve_excluded_window(config),
            control=config.list_regions("control"),
            groups=resolve_groups(config),
            rate_envelopes=list_rate_envelopes(config),
            calibrations=read_calibrations(config, pt_edges),
        )
        return BandSearchSettings(
            search=search,
            eft=config.eft,
            metadata=metadata,
            pt_edges=pt_edges,
            categories=_list_fitted_categories(config, list(pt_edges)),
            binned_signals=config.binned_signals,
            luminosities={era: config.get_era_conditions(era).luminosity for era in config.era_names},
            other_windows={tagger: resolve_other_windows(config, tagger) for tagger in config.taggers},
            has_failed_b_tag=uses_failed_b_tag(config),
            part_count=config.training.parts,
            seed=config.seed,
        )

    @property
    def primary_tagger(self) -> str:
        return self.events.taggers[0]

    @property
    def fitted_taggers(self) -> list[str]:
        return self.events.taggers if self.settings.search.rank_taggers else [self.primary_tagger]

    @property
    def fitted_folds(self) -> list[Fold]:
        """Every tagger is fitted on the parts that all of them test, but on at most half of the parts."""
        folds = min((self.events.settings.folds[tagger] for tagger in self.fitted_taggers), key=len)
        return folds[: self.settings.part_count // 2]

    @property
    def eft_terms(self) -> dict[str, str]:
        """The weight column of each term of the couplings other than the Standard Model's."""
        return dict(zip(TERMS[1:], WEIGHT_BRANCHES[1:], strict=True)) if self.settings.eft else {}

    @cached_property
    def higgs_pt_factors(self) -> dict[str | None, DerivedColumn]:
        """The factor on an event's weight for each bin of the Higgs pT, and under None for the rest."""
        cross_sections = self.settings.search.cross_sections
        if not cross_sections:
            return {}
        restrict = partial(_restrict_higgs_pt, f"share {self.primary_tagger}")
        factors: dict[str | None, DerivedColumn] = {
            name: partial(restrict, edges, True) for name, edges in cross_sections.bins.items()
        }
        factors[None] = partial(restrict, (cross_sections.edges[0], cross_sections.edges[-1]), False)
        return factors

    @cached_property
    def bands(self) -> dict[str, "Bands"]:
        """Each tagger's bands."""
        from higgsjet.fits.search.bands import make_bands

        search = self.settings.search
        return {tagger: make_bands(search, tagger, **self._read_qcd_events(tagger)) for tagger in self.fitted_taggers}

    def _read_qcd_events(self, tagger: str) -> dict[str, Any]:
        """Return the held-out background events that are not fitted or, without any such sample, events of the data."""
        band_score = self._get_band_score(tagger)
        background_samples = self.events.selection.list_samples("background")
        if not background_samples:
            return read_data_events(self.events, band_score) | {"remedy": "add data, or a background sample"}
        rows = self.events.candidates
        unfitted_folds = self._list_held_out_folds(tagger)[len(self.fitted_folds) :]
        mask = is_tested(rows["identity"], unfitted_folds) & rows.mask_samples(background_samples) & (rows.weights != 0)
        return band_score.read_events(rows, mask) | {"weight": rows.weights[mask]}

    def _get_band_score(self, tagger: str) -> BandScore:
        search = self.settings.search
        has_working_point = search.get_bands(tagger).working_point is not None
        return BandScore(self.events.get_ranking(tagger), has_working_point, search.resolve_tagger(tagger).mass)

    def _list_held_out_folds(self, tagger: str) -> list[Fold]:
        """Return a fold for each part of the events that tests or validates `tagger`."""
        part_count = self.settings.part_count
        return [
            Fold(number, part_count) for number in range(min(len(self.events.settings.folds[tagger]) + 1, part_count))
        ]

    def _build_share_column(self, tagger: str, sample: str, weights: np.ndarray) -> DerivedColumn:
        """Return the factor by which a sample's fitted events stand for all of them.

        Nothing was trained or chosen on a minor sample, so all its events that have a score are fitted.
        """
        rows = self.events.candidates
        if sample not in rows.tables:
            return _get_unit_factors
        is_minor = self.events.selection.samples[sample].role == "minor"
        folds = self._list_held_out_folds(tagger) if is_minor else self.fitted_folds
        sample_weights = weights[rows.mask_samples([sample])]
        is_fitted = is_tested(rows.tables[sample]["identity"], folds)
        sample_indices = np.zeros(len(sample_weights), int)
        (scale,) = compute_subset_scales(
            sample_weights, sample_indices, is_fitted, 1, self.settings.part_count / len(folds)
        )
        return partial(compute_test_factors, folds, scale)

    def define_histograms(self, requests: HistogramRequests) -> None:
        """Request a histogram in band, pT and mass for each tagger and region."""
        weights = self.events.events.read_simulated_candidates(list(self.settings.pt_edges)).weights
        for tagger, bands in self.bands.items():
            band_score = self._get_band_score(tagger)
            for name, sample in self.events.selection.samples.items():
                requests.add_column(
                    name, f"band {tagger}", partial(band_score.assign_bands, bands, sample.role == "data")
                )
                requests.add_column(name, f"share {tagger}", self._build_share_column(tagger, name, weights))
                for region, windows in self.settings.other_windows[tagger].items():
                    sideband_share = partial(_restrict_to_sidebands, f"share {tagger}", windows)
                    requests.add_column(name, f"sideband share {tagger} {region}", sideband_share)
            for region in self.settings.pt_edges:
                self._define_region_histograms(requests, tagger, region)
            self._define_control_histograms(requests, tagger)
        for name, (bin_name, factor) in product(self.settings.binned_signals, self.higgs_pt_factors.items()):
            requests.add_column(name, f"share of bin {bin_name}", factor)

    def _build_axes(self, tagger: str, pt_edges: Sequence[float]) -> tuple[Any, ...]:
        search = self.settings.search
        return (
            hist.axis.Integer(0, len(self.bands[tagger]), name=f"band {tagger}", flow=False),
            hist.axis.Variable(pt_edges, name="pt", flow=False),
            hist.axis.Variable(search.mass_edges, name=search.resolve_tagger(tagger).mass, flow=False),
        )

    def _define_control_histograms(self, requests: HistogramRequests, tagger: str) -> None:
        """Request the data of the ridge's control sample, without any event that the search fits."""
        search = self.settings.search
        regions = (
            self.events.settings.signal_regions if self.settings.has_failed_b_tag else search.ridge_control.regions
        )
        spec = HistogramSpec(
            f"ridge control of {tagger}",
            regions=tuple(regions),
            axes=self._build_axes(tagger, search.pt_edges),
            varied=False,
            exclusive_regions=tuple(dict.fromkeys([*self.settings.pt_edges, *regions])),
        )
        specs = requests.control_specs if self.settings.has_failed_b_tag else requests.specs
        for sample in self.events.selection.list_samples("data") if regions else ():
            specs[sample].append(spec)

    def _define_region_histograms(self, requests: HistogramRequests, tagger: str, region: str) -> None:
        settings = self.settings
        selection = self.events.selection
        add_histogram = partial(
            requests.add_histogram,
            axes=self._build_axes(tagger, settings.pt_edges[region]),
            regions=(region,),
            exclusive_regions=tuple(settings.pt_edges),
            factor=f"share {tagger}",
        )
        for name, sample in selection.samples.items():
            is_varied = sample.role != "background" or region in settings.metadata.control
            add_histogram(f"{tagger} {region}", samples=[name], varied=is_varied)
            if self.settings.other_windows[tagger]:
                factor = f"sideband share {tagger} {region}"
                add_histogram(f"sidebands of {tagger} {region}", samples=[name], varied=is_varied, factor=factor)
        if tagger == self.primary_tagger:
            for term, weight_column in self.eft_terms.items():
                add_histogram(f"{term} {region}", samples=selection.eft_samples, generator=weight_column)
            for bin_name in self.higgs_pt_factors:
                factor = f"share of bin {bin_name}"
                add_histogram(f"bin {bin_name} {region}", samples=settings.binned_signals, varied=True, factor=factor)

    def _collect_templates(self, histograms: SampleHistograms, name: str) -> dict[tuple[str, str, str], hist.Hist]:
        """Return the histograms `name` of the fitted categories, by region, era and process."""
        templates = {}
        for region in self.settings.pt_edges:
            for (era, process), histogram in histograms.sum_by_process(f"{name} {region}").items():
                if (region, era) in self.settings.categories:
                    templates[region, era, process] = _convert_to_template(histogram[{"region": sum}])
        return templates

    def collect_tagger_templates(self, histograms: SampleHistograms, tagger: str) -> "TaggerTemplates":
        from higgsjet.fits.search.templates import TaggerTemplates

        collect = partial(self._collect_templates, histograms)
        templates = TaggerTemplates(self.bands[tagger], collect(tagger))
        control_name = f"ridge control of {tagger}"
        if control_samples := histograms.list_samples(control_name):
            control = _convert_to_template(histograms.sum_variations(control_name, control_samples))
            templates = replace(templates, ridge_control=control)
        if tagger == self.primary_tagger:
            couplings = {term: collect(term) for term in self.eft_terms}
            higgs_pt = {bin_name: collect(f"bin {bin_name}") for bin_name in self.higgs_pt_factors}
            templates = replace(templates, couplings=couplings, higgs_pt=higgs_pt)
        if self.settings.other_windows[tagger]:
            templates = replace(templates, sidebands=collect(f"sidebands of {tagger}"))
        return templates

    def _sum_cross_sections(self) -> dict[str, float]:
        """Return the cross-section in each bin of the Higgs pT before any selection, in fb."""
        cross_sections = self.settings.search.cross_sections
        if not cross_sections:
            return {}
        samples = [self.events.selection.samples[name] for name in self.settings.binned_signals]
        event_counts = sum(
            sample.scale * np.array(sample.summary.higgs_pt_weights) for sample in samples if sample.summary.shards
        )
        luminosity = sum(self.settings.luminosities[era] for era in dict.fromkeys(sample.era for sample in samples))
        cumulative = np.append(0, np.cumsum(event_counts)) / luminosity
        summed = np.diff(cumulative[np.searchsorted(HIGGS_PT_EDGES, cross_sections.edges)]).tolist()
        return dict(zip(cross_sections.bins, cross_sections.predicted or summed, strict=True))

    def run_fit(self, histograms: SampleHistograms) -> FitOutput:
        from higgsjet.fits.search.run import run_search

        settings = self.settings
        templates = {tagger: self.collect_tagger_templates(histograms, tagger) for tagger in self.fitted_taggers}
        fitted_eras = dict.fromkeys(era for _, era in settings.categories)
        with show_progress("fit the bands", len(templates) + 2) as progress_bar:
            output = run_search(
                templates,
                replace(settings.metadata, predicted=self._sum_cross_sections()),
                settings.search,
                seed=settings.seed,
                luminosity=sum(settings.luminosities[era] for era in fitted_eras),
                eft_settings=settings.eft,
                advance=progress_bar.advance,
                search_class=get_search_class(settings.search),
                runner=self.runner,
            )
        root_files = {"search": output.histograms} if output.histograms else {}
        return FitOutput({"search": output.result}, output.workspaces, output.cards, root_files=root_files)

    def handle_insufficient_events(self, error: InsufficientEventsError) -> FitOutput:
        if self.settings.search.required:
            raise error
        note = f"the search is left out, since {str(error).removeprefix('search: ')}"
        log.warning("%s", note)
        return FitOutput({"notes": [note]})
