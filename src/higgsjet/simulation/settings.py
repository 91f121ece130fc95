"""The settings of the collider, the signal, the tracker and the detector, and of the shortcuts that speed up Pythia."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from higgsjet.settings import Range, Settings

MAX_SEED = 2**31 - 1
"""The seed is the upper 32 bits of an event number."""
MIN_SINGLET_MASS_GEV = 15
MAX_SINGLET_MASS_GEV = 500
MIN_SINGLET_MASS_RANGE_GEV = 1


class PartonCuts(Settings):
    jet_fraction: float = Field(ge=0)
    """The jet of partons needs at least this share of the jet threshold as its pT."""
    reach: float = Field(gt=0)
    """Both b quarks must lie within this many jet radii of the jet's axis."""
    min_pt: float = Field(ge=0)
    """Both b quarks need at least this pT, in GeV."""
    separation: float = Field(ge=0)
    """The two b quarks must be at least this far apart, in ΔR."""


class WindowCuts(Settings):
    """A mass window favours jets that merge with a second, unrelated one, which an early check predicts poorly."""

    jet_fraction: float = Field(0.5, ge=0)
    """An event is dropped if no jet of partons has this share of the jet threshold. It replaces `early_vetoes` and
    `possible.jet_fraction`, which would bias these samples."""
    checks: tuple[PositiveInt, ...] = (4,)
    """After each of these numbers of emissions, and at `veto_scale`, events whose jet is far from the mass window are
    thinned. Those that survive are weighted up."""
    soft_pt: float = Field(10.5, gt=0)
    """How fast events are thinned below the window: half survive when (lower edge² − m²) / pT is this many GeV."""
    scale_share: float = Field(1.2, ge=0)
    """This share of the shower's current pT scale is added to `soft_pt`, since later emissions can add mass."""
    mass_above: float = Field(28.0, gt=0)
    """How fast events are thinned above the window: half survive when the jet's mass is this many GeV too high."""
    steepness: float = Field(3.5, gt=0, le=8)
    """Further from the window, the survival probability falls as this power of the distance."""
    wide_radius: float = Field(1.15, ge=1, le=2)
    """A wider jet, of this many times the radius, is checked too. It shows what may still end up in the jet."""
    wide_share: float = Field(0.4, ge=0, le=1)
    """An event survives with at least this share of the probability that its wider jet gives. 0 skips that jet."""
    min_survival: float = Field(0.06, gt=0, le=1)
    """However far its jet is from the window, an event survives with at least this probability."""
    lone_b_survival: float = Field(0.2, gt=0, le=1)
    """That probability is multiplied by this for a jet with one b quark, which rarely tags both track jets."""


class InclusiveCuts(Settings):
    """Radiation or a decay can make the hard jet of these processes, so their events are thinned and never dropped."""

    first_survival: float = Field(0.1, gt=0, le=1)
    """A hard process is showered with at least this probability, however soft it is."""
    steepness: float = Field(6.0, ge=1, le=12)
    """At each early veto, an event survives with the probability (hardest jet's pT / threshold) to this power."""
    min_survival: float = Field(0.01, gt=0, le=1)
    """Over all vetoes together, an event survives with at least this probability."""


class Shortcuts(Settings):
    bias_power: float = Field(3.5, ge=0, le=8)
    """Hard processes below the jet threshold are thinned as (pTHat / threshold)^power, and weighted up."""
    early_vetoes: tuple[tuple[int, float], ...] = ((1, 0.7), (2, 0.8), (4, 0.9))
    """Pairs [n, f]: an event is dropped if, after n emissions, no jet of partons has f times the threshold pT."""
    bb_enhancement: float = Field(11.0, ge=1, le=50)
    """In samples that need it, g → bb̄ within a hard jet is made this many times likelier, and weighted down."""
    hard_pair: float = Field(0.12, ge=0, le=1)
    """A b pair gets the full enhancement if its mass is this share of the jet threshold, and less in proportion below.
    Heavy pairs are the ones that taggers mistake for a Higgs boson. 0 treats all pairs alike."""
    soft_pair_share: float = Field(0.6, gt=0, le=1)
    """The lightest pairs still get this share of the enhancement."""
    light_survival: float = Field(0.45, gt=0, le=1)
    """In those samples, a hard process with no b quark is showered with this probability, and weighted up. Those with
    one can give a pair that no enhancement reaches, so more of them are needed."""
    veto_scale: float = Field(3.0, ge=0, le=4)
    """When the shower has evolved down to this pT, in GeV, jets are checked for b quarks and mass. 0 never checks."""
    possible: PartonCuts = PartonCuts(jet_fraction=0.95, reach=1.3, min_pt=3.5, separation=0.04)
    """The loose test of that check. An event is dropped if none of its jets passes."""
    likely: PartonCuts = PartonCuts(jet_fraction=1.0, reach=1.12, min_pt=5, separation=0.16)
    """The tight test of that check. An event always survives if one of its jets passes."""
    unlikely_survival: float = Field(0.25, gt=0, le=1)
    """An event that passes only the loose test survives with this probability, and is weighted up."""
    window: WindowCuts = WindowCuts()
    """Thinning for the backgrounds of a selection with a mass window, such as z-bb."""
    inclusive: InclusiveCuts = InclusiveCuts()
    """Thinning for VBF, VH and ttH, which have no generator cut."""
    modified_survival: float = Field(0.05, gt=0, le=1)
    """In a sample with Pythia commands from the config, an event that a veto would drop survives with this probability
    instead, and is weighted up."""


