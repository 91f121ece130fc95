"""Event generation with Pythia. A sample is a numbered sequence of batches, each with its own seed."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from higgsjet.analysis.events import build_events
from higgsjet.analysis.particle_data import HIGGS
from higgsjet.analysis.selections.double_b import DoubleBPreselection
from higgsjet.analysis.selections.kinds import Preselection
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak, pythia8
from higgsjet.output_suppression import STDOUT, suppress_output
from higgsjet.simulation.generator_cut import find_hard_jet_events, find_loss_at_cut
from higgsjet.simulation.nanoaod import add_nanoaod_collections
from higgsjet.simulation.record import build_collections, read_pythia_record
from higgsjet.simulation.samples import OWN_PROCESS, Sample, get_sample
from higgsjet.simulation.settings import NO_SHORTCUTS, Shortcuts, SimulationSettings
from higgsjet.simulation.splitting import Splitting
from higgsjet.simulation.user_commands import has_setting, list_reopening_commands, modify_sample

if TYPE_CHECKING:  # the hooks are subclasses of Pythia's, and a run on files must not import it
    from higgsjet.simulation.hooks import BiasHooks, VetoHooks

SIMULATION_VERSION = 1
"""Increase this with any change of code that changes a sample's events: stored samples are reused until then."""

EVENTS_PER_CALL = 100
"""Pythia holds the interpreter lock for a call, so a larger number would keep a worker from answering its scheduler."""
EXTRA_EVENTS_PER_FILTER_CALL = 20
"""This many more events are requested than a batch still needs, so that the filter is not called for each last one."""
CROSS_SECTION_EVENT_COUNT = 40_000
INCLUSIVE_CROSS_SECTION_EVENT_COUNT = 10_000
MAX_CONSECUTIVE_REJECTED_EVENTS = 20_000
MAX_REJECTED_OWN_EVENTS = 2000
"""The same limit for a process without shortcuts, each of whose events is generated in full."""
DEFAULT_MIN_PT_HAT_FRACTION = SimulationSettings().min_pt_hat_fraction
HIGGS_SETTING_PREFIXES = (f"{HIGGS}:", "higgs")
"""A command that starts with one of these can change the branching ratio of the Higgs boson."""
PB_PER_MB = 1e9
MAX_PYTHIA_SEED = 900_000_000
VINCIA_COST_FACTOR = 10
"""An event of Vincia takes at least this many times as long as one of the simple shower."""
SHOWER_MODEL_CODES = {"simple": 1, "vincia": 2}


