"""Bands of a tagger's score, which hold fixed fractions of QCD at every ρ and pT."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval2d

from higgsjet.analysis.weights import count_effective_events
from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.core.decorrelation import fit_smooth_quantile, measure_sculpting
from higgsjet.fits.search.gaussian_scale import break_ties, fit_gaussian_scale
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.search_results import Sculpting

MIN_EVENTS_PER_BAND = 25
"""The effective events of simulated QCD that a band needs for its expected yield to be meaningful."""
EVENTS_PER_THRESHOLD_TERM = 200
"""The effective events above a threshold that each term of its polynomial needs."""
MIN_TOTAL_EVENTS_PER_TERM = 10
"""With fewer effective events in all bands together for each term, the thresholds are constants."""
MIN_RATIO_TO_WORKING_POINT = 1.5
"""An edge's QCD efficiency must exceed the working point's by this factor."""
SCULPTING_EFFICIENCY = 0.05
"""Without a working point, sculpting is measured at the edge whose QCD efficiency is nearest to this."""
MAX_PT_QUANTILE = 0.995
"""Above this quantile of QCD's pT, the thresholds no longer change with pT."""
MIN_MOMENTUM_GEV = 1e-3
"""The floor of a mass or pT in a logarithm."""


@dataclass(frozen=True)
class Bands:
    """A callable that sorts events into bands. `make_bands` builds it, and it pickles to a few kB."""

    score_quantiles: np.ndarray
    """Smoothed quantiles of QCD's score."""
    gaussian_quantiles: np.ndarray
    """The same quantiles of a unit Gaussian, which is the scale of the thresholds."""
    thresholds: np.ndarray
    """The coefficients of ρ^i (ln pT)^j in the threshold of each edge, with the axes (edge, i, j)."""
    rho_range: tuple[float, float]
    """The range of ρ in which the thresholds were fitted. They are constant outside it."""
    pt_range: tuple[float, float]
    """The same range in pT."""
    working_point: float | None
    efficiencies: tuple[float, ...]
    """The fraction of QCD above each edge, loosest first."""
    sculpting_edge: int
    """The index of the edge at which sculpting is measured."""
    plain_cut: Sculpting
    """The sculpting of a cut with that edge's efficiency and no decorrelation."""
    spectrum: list[float]
    """QCD's normalised spectrum in the fitted mass."""

    def __len__(self) -> int:
        return len(self.efficiencies) + 1

    def __call__(self, score: np.ndarray, mass: np.ndarray, pt: np.ndarray, identity: np.ndarray) -> np.ndarray:
        """Return each event's band, from 0 for the most QCD-like to `len(self) - 1`.

        `score` is on the scale that `make_bands` got, `mass` is the fitted one, and `identity` is the event's hash,
        which orders equal scores. A score of NaN is the lowest.
        """
        gaussian_score = np.interp(break_ties(score, identity), self.score_quantiles, self.gaussian_quantiles)
        rho, finite_pt = np.nan_to_num([compute_finite_rho(mass, pt), pt])
        rho = rho.clip(*self.rho_range)
        log_pt = np.log(finite_pt.clip(*self.pt_range))
        band = np.zeros(len(gaussian_score), int)
        for coefficients in self.thresholds:
            band += gaussian_score > polyval2d(rho, log_pt, coefficients)
        if self.working_point is None:
            return band
        return np.where(score > self.working_point, len(self) - 1, band)


def compute_finite_rho(mass: np.ndarray, pt: np.ndarray) -> np.ndarray:
    """Return ρ = 2 ln(mass / pT), which is kept finite for a jet without mass."""
    return 2 * np.log(np.maximum(np.asarray(mass, float), MIN_MOMENTUM_GEV) / np.maximum(pt, MIN_MOMENTUM_GEV))


