"""Statistics of weighted events."""

from collections.abc import Iterator

import numpy as np

ONE_SIGMA_PERCENTILES = (15.865, 84.135)
"""The percentiles of a normal distribution at ∓1σ."""


def count_effective_events(sumw: np.ndarray, sumw2: np.ndarray) -> np.ndarray:
    """Return (Σw)² / Σw², the number of unweighted events with the same precision, or 0 where Σw is not positive."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(sumw > 0, np.square(sumw) / sumw2, 0)


def iter_bootstrap_counts(event_count: int, replica_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the multiplicity of each event in each replica of a Poisson bootstrap."""
    rng = np.random.default_rng(seed)
    return (rng.poisson(size=event_count) for _ in range(replica_count))


def compute_ratio_of_sums(numerator: np.ndarray, denominator: np.ndarray) -> tuple[float, float]:
    """Return Σ `numerator` / Σ `denominator` over the same events, and its statistical uncertainty."""
    ratio = numerator.sum() / denominator.sum()
    uncertainty = np.linalg.norm(numerator - ratio * denominator) / abs(denominator.sum())
    return float(ratio), float(uncertainty)


def compute_matching_weights(
    values: np.ndarray, weight: np.ndarray, is_target: np.ndarray, is_source: np.ndarray, bin_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights for the target and the source events under which both have the same distribution of `values`.

    `values` has the shape (events, variables). Each variable is binned in `bin_count` quantiles of the source.
    Events in a bin without positive source weight get the weight 0 in both results.
    """
    is_finite = np.isfinite(values).all(axis=1)
    quantiles = np.linspace(0, 1, bin_count + 1)
    axis_indices = [np.digitize(column, np.quantile(column[is_source & is_finite], quantiles)) for column in values.T]
    bin_indices = np.ravel_multi_index(axis_indices, (bin_count + 2,) * len(axis_indices))
    target_sums = np.bincount(bin_indices, weight * (is_target & is_finite))[bin_indices]
    source_sums = np.bincount(bin_indices, weight * (is_source & is_finite))[bin_indices]
    is_covered = is_finite & (source_sums > 0)
    target_weights = weight * (is_target & is_covered)
    source_weights = weight * (is_source & is_covered) * target_sums / np.where(is_covered, source_sums, 1)
    return target_weights, source_weights
