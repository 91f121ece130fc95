"""Collision data: the certified list, the event cuts and the blinding."""

import awkward as ak
import nano
import numpy as np
import pytest
import uproot
from single_sample import run_file

from higgsjet.errors import UserError
from higgsjet.processors.blinding import DataSettings

DIMUON_SELECTION = {
    "b_tag": {"branch": "FatJet_btagDDBvL", "working_point": -1},
    "jets": {"min_pt": 170},
    "rho": [-12, 0],
}


@pytest.fixture
def dimuon_file(reference):
    """Return CMS's collisions of 2018."""
    return reference / "cms/nano_dimuon.root"


@pytest.fixture
def certified_2017(reference):
    return str(next(reference.glob("cms/Cert*")))


def test_event_cuts_apply_in_the_order_of_the_cutflow(plain_branches, plain_file, plain_candidates, tmp_path):
    certified_path = tmp_path / "golden.json"
    certified_path.write_text('{"300000": [[1, 3], [6, 10]]}', encoding="utf-8-sig")
    cuts = {
        "triggers": ["HLT_A", "HLT_B", "HLT_absent"],
        "filters": ["Flag_good"],
        "vetoes": {"Muon": {"pt": [10, None], "looseId": [1, 1]}},
        "windows": {"eta": [0, None], "FatJet_btagHbb": [None, 0.9]},
    }
    collisions = {"certified": str(certified_path), "unblind": True}
    histograms, rows = run_file(plain_file, tmp_path, chunk_size=150, is_data=True, cuts=cuts, collisions=collisions)

    event_numbers = plain_branches["event"]
    is_certified = ~np.isin(1 + event_numbers % 10, (4, 5))
    is_triggered = (event_numbers % 3 != 0) | (event_numbers % 2 == 0)
    passes_filter = event_numbers % 11 != 0
    passes_veto = event_numbers % 7 != 0
    cumulative_masks = np.logical_and.accumulate([is_certified, is_triggered, passes_filter, passes_veto])
    counts = histograms["cutflow_events"].values()
    assert counts[1:5].tolist() == cumulative_masks.sum(axis=1).tolist()
    passes_windows = ak.fill_none((plain_candidates.eta >= 0) & (plain_candidates.btagHbb <= 0.9), False)
    is_selected = cumulative_masks[-1] & ak.to_numpy(passes_windows)
    assert rows.event.tolist() == event_numbers[is_selected].tolist()
    assert counts[-1] == histograms["msd"].sum(flow=True).value == is_selected.sum() > 10  # data has a weight of 1


@pytest.mark.slow
def test_blinded_events_are_in_no_shard_and_no_difference_of_the_cutflow(plain_branches, plain_file, tmp_path):
    all_rows = run_file(plain_file, tmp_path, is_data=True, collisions={"unblind": True}).rows
    blinded_events = all_rows.event[(all_rows.msd >= 110) & (all_rows.msd < 138)]
    assert len(blinded_events) > 30
    sideband_branches = nano.select_rows(plain_branches, ~np.isin(plain_branches["event"], blinded_events))
    sideband_file = nano.write_events(tmp_path / "sidebands.root", sideband_branches)

    actual, rows = run_file(plain_file, tmp_path, is_data=True)
    expected = run_file(sideband_file, tmp_path, is_data=True).histograms
    assert len(rows) == len(all_rows) - len(blinded_events)
    cut_names = ["all events", "selected, outside the blinded window", "in no earlier file"]
    assert list(actual["cutflow"].axes[0]) == cut_names
    for name in "cutflow", "cutflow_events":
        assert actual.pop(name).values().tolist() == [400, len(rows), len(rows)]
        assert expected.pop(name).values().tolist()[1:] == [len(rows), len(rows)]
    assert actual == expected


def test_trigger_count_of_real_collisions_equals_the_branch(dimuon_file, tmp_path):
    cuts = {"triggers": ["HLT_IsoMu24"], "filters": ["Flag_goodVertices"]}
    histograms = run_file(dimuon_file, tmp_path, is_data=True, selection=DIMUON_SELECTION, cuts=cuts).histograms
    with uproot.open(dimuon_file) as file:
        assert histograms["cutflow_events"].values()[1] == file["Events/HLT_IsoMu24"].array(library="np").sum()


def test_real_collisions_are_selected_and_blinded(dimuon_file, tmp_path):
    rows = run_file(dimuon_file, tmp_path, is_data=True, selection=DIMUON_SELECTION).rows
    # Of five leading jets, one has no soft-drop mass and one is blinded.
    assert rows.pt.tolist() == [318.25, 237.125, 209.375]


def test_rejects_a_certified_list_of_another_year(dimuon_file, certified_2017, tmp_path):
    collisions = {"certified": certified_2017}
    with pytest.raises(UserError, match=r"nano_dimuon.*run 3\d+ is beyond the runs 297050 to 306460"):
        run_file(dimuon_file, tmp_path, is_data=True, selection=DIMUON_SELECTION, collisions=collisions)


def test_certified_ranges_include_both_ends(certified_2017):
    actual = DataSettings(certified=certified_2017).is_certified(np.full(3, 297050), np.array([11, 12, 137]))
    assert actual.tolist() == [False, True, True]


def test_empty_cms_file_gives_no_candidates(reference, tmp_path):
    assert len(run_file(reference / "cms/nano_dy_empty.root", tmp_path, selection=DIMUON_SELECTION).rows) == 0
