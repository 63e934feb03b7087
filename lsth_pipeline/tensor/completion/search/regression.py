"""The exact update of one mode: a ridge regression for each slice.

The sufficient statistics cost m·rank²/2 multiplications. The linear systems are too small for
LAPACK to be efficient, so a batch of them is solved together, one per SIMD lane.
"""

from itertools import pairwise

import numba
import numpy as np

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.entries import Floats
from lsth_pipeline.tensor.threads import ThreadPool

_LANE_COUNT = 32
_BLOCK_SIZE = 4  # The pivots that are eliminated in one pass over the systems.


def solve_regressions(
    rows: Floats, prior: Floats, noise_variance: float, pool: ThreadPool
) -> Floats:
    """Convert one mode's `rows` from sufficient statistics to posterior moments, in place.

    With S and t the sufficient statistics of a slice, its row has mean (S + R)⁻¹(t + q) and
    covariance `noise_variance`·(S + R)⁻¹.

    Args:
        rows: The packed S and t of each slice.
        prior: The ridge matrix R and the vector q = R·(prior mean), as one packed row.
        noise_variance: The variance of the noise in one entry.
        pool: The threads that process the slices.

    Returns:
        Σ E[aᵀSa − 2aᵀt] and Σ log det(covariance), over the rows.
    """
    rank, objective_terms = moments.get_rank(rows), np.empty((len(rows), 2))

    def solve_chunk(start: int, stop: int) -> None:
        lane_count = min(_LANE_COUNT, (len(rows) + 7) // 8 * 8)
        chunks = rows[start:stop], objective_terms[start:stop]
        _solve_rows(*chunks, prior, noise_variance, rank, lane_count)

    pool.run_tasks(solve_chunk, pairwise(pool.split_range(len(rows), rank * len(prior))))
    return objective_terms.sum(axis=0)


@compile_kernel(nogil=True, fastmath=True, error_model="numpy")
def _solve_rows(
    rows: Floats,
    objective_terms: Floats,
    prior: Floats,
    noise_variance: float,
    rank: int,
    lane_count: int,
) -> None:
    """Do the work of `solve_regressions`, with one row of `objective_terms` per row."""
    triangle_size = np.uint64(len(prior) - rank)
    systems, solution = np.empty((len(prior), lane_count)), np.empty(len(prior))
    for start in range(0, len(rows), lane_count):
        for lane in range(lane_count):
            i = min(start + lane, len(rows) - 1)
            for p in range(len(prior)):
                systems[p, lane] = rows[i, p] + prior[p]
        pivots = invert_systems(systems, rank)
        for i in range(start, min(start + lane_count, len(rows))):
            for p in range(len(prior)):
                solution[p] = systems[p, i - start]
            error, log_det = 0.0, 0.0
            for r in range(np.uint64(rank)):
                mean, first = solution[triangle_size + r], _get_packed_index(r, 0)
                error -= 2 * mean * rows[i, triangle_size + r]
                log_det += np.log(noise_variance / pivots[r, i - start])
                rows[i, triangle_size + r] = mean
                # The loop below counts each entry twice, but the diagonal occurs once.
                error -= rows[i, first + r] * (mean * mean - noise_variance * solution[first + r])
                for s in range(np.uint64(r + 1)):
                    q = first + s
                    moment = mean * solution[triangle_size + s] - noise_variance * solution[q]
                    error += 2 * rows[i, q] * moment
                    rows[i, q] = moment
            objective_terms[i, 0], objective_terms[i, 1] = error, log_det


@numba.njit(fastmath=True, error_model="numpy")
def invert_systems(systems: Floats, rank: int) -> Floats:
    """Transform the packed [G; tᵀ] in each lane to [−G⁻¹; (G⁻¹t)ᵀ], and return the pivots.

    Each step of Gauss–Jordan elimination clears the pivot's row and column, and subtracts the outer
    product of `columns[b]` and `scaled[b]`. The subtractions are deferred to the end of a block.
    """
    lane_count = systems.shape[1]
    pivots = np.empty((rank, lane_count))
    column, inverse = np.empty((rank + 1, lane_count)), np.empty(lane_count)
    for r in range(rank):  # Without noise, a system can be numerically singular.
        for lane in range(lane_count):
            pivots[r, lane] = 1e-14 * systems[_get_packed_index(r, r), lane]
    for first in range(0, rank, _BLOCK_SIZE):
        columns = np.zeros((rank + 1, _BLOCK_SIZE, lane_count))
        scaled = np.zeros((rank + 1, _BLOCK_SIZE, lane_count))
        for b in range(min(_BLOCK_SIZE, rank - first)):
            k = first + b
            for r in range(rank + 1):
                p = _get_packed_index(r, k)
                for lane in range(lane_count):
                    value = systems[p, lane]
                    for c in range(_BLOCK_SIZE - 1):
                        value -= scaled[r, c, lane] * columns[k, c, lane]
                    systems[p, lane], column[r, lane] = 0.0, value
            for lane in range(lane_count):
                pivots[k, lane] = max(pivots[k, lane], column[k, lane])
                column[k, lane], inverse[lane] = -1.0, 1 / pivots[k, lane]
                for c in range(_BLOCK_SIZE):
                    columns[k, c, lane] = scaled[k, c, lane] = 0.0
            for r in range(rank + 1):
                for lane in range(lane_count):
                    columns[r, b, lane] = column[r, lane]
                    scaled[r, b, lane] = column[r, lane] * inverse[lane]
        for r in range(rank + 1):
            start = _get_packed_index(r, 0)
            for s in range(np.uint64(r + (r < rank))):
                for lane in range(lane_count):
                    value = systems[start + s, lane]
                    for c in range(_BLOCK_SIZE):
                        value -= columns[r, c, lane] * scaled[s, c, lane]
                    systems[start + s, lane] = value
    return pivots


@numba.njit
def _get_packed_index(r: int, s: int) -> np.uint64:
    """Return the index of entry (r, s) in a packed triangle, unsigned to allow vectorisation."""
    high, low = max(np.int64(r), np.int64(s)), min(np.int64(r), np.int64(s))
    return np.uint64(high * (high + 1) // 2 + low)
