"""Overwrite protection: a command writes a new file, or replaces an unedited one from the same kind of command."""

import os
import tarfile
from collections.abc import Callable
from pathlib import Path

from higgsjet.errors import UserError
from higgsjet.files import PathLike, write_text
from higgsjet.fingerprint import compute_checksum, compute_digest

CREATOR_MARK = "made by higgsjet"
"""The text in the metadata of each figure, network and HEPData submission that a command writes."""


def _is_higgsjet_event_file(path: Path) -> bool:
    import uproot

    with path.open("rb") as handle, uproot.open(handle) as file:
        # A file with several entries was merged by the user from files that higgsjet wrote.
        return len(file["Runs"]["higgsjetFormat"].array()) == 1


def _is_higgsjet_table(path: Path) -> bool:
    import pyarrow.parquet as pq

    return b"higgsjet" in pq.read_schema(path).metadata


def _has_creator_mark(path: Path) -> bool:
    return CREATOR_MARK.encode() in path.read_bytes()


def _is_higgsjet_submission(path: Path) -> bool:
    with tarfile.open(path) as archive:
        text = archive.extractfile("submission.yaml").read().decode()  # type: ignore[union-attr]
    return CREATOR_MARK in " ".join(text.split())  # YAML may wrap a line inside the mark


OWNERSHIP_CHECKS: dict[str, Callable[[Path], bool]] = {
    ".root": _is_higgsjet_event_file,
    ".gz": _is_higgsjet_submission,
    **dict.fromkeys((".parquet", ".pq"), _is_higgsjet_table),
    **dict.fromkeys((".pdf", ".png", ".svg", ".onnx"), _has_creator_mark),
}
"""For each suffix, a function that returns whether higgsjet wrote a file."""


def _is_written_by_higgsjet(path: Path, ownership_check: Callable[[Path], bool] | None) -> bool:
    try:
        return (ownership_check or OWNERSHIP_CHECKS[path.suffix.lower()])(path)
    except Exception:  # each reader has its own exception types, and higgsjet did not write a file that it can't read
        return False


def build_foreign_file_error(path: Path) -> UserError:
    return UserError(f"{path} exists, and higgsjet didn't write it: move it, or choose another --out")


def build_edited_file_error(path: Path) -> UserError:
    return UserError(f"{path} has changed since higgsjet wrote it: move it to keep it, or delete it")


def _get_checksum_path(output_path: Path) -> Path:
    """Return the file in the user's cache directory that has the checksum of a command's output."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return cache_directory / "higgsjet" / "outputs" / compute_digest(output_path.resolve())


def has_recorded_checksum(path: Path) -> bool:
    """Return whether a command has written to `path`. It is the ownership check of formats without metadata."""
    return _get_checksum_path(path).exists()


def record_output(path: Path) -> None:
    """Store the checksum of a finished output, by which `check_output` recognises a later edit."""
    write_text(_get_checksum_path(path), compute_checksum(path))


def check_output(
    out: PathLike, suffixes: tuple[str, ...], ownership_check: Callable[[Path], bool] | None = None
) -> Path:
    """Return `out` as an absolute path, and create its directory.

    Raise `UserError` if it ends in none of `suffixes`, or is an existing file that the user has created or edited.
    `ownership_check` replaces the entry of `OWNERSHIP_CHECKS`.
    """
    path = Path(out)
    if path.is_dir() or path.suffix.lower() not in suffixes:
        raise UserError(f"--out must be a file that ends in {suffixes[0]}, not {path}")
    if path.exists():
        if not _is_written_by_higgsjet(path, ownership_check):
            raise build_foreign_file_error(path)
        checksum_path = _get_checksum_path(path)
        if checksum_path.exists() and checksum_path.read_text() != compute_checksum(path):
            raise build_edited_file_error(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.resolve()
