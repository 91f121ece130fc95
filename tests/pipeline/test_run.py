"""The full analysis, through the command line, on a few hundred events."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pyhf
import pytest
import uproot
import yaml
from run_files import list_rewritten_outputs, read_modification_times

from higgsjet import pipeline
from higgsjet.config import load_config
from higgsjet.errors import UserError
from higgsjet.fits.significance import compute_expected_significance

LUMINOSITY_PER_PB = 35.9e3


class FinishedRun(NamedTuple):
    directory: Path
    process: subprocess.CompletedProcess


@pytest.fixture(scope="module")
def config_path(higgs_file, qcd_file, tmp_path_factory):
    settings = {
        "samples": {
            "higgs": {"role": "signal", "files": [str(higgs_file)]},
            "qcd": {"role": "background", "files": [str(qcd_file)]},
        },
        "taggers": ["two-stream", "no-padding", "beta3", "particles"],
        "k_fold": ["beta3"],
        "selection": {"pixels": 16},
        "training": {
            "optimizer": "adam",
            "batch_size": 32,
            "max_epochs": 4,
            "stop_on": "loss",
            "particles": {"batch_size": 32, "width": 16},
        },
        "fit": {"replicas": 20},
        "robustness": {},
        "eft": {"points": 21, "pt_edges": [450, 550], "boosted_pt": 550},
    }
    path = tmp_path_factory.mktemp("config") / "small.yaml"
    path.write_text(yaml.safe_dump(settings))
    return path


@pytest.fixture(scope="module")
def finished_run(config_path, command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run") / "a run's <directory>"
    process = command("run", config_path, "--out", directory)
    assert process.returncode == 0, process.stderr
    return FinishedRun(directory, process)


@pytest.fixture
def run_copy(finished_run, tmp_path):
    """Return a copy of the finished run's directory, which a test may change."""
    return shutil.copytree(finished_run.directory, tmp_path / "copy")


def rerun_analysis(config, directory, **options):
    """Run in `directory`, and return the top-level names under which a file was written."""
    return list_rewritten_outputs(directory, lambda: pipeline.run(config, directory, workers=1, **options))


def read_sample_summaries(directory):
    return json.loads((directory / "manifests/select.json").read_text())["details"]["samples"]


def test_tagger_that_uses_the_truth_is_marked_wherever_it_is_shown(finished_run):
    page = (finished_run.directory / "report.html").read_text()
    for text in finished_run.process.stdout, page:
        assert "particles (uses truth)" in text
        assert "particles is told by the truth" in text
        assert "two-stream (uses" not in text
    assert "<td>particles</td>" not in page
    assert "<td>particles, AUC" not in page


def test_model_that_needs_the_truth_tag_rejects_data(finished_run, qcd, write_tree, tmp_path):
    data_path = write_tree(tmp_path / "data.root", PFCands=qcd.events.PFCands[:5])
    model_path = finished_run.directory / "models/particles.keras"
    with pytest.raises(UserError, match=r"data\.root is collision data.*truth's b-tag"):
        pipeline.score(model_path, [data_path], tmp_path / "scores.parquet", workers=1)


def test_terminal_output_is_plain_and_ends_with_the_report_path(finished_run):
    directory, process = finished_run
    assert process.stdout.splitlines()[-1] == f"Report: {directory / 'report.html'}"
    assert "two-stream" in process.stdout
    first_words = {line.split()[0].rstrip(":") for line in process.stderr.splitlines()}
    assert first_words <= {*pipeline.STAGES, "scan"}, process.stderr
    assert "\x1b" not in process.stdout + process.stderr


def test_baseline_fits_the_selected_events_at_their_cross_sections(finished_run, higgs, qcd):
    directory = finished_run.directory
    workspace = json.loads((directory / "workspaces/baseline.json").read_text())
    signal_yields, background_yields = (np.array(sample["data"]) for sample in workspace["channels"][0]["samples"])
    for name, batch, fitted_yields in ("higgs", higgs, signal_yields), ("qcd", qcd, background_yields):
        rows = pq.read_table(
            list(directory.glob(f"tensors/*/{name}/*.parquet")), columns=["msd", "genWeight"]
        ).to_pandas()
        expected = LUMINOSITY_PER_PB * rows.genWeight[rows.msd.between(50, 197)].sum() / batch.trials
        assert fitted_yields.sum() == pytest.approx(expected)
    z = pipeline.read_results(directory).significance["baseline"].z
    assert z == pytest.approx(np.sqrt(np.sum(signal_yields**2 / background_yields)), rel=0.01)


