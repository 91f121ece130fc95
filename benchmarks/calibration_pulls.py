"""Pulls of the calibration's factors, on toy jets that are drawn one by one, independently of the fit's model.

Every toy has new simulation and new data. Usage: python benchmarks/calibration_pulls.py [TOYS] [FIRST_SEED]
"""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from higgsjet.fits.calibration.measurement import build_calibration_result, fit_calibration
from higgsjet.fits.calibration.model import CalibrationInputs
from higgsjet.fits.calibration.settings import CalibrationSettings
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.template_fit.templates import ProcessTemplate

W_MASS = 80.4
PEAK = 79.785
"""The centre at half height of the probes' mass density, about which the resolution is scaled."""
WORKING_POINT = 0.6
PROBE_SCORE = 1.0
"""The mean of the simulated probes' score, which is Gaussian with a width of 1."""
SETTINGS = CalibrationSettings(
    region="top", probe=("w",), tagger="FatJet_mine", working_point=WORKING_POINT, pt_edges=(450, 600, 1200)
)


class Jets(NamedTuple):
    pt: np.ndarray
    mass: np.ndarray
    score: np.ndarray


@dataclass(frozen=True)
class Truth:
    """How the jets differ from the simulation's. The factors are those below and above a pT of 600 GeV."""

    tagger_efficiency: tuple[float, float] = (1, 1)
    mass_scale: tuple[float, float] = (1, 1)
    mass_resolution: tuple[float, float] = (1, 1)
    is_smeared: bool = False
    """Whether the peak is widened by added Gaussian noise, which leaves its tail unscaled."""
    background_score: float = -0.3
    background_slope: float = 70
    """The decay length of the background's mass spectrum, in GeV."""


INJECTED = Truth((0.85, 1.1), (1.03, 0.97), (1.2, 0.9), background_score=-0.1)


def generate_probes(rng: np.random.Generator, count: int, truth: Truth) -> Jets:
    """Return W jets: a Gaussian peak of 9%, in which one jet in six loses a further exponential amount."""
    pt = 455 + rng.exponential(160, count)
    pt_indices = (pt >= 600).astype(int)
    resolution = np.take(truth.mass_resolution, pt_indices)
    width = 0.09 * W_MASS
    residual = rng.normal(W_MASS - PEAK, width, count) - (rng.random(count) < 1 / 6) * rng.exponential(10, count)
    if truth.is_smeared:
        residual += rng.normal(0, width * np.sqrt(resolution**2 - 1))
    else:
        residual *= resolution
    efficiency = np.take(truth.tagger_efficiency, pt_indices) * ndtr(PROBE_SCORE - WORKING_POINT)
    score = rng.normal(WORKING_POINT + ndtri(efficiency))
    return Jets(pt, np.take(truth.mass_scale, pt_indices) * (PEAK + residual), score)


def generate_background(rng: np.random.Generator, count: int, truth: Truth) -> Jets:
    """Return jets with a falling mass spectrum."""
    mass = 20 + rng.exponential(truth.background_slope, count)
    return Jets(455 + rng.exponential(160, count), mass, rng.normal(truth.background_score, 1, count))


def _fill_histogram(jets: Jets) -> np.ndarray:
    edges = ([-np.inf, WORKING_POINT, np.inf], SETTINGS.pt_edges, SETTINGS.fine_mass_edges)
    return np.histogramdd([jets.score, jets.pt, jets.mass], edges)[0]


def build_toy_inputs(
    seed: int, truth: Truth, probe_count: int = 6000, simulation_ratio: float = 5
) -> CalibrationInputs:
    """Return one toy. The data have 10% fewer probes and 20% more background than the simulation predicts."""
    rng = np.random.default_rng(seed)
    templates = {}
    for name, generate, count in ("w", generate_probes, probe_count), ("other", generate_background, 2 * probe_count):
        counts = _fill_histogram(generate(rng, rng.poisson(simulation_ratio * count), Truth()))
        templates[name] = ProcessTemplate(counts / simulation_ratio, counts / simulation_ratio**2)
    observed = _fill_histogram(generate_probes(rng, rng.poisson(0.9 * probe_count), truth))
    observed += _fill_histogram(generate_background(rng, rng.poisson(2.4 * probe_count), truth))
    unblinded_bins = np.ones(SETTINGS.mass_bins, bool)
    return CalibrationInputs(SETTINGS, {"w": templates["w"]}, {"other": templates["other"]}, observed, unblinded_bins)


def compute_pulls(inputs: CalibrationInputs, truth: Truth) -> np.ndarray:
    """Return (fitted − injected) over the error on the side of the injected value, with shape (pT bins, factors)."""
    result = build_calibration_result(fit_calibration(inputs), {"all": 1})
    pulls = np.zeros((len(result.bins), 3))
    for pt_index, pt_bin in enumerate(result.bins):
        for factor_index, (name, factor) in enumerate(pt_bin.factors.items()):
            difference = factor.value - getattr(truth, name)[pt_index]
            interval_end = factor.intervals["68"][int(difference < 0)]
            error = factor.error if interval_end is None else abs(interval_end - factor.value)
            pulls[pt_index, factor_index] = difference / error
    return pulls


ROWS = {
    "Injected factors": (INJECTED, {}),
    "Added Gaussian smearing": (replace(INJECTED, mass_resolution=(1.2, 1.1), is_smeared=True), {}),
    "Another background slope": (replace(INJECTED, background_slope=80), {}),
    "As many simulated jets as data": (INJECTED, {"simulation_ratio": 1}),
    "A quarter of the jets": (INJECTED, {"probe_count": 1500}),
}


def main(toy_count: int = 100, first_seed: int = 10_000) -> None:
    print("| Toys | Failed | Efficiency | Mass scale | Mass resolution |\n|---|---|---|---|---|")
    for row_index, (label, (truth, options)) in enumerate(ROWS.items()):
        pulls = []
        seeds = first_seed + row_index * toy_count + np.arange(toy_count)
        for seed in seeds:
            try:
                pulls.append(compute_pulls(build_toy_inputs(seed, truth, **options), truth))
            except FitError as error:
                print(f"seed {seed}: {error}", file=sys.stderr)
        # The two pT bins have injected values of opposite sign, so a common mean could hide a bias.
        means = np.mean(pulls, axis=0)
        widths = np.sqrt(np.var(pulls, axis=0, ddof=1).mean(axis=0))
        cells = [f"{low:+.2f}, {high:+.2f}; {width:.2f}" for low, high, width in zip(*means, widths, strict=True)]
        print("|", " | ".join([label, str(toy_count - len(pulls)), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
