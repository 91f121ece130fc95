"""Eras, processes, columns, regions and systematics, against the same sums in plain NumPy."""

import warnings
from pathlib import Path

import awkward as ak
import numpy as np
import plain_processor
import pytest
import toy
import uproot
from coffea import processor
from numpy.testing import assert_allclose
from toy import DATA, EVENTS_PER_PB, apply_default_selection, make_events, read_histogram, run_analysis, write_events

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.pipeline.reading import read_plot_metadata

pytestmark = pytest.mark.usefixtures("toys")
EVENT_COUNT = 1500
BACKGROUND_WEIGHT = 5 * EVENTS_PER_PB / EVENT_COUNT
"""The expected events that one event of bkg.root stands for."""
NO_DEFAULT_SAMPLES = {"sig": None, "bkg": None}
PT_HISTOGRAM = {"pt": {"column": "pt", "bins": [450, 550, 700, 5000]}}
COLUMNS_SOURCE = """
import awkward as ak

def ht(events, jet):
    return ak.sum(_select_hard_jets(events.Jet).pt, axis=1)

def balance(events, jet):
    return events.MET.pt / jet.pt

def _select_hard_jets(jets):
    return jets[jets.pt > 50]
"""


def read_yields():
    return pipeline.read_yields("out")


def list_significances(results):
    return [significance.z for significance in results.significance.values()]


def compute_ht(branches):
    return ak.sum(branches["Jet"].pt * (branches["Jet"].pt > 50), axis=1)


def make_full_events(event_count, seed, **options):
    """Return toy events with small jets, missing pT, triggers and, for simulation, weights and truth."""
    rng = np.random.default_rng(100 + seed)
    branches = make_events(event_count, seed, **options)
    jet_counts = rng.integers(0, 4, event_count)
    jets = {
        "pt": 10 + rng.exponential(60, jet_counts.sum()),
        "eta": rng.normal(0, 2, jet_counts.sum()),
        "mass": 5.0,
        "phi": rng.uniform(-3, 3, jet_counts.sum()),
    }
    branches["Jet"] = ak.unflatten(ak.zip(jets), jet_counts)
    branches |= {"MET_pt": rng.exponential(80, event_count), "MET_phi": rng.uniform(-3, 3, event_count)}
    branches |= {"HLT_A": rng.random(event_count) < 0.7, "HLT_B": rng.random(event_count) < 0.5}
    if options.get("data"):
        return branches
    jet = branches["FatJet"]
    is_unmatched = np.arange(event_count) % 3 == 0
    boson = {"pt": jet.pt * 0.9, "eta": jet.eta + 2 * is_unmatched, "phi": jet.phi, "mass": 91.0}
    branches["GenPart"] = ak.zip(boson | {"pdgId": 23, "statusFlags": 1 << 13})
    return branches | {"LHEScaleWeight": ak.from_regular(rng.uniform(0.8, 1.3, (event_count, 4)))}


@pytest.fixture
def full_events(toys):
    """Write columns.py and the three samples' files, and return each sample's branches."""
    Path("columns.py").write_text(COLUMNS_SOURCE)
    branches_by_sample = {
        "sig": make_full_events(EVENT_COUNT, 0, signal=True),
        "bkg": make_full_events(EVENT_COUNT, 1),
        "data": make_full_events(EVENT_COUNT, 2, data=True),
    }
    for name, branches in branches_by_sample.items():
        write_events(f"{name}.root", branches)
    return branches_by_sample