def test_results_are_normalised_and_the_taggers_discriminate(finished_run, qcd):
    results = json.loads((finished_run.directory / "results.json").read_text())
    expected = LUMINOSITY_PER_PB * float(np.sum(qcd.events.genWeight)) / qcd.trials
    assert results["cutflow"]["qcd"][0]["expected"] == pytest.approx(expected, rel=1e-5)
    baseline = results["significance"]["baseline"]
    assert baseline["z"] == pytest.approx(0.68, abs=3 * baseline["z_error"])
    assert 0.02 < baseline["z_error"] < 0.15
    assert baseline["luminosity_3sigma"] == pytest.approx(35.9 * 9 / baseline["z"] ** 2)
    assert min(tagger["auc"] for tagger in results["taggers"].values()) > 0.6
    assert results["taggers"]["two-stream"]["test_events"] < 0.3 * results["taggers"]["beta3"]["test_events"]
    coefficients = results["eft"]["coefficients"][0]
    assert coefficients["pt_min"] == 450
    assert coefficients["delta"] == pytest.approx(1.39, abs=3 * coefficients["delta_error"])


def test_taggers_are_scored_under_each_robustness_condition(finished_run):
    results = pipeline.read_results(finished_run.directory)
    nominal, tracks, smeared = results.robustness.values()
    for name, tagger in results.taggers.items():
        assert nominal[name].auc.value == pytest.approx(tagger.auc)
        assert tracks[name].events == nominal[name].events == tagger.test_events
        assert 0 < abs(smeared[name].auc.value - tagger.auc) < 0.1
        assert tracks[name].auc.value != tagger.auc


def test_pyhf_and_uproot_open_the_outputs(finished_run):
    directory = finished_run.directory
    results = json.loads((directory / "results.json").read_text())
    for name, significance in results["significance"].items():
        workspace = json.loads((directory / "workspaces" / f"{name}.json").read_text())
        assert compute_expected_significance(workspace) == pytest.approx(significance["z"])
        with uproot.open(directory / "histograms.root") as file:
            total = sum(file[f"{sample}/mass_{name}"].values().sum() for sample in ("higgs", "qcd"))
        assert sum(pyhf.Workspace(workspace).observations["mass"]) == pytest.approx(total)
    assert len(list(directory.glob("workspaces/eft-*.json"))) == 8


def test_report_contains_every_figure(finished_run, config_path):
    figure_names = load_config(config_path).figure_names
    assert len(figure_names) == 14
    expected_files = {f"{name}.{suffix}" for name in figure_names for suffix in ("png", "pdf")}
    assert {path.name for path in (finished_run.directory / "figures").iterdir()} == expected_files
    page = (finished_run.directory / "report.html").read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == len(figure_names)
    assert "double b-tag" in page
    assert "-6 &lt; ρ" in page


def test_second_run_writes_nothing_even_in_a_moved_directory(run_copy, config_path):
    assert rerun_analysis(config_path, run_copy) == set()


def test_edit_to_a_fit_or_a_figure_selects_and_trains_nothing(run_copy, config_path, edit_source):
    edit_source("fits/significance.py", "fits/eft/likelihood.py", "report/performance.py", "cli.py")
    rewritten_outputs = rerun_analysis(config_path, run_copy, until="fit")
    assert "results.json" in rewritten_outputs
    assert rewritten_outputs.isdisjoint({"tensors", "models", "scores", "robustness"})


def test_new_luminosity_keeps_shards_and_models(run_copy, config_path):
    earlier_z = pipeline.read_results(run_copy).significance["two-stream"].z
    config = load_config(config_path, luminosity=4 * 35.9, eft=None, figures=["sic"])
    assert rerun_analysis(config, run_copy).isdisjoint({"tensors", "models", "scores"})
    assert pipeline.read_results(run_copy).significance["two-stream"].z == pytest.approx(2 * earlier_z)
    assert {path.name for path in (run_copy / "figures").iterdir()} == {"sic.png", "sic.pdf"}


def test_new_chunk_size_changes_no_result(run_copy, config_path):
    expected = pipeline.read_results(run_copy).significance
    assert "models" not in rerun_analysis(load_config(config_path, chunk_size=300), run_copy, until="fit")
    actual = pipeline.read_results(run_copy).significance
    for name, significance in expected.items():
        assert actual[name].z == pytest.approx(significance.z, rel=1e-6)


