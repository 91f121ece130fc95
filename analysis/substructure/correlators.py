"""Energy correlation functions of two and three particles, and their ratios."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.kinematics import FlatParticles, center_on_axis
from higgsjet.lazy_imports import ak, numba

SIMD_BLOCK_SIZE = 4  # a vectorised loop over a multiple of this has no scalar remainder
ROWS_PER_PASS = 4  # so many rows of distances share one inner loop, which divides its overhead


# The helpers are inlined, and none calls `min` or `sum`. numba compiles those once, with the first caller's
# fastmath flags, so the last bits of a result would depend on what the process had compiled before.
@numba.njit(inline="always")
def _get_smaller(first: float, second: float) -> float:
    return first if first < second else second


@numba.njit(inline="always")
def _combine_distances(first: float, second: float, third: float, takes_all: bool) -> float:
    """Return the product of a triangle's sides if `takes_all`, and otherwise that of the two shortest."""
    if takes_all:
        return first * (second * third)
    return _get_smaller(first * _get_smaller(second, third), second * third)


@numba.njit(inline="always")
def _sum_triplets(z: np.ndarray, distances: np.ndarray, count: int, takes_all: bool) -> float:
    """Return the three-point correlator of `count` particles. `z` and the lower triangle `distances` are padded."""
    earlier_z = np.zeros(len(z))  # is 0 from the index j on
    total = 0.0
    for j in range(1, count):
        earlier_z[j - 1] = z[j - 1]
        partial_sum = 0.0
        for i in range(j + 1, count, ROWS_PER_PASS):
            for k in range(j + -j % SIMD_BLOCK_SIZE):
                row_sum = 0.0
                for offset in range(ROWS_PER_PASS):
                    row = np.uint64(i + offset)  # an unsigned index needs no check for wraparound
                    row_sum += z[row] * _combine_distances(
                        distances[row, k], distances[j, k], distances[row, j], takes_all
                    )
                partial_sum += earlier_z[k] * row_sum
        total += z[j] * partial_sum
    return total


@numba.njit(cache=True, fastmath={"reassoc", "nsz", "nnan", "contract"}, error_model="numpy")
def _sum_correlators(particles: FlatParticles, beta: float, takes_all: bool) -> np.ndarray:
    """Return e₂ and a three-point correlator, as a (2, jets) array: e₃ if `takes_all`, and otherwise ₂e₃."""
    correlators = np.zeros((2, len(particles.offsets) - 1))
    for jet in range(correlators.shape[1]):
        start = particles.offsets[jet]
        stop = particles.offsets[jet + 1]
        count = stop - start
        y = particles.y[start:stop]
        phi = particles.phi[start:stop]
        z = np.zeros(count + max(ROWS_PER_PASS, SIMD_BLOCK_SIZE))
        pt_sum = 0.0
        for i in range(count):
            pt_sum += particles.pt[start + i]
        for i in range(count):
            z[i] = particles.pt[start + i] / pt_sum
        distances = np.zeros((len(z), len(z)))
        for i in range(count):
            row = distances[i]
            for j in range(i):
                delta_phi = abs(phi[i] - phi[j])
                row[j] = np.sqrt((y[i] - y[j]) ** 2 + _get_smaller(delta_phi, 2 * np.pi - delta_phi) ** 2)
            if beta != 1:
                for j in range(i):
                    row[j] **= beta
            pair_sum = 0.0
            for j in range(i):
                pair_sum += z[j] * row[j]
            correlators[0, jet] += z[i] * pair_sum
        # With a constant argument, each copy of the loop is compiled without the other's branch.
        if takes_all:
            correlators[1, jet] = _sum_triplets(z, distances, count, True)
        else:
            correlators[1, jet] = _sum_triplets(z, distances, count, False)
    return correlators


def _compute_correlators(constituents: ak.Array, beta: float, takes_all: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `_sum_correlators`. e₂ is NaN if it is 0, or if the jet has fewer than three constituents."""
    particles = center_on_axis(constituents)
    e2, e3 = _sum_correlators(particles, float(beta), takes_all)
    return np.where((np.diff(particles.offsets) >= 3) & (e2 > 0), e2, np.nan), e3


def compute_n2(constituents: ak.Array, beta: float = 1.0) -> np.ndarray:
    """Return N2 = ₂e₃ / e₂² (arXiv:1609.07483), or NaN for a jet with fewer than three constituents."""
    e2, e3 = _compute_correlators(constituents, beta, takes_all=False)
    return e3 / e2**2


def compute_c2_and_d2(constituents: ak.Array, beta: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Return C2 = e₃ / e₂² and D2 = e₃ / e₂³, or NaN for a jet with fewer than three constituents."""
    e2, e3 = _compute_correlators(constituents, beta, takes_all=True)
    return e3 / e2**2, e3 / e2**3
