"""The packed layout of a random vector's moments: the lower triangle of E[aaᵀ], then E[a].

Each function treats the last axis of `table` as one packed row.
"""

from functools import cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.tensor.entries import Floats


def get_rank(table: Floats) -> int:
    """Return the length r of the vector a, given that a row has length r(r + 3)/2."""
    return (isqrt(9 + 8 * table.shape[-1]) - 3) // 2


def get_means(table: Floats) -> Floats:
    """Return a view of E[a]."""
    return table[..., table.shape[-1] - get_rank(table) :]


def unpack_second_moments(table: Floats) -> Floats:
    """Return E[aaᵀ] as full symmetric matrices."""
    return table.take(_get_unpacking_indices(get_rank(table)), axis=-1)


def pack_moments(second_moments: Floats, means: Floats) -> Floats:
    """Return the packed rows of the symmetric matrices `second_moments` and the vectors `means`."""
    rows, columns = get_triangle_indices(means.shape[-1])
    return np.concatenate([second_moments[..., rows, columns], means], axis=-1)


def pack_point_masses(means: Floats) -> Floats:
    """Return the packed moments of vectors with the given `means` and zero covariance."""
    table = np.zeros((len(means), means.shape[1] * (means.shape[1] + 3) // 2))
    replace_means(table, np.ascontiguousarray(means))
    return table


@compile_kernel(nogil=True, fastmath=True)
def replace_means(table: Floats, means: Floats) -> None:
    """Set E[a] to `means` in each row of the matrix `table`, and preserve its covariance."""
    # Unsigned counters avoid the negative-index check, which would prevent vectorisation.
    rank = np.uint64(means.shape[1])
    previous = np.empty(rank)
    for i in range(len(table)):
        for r in range(rank):
            column = table.shape[1] - np.int64(rank - r)
            previous[r], table[i, column] = table[i, column], means[i, r]
        start = np.uint64(0)
        for r in range(rank):
            mean, previous_mean = means[i, r], previous[r]
            for s in range(np.uint64(r + 1)):
                table[i, start + s] += mean * means[i, s] - previous_mean * previous[s]
            start += np.uint64(r + 1)


@cache
def get_triangle_indices(rank: int) -> tuple[NDArray, NDArray]:
    """Return the row and column indices of the lower triangle, in packed order."""
    rows, columns = np.tril_indices(rank)
    return rows, columns


@cache
def _get_unpacking_indices(rank: int) -> NDArray[np.intp]:
    rows, columns = get_triangle_indices(rank)
    indices = np.empty((rank, rank), dtype=np.intp)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return indices
