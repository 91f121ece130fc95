"""What the commands do, as functions. Each is imported on first use, so that `jets` doesn't wait for Pythia or pyhf."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from higgsjet.commands.compare import compare
    from higgsjet.commands.convert import convert
    from higgsjet.commands.cutflow import cutflow
    from higgsjet.commands.events import events
    from higgsjet.commands.export import export
    from higgsjet.commands.hepdata import hepdata
    from higgsjet.commands.inspect import inspect
    from higgsjet.commands.jets import jets
    from higgsjet.commands.score import score
    from higgsjet.commands.simulate import simulate
    from higgsjet.pipeline.coffea_processor import processor
    from higgsjet.pipeline.driver import STAGES, run
    from higgsjet.pipeline.reading import figure, read_results, read_yields

__all__ = [
    "STAGES",
    "compare",
    "convert",
    "cutflow",
    "events",
    "export",
    "figure",
    "hepdata",
    "inspect",
    "jets",
    "processor",
    "read_results",
    "read_yields",
    "run",
    "score",
    "simulate",
]

_MODULES = {
    "processor": "pipeline.coffea_processor",
    **dict.fromkeys(("STAGES", "run"), "pipeline.driver"),
    **dict.fromkeys(("figure", "read_results", "read_yields"), "pipeline.reading"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("higgsjet." + _MODULES.get(name, f"commands.{name}")), name)


def __dir__() -> list[str]:
    return __all__
