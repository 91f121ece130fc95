"""The settings of the search."""

from collections import Counter
from itertools import chain, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from higgsjet.analysis.jets.truth import HIGGS_PT_EDGES
from higgsjet.fits.eft.settings import InclusiveMeasurement
from higgsjet.fits.mass_fit.settings import MassBinning
from higgsjet.fits.pass_fail.settings import Degree, PassFailSettings
from higgsjet.fits.search.calibration_settings import ScaleFactorFiles
from higgsjet.settings import Edges, Name, NonEmptyNameList, Range, Settings, ensure_list

HIGGS_MASS = 125.0
DEFAULT_SCAN_MASSES = tuple(float(mass) for mass in range(70, 171, 10))

MassBins = Annotated[int, Field(ge=4, le=100)] | Annotated[Edges, Field(min_length=5, max_length=101)]
Efficiencies = Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(max_length=12)]


class ScaleFactor(Settings):
    value: PositiveFloat = 1.0
    """The efficiency of the working point in data over that in the simulation."""
    error: NonNegativeFloat = 0.0
    """The absolute uncertainty on that value. Each scale factor is a nuisance parameter of its own."""
    processes: tuple[str, ...] | None = None
    """The processes that it applies to; null for every signal and minor process."""
    eras: tuple[str, ...] | None = None
    """The eras that it applies to; null for all."""

    def applies_to(self, era: str, process: str) -> bool:
        """Return whether the scale factor applies to the signal or minor `process` in `era`."""
        return (self.eras is None or era in self.eras) and (self.processes is None or process in self.processes)

    @model_validator(mode="after")
    def _check_error(self) -> Self:
        if self.error >= self.value:
            raise ValueError(
                f"a scale factor's uncertainty ({self.error:g}) must be less than its value ({self.value:g})"
            )
        return self


class TaggerBands(Settings):
    mass: str | None = None
    """The column that is fitted with this tagger, in place of the search's."""
    efficiencies: Efficiencies | None = None
    """Replaces `search.efficiencies`. One value is a single cut. [] with a working point is plain pass and fail."""
    working_point: float | None = None
    """The tightest band is the scores above this, and no band is decorrelated."""
    scale_factors: tuple[ScaleFactor, ...] = ()
    """Data-to-simulation factors for the working point. A process takes the first that covers it, in place of
    `tagger_error`."""

    @model_validator(mode="after")
    def _check_working_point(self) -> Self:
        if self.working_point is not None:
            return self
        if self.scale_factors:
            raise ValueError("scale_factors need a working_point, which is null")
        if self.efficiencies == ():
            raise ValueError("empty efficiencies need a working_point, which is null")
        return self


class TaggerEfficiency(Settings):
    processes: NonEmptyNameList
    """The processes that share one parameter for their tagger efficiency."""
    error: NonNegativeFloat | None = None
    """Its relative uncertainty; null takes `tagger_error`. With a large one, the fit measures the efficiency."""


class CrossSections(Settings):
    edges: Edges = Field(min_length=2, max_length=11)
    """The edges of the bins in the generated Higgs boson's pT, in GeV: multiples of 5, up to 5000."""
    processes: NonEmptyNameList | None = None
    """The signals whose sum is measured; null for all."""
    predicted: tuple[PositiveFloat, ...] | None = None
    """The samples' cross-section in each bin, in fb. null sums their events, which must then be unfiltered."""

    @property
    def bins(self) -> dict[str, tuple[float, float]]:
        """The lower and upper edge of each bin, by a name such as "450-650"."""
        return {f"{low:g}-{high:g}": (low, high) for low, high in pairwise(self.edges)}

    @model_validator(mode="after")
    def _check_bins(self) -> Self:
        if not set(self.edges) <= set(HIGGS_PT_EDGES):
            raise ValueError(f"edges must be multiples of 5 GeV, up to 5000, and are {list(self.edges)}")
        if self.predicted is not None and len(self.predicted) != len(self.bins):
            raise ValueError(
                f"predicted has {len(self.predicted)} values, and needs one for each bin ({len(self.bins)})"
            )
        return self


