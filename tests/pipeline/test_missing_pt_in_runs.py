"""Which files get the missing pT's resolution, and that columns, functions and networks see the same value."""

from pathlib import Path

import awkward as ak
import nano
import numpy as np
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.models.store import read_card
from higgsjet.simulation.generator import GeneratedBatch
from higgsjet.simulation.nanoaod import add_nanoaod_collections
from higgsjet.simulation.writer import write_events

EVENT_COUNT = 150
SELECTION = {"b_tag": None, "max_n2": None}
COLUMNS = "def met_x(events, jet):\n    return events.MET.px\n"


@pytest.fixture(scope="module")
def particles():
    """Return generator-level events whose exact missing pT is 0."""
    branches = particle_toy.make_events(EVENT_COUNT, seed=1)
    # A file needs particles outside its jets to count as holding whole events.
    soft = [{"pt": 1.0, "eta": 4.0, "phi": phi, "mass": 0.0, "charge": 1} for phi in (-np.pi / 2, np.pi / 2)]
    soft = ak.enforce_type(ak.Array([soft] * EVENT_COUNT), branches["PFCands"].type.content)
    branches["PFCands"] = ak.concatenate([branches["PFCands"], soft], axis=1)
    for name, value in ("pdgId", 211), ("d0", -1.0), ("d0Err", -1.0):
        branches["PFCands"] = ak.with_field(branches["PFCands"], value, name)
    return ak.Array(branches)


@pytest.fixture(scope="module")
def exact(particles):
    return add_nanoaod_collections(particles, smear_met=False)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    particle_toy.store_all_tensors(monkeypatch)


def select_rows(**settings):
    Path("columns.py").write_text(COLUMNS)
    histograms = {name: {"column": name, "bins": 4, "range": [0, 200]} for name in ("MET_pt", "met_x")}
    settings = {"taggers": [], "selection": SELECTION, "python": "columns.py", "histograms": histograms} | settings
    toy.run_analysis(toy.make_background_sample("events.root") | {"sig": None}, until="select", **settings)
    return toy.read_shard_rows(Path("out").glob("tensors/*/bkg/*.parquet"))


def get_missing_pt_along_jet(rows):
    return 0.02 * np.sinh(ak.to_numpy(rows.missing_summary[:, 1])) * ak.to_numpy(rows.pt)


@pytest.mark.parametrize(("is_stored_smeared", "chunk_size"), [(False, None), (True, 40)])
def test_a_generated_file_gives_the_smeared_met_whether_or_not_it_stores_it(
    particles, exact, is_stored_smeared, chunk_size
):
    expected = add_nanoaod_collections(particles)
    write_events(Path("events.root"), [GeneratedBatch(expected if is_stored_smeared else exact, EVENT_COUNT)])
    rows = select_rows(chunk_size=chunk_size)
    assert_allclose(rows.MET_pt, expected.MET_pt, rtol=1e-5)
    assert_allclose(rows.met_x, expected.MET_pt * np.cos(expected.MET_phi), atol=1e-3)
    assert_allclose(get_missing_pt_along_jet(rows), expected.MET_pt * np.cos(expected.MET_phi - rows.phi), atol=0.01)
    assert np.std(rows.met_x) == pytest.approx(np.sqrt(20**2 + (0.65**2 + 0.03**2 * 1200) * 1200), rel=0.2)


def test_the_met_is_smeared_for_a_selection_that_reads_no_particles(particles, exact):
    write_events(Path("events.root"), [GeneratedBatch(exact, EVENT_COUNT)])
    rows = select_rows(selection=SELECTION | {"particles": False})
    assert_allclose(rows.MET_pt, add_nanoaod_collections(particles).MET_pt, rtol=1e-5)


@pytest.mark.parametrize("origin", ["our detector", "another program"])
def test_a_file_from_a_detector_is_not_smeared(exact, origin):
    if origin == "our detector":
        events = ak.with_field(exact, ak.with_field(exact.FatJet, 0, "bTags"), "FatJet")
        write_events(Path("events.root"), [GeneratedBatch(events, EVENT_COUNT)])
    else:
        nano.write_events("events.root", {name: exact[name] for name in exact.fields})
    rows = select_rows()
    assert len(rows) == EVENT_COUNT
    for values in rows.MET_pt, rows.met_x, get_missing_pt_along_jet(rows):
        assert_allclose(values, 0, atol=0.01)


def test_a_new_model_gets_the_smeared_missing_pt_in_the_score_command(particles, monkeypatch):
    particle_toy.replace_training(monkeypatch, tensor="missing_summary")
    write_events(Path("sig.root"), [GeneratedBatch(particles, EVENT_COUNT)])
    write_events(Path("bkg.root"), [GeneratedBatch(ak.Array(particle_toy.make_events(20, seed=2)), 20)])
    toy.run_analysis(until="train", taggers=["particles"], selection=SELECTION)
    assert read_card(Path("out/models/particles.keras")).missing_pt == "smeared"
    pipeline.score("out/models/particles.keras", ["sig.root"], "scores.parquet", workers=1)
    expected = toy.read_shard_rows(Path("out").glob("tensors/*/sig/*.parquet")).missing_summary[:, 1]
    assert np.std(expected) > 1
    assert_allclose(pq.read_table("scores.parquet")["score"], expected, atol=1e-5)
