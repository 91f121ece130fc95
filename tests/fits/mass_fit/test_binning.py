"""Merging of the bins whose background is not positive."""

import numpy as np
import pytest

from higgsjet.fits.mass_fit.binning import find_merged_edges, merge_bins


@pytest.mark.parametrize("seed", range(30))
def test_merged_bins_cover_range_and_have_positive_background(seed):
    rng = np.random.default_rng(seed)
    background = rng.poisson(rng.uniform(0.3, 3), 21).astype(float)
    edges = find_merged_edges(rng.random(21), background)
    assert (edges[0], edges[-1]) == (0, 21)
    assert np.all(np.diff(edges) > 0)
    assert merge_bins(background, edges).min() > 0


def test_negative_bins_are_merged_until_positive():
    signal = np.array([0, 0, 1, 0, 0, 0])
    background = np.array([-3, 50, 40, -45, 60, -1.0])
    assert merge_bins(background, find_merged_edges(signal, background)).min() > 0
