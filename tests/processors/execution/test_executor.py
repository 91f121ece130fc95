"""The executor on clusters that start empty, shrink, grow or disappear."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import dask.config
import pytest
from dask_helpers import LOOPBACK_ARGUMENTS, THREAD_CLUSTER_OPTIONS, wait_until
from distributed import LocalCluster

import higgsjet
from higgsjet.errors import UserError
from higgsjet.processors.execution import connection, monitor, submission
from higgsjet.processors.execution import executor as executor_module
from higgsjet.processors.execution.executor import TIMEOUT_ENV_VAR, Executor
from higgsjet.processors.execution.settings import ClusterSettings
from higgsjet.processors.execution.worker_checks import WORKER_CODE

TASK_COUNT = 12


@pytest.fixture(autouse=True)
def fast_polling(monkeypatch):
    monkeypatch.setattr(monitor, "POLL_SECONDS", 0.05)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "300ms"}):
        yield


@pytest.fixture
def empty_cluster():
    with LocalCluster(n_workers=0, threads_per_worker=1, **THREAD_CLUSTER_OPTIONS) as cluster:
        yield cluster


@pytest.fixture
def one_worker_executor(empty_cluster):
    empty_cluster.scale(1)
    with Executor(scheduler=empty_cluster.scheduler_address) as executor:
        yield executor


@pytest.fixture
def start_dask_process(tmp_path):
    """Return a function that starts the command `dask`. Its processes are killed after the test."""
    processes = []

    def start_process(*arguments, cwd=tmp_path, **environment):
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK_ARGUMENTS],
            cwd=cwd,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


def run_tasks(executor):
    """Run more tasks than one worker may have pending, and check their results."""
    actual = executor.map(abs, [(-number,) for number in range(TASK_COUNT)])
    assert list(actual) == list(range(TASK_COUNT))


def remove_workers(cluster):
    cluster.scale(0)
    wait_until(lambda: not cluster.scheduler.workers)


def test_uses_scheduler_that_adapts_from_zero_workers(empty_cluster):
    empty_cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=10)
    with Executor(scheduler=empty_cluster.scheduler_address) as executor:
        run_tasks(executor)
        wait_until(lambda: not empty_cluster.scheduler.workers)
        executor.require_shared_paths()
        run_tasks(executor)


@pytest.mark.slow
def test_configured_adaptive_cluster_releases_idle_workers(monkeypatch):
    monkeypatch.setattr(executor_module, "IDLE_TIMEOUT_SECONDS", 1)
    settings = ClusterSettings(
        type="distributed.LocalCluster", options=THREAD_CLUSTER_OPTIONS, workers=2, adaptive=True
    )
    with Executor(settings=settings) as executor:
        run_tasks(executor)
        wait_until(lambda: not executor.client.nthreads())
        run_tasks(executor)


@pytest.mark.parametrize(("name", "message"), [("os.getpid", "not a Dask cluster class"), ("no.Such", "can't import")])
def test_rejects_cluster_type_that_is_no_cluster_class(name, message):
    with Executor(settings=ClusterSettings(type=name)) as executor, pytest.raises(UserError, match=message):
        executor.client.nthreads()


def test_monitoring_ends_without_exhausting_the_iterator(one_worker_executor):
    results = one_worker_executor.map(abs, [(-1,), (-2,)])
    assert next(results) == 1
    assert one_worker_executor._monitor._waiter_count == 1
    assert next(results) == 2
    assert one_worker_executor._monitor._waiter_count == 0


def test_abandoned_iterator_releases_its_tasks(one_worker_executor, empty_cluster):
    results = one_worker_executor.map(abs, [(-1,)] * TASK_COUNT)
    assert next(results) == 1
    assert empty_cluster.scheduler.tasks
    del results
    assert one_worker_executor._monitor._waiter_count == 0
    wait_until(lambda: not empty_cluster.scheduler.tasks)
    run_tasks(one_worker_executor)


@pytest.mark.parametrize("size", [10, 2 * submission.MAX_INLINE_FUNCTION_BYTES])
def test_worker_unpickles_function_once_for_each_map(one_worker_executor, size):
    def count_calls(payload, calls):
        calls.append(len(payload))
        return list(calls)

    function = partial(count_calls, bytes(size), [])
    for _ in range(2):
        assert sorted(one_worker_executor.map(function, [(), ()])) == [[size], [size, size]]


@pytest.mark.parametrize(
    ("timeout", "message"), [("1", f"no worker for 1 s.*{TIMEOUT_ENV_VAR}"), ("an hour", "number of seconds")]
)
def test_fails_if_no_worker_connects(empty_cluster, monkeypatch, timeout, message):
    monkeypatch.setenv(TIMEOUT_ENV_VAR, timeout)
    with pytest.raises(UserError, match=message), Executor(scheduler=empty_cluster.scheduler_address) as executor:
        run_tasks(executor)


@pytest.mark.slow
def test_fails_if_last_worker_leaves(empty_cluster, monkeypatch):
    monkeypatch.setenv(TIMEOUT_ENV_VAR, "2")
    empty_cluster.scale(1)
    with Executor(scheduler=empty_cluster.scheduler_address) as executor:
        run_tasks(executor)
        remove_workers(empty_cluster)
        with pytest.raises(UserError, match="no worker for 2 s"):
            run_tasks(executor)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_fails_if_scheduler_dies_or_hangs(start_dask_process, monkeypatch, capfd, signal_number):
    monkeypatch.setenv(TIMEOUT_ENV_VAR, "3")
    monkeypatch.setattr(monitor.ClusterMonitor, "wait_for_worker", lambda _: None)
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 60)
    with socket.create_server(("127.0.0.1", 0)) as unused_socket:
        port = unused_socket.getsockname()[1]
    scheduler = start_dask_process("scheduler", "--port", port)
    with pytest.raises(UserError, match="no longer answers"), Executor(scheduler=f"tcp://127.0.0.1:{port}") as executor:
        assert executor.thread_count == 1
        threading.Timer(0.3, scheduler.send_signal, [signal_number]).start()
        start_time = time.monotonic()
        run_tasks(executor)
    assert time.monotonic() - start_time < 20
    assert capfd.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_other_code", "message"), [(False, "can't see input.root"), (True, "doesn't have this version")]
)
def test_unsuitable_worker_that_joins_later_runs_no_task(
    one_worker_executor, empty_cluster, start_dask_process, tmp_path, monkeypatch, has_other_code, message
):
    monkeypatch.chdir(tmp_path)
    Path("input.root").touch()
    worker_directory = tmp_path / "worker"
    library_directory = tmp_path / "library"
    worker_directory.mkdir()
    library_directory.mkdir()
    (library_directory / "higgsjet.py").touch()
    one_worker_executor.require_shared_paths(tmp_path, ["input.root"])
    remove_workers(empty_cluster)

    environment = {"PYTHONPATH": str(library_directory)} if has_other_code else {}
    start_dask_process("worker", empty_cluster.scheduler_address, "--no-nanny", cwd=worker_directory, **environment)
    with pytest.raises(UserError, match=f"worker tcp.* {message}"):
        list(one_worker_executor.map(Path.touch, [(tmp_path / "done",)] * 3))
    assert not (tmp_path / "done").exists()


def test_worker_is_accepted_once_its_missing_input_exists(one_worker_executor, tmp_path):
    path = tmp_path / "input.root"
    with pytest.raises(UserError, match=r"can't see .*input\.root"):
        one_worker_executor.require_shared_paths(inputs=[str(path)])
    path.touch()
    one_worker_executor.require_shared_paths(inputs=[str(path)])
    run_tasks(one_worker_executor)


def test_worker_version_covers_all_code_but_the_report():
    package_root = Path(higgsjet.__file__).parent
    all_paths = {*package_root.glob("*.py"), *package_root.glob("*/**/*.py")}
    covered_paths = {path for pattern in WORKER_CODE for path in package_root.glob(pattern)}
    assert {path.relative_to(package_root).parts[0] for path in all_paths - covered_paths} == {"report"}


@pytest.mark.slow
def test_fails_if_task_kills_its_workers():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Executor(workers=2) as executor,
        pytest.raises(UserError, match="died on the same task"),
    ):
        list(executor.map(signal.raise_signal, [(signal.SIGKILL,)]))
