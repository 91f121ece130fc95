"""The model of one point of the scan, from the search with either method."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.scan.point import PointModel
from higgsjet.fits.search.export import export_model
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.settings import HIGGS_MASS, SearchSettings
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import Histograms, TaggerTemplates


def select_point_templates(
    templates: TaggerTemplates, metadata: TemplateMetadata, signals: Collection[str]
) -> TaggerTemplates:
    """Return `templates` with only these `signals`.

    Blinded data is dropped too, unless QCD can only be estimated from it. Its fit has μ fixed at 1, and would so test a
    signal outside the blinded window.
    """
    dropped_processes = set(metadata.list_processes("signal")) - set(signals)
    if metadata.blinded and metadata.list_processes("background"):
        dropped_processes.update(metadata.list_processes("data"))

    def select_histograms(histograms: Histograms) -> Histograms:
        return {key: histogram for key, histogram in histograms.items() if key[2] not in dropped_processes}

    sidebands = None if templates.sidebands is None else select_histograms(templates.sidebands)
    return replace(templates, histograms=select_histograms(templates.histograms), sidebands=sidebands)


def build_search_point(
    search_class: type[TaggerSearch],
    tagger: str,
    templates: TaggerTemplates,
    metadata: TemplateMetadata,
    settings: SearchSettings,
    seed: int,
) -> PointModel:
    """Return the model of a point's `templates`, or raise `FitError` with the reason to withhold its results.

    The search is built anew, because its first guess of QCD, its ridge and its spurious signal depend on the signal.
    """
    # With the default mass, the search finds the signal's peak itself.
    settings = settings.resolve_tagger(tagger).model_copy(update={"signal_mass": HIGGS_MASS})
    search = search_class(tagger, templates, metadata, settings, seed)
    fit = search.observed_fit
    reason = search.withholding_reason
    is_failed_check = fit is not None and fit.p_value is not None and reason == fit.withholding_reason
    if reason and not is_failed_check:
        raise FitError(reason)
    if fit is None or fit.is_blinded:
        model = search.expected_model
        return PointModel(model, partial(export_model, band_model=model, declared_groups=metadata.groups))
    model = fit.constrained_model
    return PointModel(
        model,
        partial(export_model, band_model=model, declared_groups=metadata.groups),
        partial(measure_strength, model, model.model.poi, metadata.groups),
        failed_check=reason,
    )
