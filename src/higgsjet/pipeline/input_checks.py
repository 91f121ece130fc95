"""Checking a run's input files against all that the config needs from them, before any long work."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from higgsjet.config import Config
from higgsjet.config.checks import CROSS_SECTION_REMEDY, needs_cross_section
from higgsjet.errors import UnreadableFileError, UserError
from higgsjet.pipeline.fixed_files import resolve_fixed_files
from higgsjet.pipeline.labelled_jets import adapt_to_labelled_jets, check_labels, drop_other_classes, have_common_jets
from higgsjet.pipeline.metadata_cache import FileMetadata, FileMetadataCache
from higgsjet.pipeline.resolve.samples import can_skip_files
from higgsjet.pipeline.tasks.detector import compute_detector_key
from higgsjet.pipeline.tasks.eft_coefficients import EFT_BRANCHES
from higgsjet.processors.file_requirements import check_requirements, describe_missing_triggers
from higgsjet.processors.io.file_lists import expand_file_names
from higgsjet.processors.io.metadata import InputFile, deduplicate_files
from higgsjet.processors.io.normalisation import SKIM_RESCALE_BRANCH, require_distinct_totals, require_one_cross_section
from higgsjet.processors.layouts.base import WEIGHT_BRANCHES
from higgsjet.report.catalogue import FIGURES
from higgsjet.results import SkippedFile
from higgsjet.simulation.branches import DETECTOR_BRANCHES, list_simulated_branches
from higgsjet.simulation.conversion import list_converted_branches
from higgsjet.simulation.external import GeneratorFileMetadata
from higgsjet.simulation.samples import get_sample

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckedInputs:
    config: Config
    """The config as it applies to these files."""
    files: dict[str, list[FileMetadata]]
    """The files of each sample that names some."""
    skipped_files: list[SkippedFile]
    notes: list[str]
    """The notes for the report."""


def _read_sample_files(
    config: Config, sample_name: str, metadata_cache: FileMetadataCache
) -> tuple[list[FileMetadata], list[SkippedFile]]:
    """Return the metadata of a sample's readable files, and the files that are skipped."""
    sample = config.samples[sample_name]
    files = []
    skipped_files = []
    for file in metadata_cache.iter_metadata(list(expand_file_names(sample.files, sample_name)), sample.pythia):
        if not isinstance(file, UnreadableFileError):
            files.append(file)
        elif can_skip_files(config, sample_name):
            log.warning("skipped: %s", file)
            skipped_files.append(SkippedFile(sample=sample_name, path=file.path, reason=file.reason))
        else:
            raise file
    if not files:
        raise UserError(f"no file of {sample_name} can be read; {skipped_files[-1].path}: {skipped_files[-1].reason}")
    return deduplicate_files(files), skipped_files


def _build_expected_file(description: object, branches: Iterable[str]) -> InputFile:
    """Return the metadata of a file that the run will write."""
    return InputFile(str(description), "", 0, 1, frozenset(branches), is_full_event=True, generated=True)


def _describe_simulated_sample(config: Config, sample_name: str) -> InputFile:
    """Return the metadata that the files of a simulated sample will have."""
    generator = config.samples[sample_name].generator or sample_name
    description = f"the simulated sample {sample_name}"
    hint = "" if config.simulation.nanoaod or config.detector else ", without simulation.nanoaod,"
    branches = list_simulated_branches(generator, config.simulation) | (DETECTOR_BRANCHES if config.detector else set())
    file = _build_expected_file(description + hint, branches)
    if get_sample(generator).needs_bb and not config.selection.uses_truth:
        check_requirements(config.build_selection_plan(sample_name), [file])
        raise UserError(f"{description} holds only jets with two b quarks, and a stored tag passes others too: use qcd")
    return file


