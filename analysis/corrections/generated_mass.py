"""The generator-level mass of a large jet, towards which a mass resolution factor below 1 moves the measured one."""

from __future__ import annotations

from collections.abc import Callable, Set

import numpy as np

from higgsjet.analysis.jets import stored, truth
from higgsjet.analysis.kinematics import (
    compute_mass,
    concatenate_ranges,
    convert_to_cartesian,
    flatten_layout,
    get_offsets,
    wrap_angle,
)
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak

MOMENTUM_FIELDS = ("pt", "eta", "phi", "mass")
REFERENCE_COLLECTIONS = {"msd": ("SubGenJetAK8", stored.RADIUS), "mass": ("GenJetAK8", stored.RADIUS / 2)}
"""For the groomed and the ungroomed mass, the generator-level collection and the ΔR within which it is summed."""
_JET_BRANCHES = [f"{name}_{field}" for name, _ in REFERENCE_COLLECTIONS.values() for field in MOMENTUM_FIELDS]
BRANCHES = (*_JET_BRANCHES, *truth.BRANCHES)
MASS_OFFSET = "mass_offset"
"""The shard column with the term in the corrected soft-drop mass that is not proportional to the measured mass."""


def require_branches(branch_names: Set[str], source: str, kind: str = "msd") -> None:
    """Raise `UserError` unless `source`, which has `branch_names`, gives the generator-level mass `kind`."""
    collection, _ = REFERENCE_COLLECTIONS[kind]
    if not (_has_collection(branch_names, collection) or branch_names >= set(truth.BRANCHES)):
        raise UserError(
            f"{source}: a mass_resolution_factor below 1 needs the generator-level jet mass, from {collection} or "
            "GenPart, and the file has neither"
        )


def _has_collection(branch_names: Set[str], collection: str) -> bool:
    return all(f"{collection}_{field}" in branch_names for field in MOMENTUM_FIELDS)


def compute_generated_mass(
    kind: str,
    get_branch: Callable[[str], ak.Array],
    branch_names: Set[str],
    eta: np.ndarray,
    phi: np.ndarray,
    event_indices: np.ndarray,
) -> np.ndarray:
    """Return the generator-level counterpart of the mass `kind` for the jets at `eta` and `phi`, or 0 without one.

    In a file without the collection in `REFERENCE_COLLECTIONS`, it is the mass of the Z, W or Higgs boson in the jet.
    """
    collection, radius = REFERENCE_COLLECTIONS[kind]
    if _has_collection(branch_names, collection):
        momenta = [get_branch(f"{collection}_{field}") for field in MOMENTUM_FIELDS]
    else:
        require_branches(branch_names, "corrections.jets", kind)
        *momenta, pdg_id, flags = map(get_branch, truth.BRANCHES)
        is_boson = truth.is_massive_boson(abs(pdg_id)) & (flags & truth.LAST_COPY > 0)
        momenta = [values[is_boson] for values in momenta]
    return _compute_cone_mass(momenta, eta, phi, event_indices, radius)


def _compute_cone_mass(
    momenta: list[ak.Array], jet_eta: np.ndarray, jet_phi: np.ndarray, event_indices: np.ndarray, radius: float
) -> np.ndarray:
    """Return the invariant mass of the objects within `radius` of each jet. `momenta` has their `MOMENTUM_FIELDS`."""
    # Each jet is paired with all objects of its event.
    offsets = get_offsets(momenta[0])
    counts = np.diff(offsets)[event_indices]
    jet_indices = np.repeat(np.arange(len(jet_eta)), counts)
    object_indices = concatenate_ranges(offsets[event_indices], counts)
    pt, eta, phi, mass = (flatten_layout(values.layout)[object_indices] for values in momenta)
    is_inside = np.hypot(eta - jet_eta[jet_indices], wrap_angle(phi - jet_phi[jet_indices])) < radius
    p4 = convert_to_cartesian(pt[is_inside], eta[is_inside], phi[is_inside], mass[is_inside])
    return compute_mass(np.array([np.bincount(jet_indices[is_inside], component, len(jet_eta)) for component in p4]))
