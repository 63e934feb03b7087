"""A matrix Y in CSR format, and the operations that apply to either format.

In standard units, such a matrix is sparse plus a constant, so it is never stored in those units.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, issparse

from lsth_pipeline.limits import MAX_DENSE_ROWS
from lsth_pipeline.linalg.operators import Array, Dense, Matrix, Operator
from lsth_pipeline.linalg.scaling import MAX_STANDARD_ENTRY, Scaling, StandardizedOperator

# The dense methods detect weaker corruptions and prove the norm's bound. Up to this n they take
# seconds, and above this density they are no slower.
MAX_DENSIFIED_ROWS, MAX_SPARSE_DENSITY = 4000, 0.02


@dataclass(frozen=True)
class SparseStandardizedOperator(StandardizedOperator):
    """The `StandardizedOperator` of a CSR matrix.

    Products and `measure_rows` take time linear in the stored entries. Rows are returned dense.

    Attributes:
        masks_whole_rows: Whether `masked_rows` are 0 in every column, and not only in their block.
    """

    observed: csr_array
    masks_whole_rows: bool = False
    is_sparse = True

    @property
    def n(self) -> int:
        return self.observed.shape[0]

    @np.errstate(over="ignore", invalid="ignore")
    def multiply(self, block: Array) -> Array:
        vectors, rows = block.reshape(-1, self.n), self.masked_rows
        if self.masks_whole_rows:
            vectors = np.where(self._is_masked, 0, vectors)
        product = np.empty(vectors.shape)
        for vector, image in zip(vectors, product, strict=True):
            np.subtract(self._unmasked @ vector, self.scaling.multiply_mean(vector), out=image)
        product[:, rows] += self.scaling.multiply_mean(vectors[:, rows])
        if self.masks_whole_rows:
            product[:, rows] = 0
        product /= self.scaling.scale
        return product.reshape(block.shape)

    def get_rows(self, rows: slice | Array = slice(None)) -> Array:
        indices = np.arange(self.n)
        return self._get_entries(indices[rows], indices)

    def get_submatrix(self, rows: Array) -> Array:
        submatrix = self._get_entries(rows, rows)
        return submatrix.clip(-MAX_STANDARD_ENTRY, MAX_STANDARD_ENTRY, out=submatrix)

    @np.errstate(over="ignore")
    def measure_rows(self) -> tuple[Array, Array]:
        stored, scaling, masked_count = self._unmasked.tocoo(), self.scaling, len(self.masked_rows)
        is_off_diagonal = stored.row != stored.col
        rows = stored.row[is_off_diagonal]
        magnitudes = np.abs(stored.data[is_off_diagonal] - scaling.centre) / scaling.scale
        diagonal = np.abs(stored.diagonal() - scaling.diagonal) / scaling.scale
        diagonal[self.masked_rows] = 0
        column_counts = np.full(self.n, self.n - 1 - masked_count * self.masks_whole_rows)
        column_counts[self.masked_rows] = 0 if self.masks_whole_rows else self.n - masked_count
        zero_counts = column_counts - np.bincount(rows, minlength=self.n)
        zero_magnitudes = np.where(zero_counts, abs(scaling.centre) / scaling.scale, 0)
        energies = diagonal**2 + zero_counts * zero_magnitudes**2
        maxima = np.maximum(diagonal, zero_magnitudes)
        np.maximum.at(maxima, rows, magnitudes)
        return energies + np.bincount(rows, magnitudes**2, self.n), maxima

    def mask_whole_rows(self, rows: Array) -> Self:
        return replace(self, masked_rows=rows, masks_whole_rows=True)

    def clip_entries(self) -> Self:
        stored, scaling = self.observed.tocoo(copy=True), self.scaling
        means = np.where(stored.row == stored.col, scaling.diagonal, scaling.centre)
        radius = MAX_STANDARD_ENTRY * scaling.scale
        stored.data.clip(means - radius, means + radius, out=stored.data)
        return replace(self, observed=stored.tocsr())

    def build_fast_operator(self) -> Operator:
        return self

    @np.errstate(over="ignore")
    def _get_entries(self, rows: Array, columns: Array) -> Array:
        entries = self.observed[rows][:, columns].toarray()
        entries -= np.where(rows[:, None] == columns, self.scaling.diagonal, self.scaling.centre)
        entries /= self.scaling.scale
        combine = np.logical_or if self.masks_whole_rows else np.logical_and
        entries[combine.outer(self._is_masked[rows], self._is_masked[columns])] = 0
        return entries

    @cached_property
    def _unmasked(self) -> csr_array:
        return remove_entries(self.observed, self.masked_rows, whole_rows=self.masks_whole_rows)


def is_large_and_sparse(observed: Matrix) -> bool:
    """Return whether Y, in either format, is best solved in CSR format."""
    n = observed.shape[0]
    if not MAX_DENSIFIED_ROWS < n <= MAX_DENSE_ROWS:
        return n > MAX_DENSE_ROWS
    count = np.count_nonzero(observed) if isinstance(observed, np.ndarray) else observed.nnz
    return bool(count <= MAX_SPARSE_DENSITY * n**2)


def build_operator(observed: Matrix) -> Operator:
    """Return the operator of Y in its own units, for either format."""
    return standardize_matrix(observed, Scaling()) if issparse(observed) else Dense(observed)


def standardize_matrix(observed: Matrix, scaling: Scaling) -> StandardizedOperator:
    """Return the operator of Y in standard units, for either format."""
    operator_type = SparseStandardizedOperator if issparse(observed) else StandardizedOperator
    return operator_type(observed, scaling)


def extract_submatrix(observed: Matrix, rows: Array) -> Array:
    """Return the principal submatrix on `rows` as a new dense array."""
    submatrix = observed[np.ix_(rows, rows)]
    return submatrix if isinstance(submatrix, np.ndarray) else submatrix.toarray()


def remove_entries(observed: csr_array, rows: Array, *, whole_rows: bool = False) -> csr_array:
    """Return Y without the block on `rows`, or without those whole rows and columns.

    The result is Y itself if `rows` is empty.
    """
    if not len(rows):
        return observed
    is_removed, remainder = np.isin(np.arange(observed.shape[0]), rows), observed.copy()
    combine = np.logical_or if whole_rows else np.logical_and
    entry_masks = is_removed.repeat(np.diff(observed.indptr)), is_removed[observed.indices]
    remainder.data[combine(*entry_masks)] = 0
    remainder.eliminate_zeros()
    return remainder


def replace_block(observed: Matrix, rows: Array, block: Array) -> Matrix:
    """Return a copy of Y, in its own format, whose principal submatrix on `rows` is `block`."""
    if isinstance(observed, np.ndarray):
        replaced = observed.copy()
        replaced[np.ix_(rows, rows)] = block
        return replaced
    selection = _build_selection(rows, observed.shape[0])
    return remove_entries(observed, rows) + selection @ csr_array(block) @ selection.T


def replace_rows(observed: Matrix, rows: Array, strip: Array) -> Matrix:
    """Return a copy of Y, in its own format, with `strip` in the rows and the columns `rows`."""
    if isinstance(observed, np.ndarray):
        replaced = observed.copy()
        replaced[rows], replaced[:, rows] = strip, strip.T
        return replaced
    added = _build_selection(rows, observed.shape[0]) @ csr_array(strip)
    remainder = remove_entries(observed, rows, whole_rows=True)
    return remainder + added + remove_entries(added, rows).T


def _build_selection(rows: Array, n: int) -> csr_array:
    """Return the columns `rows` of the n×n identity matrix."""
    return csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (n, len(rows)))
