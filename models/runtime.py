"""Running an ONNX file with ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from higgsjet.analysis.features.raw_constituents import RAW_CONSTITUENTS
from higgsjet.errors import UserError, format_error_line
from higgsjet.models.onnx_graph import MAX_CACHED_MODELS, get_file_version, read_graph_summary

ROWS_PER_BATCH = 128
MIN_VERIFIED_ROWS = 32
FATAL_LOG_LEVEL = 4
NUMPY_TYPE_NAMES = {"float": "float32", "double": "float64"}
"""NumPy's names for ONNX's element types, where they differ."""
SCORE_TYPE_PREFIXES = ("tensor(float", "tensor(double", "seq(map(")
"""The prefixes of the output types that can hold scores. A classifier's label is an integer or a string."""

DeclaredShape = tuple[int | None, ...]
"""A tensor's shape, with None for an axis of any size."""
OutputTables = list[np.ndarray]
"""For each requested output, an array with a row for each event."""


def _create_runtime_session(path: Path, content: bytes | None) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the import would start the telemetry
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each core already has a worker process
    options.log_severity_level = FATAL_LOG_LEVEL
    try:
        return onnxruntime.InferenceSession(content or path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise UserError(f"{path} is no ONNX network that can run here: {format_error_line(error)}") from None


def _get_declared_shape(graph_input: Any) -> DeclaredShape:
    """Return the shape of an input, or (events, features) of any size if it declares none."""
    if not graph_input.shape:
        return None, None
    return tuple(size if isinstance(size, int) else None for size in graph_input.shape)


def _get_numpy_type(graph_input: Any) -> str:
    element_type = graph_input.type.removeprefix("tensor(").rstrip(")")
    return NUMPY_TYPE_NAMES.get(element_type, element_type)


class OnnxSession:
    """A loaded ONNX graph, which is run in batches of a size that it supports."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """Load the file at `path`. If the serialised `content` is given, `path` only names it in errors."""
        self.path = path
        self.session = _create_runtime_session(path, content)
        inputs = self.session.get_inputs()
        outputs = self.session.get_outputs()
        self.input_shapes = {graph_input.name: _get_declared_shape(graph_input) for graph_input in inputs}
        """The first axis of each is the batch."""
        self.input_types = {graph_input.name: _get_numpy_type(graph_input) for graph_input in inputs}
        self.output_names = [output.name for output in outputs]
        self.score_output_names = [output.name for output in outputs if output.type.startswith(SCORE_TYPE_PREFIXES)]
        self.class_labels = () if content else read_graph_summary(path).class_labels
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.fixed_batch_size = next((shape[0] for shape in self.input_shapes.values() if shape[0]), None)
        if RAW_CONSTITUENTS in self.input_shapes and not self.fixed_batch_size:
            self.fixed_batch_size = 1  # a transformer's pairs of one jet already fill the CPU's cache
        self._is_batching_verified = False

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the first output, with a row for each event. `inputs` must hold at least one."""
        return self.compute_outputs(inputs, self.output_names[:1])[0]

    def compute_outputs(self, inputs: Mapping[str, np.ndarray], output_names: Sequence[str]) -> OutputTables:
        """Return the outputs in `output_names`. `inputs` must hold at least one event."""
        row_count = len(next(iter(inputs.values())))
        batch_size = self.fixed_batch_size or ROWS_PER_BATCH
        batch_outputs = []
        for start in range(0, row_count, batch_size):
            rows = np.arange(start, min(start + batch_size, row_count))
            if self.fixed_batch_size:
                batch_outputs.append(self._run_batch(inputs, np.resize(rows, batch_size), output_names))
                continue
            tables = self._run_verified_batch(inputs, rows, output_names)
            if tables is None:
                self._run_batch(inputs, rows[:1], output_names)  # raises if batching is not the cause of the failure
                self.fixed_batch_size = 1
                return self.compute_outputs(inputs, output_names)
            batch_outputs.append(tables)
        return [np.concatenate(output_batches)[:row_count] for output_batches in zip(*batch_outputs, strict=True)]

    def _run_verified_batch(
        self, inputs: Mapping[str, np.ndarray], rows: np.ndarray, output_names: Sequence[str]
    ) -> OutputTables | None:
        """Return the outputs for `rows`, or None if the graph was traced for one row despite its dynamic batch axis.

        Such a graph fails on a batch or mixes its rows, so batches are compared with single rows until one of
        `MIN_VERIFIED_ROWS` rows has agreed.
        """
        try:
            tables = self._run_batch(inputs, rows, output_names)
        except UserError:
            return None
        if self._is_batching_verified or len(rows) == 1:
            return tables
        for index in (0, len(rows) // 2, len(rows) - 1):
            try:
                single_row_tables = self._run_batch(inputs, rows[[index]], output_names)
            except UserError:  # a graph that squeezes its batch axis runs only on several rows
                break
            for table, (expected_row,) in zip(tables, single_row_tables, strict=True):
                if not _is_same_row(table[index], expected_row):
                    return None
        self._is_batching_verified = len(rows) >= MIN_VERIFIED_ROWS
        return tables

    def _run_batch(
        self, inputs: Mapping[str, np.ndarray], rows: np.ndarray, output_names: Sequence[str]
    ) -> OutputTables:
        for name, values in inputs.items():
            if "float" not in self.input_types[name] and np.isnan(values[rows]).any():
                raise UserError(f"{self.path} takes {name} as {self.input_types[name]}, and one of its features is NaN")
        try:
            batch = {name: values[rows].astype(self.input_types[name]) for name, values in inputs.items()}
            return [self._convert_to_table(output, len(rows)) for output in self.session.run(output_names, batch)]
        except Exception as error:
            raise UserError(f"{self.path} fails on its inputs: {format_error_line(error)}") from None

    def _convert_to_table(self, output: Any, row_count: int) -> np.ndarray:
        """Convert a tensor, or a classifier's list of maps from label to probability."""
        if isinstance(output, list):
            output = [[probabilities[label] for label in self.class_labels] for probabilities in output]
        table = np.reshape(output, (row_count, -1))
        return table if table.dtype.kind == "f" else table.astype(float)


def _is_same_row(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def list_model_files(path: Path | str) -> list[Path]:
    """Return the ONNX file at `path`, followed by the files with its external weights."""
    return [Path(path), *read_graph_summary(Path(path)).weight_files]


def load_session(path: Path | str) -> OnnxSession:
    """Return the session of an ONNX file. It is cached in the process until the file or its weights change."""
    file_versions = tuple(map(get_file_version, list_model_files(path)))
    return _load_cached_session(Path(path).absolute(), file_versions)


@lru_cache(maxsize=MAX_CACHED_MODELS)
def _load_cached_session(path: Path, _file_versions: tuple[tuple[int, ...], ...]) -> OnnxSession:
    return OnnxSession(path)
