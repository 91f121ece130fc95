"""Fit toy searches with higgsjet, and with rhalphalib and RooFit in another Python that has them.

    python benchmarks/against_rhalphalib.py OTHER_PYTHON [bands | pass-fail]

For the bands, rhalphalib gets the histograms and higgsjet's first guess of QCD. It builds its own model of four bands,
with their transfer factors and a shift of the score in each mass bin. It has no stretch and no systematic errors, so
those are fixed in higgsjet's fit.

For pass-fail it gets only the histograms and the orders, and fits both the simulation and the data itself.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from false_signals import compute_drift
from toy_search import METADATA, RHO_WINDOW, SMALL, Toy, make_gaussian_ridge

from higgsjet.fits.core import inference
from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.core.model import MU
from higgsjet.fits.core.parameter_groups import SHIFT
from higgsjet.fits.pass_fail.search import PassFailSearch
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.tagger_search import TaggerSearch

BAND_SETTINGS = SMALL.model_copy(update={"mass_range": (61, 159), "mass_bins": 14, "order": (2, 1)})
PASS_FAIL_SETTINGS = SearchSettings(
    method="pass-fail",
    pass_fail={"simulation_order": (2, 2), "residual_order": (1, 1)},
    taggers={"toy": {"working_point": 2.3}},
    pt_edges=(475, 550, 675, 1200),
    mass_bins=(47, 61, 75, 82, 89, 96, 103, 110, 117, 124, 131, 138, 152, 173, 201),
    tagger_error=0,
    luminosity_error=0,
    rate_error=0,
    rate_errors={"z": 0.2},
)
SIMULATED_COUNTS = (700_000, 70_000, 14_000)


def run_rhalphalib(python_path, script_name, settings, templates, **arrays):
    """Return μ, its error and Z from the script `script_name`, which is run with the interpreter `python_path`."""
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input.npz")
        output_path = Path(directory, "output.json")
        np.savez(
            input_path,
            data=get_yields(templates, "data"),
            signal=get_yields(templates, "higgs"),
            pt_edges=settings.pt_edges,
            mass_edges=settings.mass_edges,
            **arrays,
        )
        subprocess.run([python_path, Path(__file__).with_name(script_name), input_path, output_path], check=True)
        return json.loads(output_path.read_text())


def get_yields(templates, process):
    return templates.histograms["signal", "all", process].values()[0]


def print_result(label, mu, mu_error, z):
    print(f"{label:<11} μ = {mu:.3f} ± {mu_error:.3f}, Z = {z:.3f}", flush=True)


def fit_bands(model):
    """Return μ, its error and Z, with every constrained parameter fixed except the ridge's shifts."""
    likelihood = model.likelihood
    is_constrained = np.isfinite(likelihood.data.widths)
    fixed = {
        name: likelihood.start[indices]
        for name, indices in likelihood.index.items()
        if is_constrained[indices.start] and SHIFT not in name
    }
    best_fit = likelihood.fit(likelihood.data, fixed)
    null_fit = likelihood.fit(likelihood.data, fixed | {MU: 0})
    mu = inference.get_estimate(likelihood, best_fit, MU)
    return mu.value, mu.error, np.sqrt(null_fit.deviance - best_fit.deviance)


def compare_bands(python_path):
    templates = Toy(BAND_SETTINGS).build_templates(np.random.default_rng(1), mu=2, data_ridge=make_gaussian_ridge(0.04))
    model = TaggerSearch("toy", templates, METADATA, BAND_SETTINGS, seed=1).observed_fit.model
    (category,) = model.categories
    # rhalphalib's shift moves the first guess, so ours does too.
    model = replace(model, categories=[replace(category, smoothed_qcd=None)])
    print("Bands")
    print_result("higgsjet:", *fit_bands(model))
    result = run_rhalphalib(
        python_path, "rhalphalib_fit.py", BAND_SETTINGS, templates, qcd_estimate=category.qcd_estimate
    )
    print_result("rhalphalib:", *result)


def compute_data_drift(mass, pt, score):
    """Return a drift of the score that differs from the simulation's."""
    return 1.3 * compute_drift(mass, pt, score) - 0.1


def compare_pass_fail(python_path):
    settings = PASS_FAIL_SETTINGS
    for seed, simulated_count in enumerate(SIMULATED_COUNTS, start=11):
        toy = Toy(settings, simulated_count=simulated_count, z_count=3000)
        templates = toy.build_templates(np.random.default_rng(seed), 2, compute_drift, compute_data_drift)
        model = PassFailSearch("toy", templates, METADATA, settings, seed).observed_fit.model
        mu = measure_strength(model, MU, {})
        low, high = mu.intervals["68"]
        z = inference.compute_significance(model.likelihood, model.likelihood.data, model.best_fit)
        print(f"Pass-fail, with {simulated_count} simulated events")
        print_result("higgsjet:", mu.value, (high - low) / 2, z)
        result = run_rhalphalib(
            python_path,
            "rhalphalib_pass_fail.py",
            settings,
            templates,
            z=get_yields(templates, "z"),
            z_rate_error=settings.rate_errors["z"],
            simulated_counts=get_yields(templates, "qcd") * simulated_count / toy.qcd_count,
            rho_window=RHO_WINDOW,
            simulation_order=settings.pass_fail.simulation_order,
            residual_order=settings.pass_fail.residual_order,
        )
        print_result("rhalphalib:", *result)


def main():
    comparisons = {"bands": compare_bands, "pass-fail": compare_pass_fail}
    for method in sys.argv[2:] or comparisons:
        comparisons[method](sys.argv[1])


if __name__ == "__main__":
    main()
