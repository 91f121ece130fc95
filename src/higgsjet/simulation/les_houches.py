"""The metadata of a Les Houches file, and its division into chunks for Pythia to shower."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from higgsjet.errors import UserError
from higgsjet.simulation.external import (
    EVENTS_PER_BATCH,
    GeneratorFileMetadata,
    build_truncation_error,
    build_weight_mismatch_error,
)
from higgsjet.simulation.les_houches_parser import EventElement, InitElement, LesHouchesReader
from higgsjet.simulation.matching import RunCard, build_shower_commands, check_jet_multiplicities
from higgsjet.simulation.variations import identify_variations

SHERPA_PLACEHOLDER = 1
"""Sherpa writes this for the cross-section, its uncertainty and the largest weight of each process."""
MEAN_WEIGHT_STRATEGIES = (1, 4)
"""The weighting strategies under which the mean weight is the cross-section."""
PROCESS_SHARE_STRATEGY = 2
"""The weighting strategy under which only the `init` element has the processes' relative rates."""


@dataclass(frozen=True)
class LesHouchesMetadata(GeneratorFileMetadata):
    """The metadata of a Les Houches file, which includes how to shower it."""

    commands: tuple[str, ...] = ()
    """The Pythia commands that the file's generator prescribes."""
    process_factors: tuple[tuple[int, float], ...] = ()
    """Pairs of a process ID and the factor on its weights, under `PROCESS_SHARE_STRATEGY`."""


class LesHouchesChunk(NamedTuple):
    """Consecutive events of a file."""

    text: str
    """A complete Les Houches file, in which each event has a weight of 1."""
    weights: np.ndarray
    """The true weights, in a table as in `WeightVariations`."""
    higgs_pt: np.ndarray


class _EventTotals:
    """What the scan of a file accumulates over its events."""

    def __init__(self) -> None:
        self.weights: list[float] = []
        self.weight_sums_by_process = defaultdict[int, float](float)
        self.trial_counts: list[float | None] = []
        self.variation_names: list[str] = []
        self.jet_counts_by_final_state = defaultdict[tuple[int, ...], set[int]](set)
        self.has_scales = False

    def add_events(self, reader: LesHouchesReader, card: RunCard) -> None:
        """Read all events. If one is malformed, raise with `weights` holding only those before it."""
        declared_names = list(reader.weight_descriptions)
        beam_energy = reader.init.beam_energy
        for event in reader:
            variation_weights = event.parse_variation_weights(declared_names)
            if not self.weights:
                self.variation_names = list(variation_weights)
            if variation_weights.keys() != set(self.variation_names):
                raise build_weight_mismatch_error(reader.path, len(self.weights) + 1)
            final_state, jet_count = event.split_final_state(card.max_jet_flavour, beam_energy)
            self.jet_counts_by_final_state[final_state].add(jet_count)
            self.has_scales |= bool(event.scales_tag)
            self.trial_counts.append(event.trial_count)
            self.weight_sums_by_process[event.process_id] += event.weight
            self.weights.append(event.weight)

    def count_trials(self) -> float | None:
        """Return the total number of trials, with 1 for an event that states none, or None if no event does."""
        if not any(self.trial_counts):
            return None
        return sum(1 if trial_count is None else trial_count for trial_count in self.trial_counts)


def _compute_cross_section(
    init: InitElement, card: RunCard, weights: np.ndarray, trial_count: float | None
) -> tuple[float, float]:
    """Return the cross-section and its uncertainty, in pb.

    It is that of the `init` element, or the mean weight of a trial where the weights carry it.
    """
    stated_value = init.cross_sections.sum()
    stated_uncertainty = np.linalg.norm(init.uncertainties)
    stated_fields = np.array([init.cross_sections, init.uncertainties, init.max_weights])
    is_placeholder = not stated_value > 0 or (stated_fields == SHERPA_PLACEHOLDER).all()
    # MadGraph can make the weights add up to the cross-section, or be ±1, whatever strategy it declares.
    is_sum_of_weights = len(weights) > 1 and np.isclose(weights.sum(), stated_value, rtol=1e-3, atol=0)
    is_mean_weight = (
        init.strategy in MEAN_WEIGHT_STRATEGIES
        and not is_sum_of_weights
        and card.get_text("event_norm") not in ("sum", "unity")
    )
    if not (is_placeholder or is_mean_weight or trial_count):
        return float(stated_value), float(stated_uncertainty)
    sample_size = trial_count or len(weights)
    mean = weights.sum() / sample_size
    standard_error = np.sqrt(max(weights @ weights / sample_size - mean**2, 0) / sample_size)
    # Equal weights have no spread, but they carry the uncertainty of the integral that they were set to.
    integration_uncertainty = 0 if is_placeholder else mean * stated_uncertainty / stated_value
    return float(mean), float(max(standard_error, integration_uncertainty))


