"""Spectral initialisation: the top eigenvectors of each unfolding's off-diagonal Gram matrix.

Deleting the diagonal corresponds to the paper's decomposition A = B + R. The remainder sums over
pairs of entries in the same fibre, which are numerous enough once m is about r·n^1.5.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lsth_pipeline import limits
from lsth_pipeline.tensor.entries import Entries, Floats

type Matrix = Any  # A NumPy array or a SciPy sparse array.

_MAX_DENSE_CELLS_PER_ENTRY = 14  # Up to this ratio, a dense unfolding is faster than a sparse one.
_MAX_EIGH_SIZE = 300  # Larger Gram matrices use subspace iteration.
_PERTURBATION_SCALE = 0.1  # Gives repeated searches different initial points.
_POWER_ITERATIONS = 12
_OVERSAMPLING = 6


class Directions(NamedTuple):
    """Initial factor columns for new atoms.

    Attributes:
        columns: The directions, each with mean square 1.
        has_signal: Whether the top eigenvalue clearly exceeds the magnitude of the bottom one. The
            spectrum of pure noise is symmetric about 0.
    """

    columns: Floats
    has_signal: bool


class Unfolding:
    """The sparsity pattern of a matricisation, with one row per slice and one column per fibre."""

    def __init__(self, entries: Entries, mode: int) -> None:
        other_modes = [other for other in range(entries.order) if other != mode]
        self._row_count, self._cell_count = entries.shape[mode], prod(entries.shape)
        max_dense_cells = min(
            _MAX_DENSE_CELLS_PER_ENTRY * len(entries), limits.MAX_TENSOR_TABLE_SIZE
        )
        self._is_dense = self._cell_count <= max_dense_cells
        if self._is_dense:
            self._flat_indices = entries.ravel_indices([mode, *other_modes])
            return
        fibers = entries.ravel_indices(other_modes)
        order = np.argsort(fibers)
        fiber_sizes = np.diff(np.flatnonzero(np.diff(fibers[order], prepend=-1, append=-1)))
        # A fibre with one entry contributes only to the diagonal, so it is dropped.
        self._entry_order = order[np.repeat(fiber_sizes > 1, fiber_sizes)]
        self._indptr = np.concatenate([[0], np.cumsum(fiber_sizes[fiber_sizes > 1])])
        self._row_indices = entries.indices[self._entry_order, mode]

    def compute_directions(
        self, values: Floats, count: int, rng: np.random.Generator
    ) -> Directions:
        """Return `count` randomly perturbed top eigenvectors for the entry values `values`.

        Directions beyond the mode's dimension are random combinations of the eigenvectors.
        """
        # Soft clipping prevents a few large values from localising the eigenvectors.
        matrix = self._build_matrix(np.tanh(values / (2 * np.abs(values).mean() or 1.0)))
        eigenvalues, eigenvectors = _compute_gram_eigenpairs(matrix, count, rng)
        top_vectors = eigenvectors[:, ::-1][:, :count]
        perturbation = rng.normal(size=(top_vectors.shape[1], count)) * _PERTURBATION_SCALE
        columns = top_vectors @ (np.eye(top_vectors.shape[1], count) + perturbation)
        has_signal = eigenvalues[-1] >= -1.25 * eigenvalues[0]
        return Directions(columns / np.sqrt(np.mean(columns**2, axis=0)), has_signal)

    def _build_matrix(self, values: Floats) -> Matrix:
        if self._is_dense:
            cells = np.bincount(self._flat_indices, values, self._cell_count)
            return cells.reshape(self._row_count, -1)
        return sparse.csc_array(
            (values[self._entry_order], self._row_indices, self._indptr),
            shape=(self._row_count, len(self._indptr) - 1),
        )


def _compute_gram_eigenpairs(
    matrix: Matrix, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the dominant eigenpairs of MMᵀ with its diagonal zeroed, in ascending order."""
    size = matrix.shape[0]
    if size <= _MAX_EIGH_SIZE:
        gram = matrix @ matrix.T
        gram = gram.toarray() if sparse.issparse(gram) else gram
        np.fill_diagonal(gram, 0)
        return np.linalg.eigh(gram)
    diagonal = (matrix * matrix).sum(axis=1)

    def apply_gram(block: Floats) -> Floats:
        return matrix @ (matrix.T @ block) - diagonal[:, None] * block

    basis = rng.normal(size=(size, count + _OVERSAMPLING))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(apply_gram(basis))[0]
    eigenvalues, rotation = np.linalg.eigh(basis.T @ apply_gram(basis))
    return eigenvalues, basis @ rotation
