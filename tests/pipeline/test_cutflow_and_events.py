"""The commands `cutflow` and `events`, compared with plain awkward code on the same files."""

import shlex
import shutil
from pathlib import Path

import awkward as ak
import loop_toy
import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import toy
import uproot
from manual import list_code_blocks
from numpy.testing import assert_allclose, assert_array_equal
from run_files import read_modification_times
from typer.testing import CliRunner

from higgsjet import cli, pipeline
from higgsjet.commands.column_list import parse_columns
from higgsjet.errors import UserError
from higgsjet.pipeline.reading import read_plot_metadata, read_regions
from higgsjet.report.control import draw_control_plot
from higgsjet.report.yield_tables import build_total_table

FUNCTIONS = """
def doubled_met(events, jet):
    return 2 * events.MET.pt
"""


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("loop")


@pytest.fixture(scope="module")
def events(directory):
    return loop_toy.write_samples(directory)


@pytest.fixture(scope="module")
def run(directory, events):
    """The output directory of the manual's config, with a scale factor, a rate and a function that it doesn't use."""
    (directory / "functions.py").write_text(FUNCTIONS, encoding="utf-8")
    return loop_toy.run_histograms(
        directory,
        directory / "out",
        python="functions.py",
        corrections={"weights": {"pileup": {"branches": [0.5, 0.6, 0.4]}}},
        systematics={"jes": {"jet_energy": 0.02, "name": "CMS_scale_j"}, "lumi": {"rate": 1.1}},
    )


def read_column(cutflow, process, field="events"):
    return {row.cut: row.processes[process] and getattr(row.processes[process], field) for row in cutflow.rows}


def export_events(run, region="signal", columns=(), **options):
    """Return the exported rows of `qcd` and of `data`."""
    row_count = pipeline.events(run, "events.parquet", region, columns, workers=1, **options)
    rows = ak.from_arrow(pq.read_table("events.parquet"))
    assert len(rows) == row_count
    return rows[rows["sample"] == "qcd"], rows[rows["sample"] == "data"]


def test_cutflow_has_exact_rows_below_the_skim_and_ends_with_the_yields(run, events):
    earlier_times = read_modification_times(run)
    cutflow = pipeline.cutflow(run, "signal", workers=1)
    masks = loop_toy.compute_signal_masks(events["qcd"])
    weights = loop_toy.compute_weights(events["qcd"])
    assert [row.cut for row in cutflow.rows] == [*masks, "corrected weights", "outside the blinded window"]
    for row, mask in zip(cutflow.rows, masks.values(), strict=False):
        count = row.processes["qcd"]
        expected = mask.sum(), weights[mask].sum(), np.linalg.norm(weights[mask])
        assert (count.events, count.expected, count.error) == pytest.approx(expected)
    yields = pipeline.read_yields(run).regions["signal"]
    assert cutflow.rows[-2].processes["qcd"].expected == pytest.approx(yields.background.value)
    assert cutflow.rows[-1].processes["qcd"].expected == pytest.approx(yields.sidebands.value)
    assert read_modification_times(run) == earlier_times


def test_blinded_cutflow_has_only_the_event_cuts_and_the_sidebands(run, events):
    masks = loop_toy.compute_signal_masks(events["data"])
    sideband_count = (masks["h2.pt > 250"] & loop_toy.compute_sideband_mask(events["data"])).sum()
    expected = [masks["all events"].sum(), masks["trigger"].sum(), *[None] * 5, sideband_count]
    assert list(read_column(pipeline.cutflow(run, "signal", workers=1), "data").values()) == expected


def test_cutflow_takes_a_regions_own_triggers_and_blinding(run, events):
    cutflow = pipeline.cutflow(run, "reference", workers=1)
    for name, sample_events in events.items():
        is_triggered = np.asarray(sample_events.HLT_Mu50)
        selected_count = (is_triggered & (loop_toy.get_jet_field(sample_events, 0, "pt") > 400)).sum()
        expected = [len(sample_events), is_triggered.sum(), selected_count, selected_count]
        assert list(read_column(cutflow, name).values()) == expected


