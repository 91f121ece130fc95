"""The return value of a train task."""

from collections.abc import Iterable

from pydantic import BaseModel

from higgsjet.models.named_features import FeatureSpec
from higgsjet.models.settings import Fold
from higgsjet.processors.user_code import FileDigests, are_files_unchanged
from higgsjet.results import History


class TrainedModel(BaseModel):
    tagger: str
    fold: Fold
    path: str
    """The model file, relative to the output directory."""
    inputs: tuple[str, ...]
    features: FeatureSpec | None = None
    classes: tuple[str, ...] = ()
    training_id: str
    """New with each training, since the same settings give other weights on another processor."""
    history: History
    file_dependencies: FileDigests
    """The files that a user's builder has read, such as pretrained weights."""

    def is_current(self) -> bool:
        """Return whether the files that the builder read are unchanged."""
        return are_files_unchanged(self.file_dependencies)


def group_by_network(models: Iterable[TrainedModel]) -> dict[str, list[TrainedModel]]:
    """Return the models of each tagger's folds, in their given order."""
    groups: dict[str, list[TrainedModel]] = {}
    for model in models:
        groups.setdefault(model.tagger, []).append(model)
    return groups
