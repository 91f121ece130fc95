"""Sending event files through Delphes."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak

from higgsjet.analysis.kinematics import get_flat_field
from higgsjet.errors import UserError
from higgsjet.fingerprint import compute_checksum, compute_digest
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.io.open_file import read_file
from higgsjet.progress import show_progress
from higgsjet.simulation.delphes import DELPHES_PROGRAM, PILEUP_PROGRAM, find_program, list_cards, run_delphes
from higgsjet.simulation.generator import derive_pythia_seed
from higgsjet.simulation.reconstruction import DELPHES_BRANCHES, reconstruct_events
from higgsjet.simulation.settings import Detector
from higgsjet.simulation.writer import read_events, rewrite_events

DETECTOR_VERSION = 1
"""Increment it with any change of code that changes the detector's output for an event."""
EVENTS_PER_TASK = 250


def compute_detector_key(detector: Detector) -> str:
    """Return a hash of the settings, cards and programs, but not of their paths. Raise if one is missing."""
    program_sizes = [Path(find_program(name, detector)).stat().st_size for name in (DELPHES_PROGRAM, PILEUP_PROGRAM)]
    settings = detector.model_dump(exclude={"card", "programs"})
    card_checksums = [compute_checksum(card) for card in list_cards(detector)]
    return compute_digest(settings, card_checksums, program_sizes, DETECTOR_VERSION)


def simulate_detector(path: str, start: int, stop: int, detector: Detector, pileup_path: Path) -> ak.Array:
    """Return the reconstructed events `start` to `stop` of a file.

    The seed is derived from the first event's particles, so the result does not depend on the cluster.
    """
    events = read_events(Path(path), start, stop)
    seed = derive_pythia_seed(zlib.crc32(get_flat_field(events.PFCands[:1], "pt").tobytes()), start)
    with TemporaryDirectory() as directory:
        delphes_path = run_delphes(events.PFCands, detector, pileup_path, seed, Path(directory))
        branches = read_file(
            str(delphes_path), lambda file: file.events.read_columns(DELPHES_BRANCHES, 0, file.events.entries)
        )
    if len(branches.get("PFCands_pt", ())) != len(events):
        raise UserError("detector.card must write ParticleFlowCandidate, or the three EFlow branches, for every event")
    return ak.Array(ak.to_packed(reconstruct_events(events, branches, detector)).layout)


def write_detector_files(
    files: Sequence[InputFile],
    output_paths: Sequence[Path],
    detector: Detector,
    pileup_path: Path,
    output_directory: Path,
    executor: Executor,
) -> Iterator[Path]:
    """Write each file's reconstructed events, and yield each of `output_paths` once it is complete."""
    executor.register_input_files([pileup_path, *(list_cards(detector) if detector.card else ())])
    executor.require_shared_paths(output_directory)
    starts_by_path = {file.path: range(0, file.entries, EVENTS_PER_TASK) for file in files}
    arguments = [
        (path, start, start + EVENTS_PER_TASK, detector, pileup_path)
        for path, starts in starts_by_path.items()
        for start in starts
    ]
    with show_progress("detector", sum(file.entries for file in files)) as progress_bar:
        chunks = progress_bar.track(executor.map(simulate_detector, arguments), len)
        for file, output_path in zip(files, output_paths, strict=True):
            rewrite_events(Path(file.path), output_path, islice(chunks, len(starts_by_path[file.path])))
            yield output_path
        next(chunks, None)  # ends the executor's wait for results
