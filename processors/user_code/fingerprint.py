"""Hashing a user's callable with all the code and values that it can reach, but no address or line number."""

import copyreg
import dis
import hashlib
import io
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from higgsjet.processors.user_code.dependencies import MAX_PATH_LENGTH, compute_path_digest, is_data_file, is_user_file
from higgsjet.processors.user_code.environment import is_user_module

SCALAR_TYPES = (type(None), bool, int, float, complex, str, range, type(...), type(NotImplemented))
STATELESS_TYPES = (
    GetSetDescriptorType,
    MemberDescriptorType,
    WeakKeyDictionary,
    io.TextIOWrapper,
    type(threading.Lock()),
    type(threading.RLock()),
)
"""Their instances hold nothing that decides a result. A weak dictionary is a cache, as in `singledispatch`."""
IGNORED_ATTRIBUTES = re.compile(
    r"__(builtins|cached|doc|file|firstlineno|loader|path|signature|slotnames|spec|warningregistry)__"
    r"|_abc_impl|__pydantic_(?!fields__).*"
)
DYNAMIC_LOOKUPS = frozenset(["globals", "eval", "exec", "modules", "__globals__", "f_globals"])
DYNAMIC_IMPORTS = frozenset(["import_module", "__import__"])
HEAP_TYPE_FLAG = 1 << 9
"""CPython's `Py_TPFLAGS_HEAPTYPE`, which every class that is created at run time has."""


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)


