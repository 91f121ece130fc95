"""Filling an external ONNX network's inputs from named features, and using its score in a run."""

import json

import awkward as ak
import nano
import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose
from onnx.helper import make_node
from scipy.special import expit, softmax

from higgsjet import pipeline
from higgsjet.analysis.features.tensors import NAMED_FEATURES
from higgsjet.analysis.images import dense
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.errors import UserError
from higgsjet.models.external import ExternalNetwork

INPUT_SHAPES = DoubleBSelection().input_shapes


@pytest.fixture
def write_linear_model(write_model):
    """Return a function that saves activation(x · weights), after any sum of x over `summed_axis`."""

    def write_graph(shape, weights, activation="Sigmoid", summed_axis=None):
        constants = {"weights": np.array(weights, np.float32)}
        if summed_axis is None:
            nodes = [make_node("Identity", ["x"], ["rows"])]
        else:
            nodes = [make_node("ReduceSum", ["x", "axes"], ["rows"], keepdims=0)]
            constants["axes"] = np.array([summed_axis])
        nodes.append(make_node("MatMul", ["rows", "weights"], ["logits"]))
        nodes.append(make_node(activation, ["logits"], ["y"]))
        return write_model(nodes, constants=constants, shape=shape, file_name=f"{activation}.onnx")

    return write_graph


def compute_scores(candidates, **settings):
    network = ExternalNetwork(**settings)
    columns = {name: candidates[name] for name in candidates.fields}
    assert set(network.list_input_columns(INPUT_SHAPES)) <= set(columns)

    def get_column(name):
        return np.asarray(columns.get(name, np.full(len(candidates), np.nan)))

    return network(columns, get_column, INPUT_SHAPES)


def test_every_feature_of_a_set_has_a_unique_name(candidates):
    for tensor_name, feature_names in NAMED_FEATURES.items():
        assert len(set(feature_names)) == INPUT_SHAPES[tensor_name][1], tensor_name
    summary = dense(candidates.jet_summary, INPUT_SHAPES["jet_summary"])[:, 0].T
    features = dict(zip(NAMED_FEATURES["jet_summary"], summary, strict=True))
    assert_allclose(features["ln_pt"], np.log(candidates.pt), rtol=1e-6)
    assert_allclose(features["ln_n"], np.log(candidates.n_constituents), rtol=1e-6)


@pytest.mark.parametrize("batch_size", ["n", 1, 16])
def test_network_reads_named_features_of_the_jet(batch_size, candidates, write_linear_model):
    path = write_linear_model([batch_size, 3], [[0.01], [-3], [-0.2]])
    actual = compute_scores(candidates, file=path, inputs=["jet_sdmass", "n2", "blind_summary.ln_n"])
    expected_logits = 0.01 * candidates.msd - 3 * candidates.n2 - 0.2 * np.log(candidates.n_constituents)
    assert_allclose(actual, expit(np.asarray(expected_logits)), atol=1e-6)


@pytest.mark.parametrize(("shape", "particle_axis"), [(["n", 2, 10], 2), (["n", 10, 2], 1)])
def test_network_reads_the_hardest_particles_in_either_axis_order(shape, particle_axis, candidates, write_linear_model):
    mask_weight = 1000
    path = write_linear_model(shape, [[1], [mask_weight]], "Identity", particle_axis)
    actual = compute_scores(candidates, file=path, inputs=["part_pt", "part_mask"])
    hardest_pt = ak.sort(candidates.constituents.pt, ascending=False)[:, :10]
    assert_allclose(actual, ak.sum(hardest_pt, axis=1) + 10 * mask_weight, rtol=1e-6)


