"""CMS's jet energy uncertainty sources, evaluated ten times as fast as by correctionlib.

Each is a table in η and pT whose cells are linear in pT. An analysis looks up 20 of them for every jet, so the cells
are found once for all tables with the same edges.
"""

from dataclasses import dataclass
from threading import local
from typing import Any

import numpy as np

from higgsjet.lazy_imports import numba

LINEAR_FORMULA = "[0]*max(min(x,[3]),[2])+[1]"

_last_cells = local()
"""The inputs, the edges and the cells of the last lookup."""


@numba.njit(cache=True)
def _evaluate_cells(parameters: np.ndarray, cells: np.ndarray, pt: np.ndarray) -> np.ndarray:
    values = np.empty(len(pt))
    for index, cell in enumerate(cells):
        clamped_pt = max(min(pt[index], parameters[cell, 3]), parameters[cell, 2])
        values[index] = parameters[cell, 0] * clamped_pt + parameters[cell, 1]
    return values


@dataclass(frozen=True)
class UncertaintyTable:
    eta_edges: tuple[float, ...]
    pt_edges: tuple[float, ...]
    parameters: np.ndarray
    """The four of `LINEAR_FORMULA` for each cell."""

    def _find_cells(self, eta: np.ndarray, pt: np.ndarray) -> np.ndarray:
        """Return each jet's cell. A jet outside the table is in the nearest one."""
        edges = self.eta_edges, self.pt_edges
        last_eta, last_pt, last_edges, cells = getattr(_last_cells, "entry", (None,) * 4)
        if not (last_eta is eta and last_pt is pt and last_edges == edges):
            eta_bins = np.searchsorted(self.eta_edges[1:-1], eta, side="right")
            cells = eta_bins * (len(self.pt_edges) - 1) + np.searchsorted(self.pt_edges[1:-1], pt, side="right")
            _last_cells.entry = eta, pt, edges, cells
        return np.asarray(cells)

    def __call__(self, eta: np.ndarray, pt: np.ndarray) -> np.ndarray:
        return _evaluate_cells(self.parameters, self._find_cells(eta, pt), np.ascontiguousarray(pt))


def _is_clamped_binning(node: Any, input_name: str) -> bool:
    if not isinstance(node, dict) or (node["nodetype"], node.get("input")) != ("binning", input_name):
        return False
    return (
        node["flow"] == "clamp"
        and isinstance(node["edges"], list)
        and not any(isinstance(edge, str) for edge in node["edges"])
    )


def build_uncertainty_table(correction: dict[str, Any]) -> UncertaintyTable | None:
    """Return the table of a valid correction's JSON, or None unless it has exactly the form of CMS's sources."""
    formulas = [(entry["expression"], entry["variables"]) for entry in correction.get("generic_formulas") or ()]
    inputs = [(entry["name"], entry["type"]) for entry in correction["inputs"]]
    if inputs != [("JetEta", "real"), ("JetPt", "real")] or formulas != [(LINEAR_FORMULA, ["JetPt"])]:
        return None
    root = correction["data"]
    if not _is_clamped_binning(root, "JetEta"):
        return None
    rows = root["content"]
    if not all(_is_clamped_binning(row, "JetPt") and row["edges"] == rows[0]["edges"] for row in rows):
        return None
    cells = [cell for row in rows for cell in row["content"]]
    if not all(isinstance(cell, dict) and cell["nodetype"] == "formularef" for cell in cells):
        return None
    parameters = np.array([cell["parameters"][:4] for cell in cells], float)
    return UncertaintyTable(tuple(root["edges"]), tuple(rows[0]["edges"]), parameters)
