"""Reducing the class outputs of a network to one score."""

import re
from collections.abc import Sequence

import numpy as np

from higgsjet.errors import UserError
from higgsjet.lazy_imports import scipy

SUM_TOLERANCE = 1e-2
"""The rounding error that a sum of probabilities may have, in half precision too."""
BOUND_TOLERANCE = 1e-5
"""The rounding error by which a probability may leave [0, 1], as a tree ensemble's sums do."""
MIN_EVIDENCE_ROWS = 8
"""Logits don't sum to 1 by chance in this many rows."""
MAX_LISTED_CHARACTERS = 300
"""The length at which an error message truncates a list of classes."""
INDEX_RANGE_PATTERN = re.compile(r"(\d+)-(\d+)")


def resolve_classes(classes: Sequence[int | str], labels: Sequence[int | str], column_count: int) -> list[int]:
    """Return the column indices of `classes`, each a label, an index, or an inclusive range such as 161-187.

    If the `labels` are integers, a number is a label and not an index.
    """
    indices = {str(label): index for index, label in enumerate(labels[:column_count])}
    choices = list(indices)
    if not any(isinstance(label, int) for label in labels):
        indices = {str(index): index for index in range(column_count)} | indices
        choices.insert(0, f"0 to {column_count - 1}")
    names = []
    for entry in map(str, classes):
        bounds = INDEX_RANGE_PATTERN.fullmatch(entry)
        if entry not in indices and bounds and {*bounds.groups()} <= indices.keys():
            range_names = [str(number) for number in range(int(bounds[1]), int(bounds[2]) + 1)]
            names += range_names or [entry]  # a reversed range is reported as an unknown class
        else:
            names.append(entry)
    for name in names:
        if name not in indices:
            raise UserError(f"unknown class '{name}': its classes are {', '.join(choices)[:MAX_LISTED_CHARACTERS]}")
    return sorted({indices[name] for name in names})


def _has_leading_distribution(values: np.ndarray, min_class_count: int, tolerance: float) -> np.ndarray:
    """Return for each row whether it starts with at least `min_class_count` probabilities that sum to 1."""
    is_non_negative = np.logical_and.accumulate(values >= -BOUND_TOLERANCE, axis=1)
    sums_to_one = abs(np.cumsum(values, axis=1) - 1) <= tolerance
    return np.any((is_non_negative & sums_to_one)[:, min_class_count - 1 :], axis=1)


def _check_logits(values: np.ndarray, min_class_count: int) -> None:
    """Raise `UserError` if `values` are probabilities already."""
    is_distribution = _has_leading_distribution(values, min_class_count, BOUND_TOLERANCE)
    if len(values) >= MIN_EVIDENCE_ROWS and is_distribution.all():
        raise UserError("logits is true, but its outputs are probabilities that sum to 1: remove logits")


def _check_probability_bounds(values: np.ndarray) -> None:
    invalid_values = values[abs(values - 0.5) > 0.5 + BOUND_TOLERANCE]
    if len(invalid_values):
        raise UserError(
            f"the outputs in signal and background are not probabilities, since one is {invalid_values[0]:.4g}: "
            "list only classes there, with every background class, and set logits to true if they precede a softmax"
        )


def _check_probability_sum(values: np.ndarray, min_class_count: int) -> None:
    if not _has_leading_distribution(values, min_class_count, SUM_TOLERANCE).all():
        raise UserError(
            "its outputs don't start with probabilities that sum to 1 and include the signal: "
            "list the background classes in background, and set logits to true if they precede a softmax"
        )


def compute_class_score(values: np.ndarray, signal: list[int], background: list[int], logits: bool) -> np.ndarray:
    """Return the probability of the `signal` columns of `values`, relative to those and the `background` columns.

    Without `background`, it is relative to all classes. Other values, such as an embedding, may follow probabilities.
    """
    shared_columns = set(signal) & set(background)
    if shared_columns:
        raise UserError(f"column {min(shared_columns)} is in both signal and background")
    class_columns = [*signal, *background]
    rows_without_nan = values[~np.isnan(values[:, class_columns]).any(axis=1)]
    min_class_count = max(max(class_columns) + 1, 2)
    if logits:
        _check_logits(rows_without_nan, min_class_count)
        if background:
            return scipy.special.softmax(values[:, class_columns], axis=1)[:, : len(signal)].sum(axis=1)
        return scipy.special.softmax(values, axis=1)[:, signal].sum(axis=1)

    _check_probability_bounds(rows_without_nan[:, class_columns])
    probabilities = values.clip(0, 1)
    signal_sum = probabilities[:, signal].sum(axis=1)
    if not background:
        _check_probability_sum(rows_without_nan, min_class_count)
        return signal_sum.clip(0, 1)
    total = probabilities[:, class_columns].sum(axis=1)
    return np.divide(signal_sum, total, out=np.full(len(values), np.nan), where=total > 0)
