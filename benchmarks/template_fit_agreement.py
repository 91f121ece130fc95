"""The template fit against cabinetry and Combine, and the calibration against Combine, on the tests' toy samples.

Usage: python benchmarks/template_fit_agreement.py OUTPUT_DIRECTORY [SEED]
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path

import cabinetry
import numpy as np
from combine_fits import CombineCard

from higgsjet.template_results import CalibrationResult, TemplateFitResult

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import template_toy

LABELS = ("μ", "Error down", "Error up", "Significance", "Observed limit", "Expected limit")


def _list_errors(value: float, low: float, high: float) -> list[float]:
    return [value, value - low, high - value]


def _print_table(labels: Sequence[str], columns: Mapping[str, Sequence[float]]) -> None:
    print("\n| |", " | ".join(columns), "|")
    for label, *values in zip(labels, *columns.values(), strict=True):
        print(f"| {label} |", " | ".join(f"{value:.4f}" for value in values), "|", flush=True)


def _run_cabinetry(branches: dict) -> list[float]:
    model, data = cabinetry.model_utils.model_and_data(template_toy.build_cabinetry_workspace(branches, "ntuples"))
    options = {"strategy": 1, "tolerance": 1e-3}
    fit = cabinetry.fit.fit(model, data, minos="mu", **options)
    down, up = fit.minos_uncertainty["mu"]
    limits = cabinetry.fit.limit(model, data, bracket=(0.1, 5), poi_tolerance=1e-3, **options)
    significance = cabinetry.fit.significance(model, data, **options).observed_significance
    return [
        fit.bestfit[model.config.poi_index],
        -down,
        up,
        significance,
        limits.observed_limit,
        limits.expected_limit[2],
    ]


def compare_template_fit(seed: int, simulation_ratio: int, statistics: str, has_cabinetry: bool = False) -> None:
    """Print one comparison, with `simulation_ratio` simulated events for each expected one."""
    samples, branches = template_toy.write_template_samples(seed, simulation_ratio)
    section = template_toy.TEMPLATE_FIT["template_fit"] | {"statistics": statistics}
    results = template_toy.run_template_fit(samples, template_fit=section)
    fit = TemplateFitResult.model_validate(results.fits["template_fit"]).observed
    errors = _list_errors(fit.mu.value, *fit.mu.intervals["68"])
    columns = {f"Ours, {simulation_ratio}×, {statistics}": [*errors, fit.z, fit.upper_limit, fit.expected_limits[2]]}
    card = CombineCard(Path("out/combine/template-fit.txt"), Path("combine"))
    expected_limits, observed_limit = card.compute_limits()
    errors = _list_errors(*card.fit_parameters(["r"])["r"])
    columns["Combine"] = [*errors, card.compute_significance(), observed_limit, expected_limits[2]]
    if has_cabinetry:
        columns["cabinetry"] = _run_cabinetry(branches)
    _print_table(LABELS, columns)


def compare_calibration(seed: int) -> None:
    results = template_toy.run_calibration(template_toy.write_calibration_samples(seed), out="calibration")
    card = CombineCard(Path("calibration/combine/calibration.txt"), Path("combine"))
    for pt_bin in CalibrationResult.model_validate(results.fits["calibration"]).bins:
        suffix = "_{:g}_{:g}".format(*pt_bin.pt)
        labels = []
        columns: dict[str, list[float]] = {"Ours": [], "Combine": []}
        for name, factor in pt_bin.factors.items():
            parameter = name.replace("tagger_efficiency", "odds_ratio") + suffix
            fit = card.fit_parameters([parameter], "--setParameters", "r=1", "--freezeParameters", "r")
            values = np.array(fit[parameter])
            if name == "tagger_efficiency":
                values /= 1 + pt_bin.simulated_efficiency * (values - 1)
            else:
                values = factor.value * np.exp(values * (0.1 if name == "mass_scale" else 1))
            labels += [name + suffix, *LABELS[1:3]]
            columns["Ours"] += _list_errors(factor.value, *factor.intervals["68"])
            columns["Combine"] += _list_errors(*values)
        _print_table(labels, columns)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True)
    with chdir(output_directory):
        toy_seed = int(sys.argv[2]) if sys.argv[2:] else 101
        compare_calibration(toy_seed)
        compare_template_fit(toy_seed, template_toy.SIMULATION_RATIO, "none")
        compare_template_fit(toy_seed, 20, "shared")
        compare_template_fit(toy_seed, template_toy.SIMULATION_RATIO, "shared", has_cabinetry=True)
