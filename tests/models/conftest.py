"""Fixtures that several tests of the models share."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from higgsjet.analysis.selections.double_b import DoubleBSelection


@pytest.fixture(scope="session")
def candidates(higgs_events):
    """The selected candidates of 40 Higgs events, with every image and set."""
    return DoubleBSelection().select_candidates(higgs_events[:40]).candidates


@pytest.fixture
def write_model(tmp_path):
    """Return a function that saves an ONNX graph with the input `x`, and returns its path.

    Each of `outputs` is a declaration, or the name of a float tensor of any shape.
    """

    def write_graph(
        nodes,
        outputs=("y",),
        constants=None,
        shape=("n", 1),
        input_type=TensorProto.FLOAT,
        file_name="model.onnx",
        **save_options,
    ):
        declared_outputs = [
            helper.make_tensor_value_info(output, TensorProto.FLOAT, None) if isinstance(output, str) else output
            for output in outputs
        ]
        initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
        inputs = [helper.make_tensor_value_info("x", input_type, shape)]
        graph = helper.make_graph(nodes, "test", inputs, declared_outputs, initializers)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
        path = str(tmp_path / file_name)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path, **save_options)
        return path

    return write_graph
