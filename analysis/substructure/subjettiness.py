"""N-subjettiness with one-pass kT axes and the normalised measure."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from higgsjet.analysis.jets.trees import find_exclusive_subjets
from higgsjet.analysis.kinematics import (
    FlatParticles,
    center_on_axis,
    compute_phi,
    compute_rapidity,
    get_components,
    sum_momenta,
    wrap_angle,
)
from higgsjet.lazy_imports import ak, numba

# These two are the stopping rule that defines "one pass" in FastJet contrib, and so in CMS's stored values.
ACCURACY = 1e-4
MAX_STEPS = 1000
SIMD_BLOCK_SIZE = 32  # a vectorised loop over a multiple of this has no scalar remainder


@numba.njit(cache=True, fastmath=False)
def _find_nearest_axes(
    y: np.ndarray, phi: np.ndarray, axes: np.ndarray, axis_indices: np.ndarray, distance2: np.ndarray
) -> None:
    """Write the index of each particle's nearest axis to `axis_indices`, and its ΔR² to `distance2`."""
    for k in range(len(axes)):
        axis_y = axes[k, 0]
        axis_phi = axes[k, 1]
        for i in range(len(y)):
            delta_phi = abs(phi[i] - axis_phi)
            axis_distance2 = (y[i] - axis_y) ** 2 + min(delta_phi, 2 * np.pi - delta_phi) ** 2
            is_nearer = (k == 0) | (axis_distance2 < distance2[i])
            # Both values are selected before either is stored, so that the loop has no branch.
            nearest_index = k if is_nearer else axis_indices[i]
            nearest_distance2 = axis_distance2 if is_nearer else distance2[i]
            axis_indices[i] = nearest_index
            distance2[i] = nearest_distance2


@numba.njit(cache=True, fastmath=False, error_model="numpy")
def _convert_to_weights(values: np.ndarray, pt: np.ndarray, beta: float) -> None:
    """Overwrite each ΔR² in `values` with pT ΔR^(β − 2). Square roots are ten times faster than `pow`."""
    for i in range(len(pt)):
        distance2 = values[i] + ACCURACY**2
        if beta == 1:
            values[i] = pt[i] / np.sqrt(distance2)
        elif beta == 0.5:
            values[i] = pt[i] * np.sqrt(np.sqrt(distance2)) / distance2
        else:
            values[i] = pt[i] if beta == 2 else pt[i] * distance2 ** (beta / 2 - 1)


# This is inlined because numba would keep two copies of a fastmath helper, which round differently.
@numba.njit(inline="always")
def _update_axes(
    y: np.ndarray, phi: np.ndarray, axes: np.ndarray, axis_indices: np.ndarray, weights: np.ndarray
) -> float:
    """Move each axis to the weighted mean of its particles, and return the total displacement of the axes."""
    displacement = 0.0
    for k in range(len(axes)):
        axis_phi = axes[k, 1]
        y_sum = 0.0
        phi_sum = 0.0
        weight_sum = 0.0
        for i in range(len(y)):
            weight = weights[i] * (axis_indices[i] == k)
            y_sum += weight * y[i]
            phi_sum += weight * (phi[i] - 2 * np.pi * np.rint((phi[i] - axis_phi) / (2 * np.pi)))
            weight_sum += weight
        if weight_sum > 0:
            displacement += np.sqrt((y_sum / weight_sum - axes[k, 0]) ** 2 + (phi_sum / weight_sum - axes[k, 1]) ** 2)
            axes[k, 0] = y_sum / weight_sum
            axes[k, 1] = phi_sum / weight_sum
    return displacement


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _minimize_axes(
    particles: FlatParticles, seed_offsets: np.ndarray, seed_axes: np.ndarray, beta: float
) -> np.ndarray:
    """Return each particle's ΔR² to its nearest axis, once Weiszfeld steps have reached a local minimum of τ.

    `seed_axes` has the initial (y, φ) of all axes, and `seed_offsets` the first axis of each jet.
    """
    min_distance2 = np.zeros(len(particles.pt))
    for jet in range(len(particles.offsets) - 1):
        start = particles.offsets[jet]
        count = particles.offsets[jet + 1] - particles.offsets[jet]
        axes = seed_axes[seed_offsets[jet] : seed_offsets[jet + 1]].copy()
        if count <= len(axes):
            continue
        padded_rows = np.zeros((5, count + -count % SIMD_BLOCK_SIZE))  # the padding has pT = 0
        pt = padded_rows[0]
        y = padded_rows[1]
        phi = padded_rows[2]
        axis_indices = padded_rows[3]
        scratch = padded_rows[4]  # holds the ΔR², and then the weights
        for i in range(count):
            pt[i] = particles.pt[start + i]
            y[i] = particles.y[start + i]
            phi[i] = particles.phi[start + i]
        for _ in range(MAX_STEPS):
            _find_nearest_axes(y, phi, axes, axis_indices, scratch)
            _convert_to_weights(scratch, pt, beta)
            if _update_axes(y, phi, axes, axis_indices, scratch) <= ACCURACY * len(axes):
                break
        _find_nearest_axes(y, phi, axes, axis_indices, scratch)
        for i in range(count):
            min_distance2[start + i] = scratch[i]
    return min_distance2


