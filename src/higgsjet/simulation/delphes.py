"""The Delphes programs, run as subprocesses on events in the event format."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from higgsjet.analysis.kinematics import convert_to_cartesian, get_flat_field, get_offsets
from higgsjet.errors import UserError, format_error_line
from higgsjet.files import write_atomically
from higgsjet.lazy_imports import ak, pa, pc
from higgsjet.output_suppression import STDOUT, suppress_output
from higgsjet.simulation.generator import start_pythia
from higgsjet.simulation.record import VERTEX_FIELDS, build_collections, read_pythia_record
from higgsjet.simulation.settings import Detector

DELPHES_PROGRAM = "DelphesHepMC2"
PILEUP_PROGRAM = "hepmc2pileup"
INPUT_FILE_NAME = "events.hepmc"
OUTPUT_FILE_NAME = "events.root"
PILEUP_FILE_NAME = "minimum-bias.pileup"
PILEUP_BATCH_SIZE = 100

# The timeout is far above the real run time. It only ends a program that hangs.
TIMEOUT_BASE_SECONDS = 600
TIMEOUT_SECONDS_PER_EVENT = 30

# Delphes takes the z of the first particle as that of the collision, so each event starts with a neutrino from there.
EVENT_HEADER_TEMPLATE = (
    "E {event_index} -1 -1 -1 -1 0 0 {vertex_count} 0 0 0 1 1\n"
    "U GEV CM\n"
    "V -1 0 0 0 0 0 0 1 0\n"
    "P 1 12 1 0 0 1 0 1 0 0 0 0\n"
)
FIRST_BARCODE = 2
"""The HepMC number of the first particle after that neutrino."""

# Delphes 3.5.1's SimpleCalorimeter reads past the end of an array, for a number that we don't use. That crashes it
# if the array is at the end of a mapping. So all memory comes from one heap, with spare address space at its top.
PADDED_HEAP_ENVIRONMENT = {"MALLOC_TOP_PAD_": str(2**29), "MALLOC_MMAP_MAX_": "0"}
# ROOT's interpreter, cling, prints errors in successful runs too.
ERROR_LINE_PATTERN = re.compile(r"^.*(?:ERROR(?! in cling)|can't|\*\*\* Break).*$", re.MULTILINE)


def find_program(name: str, detector: Detector) -> str:
    """Return the path of one of Delphes's programs. Raise `UserError` if it is not installed."""
    path = shutil.which(name, path=detector.programs)
    if not path:
        raise UserError(
            f"the detector needs Delphes, and {name} is not in {detector.programs or 'PATH'}: get it with "
            "`conda create -p delphes -c conda-forge delphes`, and set detector.programs to delphes/bin"
        )
    return path


def list_cards(detector: Detector) -> list[Path]:
    """Return the path of the card, followed by those of the cards in its directory, which it may `source`."""
    card = Path(detector.card or str(files("higgsjet.simulation") / "cms_like.tcl"))
    if not card.is_file():
        raise UserError(f"detector.card: there is no file {card}")
    return [card, *sorted(set(card.parent.glob("*.tcl")) - {card})]


def _join_columns(*columns: np.ndarray | str) -> pa.Array:
    """Return one string for each row, with spaces between the columns. A string stands for a constant column."""
    text_columns = [column if isinstance(column, str) else pa.array(column).cast("string") for column in columns]
    return pc.binary_join_element_wise(*text_columns, " ")


def format_hepmc(particles: ak.Array) -> bytes:
    """Return `PFCands` as HepMC2 text, with one vertex for each particle.

    Arrow formats the numbers, which avoids a Python loop over particles.
    """
    pt, eta, phi, mass = (get_flat_field(particles, name) for name in ("pt", "eta", "phi", "mass"))
    p4 = convert_to_cartesian(pt, eta, phi, mass)
    position = [get_flat_field(particles, name) for name in VERTEX_FIELDS]
    offsets = get_offsets(particles)
    particle_counts = np.diff(offsets)
    barcode = np.arange(offsets[-1]) - np.repeat(offsets[:-1], particle_counts) + FIRST_BARCODE

    vertex_columns = ("V", -barcode, "0", *position, "0 0 1 0\nP")
    particle_columns = (barcode, get_flat_field(particles, "pdgId"), *p4, mass, "1 0 0 0 0\n")
    particle_texts = _join_columns(*vertex_columns, *particle_columns)
    event_bodies = pc.binary_join(pa.ListArray.from_arrays(offsets, particle_texts), "").to_pylist()
    event_texts = [
        EVENT_HEADER_TEMPLATE.format(event_index=index, vertex_count=particle_counts[index] + 1) + body
        for index, body in enumerate(event_bodies)
    ]
    return "".join(event_texts).encode()


