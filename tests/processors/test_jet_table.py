"""The table of jets that `pipeline.jets` writes."""

import os

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot
from numpy.testing import assert_allclose

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.processors.execution.executor import Executor


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "not a ROOT file"),
        (lambda path: path.write_text("run,event\n" * 100), "not a ROOT file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "cut short"),
        (lambda path: uproot.recreate(path).close(), "no tree 'Events'"),
    ],
    ids=["missing", "empty", "text", "truncated", "no tree"],
)
def test_unreadable_file_is_named_and_the_earlier_output_is_kept(small_file, tmp_path, corrupt_file, message):
    output_path = tmp_path / "jets.parquet"
    output_path.write_text("earlier")
    corrupt_file(small_file)
    with pytest.raises(UserError, match=rf"small\.root.*{message}"):
        pipeline.jets([small_file], output_path)
    assert output_path.read_text() == "earlier"


def test_needs_only_the_kinematics_and_writes_null_for_undefined_values(write_tree, tmp_path):
    particles = ak.zip({"pt": [[300.0], [], [1.0]], "eta": 0.5, "phi": 1.0, "mass": 0.14})
    empty_path = write_tree(tmp_path / "empty.root", PFCands=particles[:0])
    single_particle_path = write_tree(tmp_path / "single.root", PFCands=particles)
    assert pipeline.jets([empty_path, single_particle_path], tmp_path / "jets.parquet") == 1
    (row,) = pq.read_table(tmp_path / "jets.parquet").to_pylist()
    assert (row["event"], row["n2"], row["beta3"], row["lund_kt"]) == (0, None, None, [])
    assert pipeline.jets([empty_path], tmp_path / "jets.parquet") == 0


def test_output_cannot_replace_an_input(small_file):
    with pytest.raises(UserError, match=r"\.parquet"):
        pipeline.jets([small_file], small_file)


def test_null_particles_are_dropped(higgs, tmp_path):
    particles = higgs.events.PFCands[:150]
    is_valid = ak.local_index(particles) % 50 != 7
    event_branches = {name: np.arange(1, len(particles) + 1) for name in ("run", "luminosityBlock", "event")}
    event_branches["genWeight"] = np.ones(len(particles))
    particle_branches = {f"PFCands_{field}": particles[field] for field in ("pt", "eta", "phi", "mass")}
    branches_by_file = {
        "masked": {name: ak.mask(values, is_valid) for name, values in particle_branches.items()},
        "removed": {name: values[is_valid] for name, values in particle_branches.items()},
    }
    for name, branches in branches_by_file.items():
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            file["Events"] = event_branches | branches
        assert pipeline.jets([tmp_path / f"{name}.root"], tmp_path / f"{name}.parquet", workers=1) > 100
    assert pq.read_table(tmp_path / "masked.parquet").equals(pq.read_table(tmp_path / "removed.parquet"))


@pytest.mark.parametrize("name", ["pfnano", "nano_tt_v15"])
def test_jets_of_cms_files_match_the_stored_jets(reference, tmp_path, name):
    path = reference / "cms" / f"{name}.root"
    pipeline.jets([path], tmp_path / "jets.parquet", min_pt=120)
    actual = pq.read_table(tmp_path / "jets.parquet").to_pandas()
    with uproot.open(path) as file:
        events = file["Events"].arrays(filter_name=["event", "FatJet_*"])
    expected = ak.to_dataframe(events).rename(columns=lambda column: column.replace("FatJet_", "cms_"))
    expected = expected[expected.cms_eta.abs() < 2.4].astype({"event": "uint64"})
    pairs = actual.merge(expected, on="event").query("abs(eta - cms_eta) < 0.05 and abs(phi - cms_phi) < 0.05")
    assert len(pairs) == len(expected) > 15
    assert_allclose(pairs.pt, pairs.cms_pt * (1 - pairs.cms_rawFactor), rtol=0.003)
    assert_allclose(pairs[["tau1", "tau2"]], pairs[["cms_tau1", "cms_tau2"]], atol=1e-3)
    has_n2 = pairs.cms_n2b1 > 0
    assert_allclose(pairs.n2[has_n2], pairs.cms_n2b1[has_n2], atol=0.016)


@pytest.mark.parametrize(
    ("name", "radius", "message"),
    [
        ("nano_dimuon", 0.8, "no particles"),
        ("nano_dy_empty", 0.8, "no particles"),
        ("missing_luminosityBlock", 0.8, "no branch luminosityBlock"),
        ("nano_tt_v15", 1.0, "only the particles in jets of radius 0.8"),
    ],
)
def test_rejects_cms_files_without_the_required_particles(reference, tmp_path, name, radius, message):
    with pytest.raises(UserError, match=message):
        pipeline.jets([reference / "cms" / f"{name}.root"], tmp_path / "jets.parquet", radius=radius)


@pytest.mark.parametrize("workers", [None, 1])
def test_small_input_or_one_worker_starts_no_cluster(small_file, tmp_path, monkeypatch, workers):
    monkeypatch.delattr(Executor, "_start_local_cluster")
    assert pipeline.jets([small_file], tmp_path / "jets.parquet", workers=workers) > 40


@pytest.mark.slow
def test_newly_compiled_and_cached_kernels_give_identical_tables(small_file, command, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    for name in "compiled", "cached":
        assert command("jets", small_file, "--out", tmp_path / f"{name}.parquet", env=environment).returncode == 0
    assert pq.read_table(tmp_path / "compiled.parquet").equals(pq.read_table(tmp_path / "cached.parquet"))
