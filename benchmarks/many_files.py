"""Measure the calling process's CPU time for each file, and its peak memory, on many tiny NanoAOD files.

python benchmarks/many_files.py DIRECTORY [--files N] [--events N] [--workers N] [--remote] [--preset] [--wide]

The scheduler, the workers and the HTTP server of `--remote` are separate processes on the loopback interface. The
workers are forked after one has imported and compiled everything, so that 50 of them fit into a few GB. Linux only.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from uuid import UUID

import awkward as ak
import dask.config
import numpy as np
import psutil
import uproot
import yaml
from aiohttp import web
from distributed import Client, Scheduler, Worker

from higgsjet import pipeline
from higgsjet.config import load_config, to_yaml
from higgsjet.processors.io.modification_stamps import request_url_stamps

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import cms_toy

LOOPBACK = "127.0.0.1"
FILE_SHARES = {"qcd": 0.5, "jetht": 0.3, "muon": 0.1, "ggf": 0.1}
"""The fraction of the files in each sample. Each file of `muon` repeats the events of one of `jetht`."""
PLACEHOLDER_LUMINOSITY_BLOCK = 0x7A5B3C1D
UNUSED_BRANCH_COUNT = 1500
METADATA_LATENCY_SECONDS = 0.05
"""The time after which the server answers a request for a file's size and date."""
STAMPED_URL_COUNT = 20_000
SMALL_ANALYSIS_BRANCHES = ("run", "luminosityBlock", "event", "genWeight", "FatJet")
SMALL_ANALYSIS = {
    "eras": {"2018": {"luminosity": 59.8}},
    "processes": {
        "ggf": {"role": "signal"},
        "qcd": {"role": "background"},
        "jetht": {"role": "data"},
        "muon": {"role": "data"},
    },
    "selection": {"jets": {"min_pt": 400}, "b_tag": None, "particles": False, "max_n2": None},
    "decorrelated": {"n2_ddt": {"column": "n2", "efficiency": 0.26}},
    "regions": {
        "signal": {"data": "jetht", "windows": {"n2_ddt": [None, 0]}},
        "top": {"role": "control", "data": "muon"},
    },
    "histograms": {"msd": {"column": "msd", "bins": 23, "range": [40, 201]}},
    "systematics": {"jes": {"jet_energy": 0.02}},
    "taggers": [],
    "figures": [],
}
"""An analysis of the large jet alone, which takes the workers less time for each file than the `cms` preset."""


class FileFactory:
    """The content of any number of files, which differ from a template in their UUID and their luminosity block."""

    def __init__(self, directory, event_count, uses_preset, is_wide):
        self.templates = {}
        for sample in FILE_SHARES:
            branches = cms_toy.make_events("jetht" if sample == "muon" else sample, event_count, seed=1)
            branches["luminosityBlock"] = np.full(event_count, PLACEHOLDER_LUMINOSITY_BLOCK, np.uint32)
            if not uses_preset:
                branches = {name: branches[name] for name in SMALL_ANALYSIS_BRANCHES}
            if is_wide:
                branches |= {f"HLT_Other{index}": np.zeros(event_count, bool) for index in range(UNUSED_BRANCH_COUNT)}
            if sample in ("jetht", "muon"):
                branches = {name: array for name, array in branches.items() if not name.lower().startswith("gen")}
            arrays = {name: ak.to_packed(ak.Array(array)) for name, array in branches.items()}
            path = directory / "template.root"
            with uproot.recreate(path, compression=None) as file:
                file.mktree("Events", {name: array.type.content for name, array in arrays.items()}).extend(arrays)
            with uproot.open(path) as file:
                self.templates[sample] = path.read_bytes(), file.file.fUUID

    def build_content(self, sample, index):
        template, uuid = self.templates[sample]
        content = template.replace(uuid, UUID(int=list(FILE_SHARES).index(sample) << 32 | index).bytes)
        return content.replace(PLACEHOLDER_LUMINOSITY_BLOCK.to_bytes(4), (index + 1).to_bytes(4))


def serve_files(factory, listening_socket):
    async def handle_request(request):
        sample = request.match_info["sample"]
        size = len(factory.templates[sample][0])
        if request.method == "HEAD":
            await asyncio.sleep(METADATA_LATENCY_SECONDS)
            return web.Response(headers={"ETag": '"1"', "Content-Length": str(size), "Accept-Ranges": "bytes"})
        start, stop, _ = request.http_range.indices(size)
        content = factory.build_content(sample, int(request.match_info["index"]))
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
        return web.Response(body=content[start:stop], status=206, headers=headers)

    application = web.Application()
    application.router.add_get("/{sample}/{index}.root", handle_request)
    web.run_app(application, sock=listening_socket, print=None, access_log=None)


def run_dask_node(node_class, **options):
    async def run_node():
        async with node_class(host=LOOPBACK, dashboard=False, dashboard_address=f"{LOOPBACK}:0", **options) as node:
            await node.finished()

    logging.disable(logging.WARNING)
    asyncio.run(run_node())


