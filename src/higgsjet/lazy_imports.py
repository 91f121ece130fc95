"""Libraries that are slow to import, each of which is imported at the first use of one of its attributes.

A module that `higgsjet.config` imports takes them from here, so that a config is validated without any of them. Such a
module needs `from __future__ import annotations`, because an annotation that is evaluated counts as a use.
"""

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["ak", "fastjet", "hist", "numba", "pa", "pc", "pq", "pythia8", "scipy"]


class LazyModule(ModuleType):
    """A proxy for the module of the same name."""

    @cached_property
    def _module(self) -> ModuleType:
        return import_module(self.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class LazyKernel:
    """A proxy for numba's dispatcher of `function`. Other kernels can call it, since numba types it by attribute."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self._function = function
        self._options = options

    @cached_property
    def _dispatcher(self) -> Any:
        return import_module("numba").njit(**self._options)(self._function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._dispatcher(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)

    def __reduce__(self) -> str:
        return self._function.__qualname__  # pickled by reference, as a function is


class LazyNumba(LazyModule):
    """A proxy for numba in which `njit(**options)` does not count as a use."""

    def njit(self, **options: Any) -> Callable[[Callable[..., Any]], LazyKernel]:
        return partial(LazyKernel, **options)


if TYPE_CHECKING:
    import awkward as ak
    import fastjet
    import hist
    import numba
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    import pythia8mc as pythia8
    import scipy
else:
    ak = LazyModule("awkward")
    fastjet = LazyModule("fastjet")
    hist = LazyModule("hist")
    numba = LazyNumba("numba")
    pa = LazyModule("pyarrow")
    pc = LazyModule("pyarrow.compute")
    pq = LazyModule("pyarrow.parquet")
    pythia8 = LazyModule("pythia8mc")
    scipy = LazyModule("scipy")
