"""The bands of a tagger's score."""

import pickle

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval2d

from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.core.decorrelation import measure_sculpting
from higgsjet.fits.search.bands import make_bands
from higgsjet.fits.search.settings import SearchSettings

SETTINGS = SearchSettings(efficiencies=(0.02, 0.5, 0.2))
EXPECTED_FRACTIONS = [0.5, 0.3, 0.18, 0.02]


def generate_qcd(event_count, seed):
    """Return the columns of QCD events whose score rises with ρ."""
    rng = np.random.default_rng(seed)
    pt = 450 * rng.random(event_count) ** -0.2
    mass = 40 * np.exp(1.6 * rng.random(event_count))
    identity = rng.integers(2**63, size=event_count).astype(np.uint64)
    rho = 2 * np.log(mass / pt)
    score = 0.4 * rho + rng.normal(size=event_count)
    return {"score": score, "mass": mass, "pt": pt, "weight": np.ones(event_count), "identity": identity}


def assign_bands(bands, events):
    return bands(events["score"], events["mass"], events["pt"], events["identity"])


def compute_band_fractions(band_indices):
    return np.bincount(band_indices) / len(band_indices)


def test_pickled_bands_hold_their_fractions_at_every_mass_of_independent_events():
    bands = make_bands(SETTINGS, "toy", **generate_qcd(40_000, seed=1))
    assert bands.efficiencies == (0.5, 0.2, 0.02)
    assert bands.plain_cut.p_value < 1e-20
    pickled = pickle.dumps(bands)
    assert len(pickled) < 20_000

    events = generate_qcd(40_000, seed=2)
    band_indices = assign_bands(pickle.loads(pickled), events)
    assert compute_band_fractions(band_indices) == pytest.approx(EXPECTED_FRACTIONS, rel=0.12)
    sculpting = measure_sculpting(events["mass"], events["weight"], band_indices == 3, SETTINGS.mass_edges)
    assert sculpting.p_value > 1e-3

    no_events = {name: column[:0] for name, column in events.items()}
    assert len(assign_bands(bands, no_events)) == 0


def test_edges_are_smooth_in_rho_despite_a_small_sample():
    # With a table of raw quantiles, an edge that moves through the scores would inherit every fluctuation of the table.
    bands = make_bands(SETTINGS, "toy", **generate_qcd(5000, seed=1))
    rho = np.linspace(-4.8, -2.2, 60)
    log_pt = np.full_like(rho, np.log(500))
    for coefficients in bands.thresholds:
        cut = np.interp(polyval2d(rho, log_pt, coefficients), bands.gaussian_quantiles, bands.score_quantiles)
        smooth_cut = np.polyval(np.polyfit(rho, cut, 4), rho)
        assert np.std(cut - smooth_cut) < 1e-3


def test_smooth_function_of_score_gives_same_bands():
    events = generate_qcd(10_000, seed=1)
    transformed_events = events | {"score": -1 / (1 + np.exp(3 * events["score"]))}
    expected = assign_bands(make_bands(SETTINGS, "toy", **events), events)
    actual = assign_bands(make_bands(SETTINGS, "toy", **transformed_events), transformed_events)
    assert np.mean(actual != expected) < 0.003


@pytest.mark.parametrize(
    "introduce_ties",
    [
        pytest.param(np.zeros_like, id="constant"),
        pytest.param(np.round, id="rounded"),
        pytest.param(lambda score: np.where(score < -0.5, np.nan, score), id="missing"),
        pytest.param(lambda score: score.clip(max=-1), id="saturated"),
    ],
)
def test_tied_and_missing_scores_are_distributed_among_bands(introduce_ties):
    calibration_events = generate_qcd(20_000, seed=1)
    test_events = generate_qcd(20_000, seed=2)
    for events in calibration_events, test_events:
        events["score"] = introduce_ties(events["score"])
    band_indices = assign_bands(make_bands(SETTINGS, "toy", **calibration_events), test_events)
    assert compute_band_fractions(band_indices) == pytest.approx(EXPECTED_FRACTIONS, rel=0.2)


def test_working_point_is_a_plain_cut():
    settings = SearchSettings(taggers={"toy": {"working_point": 0.5, "efficiencies": []}})
    events = generate_qcd(10_000, seed=1)
    actual = assign_bands(make_bands(settings, "toy", **events), events)
    assert np.array_equal(actual, events["score"] > 0.5)


@pytest.mark.parametrize(
    ("event_count", "expected"),
    [(300, (0.2, 25 / 300)), (1000, (0.07, 0.025)), (12_500, (0.005, 0.002)), (30_000, (0.005, 0.001))],
)
def test_tightest_band_is_as_tight_as_the_sample_size_allows(event_count, expected):
    bands = make_bands(SearchSettings(), "toy", **generate_qcd(event_count, seed=1))
    assert bands.efficiencies[-2:] == expected


@pytest.mark.parametrize("settings", [SETTINGS, SearchSettings(taggers={"toy": {"working_point": 0.5}})])
@pytest.mark.parametrize("event_count", [0, 1, 25])
def test_rejects_too_few_events(settings, event_count):
    with pytest.raises(InsufficientEventsError, match="simulate more"):
        make_bands(settings, "toy", **generate_qcd(event_count, seed=1))