def _run_program(command: list[str], directory: Path, event_count: int) -> None:
    """Run one of Delphes's programs in `directory`. Raise `UserError` if it fails or times out."""
    timeout = TIMEOUT_BASE_SECONDS + TIMEOUT_SECONDS_PER_EVENT * event_count
    environment = os.environ | PADDED_HEAP_ENVIRONMENT
    try:
        result = subprocess.run(
            command, cwd=directory, env=environment, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"Delphes did not finish {event_count} events in {timeout} s") from None
    if result.returncode:
        error_lines = ERROR_LINE_PATTERN.findall(result.stdout + result.stderr)
        message = " ".join(error_lines) or f"status {result.returncode}"
        raise UserError(f"Delphes fails: {format_error_line(message)}")


def _write_pileup_hepmc(path: Path, detector: Detector, energy: float, seed: int) -> None:
    """Generate `detector.pileup_events` inelastic collisions with Pythia, and write them as HepMC2."""
    pythia = start_pythia(["SoftQCD:inelastic = on", f"Beams:eCM = {energy}"], seed)
    with suppress_output(STDOUT):
        pythia.init()
    with path.open("wb") as file:
        for start in range(0, detector.pileup_events, PILEUP_BATCH_SIZE):
            batch = pythia.nextBatch(min(PILEUP_BATCH_SIZE, detector.pileup_events - start))
            record = read_pythia_record(batch.prt)
            collections = build_collections(record, pythia.particleData, detector.pileup_max_eta, vertices=True)
            particles = collections["PFCands"]
            file.write(format_hepmc(particles[particles.pt > detector.pileup_min_pt]))


def write_pileup(path: Path, detector: Detector, energy: float, seed: int) -> None:
    """Write the file from which Delphes draws its pileup collisions. `energy` is in GeV."""
    with TemporaryDirectory() as directory_name, write_atomically(path) as partial_path:
        directory = Path(directory_name)
        _write_pileup_hepmc(directory / INPUT_FILE_NAME, detector, energy, seed)
        command = [find_program(PILEUP_PROGRAM, detector), PILEUP_FILE_NAME, INPUT_FILE_NAME]
        _run_program(command, directory, detector.pileup_events)
        shutil.move(directory / PILEUP_FILE_NAME, partial_path)


def run_delphes(particles: ak.Array, detector: Detector, pileup_path: Path, seed: int, directory: Path) -> Path:
    """Run Delphes on events' `PFCands` in the empty `directory`, and return the path of its output file."""
    card, *included_cards = list_cards(detector)
    for included_card in included_cards:
        shutil.copy(included_card, directory)
    prologue = f"set PileUp {detector.pileup}\n"
    pileup_settings = f"set PileUpFile {PILEUP_FILE_NAME}; set MeanPileUp {detector.pileup}"
    epilogue = f"\nset RandomSeed {seed}\nnamespace eval PileUpMerger {{{pileup_settings}}}\n"
    (directory / "card").write_bytes(prologue.encode() + card.read_bytes() + epilogue.encode())
    (directory / PILEUP_FILE_NAME).symlink_to(pileup_path.resolve())
    (directory / INPUT_FILE_NAME).write_bytes(format_hepmc(particles))
    command = [find_program(DELPHES_PROGRAM, detector), "./card", OUTPUT_FILE_NAME, INPUT_FILE_NAME]
    _run_program(command, directory, len(particles))
    return directory / OUTPUT_FILE_NAME
