"""The showering of a chunk of a Les Houches file with Pythia. Each chunk has its own seed."""

import math
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import awkward as ak
import numpy as np
import pythia8mc as pythia8

from higgsjet.errors import UserError
from higgsjet.output_suppression import STDOUT, suppress_output
from higgsjet.simulation.external import ConversionOptions
from higgsjet.simulation.generator import GeneratedBatch, derive_pythia_seed, start_pythia
from higgsjet.simulation.les_houches import LesHouchesChunk, LesHouchesMetadata
from higgsjet.simulation.les_houches_parser import EVENT_INDEX_ATTRIBUTE
from higgsjet.simulation.record import build_collections, read_pythia_record

MAX_FAILURE_FRACTION = 0.1
"""The fraction of a chunk's events that Pythia may fail on."""
HARD_SYSTEM = 0
"""Pythia's index of the parton system of the hard process."""
ISR_EMISSION_STATUS = 43
"""Pythia's status code of a parton that a beam has emitted."""


class _ShowerOutput(NamedTuple):
    """The events of a chunk that Pythia has finished."""

    event_indices: np.ndarray
    """The index of each event in the chunk."""
    weight_factors: np.ndarray
    """Pythia's factor on each event's weights."""
    collections: dict[str, ak.Array]


class _EventIndexHooks(pythia8.UserHooks):
    """Hooks that record which of the chunk's events each finished event came from."""

    def __init__(self, pythia: pythia8.Pythia) -> None:
        super().__init__()
        self.pythia = weakref.proxy(pythia)  # it owns these hooks, and a cycle through C++ is never freed
        self.statuses: dict[int, pythia8.UserHooks.Status] = {}
        """The last status of each event, by index. Pythia may report one twice, and reports none that it vetoes."""

    def onEndEvent(self, status: pythia8.UserHooks.Status) -> None:
        info = self.pythia.infoPython()
        if not info.atEndOfFile():
            event_index = int(info.getEventAttribute(EVENT_INDEX_ATTRIBUTE, True))
            self.statuses[event_index] = status

    @property
    def finished_indices(self) -> np.ndarray:
        return np.array([index for index, status in self.statuses.items() if status == self.COMPLETE], int)


class PowhegVetoHooks(pythia8.UserHooks):
    """Hooks that veto the emissions that are harder than the event's scale, in POWHEG's own measure of hardness.

    That is an emission's pT if it comes from a beam. If a final parton i emits j, it is m_ij √(E_i E_j) / (E_i + E_j)
    in the frame of the colliding partons. Checking ends once `POWHEG:vetoCount` emissions in a row have passed.
    """

    def __init__(self, pythia: pythia8.Pythia) -> None:
        super().__init__()
        self.pythia = weakref.proxy(pythia)
        self.required_pass_count = pythia.settings.mode("POWHEG:vetoCount")
        self.event_scale = 0.0
        self.consecutive_pass_count = 0

    def canVetoMPIStep(self) -> bool:
        return True

    def doVetoMPIStep(self, _step: int, _event: pythia8.Event) -> bool:
        """Reset the state. Pythia calls this once, as each shower starts."""
        self.event_scale = self.pythia.infoPython().scalup()
        self.consecutive_pass_count = 0
        return False

    def canVetoISREmission(self) -> bool:
        return True

    def doVetoISREmission(self, _size: int, event: pythia8.Event, system: int) -> bool:
        if not self._is_checked(system):
            return False
        newest_first = (event[index] for index in reversed(range(event.size())))
        emitted = next(particle for particle in newest_first if particle.status() == ISR_EMISSION_STATUS)
        return self._decide_veto(emitted.pT())

    def canVetoFSREmission(self) -> bool:
        return True

    def doVetoFSREmission(self, _size: int, event: pythia8.Event, system: int, in_resonance: bool) -> bool:
        if in_resonance or not self._is_checked(system):
            return False
        systems = self.pythia.partonSystems
        collision_momentum = event[systems.getInA(HARD_SYSTEM)].p() + event[systems.getInB(HARD_SYSTEM)].p()
        emitted = event[event.size() - 2]
        p_i = event[emitted.mother1()].p()
        p_j = emitted.p()
        for momentum in (p_i, p_j):
            momentum.bst(0, 0, -collision_momentum.pz() / collision_momentum.e())
        hardness = math.sqrt(max((p_i + p_j).m2Calc(), 0) * p_i.e() * p_j.e()) / (p_i.e() + p_j.e())
        return self._decide_veto(hardness)

    def _is_checked(self, system: int) -> bool:
        return system == HARD_SYSTEM and self.consecutive_pass_count < self.required_pass_count

    def _decide_veto(self, hardness: float) -> bool:
        """Return whether to veto an emission, and count it if it passes."""
        is_vetoed = hardness > self.event_scale
        self.consecutive_pass_count = 0 if is_vetoed else self.consecutive_pass_count + 1
        return is_vetoed


