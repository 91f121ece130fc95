"""The double b-tag: two small subjets that each contain a ghost B hadron, or a score that the file stores."""

from __future__ import annotations

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from higgsjet.analysis.events import select_b_hadrons
from higgsjet.analysis.jets.clustering import JetSettings, add_ghosts, build_single_jets, cluster_anti_kt
from higgsjet.analysis.jets.stored import Score
from higgsjet.analysis.kinematics import take_lists
from higgsjet.lazy_imports import ak
from higgsjet.settings import Settings


class BTagSettings(Settings):
    branch: Score | None = None
    """A stored score to cut on in place of the truth, such as FatJet_btagDDBvLV2, or FatJet_A+FatJet_B-vs-FatJet_C."""
    working_point: float | None = None
    """A jet is tagged if that score is higher."""
    subjet_radius: float = Field(0.2, gt=0)
    """Anti-kt radius with which a jet's constituents are clustered into subjets."""
    min_subjet_pt: float = Field(5.0, gt=0)
    """Lowest subjet pT, in GeV."""
    min_hadron_pt: float = Field(5.0, ge=0)
    """Lowest pT of a B hadron that tags a subjet, in GeV."""

    @model_validator(mode="after")
    def _check_branch_and_working_point(self) -> Self:
        if (self.branch is None) != (self.working_point is None):
            raise ValueError(
                f"give both branch and working_point, or neither (got {self.branch} and {self.working_point})"
            )
        return self


def is_truth_tag(settings: BTagSettings | None) -> bool:
    """Return whether there is a b-tag that reads generator-level B hadrons."""
    return settings is not None and settings.branch is None


def cluster_with_ghosts(events: ak.Array, jet_settings: JetSettings, tag_settings: BTagSettings | None) -> ak.Array:
    """Return each event's jets, hardest first. For a truth tag, their constituents include the B hadrons as ghosts."""
    if tag_settings is not None and is_truth_tag(tag_settings):
        hadrons = select_b_hadrons(events.truth, tag_settings.min_hadron_pt)
    else:
        hadrons = events.truth[:, :0]
    particles = add_ghosts(events.particles, hadrons)
    if "one_jet" in events.fields:
        return build_single_jets(particles, jet_settings.min_pt)
    return cluster_anti_kt(particles, jet_settings.radius, jet_settings.min_pt)


def add_subjets(jets: ak.Array, settings: BTagSettings | None) -> ak.Array:
    """Return each event's jets with the field `subjets`, hardest first, each with the flag `is_b_tagged`.

    For a truth tag, a subjet is tagged if it contains a ghost, and a jet with fewer than two ghosts gets no subjets.
    Otherwise all subjets count as tagged.
    """
    is_always_tagged = not is_truth_tag(settings)
    settings = settings or BTagSettings()
    constituents = ak.flatten(jets.constituents)
    can_be_tagged = ak.to_numpy(ak.sum(constituents.ghost, axis=1) >= 2) | is_always_tagged
    subjet_lists = cluster_anti_kt(
        take_lists(constituents, can_be_tagged), settings.subjet_radius, settings.min_subjet_pt
    )
    subjets = ak.flatten(subjet_lists)
    subjets["is_b_tagged"] = ak.any(subjets.constituents.ghost, axis=-1) | is_always_tagged
    subjet_counts = np.zeros(len(can_be_tagged), int)
    subjet_counts[can_be_tagged] = ak.num(subjet_lists)
    subjets_by_jet = ak.unflatten(ak.without_field(subjets, "constituents"), subjet_counts)
    return ak.with_field(jets, ak.unflatten(subjets_by_jet, ak.num(jets)), "subjets")


def is_double_b(jets: ak.Array) -> ak.Array:
    """Return a mask of the jets that have at least two b-tagged subjets."""
    return ak.sum(jets.subjets.is_b_tagged, axis=-1) >= 2