def _find_seed_axes(
    p4: np.ndarray, offsets: np.ndarray, axis_counts: Collection[int]
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return, for each N in `axis_counts`, the offsets and the (y, φ − φ_jet) of each jet's N exclusive kT subjets."""
    jet_p4 = sum_momenta(p4, offsets)
    jet_phi = compute_phi(jet_p4)
    split_counts = [count for count in axis_counts if count > 1]  # the only subjet is the jet itself
    subjets = zip(split_counts, find_exclusive_subjets(p4, offsets, split_counts), strict=True) if split_counts else ()
    seeds = {}
    for axis_count, subjet_p4 in (1, jet_p4), *subjets:
        subjet_counts = np.minimum(np.diff(offsets), axis_count)
        phi = wrap_angle(compute_phi(subjet_p4) - np.repeat(jet_phi, subjet_counts))
        seeds[axis_count] = np.append(0, subjet_counts.cumsum()), np.column_stack([compute_rapidity(subjet_p4), phi])
    return seeds


def compute_n_subjettiness(
    constituents: ak.Array, radius: float, parameters: Sequence[tuple[int, float]]
) -> list[np.ndarray]:
    """Return τ_N^(β) = Σ pT min ΔR^β / (R^β Σ pT) for each (N, β) in `parameters` (arXiv:1108.2701).

    One kT clustering gives the seed axes for all of them. A jet with N or fewer constituents has τ_N = 0.
    """
    particles = center_on_axis(constituents)
    seeds = _find_seed_axes(get_components(constituents), particles.offsets, {count for count, _ in parameters})
    starts = particles.offsets[:-1]
    pt_sums = np.add.reduceat(particles.pt, starts)
    taus = []
    for axis_count, beta in parameters:
        min_distance2 = _minimize_axes(particles, *seeds[axis_count], float(beta))
        terms = particles.pt * (min_distance2 / radius**2) ** (beta / 2)
        taus.append(np.add.reduceat(terms, starts) / pt_sums)
    return taus


def compute_beta3(tau1_half: np.ndarray, tau2_one: np.ndarray, tau2_two: np.ndarray) -> np.ndarray:
    """Return β3 = (τ1^(0.5))² √τ2^(1) / τ2^(2) (equation 1 of arXiv:1807.10768), or NaN where τ2 = 0."""
    numerator = tau1_half**2 * np.sqrt(tau2_one)
    return np.divide(numerator, tau2_two, out=np.full_like(numerator, np.nan), where=tau2_two > 0)
