"""A fast writer of many histograms to a ROOT file.

uproot serialises one prototype for each set of axes. The other histograms are copies of its bytes with their own
name, contents and moments.
"""

import struct
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import boost_histogram as bh
import numpy as np
import uproot

from higgsjet.files import HISTOGRAM_FORMAT, write_atomically
from higgsjet.fits.core.histogram_stack import HistogramStack, stack_histogram
from higgsjet.fits.core.root_container import RootContainer, encode_string

FORMAT_KEY = "higgsjetFormat"
BASE_MOMENTS = ("", "", "x", "xx")
"""The factors of the moments that TH1 stores after fEntries. As in uproot, fTsumw2 equals fTsumw."""
FURTHER_MOMENTS = {1: (), 2: ("y", "yy", "xy"), 3: ("y", "yy", "xy", "z", "zz", "xz", "yz")}
"""By the number of axes, the moments that TH2 and TH3 store just before the array of the contents."""
CLASS_HEADER = struct.Struct(">IH")
"""The byte count and the version with which each class starts."""
TOBJECT_BYTES = 10
ARRAY_LENGTH_BYTES = 4
DOUBLE = np.dtype(">f8")


def _has_flow_bins(axes: Sequence[Any]) -> bool:
    return all(axis.extent == axis.size + 2 for axis in axes)


def _get_inner_bins(array: np.ndarray, axes: Sequence[Any]) -> np.ndarray:
    """Return a stack's `array` without its flow bins."""
    starts = [int(axis.traits.underflow) for axis in axes]
    return array[:, *(slice(start, start + axis.size) for start, axis in zip(starts, axes, strict=True))]


def _convert_to_cells(array: np.ndarray, axes: Sequence[Any]) -> np.ndarray:
    """Return a row of ROOT's cells for each histogram. As in uproot, flow bins are 0 unless each axis has both."""
    cells = array
    if not _has_flow_bins(axes):
        cells = np.zeros((len(array), *(axis.size + 2 for axis in axes)))
        cells[:, *[slice(1, -1)] * len(axes)] = _get_inner_bins(array, axes)
    return cells.transpose(0, *range(len(axes), 0, -1)).reshape(len(array), -1)


