"""An entry of the config's `onnx` section: a network trained elsewhere, whose score is a column."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from higgsjet.analysis.images import Shape
from higgsjet.errors import UserError
from higgsjet.lazy_imports import scipy
from higgsjet.models.class_scores import MAX_LISTED_CHARACTERS, compute_class_score, resolve_classes
from higgsjet.models.export import CARD_NAME, OUTPUT_NAME
from higgsjet.models.external_inputs import (
    InferenceBatch,
    NetworkInput,
    can_fill_shape,
    check_feature_name,
    find_feature_axes,
    has_sequence_feature,
)
from higgsjet.models.formulas import Formula
from higgsjet.models.named_features import FeatureSpec
from higgsjet.models.onnx_graph import ClassLabels
from higgsjet.models.preprocessing import FeatureGroup, Preprocessing, Scaling, read_preprocessing
from higgsjet.models.runtime import DeclaredShape, OnnxSession, OutputTables, list_model_files, load_session
from higgsjet.settings import Settings, ensure_list

CANDIDATES_PER_BATCH = 1024
"""The number of candidates whose input tensors are in memory at once."""
SIGMOID_SIGNAL_CLASS = 1
"""The label that a binary classifier with one output gives to the signal."""


def _ensure_class_list(value: object) -> object:
    return [value] if isinstance(value, int | str) else value


FeatureNames = Annotated[tuple[str, ...], BeforeValidator(ensure_list), Field(min_length=1)]
ClassNames = Annotated[tuple[int | str, ...], BeforeValidator(_ensure_class_list)]


class ExternalNetwork(Settings):
    file: str
    """The ONNX file, relative to the config."""
    inputs: FeatureNames | dict[str, FeatureNames] | None = None
    """The names of its features in order, or such a list for each of its inputs. A file from `export` needs none."""
    preprocess: str | None = None
    """Instead of `inputs`, weaver's preprocess.json or YAML data config, with the features and their scaling."""
    missing: float | None = None
    """The value that replaces NaN in `inputs`, as in the network's training. With null, the network gets the NaN."""
    output: str | None = None
    """The name of the output that holds the score or the classes, if the network has several besides a label."""
    signal: ClassNames = ()
    """The signal classes: indices from 0, ranges such as 0-8, class labels, or names of outputs with one value."""
    background: ClassNames = ()
    """The background classes; by default, all the others. The score is P(signal) / (P(signal) + P(background))."""
    logits: bool = False
    """Whether the outputs need a softmax, or a single output a sigmoid, to become probabilities."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.inputs and self.preprocess:
            raise ValueError(f"give inputs or preprocess ({self.preprocess}), not both")
        if self.missing is not None and not self.inputs:
            raise ValueError(f"missing is {self.missing:g}, but it only applies to the features in inputs")
        for name in self.signal:
            if name in self.background:
                raise ValueError(f"class {name} is in both signal and background")
        return self

    @property
    def files(self) -> list[Path]:
        """All files that the score depends on."""
        preprocessing_files = [Path(self.preprocess)] if self.preprocess else []
        return [*list_model_files(self.file), *preprocessing_files]

    def list_input_columns(self, tensor_shapes: Mapping[str, Shape]) -> list[str]:
        """Return the columns and tensors that it reads, for a selection whose tensors have `tensor_shapes`.

        Raise `UserError` if its inputs cannot be filled or its output is ambiguous, so that a run fails early.
        """
        session = load_session(self.file)
        columns = []
        for network_input in self._resolve_inputs(session, tensor_shapes).values():
            columns += network_input.list_columns()
        self._select_outputs(session)
        return list(dict.fromkeys(columns))

    def uses_tracks(self, tensor_shapes: Mapping[str, Shape]) -> bool:
        """Return whether it needs a file with impact parameters, beyond what `list_input_columns` implies."""
        inputs = self._resolve_inputs(load_session(self.file), tensor_shapes)
        return any(network_input.uses_tracks for network_input in inputs.values())

    def _iter_output_tables(
        self,
        session: OnnxSession,
        output_names: list[str],
        stored_columns: Mapping[str, Any],
        get_column: Callable[[str], np.ndarray],
        tensor_shapes: Mapping[str, Shape],
    ) -> Iterator[OutputTables]:
        """Yield the outputs in `output_names` for each batch of the candidates."""
        inputs = self._resolve_inputs(session, tensor_shapes)
        for start in range(0, len(stored_columns["pt"]), CANDIDATES_PER_BATCH):
            row_slice = slice(start, start + CANDIDATES_PER_BATCH)
            batch = InferenceBatch(stored_columns, get_column, tensor_shapes, row_slice)
            tensors = {name: network_input.build_tensor(batch) for name, network_input in inputs.items()}
            yield session.compute_outputs(tensors, output_names)

    def __call__(
        self,
        stored_columns: Mapping[str, Any],
        get_column: Callable[[str], np.ndarray],
        tensor_shapes: Mapping[str, Shape],
    ) -> np.ndarray:
        """Return each candidate's score. `stored_columns` has the tensors, and `get_column` returns other values."""
        session = load_session(self.file)
        output_names = self._select_outputs(session)
        scores = [np.zeros(0)]
        for tables in self._iter_output_tables(session, output_names, stored_columns, get_column, tensor_shapes):
            with _prefix_errors(self.file):
                scores.append(self._compute_scores(session, tables))
        return np.concatenate(scores)

    def compute_class_columns(
        self,
        stored_columns: Mapping[str, Any],
        get_column: Callable[[str], np.ndarray],
        tensor_shapes: Mapping[str, Shape],
    ) -> dict[str, np.ndarray]:
        """Return every output as it is, as `score_CLASS` or `score_INDEX`. There must be a candidate.

        The column `score` is added if `signal` is set, or if the network has one output.
        """
        session = load_session(self.file)
        output_names = self._select_outputs(session)
        batches = self._iter_output_tables(session, output_names, stored_columns, get_column, tensor_shapes)
        tables = [np.concatenate(output_batches) for output_batches in zip(*batches, strict=True)]
        values = np.hstack(tables).astype(np.float32)
        columns = {}
        with _prefix_errors(self.file):
            labels = self._get_column_labels(session, tables)
            if self.signal or values.shape[1] == 1:
                columns[OUTPUT_NAME] = self._compute_scores(session, tables)
        for index, column in enumerate(values.T if values.shape[1] > 1 else ()):
            label = str(labels[index]).removeprefix("label_") if index < len(labels) else index
            columns[f"{OUTPUT_NAME}_{label}"] = column.copy()
        return columns

    def _load_preprocessing(self, session: OnnxSession) -> Preprocessing:
        """Return the features of each input: from `preprocess`, from `inputs`, or by the names that `export` gave."""
        if self.preprocess:
            return read_preprocessing(Path(self.preprocess))
        features_by_input: dict[str, tuple[str, ...]]
        if isinstance(self.inputs, tuple):
            features_by_input = {next(iter(session.input_shapes)): self.inputs}
        elif self.inputs:
            features_by_input = self.inputs
        elif CARD_NAME in session.metadata:
            card_features = json.loads(session.metadata[CARD_NAME] or "{}").get("features")
            if card_features:
                spec = FeatureSpec.model_validate(card_features)
                return Preprocessing(spec.groups, definitions=spec.definitions)
            features_by_input = {name: (name,) for name in session.input_shapes}
        else:
            raise UserError(
                f"set inputs or preprocess to the features of {self.file}: it takes {_format_inputs(session)}"
            )
        scaling = Scaling(replace_nan_value=self.missing)
        groups = {
            input_name: FeatureGroup(var_names=list(features), var_infos=dict.fromkeys(features, scaling))
            for input_name, features in features_by_input.items()
        }
        return Preprocessing(groups)

    def _resolve_inputs(self, session: OnnxSession, tensor_shapes: Mapping[str, Shape]) -> dict[str, NetworkInput]:
        """Return each input of the network, by name. Raise `UserError` if one cannot be filled."""
        preprocessing = self._load_preprocessing(session)
        has_missing_inputs = not set(session.input_shapes) <= set(preprocessing.groups)
        # Weaver's files may describe inputs that the export has dropped.
        has_extra_inputs = bool(self.inputs) and len(preprocessing.groups) > len(session.input_shapes)
        if has_missing_inputs or has_extra_inputs:
            raise UserError(f"{self.file} takes {_format_inputs(session)}: give the features of each, by that name")
        return {
            name: self._resolve_input(name, shape[1:], preprocessing, tensor_shapes)
            for name, shape in session.input_shapes.items()
        }

    def _resolve_input(
        self, name: str, shape: DeclaredShape, preprocessing: Preprocessing, tensor_shapes: Mapping[str, Shape]
    ) -> NetworkInput:
        """Match an input's features to its `shape`, which excludes the batch axis."""
        group = preprocessing.groups[name]
        features = group.var_names
        with _prefix_errors(self.preprocess):
            formulas = {feature: Formula(feature, preprocessing.definitions) for feature in features}
        operands = [operand for formula in formulas.values() for operand in formula.operands]
        with _prefix_errors(self.file):
            for operand in operands:
                check_feature_name(operand, is_only_feature=len(features) == 1)

        description = _format_input(name, (None, *shape))
        has_sequences = has_sequence_feature(operands, tensor_shapes)
        if not can_fill_shape(shape, features, has_sequences, tensor_shapes):
            raise UserError(f"{self.file} takes {description}, which {features} can't fill")
        feature_axes = find_feature_axes(shape, len(features))
        is_ambiguous = len(feature_axes) > 1 and shape != (1, 1) and features[0] not in tensor_shapes
        if is_ambiguous and not self.preprocess:  # weaver puts the features first
            raise UserError(
                f"{self.file} takes {description}, "
                f"so the axis of its {len(features)} features can't be distinguished from that of the particles"
            )
        has_features_first = len(shape) == 2 and 0 in feature_axes
        return NetworkInput(group, formulas, shape, has_features_first, has_sequences)

    def _select_outputs(self, session: OnnxSession) -> list[str]:
        """Return the names of the outputs that the score is computed from."""
        classes = [str(name) for name in (*self.signal, *self.background)]
        has_class_settings = self.logits or self.background or not set(classes) <= {"0", OUTPUT_NAME}
        if CARD_NAME in session.metadata and has_class_settings:
            raise UserError(f"{self.file} is from higgsjet export, so signal, background and logits don't apply")
        output_names = ", ".join(session.output_names)
        if self.output is not None:
            if self.output not in session.output_names:
                raise UserError(f"{self.file} has no output '{self.output}': its outputs are {output_names}")
            return [self.output]
        if self._has_output_per_class(session):
            return classes
        score_outputs = session.score_output_names or session.output_names
        if len(score_outputs) > 1:
            raise UserError(f"{self.file} has the outputs {output_names}: set output to the one with the score")
        return score_outputs

    def _has_output_per_class(self, session: OnnxSession) -> bool:
        """Return whether `signal` and `background` name outputs, and not the columns of one output."""
        classes = {*self.signal, *self.background}
        return bool(classes) and classes <= set(session.output_names)

    def _get_column_labels(self, session: OnnxSession, tables: OutputTables) -> ClassLabels:
        """Return the class label of each column of `tables`, or no labels if no file names them."""
        if self._has_output_per_class(session):
            output_names = self._select_outputs(session)
            for name, table in zip(output_names, tables, strict=True):
                if table.shape[1] > 1:
                    raise UserError(
                        f"its output {name} has {table.shape[1]} values: "
                        f"set output to {name}, and list its signal classes in signal"
                    )
            return tuple(output_names)
        if len(session.class_labels) == sum(table.shape[1] for table in tables):
            return session.class_labels
        return read_preprocessing(Path(self.preprocess)).class_names if self.preprocess else ()

    def _compute_scores(self, session: OnnxSession, tables: OutputTables) -> np.ndarray:
        """Reduce the network's output `tables` to one score for each row."""
        values = np.hstack(tables).astype(float)
        if CARD_NAME in session.metadata:
            return values[:, 0]
        column_count = values.shape[1]
        labels = self._get_column_labels(session, tables)
        if column_count == 1:
            if self.background:
                raise UserError("its output is one value, so background doesn't apply")
            other_classes = [name for name in self.signal if name != SIGMOID_SIGNAL_CLASS]
            resolve_classes(other_classes, labels, column_count)  # raises for an unknown class
            return scipy.special.expit(values[:, 0]) if self.logits else values[:, 0]
        if not self.signal:
            listed_labels = f" ({', '.join(map(str, labels))[:MAX_LISTED_CHARACTERS]})" if labels else ""
            raise UserError(f"it has {column_count} outputs{listed_labels}: set signal to the signal's classes")
        signal_columns = resolve_classes(self.signal, labels, column_count)
        background_columns = resolve_classes(self.background, labels, column_count)
        return compute_class_score(values, signal_columns, background_columns, self.logits)


@contextmanager
def _prefix_errors(path: str | None) -> Iterator[None]:
    """Put `path` in front of the message of a `UserError` from the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _format_input(name: str, shape: DeclaredShape) -> str:
    sizes = " × ".join(str(size or "any") for size in shape)
    return f"{name} ({sizes})"


def _format_inputs(session: OnnxSession) -> str:
    return ", ".join(_format_input(name, shape) for name, shape in session.input_shapes.items())
