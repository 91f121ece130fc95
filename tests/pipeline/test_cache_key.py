"""Cache keys follow every value and all imported code, and no other code."""

import ast
import importlib.util

import hist
import numpy as np
import pytest

from higgsjet.config import load_config
from higgsjet.models.external import ExternalNetwork
from higgsjet.models.taggers import TAGGERS, Network
from higgsjet.pipeline import code_dependencies
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.code_dependencies import PACKAGE_ROOT, find_dependencies, list_imports
from higgsjet.pipeline.resolve.samples import resolve_selection
from higgsjet.pipeline.resolve.training import resolve_training
from higgsjet.pipeline.tasks.select import select_samples
from higgsjet.pipeline.tasks.train import train_model

NETWORKS = ["mass-blind", "two-stream"]


def list_package_modules():
    paths = [*PACKAGE_ROOT.glob("*.py"), *PACKAGE_ROOT.glob("*/**/*.py")]
    return {
        ".".join(["higgsjet", *path.relative_to(PACKAGE_ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
        for path in paths
    }


def test_import_scan_equals_the_python_parser():
    modules = list_package_modules()
    assert len(modules) > 200
    for module_name, path in modules.items():
        expected = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                expected |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module_name} has a relative import"
                submodules = [f"{node.module}.{alias.name}" for alias in node.names]
                expected |= {name if name in modules else node.module for name in submodules}
        assert expected <= list_imports(module_name), module_name


def test_ignored_modules_exist():
    assert all(importlib.util.find_spec(name) for name in code_dependencies.IGNORED_MODULES)


def test_each_module_that_computes_a_result_is_a_dependency_of_a_task():
    modules = list_package_modules()
    roots = [name for name in modules if name.startswith(("higgsjet.pipeline.tasks", "higgsjet.pipeline.fit_methods"))]
    roots += [tagger.builder.partition(":")[0] for tagger in TAGGERS.values() if isinstance(tagger, Network)]
    roots.append(ExternalNetwork.__module__)  # a selection plan's key has the class of each network column
    roots.append("higgsjet.substructure")  # the library interface, whose results are not cached
    packages = ("higgsjet.analysis.", "higgsjet.fits.", "higgsjet.models.", "higgsjet.report.")
    computing_modules = {
        name for name, path in modules.items() if name.startswith(packages) and path.stem != "__init__"
    }
    assert computing_modules - find_dependencies(roots) == set()


def compute_selection_and_training_keys(seed=None):
    config = load_config("demo", taggers=NETWORKS, training={"stop_on": "loss", "seed": seed})
    training_keys = [
        compute_cache_key(train_model, resolve_training(config, tagger, config.list_folds(tagger)[0]))
        for tagger in config.networks
    ]
    return compute_cache_key(select_samples, resolve_selection(config)), training_keys


def test_edit_to_a_figure_a_fit_or_the_command_line_keeps_shards_and_models(edit_source):
    expected = compute_selection_and_training_keys()
    patterns = ["cli.py", "commands/*.py", "report/*", "fits/search/*.py", "fits/eft/*.py", "fits/core/*.py"]
    patterns += ["fits/likelihood.py", "fits/significance.py", "fits/mass_fit/model.py", "pipeline/fit_methods/*.py"]
    edit_source(*(path for pattern in patterns for path in PACKAGE_ROOT.glob(pattern) if path.is_file()))
    assert compute_selection_and_training_keys() == expected


def test_new_pyhf_version_keeps_shards_and_models(edit_source, monkeypatch):
    expected = compute_selection_and_training_keys()
    versions = code_dependencies.get_package_versions() | {"pyhf": "99", "matplotlib": "99"}
    monkeypatch.setattr(code_dependencies, "get_package_versions", lambda: versions)
    edit_source()
    assert compute_selection_and_training_keys() == expected


def test_edit_to_one_network_retrains_only_that_network(edit_source):
    selection_key, training_keys = compute_selection_and_training_keys()
    edit_source("models/networks/two_stream.py")
    new_selection_key, new_training_keys = compute_selection_and_training_keys()
    assert new_selection_key == selection_key
    changed = [old != new for old, new in zip(training_keys, new_training_keys, strict=True)]
    assert changed == [tagger == "two-stream" for tagger in NETWORKS]


def test_training_seed_retrains_every_network_on_the_same_events():
    selection_key, training_keys = compute_selection_and_training_keys()
    new_selection_key, new_training_keys = compute_selection_and_training_keys(seed=2)
    assert new_selection_key == selection_key
    assert set(new_training_keys).isdisjoint(training_keys)
    assert compute_selection_and_training_keys(seed=load_config("demo").seed) == (selection_key, training_keys)


def test_different_values_have_different_keys():
    values = [1, 1.0, "1", [1], None, "None", {"a": 1}, {"a": 2}, {"b": 1}, np.array([1, 2]), np.array([[1, 2]])]
    values += [hist.axis.Regular(2, 0, 1, name="pt"), hist.axis.Regular(3, 0, 1, name="pt")]
    values += [hist.axis.Regular(2, 0, 1, name="pt", flow=False), hist.axis.Regular(2, 0, 1, name="mass")]
    assert len({compute_cache_key(value) for value in values}) == len(values)


def test_value_of_an_unknown_type_is_an_error():
    with pytest.raises(TypeError, match="no cache key can be derived from a value of type object"):
        compute_cache_key(object())
