"""Sorting jets again after their energy has been corrected. All arrays are flat, with the jets of all events."""

import re

import numpy as np

JET_INDEX_FIELD = "jetIdx"


def get_indexed_collection(branch: str) -> str | None:
    """Return the collection of reconstructed jets that an index branch such as `Muon_jetIdx` points to, or None."""
    if not re.fullmatch(rf"(?!Gen)\w+_{JET_INDEX_FIELD}", branch):
        return None
    return "FatJet" if branch.startswith("FatJet") else "Jet"


def remap_jet_indices(
    indices: np.ndarray, event_indices: np.ndarray, order: np.ndarray, jet_offsets: np.ndarray
) -> np.ndarray:
    """Return the values of an index branch after the jets are permuted by `order`. Invalid indices are unchanged.

    `event_indices` gives the event of each of `indices`, and `jet_offsets` the first jet of each event.
    """
    new_positions = np.empty_like(order)
    new_positions[order] = np.arange(len(order))
    is_valid = (indices >= 0) & (indices < np.diff(jet_offsets)[event_indices])
    starts = jet_offsets[event_indices[is_valid]]
    remapped = indices.copy()
    remapped[is_valid] = new_positions[starts + indices[is_valid]] - starts
    return remapped
