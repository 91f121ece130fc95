"""The objects, candidates, columns and lookups that expressions can name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PositiveFloat, StringConstraints, model_validator

from higgsjet.fingerprint import compute_digest
from higgsjet.processors.corrections.lookups import CorrectionReference
from higgsjet.settings import Expression, Settings

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,99}$")]
"""A name that an expression can use."""


class ObjectConfig(Settings):
    """A selected and sorted subset of a collection."""

    model_config = ConfigDict(serialize_by_alias=True)

    source: Expression = Field(alias="from")
    """A collection of the file, such as Muon, or an expression of other objects, such as jets[:4]."""
    cut: Expression | None = None
    """The condition on each object, in which a bare name is one of its fields; null keeps all."""
    sort_by: Expression | None = None
    """The value by which the objects are sorted, highest first. null is pt, or the order of other `objects`."""
    clean: dict[Expression, PositiveFloat] = {}
    """Drops each object within this ΔR of one of those objects or candidates, as in {muons: 0.4}."""
    columns: dict[Identifier, Expression] = {}
    """Further fields of each object, such as {tau21: tau2 / tau1}."""

    @model_validator(mode="before")
    @classmethod
    def _join_cuts(cls, data: Any) -> Any:
        """Accept a list of conditions under `cut`, as a region has under `cuts`."""
        if isinstance(data, dict) and isinstance(data.get("cut"), list | tuple):
            return data | {"cut": " and ".join(f"({condition})" for condition in data["cut"]) or None}
        return data


@dataclass(frozen=True)
class Definitions:
    """All names that one sample's expressions can use, other than the branches of its files."""

    objects: Mapping[str, ObjectConfig] = field(default_factory=dict)
    candidates: Mapping[str, str] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    lookups: Mapping[str, CorrectionReference] = field(default_factory=dict)
    external_columns: tuple[str, ...] = ()
    """The columns that the event table provides: stored ones, users' functions, scores and derived ones."""
    builtin_names: tuple[str, ...] = ()
    """The entries that the package defines. An error is attributed to the expression that uses one."""

    @cached_property
    def digest(self) -> str:
        """A hash of all fields."""
        entries = self.objects, self.candidates, self.columns, self.lookups
        return compute_digest(*map(dict, entries), self.external_columns)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset((*self.objects, *self.candidates, *self.columns, *self.external_columns))
