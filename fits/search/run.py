"""The search: every tagger is ranked by its expected results, and the first is fitted in full.

A caller builds each tagger's `Bands` with `bands.make_bands`, fills a `templates.create_empty_template` for each
region, era and process, and passes them to `run_search`. docs/search.md describes the method.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import hist

from higgsjet.fits.core import inference
from higgsjet.fits.core.combine import Datacard
from higgsjet.fits.core.model import MU, Workspace
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search import closure
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.blinded_window import fill_blinded_window
from higgsjet.fits.search.export import export_model
from higgsjet.fits.search.luminosity_projection import project_significance
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates
from higgsjet.search_results import ASIMOV_SOURCE, Measurement, Ranked, SearchResult


class SearchOutput(NamedTuple):
    """The result of `run_search`, and the workspaces, histograms and Combine datacards to write, by name."""

    result: SearchResult
    workspaces: dict[str, Workspace]
    histograms: dict[str, hist.Hist]
    cards: dict[str, Datacard]


@dataclass
class _Artifacts:
    """What the steps of `run_search` produce besides the result, by file name."""

    models: dict[str, BandModel] = field(default_factory=dict)
    """The models to export as a workspace and a datacard."""
    workspaces: dict[str, Workspace] = field(default_factory=dict)
    histograms: dict[str, hist.Hist] = field(default_factory=dict)


def run_search(
    taggers: Mapping[str, TaggerTemplates],
    metadata: TemplateMetadata,
    settings: SearchSettings,
    *,
    seed: int,
    luminosity: float,
    eft_settings: EftSettings | None = None,
    advance: Callable[[], object] = lambda: None,
    search_class: type[TaggerSearch] = TaggerSearch,
    runner: TaskRunner = IN_PROCESS,
) -> SearchOutput:
    """Rank the taggers, and fit the first to the data or, without any, to pseudo-data.

    Args:
        taggers: Each tagger's histograms, the primary tagger first. Every tagger with data is checked against them.
        seed: The seed of the toys and the bootstrap.
        luminosity: The sum over all eras, in fb⁻¹. It only labels the results.
        eft_settings: The grid for the couplings' regions, which also need the primary tagger's `couplings`.
        advance: A callback for a progress bar, which is called `len(taggers) + 2` times.
        search_class: The class that implements `settings.method`.
        runner: It runs the toys, replicas, scans, impacts and contours.

    A result that fails a check is null, and `withheld` says why. Raises `InsufficientEventsError` if the histograms
    have too few events for any fit.
    """
    searches = [
        search_class(name, templates, metadata, settings.resolve_tagger(name), seed)
        for name, templates in taggers.items()
    ]
    runner = replace(runner, planned_seconds=searches[0].estimate_task_seconds())
    artifacts = _Artifacts()
    ranking = {}
    for search in searches:
        ranking[search.name] = search.build_ranking(runner)
        if not ranking[search.name].withheld:
            artifacts.models[f"search-{search.name}"] = search.expected_model
        advance()

    primary_search = searches[0]
    withholding_reason = ranking[primary_search.name].withheld
    if not primary_search.templates.couplings:
        eft_settings = None
    measurement = _measure_observations(primary_search, withholding_reason, eft_settings, luminosity, artifacts, runner)
    advance()

    result = SearchResult(
        method=settings.method,
        mass=primary_search.settings.mass,
        mass_edges=settings.mass_edges.tolist(),
        ranking=_sort_ranking(ranking),
        tagger=primary_search.name,
        measurement=measurement,
        injected={},
        closure={},
        couplings=None,
        eras=list(dict.fromkeys(inputs.era for inputs in primary_search.category_inputs)),
        luminosity=luminosity,
    )
    primary_search.complete_result(result)
    if not withholding_reason:
        _add_expected_results(result, primary_search, eft_settings, luminosity, artifacts, runner)
    advance()

    cards = {}
    for name, model in artifacts.models.items():
        artifacts.workspaces[name], cards[name] = export_model(name, model, metadata.groups)
    return SearchOutput(result, artifacts.workspaces, artifacts.histograms, cards)


def _sort_ranking(ranking: Mapping[str, Ranked]) -> dict[str, Ranked]:
    """Return `ranking` by falling expected significance, with the withheld taggers last."""
    names = sorted(ranking, key=lambda name: (bool(ranking[name].withheld), -(ranking[name].z.value or 0)))
    return {name: ranking[name] for name in names}


def _measure_observations(
    search: TaggerSearch,
    withholding_reason: str | None,
    eft_settings: EftSettings | None,
    luminosity: float,
    artifacts: _Artifacts,
    runner: TaskRunner,
) -> Measurement:
    """Return the measurement on the data or on pseudo-data, and add its models and histograms to `artifacts`."""
    if withholding_reason and not search.observed_fit:
        # Pseudo-data come from the smoothed simulation, so they would not show the fault.
        return Measurement(source=search.pseudo_data_source, withheld=withholding_reason, order=search.settings.order)
    fit = search.observed_fit or search.fit_pseudo_data()
    measurement = fit.build_measurement(withholding_reason, runner)
    if search.observed_fit and search.metadata.blinded:
        fill_blinded_window(measurement, fit.model, search.category_inputs, search.metadata.blinded)
    if not measurement.withheld and MU in fit.model.likelihood.index:  # a workspace needs its μ
        artifacts.models["search"] = fit.constrained_model
    if not measurement.mu or measurement.source == ASIMOV_SOURCE:  # the expected results have those strengths
        return measurement
    measurement.signal, split_models = search.measure_signal(fit.constrained_model, runner)
    artifacts.models |= {f"measured-{name}": model for name, model in split_models.items()}
    if search.observed_fit and eft_settings:
        with suppress(FitError):
            scan = search.scan_couplings(fit.constrained_model, eft_settings, luminosity, is_observed=True)
            measurement.couplings = scan.constraint
            artifacts.histograms["measured-eft"] = scan.histogram
    return measurement


def _add_expected_results(
    result: SearchResult,
    search: TaggerSearch,
    eft_settings: EftSettings | None,
    luminosity: float,
    artifacts: _Artifacts,
    runner: TaskRunner,
) -> None:
    """Set the closure tests and the fits to Asimov data in `result`, and add their files to `artifacts`."""
    model = search.expected_model
    likelihood = model.likelihood
    with suppress(FitError):  # the result then omits this test
        result.injected = closure.fit_injected_signals(model, model.best_fit.values)
    result.closure = closure.run_toy_tests(model, search.seed, runner)
    result.luminosity_projection = project_significance(
        search.compute_significances, search.category_inputs, result.ranking[search.name], luminosity, runner
    )
    result.expected, split_models = search.measure_signal(model, runner)
    artifacts.models |= {f"expected-{name}": split_model for name, split_model in split_models.items()}
    result.expected_nuisances = inference.compute_pulls_and_impacts(
        likelihood, likelihood.data, model.best_fit, model.systematics, impacts=True, runner=runner
    )
    if eft_settings:
        scan = search.scan_couplings(model, eft_settings, luminosity)
        result.couplings = scan.constraint
        artifacts.workspaces["search-eft"] = scan.workspace
        artifacts.histograms["search-eft"] = scan.histogram