def test_unblinded_cutflow_counts_duplicated_data_once_also_in_a_users_function(directory, run, events):
    regions = {"signal": {"cuts": ["doubled_met < 150", *loop_toy.read_settings()["regions"]["signal"]["cuts"]]}}
    settings = {"collisions": {"unblind": True}, "python": "functions.py", "regions": regions, "histograms": {}}
    cutflow = pipeline.cutflow(loop_toy.run_histograms(directory, "out", **settings), workers=1)
    masks = list(loop_toy.compute_signal_masks(events["data"]).values())
    masks[2:] = [mask & np.asarray(events["data"].MET_pt < 75) for mask in masks[1:]]
    assert list(read_column(cutflow, "data").values()) == [mask.sum() for mask in masks]


def test_region_without_cuts_shows_no_inclusive_count_of_blinded_data(directory, events):
    loop_toy.run_histograms(directory, "out", regions={}, histograms={}, systematics={})
    *inclusive_counts, sideband_count = read_column(pipeline.cutflow("out", workers=1), "data").values()
    assert inclusive_counts == [None, None]
    assert sideband_count == pipeline.read_yields("out").regions["inclusive"].data > 0


def test_commands_are_exact_on_shards_that_an_earlier_run_made_with_looser_cuts(directory, events):
    regions = {"signal": loop_toy.read_settings()["regions"]["signal"]}
    loose_regions = {"signal": {"cuts": ["count(jets) >= 1", "h1.pt > 200", "h2.pt > 0"]}}
    loop_toy.run_histograms(directory, "out", regions=loose_regions, histograms={})
    loop_toy.run_histograms(directory, "out", regions=regions, histograms={})
    masks = loop_toy.compute_signal_masks(events["qcd"])
    counts = list(read_column(pipeline.cutflow("out", workers=1), "qcd").values())
    assert counts[:-1] == [mask.sum() for mask in masks.values()]
    rows, data_rows = export_events("out", columns="nMuon")
    assert_array_equal(rows.nMuon, events["qcd"].nMuon[masks["h2.pt > 250"]])
    assert len(data_rows) == pipeline.read_yields("out").regions["signal"].data


def test_cutflow_of_a_config_without_candidates_equals_the_runs_own(toys):
    results = toy.run_analysis(toy.DATA, taggers=[])
    cutflow = pipeline.cutflow("out", workers=1)
    for name in "sig", "bkg":
        expected = {row.cut: pytest.approx(row.expected) for row in results.cutflow[name]}
        assert list(read_column(cutflow, name, "expected").items())[:-1] == list(expected.items())
    assert cutflow.rows[-1].processes["data"].events == results.cutflow["data"][-1].events


@pytest.mark.parametrize("columns", ["h2.pt, jets.pt", "h2.pt, jets.pt, nMuon, Jet.score[1], doubled_met"])
def test_events_equal_the_files_from_the_shards_and_with_further_branches(run, events, columns):
    for rows, name in zip(export_events(run, columns=columns), ("qcd", "data"), strict=True):
        mask = loop_toy.compute_signal_masks(events[name])["h2.pt > 250"]
        if name == "data":
            mask = mask & loop_toy.compute_sideband_mask(events[name])
        expected = events[name][mask]
        assert_array_equal(rows.event, expected.event)
        assert_allclose(rows.weight, 0.5 * loop_toy.compute_weights(events[name])[mask] if name == "qcd" else 1)
        assert_allclose(rows["h2.pt"], expected.FatJet.pt[:, 1], rtol=1e-6)
        assert ak.almost_equal(ak.drop_none(rows["jets.pt"]), expected.Jet.pt[expected.Jet.pt > 30], dtype_exact=False)
        if "nMuon" in columns:
            assert_array_equal(rows.nMuon, expected.nMuon)
            assert_allclose(rows.doubled_met, 2 * expected.MET_pt, rtol=1e-6)
            assert rows["Jet.score[1]"].to_list() == pytest.approx(ak.firsts(expected.Jet.score[:, 1:]).to_list())


