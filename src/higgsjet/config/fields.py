"""The top-level keys of a config, in the order in which `higgsjet init` prints them."""

from pydantic import Field, PositiveFloat

from higgsjet.analysis.selections.cuts import CutSettings
from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.analysis.selections.kinds import Selection
from higgsjet.config.analysis_sections import (
    DecorrelatedColumn,
    Era,
    FigureStyle,
    ProcessConfig,
    RegionConfig,
    SampleConfig,
    StringList,
)
from higgsjet.config.histogram_section import HistogramConfig
from higgsjet.config.robustness import RobustnessSettings
from higgsjet.config.systematics_section import Systematic
from higgsjet.fits.calibration.settings import CalibrationSettings
from higgsjet.fits.eft.settings import EftSettings
from higgsjet.fits.mass_fit.settings import FitSettings
from higgsjet.fits.scan.settings import ScanSettings
from higgsjet.fits.search.settings import SearchSettings
from higgsjet.fits.template_fit.settings import TemplateFitSettings
from higgsjet.models.event_classifier import ClassifierSettings
from higgsjet.models.external import ExternalNetwork
from higgsjet.models.settings import TrainingSettings
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.corrections.settings import Corrections
from higgsjet.processors.execution.settings import ClusterSettings
from higgsjet.processors.expressions.settings import Identifier, ObjectConfig
from higgsjet.settings import Expression, Name, Settings
from higgsjet.simulation.settings import MAX_SEED, Detector, SimulationSettings


class ConfigFields(Settings):
    """The settings of every package, each validated on its own."""

    seed: int = Field(1, ge=0, le=MAX_SEED)
    """The random seed of the simulation, the training and the bootstrap."""
    events: int = Field(4000, ge=1, le=10**9)
    """The number of selected events to simulate for each sample. It is multiplied by the sample's `share`."""
    luminosity: PositiveFloat = 35.9
    """The integrated luminosity, in fb⁻¹."""
    normalised: bool = True
    """false is for samples without a cross-section: the run gives ROC curves, and no significance or gain."""
    python: StringList = ()
    """A file, relative to the config, or an installed module. Each of its functions of (events, jet) is a column."""
    eras: dict[Name, Era] = {}
    """Periods of data taking, each with its own luminosity, triggers, certified list and corrections."""
    processes: dict[Name, ProcessConfig] = {}
    """The processes that plots and fits show. Several samples, such as bins of HT or eras, can make up one."""
    samples: dict[Name, SampleConfig] = {
        "ggh-bb": SampleConfig(role="signal"),
        "qcd-bb": SampleConfig(role="background"),
    }
    """Files with a cross-section, or samples that docs/simulation.md lists. Each is normalised on its own."""
    objects: dict[Identifier, ObjectConfig] = {}
    """Selected subsets of the files' collections, such as {muons: {from: Muon, cut: "pt > 10 and looseId"}}."""
    candidates: dict[Identifier, Expression] = {}
    """Single objects, such as {h1: "fatjets[0]"}. pt, msd and rho are the first one's. With any, `selection` has only
    the cuts that the config sets."""
    columns: dict[Identifier, Expression] = {}
    """Named expressions, such as {ht: sum(jets.pt)}."""
    regions: dict[Name, RegionConfig] = {}
    """Categories and control regions among the selected events. Without any, one region has all events."""
    histograms: dict[Name, HistogramConfig] = {}
    """The histograms and efficiencies to fill and draw. Without any, they are msd, mass, pt, rho and n2."""
    decorrelated: dict[Name, DecorrelatedColumn] = {}
    """Further columns, on which a cut at 0 passes the same fraction of the background at every ρ and pT."""
    classifiers: dict[Identifier, ClassifierSettings] = {}
    """Small dense networks on event-level columns, as in {dnn: {inputs: [ht, msd]}}. Each is then a column."""
    systematics: dict[Name, Systematic] = {}
    """Nuisance parameters in addition to the variations of the `corrections` section, and names for those."""
    taggers: tuple[str, ...] = ("two-stream", "beta3")
    """The taggers to train and compare. The first leads the report. docs/configuration.md lists them."""
    onnx: dict[Name, ExternalNetwork] = {}
    """Externally trained networks. Each is a column, and a tagger if `taggers` names it."""
    k_fold: bool | tuple[str, ...] = False
    """Test on every event, with a network and a cut for each fold: true, false, or a list of taggers."""
    figures: tuple[str, ...] | None = None
    """The figures to draw; null for every one that the samples and taggers support."""
    style: FigureStyle = FigureStyle()
    """The appearance of the figures."""
    chunk_size: int | None = Field(None, ge=1, le=200_000)
    """The number of events in a chunk; null is 2000 to 500 000, by the file's layout. No result depends on it."""
    skip_bad_files: bool = False
    """true skips simulated files that can't be read, and lists them in the report."""
    cluster: ClusterSettings | None = None
    """Where the work runs: null for local workers, or a batch system, as in {type: dask_jobqueue.SLURMCluster, options:
    {...}, workers: 50}."""
    selection: Selection = DoubleBSelection()
    """How the Higgs candidate is found and measured."""
    cuts: CutSettings = CutSettings()
    """Triggers, filters, vetoes and further cuts that every event must pass."""
    collisions: DataSettings = DataSettings()
    """The certified list and the blinding of collision data."""
    corrections: Corrections = Corrections()
    """Event weights, and corrections to the jets' energy and mass."""
    simulation: SimulationSettings = SimulationSettings()
    """How Pythia makes the samples that have no files."""
    detector: Detector | None = None
    """Delphes, for every simulated or converted sample: null for none, {} for one like CMS with a pileup of 50."""
    training: TrainingSettings = TrainingSettings()
    """How the networks are trained."""
    fit: FitSettings = FitSettings()
    """The papers' mass fit, which takes the background as known and gives each tagger's gain."""
    template_fit: TemplateFitSettings | None = None
    """A fit of simulated templates to histograms, as in {histograms: {signal: score}, free: [tt]}; null for none."""
    calibration: CalibrationSettings | None = None
    """Tag and probe for a tagger's efficiency and the mass's scale and resolution in data; null for none."""
    eft: EftSettings | None = None
    """The scan of κt and κg: null for none, {} for the defaults."""
    search: SearchSettings | None = None
    """The fit that takes QCD from the data, in bands of a tagger's score: null for none, {} for the defaults."""
    scan: ScanSettings | None = None
    """A limit for each of several signals, as in {parameter: mass, points: {70: zp70, 100: zp100}}; null for none."""
    robustness: RobustnessSettings | None = None
    """The taggers on events unlike those that they trained on: null for none, {} for the defaults."""
