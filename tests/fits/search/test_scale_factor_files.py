"""`search.scale_factors`, against Gaussian peaks that are integrated with the changed parameters."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scale_factor_files import write_scale_factors
from scipy.stats import norm
from search_helpers import update_settings
from toy_search import METADATA, SETTINGS, Toy

from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.fits.core.mass_factors import MassFactors
from higgsjet.fits.search.calibration import apply_calibration
from higgsjet.fits.search.category_inputs_builder import build_category_inputs
from higgsjet.fits.search.morphing import morph_spectrum
from higgsjet.fits.search.templates import Template
from higgsjet.pipeline.resolve.scale_factors import read_calibrations

EDGES = np.array([40, 61, 82, 96, 103, 110, 117, 124, 131, 138, 145, 159, 201.0])
PT_EDGES = (475, 550, 1200)


def read_file(directory, pt_edges=PT_EDGES):
    """Return the calibrations of a config in `directory` that names the file scale_factors.json beside it."""
    search = {"taggers": {"beta3": {"working_point": 1}}, "scale_factors": "scale_factors.json"}
    (directory / "config.yaml").write_text(json.dumps({"taggers": ["beta3"], "search": search}))
    return read_calibrations(load_config(directory / "config.yaml"), {"signal": pt_edges})


@pytest.mark.parametrize(("scale", "resolution"), [(1, 1), (1.03, 1), (0.98, 1.2), (1, 0.9)])
def test_morphed_peak_equals_the_integral_of_the_changed_gaussian(scale, resolution):
    actual = morph_spectrum(np.diff(norm.cdf(EDGES, 121, 9)), EDGES, 121, MassFactors(scale, resolution))
    assert actual == pytest.approx(np.diff(norm.cdf(EDGES, 121 * scale, 9 * scale * resolution)), abs=0.002)
    assert actual.min() >= 0


def test_morphed_flat_spectrum_has_no_edge_effect():
    assert morph_spectrum(np.diff(EDGES), EDGES, 121, MassFactors(1.05, 0.8)) == pytest.approx(
        np.diff(EDGES) / 1.05 / 0.8
    )


def test_factor_is_averaged_over_a_bin_with_a_falling_spectrum(tmp_path):
    write_scale_factors(tmp_path / "scale_factors.json", [450, 600, 900], tagger_efficiency=([0.8, 1.2], 0.1))
    (calibration,) = read_file(tmp_path)
    fraction_above = (600**-4 - 1200**-4) / (550**-4 - 1200**-4)
    expected = np.add.outer([0, 0.1, -0.1], [0.8, 0.8 + 0.4 * fraction_above])
    assert calibration.tables["signal"]["tagger_efficiency"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (None, "can't read"),
        ({"flow": "error"}, "no value for nominal from 475 to 1200 GeV"),
        ({"mass_scale": ([0.1], 0.2)}, "mass_scale must be above 0 and below 10, and is -0.1 for down"),
        ({"mass_resolution": None}, "unknown correction 'mass_resolution'"),
    ],
)
def test_invalid_file_is_refused(tmp_path, options, message):
    if options:
        write_scale_factors(tmp_path / "scale_factors.json", [450, 900], **options)
    with pytest.raises(UserError, match=f"search.scale_factors: .*{message}"):
        read_file(tmp_path)


@pytest.mark.parametrize("method", ["bands", "pass-fail"])
def test_template_gets_all_three_factors_and_their_errors(tmp_path, method):
    write_scale_factors(
        tmp_path / "scale_factors.json",
        [450, 550, 900],
        tagger_efficiency=([0.8, 1.1], 0.05),
        mass_scale=([1.02, 1.02], 0.01),
        mass_resolution=([1.15, 1.15], 0.1),
    )
    (calibration,) = read_file(tmp_path)
    metadata = replace(METADATA, calibrations=[replace(calibration, tagger="toy", processes=["higgs"])])
    settings = update_settings(SETTINGS, method=method, pt_edges=PT_EDGES, taggers={"toy": {"working_point": 2}})
    toy = Toy(settings, z_count=100)
    templates = toy.build_templates(np.random.default_rng(1), None)
    (inputs,) = build_category_inputs(templates, "toy", metadata, settings)
    signal = inputs.templates["higgs"]

    def compute_spectrum(scale, resolution):
        def compute_density(mass):
            core = norm.pdf(mass, 121 * scale, 8.5 * scale * resolution)
            return 0.8 * core + 0.2 * norm.pdf(mass, (121 - 16 * resolution) * scale, 35 * scale * resolution)

        return toy.compute_fractions(templates.bands, compute_density).sum(axis=(0, 1))

    for yields, factors in [
        (signal.yields, (1.02, 1.15)),
        (signal.variations["mass scale file1"][1], (1.01, 1.15)),
        (signal.variations["mass resolution file1"][0], (1.02, 1.25)),
    ]:
        # The toy normalises its spectra within the fitted range, from which a wider peak loses events.
        assert yields.sum(axis=(0, 1)) / yields.sum() == pytest.approx(compute_spectrum(*factors), abs=0.002)
    passing_fraction = norm.sf(2 - 2.15)
    for yields, efficiencies in (signal.yields, [0.8, 1.1]), (signal.variations["scale factor file1"][0], [0.85, 1.15]):
        assert yields[-1].sum(axis=1) / yields.sum(axis=(0, 2)) / passing_fraction == pytest.approx(efficiencies)
    assert "tagger efficiency" not in signal.variations
    assert "tagger efficiency of z" in inputs.templates["z"].variations


def test_efficiency_factor_keeps_the_relative_statistical_uncertainty(tmp_path):
    write_scale_factors(tmp_path / "scale_factors.json", [450, 900], tagger_efficiency=([0.5], 0.05))
    (calibration,) = read_file(tmp_path)
    settings = update_settings(SETTINGS, pt_edges=PT_EDGES, taggers={"toy": {"working_point": 2}})
    templates = Toy(settings).build_templates(np.random.default_rng(1), None)
    (inputs,) = build_category_inputs(templates, "toy", METADATA, settings)
    yields = inputs.sum_signals()
    actual = apply_calibration(Template(yields, (0.1 * yields) ** 2), inputs, calibration)
    assert actual.yields[-1] == pytest.approx(0.5 * yields[-1])
    assert actual.variance == pytest.approx((0.1 * actual.yields) ** 2)
