"""Selecting data that is blinded in a regressed mass, which is only known once its network is trained.

Such data is selected after the training, and the network decides which rows are written. So no shard, cutflow or
manifest ever holds or counts a candidate in the window.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from higgsjet.analysis.features.tensors import REGRESSED_MASS
from higgsjet.analysis.images import Shape
from higgsjet.models.scoring import HeldOutScorer
from higgsjet.models.settings import Fold
from higgsjet.pipeline.selection_output import SelectionSummary
from higgsjet.pipeline.task import TaskContext
from higgsjet.pipeline.tasks.select import SelectionRun, SelectSettings
from higgsjet.pipeline.tasks.simulate import SampleFiles
from higgsjet.pipeline.trained_model import TrainedModel, group_by_network


@dataclass(frozen=True)
class RegressedMassColumn:
    """A `NetworkColumn` with the regressed mass that the score stage gives data."""

    model_paths: tuple[tuple[Fold, Path], ...]
    inputs: tuple[str, ...]

    @property
    def files(self) -> list[Path]:
        return [path for _, path in self.model_paths]

    def list_input_columns(self, shapes: Mapping[str, Shape]) -> list[str]:
        return ["msd", *self.inputs]

    def uses_tracks(self, shapes: Mapping[str, Shape]) -> bool:
        return False  # its tensors of tracks are among `inputs`

    def __call__(
        self, stored: Mapping[str, Any], column: Callable[[str], np.ndarray], shapes: Mapping[str, Shape]
    ) -> np.ndarray:
        candidates = ak.Array({name: stored[name] for name in ("identity", *self.inputs)} | {"msd": column("msd")})
        scorer = HeldOutScorer(dict(self.model_paths), self.inputs, frozenset(["data"]))
        return scorer(candidates, "data")[REGRESSED_MASS]


def select_blinded_data(
    context: TaskContext, settings: SelectSettings, files: SampleFiles, models: Mapping[str, TrainedModel]
) -> SelectionSummary:
    """Select the data samples of `settings`, blinded also in the regressed mass of each network in `models`."""
    columns = {
        f"{REGRESSED_MASS} of {name}": RegressedMassColumn(
            tuple((model.fold, context.directory / model.path) for model in fold_models), fold_models[0].inputs
        )
        for name, fold_models in group_by_network(models.values()).items()
    }
    samples = {}
    for name, sample in settings.samples.items():
        blinded_columns = (*sample.plan.blinded_columns, *columns)
        plan = replace(sample.plan, blinded_columns=blinded_columns, networks={**sample.plan.networks, **columns})
        samples[name] = replace(sample, plan=plan)
    model_paths = [path for column in columns.values() for path in column.files]
    return SelectionRun(context, replace(settings, samples=samples), model_paths).select_samples(files)
