"""Users' arrays of particles, in any coordinates and at any depth, as a flat list of jets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import awkward as ak
import numpy as np

from higgsjet.analysis.jets.trees import split_into_batches
from higgsjet.analysis.kinematics import build_lists, build_vectors, convert_to_cartesian, count_selected, get_offsets
from higgsjet.errors import UserError

FIELD_NAMES = {
    "pt": ("pt", "rho"),
    "eta": ("eta",),
    "rapidity": ("rapidity", "y"),
    "phi": ("phi",),
    "px": ("px", "x"),
    "py": ("py", "y"),
    "pz": ("pz", "z"),
    "mass": ("mass", "m", "M", "tau"),
    "E": ("E", "energy", "e", "t"),
}
"""The fields that can hold each coordinate, in order of preference. The last are those of the vector library."""
COORDINATE_SYSTEMS = (("pt", "eta", "phi"), ("px", "py", "pz"), ("pt", "rapidity", "phi"))
PARTICLES_PER_BATCH = 200_000  # the intermediate arrays take about 300 bytes for each


class FlatJets(NamedTuple):
    particles: ak.Array
    """The input's records without the padding, as a flat array."""
    p4: np.ndarray
    """Their Cartesian components."""
    counts: np.ndarray
    """The number of particles in each of the input's jets."""
    template: ak.Array
    """The index of each of the input's jets, in the input's nesting."""

    def map_batches(self, function: Callable[[ak.Array], ak.Array], *labels: str) -> ak.Array:
        """Return the joined results of `function` for the jets that have particles, with the fields `labels`."""
        columns = {name: _read_field(self.particles, name) for name in labels}
        results = []
        for offsets in split_into_batches(np.append(0, self.counts[self.counts > 0].cumsum()), PARTICLES_PER_BATCH):
            rows = slice(offsets[0], offsets[-1])
            vectors = build_vectors(self.p4[:, rows], **{name: values[rows] for name, values in columns.items()})
            results.append(function(build_lists(vectors, np.diff(offsets))))
        return ak.concatenate(results)

    def include_empty_jets(self, values: ak.Array) -> ak.Array:
        """Return the numbers or lists of `map_batches`, with NaN, an integer 0 or an empty list for an empty jet."""
        is_list = values.ndim > 1
        numbers = np.diff(get_offsets(values)) if is_list else ak.to_numpy(values)
        all_numbers = np.full(len(self.counts), np.nan if numbers.dtype.kind == "f" else 0, numbers.dtype)
        all_numbers[self.counts > 0] = numbers
        return build_lists(ak.flatten(values), all_numbers) if is_list else ak.Array(all_numbers)

    def restore_nesting(self, values: ak.Array) -> ak.Array:
        """Return `values`, which has an entry for each of the input's jets, in the input's nesting."""

        def replace_indices(layout: ak.contents.Content, **_: object) -> ak.contents.Content | None:
            return values.layout if layout.is_numpy else None

        return ak.Array(ak.transform(replace_indices, self.template), behavior=values.behavior)


def _read_field(particles: ak.Array, field: str) -> np.ndarray:
    """Return a field of flat records in float64, with NaN for None."""
    values = particles[field]
    if values.ndim != 1 or values.fields:
        raise UserError(f"the field {field} must be one number for each particle, and has the type {values.type}")
    return np.ma.filled(ak.to_numpy(values).astype(float), np.nan)


