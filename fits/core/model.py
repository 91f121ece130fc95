"""A binned statistical model as plain records, and its conversion to a pyhf workspace.

Every fit builds its model from these records. In a channel, a process expects

    (yields + Σ shape variations) × Π rate variations × Π free factors

events, and the processes are summed. A rate and a shape of the same name are one nuisance parameter.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote

import numpy as np

Workspace = dict[str, Any]
MAX_STRENGTH = 1e4
MAX_CACHED_LABELS = 2**14
MU = "mu"
"""The parameter that scales all signals."""
CANDLE = "mu_z"
"""The parameter that scales the process `search.candle`."""
SYSTEMATIC = "systematic"
"""The prefix of the nuisance parameters that the user declares."""
PROCESS = "process"
"""The prefix of a simulated process's name in a workspace."""
FREE_RATE = "free rate of"
"""The prefix of the unconstrained factor on a process of `search.free` or `template_fit.free`."""
STATISTICS_PREFIX = "statistics"
"""The prefix of the names of the parameters for the simulation's statistical uncertainty."""


@lru_cache(maxsize=MAX_CACHED_LABELS, typed=True)
def format_label(kind: str, *names: object) -> str:
    """Return a name for a workspace that consists of the fixed text `kind` and of user-defined `names`.

    Spaces in `names` are escaped, so different arguments always give different results.

    >>> format_label("rate of", "z"), format_label("QCD", "high pT", 2018)
    ('rate of z', 'QCD high%20pT 2018')
    """
    return " ".join([kind, *(quote(str(name), safe="+,") for name in names)])


@dataclass(frozen=True)
class Process:
    """The contribution of one process to one channel."""

    name: str
    yields: np.ndarray
    factors: Sequence[str] = ()
    """The free parameters that scale all bins."""
    bin_factors: Sequence[str] = ()
    """The free parameters with a value for each bin."""
    rates: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The factors at +1σ and −1σ, by nuisance parameter."""
    shapes: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """The yields at +1σ and −1σ, by nuisance parameter."""
    errors: np.ndarray | None = None
    """The simulation's statistical uncertainties. Processes with the same `factors` share a parameter in each bin."""


@dataclass(frozen=True)
class Channel:
    """A histogram of observed events, and the processes that contribute to it."""

    name: str
    processes: Sequence[Process]
    observed: np.ndarray
    shares_statistics: bool = False
    """Whether all processes share each bin's statistical parameter, whatever their `factors`."""


@dataclass(frozen=True)
class Parameter:
    """The starting value and the bounds of a parameter. One with a value for each bin has the same bounds for all."""

    start: float | np.ndarray
    bounds: tuple[float, float]
    fixed: bool = False


@dataclass(frozen=True)
class Model:
    """Channels that are fitted simultaneously. Parameters that `parameters` does not name have pyhf's defaults."""

    channels: Sequence[Channel]
    poi: str
    """The name of the parameter of interest."""
    parameters: Mapping[str, Parameter] = field(default_factory=dict)

    @property
    def processes(self) -> list[Process]:
        """The processes of all channels."""
        return [process for channel in self.channels for process in channel.processes]

    def replace_start_values(self, values: Mapping[str, np.ndarray]) -> Self:
        """Return a copy in which each of the `parameters` that `values` names starts at that value."""
        parameters = {
            name: replace(parameter, start=values.get(name, parameter.start))
            for name, parameter in self.parameters.items()
        }
        return replace(self, parameters=parameters)

    def build_workspace(self, convert_array: Callable[[np.ndarray], Any] = np.ndarray.tolist) -> Workspace:
        """Return the model as a workspace that pyhf and cabinetry can open.

        `convert_array` is applied to the samples' arrays. `Likelihood` reads those of `np.asarray` much faster.
        """
        channels = [
            {
                "name": channel.name,
                "samples": [_build_sample(process, channel, convert_array) for process in channel.processes],
            }
            for channel in self.channels
        ]
        measurement = {"name": "higgsjet", "config": {"poi": self.poi, "parameters": self._build_parameter_settings()}}
        return {
            "version": "1.0.0",
            "channels": channels,
            "observations": [{"name": channel.name, "data": channel.observed.tolist()} for channel in self.channels],
            "measurements": [measurement],
        }

    def _build_parameter_settings(self) -> list[dict[str, Any]]:
        """Return the workspace's entry for each of the `parameters` that a process uses."""
        processes = self.processes
        sizes = {name: 1 for process in processes for name in (*process.factors, *process.rates, *process.shapes)}
        sizes |= {name: len(process.yields) for process in processes for name in process.bin_factors}
        return [
            {
                "name": name,
                "inits": np.full(sizes[name], parameter.start, float).tolist(),
                "bounds": [list(parameter.bounds)] * sizes[name],
                "fixed": parameter.fixed,
            }
            for name, parameter in self.parameters.items()
            if name in sizes
        ]


def list_nuisance_parameters(processes: Sequence[Process]) -> list[str]:
    """Return the sorted names of the rate and shape variations of `processes`."""
    return sorted({name for process in processes for name in (*process.rates, *process.shapes)})


def _build_sample(process: Process, channel: Channel, convert_array: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    """Return the workspace's sample for `process` in `channel`."""
    modifiers: list[dict[str, Any]] = []

    def add_modifier(name: str, kind: str, data: Any = None) -> None:
        modifiers.append({"name": name, "type": kind, "data": data})

    for name in process.factors:
        add_modifier(name, "normfactor")
    for name in process.bin_factors:
        add_modifier(name, "shapefactor")
    for name, (up_factor, down_factor) in process.rates.items():
        add_modifier(name, "normsys", {"hi": float(up_factor), "lo": float(down_factor)})
    for name, (up_yields, down_yields) in process.shapes.items():
        add_modifier(name, "histosys", {"hi_data": convert_array(up_yields), "lo_data": convert_array(down_yields)})
    if process.errors is not None:
        group = () if channel.shares_statistics else process.factors
        add_modifier(" ".join([STATISTICS_PREFIX, channel.name, *group]), "staterror", process.errors.tolist())
    return {"name": process.name, "data": convert_array(process.yields), "modifiers": modifiers}
