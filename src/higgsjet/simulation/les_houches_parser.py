"""The parser of Les Houches text. It raises `ValueError` or `IndexError` where the text is malformed.

Comments give the Les Houches Accord's name of each field in capitals.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from higgsjet.analysis.particle_data import GLUON, HIGGS
from higgsjet.errors import UserError
from higgsjet.simulation.external import LineReader

EVENT_INDEX_ATTRIBUTE = "index_in_chunk"
"""The attribute that numbers the events given to Pythia, since matching drops some of them."""
KEEP_ALL_EVENTS_STRATEGY = "-4"
"""The weighting strategy under which Pythia neither drops events nor changes signs."""
MAX_MATCHED_SCALE_PER_BEAM_ENERGY = 1.999
"""MadGraph gives a higher scale to the jets that no shower could make."""
OUTGOING_STATUS = 1
INCOMING_PARTICLE_COUNT = 2

_OPENING_TAG_PATTERN = re.compile(r"<(init|event)(\s[^>]*)?>")
_NUMERIC_LINE_PATTERN = re.compile(r"[-+\d]")
_WEIGHT_PATTERN = re.compile(r"""<wgt\s[^>]*?id\s*=\s*["']([^"']*)["'][^>]*>([^<]*)<""")
_WEIGHT_DECLARATION_PATTERN = re.compile(
    r"""<weight(?:info)?\s([^>]*?\b(?:id|name)\s*=\s*["']([^"']*)["'][^>]*)>([^<]*)"""
)
# CDATA markers, and zero widths of the top quark or Higgs boson. A matrix element needs the widths of its outgoing
# particles to be 0, and Pythia would leave such a particle undecayed.
_SLHA_REMOVAL_PATTERN = re.compile(
    r"<!\[CDATA\[|]]>|^DECAY\s+(6|25)\s+0\.?0*([ed][-+]?\d+)?(?!\S).*", re.IGNORECASE | re.MULTILINE
)


def _split_numbers(text: str) -> list[str]:
    """Return the numbers in `text` as strings, with Fortran's exponent letter D replaced by E."""
    return text.replace("D", "E").replace("d", "e").split()


class _Element:
    """An `init` or `event` element: a line of numbers, the rows of numbers that it counts, then tags and comments."""

    def __init__(self, lines: list[str], head_size: int, row_count_index: int, row_size: int) -> None:
        numeric_indices = (index for index, line in enumerate(lines) if _NUMERIC_LINE_PATTERN.match(line))
        head_index = next(numeric_indices, None)
        if head_index is None:
            raise ValueError("the element has no line of numbers")
        self.head = _split_numbers(lines[head_index])
        """The fields of the first line."""
        row_count = int(self.head[row_count_index])
        row_indices = list(islice(numeric_indices, row_count))
        self.rows = [_split_numbers(lines[index]) for index in row_indices]
        self.table = np.array([row[:row_size] for row in self.rows], float).reshape(row_count, row_size)
        """The standard fields of `rows`, as numbers."""
        head_values = np.array(self.head[:head_size], float)
        if not row_count or len(head_values) < head_size or not np.isfinite(head_values.sum()):
            raise ValueError("the element's first line is incomplete or not finite")
        self.trailing_text = "\n".join(lines[row_indices[-1] + 1 :])


class InitElement(_Element):
    """The beams and the weighting strategy, and one row for each process."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__(lines, head_size=10, row_count_index=9, row_size=4)
        self.cross_sections = self.table[:, 0]  # XSECUP, in pb
        self.uncertainties = self.table[:, 1]  # XERRUP
        self.max_weights = self.table[:, 2]  # XMAXUP
        self.process_ids = self.table[:, 3]  # LPRUP

    @property
    def beam_energy(self) -> float:
        """The energy of each beam in the centre-of-mass frame, in GeV."""
        return np.sqrt(float(self.head[2]) * float(self.head[3]))  # EBMUP

    @property
    def strategy(self) -> int:
        """The weighting strategy, IDWTUP, without its sign."""
        return abs(int(self.head[8]))

    def format_for_pythia(self) -> list[str]:
        """Return the element's lines, with a strategy under which Pythia keeps every event."""
        head = [*self.head[:8], KEEP_ALL_EVENTS_STRATEGY, self.head[9]]
        return ["<init>", *(" ".join(fields) for fields in (head, *self.rows)), "</init>"]


