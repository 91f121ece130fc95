"""The records in `results.json` and `yields.json`. An `error` is the simulation's statistical uncertainty."""

from pkgutil import resolve_name
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from higgsjet.search_results import EftResult, Estimate, SearchResult

RESULTS_FORMAT = 1
YIELDS_FORMAT = 1
MASS_LABELS = {"msd": "Soft-drop mass", "mass": "Jet mass", "regressed_mass": "Regressed mass"}

RegionBlindings = dict[str, dict[str, tuple[float | None, float | None]]]


def format_mass_label(column: str) -> str:
    """Return the axis label of the fitted mass `column`."""
    return f"{MASS_LABELS.get(column, column)} [GeV]"


class Curve(BaseModel):
    """Points with their 68% bootstrap band. A curve ends where too few simulated events remain."""

    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]


class History(BaseModel):
    """The metrics of one network's training, with a value for each epoch."""

    loss: list[float] = []
    validation_loss: list[float] = []
    validation_gain: list[float] = []
    seconds: list[float] = []
    best_epoch: int = 0
    """The epoch whose weights are kept, counted from 1."""
    parameters: int = 0


class Separation(BaseModel):
    """How well a tagger separates the signal from the background, independently of the mass fit."""

    auc: float
    auc_error: float
    rejection: float | None
    """The rejection 1/ε_B at 50% signal efficiency. It is null where too few background events pass."""
    rejection_error: float | None
    roc: Curve
    """The rejection against the signal efficiency."""


class Gain(BaseModel):
    """The significance gain of a cut on a tagger's score in the mass fit."""

    max_sic: float
    """The gain of one cut: the mass fit's Z after it over its Z before, on test events.

    The cut is chosen on validation events.
    """
    max_sic_error: float
    signal_efficiency: float
    """The signal efficiency of that cut."""
    signal_efficiency_error: float
    sic: Curve
    """The gain of one cut against its signal efficiency."""


class Discrimination(Separation):
    """The results of a tagger that need no cross-sections."""

    model_config = ConfigDict(extra="forbid")  # or a `TaggerResult` with a NaN gain would validate as this class
    auc_difference: float
    """This tagger's AUC minus the first tagger's, on the events that test both."""
    auc_difference_error: float
    auc_against: dict[str, tuple[float, float]]
    """The AUC and its uncertainty against each background alone, if there are several and it has enough events."""
    test_events: int
    training: list[History]
    uses_truth: bool = False
    """Whether its inputs include the true b flavour of subjets, so that an experiment cannot reach its results."""


class TaggerResult(Discrimination, Gain):
    """A tagger's separation and its gains, in a run with cross-sections."""

    model_config = ConfigDict(extra="ignore")
    thresholds: list[float | None] = []
    """The tagger's value at the cut of `max_sic`, for each fold. It is null if no test event passes."""
    passing_side: Literal["above", "below"] = "above"
    """The side of a threshold on which events pass. One at the threshold passes too."""
    category_gain: Estimate | None = None
    """The gain of fixed score categories, fitted simultaneously. It is null if one has too few simulated events."""
    category_efficiencies: list[float] = []
    """The signal efficiencies at their boundaries. It is empty up to 0.3.0, whose 3 categories depended on the cut."""


class Classification(BaseModel):
    """A network's performance on the test events of its classes. Each class counts equally."""

    classes: list[str]
    test_events: list[int]
    accuracy: Estimate
    """The mean of the diagonal of `confusion`."""
    auc: Estimate
    """The mean AUC of all pairs of classes, as scikit-learn's `roc_auc_score(multi_class="ovo")` defines it."""
    confusion: list[list[float]]
    """For each true class, the fraction of its events in which each class has the highest probability."""
    reference: str
    """The background class that `rejections` are of."""
    efficiencies: list[float]
    rejections: dict[str, list[Estimate | None]]
    """For each other class, 1/ε of the reference at each of `efficiencies`. It is null where too few events pass."""


class Importance(BaseModel):
    """The change in a network's metrics when one of its features is permuted."""

    loss_increase: Estimate
    accuracy_decrease: Estimate


class Significance(BaseModel):
    """The expected sensitivity of the mass fit with a known background."""

    z: float
    z_error: float
    luminosity_3sigma: float
    """The integrated luminosity at which Z reaches 3, in fb⁻¹."""
    luminosity_3sigma_error: float
    luminosity_5sigma: float
    luminosity_5sigma_error: float
    upper_limit: list[float]
    """The expected 95% CLs limit on μ without a signal, at −2σ, −1σ, the median, +1σ and +2σ."""
    upper_limit_error: float
    """The uncertainty of the median limit."""


class CutflowRow(BaseModel):
    """The number of stored events, and of expected events, that remain after one cut."""

    cut: str
    events: int
    expected: float
    expected_error: float


class Robustness(BaseModel):
    """A tagger's performance under one of the `CONDITIONS`."""

    auc: Estimate
    gains: dict[str, Estimate | None]
    """The gain of one cut, by signal efficiency. It is null where too few background events pass."""
    events: int


