"""The additional weights of another generator's events: scale and PDF variations, and EFT points."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np

from higgsjet.errors import UserError
from higgsjet.settings import describe_unknown_name

SCALE_POINTS = tuple(product((0.5, 1.0, 2.0), (0.5, 1.0, 2.0)))
"""The factors on μR and μF, in the order of NanoAOD's `LHEScaleWeight`."""
CENTRAL_SCALE_POINT = (1.0, 1.0)
NOMINAL_COLUMN = 0
PDF_SET_SPACING = 50
"""LHAPDF numbers a set's central member with a multiple of this."""
OTHER_VARIATION_PATTERN = re.compile("alpsfact|dyn_scale|me_only", re.IGNORECASE)
"""A weight whose description matches this varies something besides the scale factors or the PDF."""

EFT_BRANCHES = ("EFTWeight_tg", "EFTWeight_gg", "Generator_binvar")
STANDARD_MODEL_POINT = (1, 0)
EFT_TOLERANCE = 1e-3
"""The allowed residual, relative to an event's largest weight. Some generators print only five digits."""
MAX_SUGGESTION_CANDIDATES = 2000
MAX_MESSAGE_LENGTH = 200

EftPoints = Mapping[str, tuple[float, float]]
"""The (κt, κg) at which each weight was computed, by the weight's name."""


@dataclass(frozen=True)
class WeightVariations:
    """The weights that a file has besides its nominal one.

    In a table of weights, each row is an event, column 0 is the nominal weight, and `names[i]` is column i + 1.
    """

    names: tuple[str, ...] = ()
    scales: tuple[int, ...] = ()
    """The columns of `SCALE_POINTS`, if the file has them all."""
    pdfs: tuple[int, ...] = ()
    """The columns of the first PDF set's members, the central one first."""

    @property
    def branch_names(self) -> list[str]:
        """The unique branch name of each weight. In a number, a point becomes p and a minus sign m."""
        occurrences = Counter[str]()
        branch_names = []
        for name in self.names:
            spelled_name = re.sub(r"-(?=\d)", "m", name).replace(".", "p")
            identifier = re.sub(r"[^A-Za-z0-9]+", "_", spelled_name).strip("_")
            occurrences[identifier] += 1
            suffix = f"__{occurrences[identifier]}" if occurrences[identifier] > 1 else ""
            branch_names.append(f"LHEWeight_{identifier}{suffix}")
        return branch_names

    def build_branches(self, weights: np.ndarray) -> dict[str, np.ndarray | ak.Array]:
        """Return `genWeight`, and the other weights as ratios to it, as in NanoAOD. They are 1 where it is 0."""
        nominal = weights[:, :1]
        ratios = np.divide(weights, nominal, out=np.ones_like(weights), where=nominal != 0).astype(np.float32)
        branches = {"genWeight": weights[:, NOMINAL_COLUMN].astype(np.float32)}
        branches.update(zip(self.branch_names, np.ascontiguousarray(ratios[:, 1:].T), strict=True))
        for name, columns in (("LHEScaleWeight", self.scales), ("LHEPdfWeight", self.pdfs)):
            if columns:
                branches[name] = ak.from_regular(ratios.take(columns, axis=1))
        return branches


class _ScaleWeight(NamedTuple):
    """A weight whose description states a factor on μR or μF."""

    column: int
    scale_point: tuple[float, float]
    pdf_id: float | None


def _parse_number_after(key_pattern: str, description: str) -> float | None:
    """Return the number after a key, as in `muR=0.5E+00`, `MUR="0.5"`, `MUR0.5_MUF1` or `renscfact=0.5d0`."""
    pattern = rf"""(?<![a-z])(?:{key_pattern})[\s=:"'_]*(\d*\.?\d+\.?(?:[ed][-+]?\d+)?)"""
    match = re.search(pattern, description.lower())
    return float(match[1].replace("d", "e")) if match else None


def _find_scale_columns(scale_weights: list[_ScaleWeight]) -> tuple[int, ...]:
    """Return the column for each of `SCALE_POINTS`, or none at all if one is missing.

    It is that of the first weight at the point, among those with the PDF that the scales were varied with.
    """
    pdf_id = next((weight.pdf_id for weight in scale_weights if weight.scale_point != CENTRAL_SCALE_POINT), None)
    columns_by_point: dict[tuple[float, float], int] = {}
    for weight in scale_weights:
        if weight.pdf_id == pdf_id:
            columns_by_point.setdefault(weight.scale_point, weight.column)
    columns_by_point.setdefault(CENTRAL_SCALE_POINT, NOMINAL_COLUMN)
    if not all(point in columns_by_point for point in SCALE_POINTS):
        return ()
    return tuple(columns_by_point[point] for point in SCALE_POINTS)