@dataclass(frozen=True)
class GeneratorConfig:
    """Everything that determines a sample's events."""

    name: str
    """The sample's key in `SAMPLES`, or `OWN_PROCESS`."""
    seed: int
    settings: SimulationSettings = SimulationSettings()
    preselection: Preselection = DoubleBPreselection()
    stream: str = ""
    """Configs that differ only in this name, such as an era's, give independent events with different numbers."""
    commands: tuple[str, ...] = ()
    """The config's Pythia commands for this sample alone."""
    branching_ratio: float | None = None
    """It replaces Pythia's for the selected decays of the sample's resonance, and of those that `commands` restrict."""

    @property
    def user_commands(self) -> tuple[str, ...]:
        """The config's Pythia commands: those for all samples, and then this sample's."""
        return *self.settings.pythia, *self.commands

    @property
    def sample(self) -> Sample:
        return modify_sample(get_sample(self.name), self.user_commands)

    @property
    def shortcuts(self) -> Shortcuts:
        return self.settings.shortcuts if self.sample.has_shortcuts else NO_SHORTCUTS

    @property
    def min_pt_hat(self) -> float:
        """The generator's cut in GeV, unless `user_commands` set another."""
        fraction = 0 if self.sample.is_inclusive else self.settings.min_pt_hat_fraction
        return fraction * self.preselection.jets.min_pt

    @property
    def description(self) -> str:
        """The name and the commands, for a message."""
        return f"{self.name} with {list(self.commands)}" if self.commands else self.name

    @property
    def batch_size(self) -> int:
        """The number of events in one stored file."""
        if self.settings.shower == "vincia":
            return self.sample.batch_size // VINCIA_COST_FACTOR
        return self.sample.batch_size

    @property
    def run(self) -> int:
        """The events' `run` number: 1, or a larger one that is derived from `stream` and fits in an int32."""
        if not self.stream:
            return 1
        return 2 + zlib.crc32(self.stream.encode()) % (2**31 - 2)

    @property
    def identity(self) -> dict[str, Any]:
        """The part of this config that the sample's events depend on, as JSON.

        With `SIMULATION_VERSION` and Pythia's version, it tells whether a stored sample is still up to date.
        """
        depends_on_all_cuts = self.sample.is_filtered and not self.sample.has_jet_only_filter
        used_cuts = None if depends_on_all_cuts else {"jets"}
        modifications = {"commands": list(self.commands), "branching_ratio": self.branching_ratio}
        return {
            "name": self.name,
            **{key: value for key, value in modifications.items() if value},
            "seed": self.seed,
            "stream": self.stream,
            "settings": self.settings.model_dump(mode="json", include=self._list_used_settings()),
            "shortcuts": self.settings.shortcuts.model_dump(mode="json", include=self._list_used_shortcuts()),
            "preselection": self.preselection.model_dump(mode="json", include=used_cuts, exclude={"max_stored_eta"}),
        }

    def _list_used_settings(self) -> set[str]:
        """Return the fields of `settings` that affect this sample, apart from `shortcuts`."""
        names = {"energy", "shower", "max_eta", "tracker", *self.sample.setting_names}
        if self.settings.nanoaod:
            names.add("nanoaod")
        if self.settings.vertices:
            names.add("vertices")
        if self.settings.pythia:
            names.add("pythia")
        if not self.sample.is_inclusive:
            names.add("min_pt_hat_fraction")
        return names

    def _list_used_shortcuts(self) -> set[str]:
        """Return the fields of `settings.shortcuts` that affect this sample."""
        sample = self.sample
        if not sample.has_shortcuts:
            return set()
        names = {"bias_power", "window" if sample.has_shower_jet_mass else "early_vetoes"}
        if sample.needs_bb or sample.has_shower_jet_mass:
            names |= {"veto_scale", "possible", "likely", "unlikely_survival"}
        if sample.needs_bb:
            names |= {"bb_enhancement", "hard_pair", "soft_pair_share", "light_survival"}
        if sample.is_inclusive:
            names.add("inclusive")
        if sample.is_modified:
            names.add("modified_survival")
        return names


class GeneratedBatch(NamedTuple):
    """Consecutive events of one sample, with the count that normalises their weights."""

    events: ak.Array
    """The branches of the event format."""
    trials: int
    """The number of hard processes that were tried. Simulated weights are in pb, so σ = Σ genWeight / trials."""


def derive_pythia_seed(*entropy: int) -> int:
    """Return a seed that depends on all of `entropy` and lies in the range that Pythia accepts."""
    state = np.random.SeedSequence(entropy).generate_state(1, np.uint64)
    return 1 + int(state[0]) % MAX_PYTHIA_SEED


def read_command(pythia: pythia8.Pythia, command: str) -> bool:
    """Pass `command` to `pythia` without any output, and return whether it is accepted."""
    with suppress_output(STDOUT):
        return bool(pythia.readString(command))


def start_pythia(commands: list[str], seed: int) -> pythia8.Pythia:
    """Return a silent Pythia that has read `commands` and is not yet initialised. Raise on an invalid command."""
    pythia = pythia8.Pythia("", False)
    base_commands = ["Print:quiet = on", "Print:verbosity = 0", "Random:setSeed = on", f"Random:seed = {seed}"]
    for command in [*base_commands, *commands]:
        if not read_command(pythia, command):
            raise UserError(f"Pythia does not understand '{command}'")
    return pythia


def _initialise_pythia(pythia: pythia8.Pythia, hooks: BiasHooks, config: GeneratorConfig) -> None:
    pythia.setUserHooksPtr(hooks)
    with suppress_output(STDOUT):  # Vincia prints its settings
        is_initialised = pythia.init()
    if hooks.unsupported_process:
        raise UserError(
            f"{config.description}: the process {hooks.unsupported_process} is not 2 → 2, as this sample's are: "
            f"make it a sample with generator: {OWN_PROCESS}"
        )
    if not is_initialised and config.user_commands:
        raise UserError(
            f"Pythia can't generate {config.description}: check that the commands switch a process on, and leave it "
            f"an open decay and enough energy (simulation.energy is {config.settings.energy:g} GeV)"
        )
    if not is_initialised:
        raise UserError(
            f"Pythia can't generate {config.name}: check simulation.energy ({config.settings.energy:g} GeV) "
            f"against the jet threshold ({config.preselection.jets.min_pt:g} GeV)"
        )


