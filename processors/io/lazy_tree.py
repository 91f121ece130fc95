"""uproot models that deserialise a branch of a flat TTree only when it is used. NanoAOD has 1500, and a run uses 50.

Each serialised branch starts with its byte count, so a scan finds all names without deserialising anything. A branch
refers to earlier objects and classes by their positions, and the branch that contains one is deserialised on demand.

The models set uproot's private attributes `_data`, `_chunk`, `_lookup` and `_index`.
"""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import uproot
from uproot.deserialization import read_object_any
from uproot.models.TObjArray import Model_TObjArray as EagerObjectArray
from uproot.models.TTree import Model_TTree as EagerTreeDispatcher
from uproot.models.TTree import Model_TTree_v20 as EagerTree
from uproot.source.cursor import Cursor

BYTE_COUNT_MASK = int(uproot.const.kByteCountMask)
CLASS_MASK = int(uproot.const.kClassMask)
NEW_CLASS_TAG = int(uproot.const.kNewClassTag)
TAG_OFFSET = int(uproot.const.kMapOffset)
"""A reference's tag is the position of its target in the record, plus this."""
BRANCH_VERSION = 13
"""That of TBranch since ROOT 6.12. A tree with any other is deserialised at once."""
LONG_STRING_MARKER = 255
MAX_CLASS_NAME_BYTES = 32
"""More than the name of any branch or leaf class."""

UINT32 = struct.Struct(">I")
POINTER_HEADER = struct.Struct(">II")
"""The byte count and the class tag of an object behind a pointer."""
OBJECT_HEADER = struct.Struct(">IH")
"""The byte count and the class version."""
NAME_OFFSET = OBJECT_HEADER.size + 10
"""The position of the name in a TNamed or a TObjArray, after the header and the TObject."""
IS_REFERENCED_BIT = 1 << 4
"""In the last byte of a TObject. It marks two further bytes."""
ARRAY_FIELDS = struct.Struct(">ii")
"""A TObjArray's size and its lower bound."""
FIELD_BYTES_BEFORE_IO_FEATURES = 24
FIELD_BYTES_AFTER_IO_FEATURES = 44
LEAF_FIELDS = struct.Struct(">iii??I")
"""fLen, fLenType, fOffset, fIsRange, fIsUnsigned and the tag of fLeafCount."""


class _UnsupportedLayoutError(Exception):
    """The tree has a branch that the scan does not know, such as one with sub-branches."""


class _BranchRecord(NamedTuple):
    name: str
    position: int
    """That of the pointer to the branch, in the tree's record."""
    leaves_position: int
    """That of the branch's TObjArray of leaves."""


