"""The translation of Delphes's trees."""

import awkward as ak
import numpy as np
import pytest
import toy
import uproot

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.processors.columns.nanoevents import open_events
from higgsjet.processors.io.open_file import open_event_file
from higgsjet.processors.layouts.delphes import estimate_collision_z

TRACKS = {"PT": [10.0, 20.0, 30.0], "Eta": [0.0] * 3, "Phi": [0.0] * 3, "Charge": [1, -1, 1], "PID": [211, 13, 2212]}
TOWERS = {name: {"ET": [5.0], "Eta": [0.1], "Phi": [0.1]} for name in ["EFlowPhoton", "EFlowNeutralHadron"]}


@pytest.fixture
def cms_card_file(reference):
    """Return the path of 40 Higgs events from Delphes's CMS card."""
    return str(reference / "delphes/cms_card_hbb.root")


def write_delphes_file(path, collections):
    """Write one event whose collections have the given members."""
    columns = {"Event_size": ak.Array(np.ones(1, np.int32))}
    for name, members in collections.items():
        columns |= {f"{name}.{member}": ak.Array([values]) for member, values in members.items()}
    with uproot.recreate(path) as file:
        file.mktree("Delphes", {name: array.type.content for name, array in columns.items()}).extend(columns)
    return str(path)


def read_particle_field(path, field):
    with open_event_file(path) as file:
        return file.events.read_columns([f"PFCands_{field}"], 0, 1)[f"PFCands_{field}"][0].tolist()


def test_missing_track_mass_is_derived_from_pdg_id(tmp_path):
    path = write_delphes_file(tmp_path / "delphes.root", {"EFlowTrack": TRACKS} | TOWERS)
    assert read_particle_field(path, "mass") == pytest.approx([0.1396, 0.1057, 0.9383, 0, 0], abs=1e-4)


@pytest.mark.parametrize(("collection", "tower_pts"), [("EFlowTrack", [5, 5]), ("ParticleFlowCandidate", [])])
def test_pileup_tracks_are_removed_by_the_reconstructed_flag(tmp_path, collection, tower_pts):
    tracks = TRACKS | {"IsPU": [1, 0, 0], "IsRecoPU": [0, 1, 0]}
    path = write_delphes_file(tmp_path / "delphes.root", {collection: tracks} | TOWERS)
    assert read_particle_field(path, "pt") == [10, 30, *tower_pts]


def test_inspect_reports_file_without_particles(tmp_path):
    inspection = pipeline.inspect(write_delphes_file(tmp_path / "delphes.root", {"Jet": {"PT": [50.0]}}))
    assert inspection.particles == "none"
    assert "TreeWriter" in inspection.problem


def test_collision_z_is_the_weighted_median_of_each_event():
    z = ak.Array([[9.0, 1, 2], [], [5, 7], [4, 3]])
    weights = ak.Array([[1.0, 3, 1], [], [0, 0], [1, 2]])
    assert estimate_collision_z(z, weights).tolist() == [1, 0, 0, 3]


def test_reclustered_jets_equal_the_stored_ones(cms_card_file):
    inspection = pipeline.inspect(cms_card_file)
    assert inspection.layout == "Delphes"
    assert inspection.stored_jets == 87
    assert [residual.jets for residual in inspection.residuals] == [87] * 5
    assert all(residual.largest < 1e-4 for residual in inspection.residuals)


def test_has_one_higgs_per_event_and_no_unsmeared_impact_parameters(cms_card_file):
    with open_event_file(cms_card_file) as file:
        assert "PFCands_d0" not in file.events.columns  # this card's are exact, so no tagger may read them
        pdg_ids = file.events.read_columns(["GenPart_pdgId"], 0, 40)["GenPart_pdgId"]
    assert ak.sum(pdg_ids == 25, axis=1).tolist() == [1] * 40


def test_run_tags_higgs_jets_by_truth_and_reads_small_jets(cms_card_file, tmp_path):
    (tmp_path / "columns.py").write_text("def leading_pt(events, jet):\n    return events.Jet.pt[:, 0]\n")
    config = load_config(
        "demo",
        python=str(tmp_path / "columns.py"),
        samples={"h": {"role": "signal", "files": cms_card_file, "cross_section": 1}},
        histograms={name: {"column": name, "bins": [0, 100, 150, 5000]} for name in ("msd", "leading_pt")},
        taggers=[],
        figures=[],
        search=None,
    )
    pipeline.run(config, tmp_path / "out", workers=1, until="histogram")
    mass_counts = toy.read_histogram("regions/inclusive/all/h/msd", tmp_path / "out").values()
    pt_counts = toy.read_histogram("regions/inclusive/all/h/leading_pt", tmp_path / "out").values()
    assert mass_counts[1] > 0.6 * mass_counts.sum() > 0.25 * toy.EVENTS_PER_PB
    assert pt_counts[2] == pytest.approx(mass_counts.sum())


@pytest.mark.parametrize("collection", ["Jet", "Electron", "Muon", "Photon", "GenPart", "PFCands"])
def test_collection_has_vector_behavior_in_user_functions(cms_card_file, collection):
    with open_event_file(cms_card_file) as file:
        objects = open_events(file, 5, 40)[collection]
        actual_pts = ak.ravel(np.hypot(objects.px, objects.py)).tolist()
        assert actual_pts == pytest.approx(ak.ravel(objects.pt).tolist(), rel=1e-5)
        assert ak.all(objects.energy >= 0.999 * objects.pt)
