"""Constraints on the Higgs boson's couplings to the top quark and to gluons."""

from typing import Any

__all__ = ["CouplingFit"]


def __getattr__(name: str) -> Any:
    """Import `CouplingFit` on first use, because it loads pyhf and the settings in this package must not."""
    if name != "CouplingFit":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from higgsjet.fits.eft.likelihood import CouplingFit

    return CouplingFit
