"""The quadratic forms that bound the quadratic and cubic parts of a formula's polynomial.

Both classes implement `forms.QuadraticForm`.
"""

from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise, permutations
from math import ceil, isqrt

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lsth_pipeline import limits
from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.tensor.entries import Floats
from lsth_pipeline.tensor.formulas import Integers, Terms
from lsth_pipeline.tensor.threads import ThreadPool


class PairForm:
    """The matrix M such that xᵀMx equals the quadratic part, Σ w·x_i·x_j."""

    relative_gap = 0.015

    def __init__(self, terms: Terms) -> None:
        variables, n = _renumber_variables(terms.variables)
        upper = sparse.csr_array((terms.coefficients / 2, tuple(variables.T)), shape=(n, n))
        self._matrix = upper + upper.T
        squares = self._matrix.power(2)
        # The row of x₀ has a much larger norm than the others, so this needs several iterations.
        self.diagonal_profile = _balance_profile(np.ones(n), squares.dot, iteration_count=10)

    def matvec(self, vector: Floats) -> Floats:
        return self._matrix @ vector

    def to_dense(self) -> Floats:
        return self._matrix.toarray()

    def bound_polynomial(self, form_bound: float) -> int:
        """Round `form_bound` down, which is valid because the polynomial is integer-valued."""
        return int(form_bound)


