"""The public sets of labelled jets: JetClass, top tagging and quark/gluon."""

import pickle
import shutil
from functools import cache

import awkward as ak
import h5py
import manual
import numpy as np
import pytest
import toy
from jet_set_files import JET_SET_FORMATS, MAX_PARTICLE_COUNT

from higgsjet import pipeline
from higgsjet.analysis.features.scale_free import FEATURES, TRACK_SHAPES
from higgsjet.analysis.images import dense
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.processors.io.open_file import open_event_file
from higgsjet.processors.layouts import get_layout

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")  # as pandas writes a table
LOOSE_SELECTION = {"jets": {"min_pt": 200}, "rho": [-30, 0], "max_n2": None}


@pytest.fixture(scope="module")
def jets(higgs_events):
    all_jets = ak.flatten(cluster_anti_kt(higgs_events.particles, 0.8, 300))
    return all_jets[ak.num(all_jets.constituents) <= MAX_PARTICLE_COUNT]


@pytest.fixture(scope="module")
def labels(jets):
    """Return 1 for the Higgs jets and 0 for the recoiling ones."""
    return np.asarray(abs(jets.mass - 125) < 20).astype(int)


@pytest.fixture(scope="module")
def get_jet_set(jets, labels, tmp_path_factory):
    """Return a function that gives the path of one of `JET_SET_FORMATS`. Each is written once, and is read-only."""
    directory = tmp_path_factory.mktemp("jet-sets")

    @cache
    def write_jet_set(file_name):
        JET_SET_FORMATS[file_name].write_file(directory / file_name, jets, labels)
        return directory / file_name

    return write_jet_set


def build_samples(path, signal_labels, background_labels):
    return {
        "signal": {"role": "signal", "files": str(path), "labels": signal_labels},
        "background": {"role": "background", "files": str(path), "labels": background_labels},
    }


def run_analysis(directory, **settings):
    defaults = {
        "taggers": ["n2", "beta3"],
        "selection": LOOSE_SELECTION,
        "k_fold": True,
        "figures": [],
        "fit": {"replicas": 20},
        "search": None,
        "histograms": {},
    }
    return pipeline.run(load_config("demo", **defaults | settings), directory / "out", workers=1)


@pytest.mark.slow
@pytest.mark.parametrize("file_name", JET_SET_FORMATS)
def test_jet_set_gives_its_jets_and_their_auc_with_any_chunk_size(file_name, get_jet_set, jets, labels, tmp_path):
    _, layout_name, *class_names = JET_SET_FORMATS[file_name]
    path = get_jet_set(file_name)
    inspection = pipeline.inspect(path)
    assert inspection.layout == layout_name
    assert inspection.events == len(jets)
    assert sorted(inspection.labels) == sorted(class_names)

    pipeline.jets([path], tmp_path / "jets.parquet", workers=1)
    table = ak.from_parquet(tmp_path / "jets.parquet")
    assert table.event.tolist() == list(range(len(jets)))
    assert table.n_constituents.tolist() == ak.num(jets.constituents).tolist()
    assert np.asarray(table.pt) == pytest.approx(np.asarray(jets.pt), rel=1e-6)
    assert np.asarray(table.mass) == pytest.approx(np.asarray(jets.mass), abs=0.01)

    results = run_analysis(tmp_path, samples=build_samples(path, *class_names), chunk_size=100)
    assert [rows[-1].events for rows in results.cutflow.values()] == [labels.sum(), len(labels) - labels.sum()]
    n2 = np.asarray(ak.fill_none(table.n2, 1))
    expected_auc = np.mean(n2[labels == 1, None] < n2[labels == 0])
    assert results.taggers["n2"].auc == pytest.approx(expected_auc, abs=0.02)
    assert not results.significance
    assert not results.gains


@pytest.mark.slow
def test_network_trains_on_jet_set_and_scores_it_equally_in_both_formats(get_jet_set, jets, tmp_path):
    results = run_analysis(
        tmp_path,
        samples=build_samples(get_jet_set("a.root"), "Hbb", "QCD"),
        taggers=["particles"],
        k_fold=False,
        training={"particles": {"epochs": 8, "batch_size": 16}},
        figures=["roc", "training"],
    )
    assert results.taggers["particles"].auc > 0.85
    assert not results.taggers["particles"].uses_truth
    assert {path.stem for path in (tmp_path / "out/figures").glob("*.png")} >= {"roc", "training"}
    assert "no cross-sections" in (tmp_path / "out/report.html").read_text()

    def compute_scores(file_name):
        output_path = tmp_path / f"scores-{file_name}.parquet"
        pipeline.score(tmp_path / "out/models/particles.keras", [get_jet_set(file_name)], output_path, workers=1)
        return ak.from_parquet(output_path).tolist()

    root_scores = compute_scores("a.root")
    assert compute_scores("a.parquet") == root_scores
    assert len(root_scores) == len(jets)


@pytest.mark.slow
def test_workers_equal_one_process_on_mixed_formats(get_jet_set, jets, small_file, tmp_path):
    paths = [*map(get_jet_set, JET_SET_FORMATS), small_file]
    pipeline.jets(paths, tmp_path / "serial.parquet", workers=1)
    pipeline.jets(paths, tmp_path / "parallel.parquet", workers=2)
    expected = ak.from_parquet(tmp_path / "serial.parquet")
    assert len(expected) > len(JET_SET_FORMATS) * len(jets)
    assert ak.from_parquet(tmp_path / "parallel.parquet").tolist() == expected.tolist()


