"""The search's templates from few or negatively weighted events, against closed-form truths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from search_helpers import KEY, update_settings
from toy_search import METADATA, SETTINGS, SMALL, Toy, compute_peak_density, compute_qcd_density

from higgsjet.fits.core import inference
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs_builder import build_category_inputs
from higgsjet.fits.search.fit_category_builder import build_expected_categories, build_observed_categories
from higgsjet.fits.search.tagger_search import TaggerSearch
from higgsjet.fits.search.template_noise import check_minor_sample_sizes, combine_noise_modes
from higgsjet.fits.search.template_smoothing import TemplateSmoother
from higgsjet.fits.search.templates import TaggerTemplates, create_empty_template

NARROW_RANGE = update_settings(SETTINGS, mass_range=(68, 166), mass_bins=14, order=(2, 1))


class TemplateToy:
    """Exact QCD and signal yields, from which searches with further or replaced histograms are built."""

    def __init__(self, settings):
        self.settings = settings
        self.toy = Toy(settings)
        self.rng = np.random.default_rng(7)
        self.bands = self.toy.build_bands(self.rng)
        self.qcd = self.compute_yields(400_000, compute_qcd_density, mean_score=0)
        self.signal = self.compute_yields(200, compute_peak_density, mean_score=2)

    def compute_yields(self, total, mass_density, mean_score):
        return total * self.toy.compute_fractions(self.bands, mass_density, mean_score)

    def compute_mixture(self):
        """Return a Z whose well-tagged jets peak, while the others have a broad spectrum: it does not factorise."""
        matched = self.compute_yields(2500, lambda mass: norm.pdf(mass, 90, 7), mean_score=2)
        unmatched = self.compute_yields(2500, lambda mass: norm.pdf(mass, 100, 30), mean_score=0)
        return matched + unmatched

    def build_histogram(self, yields, event_weight=0):
        return self.toy.build_histogram(self.bands, event_weight, nominal=yields)

    def sample_histogram(self, yields, event_count):
        event_weight = yields.sum() / event_count
        return self.build_histogram(event_weight * self.rng.poisson(yields / event_weight), event_weight)

    def build_templates(self, **histograms):
        """Return the templates of one category, with `histograms` by process besides the exact QCD and signal."""
        defaults = {"qcd": self.build_histogram(self.qcd, 30), "higgs": self.build_histogram(self.signal)}
        histograms_by_key = {(*KEY, process): histogram for process, histogram in (defaults | histograms).items()}
        return TaggerTemplates(self.bands, histograms_by_key)

    def build_inputs(self, **histograms):
        (inputs,) = build_category_inputs(self.build_templates(**histograms), "toy", METADATA, self.settings)
        return inputs

    def compute_expected_z(self, **histograms):
        categories = build_expected_categories([self.build_inputs(**histograms)], self.settings)
        model = BandModel(self.settings, categories)
        return inference.compute_significance(model.likelihood, model.likelihood.data, model.best_fit)

    def compute_signed_z(self, **histograms):
        categories = build_observed_categories([self.build_inputs(**histograms)], self.settings, None)
        model = BandModel(self.settings, categories)
        data, best_fit, _ = model.fit_data(model.likelihood.data)
        return inference.compute_signed_root(model.likelihood, data, best_fit)


@pytest.mark.parametrize("event_count", [300, 3000, 300_000])
def test_negative_weights_keep_nominal_and_varied_totals(event_count):
    toy = TemplateToy(SMALL)
    expected_counts = event_count * toy.signal / toy.signal.sum()
    shape = (2, *toy.signal.shape)
    positive_counts = toy.rng.poisson(0.65 * expected_counts, shape)
    negative_counts = toy.rng.poisson(0.35 * expected_counts, shape)
    yields = positive_counts - negative_counts
    histogram = create_empty_template(["nominal", "jes_up"], len(toy.bands), SMALL.pt_edges, SMALL.mass_edges)
    histogram[...] = np.stack([yields, positive_counts + negative_counts], axis=-1)

    inputs = toy.build_inputs(higgs=histogram)
    template = inputs.templates["higgs"]
    actual = np.array([template.yields, *template.variations["systematic jes"]])
    assert actual.min() >= 0
    nominal_total, up_total = yields[:, :, inputs.fit_mask].sum(axis=(1, 2))
    expected_totals = [nominal_total, up_total, 2 * nominal_total - up_total]
    assert_allclose(actual[:, :, inputs.fit_mask].sum(axis=(1, 2)), expected_totals)


def test_smoothed_template_is_closer_to_truth_than_its_sample():
    toy = TemplateToy(NARROW_RANGE)
    fit_mask = toy.build_inputs().fit_mask
    truth = toy.compute_mixture() * fit_mask

    def compute_chi2(yields):
        return np.sum((yields - truth)[:, fit_mask] ** 2 / toy.qcd[:, fit_mask])

    for event_count, max_ratio in (400, 0.3), (10_000, 0.5), (50_000, 0.8):
        event_weight = truth.sum() / event_count
        sample = event_weight * toy.rng.poisson(truth / event_weight)
        smoothed = TemplateSmoother(sample, event_weight * sample, fit_mask).smooth_yields(sample)
        assert compute_chi2(smoothed) < max_ratio * compute_chi2(sample)
        assert_allclose(smoothed.sum(axis=(1, 2)), sample.sum(axis=(1, 2)))


@pytest.mark.parametrize("process", ["higgs", "z"])
def test_template_of_one_event_keeps_its_yield_and_variance(process):
    toy = TemplateToy(SMALL)
    event_weight = 40
    yields = np.zeros(toy.qcd.shape)
    yields[1, 0, 3] = event_weight
    template = toy.build_inputs(**{process: toy.build_histogram(yields, event_weight)}).templates[process]
    assert_allclose(template.yields.sum(axis=(1, 2)), yields.sum(axis=(1, 2)), atol=1e-9)
    assert template.variance.sum() == pytest.approx(event_weight**2)
    assert np.isfinite(list(template.variations.values())).all()


def test_combined_noise_modes_keep_covariance_of_total_and_drop_exchanges_between_processes():
    rng = np.random.default_rng(3)
    shape = (2, 2, 3)
    yields = {process: rng.uniform(500, 1000, shape) for process in ("w", "z", "tt")}
    modes = {process: rng.normal(0, 0.2, (10, *shape)) for process in yields}
    joint_modes = combine_noise_modes(modes, yields, np.ones(shape))

    assert len(joint_modes) == np.prod(shape)
    changes = np.concatenate([modes[process] * yields[process] for process in yields]).reshape(30, -1)
    joint_changes = np.array([sum(mode[process] * yields[process] for process in mode).ravel() for mode in joint_modes])
    assert_allclose(joint_changes.T @ joint_changes, changes.T @ changes, atol=1e-6)


def test_result_is_withheld_if_minor_sample_has_fewer_events_than_noise_parameters():
    toy = TemplateToy(SETTINGS)
    z_boson_yields = 20 * toy.compute_mixture()
    assert check_minor_sample_sizes([toy.build_inputs(z=toy.sample_histogram(z_boson_yields, 1000))]) is None
    templates = toy.build_templates(z=toy.sample_histogram(z_boson_yields, 15))
    ranking = TaggerSearch("toy", templates, METADATA, SETTINGS, seed=1).build_ranking()
    assert "too few to give the minor processes' shapes" in ranking.withheld
    assert ranking.z.value is None


@pytest.mark.slow
def test_small_signal_sample_does_not_raise_expected_significance():
    toy = TemplateToy(NARROW_RANGE)
    z_values = [toy.compute_expected_z(higgs=toy.sample_histogram(toy.signal, 400)) for _ in range(12)]
    assert np.mean(z_values) == pytest.approx(toy.compute_expected_z(), rel=0.07)


@pytest.mark.slow
def test_small_minor_sample_that_does_not_factorise_does_not_bias_signal():
    toy = TemplateToy(NARROW_RANGE)
    z_boson_yields = toy.compute_mixture()
    differences = []
    for _ in range(12):
        data = toy.build_histogram(toy.rng.poisson(toy.qcd + z_boson_yields).astype(float), 1)
        expected = toy.compute_signed_z(data=data, z=toy.build_histogram(z_boson_yields))
        actual = toy.compute_signed_z(data=data, z=toy.sample_histogram(z_boson_yields, 400))
        differences.append(actual - expected)
    assert abs(np.mean(differences)) < 0.35
