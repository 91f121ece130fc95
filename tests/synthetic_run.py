"""The stored outputs of a run, built from released results and small histograms, to test the report without a run."""

from pathlib import Path

import hist
import numpy as np

from higgsjet.fits.core.region_yields import SIDEBANDS_SUFFIX, YIELD, RegionHistograms
from higgsjet.report.report_data import PlotMetadata, StoredRun
from higgsjet.results import Results
from higgsjet.search_results import (
    Band,
    Coefficients,
    Constraint,
    Contour,
    EftResult,
    Estimate,
    Interval,
    Joint,
    LuminosityPoint,
    Nuisance,
    Projection,
    PtBin,
    Ridge,
    ScanPoint,
    SearchResult,
    Signal,
    Strength,
)

RELEASED_DIRECTORY = Path(__file__).parent / "released"
ROLES = {"higgs": "signal", "qcd": "background", "z": "minor", "data": "data"}
SEARCH_TAGGER = "FatJet_mine"
TAGGERS = ("lund-cnn", "color-ring", SEARCH_TAGGER, "two-stream", "no-padding")
MASS_EDGES = [50, 100, 150, 200]
MASS_COUNTS = {"higgs": [1, 8, 2], "qcd": [400, 100, 25], "z": [41, 21, 11], "data": [450, 130, 30]}
BLINDED_WINDOW = (110, 138)
"""It lies within the second mass bin."""
SYSTEMATIC_FACTORS = {"nominal": 1, "rateUp": 1.1, "rateDown": 0.8}
TAGGER_EFFICIENCY = 0.5


def build_metadata(**fields):
    defaults = {
        "roles": ROLES,
        "labels": {"higgs": "Higgs", "qcd": "Multijet", "z": "Z + jets", "data": "Data"},
        "colours": {"higgs": "#ff0000", "qcd": "#0000ff", "z": "#00ff00"},
        "processes": {name: [name] for name in ROLES},
        "samples": {"zh-bb": "ZH", "z-bb": "Z + bb", "madgraph": "MadGraph"},
        "regions": {"signal": "Signal region"},
        "source": "",
        "blinded": None,
        "masses": ("msd",),
        "extents": dict.fromkeys(("jet_image", "event_image", "lund_image"), ((-1, 1), (-2, 2))),
        "seed": 1,
        "config": "simulation: {energy: 14000}",
        "versions": {"higgsjet": "1.0"},
        "luminosity": 10.0,
        "luminosities": {"2018": 10.0},
        "selection": "pT > 450 GeV",
        "windows": {"signal": "met < 140"},
        "signal_regions": ("signal",),
        "tagger_labels": {name: name for name in TAGGERS},
        "tagger_colours": {"baseline": "black"} | {name: f"C{index}" for index, name in enumerate(TAGGERS)},
    }
    return PlotMetadata(**defaults | fields)


def read_released_results():
    return Results.model_validate_json((RELEASED_DIRECTORY / "results.json").read_bytes())


def read_released_search():
    return SearchResult.model_validate_json((RELEASED_DIRECTORY / "search.json").read_bytes())


def build_strength(value):
    """Return a strength whose 68% interval is +0.6 −0.4, and whose 95% interval has no lower end."""
    intervals = {"68": (value - 0.4, value + 0.6), "95": (None, value + 1.2)}
    return Strength(value=value, error=0.5, intervals=intervals, errors={"statistics": 0.4, "jets": 0.3})


def build_signal(mu):
    correlation = [[1, -0.25], [-0.25, 1]]
    points = {"68": [(2, 1), (1, 2), (0, 1), (1, 0)], "95": [(3, 1), (1, 3), None, (1, -1)]}
    processes = Joint(
        strengths={"ggF": build_strength(mu), "VBF": build_strength(2 * mu)},
        correlation=correlation,
        contours=[Contour(x="ggF", y="VBF", points=points)],
    )
    cross_sections = Joint(
        strengths={"300-650": build_strength(mu), "650-2000": build_strength(2 * mu)},
        correlation=correlation,
        predicted={"300-650": 100, "650-2000": 10},
    )
    return Signal(mu=build_strength(mu), processes=processes, cross_sections=cross_sections)


def build_constraint(tagger, form):
    intervals = {
        "68": [Interval(low=0.8, low_error=0.02, high=1.2, high_error=0.001)],
        "95": [Interval(low=0.5, low_error=0, high=2, high_error=None)],
    }
    intervals_by_coupling = {"kappa_t": intervals, "kappa_g": intervals}
    return Constraint(tagger=tagger, form=form, luminosity=300, intervals=intervals_by_coupling, area={})


