"""The three terms of an event's weight in κt and κg: κt² A + κt κg B + κg² C."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from higgsjet.analysis.weights import compute_ratio_of_sums
from higgsjet.search_results import Coefficients

TERMS = ("kappa_t2", "kappa_t_kappa_g", "kappa_g2")


def compute_term_factors(kappa_t: Any, kappa_g: Any) -> dict[str, Any]:
    """Return the factor of each of the `TERMS`. The couplings can be numbers or arrays."""
    return dict(zip(TERMS, (kappa_t**2, kappa_t * kappa_g, kappa_g**2), strict=True))


def compute_coefficients(
    pt_min: float, top_weights: np.ndarray, interference_weights: np.ndarray, gluon_weights: np.ndarray
) -> Coefficients:
    """Return δ and ε of equation 5 of arXiv:1807.10768, from the weights A, B and C of the events above `pt_min`."""
    interference_ratio, delta_error = compute_ratio_of_sums(interference_weights, top_weights)
    gluon_ratio, epsilon_error = compute_ratio_of_sums(gluon_weights, top_weights)
    return Coefficients(
        pt_min=pt_min,
        delta=interference_ratio - 2,
        delta_error=delta_error,
        epsilon=gluon_ratio - 1,
        epsilon_error=epsilon_error,
    )


def compute_spectrum_weights(term_weights: np.ndarray, c_g_values: Iterable[float]) -> dict[str, np.ndarray]:
    """Return the event weights for c_g = 0 and for each of `c_g_values`, from the (3, events) array `term_weights`.

    κt is 1 − c_g, so that the inclusive rate is unchanged.
    """
    weights = {}
    for c_g in (0, *c_g_values):
        factors = np.array(list(compute_term_factors(1 - c_g, c_g).values()))
        weights[f"c_g={c_g:g}"] = factors @ term_weights
    return weights
