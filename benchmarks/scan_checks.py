"""Checks of the scan: its global p-value in toys without a signal, and one point's results against Combine.

Usage: python benchmarks/scan_checks.py toys [COUNT]
       python benchmarks/scan_checks.py combine RUN VALUE
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from combine_fits import CombineCard
from scipy.special import ndtr
from toy_search import METADATA, SIGNAL_SEPARATION, SMALL, Toy, compute_peak_density

from higgsjet import pipeline
from higgsjet.fits.core.inference import compute_signed_root
from higgsjet.fits.core.look_elsewhere import compute_global_p_value, compute_influence, correlate_influences
from higgsjet.fits.core.model import MU
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.scan.records import ScanResult
from higgsjet.fits.scan.search_point import build_search_point
from higgsjet.fits.scan.settings import get_file_stem
from higgsjet.fits.search.tagger_search import TaggerSearch

SETTINGS = SMALL.model_copy(update={"mass_range": (47, 187), "mass_bins": 14, "order": (2, 1)})
PEAKS_GEV = (70, 80, 90, 105, 120, 140)
THRESHOLDS = (0.05, 0.2, 0.5)


def fit_toy(seed: int) -> tuple[float, float]:
    """Return the lowest local p-value of a band search's points, and its global one, on data without a signal."""
    toy = Toy(SETTINGS)
    templates = toy.build_templates(np.random.default_rng(seed))
    significances = []
    influences = []
    for peak in PEAKS_GEV:
        fractions = toy.compute_fractions(
            templates.bands, partial(compute_peak_density, position=peak), SIGNAL_SEPARATION
        )
        signal = toy.build_histogram(templates.bands, 0, nominal=toy.higgs_count * fractions)
        point_templates = replace(templates, histograms={**templates.histograms, ("signal", "all", "higgs"): signal})
        model = build_search_point(TaggerSearch, "toy", point_templates, METADATA, SETTINGS, seed).model
        likelihood = model.likelihood
        significances.append(compute_signed_root(likelihood, likelihood.data, model.best_fit))
        null_values = likelihood.fit(likelihood.data, {MU: 0}, model.best_fit.values).values
        influences.append(compute_influence(likelihood, null_values, MU))
    return ndtr(-max(significances)), compute_global_p_value(max(significances), correlate_influences(influences))


def print_toys(toy_count: int) -> None:
    p_values = []
    for seed in range(toy_count):
        try:
            p_values.append(fit_toy(seed))
        except FitError as error:
            print(f"toy {seed} is withheld: {error}")
    print(f"| Threshold | Lowest local p-value below it | Global p-value below it | ({len(p_values)} toys)")
    for threshold in THRESHOLDS:
        fractions = np.mean(np.array(p_values) < threshold, axis=0)
        errors = np.sqrt(fractions * (1 - fractions) / len(p_values))
        print(
            f"| {threshold} |",
            *(f"{value:.1%} ± {error:.1%} |" for value, error in zip(fractions, errors, strict=True)),
        )


def compare_with_combine(run_directory: Path, value: float) -> None:
    scan = ScanResult.model_validate(pipeline.read_results(run_directory).fits["scan"])
    (point,) = [point for point in scan.points if point.value == value]
    bounds = ["--rMin", f"{point.mu.value - 5 * point.mu.error}", "--rMax", f"{3 * point.observed_limit}"]
    with TemporaryDirectory() as directory:
        card = CombineCard(run_directory / f"combine/{get_file_stem(value)}.txt", Path(directory))
        print("μ and its interval:", [point.mu.value, *point.mu.intervals["68"]], card.fit_parameters(["r"], *bounds))
        print("Limits:", (point.expected_limits, point.observed_limit), card.compute_limits(*bounds[2:]))


if __name__ == "__main__":
    if sys.argv[1] == "toys":
        print_toys(int(sys.argv[2]) if len(sys.argv) > 2 else 200)
    else:
        compare_with_combine(Path(sys.argv[2]), float(sys.argv[3]))
