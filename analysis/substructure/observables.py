"""Any subset of the substructure observables, by name, with each intermediate result computed once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from higgsjet.analysis import kinematics
from higgsjet.analysis.jets.btag import BTagSettings
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.substructure.correlators import compute_c2_and_d2, compute_n2
from higgsjet.analysis.substructure.declustering import (
    Declusterings,
    SoftDropSettings,
    apply_soft_drop,
    count_dropped_splittings,
    decluster_jets,
)
from higgsjet.analysis.substructure.prongs import compute_color_rings, take_prongs
from higgsjet.analysis.substructure.subjettiness import compute_beta3, compute_n_subjettiness
from higgsjet.errors import UserError
from higgsjet.lazy_imports import ak
from higgsjet.settings import describe_unknown_name

MAX_CONSTITUENTS = 2000  # the cost of N2 is cubic in the number of constituents
TAU_PATTERN = re.compile(r"tau[1-9]{1,2}")
"""τN, or the ratio of two."""
BETA3_PARAMETERS = ((1, 0.5), (2, 1.0), (2, 2.0))
DEFAULT_SUBJETS = BTagSettings()
KINEMATICS = {
    "pt": kinematics.compute_pt,
    "eta": kinematics.compute_eta,
    "phi": kinematics.compute_phi,
    "mass": kinematics.compute_mass,
}
LUND_OBSERVABLES = ("lund_delta", "lund_kt", "lund_z")
GROOMED_SPLITTING_FIELDS = {"zg": "z", "rg": "delta"}
"""The observables of the splitting that passes soft drop, and their fields in `Declusterings.splittings`."""
OBSERVABLES = (
    *KINEMATICS,
    "n_constituents",
    "msd",
    "rho",
    *GROOMED_SPLITTING_FIELDS,
    "n2",
    "c2",
    "d2",
    "beta3",
    "color_ring",
    *LUND_OBSERVABLES,
)


def compute_rho(msd: np.ndarray, pt: np.ndarray) -> np.ndarray:
    """Return ρ = ln(m_SD² / pT²), or NaN where `msd` is not positive."""
    return 2 * np.log(np.where(msd > 0, msd, np.nan) / pt)


def _sum_constituents(constituents: ak.Array) -> np.ndarray:
    return kinematics.sum_momenta(kinematics.get_components(constituents), kinematics.get_offsets(constituents))


def check_constituent_counts(counts: np.ndarray) -> None:
    """Raise `UserError` if a jet has more than `MAX_CONSTITUENTS`."""
    if counts.max(initial=0) > MAX_CONSTITUENTS:
        raise UserError(f"a jet has {counts.max()} constituents, and the limit is {MAX_CONSTITUENTS}")


class JetObservables:
    """The observables `names` of a flat list of jets, none of which is empty. An undefined one is NaN."""

    def __init__(
        self,
        constituents: ak.Array,
        names: Sequence[str],
        radius: float,
        grooming: SoftDropSettings,
        angular_exponent: float = 1.0,
        subjets: BTagSettings = DEFAULT_SUBJETS,
    ) -> None:
        """Raise `UserError` for an unknown name, or for a jet with more than `MAX_CONSTITUENTS` constituents.

        `angular_exponent` is the β of N2, C2, D2 and τN. `subjets` defines those of the colour ring.
        """
        for name in names:
            if name not in OBSERVABLES and not TAU_PATTERN.fullmatch(name):
                raise UserError(describe_unknown_name("observable", name, (*OBSERVABLES, "tau1", "tau21", "tau32")))
        self.constituents = constituents
        self.names = names
        self.radius = radius
        self.grooming = grooming
        self.counts = np.diff(kinematics.get_offsets(constituents))
        self.angular_exponent = angular_exponent
        self.subjets = subjets
        check_constituent_counts(self.counts)

    @cached_property
    def declusterings(self) -> Declusterings:
        return decluster_jets(self.constituents)

    @cached_property
    def _jet_p4(self) -> np.ndarray:
        return _sum_constituents(self.constituents)

    @cached_property
    def _groomed_constituents(self) -> ak.Array:
        return apply_soft_drop(self.constituents, self.declusterings, self.grooming, self.radius)

    @cached_property
    def _groomed_mass(self) -> np.ndarray:
        return kinematics.compute_mass(_sum_constituents(self._groomed_constituents))

    @cached_property
    def _double_ratios(self) -> dict[str, np.ndarray]:
        return dict(
            zip(("c2", "d2"), compute_c2_and_d2(self._groomed_constituents, self.angular_exponent), strict=True)
        )

    @cached_property
    def _taus(self) -> dict[tuple[int, float], np.ndarray]:
        """By (N, β), all that `names` need, from one clustering."""
        parameters = [entry for name in self.names if TAU_PATTERN.fullmatch(name) for entry in self._parse_tau(name)]
        parameters = list(dict.fromkeys((*parameters, *(BETA3_PARAMETERS if "beta3" in self.names else ()))))
        return dict(zip(parameters, compute_n_subjettiness(self.constituents, self.radius, parameters), strict=True))

    def _parse_tau(self, name: str) -> list[tuple[int, float]]:
        """Return the (N, β) of `tauN`, or those of the numerator and the denominator of `tauNM`."""
        return [(int(digit), self.angular_exponent) for digit in name.removeprefix("tau")]

    def _read_groomed_splitting(self, field: str) -> np.ndarray:
        """Return `field` of the splitting that passes soft drop, or NaN if none does."""
        splittings = self.declusterings.splittings
        offsets = kinematics.get_offsets(splittings)
        indices = offsets[:-1] + count_dropped_splittings(splittings, self.grooming, self.radius)
        values = np.append(kinematics.get_flat_field(splittings, field), np.nan)
        return values[np.where(indices < offsets[1:], indices, -1)]

    def _compute_observable(self, name: str) -> np.ndarray | ak.Array:
        if name in KINEMATICS:
            return KINEMATICS[name](self._jet_p4)
        if name in LUND_OBSERVABLES:
            return self.declusterings.splittings[name.removeprefix("lund_")]
        if name in GROOMED_SPLITTING_FIELDS:
            return self._read_groomed_splitting(GROOMED_SPLITTING_FIELDS[name])
        if name == "color_ring":
            subjets = cluster_anti_kt(self.constituents, self.subjets.subjet_radius, self.subjets.min_subjet_pt)
            return compute_color_rings(*take_prongs(subjets, self._jet_p4), subjets[:, 2:])
        if name in ("c2", "d2"):
            return self._double_ratios[name]
        if name == "n_constituents":
            return self.counts
        if name == "msd":
            return self._groomed_mass
        if name == "rho":
            return compute_rho(self._groomed_mass, kinematics.compute_pt(self._jet_p4))
        if name == "n2":
            return compute_n2(self._groomed_constituents, self.angular_exponent)
        if name == "beta3":
            return compute_beta3(*(self._taus[parameters] for parameters in BETA3_PARAMETERS))
        tau, *denominators = (self._taus[parameters] for parameters in self._parse_tau(name))
        return tau / np.where(denominators[0] > 0, denominators[0], np.nan) if denominators else tau

    def compute_columns(self) -> dict[str, np.ndarray | ak.Array]:
        return {name: self._compute_observable(name) for name in self.names}
