"""Closed-form toy histograms for the search, at its typical size, and stock pyhf's fit of a workspace.

QCD's score is a unit Gaussian, and the signal's is higher by `SIGNAL_SEPARATION`. A ridge is a function of the mass,
the pT and the score, which returns the amount by which it raises the score. Nothing here uses the fit's own model.
"""

from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyhf
from numpy.polynomial.polynomial import polyval2d
from scipy.special import ndtr
from scipy.stats import norm

from higgsjet.fits.eft.weights import TERMS
from higgsjet.fits.search.bands import Bands, make_bands
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.templates import TaggerTemplates, create_empty_template

RHO_WINDOW = (-6.0, -2.1)
SIGNAL_SEPARATION = 2.15
Z_SEPARATION = 1.2
HIGGS_PEAK_GEV = 121.0
Z_PEAK_GEV = 89.0
PEAK_WIDTH_GEV = 8.5
POINTS_PER_BIN = 4
"""The integration points in each bin of pT and of mass."""
RIDGE_INVERSION_STEPS = 8
CONTROL_SIZE_RATIO = 10
CONTROL_SCORE_OFFSET = -0.1
CONTROL_SCORE_DRIFT = 0.05

SETTINGS = SearchSettings(pt_edges=(475, 510, 550, 600, 675, 800, 1200))
SMALL = SearchSettings(
    pt_edges=(475, 550, 1200),
    mass_range=(68, 166),
    mass_bins=7,
    efficiencies=(0.3, 0.05, 0.01),
    order=(1, 1),
    scan_masses=(90, 125),
    toys=10,
    replicas=5,
)
METADATA = TemplateMetadata({"higgs": "signal", "qcd": "background", "z": "minor", "data": "data"}, RHO_WINDOW)


def compute_qcd_density(mass):
    return np.exp(-(mass - 40) / 85) / 72


def compute_peak_density(mass, position=HIGGS_PEAK_GEV, width=PEAK_WIDTH_GEV):
    """Return the density of a Gaussian peak with a broad tail towards low masses."""
    return 0.8 * norm.pdf(mass, position, width) + 0.2 * norm.pdf(mass, position - 16, 35)


def compute_zero_ridge(mass, pt, score):
    return np.zeros_like(score)


def make_learnt_ridge(height):
    """Return the ridge of a network that was trained at one mass: `height` times the log of the likelihood ratio."""

    def compute_ridge(mass, pt, score):
        return height * np.log(compute_peak_density(mass) / compute_qcd_density(mass)) / SIGNAL_SEPARATION

    return compute_ridge


def make_gaussian_ridge(height, position=HIGGS_PEAK_GEV, width=PEAK_WIDTH_GEV, score_factor=lambda score: 1):
    """Return a ridge that is a Gaussian in the mass, times the function `score_factor` of the score."""

    def compute_ridge(mass, pt, score):
        return height * np.exp(-(((mass - position) / width) ** 2) / 2) * score_factor(score)

    return compute_ridge


def _subdivide_edges(edges):
    """Return `edges` with each bin divided into `POINTS_PER_BIN` equal bins."""
    fractional_indices = np.arange(0, len(edges) - 0.99, 1 / POINTS_PER_BIN)
    return np.interp(fractional_indices, np.arange(len(edges)), edges)


def _compute_centres(edges):
    return (edges[1:] + edges[:-1]) / 2


class Truth(NamedTuple):
    bands: Bands
    simulated_qcd_fractions: np.ndarray
    resonances: dict
    """The exact histograms, by process."""
    data: np.ndarray | None


