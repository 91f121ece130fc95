"""Time and memory measurement, input files and table rows for the benchmarks."""

import json
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import awkward as ak
import numpy as np
import psutil
import uproot

from higgsjet import pipeline

EVENTS_PER_BASKET = 2000
MAX_EVENTS_PER_FILE = 2000
"""The baseline holds an entire file in memory."""
BYTES_PER_GB = 1e9
FAST_POLLING_SECONDS = 5
"""For this long a command is polled ten times as often, so that a short one is measured precisely."""


def _read_cpu_clock():
    """Return the CPU seconds of this process and of its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_cpu_seconds(function):
    """Call `function`, and return the CPU seconds that it took."""
    start = _read_cpu_clock()
    function()
    return _read_cpu_clock() - start


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    client_memory_gb: float
    """The peak resident memory of the calling process."""
    worker_memory_gb: float
    """The peak resident memory of the largest worker."""


def run_command(*arguments):
    """Run `higgsjet` with `arguments`, and return the `ResourceUsage` of its process and its workers."""
    start = time.perf_counter()
    peak_bytes_by_pid = {}
    cpu_seconds_by_pid = {}
    command_line = [sys.executable, "-m", "higgsjet", *map(str, arguments)]
    with psutil.Popen(command_line, stdout=subprocess.DEVNULL) as client:
        while client.poll() is None:
            with suppress(psutil.Error):  # a process may exit at any time
                for process in client, *client.children(recursive=True):
                    resident_bytes = process.memory_info().rss
                    cpu_times = process.cpu_times()
                    peak_bytes_by_pid[process.pid] = max(peak_bytes_by_pid.get(process.pid, 0), resident_bytes)
                    cpu_seconds_by_pid[process.pid] = cpu_times.user + cpu_times.system
            time.sleep(0.02 if time.perf_counter() - start < FAST_POLLING_SECONDS else 0.2)
    if client.returncode:
        sys.exit(f"higgsjet {arguments[0]} failed with exit code {client.returncode}")
    client_bytes = peak_bytes_by_pid.pop(client.pid)
    return ResourceUsage(
        wall_seconds=time.perf_counter() - start,
        cpu_seconds=sum(cpu_seconds_by_pid.values()),
        client_memory_gb=client_bytes / BYTES_PER_GB,
        worker_memory_gb=max(peak_bytes_by_pid.values(), default=0) / BYTES_PER_GB,
    )


def _group_collections(arrays):
    """Return `arrays` with the jagged branches `Collection_field` zipped into one record array per collection."""
    branches = {}
    fields_by_collection = {}
    for name, array in arrays.items():
        if array.ndim > 1 and "_" in name:
            collection, field = name.split("_", 1)
            fields_by_collection.setdefault(collection, {})[field] = array
        else:
            branches[name] = array
    return branches | {collection: ak.zip(fields) for collection, fields in fields_by_collection.items()}


def replicate_events(source_path, output_path, event_count, first_event=0, branch_prefixes=""):
    """Write `event_count` events that repeat those of `source_path` with new event numbers, and return the path."""

    def is_copied(name):
        return name.startswith(branch_prefixes) and not name.startswith("n")  # uproot writes the counters itself

    with uproot.open(source_path) as file:
        branches = _group_collections(file["Events"].arrays(filter_name=is_copied, how=dict))
    with uproot.recreate(output_path, compression=uproot.ZSTD(1)) as file:
        tree = file.mktree("Events", {name: array.type.content for name, array in branches.items()})
        for start in range(0, event_count, EVENTS_PER_BASKET):
            rows = np.arange(start, min(start + EVENTS_PER_BASKET, event_count))
            basket = {name: ak.to_packed(array[rows % len(array)]) for name, array in branches.items()}
            tree.extend(basket | {"event": (first_event + rows).astype(np.uint64)})
    return output_path


def split_into_samples(files):
    """Return a config's `samples`, with the first half of `files` as the signal and the rest as the background."""
    middle = len(files) // 2
    return {
        "signal": {"role": "signal", "files": files[:middle], "cross_section": 1},
        "background": {"role": "background", "files": files[middle:], "cross_section": 1},
    }


class Inputs(NamedTuple):
    """The source of a benchmark's input files and scratch paths."""

    cache_directory: Path
    scratch_directory: Path
    event_count: int
    seed: int

    def list_sizes(self, scale=1.0):
        """Return the small and the large input size. The large one is `scale` times `event_count`."""
        return round(scale * self.event_count / 10), round(scale * self.event_count)

    def simulate_files(self, sample_name, event_count):
        """Return files with `event_count` events of a sample. Only those that are not cached are simulated."""
        events_per_file = min(event_count, MAX_EVENTS_PER_FILE)
        paths = []
        for index in range(event_count // events_per_file):
            path = self.cache_directory / f"{sample_name}-{self.seed}-{events_per_file}-{index}.root"
            if not path.exists():
                pipeline.simulate(sample_name, events_per_file, path, seed=self.seed + index)
            paths.append(path)
        return paths

    def make_path(self, suffix=""):
        """Return an unused path in the scratch directory."""
        return self.scratch_directory / f"{uuid4().hex}{suffix}"

    def write_config(self, **settings):
        """Write `settings` to a new config file, and return its path."""
        path = self.make_path(".yaml")
        path.write_text(json.dumps(settings, default=str))
        return path


class Row(NamedTuple):
    """One line of the table that speed.py prints."""

    work: str
    size: str
    baseline_seconds: float | None
    api_seconds: float | None
    command_usage: ResourceUsage | None = None
    floor_seconds: float | None = None
    """The time of the part that no implementation can avoid, such as reading the input."""

    def _format_time(self, seconds):
        """Return `seconds`, with the speed-up over the baseline if there is one."""
        if seconds is None:
            return ""
        if np.isnan(seconds):
            return "not reached"
        if not self.baseline_seconds:
            return f"{seconds:.3g}"
        return f"{seconds:.3g} (**{self.baseline_seconds / seconds:.1f}×**)"

    def format_line(self):
        """Return the row in Markdown."""
        usage = self.command_usage
        cells = [
            self.work,
            self.size,
            f"{self.baseline_seconds:.3g}" if self.baseline_seconds else "",
            self._format_time(self.api_seconds),
            self._format_time(usage.cpu_seconds) if usage else "",
            f"{self.floor_seconds:.2g}" if self.floor_seconds else "",
            f"{max(usage.client_memory_gb, usage.worker_memory_gb):.2f}" if usage else "",
        ]
        return f"| {' | '.join(cells)} |"