def write_config(path, factory, file_count, base_url, uses_preset):
    """Write a config with a list of files for each sample. Without a `base_url`, write the files too."""
    samples = {}
    for sample, share in FILE_SHARES.items():
        names = [f"{base_url or path.parent}/{sample}/{index}.root" for index in range(round(share * file_count))]
        if not base_url:
            (path.parent / sample).mkdir(exist_ok=True)
            for index, name in enumerate(names):
                Path(name).write_bytes(factory.build_content(sample, index))
        list_path = path.with_name(f"{path.stem}-{sample}.txt")
        list_path.write_text("\n".join(names))
        samples[sample] = {"process": sample, "era": "2018", "files": str(list_path)}
        if sample not in ("jetht", "muon"):
            samples[sample]["cross_section"] = 1
    if uses_preset:
        path.write_text(to_yaml(cms_toy.make_preset_config("cms", samples)))
    else:
        path.write_text(yaml.safe_dump(SMALL_ANALYSIS | {"samples": samples}))


def start_process(exit_stack, function, *arguments, **options):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments, kwargs=options)
    process.start()
    exit_stack.callback(process.join)
    exit_stack.callback(process.kill)
    return psutil.Process(process.pid)


def sum_cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_run(label, command_line, environment, file_count, scheduler, workers):
    """Run the command, and print the usage of its process, of the scheduler and of the workers."""
    scheduler_seconds = sum_cpu_seconds([scheduler])
    worker_seconds = sum_cpu_seconds(workers)
    start_time = time.perf_counter()
    process = psutil.Popen(command_line, env=environment, stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.status() != psutil.STATUS_ZOMBIE:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.1)
    cpu_seconds = sum_cpu_seconds([process])
    if process.wait():
        sys.exit(f"{label} failed")
    print(
        f"{label}: {time.perf_counter() - start_time:.1f} s in all. Calling process {cpu_seconds:.1f} CPU s,",
        f"{1000 * cpu_seconds / file_count:.2f} ms a file, {peak_bytes / 1e9:.2f} GB.",
        f"Scheduler {sum_cpu_seconds([scheduler]) - scheduler_seconds:.1f} CPU s.",
        f"Workers {sum_cpu_seconds(workers) - worker_seconds:.0f} CPU s,",
        f"{sum(worker.memory_full_info().pss for worker in workers) / 1e9:.1f} GB.",
        flush=True,
    )


def measure_stamps(base_url):
    """Print the time to ask for the date and size of many URLs, which is all that a rerun adds for remote files."""
    start_time = time.perf_counter()
    start_cpu_seconds = time.process_time()
    assert all(request_url_stamps([f"{base_url}/qcd/{index}.root" for index in range(STAMPED_URL_COUNT)]).values())
    print(
        f"checking {STAMPED_URL_COUNT} URLs: {time.perf_counter() - start_time:.1f} s in all,",
        f"{time.process_time() - start_cpu_seconds:.1f} CPU s.",
    )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a new directory for the files and the run")
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--events", type=int, default=50, help="in each file")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--remote", action="store_true", help="give the files by URL, and use no shared disk")
    parser.add_argument("--preset", action="store_true", help="run the cms preset, and not a small analysis")
    parser.add_argument("--wide", action="store_true", help="give each file as many branches as CMS's have")
    return parser.parse_args()


def main():
    args = parse_arguments()
    directory = args.directory.absolute()
    directory.mkdir()
    factory = FileFactory(directory, args.events, args.preset, args.wide)
    write_config(directory / "warm-up.yaml", factory, 40, None, args.preset)
    pipeline.run(load_config(directory / "warm-up.yaml"), directory / "warm-up", workers=1, until="histogram")
    # The workers' profilers and monitors would take much of a machine with few cores.
    dask.config.set(
        {
            "distributed.worker.profile.enabled": False,
            "distributed.admin.system-monitor.gil.enabled": False,
            "distributed.admin.system-monitor.interval": "60s",
            "distributed.admin.tick.interval": "5s",
            "distributed.admin.tick.limit": "60s",
            "distributed.worker.memory.monitor-interval": "60s",
        }
    )
    with ExitStack() as exit_stack:
        base_url = None
        if args.remote:
            listening_socket = exit_stack.enter_context(socket.create_server((LOOPBACK, 0), backlog=1024))
            base_url = f"http://{LOOPBACK}:{listening_socket.getsockname()[1]}"
            start_process(exit_stack, serve_files, factory, listening_socket)
        config_path = directory / "config.yaml"
        write_config(config_path, factory, args.files, base_url, args.preset)
        scheduler_file = str(directory / "scheduler.json")
        scheduler = start_process(exit_stack, run_dask_node, Scheduler, port=0, scheduler_file=scheduler_file)
        options = {"scheduler_file": scheduler_file, "nthreads": 1, "memory_limit": 0}
        workers = [start_process(exit_stack, run_dask_node, Worker, **options) for _ in range(args.workers)]
        with Client(scheduler_file=scheduler_file) as client:
            client.wait_for_workers(args.workers)
            address = client.scheduler.address
        command_line = [sys.executable, "-m", "higgsjet", "run", config_path, "--out", directory / "run"]
        command_line += ["--until", "histogram", "--scheduler", address]
        environment = os.environ | ({"HIGGSJET_SHARED_DISK": "0"} if args.remote else {})
        for label in "first run", "rerun":
            measure_run(label, command_line, environment, args.files, scheduler, workers)
        if args.remote:
            measure_stamps(base_url)


if __name__ == "__main__":
    main()
