"""A table of samples × features as a `Dataset`. It is read in blocks of rows, and never copied."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from lsth_pipeline.linalg.operators import Array
from lsth_pipeline.pca.candidates import propose_separate_groups
from lsth_pipeline.pca.spectrum import (
    MIN_EFFECT,
    SEARCH_TOLERANCE,
    Spectrum,
    compute_top_eigenpairs,
    orient_vectors,
)

BLOCK_ENTRY_COUNT = 2**17  # a dense block stays in cache for both of its products
MIN_BLOCK_ROWS = 64  # fewer rows would not amortise reading the vectors

type Block = Any  # a NumPy array or a SciPy CSR array, in which NaN marks a missing value
type Combiner[T] = Callable[[Iterable[T]], T]  # associative, and applied to outputs in row order


class RowBlocks(Protocol):
    """The storage of a table: in memory, on disk or on a cluster."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values."""

    def reduce_blocks[T](self, function: Callable[[Block, slice], T], combine: Combiner[T]) -> T:
        """Apply `function` to each block and the slice of its rows, and `combine` the outputs."""


@dataclass(frozen=True)
class ArrayBlocks:
    """A NumPy array, a memory map or a CSR array, whose rows are numbered from `first_row`."""

    values: Block
    first_row: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        # A sparse block is centred after its products, which needs double precision.
        return np.dtype(float) if sparse.issparse(self.values) else self.values.dtype

    def reduce_blocks[T](self, function: Callable[[Block, slice], T], combine: Combiner[T]) -> T:
        first = self.first_row
        return combine(
            function(self.values[rows], slice(first + rows.start, first + rows.stop))
            for rows in split_table(self.values)
        )


def add_arrays(parts: Iterable[Array]) -> Array:
    """Return the sum of `parts`, in double precision."""
    return sum(parts, np.zeros(()))


def stack_rows(parts: Iterable[Array]) -> Array:
    """Return the concatenation of `parts`."""
    return np.concatenate(list(parts))


