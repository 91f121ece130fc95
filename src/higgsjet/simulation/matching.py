"""The Pythia settings that each generator prescribes for its Les Houches files, so that no radiation counts twice."""

import re
from collections.abc import Iterable
from pathlib import Path

from higgsjet.errors import UserError

MATCHING_SCALE_PER_XQCUT = 1.5
"""The MLM matching scale divided by the generator's xqcut, as MadGraph sets it."""
DEFAULT_MAX_JET_FLAVOUR = 4
# The values of MadGraph's `ickkw` that are supported.
ICKKW_NO_MERGING = 0
ICKKW_MLM = 1

SHOWER_NAMES = ("TimeShower", "SpaceShower")
# Without this, a decay table in the header would override a user's choice of decays.
COMMON_COMMANDS = ("SLHA:allowUserOverride = on",)
PARTON_SCALES_COMMAND = "Beams:setProductionScalesFromLHEF = on"
# The shower covers all of phase space, and `PowhegVetoHooks` vetoes the part that POWHEG has covered.
POWHEG_COMMANDS = (*(f"{shower}:pTmaxMatch = 2" for shower in SHOWER_NAMES), "POWHEG:veto = 1", "POWHEG:vetoCount = 3")
# aMC@NLO's subtraction terms assume these settings of the shower.
MC_AT_NLO_COMMANDS = (
    *(f"{shower}:pTmaxMatch = 1" for shower in SHOWER_NAMES),  # start from the event's scale
    *(
        f"{shower}:{setting}"
        for shower in SHOWER_NAMES
        for setting in ("alphaSvalue = 0.118", "alphaSorder = 1", "alphaEMorder = 0", "MEcorrections = off")
    ),
    "SpaceShower:rapidityOrder = off",
    "TimeShower:dampenBeamRecoil = off",
    "TimeShower:globalRecoil = on",
    "TimeShower:globalRecoilMode = 2",
    "TimeShower:nMaxGlobalRecoil = 1",
    "TimeShower:nMaxGlobalBranch = 1",
    "TimeShower:nPartonsInBorn = -1",  # from each event's npNLO
    "TimeShower:limitPTmaxGlobal = on",
    "TimeShower:weightGluonToQuark = 1",
    "Check:epTolErr = 0.001",
)
USE_HEPMC_ADVICE = "shower it with its generator, and give the HepMC file"


class RunCard:
    """The generator and its settings, as a file's header states them. MadGraph's are lines of `value = name`."""

    def __init__(self, path: Path, header: str) -> None:
        self.path = path
        settings = re.findall(r"^([^\s#!=]+)[ \t]*=[ \t]*(\w+)", header, re.MULTILINE)
        self.values = {name.lower(): value.strip("'\"").lower() for value, name in settings}
        self.is_madgraph = "ickkw" in self.values or "<mgruncard" in header.lower()
        self.is_powheg = "powheg" in header.lower() and not self.is_madgraph
        self.is_mc_at_nlo = bool(self.get_text("parton_shower"))
        self.is_mlm = self.get_number("ickkw") == ICKKW_MLM
        self.is_ckkwl = not self.is_mlm and max(self.get_number("ktdurham"), self.get_number("ptlund")) > 0
        self.max_jet_flavour = int(self.get_number("maxjetflavor", DEFAULT_MAX_JET_FLAVOUR))
        """The PDG number of the heaviest quark that counts as a jet."""

    def get_text(self, name: str) -> str:
        """Return a setting's value in lower case, or an empty string if the card does not have it."""
        return self.values.get(name, "")

    def get_number(self, name: str, default: float = 0) -> float:
        """Return a setting's value, which may have a Fortran exponent. Raise `UserError` if it is not a number."""
        text = self.get_text(name)
        try:
            return float(text.replace("d", "e") or default)
        except ValueError:
            raise UserError(f"{self.path}: {name} in its header must be a number, not {text}") from None


def _build_mlm_commands(card: RunCard, max_jet_count: int) -> list[str]:
    xqcut = card.get_number("xqcut")
    if xqcut <= 0:
        raise UserError(f"{card.path} asks for MLM matching, but its header has no xqcut")
    settings = {
        "merge": "on",
        "scheme": 1,
        "setMad": "off",
        "coneRadius": 1,
        "etaJetMax": 1000,
        "nJetMax": max_jet_count,
        "qCut": MATCHING_SCALE_PER_XQCUT * xqcut,
        "nQmatch": card.max_jet_flavour,
    }
    return [f"JetMatching:{name} = {value}" for name, value in settings.items()]


def _check_mc_at_nlo(card: RunCard) -> None:
    """Raise `UserError` unless the file's subtraction terms are those of Pythia 8's standard MC@NLO matching."""
    shower = card.get_text("parton_shower").upper()
    if shower != "PYTHIA8":
        raise UserError(
            f"{card.path} was matched to {shower}, and Pythia 8 would give wrong shapes: {USE_HEPMC_ADVICE}"
        )
    if card.get_text("mcatnlo_delta") in ("true", ".true.", "t"):
        raise UserError(f"{card.path} was matched with MC@NLO-Δ, which is not supported: {USE_HEPMC_ADVICE}")


def _check_merging_scheme(card: RunCard) -> None:
    """Raise `UserError` if the file needs a merging scheme other than MLM.

    Those need choices that the file does not record, and with a wrong one Pythia gives a wrong rate or crashes.
    """
    if card.is_ckkwl or card.get_number("ickkw") not in (ICKKW_NO_MERGING, ICKKW_MLM):
        scheme = "CKKW-L" if card.is_ckkwl else f"FxFx or a similar scheme (ickkw = {card.get_text('ickkw')})"
        raise UserError(f"{card.path} needs merging by {scheme}, and only MLM is supported: {USE_HEPMC_ADVICE}")


def check_jet_multiplicities(card: RunCard, jet_counts: Iterable[set[int]]) -> None:
    """Raise if a process occurs with several numbers of jets and no merging, since the shower would count them twice.

    `jet_counts` has the numbers of jets for each final state. An NLO file may have one real emission.
    """
    allowed_spread = 1 if card.is_powheg or card.is_mc_at_nlo else 0
    for counts in jet_counts:
        if not card.is_mlm and max(counts) - min(counts) > allowed_spread:
            raise UserError(
                f"{card.path} has jet multiplicities from {min(counts)} to {max(counts)} and no merging, so its "
                "cross-section would count jets twice: generate one multiplicity, or set ickkw = 1 and xqcut"
            )


def build_shower_commands(card: RunCard, max_jet_count: int, has_scales: bool) -> list[str]:
    """Return the Pythia commands that go before the user's. Raise `UserError` for an unsupported matching.

    `max_jet_count` is the largest number of partons to match in any event, and `has_scales` is whether events have a
    `<scales>` tag.
    """
    _check_merging_scheme(card)
    commands = list(COMMON_COMMANDS)
    if card.is_mlm or has_scales:
        commands.append(PARTON_SCALES_COMMAND)
    if card.is_powheg:
        return [*commands, *POWHEG_COMMANDS]
    if card.is_mc_at_nlo:
        _check_mc_at_nlo(card)
        return [*commands, *MC_AT_NLO_COMMANDS]
    if card.is_madgraph:
        commands.append("Check:epTolErr = 0.01")
    if card.is_mlm:
        commands.extend(_build_mlm_commands(card, max_jet_count))
    return commands
