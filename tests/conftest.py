import os
import pickle
import subprocess
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import toy
import uproot
from filelock import FileLock

from higgsjet.analysis.events import build_events
from higgsjet.processors.execution.executor import Executor
from higgsjet.simulation.generator import SIMULATION_VERSION, GeneratedBatch, GeneratorConfig, generate_batch
from higgsjet.simulation.writer import write_events

# Long simulations, other processes, and files with a thousand branches.
SLOW_FIXTURES = {"qcd", "batches", "cluster", "scheduler", "command", "reference", "delphes"}


# These start first, so that no pytest-xdist worker is left with a long file at the end.
LONGEST_FILES = {
    "test_notebooks",
    "test_publication",
    "test_detector",
    "test_cli",
    "test_run",
    "test_docs",
    "test_shortcuts",
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONGEST_FILES)
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def reference():
    """Return the directory of the public reference files that docs/development.md lists."""
    if "HIGGSJET_REFERENCE_DATA" not in os.environ:
        pytest.skip("HIGGSJET_REFERENCE_DATA is unset")
    return Path(os.environ["HIGGSJET_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def generate_once(tmp_path_factory):
    """Return a function that simulates a batch once for all pytest-xdist workers."""
    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_directory = session_directory.parent
    cache_directory = Path(os.environ.get("HIGGSJET_TEST_CACHE", session_directory))

    def load_batch(sample, event_count):
        path = cache_directory / f"{sample}-{event_count}-v{SIMULATION_VERSION}.pickle"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                path.write_bytes(pickle.dumps(generate_batch(GeneratorConfig(sample, seed=11), 0, event_count)))
        return pickle.loads(path.read_bytes())

    return load_batch


@pytest.fixture(scope="session")
def higgs(generate_once):
    return generate_once("ggh-bb", 1000)


@pytest.fixture(scope="session")
def qcd(generate_once):
    return generate_once("qcd-bb", 500)


@pytest.fixture(scope="session")
def higgs_events(higgs):
    return build_events(higgs.events.PFCands, higgs.events.GenPart)[:300]


@pytest.fixture(scope="session")
def higgs_file(higgs, tmp_path_factory):
    path = tmp_path_factory.mktemp("events") / "higgs.root"
    write_events(path, [higgs])
    return path


@pytest.fixture(scope="session")
def qcd_file(qcd, tmp_path_factory):
    path = tmp_path_factory.mktemp("events") / "qcd.root"
    write_events(path, [qcd])
    return path


@pytest.fixture
def small_file(higgs, tmp_path):
    path = tmp_path / "small.root"
    write_events(path, [GeneratedBatch(higgs.events[:40], 100)])
    return path


@pytest.fixture(scope="session")
def write_tree():
    """Return a function that writes branches as an `Events` tree, with the three event numbers."""

    def write_branches(path, **branches):
        event_count = len(next(iter(branches.values())))
        ones = np.ones(event_count, np.uint32)
        numbers = {"run": ones, "luminosityBlock": ones, "event": np.arange(event_count)}
        arrays = {name: ak.Array(array) for name, array in (numbers | branches).items()}
        with uproot.recreate(path) as file:
            tree = file.mktree("Events", {name: array.type.content for name, array in arrays.items()})
            if event_count:
                tree.extend(arrays)
        return path

    return write_branches


@pytest.fixture
def toys(tmp_path, monkeypatch):
    """Change to a new directory with sig.root, bkg.root and data.root, and return each file's branches."""
    monkeypatch.chdir(tmp_path)
    kinds = {"sig": {"signal": True}, "bkg": {}, "data": {"data": True}}
    branches = {name: toy.make_events(3000, seed, **kind) for seed, (name, kind) in enumerate(kinds.items())}
    for name, sample_branches in branches.items():
        toy.write_events(f"{name}.root", sample_branches)
    return branches


@pytest.fixture(scope="module")
def cluster():
    with Executor(workers=2) as executor:
        yield executor


@pytest.fixture(scope="session")
def command():
    """Return a function that runs the command line in a subprocess."""

    def run_command(*arguments, **options):
        command_line = [sys.executable, "-m", "higgsjet", *map(str, arguments)]
        return subprocess.run(command_line, capture_output=True, encoding="utf-8", **options)

    return run_command
