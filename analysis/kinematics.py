"""Four-vectors, and the flat NumPy arrays of them that the numba kernels take.

Throughout this package, `p4` is a (4, n) array of px, py, pz and E. A flat array is the concatenation of a jagged
array's lists, in which list i is `offsets[i]:offsets[i + 1]`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from higgsjet.lazy_imports import ak, numba

COMPONENTS = ("px", "py", "pz", "E")
IMPACT_PARAMETERS = ("d0", "dz", "d0Err", "dzErr")
"""A track's impact parameters in cm, as in PFNano. A particle whose `d0Err` is not positive has no track."""
UNMEASURED = -1.0
"""The value that PFNano stores in all `IMPACT_PARAMETERS` of a particle without a track."""
CM_PER_MM = 0.1
LABELS = ("charge", "pdgId", "ghost", *IMPACT_PARAMETERS)
"""The optional fields of a particle, in addition to its momentum."""


class FlatParticles(NamedTuple):
    """Lists of particles as flat arrays of pT, rapidity and azimuth."""

    offsets: np.ndarray
    pt: np.ndarray
    y: np.ndarray
    phi: np.ndarray


def build_vectors(p4: np.ndarray, **fields: np.ndarray | ak.Array) -> ak.Array:
    """Return `vector` records with the components `p4` and the additional `fields`."""
    from vector.backends.awkward import behavior

    columns = [*np.ascontiguousarray(p4), *fields.values()]
    layouts = [column.layout if isinstance(column, ak.Array) else ak.contents.NumpyArray(column) for column in columns]
    records = ak.contents.RecordArray(layouts, [*COMPONENTS, *fields], parameters={"__record__": "Momentum4D"})
    return ak.Array(records, behavior=behavior)


def get_components(particles: ak.Array) -> np.ndarray:
    """Return the (4, n) px, py, pz and E of `vector` records, in any coordinates and at any depth of nesting."""
    if not set(COMPONENTS) <= set(particles.fields):
        return np.stack([flatten_layout(getattr(particles, name).layout) for name in COMPONENTS])
    rows = [get_flat_field(particles, name) for name in COMPONENTS]
    # The fields are often still views of the array that `build_vectors` was given. Returning that one saves a copy.
    base: Any = rows[0].base
    if getattr(base, "shape", None) == (4, len(rows[0])) and all(
        row.__array_interface__ == base_row.__array_interface__ for row, base_row in zip(rows, base, strict=True)
    ):
        return base
    return np.stack(rows)


def get_labels(particles: ak.Array) -> dict[str, np.ndarray]:
    """Return a flat array for each of the `LABELS` that the particles have."""
    return {name: get_flat_field(particles, name) for name in LABELS if name in particles.fields}


def has_impact_parameters(particles: ak.Array) -> bool:
    return set(IMPACT_PARAMETERS) <= set(particles.fields)


def take_particles(particles: ak.Array, flat_indices: np.ndarray, counts: np.ndarray) -> ak.Array:
    """Return the particles at `flat_indices`, in new lists of the lengths `counts`."""
    labels = {name: values[flat_indices] for name, values in get_labels(particles).items()}
    p4 = get_components(particles).take(flat_indices, axis=1)
    return build_lists(build_vectors(p4, **labels), counts)


def filter_particles(particles: ak.Array, flat_mask: np.ndarray) -> ak.Array:
    """Return the same lists with only the particles for which `flat_mask` is true."""
    return take_particles(particles, np.flatnonzero(flat_mask), count_selected(flat_mask, get_offsets(particles)))