def _run_pythia(
    source: LesHouchesMetadata, chunk_path: Path, event_count: int, seed: int, options: ConversionOptions
) -> _ShowerOutput | str:
    """Return the showered events of the file at `chunk_path`, or an error message.

    The error is not raised here: its traceback would keep Pythia alive beyond the block that suppresses its report.
    """
    pythia = start_pythia(["Beams:frameType = 4", *source.commands, *options.pythia_commands], seed)
    pythia.settings.word("Beams:LHEF", str(chunk_path))
    matching = pythia8.CombineMatchingInput()
    index_hooks = _EventIndexHooks(pythia)
    powheg_hooks = PowhegVetoHooks(pythia)
    has_matching = pythia.settings.flag("JetMatching:merge")
    if has_matching:
        matching.setHook(pythia)
    if pythia.settings.mode("POWHEG:veto"):
        pythia.addUserHooksPtr(powheg_hooks)
    pythia.addUserHooksPtr(index_hooks)
    try:
        if not pythia.init():
            return f"Pythia can't start from {source.path}: check its beams, its header and any Pythia commands"
        events = ak.to_packed(ak.drop_none(pythia.nextBatch(event_count, "none"), axis=0))
    except (IndexError, RuntimeError) as error:  # from C++
        return f"Pythia fails on {source.path} ({error}): check its events' mothers, and any Pythia commands"

    unvetoed_count = len(index_hooks.statuses) if has_matching else event_count
    failure_count = unvetoed_count - len(events)
    if failure_count > MAX_FAILURE_FRACTION * event_count:
        return (
            f"Pythia fails on {failure_count} of {event_count} events in {source.path}: "
            "check their momenta and colours, and that the header declares any new particle"
        )
    if not len(events):
        return _ShowerOutput(
            index_hooks.finished_indices, np.zeros(0), source.build_empty_collections(options.vertices)
        )
    record = read_pythia_record(events.prt)
    collections = build_collections(record, pythia.particleData, options.max_eta, options.tracker, options.vertices)
    return _ShowerOutput(index_hooks.finished_indices, ak.to_numpy(events.info.weights[:, 0]), collections)


def shower_chunk(
    source: LesHouchesMetadata, chunk: LesHouchesChunk, chunk_index: int, options: ConversionOptions
) -> GeneratedBatch:
    """Return the chunk's events, showered and hadronised, without those that the matching vetoes."""
    event_count = len(chunk.weights)
    seed = derive_pythia_seed(options.seed, source.checksum, chunk_index)
    with TemporaryDirectory() as directory, suppress_output(STDOUT):  # the matching's destructor prints a report
        chunk_path = Path(directory, "chunk.lhe")
        chunk_path.write_text(chunk.text, encoding="utf-8")
        output = _run_pythia(source, chunk_path, event_count, seed, options)
    if isinstance(output, str):
        raise UserError(output)
    weights = chunk.weights[output.event_indices] * output.weight_factors[:, None]
    branches = source.build_event_branches(chunk_index, weights, chunk.higgs_pt[output.event_indices], options.eft)
    return GeneratedBatch(ak.Array(branches | output.collections), event_count)