def test_eras_have_their_own_conditions_and_samples_sum_to_one_process():
    definitions = {"low-17": ("2017", 40, 5), "high-17": ("2017", 2, 6), "low-18": ("2018", 40, 7)}
    branches = {}
    samples = {}
    for name, (era, cross_section, seed) in definitions.items():
        branches[name] = make_full_events(1000, seed)
        path = write_events(f"{name}.root", branches[name])
        samples[name] = {"process": "qcd", "era": era, "cross_section": cross_section, "files": path}
    eras = {
        2017: {"luminosity": 41.5, "corrections": {"weights": {"w": {"branches": [0.9]}}}},
        2018: {"luminosity": 59.8, "cuts": {"triggers": ["HLT_B"]}},
    }
    results = run_analysis(
        samples | NO_DEFAULT_SAMPLES,
        taggers=[],
        eras=eras,
        cuts={"triggers": ["HLT_A"], "windows": {"eta": [0, None]}},
        processes={"qcd": {"role": "background"}},
        histograms=PT_HISTOGRAM,
    )

    def compute_selected_femtobarns(name, trigger):
        events = branches[name]
        is_selected = apply_default_selection(events) & events[trigger] & np.asarray(events["FatJet"].eta[:, 0] >= 0)
        return np.mean(is_selected) * 1000 * samples[name]["cross_section"]

    expected = [
        0.9 * 41.5 * (compute_selected_femtobarns("low-17", "HLT_A") + compute_selected_femtobarns("high-17", "HLT_A")),
        59.8 * compute_selected_femtobarns("low-18", "HLT_B"),
    ]
    assert [read_histogram(f"regions/inclusive/{era}/qcd/pt").sum().value for era in eras] == pytest.approx(expected)
    assert read_yields().regions["inclusive"].background.value == pytest.approx(sum(expected))
    assert results.luminosity == pytest.approx(101.3)
    assert not results.significance


@pytest.mark.slow
def test_several_signals_are_fitted_as_their_sum():
    branches = make_events(3000, 0, signal=True)
    halves = {}
    for index, name in enumerate("ab"):
        path = write_events(f"{name}.root", {key: values[index::2] for key, values in branches.items()})
        halves[name] = {"role": "signal", "cross_section": 0.005, "files": path}
    expected = run_analysis(k_fold=True)
    actual = run_analysis(halves | {"sig": None}, k_fold=True, until="report", figures=["mass"])
    assert list_significances(actual) == pytest.approx(list_significances(expected))


def test_process_is_split_by_truth(full_events):
    split = {
        "hard": {"windows": {"gen_boson_dr": [None, 0.8], "gen_boson_pt": [500, None]}},
        "soft": {"windows": {"gen_boson_dr": [None, 0.8]}},
    }
    run_analysis(
        {"bkg": {"process": "z", "files": "bkg.root", "cross_section": 5}},
        processes={"z": {"role": "background", "split": split}},
        systematics={"r": {"rate": 1.5, "processes": "hard"}},
    )
    is_selected = apply_default_selection(full_events["bkg"])
    is_matched = np.arange(EVENT_COUNT) % 3 != 0
    is_hard = np.asarray(0.9 * full_events["bkg"]["FatJet"].pt[:, 0] >= 500)
    masks = [~is_matched, is_matched & is_hard, is_matched & ~is_hard]
    expected = [BACKGROUND_WEIGHT * np.sum(is_selected & mask) for mask in masks]
    counts = read_yields().regions["inclusive"].processes
    assert [counts[name].value for name in ("z", "hard", "soft")] == pytest.approx(expected)
    assert [counts[name].up for name in ("z", "hard", "soft")] == pytest.approx([0, 0.5 * expected[1], 0])


@pytest.mark.slow
def test_branches_entries_functions_and_combined_scores_are_columns(full_events):
    background = full_events["bkg"]
    jet = background["FatJet"][:, 0]
    columns = {
        "MET_pt": background["MET_pt"],
        "nJet": ak.num(background["Jet"]),
        "Jet_pt[1]": ak.fill_none(ak.pad_none(background["Jet"].pt, 2)[:, 1], np.nan),
        "ht": compute_ht(background),
        "balance": background["MET_pt"] / jet.pt,
        "FatJet_n2b1+FatJet_btagHbb-vs-FatJet_mass": (jet.n2b1 + jet.btagHbb) / (jet.n2b1 + jet.btagHbb + jet.mass),
    }
    edges = [0, 0.005, 0.1, 1.5, 30, 80, 200]
    histograms = {f"h{index}": {"column": column, "bins": edges} for index, column in enumerate(columns)}
    run_analysis(python="columns.py", histograms=histograms, chunk_size=400)
    for name, values in zip(histograms, columns.values(), strict=True):
        actual = read_histogram(f"regions/inclusive/all/bkg/{name}")
        selected_values = np.asarray(values)[apply_default_selection(background)]
        assert_allclose(actual.values(), np.histogram(selected_values, edges)[0] * BACKGROUND_WEIGHT)
        assert actual.sum(flow=True).value == pytest.approx(np.isfinite(selected_values).sum() * BACKGROUND_WEIGHT)