def scale_particles(particles: ak.Array, factors: np.ndarray) -> ak.Array:
    """Return the same lists with each four-momentum multiplied by its entry in the flat array `factors`."""
    scaled_particles = build_vectors(get_components(particles) * factors, **get_labels(particles))
    return build_lists(scaled_particles, np.diff(get_offsets(particles)))


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + count)` for all `starts` and `counts`."""
    return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)


def take_lists(particles: ak.Array, rows: np.ndarray) -> ak.Array:
    """Return `particles[rows]` packed, so that reading a field does not repeat the indexing."""
    offsets = get_offsets(particles)
    counts = np.diff(offsets)[rows]
    return take_particles(particles, concatenate_ranges(offsets[:-1][rows], counts), counts)


def get_flat_field(records: ak.Array, name: str) -> np.ndarray:
    """Return the field `name` of all records, at any depth of nesting, as a flat array."""
    return flatten_layout(records.layout[name])


def flatten_layout(layout: ak.contents.Content) -> np.ndarray:
    """Return `ak.ravel(layout)` without the high-level interface, whose overhead dominates in a small chunk."""
    while not layout.is_numpy:
        if isinstance(layout, ak.contents.IndexedArray) and layout.content.is_numpy:
            return layout.content.to_backend_array().take(layout.index.data, axis=0).reshape(-1)
        if not layout.is_list:
            return ak.to_numpy(ak.ravel(layout))
        lists = layout.to_ListOffsetArray64(True)
        layout = lists.content[: lists.offsets[-1]]
    return layout.to_backend_array().reshape(-1)


def get_offsets(lists: ak.Array) -> np.ndarray:
    """Return the int64 offsets of the lists in their flat array, starting at 0."""
    layout = lists.layout
    if isinstance(layout, ak.contents.ListOffsetArray):
        return np.asarray(layout.offsets.data, np.int64) - layout.offsets[0]
    return np.concatenate([[0], np.cumsum(ak.to_numpy(ak.num(lists, axis=1)), dtype=np.int64)])


def get_parent_indices(lists: ak.Array) -> np.ndarray:
    """Return the index of each entry's list, as a flat array."""
    return np.repeat(np.arange(len(lists)), np.diff(get_offsets(lists)))


def get_flat_indices(lists: ak.Array) -> ak.Array:
    """Return each entry's index in the flat array, in lists of the same lengths."""
    return ak.unflatten(np.arange(get_offsets(lists)[-1]), ak.num(lists, axis=1))


def count_selected(flat_mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the number of true entries of `flat_mask` in each list."""
    if flat_mask.all():
        return np.diff(offsets)
    return np.diff(np.searchsorted(np.flatnonzero(flat_mask), offsets))


def build_lists(content: ak.Array | np.ndarray, counts: np.ndarray) -> ak.Array:
    """Return `ak.unflatten(content, counts)` without its checks, whose overhead dominates in a small chunk."""
    offsets = ak.index.Index64(np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))
    layout = ak.contents.ListOffsetArray(offsets, ak.to_layout(content))
    return ak.Array(layout, behavior=getattr(content, "behavior", None))


@numba.njit(cache=True)
def find_leading_indices(values: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
    """Return a (lists, count) table of the flat indices of each list's highest values, in descending order.

    NaN is never selected, and rows are padded with −1.
    """
    indices = np.full((len(offsets) - 1, count), -1)
    for row in range(len(indices)):
        for i in range(offsets[row], offsets[row + 1]):
            rank = 0  # in lists this short, counting is faster than sorting
            for j in range(offsets[row], offsets[row + 1]):
                rank += (values[j] > values[i]) | ((values[j] == values[i]) & (j < i))
            if rank < count and not np.isnan(values[i]):
                indices[row, rank] = i
    return indices


@numba.njit(cache=True, error_model="numpy")
def _convert_in_place(tan_half_phi: np.ndarray, pt: np.ndarray, sinh_eta: np.ndarray, mass: np.ndarray) -> None:
    """Overwrite the four arrays with px, py, pz and E, using the tangent half-angle formulas."""
    for i in range(len(pt)):
        tangent = tan_half_phi[i]
        pz = pt[i] * sinh_eta[i]
        scale = pt[i] / (1 + tangent * tangent)
        energy = np.sqrt(pt[i] ** 2 + pz**2 + mass[i] ** 2)
        tan_half_phi[i] = scale * (1 - tangent) * (1 + tangent)
        pt[i] = scale * 2 * tangent
        sinh_eta[i] = pz
        mass[i] = energy


def convert_to_cartesian(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Return the (4, n) components in float64. In float32, the mass of a 600 GeV pion would be off by half."""
    p4 = np.array([phi, pt, eta, mass], np.float64)
    p4[0] /= 2
    # NumPy has SIMD code for tan and sinh, but none for sin and cos.
    np.tan(p4[0], out=p4[0])
    np.sinh(p4[2], out=p4[2])
    _convert_in_place(*p4)
    return p4


def compute_pt(p4: np.ndarray) -> np.ndarray:
    return np.sqrt(p4[0] ** 2 + p4[1] ** 2)


def compute_mass(p4: np.ndarray) -> np.ndarray:
    """Return the invariant mass, or 0 where rounding makes its square negative."""
    px, py, pz, energy = p4
    return np.sqrt(np.maximum((energy + pz) * (energy - pz) - px**2 - py**2, 0))


@numba.njit(cache=True, error_model="numpy")
def _compute_exp_rapidity(p4: np.ndarray) -> np.ndarray:
    """Return exp(y) from (E + |pz|) / m_T, which keeps its precision at large |y|."""
    exp_rapidity = np.empty(p4.shape[1])
    for i in range(len(exp_rapidity)):
        pz = p4[2, i]
        energy = p4[3, i]
        light_cone_momentum = energy + abs(pz)
        transverse_mass = np.sqrt(max((energy + pz) * (energy - pz), p4[0, i] ** 2 + p4[1, i] ** 2))
        numerator = light_cone_momentum if pz > 0 else transverse_mass
        denominator = transverse_mass if pz > 0 else light_cone_momentum
        exp_rapidity[i] = numerator / denominator
    return exp_rapidity


def compute_rapidity(p4: np.ndarray) -> np.ndarray:
    return np.log(_compute_exp_rapidity(np.ascontiguousarray(p4, np.float64)))


def compute_eta(p4: np.ndarray) -> np.ndarray:
    return np.arcsinh(p4[2] / compute_pt(p4))


def compute_phi(p4: np.ndarray) -> np.ndarray:
    return np.arctan2(p4[1], p4[0])


def wrap_angle(angle: np.ndarray) -> np.ndarray:
    """Return the equivalent angle in [−π, π]."""
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


def compute_delta_r(first_p4: np.ndarray, second_p4: np.ndarray) -> np.ndarray:
    """Return the elementwise distance in rapidity and azimuth."""
    delta_y = compute_rapidity(first_p4) - compute_rapidity(second_p4)
    delta_phi = wrap_angle(compute_phi(first_p4) - compute_phi(second_p4))
    return np.hypot(delta_y, delta_phi)


def sum_momenta(p4: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the (4, lists) total momentum of each list. No list may be empty."""
    return np.add.reduceat(p4, offsets[:-1], axis=1)


def center_on_axis(constituents: ak.Array) -> FlatParticles:
    """Return each jet's constituents with φ measured from the jet axis, so that differences need no wrapping."""
    p4 = get_components(constituents)
    offsets = get_offsets(constituents)
    axis_phi = np.repeat(compute_phi(sum_momenta(p4, offsets)), np.diff(offsets))
    return FlatParticles(offsets, compute_pt(p4), compute_rapidity(p4), wrap_angle(compute_phi(p4) - axis_phi))
