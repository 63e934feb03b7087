"""Sampling explicit matrices of independent entries: the choice of storage format, and its cost."""

from collections.abc import Callable, Sequence

import numpy as np

from lsth_pipeline.ensembles.base import Cost
from lsth_pipeline.ensembles.distributions import Distribution
from lsth_pipeline.ensembles.variates import Rng
from lsth_pipeline.linalg.lanczos import estimate_norms
from lsth_pipeline.linalg.operators import Array, MeasurableOperator, Operator

MAX_SPARSE_DENSITY = 0.1  # CSR is the faster format when fewer entries differ from the mode.
MIN_FIXED_POINT_SIZE = 1000  # A smaller float32 triangle stays in cache, so int16 gains nothing.


def get_storage_density(distribution: Distribution) -> float:
    """Return the fraction of entries that are stored, which is 1 unless the format is sparse."""
    density = 1 - distribution.support[1].max()
    return density if distribution.is_discrete and density < MAX_SPARSE_DENSITY else 1.0


def get_fixed_point_step(distribution: Distribution, n: int) -> float:
    """Return the spacing of the stored entries of √n·X, or 0 if they are not rounded to int16."""
    if distribution.max_magnitude is None or n < MIN_FIXED_POINT_SIZE:
        return 0.0
    return distribution.max_magnitude / np.iinfo(np.int16).max


def sample_dense_operator(
    distribution: Distribution,
    diagonal: float,
    n: int,
    rngs: Sequence[Rng],
    compute_norms: Callable[[Operator, Sequence[Rng]], Array] = estimate_norms,
) -> MeasurableOperator:
    """Sample every entry of one n×n matrix from each generator, in the fastest storage format.

    Args:
        distribution: The distribution of an entry of √n·X.
        diagonal: The standard deviation of the diagonal, relative to the other entries.
        n: The matrix size.
        rngs: One generator for each matrix.
        compute_norms: Computes the spectral norms when the norm statistics are requested.
    """
    from lsth_pipeline.ensembles import triangles  # Deferred, because it imports Numba.

    def compute_operator_norms(operator: Operator) -> Array:
        return compute_norms(operator, rngs)

    diagonals = np.float32(diagonal) * np.array([distribution.sample(rng, n) for rng in rngs])
    if get_storage_density(distribution) < 1:
        return triangles.SparseOperator(distribution, rngs, diagonals, compute_operator_norms)
    if distribution.is_binary:
        return triangles.SignOperator(distribution, rngs, diagonals, compute_operator_norms)
    if step := get_fixed_point_step(distribution, n):
        return triangles.FixedPointOperator(
            distribution, step, rngs, diagonals, compute_operator_norms
        )
    entries = [distribution.sample(rng, n * (n - 1) // 2) for rng in rngs]
    return triangles.PackedOperator(entries, diagonals, compute_operator_norms)


def estimate_dense_cost(distribution: Distribution, n: int, products: int) -> Cost:
    """Estimate the cost of `sample_dense_operator` and of multiplying `products` vectors."""
    density = get_storage_density(distribution)
    if density < 1:
        stored_count = n + density * n**2 / 2
        return Cost(1e-4 + (products + 20) * (3e-9 * n + 6e-10 * stored_count), 40 * stored_count)
    entry_bytes = 1 if distribution.is_binary else 4
    seconds = n**2 * (products * (2e-11 + 5e-12 * entry_bytes) + 3e-10 * entry_bytes)
    return Cost(1e-4 + 4e-9 * n * products + seconds, entry_bytes * n**2 / 2)