class EventElement(_Element):
    """An event's process and weight, and one row for each particle."""

    def __init__(self, attributes: str, lines: list[str]) -> None:
        super().__init__(lines, head_size=6, row_count_index=0, row_size=13)
        if not np.isfinite(self.table).all():
            raise ValueError("a particle's row is not finite")
        self.attributes = attributes

    @property
    def process_id(self) -> int:
        return int(self.head[1])  # IDPRUP

    @property
    def weight(self) -> float:
        return float(self.head[2])  # XWGTUP

    @property
    def trial_count(self) -> float | None:
        """The number of phase-space points that the generator tried for this event, if it is stated."""
        match = re.search(r"""\b(?:trials|ntries)\s*=\s*["']([^"']*)""", self.attributes)
        return float(match[1]) if match else None

    @property
    def scales_tag(self) -> str:
        """The event's `scales` element on one line, or an empty string if it has none."""
        match = re.search(r"<scales\s[^>]*", self.trailing_text)
        return f"{match[0].rstrip('/')}></scales>".replace("\n", " ") if match else ""

    @property
    def higgs_pt(self) -> float:
        """The pT of the first Higgs boson, or NaN if there is none."""
        transverse_momenta = self.table[self.table[:, 0] == HIGGS, 6:8]  # IDUP and PUP
        return float(np.hypot(*transverse_momenta[0])) if len(transverse_momenta) else np.nan

    def parse_variation_weights(self, declared_names: Sequence[str]) -> dict[str, float]:
        """Return the weights other than the nominal one, by name.

        Those of a bare `weights` list count only if `declared_names`, from the header, has a name for each of them.
        """
        texts = {name.strip(): text for name, text in _WEIGHT_PATTERN.findall(self.trailing_text)}
        if not texts:
            match = re.search(r"<weights[^>]*>([^<]*)", self.trailing_text)
            listed_texts = match[1].split() if match else []
            if len(listed_texts) == len(declared_names):
                texts = dict(zip(declared_names, listed_texts, strict=True))
        values = np.array(_split_numbers(" ".join(texts.values())), float)
        return dict(zip(texts, values.tolist(), strict=True))

    def _parse_parton_scales(self, is_outgoing: np.ndarray) -> np.ndarray:
        """Return the scale at which each particle was produced, with 0 where the event states none."""
        scales = np.zeros(len(is_outgoing))
        scales_tag = self.scales_tag
        if scales_tag:
            for particle_number, scale in re.findall(r"""_(\d+)\s*=\s*["']([^"']*)""", scales_tag):
                scales[int(particle_number) - 1] = float(scale)
            return scales
        # Version 1 of the format has the outgoing particles' scales in a comment.
        match = re.search(r"^# +(\d.*)", self.trailing_text, re.MULTILINE)
        if match and len(match[1].split()) == is_outgoing.sum():
            scales[is_outgoing] = np.array(match[1].split(), float)
        return scales

    def split_final_state(self, max_jet_flavour: int, beam_energy: float) -> tuple[tuple[int, ...], int]:
        """Return the sorted PDG numbers of the outgoing particles other than jets, and the number of jets.

        A jet is a parton that a shower could have made: not one from a decay, or from vector-boson fusion.
        """
        pdg_id = np.abs(self.table[:, 0])  # IDUP
        is_outgoing = self.table[:, 1] == OUTGOING_STATUS  # ISTUP
        is_from_hard_process = self.table[:, 2] <= INCOMING_PARTICLE_COUNT  # MOTHUP
        is_light_parton = (pdg_id == GLUON) | (pdg_id <= max_jet_flavour)
        is_matched = self._parse_parton_scales(is_outgoing) < MAX_MATCHED_SCALE_PER_BEAM_ENERGY * beam_energy
        is_jet = is_light_parton & is_outgoing & is_from_hard_process & is_matched
        other_pdg_ids = pdg_id[is_outgoing & ~is_jet].astype(int).tolist()
        return tuple(sorted(other_pdg_ids)), int(is_jet.sum())

    def format_for_pythia(self, event_index: int) -> list[str]:
        """Return the element's lines, with a weight of 1 and with `event_index` as an attribute."""
        head = [*self.head[:2], "1", *self.head[3:]]
        lines = [f'<event {EVENT_INDEX_ATTRIBUTE}="{event_index}"{self.attributes}>']
        lines.extend(" ".join(fields) for fields in (head, *self.rows))
        lines.extend(re.findall(r"^#.*", self.trailing_text, re.MULTILINE))
        scales_tag = self.scales_tag
        if scales_tag:
            lines.append(scales_tag)
        return [*lines, "</event>"]


