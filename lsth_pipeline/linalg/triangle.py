"""Products of a large symmetric matrix with a few vectors, from its lower triangle.

Such a product is bound by memory. BLAS reads the whole matrix, and first copies it if there are
several vectors. This kernel reads each entry once, and applies both it and its transpose.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.linalg.threads import map_in_threads

PANEL_HEIGHT = 4  # the kernel is unrolled over this many rows
PART_COUNT = 8


def multiply_by_triangle(matrix: NDArray[Any], vectors: NDArray[Any]) -> NDArray[Any]:
    """Return `vectors @ matrix`, for a C-contiguous `matrix` and vectors as rows."""
    n, vectors = len(matrix), np.ascontiguousarray(vectors, matrix.dtype)
    # The number of parts is fixed, so that rounding does not depend on the number of threads.
    products = np.zeros((PART_COUNT, *vectors.shape), matrix.dtype)
    map_in_threads(
        lambda part: _add_panels(matrix, vectors, products[part], part), range(PART_COUNT), n
    )
    product, end = products.sum(axis=0), n - n % PANEL_HEIGHT
    product[:, :end] += vectors[:, end:] @ matrix[end:, :end]
    product[:, end:] = vectors @ matrix[end:].T
    return product


@compile_kernel(nogil=True, fastmath={"reassoc", "contract"})
def _add_panels(
    matrix: NDArray[Any], vectors: NDArray[Any], products: NDArray[Any], part: int
) -> None:
    """Add the products with every `PART_COUNT`-th whole panel of rows, starting at panel `part`."""
    for i in range(part * PANEL_HEIGHT, len(matrix) - PANEL_HEIGHT + 1, PART_COUNT * PANEL_HEIGHT):
        row0, row1, row2, row3 = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for index in range(len(vectors)):
            x, y = vectors[index], products[index]
            x0, x1, x2, x3 = x[i], x[i + 1], x[i + 2], x[i + 3]
            sum0 = sum1 = sum2 = sum3 = matrix.dtype.type(0)
            for j in range(i):
                a0, a1, a2, a3, xj = row0[j], row1[j], row2[j], row3[j], x[j]
                sum0, sum1 = sum0 + a0 * xj, sum1 + a1 * xj
                sum2, sum3 = sum2 + a2 * xj, sum3 + a3 * xj
                y[j] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
            for j, total in enumerate((sum0, sum1, sum2, sum3), i):
                y[j] += total + row0[j] * x0 + row1[j] * x1 + row2[j] * x2 + row3[j] * x3
