"""Operators that store one triangle of each matrix, so that a product reads each entry once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.kernels.triangles import (
    add_packed_products,
    add_packed_squares,
    add_sparse_products,
)
from lsth_pipeline.ensembles.kernels.variates import round_to_multiples
from lsth_pipeline.ensembles.variates import CHUNK_SIZE, Rng
from lsth_pipeline.linalg.operators import Array, NormStatistics, Operator

type NormFunction = Callable[[Operator], Array]


class TriangleOperator(ABC):
    """Off the diagonal, √n·X_ij = offset + scale·L_ij for a stored strict lower triangle L.

    Args:
        triangles: L for each matrix, in the subclass's format.
        diagonals: The diagonal of √n·X for each matrix.
        compute_norms: Computes the spectral norms of this operator.
    """

    dtype = np.dtype(np.float32)
    offset = 0.0
    scale = 1.0

    def __init__(
        self, triangles: Sequence[Any], diagonals: Array, compute_norms: NormFunction
    ) -> None:
        self.count, self.n = diagonals.shape
        self._triangles = triangles
        self._diagonals = diagonals
        self._compute_norms = compute_norms

    @abstractmethod
    def _add_products(self, triangle: Any, vectors: Array, products: Array) -> None:
        """Add (L + Lᵀ)·u to `products` for each u in `vectors`."""

    @abstractmethod
    def _measure_squares(self, triangle: Any) -> tuple[Array, float]:
        """Return the row sums and the maximum of the squared off-diagonal entries of √n·X."""

    def multiply(self, block: Array) -> Array:
        block = np.multiply(block, self.n**-0.5, dtype=self.dtype, order="C")
        products = block * (self._diagonals[:, None] - self.offset)
        if self.offset:
            products += self.offset * block.sum(axis=2, keepdims=True)
        if self.scale != 1:
            block *= self.scale
        for triangle, vectors, output in zip(self._triangles, block, products, strict=True):
            self._add_products(triangle, vectors, output)
        return products

    def measure_norm_statistics(self) -> NormStatistics:
        squares = [self._measure_squares(triangle) for triangle in self._triangles]
        energies, max_squares = map(np.array, zip(*squares, strict=True))
        diagonal_squares = np.square(self._diagonals)
        return NormStatistics(
            self._compute_norms(self),
            (energies + diagonal_squares).max(axis=1) / self.n,
            np.sqrt(np.maximum(max_squares, diagonal_squares.max(axis=1)) / self.n),
        )


class PackedOperator(TriangleOperator):
    """L holds the entries in float32, row after row."""

    def _add_products(self, triangle: Array, vectors: Array, products: Array) -> None:
        add_packed_products(triangle, vectors, products)

    def _measure_squares(self, triangle: Array) -> tuple[Array, float]:
        energies, max_squares = np.zeros((2, self.n), self.dtype)
        add_packed_squares(triangle, energies, max_squares)
        return energies * self.scale**2, float(max_squares.max()) * self.scale**2


class FixedPointOperator(PackedOperator):
    """L holds the entries in int16, in units of `scale`, which halves the memory traffic.

    Rounding changes a Gaussian entry by at most 10⁻⁴ standard deviations, without bias.
    """

    def __init__(
        self,
        distribution: Distribution,
        scale: float,
        rngs: Sequence[Rng],
        diagonals: Array,
        compute_norms: NormFunction,
    ) -> None:
        n, self.scale = diagonals.shape[1], scale
        triangles = [np.empty(n * (n - 1) // 2, np.int16) for _ in rngs]
        for triangle, rng in zip(triangles, rngs, strict=True):
            for start in range(0, len(triangle), CHUNK_SIZE):
                chunk = triangle[start : start + CHUNK_SIZE]
                values, unit = distribution.sample_unscaled(rng, len(chunk))
                round_to_multiples(values, scale / unit, chunk)
        super().__init__(triangles, diagonals, compute_norms)


class SignOperator(PackedOperator):
    """For a binary distribution, L holds ±1 in int8, which quarters the memory traffic."""

    def __init__(
        self,
        distribution: Distribution,
        rngs: Sequence[Rng],
        diagonals: Array,
        compute_norms: NormFunction,
    ) -> None:
        n = diagonals.shape[1]
        low, high = distribution.support[0].tolist()
        self.offset, self.scale = (high + low) / 2, (high - low) / 2
        sampler = distribution.support_sampler
        triangles = [sampler.sample_signs(rng, n * (n - 1) // 2) for rng in rngs]
        super().__init__(triangles, diagonals, compute_norms)

    def _measure_squares(self, triangle: Array) -> tuple[Array, float]:
        # (offset ± scale)² is affine in the sign, so one product gives the row sums.
        energies = np.full((1, self.n), (self.n - 1) * (self.offset**2 + self.scale**2), self.dtype)
        if not self.offset:
            return energies[0], self.scale**2
        self._add_products(triangle, np.full_like(energies, 2 * self.offset * self.scale), energies)
        signs = np.array([triangle.min(), triangle.max()])
        return energies[0], np.max((self.offset + self.scale * signs) ** 2)


class SparseTriangle(NamedTuple):
    """A strict lower triangle in CSR format."""

    row_starts: Array
    columns: Array
    entries: Array


class SparseOperator(TriangleOperator):
    """The offset is the distribution's mode, and L holds the nonzero differences from it."""

    def __init__(
        self,
        distribution: Distribution,
        rngs: Sequence[Rng],
        diagonals: Array,
        compute_norms: NormFunction,
    ) -> None:
        self.offset, difference_sampler = distribution.mode_decomposition
        n, density = diagonals.shape[1], 1 - distribution.support[1].max()
        triangles = []
        for rng in rngs:
            row_starts, columns = _sample_sparsity_pattern(n, density, rng)
            entries = difference_sampler.sample(rng, len(columns))
            triangles.append(SparseTriangle(row_starts, columns, entries))
        super().__init__(triangles, diagonals, compute_norms)

    def _add_products(self, triangle: SparseTriangle, vectors: Array, products: Array) -> None:
        add_sparse_products(*triangle, vectors, products)

    def _measure_squares(self, triangle: SparseTriangle) -> tuple[Array, float]:
        excess = triangle.entries * (triangle.entries + 2 * self.offset)  # Relative to offset².
        energies = np.full((1, self.n), (self.n - 1) * self.offset**2, self.dtype)
        self._add_products(triangle._replace(entries=excess), np.ones_like(energies), energies)
        return energies[0], self.offset**2 + excess.max(initial=0)


def _sample_sparsity_pattern(n: int, density: float, rng: Rng) -> tuple[Array, Array]:
    """Select each pair i > j with probability `density`, in time linear in the number selected.

    Returns:
        The row starts and column indices of the CSR format.
    """
    packed_starts = np.arange(n + 1) * np.arange(-1, n) // 2
    pair_count = packed_starts[-1]
    expected_count = pair_count * density
    # The gaps between selected pairs are geometric. NumPy's geometric sampler is twice as slow.
    gaps = rng.standard_exponential(int(expected_count + 10 * np.sqrt(expected_count)) + 50)
    gaps /= -np.log1p(-density)
    packed_indices = np.cumsum(gaps.clip(max=pair_count).astype(np.int64) + 1) - 1
    row_starts = np.searchsorted(packed_indices, packed_starts)
    columns = packed_indices[: row_starts[-1]] - np.repeat(packed_starts[:-1], np.diff(row_starts))
    return row_starts.astype(np.uint32), columns.astype(np.uint32)
