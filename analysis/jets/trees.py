"""FastJet's clustering of lists of particles, with its history as arrays.

This is the only module that calls the package's compiled extension. Its public wrapper adds milliseconds to each call,
which is too much for batches that are small enough to stay in the cache.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from higgsjet.lazy_imports import fastjet, numba

INCLUSIVE_RADIUS = 1000.0
"""A radius at which all constituents of a jet form one tree. At the jet radius, a prong can become a separate jet."""
# FastJet switches to tiling at about 40 particles, but tiles don't help inside one jet unless they are much smaller
# than it. So the untiled strategy is used up to this list length, which is scaled down for radii below the next value.
MAX_UNTILED_PARTICLES = 150
SMALL_TILE_RADIUS = 0.35
PARTICLES_PER_SEQUENCE = 12_000  # FastJet holds about 500 bytes for each, and a call costs 0.3 ms


class ClusterTrees(NamedTuple):
    """Clustering histories. A list of n particles has 2n nodes: its particles, and then the steps in their order."""

    offsets: np.ndarray
    """The index of each list's first node, followed by the number of nodes."""
    p4: np.ndarray
    """The (4, nodes) momenta. A step that finishes a jet has the momentum of that jet."""
    parents: np.ndarray
    """The (2, nodes) nodes that each step merges. The second is −1 if it finishes a jet, and both for a particle."""


def split_into_batches(offsets: np.ndarray, entries_per_batch: int) -> list[np.ndarray]:
    """Return slices of `offsets` for consecutive lists with about `entries_per_batch` entries, and at least one."""
    batch_starts = np.flatnonzero(np.diff(offsets[:-1] // entries_per_batch)) + 1
    return [offsets[start : stop + 1] for start, stop in pairwise([0, *batch_starts, len(offsets) - 1])]


def _iter_cluster_sequences(p4: np.ndarray, offsets: np.ndarray, algorithm: int, radius: float) -> Iterator[Any]:
    """Yield FastJet's clustering of each batch of the lists in `p4`, with the faster strategy for their lengths."""
    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    max_mean_count = MAX_UNTILED_PARTICLES * min(radius / SMALL_TILE_RADIUS, 1)
    # The strategy only takes effect in the five-argument form; with four arguments it corrupts memory.
    untiled_definition = fastjet.JetDefinition(algorithm, float(radius), fastjet.E_scheme, fastjet.N2Plain, 1)
    default_definition = fastjet.JetDefinition(algorithm, float(radius), fastjet.E_scheme, fastjet.Best, 1)
    for batch_offsets in split_into_batches(offsets, PARTICLES_PER_SEQUENCE):
        batch_p4 = p4[:, batch_offsets[0] : batch_offsets[-1]]
        starts = batch_offsets[:-1] - batch_offsets[0]
        stops = batch_offsets[1:] - batch_offsets[0]
        counts = stops - starts
        has_short_lists = radius == INCLUSIVE_RADIUS or counts @ counts <= max_mean_count * counts.sum()
        definition = untiled_definition if has_short_lists else default_definition
        yield fastjet._ext.interfacemulti(*batch_p4, starts, stops, definition)


def find_exclusive_subjets(p4: np.ndarray, offsets: np.ndarray, subjet_counts: Collection[int]) -> list[np.ndarray]:
    """Return, for each N of `subjet_counts`, the (4, n) momenta of every list's N exclusive kT subjets.

    A list with fewer than N particles has one subjet for each.
    """
    batches = [
        [np.array(sequence.to_numpy_exclusive_njet_up_to(count)[:4]) for count in subjet_counts]
        for sequence in _iter_cluster_sequences(p4, offsets, fastjet.kt_algorithm, INCLUSIVE_RADIUS)
    ]
    return [np.hstack(subjet_p4) for subjet_p4 in zip(*batches, strict=True)]


@numba.njit(cache=True)
def _rebuild_history(
    particle_p4: np.ndarray, node_offsets: np.ndarray, history_order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `p4` and `parents` of `ClusterTrees`.

    FastJet's `history_order` lists each jet's tree in post-order, followed by the step that finishes the jet.
    """
    p4 = np.empty((4, len(history_order)))
    parents = np.full((2, len(history_order)), -1)
    stack = np.empty(len(history_order) // 2, np.int64)
    for i in range(len(node_offsets) - 1):
        first_node = node_offsets[i]
        particle_count = (node_offsets[i + 1] - node_offsets[i]) // 2
        depth = 0
        for entry in history_order[first_node : first_node + 2 * particle_count]:
            node = first_node + entry
            if entry < particle_count:
                for component in range(4):
                    p4[component, node] = particle_p4[component, first_node // 2 + entry]
            elif depth == 1:  # the step finishes a jet
                parents[0, node] = stack[0]
                depth = 0
                for component in range(4):
                    p4[component, node] = p4[component, stack[0]]
                continue
            else:  # the step merges the top two nodes
                depth -= 2
                first_parent = stack[depth]
                second_parent = stack[depth + 1]
                parents[0, node] = first_parent
                parents[1, node] = second_parent
                for component in range(4):
                    p4[component, node] = p4[component, first_parent] + p4[component, second_parent]
            stack[depth] = node
            depth += 1
    return p4, parents


def build_cluster_trees(p4: np.ndarray, counts: np.ndarray, algorithm: int, radius: float) -> ClusterTrees:
    """Return the clustering history of the lists of the lengths `counts` in `p4`."""
    p4 = np.ascontiguousarray(p4)
    offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    sequences = _iter_cluster_sequences(p4, offsets, algorithm, radius)
    history_order = np.concatenate([sequence.to_numpy_unique_history_order()[0] for sequence in sequences])
    return ClusterTrees(2 * offsets, *_rebuild_history(p4, 2 * offsets, history_order))
