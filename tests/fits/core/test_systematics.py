"""The up and down histograms of each nuisance parameter, compared with plain NumPy."""

from dataclasses import replace

import hist
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from higgsjet.fits.core.systematics import Systematics

FILLED_VARIATIONS = ["nominal", "jes_up", "jes_down", "pdf_0", "pdf_1", "pdf_2", "pdf_alpha_up", "pdf_alpha_down"]
TOP = ("2018", "top")
SYSTEMATICS = Systematics(
    roles={"top": "minor", "collisions": "data"},
    shapes=("jes", "pdf_alpha", "pileup"),
    envelopes={"pdf": "hessian"},
    rates={"lumi": {TOP: (1.1, 0.8)}, "other_era": {("2017", "top"): (2, 0.5)}},
)


@pytest.fixture
def histogram():
    """A histogram with random values and variances, also in the flow bins of its mass axis."""
    histogram = hist.Hist(
        hist.axis.StrCategory(["signal", "control"], name="region", overflow=False),
        hist.axis.StrCategory(FILLED_VARIATIONS, name="variation", overflow=False),
        hist.axis.Regular(3, 0, 3, name="mass"),
        storage=hist.storage.Weight(),
    )
    view = histogram.view(flow=True)
    view[...] = np.random.default_rng(0).uniform(1, 2, (*view.shape, 2))
    return histogram


def get_bins(histogram, variation):
    """Return the (regions, mass bins) array of one variation, with the fields `value` and `variance`."""
    return np.asarray(histogram.view(flow=True))[:, histogram.axes["variation"].index(variation)]


@pytest.mark.parametrize(
    ("include_rates", "parameters"),
    [
        (True, ["jes", "pdf_alpha", "pileup", "pdf", "lumi", "other_era"]),
        (False, ["jes", "pdf_alpha", "pileup", "pdf"]),
    ],
)
def test_nominal_is_followed_by_up_and_down_of_each_parameter(histogram, include_rates, parameters):
    combined = SYSTEMATICS.combine_variations(TOP, histogram, include_rates)
    expected = ["nominal", *(f"{name}_{side}" for name in parameters for side in ("up", "down"))]
    assert list(combined.axes["variation"]) == expected


def test_filled_shapes_are_copied(histogram):
    combined = SYSTEMATICS.combine_variations(TOP, histogram)
    for variation in "nominal", "jes_up", "jes_down", "pdf_alpha_up", "pdf_alpha_down":
        assert_array_equal(get_bins(combined, variation), get_bins(histogram, variation))


def test_parameters_that_do_not_affect_process_equal_nominal(histogram):
    combined = SYSTEMATICS.combine_variations(TOP, histogram)
    for variation in "pileup_up", "pileup_down", "other_era_up", "other_era_down":
        assert_array_equal(get_bins(combined, variation), get_bins(histogram, "nominal"))


def test_rates_scale_values_and_variances(histogram):
    combined = SYSTEMATICS.combine_variations(TOP, histogram)
    nominal = get_bins(histogram, "nominal")
    for variation, factor in ("lumi_up", 1.1), ("lumi_down", 0.8):
        assert_allclose(get_bins(combined, variation)["value"], factor * nominal["value"])
        assert_allclose(get_bins(combined, variation)["variance"], factor**2 * nominal["variance"])


@pytest.mark.parametrize("rule", ["extremes", "seven-point", "hessian", "replicas"])
def test_envelope_follows_rule_and_keeps_nominal_variances(histogram, rule):
    nominal = get_bins(histogram, "nominal")
    shifts = np.array([get_bins(histogram, f"pdf_{index}")["value"] - nominal["value"] for index in range(3)])
    if rule == "hessian":
        up_shift = down_shift = np.sqrt((shifts**2).sum(axis=0))
    elif rule == "replicas":
        up_shift = down_shift = np.sqrt(((shifts - shifts.mean(axis=0)) ** 2).sum(axis=0) / (len(shifts) - 1))
    else:
        up_shift = shifts.max(axis=0).clip(0)
        down_shift = (-shifts).max(axis=0).clip(0)
    combined = replace(SYSTEMATICS, envelopes={"pdf": rule}).combine_variations(TOP, histogram)
    assert_allclose(get_bins(combined, "pdf_up")["value"], nominal["value"] + up_shift)
    assert_allclose(get_bins(combined, "pdf_down")["value"], nominal["value"] - down_shift)
    for variation in "pdf_up", "pdf_down":
        assert_array_equal(get_bins(combined, variation)["variance"], nominal["variance"])


def test_data_is_unchanged(histogram):
    assert SYSTEMATICS.combine_variations(("2018", "collisions"), histogram) is histogram
