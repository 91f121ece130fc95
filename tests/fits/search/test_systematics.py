"""The nuisance parameters of the simulated processes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from search_helpers import KEY, MEDIUM, build_search, get_nominal_yields, replace_histogram, update_settings
from toy_search import METADATA, SMALL, Toy

from higgsjet.fits.core.parameter_groups import EFFICIENCY
from higgsjet.fits.search.category_inputs_builder import build_category_inputs
from higgsjet.fits.search.systematics import smooth_variations
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.templates import TaggerTemplates, Template

ALL_PROCESSES = ("higgs", "z", "qcd")


def declare_rate(processes, era="all"):
    return {(era, process): (1.05, 1 / 1.05) for process in processes}


@pytest.fixture(scope="module")
def templates_with_z():
    return Toy(SMALL, simulated_count=2000, z_count=1000).build_templates(np.random.default_rng(1), mu=None)


@pytest.mark.parametrize(
    ("declared", "rate_errors", "expected_factors"),
    [
        ({}, {}, [1.025, 1.2]),
        ({"rates": {"Lumi_13TeV": declare_rate(ALL_PROCESSES)}}, {}, [1.05, 1.2]),
        ({"rates": {"lumi": declare_rate(["higgs", "z"])}}, {}, [1.05, 1.2]),
        ({"rates": {"vdm": declare_rate(ALL_PROCESSES)}, "groups": {"vdm": "luminosity"}}, {}, [1.05, 1.2]),
        ({"rates": {"lumi": declare_rate(ALL_PROCESSES, era="other")}}, {}, [1.025, 1.2]),
        ({"rates": {"trigger": declare_rate(ALL_PROCESSES)}}, {}, [1.025, 1.05, 1.2]),
        ({"rates": {"theory": declare_rate(["z"])}}, {}, [1.025, 1.05]),
        ({"rates": {"theory": declare_rate(["higgs"])}}, {}, [1.025, 1.2]),
        ({"rates": {"theory": declare_rate(["z"])}}, {"z": 0.1}, [1.025, 1.05, 1.1]),
        ({"rate_envelopes": [("all", "z")]}, {}, [1.025]),
    ],
)
def test_declared_rate_replaces_builtin_error_of_its_kind(templates_with_z, declared, rate_errors, expected_factors):
    settings = update_settings(SMALL, rate_errors=rate_errors)
    (inputs,) = build_category_inputs(templates_with_z, "toy", replace(METADATA, **declared), settings)
    template = inputs.templates["z"]
    actual_factors = [
        up.sum() / template.yields.sum()
        for name, (up, _) in template.variations.items()
        if not name.startswith(EFFICIENCY)
    ]
    assert sorted(actual_factors) == pytest.approx(expected_factors)


def test_scale_factor_scales_tightest_band_and_preserves_total():
    tagger_bands = {"working_point": 2.0, "scale_factors": [{"value": 0.8, "error": 0.04, "processes": ["higgs"]}]}
    search = build_search(Toy(update_settings(MEDIUM, taggers={"toy": tagger_bands}), z_count=5000), mu=None)
    assert search.templates.bands.efficiencies == (0.3, 0.05, pytest.approx(0.0228, abs=0.004))

    likelihood = search.expected_model.likelihood
    fit_mask = search.smooth_categories[0].inputs.fit_mask
    unscaled_signal = get_nominal_yields(search.templates, "higgs")[:, fit_mask]
    for pull, expected_factor in (0, 0.8), (1, 0.84), (-1, 0.76):
        values = likelihood.replace_values(likelihood.start, {"scale factor 1": pull, "tagger efficiency of z": 1})
        signal_bins = likelihood.compute_sample_yields(values)[likelihood.samples.index("process higgs")]
        (signal,) = search.expected_model.unflatten_bins(signal_bins)
        assert signal[-1].sum() == pytest.approx(expected_factor * unscaled_signal[-1].sum())
        assert signal.sum() == pytest.approx(unscaled_signal.sum(), rel=1e-3)


def test_user_names_do_not_collide_with_builtin_names():
    toy = Toy(SMALL)
    templates = toy.build_templates(np.random.default_rng(1), mu=None)
    signal = get_nominal_yields(templates, "higgs")

    def compute_expected_results(systematic, process):
        variations = {f"{systematic}_up": 1.3 * signal, f"{systematic}_down": 0.7 * signal}
        histograms = {
            (*KEY, process): toy.build_histogram(templates.bands, 0.01, nominal=signal, **variations),
            (*KEY, "qcd"): templates.histograms[*KEY, "qcd"],
        }
        metadata = replace(METADATA, roles={process: "signal", "qcd": "background"})
        entry = TaggerSearch("toy", TaggerTemplates(templates.bands, histograms), metadata, SMALL, 1).build_ranking()
        assert entry.mu_error > 0.3
        return [entry.z.value, entry.mu_error, *entry.upper_limit]

    expected = compute_expected_results("w", "higgs")
    assert_allclose(compute_expected_results("mu", "QCD"), expected, rtol=1e-6)
    assert_allclose(compute_expected_results("rate of QCD", "QCD ridge"), expected, rtol=1e-6)


@pytest.mark.slow
def test_fits_converge_with_noisy_shape_variations():
    # Newton's step omits the variations' curvature, which can make it oscillate about the minimum.
    toy = Toy(update_settings(MEDIUM, min_shape_events=0), z_count=10_000)
    rng = np.random.default_rng(1)
    templates = toy.build_templates(rng, mu=None)
    z_yields = get_nominal_yields(templates, "z")
    variations = {
        f"{name}_{side}": z_yields * rng.lognormal(0, 0.25, z_yields.shape) for name in "abc" for side in ("up", "down")
    }
    templates = replace_histogram(
        templates, "z", toy.build_histogram(templates.bands, 1, nominal=z_yields, **variations)
    )
    likelihood = TaggerSearch("toy", templates, METADATA, toy.settings, 1).expected_model.likelihood
    deviances = [likelihood.fit(likelihood.generate_toy(likelihood.data, rng)).deviance for _ in range(60)]
    assert max(deviances) < 2 * likelihood.bin_count


def test_variations_of_small_sample_keep_only_their_rate():
    samples = 50.0 * np.random.default_rng(1).poisson(0.5, (3, 4, 3, 14))
    nominal = samples[0]
    sides = samples[1:]
    actual = smooth_variations(Template(nominal, 50 * nominal, {"jes": sides}), min_events=1000).variations["jes"]
    rate_factors = sides.sum(axis=(2, 3)) / nominal.sum(axis=(1, 2))
    assert_allclose(actual, nominal * rate_factors[..., None, None])
