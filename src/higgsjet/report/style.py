"""The fonts and sizes of all figures."""

from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
import mplhep

UNCERTAINTY_HATCHING: dict[str, Any] = {"hatch": "////", "color": "dimgrey", "lw": 0, "fill": False}
RC_OVERRIDES = {
    "mathtext.default": "regular",
    "font.size": 12,
    "font.weight": "normal",
    "axes.labelsize": 13,
    "axes.titlesize": 12,
    "axes.linewidth": 1,
    "legend.fontsize": 11,
    "lines.linewidth": 1.5,
    "lines.markersize": 6,
    "xtick.labelsize": 11,
    "ytick.labelsize": 11,
    "xtick.major.pad": 8,
    "xtick.major.size": 7,
    "ytick.major.size": 7,
    "xtick.minor.size": 3.5,
    "ytick.minor.size": 3.5,
    "savefig.dpi": 110,
    "savefig.bbox": "standard",
}
"""Sizes that suit several panels. An experiment's own style is made for one panel on a slide."""


def use_style(experiment: str | None = None) -> AbstractContextManager[Any]:
    """Return a context with the experiment's matplotlib style. None is CMS's, in a font with all symbols in use."""
    fonts: dict[str, Any]
    if experiment is None:
        base_style = mplhep.style.CMS
        fonts = {"font.family": "DejaVu Sans", "mathtext.fontset": "dejavusans"}
    elif experiment == "LHCb":
        base_style = mplhep.style.LHCb2
        fonts = {"font.family": ["TeX Gyre Termes", "DejaVu Sans"]}
    else:
        base_style = getattr(mplhep.style, experiment)
        fonts = {"font.family": ["TeX Gyre Heros", "DejaVu Sans"]}
    return matplotlib.style.context([base_style, RC_OVERRIDES, fonts])