@pytest.mark.slow
def test_command_exits_cleanly_after_reading_hdf5(get_jet_set, command, tmp_path):
    """A file that is still open when the interpreter has shut down crashes HDF5's exit handler."""
    process = command("jets", get_jet_set("table.h5"), "--out", tmp_path / "jets.parquet", "--workers", "1")
    assert process.returncode == 0


def test_cross_section_applies_to_the_selected_class(get_jet_set, tmp_path):
    samples = build_samples(get_jet_set("a.root"), "Hbb", "QCD")
    for sample in samples.values():
        sample["cross_section"] = 2
    results = run_analysis(tmp_path, samples=samples, taggers=[])
    assert [rows[-1].expected for rows in results.cutflow.values()] == pytest.approx([2 * toy.EVENTS_PER_PB] * 2)


@pytest.mark.parametrize(
    ("signal_labels", "settings", "message"),
    [
        ([], {}, "several classes: set samples.signal.labels, from Hbb, QCD"),
        (["Hbb", "QCD"], {}, "is in both samples"),
        ("Hbbb", {}, "no branch label_Hbbb.*label_Hbb"),
        ("Hbb", {"search": {}}, "search needs a cross-section"),
        ("Hbb", {"taggers": ["two-stream"]}, "no event image for the tagger two-stream"),
    ],
)
def test_rejects_unsupported_config_before_any_work(signal_labels, settings, message, get_jet_set, tmp_path):
    with pytest.raises(UserError, match=message):
        run_analysis(tmp_path, samples=build_samples(get_jet_set("a.root"), signal_labels, "QCD"), **settings)
    assert not (tmp_path / "out").exists()


class UnpicklingDetector:
    """An object whose pickle creates the file `marker_path` when it is loaded."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return open, (str(self.marker_path), "w")


def test_pickles_in_jet_sets_are_never_loaded(get_jet_set, tmp_path):
    detector = UnpicklingDetector(tmp_path / "unpickled")
    hdf5_path = shutil.copy(get_jet_set("table.h5"), tmp_path / "a.h5")
    with h5py.File(hdf5_path, "a") as file:
        file["table/table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(detector, 0))
    npz_path = tmp_path / "a.npz"
    np.savez(npz_path, X=np.array([detector]), y=np.zeros(1))
    for path in hdf5_path, npz_path:
        with pytest.raises(UserError, match=path.name):
            pipeline.jets([path], tmp_path / "jets.parquet")
    assert not detector.marker_path.exists()


@pytest.mark.parametrize("file_name", ["a.parquet", "table.h5", "a.npz"])
def test_truncated_file_gives_one_line_error(file_name, get_jet_set, tmp_path):
    path = tmp_path / file_name
    path.write_bytes(get_jet_set(file_name).read_bytes()[:50_000])
    with pytest.raises(UserError, match=rf"^[^\n]*{file_name}[^\n]*$"):
        pipeline.inspect(path)


def test_jetclass_jets_match_the_stored_ones(reference):
    residuals = pipeline.inspect(reference / "jetclass/jetclass2.root").residuals
    medians = {residual.quantity: residual.median for residual in residuals}
    assert residuals[0].largest < 1e-4
    # Its particles have the η at which they hit the calorimeter, and its jets were made from their true directions.
    assert medians["soft-drop mass (GeV)"] < 2
    assert medians["τ2"] < 0.003


def test_jetclass_impact_parameters_have_pfnano_sign_and_unit(reference):
    with open_event_file(str(reference / "jetclass/jetclass2.root")) as file:
        branches = file.events.read_columns(file.events.columns, 0, 100)
    events = get_layout(branches).build_events(ak.Array(branches), None, is_full_event=False)
    candidates = DoubleBSelection(b_tag=None, **LOOSE_SELECTION).select_candidates(events).candidates
    feature_values = dense(candidates.track_constituents, TRACK_SHAPES["track_constituents"]).T
    features = dict(zip(FEATURES["track_constituents"], feature_values, strict=True))
    assert np.average(features["signed_d0"] > 0, weights=features["displaced"]) > 0.6  # decays lie downstream
    d0_errors = branches["PFCands_d0Err"]
    assert 5e-4 < np.median(ak.flatten(d0_errors[d0_errors > 0])) < 1e-2


@pytest.mark.slow
def test_tutorial_trains_a_custom_tagger(get_jet_set, tmp_path):
    (tmp_path / "jetclass").mkdir()
    shutil.copy(get_jet_set("a.root"), tmp_path / "jetclass/part.root")
    assert "mine: AUC 0." in manual.run_tutorial("tutorial-tagger.md", tmp_path)
    assert ak.from_parquet(tmp_path / "scores.parquet").score.ndim == 1


def test_memory_estimate_of_an_open_file_counts_the_baskets_that_it_keeps(get_jet_set):
    with open_event_file(str(get_jet_set("a.root"))) as file:
        file.events.read_columns(["PFCands_pt"], 0, 1)
        source = file.events.source
        assert source.baskets.cached_bytes > 0
        assert file.events.estimate_memory_bytes() == source.estimate_memory_bytes()
