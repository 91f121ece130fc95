"""Runs on a separately started scheduler and workers, with faults of workers, clients, files and disks."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import awkward as ak
import nano
import numpy as np
import pytest
import uproot
import yaml
from dask_helpers import LOOPBACK_ARGUMENTS, SLURM_CLUSTER_OPTIONS, install_mock_slurm, wait_until
from distributed import Client

from higgsjet import extend, pipeline
from higgsjet.errors import UserError
from higgsjet.processors.execution.executor import Executor
from higgsjet.simulation.generator import GeneratedBatch
from higgsjet.simulation.writer import write_events

EVENTS_PER_FILE = 100
WORKER_COUNT = 2
TIMEOUT_SECONDS = 300
EVENTS_PER_PB = 35.9e3


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """Return the address of a scheduler. It and its workers have their own working directories."""
    scheduler_file = tmp_path_factory.mktemp("scheduler") / "scheduler.json"
    arguments_by_command = {
        "scheduler": ["--port", "0"],
        "worker": ["--nworkers", str(WORKER_COUNT), "--nthreads", "1"],
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", name, *arguments, *LOOPBACK_ARGUMENTS, "--scheduler-file", scheduler_file],
            cwd=tmp_path_factory.mktemp(name),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for name, arguments in arguments_by_command.items()
    ]
    try:
        with Client(scheduler_file=str(scheduler_file), set_as_default=False, timeout=TIMEOUT_SECONDS) as client:
            client.wait_for_workers(WORKER_COUNT, timeout=TIMEOUT_SECONDS)
            address = client.scheduler.address
        yield address
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait(60)


@pytest.fixture
def client(scheduler):
    """Return a client once all workers are connected, since an earlier test may have killed one."""
    with Client(scheduler, set_as_default=False) as client:
        client.wait_for_workers(WORKER_COUNT, timeout=TIMEOUT_SECONDS)
        yield client


@pytest.fixture(scope="module")
def original_inputs(higgs, qcd, tmp_path_factory):
    """Return a directory with higgs.root and three files in qcd/, which no test may change."""
    directory = tmp_path_factory.mktemp("originals")
    write_events(directory / "higgs.root", [GeneratedBatch(higgs.events[:EVENTS_PER_FILE], 300)])
    for index in range(3):
        events = qcd.events[index * EVENTS_PER_FILE : (index + 1) * EVENTS_PER_FILE]
        write_events(directory / "qcd" / f"{index}.root", [GeneratedBatch(events, 50_000 + 9000 * index)])
    return directory


@pytest.fixture
def inputs(original_inputs, tmp_path):
    """Return a copy of the input directory. Runs on it write to `tmp_path / "run"`."""
    return shutil.copytree(original_inputs, tmp_path / "files")


def write_config(input_directory, **settings):
    samples = {"higgs": {"role": "signal", "files": "higgs.root"}, "qcd": {"role": "background", "files": "qcd"}}
    defaults = {"samples": samples, "taggers": [], "chunk_size": 50, "fit": {"replicas": 20}, "figures": []}
    path = input_directory / "config.yaml"
    path.write_text(yaml.safe_dump(defaults | settings, sort_keys=False))
    return path


@pytest.fixture(scope="module")
def run_on_cluster(scheduler):
    def run_pipeline(input_directory, **settings):
        config_path = write_config(input_directory, **settings)
        return pipeline.run(config_path, input_directory.parent / "run", scheduler=scheduler)

    return run_pipeline


@pytest.fixture(scope="module")
def fault_free_results(original_inputs, run_on_cluster, tmp_path_factory):
    return run_on_cluster(shutil.copytree(original_inputs, tmp_path_factory.mktemp("fault-free") / "files"))


@pytest.fixture(scope="module")
def results_without_second_file(original_inputs, run_on_cluster, tmp_path_factory):
    input_directory = shutil.copytree(original_inputs, tmp_path_factory.mktemp("two-files") / "files")
    (input_directory / "qcd/1.root").unlink()
    return run_on_cluster(input_directory)


def assert_same_results(actual, expected):
    """Assert that the first and last rows of the cutflows, and the significance, agree."""
    for sample, expected_rows in expected.cutflow.items():
        for index in 0, -1:
            assert actual.cutflow[sample][index].events == expected_rows[index].events
            assert actual.cutflow[sample][index].expected == pytest.approx(expected_rows[index].expected)
    assert actual.significance["baseline"].z == pytest.approx(expected.significance["baseline"].z)


def corrupt_basket(path):
    """Overwrite compressed event data, and leave the file's metadata readable."""
    with uproot.open(path) as file:
        basket_offset = int(file["Events/PFCands_pt"].member("fBasketSeek")[0])
    with path.open("r+b") as file:
        file.seek(basket_offset + 60)
        file.write(bytes(400))