def _compute_process_factors(init: InitElement, weight_sums: dict[int, float]) -> tuple[tuple[int, float], ...]:
    """Return the factors that give each process the share that `init` states, whatever its weight in the file.

    There are none unless the file has several processes and `PROCESS_SHARE_STRATEGY`.
    """
    cross_sections = {
        int(process_id): cross_section
        for process_id, cross_section in zip(init.process_ids, init.cross_sections, strict=True)
        if weight_sums.get(int(process_id), 0) > 0 and cross_section > 0
    }
    if init.strategy != PROCESS_SHARE_STRATEGY or len(cross_sections) < 2:
        return ()
    weight_per_pb = sum(weight_sums[process_id] for process_id in cross_sections) / sum(cross_sections.values())
    return tuple(
        (process_id, float(weight_per_pb * cross_section / weight_sums[process_id]))
        for process_id, cross_section in cross_sections.items()
    )


def scan_file(path: Path, has_user_matching: bool = False) -> LesHouchesMetadata:
    """Return a file's metadata, from one pass that takes a small part of the time that showering it will.

    `has_user_matching` is whether the user's Pythia commands remove the overlap between jet multiplicities.
    """
    totals = _EventTotals()
    try:
        reader = LesHouchesReader(path)
        card = RunCard(path, reader.header)
        totals.add_events(reader, card)
    except (ValueError, IndexError):
        raise build_truncation_error(path, len(totals.weights)) from None
    if not (totals.weights and reader.has_closing_tag and reader.lines.is_intact):
        raise build_truncation_error(path, len(totals.weights))
    sum_of_weights = sum(totals.weights)
    if sum_of_weights <= 0:
        raise UserError(f"the weights in {path} must have a positive sum, not {sum_of_weights:g}")

    jet_counts = totals.jet_counts_by_final_state.values()
    commands = build_shower_commands(card, max(max(counts) for counts in jet_counts), totals.has_scales)
    if not has_user_matching:
        check_jet_multiplicities(card, jet_counts)
    weights = np.array(totals.weights)
    cross_section, uncertainty = _compute_cross_section(reader.init, card, weights, totals.count_trials())
    descriptions = {name: reader.weight_descriptions.get(name, name) for name in totals.variation_names}
    return LesHouchesMetadata(
        path=path,
        events=len(weights),
        checksum=reader.lines.checksum,
        cross_section=cross_section,
        error=uncertainty,
        sum_of_weights=sum_of_weights,
        variations=identify_variations(descriptions),
        commands=tuple(commands),
        process_factors=_compute_process_factors(reader.init, totals.weight_sums_by_process),
    )


def iter_chunks(source: LesHouchesMetadata) -> Iterator[LesHouchesChunk]:
    """Yield the file's events in chunks of `EVENTS_PER_BATCH`."""
    reader = LesHouchesReader(source.path)
    preamble = reader.format_preamble()
    declared_names = list(reader.weight_descriptions)
    process_factors = dict(source.process_factors)

    def build_weight_row(event: EventElement) -> np.ndarray:
        variation_weights = event.parse_variation_weights(declared_names)
        row = np.array([event.weight, *(variation_weights[name] for name in source.variations.names)])
        return process_factors.get(event.process_id, 1) * row

    remaining_events = iter(reader)
    while events := list(islice(remaining_events, EVENTS_PER_BATCH)):
        lines = list(preamble)
        for event_index, event in enumerate(events):
            lines.extend(event.format_for_pythia(event_index))
        lines.append("</LesHouchesEvents>\n")
        yield LesHouchesChunk(
            text="\n".join(lines),
            weights=np.array([build_weight_row(event) for event in events]),
            higgs_pt=np.array([event.higgs_pt for event in events]),
        )
