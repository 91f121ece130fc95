"""Removal of the negative bins that negative event weights leave in a histogram."""

import numpy as np
from scipy.optimize import isotonic_regression


def cancel_negative_bins(yields: np.ndarray) -> np.ndarray:
    """Return non-negative yields with the same total, by cancelling each negative bin against its nearest neighbours.

    Bins are cancelled along the last axis. The sums over that axis, and then over each earlier one, are preserved
    wherever they are non-negative. If the total itself is not positive, all yields are 0.

    >>> cancel_negative_bins(np.array([5.0, 3.0, -2.0, 3.0, 5.0])).tolist()
    [5.0, 2.0, 0.0, 2.0, 5.0]
    """
    if not (yields < 0).any():
        return yields
    total = yields.sum()
    if total <= 0:
        return np.zeros(yields.shape)
    if yields.ndim == 1:
        # The nearest non-decreasing cumulative sum differs from the original only around the negative bins.
        cumulative = isotonic_regression(np.cumsum(yields)[:-1]).x.clip(0, total)
        return np.diff(cumulative, prepend=0, append=total).clip(0, yields.clip(0))
    row_totals = yields.reshape(len(yields), -1).sum(axis=1)
    scales = np.divide(cancel_negative_bins(row_totals), row_totals, out=np.zeros(len(yields)), where=row_totals > 0)
    return np.array([scale * cancel_negative_bins(row) for scale, row in zip(scales, yields, strict=True)])
