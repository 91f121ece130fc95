"""Histograms of two columns and of efficiencies, compared with plain NumPy and SciPy."""

from pathlib import Path

import numpy as np
import pytest
import toy
from numpy.testing import assert_allclose
from scipy.stats import binomtest

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.pipeline.reading import read_plot_metadata, read_regions
from higgsjet.report.page import list_control_drawings

EVENT_COUNT = 2000
PT_EDGES = [450, 500, 550, 650, 900]
MASS_EDGES = [40, 80, 120, 160, 200]
HISTOGRAMS = {
    "map": {"column": "pt", "bins": PT_EDGES, "y": {"column": "msd", "bins": [*MASS_EDGES[:-1], np.inf]}},
    "turn-on": {"column": "pt", "bins": PT_EDGES, "efficiency": "HLT_A", "regions": "all"},
    "trigger-map": {
        "column": "pt",
        "bins": PT_EDGES,
        "y": {"column": "msd", "bins": MASS_EDGES},
        "efficiency": "HLT_A",
    },
}


def write_sample(path, seed, **kind):
    """Write a sample with a trigger that turns on, and return the columns of its selected events."""
    branches = toy.make_events(EVENT_COUNT, seed, **kind)
    rng = np.random.default_rng(100 + seed)
    jet = branches["FatJet"][:, 0]
    columns = {"pt": np.asarray(jet.pt), "msd": np.asarray(jet.msoftdrop), "weight": np.ones(EVENT_COUNT)}
    columns["passes"] = branches["HLT_A"] = rng.normal(columns["pt"], 50) > 500
    if "genWeight" in branches:
        branches["genWeight"] = rng.exponential(1, EVENT_COUNT)
        columns["weight"] = branches["genWeight"] / branches["genWeight"].mean()
    toy.write_events(path, branches)
    columns["is_sideband"] = (columns["msd"] < 110) | (columns["msd"] >= 138)
    return {name: values[toy.apply_default_selection(branches)] for name, values in columns.items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The output directory of a blinded run, and the selected columns of its samples."""
    directory = tmp_path_factory.mktemp("maps")
    kinds = {"sig": {"signal": True}, "bkg": {}, "data": {"data": True}}
    columns = {name: write_sample(directory / f"{name}.root", seed, **kinds[name]) for seed, name in enumerate(kinds)}
    cross_section = EVENT_COUNT / toy.EVENTS_PER_PB
    samples = {
        "sig": {"role": "signal", "files": str(directory / "sig.root"), "cross_section": cross_section},
        "bkg": {"role": "background", "files": str(directory / "bkg.root"), "cross_section": cross_section},
        "data": {"role": "data", "files": str(directory / "data.root")},
    }
    toy.run_analysis(
        samples,
        directory / "out",
        "histogram",
        taggers=[],
        histograms=HISTOGRAMS,
        regions={"all": {}, "hard": {"role": "validation", "windows": {"pt": [500, None]}}},
        systematics={"rate": {"rate": 1.1}},
    )
    return directory / "out", columns


def list_drawings(output_directory):
    metadata = read_plot_metadata(output_directory)
    return list_control_drawings(read_regions(output_directory, metadata), metadata)


def test_map_has_the_weights_and_folds_only_the_open_axis(run):
    output_directory, columns = run
    events = columns["bkg"]
    edges = [[0, *PT_EDGES, 1e9], [0, *MASS_EDGES[:-1], 1e9]]
    expected = np.histogram2d(events["pt"], events["msd"], edges, weights=events["weight"])[0]
    actual = toy.read_histogram("regions/all/all/bkg/map", output_directory).values(flow=True)
    assert expected[-1].any()
    assert_allclose(actual, np.pad(expected, [(0, 0), (0, 1)]), rtol=1e-5)
    variations = toy.read_histogram("regions/all/all/bkg/map_variations", output_directory)
    assert_allclose(variations[:, :, "rate_up"].values(), 1.1 * expected[1:-1, 1:], rtol=1e-5)


def test_efficiency_of_data_has_the_exact_interval_and_no_blinded_event(run):
    output_directory, columns = run
    events = columns["data"]
    total = np.histogram(events["pt"][events["is_sideband"]], PT_EDGES)[0]
    passed = np.histogram(events["pt"][events["is_sideband"] & events["passes"]], PT_EDGES)[0]
    assert_allclose(toy.read_histogram("regions/all/all/data/turn-on/total", output_directory).values(), total)
    assert_allclose(toy.read_histogram("regions/all/all/data/turn-on/passed", output_directory).values(), passed)
    intervals = [binomtest(*counts).proportion_ci(0.682689492) for counts in zip(passed, total, strict=True)]
    expected = dict(zip(("low", "high"), np.transpose(intervals), strict=True)) | {"value": passed / total}
    for key, values in expected.items():
        assert_allclose(toy.read_histogram(f"efficiencies/all/turn-on/data/{key}", output_directory).values(), values)


def test_turn_on_compares_the_data_with_weighted_simulation_in_the_sidebands(run):
    output_directory, columns = run
    efficiencies = {}
    for name in "bkg", "data":
        events = columns[name]
        weights = events["weight"] * events["is_sideband"]
        passed = np.histogram(events["pt"], PT_EDGES, weights=weights * events["passes"])[0]
        efficiencies[name] = passed / np.histogram(events["pt"], PT_EDGES, weights=weights)[0]
    stored = toy.read_histogram("efficiencies/all/turn-on_sidebands/background/value", output_directory)
    assert_allclose(stored.values(), efficiencies["bkg"], rtol=1e-5)
    drawings = list_drawings(output_directory)
    assert "control/hard/turn-on" not in drawings
    ratios = drawings["control/all/turn-on"]().axes[1].containers[0].lines[0].get_ydata()
    assert_allclose(np.array(ratios, float), efficiencies["data"] / efficiencies["bkg"], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["map", "trigger-map"])
def test_map_of_data_hides_the_bins_that_overlap_the_blinded_window(run, name):
    output_directory, _ = run
    panels = {ax.get_title("left"): ax for ax in list_drawings(output_directory)[f"control/all/{name}"]().axes}
    contents = {title: ax.collections[0].get_array() for title, ax in panels.items() if title}
    is_hidden = {title: np.ma.getmaskarray(values).all(axis=1) for title, values in contents.items()}
    assert list(is_hidden) == ["Simulated background", "Data", "Data / sim.", "sig"]
    assert is_hidden["Data"].tolist() == is_hidden["Data / sim."].tolist() == [False, True, True, False]
    assert not is_hidden["Simulated background"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": {"column": "pt", "bins": [0, 1]}}, "the first axis has the column pt"),
        ({"y": {"column": "msd"}}, r"histograms.mine.y: give a number of bins with a range"),
        ({"regions": "signal"}, "histograms.mine.regions: unknown region"),
        ({"y": {"column": "msd", "bins": 10_000, "range": [0, 1]}}, "the limit is"),
    ],
)
def test_invalid_histogram_is_an_error_before_any_file_is_read(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        config = toy.make_config(histograms={"mine": {"column": "pt", "bins": 10_000, "range": [0, 1]} | options})
        pipeline.run(config, Path(tmp_path, "out"))
