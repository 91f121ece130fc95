"""A user's callables, with the fingerprint, the file dependencies and the pickled form of each."""

import ast
import hashlib
import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from uuid import uuid4

import cloudpickle

from higgsjet.errors import UserError, format_error_line
from higgsjet.fingerprint import compute_digest
from higgsjet.processors.user_code.dependencies import FileDigests, compute_path_digest, is_data_file
from higgsjet.processors.user_code.environment import (
    MAX_BUNDLED_DATA_BYTES,
    SHARED_PACKAGES,
    Bundle,
    Environment,
    find_user_modules,
)
from higgsjet.processors.user_code.fingerprint import Fingerprint, PortableFingerprint
from higgsjet.processors.user_code.pickling import pickle_by_value
from higgsjet.processors.user_code.statements import find_side_effects, require_unmodified_constants

INSPECTED_CALL_COUNT = 2
"""The number of calls, for each function and data set, in which the paths that go to C libraries are recorded."""
MAX_CACHED_SOURCES = 8
FALLBACK_MODULE_NAME = "higgsjet_user"

_PROCESS_TOKEN = uuid4().hex


def is_file(source: str) -> bool:
    """Return whether `source` names a file. Otherwise it names an importable module."""
    return source.lower().endswith(".py")


class UserCallable:
    """A callable that runs in an `Environment`, which records the files that it reads."""

    def __init__(self, function: Callable[..., Any], environment: Environment) -> None:
        self.function = function
        self.environment = environment
        self.named_files: list[str] = []
        self.call_counts: Counter[object] = Counter()

    def compute_fingerprint(self) -> str:
        raise NotImplementedError

    def get_file_dependencies(self) -> FileDigests:
        """Return what all the environment's functions have read, since a cache can pass a file from one to another."""
        root = self.environment.mirror_root
        return {path.removeprefix(root): value for path, value in self.environment.call_reads.digests.items()}

    def __call__(self, *arguments: Any) -> Any:
        environment = self.environment
        metadata = getattr(arguments[0], "metadata", None) if arguments else None
        dataset = metadata.get("dataset") if isinstance(metadata, dict) else None
        self.call_counts[dataset] += 1
        with environment.activate():
            for path in self.named_files:
                environment.call_reads.add_path(path)
            known_sources = set(environment.sources)
            try:
                with environment.call_reads.record(self.call_counts[dataset] <= INSPECTED_CALL_COUNT):
                    return self.function(*arguments)
            finally:
                for path in environment.sources.keys() - known_sources:  # imported by a name that is computed
                    environment.call_reads.digests[path] = environment.get_source_digests()[path]

    def _add_imports(self, fingerprint: Fingerprint) -> bool:
        """Hash the sources that the function imports when it is called, and return whether there are any."""
        sources = self.environment.read_imported_sources(sorted(fingerprint.imported_names))
        fingerprint.add_values(*sorted((Path(path).name, source) for path, source in sources.items()))
        for path, source in sources.items():
            _add_string_constants(fingerprint, path, source)
        return bool(sources)


def _add_string_constants(fingerprint: Fingerprint, path: str, source: bytes) -> None:
    fingerprint.code_files.add(path)
    with suppress(SyntaxError, ValueError):
        constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
        fingerprint.strings.update(value for value in constants if isinstance(value, str))


class LoadedSource:
    """A file or module of `python`, run in an environment of its own."""

    def __init__(self, source: str, environment: Environment) -> None:
        self.source = source
        self.environment = environment
        self.functions: dict[str, SourceFunction] = {}
        with environment.activate(), environment.import_reads.record(inspect_arguments=True):
            self.module = self._run_file() if is_file(source) else import_module(source)
        self.imported_sources = dict(environment.sources)
        for name, module in environment.modules.items():
            if "." not in name:
                for location in vars(module).get("__path__", [module.__file__]):
                    environment.add_directory(str(Path(location).parent))

    def _run_file(self) -> ModuleType:
        path = self.environment.mirror_root + self.source
        self.environment.add_directory(str(Path(path).parent))
        name = Path(path).stem
        if not name.isidentifier() or name in SHARED_PACKAGES or name in sys.modules:
            name = FALLBACK_MODULE_NAME
        spec = spec_from_file_location(name, Path(path).with_suffix(".py"))
        assert spec is not None
        spec.origin = path
        self.environment.adopt_spec(spec)
        module = module_from_spec(spec)
        sys.modules[name] = module
        assert spec.loader is not None
        spec.loader.exec_module(module)
        return module

    def get_function(self, name: str) -> "SourceFunction":
        """Return the module's callable `name`. Get each one before any is called, which may fill a cache."""
        if name not in self.functions:
            self.functions[name] = SourceFunction(self, name)
        return self.functions[name]

    def get_user_prefix(self) -> str | None:
        """Return the path of the module or its package, whose code counts as the user's even if it is installed."""
        package_name = self.module.__name__.partition(".")[0]
        spec = None if is_file(self.source) or package_name == "higgsjet" else find_spec(package_name)
        if spec is not None and spec.submodule_search_locations:
            return next(iter(spec.submodule_search_locations)) + os.sep
        return self.module.__file__

    @cached_property
    def side_effects(self) -> list[object]:
        """The statements that may configure a library at import, each with the values that it names."""
        effects: list[object] = []
        for _, module in sorted(self.environment.modules.items()):
            for text, names in find_side_effects(self.imported_sources.get(module.__file__ or "", b"")):
                effects += [text, *(vars(module).get(name) for name in names)]
        return effects

    @cached_property
    def payload(self) -> "_Payload":
        """The files from which a worker runs the source again, and the picklable functions in case that fails."""
        functions = {}
        with self.environment.activate():
            for name, function in self.functions.items():
                with suppress(Exception):  # each library raises its own exception for an object that it can't pickle
                    if len(pickle_by_value(function.function)) <= MAX_BUNDLED_DATA_BYTES:
                        functions[name] = (function.function, function.named_files)
            pickled_functions = pickle_by_value(functions)
        named_files = [path for function in self.functions.values() for path in function.named_files]
        bundle = self.environment.build_bundle(named_files)
        expected_digests = {name: function.portable_digest for name, function in self.functions.items()}
        call_reads = self.environment.call_reads.digests
        return _Transfer(bundle, pickled_functions, call_reads, self.source, expected_digests).build_payload()


