"""The events of each simulated sample."""

import awkward as ak
import numpy as np
import pytest
import uproot

from higgsjet.analysis.events import build_events
from higgsjet.analysis.selections.double_b import DoubleBPreselection
from higgsjet.config import load_config
from higgsjet.simulation import generator
from higgsjet.simulation.branches import list_simulated_branches
from higgsjet.simulation.generator import SIMULATION_VERSION, Generator, GeneratorConfig, generate_batch
from higgsjet.simulation.samples import SAMPLES
from higgsjet.simulation.settings import SimulationSettings
from higgsjet.simulation.writer import write_events

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unit_cross_section")]

PINNED_VERSION = 1
# For two events: the numbers of trials, particles, tracks and truth entries, Σ pT, Σ |d0| and Σ genWeight.
PINNED_SUMMARIES = {
    "ggh-bb": [2, 951, 162, 10, 2401.734, 1.88525, 0.2923911],
    "vbf-bb": [2614, 906, 155, 10, 2532.043, 7.267251, 2.017725],
    "vh-bb": [883, 1203, 160, 12, 2198.241, 1.589395, 2.017725],
    "tth-bb": [140, 1297, 253, 26, 3372.467, 8.275617, 2.017725],
    "singlet-bb": [11, 467, 109, 10, 2297.158, 4.972868, 2],
    "qcd": [11, 1178, 208, 4, 2774.484, 2.799176, 3.772306],
    "qcd-bb": [204, 1063, 171, 8, 2572.196, 2.21685, 0.6162207],
    "w-qq": [950, 665, 143, 10, 2328.28, 2.960706, 2],
    "z-qq": [115, 458, 113, 10, 3530.673, 1.88722, 2],
    "tt": [1654, 1557, 282, 20, 2760.817, 8.222182, 2.831744],
    "zh-bb": [10, 420, 94, 12, 1389.021, 5.159581, 2],
    "zh-gg": [6, 641, 127, 8, 1667.145, 8.127751, 2],
    "z-bb": [3033, 1282, 187, 10, 2013.902, 4.211668, 0.5564712],
    "z-jets": [84, 868, 139, 2, 3241.116, 1.534623, 2.136275],
}


def summarise_first_events(sample_name):
    """Return the numbers that `PINNED_SUMMARIES` holds, for a sample with the settings of its preset."""
    preset = load_config(SAMPLES[sample_name].preset)
    config = GeneratorConfig(sample_name, 1, preset.simulation, preset.selection.preselection)
    events, trial_count = generate_batch(config, 0, 2)
    particles = ak.flatten(events.PFCands)
    tracks = particles[particles.d0Err > 0]
    sums = [np.asarray(values, float).sum() for values in (particles.pt, abs(tracks.d0), events.genWeight)]
    return [trial_count, len(particles), len(tracks), ak.count(events.GenPart.pt), *sums]


@pytest.mark.parametrize("sample_name", SAMPLES)
def test_events_equal_those_pinned_for_simulation_version(sample_name, monkeypatch):
    monkeypatch.setattr(generator, "EVENTS_PER_CALL", 10)
    advice = (
        "The simulated events changed, so stored samples are stale. If that is intended, increase SIMULATION_VERSION "
        "in simulation/generator.py, and then update PINNED_SUMMARIES and PINNED_VERSION."
    )
    assert summarise_first_events(sample_name) == pytest.approx(PINNED_SUMMARIES[sample_name], rel=1e-5), advice
    assert SIMULATION_VERSION == PINNED_VERSION, "Update PINNED_SUMMARIES and PINNED_VERSION with SIMULATION_VERSION."


def test_singlet_masses_are_distinct_and_uniform_and_each_decays_to_b_quarks():
    singlet_generator = Generator(GeneratorConfig("singlet-bb", 1), 0)
    singlet_generator.pythia.readString("PartonLevel:MPI = off")  # slow, and it does not affect the singlet
    singlet_generator.pythia.init()
    truth = singlet_generator.generate_events(600).GenPart
    masses = ak.flatten(truth.mass[truth.pdgId == 25]).to_numpy()
    assert len(set(masses)) == 600
    counts, _ = np.histogram(masses, np.linspace(35, 235, 5))
    assert counts.sum() == 600
    assert counts == pytest.approx([150] * 4, rel=0.25)
    assert ak.all(ak.sum(abs(truth.pdgId) == 5, axis=1) >= 2)


def test_qcd_filter_requires_a_hard_jet_but_no_b_tag():
    events = generate_batch(GeneratorConfig("qcd", 1), 0, 40).events
    result = DoubleBPreselection().preselect_events(build_events(events.PFCands, events.GenPart))
    has_hard_jet, is_tagged = result.cuts.values()
    assert has_hard_jet.all()
    assert is_tagged.mean() < 0.2


def test_truth_has_both_top_quarks():
    truth = Generator(GeneratorConfig("tt", 1), 0).generate_events(10).GenPart
    assert ak.sort(truth.pdgId[abs(truth.pdgId) == 6]).tolist() == [[-6, 6]] * 10


@pytest.mark.parametrize(("sample_name", "nanoaod"), [("ggh-bb", True), ("z-qq", False)])
def test_predicted_branches_equal_written_ones(sample_name, nanoaod, tmp_path):
    settings = SimulationSettings(nanoaod=nanoaod)
    write_events(tmp_path / "events.root", [generate_batch(GeneratorConfig(sample_name, 1, settings), 0, 5)])
    with uproot.open(tmp_path / "events.root") as file:
        assert list_simulated_branches(sample_name, settings) == set(file["Events"].keys())
