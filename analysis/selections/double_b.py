"""The selection of arXiv:1807.10768: a hard, double-b-tagged, two-pronged jet."""

from __future__ import annotations

from collections.abc import Sequence, Set
from math import floor, pi
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from higgsjet.analysis.corrections.detector import keep_charged_particles
from higgsjet.analysis.features.missing_pt import get_missing_pt_noise
from higgsjet.analysis.features.tensors import LundPlane, build_tagger_inputs, compute_event_tensors
from higgsjet.analysis.images import CHANNELS, Shape, build_jet_images
from higgsjet.analysis.jets import stored
from higgsjet.analysis.jets.btag import BTagSettings, add_subjets, cluster_with_ghosts, is_double_b, is_truth_tag
from higgsjet.analysis.jets.clustering import GHOST_SCALE, JetSettings, remove_ghosts
from higgsjet.analysis.jets.track_jets import split_tagged_pair
from higgsjet.analysis.kinematics import (
    build_lists,
    build_vectors,
    get_components,
    get_flat_field,
    take_lists,
)
from higgsjet.analysis.selections.cutflow import SelectionResult
from higgsjet.analysis.selections.highest_score import HighestScore
from higgsjet.analysis.selections.interface import Interface
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.analysis.substructure.measure import compute_substructure, get_output_columns
from higgsjet.analysis.substructure.observables import compute_rho
from higgsjet.analysis.substructure.prongs import take_prongs
from higgsjet.lazy_imports import ak
from higgsjet.settings import Range, Settings

RAW_PT_MARGIN = 0.9  # jets are clustered from this fraction of the stored raw pT, far beyond any rounding in a file
RHO_MARGIN = 0.8  # allows for a factor of 1.5 in the mass
B_TAG_CUT = "double b-tag"
RANKED_JETS = "ranked_jets"
"""A field of events with stored jets: the indices of those that can be the candidate, best first, padded with −1."""


def _scale_min_pt(settings: JetSettings, fraction: float) -> JetSettings:
    """Return `settings` with `min_pt` multiplied by `fraction`, rounded down to whole GeV and at least 1 GeV."""
    return settings.model_copy(update={"min_pt": max(1.0, floor(fraction * settings.min_pt))})


def _has_entries(lists: ak.Array) -> np.ndarray:
    return ak.to_numpy(ak.num(lists) > 0)


def _take_leading_jets(jets: ak.Array) -> ak.Array:
    """Return the first jet of each event that has one."""
    return ak.to_packed(ak.flatten(jets[:, :1]))


class DoubleBPreselection(Settings):
    kind: Literal["double-b"] = "double-b"
    """double-b for arXiv:1807.10768, or z-jet for arXiv:2105.03989. The keys below depend on it."""
    jets: JetSettings = JetSettings()
    max_stored_eta: float = Field(2.5, gt=0)
    """Where a file stores its jets, those up to this |η| are used."""
    b_tag: BTagSettings | None = BTagSettings()
    """The double b-tag that the candidate must pass; null for none."""

    mass: ClassVar[None] = None

    @property
    def needs_two_b(self) -> bool:
        return self.b_tag is not None

    @property
    def pt_cut_name(self) -> str:
        return f"jet pT > {self.jets.min_pt:g} GeV"

    def loosen_for_detector(self, min_pt_fraction: float) -> Self:
        """Return a filter that passes every event that detector effects could move into this one.

        It accepts jets from `min_pt_fraction` times the threshold, with any two B hadrons.
        """
        b_tag = self.b_tag
        if b_tag is not None:
            # With these values, each ghost is a subjet of its own.
            b_tag = b_tag.model_copy(update={"subjet_radius": 0.001, "min_subjet_pt": GHOST_SCALE**2})
        return self.model_copy(update={"jets": _scale_min_pt(self.jets, min_pt_fraction), "b_tag": b_tag})

    def preselect_events(self, events: ak.Array) -> SelectionResult:
        """Return each event's hardest jet that passes the b-tag."""
        jets = add_subjets(cluster_with_ghosts(events, self.jets, self.b_tag), self.b_tag)
        cuts = {self.pt_cut_name: _has_entries(jets)}
        if self.b_tag:
            jets = jets[is_double_b(jets)]
            cuts[B_TAG_CUT] = _has_entries(jets)
        return SelectionResult(_take_leading_jets(jets), cuts)


