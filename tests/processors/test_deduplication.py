"""`DuplicateFinder`, against a loop over the events."""

from collections import defaultdict

import numpy as np
import pytest

from higgsjet.analysis.identity import compute_identity_hash
from higgsjet.processors import deduplication
from higgsjet.processors.deduplication import DuplicateFinder, compute_event_keys


@pytest.mark.parametrize("max_buffered_rows", [300, 10**6])
def test_duplicates_equal_those_of_a_loop(max_buffered_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(deduplication, "MAX_BUFFERED_ROWS", max_buffered_rows)
    rng = np.random.default_rng(0)
    shards = [rng.integers(1500, size=size).astype(np.uint64) for size in rng.integers(10, size=400)]
    namespaces = rng.integers(2, size=len(shards)).tolist()
    used_ids = rng.permutation(len(shards))[:350].tolist()  # shards arrive in any order, and some are dropped
    groups = rng.integers(3, size=len(used_ids)).tolist()

    expected = {}
    occurrences = defaultdict(list)
    for index, shard_id in enumerate(used_ids):
        for row, event in enumerate(shards[shard_id]):
            earlier_indices = occurrences[namespaces[shard_id], event]
            if earlier_indices:
                expected[index, row] = earlier_indices[0], sum({1 << groups[other] for other in earlier_indices})
            earlier_indices.append(index)

    with DuplicateFinder(tmp_path) as finder:
        for events, namespace in zip(shards, namespaces, strict=True):
            columns = {"event": events, "identity": compute_identity_hash(events, events, events)}
            finder.add_shard(compute_event_keys(columns, same_jet=False), namespace)
        duplicates = list(finder.iter_duplicates(used_ids, groups))
    indices = [index for index, _ in duplicates]
    assert indices == sorted(set(indices))
    actual = {(index, row["row"]): (row["first"], row["groups"]) for index, rows in duplicates for row in rows}
    assert len(expected) > 300
    assert actual == expected
    assert not list(tmp_path.iterdir())
