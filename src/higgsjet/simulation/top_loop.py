"""Higgs + jet at one loop with the top quark's mass, relative to the heavy-top limit.

The amplitudes and the functions W₁, W₂ and W₃ are from appendix A of Ellis, Hinchliffe, Soldate and van der Bij, Nucl.
Phys. B297 (1988) 221. A rate is κt² R_tt + κt κg R_tg + κg² times the heavy-top one. Invariants are in GeV². `mt2` and
`mh2` are the squared masses of the top quark and the Higgs boson, and `v`, `a`, `b` and `c` stand for any invariant.
"""

from itertools import permutations

import numpy as np

from higgsjet.lazy_imports import scipy

Ratios = tuple[np.ndarray, np.ndarray]
"""R_tt and R_tg."""


def _compute_beta_and_log(v: np.ndarray, mt2: float) -> tuple[np.ndarray, np.ndarray]:
    """Return β = √(1 − 4 mt² / v) and ln((β + 1) / (β − 1)), with v + i0 above the top-pair threshold."""
    beta = np.sqrt(1 - 4 * mt2 / v + 0j)
    log = np.log((beta + 1) / (beta - 1))
    return beta, np.where(v > 4 * mt2, log.real - 1j * np.pi, log)


def _compute_w1_w2(v: np.ndarray, mt2: float) -> tuple[np.ndarray, np.ndarray]:
    beta, log = _compute_beta_and_log(v, mt2)
    return beta * log, log**2


def _compute_w3(a: np.ndarray, b: np.ndarray, c: np.ndarray, mt2: float) -> np.ndarray:
    k = np.sqrt(1 + 4 * mt2 * b / (a * c) + 0j)

    def compute_dilogarithms(y: np.ndarray) -> np.ndarray:
        return scipy.special.spence(1 - (y - 1) / (y + k)) - scipy.special.spence(1 - (y + 1) / (y + k))

    def compute_integral(v: np.ndarray) -> np.ndarray:
        beta, log = _compute_beta_and_log(v, mt2)
        dilogarithms = compute_dilogarithms(beta) + compute_dilogarithms(-beta)
        integral = 2 / k * (dilogarithms + log * np.log((k + beta) / (k - beta)))
        return np.where(v > 4 * mt2, integral, integral.real)

    return compute_integral(a + b + c) - compute_integral(a) - compute_integral(c)


def compute_gluon_ratios(s: np.ndarray, t: np.ndarray, u: np.ndarray, top_mass: float) -> Ratios:
    """Return R_tt and R_tg of gg → Hg, from its Mandelstam invariants."""
    mt2 = top_mass**2
    mh2 = s + t + u
    invariants = (s, t, u)
    w1_higgs, w2_higgs = _compute_w1_w2(mh2, mt2)
    w1, w2 = zip(*(_compute_w1_w2(v, mt2) for v in invariants), strict=True)
    # W₃ is indexed by its middle argument, since it is symmetric in the outer two.
    w3 = [_compute_w3(invariants[i - 1], invariants[i], invariants[i - 2], mt2) for i in range(3)]

    amplitudes = np.zeros((4, *np.shape(s)), complex)
    amplitudes[0] = sum(mt2 / mh2 * (-2 / 3 + (mt2 / mh2 - 1 / 4) * (w2[i] - w2_higgs + w3[i])) for i in range(3))
    for i, j, k in permutations(range(3)):
        a, b, c = (invariants[index] for index in (i, j, k))
        amplitudes[1 + i] += (mt2 / mh2**2) * (
            a * (c - a) / (a + c)
            + 2 * b * c * (c + 2 * a) / (a + c) ** 2 * (w1[j] - w1_higgs)
            + (mt2 - a / 4) * (w2[i] / 2 + w2_higgs / 2 - w2[j] + w3[j])
            + a**2 * (2 * mt2 / (a + c) ** 2 - 1 / (2 * (a + c))) * (w2[j] - w2_higgs)
            + b * c / (2 * a) * (w2_higgs - 2 * w2[j])
            + (a - 12 * mt2 - 4 * b * c / a) / 8 * w3[i]
        )
    loop_amplitudes = -3 * amplitudes
    heavy_top_amplitudes = np.array([mh2, s, t, u]) ** 2 / mh2**2
    heavy_top_rate = (heavy_top_amplitudes**2).sum(axis=0)
    r_tt = (np.abs(loop_amplitudes) ** 2).sum(axis=0) / heavy_top_rate
    r_tg = 2 * (heavy_top_amplitudes * loop_amplitudes.real).sum(axis=0) / heavy_top_rate
    return r_tt, r_tg


def compute_quark_ratios(q2: np.ndarray, mh2: np.ndarray, top_mass: float) -> Ratios:
    """Return R_tt and R_tg of qg → Hq and qq̄ → Hg, from the virtual gluon's q²."""
    mt2 = top_mass**2
    delta = mh2 - q2
    w1_gluon, w2_gluon = _compute_w1_w2(q2, mt2)
    w1_higgs, w2_higgs = _compute_w1_w2(mh2, mt2)
    w1_term = 4 * q2 / delta * (w1_gluon - w1_higgs)
    w2_term = (1 - 4 * mt2 / delta) * (w2_gluon - w2_higgs)
    form_factor = 3 * mt2 / (2 * delta) * (4 + w1_term + w2_term)
    return np.abs(form_factor) ** 2, 2 * form_factor.real