def test_new_training_settings_replace_the_scores(run_copy, config_path):
    earlier_files = set(run_copy.glob("scores/particles-*/*/*"))
    training = yaml.safe_load(config_path.read_text())["training"]
    training["particles"]["epochs"] = 1
    rerun_analysis(load_config(config_path, training=training), run_copy, until="score")
    later_files = set(run_copy.glob("scores/particles-*/*/*"))
    assert len(later_files) == len(earlier_files) > 0
    assert later_files.isdisjoint(earlier_files)


def test_new_cut_is_applied_and_unused_models_are_kept(run_copy, config_path):
    earlier_count = pipeline.read_results(run_copy).cutflow["qcd"][-1].events
    config = load_config(config_path, selection={"max_n2": 0.25})
    config = config.model_copy(update={"taggers": (), "k_fold": False, "eft": None, "robustness": None})
    assert pipeline.run(config, run_copy, workers=1).cutflow["qcd"][-1].events < 0.7 * earlier_count
    assert (run_copy / "models/two-stream.keras").exists()


def test_deleted_or_emptied_output_is_written_again(run_copy, config_path):
    expected_report = (run_copy / "report.html").read_bytes()
    (run_copy / "report.html").write_text("")
    (run_copy / "figures/roc.pdf").unlink()
    assert rerun_analysis(config_path, run_copy) == {"report.html", "figures"}
    assert (run_copy / "report.html").read_bytes() == expected_report


def test_histogram_of_a_network_score_trains_nothing(run_copy, config_path):
    histograms = {"score": {"column": "two-stream", "bins": 4, "range": [0, 1.001]}}
    config = load_config(config_path, histograms=histograms, figures=[])
    assert rerun_analysis(config, run_copy, until="histogram").isdisjoint({"models", "tensors"})
    with uproot.open(run_copy / "histograms.root") as file:
        histogram_total = file["regions/inclusive/all/qcd/score"].to_hist().sum().value
        selected_total = file["qcd/cutflow"].values()[-1]
    # The held-out quarter is scaled up to the full sample.
    assert histogram_total == pytest.approx(selected_total, rel=1e-6)


def test_score_command_equals_the_score_stage(finished_run, qcd_file, command, tmp_path):
    directory = finished_run.directory
    output_path = tmp_path / "scores.parquet"
    process = command("score", directory / "models/two-stream.keras", qcd_file, "--out", output_path, "--workers", 2)
    assert process.returncode == 0, process.stderr
    actual = pq.read_table(output_path).to_pandas().score
    shard = read_sample_summaries(directory)["qcd"]["shards"][0]
    expected = pq.read_table(next(directory.glob(f"scores/two-stream-*/{shard}"))).to_pandas()["test"]
    assert 0.15 < expected.notna().mean() < 0.35
    np.testing.assert_allclose(actual[expected.notna()], expected.dropna(), rtol=1e-4)


@pytest.mark.parametrize(
    ("change_samples", "message"),
    [
        (lambda samples: samples["qcd"].update(files=["missing.root"]), r"missing\.root: No such file"),
        (lambda samples: samples["qcd"].update(files=samples["higgs"]["files"]), "in both samples"),
        (
            lambda samples: (samples["higgs"].update(role="background"), samples["qcd"].update(role="signal")),
            "EFTWeight_tg.*eft section",
        ),
    ],
)
def test_bad_input_is_rejected_before_any_file_changes(run_copy, config_path, change_samples, message):
    samples = yaml.safe_load(config_path.read_text())["samples"]
    change_samples(samples)
    expected_times = read_modification_times(run_copy)
    with pytest.raises(UserError, match=message):
        pipeline.run(load_config(config_path, samples=samples), run_copy)
    assert read_modification_times(run_copy) == expected_times


def test_other_events_are_all_scored_by_the_same_networks(config_path, run_copy):
    # The run's own files replace another generator's, so the observable's AUC must be reproduced.
    samples = load_config(config_path).samples
    others = {"same": {"samples": samples}, "untagged": {"samples": samples, "b_tag": False}}
    config = load_config(config_path, robustness={"tracks_only": False, "smearing": None, "others": others}, figures=[])
    assert "models" not in rerun_analysis(config, run_copy)
    nominal, same, untagged = pipeline.read_results(run_copy).robustness.values()
    assert same["beta3"].auc.value == pytest.approx(nominal["beta3"].auc.value, abs=0.01)
    assert same["two-stream"].events == same["beta3"].events > 3 * nominal["two-stream"].events
    assert untagged["beta3"].auc.value < same["beta3"].auc.value - 0.03  # the leading jet is often the recoiling one