def _find_pdf_columns(columns_by_pdf_id: dict[int, int]) -> tuple[int, ...]:
    """Return the columns of the first run of consecutive LHAPDF numbers, starting with the set's central member."""
    pdf_id = next((pdf_id for pdf_id in columns_by_pdf_id if pdf_id + 1 in columns_by_pdf_id), None)
    if not pdf_id:
        return ()
    columns = []
    if pdf_id % PDF_SET_SPACING == 1:  # the central member is the nominal weight, so the file does not repeat it
        columns.append(NOMINAL_COLUMN)
    while pdf_id in columns_by_pdf_id:
        columns.append(columns_by_pdf_id[pdf_id])
        pdf_id += 1
    return tuple(columns)


def identify_variations(descriptions: Mapping[str, str]) -> WeightVariations:
    """Return the scale and PDF variations among a file's weights, from the header's description of each name."""
    scale_weights = []
    columns_by_pdf_id: dict[int, int] = {}
    for column, description in enumerate(descriptions.values(), start=1):
        if OTHER_VARIATION_PATTERN.search(description):
            continue
        mu_r = _parse_number_after("mur|renscfact", description)
        mu_f = _parse_number_after("muf|facscfact", description)
        pdf_id = _parse_number_after("(?:lha)?pdf(?:set)?|lhaid|lhans1", description)
        scale_point = (mu_r or 1.0, mu_f or 1.0)
        if scale_point == CENTRAL_SCALE_POINT and pdf_id:
            columns_by_pdf_id.setdefault(int(pdf_id), column)
        if mu_r or mu_f:
            scale_weights.append(_ScaleWeight(column, scale_point, pdf_id))
    return WeightVariations(
        names=tuple(descriptions), scales=_find_scale_columns(scale_weights), pdfs=_find_pdf_columns(columns_by_pdf_id)
    )


def _build_unknown_weight_error(path: Path, name: str, variations: WeightVariations) -> UserError:
    if not variations.names:
        return UserError(f"{path}: eft: there is no weight '{name}', since the file has only its nominal one")
    problem = describe_unknown_name("weight", name, variations.names[:MAX_SUGGESTION_CANDIDATES])
    return UserError(f"{path}: eft: {problem[:MAX_MESSAGE_LENGTH]}")


class EftDecomposition:
    """The split of each event's weight into w = κt² `genWeight` + κt κg `EFTWeight_tg` + κg² `EFTWeight_gg`.

    The nominal weight is that at (κt, κg) = (1, 0). Two more points fix the other terms, and any beyond are a check.
    """

    def __init__(self, path: Path, variations: WeightVariations, points: EftPoints) -> None:
        self.path = path
        self.columns: list[int] = []
        """The column of each point in a table of weights."""
        couplings = []
        for name, point in points.items():
            if str(name) in variations.names:
                self.columns.append(1 + variations.names.index(str(name)))
                couplings.append(point)
            elif tuple(point) != STANDARD_MODEL_POINT:  # a name at that point can only be the nominal weight's
                raise _build_unknown_weight_error(path, name, variations)
        kappa_t, kappa_g = np.array(couplings, float).reshape(-1, 2).T
        self.kappa_t_squared = kappa_t**2
        self.design_matrix = np.stack([kappa_t * kappa_g, kappa_g**2])
        """The coefficients of the two unknown terms, with one column for each point."""
        if not (couplings and np.isfinite(self.design_matrix).all() and np.linalg.matrix_rank(self.design_matrix) == 2):
            raise UserError(f"{path}: eft needs two weights with κg ≠ 0 and different κt/κg, such as (0, 1) and (1, 1)")

    def build_branches(self, weights: np.ndarray, higgs_pt: np.ndarray) -> dict[str, np.ndarray]:
        """Return `EFT_BRANCHES`, from a table of weights and the Higgs boson's pT, which is NaN where there is none."""
        if np.isnan(higgs_pt).any():
            raise UserError(f"{self.path} has an event with no Higgs boson, whose pT the EFT weights are binned in")
        new_physics_weights = weights[:, self.columns] - weights[:, :1] * self.kappa_t_squared
        terms = new_physics_weights @ np.linalg.pinv(self.design_matrix)
        residuals = np.abs(terms @ self.design_matrix - new_physics_weights)
        max_weight = np.abs(weights[:, [NOMINAL_COLUMN, *self.columns]]).max(axis=1, keepdims=True)
        if not (residuals <= EFT_TOLERANCE * max_weight).all():
            raise UserError(f"{self.path}: the eft weights aren't quadratic in (κt, κg): check each one's couplings")
        columns = (*terms.T, higgs_pt)
        return {name: column.astype(np.float32) for name, column in zip(EFT_BRANCHES, columns, strict=True)}
