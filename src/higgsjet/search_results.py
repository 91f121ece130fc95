"""The records of the search and of the coupling scans in `results.json`."""

from math import log
from typing import Self

from pydantic import BaseModel

CONFIDENCE_LEVELS = {"68": 0.6827, "95": 0.95}
REGION_LEVELS = {name: -2 * log(1 - level) for name, level in CONFIDENCE_LEVELS.items()}
"""The value of −2 ln λ at the edge of a region in two parameters."""


# The stored `source` of a fit says which counts were fitted.
DATA_SOURCE = "collisions"
BLINDED_DATA_SOURCE = "blinded collisions"
ASIMOV_SOURCE = "Asimov data"


def describe_source(source: str) -> str:
    """Return the term for a fit's stored `source` in tables, figures and messages."""
    return source.replace(DATA_SOURCE, "data")


class Estimate(BaseModel):
    """A value and its symmetric uncertainty."""

    value: float
    error: float

    @classmethod
    def of(cls, value: float, error: float) -> Self:
        """Return the estimate with this `value` and `error`."""
        return cls(value=value, error=error)


class Coefficients(BaseModel):
    """δ and ε in σ/σ_SM = (κt + κg)² + δ κt κg + ε κg², for a Higgs pT above `pt_min` in the hard process."""

    pt_min: float
    delta: float
    delta_error: float
    epsilon: float
    epsilon_error: float


class Interval(BaseModel):
    """A confidence interval of a coupling. An end without an uncertainty is the edge of the scan, not a limit."""

    low: float
    low_error: float | None
    high: float
    high_error: float | None


class Constraint(BaseModel):
    """The confidence intervals and regions of κt and κg from one fit."""

    tagger: str
    form: str
    """The form of the fit: `paper` has one bin at high pT, `binned` has several, and `search` is the search's fit.
    Each of those includes the inclusive rate. `search alone` is the search's fit without it."""
    luminosity: float
    intervals: dict[str, dict[str, list[Interval]]]
    """The profiled intervals, by coupling and then by confidence level in percent."""
    area: dict[str, float]
    """The area of the region in the (κt, κg) plane, by confidence level."""

    @property
    def name(self) -> str:
        """The name under which the workspace and the scan are stored."""
        return f"eft-{self.form}-{self.tagger}-{self.luminosity:g}"


class EftResult(BaseModel):
    """The results of the scans of κt and κg with a known background."""

    coefficients: list[Coefficients] = []
    constraints: list[Constraint] = []


class Sculpting(BaseModel):
    """How much a cut changes the background's mass spectrum."""

    divergence: float
    """The Jensen–Shannon divergence between the passing and the failing spectrum, in bits: from 0 to 1."""
    chi2: float
    """The χ² of the hypothesis that the efficiency does not depend on the mass."""
    degrees_of_freedom: int
    p_value: float
    spectrum: list[float]
    """The mass spectrum of the passing events, normalised to a sum of 1."""
    spectrum_error: list[float]


class Expected(BaseModel):
    """An estimate whose numbers are null where it is withheld."""

    value: float | None = None
    error: float | None = None


class Ridge(BaseModel):
    """How far QCD's score lies above a smooth curve in each mass bin, in its standard deviations, or null."""

    shift: list[float | None]
    error: list[float | None]


class RidgeControl(BaseModel):
    """The ridge under the signal's peak in the control sample. Lists have a value for each edge between bands."""

    events: float
    """The sample's events in the fitted bins that are not blinded."""
    shift: list[float] | None
    """How far QCD's score is raised at the peak, in its standard deviations. It is null while blinded."""
    error: list[float]
    p_value: float | None
    """The p-value of the hypothesis that all shifts are 0. It is null while blinded."""
    applied: list[float]
    """The fraction of each shift that corrects the signal regions. It is below 1 for a small sample."""


class Band(BaseModel):
    """The expected events in the fitted bins of one score band."""

    qcd: float
    signal: float


