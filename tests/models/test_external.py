"""The outputs, batch axes and weight files of ONNX graphs as scikit-learn, XGBoost and PyTorch export them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from onnx.helper import make_node
from scipy.special import expit, softmax

from higgsjet.errors import UserError
from higgsjet.models.external import ExternalNetwork

ML_DOMAIN = "ai.onnx.ml"
FEATURE = np.random.default_rng(0).normal(size=200)
CLASS_WEIGHTS = np.float32([[1.0, -0.5, 0.3, 2.0]])
PROBABILITIES = softmax(FEATURE[:, None] * CLASS_WEIGHTS, axis=1)


def declare_tensor(name, shape=None, element_type=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element_type, shape)


def compute_scores(path, feature=FEATURE, **settings):
    network = ExternalNetwork(file=path, inputs="feature", **settings)
    assert network.list_input_columns({}) == ["feature"]
    return network({"pt": feature}, {"feature": feature}.__getitem__, {})


@pytest.mark.parametrize("as_maps", [False, True])
@pytest.mark.parametrize(
    ("labels", "signal"), [([0, 1], 1), ([1, 2], 2), ([-1, 1], 1), (["qcd", "higgs"], "higgs"), (["qcd", "higgs"], 1)]
)
def test_classifier_returns_the_probability_of_the_signal_label(labels, signal, as_maps, write_model):
    has_strings = isinstance(labels[0], str)
    label_type = TensorProto.STRING if has_strings else TensorProto.INT64
    attributes = {"coefficients": [0.0, 3.0], "intercepts": [0.0, 0.5], "post_transform": "SOFTMAX"}
    attributes["classlabels_strings" if has_strings else "classlabels_ints"] = labels
    nodes = [make_node("LinearClassifier", ["x"], ["label", "table"], domain=ML_DOMAIN, **attributes)]
    probabilities = "table"
    if as_maps:
        keys = {"classlabels_strings" if has_strings else "classlabels_int64s": labels}
        nodes.append(make_node("ZipMap", ["table"], ["maps"], domain=ML_DOMAIN, **keys))
        map_type = helper.make_map_type_proto(label_type, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        probabilities = helper.make_value_info("maps", helper.make_sequence_type_proto(map_type))
    path = write_model(nodes, [declare_tensor("label", ["n"], label_type), probabilities])
    assert_allclose(compute_scores(path, signal=signal), expit(3 * FEATURE + 0.5), atol=1e-6)
    with pytest.raises(UserError, match=rf"2 outputs \({labels[0]}, {labels[1]}\): set signal"):
        compute_scores(path)


def test_tree_gets_nan_unless_missing_replaces_it(write_model):
    tree = make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain=ML_DOMAIN,
        n_targets=1,
        nodes_treeids=[0] * 3,
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0] * 3,
        nodes_modes=["BRANCH_GT", "LEAF", "LEAF"],
        nodes_values=[1.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[1, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[0.75, 0.25],
    )
    path = write_model([tree])
    feature = np.array([0.0, 2.0, np.nan])
    assert_allclose(compute_scores(path, feature), [0.25, 0.75, 0.75])
    assert_allclose(compute_scores(path, feature, missing=-999), [0.25, 0.75, 0.25])


def test_nan_for_an_integer_input_is_an_error(write_model):
    path = write_model([make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)], input_type=TensorProto.INT64)
    assert_allclose(compute_scores(path, np.array([3.0, 4.0])), [3, 4])
    with pytest.raises(UserError, match="takes x as int64, and one of its features is NaN"):
        compute_scores(path, np.array([3.0, np.nan]))


@pytest.fixture
def write_hybrid_model(write_model):
    """Return a function that saves four classes after `activation`, followed by two unbounded values."""

    def write_graph(activation):
        nodes = [
            make_node("MatMul", ["x", "weights"], ["logits"]),
            make_node(activation, ["logits"], ["classes"]),
            make_node("Concat", ["classes", "x", "x"], ["y"], axis=1),
        ]
        return write_model(nodes, constants={"weights": CLASS_WEIGHTS})

    return write_graph


@pytest.mark.parametrize(
    ("activation", "settings", "numerator", "denominator"),
    [
        ("Softmax", {"signal": 0}, [0], [0, 1, 2, 3]),
        ("Softmax", {"signal": [0, "0-1"], "background": 3}, [0, 1], [0, 1, 3]),
        ("Softmax", {"signal": 0, "background": "2-3"}, [0], [0, 2, 3]),
        ("Identity", {"signal": 3, "background": "0-2", "logits": True}, [3], [0, 1, 2, 3]),
    ],
)
def test_values_after_the_classes_do_not_change_the_score(
    activation, settings, numerator, denominator, write_hybrid_model
):
    expected = PROBABILITIES[:, numerator].sum(axis=1) / PROBABILITIES[:, denominator].sum(axis=1)
    actual = compute_scores(write_hybrid_model(activation), np.append(FEATURE, np.nan), **settings)
    assert_allclose(actual, np.append(expected, np.nan), atol=1e-6)


@pytest.mark.parametrize(
    ("activation", "settings", "message"),
    [
        ("Softmax", {"signal": 0, "logits": True}, "are probabilities that sum to 1: remove logits"),
        ("Softmax", {"signal": 0, "background": 4}, "not probabilities.*list only classes"),
        ("Softmax", {"signal": 0, "background": "0-3"}, "column 0 is in both"),
        ("Softmax", {"signal": 10}, "unknown class '10': its classes are 0 to 5$"),
        ("Softmax", {"signal": "3-1"}, "unknown class '3-1'"),
        ("Sigmoid", {"signal": 0}, "list the background classes in background"),
    ],
)
def test_classes_that_do_not_match_the_outputs_are_an_error(activation, settings, message, write_hybrid_model):
    with pytest.raises(UserError, match=message):
        compute_scores(write_hybrid_model(activation), **settings)


def test_outputs_are_selected_by_name(write_model):
    nodes = [
        make_node("Identity", ["x"], ["regression"]),
        make_node("MatMul", ["x", "weights"], ["logits"]),
        make_node("Softmax", ["logits"], ["classes"]),
        make_node("Split", ["classes"], ["bb", "cc", "qq", "qcd"], axis=1),
    ]
    path = write_model(nodes, ["regression", "classes", "bb", "qcd"], {"weights": CLASS_WEIGHTS})
    bb, cc, _, qcd = PROBABILITIES.T
    assert_allclose(compute_scores(path, signal="bb"), bb, atol=1e-6)
    assert_allclose(compute_scores(path, signal="bb", background="qcd"), bb / (bb + qcd), atol=1e-6)
    assert_allclose(compute_scores(path, output="classes", signal=1), cc, atol=1e-6)
    assert_allclose(compute_scores(path, output="regression"), FEATURE, atol=1e-6)
    assert_allclose(compute_scores(path, output="regression", logits=True), expit(FEATURE), atol=1e-6)
    with pytest.raises(UserError, match="has the outputs regression, classes, bb, qcd: set output"):
        ExternalNetwork(file=path, inputs="feature").list_input_columns({})
    with pytest.raises(UserError, match="has no output 'score'"):
        compute_scores(path, output="score")
    with pytest.raises(UserError, match="classes has 4 values: set output to classes"):
        compute_scores(path, signal="classes")


@pytest.mark.parametrize("row_count", [1, 2, 200])
@pytest.mark.parametrize("batch_size", ["n", 1])
@pytest.mark.parametrize("traced_shape", [[1, 4], [1, -1]], ids=["fails_on_a_batch", "mixes_a_batch"])
def test_graph_traced_for_one_row_returns_the_score_of_each_row(traced_shape, batch_size, row_count, write_model):
    nodes = [
        make_node("MatMul", ["x", "weights"], ["logits"]),
        make_node("Reshape", ["logits", "shape"], ["row"]),
        make_node("Softmax", ["row"], ["y"]),
    ]
    path = write_model(nodes, constants={"weights": CLASS_WEIGHTS, "shape": traced_shape}, shape=[batch_size, 1])
    assert_allclose(compute_scores(path, FEATURE[:row_count], signal=2), PROBABILITIES[:row_count, 2], atol=1e-6)


@pytest.mark.parametrize("shape", [["n"], ["n", "features"], ["n", 1, 1], None])
def test_input_shape_can_be_a_vector_or_undeclared(shape, write_model):
    path = write_model([make_node("Sigmoid", ["x"], ["y"])], shape=shape)
    assert_allclose(compute_scores(path), expit(FEATURE), atol=1e-6)


def test_external_weights_are_listed_and_reloaded(write_model, tmp_path):
    options = {"save_as_external_data": True, "location": "parameters.bin", "size_threshold": 0}
    path = write_model([make_node("Mul", ["x", "factor"], ["y"])], constants={"factor": np.float32([2])}, **options)
    weights_path = tmp_path / "parameters.bin"
    assert ExternalNetwork(file=path, inputs="feature").files == [Path(path), weights_path]
    assert_allclose(compute_scores(path), 2 * FEATURE, rtol=1e-6)
    weights_path.write_bytes(np.float32([3]).tobytes())
    assert_allclose(compute_scores(path), 3 * FEATURE, rtol=1e-6)
    weights_path.unlink()
    with pytest.raises(UserError, match=r"can't read .*parameters\.bin"):
        compute_scores(path)

    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../parameters.bin"
    Path(path).write_bytes(model.SerializeToString())
    with pytest.raises(UserError, match="requires a path below its own directory"):
        compute_scores(path)