def _build_commands(config: GeneratorConfig) -> list[str]:
    """Return the Pythia commands for the beams, the phase space, the shower and the hard process, and the config's."""
    return [
        f"Beams:eCM = {config.settings.energy}",
        f"PhaseSpace:pTHatMin = {config.min_pt_hat}",
        f"PartonShowers:model = {SHOWER_MODEL_CODES[config.settings.shower]}",
        *(command.format_map(dict(config.settings)) for command in config.sample.commands),
        *config.user_commands,
    ]


@cache
def estimate_biased_cross_section(config: GeneratorConfig) -> float:
    """Return the cross-section of one trial in pb, to 0.3%, or to 1% for inclusive samples, whose phase space is slow.

    It comes from a separate run without showers, since Pythia's estimate assumes that vetoes are unweighted.
    """
    from higgsjet.simulation.hooks import BiasHooks

    commands = [*_build_commands(config), "PartonLevel:all = off", "ProcessLevel:resonanceDecays = off"]
    if config.branching_ratio:
        commands += list_reopening_commands(config.sample, config.commands)
    pythia = start_pythia(commands, seed=1)
    hooks = BiasHooks(config.preselection.jets, config.shortcuts, config.sample)
    _initialise_pythia(pythia, hooks, config)
    event_count = INCLUSIVE_CROSS_SECTION_EVENT_COUNT if config.sample.is_inclusive else CROSS_SECTION_EVENT_COUNT
    for _ in range(event_count):
        pythia.next()
    return pythia.infoPython().sigmaGen() * PB_PER_MB * (config.branching_ratio or 1)


class Generator:
    """The Pythia of one batch, which gives weighted events before any filter."""

    def __init__(self, config: GeneratorConfig, batch_index: int, hooks_class: type[VetoHooks] | None = None) -> None:
        from higgsjet.simulation.hooks import VetoHooks

        hooks_class = hooks_class or VetoHooks
        self.config = config
        shortcuts = config.shortcuts
        enhancement = shortcuts.bb_enhancement if config.sample.needs_bb and config.sample.can_enhance_bb else 1
        splitting = Splitting(enhancement, config.settings.shower)
        entropy = [config.seed, zlib.crc32(config.name.encode()), batch_index]
        if config.stream:
            entropy.append(config.run)
        if config.commands:
            entropy.append(zlib.crc32("\n".join(config.commands).encode()))
        self.pythia = start_pythia([*_build_commands(config), *splitting.commands], derive_pythia_seed(*entropy))
        self.hooks = hooks_class(self.pythia, config.preselection, shortcuts, config.sample, splitting)
        _initialise_pythia(self.pythia, self.hooks, config)

    def _get_weight_settings(self) -> SimulationSettings:
        """Return the settings for the weight function, in which `higgs_to_bb` has no effect if it no longer applies."""
        config = self.config
        if config.branching_ratio or has_setting(config.user_commands, *HIGGS_SETTING_PREFIXES):
            return config.settings.model_copy(update={"higgs_to_bb": self.pythia.particleData.resOpenFrac(HIGGS)})
        return config.settings

    def generate_events(self, event_count: int) -> ak.Array:
        """Return the next `event_count` events. Their field `trial` counts the hard processes tried so far."""
        from higgsjet.simulation.hooks import compute_bias

        config = self.config
        settings = config.settings
        batch = self.pythia.nextBatch(event_count)
        trial_numbers, hook_weights = zip(*self.hooks.finished_events, strict=True)
        self.hooks.finished_events = []

        pt_hat = np.sqrt(ak.to_numpy(batch.info.pT2Hat))
        bias = compute_bias(pt_hat, config.preselection.jets.min_pt, self.hooks.bias_power)
        weight = np.array(hook_weights) * ak.to_numpy(batch.info.weights[:, 0])
        weight *= estimate_biased_cross_section(config) / bias
        weight_function = config.sample.weight_function
        factors = (
            weight_function(self.pythia, batch, self._get_weight_settings()) if weight_function else {"genWeight": 1}
        )
        weight_branches = {name: (weight * factor).astype(np.float32) for name, factor in factors.items()}

        collections = build_collections(
            read_pythia_record(batch.prt),
            self.pythia.particleData,
            settings.max_eta,
            settings.tracker,
            settings.vertices,
        )
        return ak.Array(
            {
                **weight_branches,
                "Generator_binvar": pt_hat.astype(np.float32),
                **collections,
                "trial": np.array(trial_numbers),
            }
        )


