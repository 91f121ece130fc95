"""Reading the weights of a weaver model from a PyTorch or ONNX file, without PyTorch and without running its code."""

import pickle
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

import numpy as np

from higgsjet.errors import UserError, convert_read_errors, format_error_line
from higgsjet.models.runtime import is_onnx

WEIGHT_SUFFIXES = (".pt", ".pth", ".onnx")
MAX_FILE_BYTES = 2**30
STORAGE_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "mod.")
"""The prefixes that DataParallel, torch.compile and weaver's wrapper classes put before each name."""

StateDict = dict[str, np.ndarray]
"""Weights by their names in PyTorch, and in its layouts."""


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: Sequence[int], strides: Sequence[int], *_options: object
) -> np.ndarray:
    """Return a view of `storage`. NumPy raises if it would extend beyond the buffer."""
    if prod(shape) > storage.size:
        raise ValueError(f"a tensor of shape {shape} has only {storage.size} stored values")
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)


class _TensorUnpickler(pickle.Unpickler):
    """Reads a mapping of tensors from an archive of `torch.save`. It imports nothing that the file names."""

    def __init__(self, archive: ZipFile, pickle_name: str) -> None:
        super().__init__(archive.open(pickle_name))
        self.archive = archive
        self.storage_directory = PurePosixPath(pickle_name).with_name("data")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _rebuild_tensor(*arguments)  # a pickle can set attributes on what it gets
        if module == "torch" and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only a state_dict of tensors is read")

    def persistent_load(self, storage_id: Any) -> np.ndarray:
        _, element_type, key, *_ = storage_id
        if element_type not in STORAGE_TYPES.values():
            raise pickle.UnpicklingError(f"unknown storage type {element_type}")
        return np.frombuffer(self.archive.read(f"{self.storage_directory}/{key}"), element_type)


def _read_torch_weights(path: Path) -> StateDict:
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise ValueError(f"its content exceeds {MAX_FILE_BYTES} bytes")
        pickle_names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if not pickle_names:
            raise ValueError("the archive has no data.pkl")
        return dict(_TensorUnpickler(archive, pickle_names[0]).load())


def _iter_onnx_weights(graph: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the weights in the graph of a Particle Transformer, under their names in PyTorch.

    The exporter keeps the name of a weight that it has not changed. The others are identified by the order of the
    nodes: transposed matrices, the halves of a split `in_proj`, convolutions with their normalisation, and `c_attn`.
    """
    from onnx import numpy_helper

    stored_tensors = (tensor for tensor in graph.initializer if tensor.data_location != tensor.EXTERNAL)
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in stored_tensors}
    yield from ((name, values) for name, values in tensors.items() if name.startswith(WRAPPER_PREFIXES))

    operations = [(node.op_type, [name for name in node.input if name in tensors]) for node in graph.node]
    block_name = ""
    convolution_count = 0
    projection_parts: list[tuple[np.ndarray, np.ndarray]] = []
    for (operator, names), (_, next_names) in pairwise(operation for operation in operations if operation[1]):
        values = tensors[names[0]]
        if ".pre_attn_norm." in names[0]:
            block_name = names[0].partition(".pre_attn_norm.")[0]
            projection_parts = []
        elif operator == "Conv":
            yield f"pair_embed.embed.{3 * convolution_count + 1}.weight", values
            yield f"pair_embed.embed.{3 * convolution_count + 1}.bias", tensors[names[1]]
            convolution_count += 1
        elif operator == "Mul" and values.ndim == 4:
            if values.size != values.shape[-1]:
                raise ValueError("only exports of weaver before version 0.5 are read: give the .pt file")
            yield f"{block_name}.c_attn", values
        elif operator == "MatMul" and next_names[0].endswith("bias"):
            yield next_names[0].removesuffix("bias") + "weight", values.T
        elif operator == "MatMul":
            projection_parts.append((values.T, tensors[next_names[0]]))
            kernels, biases = zip(*projection_parts, strict=True)
            yield f"{block_name}.attn.in_proj_weight", np.concatenate(kernels)
            yield f"{block_name}.attn.in_proj_bias", np.concatenate(biases)


def _read_onnx_weights(path: Path) -> StateDict:
    import onnx

    return dict(_iter_onnx_weights(onnx.load_model_from_string(path.read_bytes()).graph))


def _strip_wrapper_prefixes(name: str) -> str:
    while name.startswith(WRAPPER_PREFIXES):
        name = name.partition(".")[2]
    return name


def read_state_dict(path: Path) -> StateDict:
    """Return the float32 weights in an ONNX export or in a `state_dict` that `torch.save` wrote."""
    with convert_read_errors(path):
        file_size = path.stat().st_size
    try:
        if file_size > MAX_FILE_BYTES:
            raise ValueError(f"it exceeds {MAX_FILE_BYTES} bytes")
        weights = _read_onnx_weights(path) if is_onnx(path) else _read_torch_weights(path)
        return {_strip_wrapper_prefixes(name): np.array(values, np.float32) for name, values in weights.items()}
    except Exception as error:  # a malformed pickle or graph raises many types
        raise UserError(f"can't read the weights in {path}: {format_error_line(error)}") from None
