"""The sufficient statistics of a densely observed tensor, as matrix products.

This does the arithmetic of every cell, observed or not, but BLAS is so much faster than a loop over
the entries that it takes less time unless the tensor is sparse. The modes form two groups, and the
modes of a group share one product with the other group, so a sweep costs two products at any order.
"""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from lsth_pipeline.tensor.completion.search import moments
from lsth_pipeline.tensor.entries import Entries, Floats
from lsth_pipeline.tensor.threads import ThreadPool

_BLOCK_ELEMENTS = 1 << 17  # Keeps the intermediate products near 1 MB,
_MIN_BLOCK_WIDTH = 32  # unless that leaves too few columns for BLAS to be efficient.


class DenseStatistics:
    """The entries' weights as a matrix, with the leading modes as rows and the others as columns.

    Attributes:
        matrix_shape: The shape of that matrix, which is as nearly square as possible.
    """

    def __init__(self, entries: Entries) -> None:
        shape = entries.shape
        split = min(range(1, len(shape)), key=lambda k: prod(shape[:k]) + prod(shape[k:]))
        self._groups = range(split), range(split, len(shape))
        self.matrix_shape = prod(shape[:split]), prod(shape[split:])
        self._table_rows = [slice(*ends) for ends in pairwise(accumulate(shape, initial=0))]
        self._cells, self._values = entries.ravel_indices(range(len(shape))), entries.values
        self._cell_weights, self._cell_values = np.zeros((2, *self.matrix_shape))
        self._products: dict[int, Floats] = {}

    def set_weights(self, weights: Floats) -> None:
        """Set the regression weight of each entry."""
        self._cell_weights.ravel()[self._cells] = weights
        self._cell_values.ravel()[self._cells] = weights * self._values

    def write_statistics(self, mode: int, table: Floats, pool: ThreadPool) -> None:
        """Do the work of `Slices.write_statistics`. A sweep must visit the modes in order."""
        width, triangle_size = table.shape[1], table.shape[1] - moments.get_rank(table)
        # The blocks do not depend on the number of threads, so neither does the rounding.
        block_width = max(_MIN_BLOCK_WIDTH, _BLOCK_ELEMENTS // max(self.matrix_shape))
        bounds = [*range(0, triangle_size, block_width), triangle_size, width]

        def write_blocks(start: int, stop: int) -> None:
            for index in range(start, stop):
                cells = self._cell_weights if bounds[index] < triangle_size else self._cell_values
                self._write_block(mode, index, cells, table[:, bounds[index] : bounds[index + 1]])

        # A multiplication in BLAS takes a fraction of the time of one in a loop.
        cost_per_block = self._cell_weights.size * width // len(bounds) // 4
        pool.run_tasks(write_blocks, pairwise(pool.split_range(len(bounds) - 1, cost_per_block)))

    def _write_block(self, mode: int, block_index: int, cells: Floats, block: Floats) -> None:
        group, other_group = self._groups
        if mode not in group:
            group, other_group, cells = other_group, group, cells.T
        if mode == group[0]:
            self._products[block_index] = cells @ self._compute_khatri_rao(block, other_group)
        # Each mode that follows is contracted, and then each mode that precedes.
        sums = self._products[block_index]
        for other in range(group[-1], mode, -1):
            factor = block[self._table_rows[other]]
            sums = np.einsum("osp,sp->op", sums.reshape(-1, *factor.shape), factor)
        for other in range(group[0], mode):
            factor = block[self._table_rows[other]]
            sums = np.einsum("sop,sp->op", sums.reshape(len(factor), -1, factor.shape[1]), factor)
        block[self._table_rows[mode]] = sums

    def _compute_khatri_rao(self, block: Floats, modes: range) -> Floats:
        """Return the columnwise Kronecker product of the rows of `block` in each of `modes`."""
        product, *factors = (block[self._table_rows[mode]] for mode in modes)
        for factor in factors:
            product = (product[:, None] * factor).reshape(-1, block.shape[1])
        return product
