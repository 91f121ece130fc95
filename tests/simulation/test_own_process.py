"""Samples with a config's Pythia commands: the manual's examples, their rates, and the shortcuts that they lose."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
import yaml
from manual import ROOT, list_code_blocks

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.pipeline.resolve.samples import resolve_generator, resolve_normalisation, resolve_selection
from higgsjet.settings import validate_settings
from higgsjet.simulation import generator, samples
from higgsjet.simulation.generator import Generator, GeneratorConfig, generate_batch, start_pythia
from higgsjet.simulation.generator_cut import find_excess_edge_fraction
from higgsjet.simulation.settings import SimulationSettings

HIGGS_EXAMPLE, ZPRIME_EXAMPLE = map(yaml.safe_load, list_code_blocks(ROOT / "docs/simulation.md", "yaml"))
PARTONS_ONLY = ("PartonLevel:MPI = off", "HadronLevel:all = off")
"""These make an event ten times as fast."""


@pytest.fixture(autouse=True)
def short_rate_estimates(monkeypatch):
    """Estimate cross-sections to about 2%, and keep those estimates from other tests."""
    monkeypatch.setattr(generator, "CROSS_SECTION_EVENT_COUNT", 1500)
    monkeypatch.setattr(generator, "INCLUSIVE_CROSS_SECTION_EVENT_COUNT", 1500)
    generator.estimate_biased_cross_section.cache_clear()
    yield
    generator.estimate_biased_cross_section.cache_clear()


def load_example(settings=HIGGS_EXAMPLE, **changes):
    return validate_settings(Config, settings | changes, "test")


def compute_plain_cross_section(commands):
    """Return Pythia's own cross-section in pb, without any hook."""
    pythia = start_pythia(["Beams:eCM = 13000", "PartonLevel:all = off", *commands], seed=3)
    assert pythia.init()
    for _ in range(1500):
        pythia.next()
    return 1e9 * pythia.infoPython().sigmaGen()


def count_b_quarks_near_higgs(events):
    truth = events.GenPart
    higgs = truth[truth.pdgId == 25][:, 0]
    quarks = truth[abs(truth.pdgId) == 5]
    return ak.sum((abs(quarks.eta - higgs.eta) < 1) & (np.cos(quarks.phi - higgs.phi) > 0.5), axis=1)


@pytest.mark.slow
def test_the_example_gives_higgs_to_charm_and_a_lighter_scalar():
    config = load_example()
    charm_generator = Generator(resolve_generator(config, "ggh-cc"), 0)
    assert charm_generator.pythia.settings.mode("Tune:pp") == 21
    assert ak.mean(count_b_quarks_near_higgs(charm_generator.generate_events(8))) < 0.6
    events = generate_batch(resolve_generator(config, "scalar95"), 0, 8).events
    assert ak.flatten(events.GenPart.mass[events.GenPart.pdgId == 25]).tolist() == pytest.approx([95] * 8, abs=0.5)
    assert ak.mean(count_b_quarks_near_higgs(events)) > 1.4


@pytest.mark.slow
@pytest.mark.parametrize("branching_ratio", [None, 0.5])
def test_the_rate_has_the_given_branching_ratio_or_else_pythias(branching_ratio):
    decays = ("25:onMode = off", "25:onIfAny = 4")
    settings = SimulationSettings(shortcuts={"early_vetoes": (), "bias_power": 0})
    config = GeneratorConfig("vh-bb", 1, settings, commands=(*decays, *PARTONS_ONLY), branching_ratio=branching_ratio)
    actual = Generator(config, 0).generate_events(3).genWeight.tolist()
    process = [*samples.V_HIGGS, "25:m0 = 125"]
    if branching_ratio:
        expected = branching_ratio * compute_plain_cross_section(process)
    else:
        expected = compute_plain_cross_section([*process, *decays])
    assert actual == pytest.approx([expected] * 3, rel=0.08)


@pytest.mark.slow
def test_a_modified_sample_loses_no_rate_to_a_veto():
    # Almost no event has a parton jet of three times the threshold, so this veto would drop all.
    settings = SimulationSettings(shortcuts={"early_vetoes": [(1, 3)], "bias_power": 0, "modified_survival": 0.5})
    config = GeneratorConfig("w-qq", 1, settings, commands=PARTONS_ONLY)
    events = Generator(config, 0).generate_events(150)
    expected = compute_plain_cross_section([*config.sample.commands, "PhaseSpace:pTHatMin = 202.5"])
    assert events.trial[-1] > 240
    assert ak.sum(events.genWeight) / events.trial[-1] == pytest.approx(expected, rel=0.2)


