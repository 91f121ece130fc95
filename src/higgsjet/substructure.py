"""Jet substructure and images of arrays of particles, with no config or file.

Every function takes particles with the fields `pt`, `eta` (or `rapidity`) and `phi`, or `px`, `py` and `pz`, and
optionally `mass` or `E`. The innermost lists are the jets, and the result is nested as they are. Particles that are
None or have no positive pT are padding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import awkward as ak
import numpy as np
from pydantic import Field, PositiveFloat

from higgsjet.analysis import images
from higgsjet.analysis.features.tensors import LundPlane
from higgsjet.analysis.jets.btag import BTagSettings
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import build_lists, count_selected, get_components, get_offsets, sum_momenta
from higgsjet.analysis.substructure.declustering import SoftDropSettings, compute_soft_drop_mask, decluster_jets
from higgsjet.analysis.substructure.inputs import FlatJets, flatten_jets
from higgsjet.analysis.substructure.lund_tree import build_lund_trees
from higgsjet.analysis.substructure.observables import DEFAULT_SUBJETS, JetObservables, check_constituent_counts
from higgsjet.analysis.substructure.prongs import take_prongs
from higgsjet.errors import UserError
from higgsjet.settings import Range, Settings, validate_settings

__all__ = [
    "apply_soft_drop",
    "compute_event_images",
    "compute_jet_images",
    "compute_lund_images",
    "compute_lund_tree",
    "compute_observables",
]

Particles: TypeAlias = ak.Array | np.ndarray
_LUND_PLANE = LundPlane()


class _Arguments(Settings):
    """The valid values of the functions' numerical arguments. Each function passes those that it has."""

    radius: PositiveFloat = 1
    angular_exponent: PositiveFloat = 1
    max_eta: PositiveFloat = 1
    pixels: int = Field(1, ge=1, le=images.MAX_PIXELS_PER_SIDE)
    ln_inverse_delta: Range = (0, 1)
    ln_kt: Range = (0, 1)


def _read_jets(constituents: Particles, coordinates: Sequence[str] | None) -> FlatJets:
    jets = flatten_jets(constituents, coordinates)
    check_constituent_counts(jets.counts)
    return jets


def compute_observables(
    constituents: Particles,
    names: Sequence[str],
    *,
    radius: float = 0.8,
    z_cut: float = 0.1,
    beta: float = 0.0,
    angular_exponent: float = 1.0,
    subjet_radius: float = DEFAULT_SUBJETS.subjet_radius,
    min_subjet_pt: float = DEFAULT_SUBJETS.min_subjet_pt,
    coordinates: Sequence[str] | None = None,
) -> ak.Array:
    """Return a record with the observables `names` for each jet. An undefined one is NaN.

    Args:
        constituents: A list of particles for each jet, at any depth, or a zero-padded NumPy array.
        names: Any of `pt`, `eta`, `phi`, `mass`, `n_constituents`, `msd`, `rho`, `zg`, `rg`, `n2`, `c2`, `d2`, `beta3`,
            `color_ring`, `tauN`, a ratio such as `tau32`, and the lists `lund_delta`, `lund_kt` and `lund_z`.
        radius: The jets' radius, which normalises the angles in soft drop and in τN.
        z_cut: Soft drop's threshold. `msd`, `rho`, `n2`, `c2` and `d2` are of the groomed jet, and 0 grooms nothing.
        beta: Soft drop's angular exponent.
        angular_exponent: The β of `n2`, `c2`, `d2`, `tauN` and their ratios.
        subjet_radius: The radius of the anti-kt subjets of `color_ring`.
        min_subjet_pt: Their lowest pT, in GeV.
        coordinates: For an array without fields, the names of the entries along its last axis.

    Examples:
        >>> jets = np.array([[[300, 0, 0], [200, 0.4, 0], [0, 0, 0]]])
        >>> observables = compute_observables(jets, ["msd", "n_constituents"], coordinates=("pt", "eta", "phi"))
        >>> round(observables.msd[0].item()), observables.n_constituents[0].item()
        (99, 2)
    """
    source = "compute_observables"
    names = [names] if isinstance(names, str) else list(map(str, names))
    if not names:
        raise UserError(f"{source}: names is empty")
    arguments = validate_settings(_Arguments, {"radius": radius, "angular_exponent": angular_exponent}, source)
    grooming = validate_settings(SoftDropSettings, {"z_cut": z_cut, "beta": beta}, source)
    subjets = validate_settings(BTagSettings, {"subjet_radius": subjet_radius, "min_subjet_pt": min_subjet_pt}, source)

    def compute_records(batch: ak.Array) -> ak.Array:
        observables = JetObservables(batch, names, arguments.radius, grooming, arguments.angular_exponent, subjets)
        return ak.Array(observables.compute_columns())

    jets = _read_jets(constituents, coordinates)
    records = jets.map_batches(compute_records)
    return jets.restore_nesting(ak.Array({name: jets.include_empty_jets(records[name]) for name in names}))


