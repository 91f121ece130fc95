"""The reader of HepMC2 and HepMC3 text files, whose events are already showered and hadronised."""

import re
from collections.abc import Iterator
from io import BytesIO
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np
import pyhepmc

from higgsjet.analysis.particle_data import HIGGS
from higgsjet.errors import UserError
from higgsjet.output_suppression import STDERR, STDOUT, suppress_output
from higgsjet.simulation.external import (
    EVENTS_PER_BATCH,
    ConversionOptions,
    GeneratorFileMetadata,
    LineReader,
    build_truncation_error,
    build_weight_mismatch_error,
)
from higgsjet.simulation.generator import GeneratedBatch, start_pythia
from higgsjet.simulation.record import EventRecord, build_collections
from higgsjet.simulation.variations import identify_variations

FORMATS_BY_SIGNATURE = {b"HepMC::Asciiv3": "hepmc3", b"HepMC::IO_GenEvent": "hepmc2"}
NOMINAL_WEIGHT_NAMES = ("nominal", "default", "weight", "0", "")
BOOKKEEPING_PATTERN = re.compile(r"(EXTRA|IRREG)__|(NTrials|MEWeight|WeightNormalisation|UserHook|Reweight_Type)$")
"""The names of values that generators store among the weights, though they are not weights of the event."""


class _EventSummary(NamedTuple):
    """What an event's text states about it, in terms that both HepMC versions share."""

    particle_count: int
    weight_names: list[str]
    weight_values: list[bytes]
    cross_sections: list[bytes]
    has_positions: bool


class _TextEvent(NamedTuple):
    """An event whose particles have been counted, but not parsed."""

    lines: list[bytes]
    """The text without the weights' lines, since pyhepmc's reader splits a weight's name at spaces."""
    weights: dict[str, float]
    cross_sections: list[float]
    """A value and its uncertainty, for the first weight or for each."""
    has_positions: bool


def _find_line_content(lines: list[bytes], prefix: bytes) -> bytes:
    """Return the rest of the first line that starts with `prefix`, or an empty string if there is none."""
    return next((line.removeprefix(prefix) for line in lines if line.startswith(prefix)), b"")


