"""Importing a user's modules from their current source, apart from the copies that the process already has."""

import ast
import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import filterfalse
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from higgsjet.fingerprint import PACKAGES
from higgsjet.processors.user_code.dependencies import (
    FileDigests,
    FileRecorder,
    are_files_unchanged,
    is_user_file,
    suspend_recording,
)

SHARED_PACKAGES = frozenset(
    [*sys.stdlib_module_names, *PACKAGES, "dask", "distributed", "vector", "ROOT", "cppyy", "__main__", "__mp_main__"]
)
"""These are never imported a second time, even from a source checkout."""
MAX_BUNDLED_DATA_BYTES = 50 * 2**20

_ACTIVATION_LOCK = threading.RLock()
_LIBRARY_MODULE_NAMES: set[str] = set()


def is_user_module(module: object) -> bool:
    """Return whether `module` is the user's Python source, or a directory of it without `__init__.py`."""
    if not issubclass(type(module), ModuleType):
        return False
    namespace = object.__getattribute__(module, "__dict__")  # which does not trigger a lazy module's import
    if str(namespace.get("__name__")).partition(".")[0] in SHARED_PACKAGES:
        return False
    if namespace.get("__file__"):
        return str(namespace["__file__"]).endswith(".py") and is_user_file(namespace["__file__"])
    with suppress(KeyError):  # a namespace package whose parent is no longer imported
        directories = list(namespace.get("__path__") or ())
        return bool(directories) and all(map(is_user_file, directories))
    return False


def find_user_modules() -> dict[str, ModuleType]:
    """Return the user's modules in `sys.modules`, by name."""
    candidates = {
        name: sys.modules.get(name) for name in filterfalse(_LIBRARY_MODULE_NAMES.__contains__, list(sys.modules))
    }
    modules = {name: module for name, module in candidates.items() if module and is_user_module(module)}
    _LIBRARY_MODULE_NAMES.update(candidates.keys() - modules.keys())
    return modules


class _SourceLoader(SourceFileLoader):
    """A loader that uses no .pyc file: one stays valid after an edit of the same length within the same second."""

    def __init__(self, name: str, path: str, environment: "Environment") -> None:
        super().__init__(name, path)
        self.environment = environment

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.environment.read_source(self.path), self.path, "exec", dont_inherit=True)


