"""Runs with users' Python: reruns after an edit, workers, and errors that are not those of an input file."""

import sys
from pathlib import Path

import numpy as np
import pytest
import toy
from distributed import LocalCluster

from higgsjet import extend, pipeline
from higgsjet.errors import UserError
from higgsjet.processors.execution.executor import LOOPBACK_OPTIONS, Executor
from higgsjet.processors.io.readers import TreeReader
from higgsjet.processors.user_code import are_files_unchanged, compute_fingerprint, get_file_dependencies

COLUMNS = """
import functools
from pathlib import Path

@functools.cache
def _read_limit():
    import file_names
    return float((Path(__file__).parent / file_names.PREFIX).with_suffix(".txt").read_text())

def is_hard(events, jet):
    return jet.pt > _read_limit()
"""
SETTINGS = {"python": "columns.py", "regions": {"hard": {"windows": {"is_hard": [1, 1]}}}}
EVENT_COUNT = 300


@pytest.fixture
def background(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    branches = toy.make_events(EVENT_COUNT, 1)
    toy.write_events("bkg.root", branches)
    toy.write_events("sig.root", toy.make_events(EVENT_COUNT, 2, signal=True))
    Path("columns.py").write_text(COLUMNS)
    Path("file_names.py").write_text("PREFIX = 'limit'")
    Path("limit.txt").write_text("500")
    return branches


@pytest.fixture
def scheduler_address():
    options = LOOPBACK_OPTIONS | {"processes": False, "protocol": "tcp", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.slow
def test_rerun_follows_file_that_column_reads(background, request, on_workers):
    options = {"scheduler": request.getfixturevalue("scheduler_address")} if on_workers else {"workers": 1}
    config = toy.make_config(chunk_size=200, **SETTINGS)
    shard_times = []
    for limit in 500, 500, 700:
        Path("limit.txt").write_text(str(limit))
        pipeline.run(config, "out", until="histogram", **options)
        event_count = np.sum(toy.apply_default_selection(background) & (background["FatJet"].pt[:, 0] > limit))
        actual = pipeline.read_yields("out").regions["hard"].processes["bkg"].value
        assert actual == pytest.approx(event_count * 5 * 35_900 / EVENT_COUNT)
        shard_times.append({path.stat().st_mtime_ns for path in Path("out/tensors").rglob("*.parquet")})
    assert shard_times[0] == shard_times[1]


def test_builder_depends_on_pretrained_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(extend, "TAGGERS", {})
    directory = str(tmp_path)
    np.save(tmp_path / "weights.npy", np.ones(3))
    extend.add_tagger("pretrained", lambda shapes: np.load(f"{directory}/weights.npy"), ["jet_summary"])
    builder = extend.TAGGERS["pretrained"].builder
    compute_fingerprint(builder)
    builder({})
    assert are_files_unchanged(get_file_dependencies(builder))
    np.save(tmp_path / "weights.npy", np.zeros(3))
    assert not are_files_unchanged(get_file_dependencies(builder))


class _NotUnpicklable:
    def __reduce__(self):
        return __import__, ("module_that_workers_lack",)


def test_task_that_worker_cannot_unpickle_is_an_error(scheduler_address):
    with Executor(scheduler=scheduler_address) as executor:
        with pytest.raises(UserError, match="can't unpickle its task: ModuleNotFoundError"):
            list(executor.map(repr, [(_NotUnpicklable(),)]))
        assert list(executor.map(abs, [(-1,)])) == [1]


@pytest.mark.parametrize("reader", ["read_chunk_columns", "is_hard"])
def test_memory_error_is_not_skipped_as_damaged_file(background, monkeypatch, reader):
    read = TreeReader.read_columns

    def read_until_exhausted(*arguments):
        if sys._getframe(1).f_code.co_name == reader:
            raise MemoryError
        return read(*arguments)

    monkeypatch.setattr(TreeReader, "read_columns", read_until_exhausted)
    Path("columns.py").write_text("def is_hard(events, jet):\n    raise MemoryError")
    settings = SETTINGS if reader == "is_hard" else {}
    with pytest.raises(MemoryError, match=r"while processing .*\.root"):
        toy.run_analysis(until="select", skip_bad_files=True, **settings)


def test_damaged_file_of_column_is_not_blamed_on_input(background):
    Path("table.root").write_text("not a ROOT file")
    Path("columns.py").write_text("import uproot\ndef is_hard(events, jet):\n    return uproot.open('table.root')")
    with pytest.raises(UserError, match=r"the column is_hard fails in .*columns\.py, line 3"):
        toy.run_analysis(until="select", skip_bad_files=True, **SETTINGS)