def split_table(values: Block) -> list[slice]:
    """Split the rows of `values` into blocks of a bounded number of stored entries."""
    n, p = values.shape
    if sparse.issparse(values):
        # Each block yields a dense product of p columns, so it must hold many more entries.
        row_count = max(1, n * max(16 * BLOCK_ENTRY_COUNT, 64 * p) // max(1, values.nnz))
    else:
        row_count = max(MIN_BLOCK_ROWS, BLOCK_ENTRY_COUNT // p)
    return [slice(start, min(start + row_count, n)) for start in range(0, n, row_count)]


@dataclass(frozen=True)
class TableSpectrum(Spectrum):
    """A spectrum, with its counterpart in feature space.

    Attributes:
        mean: The mean of each column over the retained rows, which also fills missing values.
        components: The principal axes, as orthonormal rows of length p.
        scores: The projection of every row, retained or not, of shape (n, len(components)).
    """

    mean: Array
    components: Array
    scores: Array


class CentredBlock(NamedTuple):
    """The rows `values` − `offset`. A sparse block keeps its offset separate, to stay sparse."""

    values: Block
    offset: Array | None

    def multiply(self, vectors: Array) -> Array:
        """Return the product with `vectors`, of shape (p, count)."""
        product = self.values @ vectors
        return product if self.offset is None else product - self.offset @ vectors

    def multiply_transposed(self, vectors: Array) -> Array:
        """Return the transpose's product with `vectors`, of shape (row count, count)."""
        product = self.values.T @ vectors
        if self.offset is None:
            return product
        return product - np.outer(self.offset, vectors.sum(axis=0))

    def sum_squares(self, weights: Array, axis: int) -> Array:
        """Return the sums of squares along `axis`, weighted by `weights`."""
        squares = self.values * self.values
        sums = squares @ weights if axis else weights @ squares
        if self.offset is None:
            return sums
        if axis:
            weighted = weights * self.offset
            return (sums - 2 * (self.values @ weighted) + weighted @ self.offset).clip(0)
        cross_term = 2 * self.offset * (weights @ self.values)
        return (sums - cross_term + weights.sum() * self.offset**2).clip(0)


@dataclass(frozen=True)
class Table:
    """The rows of `blocks`, centred and divided by `scale`, with missing values at the mean.

    Attributes:
        dtype: The precision of the products.
        scale: The divisor of each column.
        id: A hash of the values.
    """

    blocks: RowBlocks
    dtype: np.dtype
    has_missing: bool
    scale: Array
    id: str = ""
    is_centred = True
    min_effect = MIN_EFFECT

    @property
    def n(self) -> int:
        return self.blocks.shape[0]

    def propose_groups(self, spectrum: TableSpectrum, budget: int) -> Iterable[Array]:
        return propose_separate_groups(spectrum, budget, self.is_centred)

    def compute_spectrum(
        self, retained: Array, count: int, start: TableSpectrum | None = None
    ) -> TableSpectrum:
        mean = self.compute_mean(retained)
        operator = ScatterOperator(self, retained, mean)
        initial = None if start is None else start.components
        pairs = compute_top_eigenpairs(operator, count, initial, tolerance=SEARCH_TOLERANCE)
        return self.build_spectrum(retained, mean, pairs.vectors)

    def refine_spectrum(self, spectrum: TableSpectrum, rank: int) -> TableSpectrum:
        """Return the first `rank` eigenpairs of `spectrum`, at the table's full precision."""
        operator = ScatterOperator(self, spectrum.retained, spectrum.mean)
        count = len(spectrum.components)
        pairs = compute_top_eigenpairs(operator, count, spectrum.components, converged_count=rank)
        components = orient_vectors(pairs.vectors[:rank])
        return self.build_spectrum(spectrum.retained, spectrum.mean, components)

    def build_spectrum(self, retained: Array, mean: Array, components: Array) -> TableSpectrum:
        """Project every row on `components`, which are principal axes of the `retained` rows."""
        scores, diagonal = self.project_rows(mean, components)
        retained_scores = scores.T * retained
        values = np.vecdot(retained_scores, retained_scores)
        # Beyond the table's rank, the scores are rounding error.
        is_nonzero = values > values[0] * (100 * np.finfo(self.dtype).eps) ** 2
        vectors = retained_scores / np.where(is_nonzero, values**0.5, np.inf)[:, None]
        return TableSpectrum(retained, values, vectors, diagonal, mean, components, scores)

    def project_rows(self, mean: Array, components: Array) -> tuple[Array, Array]:
        """Return every row's scores on `components`, and its squared norm, about `mean`."""
        vectors = np.ascontiguousarray((components / self.scale).T, self.dtype)
        function = partial(_project_block, vectors, (self.scale**-2).astype(self.dtype))
        columns = self.reduce_centred(function, stack_rows, mean).astype(float)
        return np.ascontiguousarray(columns[:, :-1]), columns[:, -1]

    def multiply_transposed(self, mean: Array, vectors: Array) -> Array:
        """Return Aᵀ·`vectors`, where A holds every row less `mean`, and `vectors` has n rows."""
        function = partial(_multiply_transposed, vectors, mean.astype(self.dtype), self.has_missing)
        return self.blocks.reduce_blocks(function, add_arrays) / self.scale[:, None]

    def compute_mean(self, retained: Array) -> Array:
        """Return each column's mean over its observed values in the `retained` rows, or else 0."""
        function = partial(_sum_columns, retained, self.has_missing)
        sums, counts = self.blocks.reduce_blocks(function, add_arrays)
        return sums / counts.clip(1)

    def standardize_columns(self, retained: Array) -> Table:
        """Return the table whose varying columns have variance 1 in the `retained` rows."""
        mean = self.compute_mean(retained)
        squares = self.reduce_centred(_sum_column_squares, add_arrays, mean, retained)
        deviations = np.sqrt(squares / max(1, retained.sum() - 1))
        is_constant = deviations <= 4 * np.finfo(self.dtype).eps * np.abs(mean)
        return replace(self, scale=np.where(is_constant, 1.0, deviations))

    def reduce_centred[T](
        self,
        function: Callable[[CentredBlock], T],
        combine: Combiner[T],
        mean: Array,
        retained: Array | None = None,
    ) -> T:
        """Apply `function` to the `retained` rows of each block, less `mean` but not scaled."""
        centred = partial(
            _apply_centred, function, mean.astype(self.dtype), retained, self.has_missing
        )
        return self.blocks.reduce_blocks(centred, combine)


@dataclass(frozen=True)
class ScatterOperator:
    """The p×p matrix AᵀA, where A holds the `retained` rows of `table`, less `mean`."""

    table: Table
    retained: Array
    mean: Array
    count = 1

    @property
    def n(self) -> int:
        return len(self.mean)

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    def multiply(self, block: Array) -> Array:
        scale = self.table.scale
        vectors = np.ascontiguousarray((block[0] / scale).T, self.dtype)
        function = partial(_multiply_scatter, vectors)
        product = self.table.reduce_centred(function, add_arrays, self.mean, self.retained)
        return (product.T / scale)[None]


# The functions below run where a block is stored, which may be another process.


def _apply_centred[T](
    function: Callable[[CentredBlock], T],
    mean: Array,
    retained: Array | None,
    has_missing: bool,
    block: Block,
    rows: slice,
) -> T:
    block = block if retained is None or retained[rows].all() else block[retained[rows]]
    if sparse.issparse(block):
        block = block.astype(mean.dtype)
        if has_missing:
            block.data = np.where(np.isnan(block.data), mean[block.indices], block.data)
        return function(CentredBlock(block, mean))
    centred = np.subtract(block, mean, dtype=mean.dtype)
    if has_missing:
        centred[np.isnan(centred)] = 0
    return function(CentredBlock(centred, None))


def _sum_columns(retained: Array, has_missing: bool, block: Block, rows: slice) -> Array:
    """Return the sum and the count of each column's observed values in the retained rows."""
    block = block if retained[rows].all() else block[retained[rows]]
    counts = np.full(block.shape[1], float(block.shape[0]))
    if sparse.issparse(block):
        is_missing = np.isnan(block.data)
        sums = np.bincount(block.indices, np.where(is_missing, 0, block.data), len(counts))
        return np.array([sums, counts - np.bincount(block.indices, is_missing, len(counts))])
    if not has_missing:
        return np.array([block.sum(axis=0, dtype=float), counts])
    return np.array([np.nansum(block, axis=0, dtype=float), counts - np.isnan(block).sum(axis=0)])


def _sum_column_squares(block: CentredBlock) -> Array:
    return block.sum_squares(np.ones(block.values.shape[0]), axis=0)


def _multiply_scatter(vectors: Array, block: CentredBlock) -> Array:
    return block.multiply_transposed(block.multiply(vectors))


def _multiply_transposed(
    vectors: Array, mean: Array, has_missing: bool, block: Block, rows: slice
) -> Array:
    function = partial(CentredBlock.multiply_transposed, vectors=vectors[rows].astype(mean.dtype))
    return _apply_centred(function, mean, None, has_missing, block, rows)


def _project_block(vectors: Array, weights: Array, block: CentredBlock) -> Array:
    return np.column_stack([block.multiply(vectors), block.sum_squares(weights, axis=1)])
