"""Converting a trained Keras model to ONNX."""

import json
import logging
import os
import subprocess
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from higgsjet.analysis.features.tensors import NAMED_FEATURES
from higgsjet.errors import UserError, format_error_line
from higgsjet.models.backend_choice import BACKEND_VARIABLE
from higgsjet.outputs import CREATOR_MARK

OPSET_VERSION = 17
OUTPUT_NAME = "score"
CARD_NAME = "higgsjet.json"
"""The name of the model card, both as a key of the ONNX metadata and as a member of a Keras archive."""


def _convert_in_subprocess(model: Any, card_json: str) -> bytes:
    """Convert a model of JAX or PyTorch with TensorFlow, since a process can't change its Keras backend."""
    from higgsjet.models import export_worker  # it imports this module

    with TemporaryDirectory() as directory:
        keras_path = Path(directory, "model.keras")
        onnx_path = Path(directory, "model.onnx")
        model.save(keras_path)
        process = subprocess.run(
            [sys.executable, "-P", "-m", export_worker.__name__, keras_path, onnx_path],
            input=card_json,
            env=os.environ | {BACKEND_VARIABLE: "tensorflow", "CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            encoding="utf-8",
        )
        if process.returncode:
            last_line = process.stderr.strip().rpartition("\n")[2]
            raise UserError(f"TensorFlow can't convert the model to ONNX: {format_error_line(last_line)}")
        return onnx_path.read_bytes()


def convert_to_onnx(model: Any, card_json: str) -> bytes:
    """Return `model` as a serialised ONNX graph that includes its preprocessing.

    The metadata holds the model card and the names of the features.
    """
    from higgsjet.models.backend import BACKEND_NAME

    if BACKEND_NAME != "tensorflow":
        return _convert_in_subprocess(model, card_json)
    import tensorflow as tf

    input_names = list(model.input)
    with warnings.catch_warnings(action="ignore"):  # the converter uses deprecated functions of its dependencies
        import onnx
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        input_specs = [tf.TensorSpec(tensor.shape, tf.float32, name) for name, tensor in model.input.items()]
        call_model = tf.function(
            lambda *arrays: {OUTPUT_NAME: model(dict(zip(input_names, arrays, strict=True)), training=False)}
        )
        onnx_model, _ = tf2onnx.convert.from_function(call_model, input_specs, opset=OPSET_VERSION)
    feature_names = {name: NAMED_FEATURES[name] for name in input_names if name in NAMED_FEATURES}
    onnx.helper.set_model_props(onnx_model, {CARD_NAME: card_json, "features": json.dumps(feature_names)})
    onnx_model.doc_string = CREATOR_MARK
    return onnx_model.SerializeToString()
