"""The biases, vetoes and enhancement that speed up generation must preserve every rate."""

import awkward as ak
import numpy as np
import pytest

from higgsjet.analysis.events import build_events
from higgsjet.analysis.selections.double_b import DoubleBPreselection, DoubleBSelection
from higgsjet.simulation.generator import Generator, GeneratorConfig, generate_batch, start_pythia
from higgsjet.simulation.record import build_collections, read_pythia_record
from higgsjet.simulation.samples import SAMPLES
from higgsjet.simulation.settings import NO_SHORTCUTS, SimulationSettings
from higgsjet.simulation.splitting import Splitting

HIGGS_TO_BB = 0.582


def compute_event_cross_sections(batch, min_pt_hat):
    """Return the contribution in pb of each event above `min_pt_hat`."""
    return np.asarray(batch.events.genWeight[batch.events.Generator_binvar > min_pt_hat], float) / batch.trials


def compute_preselection_mask(collections):
    return DoubleBPreselection().preselect_events(build_events(collections["PFCands"], collections["GenPart"])).passed


def test_signal_keeps_its_leading_order_cross_section(higgs):
    weights = compute_event_cross_sections(higgs, min_pt_hat=450) / SimulationSettings().ggh_higher_orders
    assert weights.sum() == pytest.approx(HIGGS_TO_BB * 8.67e-3, abs=3 * np.linalg.norm(weights))


def test_qcd_preselected_rate_equals_that_of_plain_pythia(qcd):
    generator = Generator(
        GeneratorConfig("qcd-bb", 3, SimulationSettings(min_pt_hat_fraction=1, shortcuts=NO_SHORTCUTS)), 0
    )
    plain_events = generator.generate_events(3000)
    assert len(set(plain_events.genWeight.tolist())) == 1
    is_preselected = compute_preselection_mask(plain_events)
    expected = np.asarray(plain_events.genWeight[is_preselected], float) / generator.hooks.trial_count
    actual = compute_event_cross_sections(qcd, min_pt_hat=450)
    assert actual.sum() == pytest.approx(expected.sum(), abs=3 * np.linalg.norm([*expected, *actual]))


def test_qcd_selected_rate_equals_that_of_long_plain_run(qcd):
    """`benchmarks/background.py qcd-bb --plain 400:40000` gives 20 ± 1 pb. The uncertainty here is 7%."""
    branches = qcd.events[qcd.events.Generator_binvar > 400]
    events = build_events(branches.PFCands, branches.GenPart)
    is_selected = DoubleBSelection().select_candidates(events, {"lund_image"}).passed
    assert ak.sum(branches.genWeight[is_selected]) / qcd.trials == pytest.approx(20, rel=0.2)


@pytest.mark.slow
def test_inclusive_vh_rate_equals_that_of_plain_pythia():
    """They are compared above a pTHat at which plain Pythia is fast enough, and it gives its own cross-section."""
    actual = compute_event_cross_sections(generate_batch(GeneratorConfig("vh-bb", 1), 0, 400), min_pt_hat=400).sum()
    pythia = start_pythia(["Beams:eCM = 13000", "PhaseSpace:pTHatMin = 400", *SAMPLES["vh-bb"].commands], seed=2)
    pythia.init()
    collections = build_collections(read_pythia_record(pythia.nextBatch(300).prt), pythia.particleData, max_eta=5)
    efficiency = compute_preselection_mask(collections).mean()
    branching_factor = HIGGS_TO_BB / pythia.particleData.resOpenFrac(25)
    expected = 1e9 * pythia.infoPython().sigmaGen() * efficiency * branching_factor
    assert actual == pytest.approx(expected, rel=0.25)


def count_gluon_splittings(shortcuts, event_count):
    """Return each event's weight, and its numbers of b and c quarks from a gluon. Only the hard partons shower."""
    settings = SimulationSettings(min_pt_hat_fraction=1.2, shortcuts=shortcuts)
    generator = Generator(GeneratorConfig("qcd-bb", 1, settings), 0)
    pythia = generator.pythia
    for slow_step in ("HadronLevel:all", "PartonLevel:MPI", "PartonLevel:ISR", "PartonLevel:Remnants", "Check:event"):
        pythia.readString(f"{slow_step} = off")
    pythia.readString("TimeShower:pTmin = 2")
    pythia.init()
    counts = []
    for _ in range(event_count):
        pythia.next()
        final_ids = [particle.id() for particle in pythia.event.particles() if particle.isFinal()]
        hard_process_ids = [pythia.process[index].id() for index in (5, 6)]
        counts.append([final_ids.count(quark) - hard_process_ids.count(quark) for quark in (5, 4)])
    weights = [weight for _, weight in generator.hooks.finished_events]
    return np.array(weights), np.array(counts)


@pytest.mark.slow
def test_enhanced_shower_has_pythias_weighted_splitting_rates():
    """The enhancement depends on how Pythia draws a flavour, which its manual does not guarantee."""
    _, plain_counts = count_gluon_splittings(NO_SHORTCUTS, 20_000)
    weights, enhanced_counts = count_gluon_splittings(NO_SHORTCUTS.model_copy(update={"bb_enhancement": 11}), 12_000)
    assert enhanced_counts[:, 0].mean() > 2.5 * plain_counts[:, 0].mean()
    assert weights.mean() == pytest.approx(1, abs=0.04)
    assert weights @ enhanced_counts / len(weights) == pytest.approx(plain_counts.mean(axis=0), rel=0.1)


@pytest.mark.parametrize("initial_weight", [0.1, 1, 3, 20])
@pytest.mark.parametrize("enhancement_fraction", [0, 0.3, 1])
def test_proposed_splitting_preserves_its_probability_and_the_mean_weight(enhancement_fraction, initial_weight):
    weight_factors = []
    is_accepted = []
    for random_number in (np.arange(4000) + 0.5) / 4000:
        splitting = Splitting(10, "simple")
        splitting.weight = initial_weight
        is_accepted.append(not splitting.draw_veto(enhancement_fraction, False, random_number))
        weight_factors.append(splitting.weight / initial_weight)
    assert np.mean(np.multiply(weight_factors, is_accepted)) == pytest.approx(1 / 40, rel=0.01)
    assert np.mean(weight_factors) == pytest.approx(1, rel=0.01)
