"""Loops over the objects of each event, under all variations at once.

Every table has a row for each variation, or one row if no variation changes it. A table of objects has the objects of
all events end to end, with event i at `offsets[i]:offsets[i + 1]`. `positions` and `counts` describe an ordered
subset: the first `counts[v, i]` entries of event i's range hold the indices, within the event, of its members.
"""

import numpy as np

from higgsjet.lazy_imports import numba

SUM, PRODUCT, MINIMUM, MAXIMUM = range(4)


@numba.njit(cache=True, inline="always")
def _get_row(table: np.ndarray, variation: int) -> np.ndarray:
    return table[min(variation, len(table) - 1)]


@numba.njit(cache=True, inline="always")
def _compare_numbers(left: float, right: float, if_less: int, if_equal: int, if_greater: int) -> int:
    is_missing = (left != left) | (right != right)
    return (left < right) * if_less + (left == right) * if_equal + (left > right) * if_greater + is_missing


@numba.njit(cache=True)
def compare_values(left: np.ndarray, right: np.ndarray, if_less: int, if_equal: int, if_greater: int) -> np.ndarray:
    """Return the outcome for each pair of values, or 1 where one is NaN. `right` can have a single column."""
    results = np.empty((max(len(left), len(right)), left.shape[1]), np.int8)
    for variation in range(len(results)):
        left_row = _get_row(left, variation)
        right_row = _get_row(right, variation)
        output = results[variation]
        if len(right_row) == 1:
            limit = right_row[0]
            for index in range(len(output)):
                output[index] = _compare_numbers(left_row[index], limit, if_less, if_equal, if_greater)
        else:
            for index in range(len(output)):
                output[index] = _compare_numbers(left_row[index], right_row[index], if_less, if_equal, if_greater)
    return results