def test_killed_worker_does_not_change_results(inputs, run_on_cluster, fault_free_results, client):
    marker_path = inputs / "killed"

    def kill_worker_once(jets):
        shard_count = len(list(inputs.parent.glob("run/tensors/*/*/*.parquet")))
        if shard_count >= 3 and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return jets.pt > 0

    extend.add_cut("dies once", kill_worker_once)
    assert_same_results(run_on_cluster(inputs, cuts={"custom": ["dies once"]}), fault_free_results)
    assert marker_path.exists()


def test_run_resumes_after_client_is_killed(inputs, run_on_cluster, fault_free_results, scheduler, client):
    output_directory = inputs.parent / "run"
    arguments = ["run", write_config(inputs), "--out", output_directory, "--scheduler", scheduler]
    with subprocess.Popen([sys.executable, "-m", "higgsjet", *arguments], stderr=subprocess.DEVNULL) as process:
        wait_until(
            lambda: any(output_directory.glob("tensors/*/*/[!.]*.parquet")) or process.poll() is not None,
            TIMEOUT_SECONDS,
        )
        with pytest.raises(UserError, match="another run is writing"):
            run_on_cluster(inputs)
        process.kill()
    assert not (output_directory / "results.json").exists()
    assert_same_results(run_on_cluster(inputs), fault_free_results)


def test_duplicate_and_empty_files_add_nothing(inputs, run_on_cluster, fault_free_results, qcd):
    shutil.copy(inputs / "qcd/0.root", inputs / "qcd/copy.root")
    nano.write_events(inputs / "qcd/none.root", {name: qcd.events[name][:0] for name in qcd.events.fields})
    samples = {"higgs": {"role": "signal", "files": ["higgs.root"] * 2}, "qcd": {"role": "background", "files": "qcd"}}
    assert_same_results(run_on_cluster(inputs, samples=samples), fault_free_results)


@pytest.mark.parametrize(
    "corrupt_file",
    [
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-300]), id="truncated"),
        pytest.param(lambda path: path.write_text("<html>Not found</html>"), id="html"),
        corrupt_basket,
    ],
)
def test_bad_file_stops_the_run_unless_skipped(
    inputs, original_inputs, run_on_cluster, fault_free_results, results_without_second_file, corrupt_file
):
    bad_path = (inputs / "qcd/1.root").rename(inputs / "qcd/1<b>.root")
    corrupt_file(bad_path)
    with pytest.raises(UserError, match=r"can't read .*1<b>\.root"):
        run_on_cluster(inputs)

    results = run_on_cluster(inputs, skip_bad_files=True)
    assert_same_results(results, results_without_second_file)
    assert [file.path for file in results.skipped] == [str(bad_path)]
    assert "1&lt;b&gt;.root" in (inputs.parent / "run/report.html").read_text(encoding="utf-8")

    shutil.copy(original_inputs / "qcd/1.root", bad_path)
    assert_same_results(run_on_cluster(inputs, skip_bad_files=True), fault_free_results)


def test_file_is_read_again_only_if_replaced_between_runs(
    inputs, original_inputs, run_on_cluster, fault_free_results, qcd, monkeypatch
):
    write_events(inputs / "qcd/1.root", [GeneratedBatch(qcd.events[400:430], 7000)])
    assert run_on_cluster(inputs).cutflow["qcd"][0].events == 2 * EVENTS_PER_FILE + 30
    shutil.copy(original_inputs / "qcd/1.root", inputs / "qcd/1.root")
    assert_same_results(run_on_cluster(inputs), fault_free_results)

    monkeypatch.delattr("higgsjet.processors.io.metadata._read_header")
    assert run_on_cluster(inputs).cutflow["qcd"][0].events == 3 * EVENTS_PER_FILE


