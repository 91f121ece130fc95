"""The colours of all figures. They are written out, so that a run without figures need not import matplotlib."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle

from higgsjet.reserved_names import BASELINE

COLOURS = ("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6", "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd")
"""Petroff's sequence (arXiv:2107.02270), whose colours stay distinct with any kind of colour blindness."""
SIGNAL_COLOUR = COLOURS[2]
SIGNAL_COLOURS = (SIGNAL_COLOUR, "#006400", "#000080", "#c71585")
BACKGROUND_COLOURS = (*COLOURS[:2], COLOURS[4], COLOURS[3], *COLOURS[5:])
EXTRA_COLOURS = (
    *("#393b79", "#637939", "#8c6d31", "#843c39", "#7b4173", "#3182bd", "#e6550d", "#31a354", "#756bb1", "#636363"),
    *("#6b6ecf", "#b5cf6b", "#e7ba52", "#d6616b", "#ce6dbd", "#9ecae1", "#fdae6b", "#a1d99b", "#bcbddc", "#bdbdbd"),
    *("#5254a3", "#8ca252", "#bd9e39", "#ad494a", "#a55194", "#6baed6", "#fd8d3c", "#74c476", "#9e9ac8", "#969696"),
    *("#9c9ede", "#cedb9c", "#e7cb94", "#e7969c", "#de9ed6", "#c6dbef", "#fdd0a2", "#c7e9c0", "#dadaeb", "#d9d9d9"),
)
"""Matplotlib's tab20b and tab20c, for when a palette is exhausted. Each line has every hue in one of four shades."""


def _convert_to_hex(colour: str) -> str:
    if re.fullmatch("#[0-9a-f]{6}", colour):
        return colour
    from matplotlib.colors import to_hex

    return to_hex(colour)


def _assign_colours(fixed_colours: Mapping[str, str], names: Iterable[str], palette: Sequence[str]) -> dict[str, str]:
    """Return `fixed_colours` in hexadecimal, and an unused colour for each other name while there are any."""
    colours = {name: _convert_to_hex(colour) for name, colour in fixed_colours.items()}
    unused_colours = [colour for colour in dict.fromkeys((*palette, *EXTRA_COLOURS)) if colour not in colours.values()]
    remaining_names = [name for name in names if name not in colours]
    return colours | dict(zip(remaining_names, cycle(unused_colours or palette)))


def assign_tagger_colours(names: Iterable[str], fixed_colours: Mapping[str, str] = {}) -> dict[str, str]:
    """Return a colour for the baseline and for each tagger: that of `fixed_colours`, or else an unused one."""
    return _assign_colours({BASELINE: "#000000", **fixed_colours}, names, COLOURS)


def assign_process_colours(
    roles: Mapping[str, str], sizes: Mapping[str, float], fixed_colours: Mapping[str, str]
) -> dict[str, str]:
    """Return a colour for each simulated process: that of `fixed_colours`, or else an unused one.

    The signals are assigned theirs first, and then the backgrounds, from the largest.
    """
    signals = [name for name, role in roles.items() if role == "signal"]
    colours = _assign_colours(fixed_colours, signals, SIGNAL_COLOURS)
    simulated_processes = [name for name, role in roles.items() if role != "data"]
    simulated_processes.sort(key=lambda name: -sizes.get(name, 0))
    return _assign_colours(colours, simulated_processes, BACKGROUND_COLOURS)
