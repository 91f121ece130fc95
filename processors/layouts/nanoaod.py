"""CMS's NanoAOD with all particles, as higgsjet also writes it, with only those in jets, or with none."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from higgsjet.analysis.events import build_events, build_four_vectors
from higgsjet.analysis.jets import stored
from higgsjet.analysis.jets.clustering import build_single_jets, cluster_anti_kt
from higgsjet.analysis.kinematics import (
    IMPACT_PARAMETERS,
    build_lists,
    count_selected,
    get_flat_field,
    get_offsets,
    get_parent_indices,
    wrap_angle,
)
from higgsjet.analysis.particle_data import get_charges
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak
from higgsjet.processors.layouts.base import (
    IDENTITY_BRANCHES,
    KINEMATIC_FIELDS,
    ONE_JET_BRANCH,
    STORED_JET_BRANCHES,
    STORED_SUBSTRUCTURE_BRANCHES,
    TRUTH_BRANCHES,
    BranchReader,
    Layout,
)

OPTIONAL_PARTICLE_FIELDS = ("charge", "pdgId", *IMPACT_PARAMETERS)
MAX_IN_JET_FRACTION = 0.9
"""If a larger fraction of a file's particles is in jets, the particles outside jets were not stored."""
MAX_IN_JET_DELTA_R = {"FatJet": 1.0, "Jet": 0.5}
"""The distance from a jet of each collection within which a particle counts as inside it."""


@dataclass(frozen=True)
class NanoAod(Layout):
    collection: str | None
    """The name of the particle collection, or None if there is none."""
    links: tuple[str, ...] = ()
    """The branches that hold the indices of the jets' particles, starting with that of the large jets."""
    is_full_event: bool = True
    """Whether a file of this layout can have particles outside jets."""

    @property
    def has_particles(self) -> bool:
        return self.collection is not None

    def has_impact_parameters(self, branches: Collection[str]) -> bool:
        return all(f"{self.collection}_{field}" in branches for field in IMPACT_PARAMETERS)

    def list_required_branches(self) -> list[str]:
        if self.collection is None:
            return [*STORED_JET_BRANCHES, *IDENTITY_BRANCHES]
        return [*(f"{self.collection}_{field}" for field in KINEMATIC_FIELDS), *IDENTITY_BRANCHES]

    def list_jet_branches(self, is_full_event: bool) -> list[str]:
        names = [*self.list_required_branches(), f"{self.collection}_puppiWeight"]
        if not is_full_event:
            names += [ONE_JET_BRANCH, *self.links[:1]]
        return names

    def list_event_branches(self, is_full_event: bool) -> list[str]:
        if self.collection is None:
            return self.list_required_branches()
        optional_names = [f"{self.collection}_{field}" for field in OPTIONAL_PARTICLE_FIELDS]
        return self.list_jet_branches(is_full_event) + optional_names

    def list_particle_id_branches(self, branches: Collection[str], is_required: bool) -> list[str]:
        if self.collection and (is_required or f"{self.collection}_charge" not in branches):
            return [f"{self.collection}_pdgId"]
        return []

    def has_full_event(self, branches: Collection[str], read_first_events: BranchReader) -> bool:
        """Return whether enough particles are outside jets, by the link tables or else by their directions.

        By default, PFNano stores only the particles of jets.
        """
        if not self.is_full_event or not any(name in branches for name in (*self.links, "FatJet_eta")):
            return self.is_full_event
        collections = (self.collection, *MAX_IN_JET_DELTA_R)
        direction_branches = [f"{collection}_{axis}" for collection in collections for axis in ("eta", "phi")]
        arrays = read_first_events([*direction_branches, *self.links])
        eta = arrays[f"{self.collection}_eta"]
        phi = arrays[f"{self.collection}_phi"]
        link_tables = [arrays[name] for name in self.links if name in arrays]
        in_jet_count = _count_linked_particles(link_tables) if link_tables else _count_near_jets(eta, phi, arrays)
        return bool(in_jet_count < MAX_IN_JET_FRACTION * ak.count(eta))

    def build_candidates(
        self, branches: ak.Array, *extra_fields: str, event_mask: np.ndarray | bool = True
    ) -> ak.Array:
        """Return the particles with a positive PUPPI weight, scaled by it. Events outside `event_mask` get none."""
        pt = branches[f"{self.collection}_pt"]
        if pt.ndim != 2:
            raise UserError(f"{self.collection}_pt is not a list in each event")
        available_names = set(branches.fields)
        offsets = get_offsets(pt)
        is_selected = np.repeat(np.broadcast_to(event_mask, len(branches)), np.diff(offsets))
        puppi_weights = None
        if f"{self.collection}_puppiWeight" in available_names:
            puppi_weights = get_flat_field(branches, f"{self.collection}_puppiWeight")
            is_selected &= puppi_weights > 0
        if self.links and self.links[0] in available_names:  # particles of small jets would form partial large jets
            is_selected &= _compute_link_mask(pt, branches[self.links[0]])
        index = slice(None) if is_selected.all() else np.flatnonzero(is_selected)
        columns = {}
        for field in (*KINEMATIC_FIELDS, *extra_fields):
            if f"{self.collection}_{field}" in available_names:
                columns[field] = get_flat_field(branches, f"{self.collection}_{field}")[index]
        if puppi_weights is not None:
            columns |= {field: columns[field] * puppi_weights[index].astype(float) for field in ("pt", "mass")}
        return build_lists(ak.Array(columns), count_selected(is_selected, offsets))

    def cluster_jets(self, branches: ak.Array, radius: float, min_pt: float) -> ak.Array:
        particles = build_four_vectors(self.build_candidates(branches))
        if ONE_JET_BRANCH in branches.fields:
            return build_single_jets(particles, min_pt)
        return cluster_anti_kt(particles, radius, min_pt)

    def build_events(self, branches: ak.Array, min_stored_pt: float | None, is_full_event: bool) -> ak.Array:
        if is_full_event and not set(self.links).isdisjoint(branches.fields):
            # An expression has read a link table, which `build_candidates` would apply as a filter.
            branches = branches[[name for name in branches.fields if name not in self.links]]
        fields = {}
        if self.collection is not None:
            fields = self._build_particles_and_truth(branches, min_stored_pt)
            if not is_full_event:
                fields["jets_only"] = np.ones(len(branches), bool)
            if ONE_JET_BRANCH in branches.fields:
                fields["one_jet"] = branches[ONE_JET_BRANCH]
        if min_stored_pt is not None:
            fields["stored"] = build_stored_jets(branches)
        return ak.zip(fields, depth_limit=1)

    def _build_particles_and_truth(self, branches: ak.Array, min_stored_pt: float | None) -> dict[str, ak.Array]:
        event_mask: np.ndarray | bool = True
        if min_stored_pt is not None:
            event_mask = ak.to_numpy(ak.any(branches.FatJet_pt > min_stored_pt, axis=1))
        candidates = self.build_candidates(branches, *OPTIONAL_PARTICLE_FIELDS, event_mask=event_mask)
        if "charge" not in candidates.fields:
            charges = get_charges(get_flat_field(candidates, "pdgId"))
            candidates["charge"] = build_lists(charges, np.diff(get_offsets(candidates)))
        has_truth = set(TRUTH_BRANCHES) <= set(branches.fields)  # a user's column may have caused only some to be read
        empty_lists = candidates.pt[:, :0]
        truth = {name.removeprefix("GenPart_"): branches[name] if has_truth else empty_lists for name in TRUTH_BRANCHES}
        events = build_events(candidates, ak.zip(truth))
        return {"particles": events.particles, "truth": events.truth}


