"""Fits of the observations with the signal scaled to other masses: the mass scan, and the test for a second peak."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from higgsjet.fits.core import inference
from higgsjet.fits.core.look_elsewhere import ScoreTests, compute_global_p_value, compute_score_tests
from higgsjet.fits.core.model import MU, format_label
from higgsjet.fits.core.task_runner import IN_PROCESS, TaskRunner
from higgsjet.fits.likelihood import FitError
from higgsjet.fits.search import ridge
from higgsjet.fits.search.band_model import BandModel
from higgsjet.fits.search.category_inputs import CategoryInputs
from higgsjet.fits.search.fit_category_builder import add_spurious_signal
from higgsjet.fits.search.morphing import find_peak_position
from higgsjet.fits.search.settings import DEFAULT_SCAN_MASSES, HIGGS_MASS
from higgsjet.fits.search.templates import Template, safe_divide
from higgsjet.search_results import ScanPoint
from higgsjet.settings import Range

MIN_VISIBLE_FRACTION = 0.3
"""The fraction of a scaled signal that must lie in fitted bins for its mass to be tested."""
MAX_PEAK_OFFSET = 0.1
"""The largest relative offset of a reconstructed peak from the true mass that the jet response explains."""
SCAN_MASS_RATIO = 1.08
"""The ratio of neighbouring masses in the scan, which is about the jet mass resolution."""
RESONANCE_MASS_RATIO = 1.04
"""The same ratio in the test for a second resonance."""
NOMINAL_STRENGTH = format_label(MU, "at the nominal mass")


class Resonance(NamedTuple):
    """An excess at another mass than the signal's."""

    mass: float
    z: float
    global_p_value: float
    ridges: list[ridge.RidgeEstimate]
    """The ridge in each category, once the excess is fitted as a resonance."""


def build_migration_matrix(edges: np.ndarray, scale: float) -> np.ndarray:
    """Return the (from, to) matrix between mass bins when each mass is multiplied by `scale`.

    Events are taken as spread evenly over their bin.
    """
    overlap = np.minimum(scale * edges[1:, None], edges[1:]) - np.maximum(scale * edges[:-1, None], edges[:-1])
    return overlap.clip(0) / (scale * np.diff(edges)[:, None])


def _migrate_template(template: Template, migration: np.ndarray) -> Template:
    """Return `template` with its events moved between mass bins by the (from, to) matrix `migration`."""
    return template.map_arrays(lambda array: array @ migration)


