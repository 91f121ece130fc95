"""Many histograms with the same axes, held as arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from higgsjet.lazy_imports import hist


class HistogramStack(NamedTuple):
    """Histograms with the same axes. The first index of `values` and `variances` is that of `paths`."""

    paths: Sequence[str]
    """The path of each histogram in a ROOT file."""
    axes: Sequence[Any]
    """One to three axes of boost-histogram or hist."""
    values: np.ndarray
    """The contents, with the flow bins that the axes have."""
    variances: np.ndarray | None
    """None for histograms that store no sum of squared weights."""
    title: str = ""


def stack_histogram(path: str, histogram: Any) -> HistogramStack:
    """Return a stack that holds only `histogram`, which is one of boost-histogram or hist."""
    variances = histogram.variances(flow=True)[None] if histogram.storage_type is hist.storage.Weight else None
    title = getattr(histogram, "name", None) or ""
    return HistogramStack([path], tuple(histogram.axes), histogram.values(flow=True)[None], variances, title)
