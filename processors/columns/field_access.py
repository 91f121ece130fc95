"""NanoEvents behaviors in which a field takes precedence over a vector attribute of the same name.

With coffea's behaviors, `jet.tau2` is the squared mass and `jet.rho` is the pT, whatever branches the file has.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import awkward as ak
import numpy as np
from coffea.nanoevents import PFNanoAODSchema
from coffea.nanoevents.methods.base import Systematic
from vector import Vector

COORDINATE_ALIASES = frozenset(
    {"rho", "x", "px", "y", "py", "z", "pz", "theta", "t", "tau", "E", "e", "energy", "M", "m"}
)
"""Fields that the vector library would take for coordinates, and that are redundant beside pt, eta, phi and mass."""
COLLIDER_COORDINATES = frozenset({"pt", "eta", "phi", "mass"})


class _FieldFirst:
    """Marks the subclasses that `_build_subclass` creates."""

    _vector_class: type

    def __awkward_validation__(self) -> None:
        _convert_to_vector(self).__awkward_validation__()


def _convert_to_vector(value: Any) -> Any:
    """Return `value` as an instance of coffea's class, whose methods rely on the vector meaning of each attribute."""
    if not isinstance(value, _FieldFirst):
        return value
    vector: Any = object.__new__(value._vector_class)
    vector.__dict__.update(value.__dict__)
    fields = vector.fields
    if COLLIDER_COORDINATES.issubset(fields) and not COORDINATE_ALIASES.isdisjoint(fields):
        record_name = vector.layout.purelist_parameter("__record__")
        coordinates = vector.layout[[name for name in fields if name not in COORDINATE_ALIASES]]
        return _convert_to_vector(ak.with_name(coordinates, record_name, behavior=vector.behavior, attrs=vector.attrs))
    return vector


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: function(*map(_convert_to_vector, arguments), **options)


class _Attribute:
    """A descriptor that gives the field `name` if the array has one, and the attribute of coffea's class otherwise."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, array: Any, owner: type[_FieldFirst]) -> Any:
        if array is None:
            return getattr(owner._vector_class, self.name)
        fields = array.fields
        if self.name in fields:
            return array[self.name]
        # On a large jet these two names always mean substructure.
        if self.name == "rho" and "msoftdrop" in fields:
            with np.errstate(divide="ignore", invalid="ignore"):
                return 2 * np.log(array["msoftdrop"] / array["pt"])
        if self.name == "tau2" and "msoftdrop" in fields:
            raise AttributeError("no field named 'tau2'")
        return getattr(_convert_to_vector(array), self.name)


def _build_subclass(vector_class: type) -> type:
    reserved = {*dir(ak.Array), *dir(ak.Record), *dir(Systematic)}
    attributes = {name: _Attribute(name) for name in dir(vector_class) if name not in reserved and name[0] != "_"}
    return type(vector_class.__name__, (_FieldFirst, vector_class), attributes | {"_vector_class": vector_class})


@cache
def build_behavior() -> Mapping[Any, Any]:
    """Return the behavior of `PFNanoAODSchema`, with fields taking precedence in all its vector classes."""
    build_subclass: Callable[[type], type] = cache(_build_subclass)
    behavior = dict(PFNanoAODSchema.behavior())
    for key, value in behavior.items():
        if isinstance(value, type) and issubclass(value, Vector) and hasattr(value, "__awkward_validation__"):
            behavior[key] = build_subclass(value)
        elif isinstance(key, tuple) and callable(key[0]):
            behavior[key] = _wrap_function(value)
    return behavior
