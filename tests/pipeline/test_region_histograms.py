"""Bin edges, overlapping regions, comparisons with data, and the memory of the histogram stage."""

import weakref
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose

from higgsjet import cli, pipeline
from higgsjet.config import load_config, to_yaml
from higgsjet.errors import UserError
from higgsjet.pipeline.reading import read_plot_metadata, read_regions
from higgsjet.pipeline.resolve.histograms import check_histogram_size, resolve_events
from higgsjet.processors.branch_table import Branch
from higgsjet.processors.columns.builtins import CandidateSource
from higgsjet.processors.event_table import EventRows
from higgsjet.processors.histograms import HistogramFiller, HistogramSpec
from higgsjet.processors.regions import DUPLICATE_MASK
from higgsjet.report import yield_tables
from higgsjet.report.control import draw_control_plot

EVENT_COUNT = 1000
UNIT_CROSS_SECTION = EVENT_COUNT / toy.EVENTS_PER_PB
"""The cross-section in pb at which each simulated event has a weight of 1."""


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_histograms(branches, samples=None, **settings):
    background = toy.make_background_sample(toy.write_events("bkg.root", branches), UNIT_CROSS_SECTION)
    toy.run_analysis({"sig": None} | background | (samples or {}), until="histogram", taggers=[], **settings)


def read_counts(name):
    return toy.read_histogram(f"regions/inclusive/all/bkg/{name}").values(flow=True)


def write_data(path, branches):
    return toy.write_events(path, {name: values for name, values in branches.items() if name != "genWeight"})


def draw_ratios(name, region):
    metadata = read_plot_metadata(Path("out"))
    figure = draw_control_plot(read_regions(Path("out"), metadata), metadata, name, region)
    return np.array(figure.axes[1].containers[0].lines[0].get_ydata(), float)


def test_last_bin_includes_a_score_of_one_and_infinite_edges_include_the_flow():
    score = np.random.default_rng(0).random(EVENT_COUNT).round(1)
    branches = toy.make_events(EVENT_COUNT, 1, mine=score) | {"nMuon": np.arange(EVENT_COUNT) % 4}
    histograms = {
        "regular": {"column": "FatJet_mine", "bins": 3, "range": [-1, 1]},
        "variable": {"column": "FatJet_mine", "bins": [0, 0.55, 1]},
        "integer": {"column": "nMuon", "bins": 3, "range": [0, 3]},
        "open": {"column": "pt", "bins": [-np.inf, 500, 600, np.inf]},
    }
    run_histograms(branches, histograms=histograms)
    selected = toy.apply_default_selection(branches)
    pt = np.asarray(branches["FatJet"].pt[:, 0])
    assert_allclose(read_counts("regular"), [0, *np.histogram(score[selected], 3, (-1, 1))[0], 0])
    assert_allclose(read_counts("variable"), [0, *np.histogram(score[selected], [0, 0.55, 1])[0], 0])
    assert_allclose(read_counts("integer"), [0, *np.bincount(branches["nMuon"][selected])])
    assert_allclose(read_counts("open"), [0, *np.histogram(pt[selected], [0, 500, 600, 1e9])[0], 0])
    Path("printed.yaml").write_text(to_yaml(toy.make_config(histograms=histograms)), encoding="utf-8")
    assert load_config("printed.yaml").histograms["open"].bins == (-np.inf, 500, 600, np.inf)


@pytest.mark.parametrize("column", ["region", "variation"])
def test_column_named_like_a_category_axis_is_histogrammed(column):
    branches = toy.make_events(EVENT_COUNT, 1) | {column: np.arange(EVENT_COUNT) % 2}
    run_histograms(branches, histograms={"h": {"column": column, "bins": 2, "range": [0, 2]}})
    assert_allclose(read_counts("h")[1:-1], np.bincount(branches[column][toy.apply_default_selection(branches)]))


def test_event_of_two_data_sets_enters_only_the_first_fitted_region():
    regions = {
        "jet": {"data": "jetht", "triggers": "HLT_Jet", "windows": {"pt": [450, 700]}},
        "muon": {"data": "muon"},
    }
    config = toy.make_config(
        {name: {"role": "data", "files": "data.root"} for name in ("jetht", "muon")}, regions=regions
    )
    assert config.build_selection_plan("muon").region_triggers == ["HLT_Jet"]
    columns = {"genWeight": np.ones(3), "triggered": np.ones(3, bool), "HLT_Jet": np.array([True, False, True])}
    fields = {"pt": [500, 500, 800], "eta": 0, "msoftdrop": 80, "n2b1": 0.2, "btagHbb": 1}
    inputs = {f"FatJet_{name}": Branch(np.full(3, values, float), np.arange(4)) for name, values in fields.items()}
    spec = HistogramSpec("count", tuple(regions), exclusive_regions=tuple(regions))
    fillers = resolve_events(config).fillers
    stored = {"jetht": columns, "muon": columns | {DUPLICATE_MASK: np.ones(3, np.uint64)}, "bkg": columns}
    counts = {}
    for name, sample_columns in stored.items():
        rows = EventRows(sample_columns, inputs, CandidateSource.STORED, is_generated=False, count=3)
        counts[name] = fillers[name]([rows], [spec])["", "count"].values()[:, 0].tolist()
    assert counts == {"jetht": [1, 0], "muon": [0, 2], "bkg": [1, 2]}


