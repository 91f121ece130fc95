"""Small jets of charged particles, and their parton-level b-tag."""

from __future__ import annotations

from pydantic import Field

from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import compute_delta_r, get_components
from higgsjet.analysis.particle_data import B_QUARK
from higgsjet.lazy_imports import ak
from higgsjet.settings import Settings


class TrackJetSettings(Settings):
    radius: float = Field(0.2, gt=0)
    """Anti-kt radius."""
    min_track_pt: float = Field(0.5, ge=0)
    """Lowest pT of a charged particle, in GeV."""
    min_pt: float = Field(5.0, gt=0)
    """Lowest pT of a track jet, in GeV."""
    reach: float = Field(0.8, gt=0)
    """Largest distance from the large jet's axis."""
    b_tag: bool = True
    """Whether the two prongs must be b-tagged. If not, they are the two hardest."""
    b_distance: float = Field(0.2, gt=0)
    """A track jet is b-tagged if a b quark is within this distance."""


def is_within_distance(objects: ak.Array, references: ak.Array, max_distance: float) -> ak.Array:
    """Return a mask of the `objects` that have one of their event's `references` within `max_distance`."""
    paired_objects, paired_references = ak.unzip(ak.cartesian([objects, references], nested=True))
    is_near = compute_delta_r(get_components(paired_objects), get_components(paired_references)) < max_distance
    is_near_by_object = ak.unflatten(is_near, ak.ravel(ak.num(paired_objects, axis=2)))
    return ak.unflatten(ak.any(is_near_by_object, axis=1), ak.num(objects))


def find_prongs(particles: ak.Array, jets: ak.Array, truth: ak.Array, settings: TrackJetSettings) -> ak.Array:
    """Return the track jets near each event's one large jet, hardest first, split as by `split_tagged_pair`."""
    tracks = particles[(particles.charge != 0) & (particles.pt > settings.min_track_pt)]
    track_jets = ak.without_field(cluster_anti_kt(tracks, settings.radius, settings.min_pt), "constituents")
    large_jets = ak.unflatten(jets, 1, axis=0) if len(jets) else track_jets  # an empty array can't be unflattened
    track_jets = track_jets[is_within_distance(track_jets, large_jets, settings.reach)]
    if settings.b_tag:
        is_tagged = is_within_distance(track_jets, truth[abs(truth.pdgId) == B_QUARK], settings.b_distance)
    else:
        is_tagged = track_jets.E > 0  # true for all
    return split_tagged_pair(track_jets, is_tagged)


def split_tagged_pair(jets: ak.Array, is_tagged: ak.Array) -> ak.Array:
    """Return a record for each list, with up to the first two tagged jets as `pair`, and the others as `rest`."""
    indices = ak.local_index(jets)
    pair_indices = ak.fill_none(ak.pad_none(indices[is_tagged], 2), -1)
    is_prong = (indices == pair_indices[:, 0]) | (indices == pair_indices[:, 1])
    return ak.zip({"pair": jets[is_prong], "rest": jets[~is_prong]}, depth_limit=1)