def _read_momenta(particles: ak.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the flat records that are not padding, and their (4, n) Cartesian components."""
    fields = {}
    for name, field_names in FIELD_NAMES.items():
        present_names = [field for field in field_names if field in particles.fields]
        if present_names:
            fields[name] = present_names[0]
    system = next((names for names in COORDINATE_SYSTEMS if set(names) <= fields.keys()), None)
    if system is None:
        raise UserError(
            f"particles need the fields pt, eta (or rapidity) and phi, or px, py and pz, and have {particles.fields}"
        )
    values = {name: _read_field(particles, fields[name]) for name in (*system, "mass", "E") if name in fields}
    is_padding = values["pt"] <= 0 if "pt" in values else (values["px"] == 0) & (values["py"] == 0)
    values = {name: column[~is_padding] for name, column in values.items()}
    with np.errstate(all="ignore"):  # the caller rejects what is not finite
        return ~is_padding, _convert_coordinates(values)


def _convert_coordinates(values: dict[str, np.ndarray]) -> np.ndarray:
    """Return the Cartesian components of one of the `COORDINATE_SYSTEMS`. Without `mass` or `E`, the mass is 0."""
    mass = values.get("mass", np.zeros(len(next(iter(values.values())))))
    if "px" in values:
        momentum = np.array([values["px"], values["py"], values["pz"]])
        p4 = np.vstack([momentum, np.sqrt((momentum**2).sum(axis=0) + mass**2)])
    else:
        p4 = convert_to_cartesian(values["pt"], values.get("eta", np.zeros_like(mass)), values["phi"], mass)
    if "rapidity" in values:
        p4[3] *= np.cosh(values["rapidity"])  # from the transverse mass
    if "E" in values and "mass" not in values:
        p4[3] = values["E"]
    if "rapidity" in values:
        p4[2] = p4[3] * np.tanh(values["rapidity"])
    return p4


def _convert_numpy(array: np.ndarray) -> ak.Array:
    """Return a plain or structured array of any byte order as an awkward one, with 0 for its masked entries."""
    if array.dtype.names:
        return ak.zip({name: _convert_numpy(array[name]) for name in array.dtype.names})
    native_array = np.ma.filled(array, 0).astype(array.dtype.newbyteorder("="), copy=False)
    return ak.from_numpy(native_array, regulararray=True)


def _name_coordinates(array: ak.Array, coordinates: Sequence[str] | None) -> ak.Array:
    """Return an array without fields as records, whose fields `coordinates` are the entries along its last axis."""
    names = list(coordinates or ())
    if array.ndim < 3 or len(set(names)) < max(len(names), 1) or ak.any(ak.num(array, axis=-1) != len(names)):
        raise UserError(
            f"an array of the type {array.type} needs the axes (jets, particles, coordinates), and the names of its "
            f'coordinates, such as coordinates=("px", "py", "pz", "E"), not {coordinates}'
        )
    return ak.zip({name: array[..., index] for index, name in enumerate(names)})


def _build_template(jets: ak.Array) -> ak.Array:
    """Return consecutive indices in the nesting of `jets`, which skip those that are None."""

    # Conversion to an indexed option type leaves no entry for a missing jet.
    def pack_options(layout: ak.contents.Content, **_: object) -> ak.contents.Content | None:
        if not layout.is_option:
            return None
        content = ak.transform(pack_options, ak.to_packed(layout.project(), highlevel=False), highlevel=False)
        is_present = np.asarray(layout.mask_as_bool(valid_when=True))
        return ak.contents.IndexedOptionArray(
            ak.index.Index64(np.where(is_present, np.cumsum(is_present) - 1, -1)), content
        )

    def number_jets(layout: ak.contents.Content, **_: object) -> ak.contents.Content | None:
        return ak.contents.NumpyArray(np.arange(len(layout))) if layout.is_numpy else None

    return ak.transform(number_jets, ak.transform(pack_options, ak.to_packed(ak.num(jets, axis=jets.ndim - 1))))


def flatten_jets(constituents: ak.Array | np.ndarray, coordinates: Sequence[str] | None = None) -> FlatJets:
    """Return the jets of `constituents`, whose innermost lists are the jets. Padding has no positive pT, or is None.

    `coordinates` names the entries along the last axis of an array without fields.
    """
    array = _convert_numpy(constituents) if isinstance(constituents, np.ndarray) else ak.Array(constituents)
    if not array.fields:
        array = _name_coordinates(array, coordinates)
    if array.ndim < 2:
        raise UserError(
            "constituents must hold a list of particles for each jet: for one jet, pass constituents[None], "
            "and for a record of lists, use ak.zip"
        )
    jets = ak.drop_none(array, axis=array.ndim - 1)
    template = _build_template(jets)
    while jets.ndim > 2:
        jets = ak.flatten(jets, axis=1)
    jets = ak.drop_none(jets, axis=0)
    particles = ak.flatten(jets)
    is_particle, p4 = _read_momenta(particles)
    if not np.isfinite(p4).all():
        raise UserError("a particle has a coordinate that is not finite: pad with zeros or with None")
    return FlatJets(particles[is_particle], p4, count_selected(is_particle, get_offsets(jets)), template)
