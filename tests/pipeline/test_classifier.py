"""A dense network on event-level columns, as the discriminant of a template fit."""

import json
from pathlib import Path

import manual
import numpy as np
import pytest
import template_toy
import toy
import yaml
from scipy.special import ndtr

from higgsjet.errors import UserError
from higgsjet.models.event_classifier import DenseNetwork, EventClassifier
from higgsjet.template_results import TemplateFitResult


def test_each_event_is_scored_by_the_network_of_its_own_part():
    networks = [DenseNetwork([0.0], [1.0], [[[0.0], [-20.0]]], [[bias]]) for bias in (-1.0, 0.0, 1.0)]
    rows = {"identity": np.array([3, 4, 5, 6], np.uint64), "x": np.array([1, 1, 1, np.nan])}
    scores = EventClassifier(["x"], networks)(rows)
    assert scores == pytest.approx(1 / (1 + np.exp([1, 0, -1, 21])))


@pytest.mark.slow
def test_example_of_the_manual_trains_a_discriminant_that_follows_the_variations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples, _ = template_toy.write_template_samples()
    example = yaml.safe_load(manual.list_code_blocks(manual.ROOT / "docs/template-fit.md", "yaml")[1])
    example["classifiers"]["dnn"] |= {"folds": 3, "max_epochs": 12}
    example |= {"samples": samples, "collisions": {"unblind": True}}
    results = toy.run_analysis(**example, corrections={"jets": {"mass_scale": [1, 1.05, 0.95]}})

    # The tagger's score alone, whose means differ by 2σ between signal and QCD, has this AUC.
    assert json.loads(Path("out/classifiers/dnn.json").read_text())["auc"] > ndtr(2 / np.sqrt(2)) + 0.02
    observed = TemplateFitResult.model_validate(results.fits["template_fit"]).observed
    assert abs(observed.mu.value - template_toy.TRUE_FACTORS["sig"]) < 3 * observed.mu.error < 1.2
    assert observed.p_value > 0.01
    (channel,) = json.loads(Path("out/workspaces/template-fit.json").read_text())["channels"]
    (signal,) = [sample for sample in channel["samples"] if sample["name"] == "process sig"]
    assert ("systematic jms", "histosys") in [(modifier["name"], modifier["type"]) for modifier in signal["modifiers"]]

    modification_time = Path("out/classifiers/dnn.json").stat().st_mtime_ns
    example["histograms"]["score"]["bins"] = [0, 0.2, 0.5, 0.8, 1]
    toy.run_analysis(**example, corrections={"jets": {"mass_scale": [1, 1.05, 0.95]}})
    assert Path("out/classifiers/dnn.json").stat().st_mtime_ns == modification_time


@pytest.mark.parametrize(
    ("classifier", "cuts", "message"),
    [
        ({"inputs": ["msd", "2 * dnn"]}, [], "classifiers.dnn.inputs: dnn can't be trained with dnn"),
        ({}, ["dnn > 0.5"], "name other regions in classifiers.dnn.regions"),
        ({"background": ["sig", "bkg"]}, [], "classifiers.dnn: sig is in both classes"),
        ({"signal": "sgi"}, [], "classifiers.dnn.signal: unknown whole simulated process 'sgi'"),
        ({"inputs": ["Jet.pt"]}, [], r"classifiers\.dnn\.inputs.* is a list in each event"),
    ],
)
def test_invalid_classifier_is_an_error_that_names_its_key(classifier, cuts, message):
    with pytest.raises(UserError, match=message):
        toy.make_config(classifiers={"dnn": {"inputs": ["msd"]} | classifier}, regions={"signal": {"cuts": cuts}})
