"""Upper bounds on ‖X‖₂: a proof by Cholesky factorisation, and a faster randomised test."""

from itertools import cycle
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from lsth_pipeline.linalg.lanczos import compute_tridiagonal_norms, iterate_lanczos
from lsth_pipeline.linalg.operators import Array, Operator
from lsth_pipeline.linalg.scaling import StandardizedOperator

MIN_LANCZOS_STEPS = 30  # The reported norms need these steps, even if the test needs fewer.


class LanczosTest(NamedTuple):
    """The parameters of `bound_norms_by_lanczos`.

    Attributes:
        failure_probability: That a matrix whose norm exceeds the bound passes, over the start.
        max_steps: The number of steps after which a matrix remains undecided.
        seed: Of the start vector. It must be unpredictable to whoever chose the matrices; None
            takes it from the operating system.
    """

    failure_probability: float
    max_steps: int
    seed: int | None


class Spectra(NamedTuple):
    """An operator's tridiagonal Lanczos matrices, and whether each norm is below the bound."""

    diagonals: Array
    off_diagonals: Array
    is_below: Array

    @property
    def norms(self) -> Array:
        """Each matrix's largest absolute Ritz value, a lower bound on ‖X‖₂."""
        return compute_tridiagonal_norms(self.diagonals, self.off_diagonals)


def bound_norms_by_lanczos(operator: Operator, bound: float, test: LanczosTest) -> Spectra:
    """Test whether ‖X‖₂ < λ = `bound` for each matrix, by Lanczos from a random unit vector q.

    The Lanczos polynomials p_j are orthonormal under the spectral measure of q. If every Ritz value
    lies in (−λ, λ), the weight of q on an eigenvector outside that interval is at most
    1/Σ p_j(±λ)². A random q has weight below w on a fixed vector with probability at most √(2nw/π).

    The iteration does not wait for the last matrix to be decided, so a caller can append one whose
    spectrum it only reports.

    Returns:
        The Lanczos matrices. `is_below` is false for a matrix that is undecided.
    """
    count, n = operator.count, operator.n
    start = np.random.default_rng(test.seed).standard_normal(n)
    endpoints = np.array([[bound], [-bound]]) * (1 - 1e-4)  # The margin covers float32 rounding.
    min_sum_of_squares = 2 * n / np.pi / test.failure_probability**2
    polynomial, previous_term = np.ones((2, count)), np.zeros((2, count))
    sum_of_squares = np.ones((2, count))
    is_inside, is_below = np.ones(count, bool), np.zeros(count, bool)
    coefficients = []
    for _, alpha, beta in iterate_lanczos(operator, np.tile(start, (count, 1))):
        coefficients.append((alpha, beta))
        with np.errstate(all="ignore"):
            # With this sign, both values stay positive until a Ritz value crosses an endpoint.
            numerator = np.sign(endpoints) * (endpoints - alpha) * polynomial - previous_term
            polynomial, previous_term = numerator / beta, beta * polynomial
            sum_of_squares += polynomial**2
        is_inside &= (polynomial > 0).all(axis=0)
        is_below |= is_inside & (sum_of_squares.min(axis=0) > min_sum_of_squares)
        is_decided = is_below | ~is_inside
        if is_decided[:-1].all() and len(coefficients) >= min(n, MIN_LANCZOS_STEPS):
            break
        if len(coefficients) == min(n, test.max_steps):
            break
    diagonals, off_diagonals = np.transpose(coefficients, (1, 2, 0)).astype(float)
    return Spectra(diagonals, off_diagonals, is_below)


def compute_schur_complement(matrix: Array, rows: Array, sign: int, bound: float) -> Array | None:
    """Compute C = λI − X_SO (λI − sign·X_OO)⁻¹ X_OS, for S = `rows` and its complement O.

    λI − sign·X is positive definite if and only if C − sign·X_SS is.

    Args:
        matrix: X, which is overwritten.
        rows: The indices S.
        sign: 1 to bound the largest eigenvalue, or −1 to bound the smallest.
        bound: λ.

    Returns:
        C, or None if λI − sign·X_OO is not positive definite.
    """
    coupling = matrix[rows]
    coupling[:, rows] = 0
    factor = _factorize_other_rows(matrix, rows, sign, bound)
    return None if factor is None else _eliminate_other_rows(factor, coupling, bound)


def bound_norms_by_cholesky(
    base: StandardizedOperator, blocks: Array, bound: float, strips: Array | None = None
) -> Array:
    """Decide whether ‖X‖₂ < `bound`, for `base` patched with each of `blocks` and `strips`.

    The test is that bound·I ± X is positive definite. The other rows are factorised once for all
    the patches.
    """
    # A factorisation that succeeds is exact for a matrix within (n + 1)·u·trace of the input.
    safe_bound = bound * (1 - 4 * base.n**2 * np.finfo(float).eps)
    rows = base.masked_rows
    couplings = [base.get_rows(rows)] if strips is None else strips
    is_below = np.ones(len(blocks), bool)
    for sign in (1, -1):
        factor = _factorize_other_rows(base.get_rows(), rows, sign, safe_bound)
        if factor is None:
            return np.zeros(len(blocks), bool)
        if len(rows):
            complements = [_eliminate_other_rows(factor, strip, safe_bound) for strip in couplings]
            is_below &= [
                _compute_cholesky(complement - sign * block) is not None
                for complement, block in zip(cycle(complements), blocks, strict=False)
            ]
        del factor
    return is_below


def _factorize_other_rows(matrix: Array, rows: Array, sign: int, bound: float) -> Array | None:
    """Factorise λI − sign·X with `rows` decoupled, in the memory of `matrix`."""
    shifted = np.multiply(matrix, -sign, out=matrix)
    shifted[rows] = shifted[:, rows] = 0
    shifted[np.diag_indices(len(shifted))] += bound
    return _compute_cholesky(shifted)


def _compute_cholesky(matrix: Array) -> Array | None:
    """Overwrite `matrix` with its Cholesky factor; None unless it is positive definite."""
    factor, error_code = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    # LAPACK reports success on NaN, which any overflow propagates to the diagonal.
    return None if error_code or not np.isfinite(factor.diagonal()).all() else factor


@np.errstate(over="ignore", invalid="ignore")
def _eliminate_other_rows(factor: Array, coupling: Array, bound: float) -> Array:
    solution = solve_triangular(factor, coupling.T, lower=True, check_finite=False)
    return bound * np.eye(len(coupling)) - solution.T @ solution
