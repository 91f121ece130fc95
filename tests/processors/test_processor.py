"""`AnalysisProcessor` in one process: the checks of its input files, its chunks, and its use of resources."""

import gc
import shutil
import tracemalloc
from unittest.mock import Mock

import awkward as ak
import numpy as np
import pytest
import toy
import uproot
from numpy.testing import assert_allclose
from single_sample import process_file, sum_cutflows
from toy_jets import run_sample

from higgsjet.analysis.selections.double_b import DoubleBSelection
from higgsjet.errors import UserError
from higgsjet.processors.execution.runner import run_processor
from higgsjet.processors.file_requirements import check_requirements, plan_chunks
from higgsjet.processors.io.chunks import group_chunks, split_into_chunks
from higgsjet.processors.io.metadata import check_file, check_files
from higgsjet.processors.io.normalisation import compute_pooled_cross_section
from higgsjet.processors.processor import AnalysisProcessor
from higgsjet.processors.selection_plan import SelectionPlan


def compute_cutflow(path, shard_directory, chunk_size=1000):
    return sum_cutflows(process_file(path, shard_directory, chunk_size).reader.shards)


@pytest.mark.slow
def test_chunks_without_candidates_count_in_the_cutflow(small_file, tmp_path):
    expected = compute_cutflow(small_file, tmp_path / "one", chunk_size=40)
    actual = compute_cutflow(small_file, tmp_path / "many", chunk_size=1)
    assert_allclose(actual, expected)


def test_chunk_with_an_existing_shard_is_not_selected_again(small_file, tmp_path, monkeypatch):
    expected = compute_cutflow(small_file, tmp_path)
    monkeypatch.delattr(DoubleBSelection, "select_candidates")
    assert_allclose(compute_cutflow(small_file, tmp_path), expected)


def test_repeated_or_copied_file_counts_once(small_file, tmp_path):
    copy_path = shutil.copy(small_file, tmp_path / "copy.root")
    assert len(check_files([small_file, small_file, copy_path])) == 1


def test_pooled_cross_section_adds_the_luminosities_of_the_files():
    # Two files of 5 trials each, whose weights in pb sum to 10 and 30.
    assert compute_pooled_cross_section([10, 30], [10 / 5, 30 / 5]) == pytest.approx(40 / 10)


def test_rejects_a_generator_weight_of_nan(higgs, write_tree, tmp_path):
    events = higgs.events[:3]
    path = write_tree(tmp_path / "nan.root", PFCands=events.PFCands, GenPart=events.GenPart, genWeight=[1, np.nan, 1])
    with pytest.raises(UserError, match=r"nan\.root.*genWeight is not finite for event 1"):
        process_file(path, tmp_path)


@pytest.mark.usefixtures("empty_working_directory")
def test_generator_weight_whose_square_overflows_is_an_error():
    with pytest.raises(UserError, match=r"bkg\.root.*genWeight has a magnitude of 1e\+200"):
        run_sample(toy.make_events(3, 1) | {"genWeight": np.array([1, -1e200, 1])})


def test_event_image_needs_particles_outside_the_jets(higgs, write_tree, tmp_path):
    events = higgs.events[:5]
    branches = {"PFCands": events.PFCands, "GenPart": events.GenPart}
    links = ak.zip({"pFCandsIdx": ak.local_index(events.PFCands)})
    all_in_jets = check_file(write_tree(tmp_path / "all.root", **branches, FatJetPFCands=links))
    some_in_jets = check_file(write_tree(tmp_path / "some.root", **branches, FatJetPFCands=links[:, :50]))
    assert all_in_jets.is_full_event is False
    assert some_in_jets.is_full_event is True

    plan = SelectionPlan(DoubleBSelection())
    tagger_inputs = {"two-stream": ["event_image"]}
    check_requirements(plan, [some_in_jets], tagger_inputs)
    v15_file = check_file(write_tree(tmp_path / "v15.root", PFCand=events.PFCands, GenPart=events.GenPart))
    with pytest.raises(UserError, match="no event image for the tagger two-stream"):
        check_requirements(plan, [v15_file], tagger_inputs)


@pytest.mark.slow
def test_chunk_arrays_are_freed_without_the_cycle_collector(higgs_file, tmp_path):
    process_file(higgs_file, tmp_path / "warm-up")
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        process_file(higgs_file, tmp_path / "measured")
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < 4e6  # the chunk's particles are 12 MB


@pytest.mark.slow
def test_file_is_opened_once_for_all_its_chunks(higgs_file, tmp_path, monkeypatch):
    plan = SelectionPlan(DoubleBSelection())
    files = check_files([higgs_file])
    open_spy = Mock(wraps=uproot.open)
    monkeypatch.setattr(uproot, "open", open_spy)
    chunks = [chunk for file in files for chunk in plan_chunks(plan, "sample", file, 300)]
    run_processor(AnalysisProcessor({"sample": plan}, {"sample": tmp_path}), chunks, None, lambda event_count: None)
    shards = list(tmp_path.glob("*.parquet"))
    assert open_spy.call_count == 1
    assert len(shards) == 4
    assert sum_cutflows(shards)[0, 0] == 1000


def test_task_ends_at_a_file_boundary_or_at_the_target_duration(higgs_file, qcd_file):
    chunks = split_into_chunks("sample", check_files([higgs_file, qcd_file]), 100, lambda file: ["PFCands_pt"])
    tasks = group_chunks(chunks, 3.5 * chunks[0].estimated_seconds)
    assert [len(task) for task in tasks] == [4, 4, 2, 4, 1]
    assert [chunk for task in tasks for chunk in task] == chunks
