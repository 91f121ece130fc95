"""Print a Markdown table of how often the search, with default settings, finds a signal that is not there.

python benchmarks/false_signals.py TOYS [CASE...] [--eras 4] [--control] [--method pass-fail] [--seed 0]

With --control the search has a control sample of ten times the data, which by default has 70% of their ridge.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.stats import sem
from toy_search import METADATA, SETTINGS, Toy, compute_zero_ridge, make_gaussian_ridge, make_learnt_ridge

from higgsjet.fits.core import inference
from higgsjet.fits.core.model import MU
from higgsjet.fits.search.ridge import check_ridge_height
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates
from higgsjet.garbage_collection import raise_gc_threshold
from higgsjet.pipeline.fit_methods.search import get_search_class

SETTINGS_BY_METHOD = {"bands": SETTINGS, "pass-fail": SETTINGS.model_copy(update={"method": "pass-fail"})}
CONTROL_RIDGE_RATIO = 0.7
TOYS_PER_BAND_SET = 10
"""So many toys share the events from which their bands are made. All their histograms are independent."""


class Case(NamedTuple):
    """The truth from which one row's toys are drawn."""

    description: str
    data_ridge: Callable = compute_zero_ridge
    simulated_ridge: Callable = compute_zero_ridge
    mu: float = 0
    control_ridge: Callable | None = None
    """None is `CONTROL_RIDGE_RATIO` times `data_ridge`."""


def compute_drift(mass, pt, score):
    return 0.3 * np.tanh((mass - 100) / 80) + 0.2 * np.log(pt / 500)


def compute_rho_waves(mass, pt, score):
    return 0.04 * np.sin(6 * np.log(mass / pt))


def make_top_ridge(height):
    return make_gaussian_ridge(height, score_factor=lambda u: (1 + np.tanh(2 * u - 4)) / 2)


CASES = {
    "smooth": Case("No ridge"),
    "sees-mass": Case("A network trained at one mass", make_learnt_ridge(1), simulated_ridge=make_learnt_ridge(1)),
    "hidden": Case("3% of its ridge, only in data", make_learnt_ridge(0.03)),
    "tenth": Case("10% of it, in the simulation too", make_learnt_ridge(0.1), simulated_ridge=make_learnt_ridge(0.1)),
    "drift": Case("A drift with mass and pT that is no polynomial", compute_drift, simulated_ridge=compute_drift),
    "faint": Case("0.01 high, at the signal", make_gaussian_ridge(0.01)),
    "tall": Case("0.12 high", make_gaussian_ridge(0.12)),
    "narrow": Case("0.04 high, 4 GeV wide", make_gaussian_ridge(0.04, width=4)),
    "wide": Case("0.04 high, 25 GeV wide", make_gaussian_ridge(0.04, width=25)),
    "aside": Case("0.04 high, at 100 GeV", make_gaussian_ridge(0.04, position=100)),
    "rho": Case("0.04 high, waves in ρ", compute_rho_waves),
    "growing": Case("0.04 (1 + 0.3 u)", make_gaussian_ridge(0.04, score_factor=lambda u: 1 + 0.3 * u)),
    "fading": Case("0.04 (1 − 0.3 u)", make_gaussian_ridge(0.04, score_factor=lambda u: 1 - 0.3 * u)),
    "steep": Case("0.04 (1 + u)", make_gaussian_ridge(0.04, score_factor=lambda u: 1 + u)),
    "upper": Case(
        "0.04, in the upper half of the scores",
        make_gaussian_ridge(0.04, score_factor=lambda u: (1 + np.tanh(2 * u)) / 2),
    ),
    "stretch": Case("0.02 u", make_gaussian_ridge(0.02, score_factor=lambda u: u)),
    "top": Case("0.08, in the top 2% of the scores", make_top_ridge(0.08)),
    "top-unseen": Case(
        "That ridge, absent from the control sample", make_top_ridge(0.08), control_ridge=compute_zero_ridge
    ),
    "control-dip": Case("No ridge, and −0.056 in the control sample's top 2%", control_ridge=make_top_ridge(-0.056)),
    "injected": Case("No ridge, μ = 6", mu=6),
}


@lru_cache(maxsize=100)
def build_bands(method, simulated_ridge, seed, index):
    return Toy(SETTINGS_BY_METHOD[method]).build_bands(np.random.default_rng([seed, index]), simulated_ridge)


