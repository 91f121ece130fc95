"""The `cms` preset on a real Slurm, with files from a real XRootD server. `.ci/batch-system` provides both."""

import json
import os
import shlex
import socket
import stat
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cms_toy
import pytest
from dask_helpers import wait_until

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.processors.io.file_lists import expand_file_names

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("SLURM_CONF_OF_TEST" not in os.environ, reason="it runs under .ci/batch-system"),
    pytest.mark.filterwarnings("ignore:Branch .* already exists"),
]
SERVER_PORT = 1094
SERVER_URL = f"root://127.0.0.1:{SERVER_PORT}/"
OUTAGE_SECONDS = 2
STALLING_COLUMN = """
import os
import time
import stalled_jobs  # a module in this file's directory

def stall_job(events, jet):
    if os.environ.get("SLURM_JOB_ID") in stalled_jobs.JOB_IDS and events.run[0] > 100:
        time.sleep(600)  # in the second era, until the job reaches its time limit
    return jet.pt
"""


class XRootDServer:
    """A server of `data_directory`. XRootD listens on every interface, so only the loopback one may exist."""

    def __init__(self, data_directory, state_directory):
        interfaces = [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6tnl"))]
        assert interfaces == ["lo"]
        state_directory.chmod(0o777)
        config_path = state_directory / "config"
        config_path.write_text(
            f"all.export /\noss.localroot {data_directory}\n"
            f"all.adminpath {state_directory}\nall.pidpath {state_directory}\n"
        )
        program = Path(os.environ["HIGGSJET_XROOTD"], "xrootd")
        self.command_line = [program, "-R", "nobody", "-I", "v4", "-c", config_path, "-l", state_directory / "log"]
        self.process = None

    @staticmethod
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", SERVER_PORT)) == 0

    def start_process(self):
        self.process = subprocess.Popen(self.command_line)
        wait_until(self.is_listening)

    def kill_process(self):
        self.process.kill()
        self.process.wait()


class RemoteStorage(NamedTuple):
    directory: Path
    samples: dict
    server: XRootDServer


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    for parent in directory, *directory.parents:  # the server runs as the user `nobody`
        mode = parent.stat().st_mode
        if not mode & stat.S_IXOTH:
            parent.chmod(mode | stat.S_IROTH | stat.S_IXOTH)
    samples = cms_toy.write_samples(directory, ["2017", "2018"], 20_000)
    for name, sample in samples.items():
        path = directory / "store" / name / "0000" / "part.root"
        path.parent.mkdir(parents=True)
        Path(sample["files"]).rename(path)
    server = XRootDServer(directory, tmp_path_factory.mktemp("xrootd"))
    server.start_process()
    yield RemoteStorage(directory, samples, server)
    server.kill_process()


def list_remote_files(*names):
    return list(expand_file_names([f"{SERVER_URL}/store/{name}" for name in names]))


def test_expands_remote_directories_and_patterns(storage):
    expected = [f"{SERVER_URL}/store/qcd-{era}/0000/part.root" for era in (2017, 2018)]
    assert list_remote_files("qcd-2017", "qcd-2018/") == expected
    assert list_remote_files("qcd-*/*/*.root") == expected
    assert list_remote_files("qcd-201[78]/**/*.root") == expected
    with pytest.raises(UserError, match="gives no files"):
        list_remote_files("*.root")


def write_user_files(directory):
    """Write the Python files, the correction and the certified list that workers must be sent."""
    directory.mkdir()
    (directory / "columns.py").write_text(STALLING_COLUMN)
    (directory / "stalled_jobs.py").write_text("JOB_IDS = ('1', '2')\n")
    correction = {
        "name": "sf",
        "version": 1,
        "inputs": [{"name": "JetPt", "type": "real"}],
        "output": {"name": "weight", "type": "real"},
        "data": {
            "nodetype": "binning",
            "input": "JetPt",
            "edges": [0.0, 600.0, 1e4],
            "content": [0.9, 1.1],
            "flow": "clamp",
        },
    }
    (directory / "sf.json").write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    (directory / "golden.json").write_text(json.dumps({str(run): [[1, 9]] for run in range(1, 200)}))


def build_config(samples, storage_root, user_directory, **settings):
    """Return a config whose samples are under `storage_root`, named alternately by a directory and by a pattern."""
    relocated_samples = {}
    for index, (name, sample) in enumerate(samples.items()):
        pattern = "/*/*.root" if index % 2 else ""
        relocated_samples[name] = sample | {"files": f"{storage_root}/store/{name}{pattern}"}
    return cms_toy.make_search_config(
        relocated_samples,
        python=str(user_directory / "columns.py"),
        histograms={"stall_job": {"column": "stall_job", "bins": 5, "range": [400, 900]}},
        corrections={"weights": {"sf": {"file": str(user_directory / "sf.json"), "name": "sf"}}},
        collisions={"unblind": True, "certified": str(user_directory / "golden.json")},
        chunk_size=7000,
        **settings,
    )


def build_cluster_settings(hidden_directories, log_directory):
    """Return the settings of two one-minute jobs, in which `hidden_directories` are empty."""
    mount_commands = [f"mount -t tmpfs none {directory}" for directory in hidden_directories]
    script = " && ".join([*mount_commands, f'exec {sys.executable} "$@"'])
    options = {
        "cores": 1,
        "memory": "4GB",
        "walltime": "00:01:00",
        "log_directory": str(log_directory),
        "python": f"unshare --mount sh -c {shlex.quote(script)} _",
        "interface": "lo",
        "nanny": False,
    }
    return {"type": "dask_jobqueue.SLURMCluster", "workers": 2, "wait": 120, "options": options}


@contextmanager
def restart_after_first_shard(server, output_directory):
    """Restart `server` from another thread once the block's run has written a shard."""
    block_ended = threading.Event()

    def restart_server():
        while not any(output_directory.glob("tensors/*/*/*.parquet")) and not block_ended.wait(0.2):
            pass
        server.kill_process()
        time.sleep(OUTAGE_SECONDS)
        server.start_process()

    thread = threading.Thread(target=restart_server)
    thread.start()
    try:
        yield
    finally:
        block_ended.set()
        thread.join()


def test_run_survives_job_timeouts_and_server_restart_without_shared_disk(storage, tmp_path):
    user_directory = tmp_path / "user"
    remote_output = user_directory / "run"
    write_user_files(user_directory)
    cluster_settings = build_cluster_settings([user_directory, storage.directory], tmp_path / "logs")
    with restart_after_first_shard(storage.server, remote_output):
        remote_config = build_config(storage.samples, SERVER_URL, user_directory, cluster=cluster_settings)
        remote_results = pipeline.run(remote_config, remote_output, until="fit")

    # Both jobs timed out and were replaced. On a busy machine, their replacements time out too.
    job_records = Path(os.environ["SLURM_CONF"]).with_name("jobs.txt").read_text().splitlines()
    assert {"JobId=1", "JobId=2"} <= {record.split()[0] for record in job_records if "JobState=TIMEOUT" in record}
    assert sum("Registered to" in path.read_text() for path in tmp_path.glob("logs/*.err")) >= 4

    local_config = build_config(storage.samples, storage.directory, user_directory)
    assert remote_results == pipeline.run(local_config, tmp_path / "local", workers=1, until="fit")
    assert pipeline.read_yields(remote_output) == pipeline.read_yields(tmp_path / "local")
    assert remote_results.search.measurement.mu
