"""`run --max-files`: its normalisation, its marks, and the safety of a full run in the same directory."""

from pathlib import Path

import numpy as np
import pytest
import toy
from run_files import read_modification_times
from typer.testing import CliRunner

from higgsjet import cli, pipeline
from higgsjet.config import to_yaml
from higgsjet.errors import UserError
from higgsjet.pipeline.reading import read_plot_metadata, read_regions
from higgsjet.report.page import list_control_drawings

EVENT_COUNT = 400
CROSS_SECTION = 0.05


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(name, file_count, first_seed, **kind):
    """Write equally large files into the directory `name`, and return the selected events of each."""
    Path(name).mkdir()
    selected_counts = []
    for index in range(file_count):
        seed = first_seed + index
        branches = toy.make_events(EVENT_COUNT, seed, first=1 + seed * EVENT_COUNT, **kind)
        toy.write_events(f"{name}/{index}.root", branches)
        selected_counts.append(toy.apply_default_selection(branches).sum())
    return selected_counts


def make_config(samples=None, **settings):
    samples = {"sig": None} | toy.make_background_sample("bkg", CROSS_SECTION) | (samples or {})
    return toy.make_config(samples, **{"taggers": []} | settings)


def run_histograms(config, **options):
    pipeline.run(config, "out", workers=1, until="histogram", **options)


def test_trial_is_normalised_by_the_files_that_it_reads_and_opens_no_other():
    selected_counts = write_files("bkg", 3, 0)
    Path("bkg/2.root").write_bytes(b"not a ROOT file")
    run_histograms(make_config(), max_files=2)
    yields = pipeline.read_yields("out")
    expected = CROSS_SECTION * toy.EVENTS_PER_PB * sum(selected_counts[:2]) / (2 * EVENT_COUNT)
    assert yields.regions["inclusive"].background.value == pytest.approx(expected)
    assert yields.trial.max_files == 2
    assert "TRIAL" in yields.notes[0]


def test_simulation_has_the_luminosity_of_the_data_that_was_read():
    background_count, _ = write_files("bkg", 2, 0)
    jet_count = write_files("jets", 4, 10, data=True)[0]
    muon_count = write_files("muons", 2, 20, data=True)[0]
    config = make_config(
        {name: {"role": "data", "files": name} for name in ("jets", "muons")},
        regions={"top": {"role": "validation", "data": "muons"}, "signal": {"data": "jets"}},
        histograms={"pt": {"column": "pt", "bins": [0, np.inf]}},
        collisions={"unblind": True},
    )
    run_histograms(config, max_files=1)
    yields = pipeline.read_yields("out")
    full_yield = CROSS_SECTION * toy.EVENTS_PER_PB * background_count / EVENT_COUNT
    assert yields.regions["signal"].background.value == pytest.approx(full_yield / 4, rel=0.01)
    assert yields.regions["signal"].data == jet_count
    assert yields.luminosities["all"] == pytest.approx(35.9 / 4, rel=0.01)
    assert yields.trial.data_scales == {"top": pytest.approx(0.5, rel=0.01)}
    assert "region top" in yields.notes[2] and "not comparable" in yields.notes[2]

    metadata = read_plot_metadata(Path("out"))
    figure = list_control_drawings(read_regions(Path("out"), metadata), metadata)["control/top/pt"]()
    assert figure.axes[0].containers[0].lines[0].get_ydata()[0] == pytest.approx(muon_count / 2, rel=0.01)
    assert any("TRIAL" in text.get_text() for text in figure.texts)


def test_trial_keeps_a_full_run_and_a_full_run_replaces_a_trial():
    write_files("bkg", 2, 0)
    config = make_config()
    run_histograms(config, max_files=1)
    trial_yields = pipeline.read_yields("out")
    run_histograms(config)
    assert pipeline.read_yields("out").trial is None
    full_run_times = read_modification_times("out")

    Path("mine.yaml").write_text(to_yaml(config), encoding="utf-8")
    arguments = "run mine.yaml --out out --workers 1 --until histogram --max-files 1"
    output = CliRunner().invoke(cli.app, arguments.split(), catch_exceptions=False).stdout
    assert "TRIAL" in output and "out/trial/control.html" in output
    assert pipeline.read_yields("out/trial") == trial_yields
    assert read_modification_times("out").items() >= full_run_times.items()


@pytest.mark.slow
def test_results_and_report_are_marked_and_hepdata_is_refused(toys):
    results = pipeline.run(toy.make_config(), "out", workers=1, max_files=1)
    assert results.trial.max_files == 1
    assert "TRIAL" in Path("out/report.html").read_text(encoding="utf-8")
    assert "TRIAL" in Path("out/tables/yields.tex").read_text(encoding="utf-8")
    with pytest.raises(UserError, match="holds a trial"):
        pipeline.hepdata("out", "submission.tar.gz", 13000)


@pytest.mark.parametrize(("max_files", "message"), [(0, "positive integer"), (1, "use --events")])
def test_trial_without_files_is_an_error(max_files, message):
    with pytest.raises(UserError, match=message):
        pipeline.run("demo", "out", max_files=max_files)
    assert not Path("out").exists()
