"""The settings of the tasks that select the data that fail the b-tag, as the search's control sample for the ridge."""

import re
from dataclasses import replace

from higgsjet.analysis.jets import stored
from higgsjet.config import Config
from higgsjet.pipeline.event_set import EventSettings
from higgsjet.pipeline.tasks.select import SelectSettings

CONTROL_DIRECTORY = "ridge-control"


def uses_failed_b_tag(config: Config) -> bool:
    """Return whether the search takes its control sample from the data that fail `selection.b_tag`."""
    search = config.search
    if not (search and search.method == "bands" and config.list_samples("data")):
        return False
    b_tag = getattr(config.selection, "b_tag", None)
    return bool(search.ridge_control.failed_b_tag and not search.ridge_control.regions and b_tag and b_tag.branch)


def resolve_control_selection(config: Config, selection: SelectSettings) -> SelectSettings:
    """Return the selection of the data events that have no tagged jet, so that none is in a signal region."""
    b_tag = config.selection.b_tag  # type: ignore[union-attr]
    assert b_tag and b_tag.branch
    scores = re.sub(rf"\b{stored.PREFIX}", "FatJet[:].", stored.expand_score(b_tag.branch))
    veto = f"not any(({scores}) > {b_tag.working_point!r})"
    samples = {}
    for name in config.list_samples("data"):
        sample = selection.samples[name]
        plan = replace(
            sample.plan,
            selection=sample.plan.selection.model_copy(update={"b_tag": None}),
            cuts=sample.plan.cuts.model_copy(update={"expressions": (*sample.plan.cuts.expressions, veto)}),
        )
        samples[name] = replace(sample, plan=plan)
    return replace(selection, samples=samples, subdirectory=CONTROL_DIRECTORY)


def resolve_control_events(events: EventSettings, selection: SelectSettings) -> EventSettings:
    """Return the run's regions and columns, for the samples of the control `selection`."""
    fillers = {
        name: replace(events.fillers[name], model=sample.plan.model) for name, sample in selection.samples.items()
    }
    return replace(events, fillers=fillers)