@pytest.mark.parametrize(
    "change_file",
    [corrupt_basket, pytest.param(lambda path: shutil.copy(path.with_name("2.root"), path), id="replace"), Path.unlink],
)
def test_error_names_file_that_changes_after_validation(inputs, run_on_cluster, monkeypatch, change_file):
    require_shared_paths = Executor.require_shared_paths
    change_file_once = cache(lambda: change_file(inputs / "qcd/1.root"))

    def check_workers_and_change_file(*arguments):
        require_shared_paths(*arguments)
        change_file_once()

    monkeypatch.setattr(Executor, "require_shared_paths", check_workers_and_change_file)
    with pytest.raises(UserError, match=r"qcd/1\.root"):
        run_on_cluster(inputs)


def test_full_disk_is_reported_and_leaves_no_partial_file(inputs, run_on_cluster, fault_free_results, client):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, hard_limit))
    try:
        with pytest.raises(UserError, match=r"can't write .*\.parquet: File too large"):
            run_on_cluster(inputs, skip_bad_files=True)
    finally:
        client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert_same_results(run_on_cluster(inputs), fault_free_results)


def add_invalid_particles(events):
    """Return `events` with four more particles each, whose pT is zero or not finite, or whose η is NaN."""
    particles = events.PFCands[:, :4]
    for field, values in ("pt", [np.nan, 0, 900, np.inf]), ("eta", [0, 0, np.nan, 0]):
        particles[field] = ak.from_regular(np.tile(np.float32(values), (len(events), 1)))
    return ak.with_field(events, ak.concatenate([particles, events.PFCands], axis=1), "PFCands")


def build_tiny_jet_events(template_events):
    """Return two events with zero weight: a double-b-tagged jet of two particles, and a jet of one."""
    kinematics = {"pt": [[400, 200], [600]], "eta": [[0, 0.4], [0]], "phi": 0.0, "mass": 0.0}
    fields_by_collection = {
        "PFCands": {"charge": 1, "pdgId": 211} | dict.fromkeys(["d0", "dz", "d0Err", "dzErr"], -1.0),
        "GenPart": {"pdgId": 511, "status": 2, "statusFlags": 0, "genPartIdxMother": -1},
    }
    events = template_events[:2]
    events["genWeight"] = np.zeros(2, np.float32)
    for name, fields in fields_by_collection.items():
        template = template_events[name]
        events[name] = ak.enforce_type(ak.zip(kinematics | fields)[template.fields], template.type.content)
    return events


def test_invalid_particles_and_tiny_jets_do_not_change_significance(inputs, run_on_cluster, fault_free_results, qcd):
    original_events = qcd.events[:EVENTS_PER_FILE]
    events = ak.concatenate([add_invalid_particles(original_events), build_tiny_jet_events(original_events)])
    write_events(inputs / "qcd/0.root", [GeneratedBatch(ak.to_packed(events), 50_000)])
    results = run_on_cluster(inputs)
    row_pairs = zip(results.cutflow["qcd"], fault_free_results.cutflow["qcd"], strict=True)
    assert [row.events - original_row.events for row, original_row in row_pairs] == [2, 2, 1, 1, 0]
    assert results.significance["baseline"].z == pytest.approx(fault_free_results.significance["baseline"].z)


def write_nanoaod_inputs(directory, higgs, qcd):
    """Write a signal with negative weights, a skimmed background, and the background's events as data files."""
    directory.mkdir()
    signal_branches = nano.build_branches(higgs.events[:EVENTS_PER_FILE], "plain")
    signal_branches["genWeight"] = np.where(np.arange(EVENTS_PER_FILE) % 5, 2.0, -2.0)
    nano.write_events(directory / "higgs.root", signal_branches)
    background = nano.build_branches(qcd.events[:300], "plain")
    nano.write_events(directory / "skim.root", background | {"genWeight": np.ones(300)}, sum_of_weights=1000)
    nano.write_events(directory / "all-cut.root", nano.select_rows(background, slice(0)), sum_of_weights=500)
    data_files = [("jets", slice(200), []), ("muons", slice(100, 300), []), ("all", slice(300), ["HLT_B"])]
    for name, rows, missing_triggers in data_files:
        omitted_names = ["genWeight", "GenPart", *missing_triggers]
        nano.write_events(directory / f"{name}.root", nano.select_rows(background, rows), without=omitted_names)