@pytest.mark.parametrize(
    ("windows", "overlaps"),
    [
        ([{}, {"pt": [600, None]}], True),
        ([{"pt": [450, 700]}, {"FatJet_pt": [600, None]}], True),
        ([{"nMuon": [0, 0]}, {"nMuon": [0, 1]}], True),
        ([{"pt": [450, 600]}, {"pt": [600, None]}], False),
        ([{"nMuon": [0, 0]}, {"nLepton": [1, None]}], False),
    ],
)
def test_search_regions_that_overlap_beyond_an_edge_are_an_error(windows, overlaps):
    counts = dict.fromkeys(["nMuon", "nLepton"], np.arange(200) % 2)
    for name in ("sig", "bkg"):
        toy.write_events(f"{name}.root", toy.make_events(200, 1, pt=np.tile([500, 600, 650, 800], 50)) | counts)
    regions = {"a": {"windows": windows[0]}, "b": {"windows": windows[1]}}
    if overlaps:
        with pytest.raises(UserError, match=r"regions: a and b share \d+ events of sig"):
            toy.run_analysis(until="histogram", regions=regions, search={})
    else:
        toy.run_analysis(until="histogram", regions=regions, search={})


def test_blinded_data_equals_its_own_simulation_with_two_masses():
    branches = toy.make_events(EVENT_COUNT, 1, other=np.random.default_rng(2).uniform(50, 200, EVENT_COUNT))
    bins = [50, 80, 110, 138, 200]
    histograms = {"msd": {"column": "msd", "bins": bins}, "other": {"column": "FatJet_other", "bins": bins}}
    data = {"data": {"role": "data", "files": write_data("data.root", branches)}}
    run_histograms(branches, data, histograms=histograms, fit={"mass": "FatJet_other"})
    for name in histograms:
        assert_allclose(draw_ratios(name, "inclusive"), [1, 1, np.nan, 1])


def test_each_region_compares_the_eras_that_have_its_data_and_simulation():
    """Every sample holds the same jets. Era `c` has no data, `d` no simulation, and only `b` has muon data."""
    samples = {"sig": None, "bkg": None}
    for index, (process, era) in enumerate(zip(["qcd"] * 3 + ["jetht"] * 3 + ["muon"], "abcabdb", strict=True)):
        branches = toy.make_events(EVENT_COUNT, 1, data=process != "qcd", first=1 + index * EVENT_COUNT)
        name = f"{process}-{era}"
        samples[name] = {"process": process, "era": era, "files": toy.write_events(f"{name}.root", branches)}
        if process == "qcd":
            samples[name]["cross_section"] = UNIT_CROSS_SECTION
    toy.run_analysis(
        samples,
        until="histogram",
        taggers=[],
        eras={era: {} for era in "abcd"},
        processes={"qcd": {"role": "background"}, "jetht": {"role": "data"}, "muon": {"role": "data"}},
        regions={"none": {"data": []}, "jet": {"data": "jetht"}, "muon": {"data": "muon"}},
        histograms={"pt": {"column": "pt", "bins": [450, 600, 2000]}},
        collisions={"unblind": True},
    )
    selected_count = toy.apply_default_selection(branches).sum()
    yields = pipeline.read_yields("out")
    assert [region.data for region in yields.regions.values()] == [None, 2 * selected_count, selected_count]
    assert_allclose(
        [region.background.value for region in yields.regions.values()], selected_count * np.array([3, 2, 1])
    )
    assert yields.by_era["a"]["muon"].data is None
    assert yield_tables.build_total_table(yields).rows[-1] == ["Luminosity", "143.6 fb⁻¹", "71.8 fb⁻¹", "35.9 fb⁻¹"]
    for region in ("jet", "muon"):
        assert_allclose(draw_ratios("pt", region), 1)


def build_envelope_settings(bin_count, member_count):
    return {
        "histograms": {"h": {"column": "msd", "bins": bin_count, "range": [0, 300]}},
        "systematics": {"pdf": {"envelope": f"LHEPdfWeight[0:{member_count}]"}},
    }


def test_live_histogram_count_is_independent_of_the_sample_count(monkeypatch):
    live_histograms = weakref.WeakValueDictionary()
    live_counts = []
    create_empty = HistogramFiller.create_histogram

    def record_histogram(filler, spec):
        histogram = create_empty(filler, spec)
        if spec.name == "h":
            live_histograms[id(histogram)] = histogram
            live_counts.append(len(live_histograms))
        return histogram

    monkeypatch.setattr(HistogramFiller, "create_histogram", record_histogram)
    samples = {"sig": None, "bkg": None}
    for index in range(6):
        branches = toy.make_events(20, index) | {"LHEPdfWeight": ak.from_regular(np.ones((20, 3)))}
        samples[f"ht{index}"] = {
            "process": "qcd",
            "files": toy.write_events(f"{index}.root", branches),
            "cross_section": 1,
        }
    processes = {"qcd": {"role": "background"}}
    toy.run_analysis(samples, until="histogram", taggers=[], processes=processes, **build_envelope_settings(10, 3))
    assert max(live_counts) <= 3  # the process's sum, the previous result and the one being filled


def test_too_many_bins_are_an_error():
    config = toy.make_config(regions={name: {} for name in "abcdefghij"}, **build_envelope_settings(10_000, 1000))
    with pytest.raises(UserError, match=r"sig needs 100,130,030 bins .* the limit is 100,000,000"):
        check_histogram_size(config)


def test_command_line_reports_a_memory_error_in_one_line(monkeypatch):
    def exhaust_memory():
        raise MemoryError("Unable to allocate 8 GiB")

    monkeypatch.setattr(cli, "app", exhaust_memory)
    monkeypatch.setattr("logging.Logger.addHandler", lambda *arguments: None)
    with pytest.raises(SystemExit, match=r"^higgsjet: out of memory \(Unable to allocate 8 GiB\).*$"):
        cli.main()
