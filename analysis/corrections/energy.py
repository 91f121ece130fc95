"""The formulas of CMS's jet corrections."""

import numpy as np

from higgsjet.analysis.identity import draw_gaussian

MAX_MATCH_SIGMAS = 3  # a generated jet matches a measured one within this many resolutions
MIN_SMEARING_FACTOR = 0.01
MAX_EM_FRACTION = 0.9  # the Type-1 correction skips jets from this electromagnetic energy fraction


def draw_jet_noise(identity: np.ndarray, eta: np.ndarray, stream: int) -> np.ndarray:
    """Return a standard normal number for each jet. The seed includes `eta`, because event numbers may repeat."""
    return draw_gaussian(identity ^ np.asarray(eta, np.float32).view(np.uint32), stream)


def compute_stochastic_smearing(
    resolution: np.ndarray | float, scale_factor: np.ndarray | float, noise: np.ndarray
) -> np.ndarray:
    """Return the factor 1 + N σ √(s² − 1), which multiplies a relative `resolution` σ by the `scale_factor` s.

    N is the standard normal `noise`. A scale factor below 1 has no effect.
    """
    extra_width = np.sqrt(np.maximum(np.square(scale_factor) - 1, 0))
    return np.maximum(1 + noise * resolution * extra_width, MIN_SMEARING_FACTOR)


def compute_hybrid_smearing(
    pt: np.ndarray,
    gen_pt: np.ndarray,
    resolution: np.ndarray | float,
    scale_factor: np.ndarray | float,
    noise: np.ndarray,
) -> np.ndarray:
    """Return 1 + (s − 1)(pT − pT_gen)/pT for a jet that matches a generated one, and a stochastic factor otherwise.

    s is the `scale_factor`. `gen_pt` is NaN for a jet without a generated counterpart.
    """
    relative_difference = (pt - gen_pt) / pt
    is_matched = np.abs(relative_difference) < MAX_MATCH_SIGMAS * resolution
    matched_factor = np.maximum(1 + (scale_factor - 1) * relative_difference, MIN_SMEARING_FACTOR)
    return np.where(is_matched, matched_factor, compute_stochastic_smearing(resolution, scale_factor, noise))


def compute_narrowing(
    mass: np.ndarray, generated_mass: np.ndarray, resolution: np.ndarray | float, scale_factor: np.ndarray | float
) -> np.ndarray:
    """Return the factor on each jet's difference from its `generated_mass`.

    It is `scale_factor` where that is below 1 and the two masses match, and 1 otherwise.
    """
    is_matched = np.abs(mass - generated_mass) < MAX_MATCH_SIGMAS * resolution * generated_mass
    return np.where(is_matched, np.minimum(scale_factor, 1), 1)


def compute_type1_term(
    pt: np.ndarray,
    unsmeared_pt: np.ndarray,
    pileup_corrected_pt: np.ndarray,
    muon_fraction: np.ndarray | float,
    em_fraction: np.ndarray | float,
    min_pt: float,
) -> np.ndarray:
    """Return what CMS's Type-1 correction subtracts from the missing pT along each jet.

    That is the jet's corrected `pt` less its pT after the pileup correction alone, both without its muons. A jet
    counts if its `unsmeared_pt` without muons exceeds `min_pt` and it is not mostly electromagnetic.
    """
    is_used = (unsmeared_pt * (1 - muon_fraction) > min_pt) & (em_fraction < MAX_EM_FRACTION)
    return np.where(is_used, (pt - pileup_corrected_pt) * (1 - muon_fraction), 0)
