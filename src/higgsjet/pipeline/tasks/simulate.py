"""The simulate stage: Pythia's samples as numbered files that are kept and extended, and converted files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

from pydantic_core import to_json

from higgsjet.errors import UnreadableFileError
from higgsjet.files import write_text
from higgsjet.fingerprint import compute_digest, get_package_versions
from higgsjet.pipeline.sample_spec import compute_generator_key
from higgsjet.pipeline.store import SAMPLES_OWNER
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.detector import DETECTOR_VERSION, compute_detector_key, write_detector_files
from higgsjet.processors.io.metadata import InputFile, check_file, check_files
from higgsjet.progress import show_progress
from higgsjet.simulation.conversion import convert_file
from higgsjet.simulation.delphes import write_pileup
from higgsjet.simulation.external import CONVERSION_VERSION, GeneratorFileMetadata
from higgsjet.simulation.generator import SIMULATION_VERSION, GeneratorConfig, derive_pythia_seed
from higgsjet.simulation.les_houches import LesHouchesMetadata
from higgsjet.simulation.settings import Detector, SimulationSettings
from higgsjet.simulation.variations import EftPoints
from higgsjet.simulation.writer import write_batch


@dataclass(frozen=True)
class SampleSource:
    """The files that a sample names, with the options for those that another generator wrote."""

    files: Sequence[InputFile | GeneratorFileMetadata]
    pythia_commands: tuple[str, ...]
    eft_points: EftPoints


@dataclass(frozen=True)
class ConversionSettings:
    samples: Mapping[str, SampleSource]
    simulation: SimulationSettings
    detector: Detector | None
    seed: int


@dataclass(frozen=True)
class SampleFiles:
    """The event files of each sample that is not simulated by the run."""

    by_sample: Mapping[str, list[InputFile]]

    @property
    def cache_identity(self) -> object:
        return {name: [f"{file.path} {file.version}" for file in files] for name, files in self.by_sample.items()}


def _is_readable(path: Path) -> bool:
    try:
        check_file(path)
    except UnreadableFileError:
        return False
    return True


class SampleStore:
    """The generated events in the output directory. A file is made when it is first needed, or is found damaged."""

    def __init__(self, context: TaskContext, detector: Detector | None, seed: int) -> None:
        self.index = context.index
        self.executor = context.executor
        self.output_directory = context.directory
        self.directory = context.directory / SAMPLES_OWNER
        self.detector = detector
        self.seed = seed

    def _reserve_paths(self, paths: Iterable[Path]) -> None:
        self.index.reserve_paths(SAMPLES_OWNER, dict.fromkeys(paths, ()), is_for_workers=True)

    def _prepare_pileup(self, detector: Detector, energy: float) -> Path:
        """Return the file of pileup collisions, after simulating it if necessary."""
        pileup_settings = detector.pileup_events, detector.pileup_min_pt, detector.pileup_max_eta
        key = compute_digest(pileup_settings, energy, self.seed, DETECTOR_VERSION, get_package_versions()["pythia8mc"])
        path = self.directory / "pileup" / f"{key}.pileup"
        if not self.index.verify_file(path, lambda _: False):
            self._reserve_paths([path])
            write_pileup(path, detector, energy, derive_pythia_seed(self.seed))
            self.index.record_checksums([path])
        return path

    def _apply_detector(self, files: list[InputFile], energy: float) -> list[InputFile]:
        """Return the detector's files. They are kept beside `files`, so another card or pileup needs no new events."""
        if self.detector is None:
            return files
        directory_name = f"detector-{compute_digest(compute_detector_key(self.detector), energy)}"
        files_by_output = {Path(file.path).parent / directory_name / Path(file.path).name: file for file in files}
        missing_paths = [path for path in files_by_output if not self.index.verify_file(path, _is_readable)]
        if missing_paths:
            pileup_path = self._prepare_pileup(self.detector, energy)
            self._reserve_paths(missing_paths)
            input_files = [files_by_output[path] for path in missing_paths]
            for path in write_detector_files(
                input_files, missing_paths, self.detector, pileup_path, self.output_directory, self.executor
            ):
                self.index.record_checksums([path])
        return check_files(files_by_output)

    def _get_batch_paths(self, generator: GeneratorConfig, batch_indices: range) -> dict[int, Path]:
        directory = self.directory / generator.name / compute_generator_key(generator)
        return {batch_index: directory / f"{batch_index:05}.root" for batch_index in batch_indices}

    def _reserve_missing_batches(self, generator: GeneratorConfig, paths: Mapping[int, Path]) -> dict[int, Path]:
        """Return those of `paths` that have to be simulated, and describe the sample in its directory."""
        missing_paths = {index: path for index, path in paths.items() if not self.index.verify_file(path, _is_readable)}
        if missing_paths:
            self.executor.require_shared_paths(self.output_directory)
            self._reserve_paths(missing_paths.values())
            description_path = next(iter(paths.values())).with_name("manifest.json")
            if not description_path.exists():
                self._reserve_paths([description_path])
                description = {
                    "recipe": generator.identity,
                    "version": SIMULATION_VERSION,
                    "versions": get_package_versions(),
                }
                write_text(description_path, to_json(description, indent=1).decode())
        return missing_paths

    def simulate_batches(self, requests: Mapping[str, tuple[GeneratorConfig, range]]) -> dict[str, list[InputFile]]:
        """Return the files of each sample's batches. All samples are submitted at once, to keep the workers busy."""
        paths = {name: self._get_batch_paths(*request) for name, request in requests.items()}
        arguments = {
            path: (generator, batch_index, path)
            for name, (generator, _) in requests.items()
            for batch_index, path in self._reserve_missing_batches(generator, paths[name]).items()
        }
        finished_batches = zip(arguments, self.executor.map(write_batch, arguments.values()), strict=True)
        sample_names = {generator: name for name, (generator, _) in requests.items()}
        for generator, generator_arguments in groupby(arguments.values(), itemgetter(0)):
            batch_count = len(list(generator_arguments))
            with show_progress(
                f"simulate {sample_names[generator]}", batch_count * generator.batch_size
            ) as progress_bar:
                for path, _ in islice(finished_batches, batch_count):
                    self.index.record_checksums([path])
                    progress_bar.advance(generator.batch_size)
        next(finished_batches, None)  # ends the executor's wait for results
        return {
            name: self._apply_detector(check_files(paths[name].values()), generator.settings.energy)
            for name, (generator, _) in requests.items()
        }

    def convert_file(
        self, sample_name: str, file: GeneratorFileMetadata, source: SampleSource, simulation: SimulationSettings
    ) -> InputFile:
        """Return the event file for another generator's `file`, after converting it if necessary."""
        shared_commands = simulation.pythia if isinstance(file, LesHouchesMetadata) else ()
        shower_options = self.seed, (*shared_commands, *source.pythia_commands), simulation.max_eta
        output_options = source.eft_points, simulation.tracker, bool(self.detector) or simulation.vertices
        pythia_version = get_package_versions()["pythia8mc"]
        key = compute_digest(file.identity, shower_options, output_options, CONVERSION_VERSION, pythia_version)
        path = self.directory / sample_name / f"{key}.root"
        if not self.index.verify_file(path, _is_readable):
            self._reserve_paths([path])
            convert_file(file, path, *shower_options, self.executor.map, *output_options)
            self.index.record_checksums([path])
        return self._apply_detector([check_file(path)], simulation.energy)[0]


def convert_samples(context: TaskContext, settings: ConversionSettings) -> SampleFiles:
    """Return the event files of each sample, with other generators' files replaced by their conversions."""
    store = SampleStore(context, settings.detector, settings.seed)
    files_by_sample = {
        name: [
            file if isinstance(file, InputFile) else store.convert_file(name, file, source, settings.simulation)
            for file in source.files
        ]
        for name, source in settings.samples.items()
    }
    return SampleFiles(files_by_sample)