class _HepMCReader:
    """An iterable over a file's events, each of which is checked against the counts in its header.

    pyhepmc's reader cannot be used for that, since it takes a damaged event for the end of the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = LineReader(path)
        self.valid_event_count = 0
        self.signature = b""
        self.weight_names: list[str] = []

    def __iter__(self) -> Iterator[_TextEvent]:
        event_lines: list[bytes] = []
        is_complete_line = True
        try:
            for raw_line in self.lines:
                line = raw_line.strip()
                is_complete_line = raw_line.endswith(b"\n") or line.endswith(b"END_EVENT_LISTING")
                if event_lines and line.startswith((b"E ", b"HepMC::")):
                    yield self._check_event(event_lines)
                    event_lines = []
                if line.startswith(b"E ") or (event_lines and line and is_complete_line):
                    event_lines.append(line)
                else:
                    self._read_header_line(line)
            if event_lines:
                yield self._check_event(event_lines)
        except (ValueError, IndexError, KeyError):
            raise build_truncation_error(self.path, self.valid_event_count) from None
        if not (self.valid_event_count and is_complete_line and self.lines.is_intact):
            raise build_truncation_error(self.path, self.valid_event_count)

    def _read_header_line(self, line: bytes) -> None:
        """Record the format or the weights' names, if this line outside any event states them."""
        if line.endswith(b"-START_EVENT_LISTING"):
            self.signature = next((signature for signature in FORMATS_BY_SIGNATURE if signature in line), b"")
            self.weight_names = []
        elif line.startswith(b"W "):
            names_text = line.removeprefix(b"W ").decode(errors="replace")
            self.weight_names = [name.strip() for name in names_text.split("\\|")]

    def _summarise_hepmc3(self, vertex_lines: list[bytes], header_lines: list[bytes]) -> _EventSummary:
        _, _event_number, _vertex_count, particle_count, *_ = header_lines[0].split()
        names = self.weight_names
        values = _find_line_content(header_lines, b"W ").split()
        if len(names) == 1 and len(values) > 1:  # some writers separate the names with spaces
            names = names[0].split()
        cross_sections = _find_line_content(header_lines, b"A 0 GenCrossSection ").split()
        del cross_sections[2:4]  # the numbers of accepted and attempted events
        has_positions = any(b"@" in line for line in vertex_lines)
        return _EventSummary(int(particle_count), names, values, cross_sections, has_positions)

    def _summarise_hepmc2(self, vertex_lines: list[bytes], header_lines: list[bytes]) -> _EventSummary:
        event_fields = header_lines[0].split()
        vertex_count = int(event_fields[8])
        random_state_size = int(event_fields[11])
        weight_count, *values = event_fields[12 + random_state_size :]
        if len(vertex_lines) != vertex_count or len(values) != int(weight_count):
            raise ValueError("the event's header does not match its vertices or weights")
        names_text = _find_line_content(header_lines, b"N ").decode(errors="replace")
        self.weight_names = re.findall(r'"([^"]*)"', names_text) or self.weight_names
        cross_sections = _find_line_content(header_lines, b"C ").split()
        # A vertex has x, y and z in fields 3 to 5, and counts its orphan and outgoing particles in fields 7 and 8.
        vertex_rows = [line.split() for line in vertex_lines]
        particle_count = sum(int(row[7]) + int(row[8]) for row in vertex_rows)
        has_positions = any(float(coordinate) for row in vertex_rows for coordinate in row[3:6])
        return _EventSummary(particle_count, self.weight_names, values, cross_sections, has_positions)

    def _check_event(self, lines: list[bytes]) -> _TextEvent:
        """Return the event of these lines. Raise `ValueError` if it is incomplete."""
        vertex_lines = [line for line in lines if line.startswith(b"V ")]
        header_lines = [line for line in lines if not line.startswith((b"P ", b"V "))]
        if FORMATS_BY_SIGNATURE[self.signature] == "hepmc3":
            summary = self._summarise_hepmc3(vertex_lines, header_lines)
        else:
            summary = self._summarise_hepmc2(vertex_lines, header_lines)
        if len(lines) - len(vertex_lines) - len(header_lines) != summary.particle_count:
            raise ValueError("the event's header does not match its particles")
        event = _TextEvent(
            lines=[line for line in lines if not line.startswith((b"W ", b"N ", b"A ", b"C "))],
            weights=self._parse_weights(summary.weight_names, summary.weight_values),
            cross_sections=[float(value) for value in summary.cross_sections],
            has_positions=summary.has_positions,
        )
        self.valid_event_count += 1
        return event

    def _parse_weights(self, names: list[str], values: list[bytes]) -> dict[str, float]:
        """Return the weights by name. Unnamed weights are numbered, and an event without a weight gets 1."""
        if not names:
            return {str(index): float(value) for index, value in enumerate(values or [b"1"])}
        if len(set(names)) != len(values):
            raise UserError(
                f"{self.path}: event {self.valid_event_count + 1} has {len(values)} weights for {len(set(names))} "
                "names, so they can't be assigned: correct the line of weight names"
            )
        return {name: float(value) for name, value in zip(names, values, strict=False)}

    def find_nominal_name(self, event: _TextEvent) -> str:
        """Return the name of the event's nominal weight. Raise `UserError` if that is ambiguous."""
        names_by_lower_case = {name.lower(): name for name in event.weights}
        for nominal_name in NOMINAL_WEIGHT_NAMES:
            if nominal_name in names_by_lower_case:
                return names_by_lower_case[nominal_name]
        if len(names_by_lower_case) > 1:
            raise UserError(
                f"{self.path} has {len(names_by_lower_case)} weights and none is named as the nominal: name it Weight"
            )
        return next(iter(event.weights))

    def parse_event(self, event: _TextEvent) -> pyhepmc.GenEvent:
        """Return the event that was read last, as parsed by pyhepmc."""
        opening_lines = [b"HepMC::Version 3", self.signature + b"-START_EVENT_LISTING"]
        text = b"\n".join([*opening_lines, *event.lines, self.signature + b"-END_EVENT_LISTING\n"])
        try:
            with pyhepmc.open(BytesIO(text), format=FORMATS_BY_SIGNATURE[self.signature]) as reader:
                parsed_event = reader.read()
        except (RuntimeError, ValueError, IndexError):
            parsed_event = None
        if parsed_event is None or not len(parsed_event.numpy.particles.pid):
            raise build_truncation_error(self.path, self.valid_event_count - 1)
        return parsed_event


def _select_cross_section(
    values: list[float], weight_names: list[str], nominal_name: str
) -> tuple[float | None, float]:
    """Return the nominal weight's cross-section and its uncertainty, or (None, 0) if `values` has no valid one."""
    has_pair_per_weight = len(values) == 2 * len(weight_names)
    index = 2 * weight_names.index(nominal_name) if has_pair_per_weight else 0
    if len(values) > 1 and 0 < values[index] < np.inf:
        return values[index], values[index + 1] or 0
    return None, 0


def scan_file(path: Path) -> GeneratorFileMetadata:
    """Return a file's metadata, from one pass over it that does not parse the particles."""
    reader = _HepMCReader(path)
    first_event = None
    has_positions = False
    cross_sections: list[float] = []
    for event in reader:
        first_event = first_event or event
        if list(event.weights) != list(first_event.weights):
            raise build_weight_mismatch_error(path, reader.valid_event_count)
        if not np.isfinite(event.weights[reader.find_nominal_name(event)]):
            raise build_truncation_error(path, reader.valid_event_count - 1)
        cross_sections = event.cross_sections or cross_sections  # a running estimate, so the last is the best
        has_positions |= event.has_positions
    assert first_event  # the reader raises on a file without events
    weight_names = list(first_event.weights)
    nominal_name = reader.find_nominal_name(first_event)
    cross_section, uncertainty = _select_cross_section(cross_sections, weight_names, nominal_name)
    variation_names = [name for name in weight_names if name != nominal_name and not BOOKKEEPING_PATTERN.match(name)]
    return GeneratorFileMetadata(
        path=path,
        events=reader.valid_event_count,
        checksum=reader.lines.checksum,
        cross_section=cross_section,
        error=uncertainty,
        variations=identify_variations({name: name for name in variation_names}),
        vertices=has_positions,
    )


