"""The search fits data only with simulation that has the same blinding and eras."""

import awkward as ak
import nano
import numpy as np
import pytest

from higgsjet import pipeline
from higgsjet.config import Config
from higgsjet.settings import validate_settings

QCD_COUNT = 12_000
Z_COUNT = 3000
SEARCH = {
    "mass": "FatJet_otherMass",
    "mass_range": [54, 194],
    "mass_bins": 10,
    "pt_edges": [450, 1200],
    "efficiencies": [0.5, 0.15],
    "order": [1, 0],
    "candle": "z",
    "rate_errors": {"z": 0.01},
    "tagger_error": 0.01,
    "scan_masses": [70],
    "toys": 10,
    "replicas": 5,
}
REGIONS = {
    "run": {},
    "region": {"regions": {"signal": {"blind": {"FatJet_otherMass": [110, 152], "msd": [90, 120]}}}},
}
"""The blinding: the run's window in both masses, or a region's own."""


def generate_jets(event_count, seed, peak=None):
    """Return branches with two independent masses. Only `otherMass` has the peak; 40% of `msoftdrop` is blinded."""
    rng = np.random.default_rng(seed)
    soft_drop_mass = rng.uniform(80, 150, event_count)
    jets = {
        "pt": 460 + rng.exponential(80, event_count),
        "eta": 0.0,
        "phi": 0.0,
        "mass": soft_drop_mass,
        "msoftdrop": soft_drop_mass,
        "otherMass": rng.normal(peak, 8, event_count) if peak else 50 + rng.exponential(90, event_count),
        "rawFactor": 0.0,
        "n2b1": 0.2,
        "btagHbb": 1.0,
        "mine": rng.normal(1.5 if peak else 0, 1, event_count),
    }
    return {
        "run": np.full(event_count, seed),
        "luminosityBlock": np.ones(event_count, int),
        "event": np.arange(event_count),
        "genWeight": np.ones(event_count),
        "FatJet": ak.unflatten(ak.zip(jets), np.ones(event_count, int)),
    }


@pytest.fixture(scope="module", params=REGIONS.values(), ids=list(REGIONS))
def search_result(tmp_path_factory, request):
    """Run a blinded search on two simulated eras, of which only the first, of 1/fb, has data."""
    directory = tmp_path_factory.mktemp("search")
    processes = {"higgs": ("signal", 125, 100), "qcd": ("background", None, QCD_COUNT), "z": ("minor", 85, Z_COUNT)}
    samples = {}
    for era in "recorded", "planned":
        for process, (_, peak, expected_count) in processes.items():
            branches = generate_jets(6000, len(samples) + 1, peak)
            samples[f"{process}-{era}"] = {
                "process": process,
                "era": era,
                "cross_section": expected_count / 1000,
                "files": nano.write_events(directory / f"{process}-{era}.root", branches),
            }
    components = [generate_jets(QCD_COUNT, 10), generate_jets(Z_COUNT, 11, 85)]
    data = {name: ak.concatenate([component[name] for component in components]) for name in components[0]}
    data_file = nano.write_events(directory / "data.root", data, without=["genWeight"])
    settings = {
        "eras": {"recorded": {"luminosity": 1}, "planned": {"luminosity": 9}},
        "processes": {process: {"role": role} for process, (role, _, _) in processes.items()},
        "samples": samples | {"data": {"role": "data", "era": "recorded", "files": data_file}},
        "selection": {"b_tag": nano.TAG},
        "taggers": ["FatJet_mine"],
        "fit": {"replicas": 20},
        "search": SEARCH,
        "figures": ["mass-scan"],
    } | request.param
    return pipeline.run(validate_settings(Config, settings, "test"), directory / "run", workers=1).search


def test_simulation_is_blinded_in_same_masses_as_data(search_result):
    measurement = search_result.measurement
    assert measurement.withheld is None
    assert measurement.candle.error < 0.1
    assert measurement.candle.value == pytest.approx(1, abs=0.2)  # unblinded simulation gives 0.6


def test_expected_results_omit_era_without_data(search_result):
    assert search_result.eras == ["recorded"]
    assert search_result.luminosity == 1
    expected_qcd = QCD_COUNT * (np.exp(-4 / 90) - np.exp(-144 / 90))
    assert sum(band.qcd for band in search_result.ranking["FatJet_mine"].bands) == pytest.approx(expected_qcd, rel=0.1)


def test_bins_of_the_blinded_window_are_not_fitted(search_result, request):
    observed = search_result.measurement.projections["pre-fit band 0"].observed
    expected = [4, 5, 6] if request.node.callspec.id == "region" else [4, 5]
    assert np.flatnonzero(~np.isfinite(np.array(observed, float))).tolist() == expected