class LesHouchesReader:
    """An iterable over a file's events. The constructor reads the header and the `init` element."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = LineReader(path)
        self.has_closing_tag = False
        """Whether `</LesHouchesEvents>` has followed the last element that was read."""
        self._header_lines: list[str] = []
        self._elements = self._iter_elements()
        first_element = next(self._elements, None)
        if first_element is None:
            raise ValueError("the file has no init element")
        _, init_lines = first_element
        self.init = InitElement(init_lines)
        self.header = "\n".join(self._header_lines)
        declarations = _WEIGHT_DECLARATION_PATTERN.findall(self.header)
        self.weight_descriptions = {name.strip(): f"{attributes} {text}" for attributes, name, text in declarations}
        """The attributes and text with which the header declares each weight, by the weight's name."""

    def __iter__(self) -> Iterator[EventElement]:
        return (EventElement(attributes, lines) for attributes, lines in self._elements)

    def _iter_elements(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the attributes and lines of the `init` element, and then those of each `event` element."""
        expected_tag = "init"
        attributes = ""
        element_lines: list[str] | None = None
        for raw_line in self.lines:
            line = raw_line.decode(errors="replace").strip()
            opening_tag = _OPENING_TAG_PATTERN.match(line) if line.startswith(("<event", "<init")) else None
            if opening_tag:
                if element_lines is not None or opening_tag[1] != expected_tag:
                    raise ValueError(f"unexpected tag {opening_tag[0]}")
                attributes = opening_tag[2] or ""
                element_lines = []
                self.has_closing_tag = False
                line = line[opening_tag.end() :].strip()
            if element_lines is not None:
                element_lines.append(line)
                if f"</{expected_tag}>" in line:
                    yield attributes, element_lines
                    expected_tag = "event"
                    element_lines = None
            elif expected_tag == "init":
                self._header_lines.append(line)
            elif line.startswith("<eventgroup"):
                raise UserError(f"{self.path} has a fixed-order calculation's counter-events, which can't be showered")
            elif line.startswith("</LesHouchesEvents"):
                self.has_closing_tag = True

    def format_preamble(self) -> list[str]:
        """Return the lines that Pythia needs before the events: the version, the masses and decays, and the beams."""
        version_match = re.search(r"""<LesHouchesEvents\s+version\s*=\s*["'](\d)""", self.header)
        version = version_match[1] if version_match else 1
        slha_match = re.search(r"^<slha>(.*?)</slha>", self.header, re.MULTILINE | re.DOTALL | re.IGNORECASE)
        slha_lines = ["<slha>", _SLHA_REMOVAL_PATTERN.sub("", slha_match[1]), "</slha>"] if slha_match else []
        opening_tag = f'<LesHouchesEvents version="{version}.0">'
        return [opening_tag, "<header>", *slha_lines, "</header>", *self.init.format_for_pythia()]