def build_search():
    """Return the released search of version 0.2.0, with all fields that were added later."""
    search = read_released_search()
    ridge = Ridge(shift=[0.1, -0.1, 0.2, 0, 0.05, None], error=[0.05] * 5 + [None])
    sensitivity = search.ranking[SEARCH_TAGGER]
    sensitivity.known_z = Estimate(value=4.5, error=0.25)
    sensitivity.bands = [Band(qcd=9000, signal=10), Band(qcd=1000, signal=30)]
    sensitivity.ridge = ridge
    search.expected = build_signal(1)
    search.expected_nuisances = [Nuisance(name="luminosity", pull=0, error=1, impact=(-0.5, 0.25))]
    search.luminosity_projection = [
        LuminosityPoint(luminosity=luminosity, z=z, known_z=2 * z) for luminosity, z in ((3, 1), (10, 2), (30, 3))
    ]
    search.couplings = build_constraint(SEARCH_TAGGER, "search")

    projection = Projection(
        observed=[110, 95, 80, 61, 38, None],
        qcd=[100, 80, 70, 60, 40, 0],
        simulated={"higgs": [0, 1, 6, 2, 0, 0], "z": [5, 10, 3, 0, 0, 0]},
        error=[4, 3, 3, 2, 2, 0],
    )
    measurement = search.measurement
    measurement.projections = {"pre-fit band 0": projection, "post-fit band 0": projection}
    measurement.pt_bins = [PtBin(region="signal", pt=(450, 600), bands={0: projection, 1: projection})]
    measurement.ridge = ridge
    measurement.scan = [
        ScanPoint(mass=mass, mu=Estimate(value=z / 2, error=0.5), z=z) for mass, z in ((70, -1), (90, 1), (160, 3))
    ]
    measurement.scan_global_p_value = 0.012
    measurement.efficiencies = {"signal": Estimate(value=0.95, error=0.1)}
    measurement.signal = build_signal(1.5)
    return search


def build_histogram(edges, counts):
    """Return a histogram whose variances equal its counts."""
    histogram = hist.Hist(hist.axis.Variable(edges, label="Mass [GeV]"), storage=hist.storage.Weight())
    histogram[...] = np.column_stack([counts, counts])
    return histogram


def build_coupling_scan():
    """Return a −2 ln λ that is a paraboloid around the Standard Model, with a standard deviation of 0.2."""
    axes = (hist.axis.Regular(21, -0.05, 2.05), hist.axis.Regular(21, -1.05, 1.05))
    kappa_t, kappa_g = np.meshgrid(*(axis.centers for axis in axes), indexing="ij")
    return hist.Hist(*axes, data=((kappa_t - 1) ** 2 + kappa_g**2) / 0.2**2)


def build_arrays():
    """Return random arrays under the names that the explain stage uses."""
    shapes = {
        "average-images/jet_image": (2, 4, 4, 3),
        "lund-images/images": (2, 4, 4, 1),
        "color-ring/signal": (2, 4),
        "color-ring/background": (2, 4),
        "color-ring/signal_without": (2,),
        "color-ring/background_without": (2,),
        "extreme-jets/images": (2, 4, 4, 3),
        "beta3/joint": (2, 4, 4),
        "beta3/images": (2, 4, 4, 3),
        "reweighted-images/images": (2, 4, 4, 3),
        "filters/jet_image": (3, 3, 3, 32),
        "rotation/image": (4, 4, 3),
        "rotation/two-stream": (6, 5),
        "rotation/no-padding": (6, 5),
    }
    generator = np.random.default_rng(1)
    arrays = {name: generator.uniform(0.1, 1, shape) for name, shape in shapes.items()}
    edges = np.linspace(0, 4, 5)
    return arrays | {
        "color-ring/edges": edges,
        "beta3/edges": np.array([edges, edges / 4]),
        "beta3/slices": np.array([4, 2, 0]),
        "rotation/typical": np.array(2),
    }


def build_run(**metadata_fields):
    """Return a run that has the inputs of every figure in the catalogue."""
    results = read_released_results()
    results.taggers["lund-cnn"].training[0].best_epoch = 2  # the released history is cut to three epochs
    results.search = build_search()
    results.eft = EftResult(
        coefficients=[Coefficients(pt_min=450, delta=1.5, delta_error=0.12, epsilon=3, epsilon_error=0.25)],
        constraints=[build_constraint("baseline", "paper"), build_constraint("lund-cnn", "binned")],
    )
    histograms = {"search-eft": build_coupling_scan()}
    for constraint in results.eft.constraints:
        histograms[constraint.name] = build_coupling_scan()
    for process, counts in MASS_COUNTS.items():
        histograms[f"{process}/mass_baseline"] = build_histogram(MASS_EDGES, counts)
        histograms[f"{process}/mass_lund-cnn"] = build_histogram(MASS_EDGES, TAGGER_EFFICIENCY * np.array(counts))
    histograms["higgs/pt_c_g=0"] = build_histogram([400, 500, 800], [20, 10])
    histograms["higgs/pt_c_g=0.5"] = build_histogram([400, 500, 800], [30, 40])
    return StoredRun(build_metadata(**metadata_fields), results, histograms, build_arrays())


def build_region_histograms():
    """Return the histogram `mass` of one region and era, with one rate systematic and variances equal to counts."""
    histograms = {YIELD: {}, "mass": {}, f"mass{SIDEBANDS_SUFFIX}": {}}
    for process, counts in MASS_COUNTS.items():
        histogram = hist.Hist(
            hist.axis.StrCategory(["signal"], name="region"),
            hist.axis.StrCategory(list(SYSTEMATIC_FACTORS), name="variation"),
            hist.axis.Variable(MASS_EDGES, name="msd", label="Mass [GeV]"),
            storage=hist.storage.Weight(),
        )
        values = np.outer(list(SYSTEMATIC_FACTORS.values()), counts)[np.newaxis]
        histogram[...] = np.stack([values, values], axis=-1)
        histograms[YIELD]["2018", process] = histogram.project("region", "variation")
        histograms["mass"]["2018", process] = histogram
        histograms[f"mass{SIDEBANDS_SUFFIX}"]["2018", process] = histogram
    return RegionHistograms(histograms, ROLES)


def build_yields():
    return build_region_histograms().build_yields({"2018": 10.0}, None, {}, [])
