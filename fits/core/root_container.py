"""A single-pass writer of the ROOT file format's container: its header, directories and keys.

uproot updates the directory, the free segments and the header after each object, which takes a millisecond. This
writes each of them once. The objects come serialised. All offsets have 64 bits, so the file may have any size.
"""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import BinaryIO
from uuid import uuid4

FILE_HEADER = struct.Struct(">4siiqqiiiBiqiH16s")
KEY_HEADER = struct.Struct(">ihiIhhqq")
DIRECTORY_HEADER = struct.Struct(">hIIiiqqqH16s")
FREE_SEGMENT = struct.Struct(">HQQ")
LIST_HEADER = struct.Struct(">IHHIIBI")
FILE_VERSION = 1_062_400
KEY_VERSION = 1004
DIRECTORY_VERSION = 1005
FREE_SEGMENT_VERSION = 1001
"""ROOT marks a record with 64-bit offsets by adding 1000 to its version, and a file by adding a million."""
BYTE_COUNT_FLAG = 0x4000_0000
TOP_DIRECTORY_OFFSET = 100
FREE_SPACE_STEP = 2_000_000_000
"""The last free segment ends at a multiple of this offset."""
ZLIB_LEVEL = 1
ZLIB_SETTING = 100 + ZLIB_LEVEL
MAX_BLOCK_BYTES = 2**23
"""The sizes of a compressed block have 24 bits."""


def encode_string(text: str) -> bytes:
    """Return `text` serialised as a TString."""
    content = text.encode(errors="surrogateescape")
    prefix = bytes([len(content)]) if len(content) < 255 else struct.pack(">BI", 255, len(content))
    return prefix + content


def _compress(content: bytes) -> bytes:
    """Return `content` as ROOT's zlib blocks, or unchanged if those are not shorter."""
    parts = []
    for start in range(0, len(content), MAX_BLOCK_BYTES):
        block = content[start : start + MAX_BLOCK_BYTES]
        compressed = zlib.compress(block, ZLIB_LEVEL)
        parts += [b"ZL\x08", len(compressed).to_bytes(3, "little"), len(block).to_bytes(3, "little"), compressed]
    blocks = b"".join(parts)
    return blocks if len(blocks) < len(content) else content


def _encode_time(time: datetime) -> int:
    """Return `time` as a TDatime."""
    date_code = (time.year - 1995) << 26 | time.month << 22 | time.day << 17
    return date_code | time.hour << 12 | time.minute << 6 | time.second


@dataclass
class _Directory:
    labels: bytes
    """The class name, name and title of its key."""
    offset: int
    header_offset: int
    parent_offset: int
    keys: dict[str, bytes] = field(default_factory=dict)


class RootContainer:
    """A new ROOT file in the seekable `handle`. Call `add_object` for each object, and then `finish`."""

    def __init__(self, handle: BinaryIO, file_name: str) -> None:
        self._handle = handle
        self._time_code = _encode_time(datetime.now())
        self._end = handle.write(bytes(TOP_DIRECTORY_OFFSET))
        name_and_title = encode_string(file_name) + encode_string("")
        labels = encode_string("TFile") + name_and_title
        self._append_record(labels, name_and_title + bytes(DIRECTORY_HEADER.size), 0)
        self._top = _Directory(labels, TOP_DIRECTORY_OFFSET, self._end - DIRECTORY_HEADER.size, 0)
        self._directories = {"": self._top}

    def _append_record(self, labels: bytes, content: bytes, directory_offset: int, compress: bool = False) -> bytes:
        """Write a key and `content` at the end of the file, and return the key."""
        stored = _compress(content) if compress else content
        key_size = KEY_HEADER.size + len(labels)
        record_size = key_size + len(stored)
        fields = (record_size, KEY_VERSION, len(content), self._time_code, key_size, 1, self._end, directory_offset)
        key = KEY_HEADER.pack(*fields) + labels
        self._end += self._handle.write(key + stored)
        return key

    def _get_directory(self, path: str) -> _Directory:
        """Return the directory at `path`, which is created with its parents if it is new."""
        if path not in self._directories:
            parent_path, _, name = path.rpartition("/")
            parent = self._get_directory(parent_path)
            labels = encode_string("TDirectory") + 2 * encode_string(name)
            offset = self._end
            parent.keys[name] = self._append_record(labels, bytes(DIRECTORY_HEADER.size), parent.offset)
            self._directories[path] = _Directory(labels, offset, self._end - DIRECTORY_HEADER.size, parent.offset)
        return self._directories[path]

    def add_object(self, path: str, class_name: str, title: str, content: bytes) -> None:
        """Write the serialised object `content` at `path`. It replaces an earlier object with that path."""
        directory_path, _, name = path.rpartition("/")
        directory = self._get_directory(directory_path)
        labels = encode_string(class_name) + encode_string(name) + encode_string(title)
        directory.keys[name] = self._append_record(labels, content, directory.offset, compress=True)

    def _write_at(self, offset: int, content: bytes) -> None:
        self._handle.seek(offset)
        self._handle.write(content)
        self._handle.seek(self._end)

    def _finish_directory(self, directory: _Directory) -> None:
        """Write the list of the directory's keys, and the header that points to it."""
        keys_offset = self._end
        key_list = struct.pack(">i", len(directory.keys)) + b"".join(directory.keys.values())
        self._append_record(directory.labels, key_list, directory.offset)
        header = DIRECTORY_HEADER.pack(
            DIRECTORY_VERSION,
            self._time_code,
            self._time_code,
            self._end - keys_offset,
            directory.header_offset - directory.offset,
            directory.offset,
            directory.parent_offset,
            keys_offset,
            1,
            uuid4().bytes,
        )
        self._write_at(directory.header_offset, header)

    def _append_streamers(self, streamers: list[bytes]) -> None:
        entries = b"".join(streamers)
        byte_count = (LIST_HEADER.size - 4 + len(entries)) | BYTE_COUNT_FLAG
        # The fields are TList's version, TObject's version, identifier and bits, an empty name, and the length.
        header = LIST_HEADER.pack(byte_count, 5, 1, 0, 0x0200_0000, 0, len(streamers))
        labels = b"".join(map(encode_string, ("TList", "StreamerInfo", "Doubly linked list")))
        self._append_record(labels, header + entries, self._top.offset)

    def _append_free_segment(self) -> None:
        """Write the list of free segments, whose only one starts at the end of the file."""
        end = self._end + KEY_HEADER.size + len(self._top.labels) + FREE_SEGMENT.size
        segment = FREE_SEGMENT.pack(FREE_SEGMENT_VERSION, end, (end // FREE_SPACE_STEP + 1) * FREE_SPACE_STEP)
        self._append_record(self._top.labels, segment, self._top.offset)

    def finish(self, streamers: Iterable[bytes]) -> None:
        """Complete the file. `streamers` are the serialised TStreamerInfo entries of its objects' classes."""
        for directory in self._directories.values():
            self._finish_directory(directory)
        streamers_offset = self._end
        self._append_streamers(list(streamers))
        free_offset = self._end
        self._append_free_segment()
        header = FILE_HEADER.pack(
            b"root",
            FILE_VERSION,
            self._top.offset,
            self._end,
            free_offset,
            self._end - free_offset,
            1,  # the number of free segments
            self._top.header_offset - self._top.offset,
            8,  # the size of an offset
            ZLIB_SETTING,
            streamers_offset,
            free_offset - streamers_offset,
            1,  # the version of TUUID
            uuid4().bytes,
        )
        self._write_at(0, header)
