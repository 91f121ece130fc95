"""Speed benchmarks of opening and reading NanoAOD. against_rdataframe.py times the whole `cms` preset."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import uproot
from measuring import Row, measure_cpu_seconds

from higgsjet import pipeline
from higgsjet.processors.io.metadata import read_metadata

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import cms_toy
import nano
import toy_nanoaod

UNUSED_BRANCH_COUNT = 1500
"""This makes a file about as wide as NanoAOD."""
REPEAT_COUNT = 3


def measure_min_seconds(function):
    return min(measure_cpu_seconds(function) for _ in range(REPEAT_COUNT))


def list_branches_with_uproot(path):
    with uproot.open(path) as file:
        return file["Events"].keys()


def measure_opening(inputs):
    """Yield the time to open and check one of CMS's files. The baseline is uproot's list of its branches."""
    path = Path(os.environ["HIGGSJET_REFERENCE_DATA"], "cms/nano_dimuon.root")
    branch_names = list_branches_with_uproot(path)
    assert read_metadata(path).branches == set(branch_names)
    baseline_seconds = measure_min_seconds(partial(list_branches_with_uproot, path))
    api_seconds = measure_min_seconds(partial(read_metadata, path))
    yield Row("Opening one of CMS's files", f"{len(branch_names)} branches", baseline_seconds, api_seconds)


def measure_rntuple(inputs):
    """Yield the time to select ten events from a wide RNTuple. The baseline is the same events as a TTree."""
    event_count = 10
    branches = toy_nanoaod.make_toy_events(event_count, inputs.seed)
    branches |= {f"HLT_Other{index}": np.zeros(event_count, bool) for index in range(UNUSED_BRANCH_COUNT)}

    def time_selection(file_format):
        path = nano.write_events(inputs.make_path(".root"), branches, file_format)
        config = cms_toy.make_config(
            {"tt": {"process": "tt", "era": "2017", "files": path, "cross_section": 1}},
            processes={"tt": {"role": "minor"}, "jetht": {"role": "data"}, "muon": {"role": "data"}},
        )
        return measure_min_seconds(lambda: pipeline.run(config, inputs.make_path(), workers=1, until="select"))

    seconds = map(time_selection, ("TTree", "RNTuple"))
    yield Row("`select`, a wide RNTuple against a TTree", f"{event_count} events", *seconds)


ROWS = {"open": measure_opening, "rntuple": measure_rntuple}