class ResolutionForm:
    """The matrix M of the paper's resolution step (Lemma 3.4), for the symmetrised tensor Z.

    Write f = Σ w·x_i·x_j·x_k = ⅓ Σ_i x_i·g_i, where g_i collects the terms that contain x_i. By
    Cauchy–Schwarz, f² ≤ (n/9)·Σ g_i², and Σ g_i² = 3Σw² + uᵀMu with u_jl = x_j·x_l. Two terms that
    contain x_i have the resolvent x_j·x_k·x_l·x_m, which enters M as u_jl·u_km and u_jm·u_kl. Each
    index of M takes one variable from each term, which keeps ‖M‖ small.
    """

    relative_gap = 0.04  # Products are expensive, and the bound grows only as √(1 + gap).

    def __init__(self, terms: Terms) -> None:
        variables, n = _renumber_variables(terms.variables)
        _require_within_limits(variables, n)
        self._variable_count = n
        self._constant_term = 3 * int((terms.coefficients**2).sum())
        # Z is stored in CSR format: row i·n + j has the value Z_ijk in column k.
        columns = variables.T.astype(np.int32)
        i, j, k = np.hstack([columns[list(order)] for order in permutations(range(3))])
        tensor = sparse.csr_array(
            (np.tile(terms.coefficients.astype(float), 6), (i * n + j, k)), shape=(n * n, n)
        )
        tensor.sort_indices()
        self._indptr = tensor.indptr.astype(np.uint32)
        self._j_indices = np.repeat(
            np.tile(np.arange(n, dtype=np.uint16), n), np.diff(tensor.indptr)
        )
        self._k_indices = tensor.indices.astype(np.uint16)
        self._weights = tensor.data
        # For each entry Z_ijk, the position of row j·n + k. Looking it up would miss the cache.
        self._rotated_starts = self._indptr[self._j_indices.astype(np.int32) * n + self._k_indices]

        # M has a row only for each pair that occurs in a resolvent. These counts are exact.
        self._pairs = np.flatnonzero(~np.tri(n, dtype=bool))  # The flat index j·n + l, for j < l.
        ones = np.ones(len(self._pairs))
        counts = self._apply_with_weights(np.ones_like(self._weights), ones)
        self._pairs, counts = self._pairs[counts > 0], counts[counts > 0]

        def apply_squares(vector: Floats) -> Floats:
            # The lower bound holds for any integer weights, and guards against cancellation.
            product = self._apply_with_weights(self._weights**2, vector)
            return product.clip(counts * vector.min(initial=np.inf))

        self.diagonal_profile = _balance_profile(np.sqrt(counts), apply_squares, iteration_count=3)

    def matvec(self, vector: Floats) -> Floats:
        return self._apply_with_weights(self._weights, vector)

    def to_dense(self) -> Floats:
        size = len(self.diagonal_profile)
        first_variables, second_variables = np.divmod(self._pairs, self._variable_count)
        pair_ids = self._unpack_pairs(np.arange(size, dtype=np.uint32))
        pair_ids += pair_ids.T
        matrix = np.zeros((size, size))

        def fill_chunk(start: int, stop: int) -> None:
            chunks = first_variables[start:stop], second_variables[start:stop], matrix[start:stop]
            _fill_rows(self._indptr, self._k_indices, self._weights, pair_ids, *chunks)

        with ThreadPool() as pool:
            pool.run_tasks(fill_chunk, pairwise(pool.split_range(size, size)))
        return matrix

    def bound_polynomial(self, form_bound: float) -> int:
        """Return the bound on f implied by uᵀMu ≤ `form_bound`, in exact integer arithmetic."""
        return isqrt(self._variable_count * (self._constant_term + ceil(Fraction(form_bound))) // 9)

    def _apply_with_weights(self, weights: Floats, vector: Floats) -> Floats:
        """Return M·`vector`, with `weights` substituted for the nonzero values of Z."""
        upper, n = self._unpack_pairs(vector), self._variable_count
        tensor = self._indptr[::n].copy(), self._rotated_starts, self._j_indices, self._k_indices
        product = np.zeros((n, n))

        def compute_rows(start: int, stride: int) -> None:
            _accumulate_product(*tensor, weights, upper, start, stride, product)

        with ThreadPool() as pool:  # The rows differ in cost, so they are assigned round-robin.
            stride = len(pool.split_range(n, len(weights) // 4)) - 1
            pool.run_tasks(compute_rows, [(start, stride) for start in range(stride)])
        return _symmetrize_pairs(product, self._pairs)

    def _unpack_pairs(self, vector: NDArray) -> NDArray:
        """Convert a vector indexed by variable pairs to a strictly upper triangular matrix."""
        upper = np.zeros(self._variable_count**2, dtype=vector.dtype)
        upper[self._pairs] = vector
        return upper.reshape(self._variable_count, -1)


def _balance_profile(
    profile: Floats, apply_squares: Callable[[Floats], Floats], iteration_count: int
) -> Floats:
    """Iterate towards d_i = Σ_j M_ij²/d_j, the diagonal of minimum trace for random signs."""
    for _ in range(iteration_count):
        profile = np.sqrt(profile * apply_squares(1 / profile))
    return profile


def _renumber_variables(variables: Integers) -> tuple[Integers, int]:
    """Map the distinct `variables` to range(n), and return the new array and n."""
    distinct, inverse = np.unique(variables, return_inverse=True)
    return inverse.reshape(variables.shape), len(distinct)


def _require_within_limits(variables: Integers, n: int) -> None:
    limits.require_count(
        "the number of variables in clauses of three", n, 3, limits.MAX_RESOLVED_VARIABLES
    )
    degrees = np.bincount(variables.ravel())
    resolvent_count = int((degrees * (degrees - 1) // 2).sum())
    max_resolvents = limits.MAX_RESOLVENTS * (
        10 if n * (n - 1) // 2 <= limits.MAX_PROOF_SIZE else 1
    )
    limits.require_count(
        "the number of clause pairs with a common variable", resolvent_count, 0, max_resolvents
    )


@compile_kernel(nogil=True)
def _fill_rows(
    indptr: NDArray[np.uint32],
    k_indices: NDArray[np.uint16],
    weights: Floats,
    pair_ids: NDArray[np.uint32],
    first_variables: Integers,
    second_variables: Integers,
    rows: Floats,
) -> None:
    """Accumulate M[jp, kq] = ½ Σ_i Z_ijk·Z_ipq, over distinct terms, into `rows`.

    If two terms have a second variable in common, one pairing would pair that variable with
    itself, so the other pairing has twice the weight.
    """
    n = len(pair_ids)
    for index in range(len(rows)):
        j, p, row = first_variables[index], second_variables[index], rows[index]
        for i in range(n):
            for first in range(indptr[i * n + j], indptr[i * n + j + 1]):
                k = k_indices[first]
                for second in range(indptr[i * n + p], indptr[i * n + p + 1]):
                    q, weight = k_indices[second], weights[first] * weights[second]
                    if k != q and (k != p or q != j):
                        row[pair_ids[k, q]] += weight if k == p or q == j else weight / 2


@compile_kernel(nogil=True, fastmath=True)
def _accumulate_product(
    slice_indptr: NDArray[np.uint32],
    rotated_starts: NDArray[np.uint32],
    j_indices: NDArray[np.uint16],
    k_indices: NDArray[np.uint16],
    weights: Floats,
    upper: Floats,
    first_row: int,
    stride: int,
    product: Floats,
) -> None:
    """Accumulate the rows `first_row::stride` of H into `product`, where M·V = (H + Hᵀ)/2.

    V is U + Uᵀ for the triangle U = `upper`, and H = Σ_i Z_i·U·Z_i. The last loop adds the
    double-weight pairings and subtracts each term's product with itself.
    """
    n = len(upper)
    combined_row, symmetric_row = np.empty(n), np.empty(n)
    for j in range(first_row, n, stride):
        for k in range(n):
            symmetric_row[k] = upper[min(j, k), max(j, k)]
        stop = np.uint64(slice_indptr[j])
        while stop < slice_indptr[j + 1]:
            # The entries in range(start, stop) are Z_jik = Z_ijk, which is row j of Z_i.
            start, i = stop, j_indices[stop]
            while stop < slice_indptr[j + 1] and j_indices[stop] == i:
                stop += np.uint64(1)
            slice_stop = slice_indptr[i + 1]
            if (stop - start - 1) * (slice_stop - slice_indptr[i]) < n:
                for first in range(start, stop):
                    k, weight = k_indices[first], weights[first]
                    for e in range(rotated_starts[first], slice_stop):
                        product[j, k_indices[e]] += weight * weights[e] * upper[k, j_indices[e]]
            else:  # Forming row j of Z_i·U costs less than further passes over Z_i.
                combined_row[:] = 0.0
                for e in range(start, stop):
                    k, weight = k_indices[e], weights[e]
                    for q in range(np.uint64(k), np.uint64(n)):
                        combined_row[q] += weight * upper[k, q]
                for e in range(rotated_starts[start], slice_stop):
                    product[j, k_indices[e]] += weights[e] * combined_row[j_indices[e]]
            diagonal = 0.0
            for e in range(start, stop):
                diagonal += weights[e] * symmetric_row[k_indices[e]]
            for e in range(start, stop):
                k, weight = k_indices[e], weights[e]
                product[j, k] += weight * (diagonal - 1.5 * weight * symmetric_row[k])


@compile_kernel(nogil=True)
def _symmetrize_pairs(matrix: Floats, pairs: Integers) -> Floats:
    """Return (H + Hᵀ)/2 at the flat indices `pairs`, for H = `matrix`."""
    values = np.empty(len(pairs))
    for index, pair in enumerate(pairs):
        row, column = divmod(np.uint32(pair), np.uint32(len(matrix)))
        values[index] = (matrix[row, column] + matrix[column, row]) / 2
    return values
