"""Helpers that inspect and compare the output directories of runs."""

import shutil
from pathlib import Path

import toy


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()}


def assert_rerun_equals_fresh_run(samples={}, **settings):  # noqa: B006
    """Run in `out`, which holds an earlier run, and in an empty directory, and compare results and file names."""
    shutil.rmtree("fresh", ignore_errors=True)
    assert toy.run_analysis(samples, **settings) == toy.run_analysis(samples, out="fresh", **settings)
    assert list_files("out") == list_files("fresh")


def read_modification_times(directory):
    paths = Path(directory).rglob("[!.]*.*")
    return {path.relative_to(directory).as_posix(): path.stat().st_mtime_ns for path in paths}


def list_rewritten_outputs(directory, action):
    """Return the top-level names in `directory`, other than `manifests`, under which `action` writes a file."""
    earlier_times = read_modification_times(directory)
    action()
    later_times = read_modification_times(directory)
    return {name.split("/")[0] for name, time in later_times.items() if earlier_times.get(name) != time} - {"manifests"}
