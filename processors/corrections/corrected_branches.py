"""The branches of a block of events after the corrections, with a row for each variation that changes them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from weakref import proxy

import numpy as np

from higgsjet.analysis.corrections.generated_mass import compute_generated_mass
from higgsjet.analysis.corrections.order import get_indexed_collection, remap_jet_indices
from higgsjet.analysis.kinematics import compute_mass, convert_to_cartesian
from higgsjet.errors import UserError
from higgsjet.processors.branch_table import Branch, EventIndexer
from higgsjet.processors.corrections.calibration import SIGNS, JetCalibration, Variation, evaluate_setting
from higgsjet.processors.corrections.missing_pt import MissingPtCorrection
from higgsjet.processors.corrections.object_corrections import (
    ENERGY_FIELDS,
    GENERATED_JETS,
    LARGE_JET_BASES,
    LARGE_JETS,
    MASS_OFFSET_FIELD,
    MISSING_PT_PREFIXES,
    SMALL_JETS,
    SOFT_JETS,
    SUBJET_INDEX_BRANCHES,
    SUBJETS,
    ObjectCorrections,
    get_collection,
    resolve_jet_input,
)
from higgsjet.processors.corrections.settings import JER, JMR, JMS
from higgsjet.processors.corrections.stored_branches import StoredBranches
from higgsjet.processors.expressions import kernels
from higgsjet.processors.expressions.evaluator import Members, get_row, merge_equal_rows
from higgsjet.processors.expressions.program import get_branch_name

StoredEvaluator = Callable[[str, str | None, Mapping[str, Branch]], np.ndarray]
"""Evaluates an expression without corrections, in the scope of a collection or the event, with replaced branches."""


class CorrectedBranches(StoredBranches):
    """A `BranchSource` whose tables have a row for each of `variations`, of which the first is the nominal one."""

    def __init__(
        self,
        inputs: Mapping[str, Branch],
        columns: Mapping[str, np.ndarray],
        event_count: int,
        corrections: ObjectCorrections,
        variations: Sequence[Variation],
        evaluate_stored: StoredEvaluator,
    ) -> None:
        """`columns` has each event's `identity` and `run`."""
        super().__init__(inputs, event_count)
        self.columns = columns
        self.corrections = corrections
        self.variations = variations
        self.evaluate_stored = evaluate_stored
        self._calibrations: dict[str, JetCalibration] = {}
        self._energy_factors: dict[str, np.ndarray] = {}
        self._factor_copies: dict[str, Callable[[], np.ndarray]] = {}
        self._tables: dict[str, np.ndarray] = {}
        self._sorted_members: dict[str, Members] = {}
        self._missing_pt = MissingPtCorrection(self)

    def copy_energy_factors(self, other: "CorrectedBranches", indexer: EventIndexer) -> None:
        """Take the factors that `other` has looked up, where this source's events are those that `indexer` selects."""
        for base, factors in other._energy_factors.items():
            self._factor_copies[base] = partial(indexer.take_objects, factors, other.get_offsets(base))

    def get_branch(self, name: str) -> np.ndarray:
        if name not in self.corrections.changed_branches or name not in self.inputs:
            return super().get_branch(name)
        if name not in self._tables:
            prefix, _, field = name.partition("_")
            is_missing_pt = prefix in MISSING_PT_PREFIXES and field in ("pt", "phi")
            self._tables[name] = (
                self._missing_pt.compute_field(prefix, field) if is_missing_pt else self.replace_rows(name)
            )
        return self._tables[name]

    def get_field(self, base: str, field: str) -> np.ndarray:
        name = get_branch_name(base, field)
        if name not in self._tables:
            self._tables[name] = self._compute_field(base, field)
        return self._tables[name]

    def get_members(self, base: str, is_sorted: bool = True) -> Members:
        """Return the objects of `base`. The k-th hardest corrected jet is where the k-th hardest stored one was.

        That sorts the jets of a NanoAOD file. A correction that is the same for all jets never changes their order.
        """
        members = super().get_members(base)
        if not (is_sorted and self.corrections.is_reordered(base)):
            return members
        if base not in self._sorted_members:
            offsets = self.get_offsets(base)
            stored_order = kernels.sort_members(*members, super().get_field(base, "pt"), offsets)
            positions = merge_equal_rows(
                kernels.sort_members(stored_order, members.counts, self.get_field(base, "pt"), offsets)
            )
            if not np.array_equal(stored_order, members.positions):
                slots = offsets[self.get_event_indices(base)] + stored_order[0]
                positions = positions.take(np.argsort(slots), axis=1)
            self._sorted_members[base] = Members(positions, members.counts)
        return self._sorted_members[base]

    def compute_order(self, base: str, row: int) -> np.ndarray:
        """Return the permutation of all jets of `base` that sorts them under the variation `row`."""
        positions = self.get_members(base).positions
        return self.get_offsets(base)[self.get_event_indices(base)] + get_row(positions, row)

    def replace_rows(self, name: str, nominal: np.ndarray | None = None) -> np.ndarray:
        """Return the stored branch `name`, or `nominal`, with the rows that a systematic takes from other branches."""
        table = self.inputs[name].values.astype(float)[None] if nominal is None else nominal
        for row, variation in enumerate(self.variations):
            expressions = self.corrections.replacements.get(variation.name, {}).get(name)
            if expressions:
                if len(table) == 1:
                    table = np.repeat(table, len(self.variations), axis=0)
                table[row] = self.evaluate_stored(expressions[variation.direction - 1], get_collection(name), {})
        return table

    def _compute_field(self, base: str, field: str) -> np.ndarray:
        corrections = self.corrections
        name = get_branch_name(base, field)
        if field == MASS_OFFSET_FIELD and base in LARGE_JET_BASES:
            return self.correct_masses(base, self._get_uncalibrated_field(base, "msoftdrop"), "msd", only_offset=True)
        if name not in self.inputs or not corrections.changes_branch(name):
            return super().get_field(base, field)
        target = get_indexed_collection(name)
        if target:
            return self._remap_indices(base, name, target)
        table = self._get_uncalibrated_field(base, field)
        if corrections.moves_jets and base in (*LARGE_JET_BASES, SMALL_JETS) and field in ENERGY_FIELDS:
            factors = self.get_energy_factors(base)
            table = 1 - (1 - table) / factors if field == "rawFactor" else table * factors
        if name in corrections.mass_branches:
            table = self.correct_masses(base, table, "mass" if field == "mass" else "msd")
        return table

    def _get_uncalibrated_field(self, base: str, field: str) -> np.ndarray:
        table = super().get_field(base, field)
        if self.corrections.settings.subjets and (base, field) == (LARGE_JETS, "msoftdrop"):
            table = self._compute_subjet_mass(table[0])[None]
        return self.replace_rows(get_branch_name(base, field), table)

    def _remap_indices(self, base: str, name: str, target: str) -> np.ndarray:
        remap = partial(remap_jet_indices, self.inputs[name].values, self.get_event_indices(base))
        row_count = len(self.get_members(target).positions)
        rows = [remap(self.compute_order(target, row), self.get_offsets(target)) for row in range(row_count)]
        return np.array(rows, float)

    def get_calibration(self, base: str) -> JetCalibration:
        if base not in self._calibrations:
            get_input = partial(CorrectedBranches._get_jet_input, proxy(self), base)  # which leaves no reference cycle
            settings = self.corrections.get_settings(base)
            self._calibrations[base] = JetCalibration(settings, get_input, self.corrections.is_data)
        return self._calibrations[base]

    def _get_jet_input(self, base: str, pt: np.ndarray | None, name: str) -> np.ndarray:
        """Return the uncorrected value `name` of each jet of `base`, with `pt` in place of the stored pT."""
        if name in ("identity", "run"):
            return self.columns[name][self.get_event_indices(base)]
        if name == "gen_pt":
            return self._find_generated_pt(base)
        if name in ("gen_msd", "gen_mass"):
            eta, phi = (self._get_jet_input(base, None, angle) for angle in ("eta", "phi"))
            return compute_generated_mass(
                name.removeprefix("gen_"),
                lambda branch: self.inputs[branch].to_awkward(),
                self.inputs.keys(),
                eta,
                phi,
                self.get_event_indices(base),
            )
        if base == SOFT_JETS:
            name = name.replace(f"{SMALL_JETS}_", f"{SOFT_JETS}_").removeprefix(f"{SOFT_JETS}_")
            if name == "rawFactor":
                return np.zeros(self.get_offsets(base)[-1])
            name = "rawPt" if name == "pt" else name
        if f"{base}_{name}" in self.inputs:
            return super().get_field(base, name)[0]
        replaced_branches = {} if pt is None else {f"{base}_pt": Branch(pt, self.get_offsets(base))}
        return self.evaluate_stored(resolve_jet_input(name), base, replaced_branches)

    def _follow_indices(self, base: str, index_branch: str, target: str) -> np.ndarray:
        """Return the index among all objects of `target` that `index_branch` points to, or −1 if there is none."""
        indices = self.inputs[index_branch].values
        event_indices = self.get_event_indices(base)
        offsets = self.get_offsets(target)
        flat_indices = offsets.take(event_indices) + indices
        return np.where((indices >= 0) & (flat_indices < offsets[1:].take(event_indices)), flat_indices, -1)

    def _find_generated_pt(self, base: str) -> np.ndarray:
        index_branch, pt_branch = GENERATED_JETS.get(base, ("", ""))
        if index_branch not in self.inputs or pt_branch not in self.inputs:
            return np.full(self.get_offsets(base)[-1], np.nan)
        target = pt_branch.removesuffix("_pt")
        return np.append(super().get_field(target, "pt"), np.nan).take(self._follow_indices(base, index_branch, target))

    def _compute_subjet_mass(self, stored_mass: np.ndarray) -> np.ndarray:
        """Return the mass of each large jet's corrected subjets, or `stored_mass` if it has none."""
        settings = self.corrections.settings.subjets
        assert settings is not None
        calibration = self.get_calibration(SUBJETS)
        factors = calibration.scale if calibration.energy_correction else 1 - calibration.get_stored("rawFactor")
        pt, eta, phi, mass = map(calibration.get_stored, ("pt", "eta", "phi", "mass"))
        # The index −1 reads an appended subjet without momentum.
        momenta = convert_to_cartesian(*(np.append(values, 0) for values in (factors * pt, eta, phi, factors * mass)))
        first, second = (self._follow_indices(LARGE_JETS, branch, SUBJETS) for branch in SUBJET_INDEX_BRANCHES)
        has_subjets = (first >= 0) | (second >= 0)
        mass = np.where(has_subjets, compute_mass(momenta.take(first, axis=1) + momenta.take(second, axis=1)), np.nan)
        replaced_branches = {f"{LARGE_JETS}_msoftdrop": Branch(mass, self.get_offsets(LARGE_JETS))}
        return np.where(
            has_subjets, mass * self.evaluate_stored(settings.mass_factor, LARGE_JETS, replaced_branches), stored_mass
        )

    def get_energy_factors(self, base: str) -> np.ndarray:
        """Return the factors on the stored pT of the jets of `base`."""
        if base not in self._energy_factors:
            copy_factors = self._factor_copies.pop(base, None)
            self._energy_factors[base] = copy_factors() if copy_factors else self._compute_energy_factors(base)
        return self._energy_factors[base]

    def _compute_energy_factors(self, base: str) -> np.ndarray:
        calibration = self.get_calibration(base)
        shifts = self.corrections.shifts
        nominal = calibration.get_smearing(0) * calibration.scale
        if not any(variation.name == JER or variation.name in shifts for variation in self.variations):
            return nominal[None]
        get_column = calibration.build_getter(nominal * calibration.stored_pt)
        sizes = {}
        factors = np.empty((len(self.variations), len(nominal)))
        for row, (name, direction) in zip(factors, self.variations, strict=True):
            if name in shifts:
                if name not in sizes:
                    sizes[name] = evaluate_setting(shifts[name].get_size(base in LARGE_JET_BASES), get_column)
                np.multiply(SIGNS[direction], sizes[name], out=row)
                row += 1
                row *= nominal
            else:
                row[:] = calibration.get_smearing(direction) * calibration.scale if name == JER else nominal
        return factors

    def check_reach(self, base: str, min_stored_pt: float, positions: np.ndarray) -> None:
        """Raise if a correction lifts a candidate by so much that one from below `min_stored_pt` may be missing.

        `positions` is the table of the candidates in `base`. Smearing is left out, since it has no largest value.
        """
        corrections = self.corrections
        stored_pt = super().get_field(base, "pt")[0]
        is_candidate = np.zeros(len(stored_pt), bool)
        is_candidate[(self.get_offsets(base)[:-1] + positions)[positions >= 0]] = True
        indices = np.flatnonzero(is_candidate & (stored_pt >= min_stored_pt))
        growth = self.replace_rows(f"{base}_pt").max(axis=0)[indices] / stored_pt[indices]
        if corrections.moves_jets and base in (*LARGE_JET_BASES, SMALL_JETS):
            factors = self.get_energy_factors(base)
            rows = [row for row, variation in enumerate(self.variations[: len(factors)]) if variation.name != JER]
            largest_factors = (factors if len(rows) == len(factors) else factors[rows]).max(axis=0)
            growth *= (largest_factors / self.get_calibration(base).get_smearing(0))[indices]
        if corrections.reach * growth.max(initial=0) > 1:
            raise UserError(
                f"a jet's pT grows by {growth.max():.2f}: set corrections.jets.reach below its inverse "
                f"(the candidate has {stored_pt[indices[growth.argmax()]]:.0f} GeV before the corrections)"
            )

    def correct_masses(self, base: str, masses: np.ndarray, kind: str, only_offset: bool = False) -> np.ndarray:
        """Return the table `masses` after the mass scale and resolution, which are calibrated apart from the energy.

        With `only_offset`, return the term that is not proportional to the measured mass.
        """
        calibration = self.get_calibration(base)
        is_varied = any(variation.name in (JMS, JMR) for variation in self.variations)
        variations = self.variations if is_varied or len(masses) > 1 else self.variations[:1]
        corrected = np.empty((len(variations), masses.shape[1]))
        nominal_terms = calibration.compute_mass_terms(self.variations[0], masses[0], kind)
        # The matching to a generator-level mass depends on the measured one.
        depends_on_mass = self.corrections.may_narrow_mass and len(masses) > 1
        for row, variation in enumerate(variations):
            mass = get_row(masses, row)
            is_nominal = variation.name not in (JMS, JMR) and not depends_on_mass
            factor, offset = nominal_terms if is_nominal else calibration.compute_mass_terms(variation, mass, kind)
            corrected[row] = offset if only_offset else factor * mass + offset
        return corrected
