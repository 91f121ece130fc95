"""Thinning: anti-kt runs only on the parts of an event that affect its hard jets, with a proof for each event.

A heuristic guesses groups of particles, which FastJet clusters separately. The other particles are excluded.
The proof uses these terms:

- The *time* of a group is the square root of the largest anti-kt distance among its clustering steps so far.
- A pseudojet that exists until the time t can only merge with a softer one within R min(pT t, 1), its *reach*.
- The *horizon* T is the first time at which the positive pT projections of all particles that are not in a finished
  jet sum to less than the jet threshold in every direction.

1. A jet's pT is its projection on some direction. So no new jet can pass the threshold after T.
2. If until T no pseudojet or excluded particle has one from outside its group within its reach, no such pair
   is ever the nearest. The full event then takes the same steps as the groups, and finishes the same jets.

An event for which the proof fails is retried with a larger safety margin, and finally clustered in full. So the guess
affects only the speed.

The inner loops are branch-free and in float32 so that they vectorise, which is why they use `&`, `|`, conditional
expressions, and the addition of booleans to counters.
"""

from typing import NamedTuple, cast

import numpy as np

from higgsjet.analysis.jets._discs import (
    TWO_PI,
    Coordinates,
    compute_distance2,
    find_nearby_range,
    find_overlaps,
    list_nonzero_indices,
    sort_discs,
)
from higgsjet.analysis.jets.trees import ClusterTrees
from higgsjet.lazy_imports import numba

MAX_CONES = 8  # an event that needs this many is clustered in full
TOLERANCE = 1e-4  # on distances, far above their rounding error in float32
DIRECTION_COUNT = 16
EXCLUDED = -1  # the group of a particle that is not clustered
MAX_FINISH_TIME = 1e30
CONE_ITERATIONS = 2
REACH_ITERATIONS = 3
ZERO = cast(float, np.float32(0))  # a Python float would promote float32 arithmetic to float64
DIRECTION_ANGLES = 2 * np.pi * np.arange(DIRECTION_COUNT) / DIRECTION_COUNT
DIRECTION_COS = np.cos(DIRECTION_ANGLES).astype(np.float32)
DIRECTION_SIN = np.sin(DIRECTION_ANGLES).astype(np.float32)
FASTMATH_WITH_INFINITIES = {"reassoc", "nsz", "contract", "arcp"}


class SafetyMargin(NamedTuple):
    """The factors by which a guess enlarges the jet radius and its estimate of the horizon."""

    radius: float
    time: float


SAFETY_MARGINS = (SafetyMargin(1.12, 2.0), SafetyMargin(1.5, 8.0))  # the first suffices for about 90% of events


@numba.njit(cache=True, inline="always")
def _compute_reach(pt: float, time: float, radius: float) -> float:
    return radius * min(pt * time, 1.0) + TOLERANCE


@numba.njit(cache=True)
def _convert_to_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


@numba.njit(cache=True, fastmath=FASTMATH_WITH_INFINITIES)
def _can_form_hard_jet(px: np.ndarray, py: np.ndarray, finish_times: np.ndarray, time: float, min_pt: float) -> bool:
    """Return whether the particles that are in no finished jet at `time` could still form one above `min_pt`."""
    current_time = np.float32(time)
    for k in range(DIRECTION_COUNT):
        projection_sum = ZERO
        for i in range(len(px)):
            projection = px[i] * DIRECTION_COS[k] + py[i] * DIRECTION_SIN[k]
            projection_sum += projection if (projection > ZERO) & (finish_times[i] > current_time) else ZERO
        # The cosine allows for a jet between two of the directions.
        if projection_sum >= min_pt * (np.cos(np.pi / DIRECTION_COUNT) - 10 * TOLERANCE):
            return True
    return False


@numba.njit(cache=True)
def _compute_horizon(px: np.ndarray, py: np.ndarray, finish_times: np.ndarray, min_pt: float) -> float:
    """Return the horizon, from the time at which each particle's jet is finished, or infinity if there is none."""
    time = 0.0
    while time < np.inf and _can_form_hard_jet(px, py, finish_times, time, min_pt):
        next_time = np.inf
        for finish_time in finish_times:
            next_time = finish_time if time < finish_time < next_time else next_time
        time = next_time
    return time


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _find_cone(pt: np.ndarray, y: np.ndarray, phi: np.ndarray, radius: float) -> tuple[float, float, float]:
    """Return the scalar pT, rapidity and azimuth of an iterative cone that is seeded by the hardest particle."""
    seed = pt.argmax()
    radius2 = np.float32(radius**2)
    axis_y = y[seed]
    axis_phi = phi[seed]
    for _ in range(CONE_ITERATIONS):
        cone_pt = ZERO
        y_moment = ZERO
        phi_moment = ZERO
        for i in range(len(pt)):
            delta_y = y[i] - axis_y
            delta_phi = phi[i] - axis_phi
            delta_phi -= TWO_PI * np.rint(delta_phi / TWO_PI)
            weight = pt[i] if delta_y * delta_y + delta_phi * delta_phi < radius2 else ZERO
            cone_pt += weight
            y_moment += weight * delta_y
            phi_moment += weight * delta_phi
        axis_y += y_moment / cone_pt
        axis_phi += phi_moment / cone_pt
        axis_phi -= TWO_PI * np.rint(axis_phi / TWO_PI)
    return cone_pt, axis_y, axis_phi


