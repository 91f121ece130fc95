"""Weaver's data configs and preprocess.json files."""

import json

import awkward as ak
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from onnx.helper import make_node

from higgsjet.analysis.kinematics import build_vectors, convert_to_cartesian
from higgsjet.errors import UserError
from higgsjet.models.external import ExternalNetwork


def write_data_config(path, variables, new_variables=None, length=4, pad_mode="constant", **sections):
    inputs = {"x": {"length": length, "pad_mode": pad_mode, "vars": variables}}
    path.write_text(yaml.safe_dump({"new_variables": new_variables, "inputs": inputs, **sections}))
    return str(path)


@pytest.fixture
def sum_particles(write_model):
    """Return a function that sums a preprocessed feature over one jet, whose particles have a pT of 10, 30 and 20."""
    path = write_model([make_node("ReduceSum", ["x", "axes"], ["y"])], constants={"axes": [1, 2]}, shape=["n", 1, "m"])
    zeros = np.zeros(3)
    particles = build_vectors(
        convert_to_cartesian(np.array([10.0, 30, 20]), zeros, zeros, zeros), charge=zeros, pdgId=zeros
    )
    rows = {"pt": np.array([66.0]), "constituents": ak.unflatten(particles, [3])}

    def compute_sum(preprocess):
        network = ExternalNetwork(file=path, preprocess=preprocess)
        assert network.list_input_columns({}) == ["constituents"]
        return network(rows, lambda name: rows.get(name, np.array([np.nan])), {}).item()

    return compute_sum


@pytest.mark.parametrize(
    ("variable", "settings", "expected"),
    [
        ("part_pt", {}, 60),
        (["part_pt", None, 100], {"pad_mode": "wrap"}, 90),
        (["part_pt", 12, 0.5], {}, 5 + 4 - 1),
        (["part_pt", 0, 1, 15, 25, -7], {}, 25 + 20 + 15 - 7),
        ("part_pt_log", {"new_variables": {"part_pt_log": "np.log10(part_pt)"}}, np.log10(6000)),
        ("a", {"new_variables": {"a": "b ** 2", "b": "part_px / jet_pt", "unused": "open()"}}, 14 / 36),
        ("a", {"new_variables": {"a": "ak.ones_like(part_pt) * ((part_pt > 15) & ~(part_pt > 25))"}}, 1),
        ("a", {"new_variables": {"a": "np.sqrt(part_pt - 14)"}}, 4 + 6**0.5),
        ("part_pt", {"preprocess": {"method": "auto", "params": {"part_pt": {"center": 20, "scale": 0.1}}}}, 0),
    ],
)
def test_data_config_defines_scales_and_pads_features(variable, settings, expected, sum_particles, tmp_path):
    preprocess = write_data_config(tmp_path / "data.yaml", [variable], **settings)
    assert sum_particles(preprocess) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"new_variables": {"a": "part_pt / ak.sum(part_pt)"}}, r"new_variables.a uses ak.sum\(part_pt\)"),
        ({"new_variables": {"a": "np.load(part_pt)"}}, "only arithmetic and element-wise"),
        ({"new_variables": {"a": "b", "b": "a + 1"}}, "defined in terms of itself"),
        ({"new_variables": {"a": "part_etarel"}}, "unknown feature 'part_etarel': the particles have only"),
        ({"preprocess": {"method": "auto"}}, r"give the \.auto\.yaml"),
    ],
)
def test_data_config_that_cannot_be_evaluated_is_an_error(settings, message, sum_particles, tmp_path):
    with pytest.raises(UserError, match=message):
        sum_particles(write_data_config(tmp_path / "data.yaml", ["a"], **settings))


def test_preprocess_json_replaces_nan(write_model, tmp_path):
    group = {"var_names": ["feature"], "var_infos": {"feature": {"median": 1, "norm_factor": 2}}, "var_length": None}
    (tmp_path / "preprocess.json").write_text(json.dumps({"input_names": ["x"], "x": group}))
    path = write_model([make_node("Identity", ["x"], ["y"])])
    network = ExternalNetwork(file=path, preprocess=str(tmp_path / "preprocess.json"))
    feature = np.array([4.0, np.nan])
    assert_allclose(network({"pt": feature}, lambda _: feature, {}), [6, -2])
