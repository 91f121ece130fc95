"""Reading branches by their NanoAOD names, from a tree or from coffea's NanoEvents."""

from collections.abc import Iterable, Mapping
from typing import Any

import awkward as ak
import numpy as np
import uproot

from higgsjet.analysis.kinematics import get_offsets
from higgsjet.errors import UserError
from higgsjet.processors.io.lazy_tree import get_lazy_branches


def _mark_leaf_fields(rntuple: Any) -> None:
    """Record that the leaves have no children. uproot would search all fields for each, taking seconds on NanoAOD."""
    parent_indices = {
        record.parent_field_id for index, record in enumerate(rntuple.field_records) if record.parent_field_id != index
    }
    for index, field in enumerate(rntuple.all_fields):
        if index not in parent_indices:
            field._fields = []


def get_branch_keys(tree: Any) -> dict[str, str]:
    """Return each branch's key in `tree` by its NanoAOD name. An RNTuple can have `Muon.pt` for `Muon_pt`."""
    if not isinstance(tree, uproot.TTree):
        _mark_leaf_fields(tree)
    lazy_branches = get_lazy_branches(tree)
    keys = tree.keys() if lazy_branches is None else lazy_branches.indices_by_name
    record_keys = {key.rpartition(".")[0] for key in keys}
    return {key.replace(".", "_"): key for key in keys if key not in record_keys}


def read_branches(tree: Any, keys: Mapping[str, str], start: int, stop: int) -> dict[str, ak.Array]:
    """Return branches of a TTree or an RNTuple by their NanoAOD names. `keys` is a subset of `get_branch_keys`."""
    entry_range = {"entry_start": start, "entry_stop": stop}
    if not isinstance(tree, uproot.TTree):
        return to_numeric_arrays({name: tree[key].array(**entry_range) for name, key in keys.items()})
    # Reading all branches in one call takes one request to a remote server.
    arrays = tree.arrays(filter_name=set(keys.values()).__contains__, how=dict, **entry_range)
    return to_numeric_arrays({name: arrays[key] for name, key in keys.items()})


def map_branches_to_fields(events: ak.Array) -> dict[str, tuple[str, ...]]:
    """Return the field path of each branch in NanoEvents of any schema. `nMuon` has the path of its collection."""
    field_paths: dict[str, tuple[str, ...]] = {}
    for name in events.fields:
        subfields = events[name].fields
        field_paths |= {f"{name}_{subfield}": (name, subfield) for subfield in subfields}
        field_paths[f"n{name}" if subfields else name] = (name,)
    return field_paths


def read_from_nanoevents(
    events: ak.Array, field_paths: Mapping[str, tuple[str, ...]], names: Iterable[str]
) -> dict[str, ak.Array]:
    """Return those of the branches `names` that `events` has. `field_paths` is from `map_branches_to_fields`."""
    arrays = {}
    for name in names:
        if name in field_paths:
            array = events[field_paths[name]]
            arrays[name] = ak.num(array) if array.fields else ak.without_parameters(ak.materialize(array))
    return to_numeric_arrays(arrays)


def _fill_missing_values(array: ak.Array, type_name: str) -> ak.Array:
    if array.ndim > 1:
        array = ak.fill_none(array, [], axis=0)
    if "float" in type_name:
        return ak.fill_none(array, np.nan)
    return ak.fill_none(array, False if "bool" in type_name else 0)


def _has_same_list_lengths(lists: ak.Array, other: ak.Array) -> bool:
    if other.ndim != 2:
        return False
    offsets = getattr(lists.layout, "offsets", None)
    is_shared = offsets is not None and offsets is getattr(other.layout, "offsets", None)
    return is_shared or np.array_equal(get_offsets(lists), get_offsets(other))


def require_equal_list_lengths(arrays: Mapping[str, ak.Array]) -> None:
    """Raise if a branch has other list lengths than the `pt` of its collection."""
    for name, array in arrays.items():
        pt_name = f"{name.partition('_')[0]}_pt"
        pt = arrays.get(pt_name, array)
        if pt is not array and pt.ndim == 2 and not _has_same_list_lengths(pt, array):
            raise UserError(f"its branches {pt_name} and {name} have different numbers of entries")


def to_numeric_arrays(arrays: dict[str, ak.Array]) -> dict[str, ak.Array]:
    """Fill the missing values of `arrays` in place, and return it. Raise unless each holds numbers or lists of them.

    A missing list becomes empty, a missing float NaN, a missing integer 0 and a missing boolean False.
    """
    for name, array in arrays.items():
        type_name = str(array.type.content)
        if "?" in type_name or "option" in type_name:
            array = _fill_missing_values(array, type_name)
            arrays[name] = array
        if array.ndim > 2 or array.fields or "string" in type_name:
            raise UserError(f"its branch {name} holds neither a number nor a list of numbers for each event")
    require_equal_list_lengths(arrays)
    return arrays