class _RecordScanner:
    """Finds fields in the serialised tree. `origin` is the position from which its references count."""

    def __init__(self, data: memoryview, origin: int) -> None:
        self.data = data
        self.origin = origin

    def skip_object(self, position: int) -> int:
        """Return the position after the object that starts at `position`."""
        (byte_count,) = UINT32.unpack_from(self.data, position)
        if not byte_count & BYTE_COUNT_MASK:
            raise _UnsupportedLayoutError
        return position + UINT32.size + (byte_count & ~BYTE_COUNT_MASK)

    def read_string(self, position: int) -> tuple[bytes, int]:
        """Return the short string at `position`, and the position after it."""
        length = self.data[position]
        if length == LONG_STRING_MARKER:
            raise _UnsupportedLayoutError
        stop = position + 1 + length
        return bytes(self.data[position + 1 : stop]), stop

    def read_name(self, position: int) -> tuple[bytes, int]:
        """Return the name of the TNamed or TObjArray at `position`, and the position after that name."""
        if self.data[position + NAME_OFFSET - 1] & IS_REFERENCED_BIT:
            raise _UnsupportedLayoutError
        return self.read_string(position + NAME_OFFSET)

    def read_pointer(self, position: int) -> tuple[bytes, int]:
        """Return the class name and the position of the new object behind the pointer at `position`."""
        byte_count, tag = POINTER_HEADER.unpack_from(self.data, position)
        if not (byte_count & BYTE_COUNT_MASK and tag & CLASS_MASK):
            raise _UnsupportedLayoutError
        object_position = position + POINTER_HEADER.size
        name_start = object_position
        if tag != NEW_CLASS_TAG:
            name_start = self.origin + (tag & ~CLASS_MASK) - TAG_OFFSET + UINT32.size
        name, _, _ = bytes(self.data[name_start : name_start + MAX_CLASS_NAME_BYTES]).partition(b"\0")
        return name, object_position + len(name) + 1 if tag == NEW_CLASS_TAG else object_position

    def read_array_size(self, position: int) -> tuple[int, int]:
        """Return the size of the TObjArray at `position`, and the position of its first element."""
        _, fields_position = self.read_name(position)
        size, _ = ARRAY_FIELDS.unpack_from(self.data, fields_position)
        return size, fields_position + ARRAY_FIELDS.size

    def scan_branch(self, position: int) -> _BranchRecord:
        """Return the record of the plain TBranch behind the pointer at `position`."""
        class_name, branch_position = self.read_pointer(position)
        if class_name != b"TBranch" or OBJECT_HEADER.unpack_from(self.data, branch_position)[1] != BRANCH_VERSION:
            raise _UnsupportedLayoutError
        named_position = branch_position + OBJECT_HEADER.size
        name, _ = self.read_name(named_position)
        fields_position = self.skip_object(self.skip_object(named_position))  # TNamed and TAttFill
        features_position = fields_position + FIELD_BYTES_BEFORE_IO_FEATURES
        children_position = self.skip_object(features_position) + FIELD_BYTES_AFTER_IO_FEATURES
        child_count, leaves_position = self.read_array_size(children_position)
        if child_count:
            raise _UnsupportedLayoutError
        return _BranchRecord(name.decode(errors="surrogateescape"), position, leaves_position)

    def scan_branches(self, array_position: int) -> list[_BranchRecord]:
        """Return the record of each branch in the TObjArray at `array_position`."""
        size, position = self.read_array_size(array_position)
        records = []
        for _ in range(size):
            records.append(self.scan_branch(position))
            position = self.skip_object(position)
        return records

    def read_type_key(self, record: _BranchRecord) -> object:
        """Return a value that two branches share only if they have the same type."""
        try:
            leaf_count, pointer_position = self.read_array_size(record.leaves_position)
            class_name, leaf_position = self.read_pointer(pointer_position)
            named_position = leaf_position + 2 * OBJECT_HEADER.size  # the headers of the leaf's class and of TLeaf
            _, title_position = self.read_name(named_position)
            title, fields_position = self.read_string(title_position)
        except _UnsupportedLayoutError:
            return record
        length, _, _, _, is_unsigned, counter_tag = LEAF_FIELDS.unpack_from(self.data, fields_position)
        if leaf_count != 1 or length != 1:
            return record
        return class_name, is_unsigned, counter_tag != 0, title.count(b"[")


class _References(dict[int, Any]):
    """The objects and classes of a record by their tags. A lookup first calls `load_target` with a missing tag."""

    def __init__(self, known_targets: Mapping[int, Any], load_target: Callable[[int], None]) -> None:
        super().__init__(known_targets)
        self.load_target = load_target

    def __contains__(self, tag: Any) -> bool:
        if not super().__contains__(tag):
            self.load_target(tag)
        return super().__contains__(tag)


class LazyBranches(Sequence[Any]):
    """The branches of a flat tree, each deserialised on first use. It is not thread-safe."""

    def __init__(self, tree: Any, chunk: Any, cursor: Cursor, context: dict[str, Any]) -> None:
        """Scan the TObjArray at `cursor`."""
        self.tree = tree
        self.chunk = chunk
        self.context = dict(context)
        self.scanner = _RecordScanner(chunk.raw_data.data, cursor.origin)
        self.records = self.scanner.scan_branches(cursor.index)
        self.references = _References(cursor.refs, self._load_target)
        self.loaded_branches: dict[int, Any] = {}
        self._loading_indices: set[int] = set()
        self.indices_by_name: dict[str, int] = {}
        for index, record in enumerate(self.records):
            self.indices_by_name.setdefault(record.name, index)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Any:
        indices = range(len(self))[index]
        return self._load_branch(indices) if isinstance(indices, int) else list(map(self._load_branch, indices))

    def read_pointer(self, position: int) -> Any:
        """Return the object behind the pointer at `position`."""
        cursor = Cursor(position, self.scanner.origin, self.references)
        return read_object_any(self.chunk, cursor, dict(self.context), self.tree.file, self.tree.file, self.tree)

    def _load_branch(self, index: int) -> Any:
        if index not in self.loaded_branches:
            self._loading_indices.add(index)
            try:
                branch = self.read_pointer(self.records[index].position)
            finally:
                self._loading_indices.remove(index)
            branch._index = index  # uproot would visit all branches to find it
            self.loaded_branches[index] = branch
        return self.loaded_branches[index]

    def _load_target(self, tag: int) -> None:
        position = self.scanner.origin + tag - TAG_OFFSET
        index = bisect_right(self.records, position, key=lambda record: record.position) - 1
        if index >= 0 and index not in self._loading_indices:
            self._load_branch(index)

    def group_by_type(self) -> list[list[str]]:
        """Return the names of the branches in groups, each of one type. No branch is deserialised."""
        groups: dict[object, list[str]] = {}
        for name, index in self.indices_by_name.items():
            groups.setdefault(self.scanner.read_type_key(self.records[index]), []).append(name)
        return list(groups.values())


