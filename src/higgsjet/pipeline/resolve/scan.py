"""What a scan needs from a config: its samples' cross-sections, and the signals that the run's other fits leave out."""

from dataclasses import dataclass

from higgsjet.config import Config
from higgsjet.pipeline.resolve.samples import resolve_generator
from higgsjet.pipeline.selection_output import SelectedSample
from higgsjet.simulation.generator import GeneratorConfig, estimate_biased_cross_section
from higgsjet.simulation.samples import OWN_PROCESS


@dataclass(frozen=True)
class SampleRate:
    """The source of one sample's σ × B."""

    factor: float
    """The K-factor, times any branching ratio that the events don't hold."""
    cross_section: float | None = None
    """The one that the config gives, in pb."""
    own_process: GeneratorConfig | None = None
    """It is set for a process without shortcuts, whose whole cross-section Pythia gives."""
    is_fiducial: bool = False
    """Whether the cross-section is only that of the events that pass the simulation's cuts and filter."""

    def compute_cross_section(self, sample: SelectedSample) -> float:
        """Return σ × B in pb. Without another source, it is that of the events in the sample's files."""
        if self.cross_section:
            return self.factor * self.cross_section
        if self.own_process:
            return self.factor * estimate_biased_cross_section(self.own_process)
        _, weight_sum, _ = next(iter(sample.summary.cutflow.values()))
        return self.factor * sample.summary.picobarns_per_weight * weight_sum


def resolve_sample_rate(config: Config, name: str) -> SampleRate:
    sample = config.samples[name]
    if sample.generator == OWN_PROCESS:
        return SampleRate(sample.rate_factor, own_process=resolve_generator(config, name))
    return SampleRate(sample.rate_factor, sample.cross_section, is_fiducial=not sample.files)


def list_unfitted_samples(config: Config) -> list[str]:
    """Return the signal samples that only the scan fits, since a sum of alternative hypotheses has no meaning.

    The other fits take the signals that are in no point or, if there are none, the reference point's.
    """
    if not config.scan:
        return []
    signals = config.list_samples("signal")
    processes = set(config.scan.processes)
    if all(config.get_process(name) in processes for name in signals):
        processes -= set(config.scan.reference_processes)
    return [name for name in signals if config.get_process(name) in processes]
