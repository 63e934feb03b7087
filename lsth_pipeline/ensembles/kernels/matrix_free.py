"""Compiled loops of the matrix-free samplers: their products, and their tridiagonal models."""

import numpy as np

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.linalg.operators import Array

BISECTION_STEPS = 24  # Each step gives one bit of a float32 mantissa.


@compile_kernel(fastmath=True, nogil=True)
def multiply_matrix_free(
    pairs: Array,
    terms: Array,
    ranks: Array,
    first_normals: int,
    parallel_scale: float,
    block: Array,
) -> Array:
    """Multiply `block` by each matrix X = Σ_j [q_j w_j]·T_j·[q_j w_j]ᵀ, and extend its basis.

    Gram–Schmidt runs twice if the first pass halves the norm of a vector. If the second does too,
    then the vector was within the span up to rounding error (Kahan's criterion), and adds no pair.

    Args:
        pairs: The vectors q_j and w_j, of shape (count, 2, capacity, length), padded with zeros to
            a length of at least n. An unused pair holds standard normals in place of w_j.
        terms: The symmetric matrices T_j, of shape (count, capacity, 2, 2).
        ranks: The number of pairs in each basis, which is updated.
        first_normals: The index of the pair whose normals belong to the first vector.
        parallel_scale: The factor on the component of w_j along q_j.
        block: The vectors, of shape (count, vector_count, n).
    """
    count, vector_count, n = block.shape
    capacity, length = pairs.shape[2:]
    products = np.empty((count, vector_count, n), np.float32)
    # Unpacking an array would lose the contiguity that lets the loops vectorise.
    vectors, coefficients = (
        np.zeros((3, length), np.float32),
        np.empty((2, capacity + 3), np.float32),
    )
    u, residual, product = vectors[0], vectors[1], vectors[2]
    on_q, on_w = coefficients[0], coefficients[1]
    for matrix in range(count):
        qs, ws = pairs[matrix, 0], pairs[matrix, 1]
        for vector in range(vector_count):
            rank = ranks[matrix]
            _copy_scaled(block[matrix, vector], 1.0, u)
            _copy_scaled(u, 1.0, residual)
            previous_square, square = _compute_dot(u, u), _project_out(qs, rank, residual, on_q)
            if square <= previous_square / 4:
                previous_square, square = square, _project_out(qs, rank, residual, on_w)
            if square > previous_square / 4:
                _copy_scaled(residual, square**-0.5, qs[rank])
                on_q[rank], normals = square**0.5, ws[first_normals + vector]
                _compute_dots(qs, rank + 1, normals, on_w)
                on_w[rank] *= 1 - parallel_scale
                _copy_scaled(normals, 1.0, residual)
                _subtract_rows(qs, rank + 1, on_w, residual)
                _copy_scaled(residual, n**-0.5, ws[rank])
                ranks[matrix] = rank = rank + 1
            _compute_dots(ws, rank, u, on_w)
            for j in range(rank):
                on_q[j], on_w[j] = (
                    terms[matrix, j, 0, 0] * on_q[j] + terms[matrix, j, 0, 1] * on_w[j],
                    terms[matrix, j, 1, 0] * on_q[j] + terms[matrix, j, 1, 1] * on_w[j],
                )
            product[:] = 0
            _subtract_rows(ws, rank, on_w, product)
            _subtract_rows(qs, rank, on_q, product)
            _copy_scaled(product[:n], -1.0, products[matrix, vector])
    return products


@compile_kernel(fastmath=True, forceinline=True)
def _copy_scaled(source: Array, factor: float, target: Array) -> None:
    for k in range(len(source)):
        target[k] = np.float32(factor) * source[k]


@compile_kernel(fastmath=True, forceinline=True)
def _compute_dot(first: Array, second: Array) -> np.float32:
    total = np.float32(0)
    for k in range(len(first)):
        total += first[k] * second[k]
    return total


@compile_kernel(fastmath=True, forceinline=True)
def _project_out(rows: Array, count: int, vector: Array, dots: Array) -> np.float32:
    """Move the components of `vector` along `count` rows to `dots`; return its new squared norm."""
    _compute_dots(rows, count, vector, dots)
    _subtract_rows(rows, count, dots, vector)
    return _compute_dot(vector, vector)


@compile_kernel(fastmath=True, forceinline=True)
def _compute_dots(rows: Array, count: int, vector: Array, dots: Array) -> None:
    """Set `dots` to `rows[:count] @ vector`, four rows at a time. It needs 3 spare entries."""
    last = count - 1
    for j in range(0, count, 4):
        a, b = rows[j], rows[min(j + 1, last)]
        c, d = rows[min(j + 2, last)], rows[min(j + 3, last)]
        sum_a = sum_b = sum_c = sum_d = np.float32(0)
        for k in range(len(vector)):
            sum_a, sum_b = sum_a + a[k] * vector[k], sum_b + b[k] * vector[k]
            sum_c, sum_d = sum_c + c[k] * vector[k], sum_d + d[k] * vector[k]
        dots[j], dots[j + 1], dots[j + 2], dots[j + 3] = sum_a, sum_b, sum_c, sum_d


@compile_kernel(fastmath=True, forceinline=True)
def _subtract_rows(rows: Array, count: int, weights: Array, vector: Array) -> None:
    """Subtract `weights[:count] @ rows[:count]` from `vector`. It zeroes 3 spare `weights`."""
    last = count - 1
    weights[count] = weights[count + 1] = weights[count + 2] = 0
    for j in range(0, count, 4):
        a, b = rows[j], rows[min(j + 1, last)]
        c, d = rows[min(j + 2, last)], rows[min(j + 3, last)]
        w_a, w_b, w_c, w_d = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        for k in range(len(vector)):
            vector[k] -= w_a * a[k] + w_b * b[k] + w_c * c[k] + w_d * d[k]


@compile_kernel(error_model="numpy", nogil=True)
def bisect_tridiagonal_norms(diagonals: Array, off_diagonal_squares: Array) -> Array:
    """Compute the norms of symmetric tridiagonal matrices T, one for each column of the bands.

    ‖T‖ < x if and only if the Cholesky pivots of x − T and x + T are all positive. The inner loops
    run over the matrices, so that they vectorise.
    """
    size, count = diagonals.shape
    norms, steps = np.zeros(count), np.zeros(count)
    for row in range(size):
        for k in range(count):
            # Gershgorin's bound is at most three times the largest entry.
            off_diagonal = off_diagonal_squares[row - 1, k] ** 0.5 if row else 0.0
            steps[k] = max(steps[k], 1.5 * abs(diagonals[row, k]), 1.5 * off_diagonal)
    upper_pivots, lower_pivots, min_pivots = np.empty(count), np.empty(count), np.empty(count)
    for _ in range(BISECTION_STEPS):
        for k in range(count):
            upper_pivots[k] = norms[k] + steps[k] - diagonals[0, k]
            lower_pivots[k] = norms[k] + steps[k] + diagonals[0, k]
            min_pivots[k] = min(upper_pivots[k], lower_pivots[k])
        for row in range(1, size):
            for k in range(count):
                x, square = norms[k] + steps[k], off_diagonal_squares[row - 1, k]
                upper_pivots[k] = x - diagonals[row, k] - square / upper_pivots[k]
                lower_pivots[k] = x + diagonals[row, k] - square / lower_pivots[k]
                min_pivots[k] = min(min_pivots[k], upper_pivots[k], lower_pivots[k])
        for k in range(count):
            norms[k] += steps[k] * (min_pivots[k] <= 0)
            steps[k] /= 2
    return norms
