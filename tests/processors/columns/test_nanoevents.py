"""The events that a user's function gets equal coffea's own, except for the corrected branches."""

import awkward as ak
import numpy as np
import pytest
import uproot

from higgsjet.errors import UserError
from higgsjet.processors.columns.arguments import CorrectedEvents, EventSubset
from higgsjet.processors.columns.nanoevents import open_events
from higgsjet.processors.io.open_file import open_event_file

ACCESSORS = {
    "a cross-reference": lambda events: events.Jet.matched_gen.pt,
    "a list of cross-references": lambda events: events.FatJet.subjets.pt,
    "a cross-reference to the jets": lambda events: events.Muon.matched_jet.eta,
    "a vector's method": lambda events: events.Jet.nearest(events.Muon).pt,
    "a single object": lambda events: events.PuppiMET.delta_phi(events.Jet),
    "a trigger": lambda events: events.HLT.IsoMu24,
    "a selection": lambda events: events[events.event % 2 == 0].Jet[:, :2].eta,
}


@pytest.fixture(scope="module")
def event_pair(reference):
    """Yield every third event of a CMS file twice: as coffea gives it, and with corrected branches."""
    with open_event_file(str(reference / "cms/nano_tt_v15.root")) as file:
        events = open_events(file, 0, file.events.entries)
        entries = np.arange(1, file.events.entries, 3)
        original = events[entries]
        corrected_branches = {
            "Jet_pt": 2 * original.Jet.pt,
            "FatJet_pt": original.FatJet.pt,
            "PuppiMET_pt": original.PuppiMET.pt + 1,
        }
        corrected_branches = {name: np.asarray(ak.ravel(values)) for name, values in corrected_branches.items()}
        yield original, CorrectedEvents(EventSubset(events, entries, {}), corrected_branches, {}).build_events()


@pytest.mark.parametrize("accessor_name", ACCESSORS)
def test_uncorrected_values_equal_those_of_coffea(event_pair, accessor_name):
    original, corrected = event_pair
    accessor = ACCESSORS[accessor_name]
    assert accessor(corrected).tolist() == accessor(original).tolist()


def test_corrected_branches_have_their_new_values(event_pair):
    original, corrected = event_pair
    assert corrected.Jet.pt.tolist() == (2 * original.Jet.pt).tolist()
    assert ak.all(corrected.PuppiMET.pt == original.PuppiMET.pt + 1)
    expected_px = ak.ravel(2 * original.Jet.px).tolist()
    assert ak.ravel(corrected.Jet.px).tolist() == pytest.approx(expected_px, rel=1e-5, abs=1e-4)


@pytest.mark.parametrize("file_name", ["a.root", "a.parquet"])
def test_rntuple_and_parquet_read_only_the_accessed_columns(file_name, tmp_path, monkeypatch):
    pt = ak.Array([[1.0], [], [2.0, 3.0], [4.0]])
    numbers = np.arange(4)
    columns = {
        **dict.fromkeys(("run", "luminosityBlock", "event"), numbers),
        "HLT_A": numbers > 1,
        "HLT_B": numbers > 2,
        "Muon": ak.zip(dict.fromkeys(("pt", "eta", "phi", "mass", "charge"), pt)),
        "text": ["a", "b", "c", "d"],
        "Odd_pt": pt,
        "Odd_x": pt[::-1],
    }
    path = tmp_path / file_name
    if path.suffix == ".root":
        with uproot.recreate(path) as file:
            file["Events"] = columns
    else:
        ak.to_parquet(ak.Array(columns), path)
    with open_event_file(str(path)) as file:
        read_columns = file.events.read_columns
        accessed_names = []

        def record_and_read_columns(names, *entry_range):
            accessed_names.extend(names)
            return read_columns(names, *entry_range)

        monkeypatch.setattr(file.events, "read_columns", record_and_read_columns)
        events = open_events(file, 1, 4)
        assert events.HLT.A.tolist() == [False, True, True]
        assert accessed_names == ["HLT_A"]
        assert events.Muon.eta.tolist() == [[], [2, 3], [4]]
        assert set(accessed_names) <= {"HLT_A", "Muon_eta", "Muon_pt", "Muon_phi"}
        with pytest.raises(UserError, match="Odd_pt and Odd_x have different numbers"):
            events["Odd", "x"].tolist()
