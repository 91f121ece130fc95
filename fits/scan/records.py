"""The record of the scan in `results.json`, under `fits.scan`."""

from pydantic import BaseModel

from higgsjet.search_results import Strength


class PointResult(BaseModel):
    """The results for one signal hypothesis. The observed ones are null without unblinded data."""

    value: float
    """The value of the scanned parameter."""
    processes: list[str]
    cross_section: float
    """The σ × B that μ = 1 stands for, in pb."""
    withheld: str | None = None
    """The reason why the point has no observed results or, if those are null too, no expected ones."""
    warnings: list[str] = []
    """The faults that don't withhold the results, such as a failed check that an excess at another point explains."""
    expected_limits: list[float] | None = None
    """The 95% CLs limit on μ without a signal, at −2σ, −1σ, the median, +1σ and +2σ."""
    expected_z: float | None = None
    """The significance that is expected with μ = 1."""
    observed_limit: float | None = None
    is_limit_withheld: bool = False
    """Whether the observed limit is null because a significant excess at another point can make it too low."""
    mu: Strength | None = None
    z: float | None = None
    """The local significance, which is negative for a deficit."""
    p_value: float | None = None
    """The local p-value."""


class Excess(BaseModel):
    """The point with the highest local significance."""

    value: float
    z: float
    p_value: float
    global_p_value: float
    """The probability, without any signal, of so high a significance at any of the points."""
    global_z: float | None
    """The significance of that probability. It is null if that is 1."""


class ScanResult(BaseModel):
    """The limits and p-values of all points."""

    parameter: str
    axis_label: str
    fit: str
    """The config section whose model each point has."""
    source: str | None
    """The kind of observations: `collisions`, `blinded collisions`, which are not fitted, or null for none."""
    eras: list[str]
    points: list[PointResult]
    """By rising value."""
    excess: Excess | None = None
    notes: list[str] = []
