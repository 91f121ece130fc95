"""The choice of the candidate among an event's stored jets by a tagger's score."""

from pydantic import Field, PositiveInt

from higgsjet.analysis.jets import stored
from higgsjet.analysis.selections.cuts import Window
from higgsjet.settings import Settings


class HighestScore(Settings):
    score: stored.Score
    """The candidate is the jet with the highest value of this stored score, such as FatJet_btagDDBvLV2."""
    among: PositiveInt = 2
    """Only this many of the hardest jets compete."""
    min_pt: float = Field(200.0, ge=0)
    """Jets compete from this pT, in GeV. The winner must still pass `jets.min_pt`."""
    windows: dict[stored.Score, Window] = {}
    """Jets compete only within these windows on their branches, such as {FatJet_jetId: [2, null]}."""
