"""The `convert` command."""

from collections.abc import Sequence

from higgsjet.config import Config
from higgsjet.config.analysis_sections import SampleConfig
from higgsjet.files import PathLike
from higgsjet.outputs import check_output, record_output
from higgsjet.processors.execution.executor import Executor
from higgsjet.settings import validate_settings
from higgsjet.simulation.conversion import convert_file, scan_generator_file
from higgsjet.simulation.variations import EftPoints


def convert(
    file: PathLike,
    out: PathLike,
    *,
    seed: int = 1,
    pythia: Sequence[str] = (),
    eft: EftPoints | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Convert another generator's events to higgsjet's event format. A Les Houches file is showered first.

    Args:
        file: A Les Houches or HepMC file, plain or compressed.
        out: The ROOT file to write.
        seed: The random seed of the shower.
        pythia: Commands for the shower. They are applied after those that the file's generator would give.
        eft: The (κt, κg) of at least two of the file's weights, by name. The nominal weight is taken to be at (1, 0).
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead.

    Returns:
        The number of events.

    Examples:
        >>> convert("events.lhe", "showered.root", workers=1)
        3
    """
    # `seed` and `eft` are validated as the config keys that they correspond to.
    max_eta = validate_settings(Config, {"seed": seed}, "convert").simulation.max_eta
    eft_points = None
    if eft:
        eft_points = validate_settings(SampleConfig, {"role": "signal", "eft_weights": eft}, "convert").eft_weights
    generator_file = scan_generator_file(file, pythia)
    output_path = check_output(out, (".root",))
    with Executor(workers, scheduler) as executor:
        event_count = convert_file(generator_file, output_path, seed, pythia, max_eta, executor.map, eft_points)
    record_output(output_path)
    return event_count