@pytest.mark.parametrize(
    ("variation", "pt_factor", "weight_factor"),
    [("jes_up", 1.02, 0.5), ("CMS_scale_j_down", 0.98, 0.5), ("pileup_up", 1, 0.6), ("lumi_up", 1, 0.55)],
)
def test_variation_changes_the_rows_columns_and_weights_of_simulation(run, events, variation, pt_factor, weight_factor):
    rows, data_rows = export_events(run, columns="ht,nMuon", variation=variation)
    mask = loop_toy.compute_signal_masks(events["qcd"], pt_factor)["h2.pt > 250"]
    jet_pts = pt_factor * events["qcd"].Jet.pt[mask]
    assert_allclose(rows.ht, ak.sum(jet_pts[jet_pts > 30], axis=1), rtol=1e-6)
    assert_allclose(rows.weight, weight_factor * loop_toy.compute_weights(events["qcd"])[mask])
    assert len(data_rows) == ak.sum(data_rows.weight) == pipeline.read_yields(run).regions["signal"].data


def test_variation_from_another_sample_gives_that_samples_rows(toys):
    samples = {"sig": None, "other": {"role": "variation", "files": "sig.root", "cross_section": 1}}
    toy.run_analysis(samples, until="histogram", taggers=[], systematics={"model": {"samples": {"bkg": "other"}}})
    pipeline.events("out", "events.parquet", variation="model_up", workers=1)
    rows = pq.read_table("events.parquet").to_pydict()
    assert set(rows["sample"]) == {"other"}
    assert sum(rows["weight"]) == pytest.approx(toy.EVENTS_PER_PB * toy.apply_default_selection(toys["sig"]).mean())
    with pytest.raises(UserError, match="mirror image"):
        pipeline.events("out", "events.parquet", variation="model_down", workers=1)


def test_root_and_csv_have_the_rows_of_parquet_and_replace_only_their_own_files(run):
    columns = "mass(h1, h2),third=fatjets[2].pt"
    for name in "events.parquet", "events.csv", "events.csv", "events.root", "events.root":
        pipeline.events(run, name, "signal", columns + ("" if name.endswith("csv") else ",jets.pt"), workers=1)
    expected = pq.read_table("events.parquet")
    assert 0 < expected["third"].null_count < len(expected)
    assert pyarrow.csv.read_csv("events.csv").to_pydict() == expected.drop_columns("jets.pt").to_pydict()
    with uproot.open("events.root") as file:
        tree = file["Events"]
        assert tree["sample"].array().to_list() == expected["sample"].to_pylist()
        assert tree["jets.pt"].array().to_list() == expected["jets.pt"].to_pylist()
        assert_array_equal(tree["mass_h1_h2"].array(), expected["mass(h1, h2)"])
        assert_array_equal(tree["third"].array(), expected["third"].to_numpy())
    Path("mine.csv").write_text("a,b\n")
    shutil.copy(run.parent / "qcd/0.root", "mine.root")
    for name in "mine.csv", "mine.root":
        with pytest.raises(UserError, match="higgsjet didn't write it"):
            pipeline.events(run, name, "signal", workers=1)


def test_commas_in_brackets_and_strings_do_not_separate_columns():
    columns = parse_columns(['event, x = min(a[1], f("),", 2)), b >= 1,', "c"], ["event"])
    assert columns == {"x": 'min(a[1], f("),", 2))', "b >= 1": "b >= 1", "c": "c"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": "singal"}, "did you mean 'signal'"),
        ({"region": None}, "give one of signal, reference"),
        ({"columns": "h1.scor"}, "FatJet_score"),
        ({"columns": "mass(h1"}, "--columns"),
        ({"columns": "weight=ht"}, "two columns are named weight"),
        ({"columns": "jets.pt", "out": "events.csv"}, "CSV can't hold"),
        ({"variation": "jes"}, "unknown variation 'jes'"),
        ({"out": "events.txt"}, r"\.parquet, \.root, \.csv"),
        ({"run": "nowhere"}, "is not the output directory of a run"),
    ],
)
def test_mistake_is_an_error_and_writes_no_file(run, options, message):
    with pytest.raises(UserError, match=message):
        pipeline.events(**{"run": run, "out": "events.parquet", "region": "signal", "workers": 1} | options)
    assert not list(Path().glob("*events*"))