def test_regions_have_their_own_windows_and_triggers_and_do_not_change_the_selection(full_events):
    background = full_events["bkg"]
    cuts = {"triggers": ["HLT_A"], "windows": {"ht": [None, 300]}}
    regions = {
        "low": {"windows": {"MET_pt": [None, 60]}},
        "high": {"windows": {"MET_pt": [40, None]}},
        "other": {"role": "control", "triggers": "HLT_B", "windows": {"pt": [500, None]}},
    }
    inclusive_results = run_analysis(python="columns.py", cuts=cuts)
    results = run_analysis(python="columns.py", cuts=cuts, regions=regions)
    is_selected = apply_default_selection(background) & np.asarray(compute_ht(background) <= 300)
    masks = [
        background["HLT_A"] & (background["MET_pt"] <= 60),
        background["HLT_A"] & (background["MET_pt"] >= 40),
        background["HLT_B"] & np.asarray(background["FatJet"].pt[:, 0] >= 500),
    ]
    expected = [BACKGROUND_WEIGHT * np.sum(is_selected & mask) for mask in masks]
    assert [region.background.value for region in read_yields().regions.values()] == pytest.approx(expected)
    # The signal regions overlap, and an event is fitted once.
    assert results.cutflow == inclusive_results.cutflow
    assert list_significances(results) == pytest.approx(list_significances(inclusive_results))


def test_fitted_mass_and_tagger_can_be_any_column():
    Path("more.py").write_text(
        "def twice(events, jet): return 2 * jet.msoftdrop\ndef mine(events, jet): return jet.mine"
    )
    expected = run_analysis()
    fit = {"replicas": 20, "mass": "twice", "mass_range": [100, 394], "max_peak_width": 70}
    actual = run_analysis(python="more.py", taggers=["mine"], fit=fit)
    assert list_significances(actual) == pytest.approx(list_significances(expected))


def test_each_kind_of_declared_systematic_gives_its_variations(full_events):
    systematics = {
        "rate": {"rate": [1.1, 0.8], "processes": "bkg"},
        "weight": {"weight": [2, "LHEScaleWeight[0]", "LHEScaleWeight[1]"], "processes": "bkg"},
        "scale": {"envelope": "LHEScaleWeight[0:4]"},
        "pdf": {"envelope": ["LHEScaleWeight[2]", "LHEScaleWeight[3]"], "combine": "hessian"},
        "signal-only": {"jet_energy": 0.03, "processes": "sig"},
    }
    run_analysis(systematics=systematics, histograms=PT_HISTOGRAM)
    background = full_events["bkg"]
    actual = read_histogram("regions/inclusive/all/bkg/pt_variations")

    def fill_pt(factors):
        weights = np.asarray(factors) * apply_default_selection(background) * BACKGROUND_WEIGHT
        return np.histogram(np.asarray(background["FatJet"].pt[:, 0]), PT_HISTOGRAM["pt"]["bins"], weights=weights)[0]

    nominal = fill_pt(2)
    members = np.array([fill_pt(2 * background["LHEScaleWeight"][:, index]) for index in range(4)])
    hessian_error = np.hypot(*(members[2:] - nominal))
    expected = {
        "rate": (1.1 * nominal, 0.8 * nominal),
        "weight": members[:2] / 2,
        "scale": (np.max([nominal, *members], 0), np.min([nominal, *members], 0)),
        "pdf": (nominal + hessian_error, nominal - hessian_error),
        "signal-only": (nominal, nominal),
    }
    assert len(actual.axes[1]) == 1 + 2 * len(expected)
    for name, sides in expected.items():
        assert_allclose([actual[:, f"{name}_{side}"].values() for side in ("up", "down")], sides)
    # A yield's envelope is that of the members' totals, which is narrower than the sum of the bins' envelopes.
    member_shifts = members.sum(axis=1) - nominal.sum()
    weight_shifts = members[:2].sum(axis=1) / 2 - nominal.sum()
    upward_shifts = [0.1 * nominal.sum(), max(0, *weight_shifts), max(0, *member_shifts), *member_shifts[2:]]
    assert read_yields().regions["inclusive"].background.up == pytest.approx(np.linalg.norm(upward_shifts))
    last_signal_bin = read_histogram("regions/inclusive/all/sig/pt_variations")[-1, :]
    assert last_signal_bin["signal-only_up"].value > last_signal_bin["nominal"].value
    assert last_signal_bin["rate_up"].value == last_signal_bin["nominal"].value


