"""The columns of CMS's search for boosted H → bb̄ in gluon fusion and VBF (arXiv:2407.08012), for the `cms` preset.

Each function takes NanoEvents and each event's candidate. To change one, name a copy of this file under `python`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import awkward as ak
import numpy as np

from higgsjet.analysis import kinematics

B_TAG = "btagDeepFlavB"
B_WORKING_POINT = 0.3040  # DeepJet's medium working point in 2017
TAU_ID_FIELDS = ("idDeepTau2017v2p1VSjet", "idDeepTau2018v2p5VSjet")
TIGHT_JET_ID = 2
SMALL_JET_COUNT = 4
CANDIDATE_RADIUS = 0.8
MIN_VBF_DELTA_ETA = 3.5
MIN_VBF_MASS_GEV = 1000.0

T = TypeVar("T")


def _cache_per_chunk(function: Callable[..., T]) -> Callable[..., T]:
    """Return `function` with its result stored in the cache of the events, since several columns need the same jets."""

    def call_cached(events: ak.Array, *arguments: ak.Array) -> T:
        cache = events.attrs.get("@cache", {})
        key = (function.__name__, *map(id, events.layout.contents))
        if key not in cache:
            # Storing the layout keeps its contents alive, so that the ids in `key` are not reused.
            cache[key] = events.layout, function(events, *arguments)
        _, result = cache[key]
        return result

    return call_cached


class _SmallJets(NamedTuple):
    """Arrays with a row for each event and a column for each jet, with NaN where the event has no such jet.

    The small jets are selected again for every shift of their energy, which NumPy does five times as fast as awkward.
    """

    pt: np.ndarray
    eta: np.ndarray
    phi: np.ndarray
    mass: np.ndarray
    b_score: np.ndarray


class _CandidateSeparation(NamedTuple):
    """The position of each of the `_SmallJets` relative to the event's candidate."""

    delta_phi: np.ndarray
    """The absolute difference in φ."""
    is_outside: np.ndarray
    """Whether ΔR is above `CANDIDATE_RADIUS`."""


class _TaggingJetPair(NamedTuple):
    """The two leading small jets outside the candidate. The values are NaN for an event with fewer."""

    mass: np.ndarray
    delta_eta: np.ndarray