class DoubleBSelection(DoubleBPreselection, Interface):
    candidate: HighestScore | None = None
    """Which jet is the candidate: null for the hardest that passes the b-tag, or {score: FatJet_btagDDBvLV2} for the
    one with the highest score."""
    particles: bool = True
    """false ignores a file's particles, and takes N2 and all else from its stored jets, which is much faster."""
    soft_drop: SoftDropSettings = SoftDropSettings()
    rho: Range | None = (-6.0, -2.1)
    """Window in ρ = ln(m_SD² / pT²), with the ungroomed pT; null for no cut."""
    max_n2: float | None = Field(0.4, gt=0)
    """Highest N2 of the groomed jet; null for no cut."""
    pixels: int = Field(40, ge=16, le=128)
    """Pixels along each side of the jet and event images."""
    max_eta: float = Field(5.0, gt=0)
    """The event image reaches this |η|."""
    tracks_only: bool = False
    """Whether taggers see only the charged particles. The jet's pT, mass, N2 and subjets are still of all."""
    lund: LundPlane = LundPlane()

    is_one_jet: ClassVar[bool] = True

    @property
    def preselection(self) -> DoubleBPreselection:
        """The filter for simulated samples. It omits a tag by a stored score, which is unknown during simulation."""
        preselection = self.to_base_class(DoubleBPreselection)
        return preselection.model_copy(update={} if self.uses_truth else {"b_tag": None})

    @property
    def takes_stored_jets(self) -> bool:
        return self.jets.radius == stored.RADIUS

    @property
    def reads_particles(self) -> bool:
        return self.particles

    @property
    def uses_truth(self) -> bool:
        return is_truth_tag(self.b_tag)

    @property
    def stored_branches(self) -> dict[str, list[str]]:
        tag_branches = []
        if self.b_tag and self.b_tag.branch:
            tag_branches = stored.list_score_branches(self.b_tag.branch)
        candidate_branches = []
        if self.candidate:
            for score in (self.candidate.score, *self.candidate.windows):
                candidate_branches.extend(stored.list_score_branches(score))
        return {"selection.b_tag.branch": tag_branches, "selection.candidate": candidate_branches}

    @property
    def particle_requirement(self) -> str | None:
        if self.uses_truth:
            return " for the b-tag: set selection.b_tag.branch"
        return None if self.soft_drop == SoftDropSettings() else ", so its soft drop can't be changed"

    @property
    def rho_window(self) -> tuple[float, float] | None:
        return self.rho

    def loosen_cuts(self, min_pt_fraction: float) -> Self:
        rho_window = self.rho and (round(self.rho[0] - RHO_MARGIN, 6), round(self.rho[1] + RHO_MARGIN, 6))
        return self.model_copy(update={"jets": _scale_min_pt(self.jets, min_pt_fraction), "rho": rho_window})

    @property
    def input_shapes(self) -> dict[str, Shape]:
        image_shape = (self.pixels, self.pixels, len(CHANNELS))
        return {"jet_image": image_shape, "event_image": image_shape, **self.lund.shapes}

    @property
    def extents(self) -> dict[str, tuple[Range, Range]]:
        """The ranges that the rows and the columns of each image span."""
        jet_range = (-self.jets.radius, self.jets.radius)
        eta_range = (-self.max_eta, self.max_eta)
        return {"jet_image": (jet_range, jet_range), "event_image": (eta_range, (-pi, pi)), **self.lund.extents}

    @property
    def rho_cut_name(self) -> str:
        return f"{self.rho[0]:g} < ρ < {self.rho[1]:g}" if self.rho else ""

    @property
    def n2_cut_name(self) -> str:
        return "" if self.max_n2 is None else f"N2 ≤ {self.max_n2:g}"

    def _preselect_stored_jets(self, events: ak.Array) -> SelectionResult:
        """Return each event's candidate among the file's calibrated jets. Only events that pass are clustered."""
        jet_indices = ak.to_numpy(events[RANKED_JETS])
        is_valid = jet_indices >= 0
        stored_jets = events.stored[build_lists(jet_indices[is_valid], is_valid.sum(axis=1))]
        stored_jets = stored_jets[stored_jets.FatJet_pt > self.jets.min_pt]
        cuts = {self.pt_cut_name: _has_entries(stored_jets)}
        if self.b_tag and self.b_tag.branch:
            scores = stored.compute_stored_score(stored_jets, self.b_tag.branch)
            stored_jets = stored_jets[scores > self.b_tag.working_point]
        if not self.uses_truth:  # a truth tag can only be applied after clustering
            stored_jets = stored_jets[:, :1]
        has_jet = _has_entries(stored_jets)
        jets = self._recluster_stored_jets(events[has_jet], stored_jets[has_jet])
        has_candidate = has_jet.copy()
        has_candidate[has_jet] = _has_entries(jets)
        cuts[B_TAG_CUT if self.b_tag else self.pt_cut_name] = has_candidate
        return SelectionResult(_take_leading_jets(jets), cuts)

    def _recluster_stored_jets(self, events: ak.Array, stored_jets: ak.Array) -> ak.Array:
        """Return the clustered jets that match `stored_jets` and pass a truth tag, if any, with the field `stored`."""
        min_pt = RAW_PT_MARGIN * (ak.min(stored.compute_raw_pt(stored_jets)) or self.jets.min_pt)
        clustered_jets = cluster_with_ghosts(events, JetSettings(radius=self.jets.radius, min_pt=min_pt), self.b_tag)
        if "jets_only" in events.fields:
            stored.require_constituents(stored_jets, clustered_jets)
        stored_jets, jets = stored.match_nearest_jets(stored_jets, clustered_jets)
        jets = ak.with_field(add_subjets(jets, self.b_tag), stored_jets, "stored")
        return jets[is_double_b(jets)] if self.uses_truth else jets

    def select_candidates(
        self, events: ak.Array, requested_inputs: Set[str] | None = None, optional_columns: Sequence[str] = ()
    ) -> SelectionResult:
        """Return the Higgs candidates, with their substructure and tensors."""
        preselected = (
            self._preselect_stored_jets(events) if "stored" in events.fields else self.preselect_events(events)
        )
        jets = preselected.candidates
        jets["constituents"] = remove_ghosts(jets.constituents)
        result = SelectionResult(self._measure_jets(jets, optional_columns), preselected.cuts)
        if self.rho:
            rho = np.asarray(result.candidates["rho"])
            result = result.apply_cut(self.rho_cut_name, (rho > self.rho[0]) & (rho < self.rho[1]))
        if self.max_n2 is not None:
            # An undefined N2 is NaN, so it fails.
            result = result.apply_cut(self.n2_cut_name, result.candidates.n2 <= self.max_n2)
        columns = get_output_columns(result.candidates)
        columns |= self._build_tensors(
            jets=ak.to_packed(jets[result.passed[preselected.passed]]),
            particles=None if "jets_only" in events.fields else take_lists(events.particles, result.passed),
            substructure=result.candidates,
            requested_inputs=requested_inputs or self.input_shapes.keys(),
            missing_pt_noise=get_missing_pt_noise(events)[result.passed],
        )
        return SelectionResult(ak.to_packed(ak.Array(columns)), result.cuts)

    def _compute_substructure(self, constituents: ak.Array, optional_columns: Sequence[str] = ()) -> ak.Array:
        return compute_substructure(
            constituents,
            self.jets.radius,
            self.soft_drop,
            with_splitting_indices=True,
            optional_columns=optional_columns,
        )

    def _measure_jets(self, jets: ak.Array, optional_columns: Sequence[str]) -> ak.Array:
        """Return each jet's observables. A stored jet provides the calibrated pT and masses, and all its branches."""
        substructure = self._compute_substructure(jets.constituents, optional_columns)
        if "stored" not in jets.fields:
            return substructure
        stored_values = stored.get_stored_values(jets.stored)
        columns = {name: substructure[name] for name in substructure.fields}
        columns |= {name: stored_values[name] for name in ("pt", "mass", "msd")}
        if self.soft_drop != SoftDropSettings():
            # CMS calibrates the mass through its subjets, which is valid only for its own soft-drop parameters.
            columns["msd"] = np.asarray(substructure.msd * stored_values["pt"] / substructure.pt)
        columns["rho"] = compute_rho(columns["msd"], columns["pt"])
        columns |= {name: get_flat_field(jets.stored, name).astype(float) for name in jets.stored.fields}
        return ak.Array(columns)

    def _build_tensors(
        self,
        jets: ak.Array,
        particles: ak.Array | None,
        substructure: ak.Array,
        requested_inputs: Set[str],
        missing_pt_noise: np.ndarray,
    ) -> dict[str, ak.Array]:
        """Return the tagger inputs. `particles` has the full events, or is None if the file has only the jets."""
        columns = {}
        constituents = jets.constituents
        radius = self.jets.radius
        if self.tracks_only:
            constituents = keep_charged_particles(constituents)
            if particles is not None:
                particles = keep_charged_particles(particles)
            substructure = self._compute_substructure(constituents)
            columns["beta3"] = substructure.beta3
        # Without a truth tag, a jet may have fewer than two subjets. The jet's own axis replaces a missing prong.
        subjets = split_tagged_pair(jets.subjets, jets.subjets.is_b_tagged)
        harder_p4, softer_p4 = take_prongs(subjets.pair, get_components(jets))
        prongs = build_lists(build_vectors(np.stack([harder_p4, softer_p4], -1).reshape(4, -1)), np.full(len(jets), 2))
        jets = ak.zip({"constituents": constituents, "pair": prongs, "rest": subjets.rest}, depth_limit=1)
        columns |= build_tagger_inputs(jets, substructure, self.lund, requested_inputs)
        if "jet_image" in requested_inputs:
            columns["jet_image"] = build_jet_images(constituents, harder_p4, softer_p4, radius, self.pixels)
        if particles is not None:
            columns |= compute_event_tensors(
                particles, constituents, missing_pt_noise, radius, self.max_eta, self.pixels, requested_inputs
            )
        return columns
