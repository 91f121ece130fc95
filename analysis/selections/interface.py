"""The base class of the selections, which defines what the rest of the package may use."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import ClassVar, Self

from higgsjet.analysis.images import Shape
from higgsjet.analysis.selections.cutflow import SelectionResult
from higgsjet.lazy_imports import ak


class Interface(ABC):
    """A selection. The defaults suit one that clusters full events and does not use stored jets."""

    is_one_jet: ClassVar[bool] = False
    """Whether it depends only on one jet's momenta and tags, as data, jet corrections and the search require."""

    @abstractmethod
    def select_candidates(
        self, events: ak.Array, requested_inputs: Set[str] | None = None, optional_columns: Sequence[str] = ()
    ) -> SelectionResult:
        """Return a candidate for each event that passes, with its columns and tensors.

        `requested_inputs` names the required tensors among `input_shapes`. The default is all of them.
        `optional_columns` names the substructure observables to measure besides the usual ones.
        """

    @property
    @abstractmethod
    def input_shapes(self) -> dict[str, Shape]:
        """The shape of each of a candidate's images and sets."""

    @property
    @abstractmethod
    def uses_truth(self) -> bool:
        """Whether its b-tag reads the generator's particles."""

    @property
    def takes_stored_jets(self) -> bool:
        """Whether it uses a file's calibrated large jets, and so does not need the rest of the event."""
        return False

    @property
    def reads_particles(self) -> bool:
        """Whether it uses the particles of a file that has them."""
        return True

    @property
    def stored_branches(self) -> dict[str, list[str]]:
        """The branches of the stored jets that it needs, by the setting that names them."""
        return {}

    @property
    def particle_requirement(self) -> str | None:
        """The end of the error "FILE holds no particles" if the stored jets are not sufficient, or None."""
        return None

    @property
    def rho_window(self) -> tuple[float, float] | None:
        """The selected range of ρ, or None if there is no such cut."""
        return None

    def loosen_cuts(self, min_pt_fraction: float) -> Self:
        """Return a selection that passes every event that this one may pass after jet corrections.

        Its pT threshold is `min_pt_fraction` times this one's.
        """
        return self
