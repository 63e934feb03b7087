"""The entries of one mode grouped by slice, and the sufficient statistics of each slice."""

from itertools import pairwise

import numba
import numpy as np
from numpy.typing import NDArray

from lsth_pipeline.kernels import compile_kernel
from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.entries import Entries, Floats
from lsth_pipeline.tensor.threads import ThreadPool


class Slices:
    """The entries sorted by their index along one mode, in a compressed sparse row layout.

    Attributes:
        table_rows: This mode's rows of the moment table.
        entry_counts: The number of entries in each slice.
        weight_sums: Σ weight over each slice; assigned by `set_weights`.
        energy: Σ weight·y² over all entries; assigned by `set_weights`.
    """

    def __init__(self, entries: Entries, mode: int) -> None:
        offsets = np.cumsum([0, *entries.shape], dtype=np.int32)
        self.table_rows = slice(offsets[mode], offsets[mode + 1])
        # NumPy uses radix sort for 16-bit keys, which is several times faster.
        keys = entries.indices[:, mode].astype(np.min_scalar_type(entries.shape[mode]))
        self._order = np.argsort(keys, kind="stable")
        self.entry_counts = entries.count_per_slice(mode)
        self._indptr = np.concatenate([[0], np.cumsum(self.entry_counts)])
        self._other_rows = np.empty((len(entries), entries.order - 1), dtype=np.uint32)
        for column, other_mode in enumerate(np.delete(np.arange(entries.order), mode)):
            sorted_indices = entries.indices[:, other_mode][self._order]
            self._other_rows[:, column] = sorted_indices + offsets[other_mode]
        self._values = entries.values[self._order]

    def set_weights(self, weights: Floats) -> None:
        """Set the regression weight of each entry, in the original order of the entries."""
        self._weights = weights[self._order]
        self.energy = np.einsum("e,e,e", self._weights, self._values, self._values)
        is_nonempty = self.entry_counts > 0
        self.weight_sums = np.zeros(len(self.entry_counts))
        self.weight_sums[is_nonempty] = np.add.reduceat(
            self._weights, self._indptr[:-1][is_nonempty]
        )

    def get_arrays(self, start: int, stop: int) -> tuple[NDArray, NDArray, Floats, Floats]:
        """Return the kernel arguments for the slices in range(`start`, `stop`).

        These are the slices' index pointers, followed by every entry's table rows in the other
        modes, value and weight.
        """
        return self._indptr[start : stop + 1], self._other_rows, self._values, self._weights

    def split_evenly(self, pool: ThreadPool, cost_per_entry: int) -> list[tuple[int, int]]:
        """Return one range of slices per thread, with approximately equal entry counts."""
        slice_count = len(self.entry_counts)
        split_points = pool.split_range(len(self._values), cost_per_entry)[1:-1]
        if not split_points:
            return [(0, slice_count)]
        return list(pairwise([0, *self._indptr.searchsorted(split_points).tolist(), slice_count]))

    def write_statistics(self, table: Floats, pool: ThreadPool) -> None:
        """Overwrite this mode's rows of `table` with the slices' sufficient statistics.

        Each row receives Σ weight·E[hhᵀ] and Σ weight·y·E[h], where h = b_j∘c_k∘⋯.
        """
        rows, width = table[self.table_rows], table.shape[1]
        triangle_size = width - moments.get_rank(table)

        def write_rows(start: int, stop: int) -> None:
            arrays = self.get_arrays(start, stop)
            _sum_slices(*arrays, table, triangle_size, rows[start:stop], np.empty(width))

        pool.run_tasks(write_rows, self.split_evenly(pool, width))


@compile_kernel(nogil=True)
def _sum_slices(
    indptr: NDArray[np.int64],
    other_rows: NDArray[np.uint32],
    values: Floats,
    weights: Floats,
    table: Floats,
    triangle_size: int,
    out: Floats,
    scratch: Floats,
) -> None:
    for row in range(len(out)):
        span = slice(indptr[row], indptr[row + 1])
        _sum_slice(
            other_rows[span], values[span], weights[span], table, triangle_size, out[row], scratch
        )


@numba.njit(fastmath=True)
def _sum_slice(
    other_rows: NDArray[np.uint32],
    values: Floats,
    weights: Floats,
    table: Floats,
    triangle_size: int,
    sums: Floats,
    scratch: Floats,
) -> None:
    """Fill `sums`, using the factor weight up to `triangle_size` and weight·y after it."""
    sums[:] = 0.0
    # Unsigned counters avoid the negative-index check, which would prevent vectorisation.
    split, width = np.uint64(triangle_size), np.uint64(len(sums))
    # At order 3, the loop is unrolled to process four entries per pass over `sums`.
    unrolled_count = len(values) // 4 * 4 if other_rows.shape[1] == 2 else 0
    for e in range(0, unrolled_count, 4):
        b0, c0 = other_rows[e, 0], other_rows[e, 1]
        b1, c1 = other_rows[e + 1, 0], other_rows[e + 1, 1]
        b2, c2 = other_rows[e + 2, 0], other_rows[e + 2, 1]
        b3, c3 = other_rows[e + 3, 0], other_rows[e + 3, 1]
        w0, w1, w2, w3 = weights[e], weights[e + 1], weights[e + 2], weights[e + 3]
        for start, stop in ((np.uint64(0), split), (split, width)):
            for p in range(start, stop):
                sums[p] += (
                    w0 * table[b0, p] * table[c0, p]
                    + w1 * table[b1, p] * table[c1, p]
                    + w2 * table[b2, p] * table[c2, p]
                    + w3 * table[b3, p] * table[c3, p]
                )
            w0, w1 = w0 * values[e], w1 * values[e + 1]
            w2, w3 = w2 * values[e + 2], w3 * values[e + 3]
    last_mode = other_rows.shape[1] - 1
    for e in range(unrolled_count, len(values)):
        # `scratch` caches the product over all modes but the last. Entries are usually sorted, so
        # consecutive entries often have the same product.
        is_cached = e > unrolled_count
        for mode in range(last_mode):
            is_cached = is_cached and other_rows[e, mode] == other_rows[e - 1, mode]
        if not is_cached:
            scratch[:] = 1.0
            for b in other_rows[e, :last_mode]:
                for p in range(width):
                    scratch[p] *= table[b, p]
        c, weight = other_rows[e, last_mode], weights[e]
        for start, stop in ((np.uint64(0), split), (split, width)):
            for p in range(start, stop):
                sums[p] += weight * scratch[p] * table[c, p]
            weight *= values[e]
