"""Reduction of a process's filled variations to one up and one down histogram for each nuisance parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import hist
import numpy as np

from higgsjet.fits.core.envelopes import compute_envelope

NOMINAL = "nominal"
SIDES = ("up", "down")

ProcessKey = tuple[str, str]
"""An era and a process."""


@dataclass(frozen=True)
class Systematics:
    """The nuisance parameters of an analysis."""

    roles: Mapping[str, str]
    """The role of each process."""
    shapes: tuple[str, ...]
    """The systematics whose variations are filled as NAME_up and NAME_down."""
    envelopes: Mapping[str, str]
    """The rule of each systematic whose variations are filled as NAME_0, NAME_1 and so on."""
    rates: Mapping[str, Mapping[ProcessKey, tuple[float, float]]]
    """The factors up and down of each parameter that only scales processes."""
    samples: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each variation of `shapes` that other samples fill, the sample that replaces each nominal one."""
    mirrored: frozenset[str] = frozenset()
    """The `shapes` whose down variation is the mirror image of their up variation."""
    parameter_names: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The parameter of a shape or envelope in each era, unless all eras share one that has the systematic's name."""

    def list_parameters(self, name: str) -> list[str]:
        """Return the parameters of the shape or envelope `name`."""
        return list(dict.fromkeys(self.parameter_names[name].values())) if name in self.parameter_names else [name]

    def get_parameter(self, name: str, era: str) -> str | None:
        """Return the parameter of the shape or envelope `name` in `era`, or None if it does not apply there."""
        return self.parameter_names[name].get(era) if name in self.parameter_names else name

    def rename_variation(self, variation: str, era: str) -> str:
        """Return the filled `variation`, NAME_up, NAME_down or NAME_INDEX, with the parameter of `era` as NAME."""
        name, separator, suffix = variation.rpartition("_")
        return (self.get_parameter(name, era) or name) + separator + suffix

    def count_parameters(self) -> int:
        return len(self.rates) + sum(len(self.list_parameters(name)) for name in (*self.shapes, *self.envelopes))

    def combine_variations(self, key: ProcessKey, histogram: hist.Hist, include_rates: bool = True) -> hist.Hist:
        """Return `histogram` with NAME_up and NAME_down of every parameter, whether or not it changes this process.

        Its first two axes are `region` and `variation`. A histogram of data is returned unchanged.
        """
        era, process = key
        if self.roles[process] == "data":
            return histogram
        region_axis, variation_axis, *other_axes = histogram.axes
        views: dict[str, Any] = dict(zip(variation_axis, np.moveaxis(histogram.view(flow=True), 1, 0), strict=True))
        nominal = views[NOMINAL]
        filled_sides = {name: [views.get(f"{name}_{side}", nominal) for side in SIDES] for name in self.shapes}
        filled_sides |= {name: _build_envelope_sides(name, rule, views) for name, rule in self.envelopes.items()}
        sides = {}
        for name, (up, down) in filled_sides.items():
            pair = [up, _mirror_variation(nominal, up) if name in self.mirrored else down]
            for parameter in self.list_parameters(name):
                sides[parameter] = pair if parameter == self.get_parameter(name, era) else [nominal, nominal]
        if include_rates:
            for name, factors in self.rates.items():
                sides[name] = [nominal * factor for factor in factors.get(key, (1, 1))]
        names = [NOMINAL, *(f"{name}_{side}" for name in sides for side in SIDES)]
        varied_views = [view for pair in sides.values() for view in pair]
        variation_axis = hist.axis.StrCategory(names, name="variation", overflow=False)
        result = hist.Hist(region_axis, variation_axis, *other_axes, storage=hist.storage.Weight())
        result.view(flow=True)[...] = np.stack([nominal, *varied_views], axis=1)
        return result


def _mirror_variation(nominal: Any, varied: Any) -> Any:
    """Return the bins with the opposite change from `nominal`, and its variances. No bin becomes negative by that."""
    mirrored = nominal.copy()
    mirrored["value"] = np.maximum(2 * nominal["value"] - varied["value"], np.minimum(nominal["value"], 0))
    return mirrored


def _build_envelope_sides(name: str, rule: str, views: Mapping[str, Any]) -> list[Any]:
    """Return the bins of the envelope `name` up and down, with the nominal variances."""
    prefix = f"{name}_"
    variations = [
        view["value"] for key, view in views.items() if key.startswith(prefix) and key.removeprefix(prefix).isdigit()
    ]
    sides = [views[NOMINAL].copy() for _ in SIDES]
    for side, values in zip(sides, compute_envelope(views[NOMINAL]["value"], variations, rule), strict=True):
        side["value"] = values
    return sides
