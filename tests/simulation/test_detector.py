"""The detector simulation, with the real Delphes and the built-in card."""

import os
import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
import yaml
from detector import match_jets
from missing_pt import measure_resolutions

from higgsjet import pipeline
from higgsjet.analysis.events import build_events
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.pipeline.tasks.detector import simulate_detector
from higgsjet.simulation.branches import DETECTOR_BRANCHES
from higgsjet.simulation.delphes import DELPHES_PROGRAM, PILEUP_PROGRAM, write_pileup
from higgsjet.simulation.generator import GeneratorConfig, generate_batch
from higgsjet.simulation.nanoaod import add_nanoaod_collections
from higgsjet.simulation.reconstruction import correct_neutral_directions
from higgsjet.simulation.settings import Detector, SimulationSettings
from higgsjet.simulation.writer import write_events

EVENT_COUNT = 150


@pytest.fixture(scope="module")
def delphes():
    """Return the `detector` settings that select the installed Delphes and a small pileup file."""
    programs = os.environ.get("HIGGSJET_DELPHES")
    if not shutil.which(DELPHES_PROGRAM, path=programs):
        pytest.skip("Delphes is neither in HIGGSJET_DELPHES nor in PATH")
    return {"programs": programs, "pileup_events": 200}


@pytest.fixture(scope="module")
def pileup_path(delphes, tmp_path_factory):
    path = tmp_path_factory.mktemp("pileup") / "pileup"
    write_pileup(path, Detector(**delphes), 13000, 1)
    return path


@pytest.fixture(scope="module")
def generated_batch(delphes):
    return generate_batch(GeneratorConfig("ggh-bb", 5, SimulationSettings(vertices=True)), 0, EVENT_COUNT)


@pytest.fixture(scope="module")
def run_detector(delphes, generated_batch, pileup_path, tmp_path_factory):
    """Return a function that reconstructs the first events of `generated_batch` with a given mean pileup."""
    events_path = tmp_path_factory.mktemp("events") / "events.root"
    write_events(events_path, [generated_batch])

    def reconstruct_batch(event_count, pileup):
        return simulate_detector(str(events_path), 0, event_count, Detector(**delphes, pileup=pileup), pileup_path)

    return reconstruct_batch


@pytest.fixture(scope="module", params=[0, 50])
def pileup(request):
    return request.param


@pytest.fixture(scope="module")
def reconstructed_events(run_detector, pileup):
    return run_detector(EVENT_COUNT, pileup)


def build_config(detector, **overrides):
    """Return a config with `overrides`. Unless they have `samples`, it simulates 20 events of vh-bb."""
    settings = {"taggers": [], "figures": [], "selection": {"b_tag": None}}
    if "samples" not in overrides:
        settings |= {"events": 20, "samples": {"vh-bb": {"role": "signal"}}}
    return load_config("demo", detector=detector, search=None, **settings | overrides)


def test_jets_are_measured_and_tagged(generated_batch, reconstructed_events, pileup):
    assert reconstructed_events.genWeight.tolist() == generated_batch.events.genWeight.tolist()
    true_jets, jets, b_hadron_counts = match_jets(add_nanoaod_collections(generated_batch.events), reconstructed_events)
    low, median, high = np.quantile(np.asarray(jets.pt / true_jets.pt), (0.16, 0.5, 0.84))
    max_resolution = {0: 0.06, 50: 0.075}[pileup]
    assert median == pytest.approx(1, abs=0.05)
    assert 0.02 < (high - low) / 2 < max_resolution
    is_higgs = (b_hadron_counts == 2) & (true_jets.msoftdrop > 100)
    assert np.median(jets.msoftdrop[is_higgs]) == pytest.approx(124, abs=8)
    assert ak.mean(jets.bTags[is_higgs] >= 2) > 0.25
    assert 0 < ak.mean(jets.bTags[b_hadron_counts == 0] >= 1) < 0.25


def test_impact_parameter_pulls_have_about_unit_width(reconstructed_events):
    candidates = reconstructed_events.PFCands
    tracks = ak.flatten(candidates[(candidates.d0Err > 0) & (candidates.pt > 5)])
    for pull in (tracks.d0 / tracks.d0Err, tracks.dz / tracks.dzErr):
        assert 0.65 < np.median(abs(pull)) < 1.1  # a unit Gaussian gives 0.67, and some tracks are displaced


def test_loosened_filter_keeps_events_that_are_selected_after_the_detector(generated_batch, reconstructed_events):
    selection = DoubleBSelection()
    true_events = build_events(generated_batch.events.PFCands, generated_batch.events.GenPart)
    measured_events = build_events(reconstructed_events.PFCands, reconstructed_events.GenPart)
    is_selected = selection.select_candidates(measured_events).passed
    passes_default_filter = selection.preselection.preselect_events(true_events).passed
    loose_filter = selection.preselection.loosen_for_detector(Detector().reach)
    passes_loose_filter = loose_filter.preselect_events(true_events).passed
    assert np.sum(is_selected & ~passes_default_filter) > 1
    assert np.sum(is_selected & ~passes_loose_filter) <= 1


def test_output_is_reproducible_and_puppi_removes_most_pileup(run_detector):
    event_count = 20
    pt = run_detector(event_count, pileup=50).PFCands.pt
    assert run_detector(event_count, pileup=50).PFCands.pt.tolist() == pt.tolist()
    pt_without_pileup = run_detector(event_count, pileup=0).PFCands.pt
    assert 20 < (ak.sum(pt) - ak.sum(pt_without_pileup)) / event_count < 700  # of about 2500 GeV


