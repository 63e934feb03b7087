"""Compiled loops over a strict lower triangle L.

A packed triangle stores its rows consecutively. A sparse triangle is the three arrays of CSR.
"""

import numpy as np

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.linalg.operators import Array


@compile_kernel(fastmath=True, nogil=True)
def add_packed_products(entries: Array, vectors: Array, products: Array) -> None:
    """Add (L + Lᵀ)·u to `products` for each u in `vectors`, in one pass over L.

    The loop is unrolled over four rows a, b, c and d, which eliminates most loads and stores.
    """
    vector_count, n = vectors.shape
    for top in range(0, n, 4):
        unrolled_columns = top if top + 4 <= n else 0
        start = top * (top - 1) // 2
        a, b = entries[start:], entries[start + top :]
        c, d = entries[start + 2 * top + 1 :], entries[start + 3 * top + 3 :]
        for index in range(vector_count):
            vector, product = vectors[index], products[index]
            if unrolled_columns:
                u_a, u_b, u_c, u_d = vector[top], vector[top + 1], vector[top + 2], vector[top + 3]
                sum_a = sum_b = sum_c = sum_d = np.float32(0)
                for j in range(unrolled_columns):
                    a_j, b_j = np.float32(a[j]), np.float32(b[j])
                    c_j, d_j = np.float32(c[j]), np.float32(d[j])
                    u_j = vector[j]
                    sum_a, sum_b = sum_a + a_j * u_j, sum_b + b_j * u_j
                    sum_c, sum_d = sum_c + c_j * u_j, sum_d + d_j * u_j
                    product[j] += a_j * u_a + b_j * u_b + c_j * u_c + d_j * u_d
                for offset, row_sum in enumerate((sum_a, sum_b, sum_c, sum_d)):
                    product[top + offset] += row_sum
            for row in range(top, min(top + 4, n)):
                for j in range(unrolled_columns, row):
                    entry = np.float32(entries[row * (row - 1) // 2 + j])
                    product[row] += entry * vector[j]
                    product[j] += entry * vector[row]


@compile_kernel(fastmath=True, nogil=True)
def add_packed_squares(entries: Array, energies: Array, max_squares: Array) -> None:
    """Add the squared row norms of L + Lᵀ to `energies`, and update L's column `max_squares`."""
    for row in range(len(energies)):
        values, row_sum = entries[row * (row - 1) // 2 :], np.float32(0)
        for j in range(row):
            square = np.float32(values[j]) * np.float32(values[j])
            row_sum += square
            energies[j] += square
            max_squares[j] = max(max_squares[j], square)
        energies[row] += row_sum


@compile_kernel(fastmath=True, nogil=True)
def add_sparse_products(
    row_starts: Array, columns: Array, entries: Array, vectors: Array, products: Array
) -> None:
    """Add (L + Lᵀ)·u to `products` for each u in `vectors`. Unsigned indices halve the time."""
    for index in range(len(vectors)):
        vector, product = vectors[index], products[index]
        for row in range(len(vector)):
            u_row, row_sum = vector[row], np.float32(0)
            for k in range(row_starts[row], row_starts[row + 1]):
                row_sum += entries[k] * vector[columns[k]]
                product[columns[k]] += entries[k] * u_row
            product[row] += row_sum