def test_systematic_moves_only_its_eras_and_by_their_own_sizes():
    samples = {}
    for seed, era in enumerate("abc"):
        path = write_events(f"{era}.root", make_events(300, seed))
        samples[era] = {"process": "qcd", "era": era, "cross_section": 1, "files": path}
    run_analysis(
        samples | NO_DEFAULT_SAMPLES,
        taggers=[],
        eras={era: {} for era in "abc"},
        processes={"qcd": {"role": "background"}},
        systematics={"lumi": {"rate": 1.1, "eras": ["a", "b"], "by_era": {"b": {"rate": 1.2}}}},
    )
    counts = [regions["inclusive"].background for regions in read_yields().by_era.values()]
    assert [count.up / count.value for count in counts] == pytest.approx([0.1, 0.2, 0])
    assert read_yields().regions["inclusive"].background.up == pytest.approx(counts[0].up + counts[1].up)


@pytest.mark.slow
def test_jet_energy_variation_equals_a_run_on_shifted_files(full_events):
    columns = ["ht", "balance", "MET_pt", "Jet_pt[0]", "FatJet_pt", "FatJet_pt[0]"]
    edges = [0, 0.1, 0.2, 30, 60, 100, 200, 500, 600, 900]
    settings = {
        "python": "columns.py",
        "histograms": {f"h{index}": {"column": column, "bins": edges} for index, column in enumerate(columns)},
        "regions": {"r": {"windows": {"MET_pt": [None, 100], "ht": [20, None]}}},
    }
    run_analysis(systematics={"s": {"jet_energy": {"large": 0.05, "small": 0.1}}}, **settings)
    background = full_events["bkg"]
    type1_jets = background["Jet"][background["Jet"].pt > 15]
    met_components = [
        background["MET_pt"] * project(background["MET_phi"])
        + 0.1 * ak.sum(type1_jets.pt * project(type1_jets.phi), axis=1)
        for project in (np.cos, np.sin)
    ]
    shifted_branches = {"MET_pt": np.hypot(*met_components)}
    for name, factor in ("Jet", 0.9), ("FatJet", 0.95):
        shifted_branches[name] = ak.with_field(background[name], factor * background[name].pt, "pt")
    shifted_path = write_events("down.root", background | shifted_branches)
    run_analysis(toy.make_background_sample(shifted_path), out="down", **settings)
    for name in settings["histograms"]:
        variations = read_histogram(f"regions/r/all/bkg/{name}_variations")
        assert_allclose(variations[:, "s_down"].values(), read_histogram(f"regions/r/all/bkg/{name}", "down").values())
        assert not np.allclose(variations[:, "s_down"].values(), variations[:, "nominal"].values())


def test_cut_on_a_decorrelated_column_has_the_same_efficiency_at_every_mass():
    branches = make_events(30_000, 3)
    jet = branches["FatJet"]
    correlated_n2 = jet.n2b1 + 0.02 * np.log(jet.msoftdrop / jet.pt)
    write_events("bkg.root", branches | {"FatJet": ak.with_field(jet, correlated_n2, "n2b1")})
    run_analysis(
        taggers=[],
        decorrelated={"ddt": {"efficiency": 0.26}},
        regions={"all": {}, "pass": {"windows": {"ddt": [None, 0]}}},
        histograms={"m": {"column": "msd", "bins": [40, 60, 100, 200]}},
    )
    passing, total = (read_histogram(f"regions/{name}/all/bkg/m").values() for name in ("pass", "all"))
    assert_allclose(passing / total, 0.26, atol=0.012)


