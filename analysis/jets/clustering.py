"""Anti-kt jet clustering with FastJet, and ghost association."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from higgsjet.analysis.jets import _thinning as thinning
from higgsjet.analysis.jets._discs import compute_coordinates
from higgsjet.analysis.jets.trees import build_cluster_trees, split_into_batches
from higgsjet.analysis.kinematics import (
    build_lists,
    build_vectors,
    compute_pt,
    concatenate_ranges,
    filter_particles,
    get_components,
    get_flat_field,
    get_labels,
    get_offsets,
    sum_momenta,
    take_lists,
    take_particles,
)
from higgsjet.lazy_imports import ak, fastjet
from higgsjet.settings import Settings

GHOST_SCALE = 1e-18
PARTICLES_PER_BATCH = 100_000  # so that the intermediate arrays of thinning reuse their memory
MIN_PARTICLES_FOR_THINNING = 100  # the mean number per event


class JetSettings(Settings):
    radius: float = Field(0.8, gt=0, le=1.5)
    """Anti-kt radius."""
    min_pt: float = Field(450.0, ge=0)
    """Lowest ungroomed jet pT, in GeV. With `candidates` it can be 0, and the regions' cuts then set it."""


def assign_jet_indices(
    p4: np.ndarray, offsets: np.ndarray, radius: float, min_pt: float, attempt: int = 0
) -> np.ndarray:
    """Return a label for each particle that identifies its anti-kt jet within its event.

    The label is −1 for a particle that is in no jet above `min_pt`. Labels are not consecutive, and are less than
    twice the event's particle count. `attempt` indexes `SAFETY_MARGINS`; beyond those, events are clustered in full.
    """
    particles = compute_coordinates(p4)
    if attempt < len(thinning.SAFETY_MARGINS) and offsets[-1] > MIN_PARTICLES_FOR_THINNING * len(offsets):
        groups = thinning.guess_groups(offsets, p4, particles, radius, min_pt, thinning.SAFETY_MARGINS[attempt])
    else:
        groups = np.zeros(offsets[-1], np.int8)
    member_indices, group_sizes, group_offsets = thinning.sort_into_groups(offsets, groups)
    trees = build_cluster_trees(p4.take(member_indices, axis=1), group_sizes, fastjet.antikt_algorithm, radius)
    jet_labels, is_proven = thinning.assign_hard_jets(
        offsets, p4, particles, member_indices, group_offsets, trees, compute_coordinates(trees.p4), radius, min_pt
    )
    if not is_proven.all():
        counts = np.diff(offsets)
        retry_indices = np.flatnonzero(np.repeat(~is_proven, counts))
        retry_offsets = np.cumsum([0, *counts[~is_proven]])
        retry_p4 = p4.take(retry_indices, axis=1)
        jet_labels[retry_indices] = assign_jet_indices(retry_p4, retry_offsets, radius, min_pt, attempt + 1)
    return jet_labels


def _assign_jets_in_batches(p4: np.ndarray, offsets: np.ndarray, radius: float, min_pt: float) -> np.ndarray:
    """Return the result of `assign_jet_indices`, computed for about `PARTICLES_PER_BATCH` particles at a time."""
    jet_labels = np.empty(p4.shape[1], np.int32)
    for batch_offsets in split_into_batches(offsets, PARTICLES_PER_BATCH):
        start = batch_offsets[0]
        stop = batch_offsets[-1]
        jet_labels[start:stop] = assign_jet_indices(p4[:, start:stop].copy(), batch_offsets - start, radius, min_pt)
    return jet_labels


def cluster_anti_kt(particles: ak.Array, radius: float, min_pt: float) -> ak.Array:
    """Return each event's jets above `min_pt`, hardest first, each with its `constituents`."""
    p4 = get_components(particles)
    offsets = get_offsets(particles)
    jet_labels = _assign_jets_in_batches(p4, offsets, float(radius), float(min_pt))

    # Sort the clustered particles by jet. The key is unique, since an event has two labels per particle.
    member_indices = np.flatnonzero(jet_labels >= 0)
    member_events = np.repeat(np.arange(len(particles)), np.diff(np.searchsorted(member_indices, offsets)))
    jet_keys = 2 * offsets[member_events] + jet_labels[member_indices]
    member_order = np.argsort(jet_keys, kind="stable")
    member_indices = member_indices[member_order]
    jet_offsets = np.flatnonzero(np.diff(jet_keys[member_order], prepend=-1, append=-1))
    jet_p4 = sum_momenta(p4.take(member_indices, axis=1), jet_offsets)
    jet_events = member_events[member_order][jet_offsets[:-1]]

    # Sort each event's jets by falling pT.
    jet_order = np.lexsort((-compute_pt(jet_p4), jet_events))
    constituent_counts = np.diff(jet_offsets)[jet_order]
    constituent_indices = member_indices[concatenate_ranges(jet_offsets[jet_order], constituent_counts)]
    constituents = take_particles(particles, constituent_indices, constituent_counts)
    jets = build_vectors(jet_p4[:, jet_order], constituents=constituents)
    return build_lists(jets, np.bincount(jet_events, minlength=len(particles)))


def build_single_jets(particles: ak.Array, min_pt: float) -> ak.Array:
    """Return jets as `cluster_anti_kt` does, for lists that each hold the constituents of one jet.

    They are summed, because clustering them again would drop some of them.
    """
    has_particles = np.diff(get_offsets(particles)) > 0
    constituents = take_lists(particles, has_particles)
    jet_p4 = sum_momenta(get_components(constituents), get_offsets(constituents))
    is_above_threshold = compute_pt(jet_p4) >= min_pt
    jet_counts = np.zeros(len(particles), int)
    jet_counts[has_particles] = is_above_threshold
    jets = build_vectors(jet_p4[:, is_above_threshold], constituents=take_lists(constituents, is_above_threshold))
    return build_lists(jets, jet_counts)


def add_ghosts(particles: ak.Array, tag_particles: ak.Array) -> ak.Array:
    """Return the particles and the `tag_particles`, which are marked `ghost` and scaled too soft to change a jet."""
    particle_counts = np.diff(get_offsets(particles))
    ghost_counts = np.diff(get_offsets(tag_particles))
    insertion_indices = np.repeat(np.cumsum(particle_counts), ghost_counts)  # at the end of each list
    is_ghost = np.insert(np.zeros(particle_counts.sum(), bool), insertion_indices, True)
    is_real = ~is_ghost
    p4 = np.empty((4, len(is_ghost)))
    for row, component in zip(p4, get_components(particles), strict=True):
        row[is_real] = component
    p4[:, insertion_indices + np.arange(len(insertion_indices))] = GHOST_SCALE * get_components(tag_particles)
    labels = {name: np.insert(values, insertion_indices, 0) for name, values in get_labels(particles).items()}
    return build_lists(build_vectors(p4, ghost=is_ghost, **labels), particle_counts + ghost_counts)


def remove_ghosts(constituents: ak.Array) -> ak.Array:
    return filter_particles(constituents, ~get_flat_field(constituents, "ghost"))