@pytest.mark.slow
def test_the_generator_cut_is_refused_for_a_resonance_whose_decays_give_hard_jets():
    heavy_scalar = ("25:m0 = 1200", "25:doForceWidth = on", "25:mWidth = 1", *PARTONS_ONLY)
    with pytest.raises(UserError, match=r"pTHat > 202\.5 GeV loses hard jets, since the decay of a particle of 1"):
        generate_batch(GeneratorConfig("ggh-bb", 1, commands=heavy_scalar), 0, 5)


def test_many_events_at_the_generator_cut_are_evidence_of_a_loss_and_one_large_weight_is_not():
    pt_hat = np.repeat([210, 500], [100, 300])
    assert find_excess_edge_fraction(pt_hat, np.ones(400), 200) == pytest.approx(0.25)
    assert find_excess_edge_fraction(pt_hat[99:], np.append(100, np.ones(300)), 200) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command", "message"),
    [("ggh-bb", "HiggsSM:gg2H = on", "is not 2 → 2"), ("pythia", "32:m0 = 2000", "switch a process on")],
)
def test_a_process_that_cannot_be_generated_is_an_error(name, command, message):
    with pytest.raises(UserError, match=message):
        Generator(GeneratorConfig(name, 1, commands=(command,)), 0)


@pytest.mark.slow
def test_the_zprime_example_gives_limits_on_the_whole_cross_section(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "OWN_PROCESS_SAMPLE", replace(samples.OWN_PROCESS_SAMPLE, batch_size=40))
    monkeypatch.setitem(samples.SAMPLES, "qcd", replace(samples.SAMPLES["qcd"], batch_size=100))
    config = load_example(ZPRIME_EXAMPLE, events=10, simulation={"pythia": PARTONS_ONLY}, fit={"replicas": 20})
    light, heavy = pipeline.run(config, tmp_path, workers=1, until="fit").fits["scan"]["points"]
    expected = compute_plain_cross_section([*config.samples["zp2000"].pythia, "Zprime:gmZmode = 3"])
    assert heavy["cross_section"] == pytest.approx(expected, rel=0.08)
    assert light["cross_section"] > 2 * heavy["cross_section"]
    assert light["expected_limits"][2] > 0
    assert heavy["expected_limits"][2] > 0


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"generator": "pythia"}, "needs the process's commands"),
        ({"pythia": ["25:m0 = 95"]}, "For a process of your own, give generator: pythia"),
        ({"generator": "ggh-bb", "pythia": ["25:mass = 95"]}, "samples.mine.pythia: '25:mass = 95': Pythia has no"),
        ({"generator": "ggh-bb", "pythia": ["25:m0 = heavy"]}, "expected a number"),
        ({"generator": "ggh-bb", "pythia": ["PartonLevel:MPI = of"]}, "expected on or off"),
        ({"generator": "ggh-bb", "pythia": ["beams:ECM=14000"]}, "set simulation.energy"),
        ({"generator": "ggh-bb", "branching_ratio": 2}, "branching_ratio"),
    ],
)
def test_an_invalid_sample_is_refused_with_the_config(sample, message):
    with pytest.raises(UserError, match=message):
        load_example(samples={"mine": {"role": "signal", **sample}, "qcd": {"role": "background"}})


def test_commands_and_branching_ratio_are_in_a_samples_identity():
    changes = [{}, {"commands": ("25:m0 = 95",)}, {"commands": ("25:m0 = 96",)}, {"branching_ratio": 0.5}]
    identities = [repr(GeneratorConfig("ggh-bb", 1, **change).identity) for change in changes]
    assert len(set(identities)) == len(changes)


def test_a_branching_ratio_multiplies_the_cross_section_of_files():
    sample = {"role": "signal", "files": "h.root", "cross_section": 1, "branching_ratio": 0.25, "k_factor": 2}
    config = load_example(samples={"h": sample, "qcd": {"role": "background"}}, luminosity=1, simulation={})
    assert resolve_normalisation(config, resolve_selection(config)).samples["h"].exposure == 500