def test_preprocess_json_defines_scaling_padding_and_classes(candidates, write_linear_model, tmp_path):
    length = 300
    scaling = {"median": 1.7, "norm_factor": 0.7, "lower_bound": -1, "upper_bound": 1, "pad": 0.5}
    group = {"var_names": ["part_pt_log", "part_charge"], "var_infos": {"part_pt_log": scaling}, "var_length": length}
    document = {"input_names": ["x", "unused"], "x": group, "unused": group, "output_names": ["QCD", "Hbb", "Hcc"]}
    preprocess_path = tmp_path / "preprocess.json"
    preprocess_path.write_text(json.dumps(document))
    settings = {"preprocess": str(preprocess_path), "signal": "Hbb", "background": ["QCD"]}

    weights = np.array([[0.01, 0.02, -0.01], [0.05, 0, 0.02]])
    particles = candidates.constituents
    scaled_log_pt = np.minimum(np.maximum(0.7 * (np.log(particles.pt) - 1.7), -1), 1)
    log_pt_sums = ak.sum(scaled_log_pt, axis=1) + 0.5 * (length - ak.num(particles))
    charge_sums = ak.sum(particles.charge, axis=1)
    qcd_probability, higgs_probability, _ = softmax(np.transpose([log_pt_sums, charge_sums]) @ weights, axis=1).T
    expected = higgs_probability / (higgs_probability + qcd_probability)

    softmax_path = write_linear_model(["n", 2, "length"], weights, "Softmax", summed_axis=2)
    logits_path = write_linear_model(["n", 2, "length"], weights, "Identity", summed_axis=2)
    assert_allclose(compute_scores(candidates, file=softmax_path, **settings), expected, atol=1e-5)
    assert_allclose(compute_scores(candidates, file=logits_path, logits=True, **settings), expected, atol=1e-5)
    with pytest.raises(UserError, match=r"not probabilities.*set logits to true if"):
        compute_scores(candidates, file=logits_path, **settings)


@pytest.mark.slow
def test_results_of_a_network_equal_those_of_the_branch_that_it_reads(toys, write_linear_model):
    def run_with_weight(weight):
        networks = {"external": {"file": write_linear_model(["n", 1], [[weight]]), "inputs": "FatJet_mine"}}
        return toy.run_analysis(taggers=["external", "FatJet_mine"], onnx=networks, corrections={"jets": {}})

    results = run_with_weight(1)
    auc = results.taggers["external"].auc
    assert auc == pytest.approx(results.taggers["FatJet_mine"].auc, abs=1e-6)
    assert results.significance["external"].z == pytest.approx(results.significance["FatJet_mine"].z, rel=1e-6)
    assert run_with_weight(-1).taggers["external"].auc == pytest.approx(1 - auc, abs=0.01)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        (["n", 1], {"inputs": "FatJet_mien"}, "no branch FatJet_mien, which the network external needs"),
        (["n", 1, 9], {"inputs": "part_pt"}, "holds no particles, so it has no constituents for the network external"),
        (["n", 1, 9], {"inputs": "part_ptt"}, "unknown feature 'part_ptt'.*part_pt"),
        (["n", 1], {"inputs": ["pt", "msd"]}, r"takes x \(any × 1\), which .* can't fill"),
        (["n", 1], {"inputs": {"y": "pt"}}, "give the features of each"),
        (["n", 1], {}, "set inputs or preprocess to the features of"),
        (["n", 1], {"preprocess": "sig.root"}, "not weaver's"),
        (["n", 1], {"file": "sig.root", "inputs": "pt"}, "no ONNX network"),
        (["n", 1], {"file": "none.onnx", "inputs": "pt"}, "can't read .*none.onnx"),
    ],
)
def test_rejects_unfillable_inputs_before_any_work(shape, settings, message, toys, write_linear_model, tmp_path):
    path = write_linear_model(shape, [[1]], summed_axis=2 if len(shape) == 3 else None)
    with pytest.raises(UserError, match=message):
        toy.run_analysis(taggers=["external"], onnx={"external": {"file": path} | settings})
    assert not (tmp_path / "out").exists()


def test_impact_parameters_are_required_of_a_file_and_need_no_tensor(higgs, write_linear_model, tmp_path):
    network = {"file": write_linear_model(["n", 1, 9], [[1]], summed_axis=2), "inputs": "part_d0"}
    assert ExternalNetwork(**network).list_input_columns(INPUT_SHAPES) == ["constituents"]
    events = higgs.events[:20]
    events["PFCands"] = ak.without_field(events.PFCands, "d0")
    samples = {}
    for role, role_events in ("signal", events[:10]), ("background", events[10:]):
        path = nano.write_events(tmp_path / f"{role}.root", nano.build_branches(role_events, "jets-only"))
        samples[role] = {"role": role, "files": str(path), "cross_section": 1}
    settings = {
        "samples": samples,
        "onnx": {"external": network},
        "selection": {"b_tag": None},
        "taggers": ["external"],
    }
    config_path = tmp_path / "config.yaml"
    config_path.write_text(json.dumps(settings))
    with pytest.raises(UserError, match=r"signal\.root has no impact parameters .* the network external"):
        pipeline.run(config_path, tmp_path / "out", workers=1, until="select")
    with pytest.raises(UserError, match=r"signal\.root has no impact parameters"):
        pipeline.score(
            network["file"], [tmp_path / "signal.root"], tmp_path / "scores.parquet", config=config_path, workers=1
        )
