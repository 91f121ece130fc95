"""The state of a training after an epoch, from which an interrupted run continues."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from higgsjet.errors import format_error_line
from higgsjet.files import write_atomically
from higgsjet.results import History

log = logging.getLogger(__name__)


class _Header(BaseModel):
    key: str
    history: History
    rng_state: dict[str, Any]
    variable_count: int
    weight_count: int


@dataclass
class TrainingState:
    """All that the remaining epochs depend on."""

    history: History
    variables: Sequence[np.ndarray]
    """The values of the model's variables, with its random generators, and of the optimiser's."""
    best_weights: Sequence[np.ndarray]
    rng_state: dict[str, Any]
    """The state of the generator that shuffles the events."""


@dataclass(frozen=True)
class Checkpoint:
    """A NumPy archive that holds one training's latest state. It contains no pickles."""

    path: Path
    compute_key: Callable[[], str]
    """Returns a hash of the settings, the events and the code. It is called once the model is built."""

    def save_state(self, state: TrainingState) -> None:
        header = _Header(
            key=self.compute_key(),
            history=state.history,
            rng_state=state.rng_state,
            variable_count=len(state.variables),
            weight_count=len(state.best_weights),
        )
        with write_atomically(self.path) as temporary_path:
            np.savez(
                temporary_path,
                *state.variables,
                *state.best_weights,
                header=header.model_dump_json(),
                allow_pickle=False,
            )

    def load_state(self) -> TrainingState | None:
        """Return the stored state, or None if there is none, or if it is damaged or of another training."""
        if not self.path.exists():
            return None
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                header = _Header.model_validate_json(archive["header"].item())
                if header.key != self.compute_key():
                    return None
                arrays = [archive[f"arr_{index}"] for index in range(header.variable_count + header.weight_count)]
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            log.warning("%s is damaged (%s), so the training starts again", self.path, format_error_line(error))
            return None
        variables = arrays[: header.variable_count]
        return TrainingState(header.history, variables, arrays[header.variable_count :], header.rng_state)