@numba.njit(cache=True, error_model="numpy")
def _find_cones(
    px: np.ndarray, py: np.ndarray, pt: np.ndarray, y: np.ndarray, phi: np.ndarray, radius: float, min_pt: float
) -> tuple[np.ndarray, float]:
    """Return the (cones, 2) axes of as many cones as would give a horizon if they were the jets, and that horizon."""
    axes = np.empty((MAX_CONES, 2), np.float32)
    unassigned_pt = pt.copy()
    finish_times = np.full(len(pt), np.inf, np.float32)
    radius2 = np.float32(radius**2)
    for cone in range(MAX_CONES):
        if not _can_form_hard_jet(px, py, finish_times, MAX_FINISH_TIME, min_pt):
            return axes[:cone], _compute_horizon(px, py, finish_times, min_pt)
        cone_pt, cone_y, cone_phi = _find_cone(unassigned_pt, y, phi, radius)
        axes[cone, 0] = cone_y
        axes[cone, 1] = cone_phi
        for i in range(len(pt)):
            is_member = (unassigned_pt[i] > 0) & (compute_distance2(y[i], phi[i], cone_y, cone_phi) < radius2)
            remaining_pt = ZERO if is_member else unassigned_pt[i]
            finish_time = np.float32(1 / cone_pt) if is_member else finish_times[i]
            unassigned_pt[i] = remaining_pt
            finish_times[i] = finish_time
    return axes, np.inf


@numba.njit(cache=True)
def _group_overlapping_cones(axes: np.ndarray, radius2: np.float32) -> np.ndarray:
    """Return a group label for each cone, which is the same for all cones that are connected by overlaps."""
    labels = np.arange(len(axes))
    for i in range(len(axes)):
        for j in range(i):
            if compute_distance2(axes[i, 0], axes[i, 1], axes[j, 0], axes[j, 1]) < 4 * radius2:
                labels = np.where(labels == labels[i], labels[j], labels)
    return labels


@numba.njit(cache=True, fastmath=True)
def _exclude_isolated_particles(
    groups: np.ndarray, cone_depths: np.ndarray, particles: Coordinates, time: float, radius: float, margin: float
) -> None:
    """Set `groups` to `EXCLUDED` outside the cones, but for particles that can merge by `time` and all that they reach.

    `cone_depths` are the distances from the edge of the nearest cone, which are negative outside it. `margin` enlarges
    the reach that a particle has after its merges.
    """
    all_reaches = np.empty(len(groups), np.float32)
    for i in range(len(groups)):
        all_reaches[i] = _compute_reach(particles.pt[i], time, radius)
    outer_indices = list_nonzero_indices(cone_depths < all_reaches)
    discs = sort_discs(particles.y[outer_indices], particles.phi[outer_indices])
    y, phi, order, bin_offsets = discs
    indices = outer_indices[order]
    pt = particles.pt[indices]
    reaches = all_reaches[indices]
    is_included = cone_depths > 0
    is_outside = ~is_included[indices]
    owners = np.arange(1, len(indices) + 1, dtype=np.int32) * is_outside
    for i in list_nonzero_indices(find_overlaps(discs, reaches, owners) & is_outside):
        reach = reaches[i]
        for _ in range(REACH_ITERATIONS):
            merged_pt = ZERO
            for j in find_nearby_range(bin_offsets, y[i], reach):
                merged_pt += pt[j] * (compute_distance2(y[i], phi[i], y[j], phi[j]) <= reach * reach)
            reach = np.float32(_compute_reach(merged_pt, time, margin * radius))
        for j in find_nearby_range(bin_offsets, y[i], reach):
            if (compute_distance2(y[i], phi[i], y[j], phi[j]) <= reach * reach) & is_outside[j]:
                groups[indices[j]] = groups[indices[i]]
                is_included[indices[j]] = True
    for i in range(len(groups)):
        groups[i] = groups[i] if is_included[i] else EXCLUDED


