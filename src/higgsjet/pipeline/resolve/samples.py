"""The settings of the tasks that convert, select and normalise samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from higgsjet.config import Config
from higgsjet.config.robustness import RobustnessSettings
from higgsjet.errors import UserError
from higgsjet.pipeline.metadata_cache import FileMetadata
from higgsjet.pipeline.sample_spec import SampleSpec, SimulationRequest
from higgsjet.pipeline.tasks.detector import compute_detector_key
from higgsjet.pipeline.tasks.normalise import NormalisationSettings, SampleNormalisation
from higgsjet.pipeline.tasks.select import SelectSettings
from higgsjet.pipeline.tasks.simulate import ConversionSettings, SampleSource
from higgsjet.reserved_names import CONDITIONS
from higgsjet.settings import describe_unknown_name
from higgsjet.simulation.generator import GeneratorConfig
from higgsjet.simulation.samples import SAMPLES

NOMINAL_CONDITION, TRACKS_CONDITION, SMEARED_CONDITION, VINCIA_CONDITION = CONDITIONS
VINCIA_SIGNAL_FACTOR = 3.0
"""The signal needs no filter, so it is cheap to simulate more of it than of the background."""


def can_skip_files(config: Config, sample: str) -> bool:
    """Return whether a run goes on without the sample's unreadable files. For data, the luminosity would be wrong."""
    return config.skip_bad_files and config.get_role(sample) != "data"


def resolve_generator(config: Config, sample: str) -> GeneratorConfig:
    """Return all that decides a simulated sample's events. Each of several eras has events of its own."""
    preselection = config.build_selection_plan(sample).loosest_selection.preselection
    stream = config.get_era(sample) if len(config.eras) > 1 else ""
    sample_config = config.samples[sample]
    return GeneratorConfig(
        sample_config.generator or sample,
        config.seed,
        *config.get_generator_settings(preselection),
        stream,
        sample_config.pythia,
        sample_config.branching_ratio,
    )


def resolve_named_generator(config: Config, name: str, seed: int) -> GeneratorConfig:
    """Return the generator of the config's simulated sample `name`, or else of our sample `name`, for one file."""
    own_samples = {key: sample for key, sample in config.samples.items() if not sample.files}
    if name not in own_samples and name not in SAMPLES:
        raise UserError(describe_unknown_name("sample", name, dict.fromkeys([*SAMPLES, *own_samples])))
    generator = GeneratorConfig(name, seed, *config.get_generator_settings(config.preselection))
    if name not in own_samples:
        return generator
    sample = own_samples[name]
    return replace(
        generator, name=sample.generator or name, commands=sample.pythia, branching_ratio=sample.branching_ratio
    )


def _is_normalised(config: Config, sample: str) -> bool:
    return config.normalised and config.get_role(sample) != "data"


def resolve_conversion(config: Config, files: Mapping[str, Sequence[FileMetadata]]) -> ConversionSettings:
    samples = {
        name: SampleSource(sample_files, config.samples[name].pythia, config.samples[name].eft_weights)
        for name, sample_files in files.items()
    }
    return ConversionSettings(samples, config.simulation, config.detector, config.seed)


def resolve_selection(config: Config) -> SelectSettings:
    """Return the settings for every sample, except those for training alone if no network is trained on them."""
    detector_key = compute_detector_key(config.detector) if config.detector else None
    samples = {}
    for name, sample in config.samples.items():
        role = config.get_role(name)
        if role == "training" and not config.reweighted_networks:
            continue
        simulation = None
        if not sample.files:
            simulation = SimulationRequest(resolve_generator(config, name), config.events * sample.share, detector_key)
        samples[name] = SampleSpec(
            plan=config.build_selection_plan(name),
            process=name if role == "variation" else config.get_process(name),  # it may repeat the nominal events
            era=config.get_era(name),
            is_normalised=_is_normalised(config, name),
            simulation=simulation,
            cross_section=sample.cross_section,
            data_set_index=config.data_processes.index(config.get_process(name)) if role == "data" else 0,
            can_skip_files=can_skip_files(config, name) and bool(sample.files),
        )
    return SelectSettings(samples, config.chunk_size, config.detector, config.seed)


def resolve_normalisation(config: Config, selection: SelectSettings) -> NormalisationSettings:
    """Return the luminosity and the role of each sample of `selection`."""
    samples = {}
    for name, sample in selection.samples.items():
        exposure = 1000 * config.get_era_conditions(sample.era).luminosity * config.samples[name].rate_factor
        samples[name] = SampleNormalisation(
            config.get_role(name), sample.process, sample.era, exposure if sample.is_normalised else None
        )
    return NormalisationSettings(samples, config.selection.input_shapes)


def _apply_condition(sample: SampleSpec, role: str, condition: str, settings: RobustnessSettings) -> SampleSpec:
    plan = sample.plan
    if condition == TRACKS_CONDITION:
        return replace(sample, plan=replace(plan, selection=plan.selection.model_copy(update={"tracks_only": True})))
    if condition == SMEARED_CONDITION:
        return replace(sample, plan=replace(plan, smearing=settings.smearing))
    assert sample.simulation
    generator = sample.simulation.generator
    generator = replace(generator, settings=generator.settings.model_copy(update={"shower": "vincia"}))
    event_count = settings.vincia_events * (VINCIA_SIGNAL_FACTOR if role == "signal" else 1)
    return replace(sample, simulation=replace(sample.simulation, generator=generator, selected_event_count=event_count))


def get_condition_directory(condition: str) -> str:
    """Return the directory, within the output directory, for one condition of the robustness section."""
    return f"robustness/{condition.replace(' ', '-')}"


def resolve_condition_selections(config: Config, selection: SelectSettings) -> dict[str, SelectSettings]:
    """Return the selection of the signals and main backgrounds under each built-in condition that is switched on."""
    settings = config.robustness
    if settings is None:
        return {}
    is_enabled = {
        TRACKS_CONDITION: settings.tracks_only,
        SMEARED_CONDITION: settings.smearing,
        VINCIA_CONDITION: settings.vincia_events,
    }
    selections = {}
    for condition in filter(is_enabled.get, is_enabled):
        samples = {
            name: _apply_condition(selection.samples[name], config.get_role(name), condition, settings)
            for name in config.list_samples("signal", "background")
        }
        selections[condition] = replace(selection, samples=samples, subdirectory=get_condition_directory(condition))
    return selections


def resolve_other_selection(config: Config, condition: str) -> SelectSettings:
    """Return the selection for one of `robustness.others`. Its simulated events differ from the training events."""
    selection = resolve_selection(config)
    directory = get_condition_directory(condition)
    samples = dict(selection.samples)
    for name, sample in selection.samples.items():
        if sample.simulation:
            generator = replace(sample.simulation.generator, stream=directory)
            samples[name] = replace(sample, simulation=replace(sample.simulation, generator=generator))
    return replace(selection, samples=samples, subdirectory=directory)
