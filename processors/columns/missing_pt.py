"""Applying the missing pT's resolution to a chunk of generator-level events, whichever version wrote their file."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

import awkward as ak

from higgsjet.analysis.features.missing_pt import NOISE_FIELD, compute_met, compute_missing_pt_noise
from higgsjet.processors.io.metadata import InputFile

if TYPE_CHECKING:
    from higgsjet.processors.skim import EventBatch

DETECTOR_BRANCH = "FatJet_bTags"
"""Of the files that higgsjet writes, only those that have passed through a `detector` have this branch."""
PARTICLE_BRANCHES = ("PFCands_pt", "PFCands_phi")


def list_missing_pt_branches(file: InputFile) -> list[str]:
    """Return the branches of `file` that `smear_missing_pt` needs."""
    if not file.generated:
        return []
    return [DETECTOR_BRANCH] if DETECTOR_BRANCH in file.branches else list(PARTICLE_BRANCHES)


def smear_missing_pt(chunk: "EventBatch") -> "EventBatch":
    """Return a generator-level chunk with `NOISE_FIELD` and a smeared `MET`, and any other chunk unchanged.

    `MET` is computed from the particles, so a file that stores the exact value and one that stores the smeared value
    give the same result.
    """
    fields = set(chunk.branches.fields)
    if not chunk.generated or DETECTOR_BRANCH in fields or not fields.issuperset(PARTICLE_BRANCHES):
        return chunk
    particles = ak.zip({"pt": chunk.branches.PFCands_pt, "phi": chunk.branches.PFCands_phi})
    noise = compute_missing_pt_noise(particles)
    get_met = cache(partial(compute_met, particles, noise))
    branches = ak.with_field(chunk.branches, noise, NOISE_FIELD)
    for name in sorted(fields & {"MET_pt", "MET_phi"}):
        branches[name] = get_met()[name]
    return chunk._replace(branches=branches, events=cache(partial(_replace_met, chunk.events, get_met)))


def _replace_met(get_events: Callable[[], ak.Array], get_met: Callable[[], dict]) -> ak.Array:
    """Return the NanoEvents that users' functions get, with new values in `MET` if the file has that collection."""
    events = get_events()
    if "MET" in events.fields:
        for name, values in get_met().items():
            events = ak.with_field(events, values, tuple(name.split("_")))
    return events


def attach_missing_pt_noise(events: ak.Array, branches: ak.Array) -> ak.Array:
    """Return a selection's input `events` with the `NOISE_FIELD` of `branches`, if those have it."""
    if NOISE_FIELD not in branches.fields:
        return events
    return ak.with_field(events, branches[NOISE_FIELD], NOISE_FIELD)