@numba.njit(cache=True, error_model="numpy")
def guess_groups(
    offsets: np.ndarray, p4: np.ndarray, particles: Coordinates, radius: float, min_pt: float, margin: SafetyMargin
) -> np.ndarray:
    """Return each particle's group within its event: that of the nearest cone, or `EXCLUDED` if it seems irrelevant."""
    groups = np.zeros(offsets[-1], np.int8)
    outer_radius2 = np.float32((margin.radius * radius) ** 2)
    for event in range(len(offsets) - 1):
        start = offsets[event]
        stop = offsets[event + 1]
        count = stop - start
        event_groups = groups[start:stop]
        pt = _convert_to_float32(particles.pt[start:stop])
        y = _convert_to_float32(particles.y[start:stop])
        phi = _convert_to_float32(particles.phi[start:stop])
        px = _convert_to_float32(p4[0][start:stop])
        py = _convert_to_float32(p4[1][start:stop])
        axes, horizon = _find_cones(px, py, pt, y, phi, radius, min_pt)
        if horizon == np.inf:  # the full event is one group
            continue
        if horizon == 0:  # the event cannot have a hard jet
            event_groups[:] = EXCLUDED
            continue

        # Assign each particle to the group of its nearest cone.
        labels = _group_overlapping_cones(axes, outer_radius2)
        cone_distance2 = np.full(count, np.inf, np.float32)
        for cone in range(len(axes)):
            axis_y = axes[cone, 0]
            axis_phi = axes[cone, 1]
            cone_group = np.int8(labels[cone])
            for i in range(count):
                distance2 = compute_distance2(y[i], phi[i], axis_y, axis_phi)
                nearest_group = cone_group if distance2 < cone_distance2[i] else event_groups[i]
                cone_distance2[i] = min(distance2, cone_distance2[i])
                event_groups[i] = nearest_group
        cone_depths = np.sqrt(outer_radius2) - np.sqrt(cone_distance2)
        time = margin.time * horizon
        _exclude_isolated_particles(event_groups, cone_depths, Coordinates(pt, y, phi), time, radius, margin.radius)
    return groups