class _Prototype:
    """The serialised form of a histogram with the axes, title and storage of `stack`, and its variable parts."""

    def __init__(self, stack: HistogramStack) -> None:
        storage = bh.storage.Double() if stack.variances is None else bh.storage.Weight()
        histogram: Any = bh.Histogram(*stack.axes, storage=storage)
        histogram.title = stack.title
        for axis, source_axis in zip(histogram.axes, stack.axes, strict=True):
            axis.label = getattr(source_axis, "label", "")
        # Irrational contents give byte patterns that occur once, by which the moments and variances are located.
        histogram.values(flow=True)[...] = np.pi
        if stack.variances is not None:
            histogram.variances(flow=True)[...] = np.e
        writable = uproot.to_writable(histogram)
        self.class_name: str = writable.classname
        self.streamers = writable.class_rawstreamers
        self._centres = [(axis.edges[:-1] + axis.edges[1:]) / 2 for axis in stack.axes]

        serialised = writable.serialize(name="")
        # The name is in TNamed, inside TH1, inside TH2 or TH3 if there are several axes, inside the concrete class.
        headers_size = CLASS_HEADER.size * (3 if histogram.ndim == 1 else 4)
        self._class_headers = list(CLASS_HEADER.iter_unpack(serialised[:headers_size]))
        name_offset = headers_size + TOBJECT_BYTES
        self._tobject = serialised[headers_size:name_offset]
        body = serialised[name_offset + len(encode_string("")) :]
        self._body = np.frombuffer(body, np.uint8)
        sums = [writable.member(name) for name in ("fEntries", "fTsumw", "fTsumw2", "fTsumwx", "fTsumwx2")]
        self._sums_offset = body.rindex(np.array(sums, DOUBLE).tobytes())
        self._variances_offset = body.index(np.array(writable.member("fSumw2"), DOUBLE).tobytes(), self._sums_offset)
        self._values_offset = len(body) - DOUBLE.itemsize * writable.member("fNcells")
        self._heads: dict[str, bytes] = {}

    def _get_head(self, name: str) -> bytes:
        """Return the bytes up to the end of the histogram's `name`, whose length adds to each class's byte count."""
        if name not in self._heads:
            encoded_name = encode_string(name)
            added_bytes = len(encoded_name) - len(encode_string(""))
            headers = [CLASS_HEADER.pack(count + added_bytes, version) for count, version in self._class_headers]
            self._heads[name] = b"".join([*headers, self._tobject, encoded_name])
        return self._heads[name]

    def _compute_moment(self, inner_values: np.ndarray, factors: str) -> np.ndarray:
        """Return each histogram's sum of contents times the bin centres of the axes that `factors` names."""
        moment = inner_values
        for letter, centres in reversed(list(zip("xyz", self._centres, strict=False))):
            moment = moment @ centres ** factors.count(letter)
        return moment

    def iter_serialised(self, stack: HistogramStack) -> Iterator[bytes]:
        """Yield each histogram of `stack`, serialised."""
        bodies = np.tile(self._body, (len(stack.paths), 1))

        def write_doubles(offset: int, rows: np.ndarray) -> None:
            row_bytes = np.ascontiguousarray(rows, DOUBLE).view(np.uint8)
            bodies[:, offset : offset + row_bytes.shape[1]] = row_bytes

        cells = _convert_to_cells(stack.values, stack.axes)
        write_doubles(self._values_offset, cells)
        if stack.variances is not None:
            write_doubles(self._variances_offset, _convert_to_cells(stack.variances, stack.axes))
        inner_values = _get_inner_bins(stack.values, stack.axes)
        base_moments = [self._compute_moment(inner_values, factors) for factors in BASE_MOMENTS]
        write_doubles(self._sums_offset, np.column_stack([cells.sum(axis=1), *base_moments]))
        further_moments = [self._compute_moment(inner_values, factors) for factors in FURTHER_MOMENTS[len(stack.axes)]]
        if further_moments:
            offset = self._values_offset - ARRAY_LENGTH_BYTES - DOUBLE.itemsize * len(further_moments)
            write_doubles(offset, np.column_stack(further_moments))
        for path, body in zip(stack.paths, bodies, strict=True):
            yield self._get_head(path.rpartition("/")[2]) + body.tobytes()


def _describe_axis(axis: Any) -> tuple[Any, ...]:
    """Return all that a serialised axis depends on."""
    categories = tuple(axis) if axis.traits.discrete else ()
    return type(axis), getattr(axis, "label", ""), axis.edges.tobytes(), axis.extent, categories


def write_histogram_stacks(path: Path, stacks: Iterable[HistogramStack]) -> Path:
    """Write `stacks` and the format version to a ROOT file, atomically, and return `path`."""
    prototypes: dict[Hashable, _Prototype] = {}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as handle:
        container = RootContainer(handle, path.name)
        for stack in stacks:
            layout = (stack.title, stack.variances is None, *map(_describe_axis, stack.axes))
            if layout not in prototypes:
                prototypes[layout] = _Prototype(stack)
            prototype = prototypes[layout]
            for histogram_path, content in zip(stack.paths, prototype.iter_serialised(stack), strict=True):
                container.add_object(histogram_path, prototype.class_name, stack.title, content)
        version = uproot.to_writable(str(HISTOGRAM_FORMAT))
        container.add_object(FORMAT_KEY, version.classname, version.fTitle, version.serialize())
        streamer_lists = [version.class_rawstreamers, *(prototype.streamers for prototype in prototypes.values())]
        streamers = {name: content for entries in streamer_lists for _, content, name, _ in entries}
        container.finish(streamers.values())
    return path


def write_histograms(path: Path, histograms: Mapping[str, Any]) -> Path:
    """Write histograms of boost-histogram or hist, by their paths in the file, as `write_histogram_stacks` does."""
    return write_histogram_stacks(path, (stack_histogram(*item) for item in histograms.items()))
