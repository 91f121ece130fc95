"""The arguments of a user's function: some entries of NanoEvents with corrected jets, and their candidates.

Nothing here reads a branch before a function uses it. Every value is reached through an `IndexedArray`, so each
conversion to NumPy is a copy, which a function may modify in place.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content, IndexedArray, IndexedOptionArray, ListOffsetArray, RecordArray

from higgsjet.analysis.corrections.order import JET_INDEX_FIELD, get_indexed_collection, remap_jet_indices
from higgsjet.analysis.kinematics import concatenate_ranges, flatten_layout
from higgsjet.processors.columns.field_access import build_behavior

CACHE_ATTRIBUTE = "@cache"
"""The key in `events.attrs` of a dict that all functions share under one variation."""

NewFields = dict[str, tuple[Callable[[], np.ndarray], str]]
"""By field, the function that returns its values for the objects of some entries, and their dtype."""


def _build_lazy_lists(
    length: int, get_offsets: Callable[[], np.ndarray], get_values: Callable[[], np.ndarray], dtype: str
) -> ListOffsetArray:
    """Return `length` lists whose buffers are computed when they are first used."""
    form = ak.forms.ListOffsetForm("i64", ak.forms.NumpyForm(dtype, form_key="values"), form_key="lists")
    return ak.from_buffers(form, length, {"lists-offsets": get_offsets, "values-data": get_values}, highlevel=False)


def _build_lazy_values(get_length: Callable[[], int], get_values: Callable[[], np.ndarray], dtype: str) -> Content:
    """Return a flat array whose values are computed when they are first used."""
    lists = _build_lazy_lists(
        1, lambda: np.array([0, get_length()], np.int64), lambda: np.ascontiguousarray(get_values(), dtype), dtype
    )
    return lists.content


def _take_rows(content: Content, indices: Any) -> Content:
    return IndexedArray.simplified(ak.index.Index64(indices), content)


def _replace_fields(record: RecordArray, fields: Mapping[str, Content], **changes: Any) -> RecordArray:
    contents = [fields.get(name, content) for name, content in zip(record.fields, record.contents, strict=True)]
    return record.copy(contents=contents, **changes)


def copy_lazily(rows: Mapping[str, Any]) -> ak.Array:
    """Return `rows` as an array of records, in which each buffer is copied when it is first used."""
    form, length, buffers = ak.to_buffers(ak.Array(rows))
    return ak.from_buffers(form, length, {key: partial(np.array, buffer) for key, buffer in buffers.items()})


class EventSubset:
    """The `entries` of a chunk's NanoEvents, with `metadata` added to theirs."""

    def __init__(self, events: ak.Array, entries: np.ndarray, metadata: Mapping[str, str]) -> None:
        self.events = events
        self.record = events.layout
        self.entries = entries
        if self.record.is_indexed:
            self.entries = np.asarray(self.record.index.data)[entries]
            self.record = self.record.content
        self.metadata = {**(self.record.parameter("metadata") or {}), **metadata}
        self._offsets: dict[str, np.ndarray] = {}
        self._object_indices: dict[str, np.ndarray] = {}
        self.collections = {name: self._take_entries(name) for name in self.record.fields}

    def get_offsets(self, name: str) -> np.ndarray:
        """Return the index of each entry's first object among the objects of all entries, and their total count."""
        if name not in self._offsets:
            collection = self.record.content(name)
            counts = np.asarray(collection.stops.data)[self.entries] - np.asarray(collection.starts.data)[self.entries]
            self._offsets[name] = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        return self._offsets[name]

    def locate_objects(self, name: str) -> np.ndarray:
        """Return the indices of the entries' objects among those of the whole chunk."""
        collection = self.record.content(name)
        if not collection.is_list:
            return self.entries
        if name not in self._object_indices:
            starts = np.asarray(collection.starts.data, np.int64)[self.entries]
            self._object_indices[name] = concatenate_ranges(starts, np.diff(self.get_offsets(name)))
        return self._object_indices[name]

    def _take_entries(self, name: str) -> Content:
        collection = self.record.content(name)
        if not collection.is_list:
            return _take_rows(collection, self.entries)
        indices = _build_lazy_lists(
            len(self.entries), lambda: self.get_offsets(name).copy(), partial(self.locate_objects, name), "int64"
        )
        objects = _take_rows(collection.content, indices.content.data)
        return ListOffsetArray(indices.offsets, objects, parameters=collection.parameters)

    def build_objects(self, name: str, fields: NewFields, get_rows: Callable[[], np.ndarray], count: int) -> Content:
        """Return `count` records with new `fields`: those at `get_rows()` among the entries' objects of `name`."""
        collection = self.record.content(name)
        objects = collection.content if collection.is_list else collection
        get_rows = cache(get_rows)
        rows = _build_lazy_values(lambda: count, get_rows, "int64").data
        chunk_rows = _build_lazy_values(lambda: count, lambda: self.locate_objects(name)[get_rows()], "int64").data
        chunk_index = ak.index.Index64(chunk_rows)
        contents = [
            _take_rows(_build_lazy_values(lambda: len(self.locate_objects(name)), *fields[field]), rows)
            if field in fields
            else IndexedArray.simplified(chunk_index, content)
            for field, content in zip(objects.fields, objects.contents, strict=True)
        ]
        return objects.copy(contents=contents, length=count)

    def scatter_fields(self, name: str, fields: NewFields) -> Content:
        """Return a collection of the whole chunk in which the entries' objects have new `fields`."""
        collection = self.record.content(name)
        objects = collection.content if collection.is_list else collection

        def scatter_values(get_values: Callable[[], np.ndarray], dtype: str) -> np.ndarray:
            values = np.zeros(len(objects), dtype)
            values[self.locate_objects(name)] = get_values()
            return values

        contents = {
            field: _build_lazy_values(objects.__len__, partial(scatter_values, get_values, dtype), dtype)
            for field, (get_values, dtype) in fields.items()
        }
        replaced = _replace_fields(objects, contents)
        return collection.copy(content=replaced) if collection.is_list else replaced


