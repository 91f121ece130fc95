"""The records of the template fit and of the tagger calibration in `results.json`."""

from pydantic import BaseModel

from higgsjet.results import FittedSpectrum
from higgsjet.search_results import Estimate, Nuisance, Strength


class FittedAxis(BaseModel):
    """An axis of a fitted histogram."""

    label: str
    edges: list[float]


class FittedHistogram(BaseModel):
    """The data and the model in one histogram, summed over the eras."""

    region: str
    axes: list[FittedAxis]
    pre_fit: FittedSpectrum
    """With two axes, its edges are bin numbers, and the second axis is the inner one."""
    post_fit: FittedSpectrum


class TemplateMeasurement(BaseModel):
    """A template fit to one set of observations. If it is blinded or withheld, it has no μ, significance or limit."""

    source: str
    """The kind of observations: `Asimov data`, `collisions` or `blinded collisions`."""
    withheld: str | None = None
    """The reason why the fit has no result."""
    mu: Strength | None = None
    z: float | None = None
    upper_limit: float | None = None
    """The observed 95% CLs limit on μ. It is null for Asimov data."""
    expected_limits: list[float] = []
    """The limit without a signal at −2σ, −1σ, the median, +1σ and +2σ. For data, the backgrounds are fitted."""
    rates: dict[str, Estimate] = {}
    """The fitted factor on each free process. One at its lower bound of 0 has an uncertainty of 0."""
    nuisances: list[Nuisance] = []
    p_value: float | None = None
    """The p-value of the goodness of fit."""


class TemplateFitResult(BaseModel):
    """The results of `template_fit`."""

    expected: TemplateMeasurement
    """The fit to Asimov data with μ = 1 and every other parameter at its nominal value."""
    observed: TemplateMeasurement | None = None
    """The fit to the data, or null if there is none."""
    histograms: list[FittedHistogram]
    eras: list[str]
    luminosity: float
    """The integrated luminosity of `eras`, in fb⁻¹."""

    @property
    def latest(self) -> TemplateMeasurement:
        """The fit that the post-fit histograms show: the observed one if it has a result, or else the expected one."""
        return self.observed if self.observed and not self.observed.withheld else self.expected


class CalibrationBin(BaseModel):
    """The calibration in one pT bin. Each factor is the value in the data over that in the simulation."""

    pt: tuple[float, float]
    tagger_efficiency: Strength
    mass_scale: Strength
    mass_resolution: Strength
    correlation: list[list[float]]
    """The correlation coefficients of those three factors."""
    simulated_efficiency: float
    """The fraction of the simulated probes in the fitted bins that pass the working point."""
    simulated_peak: float
    """The position of the simulated probes' mass peak, in GeV."""
    simulated_resolution: float
    """The width of that peak as a Gaussian's σ, relative to its position."""
    probe_rate: Estimate
    """The fitted factor on the simulated number of probes."""
    histograms: dict[str, FittedHistogram]
    """The mass spectra of the categories `pass` and `fail`."""

    @property
    def factors(self) -> dict[str, Strength]:
        """The three factors, by the names of their corrections."""
        return {
            "tagger_efficiency": self.tagger_efficiency,
            "mass_scale": self.mass_scale,
            "mass_resolution": self.mass_resolution,
        }


class CalibrationResult(BaseModel):
    """The results of `calibration`."""

    region: str
    probe: list[str]
    tagger: str
    working_point: float
    bins: list[CalibrationBin]
    nuisances: list[Nuisance]
    p_value: float
    """The p-value of the goodness of fit."""
    eras: list[str]
    luminosity: float
    """The integrated luminosity of `eras`, in fb⁻¹."""
