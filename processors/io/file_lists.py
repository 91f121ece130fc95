"""Expanding globs, directories, text lists and JSON filesets into the names of event files."""

import glob
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from higgsjet.errors import UserError, format_error_line
from higgsjet.files import DIRECTORY_SEARCH_SUFFIXES, EVENT_FILE_SUFFIXES
from higgsjet.processors.io.filesets import TREE_NAMES, list_fileset

TEXT_LIST_SUFFIXES = (".txt", ".list", ".lst")
MAX_LIST_BYTES = 200_000_000
FILESET_PATTERN = re.compile(r"(?P<path>.*\.json(?:\.gz)?)(?::(?P<dataset>.+))?", re.IGNORECASE)
FILE_AND_TREE_PATTERN = re.compile(r"(?P<path>.*\.root):/?(?P<tree>\w+)")  # the syntax of uproot and coffea
SERVER_PATTERN = re.compile(r"^[^/]*//[^/]*")
COMMENT_PATTERN = re.compile(r"^\s*#.*|\s#(?!.*\.root\W*$).*")
"""A # starts a comment at the start of a line, or after white space unless it is inside the name of a ROOT file."""


def is_url(name: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]+://", name) is not None


def _has_wildcards(name: str) -> bool:
    return glob.escape(name) != name


def resolve_file_name(base_directory: Path, name: str) -> str:
    """Return the path, pattern or URL that `name` means in a file in `base_directory`, which is never a pattern."""
    if is_url(name):
        return name
    path = Path(name).expanduser()
    if _has_wildcards(name) and not (base_directory / path).exists():
        return str(Path(glob.escape(str(base_directory)), path))
    return str(Path(base_directory, path))


def _read_list_file(path: Path) -> bytes:
    """Return the content of a list of files, decompressed if its suffix is .gz."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            content = file.read(MAX_LIST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(content) > MAX_LIST_BYTES:
        raise UserError(f"{path} is too large for a list of files: the limit is {MAX_LIST_BYTES // 10**6} MB")
    return content


def _read_text_list(path: Path) -> list[str]:
    """Return the name on each line, without comments, quotes and trailing commas."""
    content = _read_list_file(path)
    try:
        lines = content.decode(json.detect_encoding(content)).splitlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text in UTF-8 or UTF-16") from None
    names = (COMMENT_PATTERN.sub("", line).strip().rstrip(",").strip("\"'") for line in lines)
    return [name for name in names if name]


def _find_event_files(list_files_with_suffix: Callable[[str], list[str]]) -> list[str]:
    """Return the files with the first of `DIRECTORY_SEARCH_SUFFIXES` that has any, sorted."""
    for suffix in DIRECTORY_SEARCH_SUFFIXES:
        names = list_files_with_suffix(suffix)
        if names:
            return sorted(names)
    return []


def _expand_url(url: str) -> list[str]:
    """Return the files of a remote directory or pattern. A URL with a query or an event file's suffix is one file."""
    path = SERVER_PATTERN.sub("", url)
    is_pattern = "*" in path or "[" in path
    if "?" in path or (not is_pattern and Path(path).suffix.lower() in EVENT_FILE_SUFFIXES):
        return [url]
    import fsspec

    try:
        filesystem, remote_path = fsspec.url_to_fs(url, skip_instance_cache=True)
        if is_pattern:
            names = sorted(filesystem.glob(remote_path))
        elif ("http" in filesystem.protocol and not url.endswith("/")) or not filesystem.isdir(remote_path):
            return [url]
        else:
            all_names = filesystem.find(remote_path)
            names = _find_event_files(lambda suffix: [name for name in all_names if name.endswith(suffix)])
    except Exception as error:  # each protocol has its own exception types
        raise UserError(f"can't list {url}: {format_error_line(error)}") from None
    if not names:
        raise UserError(f"{url} gives no files")
    # The names from a file system may lack the server, or only the protocol.
    stripped_path = remote_path.strip("/")
    prefix = url[: url.rindex(stripped_path)] if stripped_path else f"{url.removesuffix(path)}//"
    return [name if is_url(name) else prefix + name.lstrip("/") for name in names]


def _remove_tree_name(name: str) -> str:
    """Return `name` without a trailing `:TREE`. Raise if that is no tree that can be read."""
    match = FILE_AND_TREE_PATTERN.fullmatch(name)
    if not match:
        return name
    if match["tree"] not in TREE_NAMES:
        raise UserError(f"{name} names the tree {match['tree']!r}, and only Events is read")
    return match["path"]


def _expand_name(name: str, sample: str | None, parent_lists: tuple[Path, ...]) -> list[str]:
    """Return the event files that `name` means. `parent_lists` are the list files that led to it, to detect cycles."""
    name = _remove_tree_name(name)
    if is_url(name):
        return _expand_url(name)
    fileset_match = FILESET_PATTERN.fullmatch(name)
    path = Path(fileset_match["path"] if fileset_match else name)
    if not fileset_match and path.suffix in EVENT_FILE_SUFFIXES and path.is_file():
        return [name]  # the usual case, which needs none of the slower tests
    if path.resolve() in parent_lists:
        raise UserError(f"{path} lists itself")
    # Unlike `Path.glob`, `glob.glob` skips hidden files, such as those of an unfinished write.
    if path.is_dir():
        pattern = f"{glob.escape(name)}/**/*"
        entries = _find_event_files(lambda suffix: glob.glob(pattern + suffix, recursive=True))  # noqa: PTH207
    elif not path.exists() and _has_wildcards(name):
        entries = sorted(glob.glob(name, recursive=True))  # noqa: PTH207
    elif fileset_match or path.suffix.lower() in TEXT_LIST_SUFFIXES:
        if fileset_match:
            listed_names = list_fileset(path, _read_list_file(path), fileset_match["dataset"], sample)
        else:
            listed_names = _read_text_list(path)
        entries = [resolve_file_name(path.parent, listed_name) for listed_name in listed_names]
        parent_lists = (*parent_lists, path.resolve())
    else:
        return [name]
    if not entries:
        raise UserError(f"{name} gives no files")
    return [file for entry in entries for file in _expand_name(entry, sample, parent_lists)]


def expand_file_names(names: Iterable[str | Path], sample: str | None = None) -> Iterator[str]:
    """Yield the event files that `names` mean. From a fileset with several data sets, take that named `sample`."""
    for name in names:
        yield from _expand_name(str(name), sample, ())