@dataclass(frozen=True)
class MassScanner:
    """Tests the observations of `model` for the simulated signal, scaled to other masses."""

    model: BandModel
    category_inputs: Sequence[CategoryInputs]
    """The simulation with no blinding and no merged bands, from which the signal's shape is taken."""
    blinded_window: Range | None = None

    @cached_property
    def peak_mass(self) -> float:
        """The position of the simulated signal's peak in the fitted mass: the centroid above half its height."""
        signal_inputs = [inputs for inputs in self.category_inputs if not inputs.is_control]
        spectrum = np.sum([inputs.compute_signal_spectrum() for inputs in signal_inputs], axis=0)
        return find_peak_position(spectrum, signal_inputs[0].mass_edges)

    @cached_property
    def signal_mass(self) -> float:
        """The setting `signal_mass`, or `peak_mass` if that setting is the default and the signal peaks elsewhere."""
        settings = self.model.settings
        tolerance = MAX_PEAK_OFFSET * HIGGS_MASS + np.median(np.diff(settings.mass_edges)) / 2
        if settings.signal_mass == HIGGS_MASS and abs(self.peak_mass - HIGGS_MASS) > tolerance:
            return round(self.peak_mass, 1)
        return settings.signal_mass

    def scan_masses(self, runner: TaskRunner = IN_PROCESS) -> list[ScanPoint]:
        """Fit the signal at each mass of the scan. Masses that are hidden, or whose fit fails, are omitted."""
        masses: Iterable[float] = self.model.settings.scan_masses
        if masses == DEFAULT_SCAN_MASSES and self.signal_mass != HIGGS_MASS:
            masses = self._build_mass_grid(SCAN_MASS_RATIO)
        return [point for point in runner.map(self._fit_mass, self._build_binned_signals(masses)) if point]

    def _fit_mass(self, mass: float) -> ScanPoint | None:
        """Return the fit of the signal at `mass`, or None if it fails."""
        probe_model = self._build_probe_model(mass, keep_nominal_signal=False)
        try:
            data, best_fit, _ = probe_model.fit_data(probe_model.likelihood.data)
            mu = inference.get_estimate(probe_model.likelihood, best_fit, MU)
            return ScanPoint(mass=mass, mu=mu, z=inference.compute_signed_root(probe_model.likelihood, data, best_fit))
        except FitError:
            return None

    def compute_scan_p_value(self, points: Sequence[ScanPoint]) -> float:
        """Return the probability, without any signal, of a Z as high as the highest of `points` at any of their masses.

        Raises `FitError` if the background-only fit fails.
        """
        signals = self._build_binned_signals(point.mass for point in points)
        tests = self._run_score_tests(list(signals.values()), mu=0.0)
        return compute_global_p_value(max(point.z for point in points), tests.correlation)

    def find_second_resonance(self) -> Resonance | None:
        """Return the largest excess besides the signal, if its global p-value is below `min_p_value`.

        It looks over the whole fitted range, whatever `scan_masses` is. Score tests find the candidate mass. They leave
        out the wider constraints that a ridge gets, which would absorb a resonance too, so a full fit must confirm it.
        Raises `FitError` if a fit fails.
        """
        signals = self._build_binned_signals(self._build_mass_grid(RESONANCE_MASS_RATIO))
        if not signals:
            return None
        min_p_value = self.model.settings.min_p_value
        tests = self._run_score_tests(list(signals.values()), mu=1.0 if self.blinded_window else None)
        if compute_global_p_value(tests.z.max(), tests.correlation) >= min_p_value:
            return None
        mass = list(signals)[tests.z.argmax()]
        probe_model = self._build_probe_model(mass, keep_nominal_signal=True)
        data, best_fit, ridges = probe_model.fit_data(probe_model.likelihood.data)
        z = inference.compute_signed_root(probe_model.likelihood, data, best_fit)
        p_value = compute_global_p_value(z, tests.correlation)
        return Resonance(mass, z, p_value, ridges) if p_value < min_p_value else None

    def _run_score_tests(self, signals: list[np.ndarray], mu: float | None) -> ScoreTests:
        """Test each of `signals` with the nominal signal's strength fixed at `mu`, or free if `mu` is None."""
        likelihood = self.model.likelihood
        fixed = {MU: mu} if mu is not None and MU in likelihood.index else {}
        null_fit = likelihood.fit(likelihood.data, fixed) if fixed else self.model.best_fit
        return compute_score_tests(likelihood, likelihood.data, null_fit, np.array(signals))

    def _build_mass_grid(self, mass_ratio: float) -> list[float]:
        """Return a geometric sequence through `signal_mass` whose peaks cover the fitted range."""
        if self.peak_mass <= 0:
            return []
        edges = self.model.settings.mass_edges
        centres = (edges[1:] + edges[:-1]) / 2
        centres = centres[centres > 0]  # scaling cannot move a peak to zero or below
        low, high = np.log(centres[[0, -1]] / self.peak_mass) / np.log(mass_ratio)
        return (self.signal_mass * mass_ratio ** np.arange(np.ceil(low), high)).round(1).tolist()

    @cached_property
    def _source_inputs(self) -> list[CategoryInputs]:
        """The entry of `category_inputs` for each category of the model."""
        inputs_by_key = {inputs.key: inputs for inputs in self.category_inputs}
        return [inputs_by_key[category.inputs.key] for category in self.model.categories]

    def _build_migrations(self, mass: float) -> list[np.ndarray]:
        """Return each category's migration matrix to `mass`, including the loss to blinding in another mass column.

        That loss is taken from simulated QCD in each mass bin, since no signal was simulated at `mass`.
        """
        migrations = []
        for category, source in zip(self.model.categories, self._source_inputs, strict=True):
            visible_qcd = category.inputs.simulated_qcd.yields.sum(axis=(0, 1))
            acceptance = safe_divide(visible_qcd, source.simulated_qcd.yields.sum(axis=(0, 1)))
            migration = build_migration_matrix(source.mass_edges, mass / self.signal_mass)
            migrations.append(migration * acceptance.clip(0, 1))
        return migrations

    def _is_blinded(self, mass: float) -> bool:
        """Return whether `mass`, or the reconstructed peak of a signal of that mass, is in the blinded window."""
        if self.blinded_window is None:
            return False
        low, high = self.blinded_window
        return any(low <= value <= high for value in (mass, mass * self.peak_mass / self.signal_mass))

    def _build_binned_signals(self, masses: Iterable[float]) -> dict[float, np.ndarray]:
        """Return the signal's yields in the likelihood's bins, for each of `masses` that isn't hidden."""
        nominal_yields = [
            np.add.reduceat(source.sum_signals(), category.inputs.first_bands)
            for category, source in zip(self.model.categories, self._source_inputs, strict=True)
        ]
        total = sum(yields.sum() for yields in nominal_yields)
        signals = {}
        for mass in masses:
            scaled_yields = list(map(np.matmul, nominal_yields, self._build_migrations(mass)))
            binned = self.model.flatten_arrays(scaled_yields)
            if not self._is_blinded(mass) and binned.sum() > MIN_VISIBLE_FRACTION * total:
                signals[mass] = binned
        return signals

    def _build_probe_model(self, mass: float, keep_nominal_signal: bool) -> BandModel:
        """Return the model in which `MU` scales a signal of `mass`.

        With `keep_nominal_signal`, the signal at its own mass is a background: free, or at μ = 1 while blinded.
        """
        nominal_strength = None if self.blinded_window else NOMINAL_STRENGTH
        templates_by_category = []
        migrations = self._build_migrations(mass)
        for category, source, migration in zip(self.model.categories, self._source_inputs, migrations, strict=True):
            templates: dict[str, Template] = {}
            for name, template in category.inputs.templates.items():
                if not template.is_signal:
                    templates[name] = template
                elif keep_nominal_signal:
                    templates[name] = replace(template, is_signal=False, strength=nominal_strength)
            for name, template in source.templates.items():
                if template.is_signal:
                    merged = category.inputs.merge_into_bands(template)
                    templates[f"{name}/scaled"] = _migrate_template(merged, migration)
            templates_by_category.append(templates)
        probe_model = self.model.replace_templates(templates_by_category, {MU: 0.0, NOMINAL_STRENGTH: 1.0})
        categories = [
            add_spurious_signal(category, probe_model.settings) or category for category in probe_model.categories
        ]
        return replace(probe_model, categories=categories)
