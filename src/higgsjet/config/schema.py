"""`Config`, the validated settings of a run."""

from typing import Any, Self

from pydantic import model_validator

from higgsjet.config.checks import check_config
from higgsjet.config.object_model import apply_candidate_defaults
from higgsjet.config.queries import UncheckedConfig
from higgsjet.models.settings import FILE_SET_KEYS
from higgsjet.processors.corrections.settings import Corrections
from higgsjet.settings import validate_settings

ROBUSTNESS_VALIDATED_KEYS = (
    "seed",
    "events",
    "python",
    "onnx",
    "simulation",
    "detector",
    "cuts",
    "objects",
    "candidates",
    "columns",
)
"""The keys that the config of an entry of `robustness.others` inherits, and that are checked against its samples."""
ROBUSTNESS_COPIED_KEYS = ("taggers", "k_fold", "training", "fit")
"""The keys that it inherits unchecked, because the taggers are trained on the run's samples and not on its own."""


class Config(UncheckedConfig):
    """The settings of a run. Construction fails unless its sections are consistent with each other."""

    @model_validator(mode="before")
    @classmethod
    def _apply_candidate_defaults(cls, values: Any) -> Any:
        return apply_candidate_defaults(values) if isinstance(values, dict) and values.get("candidates") else values

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_config(self)
        return self

    def build_robustness_config(self, name: str) -> "Config":
        """Return a config with the samples of `robustness.others[name]`, and this detector and selection."""
        alternative = self.alternative_samples[name]
        selection = self.selection if alternative.b_tag else self.selection.model_copy(update={"b_tag": None})
        values = {key: getattr(self, key) for key in ROBUSTNESS_VALIDATED_KEYS}
        values |= {"samples": alternative.samples, "selection": selection, "taggers": ()}
        values["corrections"] = Corrections(lookups=self.corrections.lookups)  # the inherited expressions call them
        config = validate_settings(Config, values, f"robustness.others.{name}")
        values = {key: getattr(self, key) for key in ROBUSTNESS_COPIED_KEYS}
        values["training"] = self.training.model_copy(update=dict.fromkeys(FILE_SET_KEYS, ()))  # all its events test
        return config.model_copy(update=values)
