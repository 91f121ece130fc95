"""The example of docs/training.md: a network on named features, with three classes and fixed files."""

import json
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import awkward as ak
import manual
import numpy as np
import onnx
import pyarrow.parquet as pq
import pytest
import synthetic_jetclass
import uproot
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

from higgsjet import pipeline
from higgsjet.cli import app
from higgsjet.config import Config, load_config
from higgsjet.errors import UserError
from higgsjet.models import store
from higgsjet.models.checkpoints import Checkpoint
from higgsjet.pipeline.tasks import evaluate

PAGE = manual.ROOT / "docs/training.md"
LABELS = {"qcd": "QCD", "hbb": "Hbb", "top": "Tbqq"}
JET_COUNTS = {"train": 900, "val": 100, "test": 300}


def run_commands(block):
    for command in block.splitlines():
        result = CliRunner().invoke(app, [*shlex.split(command)[1:], "--workers", "1"], catch_exceptions=False)
        assert result.exit_code == 0, result.output


def write_example(directory):
    (directory / "classes.yaml").write_text(manual.list_code_blocks(PAGE, "yaml")[0])
    (directory / "network.py").write_text(manual.list_code_blocks(PAGE, "python")[0])


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classes")
    write_example(directory)
    for seed, (part, jet_count) in enumerate(JET_COUNTS.items()):
        (directory / "jetclass" / part).mkdir(parents=True)
        for label in LABELS.values():
            synthetic_jetclass.write_jets(directory / f"jetclass/{part}/{label}.root", label, jet_count, seed)
    return directory


@pytest.fixture
def inputs(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)


@pytest.fixture(scope="module")
def finished_example(input_directory):
    with chdir(input_directory):
        run_commands(manual.list_code_blocks(PAGE, "bash")[0])
        return pipeline.read_results("runs/classes")


@pytest.fixture
def results(finished_example, inputs):
    return finished_example


def count_pair_auc(first_scores, second_scores):
    return np.mean(np.sign(first_scores[:, None] - second_scores) + 1) / 2


@pytest.mark.slow
def test_metrics_equal_those_counted_from_the_scores_of_the_test_files(results):
    scores = pq.read_table("scores.parquet").to_pandas()
    assert (scores.file.map(lambda path: Path(path).stem) == scores.label).all()
    assert_allclose(scores.score, scores.score_hbb)
    by_class = [scores[scores.label == label][[f"score_{name}" for name in LABELS]].values for label in LABELS.values()]
    result = results.classification["mine"]
    assert result.classes == list(LABELS)
    assert result.test_events == [JET_COUNTS["test"]] * 3
    confusion = [np.bincount(values.argmax(axis=1), minlength=3) / len(values) for values in by_class]
    assert_allclose(result.confusion, confusion)
    assert result.accuracy.value == pytest.approx(np.trace(confusion) / 3)
    assert result.accuracy.value > 0.6
    binomial_error = np.sqrt(sum(value * (1 - value) for value in np.diag(confusion)) / JET_COUNTS["test"]) / 3
    assert result.accuracy.error == pytest.approx(binomial_error, rel=0.4)
    pairs = [(first, second) for first in range(3) for second in range(3) if first != second]
    expected_auc = np.mean([count_pair_auc(by_class[a][:, a], by_class[b][:, a]) for a, b in pairs])
    assert result.auc.value == pytest.approx(expected_auc, abs=5e-4)
    assert "mine: true class" in Path("runs/classes/report.html").read_text()
    assert not list(Path("runs/classes/models").glob("*.npz"))


@pytest.mark.slow
def test_importance_ranks_the_features_in_which_the_classes_differ(results):
    importances = {name: entry.loss_increase for name, entry in results.importance["mine"].items()}
    assert len(importances) == 7
    assert importances["part_d0"].value > importances["part_charge"].value
    assert importances["part_d0"].value > 5 * importances["part_d0"].error
    assert [entry.value for entry in importances.values()] == sorted(e.value for e in importances.values())[::-1]


