"""A rerun gives the same results and files as a run in an empty directory, and repeats only what is stale."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import toy
import uproot
from run_files import assert_rerun_equals_fresh_run, list_files, list_rewritten_outputs
from toy import DATA, make_events, run_analysis, write_events

from higgsjet import pipeline
from higgsjet.errors import UserError
from higgsjet.pipeline.resolve.samples import resolve_generator
from higgsjet.pipeline.sample_spec import compute_generator_key

pytestmark = pytest.mark.usefixtures("toys")


@pytest.mark.parametrize(
    "change",
    [
        {"luminosity": 3},
        {"taggers": ["n2"]},
        {"k_fold": True},
        {"seed": 2},
        {"training": {"parts": 5}},
        {"chunk_size": 700},
        {"cuts": {"windows": {"eta": [0, None]}}},
        {"regions": {"hard": {"windows": {"pt": [500, None]}}}},
        {"systematics": {"rate": {"rate": 1.1}}},
        {"collisions": {"window": [100, 150]}},
        {"fit": {"replicas": 20, "mass": "mass"}},
    ],
    ids=lambda change: next(iter(change)),
)
@pytest.mark.slow
def test_rerun_follows_a_changed_setting(change):
    run_analysis(DATA)
    assert_rerun_equals_fresh_run(DATA, **change)


@pytest.mark.slow
def test_rerun_follows_an_input_file_that_was_updated_in_place():
    original_path = shutil.copy("bkg.root", "original.root")
    for weight_sum in 8000.0, 16_000.0:
        with uproot.update(shutil.copy(original_path, "bkg.root")) as file:
            file.mktree("Runs", {"genEventSumw": np.float64}).extend({"genEventSumw": np.array([weight_sum])})
        assert_rerun_equals_fresh_run()


def test_edit_to_the_selection_code_replaces_the_shards_and_keeps_the_samples(edit_source):
    config = toy.make_config({"ggh-bb": {"role": "minor"}})
    sample_key = compute_generator_key(resolve_generator(config, "ggh-bb"))
    run_analysis()
    earlier_shards = list_files("out/tensors")
    edit_source("processors/select.py", "simulation/generator.py")
    assert_rerun_equals_fresh_run()
    assert earlier_shards.isdisjoint(list_files("out/tensors"))
    assert compute_generator_key(resolve_generator(config, "ggh-bb")) == sample_key


@pytest.mark.parametrize(
    ("source_file", "expected_outputs"),
    [
        ("cli.py", set()),
        ("fits/search/ridge.py", set()),
        ("report/performance.py", {"templates", "tables", "report.html"}),
        (
            "fits/mass_fit/sensitivity.py",
            {"templates", "report.html", "workspaces", "results.json", "histograms.root"},
        ),
    ],
)
def test_edit_to_the_code_repeats_only_the_tasks_that_import_it(edit_source, source_file, expected_outputs):
    run_analysis(until="report")
    edit_source(source_file)
    assert list_rewritten_outputs("out", lambda: run_analysis(until="report")) == expected_outputs


def test_no_output_outlives_a_change_to_an_earlier_stage():
    run_analysis(until="report", figures=["roc"])
    run_analysis(until="select", cuts={"windows": {"eta": [0, None]}})
    assert {name.split("/")[0] for name in list_files("out") if not name.startswith(".")} == {"tensors", "manifests"}


def test_failed_fit_leaves_no_old_result():
    run_analysis(until="report", figures=["roc"])
    with pytest.raises(UserError, match=r"no (signal|background) in the fitted"):
        run_analysis(fit={"replicas": 20, "mass_range": [900, 1000]})
    assert list_files("out").isdisjoint({"results.json", "report.html", "workspaces/baseline.json", "figures/roc.png"})


def corrupt_file(path, corruption):
    content = path.read_bytes()
    middle = len(content) // 2
    if corruption == "removed":
        path.unlink()
    elif corruption == "emptied":
        path.write_bytes(b"")
    else:
        path.write_bytes(content[:middle] + bytes(40) + content[middle + 40 :])


@pytest.mark.parametrize("corruption", ["zeroed", "emptied", "removed"])
@pytest.mark.parametrize(
    "pattern", ["tensors/*/bkg/*", "manifests/**/*.json", ".higgsjet-files", "templates/*", "[!.]*.*"]
)
@pytest.mark.slow
def test_damaged_files_are_written_again(pattern, corruption):
    expected = run_analysis()
    for path in list(Path("out").glob(pattern)):
        corrupt_file(path, corruption)
        if pattern == "[!.]*.*" and corruption == "zeroed":  # damage to a result file is indistinguishable from an edit
            with pytest.raises(UserError, match=f"{path.name} has changed since higgsjet wrote it"):
                run_analysis()
            path.unlink()
    assert run_analysis() == expected
    assert_rerun_equals_fresh_run(luminosity=3)


def test_damaged_shard_of_an_interrupted_run_is_written_again(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("higgsjet.pipeline.tasks.select.compute_picobarns_per_weight", lambda *arguments: 1 / 0)
        run_analysis()
    (shard,) = Path("out").glob("tensors/*/bkg/*")
    corrupt_file(shard, "zeroed")
    assert_rerun_equals_fresh_run()


def test_shard_that_a_worker_finishes_after_its_run_has_failed_is_reused(monkeypatch):
    run_analysis(out="first", until="select")
    shard = next(Path("first").glob("tensors/*/sig/*"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("higgsjet.processors.execution.runner.iter_processor_outputs", lambda *arguments: 1 / 0)
        run_analysis()
    late_shard = Path("out", *shard.parts[1:])
    late_shard.parent.mkdir(parents=True, exist_ok=True)
    late_shard.write_bytes(shard.read_bytes())
    assert run_analysis().significance == run_analysis(out="first").significance


def run_on_few_events(event_count):
    for seed, name in enumerate(("sig", "bkg")):
        write_events(f"{name}.root", make_events(event_count, seed, name == "sig"))
    return run_analysis(until="report", figures=["mass", "sic", "roc", "luminosity"])


@pytest.mark.parametrize("event_count", [3, 10])
def test_too_few_events_are_an_error(event_count):
    with pytest.raises(UserError, match="too few"):
        run_on_few_events(event_count)


@pytest.mark.slow
@pytest.mark.parametrize("event_count", [30, 100])
def test_few_events_give_results_that_can_be_read(event_count):
    assert run_on_few_events(event_count) == pipeline.read_results("out")
