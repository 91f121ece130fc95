"""A jet's prongs, which are its hardest subjets, and the colour ring."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.kinematics import compute_delta_r, get_components, get_offsets
from higgsjet.lazy_imports import ak


def take_prongs(subjets: ak.Array, jet_p4: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the momenta of the first two `subjets` of each jet. The jet's own, `jet_p4`, replaces a missing one."""
    p4 = get_components(subjets)
    offsets = get_offsets(subjets)
    prongs = jet_p4.copy(), jet_p4.copy()
    for rank, prong_p4 in enumerate(prongs):
        has_subjet = np.diff(offsets) > rank
        prong_p4[:, has_subjet] = p4[:, offsets[:-1][has_subjet] + rank]
    return prongs


def compute_color_rings(a_p4: np.ndarray, b_p4: np.ndarray, other_subjets: ak.Array) -> np.ndarray:
    """Return the colour ring of each jet's hardest subjet besides the prongs a and b, or NaN if it has none.

    For that subjet k, it is (Δ²_ka + Δ²_kb) / Δ²_ab (equation 1 of arXiv:2105.03989). It is below 1 between the prongs,
    where colour singlets radiate, and above 1 where octets do.
    """
    offsets = get_offsets(other_subjets)
    has_third = np.diff(offsets) > 0
    third_p4 = get_components(other_subjets)[:, offsets[:-1][has_third]]
    a_p4 = a_p4[:, has_third]
    b_p4 = b_p4[:, has_third]
    numerator = compute_delta_r(third_p4, a_p4) ** 2 + compute_delta_r(third_p4, b_p4) ** 2
    color_rings = np.full(len(other_subjets), np.nan)
    color_rings[has_third] = numerator / compute_delta_r(a_p4, b_p4) ** 2
    return color_rings
