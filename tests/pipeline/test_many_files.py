"""What the calling process does for each file and each candidate, by counting and not by timing."""

import asyncio
import pickle
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from dask_helpers import THREAD_CLUSTER_OPTIONS
from distributed import LocalCluster
from many_files import FileFactory, write_config

from higgsjet import pipeline
from higgsjet.pipeline import event_set, file_index
from higgsjet.pipeline.finished_run import open_finished_run
from higgsjet.processors.execution import executor, monitor, submission
from higgsjet.processors.histograms import SELECTION_REGION
from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.io.modification_stamps import request_url_stamps

FILE_COUNT = 40


@pytest.fixture(scope="module")
def local_run(tmp_path_factory):
    """The directory with `config.yaml`, and with its run in one process as `local`."""
    directory = tmp_path_factory.mktemp("many-files")
    write_config(directory / "config.yaml", FileFactory(directory, 100, False, False), FILE_COUNT, None, False)
    pipeline.run(directory / "config.yaml", directory / "local", workers=1, until="histogram")
    return directory


def count_calls(monkeypatch, owner, name, calls, is_counted=lambda *_: True):
    """Count the calls of an attribute of `owner` by this thread in `calls[name]`. Workers have other threads."""
    function = getattr(owner, name)
    thread = threading.current_thread()

    def count_and_call(*arguments, **keywords):
        calls[name] += threading.current_thread() is thread and is_counted(*arguments)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, count_and_call)


@pytest.mark.slow
@pytest.mark.parametrize("has_shared_disk", [True, False])
def test_calling_process_reads_no_shard_and_sends_fewer_tasks_than_files(has_shared_disk, local_run, monkeypatch):
    monkeypatch.setenv(executor.SHARED_DISK_ENV_VAR, str(int(has_shared_disk)))
    monkeypatch.setattr(event_set, "SECONDS_PER_SHARD", 1)  # as if there were many more
    monkeypatch.setattr(monitor, "POLL_SECONDS", 0.05)
    calls = Counter()
    for name in "ParquetFile", "read_schema", "read_metadata":
        count_calls(monkeypatch, pq, name, calls)
    count_calls(monkeypatch, file_index, "compute_checksum", calls, lambda path: Path(path).suffix == ".parquet")
    tasks = Counter()
    count_calls(monkeypatch, submission, "submit_guarded_task", tasks)
    output_directory = local_run / f"shared-{has_shared_disk}"
    with LocalCluster(n_workers=1, threads_per_worker=1, **THREAD_CLUSTER_OPTIONS) as cluster:
        pipeline.run(local_run / "config.yaml", output_directory, scheduler=cluster, until="histogram")
    assert calls.total() == 0
    assert 0 < tasks.total() < FILE_COUNT
    assert pipeline.read_yields(output_directory) == pipeline.read_yields(local_run / "local")
    assert len(list(output_directory.glob("repeats/muon/*.parquet"))) == FILE_COUNT // 10
    assert len(list(output_directory.glob("manifests/inputs/*"))) == 1


@pytest.mark.slow
def test_subsample_of_candidates_is_bounded_and_keeps_the_yields(local_run):
    with open_finished_run(local_run / "local", 1, None) as run:
        events = run.load_events()
        all_rows = events.read_simulated_candidates([SELECTION_REGION])
        counts = np.bincount(all_rows.sample_indices, all_rows.weights != 0)
        max_rows = int(2 * counts.min() + (counts.max() - counts.min()) / 4)
        rows = events.read_simulated_candidates([SELECTION_REGION], max_rows=max_rows)
    assert np.count_nonzero(rows.weights) == pytest.approx(max_rows, abs=4 * np.sqrt(max_rows))
    np.testing.assert_array_equal(rows.weights[rows.is_signal], all_rows.weights[all_rows.is_signal])
    background_weights = rows.weights[~rows.is_signal]
    assert len(background_weights) < 0.6 * np.count_nonzero(~all_rows.is_signal)
    error = np.sqrt(np.sum(background_weights**2))
    assert background_weights.sum() == pytest.approx(all_rows.weights[~all_rows.is_signal].sum(), abs=3 * error)
    np.testing.assert_array_equal(rows["pt"], all_rows["pt"][rows.shard_row_mask[all_rows.shard_row_mask]])


def test_unpickled_files_share_their_branch_names():
    file = InputFile("a.root", "", 0, 1, frozenset({"run", "event"}), is_full_event=False, generated=False)
    assert pickle.loads(pickle.dumps(file)).branches is file.branches


def test_stamps_of_urls_are_requested_concurrently():
    request_count = 20

    async def request_stamps():
        barrier = asyncio.Barrier(request_count)

        async def answer_request(request):
            await asyncio.wait_for(barrier.wait(), 20)
            return web.Response(headers={"ETag": request.path, "Content-Length": "7"})

        async with RawTestServer(answer_request, host="127.0.0.1") as server:
            urls = [str(server.make_url(f"/{index}.root")) for index in range(request_count)]
            return await asyncio.to_thread(request_url_stamps, urls)

    assert list(asyncio.run(request_stamps()).values()) == [f"/{index}.root 7" for index in range(request_count)]