@pytest.mark.slow
def test_changing_a_region_a_binning_or_a_label_opens_no_input_file(full_events, monkeypatch):
    def build_settings(max_met, bin_count, label):
        return {
            "python": "columns.py",
            "regions": {label: {"windows": {"MET_pt": [None, max_met]}}},
            "histograms": {"ht": {"column": "ht", "bins": bin_count, "range": [0, 300], "label": label}},
        }

    run_analysis(DATA, **build_settings(100, 10, "a"))
    opened_files = []
    open_file = uproot.open

    def record_open(*arguments, **options):
        opened_files.append(arguments)
        return open_file(*arguments, **options)

    monkeypatch.setattr(uproot, "open", record_open)
    Path("columns.py").write_text(COLUMNS_SOURCE + "\ndef unused(events, jet): return 1  # and a comment")
    settings = build_settings(60, 5, "b")
    actual = run_analysis(DATA, **settings)
    assert opened_files == []
    assert actual == run_analysis(DATA, out="fresh", **settings)
    earlier_counts = read_histogram("regions/b/all/bkg/ht").values()
    Path("columns.py").write_text(COLUMNS_SOURCE.replace("> 50", "> 90"))
    run_analysis(DATA, **settings)
    assert read_histogram("regions/b/all/bkg/ht").values()[0] > earlier_counts[0]


@pytest.mark.slow
def test_control_plots_need_no_tagger_and_compare_blinded_data_with_the_sidebands(full_events):
    # The data are the background's own events, and the luminosity is the sample's.
    data = {name: values for name, values in full_events["bkg"].items() if name not in ("genWeight", "GenPart")}
    write_events("data.root", data)
    settings = {
        "histograms": {
            "met": {"column": "MET_pt", "bins": 4, "range": [0, 200], "label": "$x^$ <b>"},
            "mass": {"column": "FatJet_msoftdrop", "bins": [50, 100, 120, 150, 200]},
        },
        "regions": {"r": {"windows": {"MET_pt": [None, 100]}, "label": "<i>"}},
        "luminosity": 0.3,
        "figures": None,
    }
    assert run_analysis(DATA, until="histogram", taggers=["two-stream", "beta3"], **settings) is None

    def draw_ratios(name):
        figure = pipeline.figure("out", f"control/r/{name}").draw()
        return np.array(figure.axes[1].containers[0].lines[0].get_ydata(), float)

    assert_allclose(draw_ratios("met"), [1, 1, np.nan, np.nan])
    assert_allclose(draw_ratios("n-1/met"), 1)
    assert_allclose(draw_ratios("mass"), [1, np.nan, np.nan, 1])
    region = read_yields().regions["r"]
    assert region.data == pytest.approx(region.sidebands.value)
    assert region.background.value > 1.1 * region.data
    assert not Path("out/models").exists()
    assert "&lt;i&gt;" in Path("out/control.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "executor_class", [processor.IterativeExecutor, pytest.param(processor.FuturesExecutor, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_processor_in_a_coffea_runner_equals_a_run(full_events, executor_class):
    settings = {
        "python": "columns.py",
        "cuts": {"triggers": ["HLT_A"], "vetoes": {"Jet": {"pt": [300, None]}}},
        "regions": {"a": {"windows": {"ht": [None, 100]}}, "b": {"windows": {"nJet": [1, None]}, "triggers": "HLT_B"}},
        "histograms": {"x": {"column": "balance", "bins": 5, "range": [0, 0.5]}},
        "systematics": {"jes": {"jet_energy": 0.03}, "w": {"weight": [1, "LHEScaleWeight[0]", 0.9]}},
    }
    run_analysis(DATA, **settings)
    runner = processor.Runner(
        executor_class(status=False), schema=plain_processor.QuietSchema, chunksize=600, metadata_cache={}
    )
    fileset = {name: {"files": {f"{name}.root": "Events"}} for name in full_events}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)  # FuturesExecutor forks
        output = runner(fileset, pipeline.processor(toy.make_config(DATA, **settings)))
    for region in "ab":
        expected = read_histogram(f"regions/{region}/all/bkg/x_variations")
        scale = 5 * EVENTS_PER_PB / output["bkg"]["all events"][region, "nominal"].value
        for variation in expected.axes[1]:
            actual = output["bkg"]["x"][{"region": region, "variation": variation}]
            assert_allclose(actual.values() * scale, expected[:, variation].values())
        data_counts = output["data"]["x"][{"region": region, "variation": "nominal"}].values()
        assert data_counts.tolist() == read_histogram(f"regions/{region}/all/data/x").values().tolist()
        assert data_counts.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"regions": {"r": {"windows": {"MET_pT": [0, 1]}}}},
            "no branch MET_pT, which regions.r.windows needs; did you mean 'MET_pt'",
        ),
        ({"histograms": {"h": {"column": "balanc", "bins": [0, 1]}}}, "did you mean 'balance'"),
        (
            {"regions": {"r": {"windows": {"Jet_pt": [0, 1]}}}},
            r"Jet_pt is a list in each event: name one entry, as in Jet_pt\[0\]",
        ),
        ({"regions": {"r": {"windows": {"MET_pt[0]": [0, 1]}}}}, "MET_pt is one number in each event"),
        ({"regions": {"r": {"triggers": "HLT_C"}}}, "none of the triggers, such as HLT_C"),
        ({"cuts": {"vetoes": {"MET": {"pt": [100, None]}}}}, "MET_pt is none: put it in cuts.windows"),
        ({"cuts": {"filters": ["Jet_pt"]}}, "cuts.filters: .*Jet_pt.* is a list"),
        ({"systematics": {"s": {"envelope": "LHEScaleWeight[0:9]"}}}, r"LHEScaleWeight\[4\] .* an event's list lacks"),
        ({"systematics": {"s": {"envelope": "LHEPdfWeight[0:9]"}}}, "no branch LHEPdfWeight"),
        ({"taggers": ["broken"]}, r"the column broken fails in .*columns\.py, line 13: AttributeError: .*Muon"),
        ({"taggers": ["listed"]}, r"the column listed must give one number for each event, and gives \d+ \* var"),
        ({"taggers": ["constant"]}, "the column constant"),
        ({"python": "absent.py"}, r"python: .*absent\.py: FileNotFoundError"),
    ],
)
def test_mistake_gives_an_error_of_one_line(full_events, settings, message):
    faulty_functions = [
        "def broken(events, jet): return events.Muon",
        "def listed(events, jet): return events.Jet.pt",
        "def constant(events, jet): return 1",
    ]
    Path("columns.py").write_text("\n".join([COLUMNS_SOURCE, *faulty_functions]))
    with pytest.raises(UserError, match=message) as error:
        run_analysis(**{"python": "columns.py"} | settings)
    assert "\n" not in str(error.value)