class CorrectedEvents:
    """An `EventSubset` with new values of some branches, and a new order of some collections of jets."""

    def __init__(
        self, subset: EventSubset, branches: Mapping[str, np.ndarray], orders: Mapping[str, np.ndarray]
    ) -> None:
        """`branches` are flat and in the stored order. `orders` has a permutation for each sorted collection."""
        self.subset = subset
        self.shared_cache: dict[Any, Any] = {}
        self.used_branches = used_branches = set[str]()
        """The keys of `branches` that a function has read."""
        self.used_orders = used_orders = set[str]()
        """The keys of `orders` that a function has depended on."""

        def read_branch(branch: str) -> np.ndarray:
            used_branches.add(branch)
            return branches[branch]

        def read_order(name: str) -> np.ndarray:
            used_orders.add(name)
            return orders[name]

        def read_indices(name: str, target: str) -> np.ndarray:
            return _remap_field(subset, name, target, read_order(target))

        self.new_fields: dict[str, NewFields] = defaultdict(dict)
        for branch in branches:
            name, field = branch.split("_", 1)
            self.new_fields[name][field] = partial(read_branch, branch), "float64"
        for name, collection in zip(subset.record.fields, subset.record.contents, strict=True):
            target = get_indexed_collection(f"{name}_{JET_INDEX_FIELD}")
            if target in orders and collection.is_list and JET_INDEX_FIELD in collection.fields:
                self.new_fields[name][JET_INDEX_FIELD] = partial(read_indices, name, str(target)), "int32"
        self.collections = dict(subset.collections)
        for name, fields in self.new_fields.items():
            collection = subset.record.content(name)
            count = len(subset.locate_objects(name))
            get_rows = partial(read_order, name) if name in orders else partial(np.arange, count)
            objects = subset.build_objects(name, fields, get_rows, count)
            if collection.is_list:
                offsets = ak.index.Index64(subset.get_offsets(name).copy())
                objects = ListOffsetArray(offsets, objects, parameters=collection.parameters)
            self.collections[name] = objects
        self._whole_chunk: Content | None = None

    def _wrap_layout(self, layout: Content) -> ak.Array:
        attributes = {"@events_factory": self, CACHE_ATTRIBUTE: self.shared_cache}
        return ak.Array(layout, behavior=build_behavior(), attrs=attributes)

    def events(self) -> ak.Array:
        """Return the whole chunk, in the stored order. coffea calls this method to resolve a cross-reference."""
        if self._whole_chunk is None:
            changed = {name: self.subset.scatter_fields(name, fields) for name, fields in self.new_fields.items()}
            self._whole_chunk = _replace_fields(self.subset.record, changed)
        return self._wrap_layout(self._whole_chunk)

    def build_events(self) -> ak.Array:
        """Return a new array of the entries, so that an assignment to it reaches no other function."""
        record = self.subset.record
        parameters = record.parameters | {"metadata": dict(self.subset.metadata)}
        length = len(self.subset.entries)
        return self._wrap_layout(_replace_fields(record, self.collections, length=length, parameters=parameters))

    def build_stored_candidates(self, collection: str, indices: np.ndarray) -> ak.Array:
        """Return a new array with the object that has the given stored index in each entry, or None for −1."""
        is_present = indices >= 0
        rows = (self.subset.get_offsets(collection)[:-1] + indices)[is_present]
        objects = self.subset.build_objects(collection, self.new_fields.get(collection, {}), rows.copy, len(rows))
        if not is_present.all():
            objects = IndexedOptionArray(ak.index.Index64(np.where(is_present, np.cumsum(is_present) - 1, -1)), objects)
        return self._wrap_layout(objects)


def _remap_field(subset: EventSubset, name: str, target: str, order: np.ndarray) -> np.ndarray:
    """Return the jet indices of the collection `name` after the jets of `target` are permuted by `order`."""
    collection = subset.record.content(name)
    indices = flatten_layout(collection.content[JET_INDEX_FIELD])[subset.locate_objects(name)]
    event_indices = np.repeat(np.arange(len(subset.entries)), np.diff(subset.get_offsets(name)))
    return remap_jet_indices(indices, event_indices, order, subset.get_offsets(target))


def build_clustered_candidates(measured: Mapping[str, np.ndarray]) -> ak.Array:
    """Return four-vectors with copies of the `measured` columns, for jets that the file does not store."""
    fields = {name: np.array(values) for name, values in measured.items()}
    fields["msoftdrop"] = np.array(measured["msd"])
    return ak.zip(fields, with_name="PtEtaPhiMLorentzVector", behavior=build_behavior())