def iter_toy_templates(case, toy_count, era_count, has_control, seed, method="bands"):
    """Yield the histograms of each toy. Each case and number of eras has random numbers of its own."""
    rng = np.random.default_rng([seed, era_count, *case.description.encode()])
    toy = Toy(SETTINGS)
    era_toy = Toy(
        SETTINGS,
        qcd_count=toy.qcd_count / era_count,
        simulated_count=toy.simulated_count / era_count,
        higgs_count=toy.higgs_count / era_count,
        is_signal_sampled=bool(case.mu),
    )

    def compute_scaled_ridge(mass, pt, score):
        return CONTROL_RIDGE_RATIO * case.data_ridge(mass, pt, score)

    for first_index in range(0, toy_count, TOYS_PER_BAND_SET):
        bands = build_bands(method, case.simulated_ridge, seed, first_index)
        truth = era_toy.compute_truth(bands, case.mu, case.simulated_ridge, case.data_ridge)
        control_yields = toy.compute_control_yields(bands, case.control_ridge or compute_scaled_ridge)
        for _ in range(min(TOYS_PER_BAND_SET, toy_count - first_index)):
            histograms = {}
            for era in range(era_count):
                histograms |= era_toy.draw_templates(rng, truth, ("signal", str(era))).histograms
            control = toy.draw_data(rng, bands, control_yields)
            yield TaggerTemplates(bands, histograms, ridge_control=control if has_control else None)


def fit_toy(case, templates, has_checks=True, method="bands"):
    """Return one toy's signed Z and the pull of μ by its statistical error, or None if the result is withheld.

    The pull is NaN without a signal. Without `has_checks`, only a ridge in the simulation withholds the result.
    """
    settings = SETTINGS_BY_METHOD[method]
    search = get_search_class(settings)("toy", templates, METADATA, settings, seed=0)
    if not has_checks:
        if check_ridge_height(search.simulated_ridge, SETTINGS, "simulation"):
            return None
        model = search.build_observed_model(search.category_inputs, None)
        data, best_fit, _ = model.fit_data(model.likelihood.data)
        return inference.compute_signed_root(model.likelihood, data, best_fit), np.nan
    if search.withholding_reason:
        return None
    fit = search.observed_fit
    likelihood = fit.model.likelihood
    z = inference.compute_signed_root(likelihood, fit.data, fit.best_fit)
    if not case.mu:
        return z, np.nan
    return z, (fit.best_fit.values[likelihood.at(MU)] - case.mu) / fit.compute_statistical_error()


def format_row(case, results):
    """Return the row of a case's `results`. Its mean and width are of the pull if there is a signal, and else of Z."""
    z_values, pulls = np.reshape([result for result in results if result], (-1, 2)).T
    toy_counts = [len(z_values), np.sum(z_values > 1.645), np.sum(z_values > 3)]
    cells = [case.description, *(f"{count / len(results):.1%}" for count in toy_counts)]
    values = pulls if case.mu else z_values
    cells += [f"{values.mean():+.2f}", f"{values.std(ddof=1):.2f}"] if len(values) > 1 else ["", ""]
    return f"| {' | '.join(cells)} |"


def compute_expected_z_ratio(templates):
    """Return the expected Z with the control sample of `templates`, divided by that without it."""
    significances = []
    for control in templates.ridge_control, None:
        model = TaggerSearch(
            "toy", replace(templates, ridge_control=control), METADATA, SETTINGS, seed=0
        ).expected_model
        significances.append(inference.compute_significance(model.likelihood, model.likelihood.data, model.best_fit))
    return significances[0] / significances[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("toy_count", metavar="TOYS", type=int)
    parser.add_argument("cases", metavar="CASE", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--eras", type=int, default=1, help="the number of eras into which the events are divided")
    parser.add_argument("--control", action="store_true", help="give the search a control sample")
    parser.add_argument("--skip-checks", action="store_true", help="count the toys that their fit would withhold")
    parser.add_argument("--cost", action="store_true", help="print the control sample's factor on the expected Z")
    parser.add_argument("--method", choices=SETTINGS_BY_METHOD, default="bands")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not args.cost:
        print("| Ridge | Given | Z > 1.645 | Z > 3 | Mean | Width |\n|---|---|---|---|---|---|")
    for case in map(CASES.__getitem__, args.cases):
        toys = iter_toy_templates(case, args.toy_count, args.eras, args.control or args.cost, args.seed, args.method)
        if args.cost:
            ratios = list(map(compute_expected_z_ratio, toys))
            print(f"{case.description}: {np.mean(ratios):.3f} ± {sem(ratios):.3f}", flush=True)
        else:
            has_checks = bool(case.mu) or not args.skip_checks
            results = [fit_toy(case, templates, has_checks, args.method) for templates in toys]
            print(format_row(case, results), flush=True)


if __name__ == "__main__":
    with raise_gc_threshold():
        main()
