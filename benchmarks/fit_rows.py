"""The speed of the search's fit and of its scan of the couplings, compared with pyhf. The first row needs JAX."""

import json
import signal
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pyhf
import toy_search
from cms_rows import cms_toy
from measuring import Row, measure_cpu_seconds

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.fits.core import inference
from higgsjet.fits.core.histfactory import VARIATION_KINDS
from higgsjet.fits.core.parameter_groups import SHIFT, STRETCH
from higgsjet.fits.eft.likelihood import CONSTRAINED_SUM_GRID_POINTS, KAPPA_G_GRID_POINTS, ProfiledCouplings
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.eft.weights import compute_term_factors
from higgsjet.fits.likelihood import Likelihood
from higgsjet.fits.search import signal_models
from higgsjet.fits.search.tagger_search import TaggerSearch

ERAS = ["2016APV", "2016", "2017", "2018"]
MEDIUM_SEARCH = toy_search.SMALL.model_copy(update={"mass_range": (47, 187), "mass_bins": 10, "order": (2, 1)})
PYHF_FIT_TIMEOUT_SECONDS = 300
"""The limit on pyhf's first fit."""
BASELINE_SCAN_POINTS = 3
"""The number of the scan's points that the baseline fits. Its time is scaled up to all of them."""
INCLUSIVE_ERROR = 0.153


def build_cms_workspace(inputs, eras):
    """Return the search's workspace from the `cms` preset on toy NanoAOD, with bins coarse enough for pyhf."""
    directory = inputs.make_path()
    directory.mkdir()
    samples = cms_toy.write_samples(directory, eras, 30_000)
    systematics = load_config("cms").model_dump(exclude_unset=True)["systematics"]
    if len(eras) == 1:
        systematics = {name: systematic for name, systematic in systematics.items() if "eras" not in systematic}
    search_settings = cms_toy.FAST_SEARCH_SETTINGS | {"strengths": {}, "cross_sections": None}
    config = cms_toy.make_search_config(samples, search_settings, systematics=systematics)
    pipeline.run(config, directory / "run", workers=1, until="fit")
    return json.loads((directory / "run/workspaces/search.json").read_text())


def _time_pyhf_impacts(spec, names, first_nuisance, fitted_mu):
    """Return the CPU seconds that pyhf needs for the best fit and for the impacts of the parameters `names`.

    Each impact takes two fits. Only the first fit of the first impact is run, and its time is scaled up. The results
    are printed beside higgsjet's `fitted_mu` and `first_nuisance`.
    """
    start_time = time.process_time()
    workspace = pyhf.Workspace(spec, validate=False)
    model = workspace.model(validate=False)
    data = workspace.data(model)
    values = np.array(pyhf.infer.mle.fit(data, model))
    best_fit_seconds = time.process_time() - start_time
    signal.alarm(0)

    start_time = time.process_time()
    nuisance_index = model.config.par_slice(names[0]).start
    values[nuisance_index] = first_nuisance.pull + first_nuisance.error
    is_fixed = model.config.suggested_fixed()
    is_fixed[nuisance_index] = True
    shifted_values = pyhf.infer.mle.fit(data, model, values.tolist(), fixed_params=is_fixed)
    mu = values[model.config.poi_index]
    impact = float(shifted_values[model.config.poi_index]) - mu
    print(
        f"pyhf and higgsjet: μ {mu:.3f} and {fitted_mu:.3f}; impact {impact:.3f} and {first_nuisance.impact[0]:.3f}",
        file=sys.stderr,
    )
    return best_fit_seconds + 2 * len(names) * (time.process_time() - start_time)


def _raise_timeout(*_):
    raise TimeoutError


def measure_impacts(inputs):
    """Yield a row for the `cms` fit with impacts in one era, and another for all eras."""
    signal.signal(signal.SIGALRM, _raise_timeout)
    for eras in ERAS[-1:], ERAS:
        spec = build_cms_workspace(inputs, eras)
        start_time = time.process_time()
        likelihood = Likelihood(spec)
        names = [
            name
            for name, kind in likelihood.kinds.items()
            if kind in VARIATION_KINDS and not name.startswith((SHIFT, STRETCH))
        ]
        best_fit = likelihood.fit(likelihood.data)
        nuisances = inference.compute_pulls_and_impacts(likelihood, likelihood.data, best_fit, names, impacts=True)
        higgsjet_seconds = time.process_time() - start_time

        description = "`cms` fit with impacts"
        start_time = time.process_time()
        pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-6))
        signal.alarm(PYHF_FIT_TIMEOUT_SECONDS)
        try:
            baseline_seconds = _time_pyhf_impacts(spec, names, nuisances[0], best_fit.values[likelihood.at("mu")])
        except TimeoutError:
            baseline_seconds = time.process_time() - start_time
            description += ", baseline stopped"
        pyhf.set_backend("numpy", "scipy")
        era_count = "1 era" if len(eras) == 1 else f"{len(eras)} eras"
        yield Row(
            description, f"{era_count}, {likelihood.parameter_count} parameters", baseline_seconds, higgsjet_seconds
        )


def build_coupling_model(settings, seed):
    """Return the expected model of a toy search, with the signal split into the three EFT terms."""
    toy = toy_search.Toy(settings, z_count=5000)
    templates = toy.build_templates(np.random.default_rng(seed), mu=1, has_variations=True)
    search = TaggerSearch("toy", templates, toy_search.METADATA, settings, seed)
    return signal_models.split_by_coupling(search.expected_model)


def _time_minuit_fit(model, kappa_g):
    """Return the CPU seconds of Minuit's fit with the couplings fixed at (1 − `kappa_g`, `kappa_g`)."""
    factors = compute_term_factors(1 - kappa_g, kappa_g)
    spec = replace(model, strengths=factors).workspace
    for parameter in spec["measurements"][0]["config"]["parameters"]:
        parameter["fixed"] = parameter.get("fixed") or parameter["name"] in factors
    return measure_cpu_seconds(partial(toy_search.minimize_with_minuit, spec))


def measure_coupling_scan(inputs):
    """Yield a row for the scan of the couplings in a small search, and another for a medium one."""
    point_count = KAPPA_G_GRID_POINTS * CONSTRAINED_SUM_GRID_POINTS
    for settings in toy_search.SMALL, MEDIUM_SEARCH:
        model = build_coupling_model(settings, inputs.seed)
        kappa_g_values = np.random.default_rng(inputs.seed).uniform(-0.5, 0.5, BASELINE_SCAN_POINTS)
        minuit_seconds = sum(_time_minuit_fit(model, kappa_g) for kappa_g in kappa_g_values)
        baseline_seconds = minuit_seconds * point_count / BASELINE_SCAN_POINTS
        higgsjet_seconds = measure_cpu_seconds(
            partial(ProfiledCouplings, model.workspace, EftSettings(), INCLUSIVE_ERROR)
        )
        size = f"{model.likelihood.bin_count} bins"
        yield Row(f"EFT scan of {point_count} fits", size, baseline_seconds, higgsjet_seconds)


ROWS = {"impacts": measure_impacts, "eft": measure_coupling_scan}
