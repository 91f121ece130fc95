"""Scaling the selected samples to the luminosity. It is apart from the selection, which a new luminosity keeps."""

from collections.abc import Mapping
from dataclasses import dataclass

from higgsjet.analysis.images import Shape
from higgsjet.pipeline.selection_output import SelectedSample, SelectionOutput, SelectionSummary
from higgsjet.pipeline.task import TaskContext


@dataclass(frozen=True)
class SampleNormalisation:
    role: str
    process: str
    era: str
    exposure: float | None
    """The luminosity in pb⁻¹ times the K-factor, or None if the weights are used as they are."""


@dataclass(frozen=True)
class NormalisationSettings:
    samples: Mapping[str, SampleNormalisation]
    input_shapes: Mapping[str, Shape]


def normalise_samples(
    context: TaskContext, settings: NormalisationSettings, selections: Mapping[str, SelectionSummary]
) -> SelectionOutput:
    """Return the samples with their scale factors. A later one of `selections` replaces a sample of an earlier one."""
    summaries = {name: summary for selection in selections.values() for name, summary in selection.samples.items()}
    samples = {}
    training_samples = {}
    variation_samples = {}
    for name, sample in settings.samples.items():
        scale = 1 if sample.exposure is None else sample.exposure * summaries[name].picobarns_per_weight
        selected_sample = SelectedSample(
            sample.role, sample.process, sample.era, scale, summaries[name], context.directory
        )
        if sample.role == "training":
            training_samples[name] = selected_sample
        elif sample.role == "variation":
            variation_samples[name] = selected_sample
        else:
            samples[name] = selected_sample
    skipped_files = [file for selection in selections.values() for file in selection.skipped_files]
    return SelectionOutput(samples, settings.input_shapes, skipped_files, training_samples, variation_samples)
