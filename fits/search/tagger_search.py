"""The expected and observed fits of one tagger. docs/search.md describes the method."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from higgsjet.errors import InsufficientEventsError
from higgsjet.fits.core import inference
from higgsjet.fits.core.intervals import measure_strength
from higgsjet.fits.core.model import MU
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner, spawn_seeds
from higgsjet.fits.deviance import compute_deviance
from higgsjet.fits.eft import constraints
from higgsjet.fits.eft.likelihood import ProfiledCouplings
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search import ridge, signal_models, strengths
from higgsjet.fits.search.asimov_ridge import add_simulated_ridge
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.band_summary import summarise_bands
from higgsjet.fits.search.bootstrap import resample_inputs
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.category_inputs_builder import build_category_inputs, build_control_inputs
from higgsjet.fits.search.fit_category_builder import build_expected_categories, build_observed_categories
from higgsjet.fits.search.measurement import AsimovFit, ObservedFit
from higgsjet.fits.search.metadata import TemplateMetadata
from higgsjet.fits.search.ridge_control import ControlSample, fit_control_sample
from higgsjet.fits.search.sample_size import check_sample_size, check_simulation_size
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.search.template_noise import check_minor_sample_sizes
from higgsjet.fits.search.templates import Histograms, TaggerTemplates
from higgsjet.search_results import (
    ASIMOV_SOURCE,
    BLINDED_DATA_SOURCE,
    DATA_SOURCE,
    Estimate,
    Expected,
    Ranked,
    RidgeControl,
    SearchResult,
    Signal,
)
from higgsjet.settings import Range

RIDGE_DETECTION_P_VALUE = 0.01
"""The p-value below which the simulation counts as having a ridge."""
MAX_SPURIOUS_SIGMA = 4.0
"""A spurious μ that is more standard errors from 0 is a fake signal that the ridge's parameters do not absorb."""
SECONDS_PER_TOY_AND_BIN = 2e-5
# The work of the other tasks, in units of a toy's.
TOYS_PER_REPLICA = 4
TOYS_FOR_OTHER_TASKS = 150
UNSENT_ATTRIBUTES = ("templates", "expected_model", "_inputs_by_higgs_pt")