def apply_soft_drop(
    constituents: Particles,
    *,
    radius: float = 0.8,
    z_cut: float = 0.1,
    beta: float = 0.0,
    coordinates: Sequence[str] | None = None,
) -> ak.Array:
    """Return the constituents of each jet that remain after soft drop, in their order and with all their fields.

    Args:
        constituents: A list of particles for each jet, at any depth, or a zero-padded NumPy array.
        radius: The R in the condition z > z_cut (Δ/R)^β.
        z_cut: Its threshold.
        beta: Its angular exponent.
        coordinates: For an array without fields, the names of the entries along its last axis.

    Examples:
        >>> jets = np.array([[[300, 0, 0], [5, 0, 0.7], [200, 0.4, 0]]])
        >>> apply_soft_drop(jets, coordinates=("pt", "eta", "phi")).pt.tolist()
        [[300.0, 200.0]]
    """
    arguments = validate_settings(_Arguments, {"radius": radius}, "apply_soft_drop")
    grooming = validate_settings(SoftDropSettings, {"z_cut": z_cut, "beta": beta}, "apply_soft_drop")

    def compute_mask(batch: ak.Array) -> ak.Array:
        return ak.Array(compute_soft_drop_mask(batch, decluster_jets(batch), grooming, arguments.radius))

    jets = _read_jets(constituents, coordinates)
    is_retained = ak.to_numpy(jets.map_batches(compute_mask))
    counts = count_selected(is_retained, np.append(0, jets.counts.cumsum()))
    return jets.restore_nesting(build_lists(jets.particles[is_retained], counts))


def compute_lund_tree(constituents: Particles, *, coordinates: Sequence[str] | None = None) -> ak.Array:
    """Return all Cambridge/Aachen splittings of each jet, each after its parent.

    A splitting has `delta`, `kt`, `z`, `mass` and `psi`. Its `depth` is 0 in the primary Lund plane, and 1 in the
    secondary ones. `parent`, `harder` and `softer` are indices in the jet's list, or −1 where there is no splitting.

    Args:
        constituents: A list of particles for each jet, at any depth, or a zero-padded NumPy array.
        coordinates: For an array without fields, the names of the entries along its last axis.

    Examples:
        >>> jets = np.array([[[300, 0, 0], [100, 0.4, 0], [50, 0.5, 0]]])
        >>> compute_lund_tree(jets, coordinates=("pt", "eta", "phi"))[0, ["depth", "softer"]].tolist()
        [{'depth': 0, 'softer': 1}, {'depth': 1, 'softer': -1}]
    """
    jets = _read_jets(constituents, coordinates)
    return jets.restore_nesting(jets.include_empty_jets(jets.map_batches(build_lund_trees)))


def _restore_images(particles: Particles, jets: FlatJets, dense_images: np.ndarray) -> Particles:
    """Return `dense_images` in the nesting of the input `particles`, as a NumPy array if that is one."""
    nested_images = jets.restore_nesting(ak.from_numpy(dense_images, regulararray=True))
    return ak.to_numpy(nested_images) if isinstance(particles, np.ndarray) else nested_images


def _compute_particle_images(
    particles: Particles, jets: FlatJets, build_images: Callable[[ak.Array], ak.Array], pixels: int
) -> Particles:
    """Return the dense form of `build_images`: with the `CHANNELS`, or without a field `charge` with the pT alone."""
    if "charge" in jets.particles.fields:
        sparse_images = jets.map_batches(build_images, "charge")
        shape = (pixels, pixels, len(images.CHANNELS))
    else:
        sparse_images = jets.map_batches(build_images)
        shape = (pixels, pixels, 1)
    return _restore_images(particles, jets, images.dense(jets.include_empty_jets(sparse_images), shape))


