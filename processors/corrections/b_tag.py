"""b-tag scale factors at a fixed working point, with the simulation's efficiency by flavour, pT and |η|.

A tagged jet gets its scale factor s, and an untagged one (1 − s ε) / (1 − ε), so that the number of jets is unchanged.
"""

from collections.abc import Sequence

import numpy as np

from higgsjet.processors.corrections.settings import BTagWeight, Factor
from higgsjet.processors.expressions.compiler import Compiler
from higgsjet.processors.expressions.translator import Context
from higgsjet.processors.expressions.values import Numbers

HEAVY_FLAVOURS = (4, 5)
"""The values of `hadronFlavour` of the second and the third map. The first has all other jets."""

EfficiencyMap = Sequence[Sequence[Sequence[float]]]
"""By flavour, pT bin and |η| bin."""


def compile_map_inputs(compiler: Compiler, factor: Factor, key: str = "") -> list[Numbers]:
    """Return each jet's tag decision, flavour, pT and |η|."""
    assert factor.b_tag is not None and factor.per is not None
    context = Context(key=key, scope=compiler.compile_objects(factor.per, key))
    texts = f"({factor.b_tag.tagged}) != 0", "hadronFlavour", "pt", "abs(eta)"
    return [compiler.builder.to_float(compiler.compile_in_scope(text, context)) for text in texts]


def get_map_shape(settings: BTagWeight) -> tuple[int, int, int]:
    return 1 + len(HEAVY_FLAVOURS), len(settings.pt_edges) - 1, len(settings.eta_edges)


def find_map_bins(settings: BTagWeight, flavour: np.ndarray, pt: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each jet's three indices in a map. A jet beyond the edges is in the nearest bin."""
    flavour_indices = sum(index * (flavour == value) for index, value in enumerate(HEAVY_FLAVOURS, 1))
    pt_indices = np.searchsorted(settings.pt_edges[1:-1], pt, side="right")
    return np.asarray(flavour_indices), pt_indices, np.searchsorted(settings.eta_edges[:-1], eta, side="right")


def compute_efficiencies(tagged_sums: np.ndarray, total_sums: np.ndarray) -> np.ndarray:
    """Return the map from the summed weights of the jets. A bin without any gets the mean of its flavour."""
    flavour_totals = total_sums.sum(axis=(1, 2), keepdims=True)
    means = tagged_sums.sum(axis=(1, 2), keepdims=True) / np.where(flavour_totals > 0, flavour_totals, np.inf)
    return np.where(total_sums > 0, tagged_sums / np.where(total_sums > 0, total_sums, 1), means).clip(0, 1)


def compute_jet_weights(
    scale_factors: np.ndarray,
    efficiency_map: EfficiencyMap,
    settings: BTagWeight,
    is_tagged: np.ndarray,
    *coordinates: np.ndarray,
) -> np.ndarray:
    """Return each jet's factor. `coordinates` are its flavour, pT and |η|."""
    efficiencies = np.array(efficiency_map)[find_map_bins(settings, *coordinates)]
    inefficiencies = np.where(efficiencies < 1, 1 - efficiencies, np.nan)
    untagged_factors = np.where(efficiencies < 1, np.maximum(1 - scale_factors * efficiencies, 0) / inefficiencies, 1)
    return np.where(is_tagged == 1, scale_factors, untagged_factors)
