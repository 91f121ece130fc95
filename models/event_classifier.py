"""A small dense network on event-level columns: its settings, and its evaluation in NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from higgsjet.lazy_imports import scipy
from higgsjet.models.settings import Fold
from higgsjet.settings import NonEmptyNameList, Settings

if TYPE_CHECKING:
    from higgsjet.models.cross_validation import Columns


class ClassifierSettings(Settings):
    inputs: tuple[str, ...] = Field(min_length=1, max_length=200)
    """The columns or expressions that it reads, each with one number for an event. A missing value is allowed."""
    regions: NonEmptyNameList | None = None
    """The regions whose events it trains on; null for the signal regions."""
    signal: NonEmptyNameList | None = None
    """The processes whose score should be 1; null for all signals."""
    background: NonEmptyNameList | None = None
    """The processes whose score should be 0; null for all others with the role background or minor."""
    layers: tuple[Annotated[int, Field(ge=1, le=512)], ...] = Field((32, 32), max_length=8)
    """The width of each hidden layer."""
    folds: int = Field(5, ge=3, le=20)
    """The number of networks. Each scores one part of the events, stops early on another and trains on the rest."""
    learning_rate: PositiveFloat = 0.005
    """The learning rate of Adam."""
    max_epochs: int = Field(100, ge=1, le=10_000)
    """Training ends here, or earlier once the validation loss no longer falls."""


@dataclass(frozen=True)
class DenseNetwork:
    """One fold's network: ReLU layers and a sigmoid output."""

    centres: list[float]
    widths: list[float]
    """The median and the half-width of the central 68% of each input, in the training events."""
    kernels: list[list[list[float]]]
    biases: list[list[float]]

    def transform_inputs(self, values: np.ndarray) -> np.ndarray:
        """Return the features of (events, inputs) `values`: each one's scaled value, and then whether it is missing.

        The arcsinh compresses the tails of quantities such as pT.
        """
        is_missing = ~np.isfinite(values)
        scaled = np.arcsinh((values - self.centres) / self.widths)
        return np.hstack([np.where(is_missing, 0, scaled), is_missing]).astype(np.float32)

    @cached_property
    def _layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(np.array(kernel), np.array(bias)) for kernel, bias in zip(self.kernels, self.biases, strict=True)]

    def compute_scores(self, values: np.ndarray) -> np.ndarray:
        """Return the score, from 0 to 1, of each row of (events, inputs) `values`."""
        activations = self.transform_inputs(values)
        *hidden_layers, (output_kernel, output_bias) = self._layers
        for kernel, bias in hidden_layers:
            activations = np.maximum(activations @ kernel + bias, 0)
        return scipy.special.expit(activations @ output_kernel + output_bias)[:, 0]


@dataclass(frozen=True)
class EventClassifier:
    """A derived column: each event's score from the fold that neither trained nor validated on it.

    Data is divided among the folds by the same hash, so its scores are distributed as the simulation's.
    """

    inputs: list[str]
    networks: list[DenseNetwork]
    """By fold number."""

    def __call__(self, rows: Columns) -> np.ndarray:
        values = read_inputs(rows, self.inputs)
        scores = np.empty(len(values))
        for number, network in enumerate(self.networks):
            is_test = Fold(number, len(self.networks)).is_test(rows["identity"])
            scores[is_test] = network.compute_scores(values[is_test])
        return scores


def read_inputs(rows: Columns, inputs: list[str]) -> np.ndarray:
    """Return the columns `inputs` of `rows`, with shape (events, inputs)."""
    return np.column_stack([rows[name] for name in inputs]).astype(float)