class RidgeControlSettings(Settings):
    regions: Annotated[tuple[Name, ...], BeforeValidator(ensure_list)] = ()
    """Validation regions whose data hold no signal, and share no event with a signal region."""
    failed_b_tag: bool = True
    """Whether, if no regions are listed, the sample is the data that fail `selection.b_tag`."""
    file_share: float = Field(1.0, gt=0, le=1)
    """The fraction of each data sample's files that is read for those events."""
    error: NonNegativeFloat = 1.0
    """The uncertainty on the ratio of the signal regions' ridge to the control sample's, which is taken as 1."""


class SearchSettings(MassBinning):
    method: Literal["bands", "pass-fail"] = "bands"
    """bands fits several bands of the score, and measures QCD's ridge. pass-fail is CMS's model, with one cut."""
    pass_fail: PassFailSettings = PassFailSettings()
    """The cut and the transfer factors of the method pass-fail."""
    mass: str = "msd"
    """The jet mass that is fitted: msd, regressed_mass, or any other column or expression."""
    mass_range: Range = (40.0, 201.0)
    """The range of the fitted mass, in GeV."""
    mass_bins: MassBins = 23  # type: ignore[assignment]
    """The number of equal bins in that range, or a list of edges in its place."""
    pt_edges: Edges = Field((450.0, 500.0, 550.0, 600.0, 675.0, 800.0, 1200.0), min_length=2, max_length=21)
    """The edges of the fit's bins in jet pT, in GeV."""
    efficiencies: Efficiencies = Field((0.5, 0.2, 0.07, 0.02, 0.005, 0.001), min_length=1)
    """The fraction of QCD that lies above each edge between bands of the score. Edges that leave too few simulated
    events are dropped."""
    decorrelation: tuple[Degree, Degree] | None = (2, 1)
    """The order in ρ and ln pT, up to `order`, of the polynomial that keeps those fractions constant; null for none."""
    rank_taggers: bool = True
    """Whether every tagger is fitted, to rank them. With false, only the first is."""
    taggers: dict[str, TaggerBands] = {}
    """For a tagger with bands of its own, such as {n2: {efficiencies: [0.26]}} or {my: {working_point: 0.9}}."""
    order: tuple[Degree, Degree] = (4, 2)
    """The order in ρ and ln pT of each band's transfer factor. A band with few events gets a lower one."""
    min_band_events: float = Field(50.0, ge=10)
    """In each region and era, bands are merged until each has this many events."""
    ridge_stretch: PositiveFloat = 2.0
    """How far a ridge's height may change with the score: the uncertainty on its relative change over one standard
    deviation of the score. docs/search.md explains ridges."""
    ridge_control: RidgeControlSettings = RidgeControlSettings()
    """The signal-free jets in which the method bands measures the ridge under the signal's peak."""
    max_ridge: float = Field(0.15, gt=0, le=0.3)
    """No result is given for a score with a taller ridge in the mass, in standard deviations of QCD's score."""
    min_p_value: float = Field(0.01, ge=1e-4, lt=1)
    """No result is given from a fit whose goodness of fit is below this, or beside an excess at another mass whose
    global p-value is."""
    luminosity_error: NonNegativeFloat = 0.025
    """The relative uncertainty on the luminosity."""
    tagger_error: NonNegativeFloat = 0.1
    """The relative uncertainty on the fraction of each simulated process that is in the tightest band."""
    tagger_efficiencies: dict[Name, TaggerEfficiency] = {}
    """Groups of processes that share that uncertainty, as in {W: {processes: w-qq}}. By default the signals share one,
    and each other process has its own."""
    rate_error: NonNegativeFloat = 0.2
    """The relative uncertainty on each simulated process's cross-section."""
    rate_errors: dict[str, NonNegativeFloat] = {}
    """That uncertainty for single processes, as in {z-qq: 0.1}."""
    free: Annotated[tuple[Name, ...], BeforeValidator(ensure_list)] = ()
    """The minor processes whose rate is free in each era, as in [tt]. A control region then measures it."""
    scale_factors: ScaleFactorFiles = ()
    """The file that `calibration` writes for the first tagger's working point, or a list of {file, processes, eras}."""
    min_shape_events: NonNegativeFloat = 1000.0
    """If a process has fewer effective events than this, systematics change only its rate in each band."""
    candle: str | None = None
    """The minor process whose strength is measured as a check, such as z-qq."""
    strengths: dict[Name, NonEmptyNameList] = Field({}, max_length=10)
    """Signals whose strengths are also fitted apart, as in {ggF: ggf, VBF: vbf}. Others keep the predicted rate."""
    cross_sections: CrossSections | None = None
    """Cross-sections to measure in bins of the generated Higgs pT; null for none."""
    inclusive_error: PositiveFloat = 0.153
    """The uncertainty on κt + κg from the inclusive Higgs rate, for the fit's expected coupling regions."""
    inclusive_measurement: InclusiveMeasurement | None = None
    """A measured inclusive rate to combine with the fit in the observed coupling regions; null for the fit alone."""
    signal_mass: PositiveFloat = HIGGS_MASS
    """The mass of the simulated signal, in GeV, from which the mass scan scales it. At 125, a signal that peaks
    elsewhere takes the position of its peak instead."""
    scan_masses: tuple[PositiveFloat, ...] = DEFAULT_SCAN_MASSES
    """The signal masses, in GeV, at which the observations are fitted again. For a signal of another mass than 125,
    the default becomes steps of 8% from that mass, across `mass_range`."""
    asimov: bool = False
    """In a run without data, true fits the expected events with μ = 1 in place of one pseudo-experiment."""
    required: bool = True
    """false lets a run go on without the search, and say so, if its simulated events are too few for one."""
    toys: int = Field(100, ge=10, le=100_000)
    """Pseudo-experiments for each test of closure."""
    replicas: int = Field(20, ge=5, le=1000)
    """Bootstrap replicas behind the uncertainty of each significance."""

    @property
    def mass_edges(self) -> np.ndarray:
        return super().mass_edges if isinstance(self.mass_bins, int) else np.array(self.mass_bins)

    @property
    def mass_bin_count(self) -> int:
        return len(self.mass_edges) - 1

    def get_bands(self, tagger: str) -> TaggerBands:
        """Return the entry of `taggers` for `tagger`, or the defaults if it has none. Pass-fail has only one cut."""
        bands = self.taggers.get(tagger, TaggerBands())
        if self.method == "bands" or bands.efficiencies is not None:
            return bands
        efficiencies = (self.pass_fail.efficiency,) if bands.working_point is None else ()
        return bands.model_copy(update={"efficiencies": efficiencies})

    def resolve_tagger(self, tagger: str) -> Self:
        """Return a copy whose `mass` is the column that is fitted with `tagger`."""
        return self.model_copy(update={"mass": self.get_bands(tagger).mass or self.mass})

    @model_validator(mode="before")
    @classmethod
    def _take_range_from_edges(cls, data: Any) -> Any:
        edges = data.get("mass_bins") if isinstance(data, dict) else None
        if not (isinstance(edges, list | tuple) and len(edges) > 1):
            return data
        ends = [edges[0], edges[-1]]
        default_range = cls.model_fields["mass_range"].default
        if list(ensure_list(data.get("mass_range")) or default_range) not in (ends, list(default_range)):
            raise ValueError(f"mass_range differs from the ends {ends} of mass_bins: remove it")
        return data | {"mass_range": ends}

    @model_validator(mode="after")
    def _check_groups_are_disjoint(self) -> Self:
        groups_by_key = {
            "strengths": self.strengths.values(),
            "tagger_efficiencies": (group.processes for group in self.tagger_efficiencies.values()),
        }
        for key, groups in groups_by_key.items():
            for process, count in Counter(chain(*groups)).items():
                if count > 1:
                    raise ValueError(f"{key}: {process} is listed twice")
        return self