@numba.njit(cache=True)
def sort_into_groups(offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the included particles' indices in order of group, the groups' sizes, and each event's first group."""
    member_indices = np.empty(len(groups) + 1, np.int64)
    member_count = 0
    group_sizes = np.empty(MAX_CONES * len(offsets), np.int64)
    group_offsets = np.zeros(len(offsets), np.int64)
    for event in range(len(offsets) - 1):
        group_offsets[event + 1] = group_offsets[event]
        event_groups = groups[offsets[event] : offsets[event + 1]]
        for group in range(event_groups.max() + 1 if len(event_groups) else 0):
            group_start = member_count
            for i in range(len(event_groups)):
                member_indices[member_count] = offsets[event] + i
                member_count += event_groups[i] == group
            group_sizes[group_offsets[event + 1]] = member_count - group_start
            group_offsets[event + 1] += member_count > group_start  # an empty group is overwritten
    return member_indices[:member_count], group_sizes[: group_offsets[-1]], group_offsets


@numba.njit(cache=True, error_model="numpy")
def _compute_lifetimes(
    trees: ClusterTrees, nodes: Coordinates, start_group: int, stop_group: int, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the start time and end time of each node in a range of groups, and the step that finishes its jet.

    Nodes and steps are counted from the first node of `start_group`.
    """
    first_node = trees.offsets[start_group]
    node_count = trees.offsets[stop_group] - first_node
    start_times = np.zeros(node_count)
    end_times = np.zeros(node_count)
    final_steps = np.arange(node_count)
    for group in range(start_group, stop_group):
        time = 0.0
        for step in range((trees.offsets[group] + trees.offsets[group + 1]) // 2, trees.offsets[group + 1]):
            i = trees.parents[0, step]
            j = trees.parents[1, step]
            if j < 0:  # the step finishes a jet
                time = max(time, 1 / nodes.pt[i])
            else:
                delta_phi = abs(nodes.phi[i] - nodes.phi[j])
                distance = np.sqrt((nodes.y[i] - nodes.y[j]) ** 2 + min(delta_phi, 2 * np.pi - delta_phi) ** 2)
                time = max(time, distance / (radius * max(nodes.pt[i], nodes.pt[j])))
                end_times[j - first_node] = time
            end_times[i - first_node] = time
            start_times[step - first_node] = time
    for step in range(node_count - 1, -1, -1):
        for side in range(2):
            parent = trees.parents[side, first_node + step]
            if parent >= 0:
                final_steps[parent - first_node] = final_steps[step]
    return start_times, end_times, final_steps


@numba.njit(cache=True, error_model="numpy")
def _compute_node_reaches(
    trees: ClusterTrees, nodes: Coordinates, first_node: int, end_times: np.ndarray, horizon: float, radius: float
) -> np.ndarray:
    """Return the largest reach that each node from `first_node` on has until `horizon`.

    It is 0 if the disc of the node that it merges into by then contains its own, and so all that it could reach.
    """
    reaches = np.empty(len(end_times), np.float32)
    for i in range(len(reaches)):
        reaches[i] = _compute_reach(nodes.pt[first_node + i], min(end_times[i], horizon), radius)
    for step in range(first_node, first_node + len(reaches)):
        if trees.parents[1, step] < 0:
            continue
        for side in range(2):
            parent = trees.parents[side, step]
            clearance = reaches[step - first_node] - reaches[parent - first_node]
            distance2 = compute_distance2(nodes.y[step], nodes.phi[step], nodes.y[parent], nodes.phi[parent])
            is_contained = (clearance >= 0) & (distance2 <= clearance**2) & (end_times[parent - first_node] <= horizon)
            reaches[parent - first_node] *= not is_contained
    return reaches


@numba.njit(cache=True, error_model="numpy")
def assign_hard_jets(
    offsets: np.ndarray,
    p4: np.ndarray,
    particles: Coordinates,
    member_indices: np.ndarray,
    group_offsets: np.ndarray,
    trees: ClusterTrees,
    nodes: Coordinates,
    radius: float,
    min_pt: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each particle's jet label within its event, and a mask of the events for which the labels are proven.

    The label is −1 for a particle that is in no jet above `min_pt`. `member_indices` and `group_offsets` come from
    `sort_into_groups`, `trees` has one list for each group, and `nodes` has the coordinates of its nodes.
    """
    jet_labels = np.full(offsets[-1], -1, np.int32)
    is_proven = np.ones(len(offsets) - 1, np.bool_)
    for event in range(len(is_proven)):
        start = offsets[event]
        stop = offsets[event + 1]
        groups = range(group_offsets[event], group_offsets[event + 1])
        start_times, end_times, final_steps = _compute_lifetimes(trees, nodes, groups.start, groups.stop, radius)
        first_node = trees.offsets[groups.start]
        finish_times = np.full(stop - start, np.inf, np.float32)  # stays infinite for the excluded particles
        for group in groups:
            group_node = trees.offsets[group]
            for i, particle in enumerate(member_indices[group_node // 2 : trees.offsets[group + 1] // 2]):
                final_step = final_steps[group_node + i - first_node]
                finish_times[particle - start] = min(start_times[final_step], MAX_FINISH_TIME)
                if nodes.pt[first_node + final_step] >= min_pt:
                    jet_labels[particle] = final_step
        if len(groups) == 1 and len(start_times) == 2 * len(finish_times):  # the event was clustered in full
            continue
        px = _convert_to_float32(p4[0][start:stop])
        py = _convert_to_float32(p4[1][start:stop])
        horizon = (1 + TOLERANCE) * _compute_horizon(px, py, finish_times, min_pt)
        if horizon == 0 or horizon == np.inf:
            is_proven[event] = horizon == 0
            continue

        # Collect the pseudojets that exist before the horizon, and then the excluded particles.
        node_reaches = _compute_node_reaches(trees, nodes, first_node, end_times, horizon, radius)
        owners = np.empty(len(start_times) + len(finish_times), np.int32)
        y = np.empty(len(owners), np.float32)
        phi = np.empty_like(y)
        reaches = np.empty_like(y)
        disc_count = 0
        for group in groups:
            for node in range(trees.offsets[group], trees.offsets[group + 1]):
                y[disc_count] = nodes.y[node]
                phi[disc_count] = nodes.phi[node]
                reaches[disc_count] = node_reaches[node - first_node]
                owners[disc_count] = groups.start - group - 1
                disc_count += start_times[node - first_node] <= horizon
        for i in range(start, stop):
            y[disc_count] = particles.y[i]
            phi[disc_count] = particles.phi[i]
            reaches[disc_count] = _compute_reach(particles.pt[i], horizon, radius)
            owners[disc_count] = i - start
            disc_count += finish_times[i - start] == np.inf
        discs = sort_discs(y[:disc_count], phi[:disc_count])
        is_proven[event] = not find_overlaps(discs, reaches[discs.indices], owners[discs.indices]).any()
    return jet_labels, is_proven