class Ranked(BaseModel):
    """The expected sensitivity of the search with one tagger."""

    withheld: str | None = None
    """The reason why there is no significance, uncertainty or limit."""
    mass: str = "msd"
    """The fitted column."""
    z: Expected = Expected()
    known_z: Estimate | None = None
    """The significance in the same bands and bins, with a known background and no systematic uncertainties."""
    mu_error: float | None = None
    upper_limit: list[float] | None = None
    """The expected 95% CLs limit on μ without a signal, at −2σ, −1σ, the median, +1σ and +2σ."""
    bands: list[Band] = []
    """The score bands, from the loosest to the tightest."""
    background_efficiency: float
    """The background efficiency of the band edge nearest to 5%, whose sculpting and signal efficiency are given."""
    signal_efficiency: Estimate
    order: tuple[int, int]
    spurious_signal: Estimate | None = None
    """The μ that is fitted to the unmodified simulated background, with the simulation's statistical uncertainty."""
    ridge: Ridge | None = None
    """The ridge in the simulation. It is null without simulated QCD."""
    ridge_control: RidgeControl | None = None
    """It is null without a control sample."""
    spectrum: list[float]
    """The background's mass spectrum before any cut."""
    plain_cut: Sculpting
    decorrelated_cut: Sculpting | None = None
    z_at_max_order: float | None = None
    """This is set only in the results of 0.2.0."""


class Nuisance(BaseModel):
    """The fitted value and uncertainty of a nuisance parameter, in units of its prior width."""

    name: str
    pull: float
    error: float
    impact: tuple[float, float] | None
    """The changes in μ when the parameter is shifted up, and down, by its uncertainty."""


class Projection(BaseModel):
    """The events in each mass bin. A bin that is not fitted has null observations."""

    observed: list[float | None]
    qcd: list[float]
    simulated: dict[str, list[float]]
    error: list[float] | None = None
    """The uncertainty of the total background after the fit."""


class PtBin(BaseModel):
    """One region's events in one bin of the jet's pT after the fit, summed over the eras."""

    region: str
    pt: tuple[float, float]
    bands: dict[int, Projection]


class Strength(Estimate):
    """A signal's rate over the predicted one. `error` is from the likelihood's curvature."""

    intervals: dict[str, tuple[float | None, float | None]]
    """The profiled intervals, by confidence level in percent.

    An end is null if a bin would expect negative events before it is reached.
    """
    errors: dict[str, float]
    """The components of `error`, which add in quadrature: `statistics`, and each group of nuisance parameters."""


class Contour(BaseModel):
    """The confidence regions of two strengths, with all other parameters profiled."""

    x: str
    y: str
    points: dict[str, list[tuple[float, float] | None]]
    """The points on the boundary of each region, by confidence level in percent."""


class Joint(BaseModel):
    """Several strengths from one simultaneous fit."""

    withheld: str | None = None
    """The reason why there are no strengths."""
    strengths: dict[str, Strength] = {}
    correlation: list[list[float]] = []
    contours: list[Contour] = []
    predicted: dict[str, float] = {}
    """The cross-section, in fb, that corresponds to a strength of 1 in each bin of the Higgs pT."""


class Signal(BaseModel):
    """The fitted strengths of the signal."""

    mu: Strength
    """The common strength of all signals."""
    processes: Joint | None = None
    """The separate strengths that `search.strengths` defines."""
    cross_sections: Joint | None = None


class ScanPoint(BaseModel):
    """The fit of a signal of another mass."""

    mass: float
    mu: Estimate
    z: float
    """The local significance, which is negative for a deficit."""


