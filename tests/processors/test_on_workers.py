"""The processors on a local Dask cluster. The tests are in one file so that they share one cluster."""

import os

import awkward as ak
import psutil
import pyarrow.parquet as pq
import pytest
import uproot
from numpy.testing import assert_allclose
from single_sample import process_file, sum_cutflows

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io import metadata


def test_totals_and_tensors_do_not_depend_on_chunks_or_workers(higgs, higgs_file, cluster, tmp_path):
    expected = process_file(higgs_file, tmp_path / "one")
    actual = process_file(higgs_file, tmp_path / "many", chunk_size=137, cluster=cluster)
    for name, histogram in expected.histograms.items():
        assert_allclose(actual.histograms[name].values(flow=True), histogram.values(flow=True), rtol=1e-12)
        assert_allclose(actual.histograms[name].variances(flow=True), histogram.variances(flow=True), rtol=1e-12)
    columns = ["identity", "msd", "jet_image", "event_image"]
    assert ak.array_equal(actual.reader.read_block(0, columns), expected.reader.read_block(0, columns))
    expected_cutflow = sum_cutflows(expected.reader.shards)
    assert_allclose(sum_cutflows(actual.reader.shards), expected_cutflow, rtol=1e-12)
    assert expected.histograms["all events"].sum().value == pytest.approx(ak.sum(higgs.events.genWeight), rel=1e-5)
    assert expected_cutflow[-1, 1] == pytest.approx(expected.histograms["msd"].sum(flow=True).value)


def test_local_cluster_listens_on_loopback_only(cluster):
    assert list(cluster.map(abs, [(-number,) for number in range(40)])) == list(range(40))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    connections = [connection for process in processes for connection in process.net_connections()]
    addresses = {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}
    assert addresses == {"127.0.0.1"}


def test_existing_scheduler_gives_the_same_jet_table(cluster, small_file, tmp_path):
    pipeline.jets([small_file], tmp_path / "expected.parquet")
    pipeline.jets([small_file], tmp_path / "actual.parquet", scheduler=cluster.client.scheduler.address)
    assert pq.read_table(tmp_path / "actual.parquet").equals(pq.read_table(tmp_path / "expected.parquet"))


@pytest.mark.parametrize("on_workers", [False, True])
def test_corrupt_basket_gives_an_error_that_names_the_file(small_file, tmp_path, cluster, on_workers):
    with uproot.open(small_file) as file:
        basket_offset = int(file["Events/PFCands_pt"].member("fBasketSeek")[0])
    with small_file.open("r+b") as file:
        file.seek(basket_offset + 60)
        file.write(bytes(400))
    with pytest.raises(UserError, match=r"small\.root"):
        process_file(small_file, tmp_path, cluster=cluster if on_workers else None)


def test_workers_read_the_metadata_if_it_would_be_slow_locally(higgs_file, qcd_file, small_file, cluster, monkeypatch):
    expected = metadata.check_files([higgs_file, qcd_file, small_file])
    locally_read_paths = []
    read_header = metadata._read_header

    def record_and_read_header(path, *arguments):
        locally_read_paths.append(path)
        return read_header(path, *arguments)

    monkeypatch.setattr(Executor, "should_distribute_part", lambda *_: True)
    monkeypatch.setattr(metadata, "_read_header", record_and_read_header)
    monkeypatch.chdir(small_file.parent)
    assert metadata.check_files([higgs_file, qcd_file, small_file.name], cluster) == expected
    assert locally_read_paths == [str(higgs_file)]
    with pytest.raises(UserError, match=r"can't read missing\.root: No such file"):
        metadata.check_files([higgs_file, "missing.root"], cluster)


def test_local_workers_do_not_trim_freed_memory(cluster):
    # With Dask's default threshold, a chunk takes a fifth longer on a worker.
    assert set(cluster.client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values()) == {None}