def build_nanoaod_samples(*data_names):
    simulated_samples = {
        "higgs": {"role": "signal", "files": "higgs.root", "cross_section": 0.01},
        "qcd": {"role": "background", "files": ["skim.root", "all-cut.root"], "cross_section": 30},
    }
    return simulated_samples | {name: {"role": "data", "files": f"{name}.root"} for name in data_names}


def test_normalises_negative_weights_skims_and_overlapping_data_sets(higgs, qcd, run_on_cluster, tmp_path):
    input_directory = tmp_path / "files"
    write_nanoaod_inputs(input_directory, higgs, qcd)
    settings = {
        "selection": {"b_tag": nano.TAG},
        "taggers": ["n2", "FatJet_mine"],
        "cuts": {"triggers": ["HLT_A", "HLT_B"]},
    }
    results = run_on_cluster(input_directory, samples=build_nanoaod_samples("jets", "muons"), figures=None, **settings)
    qcd_event_weight = EVENTS_PER_PB * 30 / 1500
    assert results.cutflow["higgs"][0].expected == pytest.approx(359)
    assert results.cutflow["qcd"][0].expected == pytest.approx(300 * qcd_event_weight)
    assert results.taggers["FatJet_mine"].test_events == results.taggers["n2"].test_events
    with uproot.open(tmp_path / "run/histograms.root") as file:
        edges = file["qcd/msd"].axis().edges()
        expected_counts = file["qcd/msd"].values() / qcd_event_weight
        data_counts = file["jets/msd"].values() + file["muons/msd"].values()
    is_unblinded = (edges[1:] <= 110) | (edges[:-1] >= 140)
    assert data_counts[is_unblinded] == pytest.approx(expected_counts[is_unblinded])
    assert data_counts[(edges[:-1] >= 110) & (edges[1:] <= 135)].sum() == 0
    assert expected_counts[~is_unblinded].sum() > 0
    assert results.cutflow["muons"][-1].events < results.cutflow["muons"][-2].events

    results = run_on_cluster(input_directory, samples=build_nanoaod_samples("all"), **settings)
    assert results.notes == ["1 of the 1 files of all lack HLT_B, which is left out of their OR"]
    assert results.notes[0] in (tmp_path / "run/report.html").read_text(encoding="utf-8")

    (input_directory / "all.root").write_text("not a ROOT file")
    with pytest.raises(UserError, match=r"all\.root"):  # a data file is never skipped
        run_on_cluster(input_directory, samples=build_nanoaod_samples("all", "jets"), skip_bad_files=True, **settings)


def test_stages_files_if_workers_cannot_see_output_directory(scheduler, tmp_path, monkeypatch):
    # /proc/self/cwd is a different directory in each process.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "resolve", lambda path: Path("/proc/self/cwd", path.name))
    with Executor(scheduler=scheduler) as executor:
        executor.require_shared_paths(tmp_path)
        assert executor.file_stager


def test_command_runs_on_configured_batch_cluster(inputs, fault_free_results, command, tmp_path, monkeypatch):
    install_mock_slurm(tmp_path, monkeypatch)
    cluster_settings = {"type": "dask_jobqueue.SLURMCluster", "options": SLURM_CLUSTER_OPTIONS, "workers": 1}
    process = command("run", write_config(inputs, cluster=cluster_settings), "--out", tmp_path / "run", timeout=300)
    assert process.returncode == 0, process.stderr
    (job_script,) = tmp_path.glob("*.job")
    assert "#SBATCH" in job_script.read_text()
    assert_same_results(pipeline.read_results(tmp_path / "run"), fault_free_results)
