"""The process that converts a Keras archive to ONNX for `export.py`. The model card is on its standard input."""

import sys
from pathlib import Path

from higgsjet.models.export import convert_to_onnx
from higgsjet.models.store import load_model

if __name__ == "__main__":
    keras_path, onnx_path = map(Path, sys.argv[1:])
    onnx_path.write_bytes(convert_to_onnx(load_model(keras_path), sys.stdin.buffer.read().decode()))