def test_function_is_called_again_only_if_a_variation_changes_what_it_reads(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def _log_call(name):\n    with open('calls', 'a') as file:\n        file.write(name + ' ')\n"
        "def invariant(events, jet):\n    _log_call('invariant')\n    return abs(jet.eta) + events.FatJet.phi[:, 0]\n"
        "def varied(events, jet):\n    _log_call('varied')\n    return jet.px\n"
    )
    histograms = {name: {"column": name, "bins": 10, "range": [-1000, 1000]} for name in ("invariant", "varied")}
    run_analysis(python="mine.py", histograms=histograms, systematics={"jes": {"jet_energy": 0.02}}, until="select")
    calls = (tmp_path / "calls").read_text().split()
    assert (calls.count("invariant"), calls.count("varied")) == (2, 6)  # two samples, and three variations
    rows = toy.read_shard_rows(tmp_path.glob("out/tensors/*/sig/*.parquet"))
    rows = rows[rows.correction != 0]
    assert np.allclose(rows["varied:jes_up"], 1.02 * rows.varied)
    assert "invariant:jes_up" not in rows.fields


def test_figure_label_lists_cuts_whose_names_differ_only_in_digits():
    windows = {"FatJet_pt[0]": [1, None], "FatJet_pt[1]": [2, None]}
    run_analysis(cuts={"windows": windows}, figures=[], until="histogram")
    assert all(name in read_plot_metadata(Path("out")).selection for name in windows)