class SourceFunction(UserCallable):
    """A function of a `LoadedSource`. A worker runs the same source again, so its globals need not be picklable."""

    def __init__(self, loaded: LoadedSource, name: str) -> None:
        super().__init__(vars(loaded.module)[name], loaded.environment)
        self.loaded = loaded
        self.name = name
        with self.environment.activate():
            fingerprint = Fingerprint(loaded.get_user_prefix())
            fingerprint.add_values(self.function, *loaded.side_effects)
            has_imports = self._add_imports(fingerprint)
            portable_fingerprint = PortableFingerprint(loaded.get_user_prefix(), self.environment.mirror_root)
            portable_fingerprint.add_values(self.function)
        self.portable_digest = portable_fingerprint.get_digest()
        self.named_files = fingerprint.find_named_files()
        if has_imports or fingerprint.has_library_objects or fingerprint.opaque_objects:
            fingerprint.add_values(*sorted(map(str, self.environment.import_reads.digests.values())))
        if fingerprint.opaque_objects:
            fingerprint.add_values(*sorted(loaded.imported_sources.values()))
        self.fingerprint = fingerprint.get_digest()

    def compute_fingerprint(self) -> str:
        require_unmodified_constants(self.environment)
        return self.fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return TransferredFunction, (self.loaded.payload, self.name)


class RegisteredFunction(UserCallable):
    """A callable of a script or a notebook. Its globals are hashed and pickled as they are in memory."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, Environment())
        self.module_names: set[str] | None = None

    def compute_fingerprint(self) -> str:
        """Return the fingerprint, and clear the caches and the imports so that the next call reads its files again."""
        fingerprint = Fingerprint()
        fingerprint.add_values(self.function)
        for function in fingerprint.cached_functions:
            function.cache_clear()
        packages = {name.partition(".")[0] for name in fingerprint.module_names}
        self.module_names = {name for name in find_user_modules() if name.partition(".")[0] in packages}
        self.environment = Environment(shared_names=self.module_names)
        self.call_counts.clear()
        self._add_imports(fingerprint)
        require_unmodified_constants(self.environment)
        if fingerprint.opaque_objects:
            self._add_origin(fingerprint)
        self.named_files = fingerprint.find_named_files()
        return fingerprint.get_digest()

    @staticmethod
    def _add_origin(fingerprint: Fingerprint) -> None:
        """Hash what the opaque objects were made from: the scripts and the files that they name, or this process."""
        paths = sorted(filter(os.path.isfile, fingerprint.code_files))
        for path in paths:
            _add_string_constants(fingerprint, path, Path(path).read_bytes())
        fingerprint.add_values(*map(compute_path_digest, [*paths, *fingerprint.find_named_files()]))
        if not paths or fingerprint.code_files - {"<string>", *paths}:  # a notebook's cell is no file
            fingerprint.add_values(_PROCESS_TOKEN, *map(id, fingerprint.opaque_objects))

    def __call__(self, *arguments: Any) -> Any:
        if self.module_names is None:
            self.compute_fingerprint()
        return super().__call__(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.module_names is None:
            self.compute_fingerprint()
        functions = {"": (self.function, self.named_files)}
        try:
            pickled_functions = pickle_by_value(functions)
        except Exception:  # a module's global can't be pickled, so the worker imports that module
            self.environment.read_imported_sources(sorted(self.module_names or ()))
            try:
                pickled_functions = cloudpickle.dumps(functions)
            except Exception as error:  # Dask would wrap an error raised here in one of its own
                advice = "create that object inside a function under functools.cache"
                return _UntransferableFunction, (
                    f"it can't be sent to a worker ({format_error_line(error)}): {advice}",
                )
        bundle = self.environment.build_bundle(())
        transfer = _Transfer(bundle, pickled_functions, self.environment.call_reads.digests, "", {})
        return TransferredFunction, (transfer.build_payload(), "")


class _UntransferableFunction(NamedTuple):
    """A stand-in that raises, when it is called, the reason why a function could not be transferred."""

    reason: str

    def __call__(self, *arguments: Any) -> Any:
        raise UserError(self.reason)


class _Payload(NamedTuple):
    key: str
    content: bytes
    """A pickled `_Transfer`. `FileStager` rewrites no path inside bytes."""


class _Transfer(NamedTuple):
    """All that a worker needs to rebuild a user's functions."""

    bundle: Bundle
    pickled_functions: bytes
    call_reads: FileDigests
    """The files from which the pickled functions may have cached values."""
    source: str
    """The file or module to run, or empty for a function of a script."""
    expected_digests: dict[str, str]
    """The `portable_digest` of each function of the source, in the calling process."""

    def build_payload(self) -> _Payload:
        content = pickle.dumps(self)
        return _Payload(hashlib.sha256(content).hexdigest(), content)


