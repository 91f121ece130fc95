"""The hash of an event's run, luminosity block and event numbers."""

import numpy as np
from numpy.testing import assert_allclose

from higgsjet.analysis.identity import compute_identity_hash


def test_identity_hash_equals_pinned_value():
    assert compute_identity_hash([1], [2], [3]).tolist() == [7702586659592502839]


def test_identity_hash_splits_regularly_spaced_event_numbers_evenly():
    event_count = 40_000
    ones = np.ones(event_count, int)
    fold_indices = compute_identity_hash(ones, ones, 4 * np.arange(event_count)) % 4
    assert_allclose(np.bincount(fold_indices.astype(int)), event_count / 4, rtol=0.03)
