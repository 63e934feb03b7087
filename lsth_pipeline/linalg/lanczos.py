"""The Lanczos recurrence, for spectral norms and extreme eigenvectors."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from lsth_pipeline.limits import MAX_DENSE_ROWS
from lsth_pipeline.linalg.operators import Array, Operator, multiply_vectors, normalize_vectors

# The norm is most of the cost of a matrix too large to be dense. These steps find it to about 0.5%,
# well within the margin of a prior's bound.
LARGE_MATRIX_NORM_STEPS = 32


class LanczosStep(NamedTuple):
    """X q_j = β_{j−1} q_{j−1} + α_j q_j + β_j q_{j+1}, for each matrix of an operator."""

    q: Array
    alpha: Array
    beta: Array


def iterate_lanczos(operator: Operator, start: Array) -> Iterator[LanczosStep]:
    """Yield Lanczos steps indefinitely, from `start` of shape (count, n).

    There is no reorthogonalisation, because lost orthogonality only duplicates Ritz values.
    """
    q = normalize_vectors(start.astype(operator.dtype))
    previous_term = np.zeros_like(q)
    while True:
        residual = multiply_vectors(operator, q) - previous_term
        alpha = np.vecdot(residual, q)
        residual -= alpha[:, None] * q
        beta = np.sqrt(np.vecdot(residual, residual))
        yield LanczosStep(q, alpha, beta)
        previous_term = beta[:, None] * q
        q = residual * (1 / np.where(beta > 0, beta, np.inf))[:, None]


def count_edge_steps(n: int) -> int:
    """Count the steps that locate a semicircle's edge, whose gaps are n^(−2/3), to about 10⁻³."""
    return min(n, round(4 * n ** (1 / 3)) + 4)


def count_norm_steps(n: int) -> int:
    """Count the steps that `estimate_norms` takes."""
    return count_edge_steps(n) if n <= MAX_DENSE_ROWS else LARGE_MATRIX_NORM_STEPS


def compute_tridiagonal_norms(diagonals: Array, off_diagonals: Array) -> Array:
    """Compute each symmetric tridiagonal matrix's norm, by bisection for its extreme eigenvalues.

    Args:
        diagonals: An array of shape (count, size).
        off_diagonals: An array of `count` rows, of which the first size − 1 columns are used.
    """
    size = diagonals.shape[1]
    if size == 1:
        return np.abs(diagonals[:, 0])

    def compute_eigenvalue(diagonal: Array, off_diagonal: Array, rank: int) -> float:
        # LAPACK is called directly, because the overhead of eigvalsh_tridiagonal exceeds its work.
        output = lapack.dstebz(diagonal, off_diagonal[: size - 1], 2, 0, 0, rank, rank, 1e-6, "E")
        return output[1][0]

    return np.array(
        [
            max(-compute_eigenvalue(*bands, 1), compute_eigenvalue(*bands, size))
            for bands in zip(diagonals, off_diagonals, strict=True)
        ]
    )


def estimate_norms(operator: Operator, rngs: Sequence[np.random.Generator]) -> Array:
    """Return each matrix's largest absolute Ritz value, a lower bound on ‖X‖₂."""
    start = np.array([rng.standard_normal(operator.n, np.float32) for rng in rngs])
    steps = islice(iterate_lanczos(operator, start), count_norm_steps(operator.n))
    diagonals, off_diagonals = np.transpose([(step.alpha, step.beta) for step in steps], (1, 2, 0))
    return compute_tridiagonal_norms(diagonals, off_diagonals)


def compute_top_ritz_pairs(
    operator: Operator, start: Array, steps: int, pair_count: int
) -> tuple[Array, Array]:
    """Approximate each matrix's largest eigenpairs, by `steps` Lanczos steps from `start`.

    The basis is reorthogonalised, so no eigenvalue is duplicated, and rounding errors do not grow.

    Returns:
        The Ritz values in descending order, of shape (count, pair_count), and their unit vectors,
        of shape (count, pair_count, n). They are NaN if a product overflows.
    """
    basis = np.empty((operator.count, steps, operator.n), operator.dtype)
    projection = np.zeros((operator.count, steps, steps))  # the lower triangle of Q X Qᵀ
    residual = start[:, None].astype(operator.dtype)
    for step in range(steps):
        known = basis[:, : step + 1]
        known[:, -1:] = normalize_vectors(residual)
        residual = operator.multiply(known[:, -1:])
        coefficients = residual @ known.mT
        projection[:, step, : step + 1] = coefficients[:, 0]
        residual -= coefficients @ known
        residual -= residual @ known.mT @ known
    if not np.isfinite(projection).all():
        projection, basis = np.zeros_like(projection), basis * np.nan
    values, vectors = np.linalg.eigh(projection)
    top = slice(None, -pair_count - 1, -1)
    return values[:, top], vectors.mT[:, top].astype(basis.dtype) @ basis


def compute_ritz_pairs(operator: Operator, start: Array, steps: int) -> tuple[Array, Array]:
    """Approximate the eigenpairs of a single matrix by at most `steps` Lanczos steps from `start`.

    Returns:
        The Ritz values in ascending order, and the unit Ritz vectors as rows.
    """
    lanczos_steps = islice(iterate_lanczos(operator, start[None]), min(steps, operator.n))
    basis, alpha, beta = (np.concatenate(field) for field in zip(*lanczos_steps, strict=True))
    values, vectors = eigh_tridiagonal(alpha.astype(float), beta[:-1].astype(float))
    return values, normalize_vectors(vectors.T.astype(basis.dtype) @ basis)