def _find_vertex_numbers(event: pyhepmc.GenEvent, particle_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each particle's production vertex and end vertex, numbered from 1, with 0 where there is none."""
    event_data = pyhepmc.GenEventData()
    event.write_data(event_data)
    # A link goes from a particle to the vertex where it ends, or from a vertex to a particle that it produces.
    # Particles count from 1 upwards, and vertices from −1 downwards.
    link_source = np.asarray(event_data.links1)
    link_target = np.asarray(event_data.links2)
    is_from_vertex = link_source < 0
    is_from_particle = link_source > 0
    production_vertex = np.zeros(particle_count, int)
    production_vertex[link_target[is_from_vertex] - 1] = -link_source[is_from_vertex]
    end_vertex = np.zeros(particle_count, int)
    end_vertex[link_source[is_from_particle] - 1] = -link_target[is_from_particle]
    return production_vertex, end_vertex


def read_hepmc_record(event: pyhepmc.GenEvent) -> EventRecord:
    """Return the record of one event, in GeV and mm. Its arrays are copies, so they outlive `event`."""
    event.set_units(pyhepmc.Units.GEV, pyhepmc.Units.MM)
    particles = event.numpy.particles
    vertices = event.numpy.vertices
    pdg_id = particles.pid.astype(np.int64)
    production_vertex, end_vertex = _find_vertex_numbers(event, len(pdg_id))
    # A particle has a later copy if its end vertex produces one of the same species.
    has_later_copy = (end_vertex > 0) & np.isin((end_vertex << 32) + pdg_id, (production_vertex << 32) + pdg_id)
    positions = np.zeros((3, 1 - vertices.id.min(initial=0)))
    positions[:, -vertices.id] = vertices.x, vertices.y, vertices.z  # pyhepmc does not order them by number
    collision_position = positions[:, end_vertex[:1]]  # the first particle is a beam
    return EventRecord(
        offsets=np.array([0, len(pdg_id)]),
        pdg_id=pdg_id,
        status=particles.status.astype(int),
        p3=np.array([particles.px, particles.py, particles.pz], float),
        mass=np.array(particles.generated_mass, float),
        is_last_copy=~has_later_copy,
        vertex=np.where(production_vertex > 0, positions[:, production_vertex] - collision_position, 0),
    )


def _concatenate_records(records: tuple[EventRecord, ...], has_vertices: bool) -> EventRecord:
    """Return one record with the events of `records`, which hold one event each."""

    def concatenate_field(name: str) -> np.ndarray:
        return np.hstack([getattr(record, name) for record in records])

    return EventRecord(
        offsets=np.cumsum([0, *(len(record.pdg_id) for record in records)]),
        pdg_id=concatenate_field("pdg_id"),
        status=concatenate_field("status"),
        p3=concatenate_field("p3"),
        mass=concatenate_field("mass"),
        is_last_copy=concatenate_field("is_last_copy"),
        vertex=concatenate_field("vertex") if has_vertices else None,
    )


def _compute_higgs_pt(record: EventRecord) -> float:
    """Return the pT of the Higgs boson's first copy, which is that of the hard process, or NaN if there is none."""
    transverse_momenta = record.p3[:2, record.pdg_id == HIGGS]
    return float(np.hypot(*transverse_momenta[:, 0])) if transverse_momenta.size else np.nan


def _iter_events(source: GeneratorFileMetadata) -> Iterator[tuple[EventRecord, list[float]]]:
    """Yield each event's record, and its row of the table of weights."""
    reader = _HepMCReader(source.path)
    for event in reader:
        record = read_hepmc_record(reader.parse_event(event))
        weight_names = (reader.find_nominal_name(event), *source.variations.names)
        yield record, [event.weights[name] for name in weight_names]


def iter_batches(source: GeneratorFileMetadata, options: ConversionOptions) -> Iterator[GeneratedBatch]:
    """Yield the file's events in the event format, in batches of `EVENTS_PER_BATCH`."""
    pythia = start_pythia([], seed=1)  # for its table of particle data
    events = _iter_events(source)
    for batch_index in count():
        with suppress_output(STDOUT), suppress_output(STDERR):
            batch_events = list(islice(events, EVENTS_PER_BATCH))
        if not batch_events:
            return
        records, weights = zip(*batch_events, strict=True)
        higgs_pt = np.array([_compute_higgs_pt(record) for record in records])
        branches = source.build_event_branches(batch_index, np.array(weights), higgs_pt, options.eft)
        batch_record = _concatenate_records(records, source.vertices)
        collections = build_collections(
            batch_record, pythia.particleData, options.max_eta, options.tracker, options.vertices
        )
        yield GeneratedBatch(ak.Array(branches | collections), len(batch_events))
