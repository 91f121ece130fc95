"""The sums of histograms over processes and eras, compared with plain NumPy."""

import hist
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.files import read_histograms
from higgsjet.fits.core.region_yields import N_MINUS_1_SUFFIX, SIDEBANDS_SUFFIX, YIELD, RegionHistograms
from higgsjet.fits.core.root_histograms import write_histogram_stacks

REGIONS = ["signal", "control"]
VARIATIONS = ["nominal", "jes_up", "jes_down", "lumi_up", "lumi_down"]
ROLES = {"higgs": "signal", "qcd": "background", "top": "minor", "unfilled": "minor", "collisions": "data"}
LUMINOSITIES = {"2017": 40.0, "2018": 60.0}
SIMULATED_KEYS = [(era, process) for era in LUMINOSITIES for process in ("higgs", "qcd", "top")]
DATA_KEY = ("2018", "collisions")


def build_random_histogram(rng, variations, *axes):
    histogram = hist.Hist(
        hist.axis.StrCategory(REGIONS, name="region", overflow=False),
        hist.axis.StrCategory(variations, name="variation", overflow=False),
        *axes,
        storage=hist.storage.Weight(),
    )
    histogram.view()[...] = rng.integers(10, 100, (*histogram.shape, 2))
    return histogram


@pytest.fixture(scope="module")
def region_histograms():
    """Two simulated eras, of which only 2018 has data, and only in the control region."""
    rng = np.random.default_rng(0)
    mass_axes = [hist.axis.Regular(3, 0, 3, name="mass")]
    axes_by_name = {YIELD: [], YIELD + SIDEBANDS_SUFFIX: [], "mass": mass_axes, "mass" + N_MINUS_1_SUFFIX: mass_axes}
    histograms = {}
    for name, axes in axes_by_name.items():
        histograms[name] = {key: build_random_histogram(rng, VARIATIONS, *axes) for key in SIMULATED_KEYS}
        histograms[name][DATA_KEY] = build_random_histogram(rng, ["nominal"], *axes)
    return RegionHistograms(histograms, ROLES, {DATA_KEY: ["control"]})


def sum_backgrounds(histograms, region, eras):
    """Return the background's nominal values, variances, and up and down errors."""
    selected = [histograms[era, process] for era in eras for process in ("qcd", "top")]
    region_index = REGIONS.index(region)
    values = np.sum([histogram.values()[region_index] for histogram in selected], axis=0)
    variances = np.sum([histogram.variances()[region_index, 0] for histogram in selected], axis=0)
    nominal, jes_up, jes_down, lumi_up, lumi_down = values
    jes_shifts = np.array([nominal, jes_up, jes_down]) - nominal
    lumi_shifts = np.array([nominal, lumi_up, lumi_down]) - nominal
    up = np.hypot(jes_shifts.max(axis=0), lumi_shifts.max(axis=0))
    down = np.hypot(jes_shifts.min(axis=0), lumi_shifts.min(axis=0))
    return nominal, variances, up, down


@pytest.mark.parametrize("eras", [["2017"], ["2017", "2018"]])
@pytest.mark.parametrize("region", REGIONS)
def test_systematics_add_linearly_over_processes_and_in_quadrature_over_sources(region_histograms, region, eras):
    actual = region_histograms.sum_processes("mass", region, ["qcd", "top"], eras)
    assert_allclose(actual, sum_backgrounds(region_histograms.histograms["mass"], region, eras))


def test_sum_of_no_processes_is_zero(region_histograms):
    assert_array_equal(region_histograms.sum_processes("mass", "signal", [], ["2018"]), np.zeros((4, 3)))


@pytest.mark.parametrize(("region", "eras"), [("signal", ["2017", "2018"]), ("control", ["2018"])])
def test_yields_sum_eras_with_data_or_else_all_eras(region_histograms, region, eras):
    actual = region_histograms.build_yields(LUMINOSITIES, None, {}, []).regions[region]
    assert list(actual.processes) == ["higgs", "qcd", "top"]
    assert actual.luminosity == sum(LUMINOSITIES[era] for era in eras)
    for count, name in (actual.background, YIELD), (actual.sidebands, YIELD + SIDEBANDS_SUFFIX):
        expected = sum_backgrounds(region_histograms.histograms[name], region, eras)
        assert_allclose([count.value, count.error**2, count.up, count.down], expected)


def test_data_is_counted_only_in_its_eras_and_regions(region_histograms):
    yields = region_histograms.build_yields(LUMINOSITIES, None, {}, [])
    expected = region_histograms.histograms[YIELD][DATA_KEY]["control", "nominal"].value
    assert yields.regions["control"].data == expected
    assert yields.by_era["2018"]["control"].data == expected
    assert yields.by_era["2017"]["control"].data is None
    assert yields.regions["signal"].data is None


def test_flat_form_round_trips(region_histograms):
    assert RegionHistograms.from_flat(region_histograms.to_flat(), ROLES) == region_histograms


def test_root_histograms_have_nominal_and_variations_of_booked_histograms_only(region_histograms, tmp_path):
    actual = read_histograms(write_histogram_stacks(tmp_path / "a.root", region_histograms.iter_root_stacks()))
    expected_values = region_histograms.histograms["mass"]["2017", "top"].values()[REGIONS.index("control")]
    assert_array_equal(actual["regions/control/2017/top/mass"].values(), expected_values[0])
    assert_array_equal(actual["regions/control/2017/top/mass_variations"].values(), expected_values.T)
    assert {path.split("/")[-1] for path in actual} == {"mass", "mass_variations"}
    assert "regions/control/2018/collisions/mass_variations" not in actual