@pytest.mark.slow
def test_interrupted_run_continues_to_the_uninterrupted_result(inputs, monkeypatch):
    """The network is the page's own, whose dropout has a random state."""
    config = load_config("classes.yaml").model_dump(exclude_unset=True)
    config["training"]["networks"]["mine"]["python"] = "network.py"
    monkeypatch.setattr(store, "_convert_to_verified_onnx", lambda *arguments: None)
    pipeline.run(Config(**config), "uninterrupted", workers=1, until="train")
    shutil.copytree("uninterrupted", "interrupted")
    Path("interrupted/models/mine.keras").unlink()
    save_state = Checkpoint.save_state
    saved_epochs = []

    def save_and_interrupt(checkpoint, state):
        save_state(checkpoint, state)
        saved_epochs.append(len(state.history.loss))
        if saved_epochs == [1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_state", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        pipeline.run(Config(**config), "interrupted", workers=1, until="train")
    pipeline.run(Config(**config), "interrupted", workers=1, until="train")
    assert saved_epochs == [1, 2, 3]
    actual, expected = (store.load_model(Path(run, "models/mine.keras")) for run in ("interrupted", "uninterrupted"))
    for actual_weights, expected_weights in zip(actual.get_weights(), expected.get_weights(), strict=True):
        assert_array_equal(actual_weights, expected_weights)


@pytest.mark.slow
def test_histograms_give_the_roc_curves_of_the_rows(results, monkeypatch, tmp_path):
    changes = {"taggers": ["mine", "n2"], "figures": []}
    shutil.copytree("runs/classes", tmp_path / "run")
    expected = pipeline.run(load_config("classes.yaml", **changes), tmp_path / "run", workers=1, until="fit").taggers
    (tmp_path / "run/manifests/evaluate.json").unlink()
    monkeypatch.setattr(evaluate, "MAX_ROWS", 0)
    monkeypatch.setattr(evaluate, "measure_discrimination", None)
    actual = pipeline.run(load_config("classes.yaml", **changes), tmp_path / "run", workers=1, until="fit").taggers
    for name, result in expected.items():
        assert actual[name].test_events == result.test_events
        assert actual[name].auc == pytest.approx(result.auc, abs=1e-3)
        assert actual[name].auc_error == pytest.approx(result.auc_error, rel=0.4)
        assert actual[name].auc_difference == pytest.approx(result.auc_difference, abs=1e-3)
        assert actual[name].auc_difference_error == pytest.approx(result.auc_difference_error, rel=0.4)
        assert actual[name].auc_against["top"][0] == pytest.approx(result.auc_against["top"][0], abs=1e-3)
        assert_allclose(actual[name].roc.y[-20:], result.roc.y[-20:], rtol=0.1)


@pytest.mark.slow
def test_exported_events_read_back_as_jetclass(results):
    inspection = pipeline.inspect("selected.root")
    assert (inspection.layout, sorted(inspection.labels)) == ("JetClass", sorted(LABELS))
    with uproot.open("selected.root") as exported_file, uproot.open("jetclass/test/Hbb.root") as original_file:
        exported = exported_file["tree"].arrays()
        original = original_file["tree"].arrays()
    is_original = np.isin(ak.max(exported.part_px, axis=1), ak.max(original.part_px, axis=1)) & exported.label_hbb
    order = ak.argsort(np.hypot(original.part_px, original.part_py), ascending=False)
    assert ak.max(original.jet_nparticles) > 100
    for name in (name for name in original.fields if name.startswith("part_")):
        assert_allclose(ak.ravel(exported[name][is_original]), ak.ravel(original[name][order]), 1e-6, err_msg=name)

    pipeline.score("runs/classes/models/mine.keras", ["selected.root"], "again.parquet", workers=1)
    actual = pq.read_table("again.parquet").to_pandas()[np.asarray(is_original)]
    expected = pq.read_table("scores.parquet").to_pandas().query("label == 'Hbb'")
    assert set(actual.label) == {"hbb"}
    assert_allclose(actual.score_top, expected.score_top, atol=1e-5)


@pytest.mark.slow
def test_score_writes_every_class_of_a_network_from_elsewhere(results):
    pipeline.export("runs/classes/models/mine.keras", "mine.onnx")
    model = onnx.load("mine.onnx")
    del model.metadata_props[:]
    onnx.save(model, "part.onnx")
    with pytest.raises(UserError, match="give its features with --preprocess"):
        pipeline.score("part.onnx", ["jetclass/test"], "part.parquet", workers=1)
    inputs = {"particles": ["part_mask", *load_config("classes.yaml").training.networks["mine"].inputs["features"]]}
    preprocessing = {name: {"var_names": features, "var_length": 64} for name, features in inputs.items()}
    names = {"input_names": list(inputs), "output_names": ["signal", *(f"label_{name}" for name in LABELS.values())]}
    Path("preprocess.json").write_text(json.dumps(preprocessing | names))
    run_commands(manual.list_code_blocks(PAGE, "bash")[1])
    actual, expected = (pq.read_table(name).to_pandas() for name in ("part.parquet", "scores.parquet"))
    assert actual[["label", "file", "event"]].equals(expected[["label", "file", "event"]])
    for name, label in LABELS.items():
        assert_allclose(actual[f"score_{label}"], expected[f"score_{name}"], atol=1e-4)

    samples = {"s": {"role": "signal", "files": "jetclass/test/Hbb.root"}}
    config = {"samples": samples, "taggers": [], "onnx": {"a": {"file": "part.onnx", "inputs": inputs, "signal": 2}}}
    config["onnx"]["a"]["background"] = [1, 3]
    config["selection"] = {"jets": {"min_pt": 800}}  # its default b-tag does not apply to labelled jets
    Path("hard.yaml").write_text(json.dumps(config))
    pipeline.score("part.onnx", ["jetclass/test/Hbb.root"], "hard.parquet", config="hard.yaml", workers=1)
    hard = pq.read_table("hard.parquet").to_pandas()
    assert hard.pt.min() > 800
    assert_allclose(hard.score, expected.query("label == 'Hbb'").score.values[hard.event], atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("part_dz]", "part_dzz]", "training.networks.mine: unknown feature 'part_dzz'"),
        ("particles: 64", "classes: [qcd, top]", "qcd, top must include a signal and a background"),
        ("particles: 64", "classes: [qcd, hcc]", "training.networks.mine.classes: unknown"),
        ("particles: 64", "preprocess: a.json", "inputs does not apply with preprocess"),
        ("particles: 64", "python: other.py", "other.py: FileNotFoundError"),
        ("taggers: [mine]", "taggers: [n2]", "training.networks.mine: list it under taggers"),
        ("taggers: [mine]", "taggers: [mine]\nk_fold: true", "training has fixed files"),
        ("jetclass/val/", "jetclass/*/Hbb.root", "is in test_files too"),
        ("jetclass/val/", "network.py", "has no event file of a simulated sample"),
        ("val/\n  test_files: jetclass/test/", "[vt][ae]*/", "training.test_files: no file of qcd is in it"),
    ],
)
def test_invalid_settings_are_refused_before_the_selection(old, new, message, inputs, tmp_path):
    Path("invalid.yaml").write_text(Path("classes.yaml").read_text().replace(old, new))
    with pytest.raises(UserError, match=re.escape(message)):
        pipeline.run("invalid.yaml", tmp_path / "run", workers=1)
    assert not (tmp_path / "run/tensors").exists()
