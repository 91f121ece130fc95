"""Systematics from other samples, whose histograms fill entries of a nominal sample's `variation` axis."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from higgsjet.errors import UserError
from higgsjet.pipeline.event_set import EventSet, add_columns

if TYPE_CHECKING:
    from higgsjet.pipeline.histogramming import PartialHistogram, SpecsBySample

FillFunction = Callable[[EventSet, "SpecsBySample"], Iterator["PartialHistogram"]]


def _group_replacements(events: EventSet, specs: "SpecsBySample") -> dict[str, dict[str, list[str]]]:
    """Return the nominal samples that each variation sample replaces, by its name and then by variation.

    Nominal samples without a varied histogram in `specs` are left out.
    """
    replacements: dict[str, dict[str, list[str]]] = {}
    for variation, samples in events.settings.systematics.samples.items():
        for nominal_sample, variation_sample in samples.items():
            if any(spec.varied for spec in specs.get(nominal_sample, ())):
                replacements.setdefault(variation_sample, {}).setdefault(variation, []).append(nominal_sample)
    return replacements


def _choose_target_sample(events: EventSet, variation_sample: str, nominal_samples: list[str]) -> str:
    """Return the one of `nominal_samples` in whose histograms and units `variation_sample` is stored."""
    for name in nominal_samples:
        if events.selection.samples[name].scale:
            return name
    raise UserError(f"samples.{variation_sample} replaces {nominal_samples[0]}, which has no events")


def iter_with_variation_samples(
    fill: FillFunction, events: EventSet, specs: "SpecsBySample"
) -> Iterator["PartialHistogram"]:
    """Yield the histograms of `fill`, with each replaced sample's variation taken from the sample that replaces it.

    A variation sample is filled with the derived columns of its nominal sample, and never occurs in the output.
    """
    replacements = _group_replacements(events, specs)
    all_specs = dict(specs)
    fillers = dict(events.fillers)
    targets = {}
    for name, nominal_samples_by_variation in replacements.items():
        nominal_samples = next(iter(nominal_samples_by_variation.values()))
        target = _choose_target_sample(events, name, nominal_samples)
        targets[name] = target
        all_specs[name] = [replace(spec, varied=False) for spec in specs[target] if spec.varied]
        filler = add_columns(fillers[name], fillers[target].derived)
        fillers[name] = replace(filler, single_fold_columns=fillers[target].single_fold_columns)
    samples = events.selection.samples | {name: events.selection.variation_samples[name] for name in replacements}
    all_events = replace(events, selection=replace(events.selection, samples=samples), fillers=fillers)
    for partial in fill(all_events, all_specs):
        if partial.sample not in replacements:
            _clear_replaced_variations(events, partial)
            yield partial
            continue
        target = targets[partial.sample]
        spec = next(spec for spec in specs[target] if spec.name == partial.name)
        histogram = fillers[target].create_histogram(spec)
        contents: Any = (partial.histogram * (samples[partial.sample].scale / samples[target].scale)).view(flow=True)
        view: Any = histogram.view(flow=True)
        for variation in replacements[partial.sample]:
            view[:, histogram.axes["variation"].index(variation)] = contents[:, 0]
        yield partial._replace(sample=target, histogram=histogram)


def _clear_replaced_variations(events: EventSet, partial: "PartialHistogram") -> None:
    """Empty the variations of `partial` in which another sample replaces its sample."""
    axis = partial.histogram.axes["variation"]
    view: Any = partial.histogram.view(flow=True)
    for variation, samples in events.settings.systematics.samples.items():
        if partial.sample in samples and variation in list(axis):
            view.value[:, axis.index(variation)] = 0
            view.variance[:, axis.index(variation)] = 0
