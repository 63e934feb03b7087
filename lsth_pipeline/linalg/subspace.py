"""Randomised subspace iteration, for a few eigenpairs of a dense symmetric matrix."""

import numpy as np

from lsth_pipeline.linalg.operators import Array

ITERATION_COUNT = 4  # each multiplies by the matrix twice


def compute_leading_eigenpairs(matrix: Array, count: int = 6) -> tuple[Array, Array]:
    """Return the `count` eigenvalues of largest magnitude, and their eigenvectors as rows.

    They are exact if `matrix` has at most 8·`count` rows. Otherwise only those that are separated
    from the rest of the spectrum are accurate, and no magnitude is overestimated.
    """
    if len(matrix) > 8 * count:
        basis = np.random.default_rng(0).standard_normal((len(matrix), 2 * count), np.float32)
        for _ in range(ITERATION_COUNT):
            basis = np.linalg.qr(matrix @ (matrix @ basis))[0]
        values, rotation = np.linalg.eigh(basis.T @ matrix @ basis)
        vectors = basis @ rotation
    else:
        values, vectors = np.linalg.eigh(matrix)
    order = np.argsort(-np.abs(values))[:count]
    return values[order], vectors[:, order].T
