"""File staging, forced by `HIGGSJET_SHARED_DISK=0` on workers that are threads of the test's process."""

from pathlib import Path

import pytest
import toy
from dask_helpers import THREAD_CLUSTER_OPTIONS
from distributed import LocalCluster

from higgsjet import pipeline
from higgsjet.processors.execution import file_transfer
from higgsjet.processors.execution.executor import SHARED_DISK_ENV_VAR, Executor


@pytest.fixture
def scheduler_address(monkeypatch):
    monkeypatch.setenv(SHARED_DISK_ENV_VAR, "0")
    with LocalCluster(n_workers=1, threads_per_worker=1, **THREAD_CLUSTER_OPTIONS) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize(("max_bytes", "is_staged"), [(100, True), (1, False)])
def test_task_gets_copies_of_its_files_unless_too_large(scheduler_address, tmp_path, monkeypatch, max_bytes, is_staged):
    def concatenate_files(first_path, second_path, output_path):
        output_path.write_text(first_path.read_text() + second_path.read_text())
        return output_path, first_path.parent.name

    monkeypatch.setattr(file_transfer, "MAX_TASK_FILE_BYTES", max_bytes)
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    paths = (output_directory / "shard", tmp_path / "network", output_directory / "scores")
    paths[0].write_text("ab")
    paths[1].write_text("cd")
    with Executor(scheduler=scheduler_address) as executor:
        executor.register_input_files([paths[1]])
        executor.require_shared_paths(output_directory)
        ((result_path, task_directory_name),) = executor.map(concatenate_files, [paths])
    assert (task_directory_name != output_directory.name) == is_staged
    assert result_path == paths[2]
    assert paths[2].read_text() == "abcd"


def test_file_that_a_task_overwrites_is_sent_back(scheduler_address, tmp_path):
    path = tmp_path / "shard"
    path.write_text("old")
    with Executor(scheduler=scheduler_address) as executor:
        executor.require_shared_paths(tmp_path)
        list(executor.map(Path.write_text, [(path, "new")]))
    assert path.read_text() == "new"


@pytest.mark.slow
def test_staged_run_equals_local_run(scheduler_address, toys):
    config = toy.make_config(chunk_size=1000)
    pipeline.run(config, "staged", scheduler=scheduler_address, until="histogram")
    pipeline.run(config, "local", workers=1, until="histogram")
    assert pipeline.read_yields("staged") == pipeline.read_yields("local")
