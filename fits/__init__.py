"""Statistical inference: pyhf workspaces built from histograms, and their significances, limits and EFT regions."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from higgsjet.fits.significance import discovery_significance

__all__ = ["discovery_significance"]


def __getattr__(name: str) -> Any:
    """Import `discovery_significance` on first use, because it loads SciPy and the settings in this package don't."""
    if name != "discovery_significance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from higgsjet.fits.significance import discovery_significance

    return discovery_significance