def _take_or_nan(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the flattened `values` at `indices`, with NaN for an index of -1."""
    return np.append(values, np.nan).take(indices)


@_cache_per_chunk
def _select_small_jets(events: ak.Array) -> _SmallJets:
    """Return the `SMALL_JET_COUNT` leading jets that pass the kinematic cuts and the jet ID."""
    jets = events.Jet
    flat = _SmallJets(*(kinematics.get_flat_field(jets, name) for name in ("pt", "eta", "phi", "mass", B_TAG)))
    is_selected = (flat.pt > 30) & (abs(flat.eta) < 5)
    if "jetId" in jets.fields:  # NanoAOD v15 has none
        is_selected &= kinematics.get_flat_field(jets, "jetId") >= TIGHT_JET_ID
    selected_pt = np.where(is_selected, flat.pt, np.nan)
    indices = kinematics.find_leading_indices(selected_pt, kinematics.get_offsets(jets), SMALL_JET_COUNT)
    return _SmallJets(*(_take_or_nan(values, indices) for values in flat))


@_cache_per_chunk
def _compute_separation(events: ak.Array, jet: ak.Array) -> _CandidateSeparation:
    small_jets = _select_small_jets(events)
    candidate_eta = kinematics.get_flat_field(jet, "eta")[:, None]
    candidate_phi = kinematics.get_flat_field(jet, "phi")[:, None]
    delta_phi = abs(kinematics.wrap_angle(small_jets.phi - candidate_phi))
    is_outside = (small_jets.eta - candidate_eta) ** 2 + delta_phi**2 > CANDIDATE_RADIUS**2
    return _CandidateSeparation(delta_phi, is_outside)


@_cache_per_chunk
def _is_b_tagged(events: ak.Array) -> np.ndarray:
    small_jets = _select_small_jets(events)
    return (small_jets.b_score > B_WORKING_POINT) & (abs(small_jets.eta) < 2.5)


def _compute_delta_phi(first: ak.Array, second: ak.Array) -> ak.Array:
    return abs(kinematics.wrap_angle(first.phi - second.phi))


def _compute_delta_r(first: ak.Array, second: ak.Array) -> ak.Array:
    return np.hypot(first.eta - second.eta, _compute_delta_phi(first, second))


@_cache_per_chunk
def _select_muons(events: ak.Array) -> ak.Array:
    muons = events.Muon
    return muons[(muons.pt > 10) & (abs(muons.eta) < 2.4) & muons.looseId & (muons.pfRelIso04_all < 0.25)]


def _select_electrons(events: ak.Array) -> ak.Array:
    electrons = events.Electron
    return electrons[(electrons.pt > 10) & (abs(electrons.eta) < 2.5) & (electrons.cutBased >= 2)]


@_cache_per_chunk
def _measure_tagging_jets(events: ak.Array, jet: ak.Array) -> _TaggingJetPair:
    small_jets = _select_small_jets(events)
    outside_pt = np.where(_compute_separation(events, jet).is_outside, small_jets.pt, np.nan).ravel()
    offsets = np.arange(0, outside_pt.size + 1, SMALL_JET_COUNT)
    indices = kinematics.find_leading_indices(outside_pt, offsets, 2).T
    pt, eta, phi, mass = (_take_or_nan(values, indices) for values in small_jets[:4])
    leading, subleading = map(kinematics.convert_to_cartesian, pt, eta, phi, mass)
    return _TaggingJetPair(kinematics.compute_mass(leading + subleading), abs(eta[0] - eta[1]))


def met(events: ak.Array, jet: ak.Array) -> ak.Array:
    """Return the particle-flow missing pT, which NanoAOD v15 has renamed to PFMET."""
    return events["MET" if "MET" in events.fields else "PFMET"].pt


def n_muons(events: ak.Array, jet: ak.Array) -> ak.Array:
    """Return the number of loose, isolated muons."""
    return ak.num(_select_muons(events))


def n_electrons(events: ak.Array, jet: ak.Array) -> ak.Array:
    """Return the number of loose electrons."""
    return ak.num(_select_electrons(events))


def n_taus(events: ak.Array, jet: ak.Array) -> ak.Array:
    """Return the number of hadronic taus that overlap no loose muon or electron."""
    taus = events.Tau
    id_field = next((name for name in TAU_ID_FIELDS if name in taus.fields), TAU_ID_FIELDS[0])
    taus = taus[(taus.pt > 20) & (abs(taus.eta) < 2.3) & (taus[id_field] >= 2)]
    for leptons in _select_muons(events), _select_electrons(events):
        paired_taus, paired_leptons = ak.unzip(ak.cartesian([taus, leptons], nested=True))
        taus = taus[ak.all(_compute_delta_r(paired_taus, paired_leptons) > 0.4, axis=2)]
    return ak.num(taus)


def n_b_opposite(events: ak.Array, jet: ak.Array) -> np.ndarray:
    """Return the number of b-tagged small jets in the hemisphere opposite the candidate, which top pairs have."""
    return np.sum(_is_b_tagged(events) & (_compute_separation(events, jet).delta_phi > np.pi / 2), axis=1)


def n_b_outside(events: ak.Array, jet: ak.Array) -> np.ndarray:
    """Return the number of b-tagged small jets outside the candidate."""
    return np.sum(_is_b_tagged(events) & _compute_separation(events, jet).is_outside, axis=1)


def mjj(events: ak.Array, jet: ak.Array) -> np.ndarray:
    """Return the invariant mass of the two tagging jets."""
    return _measure_tagging_jets(events, jet).mass


def delta_eta_jj(events: ak.Array, jet: ak.Array) -> np.ndarray:
    """Return the |Δη| between the two tagging jets."""
    return _measure_tagging_jets(events, jet).delta_eta


def is_vbf(events: ak.Array, jet: ak.Array) -> np.ndarray:
    """Return whether there are two tagging jets with a large |Δη| and a high invariant mass."""
    return (delta_eta_jj(events, jet) > MIN_VBF_DELTA_ETA) & (mjj(events, jet) > MIN_VBF_MASS_GEV)


def muon_pt(events: ak.Array, jet: ak.Array) -> ak.Array:
    """Return the pT of the first loose muon."""
    return ak.firsts(_select_muons(events)).pt


def has_top_muon(events: ak.Array, jet: ak.Array) -> ak.Array:
    """Return whether the first loose muon could fire the trigger, and recoils against the candidate."""
    muon = ak.firsts(_select_muons(events))
    passes = (muon.pt > 55) & (abs(muon.eta) < 2.1) & (_compute_delta_phi(muon, jet) > 2 * np.pi / 3)
    return ak.fill_none(passes, False)
