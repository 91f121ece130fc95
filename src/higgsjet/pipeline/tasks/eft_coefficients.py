"""The EFT coefficients of the generated signal. It is a task of its own, since it opens the signal's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from higgsjet.fits.eft.weights import compute_coefficients
from higgsjet.pipeline.selection_output import SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.processors.io.open_file import OpenFile, read_file
from higgsjet.processors.layouts.base import WEIGHT_BRANCHES

EFT_BRANCHES = (*WEIGHT_BRANCHES, "Generator_binvar")


@dataclass(frozen=True)
class EftFiles:
    paths: list[list[str]]
    """The files of each signal that has EFT weights."""
    relative_scales: list[float]
    """The factor on each signal's weights, as a share of the largest."""
    file_versions: list[list[str]]

    @property
    def cache_identity(self) -> object:
        return self.relative_scales, self.file_versions


def list_eft_files(context: TaskContext, settings: None, selection: SelectionOutput) -> EftFiles:
    """Return the part of `selection` that the coefficients depend on."""
    samples = [selection.samples[name] for name in selection.eft_samples]
    largest_scale = max(sample.scale for sample in samples)
    return EftFiles(
        [sample.list_input_files() for sample in samples],
        [round(sample.scale / largest_scale, 9) for sample in samples],
        [sample.summary.file_versions for sample in samples],
    )


def _read_eft_branches(file: OpenFile) -> np.ndarray:
    branches = file.events.read_columns(EFT_BRANCHES, 0, file.events.entries)
    return np.array([np.asarray(branches[name], float) for name in EFT_BRANCHES])


def compute_eft_coefficients(context: TaskContext, thresholds: Sequence[float], files: EftFiles) -> dict[str, Any]:
    """Return the coefficients above each threshold in the hard process's pT, as in a fixed-order calculation."""
    tables = [
        read_file(path, _read_eft_branches) * np.array([[scale]] * len(WEIGHT_BRANCHES) + [[1]])
        for paths, scale in zip(files.paths, files.relative_scales, strict=True)
        for path in paths
    ]
    *weights, pt = np.hstack(tables)
    coefficients = [
        compute_coefficients(threshold, *(weight[pt > threshold] for weight in weights))
        for threshold in thresholds
        if np.any(pt > threshold)
    ]
    return {"eft": {"coefficients": coefficients}}
