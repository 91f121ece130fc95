"""A jet's primary Cambridge/Aachen declusterings, from which both the Lund plane and soft drop are computed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from pydantic import Field

from higgsjet.analysis.jets.trees import INCLUSIVE_RADIUS, ClusterTrees, build_cluster_trees
from higgsjet.analysis.kinematics import (
    build_lists,
    compute_delta_r,
    compute_pt,
    filter_particles,
    get_components,
    get_flat_field,
    get_offsets,
)
from higgsjet.lazy_imports import ak, fastjet, numba
from higgsjet.settings import Settings


class SoftDropSettings(Settings):
    z_cut: float = Field(0.1, ge=0, lt=0.5)
    """Smallest pT fraction of the softer branch."""
    beta: float = Field(0.0, ge=0)
    """Angular exponent."""


class Declusterings(NamedTuple):
    """The splittings along the harder branch of each jet."""

    splittings: ak.Array
    """For each jet, the `delta`, `kt` and `z` of each splitting, in order of decreasing angle."""
    splitting_indices: np.ndarray
    """For each constituent, as a flat array, the index of the splitting whose softer branch contains it.

    The last particle of the harder branch has the number of its jet's splittings.
    """


@numba.njit(cache=True)
def order_branches(trees: ClusterTrees, node: int) -> tuple[int, int]:
    """Return the two nodes that `node` merges, the one with the higher pT first."""
    _, p4, parents = trees
    first = parents[0, node]
    second = parents[1, node]
    is_second_harder = p4[0, first] ** 2 + p4[1, first] ** 2 < p4[0, second] ** 2 + p4[1, second] ** 2
    return (second, first) if is_second_harder else (first, second)


@numba.njit(cache=True)
def _follow_harder_branch(trees: ClusterTrees) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (2, splittings) harder and softer nodes, each jet's splitting count, and the `splitting_indices`."""
    offsets, _, parents = trees
    branch_nodes = np.empty((2, offsets[-1] // 2), np.int64)
    splitting_counts = np.zeros(len(offsets) - 1, np.int64)
    node_splitting = np.empty(offsets[-1], np.int64)
    splitting_indices = np.empty(offsets[-1] // 2, np.int64)
    output_count = 0
    for jet in range(len(splitting_counts)):
        first_node = offsets[jet]
        particle_count = (offsets[jet + 1] - offsets[jet]) // 2
        primary_node = first_node + 2 * particle_count - 2  # the last merge, which is the root
        node_splitting[primary_node] = 0
        # Undo the merges in reverse order. Both parents inherit the splitting index of their merge.
        for node in range(primary_node, first_node + particle_count - 1, -1):
            node_splitting[parents[0, node]] = node_splitting[parents[1, node]] = node_splitting[node]
            if node == primary_node:
                harder, softer = order_branches(trees, node)
                branch_nodes[0, output_count] = harder
                branch_nodes[1, output_count] = softer
                output_count += 1
                splitting_counts[jet] += 1
                node_splitting[harder] = splitting_counts[jet]
                primary_node = harder
        start = first_node // 2
        splitting_indices[start : start + particle_count] = node_splitting[first_node : first_node + particle_count]
    return branch_nodes[:, :output_count], splitting_counts, splitting_indices


def recluster_jets(constituents: ak.Array) -> ClusterTrees:
    """Return the one Cambridge/Aachen tree of each jet."""
    counts = np.diff(get_offsets(constituents))
    return build_cluster_trees(get_components(constituents), counts, fastjet.cambridge_algorithm, INCLUSIVE_RADIUS)


def measure_splittings(harder_p4: np.ndarray, softer_p4: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `delta`, `kt` and `z` of the splittings into these branches."""
    delta = compute_delta_r(harder_p4, softer_p4)
    softer_pt = compute_pt(softer_p4)
    return {"delta": delta, "kt": softer_pt * delta, "z": softer_pt / (softer_pt + compute_pt(harder_p4))}


def decluster_jets(constituents: ak.Array) -> Declusterings:
    """Return the primary Lund declusterings (arXiv:1807.04758) of each jet. No jet may be empty."""
    trees = recluster_jets(constituents)
    branch_nodes, splitting_counts, splitting_indices = _follow_harder_branch(trees)
    splittings = ak.zip(measure_splittings(*(trees.p4.take(nodes, axis=1) for nodes in branch_nodes)))
    return Declusterings(build_lists(splittings, splitting_counts), splitting_indices)


def count_dropped_splittings(splittings: ak.Array, settings: SoftDropSettings, radius: float) -> np.ndarray:
    """Return the number of each jet's splittings before the first with z > z_cut (Δ/R)^β (arXiv:1402.2657)."""
    min_z = settings.z_cut * (get_flat_field(splittings, "delta") / radius) ** settings.beta
    is_passing = get_flat_field(splittings, "z") > min_z
    offsets = get_offsets(splittings)
    passing_indices = np.append(np.flatnonzero(is_passing), offsets[-1])
    next_passing_indices = passing_indices[np.searchsorted(passing_indices, offsets[:-1])]
    return np.minimum(next_passing_indices, offsets[1:]) - offsets[:-1]


def compute_soft_drop_mask(
    constituents: ak.Array, declusterings: Declusterings, settings: SoftDropSettings, radius: float
) -> np.ndarray:
    """Return whether each constituent remains after soft drop, as a flat array.

    If no splitting of a jet passes, only the last particle of its harder branch remains.
    """
    dropped_counts = count_dropped_splittings(declusterings.splittings, settings, radius)
    return declusterings.splitting_indices >= np.repeat(dropped_counts, np.diff(get_offsets(constituents)))


def apply_soft_drop(
    constituents: ak.Array, declusterings: Declusterings, settings: SoftDropSettings, radius: float
) -> ak.Array:
    """Return the constituents that `compute_soft_drop_mask` retains."""
    return filter_particles(constituents, compute_soft_drop_mask(constituents, declusterings, settings, radius))
