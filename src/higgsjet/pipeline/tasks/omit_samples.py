"""The task that hides the alternative hypotheses of a scan from the run's other fits."""

from collections.abc import Collection
from dataclasses import replace

from higgsjet.pipeline.tagged_events import TaggedEvents
from higgsjet.pipeline.task import TaskContext


def omit_samples(context: TaskContext, sample_names: Collection[str], events: TaggedEvents) -> TaggedEvents:
    """Return `events` without the samples `sample_names`."""
    samples = {name: sample for name, sample in events.selection.samples.items() if name not in sample_names}
    selection = replace(events.selection, samples=samples)
    if events.settings.requires_both_classes:
        selection.require_selected_events()
    return TaggedEvents(replace(events.events, selection=selection), events.settings)