NO_SHORTCUTS = Shortcuts(bias_power=0, early_vetoes=(), bb_enhancement=1, light_survival=1, veto_scale=0)
"""The shortcuts with which generation is that of unmodified Pythia."""


class Tracker(Settings):
    """How tracks' impact parameters are measured. The defaults are close to CMS's pixel detector."""

    min_pt: float = Field(0.5, gt=0)
    """Lowest pT of a track with impact parameters, in GeV."""
    max_eta: float = Field(2.5, gt=0, lt=20)
    """Highest |η| of a track with impact parameters."""
    max_radius: float = Field(11.0, ge=0)
    """A particle that is produced further than this from the beam, in cm, has no impact parameters."""
    efficiency: float = Field(0.9, ge=0, le=1)
    """The probability that a charged particle within those limits has impact parameters."""
    d0_resolution: tuple[PositiveFloat, NonNegativeFloat] = (12.0, 80.0)
    """[a, b] in μm: the uncertainty of d0 is a and b √(cosh η) / (pT/GeV), added in quadrature."""
    dz_resolution: tuple[PositiveFloat, NonNegativeFloat] = (22.0, 80.0)
    """[a, b] in μm for the uncertainty of dz, with the same formula."""
    first_layer: float = Field(2.9, gt=0)
    """Both uncertainties grow by √(1 + r² / this²) for a particle produced at a distance r from the beam, in cm."""
    tail_share: float = Field(0.05, ge=0, le=1)
    """This share of the tracks is measured worse than its uncertainties state."""
    tail_width: float = Field(4.0, ge=1)
    """The factor by which those tracks are measured worse."""


class Detector(Settings):
    pileup: float = Field(50.0, ge=0, le=250)
    """The mean number of pileup collisions in an event."""
    pileup_events: int = Field(5000, ge=10, le=100_000)
    """The number of Pythia's inelastic collisions from which the pileup is drawn."""
    pileup_min_pt: float = Field(0.1, ge=0, le=0.5)
    """Pileup particles below this pT, in GeV, are left out, since Delphes's time grows with their number."""
    pileup_max_eta: float = Field(5.1, gt=0, lt=20)
    """Pileup particles beyond this |η| are left out."""
    card: str | None = None
    """A Delphes card, relative to the config; null is the built-in card, which resembles CMS."""
    programs: str | None = None
    """The directory of Delphes's programs, on every worker; null searches PATH."""
    reach: float = Field(0.85, gt=0.3, le=1)
    """Events are simulated from this share of the jet threshold, since the detector can move a jet over it."""
    calorimeter: tuple[PositiveFloat, PositiveFloat] | None = (1.29, 3.0)
    """The card's radius and half length, in m, with which neutral particles are pointed from the collision."""


class SimulationSettings(Settings):
    energy: float = Field(13000.0, ge=2000, le=100_000)
    """Centre-of-mass energy, in GeV."""
    min_pt_hat_fraction: float = Field(0.45, gt=0.1, le=2)
    """The hard process starts at this fraction of the jet threshold, since radiation can add the rest."""
    shower: Literal["simple", "vincia"] = "simple"
    """Pythia's default parton shower, simple, or its antenna shower, vincia."""
    pythia: tuple[str, ...] = ()
    """Pythia commands for every simulated sample and every Les Houches file, such as ["Tune:pp = 21"]."""
    max_eta: float = Field(5.0, gt=0, lt=20)
    """Particles are kept up to this |η|."""
    top_mass: float = Field(173.0, ge=100, le=30_000)
    """Top-quark mass in the gg → H loop, in GeV."""
    higgs_to_bb: float = Field(0.582, gt=0, le=1)
    """Branching ratio of H → bb̄."""
    ggh_higher_orders: float = Field(1.38, gt=0)
    """Factor on ggh-bb for missing higher orders. It gives the predicted 16.7 fb above a Higgs pT of 450 GeV."""
    singlet_masses: Range = (35.0, 235.0)
    """The masses of singlet-bb span this range, in GeV, almost uniformly."""
    tracker: Tracker = Tracker()
    nanoaod: bool = False
    """Also write NanoAOD's jets, leptons and smeared missing pT, for columns and regions that use them."""
    vertices: bool = False
    """Also write each particle's production vertex. A `detector` turns this on for its input events."""
    shortcuts: Shortcuts = Shortcuts()

    @field_validator("singlet_masses")
    @classmethod
    def _check_singlet_masses(cls, masses: tuple[float, float]) -> tuple[float, float]:
        low, high = masses
        if low < MIN_SINGLET_MASS_GEV or high > MAX_SINGLET_MASS_GEV or high < low + MIN_SINGLET_MASS_RANGE_GEV:
            raise ValueError(
                f"expected masses between {MIN_SINGLET_MASS_GEV} and {MAX_SINGLET_MASS_GEV} GeV, "
                f"at least {MIN_SINGLET_MASS_RANGE_GEV} GeV apart, not [{low:g}, {high:g}]"
            )
        return masses
