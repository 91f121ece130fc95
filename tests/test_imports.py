"""Which libraries a command imports, since that decides how long it takes to start. Each test runs a new process."""

import json
import pickle
import subprocess
import sys

import cms_toy
import numba
import pytest

from higgsjet import lazy_imports
from higgsjet.analysis import kinematics
from higgsjet.config import to_yaml
from higgsjet.config.yaml_file import list_presets
from higgsjet.pipeline.code_dependencies import list_imports

EVENT_LIBRARIES = {"awkward", "coffea", "fsspec", "hist", "numba", "pyarrow", "rich", "scipy", "uproot", "vector"}
"""Those that selecting and filling need. numba imports SciPy."""
OTHER_LIBRARIES = {
    *("correctionlib", "dask", "distributed", "fastjet", "jinja2", "keras", "matplotlib", "mplhep", "onnx"),
    *("onnxruntime", "pandas", "pyhf", "pythia8mc", "scipy.optimize", "scipy.special", "scipy.stats", "tensorflow"),
}
COMMAND_SCRIPT = """
import json, sys
from higgsjet.cli import main

for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as exit:
        status = exit.code
print(json.dumps([status, list(sys.modules)]))
"""


def run_commands(*commands):
    """Run `commands` in one process, and return the last one's exit status and all modules that were imported."""
    command_line = [sys.executable, "-c", COMMAND_SCRIPT, json.dumps(commands, default=str)]
    output = subprocess.run(command_line, capture_output=True, text=True, check=True).stdout
    status, module_names = json.loads(output.splitlines()[-1])
    return status, set(module_names)


def test_help_imports_no_numerical_library():
    status, modules = run_commands(["--help"], ["run", "--help"])
    assert status == 0
    assert not modules & {"numpy", "higgsjet.settings", *EVENT_LIBRARIES, *OTHER_LIBRARIES}


def test_presets_and_a_mistake_in_an_expression_import_only_numpy(tmp_path):
    config_path = tmp_path / "cms.yaml"
    config_path.write_text(list_presets()["cms"].read_text().replace("count(muons)", "count(muns)"))
    status, modules = run_commands(*(["init", name] for name in list_presets()), ["run", config_path])
    assert "did you mean 'muons'?" in status
    assert not modules & {*EVENT_LIBRARIES, *OTHER_LIBRARIES}


@pytest.mark.slow
def test_run_to_histograms_imports_only_the_event_libraries_and_a_rerun_fewer(tmp_path):
    samples = cms_toy.write_samples(tmp_path, ["2018"], 200)
    config_path = tmp_path / "cms.yaml"
    config_path.write_text(to_yaml(cms_toy.make_config(samples)))
    command = ["run", config_path, "--out", tmp_path / "run", "--until", "histogram"]
    status, modules = run_commands(command)
    assert status == 0
    assert not modules & OTHER_LIBRARIES
    status, modules = run_commands(command)
    assert status == 0
    assert not modules & {"coffea", "numba", "scipy", *OTHER_LIBRARIES}


def test_lazy_kernel_can_be_called_from_another_kernel():
    double = lazy_imports.numba.njit(inline="always")(lambda value: 2 * value)
    triple = lazy_imports.numba.njit()(lambda value: 3 * value)
    assert numba.njit(lambda value: double(value) + triple(value))(1) == 5
    assert not double.signatures  # it was inlined


def test_lazy_kernel_is_pickled_by_reference():
    kernel = next(value for value in vars(kinematics).values() if isinstance(value, lazy_imports.LazyKernel))
    assert pickle.loads(pickle.dumps(kernel)) is kernel


def test_cache_keys_see_the_libraries_behind_lazy_imports():
    assert {"awkward", "numba"} <= list_imports(kinematics.__name__)