class _RestoredFunctions:
    """The functions of a `_Transfer` on a worker."""

    def __init__(self, transfer: _Transfer) -> None:
        self.transfer = transfer
        self.environment = transfer.bundle.create_environment()
        self.functions: dict[str, UserCallable] = {}
        self.import_failure = f"{transfer.source} gives its globals other values than in the calling process"
        if not transfer.source:
            return
        try:
            loaded = LoadedSource(transfer.source, self.environment)
            for name, expected_digest in transfer.expected_digests.items():
                if loaded.get_function(name).portable_digest == expected_digest:
                    self.functions[name] = loaded.get_function(name)
        except (Exception, SystemExit) as error:
            self.import_failure = f"{transfer.source} fails with {type(error).__name__}: {format_error_line(error)}"

    def get_function(self, name: str) -> UserCallable:
        """Return the imported function if it equals the caller's, and otherwise the pickled one.

        They differ if the import depends on an environment variable, or on a file that the worker lacks.
        """
        if name not in self.functions:
            with self.environment.activate(), self.environment.call_reads.record(inspect_arguments=False):
                unpickled = pickle.loads(self.transfer.pickled_functions)
            if name not in unpickled:
                raise UserError(f"it can't be pickled, and on a worker {self.import_failure}")
            self.environment.call_reads.digests |= self.transfer.call_reads
            function, named_files = unpickled[name]
            self.functions[name] = UserCallable(function, self.environment)
            self.functions[name].named_files = list(filter(is_data_file, named_files))
        return self.functions[name]


_RESTORED: dict[str, _RestoredFunctions] = {}


def _restore_functions(payload: _Payload) -> _RestoredFunctions:
    """Return the functions of `payload`, from an earlier task of this process if none of their files has changed."""
    restored = _RESTORED.get(payload.key)
    if restored is None or not restored.environment.is_current():
        restored = _RestoredFunctions(pickle.loads(payload.content))
    _store_recent(_RESTORED, payload.key, restored)
    return restored


def _store_recent(entries: dict[str, Any], key: str, value: object) -> None:
    """Store `value`, and keep only the `MAX_CACHED_SOURCES` entries that were stored last."""
    entries.pop(key, None)
    entries[key] = value
    for oldest_key in list(entries)[:-MAX_CACHED_SOURCES]:
        entries.pop(oldest_key, None)


class TransferredFunction:
    """An unpickled `UserCallable`. It is restored at its first call: a worker shuts down if unpickling a task fails."""

    def __init__(self, payload: _Payload, name: str) -> None:
        self.payload = payload
        self.name = name
        self.restored: UserCallable | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self.restored is None:
            self.restored = _restore_functions(self.payload).get_function(self.name)
        return self.restored(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return TransferredFunction, (self.payload, self.name)


_LOADED: dict[str, LoadedSource] = {}


def load_source(source: str) -> LoadedSource:
    """Run a file or import a module, unless that has been done and none of its files has changed since."""
    source = str(Path(source).absolute()) if is_file(source) else source
    loaded = _LOADED.get(source)
    if loaded is None or not loaded.environment.is_current():
        loaded = LoadedSource(source, Environment())
    _store_recent(_LOADED, source, loaded)
    return loaded


def compute_fingerprint(function: object) -> str:
    """Return a hash of the code and the values that `function` can reach, which is the same in every process."""
    if not callable(function):
        return compute_digest(function)
    return (function if isinstance(function, UserCallable) else RegisteredFunction(function)).compute_fingerprint()


def get_file_dependencies(function: object) -> FileDigests:
    """Return the files that the calls of `function` in this process have depended on."""
    if isinstance(function, TransferredFunction):
        function = function.restored
    return function.get_file_dependencies() if isinstance(function, UserCallable) else {}
