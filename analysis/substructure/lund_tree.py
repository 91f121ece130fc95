"""The Lund tree: every Cambridge/Aachen splitting of a jet, in the secondary planes too (arXiv:1807.04758)."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.jets.trees import ClusterTrees
from higgsjet.analysis.kinematics import build_lists, compute_mass, compute_phi, compute_rapidity, wrap_angle
from higgsjet.analysis.substructure.declustering import measure_splittings, order_branches, recluster_jets
from higgsjet.lazy_imports import ak, numba

NO_SPLITTING = -1
LINK_FIELDS = ("depth", "parent", "harder", "softer")


@numba.njit(cache=True)
def _link_splittings(trees: ClusterTrees) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, splittings) harder and softer nodes, and the (4, splittings) `LINK_FIELDS`."""
    offsets = trees.offsets
    splitting_count = offsets[-1] // 2 - (len(offsets) - 1)
    branch_nodes = np.empty((2, splitting_count), np.int64)
    links = np.full((len(LINK_FIELDS), splitting_count), NO_SPLITTING)
    for jet in range(len(offsets) - 1):
        first_row = offsets[jet] // 2 - jet
        first_merge = (offsets[jet] + offsets[jet + 1]) // 2
        root = offsets[jet + 1] - 2
        for index in range(root - first_merge + 1):  # the merges in reverse order
            row = first_row + index
            if index == 0:
                links[0, row] = 0
            for side, node in enumerate(order_branches(trees, root - index)):
                branch_nodes[side, row] = node
                if node >= first_merge:
                    child_index = root - node
                    links[0, first_row + child_index] = links[0, row] + side
                    links[1, first_row + child_index] = index
                    links[2 + side, row] = child_index
    return branch_nodes, links


def build_lund_trees(constituents: ak.Array) -> ak.Array:
    """Return the n − 1 splittings of each jet of n ≥ 1 constituents, each after its parent."""
    trees = recluster_jets(constituents)
    branch_nodes, links = _link_splittings(trees)
    harder_p4 = trees.p4.take(branch_nodes[0], axis=1)
    softer_p4 = trees.p4.take(branch_nodes[1], axis=1)
    delta_y = compute_rapidity(softer_p4) - compute_rapidity(harder_p4)
    fields = measure_splittings(harder_p4, softer_p4) | {
        "mass": compute_mass(harder_p4 + softer_p4),
        "psi": np.arctan2(delta_y, wrap_angle(compute_phi(softer_p4) - compute_phi(harder_p4))),
        **dict(zip(LINK_FIELDS, links, strict=True)),
    }
    return build_lists(ak.zip(fields), np.diff(trees.offsets) // 2 - 1)
