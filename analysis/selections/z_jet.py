"""The selection of arXiv:2105.03989: Z → μμ, and a leading jet with the Higgs boson's mass."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Literal

from pydantic import Field

from higgsjet.analysis.features.tensors import LundPlane, build_surrounding_sets, build_tagger_inputs
from higgsjet.analysis.images import Shape
from higgsjet.analysis.jets.clustering import JetSettings, cluster_anti_kt
from higgsjet.analysis.jets.track_jets import TrackJetSettings, find_prongs
from higgsjet.analysis.kinematics import compute_delta_r, compute_mass, get_components
from higgsjet.analysis.particle_data import MUON
from higgsjet.analysis.selections.cutflow import SelectionResult
from higgsjet.analysis.selections.interface import Interface
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.analysis.substructure.measure import compute_substructure, get_output_columns
from higgsjet.lazy_imports import ak
from higgsjet.settings import Range, Settings


def find_z_muons(particles: ak.Array) -> ak.Array:
    """Return the indices of each event's hardest μ⁻ and hardest μ⁺. An event may have fewer than two."""
    particle_indices = ak.local_index(particles)
    hardest_indices = []
    for pdg_id in (MUON, -MUON):
        muon_indices = particle_indices[particles.pdgId == pdg_id]
        pt_order = ak.argsort(particles[muon_indices].pt, ascending=False)
        hardest_indices.append(muon_indices[pt_order][:, :1])
    return ak.concatenate(hardest_indices, axis=1)


class ZJetPreselection(Settings):
    kind: Literal["z-jet"] = "z-jet"
    """double-b for arXiv:1807.10768, or z-jet for arXiv:2105.03989. The keys below depend on it."""
    jets: JetSettings = JetSettings(radius=1.0, min_pt=250)
    max_muon_eta: float = Field(2.5, gt=0)
    """Both muons lie within this |η|, and further than the jet radius from the jet."""
    mass: Range = (110.0, 140.0)
    """Window in the leading jet's ungroomed mass, in GeV."""
    track_jets: TrackJetSettings = TrackJetSettings()

    @property
    def needs_two_b(self) -> bool:
        return self.track_jets.b_tag

    def _select_z_events(self, events: ak.Array) -> SelectionResult:
        """Return the events with two muons, each with its `muons`, its other `particles`, their `jets` and `truth`."""
        muon_indices = find_z_muons(events.particles)
        muons = events.particles[muon_indices]
        has_z = ak.to_numpy(ak.sum(abs(muons.eta) < self.max_muon_eta, axis=1) == 2)
        particles = events.particles[has_z]
        indices = ak.local_index(particles)
        particles = particles[(indices != muon_indices[has_z, 0]) & (indices != muon_indices[has_z, 1])]
        jets = cluster_anti_kt(particles, self.jets.radius, self.jets.min_pt)
        fields = {"jets": jets, "muons": muons[has_z], "particles": particles, "truth": events.truth[has_z]}
        return SelectionResult(ak.zip(fields, depth_limit=1), {"two muons": has_z})

    def _apply_jet_cuts(self, result: SelectionResult) -> SelectionResult:
        """Return `result` after the cuts on the leading jet's pT, isolation and mass."""
        result = result.apply_cut(f"jet pT > {self.jets.min_pt:g} GeV", ak.num(result.candidates.jets) > 0)
        jet_p4 = get_components(result.candidates.jets[:, 0])
        first_distance = compute_delta_r(jet_p4, get_components(result.candidates.muons[:, 0]))
        second_distance = compute_delta_r(jet_p4, get_components(result.candidates.muons[:, 1]))
        is_isolated = (first_distance > self.jets.radius) & (second_distance > self.jets.radius)
        result = result.apply_cut("jet apart from the muons", is_isolated)
        mass = compute_mass(jet_p4)[is_isolated]
        low, high = self.mass
        return result.apply_cut(f"{low:g} < m < {high:g} GeV", (mass > low) & (mass < high))

    def preselect_events(self, events: ak.Array) -> SelectionResult:
        """Return each passing event's leading jet, which is clustered without the muons.

        A candidate has the jet's `constituents`, its track jets as `pair` and `rest`, and the event's `particles`.
        """
        passing_events, cuts = self._apply_jet_cuts(self._select_z_events(events))
        leading_jets = passing_events.jets[:, 0]
        jet_axes = ak.without_field(leading_jets, "constituents")
        candidates = find_prongs(passing_events.particles, jet_axes, passing_events.truth, self.track_jets)
        candidates["constituents"] = leading_jets.constituents
        candidates["particles"] = passing_events.particles
        cut_name = "two b-tagged track jets" if self.needs_two_b else "two track jets"
        return SelectionResult(candidates, cuts).apply_cut(cut_name, ak.num(candidates.pair) == 2)


class ZJetSelection(LundPlane, ZJetPreselection, Interface):
    third_track_jet: bool = False
    """Whether events need a third track jet. If not, those without one have no colour ring."""

    @property
    def preselection(self) -> ZJetPreselection:
        return self.to_base_class(ZJetPreselection)

    @property
    def uses_truth(self) -> bool:
        return self.needs_two_b

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return self.shapes

    def select_candidates(
        self, events: ak.Array, requested_inputs: Set[str] | None = None, optional_columns: Sequence[str] = ()
    ) -> SelectionResult:
        """Return the leading jets, with their substructure, colour ring, Lund images and sets."""
        requested_inputs = requested_inputs or self.input_shapes.keys()
        result = self.preselect_events(events)
        if self.third_track_jet:
            result = result.apply_cut("a third track jet", ak.num(result.candidates.rest) > 0)
        jets = ak.to_packed(result.candidates)
        radius = self.jets.radius
        substructure = compute_substructure(
            jets.constituents,
            radius,
            SoftDropSettings(),
            with_splitting_indices=True,
            optional_columns=optional_columns,
        )
        columns = get_output_columns(substructure)
        columns |= build_tagger_inputs(jets, substructure, self, requested_inputs)
        columns |= build_surrounding_sets(jets.particles, jets.constituents, radius, requested_inputs)
        return SelectionResult(ak.to_packed(ak.Array(columns)), result.cuts)