def _list_event_files(config: Config, sample_name: str, files: list[FileMetadata]) -> list[InputFile]:
    """Return the event files that the selection will read, with those that are yet to be simulated or converted."""
    sample = config.samples[sample_name]
    generator_files = [file for file in files if isinstance(file, GeneratorFileMetadata)]
    if generator_files and config.get_role(sample_name) == "data":
        raise UserError(f"{generator_files[0].path} is not collision data")
    if ((sample.pythia and sample.files) or sample.eft_weights) and not generator_files:
        raise UserError(
            f"samples.{sample_name}: pythia and eft_weights are for another generator's files, and it has none"
        )
    detector_branches = DETECTOR_BRANCHES if config.detector else set()
    event_files = []
    for file in files:
        if isinstance(file, GeneratorFileMetadata):
            branches = {*list_converted_branches(file, sample.eft_weights), *detector_branches}
            event_files.append(_build_expected_file(file.path, branches))
        elif file.generated and not detector_branches <= file.branches:
            raise UserError(f"{file.path} was made without the detector: name its generator, or its generator's file")
        else:
            event_files.append(file)
    return event_files or [_describe_simulated_sample(config, sample_name)]


def _check_columns(config: Config, sample_name: str, files: list[InputFile], taggers: Sequence[str]) -> None:
    """Raise if a file lacks a branch that the selection, `taggers`, a figure or the robustness section needs."""
    plan = config.build_selection_plan(sample_name)
    if config.get_role(sample_name) == "training":
        taggers = [tagger for tagger in taggers if tagger in config.reweighted_networks]
    particle_figures = [figure for figure in config.figures or () if FIGURES[figure].particles]
    check_requirements(plan, files, {tagger: config.get_tagger(tagger).columns for tagger in taggers})
    for file in files:
        if not file.entries:
            continue
        if not plan.is_data:
            file.require_branches(["genWeight"], "a sample without the role data")
        if plan.get_layout(file.branches).has_particles:
            continue
        if particle_figures:
            raise UserError(f"{file.path} holds no particles for the figure {particle_figures[0]}")
        if config.robustness:
            raise UserError(f"{file.path} holds no particles for the robustness section")


def _check_normalisation(config: Config, sample_name: str, files: list[FileMetadata]) -> None:
    """Raise unless the files' sums of weights and cross-sections give the sample one normalisation."""
    event_files = [file for file in files if isinstance(file, InputFile)]
    generator_files = [file for file in files if isinstance(file, GeneratorFileMetadata)]
    counted_files = [file for file in event_files if file.entries or (file.totals and file.totals.sum_of_weights)]
    has_weight_sums = {file.totals is not None for file in counted_files} | ({True} if generator_files else set())
    if len(has_weight_sums) > 1:
        raise UserError(f"only some files of {sample_name} have Runs.genEventSumw, so their weights can't be summed")
    if config.samples[sample_name].cross_section is None:
        normalised_files: list[FileMetadata] = [*counted_files, *generator_files]
        for file in normalised_files:
            if not file.cross_section:
                raise UserError(f"{file.path} stores no cross-section: set samples.{sample_name}.cross_section")
    for file in event_files:
        if file.totals and file.totals.has_arbitrary_rate and needs_cross_section(config, sample_name):
            raise UserError(
                f"samples.{sample_name}: the rate stored in {file.path} is arbitrary: {CROSS_SECTION_REMEDY}"
            )
    require_distinct_totals(event_files)
    cross_sections = [
        (file.path, *entry[1:]) for file in event_files if file.totals for entry in file.totals.cross_sections
    ]
    cross_sections += [
        (str(file.path), file.cross_section, file.error) for file in generator_files if file.cross_section
    ]
    require_one_cross_section(sample_name, cross_sections)


def _check_unskimmed(config: Config, sample_name: str, files: list[FileMetadata]) -> None:
    """Raise if an envelope has `preserve_rate` and a file lacks some of the events that were generated."""
    names = [name for name in config.get_systematic_sources(sample_name) if config.systematics[name].preserve_rate]
    if not names:
        return
    for file in files:
        if not isinstance(file, InputFile):
            continue
        if SKIM_RESCALE_BRANCH in file.branches or (file.totals and file.totals.events != file.entries):
            raise UserError(
                f"systematics.{names[0]}.preserve_rate needs every generated event, but {file.path} is a skim "
                "or has no Runs.genEventCount: use unskimmed files, or leave this sample's process out"
            )


