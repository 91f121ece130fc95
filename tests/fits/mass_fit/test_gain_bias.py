"""Both gains, and the mass fit's workspace, compared with closed forms."""

import hist
import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from higgsjet.fits.mass_fit import gain
from higgsjet.fits.mass_fit.model import build_mass_histogram, build_mass_workspace
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.fits.significance import compute_expected_significance, discovery_significance
from higgsjet.models.cross_validation import compute_subset_scales

SETTINGS = FitSettings(cuts=10).model_copy(update={"replicas": 1})
BIN_EDGES = SETTINGS.mass_edges
BIN_CENTRES = (BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2
BACKGROUND_SHAPE = np.exp(-BIN_CENTRES / 100) / np.exp(-BIN_CENTRES / 100).sum()


class Toy:
    """A generator of events with unit Gaussian scores.

    With `sculpting`, the background at the peak scores that much higher.
    """

    def __init__(self, peak_width, sculpting=0.0, negative_fraction=0.0):
        self.rng = np.random.default_rng(5)
        self.negative_fraction = negative_fraction
        peak = np.exp(-0.5 * ((BIN_CENTRES - 124) / peak_width) ** 2)
        self.signal_shape = peak / peak.sum()
        self.separation = 1.2 - sculpting * peak

    def compute_true_gain(self, boundaries):
        """Return the gain of the categories between the signal efficiencies `boundaries`."""
        boundaries = np.array(boundaries)[:, None]
        terms = self.signal_shape**2 / BACKGROUND_SHAPE
        background_fractions = np.diff(ndtr(ndtri(boundaries) - self.separation), axis=0)
        return np.sqrt(np.sum(terms * np.diff(boundaries, axis=0) ** 2 / background_fractions) / terms.sum())

    def sample_events(self, signal_count, background_count):
        counts = (signal_count, background_count)
        is_signal = np.repeat([True, False], counts)
        shapes = (self.signal_shape, BACKGROUND_SHAPE)
        mass_bin = np.concatenate(
            [self.rng.choice(len(BIN_CENTRES), count, p=shape) for count, shape in zip(counts, shapes, strict=True)]
        )
        mean_weight = np.repeat([100 / signal_count, 1e6 / background_count], counts)
        weight = mean_weight * self.rng.uniform(0.5, 1.5, sum(counts))
        weight[self.rng.random(sum(counts)) < self.negative_fraction] *= -1
        rank = ndtr(self.rng.normal(size=sum(counts)) + ~is_signal * self.separation[mass_bin])
        return gain.ScoredEvents(BIN_CENTRES[mass_bin], weight, is_signal, rank)


@pytest.mark.parametrize(
    ("peak_width", "sculpting", "negative_fraction", "event_count"),
    [(3.5, 0, 0, 2500), (11, 0, 0, 2000), (6, 0.6, 0, 2000), (11, 0, 0.15, 4000)],
)
def test_gain_of_fixed_categories_is_unbiased(peak_width, sculpting, negative_fraction, event_count):
    toy = Toy(peak_width, sculpting, negative_fraction)
    gains = [gain.measure_fixed_category_gain(toy.sample_events(400, event_count), SETTINGS, 0) for _ in range(250)]
    accepted = [estimate.value for estimate in gains if estimate]
    assert len(accepted) > 200
    assert np.mean(accepted) == pytest.approx(toy.compute_true_gain([0, 0.25, 0.5, 0.75, 1]), rel=0.03)


@pytest.mark.parametrize(("peak_width", "sculpting"), [(3.5, 0), (11, 0.6)])
def test_gain_of_one_cut_is_unbiased_in_small_sample(peak_width, sculpting):
    toy = Toy(peak_width, sculpting)
    ratios = []
    for _ in range(150):
        cut = gain.choose_cut(toy.sample_events(300, 600), SETTINGS)
        test = toy.sample_events(300, 600)
        measured = gain.measure_gain(test, test.rank <= cut, SETTINGS, 0, is_validated=True)
        ratios.append(measured.max_sic / toy.compute_true_gain([0, cut]))
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)


def test_gains_of_too_few_events_are_withheld():
    events = Toy(3.5).sample_events(300, 300)
    assert gain.measure_fixed_category_gain(events, SETTINGS, 0) is None
    assert np.isnan(gain.measure_gain(events, events.rank <= 0.25, SETTINGS, 0).max_sic)


@pytest.mark.slow
def test_bootstrap_error_equals_spread_between_samples():
    toy = Toy(8)
    values = [gain.measure_fixed_category_gain(toy.sample_events(1000, 5000), SETTINGS, 0).value for _ in range(400)]
    estimates = [
        gain.measure_fixed_category_gain(toy.sample_events(1000, 5000), FitSettings(replicas=20), 0) for _ in range(50)
    ]
    assert np.mean([estimate.error for estimate in estimates]) == pytest.approx(np.std(values), rel=0.25)


@pytest.mark.parametrize("background_count", [200, 20_000])
def test_workspace_has_significance_of_gain_and_preserves_totals(background_count):
    events = Toy(4, negative_fraction=0.3).sample_events(500, background_count)
    is_minor = np.arange(len(events.mass)) % 5 == 0
    masks = (events.is_signal, ~events.is_signal & ~is_minor, ~events.is_signal & is_minor)
    signal, qcd, minor = (build_mass_histogram(events.mass[mask], events.weight[mask], SETTINGS) for mask in masks)
    workspace = build_mass_workspace(signal, {"qcd": qcd, "minor": minor}, SETTINGS.min_effective_events)
    templates = np.array([sample["data"] for sample in workspace["channels"][0]["samples"]])
    assert templates.sum(axis=1) == pytest.approx([events.weight[mask].sum() for mask in masks])
    assert templates.shape[1] == SETTINGS.mass_bins
    assert templates[1:].sum(axis=0).min() > 0
    z, _ = gain.measure_significance(events, SETTINGS, 0)
    assert compute_expected_significance(workspace) == pytest.approx(z)
    assert discovery_significance(signal, qcd + minor) == pytest.approx(z)


def test_single_bin_is_counting_experiment():
    axis = hist.axis.Regular(1, 0, 1)
    signal = hist.Hist(axis, storage=hist.storage.Weight(), data=[[10.0, 2.0]])
    background = hist.Hist(axis, storage=hist.storage.Weight(), data=[[1e4, 2e3]])
    assert discovery_significance(signal, background) == pytest.approx(10 / np.sqrt(1e4), rel=1e-3)


def test_subset_is_scaled_to_signed_yield():
    weight = np.array([1.0, 1, 1, -1, 1, 1])
    is_tested = np.array([True, True, True, True, False, False])
    assert compute_subset_scales(weight, np.zeros(6, int), is_tested, 1, 4) == pytest.approx([4 / 2])