@numba.njit(cache=True)
def find_reordered_events(
    positions: np.ndarray, counts: np.ndarray, keys: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return the mask of the events whose members, sorted by the first row of `keys`, another row reorders."""
    is_reordered = np.zeros(len(offsets) - 1, np.bool_)
    # Each pair of neighbours is listed once, so that the loop over the variations has no branch.
    pairs = np.empty((offsets[-1], 3), np.int64)
    pair_count = 0
    for event in range(len(is_reordered)):
        start = offsets[event]
        for slot in range(start + 1, start + counts[0, event]):
            pairs[pair_count, 0] = start + positions[0, slot - 1]
            pairs[pair_count, 1] = start + positions[0, slot]
            pairs[pair_count, 2] = event
            pair_count += 1
    is_ordered = np.ones(pair_count, np.bool_)
    for variation in range(1, len(keys)):
        for pair in range(pair_count):
            is_ordered[pair] &= keys[variation, pairs[pair, 0]] > keys[variation, pairs[pair, 1]]
    for pair in range(pair_count):
        is_reordered[pairs[pair, 2]] |= not is_ordered[pair]
    return is_reordered


@numba.njit(cache=True)
def filter_members(
    positions: np.ndarray, counts: np.ndarray, mask: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and counts of the members for which `mask` is true, in their order."""
    row_count = max(len(positions), len(counts), len(mask))
    new_positions = np.empty((row_count, offsets[-1]), np.int32)
    new_counts = np.empty((row_count, len(offsets) - 1), np.int32)
    for variation in range(row_count):
        position_row = _get_row(positions, variation)
        count_row = _get_row(counts, variation)
        mask_row = _get_row(mask, variation)
        output = new_positions[variation]
        for event in range(len(offsets) - 1):
            start = offsets[event]
            count = 0
            for slot in range(start, start + count_row[event]):
                output[start + count] = position_row[slot]
                count += mask_row[start + position_row[slot]]
            new_counts[variation, event] = count
    return new_positions, new_counts


@numba.njit(cache=True)
def sort_members(positions: np.ndarray, counts: np.ndarray, keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the positions in descending order of `keys`, with NaN last. Ties keep their order."""
    row_count = max(len(positions), len(counts), len(keys))
    new_positions = np.empty((row_count, offsets[-1]), np.int32)
    for variation in range(row_count):
        position_row = _get_row(positions, variation)
        count_row = _get_row(counts, variation)
        key_row = _get_row(keys, variation)
        output = new_positions[variation]
        for event in range(len(offsets) - 1):
            start = offsets[event]
            # Insertion sort takes linear time on the lists of a file, which are nearly sorted.
            for slot in range(start, start + count_row[event]):
                position = position_row[slot]
                key = key_row[start + position]
                while slot > start and not np.isnan(key) and not key_row[start + output[slot - 1]] >= key:
                    output[slot] = output[slot - 1]
                    slot -= 1
                output[slot] = position
    return new_positions


@numba.njit(cache=True)
def mask_slice(positions: np.ndarray, counts: np.ndarray, offsets: np.ndarray, first: int, last: int) -> np.ndarray:
    """Return the mask of the members in the slice `first:last` of each event. Negative bounds count from the end."""
    row_count = max(len(positions), len(counts))
    mask = np.zeros((row_count, offsets[-1]), np.bool_)
    for variation in range(row_count):
        position_row = _get_row(positions, variation)
        count_row = _get_row(counts, variation)
        for event in range(len(offsets) - 1):
            start = offsets[event]
            count = count_row[event]
            low = first if first >= 0 else max(count + first, 0)
            high = min(last, count) if last >= 0 else count + last
            for rank in range(low, high):
                mask[variation, start + position_row[start + rank]] = True
    return mask


@numba.njit(cache=True)
def find_members(
    positions: np.ndarray,
    counts: np.ndarray,
    offsets: np.ndarray,
    event_indices: np.ndarray,
    ranks: np.ndarray,
    wraps_negative: bool,
) -> np.ndarray:
    """Return the position of the member at each of `ranks` in the event of `event_indices`, or −1 if there is none."""
    row_count = max(len(positions), len(counts), len(ranks))
    found = np.empty((row_count, len(event_indices)), np.int32)
    for variation in range(row_count):
        position_row = _get_row(positions, variation)
        count_row = _get_row(counts, variation)
        rank_row = _get_row(ranks, variation)
        for entry, event in enumerate(event_indices):
            rank = rank_row[entry]
            if wraps_negative and rank < 0:
                rank += count_row[event]
            is_valid = 0 <= rank < count_row[event]
            found[variation, entry] = position_row[offsets[event] + int(rank)] if is_valid else -1
    return found


@numba.njit(cache=True)
def take_values(values: np.ndarray, positions: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the `values` at `starts + positions`, with NaN for a position of −1."""
    row_count = max(len(values), len(positions))
    taken = np.empty((row_count, len(starts)))
    for variation in range(row_count):
        value_row = _get_row(values, variation)
        position_row = _get_row(positions, variation)
        for entry in range(len(starts)):
            position = position_row[entry]
            taken[variation, entry] = value_row[starts[entry] + position] if position >= 0 else np.nan
    return taken


@numba.njit(cache=True)
def count_objects(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the number of true entries in each event."""
    counts = np.empty((len(mask), len(offsets) - 1))
    for variation in range(len(mask)):
        for event in range(len(offsets) - 1):
            count = 0
            for index in range(offsets[event], offsets[event + 1]):
                count += mask[variation, index]
            counts[variation, event] = count
    return counts


@numba.njit(cache=True)
def reduce_objects(values: np.ndarray, mask: np.ndarray, offsets: np.ndarray, reduction: int) -> np.ndarray:
    """Return the `reduction` of each event's `values` within `mask`, without NaN. An empty extremum is NaN."""
    row_count = max(len(values), len(mask))
    results = np.empty((row_count, len(offsets) - 1))
    initial = 0.0 if reduction == SUM else 1.0 if reduction == PRODUCT else np.nan
    for variation in range(row_count):
        value_row = _get_row(values, variation)
        mask_row = _get_row(mask, variation)
        for event in range(len(offsets) - 1):
            result = initial
            for index in range(offsets[event], offsets[event + 1]):
                value = value_row[index]
                if not mask_row[index] or np.isnan(value):
                    continue
                if reduction == SUM:
                    result += value
                elif reduction == PRODUCT:
                    result *= value
                elif np.isnan(result) or (value < result) == (reduction == MINIMUM):
                    result = value
            results[variation, event] = result
    return results


@numba.njit(cache=True)
def compute_nearest_distances(
    eta: np.ndarray,
    phi: np.ndarray,
    offsets: np.ndarray,
    other_eta: np.ndarray,
    other_phi: np.ndarray,
    other_mask: np.ndarray,
    other_offsets: np.ndarray,
) -> np.ndarray:
    """Return the ΔR from each object to the nearest of its event's other objects, or infinity if there is none."""
    row_count = max(len(eta), len(phi), len(other_eta), len(other_phi), len(other_mask))
    squares = np.full((row_count, offsets[-1]), np.inf)
    for variation in range(row_count):
        eta_row = _get_row(eta, variation)
        phi_row = _get_row(phi, variation)
        mask_row = _get_row(other_mask, variation)
        other_eta_row = _get_row(other_eta, variation)
        other_phi_row = _get_row(other_phi, variation)
        for event in range(len(offsets) - 1):
            for other in range(other_offsets[event], other_offsets[event + 1]):
                if not mask_row[other]:
                    continue
                for index in range(offsets[event], offsets[event + 1]):
                    delta_phi = abs(phi_row[index] - other_phi_row[other])
                    delta_phi = min(delta_phi, abs(2 * np.pi - delta_phi))
                    square = (eta_row[index] - other_eta_row[other]) ** 2 + delta_phi**2
                    if square < squares[variation, index]:
                        squares[variation, index] = square
    return np.sqrt(squares)


@numba.njit(cache=True)
def sum_momentum_changes(
    factors: np.ndarray, pt: np.ndarray, x_slopes: np.ndarray, y_slopes: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Return each event's sums of `(factors − 1) × pt` times the two slopes, with shape (2, variations, events)."""
    sums = np.empty((2, len(factors), len(offsets) - 1))
    for variation in range(len(factors)):
        for event in range(len(offsets) - 1):
            sum_x = 0.0
            sum_y = 0.0
            for index in range(offsets[event], offsets[event + 1]):
                change = (factors[variation, index] - 1) * pt[index]
                sum_x += change * x_slopes[index]
                sum_y += change * y_slopes[index]
            sums[0, variation, event] = sum_x
            sums[1, variation, event] = sum_y
    return sums
