"""The missing pT after the jet corrections, and the variation of its unclustered energy."""

from typing import TYPE_CHECKING
from weakref import proxy

import numpy as np

from higgsjet.analysis.corrections.energy import compute_type1_term
from higgsjet.processors.corrections.calibration import SIGNS
from higgsjet.processors.corrections.lookups import UP
from higgsjet.processors.corrections.object_corrections import SMALL_JETS, SOFT_JETS, list_unclustered_branches
from higgsjet.processors.expressions import kernels

if TYPE_CHECKING:
    from higgsjet.processors.corrections.corrected_branches import CorrectedBranches


def _to_components(pt: np.ndarray, phi: np.ndarray) -> np.ndarray:
    return np.array([pt * np.cos(phi), pt * np.sin(phi)])


class MissingPtCorrection:
    """Arrays of components have the shape (2, variations, events)."""

    def __init__(self, source: "CorrectedBranches") -> None:
        self.source = proxy(source)
        self._jet_changes: np.ndarray | None = None

    def compute_field(self, prefix: str, field: str) -> np.ndarray:
        """Return the table of the `field` pt or phi of the missing pT `prefix`."""
        source = self.source
        if f"{prefix}_pt" not in source.inputs or f"{prefix}_phi" not in source.inputs:
            return source.replace_rows(f"{prefix}_{field}")
        stored = {name: source.replace_rows(f"{prefix}_{name}") for name in ("pt", "phi")}
        changes = self._compute_unclustered_changes(prefix) - self._get_jet_changes()
        x, y = _to_components(*np.broadcast_arrays(*stored.values())) + changes
        values = np.sqrt(x * x + y * y) if field == "pt" else np.arctan2(y, x)
        # An unchanged value is kept exactly, since it may lie on the edge of a cut or a bin.
        np.copyto(values, stored[field], where=(changes[0] == 0) & (changes[1] == 0))
        return values

    def _compute_unclustered_changes(self, prefix: str) -> np.ndarray:
        source = self.source
        names = source.corrections.unclustered_names
        rows = [row for row, variation in enumerate(source.variations) if variation.name in names]
        branch_names = list_unclustered_branches(prefix, source.inputs.keys())
        if not rows or branch_names[0] not in source.inputs:  # generator-level events have no unclustered energy
            return np.zeros((2, 1, source.event_count))
        branches = np.array([source.inputs[name].values for name in branch_names], float)
        nominal = _to_components(*(source.inputs[f"{prefix}_{name}"].values.astype(float) for name in ("pt", "phi")))
        changes = np.zeros((2, len(source.variations), source.event_count))
        for row in rows:
            direction = source.variations[row].direction
            if len(branches) == 2:
                changes[:, row] = SIGNS[direction] * branches
            else:
                changes[:, row] = _to_components(*(branches[:2] if direction == UP else branches[2:])) - nominal
        return changes

    def _get_jet_changes(self) -> np.ndarray:
        """Return the change of the Type-1 correction, from the one in the stored missing pT."""
        source = self.source
        if self._jet_changes is None:
            self._jet_changes = np.zeros((2, 1, source.event_count))
            if source.corrections.moves_jets and all(f"Jet_{name}" in source.inputs for name in ("pt", "eta", "phi")):
                self._jet_changes = self._sum_type1_changes(SMALL_JETS)
                if f"{SOFT_JETS}_rawPt" in source.inputs and source.get_calibration(SOFT_JETS).energy_correction:
                    self._jet_changes = self._jet_changes + self._sum_type1_changes(SOFT_JETS)
        return self._jet_changes

    def _sum_type1_changes(self, base: str) -> np.ndarray:
        source = self.source
        jets = source.get_calibration(base)

        def sum_fields(*fields: str) -> np.ndarray | float:
            return sum(jets.get_stored(field) for field in fields if f"{base}_{field}" in source.inputs)

        def compute_term(pt: np.ndarray, unsmeared_pt: np.ndarray, pileup_corrected_pt: np.ndarray) -> np.ndarray:
            return compute_type1_term(
                pt,
                unsmeared_pt,
                pileup_corrected_pt,
                muon_fraction=sum_fields("muonSubtrFactor"),
                em_fraction=sum_fields("neEmEF", "chEmEF", "EmEF"),
                min_pt=source.corrections.settings.met_jet_pt,
            )

        # A jet's term is linear in its corrected pT: its value at the stored pT, plus a slope times the difference.
        stored_pt = jets.stored_pt
        unsmeared_pt = jets.scale * stored_pt
        zeros = np.zeros(len(stored_pt))
        directions = _to_components(zeros + 1, jets.get_stored("phi"))
        x_slopes, y_slopes = directions * compute_term(zeros + 1, unsmeared_pt, zeros)
        factors = source.get_energy_factors(base)
        offsets = source.get_offsets(base)
        changes = kernels.sum_momentum_changes(factors, stored_pt, x_slopes, y_slopes, offsets)
        if jets.energy_correction:
            constants = compute_term(stored_pt, unsmeared_pt, jets.pileup_corrected_pt)
            if base != SOFT_JETS:
                constants -= compute_term(stored_pt, stored_pt, jets.pileup_corrected_pt)
            for change, direction in zip(changes, directions, strict=True):
                change += np.bincount(source.get_event_indices(base), constants * direction, source.event_count)
        return changes