class TaggerSearch:
    """The expected and observed fits of one tagger.

    The constructor raises `InsufficientEventsError` if the simulation has too little QCD or no signal for any fit.
    """

    def __init__(
        self, name: str, templates: TaggerTemplates, metadata: TemplateMetadata, settings: SearchSettings, seed: int
    ) -> None:
        self.name = name
        self.templates = templates
        self.metadata = metadata
        self.settings = settings
        self.seed = seed
        self.category_inputs = build_category_inputs(templates, name, metadata, settings)
        self.smooth_categories = build_expected_categories(self.category_inputs, settings)
        """The categories of the Asimov data, before the simulation's ridge is added."""
        self._signal_categories = [category for category in self.smooth_categories if not category.inputs.is_control]
        self.has_simulated_qcd = bool(metadata.list_processes("background"))
        if not self.smooth_categories and not self.has_simulated_qcd:
            raise InsufficientEventsError(
                f"search: no region has enough data in {'three' if settings.method == 'bands' else 'two'} bands of "
                f"{name}. Without simulated QCD, a single cut needs search.method: pass-fail"
            )
        if not self.smooth_categories:
            raise InsufficientEventsError(
                f"search: no region has enough QCD in two bands of {name}: simulate more, or check the luminosity"
            )
        if not any(category.inputs.has_fitted_signal for category in self._signal_categories):
            raise InsufficientEventsError(
                f"search: there is no signal in the fitted bins: check search.mass_range {settings.mass_range} "
                "and the pT edges"
            )

    def __getstate__(self) -> dict[str, Any]:
        """Return the state that the tasks of `compute_significances` need, which is a fraction of the whole."""
        cached_inputs = {"control_sample": self.control_sample, "observed_fit": self.observed_fit}
        return cached_inputs | {name: value for name, value in vars(self).items() if name not in UNSENT_ATTRIBUTES}

    @cached_property
    def control_sample(self) -> ControlSample | None:
        """The fit of the ridge's control sample, or None if there is none or the method takes none."""
        if self.templates.ridge_control is None or self.settings.method != "bands":
            return None
        inputs = build_control_inputs(self.templates.ridge_control, self.metadata, self.settings)
        return fit_control_sample(inputs, self.category_inputs, self.settings, self.metadata.blinded)

    @cached_property
    def simulated_ridge(self) -> ridge.RidgeEstimate | None:
        """The ridge in the simulated QCD of all signal regions, or None if QCD is not simulated."""
        if not self.has_simulated_qcd:
            return None
        degree = self.settings.order[0]
        ridges = []
        for category in self._signal_categories:
            qcd = category.inputs.simulated_qcd
            ridges.append(category.measure_ridge(qcd.yields, qcd.variance, degree))
        return ridge.combine_ridges(ridges)

    @cached_property
    def spurious_signal(self) -> Estimate | None:
        """The μ that is fitted to the simulated QCD alone, in the categories that can measure a ridge if any can."""
        if not self.has_simulated_qcd:
            return None
        categories = [category for category in self._signal_categories if category.can_measure_ridge]
        estimates = [
            ridge.fit_spurious_signal(category.inputs, category.qcd_estimate, self.settings.order)
            for category in categories or self._signal_categories
        ]
        values, errors = np.array(estimates).T
        weights = errors**-2
        total_weight = weights.sum()
        return Estimate(value=values @ weights / total_weight, error=total_weight**-0.5) if total_weight else None

    @cached_property
    def observed_fit(self) -> ObservedFit | None:
        """The fit to the data, or None if the histograms have no data."""
        if not any(inputs.data.any() for inputs in self.category_inputs):
            return None
        blinded_window = self.metadata.blinded
        fitted_inputs = self.category_inputs
        if blinded_window and self.templates.sidebands is not None:
            fitted_inputs = self._build_inputs(self.templates.sidebands)
        model = self.build_observed_model(fitted_inputs, blinded_window)
        source = BLINDED_DATA_SOURCE if blinded_window else DATA_SOURCE
        return ObservedFit(model, source, self.category_inputs, blinded_window)

    @cached_property
    def withholding_reason(self) -> str | None:
        """Why this tagger's results are withheld, including the expected ones, or None."""
        reason = check_minor_sample_sizes(self.category_inputs)
        if not reason and self.simulated_ridge:
            reason = ridge.check_ridge_height(self.simulated_ridge, self.settings, "simulation")
        reason = reason or self._check_spurious_signal()
        if not reason and self.observed_fit:
            reason = self.observed_fit.withholding_reason
        return reason or check_sample_size(BandModel(self.settings, self.smooth_categories), "expected events")

    @cached_property
    def expected_model(self) -> BandModel:
        """The model whose counts are the Asimov data of the smoothed simulation, with μ = 1."""
        return self._build_expected_model(self.category_inputs)

    def build_ranking(self, runner: TaskRunner = IN_PROCESS) -> Ranked:
        """Return the tagger's entry in the ranking, with its expected results or the reason to withhold them."""
        bands = self.templates.bands
        summary = summarise_bands(bands, self.category_inputs)
        entry = Ranked(
            withheld=self.withholding_reason,
            mass=self.settings.mass,
            bands=summary.band_yields,
            background_efficiency=bands.efficiencies[bands.sculpting_edge],
            signal_efficiency=summary.signal_efficiency,
            order=self.settings.order,
            spurious_signal=self.spurious_signal,
            ridge=self.simulated_ridge.build_record() if self.simulated_ridge else None,
            ridge_control=self._build_control_record(),
            spectrum=bands.spectrum,
            plain_cut=bands.plain_cut,
            decorrelated_cut=summary.sculpting,
        )
        if entry.withheld:
            return entry
        model = self.expected_model
        try:
            z, known_z = _compute_expected_significances(model)
            z_error, known_z_error = self._bootstrap_significance_errors(runner)
            mu = inference.get_estimate(model.likelihood, model.best_fit, MU)
            upper_limits = inference.compute_expected_limits(model.likelihood, model.best_fit.values)
        except FitError as error:
            return entry.model_copy(update={"withheld": str(error)})
        entry.z = Expected(value=z, error=z_error)
        entry.known_z = Estimate(value=known_z, error=known_z_error)
        entry.mu_error = mu.error
        entry.upper_limit = upper_limits
        return entry

    @property
    def pseudo_data_source(self) -> str:
        """The `source` of the measurement in a run without data."""
        return ASIMOV_SOURCE if self.settings.asimov else "pseudo-data"

    def fit_pseudo_data(self) -> ObservedFit:
        """Fit one pseudo-experiment as data would be fitted, or with `settings.asimov` the expected events."""
        if self.settings.asimov:
            return AsimovFit(self.expected_model, ASIMOV_SOURCE, self.category_inputs)
        rng = np.random.default_rng(self.seed)
        drawn_inputs = [
            replace(category.inputs, data=rng.poisson(category.counts).astype(float))
            for category in add_simulated_ridge(self.smooth_categories, self.settings, RIDGE_DETECTION_P_VALUE)
        ]
        control_sample = self._get_unapplied_control_sample(self.category_inputs)
        model = replace(self.build_observed_model(drawn_inputs, None), control_sample=control_sample)
        return ObservedFit(model, self.pseudo_data_source, self.category_inputs)

    def build_observed_model(self, all_inputs: Sequence[CategoryInputs], blinded_window: Range | None) -> BandModel:
        """Return the model whose counts are the data of `all_inputs` outside `blinded_window`."""
        categories = build_observed_categories(all_inputs, self.settings, blinded_window)
        return BandModel(self.settings, categories, control_sample=self.control_sample)

    def complete_result(self, result: SearchResult) -> None:
        """Set the fields of `result` that only this method has."""

    def measure_signal(self, model: BandModel, runner: TaskRunner = IN_PROCESS) -> tuple[Signal, dict[str, BandModel]]:
        """Return the strengths that are fitted to the counts of `model`, and the split models behind them by name.

        A split model is omitted if one of its strengths scales no event.
        """
        groups = self.metadata.groups
        signal = Signal(mu=measure_strength(model, MU, groups, runner))
        split_models = {}
        if self.settings.strengths:
            process_model = signal_models.split_by_process(model, self.settings.strengths)
            labels = list(self.settings.strengths)
            signal.processes = strengths.fit_joint_strengths(
                process_model, labels, groups, trace_contours=True, runner=runner
            )
            split_models["strengths"] = process_model
        if self.templates.higgs_pt:
            inputs_by_bin = self._inputs_by_higgs_pt
            pt_model = signal_models.split_by_higgs_pt(model, inputs_by_bin)
            labels = [bin_name for bin_name in inputs_by_bin if bin_name]
            signal.cross_sections = strengths.fit_joint_strengths(pt_model, labels, groups, runner=runner)
            signal.cross_sections.predicted = dict(self.metadata.predicted)
            split_models["cross-sections"] = pt_model
        complete_models = {
            name: split_model
            for name, split_model in split_models.items()
            if set(split_model.strengths) <= set(split_model.likelihood.index)
        }
        return signal, complete_models

    def scan_couplings(
        self, model: BandModel, eft_settings: EftSettings, luminosity: float, is_observed: bool = False
    ) -> constraints.ScanOutput:
        """Return the regions of κt and κg, with all other parameters profiled.

        Expected regions assume the Standard Model's inclusive rate. Observed ones use only a rate that the user gave.
        """
        inclusive_rate = self.settings.inclusive_measurement if is_observed else self.settings.inclusive_error
        likelihood = ProfiledCouplings(signal_models.split_by_coupling(model).workspace, eft_settings, inclusive_rate)
        form = "search alone" if inclusive_rate is None else "search"
        return constraints.scan_likelihood(likelihood, self.name, form, luminosity)

    @cached_property
    def _inputs_by_higgs_pt(self) -> dict[str | None, list[CategoryInputs]]:
        return {bin_name: self._build_inputs(histograms) for bin_name, histograms in self.templates.higgs_pt.items()}

    def estimate_task_seconds(self) -> float:
        """Return the rough CPU time of the toys, replicas, mass points, impacts and contours."""
        bin_count = sum(category.counts.size for category in self.smooth_categories)
        toy_count = 2 * self.settings.toys + TOYS_PER_REPLICA * self.settings.replicas + TOYS_FOR_OTHER_TASKS
        return SECONDS_PER_TOY_AND_BIN * toy_count * bin_count

    def _get_unapplied_control_sample(self, all_inputs: Sequence[CategoryInputs]) -> ControlSample | None:
        """Return the control sample for simulated counts. It grows with their luminosity, which `all_inputs` give."""
        if not self.control_sample:
            return None
        qcd_count, nominal_count = (
            sum(inputs.simulated_qcd.yields.sum() for inputs in group) for group in (all_inputs, self.category_inputs)
        )
        return self.control_sample.drop_correction(qcd_count / nominal_count)

    def _build_control_record(self) -> RidgeControl | None:
        model = BandModel(self.settings, self.smooth_categories, control_sample=self.control_sample)
        return (
            self.control_sample.build_record(model.control_ridge)
            if self.control_sample and model.control_ridge
            else None
        )

    def _build_inputs(self, histograms: Histograms) -> list[CategoryInputs]:
        """Return the inputs of each category from other `histograms` in this tagger's bands."""
        templates = TaggerTemplates(self.templates.bands, histograms)
        return build_category_inputs(templates, self.name, self.metadata, self.settings)

    def _check_spurious_signal(self) -> str | None:
        """Return the reason to withhold the results if simulated QCD fakes a signal or cannot limit one, or None."""
        mu = self.spurious_signal
        can_measure_ridge = any(category.can_measure_ridge for category in self._signal_categories)
        if self.settings.method == "bands" and not can_measure_ridge:
            # The spurious signal is then a nuisance parameter.
            return check_simulation_size(self._signal_categories, mu.error) if mu else None
        if mu and abs(mu.value) > MAX_SPURIOUS_SIGMA * mu.error:
            return f"the score sees the mass: simulated QCD alone fits as μ = {mu.value:.1f} ± {mu.error:.1f}"
        return None

    def _build_expected_model(self, all_inputs: Sequence[CategoryInputs]) -> BandModel:
        """Return the model of the Asimov data, with constraints for every ridge in the simulation or the data."""
        categories = add_simulated_ridge(build_expected_categories(all_inputs, self.settings), self.settings)
        simulated_heights = np.zeros(self.settings.mass_bin_count)
        if self.simulated_ridge and self.simulated_ridge.p_value < RIDGE_DETECTION_P_VALUE:
            simulated_heights = self.simulated_ridge.heights
        observed_model = self.observed_fit.constrained_model if self.observed_fit else None
        model = BandModel(self.settings, categories, control_sample=self._get_unapplied_control_sample(all_inputs))
        return model.apply_ridge_constraints(simulated_heights, observed_model)

    def _bootstrap_significance_errors(self, runner: TaskRunner) -> np.ndarray:
        """Return the uncertainties of both expected significances from the simulation's size, with fixed bands."""
        significances = runner.map(self._fit_replica, spawn_seeds(self.seed, self.settings.replicas))
        return np.std(significances, axis=0, ddof=1)

    def _fit_replica(self, seed: np.random.SeedSequence) -> tuple[float, float]:
        """Return both expected significances for one bootstrap replica of the simulation."""
        rng = np.random.default_rng(seed)
        return self.compute_significances([resample_inputs(inputs, rng) for inputs in self.category_inputs])

    def compute_significances(self, all_inputs: Sequence[CategoryInputs]) -> tuple[float, float]:
        """Return both expected significances for other inputs than the tagger's own, or zeros if they have no fit."""
        model = self._build_expected_model(all_inputs)
        has_signal = bool(model.categories) and MU in model.likelihood.index
        return _compute_expected_significances(model) if has_signal else (0.0, 0.0)


def _compute_expected_significances(model: BandModel) -> tuple[float, float]:
    """Return the fitted significance of a model's Asimov data, and their significance with a known background."""
    likelihood = model.likelihood
    counts = likelihood.data.counts
    signal = model.flatten_arrays([category.inputs.sum_signals() for category in model.categories])
    known_z = np.sqrt(compute_deviance(counts, counts - signal).sum())
    return inference.compute_significance(likelihood, likelihood.data, model.best_fit), float(known_z)
