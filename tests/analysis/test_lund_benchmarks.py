"""The benchmarks of arXiv:2105.03989, from their simulation to the networks and the report."""

import awkward as ak
import numpy as np
import pytest
import pythia8mc as pythia8
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.analysis.events import build_events
from higgsjet.config import load_config
from higgsjet.models.taggers import TAGGERS
from higgsjet.simulation.generator import Generator, GeneratorConfig, generate_batch
from higgsjet.simulation.writer import write_events

EVENT_COUNT = 300


@pytest.fixture(scope="module")
def batches():
    """Return a simulated batch for each sample of the fourth benchmark."""
    config = load_config("lund-bp4")
    batch_by_sample = {}
    for sample in config.samples:
        generator_config = GeneratorConfig(sample, 11, config.simulation, config.selection.preselection)
        batch_by_sample[sample] = generate_batch(generator_config, 0, EVENT_COUNT)
    return batch_by_sample


def test_lund_images_contain_nearly_every_splitting_in_their_range(batches):
    selection = load_config("lund-bp4").selection
    for batch in batches.values():
        jets = selection.select_candidates(build_events(batch.events.PFCands, batch.events.GenPart)).candidates
        assert len(jets) == EVENT_COUNT
        assert ak.count(jets.lund_image.pixel) > 0.93 * ak.count(jets.lund_kt)
        assert_allclose(ak.count(jets.perturbative_lund_image.pixel), ak.sum(jets.lund_kt > 1), rtol=0.05)


def test_candidates_are_independent_of_rotation_order_and_chunking(batches, transform_events):
    selection = load_config("lund-bp4").selection
    events = build_events(batches["z-jets"].events.PFCands, batches["z-jets"].events.GenPart)
    transformed_events = transform_events(events, lambda particles: particles[:, ::-1].rotateZ(2.0))
    chunks = [transformed_events[:0], transformed_events[:1], transformed_events[1:]]
    actual = ak.concatenate([selection.select_candidates(chunk).candidates for chunk in chunks])
    expected = selection.select_candidates(events).candidates
    assert_allclose(actual.color_ring, expected.color_ring, rtol=1e-6)
    assert ak.array_equal(actual.lund_image, expected.lund_image)


def build_generator(preset, sample, jet_pt, jet_mass):
    """Return a generator whose hooks see one parton jet with this pT and mass in every event."""
    config = load_config(preset)
    generator = Generator(GeneratorConfig(sample, 1, config.simulation, config.selection.preselection), 0)
    generator.hooks.find_parton_jets = lambda *_: [pythia8.Vec4(jet_pt, 0, 0, np.hypot(jet_pt, jet_mass))]
    return generator


@pytest.mark.parametrize(("pt", "mass"), [(180, 0), (700, 10), (460, 270)])
def test_parton_jet_that_can_enter_the_mass_window_may_survive_the_veto(pt, mass):
    # Each of these parton jets has become a selected jet, by merging with another one or by splitting.
    generator = build_generator("lund-bp3", "z-jets", pt, mass)
    assert generator.hooks.compute_window_survival([], 50) > 0
    assert generator.hooks.compute_window_survival(generator.hooks.find_parton_jets(), 50) > 0
    assert generator.hooks.compute_late_survival(pythia8.Event()) > 0


def test_parton_jet_with_one_b_quark_may_survive_the_veto():
    # A b quark between two track jets tags both, as in 5% of the selected background.
    generator = build_generator("lund-bp1", "z-bb", 300, 110)

    def compute_survival_probability(quark_phi):
        event = pythia8.Event()
        event.init("", generator.pythia.particleData)
        event.append(5, 1, 0, 0, pythia8.Vec4(50 * np.cos(quark_phi), 50 * np.sin(quark_phi), 0, 50.2), 4.8)
        return generator.hooks.compute_late_survival(event)

    assert compute_survival_probability(0.5) > 0
    assert compute_survival_probability(3.0) == 0  # the quark is outside the jet


@pytest.mark.slow
@pytest.mark.parametrize(("benchmark", "last_filters"), [(1, 32), (2, 16), (3, 16), (4, 32)])
def test_network_parameter_count_equals_table_1(benchmark, last_filters):
    config = load_config(f"lund-bp{benchmark}")
    model = TAGGERS["lund-cnn"].build_model(config.selection.input_shapes, config.training)
    convolution_parameters = 10 * 16 + 145 * 16 + 145 * last_filters + (9 * last_filters + 1) * last_filters
    dense_parameters = (5 * 5 * last_filters + 1) * 800 + 801
    assert model.count_params() == convolution_parameters + dense_parameters


@pytest.mark.slow
def test_benchmark_run_writes_report_and_comparison(batches, tmp_path):
    samples = {}
    for (name, batch), role in zip(batches.items(), ("signal", "background"), strict=True):
        write_events(tmp_path / f"{name}.root", [batch])
        samples[name] = {"role": role, "files": [str(tmp_path / f"{name}.root")]}
    signal_batch = batches["zh-gg"]
    write_events(tmp_path / "signal-copy.root", [signal_batch._replace(events=signal_batch.events[::-1])])
    samples["signal-copy"] = {"role": "minor", "files": [str(tmp_path / "signal-copy.root")], "k_factor": 1e-6}
    training = {"parts": 3, "optimizer": "adam", "batch_size": 16, "max_epochs": 6, "stop_on": "loss"}
    config = load_config("lund-bp4", samples=samples, training=training)

    results = pipeline.run(config, tmp_path / "bp4", workers=1)
    cnn = results.taggers["lund-cnn"]
    color_ring = results.taggers["color-ring"]
    assert cnn.auc > 0.6
    assert cnn.auc_against["z-jets"][0] == pytest.approx(cnn.auc, abs=1e-4)
    assert cnn.auc_against["signal-copy"][0] == pytest.approx(0.5, abs=0.01)
    assert cnn.test_events == color_ring.test_events
    assert color_ring.auc_difference == pytest.approx(color_ring.auc - cnn.auc)
    figure_names = {path.stem for path in tmp_path.glob("bp4/figures/*.pdf")}
    assert {"lund-images", "color-ring", "roc", "training"} <= figure_names

    pipeline.compare([tmp_path / "bp4"], tmp_path / "summary.svg")
    assert "color-ring" in (tmp_path / "summary.svg").read_text()
