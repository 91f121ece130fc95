"""The score by which the search sorts events into bands, and the QCD events to which the bands' edges are fitted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from higgsjet.models.cross_validation import Columns, ScoreRanking
from higgsjet.pipeline.event_set import compute_union_weights
from higgsjet.pipeline.tagged_events import TaggedEvents

if TYPE_CHECKING:
    from higgsjet.fits.search.bands import Bands

MAX_DATA_EVENTS = 200_000
"""The number of data events that replace simulated QCD. It leaves 200 in the tightest default band."""


@dataclass(frozen=True)
class BandScore:
    """The score by which one tagger's events are sorted into bands. It is sent to the workers."""

    ranking: ScoreRanking
    is_raw: bool
    """Whether it is the score itself, as a working point needs, and not the score aligned between folds."""
    mass_column: str

    def compute_scores(self, rows: Columns, is_independent: bool = False) -> np.ndarray:
        if self.is_raw:
            return self.ranking.get_held_out_scores(rows, is_independent)
        return self.ranking.compute_aligned_scores(rows, is_independent)

    def assign_bands(self, bands: "Bands", is_independent: bool, rows: Columns) -> np.ndarray:
        return bands(self.compute_scores(rows, is_independent), rows[self.mass_column], rows["pt"], rows["identity"])

    def read_events(self, rows: Columns, mask: np.ndarray, is_independent: bool = False) -> dict[str, np.ndarray]:
        """Return the arguments of `make_bands`, except `weight`, for the rows in `mask`."""
        return {
            "score": self.compute_scores(rows, is_independent)[mask],
            "mass": rows[self.mass_column][mask],
            "pt": rows["pt"][mask],
            "identity": rows["identity"][mask],
        }


def _iter_data_blocks(
    events: TaggedEvents, band_score: BandScore, sample: str, max_count: int
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the first `max_count` events of a data sample that are in a signal region and are not blinded."""
    filler = events.events.fillers[sample]
    remaining_count = max_count
    for table in events.events.iter_nominal_tables(sample):
        weights = compute_union_weights(filler, table, events.settings.signal_regions)
        indices = np.flatnonzero(weights)[:remaining_count]
        yield band_score.read_events(table, indices, is_independent=True)
        remaining_count -= len(indices)
        if not remaining_count:
            return


def read_data_events(events: TaggedEvents, band_score: BandScore) -> dict[str, np.ndarray]:
    """Return the arguments of `make_bands` for up to `MAX_DATA_EVENTS` events of the data samples."""
    samples = events.selection.list_samples("data")
    max_count = MAX_DATA_EVENTS // len(samples)
    blocks = [block for sample in samples for block in _iter_data_blocks(events, band_score, sample, max_count)]
    columns = {
        name: np.concatenate([block[name] for block in blocks] or [np.zeros(0, np.uint64)])
        for name in ("score", "mass", "pt", "identity")
    }
    return columns | {"weight": np.ones(len(columns["score"]))}
