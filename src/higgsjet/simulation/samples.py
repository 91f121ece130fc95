"""The processes that can be simulated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from higgsjet.analysis.particle_data import B_QUARK, GLUON, HIGGS, MUON, W_BOSON, Z_BOSON
from higgsjet.analysis.selections.kinds import Preselection
from higgsjet.lazy_imports import ak, pythia8
from higgsjet.simulation.higgs import compute_branching_weights, compute_loop_weights
from higgsjet.simulation.settings import SimulationSettings

WeightFunction = Callable[["pythia8.Pythia", "ak.Array", SimulationSettings], Mapping[str, np.ndarray | float]]


@dataclass(frozen=True)
class Sample:
    """A process, and how its events are generated."""

    label: str
    commands: tuple[str, ...]
    """The Pythia commands. A name in braces is replaced by that setting, which must be in `setting_names`."""
    batch_size: int
    """The number of events in a file, chosen so that one takes between ten seconds and a minute."""
    is_filtered: bool = True
    """Whether only events that pass the preselection are written."""
    needs_bb: bool = False
    """Whether the b quarks come from the shower, which may then be enhanced and vetoed."""
    weight_function: WeightFunction | None = None
    """A function that returns factors on the event's weight, by branch name."""
    preset: str = "two-stream"
    """The preset whose settings the sample is simulated with, unless it is given others."""
    z_boson_index: int | None = None
    """The index in Pythia's record of the Z → μμ, which is not part of any jet."""
    has_shower_jet_mass: bool = False
    """Whether the selected jet's mass comes from the shower, so that a mass window can veto it early."""
    has_jet_only_filter: bool = False
    """Whether the filter requires only a jet above the threshold, whatever else the preselection does."""
    is_inclusive: bool = False
    """Whether a soft hard process can give a hard jet, so that there is no cut on pTHat."""
    setting_names: tuple[str, ...] = ()
    """The fields of `SimulationSettings` that `commands` and `weight_function` read."""
    has_arbitrary_rate: bool = False
    """Whether the generated cross-section is not a prediction, so that a significance needs one from the config."""
    resonance_id: int | None = None
    """The PDG number of the particle to whose selected decays a config's `branching_ratio` refers."""
    has_shortcuts: bool = True
    """False for a process about which nothing is known, so that Pythia generates it unmodified."""
    is_modified: bool = False
    """Whether a config adds commands, so that the losses of the vetoes are no longer known."""
    can_enhance_bb: bool = True

    @property
    def has_eft_weights(self) -> bool:
        return self.weight_function is compute_loop_weights

    def find_incompatibility(self, selection: Preselection) -> str | None:
        """Return the reason why the sample can't be simulated for `selection`, or None if it can."""
        required_kind = "double-b" if self.z_boson_index is None else "z-jet"
        if self.has_shortcuts and selection.kind != required_kind:
            return f"needs a selection of kind {required_kind}"
        if self.needs_bb and not selection.needs_two_b:
            return "holds only jets with two b quarks, so it needs a selection with a b-tag"
        return None


def _list_decay_commands(boson: int, *products: int) -> tuple[str, str]:
    """Return the commands that allow only those decays of `boson` that have any of `products`."""
    product_list = " ".join(str(product) for product in products)
    return f"{boson}:onMode = off", f"{boson}:onIfAny = {product_list}"


QUARKS = (1, 2, 3, 4, 5)
HIGGS_MASS_COMMAND = "25:m0 = 125"

# Each of the following is a tuple of Pythia commands.
HIGGS_TO_BB = _list_decay_commands(HIGGS, B_QUARK)
W_TO_QUARKS = _list_decay_commands(W_BOSON, *QUARKS)
Z_TO_QUARKS = _list_decay_commands(Z_BOSON, *QUARKS)
Z_TO_MUONS = _list_decay_commands(Z_BOSON, MUON)
HIGGS_JET = ("HiggsSM:gg2Hg(l:t) = on", "HiggsSM:qg2Hq(l:t) = on", "HiggsSM:qqbar2Hg(l:t) = on", HIGGS_MASS_COMMAND)
W_JET = ("WeakBosonAndParton:qqbar2Wg = on", "WeakBosonAndParton:qg2Wq = on")
Z_JET = ("WeakBosonAndParton:qqbar2gmZg = on", "WeakBosonAndParton:qg2gmZq = on", "WeakZ0:gmZmode = 2")
Z_MUONS_HIGGS = ("HiggsSM:ffbar2HZ = on", HIGGS_MASS_COMMAND, *Z_TO_MUONS)
Z_MUONS_JET = (*Z_JET, *Z_TO_MUONS)
VBF_HIGGS = ("HiggsSM:ff2Hff(t:ZZ) = on", "HiggsSM:ff2Hff(t:WW) = on", "SpaceShower:dipoleRecoil = on")
V_HIGGS = ("HiggsSM:ffbar2HZ = on", "HiggsSM:ffbar2HW = on")
TT_HIGGS = ("HiggsSM:gg2Httbar = on", "HiggsSM:qqbar2Httbar = on")
# Far below the pole of a wide Higgs boson, Pythia's rate is almost uniform in the mass, which each event draws anew.
UNIFORM_HIGGS_MASS = (
    "25:m0 = 1000",
    "25:mMin = {singlet_masses[0]}",
    "25:mMax = {singlet_masses[1]}",
    "Higgs:clipWings = off",
    "Vincia:interleaveResDec = off",  # so that it still showers like a narrow one
)


