"""Symmetric matrices that are accessed only through their products with vectors.

An operator represents `count` matrices at once: several samples of an ensemble, or several repairs
of one observed matrix. Vectors are rows, so a block of them has shape (count, vector_count, n).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from lsth_pipeline.linalg.threads import map_in_threads

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array = NDArray[Any]
type Matrix = Array | csr_array

CHUNK_ENTRY_COUNT = 2**16  # This many float64 entries fit in cache.
# Below this n, loading a compiled kernel takes longer than it saves. With more vectors, BLAS wins.
MIN_KERNEL_SIZE, MAX_KERNEL_VECTORS = 4001, 24


class Operator(Protocol):
    """A batch of `count` symmetric n×n matrices."""

    @property
    def n(self) -> int:
        """The size of each matrix."""

    @property
    def count(self) -> int:
        """The number of matrices."""

    @property
    def dtype(self) -> np.dtype:
        """The precision in which products are computed."""

    def multiply(self, block: Array) -> Array:
        """Return X_a·u for each vector u in `block[a]`, as a new array of the same shape."""


class NormStatistics(NamedTuple):
    """‖X‖₂, max_i Σ_j X_ij² and max |X_ij|, for each matrix of an operator."""

    norm: Array
    row_energy: Array
    largest_entry: Array


class MeasurableOperator(Operator, Protocol):
    """An operator that also reports its norm statistics."""

    def measure_norm_statistics(self) -> NormStatistics:
        """Compute the statistics, or sample their marginals if the operator is matrix-free."""


@dataclass(frozen=True)
class Dense:
    """`count` copies of one symmetric `matrix`, which multiplies a whole block in one pass."""

    matrix: Array
    count: int = 1

    @property
    def n(self) -> int:
        return len(self.matrix)

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def multiply(self, block: Array) -> Array:
        vectors = block.reshape(-1, self.n)
        is_large = self.n >= MIN_KERNEL_SIZE and self.matrix.flags.c_contiguous
        if is_large and len(vectors) <= MAX_KERNEL_VECTORS:
            from lsth_pipeline.linalg.triangle import multiply_by_triangle  # imports Numba

            return multiply_by_triangle(self.matrix, vectors).reshape(block.shape)
        if len(vectors) == 1 and vectors.dtype == self.dtype:
            # A single product is memory-bound, and symv reads only one triangle.
            symv = blas.get_blas_funcs("symv", dtype=self.dtype)
            return symv(1.0, self.matrix.T, vectors[0]).reshape(block.shape)
        return (vectors @ self.matrix).reshape(block.shape)


@dataclass(frozen=True)
class Patched:
    """Matrices that share `base` and differ in one principal block, or in its whole rows.

    Attributes:
        base: One matrix that is zero on `rows` × `rows`, and that accepts a block of any `count`.
        rows: The indices of the principal block.
        blocks: The block of each matrix, of shape (count, len(rows), len(rows)).
        strips: If the matrices differ in whole rows, the rest of those rows, of shape
            (count, len(rows), n) and zero in the columns `rows`. `base` is then zero on them too.
    """

    base: Operator
    rows: Array
    blocks: Array
    strips: Array | None

    @property
    def n(self) -> int:
        return self.base.n

    @property
    def count(self) -> int:
        return len(self.blocks)

    @property
    def dtype(self) -> np.dtype:
        return self.base.dtype

    def multiply(self, block: Array) -> Array:
        product = self.base.multiply(block)
        product[..., self.rows] += block[..., self.rows] @ self.blocks
        if self.strips is not None:
            product += block[..., self.rows] @ self.strips
            product[..., self.rows] += block @ self.strips.mT
        return product


def multiply_vectors(operator: Operator, vectors: Array) -> Array:
    """Multiply each matrix of `operator` by its own row of `vectors`, of shape (count, n)."""
    return operator.multiply(vectors[:, None])[:, 0]


def normalize_vectors(vectors: Array, length: float = 1.0) -> Array:
    """Scale `vectors` along the last axis to Euclidean norm `length`. A zero vector stays zero."""
    norms = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return vectors * (length / np.where(norms > 0, norms, np.inf))


def compute_mean_square(vectors: Array) -> Array:
    """Compute ‖u‖²/n for each row u of `vectors`, as a column."""
    return np.vecdot(vectors, vectors)[:, None] / vectors.shape[1]


def compute_inverse_rms(vectors: Array, min_rms: float = 0.0) -> Array:
    """Compute √n/‖u‖ for each row u, as a column; 0 where the RMS of u is at most `min_rms`."""
    rms = np.sqrt(compute_mean_square(vectors))
    return 1 / np.where(rms > min_rms, rms, np.inf)


def split_rows(n: int) -> list[slice]:
    """Split the rows of an n×n matrix into chunks that fit in cache, to avoid n×n temporaries."""
    row_count = max(1, CHUNK_ENTRY_COUNT // n)
    return [slice(start, min(start + row_count, n)) for start in range(0, n, row_count)]


def map_row_chunks[R](function: Callable[[slice], R], n: int) -> list[R]:
    """Apply `function` to each chunk of rows of an n×n matrix, in threads if it is large."""
    return map_in_threads(function, split_rows(n), n)


def compute_row_moments(matrix: Array) -> Array:
    """Return each row's sum and its sum of squares, with shape (2, n)."""
    ones = np.ones(len(matrix), matrix.dtype)

    def measure_chunk(rows: slice) -> tuple[Array, Array]:
        return np.vecdot(matrix[rows], ones), np.vecdot(matrix[rows], matrix[rows])

    return np.concatenate(map_row_chunks(measure_chunk, len(matrix)), axis=1)
