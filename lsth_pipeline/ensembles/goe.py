"""The Gaussian orthogonal ensemble, sampled as a matrix-free operator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lsth_pipeline.ensembles.base import Cost, Ensemble
from lsth_pipeline.ensembles.dense import sample_dense_operator
from lsth_pipeline.ensembles.distributions import Gaussian
from lsth_pipeline.ensembles.norm_statistics import sample_norm_statistics
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, NormStatistics

# `sample_norm_statistics` treats rows as independent, which is inaccurate for smaller matrices.
MIN_MATRIX_FREE_SIZE = 16
PADDING_MULTIPLE = 32  # Vectors are padded to whole iterations of an unrolled SIMD loop.


class GOE(Ensemble):
    """X = (G + Gᵀ)/√(2n), for a matrix G of independent standard normals."""

    distribution = Gaussian()
    diagonal = 2**0.5
    supports_state_evolution = True

    def describe(self) -> dict[str, Any]:
        return {"name": "goe"}

    def sample_operator(self, n: int, rngs: Sequence[Rng], products: int) -> MeasurableOperator:
        if n < MIN_MATRIX_FREE_SIZE:
            return sample_dense_operator(self.distribution, self.diagonal, n, rngs)
        return MatrixFreeGOE(n, rngs, products)

    def estimate_cost(self, n: int, products: int) -> Cost:
        return Cost(1e-4 + n * products * (6e-9 + 3e-10 * products), 8 * n * (products + 4))


class MatrixFreeGOE:
    """GOE matrices, sampled lazily along the multiplied vectors. The distribution is exact.

    For orthonormal q_1 … q_m, and the projection P onto the complement of their span,

        X = Σ_j (w_j q_jᵀ + q_j w_jᵀ) + P X P,

    where w_j is a N(0, I/n) vector with its components along q_1 … q_{j−1} removed and its
    component along q_j divided by √2. P X P is again a GOE, independent of the other terms, so q_j
    may depend on earlier products. The last term vanishes on the span, so it is never sampled.
    """

    dtype = np.dtype(np.float32)
    parallel_scale = 0.5**0.5  # The factor on the component of w_j along q_j.

    def __init__(self, n: int, rngs: Sequence[Rng], products: int) -> None:
        self.n, self.count, self._rngs = n, len(rngs), rngs
        padded_length = n + -n % PADDING_MULTIPLE
        self._pairs = np.empty((self.count, 2, 0, padded_length), self.dtype)  # the q_j, the w_j
        self._terms = np.empty((self.count, 0, 2, 2), self.dtype)
        self._ranks = np.zeros(self.count, int)  # The dimension of each matrix's span so far.
        self._product_count = 0
        self._reserve_pairs(products)

    def _reserve_pairs(self, capacity: int) -> None:
        """Extend the storage to `capacity` pairs, and draw the normals of the new ones."""
        n, used_pairs = self.n, self._pairs
        start, length = used_pairs.shape[2:]
        self._pairs = np.empty((self.count, 2, capacity, length), self.dtype)
        self._pairs[:, :, :start] = used_pairs
        self._pairs[:, 1, start:, n:] = 0
        for normals, rng in zip(self._pairs[:, 1, start:, :n], self._rngs, strict=True):
            normals[:] = GOE.distribution.sample(rng, normals.size).reshape(-1, n)
        new_terms = self._sample_terms(np.arange(start, capacity))
        self._terms = np.concatenate([self._terms, new_terms], axis=1, dtype=self.dtype)

    def _sample_terms(self, indices: Array) -> Array:
        """Return the terms with these `indices` j, each as a 2×2 matrix in the basis (q_j, w_j)."""
        return np.broadcast_to([[0, 1], [1, 0]], (self.count, len(indices), 2, 2))

    def multiply(self, block: Array) -> Array:
        from lsth_pipeline.ensembles.kernels.matrix_free import multiply_matrix_free

        start, vector_count = self._product_count, block.shape[1]
        if start + vector_count > self._pairs.shape[2]:
            self._reserve_pairs(start + max(vector_count, start // 2))
        self._product_count += vector_count
        block = np.ascontiguousarray(block, self.dtype)
        return multiply_matrix_free(
            self._pairs, self._terms, self._ranks, start, self.parallel_scale, block
        )

    def measure_norm_statistics(self) -> NormStatistics:
        return sample_norm_statistics(GOE.distribution, GOE.diagonal, self.n, self._rngs)
