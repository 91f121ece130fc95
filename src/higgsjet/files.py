"""The suffixes of event files, atomic writes, and the versioned formats in which histograms are stored."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import ZipFile

from higgsjet.errors import UserError

HISTOGRAM_FORMAT = 1
TEMPLATE_FORMAT = 1

DIRECTORY_SEARCH_SUFFIXES = (".root", ".parquet", ".h5", ".npz")
"""A directory of inputs expands to its files with the first of these suffixes that occurs in it."""
EVENT_FILE_SUFFIXES = (*DIRECTORY_SEARCH_SUFFIXES, ".pq", ".hdf5")

PARTIAL_FILE_PATTERN = re.compile(r"\.partial-[0-9a-f]{32}(\.\w+)?")
"""The names of the temporary files of `write_atomically`."""

PathLike = Path | str


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with the same suffix, which replaces `path` unless the block raises.

    Raise `UserError` if the disk is full, or a quota or file size limit is exceeded.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(f"can't write {path}: {os.strerror(error.errno)}") from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def create_root_file(path: Path, **options: Any) -> Iterator[Any]:
    """Yield a new, writable uproot file that is saved atomically. `options` are passed to `uproot.recreate`."""
    import uproot

    # uproot gets a handle, because it would parse the name a::b as the object b in the file a.
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w+b") as handle,
        uproot.recreate(handle, **options) as file,
    ):
        yield file


def read_histograms(path: Path, name_filter: Callable[[str], bool] = lambda name: True) -> dict[str, Any]:
    """Return the histograms of a ROOT file that pass `name_filter` as `hist.Hist`, by their paths in the file."""
    import uproot

    with path.open("rb") as handle, uproot.open(handle) as file:
        names = file.keys(filter_classname="TH*", cycle=False)
        return {name: file[name].to_hist() for name in names if name_filter(name)}


def write_templates(path: Path, histograms: dict[str, Any]) -> None:
    """Write histograms with any number of axes as a zip archive in the UHI format."""
    import uhi.io.zip

    with write_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        archive.comment = f"higgsjet {TEMPLATE_FORMAT}".encode()
        for name, histogram in histograms.items():
            uhi.io.zip.write(archive, name, histogram)


def read_templates(path: Path) -> dict[str, Any]:
    """Return the histograms that `write_templates` wrote to `path`, by name."""
    import hist
    import uhi.io.zip

    with ZipFile(path) as archive:
        format_version = int(archive.comment.split()[1])
        check_format(path, format_version, TEMPLATE_FORMAT)
        names = [name.removesuffix(".json") for name in archive.namelist() if name.endswith(".json")]
        return {name: hist.Hist(uhi.io.zip.read(archive, name)) for name in names}


def check_format(source: object, version: int, max_version: int) -> None:
    """Raise `UserError` if `source` has a format `version` newer than `max_version`."""
    if version > max_version:
        raise UserError(f"{source} has format {version}, and this higgsjet reads up to {max_version}: upgrade it")
