"""An event set with each tagger's held-out events, which the fits, the evaluation and the figures share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from higgsjet.fits.mass_fit.gain import ScoredEvents
from higgsjet.models.cross_validation import HeldOutEvents, ScoreRanking, TaggerScore, rank_held_out_events
from higgsjet.models.settings import Fold
from higgsjet.pipeline.event_set import EventSet, SimulatedCandidates
from higgsjet.processors.histograms import DerivedColumn


@dataclass(frozen=True)
class TaggerSettings:
    scores: Mapping[str, TaggerScore]
    """By tagger, with the primary one first."""
    folds: Mapping[str, list[Fold]]
    signal_regions: tuple[str, ...]
    mass_column: str
    """The mass whose fit chooses the cuts."""
    other_columns: tuple[str, ...]
    """The further columns that `TaggedEvents.candidates` needs."""
    requires_both_classes: bool


class TaggedEvents:
    """The taggers' results on the simulated events of the signal regions. Nothing is read until it is needed."""

    def __init__(self, events: EventSet, settings: TaggerSettings) -> None:
        self.events = events
        self.selection = events.selection
        self.settings = settings
        self.taggers = list(settings.scores)
        self._held_out: dict[str, HeldOutEvents] = {}

    def read_candidates(
        self, sample_names: Sequence[str] | None = None, max_rows: int | None = None
    ) -> SimulatedCandidates:
        """Return the candidates of `sample_names`, or of all simulated samples, or a subsample of `max_rows`."""
        observables = [score.observable.column for score in self.settings.scores.values() if score.observable]
        columns = [self.settings.mass_column, *self.settings.other_columns, *observables]
        regions = self.settings.signal_regions
        return self.events.read_simulated_candidates(regions, columns, sample_names, max_rows)

    @cached_property
    def candidates(self) -> SimulatedCandidates:
        return self.read_candidates()

    @cached_property
    def untagged_events(self) -> ScoredEvents:
        """All candidates with a rank of 1. One that lacks the mass is in no bin."""
        candidates = self.candidates
        masses = np.nan_to_num(candidates[self.settings.mass_column], nan=-np.inf)
        return ScoredEvents(masses, candidates.weights, candidates.is_signal, np.ones(len(masses)))

    def get_held_out_events(self, tagger: str) -> HeldOutEvents:
        """Return the candidates with their ranks under `tagger`."""
        if tagger not in self._held_out:
            score = self.settings.scores[tagger]
            self._held_out[tagger] = rank_held_out_events(
                self.untagged_events,
                self.candidates["identity"],
                self.settings.folds[tagger],
                score(self.candidates),
                score(self.candidates, use_validation_fold=True),
                self.candidates.sample_indices,
            )
        return self._held_out[tagger]

    def get_ranking(self, tagger: str) -> ScoreRanking:
        """Return the object that ranks further events as `tagger`'s held-out ones are ranked."""
        # A search without simulated QCD needs only the scores of observables, which have no references.
        references = self.get_held_out_events(tagger).references if self.selection.list_samples("background") else []
        return ScoreRanking(self.settings.scores[tagger], self.settings.folds[tagger], references)

    def build_pass_column(self, tagger: str, cuts: Sequence[float], sample: str) -> DerivedColumn:
        """Return the factor on a simulated sample's weights that keeps the test events that pass `cuts`."""
        scales = dict(zip(self.candidates.tables, self.get_held_out_events(tagger).sample_scales, strict=False))
        return partial(self.get_ranking(tagger).compute_pass_factors, cuts, scales.get(sample, 0.0))