class FittedSpectrum(BaseModel):
    """The observed and the modelled events in one histogram of a fit."""

    title: str
    axis_label: str
    """The label of the binned column, with its unit, such as "Soft-drop mass [GeV]"."""
    unit: str = ""
    """The unit of `edges`. With one, bins of unequal widths are drawn as a density."""
    edges: list[float]
    observed: list[float | None]
    """It is null in a bin that is not fitted. Such a bin is drawn as blinded if it has a background."""
    backgrounds: dict[str, list[float]]
    """By process. A name that is not a process of the config is its own label."""
    signals: dict[str, list[float]] = {}
    error: list[float] | None = None
    """The uncertainty of the total background."""


class SkippedFile(BaseModel):
    """An input file that the run skipped, and the reason."""

    sample: str
    path: str
    reason: str


class Trial(BaseModel):
    """The extent of a run on only the first files of each sample."""

    max_files: int
    luminosity_fractions: dict[str, float]
    """The estimated fraction of each era's data that was read. The era's luminosity is multiplied by it."""
    data_scales: dict[str, float]
    """For each region whose data was read in another fraction, the factor that makes it comparable with simulation."""

    @property
    def description(self) -> str:
        return f"TRIAL on at most {self.max_files} file{'s' if self.max_files > 1 else ''} of each sample"


class Residual(BaseModel):
    """The absolute differences in one quantity between reclustered and stored jets."""

    quantity: str
    jets: int
    median: float
    largest: float


class _HtmlRecord(BaseModel):
    """A record that Jupyter displays as tables."""

    def _repr_html_(self) -> str:
        """Return the record as HTML tables."""
        return resolve_name("higgsjet.report.page:render_html")(self)


class Inspection(_HtmlRecord):
    """The contents of an input file, as `higgsjet inspect` reports them."""

    path: str
    layout: str
    events: int
    particles: str
    """Which particles the file stores: `all`, `in jets` or `none`."""
    simulated: bool
    truth: bool
    sum_of_weights: float | None
    cross_section: float | None
    taggers: dict[str, bool]
    """Whether each tagger can use the file."""
    scores: list[str]
    """The stored branches that may serve as a b-tag or a tagger."""
    stored_jets: int
    residuals: list[Residual]
    collections: list[str] = []
    """The prefixes of its branches, such as Muon and HLT."""
    labels: list[str] = []
    """The classes that it holds, if it is a set of labelled jets."""
    problem: str | None = None
    """The reason why no analysis can use the file or its particles, if there is one."""


class Count(BaseModel):
    """A number of expected events, with its statistical and systematic uncertainties."""

    value: float
    error: float
    up: float
    """The upward systematic uncertainty."""
    down: float
    """The downward systematic uncertainty."""


class RegionYields(BaseModel):
    """The expected and observed events in one region."""

    processes: dict[str, Count]
    background: Count
    """The sum of the processes with the roles `background` and `minor`."""
    sidebands: Count | None
    """The background outside the blinded window, for comparison with blinded data."""
    data: int | None
    luminosity: float | None = None
    """The integrated luminosity of the summed eras, in fb⁻¹. It is None in the records of 0.3.0."""


class Yields(_HtmlRecord):
    """The record in `yields.json`."""

    format: int = YIELDS_FORMAT
    luminosities: dict[str, float]
    """The integrated luminosity of each era, in fb⁻¹."""
    regions: dict[str, RegionYields]
    """The yields summed over the eras. A region with data sums those that have both data and simulation."""
    by_era: dict[str, dict[str, RegionYields]]
    blinded: tuple[float, float] | None
    """The mass window that is removed from the data."""
    region_blindings: RegionBlindings = {}
    """The windows by column that replace `blinded`, in each region that has its own."""
    decorrelated: dict[str, list[list[float]]]
    """The polynomial coefficients of each decorrelated column's threshold."""
    notes: list[str]
    trial: Trial | None = None
    """It is null for a run on all files."""


class Results(_HtmlRecord):
    """The record in `results.json`."""

    format: int = RESULTS_FORMAT
    luminosity: float
    cutflow: dict[str, list[CutflowRow]]
    taggers: dict[str, TaggerResult | Discrimination]
    significance: dict[str, Significance]
    eft: EftResult
    search: SearchResult | None = None
    robustness: dict[str, dict[str, Robustness]] = {}
    """The performance by condition, and then by tagger."""
    classification: dict[str, Classification] = {}
    """By the name of an entry of `training.networks`."""
    importance: dict[str, dict[str, Importance]] = {}
    """By network, and then by feature in order of falling importance."""
    fits: dict[str, Any] = {}
    """The results of each fit method that has no field of its own, by its name."""
    skipped: list[SkippedFile] = []
    notes: list[str] = []
    """Remarks on what was missing from the inputs."""
    trial: Trial | None = None
    """It is null for a run on all files."""

    @property
    def gains(self) -> dict[str, TaggerResult]:
        """The taggers that have a gain: all of them, or none in a run without cross-sections."""
        return {name: result for name, result in self.taggers.items() if isinstance(result, TaggerResult)}

    def label(self, text: str) -> str:
        """Return `text` for a figure or a table, marked if its part before any comma names a tagger that uses truth."""
        name, comma, rest = text.partition(",")
        uses_truth = name in self.taggers and self.taggers[name].uses_truth
        return f"{name} (uses truth){comma}{rest}" if uses_truth else text