class Measurement(BaseModel):
    """A fit to observations. If it is blinded or withheld, it has no μ, significance or limit."""

    source: str
    """The kind of observations: `pseudo-data`, `Asimov data`, `collisions` or `blinded collisions`."""
    withheld: str | None = None
    """The reason why the fit is not reliable."""
    order: tuple[int, int]
    mu: Estimate | None = None
    statistical_error: float | None = None
    """The uncertainty on μ with the simulated processes' nuisance parameters fixed. QCD and its ridge still float."""
    z: float | None = None
    upper_limit: float | None = None
    candle: Estimate | None = None
    deviance: float | None = None
    p_value: float | None = None
    """The p-value of the goodness of fit."""
    nuisances: list[Nuisance] = []
    projections: dict[str, Projection] = {}
    """The projections `pre-fit band N` and `post-fit band N`, summed over pT, signal regions and eras."""
    ridge: Ridge | None = None
    scan: list[ScanPoint] = []
    """The fits of other signal masses, none of which is inside a blinded window.

    They are also given where μ is withheld, unless the events are too few.
    """
    scan_global_p_value: float | None = None
    """The probability, without any signal, of a Z as high as the highest of `scan` at any of its masses."""
    scan_signal_mass: float | None = None
    """The mass of the simulated signal, from which the scan scales it."""
    pt_bins: list[PtBin] = []
    efficiencies: dict[str, Estimate] = {}
    """The fitted factor on the tagger's efficiency in the tightest band, for each group of processes."""
    free_rates: dict[str, Estimate] = {}
    """The fitted factor on each process of `search.free`, by "PROCESS ERA"."""
    signal: Signal | None = None
    couplings: Constraint | None = None
    """The observed constraint on κt and κg, which needs unblinded data."""


class LuminosityPoint(BaseModel):
    """The expected significance of the fit, and with a known background, at one luminosity in fb⁻¹."""

    luminosity: float
    z: float
    known_z: float


class Closure(BaseModel):
    """The distribution of the pull of μ over toys."""

    toys: int
    """The number of toys whose fit found a minimum."""
    mean: Estimate
    width: Estimate
    usual_order: tuple[int, int] | None = None
    """This is set only in the results of 0.2.0."""


class FTest(BaseModel):
    """The comparison of a transfer factor with one of a higher order in ρ and pT."""

    order: tuple[int, int]
    higher_order: tuple[int, int]
    f_statistic: float
    p_value: float


class TransferFactor(BaseModel):
    """The ratio of passing to failing QCD in a region and era. Maps have the axes (pT, mass), and null if unfitted."""

    region: str
    era: str
    pt_edges: list[float]
    simulation_order: tuple[int, int] | None
    """It is null without simulated QCD, and `simulation` is then a constant."""
    residual_order: tuple[int, int]
    simulation_tests: list[FTest]
    residual_tests: list[FTest]
    simulation: list[list[float | None]]
    """The factor that is fitted to simulated QCD."""
    fitted: list[list[float | None]] | None
    """The product of both factors after the fit to the observations. It is null if that fit is withheld."""


class SearchResult(BaseModel):
    """The results of the search, which estimates QCD from the data."""

    method: str = "bands"
    """`bands`, or `pass-fail`, in which band 0 is the failing jets and band 1 the passing ones."""
    transfer_factors: list[TransferFactor] = []
    """Those of the method `pass-fail`."""
    mass: str = "msd"
    """The fitted column."""
    mass_edges: list[float]
    ranking: dict[str, Ranked]
    """The expected sensitivity with each tagger, with the best first."""
    tagger: str
    """The config's first tagger, to which the following fields refer."""
    measurement: Measurement
    injected: dict[str, Estimate]
    closure: dict[str, Closure]
    """The closure tests with two true transfer factors: `fitted`, and `other`, a non-polynomial one with a ridge."""
    couplings: Constraint | None
    """The expected constraint on κt and κg."""
    expected: Signal | None = None
    expected_nuisances: list[Nuisance] = []
    """The nuisance parameters with their impacts on Asimov data, which blinding does not affect."""
    luminosity_projection: list[LuminosityPoint] = []
    eras: list[str] = []
    """The eras that are fitted: those with data, or all if none has any. It is empty in results before 0.4.0."""
    luminosity: float | None = None
    """The integrated luminosity of those eras, in fb⁻¹."""

    @property
    def signals(self) -> dict[str, Signal]:
        """The available signal results by their labels in a table or a legend, with the observed one first."""
        signals = {
            describe_source(self.measurement.source).capitalize(): self.measurement.signal,
            "Expected": self.expected,
        }
        return {label: signal for label, signal in signals.items() if signal}
