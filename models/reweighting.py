"""Training weights: they balance the classes, and can give both the same spectrum in mass and pT."""

from collections.abc import Sequence

import awkward as ak
import numpy as np

from higgsjet.errors import UserError
from higgsjet.models.settings import Reweighting


def get_labels(events: ak.Array) -> np.ndarray:
    """Return each event's class index: its `label` if it has one, and otherwise 1 for signal."""
    return np.asarray(events.label if "label" in events.fields else events.is_signal, int)


def sum_by_class(events: ak.Array) -> ak.Array:
    """Return a row for each class, which stands for its `events` in `TrainingWeights` without a reweighting."""
    labels = get_labels(events)
    counts = np.bincount(labels)
    weights = np.bincount(labels, np.abs(np.asarray(events.weight))).astype(float)
    return ak.Array({"label": np.arange(len(counts)), "weight": weights, "count": counts})


class TrainingWeights:
    """Weights that have a mean of 1 on the fitted events, and the same sum for each class.

    With a `reweighting` the sums are also equal in each of its bins, so its columns alone do not discriminate.
    The signal is reweighted to the background's spectrum. In a bin where that needs more than `max_factor`, the
    background is weighted down instead.
    """

    def __init__(
        self, events: ak.Array, reweighting: Reweighting | None, subset_name: str, classes: Sequence[str] = ()
    ) -> None:
        """Fit to `events` with `is_signal`, `weight` and the reweighting's columns. Errors name `subset_name`.

        With `classes`, the events have a `label` too. A row with a `count` stands for that many events.
        """
        class_names = classes or ("background", "signal")
        labels = get_labels(events)
        weights = np.abs(np.asarray(events.weight))
        class_totals = np.bincount(labels, weights, minlength=len(class_names))
        if not class_totals.all():
            missing_class = class_names[int(np.argmin(class_totals))]
            raise UserError(f"there is no {missing_class} among the {subset_name} events: use more")

        self.event_count = int(ak.sum(events["count"])) if "count" in events.fields else len(events)
        self.inner_edges = _compute_quantile_edges(events, labels == 0, reweighting) if reweighting else {}
        self.histogram_shape = (len(class_names), *(len(edges) + 1 for edges in self.inner_edges.values()))
        """The axes are the class, and then each column."""
        bin_sums = np.bincount(self._find_bins(events), weights, np.prod(self.histogram_shape))
        bin_sums = bin_sums.reshape(len(class_names), -1)
        spectra = bin_sums / class_totals[:, None]
        max_factor = reweighting.max_factor if reweighting else 1
        target_spectrum = np.minimum(spectra[0], max_factor * spectra[1:].min(axis=0))
        if not target_spectrum.any():
            columns = " and ".join(self.inner_edges)
            raise UserError(f"signal and background don't overlap in {columns}, so can't be reweighted")
        target_sums = self.event_count / len(class_names) * target_spectrum / target_spectrum.sum()
        self.bin_factors = np.divide(target_sums, bin_sums, out=np.zeros_like(bin_sums), where=bin_sums > 0).ravel()

    def _find_bins(self, events: ak.Array) -> np.ndarray:
        """Return each event's index in the flattened histogram."""
        column_bins = [np.digitize(np.asarray(events[name]), edges) for name, edges in self.inner_edges.items()]
        return np.ravel_multi_index((get_labels(events), *column_bins), self.histogram_shape)

    def __call__(self, events: ak.Array) -> np.ndarray:
        """Return each event's training weight."""
        # With a negative weight, a wrong prediction would lower the loss without bound.
        weights = np.abs(np.asarray(events.weight))
        return (weights * self.bin_factors[self._find_bins(events)]).astype(np.float32)


def _compute_quantile_edges(
    events: ak.Array, is_background: np.ndarray, reweighting: Reweighting
) -> dict[str, np.ndarray]:
    """Return for each column the inner edges of bins that hold equally many background events."""
    edges = {}
    for name, bin_count in zip(reweighting.columns, reweighting.bins, strict=True):
        background_values = np.asarray(events[name])[is_background]
        edges[name] = np.nanquantile(background_values, np.arange(1, bin_count) / bin_count)
    return edges
