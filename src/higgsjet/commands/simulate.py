"""The `simulate` command."""

from pathlib import Path
from tempfile import TemporaryDirectory

from higgsjet.config import Config, load_config
from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.outputs import check_output, record_output
from higgsjet.pipeline.resolve.samples import resolve_named_generator
from higgsjet.pipeline.tasks.detector import compute_detector_key, write_detector_files
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io.metadata import check_file
from higgsjet.progress import show_progress
from higgsjet.settings import validate_settings
from higgsjet.simulation.delphes import write_pileup
from higgsjet.simulation.generator import GeneratorConfig, derive_pythia_seed, generate_batch
from higgsjet.simulation.samples import OWN_PROCESS_SAMPLE, SAMPLES
from higgsjet.simulation.writer import write_events


def _generate_events(
    path: Path, sample: str, generator_config: GeneratorConfig, event_count: int, executor: Executor
) -> None:
    """Write `event_count` events to `path`. Batches have a fixed size, so the executor can't change the events."""
    batch_size = generator_config.batch_size
    batch_arguments = [
        (generator_config, batch_index, min(batch_size, event_count - start))
        for batch_index, start in enumerate(range(0, event_count, batch_size))
    ]
    with show_progress(f"simulate {sample}", event_count) as progress_bar:
        batches = progress_bar.track(executor.map(generate_batch, batch_arguments), lambda batch: len(batch.events))
        write_events(path, batches, has_arbitrary_rate=generator_config.sample.has_arbitrary_rate)


def simulate(
    sample: str,
    events: int,
    out: PathLike,
    *,
    seed: int = 1,
    config: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Simulate one sample with Pythia. The events don't depend on the workers or the scheduler.

    Args:
        sample: The sample's name, such as `ggh-bb` or `qcd-bb`, or that of a simulated sample in `config`.
        events: The number of events to write.
        out: The ROOT file to write.
        seed: The random seed. Files with different seeds are independent.
        config: The preset or YAML file whose `simulation`, `detector` and `selection` apply. None is the sample's
            default preset.
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead.

    Examples:
        >>> simulate("ggh-bb", 10, "ten.root", workers=1)
    """
    validate_settings(Config, {"seed": seed, "events": events}, "simulate")
    settings = load_config(config or SAMPLES.get(sample, OWN_PROCESS_SAMPLE).preset)
    generator_config = resolve_named_generator(settings, sample, seed)
    incompatibility = generator_config.sample.find_incompatibility(settings.selection)
    if incompatibility:
        raise UserError(f"{config}: {sample} {incompatibility}")
    output_path = check_output(out, (".root",))
    detector = settings.detector
    if detector:
        compute_detector_key(detector)  # this fails, before any event is generated, if Delphes or its card is missing
    with (
        Executor(workers, scheduler) as executor,
        TemporaryDirectory(dir=output_path.parent, prefix=".higgsjet-") as directory_name,
    ):
        temporary_directory = Path(directory_name)
        generated_path = temporary_directory / "events.root" if detector else output_path
        _generate_events(generated_path, sample, generator_config, events, executor)
        if detector:
            pileup_path = temporary_directory / "pileup"
            write_pileup(pileup_path, detector, settings.simulation.energy, derive_pythia_seed(seed))
            input_files = [check_file(generated_path)]
            # The result is an iterator, which does the work as it is consumed.
            list(write_detector_files(input_files, [output_path], detector, pileup_path, temporary_directory, executor))
    record_output(output_path)
