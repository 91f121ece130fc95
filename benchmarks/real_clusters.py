"""Run the `cms` preset on toy NanoAOD on a real cluster, and compare all its numbers with a local run's.

.ci/htcondor python benchmarks/real_clusters.py DIRECTORY htcondor coffea-casa
python benchmarks/real_clusters.py DIRECTORY gateway        # needs dask-gateway and dask-gateway-server[local]

On HTCondor the workers can't see the output directory. Once a shard has arrived, one job is removed and the other is
held, so the run only ends if they are replaced. `coffea-casa` also names each worker htcondor--JOB--.
"""

import argparse
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask.config

from higgsjet import pipeline
from higgsjet.config import load_config, to_yaml

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import cms_toy
from dask_helpers import LOOPBACK_ARGUMENTS, wait_until

WORKER_COUNT = 2
GATEWAY_CONFIG = """
c.DaskGateway.address = "127.0.0.1:{api_port}"
c.Proxy.address = "127.0.0.1:{port}"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.LocalBackend.clusters_directory = "{directory}"
c.LocalBackend.inherited_environment = ["PATH", "PYTHONPATH", "HOME"]
c.ClusterConfig.scheduler_cmd = ["dask", "scheduler"]  # the defaults are no longer among the programs of Dask
c.ClusterConfig.worker_cmd = ["dask", "worker"]
c.LocalBackend.cluster_start_timeout = 300
c.LocalBackend.worker_start_timeout = 300
"""


def list_condor_jobs(program, *arguments):
    """Return the IDs of the jobs that `condor_q` or `condor_history` lists."""
    command_line = [program, *arguments, "-af:j", "Owner"]
    output = subprocess.run(command_line, capture_output=True, text=True, check=True).stdout
    return [line.split()[0] for line in output.splitlines()]


@contextmanager
def end_jobs_after_first_shard(output_directory):
    """Remove one job and hold the other from another thread, once the block's run has written a shard."""
    block_ended = threading.Event()

    def end_jobs():
        while not any(output_directory.glob("tensors/*/*/*.parquet")):
            if block_ended.wait(0.1):
                return
        for program, job_id in zip(("condor_rm", "condor_hold"), list_condor_jobs("condor_q"), strict=True):
            subprocess.run([program, job_id], check=True)

    thread = threading.Thread(target=end_jobs)
    thread.start()
    try:
        yield
    finally:
        block_ended.set()
        thread.join()


@contextmanager
def use_htcondor(output_directory, has_casa_names):
    """Yield the config's `cluster` section, and check afterwards that each job was replaced."""
    output_directory.mkdir()
    script = f'mount -t tmpfs none {output_directory} && exec {sys.executable} "$@"'
    arguments = ["--name", "htcondor--$(ClusterId).$(ProcId)--"] if has_casa_names else []
    log_directory = output_directory.with_name(f"{output_directory.name}-logs")
    options = {
        "cores": 1,
        "memory": "4GB",
        "disk": "1GB",
        "nanny": False,
        "python": f"unshare --map-root-user --mount sh -c {shlex.quote(script)} _",
        "log_directory": str(log_directory),
        "job_extra_directives": {"getenv": True, "transfer_executable": False},
        "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False},
        "worker_extra_args": [*LOOPBACK_ARGUMENTS, *arguments],
    }
    with end_jobs_after_first_shard(output_directory):
        yield {"type": "dask_jobqueue.HTCondorCluster", "workers": WORKER_COUNT, "wait": 600, "options": options}
    worker_count = sum("Registered to" in path.read_text() for path in log_directory.glob("*.err"))
    assert worker_count == 2 * WORKER_COUNT, f"{worker_count} workers connected"
    wait_until(lambda: not list_condor_jobs("condor_q"))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening_socket:
        return listening_socket.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def use_gateway(output_directory):
    """Start a dask-gateway server, and yield the config's `cluster` section."""
    from dask_gateway import Gateway

    directory = output_directory.with_name("gateway-server")
    directory.mkdir()
    port = find_free_port()
    config_path = directory / "config.py"
    config_path.write_text(GATEWAY_CONFIG.format(api_port=find_free_port(), port=port, directory=directory))
    options = {"address": f"http://127.0.0.1:{port}"}
    command_line = [sys.executable, "-m", "dask_gateway_server", "-f", config_path]
    with (
        (directory / "log").open("w") as log_file,
        subprocess.Popen(command_line, stdout=log_file, stderr=log_file) as server,
        dask.config.set({"gateway.http-client.proxy": False}),
    ):
        try:
            wait_until(lambda: is_listening(port), 120)
            time.sleep(3)  # the proxy listens before it has its routes
            yield {"type": "dask_gateway.GatewayCluster", "workers": WORKER_COUNT, "wait": 600, "options": options}
            with Gateway(**options) as gateway:
                assert not gateway.list_clusters(), "the run left its cluster running"
        finally:
            server.terminate()


CLUSTERS = {
    "htcondor": lambda output_directory: use_htcondor(output_directory, has_casa_names=False),
    "coffea-casa": lambda output_directory: use_htcondor(output_directory, has_casa_names=True),
    "gateway": use_gateway,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the files and the runs. The local run in it is reused")
    parser.add_argument("clusters", nargs="+", choices=CLUSTERS)
    args = parser.parse_args()
    directory = args.directory.absolute()
    directory.mkdir(exist_ok=True)
    config_path = directory / "cms.yaml"
    if not config_path.exists():
        samples = cms_toy.write_samples(directory, ["2018"], 20_000)
        config_path.write_text(to_yaml(cms_toy.make_search_config(samples, chunk_size=7000)))
    expected_results = pipeline.run(config_path, directory / "local", workers=1, until="fit")
    for name in args.clusters:
        with CLUSTERS[name](directory / name) as cluster_settings:
            results = pipeline.run(load_config(config_path, cluster=cluster_settings), directory / name, until="fit")
        assert results == expected_results
        assert pipeline.read_yields(directory / name) == pipeline.read_yields(directory / "local")
        print(f"{name}: the results and the yields equal the local run's", flush=True)


if __name__ == "__main__":
    main()
