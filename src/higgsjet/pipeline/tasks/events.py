"""The tasks that join the selected candidates with their scores and their decorrelated columns."""

from collections.abc import Mapping
from dataclasses import dataclass

from higgsjet.errors import UserError
from higgsjet.pipeline.event_set import Coefficients, EfficiencyMaps, EventSet, EventSettings
from higgsjet.pipeline.selection_output import SelectionOutput
from higgsjet.pipeline.tagged_events import TaggedEvents, TaggerSettings
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.event_table import DerivedColumn
from higgsjet.processors.histograms import SELECTION_REGION

MAX_DECORRELATION_ROWS = 500_000
"""With 12 coefficients, the efficiency of 0.26 then has a local uncertainty of about 0.002."""


@dataclass(frozen=True)
class ThresholdFit:
    """The quantile of a column that a polynomial in ρ and ln pT is fitted to."""

    efficiency: float
    order: tuple[int, int]


@dataclass(frozen=True)
class DecorrelationSettings:
    events: EventSettings
    given_coefficients: Coefficients
    fits: Mapping[str, ThresholdFit]
    """The decorrelated columns that have no given coefficients."""


def fit_decorrelation(
    context: TaskContext, settings: DecorrelationSettings, selection: SelectionOutput
) -> Coefficients:
    """Return the coefficients of every decorrelated column. Missing ones are fitted to all selected background."""
    coefficients = dict(settings.given_coefficients)
    if not settings.fits:
        return coefficients
    from higgsjet.fits.core.decorrelation import fit_smooth_quantile

    background_samples = selection.list_samples("background")
    if not background_samples:
        raise UserError(f"decorrelated.{min(settings.fits)}: give its coefficients, or a background to fit them to")
    events = EventSet(selection, settings.events, settings.events.fillers, executor=context.executor)
    rows = events.read_simulated_candidates([SELECTION_REGION], (), background_samples, MAX_DECORRELATION_ROWS)
    for name, fit in settings.fits.items():
        values = rows[settings.events.decorrelated_inputs[name]]
        coefficients[name] = fit_smooth_quantile(
            rows["rho"], rows["pt"], values, rows.weights, fit.efficiency, fit.order
        ).tolist()
    return coefficients


def build_event_set(
    context: TaskContext,
    settings: EventSettings,
    selection: SelectionOutput,
    scores: Mapping[str, str],
    coefficients: Coefficients | None = None,
    efficiency_maps: EfficiencyMaps | None = None,
    classifiers: Mapping[str, DerivedColumn] | None = None,
) -> EventSet:
    """Return `selection` with the directory of each network's `scores`, the derived columns and the maps."""
    score_directories = {network: context.directory / directory for network, directory in scores.items()}
    events = EventSet(
        selection,
        settings,
        settings.build_fillers(coefficients or {}, efficiency_maps),
        score_directories,
        context.executor,
    )
    return events.add_sample_columns(dict.fromkeys(events.fillers, classifiers or {}))


def build_tagged_events(context: TaskContext, settings: TaggerSettings, events: EventSet) -> TaggedEvents:
    """Return `events` with their taggers."""
    if settings.requires_both_classes:
        events.selection.require_selected_events()
    return TaggedEvents(events, settings)