def make_bands(
    settings: SearchSettings,
    tagger: str,
    *,
    score: np.ndarray,
    mass: np.ndarray,
    pt: np.ndarray,
    weight: np.ndarray,
    identity: np.ndarray,
    remedy: str = "simulate more",
) -> Bands:
    """Return the bands of `tagger`, from QCD in the signal regions, simulated or observed, that did not train it.

    Args:
        score: High values are signal-like. Any smooth rising function of it gives the same bands, but a rank among
            simulated events has their noise. With a `working_point` it must be the raw score.
        mass: The fitted mass, `settings.mass`. The edges follow its ρ, and not another mass's.
        weight: The event weights, in any unit.
        identity: Each event's hash, as uint64.
        remedy: The end of the message if the events are too few.

    Raises `InsufficientEventsError` if the events are too few for two bands.
    """
    tagger_bands = settings.get_bands(tagger)
    min_mass, max_mass = settings.mass_range
    is_fitted = (mass >= min_mass) & (mass < max_mass) & (pt > 0) & (weight != 0)
    untied_score = break_ties(score, identity)[is_fitted]
    score = np.asarray(score)[is_fitted]
    mass = np.asarray(mass, float)[is_fitted]
    pt = np.asarray(pt, float)[is_fitted]
    weight = np.asarray(weight, float)[is_fitted]
    abs_weight = np.abs(weight)
    rho = compute_finite_rho(mass, pt)
    event_count = float(count_effective_events(weight.sum(), weight @ weight))

    working_point_efficiency = None
    if tagger_bands.working_point is not None and event_count:
        working_point_efficiency = float(abs_weight @ (score > tagger_bands.working_point) / abs_weight.sum())
        _check_working_point(tagger, working_point_efficiency, event_count, remedy)
    requested = settings.efficiencies if tagger_bands.efficiencies is None else tagger_bands.efficiencies
    efficiencies = _select_efficiencies(requested, event_count, working_point_efficiency)
    if not efficiencies and not working_point_efficiency:
        raise InsufficientEventsError(
            f"search: {event_count:.0f} effective QCD events are too few for bands of {tagger}: {remedy}"
        )

    score_quantiles, gaussian_quantiles = fit_gaussian_scale(untied_score, abs_weight)
    gaussian_score = np.interp(untied_score, score_quantiles, gaussian_quantiles)
    order = (0, 0) if working_point_efficiency else _get_threshold_order(settings)
    thresholds = _fit_thresholds(rho, pt, gaussian_score, abs_weight, efficiencies, order, event_count)

    if working_point_efficiency:
        sculpting_edge = len(efficiencies)
        efficiencies.append(working_point_efficiency)
    else:
        sculpting_edge = int(np.argmin(abs(np.log(np.divide(efficiencies, SCULPTING_EFFICIENCY)))))
    plain_threshold = _compute_threshold(untied_score, abs_weight, efficiencies[sculpting_edge])
    return Bands(
        score_quantiles=score_quantiles,
        gaussian_quantiles=gaussian_quantiles,
        thresholds=thresholds,
        rho_range=(float(rho.min()), float(rho.max())),
        pt_range=(float(pt.min()), float(np.quantile(pt, MAX_PT_QUANTILE))),
        working_point=tagger_bands.working_point,
        efficiencies=tuple(efficiencies),
        sculpting_edge=sculpting_edge,
        plain_cut=measure_sculpting(mass, weight, untied_score > plain_threshold, settings.mass_edges),
        spectrum=np.histogram(mass, settings.mass_edges, weights=weight / weight.sum())[0].tolist(),
    )


def _check_working_point(tagger: str, efficiency: float, event_count: float, remedy: str) -> None:
    """Raise `InsufficientEventsError` if too few effective QCD events pass, or fail, the working point."""
    smaller_count = min(efficiency, 1 - efficiency) * event_count
    if smaller_count < MIN_EVENTS_PER_BAND:
        raise InsufficientEventsError(
            f"search: {smaller_count:.0f} effective QCD events are on one side of {tagger}'s working point, "
            f"where {MIN_EVENTS_PER_BAND} are needed: {remedy}"
        )


def _select_efficiencies(
    requested: tuple[float, ...], event_count: float, working_point_efficiency: float | None
) -> list[float]:
    """Return the `requested` efficiencies, loosest first, that leave enough simulated events in each band.

    The first that is too tight is loosened to what the simulation supports, if that still halves the band.
    """
    selected: list[float] = []
    min_fraction = MIN_EVENTS_PER_BAND / max(event_count, 1)
    floor = working_point_efficiency or 0.0
    for efficiency in sorted(requested, reverse=True):
        looser_efficiency = selected[-1] if selected else 1.0
        if efficiency < min_fraction and not working_point_efficiency:
            if min_fraction <= looser_efficiency / 2:
                selected.append(min_fraction)
            break
        has_enough_events = min(looser_efficiency - efficiency, efficiency - floor) >= min_fraction
        if has_enough_events and efficiency > MIN_RATIO_TO_WORKING_POINT * floor:
            selected.append(efficiency)
    return selected


def _get_threshold_order(settings: SearchSettings) -> tuple[int, int]:
    """Return the thresholds' order in ρ and ln pT. The transfer factors must be able to follow their noise."""
    rho_order, pt_order = settings.decorrelation or (0, 0)
    return min(rho_order, settings.order[0]), min(pt_order, settings.order[1])


def _compute_threshold(values: np.ndarray, weight: np.ndarray, efficiency: float) -> float:
    """Return the value above which the weighted fraction `efficiency` of `values` lies."""
    return float(np.quantile(values, 1 - efficiency, weights=weight, method="inverted_cdf"))


def _fit_thresholds(
    rho: np.ndarray,
    pt: np.ndarray,
    gaussian_score: np.ndarray,
    weight: np.ndarray,
    efficiencies: list[float],
    order: tuple[int, int],
    event_count: float,
) -> np.ndarray:
    """Return the (edge, i, j) coefficients of the thresholds on `gaussian_score` that have `efficiencies`.

    The few events above a tight edge would fill a polynomial with noise, so that edge is parallel to a looser one.
    """
    polynomial = np.zeros((order[0] + 1, order[1] + 1))
    thresholds = np.zeros((len(efficiencies), *polynomial.shape))
    log_pt = np.log(pt)
    can_fit_polynomial = any(order) and event_count >= MIN_TOTAL_EVENTS_PER_TERM * polynomial.size
    min_fit_efficiency = min(EVENTS_PER_THRESHOLD_TERM * polynomial.size / event_count, 0.5)
    previous_fit_efficiency = None
    for threshold, efficiency in zip(thresholds, efficiencies, strict=True):
        fit_efficiency = max(efficiency, min_fit_efficiency)
        if can_fit_polynomial and fit_efficiency != previous_fit_efficiency:
            polynomial = -fit_smooth_quantile(rho, pt, -gaussian_score, weight, fit_efficiency, order)
            previous_fit_efficiency = fit_efficiency
        threshold += polynomial
        residuals = gaussian_score - polyval2d(rho, log_pt, polynomial)
        threshold[0, 0] += _compute_threshold(residuals, weight, efficiency)
    return thresholds