@dataclass(frozen=True)
class Toy:
    """The binning and the event counts of a toy search."""

    settings: SearchSettings = SETTINGS
    qcd_count: float = 700_000
    """The expected QCD events in the data."""
    simulated_count: float = 14_000
    """The effective simulated events of QCD, and of a sampled signal."""
    higgs_count: float = 245
    z_count: float = 0
    is_signal_sampled: bool = False
    """Whether the signal's template is drawn from `simulated_count` events, as QCD's always is, or is exact."""

    def build_bands(self, rng, ridge=compute_zero_ridge):
        """Return bands from randomly drawn QCD events, so that the thresholds have their statistical noise."""
        event_count = int(self.simulated_count)
        mass = 40 + rng.exponential(85, 3 * event_count)
        pt = 475 * (1 + rng.pareto(5, 3 * event_count))
        rho = 2 * np.log(mass / pt)
        is_selected = (mass < 201) & (pt < 1200) & (rho > RHO_WINDOW[0]) & (rho < RHO_WINDOW[1])
        mass = mass[is_selected][:event_count]
        pt = pt[is_selected][:event_count]
        score = rng.normal(size=event_count)
        return make_bands(
            self.settings,
            "toy",
            score=score + ridge(mass, pt, score),
            mass=mass,
            pt=pt,
            weight=np.ones(event_count),
            identity=np.arange(event_count, dtype=np.uint64),
        )

    def compute_fractions(self, bands, mass_density, mean_score=0.0, ridge=compute_zero_ridge):
        """Return the fraction of a process in each (band, pT, mass) bin, integrated on a finer grid."""
        pt_edges = _subdivide_edges(self.settings.pt_edges)
        mass_edges = _subdivide_edges(self.settings.mass_edges)
        pt, mass = np.meshgrid(_compute_centres(pt_edges), _compute_centres(mass_edges), indexing="ij")
        rho = 2 * np.log(mass / pt)
        is_in_window = (rho > RHO_WINDOW[0]) & (rho < RHO_WINDOW[1])
        density = -np.diff(pt_edges**-5.0)[:, None] * mass_density(mass) * is_in_window

        clipped_rho = rho.clip(*bands.rho_range)
        log_pt = np.log(pt.clip(*bands.pt_range))
        cuts = [
            np.interp(polyval2d(clipped_rho, log_pt, coefficients), bands.gaussian_quantiles, bands.score_quantiles)
            for coefficients in bands.thresholds
        ]
        if bands.working_point is not None:
            cuts.append(np.full(rho.shape, bands.working_point))
        cuts = np.sort(cuts, axis=0)
        # A fixed-point iteration finds the score that the ridge moves to each cut.
        unshifted_cuts = cuts
        for _ in range(RIDGE_INVERSION_STEPS):
            unshifted_cuts = cuts - ridge(mass, pt, unshifted_cuts)

        band_fractions = np.diff(ndtr(unshifted_cuts - mean_score), axis=0, prepend=0, append=1)
        fractions = density * band_fractions / density.sum()
        shape = (len(fractions), -1, POINTS_PER_BIN, self.settings.mass_bin_count, POINTS_PER_BIN)
        return fractions.reshape(shape).sum(axis=(2, 4))

    def compute_qcd_yields(self, bands, ridge=compute_zero_ridge):
        """Return the exact (band, pT, mass) yields of QCD."""
        return self.qcd_count * self.compute_fractions(bands, compute_qcd_density, ridge=ridge)

    def build_histogram(self, bands, event_weight, **yields_by_variation):
        """Return a histogram of events that all have `event_weight`. A weight of 0 gives an exact template."""
        settings = self.settings
        histogram = create_empty_template(yields_by_variation, len(bands), settings.pt_edges, settings.mass_edges)
        yields = np.array(list(yields_by_variation.values()))
        histogram[...] = np.stack([yields, event_weight * abs(yields)], axis=-1)
        return histogram

    def build_templates(
        self,
        rng,
        mu=0.0,
        simulated_ridge=compute_zero_ridge,
        data_ridge=compute_zero_ridge,
        key=("signal", "all"),
        bands=None,
        has_variations=False,
    ):
        """Return the histograms of the (region, era) `key`, with data that are drawn at the signal strength `mu`.

        A `mu` of None leaves the data out. `has_variations` adds the resonances' jet mass scale and resolution.
        """
        bands = bands or self.build_bands(rng, simulated_ridge)
        truth = self.compute_truth(bands, mu, simulated_ridge, data_ridge, has_variations)
        return self.draw_templates(rng, truth, key)

    def compute_truth(self, bands, mu, simulated_ridge, data_ridge, has_variations=False):
        """Return the exact yields from which `draw_templates` draws. The arguments are those of `build_templates`."""
        qcd_fractions = self.compute_fractions(bands, compute_qcd_density, ridge=simulated_ridge)
        expected_data = self.compute_qcd_yields(bands, data_ridge)
        resonances = {
            "higgs": (self.higgs_count, HIGGS_PEAK_GEV, SIGNAL_SEPARATION, mu or 0),
            "z": (self.z_count, Z_PEAK_GEV, Z_SEPARATION, 1),
        }
        histograms = {}
        for process, (event_count, position, mean_score, strength) in resonances.items():
            compute_yields = partial(self._compute_resonance_yields, bands, event_count, mean_score)
            variations = {"nominal": compute_yields(simulated_ridge, position)}
            if has_variations:
                variations["jms_up"] = compute_yields(simulated_ridge, 1.01 * position)
                variations["jms_down"] = compute_yields(simulated_ridge, 0.99 * position)
                variations["jmr_up"] = compute_yields(simulated_ridge, position, width=9.3)
            histograms[process] = self.build_histogram(bands, 0, **variations)
            expected_data += compute_yields(data_ridge, position) * strength
        return Truth(bands, qcd_fractions, histograms, None if mu is None else expected_data)

    def draw_templates(self, rng, truth, key):
        """Return the histograms of the (region, era) `key`, with the simulation and the data drawn from `truth`."""
        bands = truth.bands
        qcd_weight = self.qcd_count / self.simulated_count
        simulated_qcd = qcd_weight * rng.poisson(self.simulated_count * truth.simulated_qcd_fractions)
        histograms = {"qcd": self.build_histogram(bands, qcd_weight, nominal=simulated_qcd), **truth.resonances}
        if self.is_signal_sampled:
            signal_weight = self.higgs_count / self.simulated_count
            sampled_signal = signal_weight * rng.poisson(histograms["higgs"].values()[0] / signal_weight)
            histograms["higgs"] = self.build_histogram(bands, signal_weight, nominal=sampled_signal)
        if truth.data is not None:
            histograms["data"] = self.draw_data(rng, bands, truth.data)
        couplings = self._build_coupling_histograms(bands, histograms["higgs"].values()[0], key)
        histograms_by_key = {(*key, process): histogram for process, histogram in histograms.items()}
        return TaggerTemplates(bands, histograms_by_key, couplings)

    def draw_data(self, rng, bands, expected_yields):
        return self.build_histogram(bands, 1, nominal=rng.poisson(expected_yields).astype(float))

    def compute_control_yields(self, bands, ridge=compute_zero_ridge, size_ratio=CONTROL_SIZE_RATIO):
        """Return the exact yields of a control sample with `size_ratio` times the QCD of the signal regions.

        Its mass spectrum is steeper, and its scores are lower and drift with the mass.
        """

        def compute_offset(mass, pt, score):
            return ridge(mass, pt, score) + CONTROL_SCORE_OFFSET + CONTROL_SCORE_DRIFT * np.log(mass / 100)

        fractions = self.compute_fractions(bands, lambda mass: np.exp(-mass / 70), ridge=compute_offset)
        return size_ratio * self.qcd_count * fractions

    def _compute_resonance_yields(self, bands, event_count, mean_score, ridge, position, width=PEAK_WIDTH_GEV):
        mass_density = partial(compute_peak_density, position=position, width=width)
        return event_count * self.compute_fractions(bands, mass_density, mean_score, ridge)

    def _build_coupling_histograms(self, bands, signal_yields, key):
        """Return the signal's terms with κg, which grow with the pT."""
        relative_pt = np.array(self.settings.pt_edges[:-1])[:, None] / 450
        return {
            term: {(*key, "higgs"): self.build_histogram(bands, 0, nominal=3 * relative_pt**power * signal_yields)}
            for power, term in enumerate(TERMS[1:], start=1)
        }


@contextmanager
def use_minuit():
    """Make stock pyhf use Minuit, with the settings that it needs at the search's yields."""
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-3, strategy=1))
    try:
        yield
    finally:
        pyhf.set_backend("numpy", "scipy")


def fit_with_minuit(spec):
    """Return the parameter of interest and its error, from stock pyhf's fit of the workspace `spec`."""
    with use_minuit():
        workspace = pyhf.Workspace(spec)
        model = workspace.model()
        estimates = pyhf.infer.mle.fit(workspace.data(model), model, return_uncertainties=True)
    value, error = estimates[model.config.poi_index]
    return value, error


def minimize_with_minuit(spec):
    """Run stock pyhf's fit of the workspace `spec` for its time alone."""
    with use_minuit():
        workspace = pyhf.Workspace(spec)
        model = workspace.model()
        # pyhf always computes the errors, and raises if that fails.
        with suppress(pyhf.exceptions.FailedMinimization):
            pyhf.infer.mle.fit(workspace.data(model), model)