class _BranchLookup(Mapping[str, Any]):
    """The first branch of each name."""

    def __init__(self, branches: LazyBranches) -> None:
        self.branches = branches

    def __getitem__(self, name: str) -> Any:
        return self.branches[self.branches.indices_by_name[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.branches.indices_by_name)

    def __len__(self) -> int:
        return len(self.branches.indices_by_name)


class _LazyLeaves(Sequence[Any]):
    """A tree's list of all leaves, which is serialised as references into its branches."""

    def __init__(self, branches: LazyBranches, array_position: int) -> None:
        self.branches = branches
        size, start = branches.scanner.read_array_size(array_position)
        self.positions = range(start, branches.scanner.skip_object(array_position), UINT32.size)
        if len(self.positions) != size:
            raise _UnsupportedLayoutError

    def __getitem__(self, index: Any) -> Any:
        positions = self.positions[index]
        read_leaf = self.branches.read_pointer
        return read_leaf(positions) if isinstance(positions, int) else list(map(read_leaf, positions))

    def __len__(self) -> int:
        return len(self.positions)


# uproot derives a model's ROOT class and version from its Python name.
class Model_TObjArray(EagerObjectArray):
    """A TObjArray that is lazy if it holds the branches or the leaves of a flat tree."""

    def read_members(self, chunk: Any, cursor: Cursor, context: dict[str, Any], file: Any) -> None:
        elements = None
        if isinstance(self.parent, Model_TTree_v20):
            array_cursor = Cursor(self.cursor.index, cursor.origin, cursor.refs)
            elements = self.parent.take_lazy_array(chunk, array_cursor, context)
        if elements is None:
            super().read_members(chunk, cursor, context, file)
            return
        self._data = elements
        self.members.update(fName="", fSize=len(elements), fLowerBound=0)
        cursor.skip_after(self)


class Model_TTree_v20(EagerTree):
    lazy_branches: LazyBranches | None = None
    """None unless the tree is flat."""
    _lazy_leaves: _LazyLeaves | None = None

    def take_lazy_array(self, chunk: Any, cursor: Cursor, context: dict[str, Any]) -> Sequence[Any] | None:
        """Return the elements of the TObjArray at `cursor`, or None unless the tree is flat. Branches come first."""
        if self.has_member("fBranches"):
            return self._lazy_leaves
        with suppress(_UnsupportedLayoutError):
            branches = LazyBranches(self, chunk, cursor, context)
            self._lazy_leaves = _LazyLeaves(branches, branches.scanner.skip_object(cursor.index))
            self.lazy_branches = branches
        return self.lazy_branches

    def postprocess(self, chunk: Any, cursor: Cursor, context: dict[str, Any], file: Any) -> Any:
        if self.lazy_branches is None:
            return super().postprocess(chunk, cursor, context, file)
        self._chunk = chunk
        self._lookup = _BranchLookup(self.lazy_branches)
        return self


class Model_TTree(EagerTreeDispatcher):
    known_versions = EagerTreeDispatcher.known_versions | {20: Model_TTree_v20}


def build_custom_classes() -> dict[str, Any]:
    """Return the `custom_classes` of one `uproot.open`, which modifies them."""
    return uproot.classes | {"TObjArray": Model_TObjArray, "TTree": Model_TTree}


def get_lazy_branches(tree: Any) -> LazyBranches | None:
    """Return the branches of a flat tree that was read with `build_custom_classes`, and None for any other tree."""
    return tree.lazy_branches if isinstance(tree, Model_TTree_v20) else None