class Environment:
    """A private set of the user's modules, and the files that they were built from and have read.

    Args:
        directories: Searched for top-level modules before `sys.path`.
        shared_names: The user's modules of which the process's own copies are used.
    """

    def __init__(self, directories: Iterable[str] = (), shared_names: Collection[str] = ()) -> None:
        self.directories = list(directories)
        self.shared_names = shared_names
        self.modules: dict[str, ModuleType] = {}
        self.sources: dict[str, bytes] = {}
        self.import_reads = FileRecorder()
        self.call_reads = FileRecorder()
        self.mirror_root = ""
        """The directory below which a worker has unpacked the caller's files, or empty."""
        self._private_names: set[str] = set()
        self._thread_id: int | None = None
        invalidate_caches()

    def read_source(self, path: str) -> bytes:
        """Return the content of a source file, which is read once so that every use sees the same version."""
        if path not in self.sources:
            with suspend_recording():
                self.sources[path] = Path(path).read_bytes()
        return self.sources[path]

    def get_source_digests(self) -> FileDigests:
        return {path: hashlib.sha256(source).hexdigest() for path, source in self.sources.items()}

    def is_current(self) -> bool:
        """Return whether no file has changed from which the modules, or a cache in them, could hold a value."""
        return are_files_unchanged(self.get_source_digests(), self.import_reads.digests, self.call_reads.digests)

    def locate_module(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        """Return the spec of the module `name` if it is the user's, without importing it."""
        if name.partition(".")[0] in SHARED_PACKAGES:
            return None
        spec = PathFinder.find_spec(name, [*self.directories, *sys.path] if path is None else path)
        for finder in sys.meta_path:  # editable installations have finders of their own
            if spec is None and not isinstance(finder, Environment):
                spec = finder.find_spec(name, path)
        if spec is None:
            return None
        locations = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
        if not locations or not all(map(is_user_file, locations)):
            return None
        if spec.submodule_search_locations is not None:
            spec.submodule_search_locations = list(spec.submodule_search_locations)
        return spec

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """Implement the finder protocol of `sys.meta_path`."""
        spec = self.locate_module(name, path)
        if spec is not None and (spec.origin is None or spec.origin.endswith(".py")):
            self.adopt_spec(spec)
        return spec

    def adopt_spec(self, spec: ModuleSpec) -> None:
        """Make the module that is built from `spec` private to this environment."""
        self._private_names.add(spec.name)
        if spec.origin is not None:
            spec.loader = _SourceLoader(spec.name, spec.origin, self)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Put this environment's modules in `sys.modules` in place of the user's modules that are there."""
        if self._thread_id == threading.get_ident():
            yield
            return
        with _ACTIVATION_LOCK:
            hidden = {name: module for name, module in find_user_modules().items() if name not in self.shared_names}
            for name in hidden:
                del sys.modules[name]
            sys.modules.update(self.modules)
            sys.meta_path.insert(0, self)
            self._thread_id = threading.get_ident()
            try:
                yield
            finally:
                self._thread_id = None
                sys.meta_path.remove(self)
                self.modules = {name: sys.modules.pop(name) for name in self._private_names if name in sys.modules}
                sys.modules.update(hidden)

    def read_imported_sources(self, names: Iterable[str]) -> dict[str, bytes]:
        """Return the files of the user's packages in `names` and of all that they import, without running any."""
        sources: dict[str, bytes] = {}
        pending = [name.partition(".")[0] for name in names]
        visited = {""}
        while pending:
            name = pending.pop()
            spec = None if name in visited else self.locate_module(name)
            visited.add(name)
            if spec is None:
                continue
            locations = spec.submodule_search_locations or []
            package_files = [str(path) for location in locations for path in sorted(Path(location).rglob("*.py"))]
            self.add_directory(str(Path(locations[0] if locations else str(spec.origin)).parent))
            for path in package_files or filter(None, [spec.origin]):
                with suppress(OSError):  # such as the dangling link that an editor uses as a lock
                    sources[path] = self.read_source(path)
                    pending += _find_imported_packages(sources[path])
        return sources

    def add_directory(self, directory: str) -> None:
        if directory not in self.directories:
            self.directories.append(directory)

    def build_bundle(self, named_files: Iterable[str]) -> "Bundle":
        """Return the sources, with the files read at import and `named_files` up to `MAX_BUNDLED_DATA_BYTES`."""
        files = dict(self.sources)
        data_paths = {Path(path).absolute() for path in (*self.import_reads.digests, *named_files)}
        remaining_bytes = MAX_BUNDLED_DATA_BYTES
        for size, path in sorted((path.stat().st_size, path) for path in data_paths if path.is_file()):
            remaining_bytes -= size
            if remaining_bytes >= 0 and os.access(path, os.R_OK):
                files.setdefault(str(path), path.read_bytes())
        return Bundle(tuple(self.directories), files)


def _find_imported_packages(source: bytes) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # importing the file reports this
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return [name.partition(".")[0] for name in names]


class Bundle(NamedTuple):
    """The files from which a worker rebuilds an environment."""

    directories: tuple[str, ...]
    files: dict[str, bytes]
    """The content by absolute path."""

    def create_environment(self) -> Environment:
        """Use the files where they are if this machine has the same content there, and otherwise a temporary copy."""
        digests = {path: hashlib.sha256(content).hexdigest() for path, content in self.files.items()}
        root = "" if are_files_unchanged(digests) else self._write_mirror()
        environment = Environment(root + directory for directory in self.directories)
        environment.mirror_root = root
        return environment

    def _write_mirror(self) -> str:
        root = os.path.realpath(tempfile.mkdtemp(prefix="higgsjet-python-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for path, content in self.files.items():
            mirrored_path = Path(root + os.path.normpath(path))
            mirrored_path.parent.mkdir(parents=True, exist_ok=True)
            mirrored_path.write_bytes(content)
        # After an edit during the run, the neighbouring files are still visible at their original paths.
        for directory in {parent for path in self.files for parent in Path(os.path.normpath(path)).parents}:
            with suppress(OSError):
                for entry in directory.iterdir():
                    if not os.path.lexists(root + str(entry)):
                        Path(root + str(entry)).symlink_to(entry)
        return root
