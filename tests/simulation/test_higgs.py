"""The top-quark loop and the rate of Higgs + jet production."""

import awkward as ak
import numpy as np
import pytest
from numpy.testing import assert_allclose

from higgsjet.fits.eft.weights import compute_coefficients
from higgsjet.simulation.generator import Generator, GeneratorConfig, start_pythia
from higgsjet.simulation.higgs import compute_loop_weights
from higgsjet.simulation.samples import SAMPLES
from higgsjet.simulation.settings import SimulationSettings
from higgsjet.simulation.top_loop import compute_gluon_ratios, compute_quark_ratios

TOP_MASS = 173
# The squared Higgs mass and the Mandelstam invariants of three phase-space points, in GeV².
MH2 = np.full(3, 125.0**2)
S = np.array([9e4, 1e6, 4e6])
T = np.array([-2e4, -3e5, -1.5e6])
U = MH2 - S - T


def test_top_loop_equals_independent_evaluation():
    expected_gg = [[1.073067, 0.538166, 0.129790], [2.071280, 1.411497, 0.681256]]
    expected_qg = [[0.946766, 0.366932, 0.091065], [1.946038, 1.211498, 0.603540]]
    expected_qq = [[2.591186, 0.319680, 0.053341], [3.219432, -0.134852, -0.164243]]
    assert_allclose(compute_gluon_ratios(S, T, U, TOP_MASS), expected_gg, rtol=1e-5)
    assert_allclose(compute_quark_ratios(T, MH2, TOP_MASS), expected_qg, rtol=1e-5)
    assert_allclose(compute_quark_ratios(S, MH2, TOP_MASS), expected_qq, rtol=1e-5)


def test_heavy_top_loop_equals_contact_interaction_with_same_sign():
    heavy_top_mass = 20_000
    expected = [[1, 1, 1], [2, 2, 2]]
    assert_allclose(compute_gluon_ratios(S, T, U, heavy_top_mass), expected, rtol=5e-3)
    assert_allclose(compute_quark_ratios(T, MH2, heavy_top_mass), expected, rtol=5e-3)
    assert_allclose(compute_quark_ratios(S, MH2, heavy_top_mass), expected, rtol=5e-3)


def test_gluon_ratios_are_symmetric():
    assert_allclose(compute_gluon_ratios(T, U, S, TOP_MASS), compute_gluon_ratios(S, T, U, TOP_MASS))


@pytest.mark.parametrize(
    ("min_pt", "cross_section_fb", "delta", "epsilon"), [(450, 8.67, 1.39, 2.25), (650, 1.10, 2.63, 5.16)]
)
def test_leading_order_rate_and_eft_coefficients_equal_reference_values(min_pt, cross_section_fb, delta, epsilon):
    no_shower_commands = [f"PartonLevel:{step} = off" for step in ("ISR", "FSR", "MPI", "Remnants")]
    commands = ["Beams:eCM = 13000", f"PhaseSpace:pTHatMin = {min_pt}", "HadronLevel:all = off", "Check:event = off"]
    pythia = start_pythia([*SAMPLES["ggh-bb"].commands, *commands, *no_shower_commands], seed=5)
    pythia.init()
    settings = SimulationSettings(higgs_to_bb=1, ggh_higher_orders=1)
    weights = compute_loop_weights(pythia, pythia.nextBatch(8000), settings)
    actual_fb = 1e12 * pythia.infoPython().sigmaGen() * weights["genWeight"].mean()
    assert actual_fb == pytest.approx(cross_section_fb, rel=0.03)
    coefficients = compute_coefficients(min_pt, *weights.values())
    assert (coefficients.delta, coefficients.epsilon) == pytest.approx((delta, epsilon), rel=0.03)


@pytest.mark.slow
def test_showered_rate_equals_prediction():
    """The prediction is 16.7 fb above 450 GeV, from arXiv:2005.07762. The statistical uncertainty here is 2%."""
    generator = Generator(GeneratorConfig("ggh-bb", 5, SimulationSettings(higgs_to_bb=1)), 0)
    for slow_step in ("HadronLevel:all", "PartonLevel:MPI", "PartonLevel:FSRinResonances", "Check:event"):
        generator.pythia.readString(f"{slow_step} = off")  # none of these changes the Higgs boson's momentum
    generator.pythia.init()
    events = ak.concatenate([generator.generate_events(250)[["genWeight", "GenPart"]] for _ in range(32)])
    has_hard_higgs = ak.any((events.GenPart.pdgId == 25) & (events.GenPart.pt > 450), axis=1)
    actual_fb = 1e3 * ak.sum(events.genWeight[has_hard_higgs]) / generator.hooks.trial_count
    assert actual_fb == pytest.approx(16.7, rel=0.05)
