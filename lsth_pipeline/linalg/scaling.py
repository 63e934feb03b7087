"""The affine map between a user's matrix Y and the standard units of a prior."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from lsth_pipeline.linalg.operators import Array, Dense, Operator, map_row_chunks

# An entry of this size in standard units violates every bound, so clipping to it changes no
# decision, and keeps products finite.
MAX_STANDARD_ENTRY = 1e9
FLOAT32_TOLERANCE = 2e-7  # relative; a repair's entries have this precision


@dataclass(frozen=True)
class Scaling:
    """The map X_ij = (Y_ij − centre)/scale for i ≠ j, and X_ii = (Y_ii − diagonal)/scale."""

    centre: float = 0.0
    scale: float = 1.0
    diagonal: float = 0.0

    def standardize(self, observed: Array, rows: slice | Array = slice(None)) -> Array:
        """Return `rows` of X as a new array. An entry that overflows float64 becomes infinite."""
        indices = np.arange(*rows.indices(len(observed))) if isinstance(rows, slice) else rows
        with np.errstate(over="ignore"):
            standardized = observed[rows] - self.centre
            diagonal = observed[indices, indices] - self.diagonal
            standardized[np.arange(len(indices)), indices] = diagonal
            if self.scale != 1:
                standardized /= self.scale
        return standardized

    def restore_units(self, entries: Array) -> Array:
        """Return off-diagonal `entries` of X in Y's units, where a rounded 0 is exactly 0."""
        restored = self.centre + self.scale * entries
        restored[np.abs(restored) < FLOAT32_TOLERANCE * abs(self.centre)] = 0
        return restored

    def multiply_mean(self, vectors: Array) -> Array:
        """Return E[Y]·u for each vector u along the last axis."""
        sums = vectors.sum(axis=-1, keepdims=True)
        return self.centre * sums + (self.diagonal - self.centre) * vectors

    def clip_entries(self, observed: Array) -> Array:
        """Return a copy of Y whose entries are within ±`MAX_STANDARD_ENTRY` in standard units."""
        radius = MAX_STANDARD_ENTRY * self.scale
        clipped = observed.clip(self.centre - radius, self.centre + radius)
        diagonal = np.diagonal(observed).clip(self.diagonal - radius, self.diagonal + radius)
        np.fill_diagonal(clipped, diagonal)
        return clipped

    def mask_block(self, observed: Array, rows: Array) -> Array:
        """Return a copy of Y with the principal block on `rows` set to the ensemble's mean."""
        matrix = observed.copy()
        matrix[np.ix_(rows, rows)] = self.centre
        matrix[rows, rows] = self.diagonal
        return matrix


@dataclass(frozen=True)
class StandardizedOperator:
    """Y in standard units, with the principal block on `masked_rows` set to 0.

    The operator gives products, row statistics and submatrices without copying Y.
    """

    observed: Array
    scaling: Scaling
    masked_rows: Array = field(default_factory=lambda: np.zeros(0, int))
    dtype = np.dtype(float)
    count = 1
    is_sparse = False

    @property
    def n(self) -> int:
        return len(self.observed)

    def multiply(self, block: Array) -> Array:
        """Return the product with each vector of `block`.

        The masked block affects only its own rows of a product. Those rows are recomputed without
        it, so that large masked entries cost no precision.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            product = Dense(self.observed).multiply(block) - self.scaling.multiply_mean(block)
            product /= self.scaling.scale
        masked_product = block.reshape(-1, self.n) @ self._masked_strip.T
        product[..., self.masked_rows] = masked_product.reshape(*block.shape[:-1], -1)
        return product

    def get_rows(self, rows: slice | Array = slice(None)) -> Array:
        """Return `rows` as a new array."""
        standardized = self.scaling.standardize(self.observed, rows)
        standardized[np.flatnonzero(self._is_masked[rows])[:, None], self.masked_rows] = 0
        return standardized

    def get_clipped_rows(self, rows: slice | Array = slice(None)) -> Array:
        """Return `rows` as a new array, clipped to ±`MAX_STANDARD_ENTRY`."""
        standardized = self.get_rows(rows)
        return standardized.clip(-MAX_STANDARD_ENTRY, MAX_STANDARD_ENTRY, out=standardized)

    def get_submatrix(self, rows: Array) -> Array:
        """Return the principal submatrix on `rows`, clipped to ±`MAX_STANDARD_ENTRY`."""
        submatrix = self.scaling.standardize(self.observed[np.ix_(rows, rows)])
        submatrix[np.ix_(self._is_masked[rows], self._is_masked[rows])] = 0
        return submatrix.clip(-MAX_STANDARD_ENTRY, MAX_STANDARD_ENTRY, out=submatrix)

    def compute_row_statistic(self, statistic: Callable[[Array], Array]) -> Array:
        """Apply `statistic`, which maps clipped rows to one value each, to all rows in tiles."""
        return np.concatenate(
            map_row_chunks(lambda rows: statistic(self.get_clipped_rows(rows)), self.n)
        )

    @np.errstate(over="ignore")
    def measure_rows(self) -> tuple[Array, Array]:
        """Return each row's energy and largest absolute entry, without clipping."""
        chunks = map_row_chunks(lambda rows: measure_magnitudes(self.get_rows(rows)), self.n)
        energies, maxima = np.concatenate(chunks, axis=1)
        return energies, maxima

    def mask_block(self, rows: Array) -> Self:
        """Return Y in standard units, with the principal block on `rows` set to 0."""
        return replace(self, masked_rows=rows)

    def mask_whole_rows(self, rows: Array) -> Self:
        """Return Y in standard units, with `rows` and the same columns set to 0."""
        observed = self.observed.copy()
        observed[rows] = observed[:, rows] = self.scaling.centre
        return replace(self, observed=observed, masked_rows=rows)

    def clip_entries(self) -> Self:
        """Return the operator of a copy of Y, with its entries clipped to ±`MAX_STANDARD_ENTRY`."""
        return replace(self, observed=self.scaling.clip_entries(self.observed))

    def build_fast_operator(self) -> Operator:
        """Return the fastest form for repeated products that need only float32 precision."""
        matrix = np.empty((self.n, self.n), np.float32)
        map_row_chunks(lambda rows: np.copyto(matrix[rows], self.get_rows(rows)), self.n)
        return Dense(matrix)

    @cached_property
    def _is_masked(self) -> Array:
        return np.isin(np.arange(self.n), self.masked_rows)

    @cached_property
    def _masked_strip(self) -> Array:
        return self.get_rows(self.masked_rows)


def measure_magnitudes(rows: Array) -> tuple[Array, Array]:
    """Return the energy and the largest absolute entry of each of `rows`."""
    return np.vecdot(rows, rows), np.maximum(rows.max(axis=1), -rows.min(axis=1))