def _build_inclusive_higgs_sample(label: str, process_commands: tuple[str, ...], batch_size: int) -> Sample:
    """Return a sample of H → bb̄ that has no cut on pTHat."""
    return Sample(
        label,
        (*process_commands, HIGGS_MASS_COMMAND, *HIGGS_TO_BB),
        batch_size,
        weight_function=compute_branching_weights,
        is_inclusive=True,
        setting_names=("higgs_to_bb",),
        resonance_id=HIGGS,
    )


SAMPLES = {
    "ggh-bb": Sample(
        "ggH → bb̄",
        (*HIGGS_JET, *HIGGS_TO_BB),
        batch_size=1000,
        is_filtered=False,
        weight_function=compute_loop_weights,
        setting_names=("top_mass", "higgs_to_bb", "ggh_higher_orders"),
        resonance_id=HIGGS,
    ),
    "vbf-bb": _build_inclusive_higgs_sample("VBF, H → bb̄", VBF_HIGGS, batch_size=100),
    "vh-bb": _build_inclusive_higgs_sample("VH, H → bb̄", V_HIGGS, batch_size=200),
    "tth-bb": _build_inclusive_higgs_sample("tt̄H, H → bb̄", TT_HIGGS, batch_size=200),
    "singlet-bb": Sample(
        "Singlets → bb̄",
        (*HIGGS_JET, *UNIFORM_HIGGS_MASS, *HIGGS_TO_BB),
        batch_size=1000,
        setting_names=("singlet_masses",),
        has_arbitrary_rate=True,
        resonance_id=HIGGS,
    ),
    "qcd": Sample("QCD", ("HardQCD:all = on",), batch_size=1000, has_jet_only_filter=True),
    "qcd-bb": Sample("QCD", ("HardQCD:all = on",), batch_size=500, needs_bb=True),
    "w-qq": Sample("W + jets", (*W_JET, *W_TO_QUARKS), batch_size=50, resonance_id=W_BOSON),
    "z-qq": Sample("Z + jets", (*Z_JET, *Z_TO_QUARKS), batch_size=200, resonance_id=Z_BOSON),
    "tt": Sample("tt̄", ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on"), batch_size=100),
    "zh-bb": Sample(
        "ZH, H → bb̄",
        (*Z_MUONS_HIGGS, *HIGGS_TO_BB),
        batch_size=1000,
        preset="lund-bp1",
        z_boson_index=6,
        resonance_id=HIGGS,
    ),
    "zh-gg": Sample(
        "ZH, H → gg",
        (*Z_MUONS_HIGGS, *_list_decay_commands(HIGGS, GLUON)),
        batch_size=1000,
        preset="lund-bp3",
        z_boson_index=6,
        resonance_id=HIGGS,
    ),
    "z-bb": Sample(
        "Z + bb̄",
        Z_MUONS_JET,
        batch_size=500,
        needs_bb=True,
        preset="lund-bp1",
        z_boson_index=5,
        has_shower_jet_mass=True,
    ),
    "z-jets": Sample(
        "Z + jets", Z_MUONS_JET, batch_size=1000, preset="lund-bp3", z_boson_index=5, has_shower_jet_mass=True
    ),
}

OWN_PROCESS = "pythia"
"""The generator of a sample whose whole process is in the config's commands."""
OWN_PROCESS_SAMPLE = Sample(
    "Pythia",
    ("Zprime:gmZmode = 3",),  # by default a Z′ comes with all of γ* and Z, whose rate is 10⁵ times as high
    batch_size=250,
    has_jet_only_filter=True,
    is_inclusive=True,
    has_shortcuts=False,
)


def get_sample(generator: str) -> Sample:
    """Return the process that a config's `generator` names."""
    return OWN_PROCESS_SAMPLE if generator == OWN_PROCESS else SAMPLES[generator]
