"""The sparse Cholesky factorisation of a fit's curvature, J W Jᵀ + D, for a Jacobian J of fixed structure.

SciPy has no sparse Cholesky factorisation, and its product and LU factorisation repeat the structural analysis on each
call. Here that analysis is done once for a model. All index arrays are unsigned, which spares numba a sign check.
"""

from dataclasses import dataclass

import numba
import numpy as np
from scipy.sparse import csr_array

DIAGONAL_REGULARISATION = 1e-12
"""The relative increase of the diagonal, and the smallest pivot relative to the diagonal."""
MIN_DIAGONAL = 1e-300


@numba.njit(cache=True)
def _count_neighbours(row_starts: np.ndarray, bins: np.ndarray, bin_starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the number of parameters with which each parameter shares a bin, from J in CSR and in CSC form."""
    counts = np.zeros(len(row_starts) - 1, np.int64)
    last_visitor = np.full(len(counts), -1)
    for row in range(len(counts)):
        for bin_index in bins[row_starts[row] : row_starts[row + 1]]:
            for neighbour in rows[bin_starts[bin_index] : bin_starts[bin_index + 1]]:
                if last_visitor[neighbour] != row:
                    last_visitor[neighbour] = row
                    counts[row] += 1
    return counts


@numba.njit(cache=True)
def _find_factor_rows(row_starts: np.ndarray, first_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR structure of the factor L, with its diagonal, by walking the elimination tree.

    `first_rows` has, for each element of J in CSR order, the first parameter that affects the element's bin.
    """
    row_count = len(row_starts) - 1
    parents = np.full(row_count, -1)
    last_visitor = np.full(row_count, -1)
    starts = np.zeros(row_count + 1, np.int64)
    columns = []
    for row in range(row_count):
        last_visitor[row] = row
        columns.append(row)
        for element in range(row_starts[row], row_starts[row + 1]):
            column = first_rows[element]
            while last_visitor[column] != row:
                last_visitor[column] = row
                columns.append(column)
                if parents[column] < 0:
                    parents[column] = row
                column = parents[column]
        starts[row + 1] = len(columns)
    return starts, np.array(columns)


@numba.njit(cache=True, fastmath={"contract"})
def _subtract_outer_products(
    work: np.ndarray, row: int, structure: tuple[np.ndarray, ...], values: np.ndarray, sign: float
) -> None:
    """Subtract `sign` times column `row` of the lower triangle of M Mᵀ from `work`. `values` are M's, in CSC order."""
    row_starts, columns, positions, column_starts, rows = structure
    for element in range(row_starts[row], row_starts[row + 1]):
        position = positions[element]
        coefficient = sign * values[position]
        if coefficient != 0:
            for index in range(position, column_starts[columns[element] + np.uint32(1)]):
                work[rows[index]] -= coefficient * values[index]


@numba.njit(cache=True)
def _weight_jacobian(
    structure: tuple[np.ndarray, ...],
    elements: np.ndarray,
    source_indices: np.ndarray,
    bin_weights: np.ndarray,
    is_free: np.ndarray,
) -> np.ndarray:
    """Return the elements of J √W in CSC order, with 0 in the rows that are not free."""
    bin_starts, rows = structure[3:]
    weighted = np.empty(len(rows))
    for bin_index, weight in enumerate(np.sqrt(bin_weights)):
        for index in range(bin_starts[bin_index], bin_starts[bin_index + 1]):
            weighted[index] = elements[source_indices[index]] * weight * is_free[rows[index]]
    return weighted


@numba.njit(cache=True)
def _factorise(
    jacobian_structure: tuple[np.ndarray, ...],
    weighted_jacobian: np.ndarray,
    factor_structure: tuple[np.ndarray, ...],
    diagonal: np.ndarray,
) -> np.ndarray:
    """Return the elements of L in CSC order, by the left-looking algorithm."""
    column_starts, rows = factor_structure[3:]
    factor = np.zeros(len(rows))
    work = np.zeros(len(diagonal))
    for column in range(len(diagonal)):
        _subtract_outer_products(work, column, jacobian_structure, weighted_jacobian, -1.0)
        min_pivot = max(DIAGONAL_REGULARISATION * (work[column] + diagonal[column]), MIN_DIAGONAL)
        _subtract_outer_products(work, column, factor_structure, factor, 1.0)
        work[column] = max(work[column] + diagonal[column], 0.0) + min_pivot
        scale = 1 / np.sqrt(work[column])
        for index in range(column_starts[column], column_starts[column + 1]):
            factor[index] = scale * work[rows[index]]
            work[rows[index]] = 0
    return factor


@numba.njit(cache=True, fastmath={"contract", "reassoc"})
def _substitute(
    column_starts: np.ndarray, rows: np.ndarray, factor: np.ndarray, vectors: np.ndarray, is_complete: bool
) -> None:
    """Multiply each row of `vectors` in place by L⁻¹, and then by L⁻ᵀ if `is_complete` is set."""
    one = np.uint32(1)
    for vector in vectors:
        for column in range(len(vector)):
            if vector[column] != 0:
                value = vector[column] / factor[column_starts[column]]
                vector[column] = value
                for index in range(column_starts[column] + one, column_starts[column + 1]):
                    vector[rows[index]] -= value * factor[index]
        if is_complete:
            for column in range(len(vector) - 1, -1, -1):
                value = vector[column]
                for index in range(column_starts[column] + one, column_starts[column + 1]):
                    value -= factor[index] * vector[rows[index]]
                vector[column] = value / factor[column_starts[column]]


def _index_structure(matrix: csr_array) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the structure that `_subtract_outer_products` takes, and the CSR index of each element in CSC order."""
    by_column = csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).tocsc()
    positions = np.empty(matrix.nnz, int)
    positions[by_column.data] = np.arange(matrix.nnz)
    arrays = (matrix.indptr, matrix.indices, positions, by_column.indptr, by_column.indices)
    return tuple(array.astype(np.uint32) for array in arrays), by_column.data


@dataclass(frozen=True)
class CholeskyFactor:
    """The factor L of a curvature matrix. Vectors have one element for each free parameter, along their first axis."""

    column_starts: np.ndarray
    rows: np.ndarray
    elements: np.ndarray
    free_rows: np.ndarray
    """The row in L of each free parameter."""

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Return the inverse of the curvature matrix, multiplied by `vectors`."""
        return self._apply_inverse(vectors, is_complete=True)[..., self.free_rows].T

    def compute_quadratic_forms(self, vectors: np.ndarray) -> np.ndarray:
        """Return vᵀ (L Lᵀ)⁻¹ v for each column v of `vectors`. It is much faster than `solve` for sparse columns."""
        whitened = self._apply_inverse(vectors, is_complete=False)
        return np.einsum("...i,...i", whitened, whitened)

    def _apply_inverse(self, vectors: np.ndarray, is_complete: bool) -> np.ndarray:
        padded = np.zeros((*vectors.shape[1:], len(self.column_starts) - 1))
        padded[..., self.free_rows] = vectors.T
        _substitute(self.column_starts, self.rows, self.elements, np.atleast_2d(padded), is_complete)
        return padded


class CurvatureStructure:
    """The elimination order and the structure of the factor, for Jacobians with the structure of `jacobian`."""

    def __init__(self, jacobian: csr_array) -> None:
        # Eliminating first the parameters that have the fewest neighbours keeps the factor sparse.
        (row_starts, bins, _, bin_starts, rows), _ = _index_structure(jacobian)
        self._order = np.argsort(_count_neighbours(row_starts, bins, bin_starts, rows), kind="stable")
        self._inverse_order = np.argsort(self._order)

        element_indices = csr_array((np.arange(jacobian.nnz), jacobian.indices, jacobian.indptr), jacobian.shape)
        ordered = element_indices[self._order]
        self._jacobian_structure, csc_order = _index_structure(ordered)
        self._source_elements = ordered.data[csc_order].astype(np.uint32)
        _, bins, _, bin_starts, rows = self._jacobian_structure

        starts, columns = _find_factor_rows(ordered.indptr.astype(int), rows[bin_starts[bins]].astype(int))
        factor = csr_array((np.ones(len(columns)), columns, starts), (len(self._order),) * 2)
        self._factor_structure, _ = _index_structure(factor)

    def factorise(
        self, jacobian_elements: np.ndarray, bin_weights: np.ndarray, diagonal: np.ndarray, is_free: np.ndarray
    ) -> CholeskyFactor:
        """Return the factor of J diag(`bin_weights`) Jᵀ + diag(`diagonal`), among the parameters in `is_free`."""
        weighted_jacobian = _weight_jacobian(
            self._jacobian_structure, jacobian_elements, self._source_elements, bin_weights, is_free[self._order]
        )
        ordered_diagonal = np.where(is_free, diagonal, 1.0)[self._order]
        elements = _factorise(self._jacobian_structure, weighted_jacobian, self._factor_structure, ordered_diagonal)
        column_starts, rows = self._factor_structure[3:]
        return CholeskyFactor(column_starts, rows, elements, self._inverse_order[is_free])
