"""What an ONNX file declares and ONNX Runtime doesn't report: its external weight files and its class labels."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from higgsjet.errors import UserError, convert_read_errors

MAX_CACHED_MODELS = 24
"""The size of each per-process cache of loaded model files."""
LABEL_ATTRIBUTES = ("classlabels_ints", "classlabels_int64s", "classlabels_strings")
LABEL_INITIALIZER = "classes"  # skl2onnx's name for the labels of a classifier that has no operator of its own

ClassLabels = tuple[int | str, ...]


class GraphSummary(NamedTuple):
    weight_files: tuple[Path, ...] = ()
    class_labels: ClassLabels = ()
    """The labels of a converted classifier, in the order of its probabilities."""


def get_file_version(path: Path) -> tuple[int, ...]:
    """Return a cache key that changes whenever `path` is written or replaced."""
    with convert_read_errors(path):
        status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_graph_summary(path: Path) -> GraphSummary:
    """Return the summary of the model in `path`, which is parsed once for each version of the file."""
    return _parse_graph_summary(path.absolute(), get_file_version(path))


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _parse_graph_summary(path: Path, _version: tuple[int, ...]) -> GraphSummary:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        with convert_read_errors(path):
            model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:  # ONNX Runtime either reads its own format, or reports what is wrong with the file
        return GraphSummary()
    locations = sorted({os.path.normpath(location) for location in _find_weight_locations(model)})
    for location in locations:
        if Path(location).is_absolute() or os.pardir in Path(location).parts:
            raise UserError(f"{path} has its weights in {location}, and ONNX requires a path below its own directory")
    return GraphSummary(tuple(path.parent / location for location in locations), _find_class_labels(model.graph))


def _find_weight_locations(message: Any) -> Iterator[str]:
    """Yield the file of each external tensor below a protobuf `message`, in subgraphs and attributes too."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            children = [value] if hasattr(value, "ListFields") else value
            for child in children:
                yield from _find_weight_locations(child)


def _find_class_labels(graph: Any) -> ClassLabels:
    """Return the labels of the last node that has any. Earlier nodes are the members of an ensemble."""
    from onnx import numpy_helper

    initializers = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name in LABEL_ATTRIBUTES and (attribute.ints or attribute.strings):
                return (*attribute.ints, *(label.decode() for label in attribute.strings))
        if node.op_type == "ArrayFeatureExtractor" and node.input[0].startswith(LABEL_INITIALIZER):
            tensor = initializers.get(node.input[0])
            if tensor is not None and tensor.data_location != tensor.EXTERNAL:
                return tuple(numpy_helper.to_array(tensor).ravel().tolist())
    return ()
