"""The conversion of another generator's file into the event format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from higgsjet.errors import UserError, convert_read_errors
from higgsjet.files import EVENT_FILE_SUFFIXES
from higgsjet.progress import show_progress
from higgsjet.simulation import hepmc, les_houches
from higgsjet.simulation.external import ConversionOptions, GeneratorFileMetadata, LineReader
from higgsjet.simulation.generator import GeneratedBatch, start_pythia
from higgsjet.simulation.settings import Tracker
from higgsjet.simulation.variations import EFT_BRANCHES, EftDecomposition, EftPoints
from higgsjet.simulation.writer import write_events

SIGNATURE_LINE_COUNT = 20
"""The number of lines at the start of a file that are searched for its format's signature."""


def is_generator_file(path: Path | str) -> bool:
    """Return whether `path` has a Les Houches or HepMC suffix, which a compression suffix may follow."""
    if Path(path).suffix.lower() in EVENT_FILE_SUFFIXES:  # such as events.hepmc.root
        return False
    return any(suffix.lower().startswith((".lhe", ".hepmc")) for suffix in Path(path).suffixes[-2:])


def scan_generator_file(path: Path | str, pythia_commands: Sequence[str]) -> GeneratorFileMetadata:
    """Return a file's metadata. Raise `UserError` if any part of it, or one of `pythia_commands`, is invalid."""
    with convert_read_errors(path):
        first_lines = b"".join(islice(LineReader(Path(path)), SIGNATURE_LINE_COUNT))
    if b"<LesHouchesEvents" in first_lines:
        pythia = start_pythia(list(pythia_commands), seed=1)
        has_user_matching = pythia.settings.flag("JetMatching:merge") or pythia.settings.mode("POWHEG:veto") > 0
        return les_houches.scan_file(Path(path), has_user_matching)
    if not any(signature in first_lines for signature in hepmc.FORMATS_BY_SIGNATURE):
        raise UserError(f"{path} is neither Les Houches nor HepMC text, plain or compressed as its suffix says")
    if pythia_commands:
        raise UserError(f"{path} is already showered, so the Pythia command '{pythia_commands[0]}' has no effect")
    return hepmc.scan_file(Path(path))


def _build_eft_decomposition(source: GeneratorFileMetadata, eft_points: EftPoints | None) -> EftDecomposition | None:
    """Return None without `eft_points`. Raise if one is not in the file, or if they don't determine the three terms."""
    return EftDecomposition(source.path, source.variations, eft_points) if eft_points else None


def list_converted_branches(source: GeneratorFileMetadata, eft_points: EftPoints | None) -> list[str]:
    """Return the names of the `Events` branches that `convert_file` will write."""
    if _build_eft_decomposition(source, eft_points):
        return [*source.branches, *EFT_BRANCHES]
    return list(source.branches)


def _require_events(source: GeneratorFileMetadata, batches: Iterable[GeneratedBatch]) -> Iterator[GeneratedBatch]:
    """Yield `batches`, and then raise `UserError` if all of them were empty."""
    event_count = 0
    for batch in batches:
        event_count += len(batch.events)
        yield batch
    if not event_count:
        raise UserError(f"the matching vetoes every event of {source.path}: check JetMatching:qCut against its xqcut")


def convert_file(
    source: GeneratorFileMetadata,
    output_path: Path,
    seed: int,
    pythia_commands: Sequence[str],
    max_eta: float,
    starmap: Callable[..., Iterator[Any]],
    eft_points: EftPoints | None = None,
    tracker: Tracker | None = None,
    vertices: bool = False,
) -> int:
    """Convert a file that `scan_generator_file` has checked, and return the number of events written.

    `starmap` runs the showers of a Les Houches file. `ConversionOptions` describes the other parameters.
    """
    from higgsjet.simulation.shower import shower_chunk  # this imports Pythia

    eft = _build_eft_decomposition(source, eft_points)
    options = ConversionOptions(seed, tuple(pythia_commands), max_eta, tracker, eft, vertices)
    if isinstance(source, les_houches.LesHouchesMetadata):
        chunks = les_houches.iter_chunks(source)
        batches = starmap(shower_chunk, ((source, chunk, index, options) for index, chunk in enumerate(chunks)))
    else:
        batches = hepmc.iter_batches(source, options)
    with show_progress(f"convert {source.path.name}", source.events) as progress_bar:
        tracked_batches = progress_bar.track(_require_events(source, batches), lambda batch: batch.trials)
        return write_events(output_path, tracked_batches, source)
