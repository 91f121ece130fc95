"""Reduction of many variations of a histogram to one up and one down variation."""

from collections.abc import Sequence

import numpy as np


def compute_envelope(nominal: np.ndarray, variations: Sequence[np.ndarray], rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the up and the down yields of each bin, according to `rule`.

    `extremes` takes the highest and the lowest of `variations` and `nominal`, as for QCD scales. `seven-point` is the
    same rule, for variations that omit the opposite scales. For sets of PDFs, the uncertainty of `hessian` is the sum
    in quadrature of the differences from `nominal`, and that of `replicas` is the standard deviation of `variations`.
    """
    min_variation_count = 2 if rule == "replicas" else 1
    if rule in ("extremes", "seven-point") or len(variations) < min_variation_count:
        return np.max([nominal, *variations], axis=0), np.min([nominal, *variations], axis=0)
    if rule == "hessian":
        uncertainty = np.linalg.norm(np.subtract(variations, nominal), axis=0)
    else:
        uncertainty = np.std(variations, axis=0, ddof=1)
    return nominal + uncertainty, nominal - uncertainty
