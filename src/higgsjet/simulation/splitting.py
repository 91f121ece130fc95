"""An enhancement of g → bb̄ that acts only where the splitting gives a tagged jet.

Pythia's own enhancement acts on the whole event, so its weights scatter widely beyond a factor of 4. Here the shower
proposes the splitting N times too often, and each proposal is accepted with a probability q of our choice, in place of
the true 1/N. The weights 1/(Nq) for an accepted proposal, and (1 − 1/N)/(1 − q) for a rejected one, preserve all rates.
"""

from math import ceil

PROPOSALS_PER_SPLITTING = 4
"""N divided by the enhancement. More proposals cost time, and fewer make the weights scatter."""
MAX_ACCEPTANCE_PROBABILITY = 0.5
TURNOVER_WEIGHT = 2.5
"""Above this event weight the enhancement falls again, since each rejected proposal increases the weight."""
LIGHT_FLAVOUR_COUNT = 4
MAX_VINCIA_ENHANCEMENT = 4.0
"""Vincia has only Pythia's kind of enhancement, which acts on the whole event."""


class Splitting:
    """The g → bb̄ splittings of one event at a time, and the weight that compensates for their enhancement."""

    def __init__(self, enhancement: float, shower: str) -> None:
        self.enhancement = enhancement
        self.oversampling = 1
        """N, the factor by which the shower proposes the splitting too often."""
        self.commands: list[str] = []
        """The Pythia commands that set up the enhancement."""
        if enhancement > 1 and shower == "vincia":
            self.enhancement = min(enhancement, MAX_VINCIA_ENHANCEMENT)
            self.commands = [f"Vincia:enhanceFacBottom = {self.enhancement}", "Vincia:enhanceCutoff = 0"]
        elif enhancement > 1:
            # The shower draws one of this many flavours, each at the same rate, and makes every one beyond charm a b.
            self.oversampling = ceil(PROPOSALS_PER_SPLITTING * enhancement)
            self.commands = [f"TimeShower:nGluonToQuark force = {LIGHT_FLAVOUR_COUNT + self.oversampling}"]
        self.start_event()

    def start_event(self) -> None:
        """Reset the state for a new hard process."""
        self.weight = 1.0
        self.typical_weight = 1 / self.enhancement
        """The typical weight of a selected event that has the same enhancement as this one."""
        self.has_tight_pair = False
        """Whether an accepted pair passes the tight parton cuts, so that no further one needs an enhancement."""

    def draw_veto(self, enhancement_fraction: float, passes_tight_cuts: bool, random_number: float) -> bool:
        """Return whether to reject a proposed splitting, and update the weight for either outcome.

        The splitting gets `enhancement_fraction` of the enhancement. `random_number` is uniform between 0 and 1. The
        probability grows with the weight, so that an event that splits late weighs no more than one that splits early.
        """
        true_probability = 1 / self.oversampling
        weight_factor = min(self.weight, TURNOVER_WEIGHT**2 / self.weight)
        enhanced_probability = true_probability * self.enhancement * enhancement_fraction * weight_factor
        probability = min(max(enhanced_probability, true_probability), MAX_ACCEPTANCE_PROBABILITY)
        if random_number >= probability:
            self.weight *= (1 - true_probability) / (1 - probability)
            return True
        self.weight *= true_probability / probability
        if passes_tight_cuts:
            self.typical_weight = 1 / (self.enhancement * enhancement_fraction)
            self.has_tight_pair = True
        return False
