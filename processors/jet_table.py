"""The processor that measures every jet, with no selection but its pT."""

from pathlib import Path

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from higgsjet.analysis.jets import stored
from higgsjet.analysis.jets.clustering import JetSettings
from higgsjet.analysis.kinematics import get_flat_field, wrap_angle
from higgsjet.analysis.selections.cuts import get_scalar_branch
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.analysis.substructure.measure import compute_substructure
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.heap import raise_malloc_thresholds
from higgsjet.processors.layouts import get_layout
from higgsjet.processors.layouts.base import IDENTITY_BRANCHES, STORED_JET_BRANCHES
from higgsjet.processors.layouts.nanoaod import build_stored_jets
from higgsjet.processors.shards import write_table

DATA = "data"
"""The name of the data set that is blinded."""
# Files store the constituents of the jets above this pT and within this |η|.
MIN_CONSTITUENT_JET_PT_GEV = 200.0
MAX_CONSTITUENT_JET_ETA = 2.4
PT_THRESHOLD_MARGIN = 1.1
"""A factor on the pT threshold, so that rounding can't move a jet that is required to have constituents below it."""


class JetTableProcessor(ProcessorABC):
    """Clusters each chunk's jets, and writes a table of their substructure to `output_directory`."""

    def __init__(
        self, jet_settings: JetSettings, grooming: SoftDropSettings, blinding: DataSettings, output_directory: Path
    ) -> None:
        self.jet_settings = jet_settings
        self.grooming = grooming
        self.blinding = blinding
        self.output_directory = output_directory

    def process(self, events: ak.Array) -> dict[str, int]:
        """Write the table of `events`, with a row for each jet, and return its row count under "jets"."""
        raise_malloc_thresholds()
        jets = get_layout(events.fields).cluster_jets(events, self.jet_settings.radius, self.jet_settings.min_pt)
        stored_jets = build_stored_jets(events) if set(STORED_JET_BRANCHES) <= set(events.fields) else None
        if stored_jets is not None and not events.metadata["is_full_event"]:
            self._require_constituents(stored_jets, jets)
        substructure = compute_substructure(ak.flatten(jets.constituents), self.jet_settings.radius, self.grooming)
        jet_counts = ak.to_numpy(ak.num(jets))
        columns = {
            name: np.repeat(get_scalar_branch(events, name).astype(np.uint64), jet_counts) for name in IDENTITY_BRANCHES
        }
        table = ak.Array(columns | {name: substructure[name] for name in substructure.fields})
        if events.metadata["dataset"] == DATA:
            table = table[~self._compute_blinding_mask(substructure, jet_counts, stored_jets)]
        write_table(self.output_directory / events.metadata["shard_name"], table)
        return {"jets": len(table)}

    def _require_constituents(self, stored_jets: ak.Array, clustered_jets: ak.Array) -> None:
        """Raise if the file lacks the constituents of a stored jet for which it should have them."""
        min_pt = PT_THRESHOLD_MARGIN * max(self.jet_settings.min_pt, MIN_CONSTITUENT_JET_PT_GEV)
        is_above_threshold = stored.compute_raw_pt(stored_jets) > min_pt
        is_central = abs(stored_jets.FatJet_eta) < MAX_CONSTITUENT_JET_ETA
        stored.require_constituents(stored_jets[is_above_threshold & is_central], clustered_jets)

    def _compute_blinding_mask(
        self, jets: ak.Array, jet_counts: np.ndarray, stored_jets: ak.Array | None
    ) -> np.ndarray:
        """Return whether each jet is blinded, by its raw mass or the calibrated mass of an overlapping stored jet."""
        is_blinded = self.blinding.compute_blinding_mask([np.asarray(jets.msd)])
        if stored_jets is None:
            return is_blinded
        is_stored_blinded = self.blinding.compute_blinding_mask([get_flat_field(stored_jets, "FatJet_msoftdrop")])
        blinded_by_event = stored_jets[ak.unflatten(is_stored_blinded, ak.num(stored_jets))]
        event_indices = np.repeat(np.arange(len(jet_counts)), jet_counts)
        blinded_by_jet = blinded_by_event[event_indices]
        delta_r = np.hypot(blinded_by_jet.FatJet_eta - jets.eta, wrap_angle(blinded_by_jet.FatJet_phi - jets.phi))
        return is_blinded | ak.to_numpy(ak.any(delta_r < stored.RADIUS, axis=1))