def test_run_whose_input_has_changed_is_an_error_and_is_left_as_it_is(toys):
    toy.run_analysis(until="histogram")
    toy.write_events("bkg.root", toy.make_events(100, 9))
    earlier_times = read_modification_times("out")
    with pytest.raises(UserError, match="out of date"):
        pipeline.cutflow("out", workers=1)
    assert read_modification_times("out") == earlier_times


def test_efficiency_and_histogram_of_objects_have_an_entry_for_each_object(directory, events):
    histograms = {"tag": {"column": "jets.pt", "bins": [30, 60, 500], "efficiency": "jets.score > fatjets[2].score"}}
    loop_toy.run_histograms(directory, "out", histograms=histograms)
    mask = loop_toy.compute_signal_masks(events["qcd"])["h2.pt > 250"]
    selected = events["qcd"][mask]
    weights = ak.broadcast_arrays(loop_toy.compute_weights(events["qcd"])[mask], selected.Jet.pt)[0]
    passes = selected.Jet.score > loop_toy.get_jet_field(selected, 2, "score")
    for name, entries in ("total", weights), ("passed", weights * passes):
        expected = np.histogram(ak.ravel(selected.Jet.pt), [30, 60, 500], weights=ak.ravel(entries))[0]
        assert_allclose(toy.read_histogram(f"regions/signal/all/qcd/tag/{name}").values(), expected)


@pytest.mark.slow
def test_control_plots_and_yield_table_follow_each_regions_blinding(directory, events):
    cuts = ["h2.pt > 200"]
    regions = {
        "default": {"cuts": cuts},
        "second": {"cuts": ["h1.pt > 600", *cuts], "blind": {"h2.msoftdrop": [150, None]}},
        "open": {"cuts": ["h1.pt < 400", *cuts], "blind": {}},
    }
    columns = {"first": "msd", "second": "h2.msoftdrop"}
    histograms = {name: {"column": column, "bins": [40, 100, 150, 200]} for name, column in columns.items()}
    out = Path(loop_toy.run_histograms(directory, "out", regions=regions, histograms=histograms))
    metadata = read_plot_metadata(out)
    expected_hidden_bins = {("first", "default"): [1], ("second", "second"): [2], ("first", "open"): []}
    for (name, region), expected in expected_hidden_bins.items():
        ax = draw_control_plot(read_regions(out, metadata), metadata, name, region).axes[0]
        counts = np.array(ax.containers[0].lines[0].get_ydata(), float)
        assert np.flatnonzero(~(counts > 0)).tolist() == np.flatnonzero(np.isnan(counts)).tolist() == expected
        assert ("blinded" in ax.get_title("left")) == bool(expected)
    rows = {label: cells for label, *cells in build_total_table(pipeline.read_yields(out)).rows}
    assert [cell.isdigit() for cell in rows["Data"]] == [False, False, True]
    assert [cell.isdigit() for cell in rows["Data in the sidebands"]] == [True, True, False]


@pytest.mark.slow
def test_examples_of_the_manual_run(directory, events, capsys):
    for name in events:
        shutil.copytree(directory / name, name)
    Path("mine.yaml").write_text(list_code_blocks(loop_toy.PAGE, "yaml")[0] + "figures: []\n", encoding="utf-8")
    outputs = [
        CliRunner().invoke(cli.app, [*shlex.split(line)[1:], "--workers", "1"], catch_exceptions=False).stdout
        for line in list_code_blocks(loop_toy.PAGE, "bash")[0].splitlines()
    ]
    assert "h2.pt > 250" in outputs[2] and "blinded" in outputs[2]
    assert pq.read_schema("events.parquet").names[3:] == ["sample", "weight", "ht", "h2.pt", "mjj"]
    exec(list_code_blocks(loop_toy.PAGE, "python")[0], {})
    assert float(capsys.readouterr().out) == pytest.approx(
        pipeline.read_yields("runs/mine").regions["signal"].sidebands.value
    )
    assert Path("events.root").exists()