class Fingerprint:
    """A running hash of values, and a list of what they depend on outside themselves.

    Args:
        user_prefix: A path under which code is hashed like the user's even though it is installed.
    """

    def __init__(self, user_prefix: str | None = None) -> None:
        self.user_prefix = user_prefix
        self.imported_names: set[str] = set()
        """The modules that functions import when they are called."""
        self.module_names: set[str] = set()
        """The user's modules from which code was reached."""
        self.code_files: set[str] = set()
        self.strings: set[str] = set()
        self.cached_functions: list[Any] = []
        self.has_library_objects = False
        """Whether an object was reached that may hold more of a file than its pickled state shows."""
        self.opaque_objects: list[object] = []
        """The objects whose state could not be read."""
        self._hash = hashlib.sha256()
        self._visited: dict[int, tuple[int, object]] = {}

    def get_digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def find_named_files(self) -> list[str]:
        """Return the files that a reached string names, from the working directory or that of a reached source."""
        directories = {Path(), *(Path(path).parent for path in self.code_files)}
        names = [name for name in self.strings if "." in name or "/" in name]
        return sorted(filter(is_data_file, {str(directory / name) for directory in directories for name in names}))

    def add_values(self, *values: object) -> None:
        self._write(f"{len(values)} values")
        for value in values:
            self._add_value(value)

    def _write(self, content: str | bytes) -> None:
        encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        self._hash.update(len(encoded).to_bytes(8))
        self._hash.update(encoded)

    def _format_scalar(self, value: object) -> str:
        return repr(value)

    def _is_user_code(self, path: str | None) -> bool:
        return is_user_file(path) or bool(path and self.user_prefix and path.startswith(self.user_prefix))

    def _add_value(self, value: Any) -> None:
        kind = type(value)
        self._write(kind.__name__)
        if kind in SCALAR_TYPES or isinstance(value, PurePath):
            self._write(self._format_scalar(value))
            if isinstance(value, str | PurePath) and len(str(value)) < MAX_PATH_LENGTH:
                self.strings.add(str(value))
        elif kind in (bytes, bytearray):
            self._write(value)
        elif kind is tuple:
            self.add_values(*value)
        elif kind in (set, frozenset):
            self.add_values(*sorted(value, key=lambda item: re.sub("0x[0-9a-f]+", "", repr(item))))
        elif isinstance(value, np.dtype):
            self._write(repr(value))
        elif (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            self.add_values(value.dtype, value.shape, value.tobytes())
        elif id(value) in self._visited:
            self._write(f"reference {self._visited[id(value)][0]}")
        elif not isinstance(value, STATELESS_TYPES):
            self._visited[id(value)] = (len(self._visited), value)  # holding the value keeps its id unique
            try:
                self._add_object(value)
            except Exception:  # each library raises its own exception for an object that it can't pickle
                self.opaque_objects.append(value)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self.add_values(*value)
        elif kind in (dict, MappingProxyType):
            self.add_values(*value.items())
        elif kind is CodeType:
            self.add_values(value.co_code, value.co_consts, value.co_exceptiontable, value.co_flags)
            self._write(repr((value.co_names, value.co_varnames, value.co_argcount, value.co_kwonlyargcount)))
        elif kind is FunctionType:
            self._add_function(value)
        elif kind is MethodType:
            self.add_values(value.__func__, value.__self__)
        elif kind is partial:
            self.add_values(value.func, value.args, value.keywords)
        elif isinstance(value, property):
            self.add_values(value.fget, value.fset)
        elif isinstance(value, cached_property):
            self.add_values(value.func)
        elif isinstance(value, staticmethod | classmethod):
            self.add_values(value.__func__)
        elif isinstance(value, ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, Enum):
            self.add_values(kind, vars(value))
        else:
            self._add_instance(value)

    def _add_namespace(self, namespace: Mapping[str, object]) -> None:
        for name in sorted(namespace):
            if not IGNORED_ATTRIBUTES.fullmatch(name):
                self._write(name)
                self._add_value(namespace[name])

    def _add_library_name(self, module_name: str, name: str) -> None:
        """Hash a name in an installed library with that library's version."""
        package = sys.modules.get(module_name.partition(".")[0])
        self._write(f"{module_name}:{name} {getattr(package, '__dict__', {}).get('__version__')}")

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        is_user_code = self._is_user_code(code.co_filename)
        if not is_user_code:
            self._add_library_name(str(function.__module__), code.co_qualname)
            if "<locals>" not in code.co_qualname:  # a decorator's wrapper holds the user's function in its closure
                return
        for cell in function.__closure__ or ():
            try:
                content = cell.cell_contents
            except ValueError:  # the variable is not assigned yet
                content = None
            self._add_value(content)
        self.add_values(function.__defaults__, function.__kwdefaults__)
        if not is_user_code:
            return
        self.code_files.add(code.co_filename)
        self.module_names.add(str(function.__globals__.get("__name__")))
        self.add_values(code, function.__name__, vars(function))
        self._add_referenced_names(list(_iterate_code(code)), function.__globals__)

    def _add_referenced_names(self, codes: Iterable[CodeType], namespace: Mapping[str, Any]) -> None:
        global_names = set[str]()
        for code in codes:
            instructions = list(dis.get_instructions(code))
            loaded_names = {entry.argval for entry in instructions if entry.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
            global_names |= loaded_names
            if DYNAMIC_LOOKUPS.intersection(code.co_names) - ({"eval"} - loaded_names):  # a method `eval` is harmless
                global_names.update(namespace)
            imported_names = {entry.argval for entry in instructions if entry.opname == "IMPORT_NAME"}
            if imported_names and namespace.get("__package__"):  # the import may be relative
                imported_names.add(namespace["__package__"])
            if DYNAMIC_IMPORTS.intersection(code.co_names):
                imported_names.update(constant for constant in code.co_consts if isinstance(constant, str))
                self.opaque_objects.append(code)
            self.imported_names |= imported_names
        self._add_namespace({name: namespace[name] for name in global_names if name in namespace})
        if "__file__" in global_names:
            self.add_values(namespace.get("__file__"))

    def _add_module(self, module: ModuleType) -> None:
        path = vars(module).get("__file__")
        if is_user_module(module) or (self.user_prefix and str(path).startswith(self.user_prefix)):
            self.module_names.add(module.__name__)
            self._add_namespace(vars(module))
            return
        self._add_library_name(module.__name__, "")
        if is_user_file(path) and not str(path).endswith(".py"):  # the user's own extension module
            self.add_values(compute_path_digest(str(path)))

    def _is_user_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        is_heap_type = bool(kind.__flags__ & HEAP_TYPE_FLAG)
        if module is None or kind.__module__ in ("__main__", "__mp_main__"):
            return is_heap_type
        if kind.__module__ in ("builtins", "types", "abc"):  # where classes made by `exec` or a factory claim to be
            return is_heap_type and getattr(module, kind.__name__, None) is not kind
        return self._is_user_code(vars(module).get("__file__"))

    def _add_class(self, kind: type) -> None:
        if self._is_user_class(kind):
            self.module_names.add(kind.__module__)
            self.add_values(kind.__qualname__, kind.__bases__, type(kind))
            self._add_namespace(vars(kind))
        else:
            self._add_library_name(kind.__module__, kind.__qualname__)
            self.add_values(*filter(self._is_user_class, kind.__bases__))  # as under numba's `jitclass`

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        attributes = getattr(value, "__dict__", {})
        self.add_values(kind)
        if kind.__module__.startswith("numba.") and "__wrapped__" in attributes:
            self._add_numba_function(value)
        elif kind.__module__ == "functools" and "__wrapped__" in attributes:
            self.cached_functions.append(value)
            self.add_values(attributes["__wrapped__"])
        elif any(base.__module__.startswith("keras.") and base.__name__ == "Layer" for base in kind.__mro__):
            # Its pickle is an archive with the time of writing.
            self.add_values(re.sub(r"'shared_object_id': \d+", "", repr(value.get_config())), value.get_weights())
        else:
            is_plain = self._is_user_class(kind) or kind.__module__.partition(".")[0] in sys.stdlib_module_names
            self.has_library_objects |= not is_plain and not isinstance(value, np.ufunc)
            self._add_pickled_state(value)

    def _add_numba_function(self, function: Any) -> None:
        """Hash the Python function and its options, but not the signatures that calls have compiled so far."""
        from numba.core.caching import NullCache

        dispatcher = getattr(function, "_dispatcher", function)  # `vectorize` wraps one
        is_frozen = getattr(function, "_frozen", False) or not getattr(function, "_can_compile", True)
        signatures = list(getattr(dispatcher, "overloads", ())) if is_frozen else []
        options = [getattr(dispatcher, name, None) for name in ("targetoptions", "locals", "signature")]
        self.add_values(function.__wrapped__, repr(signatures), options[0], repr(options[1:]))
        if hasattr(dispatcher, "_cache"):
            # `cache=True` would load machine code with the old values of other modules and of data files.
            dispatcher._cache = NullCache()

    def _add_pickled_state(self, value: Any) -> None:
        reducer: Any = copyreg.dispatch_table.get(type(value))
        try:
            state = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self.add_values(getattr(value, "__dict__", None))
            raise
        if isinstance(state, str):  # the name of a global, which may be a wrapper around the user's function
            self.add_values(state, getattr(value, "__wrapped__", None))
            return
        self.add_values(*state[:3], *(tuple(items or ()) for items in state[3:5]))
        if self._is_user_class(type(value)):  # whose `__getstate__` may leave something out
            self.add_values(*getattr(value, "__dict__", {}).items())


class PortableFingerprint(Fingerprint):
    """A hash without what may differ between machines: library objects, versions and the `mirror_root` in paths."""

    def __init__(self, user_prefix: str | None, mirror_root: str) -> None:
        super().__init__(user_prefix)
        self.mirror_root = mirror_root

    def _format_scalar(self, value: object) -> str:
        return repr(value).replace(self.mirror_root, "")

    def _add_library_name(self, module_name: str, name: str) -> None:
        self._write(name)

    def _add_pickled_state(self, value: Any) -> None:
        if self._is_user_class(type(value)) or type(value).__module__ in ("collections", "types"):
            super()._add_pickled_state(value)
