"""The labels and colours of a config, as the tasks that draw figures get them."""

from collections.abc import Mapping

from higgsjet.analysis.selections.cuts import Window, describe_window
from higgsjet.config import Config
from higgsjet.config.analysis_sections import Style
from higgsjet.processors.columns.names import list_stored_names
from higgsjet.report.report_data import PlotMetadata
from higgsjet.simulation.samples import SAMPLES


def _describe_windows(windows: Mapping[str, Window]) -> str:
    descriptions = [
        f"{name} = {low:g}" if low == high else describe_window(name, (low, high))
        for name, (low, high) in windows.items()
        if (low, high) != (None, None)
    ]
    return ", ".join(descriptions)


def _describe_source(config: Config) -> str:
    """Return the generator and the detector, or an empty string if any sample comes from files."""
    if any(sample.files for sample in config.samples.values()):
        return ""
    detector = f"Delphes, pileup {config.detector.pileup:g}" if config.detector else "no detector"
    return f"Pythia 8, {config.simulation.energy / 1000:g} TeV, {detector}"


def resolve_plot_metadata(config: Config) -> PlotMetadata:
    """Return what the config says about the figures, without its own text and the package versions.

    The tasks fill in the colours and the selection text that it leaves open.
    """
    style = config.style
    tagger_styles = {
        name: style.taggers.get(name, Style()) for name in (*style.taggers, *config.taggers) if name in config.taggers
    }
    sample_labels = {
        name: SAMPLES[name].label if sample.role and not (sample.files or sample.generator or sample.pythia) else name
        for name, sample in config.samples.items()
    }
    process_styles: dict[str, Style] = {}
    for name, process in config.all_processes.items():
        process_styles |= {name: process, **process.split}
    samples_by_process = {
        name: [sample for sample in config.list_samples(process.role) if config.get_process(sample) == name]
        for name, process in config.all_processes.items()
    }
    return PlotMetadata(
        roles=config.roles,
        labels={
            name: process_style.label or (name if name in config.processes else sample_labels.get(name, name))
            for name, process_style in process_styles.items()
        },
        colours={name: process_style.colour for name, process_style in process_styles.items() if process_style.colour},
        processes={name: samples for name, samples in samples_by_process.items() if samples},
        samples=sample_labels,
        regions={name: region.label or name for name, region in config.all_regions.items()},
        source=_describe_source(config),
        blinded=config.blinded_window,
        masses=list_stored_names(config.blinded_columns),
        extents=config.selection.extents,
        seed=config.seed,
        config="",
        versions={},
        normalised=config.normalised,
        luminosity=config.total_luminosity,
        selection=style.selection or "",
        windows={
            name: ", ".join(filter(None, [_describe_windows(region.windows), *region.cuts]))
            for name, region in config.all_regions.items()
        },
        signal_regions=config.list_regions("signal"),
        energies=style.energy if isinstance(style.energy, dict) else dict.fromkeys(config.era_names, style.energy),
        experiment=style.experiment,
        label=style.label,
        order=style.processes,
        tagger_labels={name: tagger_style.label or name for name, tagger_style in tagger_styles.items()},
        tagger_colours={name: tagger_styles[name].colour or "" for name in config.taggers},
    )
