"""Running networks on the workers. They read the selection's shards, so events are reconstructed once for all."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import awkward as ak
import numpy as np
import pyarrow.parquet as pq

from higgsjet.analysis.corrections.generated_mass import MASS_OFFSET
from higgsjet.processors.shards import read_table, write_table


class Scorer(Protocol):
    """A function that scores candidates. It is pickled for the workers, so it holds paths and no loaded networks."""

    @property
    def columns(self) -> Sequence[str]:
        """The shard columns that it reads."""

    def __call__(self, candidates: ak.Array, sample: str) -> dict[str, np.ndarray]:
        """Return the output columns for `candidates`, by name."""


def score_shard(shard: Path, sample: str, scorers: Mapping[Path, Scorer]) -> None:
    """Write each scorer's outputs to its path, with a row for each of the shard's."""
    columns = {name for scorer in scorers.values() for name in scorer.columns}
    columns.update({MASS_OFFSET} & set(pq.read_schema(shard).names))
    candidates = read_table([shard], sorted(columns))
    for path, scorer in scorers.items():
        write_table(path, ak.Array(scorer(candidates, sample)))
