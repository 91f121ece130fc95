"""The `score` command applies the cuts of the model's era."""

import nano
import numpy as np
import particle_toy
import pyarrow.parquet as pq
import pytest
import toy
from numpy.testing import assert_array_equal

from higgsjet import pipeline
from higgsjet.errors import UserError

EVENT_COUNT = 60


@pytest.fixture
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    particle_toy.replace_training(monkeypatch)
    branches = particle_toy.make_events(EVENT_COUNT, seed=1) | {"PV_npvs": np.arange(EVENT_COUNT)}
    nano.write_events("events.root", branches)
    return branches


def train_model(min_vertex_counts):
    """Train with a top-level cut that each era overrides, and with one more era that has no samples."""
    eras = {era: {"cuts": {"windows": {"PV_npvs": [count, None]}}} for era, count in min_vertex_counts.items()}
    samples = {"sig": None, "bkg": None}
    for seed, (era, role) in enumerate((era, role) for era in eras for role in ("signal", "background")):
        branches = particle_toy.make_events(EVENT_COUNT, seed) | {"PV_npvs": np.arange(EVENT_COUNT)}
        path = nano.write_events(f"{role}-{era}.root", branches)
        samples[f"{role}-{era}"] = {"role": role, "era": era, "files": path, "cross_section": 1}
    toy.run_analysis(
        samples,
        until="train",
        taggers=["particles"],
        selection={"b_tag": None, "max_n2": None},
        cuts={"windows": {"PV_npvs": [5, None]}},
        eras=eras | {"unused": {}},
    )


def list_scored_events(**options):
    pipeline.score("out/models/particles.keras", ["events.root"], "scores.parquet", workers=1, **options)
    return pq.read_table("scores.parquet")["event"]


@pytest.mark.parametrize("min_vertex_counts", [{"early": 20}, {"early": 20, "late": 20}])
def test_cuts_that_all_eras_have_need_no_option(events, min_vertex_counts):
    train_model(min_vertex_counts)
    assert_array_equal(list_scored_events(), events["event"][20:])


def test_eras_with_different_cuts_are_refused_unless_one_is_named(events):
    train_model({"early": 20, "late": 40})
    assert_array_equal(list_scored_events(era="early"), events["event"][20:])
    assert_array_equal(list_scored_events(era="late"), events["event"][40:])
    with pytest.raises(UserError, match="different cuts: set --era to one of early, late"):
        list_scored_events()
    with pytest.raises(UserError, match="--era 2016 is not among the model's eras: early, late"):
        list_scored_events(era="2016")
