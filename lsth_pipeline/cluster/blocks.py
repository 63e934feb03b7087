"""A Dask array as the storage of a table, so that no process holds more than a few chunks."""

from collections.abc import Callable, Iterable
from itertools import batched, pairwise
from typing import Any

import dask
import numpy as np

from lsth_pipeline.pca.tables import ArrayBlocks, Block

MAX_MERGED_CHUNK_BYTES = 2**25  # the size of the chunks of whole rows that replace narrower ones
FAN_IN = 8  # the outputs that one task combines


class DaskBlocks:
    """The `RowBlocks` of a Dask array, computed on `client`, or else by Dask's current default."""

    def __init__(self, array: Any, client: Any = None) -> None:
        if array.numblocks[1] > 1:
            array = array.rechunk({0: "auto", 1: -1}, block_size_limit=MAX_MERGED_CHUNK_BYTES)
        self.shape: tuple[int, int] = array.shape
        self.dtype: np.dtype = array.dtype
        self._array, self._client = array, client

    def reduce_blocks[T](
        self, function: Callable[[Block, slice], T], combine: Callable[[Iterable[T]], T]
    ) -> T:
        bounds = pairwise(np.cumsum([0, *self._array.chunks[0]]).tolist())
        shared_function = dask.delayed(function, traverse=False)  # serialised once for all chunks
        parts = [
            dask.delayed(_reduce_chunk)(shared_function, combine, chunk, start)
            for chunk, (start, stop) in zip(self._array.to_delayed().ravel(), bounds, strict=True)
            if start < stop
        ]
        # An output can have p rows, so the outputs of all chunks need not fit in one process.
        while len(parts) > FAN_IN:
            parts = [dask.delayed(combine)(group) for group in batched(parts, FAN_IN, strict=False)]
        return combine(dask.compute(*parts, scheduler=self._client))


def _reduce_chunk[T](
    function: Callable[[Block, slice], T],
    combine: Callable[[Iterable[T]], T],
    chunk: Block,
    first_row: int,
) -> T:
    return ArrayBlocks(chunk, first_row).reduce_blocks(function, combine)