def test_missing_pt_resolution_without_detector_equals_that_of_the_card(delphes, pileup_path):
    actual, expected = measure_resolutions(450, 120, Detector(**delphes), pileup_path)
    # The ratio of two widths from 120 events has a statistical uncertainty of 12%.
    assert actual == pytest.approx(expected, rel=0.3)


def test_neutral_particles_point_from_the_collision():
    etas = np.arcsinh([1.0, -10])  # the barrel at z = 1 m, and an endcap at r = 0.3 m
    candidates = ak.Array([[{"pt": 10.0, "eta": eta, "charge": charge} for eta in etas for charge in (0, 1)]])
    actual = correct_neutral_directions(candidates, ak.Array([0.5]), radius=1, half_length=3)[0]
    assert np.sinh(actual.eta).tolist() == pytest.approx([0.5, 1, -3.5 / 0.3, -10])
    assert (actual.pt * np.cosh(actual.eta)).tolist() == pytest.approx((10 * np.cosh(candidates[0].eta)).tolist())


def test_change_of_pileup_reuses_generated_events_and_keeps_their_rate(delphes, tmp_path):
    def compute_yield(pileup):
        histograms = {"tags": {"column": "FatJet_bTags", "bins": [0, 1, 2, 9]}}
        pipeline.run(build_config(delphes | {"pileup": pileup}, histograms=histograms), tmp_path, until="histogram")
        return pipeline.read_yields(tmp_path).regions["inclusive"].processes["vh-bb"].value

    yield_without_pileup = compute_yield(pileup=0)
    [generated_path] = tmp_path.glob("samples/vh-bb/*/00000.root")
    modification_time = generated_path.stat().st_mtime_ns
    yield_with_pileup = compute_yield(pileup=10)
    assert list(tmp_path.glob("samples/vh-bb/*/00000.root")) == [generated_path]
    assert generated_path.stat().st_mtime_ns == modification_time
    assert yield_with_pileup != yield_without_pileup
    assert yield_with_pileup == pytest.approx(yield_without_pileup, rel=0.35)

    reconstructed_paths = list(generated_path.parent.glob("detector-*/00000.root"))
    assert len(reconstructed_paths) == 2
    with uproot.open(generated_path) as generated_file, uproot.open(reconstructed_paths[0]) as reconstructed_file:
        assert reconstructed_file["Runs"].arrays().tolist() == generated_file["Runs"].arrays().tolist()
        assert set(reconstructed_file["Events"].keys()) > DETECTOR_BRANCHES


def test_converted_sample_is_reconstructed(delphes, reference, tmp_path):
    sample = {"role": "signal", "files": str(reference / "generators/sk_example_HS.hepmc.zst"), "cross_section": 1}
    selection = {"b_tag": None, "jets": {"min_pt": 170}}
    config = build_config(delphes | {"pileup": 5}, samples={"converted": sample}, selection=selection)
    pipeline.run(config, tmp_path, workers=1, until="select")
    [path] = tmp_path.glob("samples/converted/detector-*/*.root")
    assert pipeline.inspect(path).events == 25


def simulate_with_card(detector_settings, card_path, output_path):
    config_path = output_path.with_name("config.yaml")
    config_path.write_text(yaml.safe_dump({"detector": detector_settings | {"card": str(card_path)}}))
    pipeline.simulate("ggh-bb", 10, output_path, config=config_path, workers=1)


def test_simulate_uses_the_users_card(delphes, tmp_path):
    card_path = Path(shutil.which(DELPHES_PROGRAM, path=delphes["programs"])).parents[1] / "cards/delphes_card_CMS.tcl"
    if not card_path.exists():
        pytest.skip("this installation of Delphes has no cards")
    simulate_with_card(delphes, card_path, tmp_path / "out.root")
    inspection = pipeline.inspect(tmp_path / "out.root")
    assert inspection.events == 10
    assert inspection.stored_jets > 10
    assert inspection.cross_section > 0


def test_simulate_rejects_invalid_card_and_writes_nothing(delphes, tmp_path):
    card_path = tmp_path / "invalid.tcl"
    card_path.write_text("set ExecutionPath {Nothing}\n")
    with pytest.raises(UserError, match=r"Delphes fails: .*Nothing"):
        simulate_with_card(delphes, card_path, tmp_path / "out.root")
    assert not (tmp_path / "out.root").exists()


@pytest.mark.slow
def test_delphes_gets_padded_heap_and_its_crash_is_reported(tmp_path):
    fake_program = tmp_path / PILEUP_PROGRAM
    fake_program.write_text(
        '#!/bin/sh\necho ERROR in cling: no compiler\necho " *** Break *** $MALLOC_TOP_PAD_"\nexit 129\n'
    )
    fake_program.chmod(0o755)
    with pytest.raises(UserError, match=r"^Delphes fails: \*\*\* Break \*\*\* \d{9,}$"):
        write_pileup(tmp_path / "pileup", Detector(programs=str(tmp_path), pileup_events=10), 13000, 1)


def test_rejects_missing_delphes_before_writing_anything(tmp_path):
    with pytest.raises(UserError, match=r"^the detector needs Delphes.*conda-forge delphes[^\n]*$"):
        pipeline.run(build_config({"programs": str(tmp_path)}), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_rejects_file_without_detector_before_writing_anything(tmp_path, small_file):
    config = build_config({}, samples={"particle-level": {"role": "signal", "files": str(small_file)}})
    with pytest.raises(UserError, match="made without the detector"):
        pipeline.run(config, tmp_path / "out")
    assert not (tmp_path / "out").exists()
