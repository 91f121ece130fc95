"""The settings of the robustness section."""

from typing import Annotated

from pydantic import Field

from higgsjet.analysis.corrections.detector import Smearing
from higgsjet.config.analysis_sections import SampleConfig
from higgsjet.settings import Name, Settings


class AlternativeSamples(Settings):
    """A set of samples that the trained taggers are evaluated on, and were not trained on."""

    samples: dict[Name, SampleConfig]
    """Samples with the role signal or background: files, such as another generator's, or processes to simulate."""
    b_tag: bool = True
    """false selects these samples without the b-tag, for a generator whose tagged QCD would take too long."""


class RobustnessSettings(Settings):
    """The conditions under which each tagger's performance is compared with the nominal one."""

    efficiencies: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5, 0.8)
    """Each tagger is cut at these signal efficiencies."""
    tracks_only: bool = True
    """true also scores the same events from their charged particles only."""
    smearing: Smearing | None = Smearing()
    """The smearing of each particle's momentum with which the events are also scored; null for none."""
    vincia_events: int = Field(0, ge=0)
    """The number of selected background events to simulate with Pythia's Vincia shower and score. Each takes seconds.
    A larger number of signal events is simulated with it too."""
    others: dict[Name, AlternativeSamples] = {}
    """Further sets of events to score. Each goes through the run's detector and selection."""