def _check_eft_weights(files_by_signal: Iterable[list[InputFile]]) -> None:
    """Raise unless one signal has EFT weights, and each that has them does in all its files."""
    signals = [[file for file in files if file.entries] for files in files_by_signal]
    weighted_signals = [files for files in signals if any(WEIGHT_BRANCHES[1] in file.branches for file in files)]
    for files in weighted_signals or signals:
        for file in files:
            file.require_branches(EFT_BRANCHES, "the eft section")


def _check_shared_files(config: Config, files_by_sample: dict[str, list[FileMetadata]]) -> None:
    """Raise if two samples would take the same events from a file."""
    samples_by_file: dict[str, list[str]] = defaultdict(list)
    for sample_name, files in files_by_sample.items():
        check_labels(config, sample_name, files)
        for file in files:
            for other_name in samples_by_file[file.identity]:
                if have_common_jets(config, file, other_name, sample_name):
                    raise UserError(f"{file.path} is in both samples {other_name} and {sample_name}")
            samples_by_file[file.identity].append(sample_name)


def _list_trigger_notes(config: Config, sample_name: str, files: list[InputFile]) -> list[str]:
    plan = config.build_selection_plan(sample_name)
    notes = describe_missing_triggers(plan, files, f"files of {sample_name}")
    has_event_cuts = plan.cuts.triggers or plan.triggers or plan.cuts.filters or plan.cuts.vetoes
    if has_event_cuts and any(file.generated for file in files):
        notes.append("generated events pass the triggers, filters and vetoes")
    return notes


def _list_missing_era_notes(config: Config) -> list[str]:
    present = {(config.get_process(name), config.get_era(name)) for name in config.samples}
    eras = dict.fromkeys(era for _, era in sorted(present))
    missing_eras = {name: [era for era in eras if (name, era) not in present] for name in config.all_processes}
    return [
        f"{process} has no sample for {', '.join(era_names)}, and counts as zero there"
        for process, era_names in missing_eras.items()
        if era_names
    ]


def _check_auxiliary_files(config: Config) -> None:
    """Raise if Delphes, its card or a certified list cannot be read."""
    if config.detector:
        compute_detector_key(config.detector)
    for era in config.era_names:
        data_settings = config.get_era_conditions(era).collisions
        if data_settings.certified:
            data_settings.is_certified(np.ones(0), np.ones(0))


def check_inputs(config: Config, metadata_cache: FileMetadataCache, taggers: Sequence[str]) -> CheckedInputs:
    """Return each sample's files. Raise `UserError` unless they support `config` and those of its `taggers`."""
    files = {}
    skipped_files = []
    for name, sample in config.samples.items():
        if sample.files:
            files[name], skipped_sample_files = _read_sample_files(config, name, metadata_cache)
            skipped_files += skipped_sample_files
    config, labelled_jet_notes = adapt_to_labelled_jets(config, files)
    notes = [*_list_missing_era_notes(config), *labelled_jet_notes]
    _check_shared_files(config, files)
    files = {name: drop_other_classes(config, name, sample_files) for name, sample_files in files.items()}
    config = resolve_fixed_files(config, files)
    event_files = {}
    for name in config.samples:
        sample_files = files.get(name, [])
        event_files[name] = _list_event_files(config, name, sample_files)
        _check_columns(config, name, event_files[name], taggers)
        if config.normalised and config.get_role(name) != "data":
            _check_normalisation(config, name, sample_files)
        _check_unskimmed(config, name, sample_files)
        notes += _list_trigger_notes(config, name, event_files[name])
    if config.eft:
        _check_eft_weights(event_files[name] for name in config.list_samples("signal"))
    _check_auxiliary_files(config)
    notes = list(dict.fromkeys(notes))
    for note in notes:
        log.warning("%s", note)
    return CheckedInputs(config, files, skipped_files, notes)
