"""Jet, event and Lund images. About 90% of the pixels are zero, so an image is stored as a list of the others."""

from __future__ import annotations

import numpy as np

from higgsjet.analysis.kinematics import (
    build_lists,
    compute_eta,
    compute_phi,
    compute_pt,
    get_components,
    get_flat_field,
    get_offsets,
    sum_momenta,
    wrap_angle,
)
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak, numba
from higgsjet.settings import Range

CHANNELS = ("charged pT", "neutral pT", "charged multiplicity")
MAX_PIXELS_PER_SIDE = 128  # a sparse image has 16-bit indices
Shape = tuple[int, ...]
"""The shape of a network input: (rows, columns, channels) for an image, and (rows, features) for a set."""


@numba.njit(cache=True)
def _sum_by_pixel(
    offsets: np.ndarray, pixel_indices: np.ndarray, values: np.ndarray, image_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices and the sums of all non-zero pixels, and their count in each image.

    `pixel_indices` and `values` have the shape (particles, deposits). A negative index is outside the image.
    """
    nonzero_indices = np.empty(pixel_indices.size, np.uint16)
    sums = np.empty(pixel_indices.size, np.float32)
    counts = np.zeros(len(offsets) - 1, np.int64)
    dense_image = np.zeros(image_size)
    output_count = 0
    for image in range(len(counts)):
        for i in range(offsets[image], offsets[image + 1]):
            for deposit in range(pixel_indices.shape[1]):
                if pixel_indices[i, deposit] >= 0:
                    dense_image[pixel_indices[i, deposit]] += values[i, deposit]
        for pixel in range(image_size):
            if dense_image[pixel] != 0:
                nonzero_indices[output_count] = pixel
                sums[output_count] = dense_image[pixel]
                dense_image[pixel] = 0
                counts[image] += 1
                output_count += 1
    return nonzero_indices[:output_count].copy(), sums[:output_count].copy(), counts


def _compute_cell_indices(row: np.ndarray, column: np.ndarray, pixels_per_side: int) -> np.ndarray:
    """Return the row-major grid index of coordinates that are scaled to [0, 1), or −1 outside that range."""
    is_inside = (row >= 0) & (row < 1) & (column >= 0) & (column < 1)
    indices = np.floor(row * pixels_per_side) * pixels_per_side + np.floor(column * pixels_per_side)
    return np.where(is_inside, indices, -1).astype(np.int64)


def _build_sparse_images(
    offsets: np.ndarray, pixel_indices: np.ndarray, values: np.ndarray, image_size: int
) -> ak.Array:
    nonzero_indices, sums, counts = _sum_by_pixel(offsets, pixel_indices, values, image_size)
    return build_lists(ak.zip({"pixel": nonzero_indices, "value": sums}), counts)


def _build_particle_images(
    particles: ak.Array, pt: np.ndarray, cell_indices: np.ndarray, pixels_per_side: int
) -> ak.Array:
    """Return sparse images with the `CHANNELS`. Each particle deposits its pT, and 1 if it is charged.

    Particles without a field `charge` give only one channel, with the pT.
    """
    if "charge" not in particles.fields:
        return _build_sparse_images(get_offsets(particles), cell_indices[:, None], pt[:, None], pixels_per_side**2)
    is_charged = get_flat_field(particles, "charge") != 0
    first_channel = len(CHANNELS) * cell_indices  # all channels of the cell −1 have negative indices
    pixel_indices = np.column_stack([first_channel + ~is_charged, first_channel + 2])
    values = np.column_stack([pt, is_charged])
    return _build_sparse_images(get_offsets(particles), pixel_indices, values, len(CHANNELS) * pixels_per_side**2)


def build_jet_images(
    constituents: ak.Array, harder_p4: np.ndarray, softer_p4: np.ndarray, radius: float, pixels_per_side: int
) -> ak.Array:
    """Return an image of 2 `radius` × 2 `radius` in (η, φ) around each jet.

    It is rotated so that the row index increases from the softer to the harder prong.
    """
    p4 = get_components(constituents)
    offsets = get_offsets(constituents)
    jet_p4 = sum_momenta(p4, offsets)
    angle = np.arctan2(
        wrap_angle(compute_phi(harder_p4) - compute_phi(softer_p4)), compute_eta(harder_p4) - compute_eta(softer_p4)
    )
    jet_values = [compute_eta(jet_p4), compute_phi(jet_p4), np.cos(angle), np.sin(angle)]
    jet_eta, jet_phi, cos, sin = np.repeat(jet_values, np.diff(offsets), axis=1)
    eta = compute_eta(p4) - jet_eta
    phi = wrap_angle(compute_phi(p4) - jet_phi)
    along = eta * cos + phi * sin
    across = phi * cos - eta * sin
    cell_indices = _compute_cell_indices(along / (2 * radius) + 0.5, across / (2 * radius) + 0.5, pixels_per_side)
    return _build_particle_images(constituents, compute_pt(p4), cell_indices, pixels_per_side)


def build_event_images(particles: ak.Array, max_eta: float, pixels_per_side: int) -> ak.Array:
    """Return an image of each event, whose rows span |η| < `max_eta` and whose columns span φ from −π to π."""
    p4 = get_components(particles)
    row = compute_eta(p4) / (2 * max_eta) + 0.5
    column = (compute_phi(p4) / (2 * np.pi) + 0.5) % 1
    cell_indices = _compute_cell_indices(row, column, pixels_per_side)
    return _build_particle_images(particles, compute_pt(p4), cell_indices, pixels_per_side)


def _scale_to_unit_interval(values: np.ndarray, value_range: Range) -> np.ndarray:
    low, high = value_range
    return (values - low) / (high - low)


def build_lund_images(
    delta: ak.Array, kt: ak.Array, ln_inverse_delta_range: Range, ln_kt_range: Range, pixels_per_side: int
) -> ak.Array:
    """Return binary images that are 1 in each pixel with a splitting. Rows span ln kt, and columns ln(1/Δ)."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a splitting with Δ = 0 is outside the image
        row = _scale_to_unit_interval(np.log(ak.to_numpy(ak.flatten(kt))), ln_kt_range)
        column = _scale_to_unit_interval(-np.log(ak.to_numpy(ak.flatten(delta))), ln_inverse_delta_range)
        cell_indices = _compute_cell_indices(row, column, pixels_per_side)
    deposits = np.ones((len(cell_indices), 1))
    images = _build_sparse_images(get_offsets(kt), cell_indices[:, None], deposits, pixels_per_side**2)
    return ak.with_field(images, ak.ones_like(images.value), "value")


@numba.njit(cache=True)
def _unpack_rows(
    output: np.ndarray, rows: np.ndarray, offsets: np.ndarray, values: np.ndarray, pixel_indices: np.ndarray
) -> None:
    """Write the tensors at `rows` to `output`. Sets have no `pixel_indices`, and their values are consecutive."""
    for output_row, row in enumerate(rows):
        start = offsets[row]
        stop = offsets[row + 1]
        if len(pixel_indices):
            for i in range(start, stop):
                output[output_row, pixel_indices[i]] = values[i]
        else:
            output[output_row, : stop - start] = values[start:stop]


class PackedTensors:
    """Sparse images or sets as NumPy arrays, from which dense batches are taken without awkward's per-call overhead."""

    def __init__(self, tensors: ak.Array, shape: Shape) -> None:
        self.shape = shape
        self.size = int(np.prod(shape))
        self.offsets = get_offsets(tensors)
        if tensors.fields:  # images are records, and sets are plain numbers
            self.values = np.ascontiguousarray(get_flat_field(tensors, "value"), np.float32)
            self.pixel_indices = np.ascontiguousarray(get_flat_field(tensors, "pixel"), np.int32)
            required_size = np.max(self.pixel_indices + 1, initial=0)
        else:
            self.values = np.ascontiguousarray(ak.to_numpy(ak.flatten(tensors)), np.float32)
            self.pixel_indices = np.empty(0, np.int32)
            required_size = np.max(np.diff(self.offsets), initial=0)
        if required_size > self.size:
            raise UserError(
                f"a stored image or set of size {required_size} doesn't fit the network's input of shape {shape}"
            )

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Return the tensors at `rows` as a float32 array of the shape (len(rows), *shape)."""
        output = np.zeros((len(rows), self.size), np.float32)
        _unpack_rows(output, rows, self.offsets, self.values, self.pixel_indices)
        return output.reshape(len(rows), *self.shape)


def dense(images: ak.Array, shape: Shape) -> np.ndarray:
    """Return sparse images or sets as a float32 array of the shape (len(images), *shape)."""
    return PackedTensors(images, shape)[np.arange(len(images))]


def sum_weighted_images(images: ak.Array, weights: np.ndarray, shape: Shape) -> np.ndarray:
    """Return Σ weight × image as a dense array, without making the individual images dense."""
    values = np.repeat(weights, np.diff(get_offsets(images))) * get_flat_field(images, "value")
    return np.bincount(get_flat_field(images, "pixel"), values, minlength=int(np.prod(shape))).reshape(shape)