def compute_lund_images(
    constituents: Particles,
    *,
    pixels: int = _LUND_PLANE.pixels,
    ln_inverse_delta: tuple[float, float] = _LUND_PLANE.ln_inverse_delta,
    ln_kt: tuple[float, float] = _LUND_PLANE.ln_kt,
    coordinates: Sequence[str] | None = None,
) -> Particles:
    """Return each jet's primary Lund plane as a (pixels, pixels, 1) image, which is 1 where it has a splitting.

    Args:
        constituents: A list of particles for each jet, at any depth, or a zero-padded NumPy array.
        pixels: The number of rows and of columns.
        ln_inverse_delta: The range of ln(1/Δ), which the columns span.
        ln_kt: The range of ln(kt/GeV), which the rows span.
        coordinates: For an array without fields, the names of the entries along its last axis.

    Examples:
        >>> jets = np.array([[[300, 0, 0], [200, 0.4, 0]]])
        >>> compute_lund_images(jets, coordinates=("pt", "eta", "phi")).shape
        (1, 25, 25, 1)
    """
    values = {"pixels": pixels, "ln_inverse_delta": ln_inverse_delta, "ln_kt": ln_kt}
    plane = validate_settings(_Arguments, values, "compute_lund_images")

    def build_images(batch: ak.Array) -> ak.Array:
        splittings = decluster_jets(batch).splittings
        return images.build_lund_images(
            splittings.delta, splittings.kt, plane.ln_inverse_delta, plane.ln_kt, plane.pixels
        )

    jets = _read_jets(constituents, coordinates)
    sparse_images = jets.include_empty_jets(jets.map_batches(build_images))
    return _restore_images(constituents, jets, images.dense(sparse_images, (plane.pixels, plane.pixels, 1)))


def compute_jet_images(
    constituents: Particles,
    *,
    pixels: int = 40,
    radius: float = 0.8,
    rotate: bool = True,
    subjet_radius: float = DEFAULT_SUBJETS.subjet_radius,
    min_subjet_pt: float = DEFAULT_SUBJETS.min_subjet_pt,
    coordinates: Sequence[str] | None = None,
) -> Particles:
    """Return an image of each jet around its axis, of the shape (pixels, pixels, channels).

    With a field `charge` the channels are the charged pT, the neutral pT and the charged multiplicity. Without it, the
    only channel is the pT.

    Args:
        constituents: A list of particles for each jet, at any depth, or a zero-padded NumPy array.
        pixels: The number of rows and of columns.
        radius: Half of the image's side, in η and φ.
        rotate: Whether the row index increases from the second-hardest subjet to the hardest. If not, it does with η.
        subjet_radius: The radius of those anti-kt subjets.
        min_subjet_pt: Their lowest pT, in GeV.
        coordinates: For an array without fields, the names of the entries along its last axis.

    Examples:
        >>> jets = np.array([[[300, 0, 0, 1], [200, 0.4, 0, 0]]])
        >>> compute_jet_images(jets, coordinates=("pt", "eta", "phi", "charge")).sum(axis=(1, 2)).tolist()
        [[300.0, 200.0, 1.0]]
    """
    source = "compute_jet_images"
    arguments = validate_settings(_Arguments, {"pixels": pixels, "radius": radius}, source)
    subjets = validate_settings(BTagSettings, {"subjet_radius": subjet_radius, "min_subjet_pt": min_subjet_pt}, source)

    def build_images(batch: ak.Array) -> ak.Array:
        jet_p4 = sum_momenta(get_components(batch), get_offsets(batch))
        prongs = jet_p4, jet_p4
        if rotate:
            prongs = take_prongs(cluster_anti_kt(batch, subjets.subjet_radius, subjets.min_subjet_pt), jet_p4)
        return images.build_jet_images(batch, *prongs, arguments.radius, arguments.pixels)

    return _compute_particle_images(constituents, _read_jets(constituents, coordinates), build_images, arguments.pixels)


def compute_event_images(
    particles: Particles, *, pixels: int = 40, max_eta: float = 5.0, coordinates: Sequence[str] | None = None
) -> Particles:
    """Return an image of each event, with the shape and the channels of `compute_jet_images`.

    Args:
        particles: A list of particles for each event, at any depth, or a zero-padded NumPy array.
        pixels: The number of rows and of columns. The columns span φ from −π to π.
        max_eta: The rows span η from −`max_eta` to `max_eta`.
        coordinates: For an array without fields, the names of the entries along its last axis.

    Examples:
        >>> events = np.array([[[300, 1, 1], [200, -1, -2]]])
        >>> compute_event_images(events, pixels=2, coordinates=("pt", "eta", "phi"))[0, :, :, 0].tolist()
        [[200.0, 0.0], [0.0, 300.0]]
    """
    arguments = validate_settings(_Arguments, {"pixels": pixels, "max_eta": max_eta}, "compute_event_images")
    build_images = partial(images.build_event_images, max_eta=arguments.max_eta, pixels_per_side=arguments.pixels)
    return _compute_particle_images(particles, flatten_jets(particles, coordinates), build_images, arguments.pixels)
