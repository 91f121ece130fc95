"""Checks of the search's method, free rates, scale factor files and mass edges."""

import pytest

from higgsjet.config import load_config
from higgsjet.errors import UserError

SAMPLES = {
    "higgs": {"role": "signal", "files": "higgs.root", "cross_section": 1},
    "tt": {"role": "minor", "files": "tt.root", "cross_section": 1},
    "data": {"role": "data", "files": "data.root"},
}
WORKING_POINT = {"beta3": {"working_point": 1}}


def build_config(search, **changes):
    return load_config(
        "demo", **{"samples": SAMPLES, "taggers": ["beta3"], "figures": None, "search": search} | changes
    )


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"method": "passfail"}, "search.method"),
        ({"method": "pass-fail", "taggers": {"beta3": {"efficiencies": [0.5, 0.1]}}}, "one cut, and this entry has 2"),
        ({"method": "pass-fail", "efficiencies": [0.1]}, "search.efficiencies: .* no effect"),
        ({"pass_fail": {"residual_order": [1, 1]}}, "residual_order: .* because search.method is bands"),
        ({"free": ["higgs"]}, "search.free: unknown minor process 'higgs'"),
        ({"free": "tt", "candle": "tt"}, "tt is also search.candle"),
        ({"free": "tt", "rate_errors": {"tt": 0.1}}, "tt is in search.free"),
        ({"scale_factors": "file.json"}, "search.taggers.beta3.working_point"),
        ({"scale_factors": {"file": "file.json", "eras": 2018}, "taggers": WORKING_POINT}, "unknown era '2018'"),
        ({"mass_bins": [40, 60, 50, 80, 100]}, "search.mass_bins: the edges must increase"),
        ({"mass_bins": [40, 60, 80, 100, 150], "mass_range": [50, 150]}, "mass_range differs"),
        ({"mass_bins": 2}, "search.mass_bins: .* greater than or equal to 4"),
    ],
)
def test_invalid_search_is_refused(search, message):
    with pytest.raises(UserError, match=message):
        build_config(search)


def test_search_without_simulated_qcd_has_only_its_own_figures():
    figure_names = build_config({"method": "pass-fail"}).figure_names
    assert {"post-fit", "transfer-factors"} <= set(figure_names)
    assert not {"roc", "mass"} & set(figure_names)
    assert "transfer-factors" not in build_config({}).figure_names


def test_network_needs_simulated_qcd():
    with pytest.raises(UserError, match="lund-cnn is trained against a sample with the role background"):
        build_config({}, taggers=["lund-cnn"])
