"""The value of a tagger at which its chosen cut lies."""

from collections.abc import Sequence
from typing import Any

from higgsjet.models.cross_validation import HeldOutEvents, TaggerScore


def find_thresholds(held_out: HeldOutEvents, cuts: Sequence[float], score: TaggerScore) -> dict[str, Any]:
    """Return the fields of `TaggerResult` with each fold's threshold: the value of its last passing test event."""
    sign = score.observable.sign if score.observable else 1
    passes = held_out.apply_cuts(cuts) & (held_out.test.weight != 0)
    thresholds = []
    for fold in held_out.folds:
        scores = held_out.scores[passes & fold.is_test(held_out.identities)]
        thresholds.append(float(sign * scores.min()) if len(scores) else None)
    return {"thresholds": thresholds, "passing_side": "above" if sign > 0 else "below"}
