"""A model's card carries the objects and columns that its selection uses, so that `score` selects as the run did."""

from pathlib import Path

import nano
import numpy as np
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy

from higgsjet import pipeline
from higgsjet.models.settings import Fold
from higgsjet.pipeline.resolve.training import resolve_training

SETTINGS = {
    "taggers": ["lund-cnn"],
    "selection": {"b_tag": nano.TAG, "max_n2": None},
    "objects": {"tagged": {"from": "FatJet", "cut": "mine > threshold"}, "unused": {"from": "FatJet"}},
    "columns": {"threshold": "0.25", "tagged_count": "count(tagged)", "doubled": "2 * pt"},
    "cuts": {"expressions": ["tagged_count >= 1"]},
}


def test_card_omits_the_definitions_that_the_selection_does_not_use():
    definitions = resolve_training(toy.make_config(**SETTINGS), "lund-cnn", Fold(0, 4)).card.definitions
    assert set(definitions.objects) == {"tagged"}
    assert set(definitions.columns) == {"threshold", "tagged_count"}


@pytest.mark.slow
def test_score_command_applies_a_cut_on_the_runs_objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    particle_toy.replace_training(monkeypatch, tensor="blind_summary")
    branches = particle_toy.make_stored_jet_events(60)
    for name in "sig", "bkg":
        nano.write_events(f"{name}.root", branches)
    toy.run_analysis(until="train", **SETTINGS)
    pipeline.score("out/models/lund-cnn.keras", ["bkg.root"], "scores.parquet", workers=1)
    is_expected = toy.apply_default_selection(branches) & np.asarray(branches["FatJet"].mine[:, 0] > 0.25)
    assert 0 < is_expected.sum() < toy.apply_default_selection(branches).sum()
    assert pq.read_table(Path("scores.parquet"))["event"].to_pylist() == branches["event"][is_expected].tolist()
