"""Pythia user hooks that spend the generation time on the events that will be selected.

Nine tenths of an event's cost is soft physics, which comes last. By then it is already known whether the event has a
hard jet, what its mass is, and whether it holds two b quarks. An event that can't be selected is vetoed. One that is
unlikely to be selected is thinned: it survives with some probability, and its weight is divided by that.

Methods with camel-case names override those of `pythia8.UserHooks`, and are called by Pythia.
"""

import weakref
from itertools import combinations

import numpy as np
import pythia8mc as pythia8

from higgsjet.analysis.jets.clustering import JetSettings
from higgsjet.analysis.particle_data import B_QUARK, GLUON
from higgsjet.analysis.selections.kinds import Preselection
from higgsjet.output_suppression import STDOUT, suppress_output
from higgsjet.simulation.samples import Sample
from higgsjet.simulation.settings import PartonCuts, Shortcuts
from higgsjet.simulation.splitting import Splitting

RESONANCE_DECAY_POSITION = 5
"""Pythia's `iPos` for the shower of a decay, in which the record does not hold the whole event."""
FIRST_INCOMING_INDEX = 3
"""The index of the first incoming parton in the record of a hard process."""
HARD_PARTON_INDICES = range(FIRST_INCOMING_INDEX, FIRST_INCOMING_INDEX + 4)
"""The indices of the incoming and outgoing partons of a 2 → 2 process."""
OUTGOING_PARTICLE_COUNT = 2

# Arguments of `pythia8.SlowJet`.
ANTI_KT_POWER = -1
UNLIMITED_ETA = 25.0
SELECT_ALL_PARTICLES = 1
USE_TRUE_MASSES = 2


def compute_bias(pt: float | np.ndarray, threshold: float, power: float) -> float | np.ndarray:
    """Return the fraction of events to generate: (pt / threshold)^power below `threshold`, and 1 above it."""
    ratio = pt / threshold
    exponent = power * (ratio < 1)
    return ratio**exponent


def _build_jet_finder(jet_settings: JetSettings, pt_fraction: float) -> pythia8.SlowJet:
    """Return a finder of jets above `pt_fraction` times the threshold.

    It is Pythia's own copy of FastJet, which reads the record without converting it to Python objects.
    """
    min_pt = pt_fraction * jet_settings.min_pt
    finder = pythia8.SlowJet(
        ANTI_KT_POWER, jet_settings.radius, min_pt, UNLIMITED_ETA, SELECT_ALL_PARTICLES, USE_TRUE_MASSES
    )
    with suppress_output(STDOUT):  # the first use prints a banner
        finder.analyze(pythia8.Event())
    return finder


class BiasHooks(pythia8.UserHooks):
    """Hooks that thin the hard processes below the jet threshold. The events' weights must undo `compute_bias`."""

    def __init__(self, jet_settings: JetSettings, shortcuts: Shortcuts, sample: Sample) -> None:
        super().__init__()
        self.jet_settings = jet_settings
        self.shortcuts = shortcuts
        # With three outgoing particles, Pythia has no pTHat yet when it calls `multiplySigmaBy`.
        self.bias_power = 0 if sample.is_inclusive else shortcuts.bias_power
        self.is_modified = sample.is_modified
        self.unsupported_process: str | None = None
        """The name of a process that a config has added, and that has no pTHat to be thinned by."""

    def canModifySigma(self) -> bool:
        return self.bias_power > 0

    def multiplySigmaBy(self, process: pythia8.SigmaProcess, phase_space: pythia8.PhaseSpace, _in_event: bool) -> float:
        if self.is_modified and process.nFinal() != OUTGOING_PARTICLE_COUNT:
            self.unsupported_process = process.name()
            return 1.0
        return float(compute_bias(phase_space.pTHat(), self.jet_settings.min_pt, self.bias_power))