def _compute_filter_mask(config: GeneratorConfig, branches: ak.Array) -> np.ndarray:
    """Return whether each event passes the sample's generator filter."""
    if config.sample.has_jet_only_filter:
        return find_hard_jet_events(branches, config.preselection.jets)
    return config.preselection.preselect_events(build_events(branches.PFCands, branches.GenPart)).passed


def _check_generator_cut(generator: Generator, events: ak.Array) -> None:
    """Raise `UserError` if a modified sample may have many hard jets below the default cut on pTHat."""
    config = generator.config
    fraction = config.settings.min_pt_hat_fraction
    is_chosen = fraction > DEFAULT_MIN_PT_HAT_FRACTION or has_setting(config.user_commands, "phasespace:pthatmin")
    if not config.sample.is_modified or config.sample.is_inclusive or is_chosen:
        return
    mean_mass = generator.hooks.mass_sum / generator.hooks.trial_count
    reason = find_loss_at_cut(events, mean_mass, config.preselection.jets, config.min_pt_hat)
    if reason:
        raise UserError(
            f"{config.description}: the generator's cut of pTHat > {config.min_pt_hat:g} GeV loses hard jets, since "
            f"{reason}: use generator: {OWN_PROCESS}, which has no cut, or choose one with PhaseSpace:pTHatMin"
        )


def _generate_filtered_events(config: GeneratorConfig, batch_index: int, min_event_count: int) -> ak.Array:
    """Return at least `min_event_count` events that pass the sample's filter. Raise if the filter passes none."""
    generator = Generator(config, batch_index)
    events_per_call = EVENTS_PER_CALL * config.batch_size // config.sample.batch_size
    extra_count = EXTRA_EVENTS_PER_FILTER_CALL if config.sample.is_filtered else 0
    max_rejected_count = MAX_CONSECUTIVE_REJECTED_EVENTS if config.sample.has_shortcuts else MAX_REJECTED_OWN_EVENTS
    chunks = []
    accepted_count = 0
    rejected_count = 0
    while accepted_count < min_event_count:
        events = generator.generate_events(min(events_per_call, min_event_count - accepted_count + extra_count))
        generated_count = len(events)
        if config.sample.is_filtered:
            events = events[_compute_filter_mask(config, events)]
        chunks.append(ak.to_packed(events))
        accepted_count += len(events)
        rejected_count = 0 if len(events) else rejected_count + generated_count
        if rejected_count >= max_rejected_count:
            remedy = "" if config.sample.has_shortcuts else ": start it higher, with PhaseSpace:pTHatMin or mHatMin"
            raise UserError(f"none of {rejected_count} {config.description} events passed the selection{remedy}")
    accepted_events = ak.concatenate(chunks)
    _check_generator_cut(generator, accepted_events)
    return accepted_events


def generate_batch(config: GeneratorConfig, batch_index: int, event_count: int) -> GeneratedBatch:
    """Return the first `event_count` events of the sample's batch number `batch_index`."""
    # Counting trials up to the last accepted event would overstate the rate. Counting up to just before the next
    # one does not, so one more event is generated than is returned.
    events = _generate_filtered_events(config, batch_index, event_count + 1)
    trial_count = int(events.trial[event_count]) - 1
    event_number_offset = (config.seed << 32) + batch_index * config.batch_size
    identity_branches = {
        "run": np.full(event_count, config.run, np.uint32),
        "luminosityBlock": np.full(event_count, batch_index + 1, np.uint32),
        "event": event_number_offset + np.arange(1, event_count + 1, dtype=np.uint64),
    }
    generated_branches = {name: events[name][:event_count] for name in events.fields if name != "trial"}
    batch_events = ak.to_packed(ak.Array(identity_branches | generated_branches))
    if config.settings.nanoaod:
        batch_events = add_nanoaod_collections(batch_events)
    return GeneratedBatch(batch_events, trial_count)
