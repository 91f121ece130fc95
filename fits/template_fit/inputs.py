"""The templates and the data of a template fit, in each region and era."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from higgsjet.fits.template_fit.settings import TemplateFitSettings
from higgsjet.fits.template_fit.templates import ProcessTemplate
from higgsjet.template_results import FittedAxis


@dataclass(frozen=True)
class TemplateCategory:
    """One region in one era. Its arrays have the shape of the region's histogram."""

    region: str
    era: str
    templates: Mapping[str, ProcessTemplate]
    """By simulated process."""
    observed: np.ndarray | None = None
    """None without data."""
    sidebands: Mapping[str, ProcessTemplate] | None = None
    """The templates without the events that are blinded in `observed`, or None if none are."""


@dataclass(frozen=True)
class TemplateInputs:
    """All that the model of a template fit is built from. It can be pickled."""

    settings: TemplateFitSettings
    categories: Sequence[TemplateCategory]
    axes: Mapping[str, list[FittedAxis]]
    """By region."""
    roles: Mapping[str, str]
    """By process. Those that it omits are left out of the model."""
    free_rates: Mapping[str, str] = field(default_factory=dict)
    """For each process with a free rate, the entry of `settings.free` that scales it."""
    groups: Mapping[str, str] = field(default_factory=dict)
    """The groups of the user's systematics."""

    @property
    def has_data(self) -> bool:
        return any(category.observed is not None for category in self.categories)

    @property
    def is_observed(self) -> bool:
        """Whether every category has data, and none of it is blinded."""
        return all(category.observed is not None and category.sidebands is None for category in self.categories)

    def select_signal(self, processes: Collection[str]) -> Self:
        """Return a copy with only these signal `processes`, whose results don't depend on their normalisation.

        The signal therefore gets separate parameters for its statistical uncertainty.
        """
        roles = {name: role for name, role in self.roles.items() if role != "signal" or name in processes}
        statistics = "none" if self.settings.statistics == "none" else "separate"
        return replace(self, roles=roles, settings=self.settings.model_copy(update={"statistics": statistics}))