class VetoHooks(BiasHooks):
    """Hooks that also veto or thin events during the shower, and count the hard processes that were tried."""

    def __init__(
        self,
        pythia: pythia8.Pythia,
        selection: Preselection,
        shortcuts: Shortcuts,
        sample: Sample,
        splitting: Splitting,
    ) -> None:
        super().__init__(selection.jets, shortcuts, sample)
        self.pythia = weakref.proxy(pythia)  # it owns these hooks, and a cycle through C++ is never freed
        self.sample = sample
        self.splitting = splitting
        self.mass_window = selection.mass if sample.has_shower_jet_mass else None
        self.loose_cuts = shortcuts.possible
        self.tight_cuts = shortcuts.likely
        if self.mass_window:
            self.loose_cuts = self.loose_cuts.model_copy(update={"jet_fraction": shortcuts.window.jet_fraction})
            # A jet's pT counts towards its distance from the window instead.
            self.tight_cuts = self.tight_cuts.model_copy(update={"jet_fraction": 0})

        self.early_jet_finders = {
            emission_count: _build_jet_finder(self.jet_settings, pt_fraction)
            for emission_count, pt_fraction in self._list_early_vetoes()
        }
        self.late_jet_finder = _build_jet_finder(self.jet_settings, self.loose_cuts.jet_fraction)
        wide_radius = self.jet_settings.radius * shortcuts.window.wide_radius
        wide_jet_settings = self.jet_settings.model_copy(update={"radius": wide_radius})
        self.wide_jet_finder = _build_jet_finder(wide_jet_settings, self.loose_cuts.jet_fraction)

        self.trial_count = 0
        self.mass_sum = 0.0
        """For a modified sample, the sum over the trials of the mass of the heaviest outgoing particle."""
        self.survival_probability = 1.0
        """The probability with which the current event has survived all thinning so far."""
        self.finished_events: list[tuple[int, float]] = []
        """The trial number and these hooks' weight of each finished event."""

    def _list_early_vetoes(self) -> list[tuple[int, float]]:
        """Return pairs of a number of emissions and the fraction of the threshold above which jets are found then."""
        early_vetoes = list(self.shortcuts.early_vetoes)
        if self.mass_window:
            emission_counts = self.shortcuts.window.checks if self.shortcuts.veto_scale else ()
            early_vetoes = [(emission_count, self.loose_cuts.jet_fraction) for emission_count in emission_counts]
        if self.sample.is_inclusive:
            cuts = self.shortcuts.inclusive
            pt_fraction = cuts.min_survival ** (1 / cuts.steepness)  # all softer jets get `min_survival`
            early_vetoes = [(emission_count, pt_fraction) for emission_count, _ in early_vetoes]
        return early_vetoes

    def canVetoProcessLevel(self) -> bool:
        return True

    def doVetoProcessLevel(self, process: pythia8.Event) -> bool:
        """Start a trial, and thin it by the flavours or the pT of its hard process."""
        self.trial_count += 1
        self.survival_probability = 1.0
        self.splitting.start_event()
        if self.is_modified and not self.sample.is_inclusive:
            self.mass_sum += max(process[index].m() for index in process[FIRST_INCOMING_INDEX].daughterList())
        if self.sample.needs_bb and all(process[index].idAbs() != B_QUARK for index in HARD_PARTON_INDICES):
            return self.draw_veto(self.shortcuts.light_survival)
        if not (self.sample.is_inclusive and self.sample.has_shortcuts):
            return False
        max_pt = max(process[index].pT() for index in process[FIRST_INCOMING_INDEX].daughterList())
        survival = float(compute_bias(max_pt, self.jet_settings.min_pt, self.shortcuts.bias_power))
        return self.draw_veto(max(survival, self.shortcuts.inclusive.first_survival))

    def canVetoFSREmission(self) -> bool:
        return self.splitting.oversampling > 1

    def doVetoFSREmission(self, size_before: int, event: pythia8.Event, system: int, in_resonance: bool) -> bool:
        """Accept or reject a proposed g → bb̄. Only one within a hard jet is enhanced."""
        emitted = event[size_before + 1]
        if emitted.idAbs() != B_QUARK or event[emitted.mother1()].id() != GLUON:
            return False
        enhancement_fraction = 0.0
        passes_tight_cuts = False
        if not (system or in_resonance or self.splitting.has_tight_pair):  # system 0 is the hard process
            b_pair = [event[size_before].p(), emitted.p()]
            jets = self.find_parton_jets(self.late_jet_finder, event)
            passes_tight_cuts = any(self._is_candidate(jet, b_pair, self.tight_cuts) for jet in jets)
            passes_loose_cuts = any(self._is_candidate(jet, b_pair, self.loose_cuts) for jet in jets)
            hard_pair_mass = self.shortcuts.hard_pair * self.jet_settings.min_pt
            relative_mass = (b_pair[0] + b_pair[1]).mCalc() / (hard_pair_mass or 1)
            max_fraction = 1 if passes_loose_cuts else self.shortcuts.unlikely_survival
            enhancement_fraction = min(max(relative_mass, self.shortcuts.soft_pair_share), max_fraction)
        return self.splitting.draw_veto(enhancement_fraction, passes_tight_cuts, self.pythia.rndm.flat())

    def canVetoStep(self) -> bool:
        return bool(self.early_jet_finders)

    def numberVetoStep(self) -> int:
        return max(self.early_jet_finders)

    def doVetoStep(self, position: int, isr_count: int, fsr_count: int, event: pythia8.Event) -> bool:
        """Veto or thin the event by its parton jets after one of the first emissions."""
        finder = self.early_jet_finders.get(isr_count + fsr_count)
        if finder is None or position == RESONANCE_DECAY_POSITION:
            return False
        jets = self.find_parton_jets(finder, event)
        if self.sample.is_inclusive:
            cuts = self.shortcuts.inclusive
            max_pt = max((jet.pT() for jet in jets), default=0)
            survival = float(compute_bias(max_pt, self.jet_settings.min_pt, cuts.steepness))
            return self.draw_veto(max(survival, cuts.min_survival))
        if self.mass_window:
            return self.draw_veto(self.compute_window_survival(jets, event.back().scale()))
        return not jets and self.draw_veto(0)

    def canVetoPT(self) -> bool:
        return bool(self.sample.needs_bb or self.mass_window) and self.shortcuts.veto_scale > 0

    def scaleVetoPT(self) -> float:
        return self.shortcuts.veto_scale

    def doVetoPT(self, position: int, event: pythia8.Event) -> bool:
        """Veto or thin the event by its jets' b quarks and masses, once the shower has reached `veto_scale`."""
        if position == RESONANCE_DECAY_POSITION:
            return False
        survival = self.compute_late_survival(event)
        if survival and self.sample.needs_bb:
            # Survival follows the weight: a small weight is not worth finishing every time, and thinning would make
            # a large one larger still.
            info = self.pythia.infoPython()
            bias = compute_bias(info.pTHat(), self.jet_settings.min_pt, self.bias_power)
            weight = float(info.weight() * self.splitting.weight / bias)
            survival = min(1.0, survival * self.shortcuts.light_survival * weight / self.splitting.typical_weight)
        return self.draw_veto(survival)

    def onEndEvent(self, status: pythia8.UserHooks.Status) -> None:
        if status == self.COMPLETE:
            self.finished_events.append((self.trial_count, self.splitting.weight / self.survival_probability))

    def draw_veto(self, survival: float) -> bool:
        """Return at random whether to veto the event, so that its total survival probability becomes `survival`.

        If earlier thinning has left it a lower probability, it keeps that one and is not vetoed. A modified sample
        drops no event for certain.
        """
        if survival == 0 and self.is_modified:
            survival = self.shortcuts.modified_survival
        previous_survival = self.survival_probability
        self.survival_probability = min(survival, previous_survival)
        return survival == 0 or self.pythia.rndm.flat() * previous_survival > survival

    def find_parton_jets(self, finder: pythia8.SlowJet, event: pythia8.Event) -> list[pythia8.Vec4]:
        """Return the momenta of the event's parton jets, without one that is formed by the Z → μμ."""
        finder.analyze(event)
        jets = [finder.p(index) for index in range(finder.sizeJet())]
        if jets and self.sample.z_boson_index:
            z_boson = event[event[self.sample.z_boson_index].iBotCopyId()].p()
            jets = [jet for jet in jets if pythia8.RRapPhi(jet, z_boson) > self.jet_settings.radius / 2]
        return jets

    def compute_late_survival(self, event: pythia8.Event) -> float:
        """Return the probability with which an event survives the check at `veto_scale`, whatever its weight."""
        b_quarks = []
        if self.sample.needs_bb:
            b_quarks = [parton.p() for parton in event.particles() if parton.idAbs() == B_QUARK and parton.isFinal()]
            min_b_quark_count = 1 if self.mass_window else 2
            if len(b_quarks) < min_b_quark_count:
                return 0
        jets = self.find_parton_jets(self.late_jet_finder, event)
        loose_jets = [jet for jet in jets if self._is_candidate(jet, b_quarks, self.loose_cuts)]
        has_tight_jet = any(self._is_candidate(jet, b_quarks, self.tight_cuts) for jet in loose_jets)
        survival = 1 if has_tight_jet else self.shortcuts.unlikely_survival
        if not self.mass_window:
            return survival if loose_jets else 0

        window_cuts = self.shortcuts.window
        if loose_jets:
            return max(survival * self._compute_late_window_survival(loose_jets, event), window_cuts.min_survival)
        single_b_jets = [jet for jet in jets if self._find_quarks_in_jet(jet, b_quarks, self.tight_cuts)]
        if not single_b_jets:
            return 0
        return window_cuts.lone_b_survival * self._compute_late_window_survival(single_b_jets, event)

    def _compute_late_window_survival(self, jets: list[pythia8.Vec4], event: pythia8.Event) -> float:
        """Return the survival probability from `jets`, or from the event's wider jets if that is higher."""
        scale = self.shortcuts.veto_scale
        wide_share = self.shortcuts.window.wide_share
        survival = self.compute_window_survival(jets, scale)
        if survival >= wide_share:
            return survival
        wide_jets = self.find_parton_jets(self.wide_jet_finder, event)
        return max(survival, wide_share * self.compute_window_survival(wide_jets, scale))

    def compute_window_survival(self, jets: list[pythia8.Vec4], scale: float) -> float:
        """Return a survival probability that falls with the distance of the nearest jet from the mass window.

        `scale` is the shower's current pT, in GeV. Thinning is most efficient where the result is proportional to the
        square root of the probability that the event is selected.
        """
        assert self.mass_window
        min_mass, max_mass = self.mass_window
        cuts = self.shortcuts.window
        survival = cuts.min_survival
        for jet in jets:
            pt = jet.pT()
            mass = max(jet.mCalc(), 0)
            pt_deficit = max(min_mass**2 - mass**2, 0) / pt + max(self.jet_settings.min_pt - pt, 0) / 2
            mass_excess = max(mass - max_mass, 0)
            distance = pt_deficit / (cuts.soft_pt + cuts.scale_share * scale) + mass_excess / cuts.mass_above
            survival = max(survival, 1 / (1 + distance**cuts.steepness))
        return survival

    def _find_quarks_in_jet(
        self, jet: pythia8.Vec4, quarks: list[pythia8.Vec4], cuts: PartonCuts
    ) -> list[pythia8.Vec4]:
        """Return those of `quarks` that are hard enough, and close enough to the jet's axis, for `cuts`."""
        max_distance = cuts.reach * self.jet_settings.radius
        return [quark for quark in quarks if quark.pT() > cuts.min_pt and pythia8.RRapPhi(quark, jet) < max_distance]

    def _is_candidate(self, jet: pythia8.Vec4, b_quarks: list[pythia8.Vec4], cuts: PartonCuts) -> bool:
        """Return whether a jet is hard enough for `cuts` and, if the sample needs them, has two separate b quarks."""
        if jet.pT() <= cuts.jet_fraction * self.jet_settings.min_pt:
            return False
        if not self.sample.needs_bb:
            return True
        pairs = combinations(self._find_quarks_in_jet(jet, b_quarks, cuts), 2)
        return any(pythia8.RRapPhi(*pair) > cuts.separation for pair in pairs)
