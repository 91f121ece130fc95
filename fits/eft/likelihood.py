"""Likelihoods of the Higgs boson's couplings to the top quark, κt, and directly to gluons, κg.

A rate is κt² A + κt κg B + κg² C. pyhf cannot square a parameter, so each of the three templates has its own
normfactor, and a point of the scan fixes all three. Throughout, q is −2 ln λ, and the coupling sum is κt + κg.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import hist
import numpy as np
import pyhf
from scipy.interpolate import RectBivariateSpline
from scipy.stats import chi2

from higgsjet.fits.core.model import MAX_STRENGTH, Channel, Model, Parameter, Workspace
from higgsjet.fits.deviance import compute_deviance
from higgsjet.fits.eft.settings import EftSettings, InclusiveMeasurement
from higgsjet.fits.eft.weights import TERMS, compute_term_factors
from higgsjet.fits.likelihood import Likelihood
from higgsjet.fits.mass_fit.model import build_asimov_channel
from higgsjet.search_results import CONFIDENCE_LEVELS, REGION_LEVELS, Interval

COUPLINGS = ("kappa_t", "kappa_g")
STANDARD_MODEL_FACTORS = compute_term_factors(1.0, 0.0)
POINTS_PER_BATCH = 2048
PROFILE_POINTS = 401
PROFILE_REFINEMENT_POINTS = (41, 9, 9, 9, 9)
"""The sizes of the successively finer grids on which a profile minimises over the other coupling."""
MAX_PROFILED_COUPLING_SUM = 4.0

# The grid on which `ProfiledCouplings` fits its workspace.
KAPPA_G_GRID_POINTS = 65
CONSTRAINED_SUM_GRID_POINTS = 7
CONSTRAINED_SUM_HALF_WIDTH_SIGMA = 4
"""The half width of the grid in κt + κg, in uncertainties of the inclusive rate."""
UNCONSTRAINED_SUM_GRID_POINTS = 21
"""The size of the grid in κt + κg where no inclusive rate constrains it."""

MAX_STORED_Q = 1e4
"""This replaces higher values in stored scans, since a histogram cannot hold an infinity."""
MIN_EVENTS_PER_BIN = 1e-9
"""This is added to the yields, since κt = −κg empties the inclusive channel."""


class GridScan(NamedTuple):
    """The values of q on a regular grid."""

    kappa_t: np.ndarray
    kappa_g: np.ndarray
    q: np.ndarray
    """An array with the axes (κt, κg)."""


def _compute_inclusive_count(error: float) -> float:
    """Return the number of events with which a counting experiment measures κt + κg to `error`."""
    return 1 / (2 * error) ** 2


def build_inclusive_channel(error: float) -> Channel:
    """Return the inclusive rate, ∝ (κt + κg)², as a counting experiment that measures κt + κg to `error`."""
    count = np.array([_compute_inclusive_count(error)])
    signals = dict(zip(TERMS, (count, 2 * count, count), strict=True))
    return build_asimov_channel("inclusive", signals, {}, STANDARD_MODEL_FACTORS)


class CouplingLikelihood(ABC):
    """A likelihood in (κt, κg), with its scans and intervals.

    Reversing both signs changes no rate, so only κt + κg ≥ 0 is considered.
    """

    settings: EftSettings
    workspace: Workspace

    @abstractmethod
    def compute_q(self, kappa_t: np.ndarray | float, kappa_g: np.ndarray | float) -> np.ndarray:
        """Return −2 ln λ at each point of the broadcast arguments."""

    @abstractmethod
    def compute_root_error(self, point: np.ndarray, root_q: float) -> float:
        """Return the simulation's statistical uncertainty on `root_q`, which is √q at the (κt, κg) `point`."""

    def scan_grid(self) -> GridScan:
        """Return q on the grid that the settings define."""
        kappa_t = np.linspace(*self.settings.kappa_t, self.settings.points)
        kappa_g = np.linspace(*self.settings.kappa_g, self.settings.points)
        return GridScan(kappa_t, kappa_g, self.compute_q(kappa_t[:, None], kappa_g))

    def compute_profile(self, coupling: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the (points, 2) path of (κt, κg) on which the other coupling minimises q, and q along that path."""
        low, high = getattr(self.settings, coupling)
        fixed_values = np.linspace(low, high, PROFILE_POINTS)[:, None]
        rows = np.arange(PROFILE_POINTS)
        # The other coupling is searched through κt + κg, whose range is the same at every point.
        half_width = MAX_PROFILED_COUPLING_SUM / 2
        best_sums = np.full_like(fixed_values, half_width)
        for point_count in PROFILE_REFINEMENT_POINTS:
            trial_sums = best_sums + np.linspace(-half_width, half_width, point_count)
            fixed, profiled = np.broadcast_arrays(fixed_values, trial_sums - fixed_values)
            kappa_t = fixed if coupling == "kappa_t" else profiled
            kappa_g = profiled if coupling == "kappa_t" else fixed
            q = self.compute_q(kappa_t, kappa_g)
            minima = (rows, q.argmin(axis=1))
            best_sums = trial_sums[minima][:, None]
            half_width = 2 * half_width / (point_count - 1)
        return np.column_stack([kappa_t[minima], kappa_g[minima]]), q[minima]

    def compute_intervals(self, coupling: str) -> dict[str, list[Interval]]:
        """Return the profiled intervals of `coupling` at each confidence level.

        A level can have two intervals, since the rate is quadratic in the couplings.
        """
        path, q = self.compute_profile(coupling)
        values = path[:, COUPLINGS.index(coupling)]
        root_q = np.sqrt(q)

        def interpolate_end(inside: int, outside: int, threshold: float) -> tuple[float, float | None]:
            """Return where √q crosses `threshold` between two indices, and its uncertainty: None at the edge."""
            if not 0 <= outside < len(values):
                return values[inside], None
            slope = (root_q[outside] - root_q[inside]) / (values[outside] - values[inside])
            root_error = self.compute_root_error(path[outside], root_q[outside])
            return values[inside] + (threshold - root_q[inside]) / slope, root_error / abs(slope)

        intervals: dict[str, list[Interval]] = {name: [] for name in CONFIDENCE_LEVELS}
        for name, confidence_level in CONFIDENCE_LEVELS.items():
            threshold = np.sqrt(chi2.ppf(confidence_level, 1))
            crossings = np.flatnonzero(np.diff(root_q < threshold, prepend=False, append=False))
            for start, stop in crossings.reshape(-1, 2):
                low, low_error = interpolate_end(start, start - 1, threshold)
                high, high_error = interpolate_end(stop - 1, stop, threshold)
                intervals[name].append(Interval(low=low, low_error=low_error, high=high, high_error=high_error))
        return intervals


class CouplingFit(CouplingLikelihood):
    """The statistics-only likelihood of the couplings, on Asimov data.

    Args:
        channels: The channels, whose signals are scaled by the free factors `TERMS`.
        settings: The ranges and the size of the scan.
        truth: The (κt, κg) of the Asimov data. The observations in `workspace` remain those of `channels`.
        relative_variances: The simulation's relative variance of s²/b in each bin, by channel name. It gives the
            uncertainties of the intervals, and is 0 for a channel that is absent.
    """

    def __init__(
        self,
        channels: Sequence[Channel],
        settings: EftSettings,
        truth: tuple[float, float] = (1, 0),
        relative_variances: Mapping[str, np.ndarray] = {},
    ) -> None:
        self.settings = settings
        bounds = (-MAX_STRENGTH, MAX_STRENGTH)
        parameters = {term: Parameter(start, bounds) for term, start in STANDARD_MODEL_FACTORS.items()}
        self.workspace = Model(channels, TERMS[0], parameters).build_workspace()
        self._models_by_batch_size: dict[int, pyhf.Model] = {}
        config = self._get_model(1).config
        self._relative_variance = np.concatenate(
            [relative_variances.get(name, np.zeros(config.channel_nbins[name])) for name in config.channels]
        )
        self.data = self._compute_expected(np.array([truth], float))[0]

    def _get_model(self, batch_size: int) -> pyhf.Model:
        """Return the cached pyhf model that evaluates `batch_size` points at once."""
        if batch_size not in self._models_by_batch_size:
            self._models_by_batch_size[batch_size] = pyhf.Workspace(self.workspace).model(batch_size=batch_size)
        return self._models_by_batch_size[batch_size]

    def _compute_expected(self, points: np.ndarray) -> np.ndarray:
        """Return the (points, bins) expected events at each (κt, κg) in `points`."""
        factors = compute_term_factors(*points.T)
        model = self._get_model(len(points))
        parameters = np.column_stack([factors[name] for name in model.config.par_order])
        return np.maximum(model.expected_actualdata(parameters), 0) + MIN_EVENTS_PER_BIN

    def compute_q(self, kappa_t: np.ndarray | float, kappa_g: np.ndarray | float) -> np.ndarray:
        """Return −2 ln λ at each point, or infinity where κt + κg < 0."""
        grid = np.stack(np.broadcast_arrays(kappa_t, kappa_g), axis=-1).astype(float)
        points = grid.reshape(-1, 2)
        batches = np.split(points, range(POINTS_PER_BATCH, len(points), POINTS_PER_BATCH))
        q = np.concatenate(
            [compute_deviance(self.data, self._compute_expected(batch)).sum(axis=1) for batch in batches]
        )
        return np.where(grid.sum(axis=-1) >= 0, q.reshape(grid.shape[:-1]), np.inf)

    def compute_root_error(self, point: np.ndarray, root_q: float) -> float:
        q_by_bin = compute_deviance(self.data, self._compute_expected(point[None])[0])
        return np.sqrt(q_by_bin**2 @ self._relative_variance) / (2 * root_q)


class ProfiledCouplings(CouplingLikelihood):
    """The likelihood of a workspace with nuisance parameters, combined with the inclusive rate.

    The workspace is fitted on a coarse grid in κg and κt + κg, and interpolated. An inclusive rate confines the regions
    to a narrow band in κt + κg, which needs fewer points.

    Args:
        workspace: The workspace, whose signals are scaled by the free factors `TERMS`.
        settings: The ranges and the size of the scan.
        inclusive: For expected regions, the uncertainty on κt + κg around the Standard Model's 1. For observed regions,
            the user's measurement, or None to use the workspace alone.
    """

    def __init__(
        self, workspace: Workspace, settings: EftSettings, inclusive: float | InclusiveMeasurement | None
    ) -> None:
        self.settings = settings
        self.workspace = workspace
        self.inclusive = inclusive
        kappa_g = np.linspace(*settings.kappa_g, KAPPA_G_GRID_POINTS)
        coupling_sums = self._build_sum_grid()
        self._spline = RectBivariateSpline(kappa_g, coupling_sums, self._fit_grid(kappa_g, coupling_sums))

        # The minimum is 0 for Asimov data, but not for observed data. It is located with no offset subtracted.
        self._min_deviance = 0.0
        fine_kappa_g = np.linspace(*settings.kappa_g, PROFILE_POINTS)
        fine_sums = np.linspace(coupling_sums[0], coupling_sums[-1], PROFILE_POINTS)
        self._min_deviance = self.compute_q(fine_sums[:, None] - fine_kappa_g, fine_kappa_g).min()

    def _build_sum_grid(self) -> np.ndarray:
        """Return the values of κt + κg at which the workspace is fitted."""
        if self.inclusive is None:
            max_sum = max(self.settings.kappa_t[1] + self.settings.kappa_g[1], MAX_PROFILED_COUPLING_SUM)
            return np.linspace(0, max_sum, UNCONSTRAINED_SUM_GRID_POINTS)
        offsets = np.array([-CONSTRAINED_SUM_HALF_WIDTH_SIGMA, CONSTRAINED_SUM_HALF_WIDTH_SIGMA])
        if isinstance(self.inclusive, InclusiveMeasurement):
            low, high = np.sqrt((self.inclusive.value + offsets * self.inclusive.error).clip(0))
        else:
            low, high = (1 + offsets * self.inclusive).clip(0)
        return np.linspace(low, high, CONSTRAINED_SUM_GRID_POINTS)

    def _fit_grid(self, kappa_g_values: np.ndarray, coupling_sums: np.ndarray) -> np.ndarray:
        """Return the workspace's minimum deviance at each (κg, κt + κg)."""
        likelihood = Likelihood(self.workspace)
        deviances = np.zeros((len(kappa_g_values), len(coupling_sums)))
        start = likelihood.start
        columns = list(range(len(coupling_sums)))
        for row, kappa_g in enumerate(kappa_g_values):
            for column in columns:
                factors = compute_term_factors(coupling_sums[column] - kappa_g, kappa_g)
                fit = likelihood.fit(likelihood.data, factors, start)
                deviances[row, column] = fit.deviance
                start = fit.values
            # The rows alternate in direction, so that each fit starts from the minimum of an adjacent point.
            columns.reverse()
        return deviances

    def _compute_inclusive_q(self, coupling_sum: np.ndarray) -> np.ndarray:
        """Return the inclusive rate's contribution to −2 ln λ at each κt + κg in `coupling_sum`."""
        if self.inclusive is None:
            return np.zeros(coupling_sum.shape)
        if isinstance(self.inclusive, InclusiveMeasurement):
            return ((coupling_sum**2 - self.inclusive.value) / self.inclusive.error) ** 2
        count = _compute_inclusive_count(self.inclusive)
        return compute_deviance(np.array(count), count * coupling_sum**2 + MIN_EVENTS_PER_BIN)

    def compute_q(self, kappa_t: np.ndarray | float, kappa_g: np.ndarray | float) -> np.ndarray:
        """Return −2 ln λ at each point, or `MAX_STORED_Q` where κt + κg < 0 or κg is outside the scan."""
        coupling_sum, kappa_g = np.broadcast_arrays(np.add(kappa_t, kappa_g), kappa_g)
        deviance = self._spline.ev(kappa_g, coupling_sum) + self._compute_inclusive_q(coupling_sum)
        low, high = self.settings.kappa_g
        is_in_range = (coupling_sum >= 0) & (kappa_g >= low) & (kappa_g <= high)
        return np.where(is_in_range, (deviance - self._min_deviance).clip(0), MAX_STORED_Q)

    def compute_root_error(self, point: np.ndarray, root_q: float) -> float:
        """Return 0, since the likelihood already includes the simulation's statistical uncertainty."""
        return 0.0


def compute_region_areas(scan: GridScan) -> dict[str, float]:
    """Return the area of the confidence region in the (κt, κg) plane at each confidence level."""
    cell_area = (scan.kappa_t[1] - scan.kappa_t[0]) * (scan.kappa_g[1] - scan.kappa_g[0])
    return {name: float(cell_area * np.sum(scan.q < max_q)) for name, max_q in REGION_LEVELS.items()}


def _build_centred_axis(name: str, centres: np.ndarray) -> hist.axis.Regular:
    """Return the regular axis whose bins have these equally spaced `centres`."""
    low = 1.5 * centres[0] - 0.5 * centres[1]
    high = 1.5 * centres[-1] - 0.5 * centres[-2]
    return hist.axis.Regular(len(centres), low, high, name=name)


def build_scan_histogram(scan: GridScan) -> hist.Hist:
    """Return `scan` as a histogram for storage, with a grid point at the centre of each bin."""
    return hist.Hist(
        _build_centred_axis("kappa_t", scan.kappa_t),
        _build_centred_axis("kappa_g", scan.kappa_g),
        data=np.minimum(scan.q, MAX_STORED_Q),
    )