def build_stored_jets(branches: ak.Array) -> ak.Array:
    """Return records of the `FatJet` branches, with each jet's index in its event and NaN for missing substructure."""
    if branches.FatJet_pt.ndim != 2:
        raise UserError("FatJet_pt is not a list in each event")
    fields = dict.fromkeys(STORED_SUBSTRUCTURE_BRANCHES, branches.FatJet_pt * np.nan)
    fields[stored.INDEX] = ak.local_index(branches.FatJet_pt)
    fields |= {name: branches[name] for name in branches.fields if name.startswith(stored.PREFIX)}
    return ak.zip(fields)


def _count_linked_particles(link_tables: list[ak.Array]) -> int:
    """Return the number of distinct particles, over all events, that one of `link_tables` points to."""
    sorted_indices = ak.sort(ak.concatenate(link_tables, axis=1))
    return ak.sum(ak.num(ak.run_lengths(sorted_indices)))


def _count_near_jets(eta: ak.Array, phi: ak.Array, jet_branches: Mapping[str, ak.Array]) -> int:
    """Return the number of particles, over all events, within `MAX_IN_JET_DELTA_R` of a jet."""
    nearby_collection_count = 0
    for collection, max_delta_r in MAX_IN_JET_DELTA_R.items():
        if f"{collection}_eta" not in jet_branches:
            continue
        particle_eta, jet_eta = ak.unzip(ak.cartesian([eta, jet_branches[f"{collection}_eta"]], nested=True))
        particle_phi, jet_phi = ak.unzip(ak.cartesian([phi, jet_branches[f"{collection}_phi"]], nested=True))
        delta_r = np.hypot(particle_eta - jet_eta, wrap_angle(particle_phi - jet_phi))
        nearby_collection_count = nearby_collection_count + ak.any(delta_r < max_delta_r, axis=2)
    return ak.count_nonzero(nearby_collection_count)


def _compute_link_mask(particles: ak.Array, link_table: ak.Array) -> np.ndarray:
    """Return, for the flattened `particles`, whether `link_table` points to each. Negative indices are ignored."""
    offsets = get_offsets(particles)
    local_indices = ak.to_numpy(ak.flatten(link_table))
    event_indices = get_parent_indices(link_table)
    if np.any(local_indices >= np.diff(offsets)[event_indices]):
        raise UserError("its link table points to particles that it doesn't have")
    is_linked = np.zeros(offsets[-1], bool)
    is_linked[(offsets[event_indices] + local_indices)[local_indices >= 0]] = True
    return is_linked
