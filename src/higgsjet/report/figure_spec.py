"""The description of a figure: its requirements, which the catalogue holds, and its caption."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


@dataclass(frozen=True)
class FigureSpec:
    """The function that draws a figure, and what a config needs for that figure to be drawn."""

    function_name: str
    """`module:function` within `higgsjet.report`. The function takes a `StoredRun` and returns a figure."""
    taggers: tuple[str, ...] = ()
    """The names of the taggers that it needs."""
    any_tagger: bool = False
    """Whether it needs at least one tagger."""
    network: bool = False
    """Whether it needs a tagger that is a trained network."""
    sections: tuple[str, ...] = ()
    """The config sections that it needs, or keys in them, such as `search.strengths`."""
    fit: str | None = None
    """The key of `Results.fits` that it shows. It is left out of a run whose results lack that key."""
    normalised: bool = False
    """Whether it needs cross-sections."""
    particles: bool = False
    """Whether it needs input files that hold particles."""
    selection: str | None = None
    """The only kind of selection that it is drawn for, or None for all kinds."""
    search_method: str | None = None
    """The only `search.method` that it is drawn for, or None for all methods."""
    by_region: bool = False
    """Whether the function instead returns one drawing function for each of several (region, name) keys."""

    def load_function(self) -> Callable[..., Any]:
        """Import and return the function that `function_name` names."""
        return resolve_name(f"higgsjet.report.{self.function_name}")


class Caption(NamedTuple):
    """The heading above a figure in `report.html`, and the text below it."""

    title: str
    text: str


def add_caption(title: str, text: str) -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that gives a figure's function its `Caption`."""

    def attach_caption(function: FunctionT) -> FunctionT:
        vars(function)["caption"] = Caption(title, text)
        return function

    return attach_caption


def get_caption(function: Callable[..., Any], default_title: str) -> Caption:
    """Return the caption from `add_caption`, or one with `default_title` and no text."""
    return getattr(function, "caption", Caption(default_title, ""))
